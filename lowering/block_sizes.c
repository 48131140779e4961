/* Sizes a cluster's blocks for the caches, the products and the threads. */
#include "lowering/blocks.h"

enum {
    STREAMING_BLOCK_BYTES = 1 << 17, /* with nothing to keep in cache, a block need only repay its calls */
    LEAST_REUSE = 32,                /* iterations that share an operand, for register blocking */
    LEAST_PRODUCT_ROWS = 32,
    MOST_PRODUCT_ROWS = 256,
    PANEL_GRANULE = 64,
    COPIED_BLOCK = 512,
    BRIEF_PRODUCT_WORK = 1 << 20,
    MOST_VECTOR_COLUMNS = 4096, /* one row reuses nothing, and streams best in long runs */
};

/* Shares of the L2 cache. */
#define LARGE_FACTOR_SHARE 0.4    /* a factor above it costs more to read again than the other operands do */
#define NARROW_PANEL_SHARE 0.45   /* leaves room for a short block of rows and its results */
#define STREAMING_TILES_SHARE 1.2 /* tiles may spill a little if that saves passes over a large factor */

/* Shares of the L1 cache, for what one call of a block touches. */
#define PRODUCT_BLOCK_SHARE 2.0 /* longer calls are worth more than staying in that cache */
#define TILED_BLOCK_SHARE 0.6

/* What a cluster's members would like of one of its axes. */
typedef struct wish {
    int64_t least, granule;
    bool is_fixed; /* its block is `least`, whatever the others are */
} wish;

/* The elements that an access touches for one index of the cluster's axes. */
static double slice_volume(const lowering *l, const cluster *c, const term *t) {
    axis_set shared_loops = 0;
    for (int part = 0; part < LZ_MAX_RANK; part++)
        if (has_axis(c->shared, part)) shared_loops |= axis_bit(t->stage->shared_loops[part]);
    double volume = 1;
    bool moves = !shared_loops || is_indirect(t);
    for (int i = 0; i < t->stage->loop_count; i++) {
        if (t->map->sources[i] == NO_AXIS && !is_indirect(t)) continue;
        if (has_axis(shared_loops, i))
            moves = true;
        else
            volume *= (double)typical(l, t->stage->sizes[i]);
    }
    return moves ? volume : 0;
}

/* Bytes for one index of the cluster's axes: the most that one call touches, or that its tiles do. */
static double slice_footprint(const lowering *l, const cluster *c, bool tiles_only) {
    double most = 1;
    for (int first = 0, length; first < c->stages.count; first += length) {
        stage *const *stages = c->stages.items + first;
        length = nest_length(stages, c->stages.count - first);
        double bytes = 0;
        for (int k = 0; k < length; k++)
            for (int i = 0; i < access_count(stages[k]); i++) {
                const term *t = access_at(stages[k], i);
                if ((tiles_only && !is_tile(t)) || (t != stages[k]->store && forwarding_stage(stages, t))) continue;
                if (i && memory_of(t) == memory_of(access_at(stages[k], i - 1))) continue;
                bytes += slice_volume(l, c, t) * dtype_bytes(t->node->dtype);
            }
        if (bytes > most) most = bytes;
    }
    return most;
}

static void wish_for_nest(const lowering *l, const cluster *c, const stage *s, int loop, wish *w) {
    if (16 * stage_work(l, s) < c->work) return;
    for (int i = 0; i < access_count(s); i++) {
        const term *t = access_at(s, i);
        int bytes = dtype_bytes(t->node->dtype);
        extent stride = t->flat->strides[loop];
        axis_set moving = 0;
        for (int other = 0; other < s->loop_count; other++)
            moving |= (axis_set)(!extent_is(t->flat->strides[other], 0)) << other;
        if (s->ordered && !(moving & s->ordered)) continue; /* it is outside the inner loops */
        if ((extent_is(stride, 1) || extent_is(stride, -1)) && volume_along(l, s, ~moving) < 16) {
            /* A reduction down columns reads a short run from each of many rows. */
            w->least = larger(w->least, (s->ordered && !is_tile(t) ? 8 : 1) * LEAST_RUN_BYTES / bytes);
            w->granule = larger(w->granule, larger(CACHE_LINE / bytes, l->target->vector_bytes / 4));
        } else if (s->ordered && extent_is(stride, 0)) {
            w->least = larger(w->least, LEAST_REUSE);
            w->granule = larger(w->granule, 16);
        }
    }
}

/* BLAS copies both factors of a large product on every call, and does its own blocking for the caches. */
static bool copies_its_factors(const lowering *l, const stage *s) {
    return widened(s->node->dtype) != LZ_FLOAT32 && factor_bytes(l, s) > share_of_l2(l, LARGE_FACTOR_SHARE);
}

/* Short blocks of rows go by without pushing a narrow panel of a large factor out of the cache. That means more
 * calls, though, and each copies a transposed factor that is not packed. */
