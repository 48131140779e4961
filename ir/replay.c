#include "ir/replay.h"

bool replay_nodes(graph_replay *r, int count) {
    for (; r->count < count; r->count++) {
        const node *n = r->graph->nodes[r->count];
        int ordinal = n->op == OP_INPUT ? r->input_count++ : n->op == OP_SCALAR ? r->scalar_count++ : 0;
        if (!(r->nodes[r->count] = r->substitute(r, n, ordinal))) return false;
    }
    return !r->builder->failure->status;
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
