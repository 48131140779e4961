/* Decides whether a node is stored, or computed again by each consumer. */
#include "lowering/stages/walk.h"

static bool can_be_inlined(const lowering *l, const node *n) {
    if (op_table[n->op].class == CLASS_LEAF) return n->op != OP_INPUT;
    if (l->product_of[n->id]) return false;
    return (is_pointwise(n->op) && n->op != OP_COPY) || n->op == OP_VIEW || n->op == OP_GATHER || n->op == OP_CHECK;
}

/* ---- What recomputing costs ---- */

static bool is_cheap(const walk *w, const node *n) {
    const tuning *t = w->l->tuning;
    estimate e = w->estimates[n->id];
    bool waits_for_memory = e.loads && node_volume_hint(w->l, n) > t->tiny_volume;
    return e.operations + e.loads <= (waits_for_memory ? t->cheap_cost : t->cheap_cost_without_memory);
}

static bool is_far_smaller(const lowering *l, const node *x, const node *than) {
    return l->tuning->broadcast_ratio * node_volume_hint(l, x) <= node_volume_hint(l, than);
}

bool is_likely_loaded(const walk *w, const node *n) {
    return !can_be_inlined(w->l, n) || (w->l->use_counts[n->id] > 1 && !is_cheap(w, n));
}

/* What recomputing `n` spends on its operand `x`. */
static estimate estimate_operand(const walk *w, const node *n, const node *x) {
    estimate e = is_likely_loaded(w, x) ? (estimate){.loads = 1} : w->estimates[x->id];
    /* What is broadcast will be stored, and is small enough to cost next to nothing. */
    bool is_broadcast = n->op == OP_VIEW && is_far_smaller(w->l, x, n);
    return is_broadcast && e.loads ? (estimate){0} : e;
}

static estimate estimate_node(const walk *w, const node *n) {
    enum { SATURATION = 1 << 20 };
    estimate sum = {op_table[n->op].cost};
    for (int k = 0; k < n->arity && can_be_inlined(w->l, n); k++) {
        if (k && n->operands[k] == n->operands[k - 1]) continue;
        estimate e = estimate_operand(w, n, n->operands[k]);
        sum.operations += e.operations;
        sum.loads += e.loads;
    }
    return (estimate){(int)smaller(sum.operations, SATURATION), (int)smaller(sum.loads, SATURATION)};
}

static const node *beneath_merge(const node *n) {
    return n->op == OP_MERGE ? n->operands[0] : n;
}

void estimate_nodes(walk *w) {
    for (int i = 0; i < w->l->graph.node_count; i++) {
        const node *n = w->l->graph.nodes[i];
        w->estimates[i] = estimate_node(w, n);
        const node **first_write = is_write(n) ? &w->updates[beneath_merge(n->operands[0])->id] : NULL;
        if (first_write && !*first_write) *first_write = n;
    }
}

/* Whether it is a cheap op on operands that are all far smaller, so that storing it would be the costly way. */
static bool is_expansion(const lowering *l, const node *n) {
    for (int k = 0; k < n->arity; k++) {
        const node *x = n->operands[k];
        bool is_broadcast = x->op == OP_VIEW && is_far_smaller(l, x->operands[0], n);
        if (!is_broadcast && !is_uniform(l->symbols, x)) return false;
    }
    return op_table[n->op].cost <= l->tuning->expansion_cost;
}

/* A kernel runs the few iterations of a tiny loop around a reduction together, and computes once what they
 * have in common. Returns such a loop that `e` does not depend on, as a set. */
static axis_set jammed_loop(const lowering *l, const expr *e) {
    const stage *s = e->stage;
    for (int i = 0; reduces(s) && i < s->loop_count; i++)
        if (has_axis(parallel_loops(s) & ~moving_loops(e), i) &&
            is_constant_in(s->sizes[i], 0, l->tuning->longest_jammed_loop))
            return axis_bit(i);
    return 0;
}

/* How many elements of `n` its consumers would compute in all. */
static double computed_volume(const walk *w, const node *n) {
    double volume = 0;
    for (const expr *e = w->exprs[n->id]; e; e = e->next) {
        bool varies = false;
        for (int i = 0; i < e->map->rank; i++) varies |= e->map->sources[i] != NO_AXIS;
        volume += varies ? volume_along(w->l, e->stage, ~jammed_loop(w->l, e)) : 1;
    }
    return volume;
}