static bool suits_small_blocks(const lowering *l, const stage *s) {
    const term *a = s->operands[0], *b = s->operands[1];
    int summed = s->loop_count - 1;
    return factor_bytes(l, s) > (double)l->target->l2_bytes && extent_is(a->flat->strides[summed], 1) &&
           (memory_of(b)->input >= 0 || !extent_is(b->flat->strides[summed], 1));
}

/* A panel of columns keeps its part of the second factor in cache while the rows go by. */
static void wish_for_product(const lowering *l, const stage *s, int loop, wish *w) {
    product_axes axes = product_axes_of(s->node);
    bool is_copied = copies_its_factors(l, s);
    if (has_axis(axes.rows, loop) && !(axes.rows >> loop >> 1)) {
        bool streams = !axes.batch && factor_bytes(l, s) > (double)l->target->l2_bytes;
        w->least = larger(w->least, is_copied ? COPIED_BLOCK : streams ? ROWS_FOR_STREAMING : LEAST_PRODUCT_ROWS);
        w->granule = larger(w->granule, 16);
    } else if (has_axis(axes.columns, loop) && !(axes.columns >> loop >> 1)) {
        double column_bytes = volume_along(l, s, axes.summed) * dtype_bytes(s->node->dtype);
        double panel_bytes = share_of_l2(l, suits_small_blocks(l, s) ? NARROW_PANEL_SHARE : RESIDENT_SHARE);
        int64_t columns = (int64_t)(panel_bytes / column_bytes) / PANEL_GRANULE * PANEL_GRANULE;
        columns = !axes.rows ? MOST_VECTOR_COLUMNS : is_copied ? 2 * COPIED_BLOCK : larger(columns, 2 * PANEL_GRANULE);
        *w = (wish){w->is_fixed ? smaller(w->least, columns) : columns, PANEL_GRANULE, true};
    }
}

static int64_t block_count(const lowering *l, const cluster *c) {
    int64_t count = 1;
    for (int a = 0; a < c->axis_count; a++)
        count = smaller(count * divide_up(typical(l, c->axes[a].size), c->axes[a].block), INT32_MAX);
    return count;
}

/* A block near `wanted` that cuts `size` evenly if one does, so that its nests have constant sizes. */
static int64_t even_block(int64_t size, int64_t wanted, int64_t granule) {
    if (4 * size <= 5 * wanted) return size;
    int64_t nearest = larger(wanted / granule, 1) * granule;
    for (int64_t turn = 0; turn < 128; turn++) {
        int64_t block = nearest + (turn % 2 ? turn + 1 : -turn) / 2 * granule;
        if (3 * block >= 2 * wanted && 2 * block <= 3 * wanted && block > 0 && size % block == 0) return block;
    }
    return smaller(round_up(divide_up(size, divide_up(size, wanted)), granule), size);
}

/* The busiest thread's work as a multiple of an equal share, if one axis had this block. */
static double imbalance(const lowering *l, cluster *c, cluster_axis *axis, int64_t block) {
    int64_t old = axis->block;
    axis->block = block;
    double busiest = (double)divide_up(block_count(l, c), l->target->threads), share = 1.0 / l->target->threads;
    for (int a = 0; a < c->axis_count; a++) {
        int64_t size = typical(l, c->axes[a].size);
        share *= (double)size / (double)smaller(c->axes[a].block, size);
    }
    axis->block = old;
    return busiest / share;
}

/* Changes blocks until the threads get nearly equal shares: those of `first`, and then the outermost. */
static void balance(const lowering *l, cluster *c, const wish *wishes, int first) {
    int threads = l->target->threads;
    for (int turn = 0; turn < c->axis_count; turn++) {
        int a = !turn ? first : turn - (turn <= first);
        cluster_axis *axis = &c->axes[a];
        double best = imbalance(l, c, axis, axis->block);
        if (best < 1.06 || block_count(l, c) >= 8 * threads) return;
        if (axis->is_component) continue;
        int64_t size = typical(l, axis->size), own = round_up(divide_up(size, axis->block), threads),
                wished = axis->block;
        /* A narrower last panel needs oneDNN primitives of its own, each 300 kB and a millisecond to make. Aligned
         * panels are about 3% faster, which does not repay that for a product of a few microseconds. */
        bool wants_equal_blocks = wishes[a].is_fixed && c->work < BRIEF_PRODUCT_WORK;
        for (int64_t granule = wishes[a].granule; granule >= smaller(wishes[a].granule, 8) && best >= 1.06;
             granule /= 2)
            for (int64_t count = own; count >= larger(own - threads, threads); count -= threads) {
                int64_t block = round_up(divide_up(size, count), granule);
                if (wants_equal_blocks && size % count == 0) block = size / count;
                if (!is_constant(axis->size)) block = INT64_C(1) << (63 - __builtin_clzll((uint64_t)block));
                double candidate = imbalance(l, c, axis, block);
                if (candidate > best - 0.04 || 2 * block > 3 * wished) continue;
                best = candidate;
                axis->block = block;
            }
    }
}

