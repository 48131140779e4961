#include "kernels/opencl/schedule.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/tuning.h"

enum { LAST_DIMENSION_LANES = 64 }; /* many devices allow no more there */

typedef struct facts {
    const nest *n;
    const tuning *t;
    const int64_t *parameters;
    int64_t copies;
    int reductions, dots, scans;
    bool has_ordered_stores;
    bool may_share; /* the ordered loops need not run in one work-item */
} facts;

static double volume_of(const nest *n, const int64_t *parameters, axis_set loops) {
    double volume = 1;
    for (int loop = 0; loop < n->loop_count; loop++)
        if (has_axis(loops, loop)) volume *= (double)int_value(n->sizes[loop], parameters);
    return volume;
}

static double volume(const facts *f, axis_set loops) {
    return fmax(volume_of(f->n, f->parameters, loops), 1);
}

/* The least power of two that covers `x`, within the limits. */
static int covering_power(double x, int least, int most) {
    int power = 1;
    while (power < most && (power < x || power < least)) power *= 2;
    return power;
}

/* Whether the steps of the ordered loops may store to the same element. */
static bool may_collide(const nest *n, const nest_instruction *store) {
    bool collides = store->operands[0] != NO_INSTRUCTION;
    for (int loop = n->parallel_count; loop < n->loop_count; loop++) {
        nest_int stride = n->accesses[store->immediate].strides[loop];
        collides |= is_exactly(stride, 0);
    }
    return collides;
}

static facts facts_of(const nest *n, const tuning *t, const int64_t *parameters, int64_t copies) {
    facts f = {n, t, parameters, larger(copies, 1), .may_share = n->loop_count > n->parallel_count};
    for (int i = 0; i < n->instruction_count; i++) {
        const nest_instruction *x = &n->instructions[i];
        f.reductions += is_reduction(x->op);
        f.dots += x->op == NEST_DOT;
        f.scans += x->op == NEST_SCAN;
        if (x->op != NEST_STORE || !runs_in_order(n, x)) continue;
        f.has_ordered_stores = true;
        f.may_share &= !may_collide(n, x);
    }
    /* Lanes share a scan by summing their stretches first, so it cannot build on another. */
    if (f.scans) f.may_share &= f.scans == 1 && !f.reductions && n->loop_count == n->parallel_count + 1;
    return f;
}

/* How many of the elements moved by accesses that avoid `avoided` lie next to each other along the loop. */
static double contiguity(const facts *f, int loop, axis_set avoided) {
    double elements = 0;
    for (int i = 0; i < f->n->instruction_count; i++) {
        const nest_instruction *x = &f->n->instructions[i];
        if ((x->op != NEST_LOAD && x->op != NEST_STORE) || x->loops & avoided) continue;
        int64_t stride = llabs(int_value(f->n->accesses[x->immediate].strides[loop], f->parameters));
        if (stride >= 1 && stride <= f->t->longest_coalesced_stride)
            elements += volume(f, x->loops) * (x->op == NEST_STORE ? f->t->coalesced_store_weight : 1) / (double)stride;
    }
    return elements;
}

/* The most contiguous of these loops, and the innermost among equals; or NO_LOOP. */
static int most_contiguous(const facts *f, axis_set loops, axis_set avoided) {
    int best = NO_LOOP;
    for (int loop = 0; loop < f->n->loop_count; loop++)
        if (has_axis(loops, loop) && (best == NO_LOOP || contiguity(f, loop, avoided) >= contiguity(f, best, avoided)))
            best = loop;
    return best;
}

/* ---- Tiles ---- */

/* Finds the rows and columns, and returns the bytes of one element of all the results, or 0 if it is no product. */
static int find_product(const facts *f, tiling *t) {
    const nest *n = f->n;
    if (!f->dots || f->dots != f->reductions || f->scans || f->has_ordered_stores) return 0;
    int bytes = 0;
    for (const nest_instruction *x = n->instructions; x < n->instructions + n->instruction_count; x++) {
        if (x->op != NEST_DOT) continue;
        if (!bytes) {
            axis_set left = n->instructions[x->operands[0]].loops, right = n->instructions[x->operands[1]].loops;
            *t = (tiling){left & ~right & ~ordered_loops(n), right & ~left & ~ordered_loops(n)};
            int stored_along = most_contiguous(f, t->rows | t->columns, ordered_loops(n));
            if (stored_along != NO_LOOP && has_axis(t->rows, stored_along)) *t = (tiling){t->columns, t->rows};
        }
        if (n->instructions[factor_of(n, t, x, 0)].loops & t->columns ||
            n->instructions[factor_of(n, t, x, 1)].loops & t->rows)
            return 0;
        bytes += lane_bytes(x->type);
    }
    return bytes;
}

/* With few results and a long sum, only sharing the sum fills the device. */
static bool repays_tiles(const facts *f, double m, double n, double k) {
    double results = volume(f, ~ordered_loops(f->n)) * (double)f->copies;
    bool needs_shared_sum = results < f->t->busy_items && k > f->t->tiled_depth_a_result * results;
    return fmin(fmin(m, n), k) >= f->t->least_tiled_size && !needs_shared_sum;
}