static bool is_worth_storing(const walk *w, const node *n) {
    const tuning *t = w->l->tuning;
    double volume = node_volume_hint(w->l, n), computed = computed_volume(w, n);
    if (computed <= t->negligible_recomputation * volume) return false;
    if (computed <= t->mild_recomputation * volume) return !is_cheap(w, n) && !is_expansion(w->l, n);

    estimate e = w->estimates[n->id];
    bool repeats_loads = e.loads && computed > t->tiny_volume;
    bool repeats_arithmetic = computed > t->heavy_recomputation * volume && e.operations > t->cheap_cost;
    return !is_cheap(w, n) || repeats_loads || repeats_arithmetic;
}

/* ---- What forces a store ---- */

/* Whether the expr's stage reaches this axis of its node one component at a time, by a parallel loop. */
static bool walks_components(const expr *e, int axis, extent count) {
    const stage *s = e->stage;
    int loop = 0;
    while (loop < s->loop_count && !extent_is(s->sizes[loop], count)) loop++;
    if (!has_axis(parallel_loops(s), loop) || !extent_is(e->map->steps[loop], 1)) return false;
    for (int i = 0; i < e->map->rank; i++)
        if ((e->map->sources[i] == axis) != (i == loop)) return false;
    return true;
}

static bool loses_its_components(const walk *w, const node *n) {
    extent count = hidden_components(w->l->symbols, n);
    if (extent_is(count, 0)) return false;
    int axis = 0;
    while (axis < n->rank && !extent_is(shape_of(n)[axis], count)) axis++;
    for (const expr *e = w->exprs[n->id]; e; e = e->next)
        if (!walks_components(e, axis, count)) return true;
    return false;
}

/* Whether `e`, an expr of a view or a gather, would keep `write` from being in place. */
static bool needs_old_value(const lowering *l, const expr *e, const node *write) {
    const node *part = e->node;
    if (e->stage->node->id < write->id) return false;
    bool is_read_by_the_update =
        e->stage->node == write && write->op == OP_UPDATE && write->operands[0] == part->operands[0];
    if (part->op == OP_GATHER || !is_read_by_the_update) return true;
    axis_map own, read;
    node_map(part, &own);
    map_compose(l->symbols, e->map, &own, &read);
    return !map_equal(&read, e->stage->store->map) && !maps_are_disjoint(l->symbols, &read, e->stage->store->map);
}

static bool only_selects(const node *n) {
    return n->op == OP_VIEW || n->op == OP_GATHER || n->op == OP_REAL || n->op == OP_IMAG;
}

/* The value whose memory a view or a gather reads, through any other selections. */
static const node *source_of(const node *part) {
    enum { DEEPEST = LZ_MAX_RANK }; /* bounds the search, so that lowering stays linear */
    const node *source = part->operands[0];
    for (int depth = 0; depth < DEEPEST && only_selects(source); depth++) source = source->operands[0];
    return beneath_merge(source);
}

/* A small part of a value that is about to be written is cheaper to save than the whole. */
static bool is_read_across_write(const walk *w, const node *part) {
    const node *source = source_of(part), *write = w->updates[source->id];
    if (!write || node_volume_hint(w->l, part) > w->l->tuning->saved_view_share * node_volume_hint(w->l, source))
        return false;
    for (const expr *e = w->exprs[part->id]; e; e = e->next)
        if (needs_old_value(w->l, e, write)) return true;
    return false;
}

/* Whether computing `n` in its consumers would take one of them past what a nest can hold. */
static bool overfills_a_stage(const walk *w, const node *n) {
    const stage *previous = NULL;
    int new_leaves = 0;
    for (const expr *e = w->exprs[n->id]; e; previous = e->stage, e = e->next) {
        const stage *s = e->stage;
        new_leaves = (s == previous ? new_leaves : 0) + n->arity - 1;
        bool has_too_many_indices =
            n->op == OP_GATHER && s->loop_count + s->indirections.count + new_leaves > LZ_MAX_RANK / 2;
        if (s->exprs.count > MOST_EXPRS || s->leaf_count + new_leaves > MOST_LEAVES || has_too_many_indices)
            return true;
    }
    return false;
}

reason reason_to_store(const walk *w, const node *n) {
    if (w->must_store[n->id]) return w->must_store[n->id];
    if (!can_be_inlined(w->l, n)) return n->op == OP_COPY ? REASON_COPY_LAYOUT : REASON_STORED_PRIMITIVE;
    if (loses_its_components(w, n)) return REASON_STORED_PRIMITIVE;
    if ((n->op == OP_VIEW || n->op == OP_GATHER) && is_read_across_write(w, n)) return REASON_COPY_OVERLAP;
    if (!n->arity || n->op == OP_VIEW || n->op == OP_CHECK) return REASON_NONE;
    if (is_worth_storing(w, n)) return REASON_STORED_REUSED;
    return overfills_a_stage(w, n) ? REASON_STORED_LARGE_KERNEL : REASON_NONE;
}
