/* Sizes a step's blocks. Each axis starts at the least that the stages need of it. Blocks then grow, from the innermost
 * axis, until one fills its share of the cache. Last they are adjusted, so that the threads get equal work:
 * along one axis if a small change there is enough, and otherwise by a search over all of them. */
#include <math.h>

#include "lowering/products/products.h"

/* ---- What the stages need ---- */

typedef struct demands {
    axis_demand of[LZ_MAX_RANK];
    int panel_axis;        /* or NO_AXIS */
    bool has_product;      /* one that some axis cuts */
    double largest_factor; /* in bytes, of those that every block of rows reads again */
    int64_t most_rows;
} demands;

static axis_set loops_with_a_stride(const blocking *whole, const expr *access) {
    axis_set loops = 0;
    for (int i = 0; i < access->stage->loop_count; i++)
        if (!extent_is(stride_along(whole, access, i), 0)) loops |= axis_bit(i);
    return loops;
}

static void demand_for_access(const lowering *l, const expr *access, int loop, axis_demand *demand) {
    const tuning *t = l->tuning;
    const stage *s = access->stage;
    axis_set moving = loops_with_a_stride(l->step->whole, access);
    if (s->ordered && !(moving & s->ordered)) return; /* it is outside the inner loops */

    extent stride = stride_along(l->step->whole, access, loop);
    bool is_adjacent = extent_is(stride, 1) || extent_is(stride, -1);
    if (is_adjacent && volume_along(l, s, ~moving) < t->little_reuse) { /* it needs long runs, of whole vectors */
        int bytes = dtype_bytes(access->node->dtype), lanes = l->target->vector_bytes / (int)sizeof(float);
        bool sums_down_columns = s->ordered && !is_tile(access);
        demand->least =
            larger(demand->least, (sums_down_columns ? t->column_run_factor : 1) * t->least_run_bytes / bytes);
        demand->granule = larger(demand->granule, larger(CACHE_LINE / bytes, lanes));
    } else if (s->ordered && !has_axis(moving, loop)) { /* iterations along the loop can share it in registers */
        demand->least = larger(demand->least, t->register_reuse);
        demand->granule = larger(demand->granule, t->register_granule);
    }
}

/* A routine's share of calls that the loops inside axis `a` do not already make. */
static void demand_for_routine(const lowering *l, const stage *s, int a, axis_demand *demand) {
    axis_set outer = 0;
    for (int i = 0; i <= a; i++) outer |= loops_along(s, l->step->whole->axes[i].parts);
    double inner_calls = fmax(volume_along(l, s, parallel_loops(s) & ~outer), 1);
    int64_t least = (int64_t)((double)s->routine->least_calls / inner_calls);
    demand->least = larger(demand->least, least);
    if (least >= l->tuning->register_granule) demand->granule = larger(demand->granule, l->tuning->register_granule);
}

/* A product's panel overrules what nests would like. */
static void add_demands_of(const lowering *l, const stage *s, int a, demands *d) {
    const blocking *whole = l->step->whole;
    int loop = loop_for(s, &whole->axes[a]);
    bool is_minor = stage_work(l, s) < l->tuning->minor_stage_share * l->step->cluster->work;
    if (s->kind == STAGE_NEST && !is_minor && !d->of[a].is_panel)
        for (int i = 0; i < access_count(s); i++) demand_for_access(l, access_at(s, i), loop, &d->of[a]);
    if (s->kind == STAGE_ROUTINE) demand_for_routine(l, s, a, &d->of[a]);
    if (s->kind != STAGE_PRODUCT) return;

    demand_for_product(l, whole, s, loop, &d->of[a]);
    d->has_product = true;
    if (role_of(s, loop) != ROLE_BATCH && factor_bytes(l, s) > d->largest_factor)
        d->largest_factor = factor_bytes(l, s);
    if (!d->of[a].is_panel) return;
    d->panel_axis = a;
    d->most_rows = smaller(d->most_rows, most_rows_a_panel(l, whole, s));
}

static demands gather_demands(const lowering *l, bool transposes_tiles) {
    const cluster *c = l->step->cluster;
    int axis_count = l->step->whole->axis_count, lanes = l->target->vector_bytes / (int)sizeof(float);
    demands d = {.panel_axis = NO_AXIS, .most_rows = l->tuning->most_block_rows};
    for (int a = 0; a < axis_count; a++) {
        d.of[a] = (axis_demand){1, 1};
        for (int k = 0; k < c->stages.count; k++) add_demands_of(l, c->stages.items[k], a, &d);
    }
    if (transposes_tiles) d.of[axis_count - 1] = (axis_demand){l->tuning->transposed_block_vectors * lanes, lanes};
    return d;
}

