/* Orders and joins a nest's loops, and picks its vector loop by estimating each candidate's cost. */
#include <stdlib.h>

#include "lowering/lowering.h"

typedef struct accesses {
    int count;
    const term *items[4 * NEST_MAX_ACCESSES];
} accesses;

extent stride_in(const term *t, int nest_loop) {
    for (int i = 0; i < t->stage->loop_count; i++)
        if (t->stage->nest_loops[i] == nest_loop) return t->flat->strides[i];
    return extent_of(0);
}

/* Loads, stores and iotas: all that has strides. */
static void collect(stage *const *stages, int count, accesses *all) {
    all->count = 0;
    for (int k = 0; k < count; k++) {
        const stage *s = stages[k];
        for (int i = 0; i < s->terms.count; i++) {
            const term *t = s->terms.items[i];
            if (t->value ? !forwarding_stage(stages, t) : t->node->op == OP_IOTA) all->items[all->count++] = t;
        }
        all->items[all->count++] = s->store;
    }
}

static int64_t distance(const lowering *l, extent stride) {
    return is_constant(stride) ? llabs(constant_of(stride)) : typical(l, stride);
}

/* Whether some indirect index of `t` changes along the loop. */
static bool index_varies(const term *t, int nest_loop) {
    for (int i = t->stage->loop_count; i < t->map->rank; i++) {
        if (t->map->sources[i] == NO_AXIS) continue;
        const term *index = t->stage->indirections.items[i - t->stage->loop_count].index;
        while (!index->value && (index->node->op == OP_VIEW || index->node->op == OP_CHECK)) index = index->operands[0];
        if (is_indirect(index)) return true;
        for (int loop = 0; loop < t->stage->loop_count; loop++)
            if (t->stage->nest_loops[loop] == nest_loop && index->map->sources[loop] != NO_AXIS) return true;
    }
    return false;
}

int lanes_for(const lowering *l, stage *const *stages, int count) {
    int widest = 4;
    for (int k = 0; k < count; k++)
        for (int i = 0; i < stages[k]->terms.count; i++) {
            const term *t = stages[k]->terms.items[i];
            if (t->node->dtype != LZ_INT64 || t == stages[k]->operands[0])
                widest = (int)larger(widest, dtype_bytes(real_dtype(t->node->dtype)));
        }
    return (int)larger(l->target->vector_bytes / widest, 1);
}

/* Sorts loops from the longest strides to the shortest, counting stores the most. */
static void sort_loops(const lowering *l, const accesses *all, nest_frame *f, int first, int end) {
    double keys[NEST_MAX_LOOPS];
    for (int k = first; k < end; k++) {
        extent size = f->sizes[k];
        int8_t origin = f->origins[k];
        double key = 0;
        for (int i = 0; i < all->count; i++) {
            const term *t = all->items[i];
            if (t->value) key += (double)distance(l, stride_in(t, origin)) * (t == t->stage->store ? 1e6 : 1);
        }
        int at = k;
        for (; at > first && keys[at - 1] < key; at--) {
            keys[at] = keys[at - 1];
            f->sizes[at] = f->sizes[at - 1];
            f->origins[at] = f->origins[at - 1];
        }
        keys[at] = key;
        f->sizes[at] = size;
        f->origins[at] = origin;
    }
}

static void remove_loop(nest_frame *f, int k) {
    f->parallel_count -= k < f->parallel_count;
    for (f->count--; k < f->count; k++) {
        f->sizes[k] = f->sizes[k + 1];
        f->origins[k] = f->origins[k + 1];
    }
}

static void join_loops(const lowering *l, const accesses *all, nest_frame *f) {
    for (int k = f->count - 1; k > 0; k--) {
        bool joins = k != f->parallel_count;
        for (int i = 0; joins && i < all->count; i++)
            joins = extent_is(stride_in(all->items[i], f->origins[k - 1]),
                              extent_mul(l->symbols, stride_in(all->items[i], f->origins[k]), f->sizes[k]));
        if (!joins) continue;
        f->sizes[k] = extent_mul(l->symbols, f->sizes[k - 1], f->sizes[k]);
        remove_loop(f, k - 1);
    }
}

