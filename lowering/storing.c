/* Decides whether a node is stored, or computed again wherever it is wanted. */
#include "lowering/walk.h"

/* A nest has room for twice MOST_LEAVES accesses, which complex numbers need. */
enum { MOST_TERMS = 160, MOST_LEAVES = 28 };

static bool can_be_inlined(const node *n) {
    if (op_table[n->op].class == CLASS_LEAF) return n->op != OP_INPUT;
    return (is_pointwise(n->op) && n->op != OP_COPY) || n->op == OP_VIEW || n->op == OP_GATHER || n->op == OP_CHECK;
}

static double volume_of(const lowering *l, const node *n) {
    return typical_volume(l, n->rank, shape_of(n));
}

/* Small tensors cost more in calls than in arithmetic, and loads cost more than either. */
static bool is_cheap(const walk *w, const node *n) {
    estimate e = w->estimates[n->id];
    return e.operations + e.loads <= (!e.loads || volume_of(w->l, n) <= 256 ? 12 : 4);
}

void estimate_nodes(walk *w) {
    const lowering *l = w->l;
    for (int i = 0; i < l->graph.node_count; i++) {
        const node *n = l->graph.nodes[i];
        estimate e = {op_table[n->op].cost};
        for (int k = 0; k < n->arity && can_be_inlined(n); k++) {
            const node *x = n->operands[k];
            if (k && x == n->operands[k - 1]) continue;
            bool is_loaded = !can_be_inlined(x) || (l->use_counts[x->id] > 1 && !is_cheap(w, x));
            /* What is broadcast will be stored, and is small enough to cost next to nothing. */
            if (n->op == OP_VIEW && 4 * volume_of(l, x) <= volume_of(l, n) && (is_loaded || w->estimates[x->id].loads))
                continue;
            e.operations += is_loaded ? 0 : w->estimates[x->id].operations;
            e.loads += is_loaded ? 1 : w->estimates[x->id].loads;
        }
        w->estimates[i] = (estimate){(int)smaller(e.operations, 1 << 20), (int)smaller(e.loads, 1 << 20)};
        const node *base = is_write(n) ? n->operands[0] : NULL;
        if (base && base->op == OP_MERGE) base = base->operands[0];
        if (base && !w->updates[base->id]) w->updates[base->id] = n;
    }
}

/* Whether all its operands are far smaller than it is, so that storing it would be the costly way. */
static bool is_expansion(const walk *w, const node *n) {
    for (int k = 0; k < n->arity; k++) {
        const node *x = n->operands[k];
        bool is_spread = x->op == OP_VIEW && 4 * volume_of(w->l, x->operands[0]) <= volume_of(w->l, n);
        if (!is_spread && !is_uniform(w->l->symbols, x)) return false;
    }
    return op_table[n->op].cost <= 2;
}

/* A kernel runs the few iterations of a tiny loop around a reduction together, and computes once what they
 * have in common. Returns such a loop that `t` does not depend on, as a set. */
static axis_set sharing_loop(const term *t) {
    const stage *s = t->stage;
    for (int i = 0; reduces(s) && i < s->loop_count; i++)
        if (!has_axis(s->ordered, i) && t->map->sources[i] == NO_AXIS && is_constant_in(s->sizes[i], 0, 4))
            return axis_bit(i);
    return 0;
}

static bool is_worth_storing(const walk *w, const node *n) {
    double volume = volume_of(w->l, n), computed = 0;
    for (const term *t = w->terms[n->id]; t; t = t->next) {
        bool varies = false;
        for (int i = 0; i < t->map->rank; i++) varies |= t->map->sources[i] != NO_AXIS;
        computed += varies ? volume_along(w->l, t->stage, ~sharing_loop(t)) : 1;
    }
    if (computed <= 1.25 * volume) return false;
    if (computed <= 4 * volume) return !is_cheap(w, n) && !is_expansion(w, n);
    estimate e = w->estimates[n->id];
    return !(is_cheap(w, n) && (!e.loads || computed <= 256)) ||
           (volume * 64 < computed && n->arity && e.operations > 4);
}

/* Whether every stage reaches `n` one component at a time, by a parallel loop. */
static bool terms_keep_components(const walk *w, const node *n, extent count) {
    int axis = 0;
    while (axis < n->rank && !extent_is(shape_of(n)[axis], count)) axis++;
    for (const term *t = w->terms[n->id]; t; t = t->next) {
        int loop = 0;
        while (loop < t->stage->loop_count && !extent_is(t->stage->sizes[loop], count)) loop++;
        if (loop == t->stage->loop_count || has_axis(t->stage->ordered, loop) || !extent_is(t->map->steps[loop], 1))
            return false;
        for (int i = 0; i < t->map->rank; i++)
            if ((t->map->sources[i] == axis) != (i == loop)) return false;
    }
    return true;
}

/* A small part of a value that is about to be written is cheaper to save than the whole. */
static bool is_read_across_write(walk *w, const node *view) {
    const node *source = view->operands[0];
    const node *write = w->updates[(source->op == OP_MERGE ? source->operands[0] : source)->id];
    if (!write || 2 * volume_of(w->l, view) > volume_of(w->l, source)) return false;
    axis_map map;
    node_map(view, &map);
    for (const term *t = w->terms[view->id]; t; t = t->next) {
        if (t->stage->node->id < write->id) continue;
        if (t->stage->node != write || write->op != OP_UPDATE || write->operands[0] != source) return true;
        const axis_map *read = composed(w->l, t->map, &map), *written = t->stage->store->map;
        if (read != written && !maps_are_disjoint(w->l->symbols, read, written)) return true;
    }
    return false;
}

reason reason_to_store(walk *w, const node *n) {
    if (w->must_store[n->id]) return w->must_store[n->id];
    if (!can_be_inlined(n)) return n->op == OP_COPY ? REASON_COPY_LAYOUT : REASON_STORED_PRIMITIVE;
    extent count = hidden_components(w->l->symbols, n);
    if (!extent_is(count, 0) && !terms_keep_components(w, n, count)) return REASON_STORED_PRIMITIVE;
    if (n->op == OP_VIEW) return is_read_across_write(w, n) ? REASON_COPY_OVERLAP : REASON_NONE;
    if (!n->arity || n->op == OP_CHECK) return REASON_NONE;
    if (is_worth_storing(w, n)) return REASON_STORED_REUSED;
    const stage *crowded = NULL;
    int growth = 0;
    for (const term *t = w->terms[n->id]; t; t = t->next) { /* as if all its terms were of one stage, at worst */
        const stage *s = t->stage;
        growth = s == crowded ? growth + n->arity - 1 : n->arity - 1;
        crowded = s;
        if (s->terms.count > MOST_TERMS || s->leaf_count + growth > MOST_LEAVES ||
            (n->op == OP_GATHER && s->loop_count + s->indirections.count + growth > LZ_MAX_RANK / 2))
            return REASON_STORED_LARGE_KERNEL;
    }
    return REASON_NONE;
}