/* Whether every block of rows reads a factor from beyond the first cache. */
static bool streams_a_factor(const lowering *l, const demands *d) {
    return d->largest_factor > (double)l->target->l1_bytes;
}

/* ---- How much fits ---- */

/* The elements that an access touches for one index of the step's axes; or 0 if they are the same for all. */
static double slice_volume(const lowering *l, const expr *access) {
    const stage *s = access->stage;
    axis_set shared = loops_along(s, l->step->cluster->shared);
    axis_set moving = is_indirect(access) ? all_loops(s) : moving_loops(access);
    return !shared || moving & shared ? volume_along(l, s, moving & ~shared) : 0;
}

static double group_slice_bytes(const lowering *l, const group *g, bool tiles_only) {
    double bytes = 0;
    for (int k = 0; k < g->count; k++)
        for (int i = 0; i < access_count(g->stages[k]); i++) {
            const expr *access = access_at(g->stages[k], i);
            bool is_in_register = !is_store(access) && forwarding_stage(g, access);
            bool is_counted = i && allocation_of(access) == allocation_of(access_at(g->stages[k], i - 1));
            if (is_in_register || is_counted || (tiles_only && !is_tile(access))) continue;
            bytes += slice_volume(l, access) * dtype_bytes(access->node->dtype);
        }
    return bytes;
}

/* The most that one call touches for one index of the step's axes. Beside a streamed factor, only tiles count. */
static double slice_bytes(const lowering *l, const demands *d) {
    if (d->panel_axis != NO_AXIS) return l->tuning->panel_element_bytes;
    double most = 1;
    EACH_GROUP(g, l) most = fmax(most, group_slice_bytes(l, g, streams_a_factor(l, d)));
    return most;
}

static double block_bytes(const lowering *l, const demands *d) {
    const tuning *t = l->tuning;
    if (streams_a_factor(l, d)) return share_of_l2(l->target, t->streaming_tiles_share);
    if (d->has_product) return share_of_l1(l->target, t->product_block_share);
    bool passes_tiles = l->step->group_count > 1;
    return passes_tiles ? share_of_l1(l->target, t->tiled_block_share) : t->streaming_block_bytes;
}

/* ---- Growing ---- */

static int64_t power_of_two_within(int64_t x) {
    return INT64_C(1) << (63 - __builtin_clzll((uint64_t)x));
}

/* A block near `wanted` that cuts `size` evenly if one does, so that its nests have constant sizes. */
static int64_t even_block(const tuning *t, int64_t size, int64_t wanted, int64_t granule) {
    enum { FARTHEST_GRANULES = 64 };
    if ((double)size <= t->whole_axis_slack * (double)wanted) return size;
    int64_t nearest = larger(wanted / granule, 1) * granule;
    for (int64_t distance = 0; distance < FARTHEST_GRANULES; distance++) {
        const int64_t candidates[] = {nearest - distance * granule, nearest + (distance + 1) * granule};
        for (int i = 0; i < COUNT_OF(candidates); i++) {
            double block = (double)candidates[i];
            bool is_near = block * t->block_slack >= (double)wanted && block <= t->block_slack * (double)wanted;
            if (is_near && size % candidates[i] == 0) return candidates[i];
        }
    }
    int64_t block_count = divide_up(size, wanted);
    return smaller(round_up(divide_up(size, block_count), granule), size);
}

/* Along a size that varies it is a power of two, so that kernels do not depend on the sizes of the moment. */
static int64_t block_near(const tuning *t, const blocked_axis *axis, double wanted, int64_t granule) {
    if (is_constant(axis->size)) return even_block(t, constant_of(axis->size), (int64_t)wanted, granule);
    return larger(axis->block, power_of_two_within((int64_t)(wanted * t->power_of_two_rounding)));
}

static void start_at_the_least(blocking *b, const demands *d) {
    for (int a = 0; a < b->axis_count; a++) {
        blocked_axis *axis = &b->axes[a];
        axis->block = axis->is_component ? 1 : d->of[a].least;
        if (is_constant(axis->size)) axis->block = smaller(axis->block, constant_of(axis->size));
    }
}

static void grow_to_fit(const lowering *l, blocking *b, const demands *d) {
    double room = block_bytes(l, d) / slice_bytes(l, d); /* how many times larger a block may yet be */
    for (int a = 0; a < b->axis_count; a++) room /= (double)b->axes[a].block;
    for (int a = b->axis_count - 1; a >= 0; a--) {
        blocked_axis *axis = &b->axes[a];
        if (axis->is_component) continue;
        bool may_grow = !d->of[a].is_panel, counts_rows = may_grow && streams_a_factor(l, d);
        int64_t least = axis->block, size = typical(l, axis->size);
        double wanted = (double)least * (may_grow ? fmax(room, 1) : 1);
        if (counts_rows) wanted = (double)larger(least, smaller((int64_t)wanted, d->most_rows));
        axis->block = block_near(l->tuning, axis, wanted, d->of[a].granule);

        /* Outer axes grow only around whole inner ones, and not once a product has its rows. */
        bool is_cut = may_grow && axis->block < size;
        bool has_its_rows = counts_rows && axis->block >= l->tuning->least_block_rows;
        room = is_cut || has_its_rows ? 1 : room * (double)least / (double)smaller(axis->block, size);
    }
}