/* A work-item takes as many rows as its registers hold sums for. */
static void size_for_gpu(const facts *f, tiling *t, double m, int bytes) {
    int registers = f->t->item_registers, most_rows = registers / covering_power(bytes, sizeof(float), registers);
    t->width = f->t->item_columns;
    t->depth = f->t->gpu_tile_depth;
    t->item_rows = covering_power(m / f->t->tile_item_rows, 1, most_rows);
}

/* A work-item's columns are one vector. A CPU has at least as many vector registers as a vector has floats, and all
 * the sums share so many. */
static void size_for_cpu(const facts *f, tiling *t, int vector_bytes, double m, double n, double k, int bytes) {
    int lane_bytes = covering_power((double)bytes / f->dots, sizeof(float), sizeof(double));
    int registers = vector_bytes / (int)sizeof(float), sums = covering_power(f->dots, 1, registers);
    t->width = covering_power(n, f->t->item_columns, vector_bytes / lane_bytes);
    t->item_rows = covering_power(m, 1, registers / sums);
    t->depth = covering_power(k, f->t->least_cpu_tile_depth, f->t->most_cpu_tile_depth);
}

static bool choose_tiles(const facts *f, const device_traits *device, schedule *s) {
    enum { AVX_BYTES = 32 };
    tiling t;
    int bytes = find_product(f, &t);
    if (!bytes || bytes > f->t->item_registers) return false;
    axis_set ordered = ordered_loops(f->n);
    double m = volume(f, t.rows), n = volume(f, t.columns), k = volume(f, ordered);
    if (!repays_tiles(f, m, n, k)) return false;

    t.is_for_cpu = device->cpu_vector_bytes >= AVX_BYTES;
    if (t.is_for_cpu)
        size_for_cpu(f, &t, device->cpu_vector_bytes, m, n, k, bytes);
    else
        size_for_gpu(f, &t, m, bytes);
    int most_columns = t.is_for_cpu ? f->t->cpu_tile_items : f->t->gpu_tile_items, most_rows = f->t->tile_item_rows;
    s->group[0] = covering_power(n / t.width, 1, (int)smaller(most_columns, device->group_size));
    s->group[1] = covering_power(m / t.item_rows, 1, (int)smaller(most_rows, device->group_size / s->group[0]));
    t.column_count = s->group[0] * t.width;
    t.row_count = s->group[1] * t.item_rows;
    int64_t factors = (int64_t)t.depth * (t.row_count + 1 + t.column_count + t.width);
    if (larger(factors, (int64_t)t.row_count * t.column_count) * bytes > device->local_bytes) return false;

    for (int side = 0; side < 2; side++) {
        axis_set own = side ? t.columns : t.rows, other = side ? t.rows : t.columns;
        t.loads_along_depth[side] = has_axis(ordered, most_contiguous(f, own | ordered, other));
    }
    s->is_tiled = true;
    s->pins_subgroup = device->has_subgroups && !t.is_for_cpu;
    s->tiles = t;
    return true;
}

/* ---- Lanes ---- */

typedef struct dealer {
    const facts *f;
    schedule *s;
    int dimension, left; /* the next dimension, and the lanes that the group still has room for */
    axis_set dealt;
} dealer;

/* Gives the loop at most `most` lanes, and fewer if many of them would idle in its last group. */
static void deal(dealer *d, int loop, double most) {
    if (loop == NO_LOOP || has_axis(d->dealt, loop) || d->dimension == GROUP_DIMENSIONS) return;
    double size = volume(d->f, axis_bit(loop));
    int lanes =
        covering_power(fmin(size, most), 1, d->dimension == 2 ? (int)smaller(d->left, LAST_DIMENSION_LANES) : d->left);
    while (lanes > SUBGROUP && ceil(size / lanes) * lanes > d->f->t->idle_lanes_slack * size) lanes /= 2;
    if (lanes == 1) return;
    d->s->group[d->dimension] = lanes;
    d->s->group_loops[d->dimension++] = loop;
    d->left /= lanes;
    d->dealt |= axis_bit(loop);
}

/* The one of these loops with the most steps for each lane, or NO_LOOP. */
static int longest(const facts *f, const schedule *s, axis_set loops) {
    int best = NO_LOOP;
    double most = 0;
    for (int loop = 0; loop < f->n->loop_count; loop++) {
        double steps = volume(f, axis_bit(loop)) / lanes_of(s, axis_bit(loop));
        if (has_axis(loops, loop) && steps > most) best = loop, most = steps;
    }
    return best;
}

/* How many lanes should share each reduction: enough to fill the device, while each has something to do. */
static double wanted_sharers(const facts *f) {
    double results = volume(f, first_axes(f->n->parallel_count)) * (double)f->copies;
    double worthwhile = volume(f, ordered_loops(f->n)) / f->t->steps_a_lane;
    return f->may_share && worthwhile >= SUBGROUP ? fmin(f->t->busy_items / results, worthwhile) : 1;
}

