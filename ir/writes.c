#include "ir/writes.h"

node *scatter_behind(const symbols *s, const node *n) {
    if (n->op != OP_UPDATE || !is_scatter(n->operands[1]) || !is_dense(s, n)) return NULL;
    const node *view = n->operands[1]->operands[0];
    if (view->op != OP_VIEW || view->operands[0] != n->operands[0]) return NULL;
    axis_map read, written;
    node_map(view, &read);
    node_map(n, &written);
    return map_equal(&read, &written) ? n->operands[1] : NULL;
}

bool is_reshape(symbols *s, const node *n) {
    if (n->op != OP_VIEW) return n->op == OP_MERGE;
    axis_map map;
    int order[LZ_MAX_RANK];
    node_map(n, &map);
    if (!map_covers(s, &map, shape_of(n->operands[0]), order)) return false;
    for (int i = 0; i < map.rank; i++)
        if (order[i] != i) return false;
    return true;
}

bool reshapes_memory(symbols *s, const node *n) {
    if (n->op != OP_VIEW) return false;
    const node *source = n->operands[0], *origin = source->op == OP_MERGE ? source->operands[0] : source;
    return (origin->op == OP_INPUT || is_write(origin)) && is_dense(s, n) && is_dense(s, source) && is_reshape(s, n);
}

node *scattered_beneath_reshape(builder *b, node *n) {
    if (!n || !is_scatter(n) || !reshapes_memory(b->symbols, n->operands[0])) return n;
    axis_map map;
    node_map(n->operands[0], &map);
    return ir_view(b, ir_update(b, n->operands[0]->operands[0], &map, n), &map);
}
