/* Chooses between two orders of the nodes, which the stages then follow.
 *
 * A graph comes in depth-first order, which keeps each value near its first consumer. But in that order a loop of
 * `total = f(x) + total` computes every f(x) before the first sum. The order of the tracing has no such surprise: it
 * needs what the program would need if each op ran at once.
 */
#include "ir/traced_order.h"
#include "lowering/graph/graph.h"

typedef struct footprint {
    double peak, mean; /* in bytes */
} footprint;

/* For each node, the one whose memory it would be in if each op ran at once. */
static const node **find_owners(lowering *l) {
    const node **owners = ARENA_NEW(&l->short_arena, const node *, l->graph.node_count);
    for (int i = 0; i < l->graph.node_count; i++) {
        const node *n = l->graph.nodes[i];
        owners[i] = n->op == OP_VIEW || n->op == OP_MERGE ? owners[n->operands[0]->id] : n;
    }
    return owners;
}

/* What is live if the nodes run one by one in this order. Outputs have their memory from the start. */
static footprint measure(lowering *l, const node *const *owners, node *const *order) {
    const graph *g = &l->graph;
    bool *is_live = ARENA_NEW(&l->short_arena, bool, g->node_count);
    bool *is_free = ARENA_NEW(&l->short_arena, bool, g->node_count);
    for (int i = 0; i < g->output_count; i++) is_free[owners[g->outputs[i].value->id]->id] = true;
    footprint found = {0};
    double live = 0;
    for (int i = g->node_count - 1; i >= 0; i--) {
        const node *n = order[i];
        if (is_live[n->id]) live -= node_bytes_hint(l, n);
        for (int k = 0; k < n->arity; k++) {
            const node *x = owners[n->operands[k]->id];
            if (!x->arity || is_free[x->id] || is_live[x->id]) continue;
            is_live[x->id] = true;
            live += node_bytes_hint(l, x);
        }
        if (live > found.peak) found.peak = live;
        found.mean += live / g->node_count;
    }
    return found;
}

static bool is_far_less(const lowering *l, double bytes, double than) {
    return l->tuning->least_reordering_gain * bytes + l->tuning->idle_bytes < than;
}

/* The mean shows a waste that some larger temporary hides from the peak. */
static node **choose_order(lowering *l) {
    double tolerated = l->tuning->idle_bytes;
    const node **owners = find_owners(l);
    footprint given = measure(l, owners, l->graph.nodes);
    if (given.peak <= tolerated) return l->graph.nodes;
    node **order = traced_order(&l->short_arena, &l->graph, true);
    footprint traced = measure(l, owners, order);
    bool needs_less = is_far_less(l, traced.peak, given.peak) || is_far_less(l, traced.mean, given.mean);
    return needs_less && traced.peak <= given.peak + tolerated ? order : l->graph.nodes;
}

static void number_checks(lowering *l, node *const *order) {
    const graph *g = &l->graph;
    int *numbers = ARENA_NEW(&l->short_arena, int, g->node_count);
    for (int i = 0, count = 0; i < g->node_count; i++)
        if (can_fail(g->nodes[i])) numbers[i] = count++;
    for (int i = 0; i < g->node_count; i++)
        if (can_fail(order[i])) LIST_PUSH(&l->arena, l->traced_checks, numbers[order[i]->id]);
}

/* The given graph is the caller's, so its nodes keep their numbers. */
static graph copy_in_order(lowering *l, node *const *order) {
    const graph *g = &l->graph;
    graph copy = *g;
    copy.nodes = ARENA_NEW(&l->arena, node *, g->node_count);
    copy.outputs = ARENA_NEW(&l->arena, graph_output, g->output_count);
    node **made = ARENA_NEW(&l->short_arena, node *, g->node_count);
    for (int i = 0; i < g->node_count; i++) {
        const node *old = order[i];
        node *n = arena_copy(&l->arena, old, sizeof *old + sizeof(int64_t) * (old->rank + old->attribute_count));
        n->id = i;
        n->operands = ARENA_NEW(&l->arena, node *, n->arity);
        for (int k = 0; k < n->arity; k++) n->operands[k] = made[old->operands[k]->id];
        copy.nodes[i] = made[old->id] = n;
    }
    for (int i = 0; i < g->output_count; i++) {
        graph_output o = g->outputs[i];
        copy.outputs[i] = (graph_output){made[o.value->id], o.overwrites ? made[o.overwrites->id] : NULL};
    }
    return copy;
}

void order_nodes(lowering *l) {
    node **order = choose_order(l);
    number_checks(l, order);
    if (order != l->graph.nodes) l->graph = copy_in_order(l, order);
}
