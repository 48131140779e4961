/* Takes out of bodies what need not be in them: a loop's invariants, and all of a branch that is too small to be worth
 * a plan. What is lifted runs even if its body does not, so its checks look at the index only if that does. */
#include <math.h>

#include "ir/contractions.h"
#include "ir/shorthand.h"
#include "ir/simplify.h"
#include "ir/writes.h"
#include "lowering/control/control.h"

/* ---- Invariants ---- */

static bool is_passed_on(const control *c, int index) {
    const node *next = c->outputs[0].items[index];
    return next->op == OP_CARRIED && parameter_index(next) == index;
}

/* Sets `is_inside` on what must stay in the loop. */
static void find_what_stays(tape *body, const control *c) {
    marks varying = no_marks(c);
    EACH_ARGUMENT(kind, i, c) varying.arguments[kind][i] = kind == SLICED || (kind == CARRIED && !is_passed_on(c, i));
    for (tape_entry *e = body->entries.items; e && e < body->entries.items + body->entries.count; e++) {
        e->is_inside = is_marked(&varying, e->node) || (is_unsafe(e->node) && e->node->op != OP_CHECK);
        for (int k = 0; k < scope_arity(e->node); k++) e->is_inside |= body->entries.items[e->operands[k]].is_inside;
    }
}

/* Whether the body runs at all; or NULL if it surely does. */
static node *first_condition(builder *b, const control *c) {
    if (c->op == OP_WHILE) return c->arguments[CARRIED].items[c->condition];
    if (is_constant_in(c->length, 1, INT64_MAX)) return NULL;
    node *length = ir_extent(b, 0, NULL, c->length);
    return below(b, ir_constant_like(b, length, 0), length);
}

/* Sets `order` to the axes of a small factor with the result's last axis last, and says whether it lies otherwise. The
 * product would then copy it in every step. */
static bool wants_transposing(const lowering *l, const node *product, int factor, int *order) {
    contraction c;
    node_contraction(product, &c);
    const node *x = product->operands[factor];
    axis_set own = factor ? c.b : c.a, columns = own & c.result & ~(c.a & c.b);
    bool is_small = node_volume_hint(l, x) * dtype_bytes(x->dtype) <= l->tuning->largest_lifted_copy_bytes;
    if (!c.result || !has_axis(columns, last_axis(c.result)) || !is_small || !is_dense(l->symbols, x)) return false;
    order_by_groups((axis_set[]){~places_in(own, columns), places_in(own, columns)}, 2, x->rank, order);
    if (x->op != OP_VIEW) return order[x->rank - 1] != x->rank - 1;
    axis_map map;
    node_map(x, &map);
    int last = order[x->rank - 1];
    return map.sources[last] != map.source_rank - 1 || !extent_is(map.steps[last], 1);
}

static node *captured_in_order(builder *b, control *c, node *outside, const int *order) {
    int back[LZ_MAX_RANK];
    for (int i = 0; i < outside->rank; i++) back[order[i]] = i;
    return ir_permute(b, append_argument(b, c, CAPTURED, ir_permute(b, outside, order)), back);
}

/* A view stays, since it costs nothing there and would be stored here. */
static bool is_lifted(const tape_entry *e) {
    return !e->is_inside && e->node->arity && has_type(e->node) && e->node->op != OP_VIEW;
}