void size_blocks(const lowering *l, cluster *c, bool across) {
    wish wishes[LZ_MAX_RANK];
    double largest_factor = 0;
    int most_rows = MOST_PRODUCT_ROWS;
    int panel_axis = NO_AXIS;
    for (int a = 0; a < c->axis_count; a++) {
        wishes[a] = (wish){1, 1};
        for (int k = 0; k < c->stages.count; k++) {
            const stage *s = c->stages.items[k];
            if (s->kind == STAGE_NEST && !wishes[a].is_fixed)
                wish_for_nest(l, c, s, loop_for(s, &c->axes[a]), &wishes[a]);
            if (s->kind != STAGE_PRODUCT) continue;
            wish_for_product(l, s, loop_for(s, &c->axes[a]), &wishes[a]);
            double bytes = product_role(s, loop_for(s, &c->axes[a])) ? factor_bytes(l, s) : 1; /* a batch shares none */
            if (bytes > largest_factor) largest_factor = bytes;
            if (wishes[a].is_fixed && suits_small_blocks(l, s)) most_rows = ROWS_FOR_STREAMING;
        }
        if (wishes[a].is_fixed) panel_axis = a;
        if (across && a == c->axis_count - 1) wishes[a] = (wish){l->target->vector_bytes, l->target->vector_bytes / 4};
    }
    bool has_product = largest_factor > 0, streams_factor = largest_factor > (double)l->target->l1_bytes;
    bool keeps_tiles = nest_length(c->stages.items, c->stages.count) < c->stages.count;
    double budget = streams_factor ? share_of_l2(l, STREAMING_TILES_SHARE)
                    : has_product  ? PRODUCT_BLOCK_SHARE * (double)l->target->l1_bytes
                    : keeps_tiles  ? TILED_BLOCK_SHARE * (double)l->target->l1_bytes
                                   : STREAMING_BLOCK_BYTES;
    double items = budget / (panel_axis != NO_AXIS ? 8 : slice_footprint(l, c, streams_factor));
    for (int a = 0; a < c->axis_count; a++) {
        cluster_axis *axis = &c->axes[a];
        axis->block = axis->is_component ? 1 : smaller(wishes[a].least, typical(l, axis->size));
        if (!is_constant(axis->size) && !axis->is_component) axis->block = wishes[a].least;
        items /= (double)axis->block;
    }
    for (int a = c->axis_count - 1; a >= 0; a--) {
        cluster_axis *axis = &c->axes[a];
        if (axis->is_component) continue;
        int64_t least = axis->block, size = typical(l, axis->size);
        double wanted = wishes[a].is_fixed || items < 1 ? (double)least : (double)least * items;
        if (streams_factor && !wishes[a].is_fixed) wanted = (double)larger(least, smaller((int64_t)wanted, most_rows));
        if (is_constant(axis->size))
            axis->block = even_block(size, (int64_t)wanted, wishes[a].granule);
        else /* a power of two, so that kernels do not depend on the sizes of the moment */
            axis->block = larger(least, INT64_C(1) << (63 - __builtin_clzll((uint64_t)(wanted * 1.4))));
        items =
            axis->block < size && !wishes[a].is_fixed ? 1 : items * (double)least / (double)smaller(axis->block, size);
        if (streams_factor && !wishes[a].is_fixed && axis->block >= LEAST_PRODUCT_ROWS) items = 1;
    }
    /* Threads that share out one side of a product each read all of the other, so the longer side is cut. */
    bool is_wide = largest_factor > share_of_l2(l, LARGE_FACTOR_SHARE) && panel_axis == 1 && c->axis_count == 2 &&
                   c->axes[1].block > c->axes[0].block && c->axes[0].block > 1;
    if (c->work >= SERIAL_WORK) balance(l, c, wishes, is_wide ? panel_axis : 0);
    for (int a = 0; a < c->axis_count; a++)
        if (is_constant(c->axes[a].size) && c->axes[a].block >= constant_of(c->axes[a].size)) c->axes[a].block = 0;
    if (panel_axis == NO_AXIS || !streams_factor) return;
    cluster_axis panel = c->axes[panel_axis]; /* outermost but for batches, so that a thread stays on its panel */
    for (; panel_axis && !c->axes[panel_axis - 1].is_component; panel_axis--) {
        const stage *s = c->stages.items[0];
        if (s->kind != STAGE_PRODUCT || product_role(s, loop_for(s, &c->axes[panel_axis - 1])) != 1) break;
        c->axes[panel_axis] = c->axes[panel_axis - 1];
    }
    c->axes[panel_axis] = panel;
}
