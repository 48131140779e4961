#include "ir/replay.h"

static int next_ordinal(graph_replay *r, const node *n) {
    return n->op == OP_INPUT ? r->input_count++ : n->op == OP_SCALAR ? r->scalar_count++ : 0;
}

bool replay_nodes(graph_replay *r, int count) {
    for (; r->count < count; r->count++) {
        const node *n = r->graph->nodes[r->count];
        if (!(r->nodes[r->count] = r->substitute(r, n, next_ordinal(r, n)))) return false;
    }
    return !r->builder->failure->status;
}

void replay_in_order(graph_replay *r, node *const *order, arena *scratch) {
    int *ordinals = ARENA_NEW(scratch, int, r->graph->node_count);
    for (int i = 0; i < r->graph->node_count; i++) ordinals[i] = next_ordinal(r, r->graph->nodes[i]);
    for (; r->count < r->graph->node_count; r->count++) {
        const node *n = order[r->count];
        r->nodes[n->id] = r->substitute(r, n, ordinals[n->id]);
    }
}

node *replay_copy(const graph_replay *r, const node *n) {
    node *operands[MAX_OPERANDS];
    for (int k = 0; k < n->arity; k++) operands[k] = replayed(r, n->operands[k]);
    return r->atom_map ? ir_import(r->builder, n, operands, r->graph->symbols, r->atom_map)
                       : ir_remake(r->builder, n, operands);
}

void replay_shape(const graph_replay *r, const node *n, extent *shape) {
    for (int i = 0; i < n->rank; i++) {
        shape[i] = shape_of(n)[i];
        if (UNLIKELY(!is_constant(shape[i])) && r->atom_map)
            shape[i] = extent_import(r->builder->symbols, r->graph->symbols, shape[i], r->atom_map);
    }
}