/* What one vector of an access costs, next to an arithmetic instruction. */
static double access_cost(const lowering *l, const nest_frame *f, const term *t, int origin, int lanes) {
    extent stride = stride_in(t, origin);
    double scattered = lanes * (t == t->stage->store ? 3 : 2);
    if (is_indirect(t) && index_varies(t, origin)) return scattered;
    int64_t gap = distance(l, stride);
    if (gap <= 4) return !gap ? 0.5 : extent_is(stride, 1) ? 1 : 2.0 * (double)gap;
    for (int k = 0; k < f->count; k++) /* it can be transposed in registers */
        if (extent_is(stride_in(t, f->origins[k]), 1))
            return 8 * (double)lanes / (double)smaller(typical(l, f->sizes[k]), lanes);
    return scattered;
}

/* How many iterations share one execution of an access: by hoisting, or by register blocking. */
static double sharing(const lowering *l, const nest_frame *f, const term *t, int vector) {
    double ordered = 1, parallel = 1;
    bool moves_in_ordered = is_indirect(t);
    for (int k = 0; k < f->count; k++) {
        bool moves = !extent_is(stride_in(t, f->origins[k]), 0);
        if (k >= f->parallel_count) moves_in_ordered |= moves;
        if (!moves && k != vector) *(k < f->parallel_count ? &parallel : &ordered) *= (double)typical(l, f->sizes[k]);
    }
    return (moves_in_ordered ? 1 : ordered) * (is_indirect(t) ? 1 : parallel < 8 ? parallel : 8);
}

static double cost_with(const lowering *l, stage *const *stages, int count, const accesses *all, const nest_frame *f,
                        int vector) {
    int lanes = lanes_for(l, stages, count);
    double iterations = typical_volume(l, f->count, f->sizes), results = typical_volume(l, f->parallel_count, f->sizes);
    double inner = 1, after = 0, folds = 0;
    for (int k = 0; k < count; k++) {
        folds += reduces(stages[k]);
        for (int i = 0; i < stages[k]->terms.count; i++) {
            const term *t = stages[k]->terms.items[i];
            if (!t->value) *(stages[k]->is_epilogue ? &after : &inner) += op_table[t->node->op].cost;
        }
    }
    bool is_ordered = vector >= f->parallel_count;
    for (int i = 0; i < all->count; i++) {
        const term *t = all->items[i];
        if (!t->value) continue;
        inner += (vector == NO_LOOP ? 1 : access_cost(l, f, t, f->origins[vector], lanes)) / sharing(l, f, t, vector);
    }
    if (vector == NO_LOOP) return iterations * inner + results * after;
    int64_t size = typical(l, f->sizes[vector]);
    double vectors_per_element = ((double)divide_up(size, lanes) + 0.25) / (double)size;
    return iterations * vectors_per_element * inner +
           results * (is_ordered ? 10 * folds + after / lanes : vectors_per_element * after);
}

nest_frame choose_loops(const lowering *l, stage *const *stages, int count) {
    const stage *first = stages[0];
    axis_set ordered = 0;
    for (int k = 0; k < count; k++) ordered |= stages[k]->ordered;
    nest_frame f = {.vector_loop = NO_LOOP};
    for (int pass = 0; pass < 2; pass++) {
        f.parallel_count = f.count;
        for (int i = 0; i < first->loop_count; i++) {
            if (has_axis(ordered, i) != pass || (!pass && extent_is(first->block_sizes[i], 1))) continue;
            f.sizes[f.count] = first->block_sizes[i];
            f.origins[f.count++] = (int8_t)i;
        }
    }
    accesses all;
    collect(stages, count, &all);
    sort_loops(l, &all, &f, 0, f.parallel_count);
    sort_loops(l, &all, &f, f.parallel_count, f.count);
    join_loops(l, &all, &f);

    int best = NO_LOOP, candidates = first->combiner == OP_COPY || reduces(first) ? f.count : f.parallel_count;
    f.cost = cost_with(l, stages, count, &all, &f, NO_LOOP);
    for (int k = candidates - 1; k >= 0; k--) {
        double cost = cost_with(l, stages, count, &all, &f, k);
        /* With no scan or scatter to keep it scalar, some vector loop is always at least as good. */
        if (cost >= f.cost && (best != NO_LOOP || candidates < f.count)) continue;
        f.cost = cost;
        best = k;
    }
    if (best == NO_LOOP) return f;
    f.vector_loop = best < f.parallel_count ? f.parallel_count - 1 : f.count - 1;
    extent size = f.sizes[best];
    int8_t origin = f.origins[best];
    for (int k = best; k < f.vector_loop; k++) {
        f.sizes[k] = f.sizes[k + 1];
        f.origins[k] = f.origins[k + 1];
    }
    f.sizes[f.vector_loop] = size;
    f.origins[f.vector_loop] = origin;
    return f;
}
