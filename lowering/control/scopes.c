#include "lowering/control/control.h"

bool has_control(const lowering *l) {
    for (int i = 0; i < l->graph.node_count; i++)
        if (l->graph.nodes[i]->op == OP_TUPLE || is_parameter(l->graph.nodes[i])) return true;
    return false;
}

/* A check that nothing uses still runs, unless it is a body's. */
static void add_unused_checks(lowering *l, tape *scope) {
    const graph *g = &l->graph;
    bool *is_used = ARENA_NEW(&l->short_arena, bool, g->node_count);
    for (node **n = g->nodes; n < g->nodes + g->node_count; n++)
        for (int k = 0; k < (*n)->arity; k++) is_used[(*n)->operands[k]->id] = true;
    for (node **n = g->nodes; n < g->nodes + g->node_count; n++)
        if (can_fail(*n) && !is_used[(*n)->id] && !((*n)->traits & TRAIT_BODY)) tape_add(scope, *n);
}

tape outermost_scope(lowering *l) {
    const graph *g = &l->graph;
    tape found = tape_of_scope(&l->short_arena), ordered = tape_of_scope(&l->short_arena);
    for (const graph_output *o = g->outputs; o < g->outputs + g->output_count; o++) tape_add(&found, o->value);
    add_unused_checks(l, &found);
    for (node **n = g->nodes; n < g->nodes + g->node_count; n++)
        if (tape_find(&found, *n) != NO_ENTRY) tape_add(&ordered, *n);
    return ordered;
}

node_list graph_arguments(lowering *l) {
    node_list arguments = {0};
    for (node **n = l->graph.nodes; n < l->graph.nodes + l->graph.node_count; n++)
        if ((*n)->op == OP_INPUT || (*n)->op == OP_SCALAR) LIST_PUSH(&l->short_arena, arguments, *n);
    return arguments;
}

graph graph_of(lowering *l, const node_list *roots, const graph_output *outputs, int output_count, arena *home) {
    tape all = tape_of_scope(&l->short_arena);
    all.enters_bodies = true;
    for (int i = 0; i < roots->count; i++) tape_add(&all, roots->items[i]);
    for (int i = 0; i < output_count; i++) tape_add(&all, outputs[i].value);

    graph_builder g;
    graph_builder_start(&g, home, l->symbols);
    for (const tape_entry *e = all.entries.items; e && e < all.entries.items + all.entries.count; e++) {
        node *operands[MAX_OPERANDS];
        for (int k = 0; k < e->node->arity; k++) operands[k] = g.nodes.items[e->operands[k]];
        g.label = e->node->label;
        ir_remake(&g.base, e->node, operands);
    }
    for (const graph_output *o = outputs; o < outputs + output_count; o++) {
        node *overwrites = o->overwrites ? g.nodes.items[tape_find(&all, o->overwrites)] : NULL;
        LIST_PUSH(home, g.outputs, (graph_output){g.nodes.items[tape_find(&all, o->value)], overwrites});
    }
    return graph_builder_graph(&g);
}

void replace_scope(lowering *l, const tape *scope, node *const *values) {
    node_list roots = graph_arguments(l);
    for (int i = 0; i < scope->entries.count; i++)
        if (values[i] && (has_type(values[i]) || can_fail(values[i]))) LIST_PUSH(&l->short_arena, roots, values[i]);
    int count = l->graph.output_count;
    graph_output *outputs = ARENA_NEW(&l->short_arena, graph_output, count);
    for (int i = 0; i < count; i++)
        outputs[i] =
            (graph_output){values[tape_find(scope, l->graph.outputs[i].value)], l->graph.outputs[i].overwrites};
    l->graph = graph_of(l, &roots, outputs, count, &l->arena);
}
