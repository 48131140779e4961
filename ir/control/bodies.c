#include "ir/control/bodies.h"

#include "ir/derivatives.h"
#include "ir/shorthand.h"

tape body_tape(const control *c) {
    tape body = tape_of_scope(c->arena);
    for (int side = 0; side < body_count(c->op); side++)
        for (int k = 0; k < result_count(c); k++) tape_add(&body, c->outputs[side].items[k]);
    return body;
}

node **tape_nodes(const tape *t) {
    node **nodes = tape_values(t, t->arena);
    for (int i = 0; i < t->entries.count; i++) nodes[i] = t->entries.items[i].node;
    return nodes;
}

/* ---- Following values ---- */

marks no_marks(const control *c) {
    marks m = {.results = ARENA_NEW(c->arena, bool, result_count(c))};
    for (int kind = 0; kind < ARGUMENT_KINDS; kind++)
        m.arguments[kind] = ARENA_NEW(c->arena, bool, c->arguments[kind].count);
    return m;
}

/* A carried argument and its result are one value. Returns whether that marked anything new. */
static bool join_carried(const control *c, marks *m) {
    bool has_changed = false;
    for (int i = 0; i < carried_count(c); i++) {
        has_changed |= m->results[i] != m->arguments[CARRIED][i];
        m->results[i] = m->arguments[CARRIED][i] |= m->results[i];
    }
    return has_changed;
}

static bool passes_derivatives(const node *n) {
    return !has_type(n) || (has_derivative(n) && n->op != OP_STOP_GRADIENT);
}

void spread_marks(tape *body, const control *c, marks *m, bool as_derivatives) {
    join_carried(c, m);
    do {
        for (tape_entry *e = body->entries.items; e && e < body->entries.items + body->entries.count; e++) {
            e->is_inside = is_marked(m, e->node);
            for (int k = 0; k < scope_arity(e->node); k++)
                e->is_inside |= body->entries.items[e->operands[k]].is_inside;
            e->is_inside &= !as_derivatives || passes_derivatives(e->node);
        }
        for (int side = 0; side < body_count(c->op); side++)
            for (int k = 0; k < result_count(c); k++)
                m->results[k] |= body->entries.items[output_entry(body, c, side, k)].is_inside;
    } while (join_carried(c, m));
}

bool *gather_needs(const tape *body, const control *c, marks *m) {
    bool *is_needed = ARENA_NEW(c->arena, bool, body->entries.count);
    join_carried(c, m);
    do {
        for (int side = 0; side < body_count(c->op); side++)
            for (int k = 0; k < result_count(c); k++) is_needed[output_entry(body, c, side, k)] |= m->results[k];
        for (int i = body->entries.count; i--;) {
            const tape_entry *e = &body->entries.items[i];
            if (!is_needed[i] || !e->is_inside) continue;
            if (is_parameter(e->node)) m->arguments[kind_of_parameter(e->node)][parameter_index(e->node)] = true;
            for (int k = 0; k < scope_arity(e->node); k++) is_needed[e->operands[k]] = true;
        }
    } while (join_carried(c, m));
    return is_needed;
}

bool *reach_outputs(const tape *body, const control *c, const bool *is_cut) {
    bool *is_reached = ARENA_NEW(c->arena, bool, body->entries.count);
    for (int side = 0; side < body_count(c->op); side++)
        for (int k = 0; k < result_count(c); k++) is_reached[output_entry(body, c, side, k)] = true;
    for (int i = body->entries.count; i--;) {
        const tape_entry *e = &body->entries.items[i];
        for (int k = 0; is_reached[i] && !is_cut[i] && k < scope_arity(e->node); k++) is_reached[e->operands[k]] = true;
    }
    return is_reached;
}

/* ---- Making them again ---- */

static node *everywhere(builder *b, node *flag, const node *like) {
    return ir_broadcast(b, flag, like->rank, shape_of(like), 0);
}

static node *masked_control(builder *b, arena *a, const node *n, node *active) {
    control c = control_of(a, n);
    if (c.op == OP_WHILE) {
        node **condition = &c.arguments[CARRIED].items[c.condition];
        *condition = both(b, *condition, active);
        return ir_control(b, &c);
    }
    tape body = body_tape(&c);
    node **values = tape_values(&body, a);
    rebuild(b, &body, NULL, values, append_argument(b, &c, CAPTURED, active));
    for (int side = 0; side < body_count(c.op); side++)
        for (int k = 0; k < result_count(&c); k++) c.outputs[side].items[k] = values[output_entry(&body, &c, side, k)];
    return ir_control(b, &c);
}