static void lift_from_loop(const lowering *l, builder *b, control *c) {
    tape body = body_tape(c);
    find_what_stays(&body, c);
    bool *is_invariant = ARENA_NEW(c->arena, bool, body.entries.count);
    for (int i = 0; i < body.entries.count; i++) is_invariant[i] = !body.entries.items[i].is_inside;
    node **outside = argument_values(&body, c), **values = tape_values(&body, c->arena);
    rebuild(b, &body, is_invariant, outside, first_condition(b, c));

    for (int i = 0; i < body.entries.count; i++) {
        const tape_entry *e = &body.entries.items[i];
        node *operands[MAX_OPERANDS];
        bool has_changed = tape_operands(&body, i, values, operands);
        for (int k = 0, order[LZ_MAX_RANK]; e->is_inside && e->node->op == OP_CONTRACT && k < 2; k++) {
            if (!is_invariant[e->operands[k]] || !wants_transposing(l, e->node, k, order)) continue;
            operands[k] = captured_in_order(b, c, outside[e->operands[k]], order);
            has_changed = true;
        }
        values[i] = is_lifted(e)  ? append_argument(b, c, CAPTURED, outside[i])
                    : has_changed ? ir_remake(b, e->node, operands)
                                  : e->node;
    }
    replace_in_bodies(b, c, &body, values);
}

/* ---- Small branches ---- */

static bool is_worth_a_plan(const lowering *l, const control *cond) {
    tape body = body_tape(cond);
    double work = 0;
    for (int i = 0; i < body.entries.count; i++) {
        const node *n = body.entries.items[i].node;
        if (n->op == OP_FOREIGN || !has_type(n) || !is_dense(l->symbols, n)) return true;
        bool reads_all = n->op != OP_GATHER && n->op != OP_VIEW;
        double volume = n->op == OP_VIEW || !n->arity ? 0 : node_volume_hint(l, n);
        for (int k = 0; reads_all && k < n->arity; k++) volume = fmax(volume, node_volume_hint(l, n->operands[k]));
        work += volume * (double)larger(op_table[n->op].cost, 1);
    }
    for (int k = 0; k < result_count(cond); k++) work += node_volume_hint(l, cond->outputs[0].items[k]);
    return work > l->tuning->least_branch_work;
}

/* ---- The pass ---- */

/* Gives each result's entry its value. */
static void rewrite_control(const lowering *l, builder *b, const tape *scope, int entry, node **values) {
    control c = control_of(scope->arena, values[entry]);
    int carried = carried_count(&c);
    node **results;
    if (c.op == OP_COND && !is_worth_a_plan(l, &c)) {
        c = both_branches(b, &c, NULL);
        results = inline_body(b, &c, 0, NULL);
    } else {
        sink_arguments(l, b, &c);
        if (is_loop(c.op)) lift_from_loop(l, b, &c);
        results = control_results(b, &c);
    }
    EACH_RESULT(r, scope, entry) {
        int k = result_at(scope, r);
        const node *old = scope->entries.items[r].node;
        node *result = results[k < carried ? k : k + carried_count(&c) - carried];
        values[r] = ir_broadcast(b, result, old->rank, shape_of(old), first_axes(old->rank));
    }
}

/* From here on, checks are dropped, repeated and moved between plans. So each holds its own number. */
static void number_checks(lowering *l) {
    for (int i = 0, count = 0; i < l->graph.node_count && !l->checks_hold_numbers; i++)
        if (can_fail(l->graph.nodes[i])) l->graph.nodes[i]->value.integer = l->traced_checks.items[count++];
    l->checks_hold_numbers = true;
}

void lift_invariants(lowering *l) {
    number_checks(l);
    join_twins(l);
    tape scope = outermost_scope(l);
    graph_builder g;
    graph_builder_start(&g, &l->short_arena, l->symbols);
    node **values = tape_values(&scope, &l->short_arena);
    for (int i = 0; i < scope.entries.count; i++) {
        node *n = scope.entries.items[i].node, *operands[MAX_OPERANDS];
        if (values[i]) continue;
        g.label = n->label;
        values[i] = tape_operands(&scope, i, values, operands) ? ir_remake(&g.base, n, operands) : n;
        if (is_control(n->op)) rewrite_control(l, &g.base, &scope, i, values);
    }
    replace_scope(l, &scope, values);
    l->graph = simplify(&l->graph, NULL, NULL, &l->short_arena, &l->arena);
}
