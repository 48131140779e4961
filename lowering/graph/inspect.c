/* The dumps and verifiers of the graph passes. */
#include "ir/print.h"
#include "ir/verify.h"
#include "lowering/graph/graph.h"

void print_graph(text *out, const lowering *l) {
    graph_print(out, &l->graph);
}

static void verify_place(const lowering *l, int place) {
    const node *n = l->graph.nodes[place];
    require(l, n->id == place, n, "a node is not where it says");
    for (int k = 0; k < n->arity; k++) require(l, n->operands[k]->id < place, n, "a node comes before its operand");
}

/* A run reports a failed check by its number in the traced graph. */
void verify_node_order(const lowering *l) {
    int count = l->traced_checks.count, next = 0;
    bool *is_taken = ARENA_NEW(l->inspection_arena, bool, count);
    for (int i = 0; i < l->graph.node_count; i++) {
        const node *n = l->graph.nodes[i];
        verify_place(l, i);
        if (!can_fail(n)) continue;
        int ordinal = next < count ? l->traced_checks.items[next++] : -1;
        require(l, ordinal >= 0 && ordinal < count && !is_taken[ordinal], n, "a check has no number of its own");
        is_taken[ordinal] = true;
    }
    require(l, next == count, NULL, "a check is lost");
}

/* A scalar is the same everywhere, so the passes view one at any index, even if it is nested or empty. */
void verify_graph(const lowering *l) {
    const graph *g = &l->graph;
    for (int i = 0; i < g->node_count; i++) {
        const node *n = g->nodes[i];
        verify_place(l, i);
        if (n->op != OP_VIEW || n->operands[0]->op != OP_SCALAR) verify_node(l->symbols, n);
    }
    bool *is_overwritten = ARENA_NEW(l->inspection_arena, bool, g->node_count);
    for (int i = 0; i < g->output_count; i++) verify_output(l->symbols, g->outputs[i], is_overwritten);
}

void print_uses(text *out, const lowering *l) {
    for (int i = 0; i < l->graph.node_count; i++) {
        const node *n = l->graph.nodes[i];
        if (n->op == OP_INPUT || n->op == OP_SCALAR || can_fail(n))
            text_add(out, "%%%d is %s %d\n", i, op_table[n->op].name, l->ordinals[i]);
        if (l->use_counts[i] > 1) text_add(out, "%%%d has %d uses\n", i, l->use_counts[i]);
    }
    for (int i = 0; i < l->symbols->guard_count; i++) {
        text_add(out, "guard ");
        guard_print(out, l->symbols, &l->symbols->guards[i]);
        text_add(out, "\n");
    }
}

void verify_uses(const lowering *l) {
    for (int i = 0; i < l->graph.node_count; i++) {
        const node *n = l->graph.nodes[i];
        bool always_survives = n->op == OP_INPUT || n->op == OP_SCALAR || can_fail(n);
        require(l, l->use_counts[i] || always_survives, n, "nothing uses the node");
        require(l, n->op != OP_MARKER && n->op != OP_STOP_GRADIENT, n, "a transform's node is left");
    }
}
