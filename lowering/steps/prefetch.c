/* The nests of a block run one after another, so some only wait for memory while another only computes. The
 * costliest nest therefore also prefetches what the others will stream through next. */
#include "lowering/products/products.h"

bool streams(const lowering *l, const expr *access) {
    double bytes = volume_along(l, access->stage, moving_loops(access)) * dtype_bytes(access->node->dtype);
    return l->target->uses_blocks && !is_tile(access) && bytes > share_of_l2(l->target, l->tuning->resident_share);
}

/* The nest that has time to prefetch, or NULL. */
static group *find_prefetcher(const lowering *l) {
    group *costliest = NULL;
    double most = 0, total = 0;
    EACH_GROUP(g, l) {
        double work = 0;
        for (int k = 0; k < g->count; k++) work += stage_work(l, g->stages[k]);
        total += work;
        if (!is_nest(g) || work <= most) continue;
        most = work;
        costliest = g;
    }
    return most > l->tuning->prefetching_share * total ? costliest : NULL;
}

/* Whether the elements that it touches in a block are one run. */
static bool is_dense(const lowering *l, const expr *access) {
    const blocking *b = l->step->blocks;
    const extent *sizes = block_sizes(b, access->stage);
    axis_set left = moving_loops(access), in_run = 0;
    for (bool has_grown = true; has_grown;) {
        extent run = block_volume(l, b, access->stage, in_run);
        has_grown = false;
        for (int i = 0; i < access->stage->loop_count && !has_grown; i++) {
            has_grown =
                has_axis(left & ~in_run, i) && (extent_is(sizes[i], 1) || extent_is(stride_along(b, access, i), run));
            if (has_grown) in_run |= axis_bit(i);
        }
    }
    return in_run == left && !is_indirect(access);
}

/* Its bytes for every PREFETCH_ITERATIONS of `prefetcher`, or 0 if that depends on run-time sizes. Loops of one size
 * in both cancel, even if that size varies. */
static double rate_in(const blocking *b, const stage *prefetcher, const expr *access) {
    const extent *sizes = block_sizes(b, access->stage);
    axis_set own = moving_loops(access);
    double rate = (double)PREFETCH_ITERATIONS * dtype_bytes(access->node->dtype);
    for (int i = 0; i < prefetcher->loop_count; i++) {
        extent size = block_sizes(b, prefetcher)[i];
        axis_set same = own;
        while (same && !extent_is(sizes[first_axis(same)], size)) same &= same - 1;
        if (same)
            own &= ~axis_bit(first_axis(same));
        else if (is_constant(size))
            rate /= (double)constant_of(size);
        else
            return 0;
    }
    for (; own; own &= own - 1) {
        if (!is_constant(sizes[first_axis(own)])) return 0;
        rate *= (double)constant_of(sizes[first_axis(own)]);
    }
    return rate;
}

static bool is_first_of_its_allocation(const cluster *c, const expr *access) {
    for (int k = 0;; k++)
        for (int i = 0; i < access_count(c->stages.items[k]); i++)
            if (allocation_of(access_at(c->stages.items[k], i)) == allocation_of(access))
                return access_at(c->stages.items[k], i) == access;
}

static void consider(const lowering *l, group *prefetcher, const expr *access) {
    const blocking *b = l->step->blocks;
    if (weight_strip(l, access) || !streams(l, access) || !is_dense(l, access) ||
        !is_first_of_its_allocation(l->step->cluster, access))
        return;
    extent volume = block_volume(l, b, access->stage, moving_loops(access)), start = addresses_of(b, access)->offset;
    double rate = rate_in(b, prefetcher->stages[0], access);
    int64_t bytes = typical_in_block(l, b, volume) * dtype_bytes(access->node->dtype);
    bool can_keep_pace = rate >= 1 && rate <= l->tuning->fastest_prefetch * PREFETCH_ITERATIONS;
    if (!can_keep_pace || bytes > l->tuning->largest_prefetch_bytes) return;
    /* What comes before the prefetcher next comes in the following block. */
    if (access->stage->position < prefetcher->stages[0]->position) start = extent_add(l->symbols, start, volume);
    prefetcher->prefetches[prefetcher->prefetch_count++] = (prefetch){allocation_of(access), start, (int)rate};
}

void plan_prefetches(lowering *l) {
    group *prefetcher = find_prefetcher(l);
    EACH_GROUP(g, l) {
        for (int k = 0; prefetcher && g != prefetcher && k < g->count; k++)
            for (int i = 0; i < access_count(g->stages[k]) && prefetcher->prefetch_count < NEST_MAX_PREFETCHES; i++)
                consider(l, prefetcher, access_at(g->stages[k], i));
    }
}
