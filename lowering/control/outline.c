/* Gives each body a graph and a plan of its own, without the arguments and results that nothing needs. */
#include "lowering/control/control.h"
#include "lowering/graph/graph.h"

typedef struct outliner {
    lowering *l;
    graph_builder nodes;
    tape scope;
    marks *needs;       /* by entry, of the control nodes that are live */
    int *scalar_places; /* by node: where a scalar stands among the graph's */
} outliner;

/* ---- What is needed ---- */

static void find_needs(outliner *o, int entry, bool *is_live) {
    control c = control_of(o->scope.arena, o->scope.entries.items[entry].node);
    marks *m = &o->needs[entry];
    *m = no_marks(&c);
    EACH_RESULT(r, &o->scope, entry) m->results[result_at(&o->scope, r)] |= is_live[r];
    if (c.op == OP_WHILE) m->results[c.condition] = true;
    if (c.op == OP_COND) m->arguments[CAPTURED][0] = true;
    tape body = body_tape(&c);
    gather_needs(&body, &c, m);
    EACH_ARGUMENT(kind, i, &c) is_live[tape_find(&o->scope, c.arguments[kind].items[i])] |= m->arguments[kind][i];
}

static bool *find_live_entries(outliner *o) {
    const graph *g = &o->l->graph;
    bool *is_live = ARENA_NEW(o->scope.arena, bool, o->scope.entries.count);
    for (int i = 0; i < g->output_count; i++) is_live[tape_find(&o->scope, g->outputs[i].value)] = true;
    for (int i = o->scope.entries.count; i--;) {
        const tape_entry *e = &o->scope.entries.items[i];
        if (!(is_live[i] |= can_fail(e->node))) continue;
        if (is_control(e->node->op))
            find_needs(o, i, is_live);
        else
            for (int k = 0; k < e->node->arity; k++) is_live[e->operands[k]] = true;
    }
    return is_live;
}

/* ---- One control node ---- */

/* What passes between a control node and its bodies' plans. */
typedef struct interface {
    node_list arguments; /* in the graph outside: the carried, then the sliced, then the captured */
    node_list inputs;    /* what stands for each in the bodies */
    control inner;       /* with the outputs that are needed, in terms of those inputs */
} interface;

static void pass_arguments(outliner *o, const control *c, const marks *m, interface *face, control *named,
                           control_record *record) {
    static const argument_kind order[] = {CARRIED, SLICED, CAPTURED};
    for (int at = 0; at < ARGUMENT_KINDS; at++) {
        argument_kind kind = order[at];
        for (int i = 0; i < c->arguments[kind].count; i++) {
            node *input = NULL;
            if (m->arguments[kind][i]) {
                value_type type = parameter_type(kind, c->arguments[kind].items[i]);
                input = ir_input(&o->nodes.base, type.dtype, type.rank, type.shape);
                if (kind == CARRIED && i == c->condition) record->condition = face->inputs.count;
                LIST_PUSH(c->arena, face->arguments, c->arguments[kind].items[i]);
                LIST_PUSH(c->arena, face->inputs, input);
                record->argument_counts[kind]++;
            }
            LIST_PUSH(c->arena, named->arguments[kind], input);
        }
    }
}

static interface make_interface(outliner *o, const control *c, const marks *m, control_record *record) {
    interface face = {.inner = {c->op, c->arena}};
    pass_arguments(o, c, m, &face, &face.inner, record);
    for (int k = 0; k < result_count(c); k++)
        if (m->results[k])
            append_output(&face.inner, (node *[]){c->outputs[0].items[k], c->outputs[body_count(c->op) - 1].items[k]});
    for (int side = 0; side < body_count(c->op); side++)
        face.inner.outputs[side].items = inline_body(&o->nodes.base, &face.inner, side, NULL);
    return face;
}

/* Every node of one body, and of the bodies within it. */
static tape all_beneath(const control *c, int side) {
    tape all = tape_of_scope(c->arena);
    all.enters_bodies = true;
    for (int k = 0; k < result_count(c); k++) tape_add(&all, c->outputs[side].items[k]);
    return all;
}

/* A sync can turn a constant that a body shares with the graph outside into an input. */
static void capture_inputs(interface *face, control_record *record) {
    arena *a = face->inner.arena;
    tape known = tape_of_scope(a);
    for (int i = 0; i < face->inputs.count; i++) tape_add(&known, face->inputs.items[i]);
    for (int side = 0; side < body_count(face->inner.op); side++) {
        tape all = all_beneath(&face->inner, side);
        for (int i = 0; i < all.entries.count; i++) {
            node *n = all.entries.items[i].node;
            if (n->op != OP_INPUT || tape_add(&known, n) < face->inputs.count) continue;
            LIST_PUSH(a, face->arguments, n);
            LIST_PUSH(a, face->inputs, n);
            record->argument_counts[CAPTURED]++;
        }
    }
}