/* The first dimension goes along adjacent elements. A transpose has those along two loops, and takes a square. */
static void deal_contiguous_loops(dealer *d, double sharers) {
    const facts *f = d->f;
    const nest *n = f->n;
    axis_set parallel = first_axes(n->parallel_count), eligible = parallel;
    for (int loop = n->parallel_count; loop < n->loop_count && f->may_share && !f->scans; loop++)
        if (volume(f, axis_bit(loop)) >= SUBGROUP) eligible |= axis_bit(loop);
    int first = most_contiguous(f, eligible, 0);
    if (first == NO_LOOP) return;
    int second = most_contiguous(f, parallel & ~axis_bit(first), 0);
    bool transposes = second != NO_LOOP && contiguity(f, second, 0) > f->t->transposing_share * contiguity(f, first, 0);
    if (has_axis(parallel, first))
        deal(d, first, transposes || sharers > 1 ? SUBGROUP : INFINITY);
    else
        deal(d, first, fmax(sharers, SUBGROUP));
    if (transposes && sharers <= 1) deal(d, second, INFINITY);
}

/* Where lanes alone leave the device idle, groups share a reduction too. Each takes at least two turns of its loop. */
static void cut_into_parts(const facts *f, schedule *s, double steps) {
    const tuning *t = f->t;
    axis_set ordered = ordered_loops(f->n);
    double items = volume(f, first_axes(f->n->parallel_count)) * (double)f->copies * lanes_of(s, ordered);
    double worthwhile = steps / t->steps_a_part, wanted = t->parted_items_factor * t->busy_items / items;
    if (!f->may_share || f->scans || items >= t->busy_items || worthwhile < t->least_parts) return;
    s->split_loop = longest(f, s, ordered);
    double turns = volume(f, axis_bit(s->split_loop)) / lanes_of(s, axis_bit(s->split_loop));
    s->parts = covering_power(fmin(fmin(wanted, worthwhile), turns / 2), 1, t->most_parts);
}

static void choose_lanes(const facts *f, const device_traits *device, schedule *s) {
    const nest *n = f->n;
    axis_set ordered = ordered_loops(n);
    double sharers = wanted_sharers(f);
    dealer d = {f, s, .left = device->group_size};
    while (d.left > 1 && (int64_t)sizeof(int64_t) * d.left * f->reductions > f->t->fold_bytes) d.left /= 2;

    deal_contiguous_loops(&d, sharers);
    for (int turn = 0; turn < 2; turn++) deal(&d, longest(f, s, ordered & ~d.dealt), sharers / lanes_of(s, ordered));
    for (int loop = n->parallel_count - 1; loop >= 0; loop--) deal(&d, loop, INFINITY);

    double steps = volume(f, ordered) / lanes_of(s, ordered);
    cut_into_parts(f, s, steps);
    s->pins_subgroup = s->folds_by_subgroup =
        device->has_subgroups && f->reductions && s->group[0] >= SUBGROUP && has_axis(ordered, s->group_loops[0]);
    s->cascades = steps / s->parts > 2 * CASCADE_STEPS;
    for (int loop = n->parallel_count; loop < n->loop_count; loop++) s->cascades |= !is_fixed(n->sizes[loop]);
}

schedule schedule_nest(const nest *n, const int64_t *parameters, int64_t copies, const device_traits *device,
                       const tuning *t) {
    const schedule serial = {{1, 1, 1}, {NO_LOOP, NO_LOOP, NO_LOOP}, .parts = 1, .split_loop = NO_LOOP};
    facts f = facts_of(n, t, parameters, copies);
    schedule s = serial;
    if (choose_tiles(&f, device, &s)) return s;
    s = serial;
    choose_lanes(&f, device, &s);
    return s;
}

int64_t schedule_groups(const schedule *s, const nest *n, const int64_t *parameters) {
    int64_t groups = 1, rows = 1, columns = 1;
    if (volume_of(n, parameters, first_axes(n->parallel_count)) == 0) return 0;
    for (int loop = 0; loop < n->parallel_count; loop++) {
        int64_t size = int_value(n->sizes[loop], parameters);
        int64_t *count = has_axis(s->tiles.rows, loop) ? &rows : has_axis(s->tiles.columns, loop) ? &columns : &groups;
        *count *= divide_up(size, lanes_of(s, axis_bit(loop)));
    }
    return s->is_tiled ? groups * divide_up(rows, s->tiles.row_count) * divide_up(columns, s->tiles.column_count)
                       : groups;
}

bool has_narrow_loops(const nest *n, const int64_t *parameters) {
    double most = 0x1p30;
    return volume_of(n, parameters, ordered_loops(n)) < most && volume_of(n, parameters, ~ordered_loops(n)) < most;
}

size_t partial_bytes(const schedule *s, const nest *n) {
    size_t reductions = 0;
    for (int i = 0; i < n->instruction_count; i++) reductions += is_reduction(n->instructions[i].op);
    return s->parts > 1 ? reductions * (size_t)lanes_of(s, first_axes(n->parallel_count)) * sizeof(int64_t) : 0;
}
