/* Ordering a graph's nodes, and dropping those that no output needs. Nodes that are in order stay so. */
#include "onnx/loader.h"

/* The id at `place` among all that a node depends on: what it reads, and then what its subgraphs capture. Returns false
 * past the last. */
static bool dependency_at(const onnx_node *n, int place, int *id) {
    if (place < n->reads.count) return *id = n->reads.ids[place], true;
    place -= n->reads.count;
    for (int i = 0; i < n->attribute_count; i++) {
        const onnx_graph *inner = n->attributes[i].graph;
        if (inner && place < inner->captures.count) return *id = inner->captures.items[place], true;
        if (inner) place -= inner->captures.count;
    }
    return false;
}

typedef struct visit {
    onnx_node *node;
    int next_place;
} visit;

static int sort_nodes(loader *l, const onnx_graph *g, int first_id, onnx_node **sorted) {
    visit *stack = ARENA_NEW(&l->scratch, visit, g->nodes.count);
    int count = 0, depth = 0;
    for (int i = 0; i < g->nodes.count; i++) {
        if (!g->nodes.items[i]->is_placed) stack[depth++] = (visit){g->nodes.items[i]};
        for (int id; depth;) {
            visit *top = &stack[depth - 1];
            top->node->is_visited = true;
            if (!dependency_at(top->node, top->next_place++, &id)) {
                top->node->is_placed = true;
                sorted[count++] = stack[--depth].node;
                continue;
            }
            onnx_node *producer = id < first_id ? NULL : l->definitions.items[id].producer;
            if (!producer || producer->is_placed) continue;
            if (producer->is_visited) REFUSE_MODEL(l, "node %.100s depends on itself", producer->name);
            stack[depth++] = (visit){producer};
        }
    }
    return count;
}

static void mark_live(loader *l, onnx_graph *g, int first_id, int id) {
    if (id >= first_id)
        l->definitions.items[id].is_live = true;
    else if (id != NO_VALUE)
        LIST_PUSH(&l->scratch, g->captures, id);
}

static bool drop_unread_outputs(loader *l, onnx_node *n) {
    bool is_needed = false;
    for (int *id = n->outputs.ids; id < n->outputs.ids + n->outputs.count; id++) {
        if (*id != NO_VALUE && !l->definitions.items[*id].is_live) *id = NO_VALUE;
        is_needed |= *id != NO_VALUE;
    }
    return is_needed;
}

void order_graph(loader *l, onnx_graph *g, int first_id) {
    onnx_node **sorted = ARENA_NEW(&l->scratch, onnx_node *, g->nodes.count);
    int count = sort_nodes(l, g, first_id, sorted);
    for (int i = 0; i < g->outputs.count; i++) mark_live(l, g, first_id, g->outputs.ids[i]);
    for (int i = count - 1; i >= 0; i--) {
        if (!drop_unread_outputs(l, sorted[i])) sorted[i] = NULL;
        for (int place = 0, id; sorted[i] && dependency_at(sorted[i], place, &id); place++)
            mark_live(l, g, first_id, id);
    }
    g->nodes.count = 0;
    for (int i = 0; i < count; i++)
        if (sorted[i]) g->nodes.items[g->nodes.count++] = sorted[i];
}