/* ---- Balancing ---- */

static int64_t block_count(const lowering *l, const blocking *b) {
    int64_t count = 1;
    for (int a = 0; a < b->axis_count; a++)
        count = smaller(count * divide_up(typical(l, b->axes[a].size), b->axes[a].block), INT32_MAX);
    return count;
}

static int threads_for_step(const lowering *l) {
    return worthwhile_threads(l->tuning, l->step->cluster->work, l->target->threads);
}

/* The busiest thread's work, as a multiple of an equal share. */
static double imbalance(const lowering *l, const blocking *b) {
    int threads = threads_for_step(l);
    double busiest = (double)divide_up(block_count(l, b), threads), equal_share = 1.0 / threads;
    for (int a = 0; a < b->axis_count; a++) { /* both in full blocks */
        int64_t size = typical(l, b->axes[a].size);
        equal_share *= (double)size / (double)smaller(b->axes[a].block, size);
    }
    return busiest / equal_share;
}

static bool is_balanced(const lowering *l, const blocking *b) {
    return imbalance(l, b) < l->tuning->tolerated_imbalance;
}

static int64_t plenty_of_blocks(const lowering *l) {
    return l->tuning->balanced_blocks_a_thread * threads_for_step(l);
}

static bool needs_balancing(const lowering *l, const blocking *b) {
    return !is_balanced(l, b) && block_count(l, b) < plenty_of_blocks(l);
}

/* Cutting rows that share a stream shortens no block, so it helps only threads that would otherwise have none. */
static bool is_worth_cutting(const lowering *l, const blocking *b, int a, const demands *d) {
    double other_pieces = 1;
    for (int other = 0; other < b->axis_count; other++)
        other_pieces *= other == a ? 1 : (double)divide_up(typical(l, b->axes[other].size), d->of[other].granule);
    return !d->of[a].shares_a_stream || other_pieces < threads_for_step(l);
}

/* The block that cuts the axis into about `count` parts. A narrower last panel needs a kernel of its own, which in
 * a library can be 300 kB and a millisecond. Aligned panels are about 3% faster, which does not repay that in a brief
 * step. */
static int64_t block_for_count(const lowering *l, const blocked_axis *axis, const axis_demand *demand, int64_t count,
                               int64_t granule) {
    int64_t size = typical(l, axis->size);
    bool wants_equal_blocks = demand->is_panel && l->step->cluster->work < l->tuning->brief_product_work;
    int64_t block = wants_equal_blocks && size % (count * larger(demand->strip, 1)) == 0
                        ? size / count
                        : round_up(divide_up(size, count), granule);
    return is_constant(axis->size) ? block : power_of_two_within(block);
}

/* Tries the multiples of the threads on either side of the axis's count of blocks, at ever finer alignments. An axis
 * with far fewer blocks than that is left alone, since cutting only it would make slivers. */
static void balance_axis(const lowering *l, blocking *b, int a, const axis_demand *demand) {
    const tuning *t = l->tuning;
    int threads = threads_for_step(l);
    int64_t grown = b->axes[a].block, grown_count = divide_up(typical(l, b->axes[a].size), grown);
    int64_t most = round_up(grown_count, threads);
    if (most > t->most_balancing_cuts * grown_count) return;
    int64_t finest = smaller(demand->granule, larger(t->least_balanced_granule, demand->strip));
    for (int64_t granule = demand->granule; granule >= finest && !is_balanced(l, b); granule /= 2)
        for (int64_t count = most; count >= larger(most - threads, threads); count -= threads) {
            blocking candidate = *b;
            candidate.axes[a].block = block_for_count(l, &b->axes[a], demand, count, granule);
            bool fits = (double)candidate.axes[a].block <= t->block_slack * (double)grown;
            if (fits && imbalance(l, &candidate) <= imbalance(l, b) - t->least_balance_gain) *b = candidate;
        }
}

/* Threads that share out one side of a product each read all of the other, so the longer side is cut first. */
static bool cuts_columns_first(const lowering *l, const blocking *b, const demands *d) {
    bool is_one_matrix = b->axis_count == 2 && d->panel_axis == 1;
    return is_one_matrix && d->largest_factor > share_of_l2(l->target, l->tuning->large_factor_share) &&
           b->axes[1].block > b->axes[0].block && b->axes[0].block > 1;
}