static void plan_body(outliner *o, const interface *face, int side, control_record *record) {
    lowering *l = o->l;
    const control *c = &face->inner;
    node_list roots = {0};
    for (int i = 0; i < face->inputs.count; i++) LIST_PUSH(c->arena, roots, face->inputs.items[i]);
    LIST(int) scalars = {0};
    tape all = all_beneath(c, side);
    for (const tape_entry *e = all.entries.items; e < all.entries.items + all.entries.count; e++) {
        if (e->node->op != OP_SCALAR) continue;
        LIST_PUSH(c->arena, roots, e->node);
        LIST_PUSH(&l->plan->arena, scalars, o->scalar_places[e->node->id]);
    }
    graph_output *outputs = ARENA_NEW(c->arena, graph_output, result_count(c));
    for (int k = 0; k < result_count(c); k++)
        outputs[k] = (graph_output){c->outputs[side].items[k],
                                    k < record->argument_counts[CARRIED] ? face->inputs.items[k] : NULL};

    graph body = graph_of(l, &roots, outputs, result_count(c), c->arena);
    body_record *own = &record->bodies[side];
    *own = (body_record){.scalars = scalars.items, .steps_before = l->plan->body_step_count};
    if (is_loop(record->op))
        plan_loop_body(l, &body, record);
    else
        own->plan = lower_body(l, &body, l->tuning);
    l->plan->body_step_count += all_step_count(own->plan);
}

static void outline(outliner *o, int entry, node **values) {
    builder *b = &o->nodes.base;
    plan *p = o->l->plan;
    const node *n = o->scope.entries.items[entry].node;
    const marks *m = &o->needs[entry];
    control c = control_of(o->scope.arena, n);
    EACH_ARGUMENT(kind, i, &c) {
        if (m->arguments[kind][i])
            c.arguments[kind].items[i] = values[tape_find(&o->scope, c.arguments[kind].items[i])];
    }
    control_record *record = &p->controls[p->control_count++];
    *record = (control_record){c.op, c.length, c.is_reversed};
    interface face = make_interface(o, &c, m, record);
    capture_inputs(&face, record);
    for (int side = 0; side < body_count(c.op); side++) plan_body(o, &face, side, record);

    node *arguments = ir_tuple(b, face.arguments.items, face.arguments.count);
    node *subplan = ir_untyped(b, OP_SUBPLAN, &arguments, 1, &(int64_t){record - p->controls}, 1);
    record->result_types = ARENA_NEW(&p->arena, value_type, result_count(&face.inner));
    int64_t *places = ARENA_NEW(c.arena, int64_t, result_count(&c));
    for (int k = 0; k < result_count(&c); k++)
        if (m->results[k])
            find_result_type(b->symbols, n, k, &record->result_types[places[k] = record->result_count++]);
    EACH_RESULT(r, &o->scope, entry) {
        const node *old = o->scope.entries.items[r].node;
        if (!m->results[result_index(old)]) continue;
        values[r] = ir_make(b, &(node_parts){OP_RESULT, old->dtype, old->rank, 1, 1, shape_of(old), &subplan,
                                             &places[result_index(old)]});
    }
}

/* ---- The pass ---- */

void outline_bodies(lowering *l) {
    outliner o = {l, .scope = outermost_scope(l)};
    arena *scratch = &l->short_arena;
    graph_builder_start(&o.nodes, scratch, l->symbols);
    o.needs = ARENA_NEW(scratch, marks, o.scope.entries.count);
    o.scalar_places = ARENA_NEW(scratch, int, l->graph.node_count);
    int control_count = 0;
    for (int i = 0, scalar_count = 0; i < l->graph.node_count; i++) {
        if (l->graph.nodes[i]->op == OP_SCALAR) o.scalar_places[i] = scalar_count++;
        control_count += is_control(l->graph.nodes[i]->op);
    }
    l->plan->controls = ARENA_NEW(&l->plan->arena, control_record, control_count);

    const bool *is_live = find_live_entries(&o);
    node **values = tape_values(&o.scope, scratch);
    for (int i = 0; i < o.scope.entries.count; i++) {
        node *n = o.scope.entries.items[i].node, *operands[MAX_OPERANDS];
        o.nodes.label = n->label;
        if (!is_live[i]) {
            values[i] = NULL;
        } else if (is_control(n->op)) {
            outline(&o, i, values);
        } else if (!values[i]) {
            values[i] = tape_operands(&o.scope, i, values, operands) ? ir_remake(&o.nodes.base, n, operands) : n;
        }
    }
    replace_scope(l, &o.scope, values);
}

void print_outlined(text *out, const lowering *l) {
    print_graph(out, l);
    for (const control_record *c = l->plan->controls; c < l->plan->controls + l->plan->control_count; c++) {
        text_add(out, "# subplan %d: ", (int)(c - l->plan->controls));
        control_print(out, l->plan, c);
        text_add(out, "\n");
    }
}

static void verify_subplan(const lowering *l, const node *n) {
    const control_record *c = &l->plan->controls[attributes_of(n)[0]];
    require(l, member_count(n->operands[0]) == all_argument_count(c), n, "it lacks an argument");
    for (const body_record *body = c->bodies; body < c->bodies + body_count(c->op); body++) {
        const plan *p = body->plan;
        require(l, p->input_count == all_argument_count(c) && p->graph.output_count == c->result_count, n,
                "its body's plan has other arguments or results");
        require(l, p->overwritten_count == c->argument_counts[CARRIED], n,
                "its carried values are not updated in place");
    }
}

void verify_outlined(const lowering *l) {
    verify_graph(l);
    for (int i = 0; i < l->graph.node_count; i++) {
        const node *n = l->graph.nodes[i];
        require(l, !is_control(n->op) && !is_parameter(n), n, "a body is left in the graph");
        if (n->op == OP_SUBPLAN) verify_subplan(l, n);
    }
}
