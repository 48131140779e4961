#include "ir/simplify.h"

#include "ir/foreign.h"
#include "ir/view_copies.h"
#include "ir/writes.h"
#include "support/table.h"

typedef struct folding_builder {
    graph_builder list;
    node *(*append)(builder *b, node *n);
    table known;
} folding_builder;

static bool is_argument_or_check(const node *n) {
    return n->op == OP_INPUT || n->op == OP_SCALAR || can_fail(n);
}

static size_t int_bytes(const node *n) {
    return sizeof(int64_t) * (n->rank + n->attribute_count);
}

static bool nodes_equal(const void *first, const void *second) {
    const node *a = first, *b = second;
    return a->op == b->op && a->dtype == b->dtype && a->rank == b->rank && a->attribute_count == b->attribute_count &&
           a->arity == b->arity && !memcmp(a->operands, b->operands, sizeof(node *) * a->arity) &&
           !memcmp(a->ints, b->ints, int_bytes(a));
}

static node *fold_and_number(builder *b, node *n) {
    folding_builder *f = (folding_builder *)b;
    if (is_argument_or_check(n)) return f->append(b, n);
    node *folded = fold(b, n);
    if (folded) return folded;
    uint64_t hash = hash_bytes(hash_word(n->op, (uint64_t)n->dtype), n->ints, int_bytes(n));
    for (int i = 0; i < n->arity; i++) hash = hash_word(hash, n->operands[i]->id);
    void **place = table_place(&f->known, f->list.arena, hash, n, nodes_equal);
    if (!*place) *place = f->append(b, n);
    return *place;
}

node *lasting_copy(builder *b, node *x) {
    b->finish = ((folding_builder *)b)->append;
    node *copy = ir_unary(b, OP_COPY, x);
    b->finish = fold_and_number;
    return copy;
}

node *beneath_reshapes(symbols *s, node *n) {
    while (is_reshape(s, n)) n = n->operands[0];
    return n;
}

static void add_outputs(folding_builder *f, const graph *g, node *const *made) {
    builder *b = &f->list.base;
    bool *is_taken = ARENA_NEW(f->list.arena, bool, f->list.nodes.count);

    for (const graph_output *o = g->outputs; o < g->outputs + g->output_count; o++) {
        graph_output output = {beneath_reshapes(b->symbols, made[o->value->id]),
                               o->overwrites ? made[o->overwrites->id] : NULL};
        f->list.label = o->value->label;
        if (output.value != output.overwrites && (output.value->op == OP_INPUT || is_taken[output.value->id]))
            output.value = lasting_copy(b, output.value);
        else
            is_taken[output.value->id] = true;
        LIST_PUSH(f->list.arena, f->list.outputs, output);
    }
}

static graph copy_live_nodes(const graph *g, arena *scratch, arena *home) {
    bool *is_live = ARENA_NEW(scratch, bool, g->node_count);
    int live_count = 0;
    for (int i = 0; i < g->output_count; i++) is_live[g->outputs[i].value->id] = true;
    for (int i = g->node_count - 1; i >= 0; i--) {
        const node *n = g->nodes[i];
        is_live[i] |= is_argument_or_check(n);
        live_count += is_live[i];
        for (int k = 0; is_live[i] && k < n->arity; k++) is_live[n->operands[k]->id] = true;
    }
    graph live = {g->symbols, ARENA_NEW(home, node *, live_count), ARENA_NEW(home, graph_output, g->output_count), 0,
                  g->output_count};
    node **copies = ARENA_NEW(scratch, node *, g->node_count);
    for (int i = 0; i < g->node_count; i++) {
        if (!is_live[i]) continue;
        const node *n = g->nodes[i];
        node *copy = arena_copy(home, n, sizeof *n + int_bytes(n));
        copy->operands = ARENA_NEW(home, node *, n->arity);
        for (int k = 0; k < n->arity; k++) copy->operands[k] = copies[n->operands[k]->id];
        if (n->label) copy->label = arena_copy(home, n->label, strlen(n->label) + 1);
        copy->id = live.node_count++;
        copies[i] = live.nodes[copy->id] = copy;
    }
    for (int i = 0; i < g->output_count; i++) {
        const graph_output *o = &g->outputs[i];
        live.outputs[i] = (graph_output){copies[o->value->id], o->overwrites ? copies[o->overwrites->id] : NULL};
    }
    for (int i = 0; i < g->node_count; i++) g->nodes[i]->id = copies[i] ? copies[i]->id : -1; /* for kept_node */
    return live;
}

graph simplify(const graph *g, rewrite_rule rule, void *user, arena *scratch, arena *home) {
    folding_builder f = {0};
    graph_builder_start(&f.list, scratch, g->symbols);
    builder *b = &f.list.base;
    f.append = b->finish;
    b->finish = fold_and_number;
    node **made = ARENA_NEW(scratch, node *, g->node_count);
    for (int i = 0; i < g->node_count; i++) {
        const node *n = g->nodes[i];
        node *operands[MAX_OPERANDS];
        for (int k = 0; k < n->arity; k++) operands[k] = made[n->operands[k]->id];
        f.list.label = n->label;
        made[i] = rule ? rule(b, n, operands, user) : scattered_beneath_reshape(b, ir_remake(b, n, operands));
    }
    add_outputs(&f, g, made);
    graph all = graph_builder_graph(&f.list);
    graph live = copy_live_nodes(&all, scratch, home);
    return rule ? live : without_view_copies(&live, scratch, home);
}