/* ---- Cutting several axes at once ---- */

/* How long the step takes, as a multiple of what equal shares in one piece each would. The edges of a block cost loop
 * tails and operands that are read again, the more so along an axis that wants a coarse granule. */
static double slowdown(const lowering *l, const blocking *b, const demands *d) {
    double edges = 0;
    for (int a = 0; a < b->axis_count; a++)
        edges += l->tuning->block_edge_cost * (double)(d->of[a].granule - 1) / (double)larger(b->axes[a].block, 1);
    return imbalance(l, b) * (1 + edges);
}

/* The next smaller block that is worth trying. It is whole granules, or below one a power of two, and is no larger than
 * its count of blocks needs. */
static int64_t next_finer_block(const lowering *l, const blocked_axis *axis, int64_t granule) {
    int64_t size = typical(l, axis->size), most = smaller(axis->block, size) - 1;
    if (most < 1) return 0;
    if (!is_constant(axis->size) || most < granule) return power_of_two_within(most);
    return round_up(divide_up(size, divide_up(size, most / granule * granule)), granule);
}

static bool leaves_threads_idle(const lowering *l, const blocking *b) {
    return imbalance(l, b) > l->tuning->worst_imbalance;
}

static bool is_better(const lowering *l, const blocking *b, const blocking *than, const demands *d) {
    if (leaves_threads_idle(l, b) != leaves_threads_idle(l, than)) return leaves_threads_idle(l, than);
    return slowdown(l, b, d) <= slowdown(l, than, d) - l->tuning->least_balance_gain;
}

/* Tries all finer blocks on the axes up to `a`, short of having too many. Outer axes are cut first, and win ties. */
static void search_finer(const lowering *l, blocking b, int a, const demands *d, blocking *best) {
    if (a < 0) {
        if (is_better(l, &b, best, d)) *best = b;
        return;
    }
    do {
        search_finer(l, b, a - 1, d, best);
        b.axes[a].block = next_finer_block(l, &b.axes[a], d->of[a].granule);
    } while (b.axes[a].block && b.axes[a].block % larger(d->of[a].strip, 1) == 0 && is_worth_cutting(l, &b, a, d) &&
             block_count(l, &b) <= plenty_of_blocks(l));
}

static void balance(const lowering *l, blocking *b, const demands *d) {
    bool goes_outwards = cuts_columns_first(l, b, d);
    for (int turn = 0; turn < b->axis_count; turn++) {
        int a = goes_outwards ? b->axis_count - 1 - turn : turn;
        if (needs_balancing(l, b) && !b->axes[a].is_component && is_worth_cutting(l, b, a, d))
            balance_axis(l, b, a, &d->of[a]);
    }
    if (needs_balancing(l, b)) search_finer(l, *b, b->axis_count - 1, d, b);
}

/* ---- Finishing ---- */

/* The panels go outside the rows, so that a thread stays on one while the rows go by. */
static void move_panels_outwards(const lowering *l, blocking *b, int panel_axis) {
    const stage *first = l->step->cluster->stages.items[0];
    for (int a = panel_axis; a && first->kind == STAGE_PRODUCT; a--) {
        blocked_axis outer = b->axes[a - 1];
        if (outer.is_component || role_of(first, loop_for(first, &outer)) != ROLE_ROWS) return;
        b->axes[a - 1] = b->axes[a];
        b->axes[a] = outer;
    }
}

/* Blocks along a size that varies suit its typical value, so each run evens them out for its own. */
static void leave_balance_to_runs(blocking *b, const demands *d) {
    for (int a = 0; a < b->axis_count; a++) {
        int64_t granule = larger(d->of[a].granule, d->of[a].strip);
        if (!is_constant(b->axes[a].size) && b->axes[a].block > granule) b->axes[a].granule = granule;
    }
}

blocking size_blocks(const lowering *l, bool transposes_tiles) {
    blocking b = *l->step->whole;
    b.transposes_tiles = transposes_tiles;
    demands d = gather_demands(l, transposes_tiles);
    start_at_the_least(&b, &d);
    grow_to_fit(l, &b, &d);
    if (l->step->cluster->work >= l->tuning->serial_work) balance(l, &b, &d);
    for (blocked_axis *axis = b.axes; axis < b.axes + b.axis_count; axis++)
        if (is_constant_in(axis->size, 0, axis->block)) axis->block = 0;
    leave_balance_to_runs(&b, &d);
    if (d.panel_axis != NO_AXIS && streams_a_factor(l, &d)) move_panels_outwards(l, &b, d.panel_axis);
    return b;
}