static node *rebuilt(builder *b, const tape *body, int entry, node *const *values, node *active) {
    node *n = body->entries.items[entry].node, *operands[MAX_OPERANDS];
    bool has_changed = tape_operands(body, entry, values, operands);
    if (active && n->op == OP_CHECK) {
        operands[0] = ir_where(b, everywhere(b, active, operands[0]), operands[0], ir_constant_like(b, operands[0], 0));
        has_changed = true;
    }
    if (has_changed) n = ir_remake(b, n, operands);
    return active && is_control(n->op) && is_unsafe(n) ? masked_control(b, body->arena, n, active) : n;
}

void rebuild(builder *b, const tape *body, const bool *wanted, node **values, node *active) {
    for (int i = 0; i < body->entries.count; i++)
        if (!values[i] && (!wanted || wanted[i])) values[i] = rebuilt(b, body, i, values, active);
}

void replace_in_bodies(builder *b, control *c, const tape *body, node **values) {
    bool *is_cut = ARENA_NEW(c->arena, bool, body->entries.count);
    for (int i = 0; i < body->entries.count; i++) is_cut[i] = values[i];
    rebuild(b, body, reach_outputs(body, c, is_cut), values, NULL);
    for (int side = 0; side < body_count(c->op); side++)
        for (int k = 0; k < result_count(c); k++) c->outputs[side].items[k] = values[output_entry(body, c, side, k)];
}

node **argument_values(const tape *body, const control *c) {
    node **values = tape_values(body, c->arena);
    for (int i = 0; i < body->entries.count; i++) {
        const node *n = body->entries.items[i].node;
        if (is_parameter(n)) values[i] = c->arguments[kind_of_parameter(n)].items[parameter_index(n)];
    }
    return values;
}

node **inline_body(builder *b, const control *c, int side, node *active) {
    control one = *c;
    one.op = OP_CHECKPOINT;
    one.outputs[0] = c->outputs[side];
    tape body = body_tape(&one);
    node **values = argument_values(&body, c), **outputs = ARENA_NEW(c->arena, node *, result_count(c));
    for (int i = 0; i < body.entries.count; i++) { /* maps rely on the spelling of their source's sizes */
        const node *n = body.entries.items[i].node;
        if (values[i]) values[i] = ir_broadcast(b, values[i], n->rank, shape_of(n), first_axes(n->rank));
    }
    rebuild(b, &body, NULL, values, active);
    for (int k = 0; k < result_count(c); k++) outputs[k] = values[output_entry(&body, &one, 0, k)];
    return outputs;
}

/* The body that is not chosen gets a cotangent of zero, which an infinite slope would turn into NaN. */
static node **branch_outputs(builder *b, const control *cond, int side, node *active, const bool *shielded) {
    control inner = *cond;
    inner.arguments[CAPTURED] = (node_list){0};
    for (int i = 0; i < cond->arguments[CAPTURED].count; i++) {
        node *x = ir_parameter(b, cond, CAPTURED, i);
        if (shielded && shielded[i]) x = ir_where(b, everywhere(b, active, x), x, ir_unary(b, OP_STOP_GRADIENT, x));
        LIST_PUSH(cond->arena, inner.arguments[CAPTURED], x);
    }
    return inline_body(b, &inner, side, active);
}

control both_branches(builder *b, const control *cond, const bool *shielded) {
    node *predicate = ir_parameter(b, cond, CAPTURED, 0);
    node **yes = branch_outputs(b, cond, 0, predicate, shielded);
    node **no = branch_outputs(b, cond, 1, ir_unary(b, OP_NOT, predicate), shielded);
    control both_bodies = {OP_CHECKPOINT, cond->arena, {cond->arguments[CAPTURED]}};
    for (int k = 0; k < result_count(cond); k++)
        append_output(&both_bodies, (node *[]){ir_where(b, everywhere(b, predicate, yes[k]), yes[k], no[k])});
    return both_bodies;
}
