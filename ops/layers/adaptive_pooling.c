/* Pooling to a given size, over windows whose places are computed. */
#include "ops/layers/sliding.h"

static bool take_counts(const tensor *t, lz_ints size, int rank, extent *counts) {
    if (!check_filled_images(t, rank, ON_FLOAT) || !check_ints(builder_of(t), size, MAX_SPATIAL)) return false;
    builder *b = builder_of(t);
    if (size.count != rank)
        return BAD_ARGUMENT(b, "the size has %d entries for %d spatial dimensions", size.count, rank);
    for (int i = 0; i < rank; i++) {
        extent own = t->view.sizes[t->view.rank - rank + i];
        counts[i] = size.values[i] == LZ_UNSET ? own : take_size(b, size.values[i]);
        if (!extent_at_most(b->symbols, 0, counts[i]) || extent_hint(b->symbols, counts[i]) > INT32_MAX)
            return BAD_ARGUMENT(b, "the size must be from 0 to 2^31 - 1, but is %" PRId64,
                                extent_hint(b->symbols, counts[i]));
    }
    return true;
}

/* Bin i of an axis is [floor(i * size / count), ceil((i + 1) * size / count)). These are [longest bin, count]. */
typedef struct bins {
    node *places, *lasts;
} bins;

static bins bins_along(builder *b, extent size, extent count) {
    symbols *s = b->symbols;
    extent longest = is_ragged(s, size) ? extent_of(extent_pin(s, size)) : size, width;
    if (extent_is(count, 0))
        width = extent_of(1);
    else if (!extent_divide(s, longest, count, &width))
        width = extent_add(s, extent_floor_quotient(s, longest, count), 2);
    extent shape[] = {width, count};
    node *which = ir_iota(b, LZ_INT64, 1, &count, 0), *offset = ir_iota(b, LZ_INT64, 2, shape, 0);
    node *divisor = extent_like(b, which, count), *scaled = product(b, which, extent_like(b, which, size));
    node *last = ratio(b, plus(b, scaled, extent_like(b, which, extent_sub(s, size, 1))), divisor);
    return (bins){plus(b, spread(b, ratio(b, scaled, divisor), offset, axis_bit(0)), offset),
                  spread(b, last, offset, axis_bit(0))};
}

/* ---- Averages ---- */

/* `axis` as `count` runs that start `step` apart. A new axis before it counts their `width` elements. */
static node *runs_along(builder *b, node *x, int axis, extent count, extent step, extent width) {
    if (!x) return NULL;
    axis_map map = {.source_rank = x->rank};
    for (int i = 0; i < x->rank; i++) {
        if (i == axis) map_append_axis(&map, width, axis, extent_of(1));
        map_append_axis(&map, i == axis ? count : shape_of(x)[i], i, i == axis ? step : extent_of(1));
    }
    return ir_view(b, x, &map);
}

static node *averaged_along(builder *b, node *x, int axis, extent count) {
    if (!x || extent_is(shape_of(x)[axis], count)) return x;
    extent size = shape_of(x)[axis], width;
    if (extent_equal(b->symbols, count, 0)) return ir_slice(b, x, axis, extent_of(0), extent_of(0));
    if (extent_divide(b->symbols, size, count, &width))
        return mean_over(b, runs_along(b, x, axis, count, width, width), axis_bit(axis));

    bins all = bins_along(b, size, count);
    node *firsts = without_axes(b, all.places, axis_bit(0)), *lasts = without_axes(b, all.lasts, axis_bit(0));
    int64_t step = is_constant(size) && is_constant(count) ? constant_of(size) / constant_of(count) : 0;
    int64_t spare = step ? constant_of(size) % constant_of(count) : 0;
    node *places = all.places, *values;
    if (step && spare <= step) { /* each bin lies in one of evenly spaced runs, and those need no gather */
        width = extent_of(step + spare);
        places = runs_along(b, ir_iota(b, LZ_INT64, 1, &size, 0), 0, count, extent_of(step), width);
        values = runs_along(b, x, axis, count, extent_of(step), width);
    } else {
        values = elements_at(b, x, axis, with_unit_axes(b, places, first_axes(axis)));
    }
    node *is_outside = either(b, below(b, places, spread(b, firsts, places, axis_bit(0))),
                              below(b, spread(b, lasts, places, axis_bit(0)), places));
    values = replaced(b, values, spread(b, is_outside, values, ~(first_axes(2) << axis)), 0);
    node *totals = ir_reduce(b, OP_SUM, values, axis_bit(axis));
    node *lengths = with_constant(b, OP_ADD, minus(b, lasts, firsts), 1);
    return ratio(b, totals, spread(b, ir_cast(b, lengths, x->dtype), totals, ~axis_bit(axis)));
}

static lz_tensor adaptive_avg_pool(lz_tensor handle, const char *name, lz_ints size, int rank) {
    const tensor *t = op_argument(handle);
    extent counts[MAX_SPATIAL];
    if (!take_counts(t, size, rank, counts)) return op_failed(handle.context, name);
    builder *b = builder_of(t);
    axis_set whole = 0;
    for (int i = 0; i < rank; i++) whole |= (axis_set)extent_is(counts[i], 1) << (t->view.rank - rank + i);
    node *x = widen(b, tensor_read(t));
    if (whole) x = with_unit_axes(b, mean_over(b, x, whole), whole);
    for (int i = 0; i < rank; i++) x = averaged_along(b, x, t->view.rank - rank + i, counts[i]);
    return image_result(t, name, x);
}

lz_tensor lz_adaptive_avg_pool(lz_tensor t, lz_ints size) {
    return adaptive_avg_pool(t, "adaptive_avg_pool", size, size.count);
}

lz_tensor lz_adaptive_avg_pool2d(lz_tensor t, lz_ints size) {
    return adaptive_avg_pool(t, "adaptive_avg_pool2d", for_both_dimensions(size, (int64_t[2]){0}), 2);
}

/* ---- Maxima ---- */

/* For each spatial dimension, `tables` has the places of each window's elements as [element, window]. Before those it
 * has the batch and channels of `t`, or sizes of 1. */
static bool maxima_at(lz_pair *result, const tensor *t, int rank, node *const *tables) {
    builder *b = builder_of(t);
    int first = t->view.rank - rank;
    extents shape = {first + 2 * rank};
    for (int i = 0; i < rank; i++) {
        if (!tables[i]) return false;
        memcpy(shape.sizes, shape_of(tables[i]), sizeof(extent) * first);
        shape.sizes[first + i] = shape_of(tables[i])[first];
        shape.sizes[first + rank + i] = shape_of(tables[i])[first + 1];
    }
    node *places = NULL, *x = tensor_read(t);
    for (int i = 0; i < rank; i++) {
        axis_set own = first_axes(first) | axis_bit(first + i) | axis_bit(first + rank + i);
        node *along = ir_broadcast(b, tables[i], shape.rank, shape.sizes, own);
        places = i ? plus(b, product(b, places, extent_like(b, along, t->view.sizes[first + i])), along) : along;
    }
    /* The elements of all windows are one axis, and so are the windows. */
    axis_set joined = first_axes(rank - 1) << first;
    places = ir_merge(b, places, joined | joined << rank);
    node *windows = elements_at(b, ir_merge(b, x, joined), first, places);
    node *peak = ir_reduce(b, OP_AMAX, windows, axis_bit(first));
    node *found = peak_places(b, windows, places, peak, axis_bit(first));
    if (is_differentiated(b, x))
        peak = ir_binary(b, OP_SURROGATE, peak, ir_gather(b, ir_merge(b, x, joined), found, first));

    memcpy(shape.sizes, t->view.sizes, sizeof(extent) * first);
    memmove(shape.sizes + first, shape.sizes + first + rank, sizeof(extent) * rank);
    return peak_results(result, t, ir_reshape(b, peak, t->view.rank, shape.sizes),
                        ir_reshape(b, found, t->view.rank, shape.sizes));
}

/* Bins that are all of one size are plain windows. */
static bool divides_evenly(const tensor *t, int rank, const extent *counts, int64_t *kernel) {
    for (int i = 0; i < rank; i++) {
        extent size = t->view.sizes[t->view.rank - rank + i];
        if (!is_constant_in(size, 1, INT32_MAX) || !is_constant_in(counts[i], 1, INT32_MAX) ||
            constant_of(size) % constant_of(counts[i]))
            return false;
        kernel[i] = constant_of(size) / constant_of(counts[i]);
    }
    return true;
}

static bool maxima_of_bins(lz_pair *result, lz_tensor handle, lz_ints size) {
    const tensor *t = op_argument(handle);
    builder *b = builder_of(t);
    extent counts[MAX_SPATIAL];
    int64_t kernel[MAX_SPATIAL];
    if (!take_counts(t, size, size.count, counts) || !check_within_components(t, 0)) return false;
    if (divides_evenly(t, size.count, counts, kernel)) {
        *result =
            lz_max_pool_with_indices(handle, (lz_ints){kernel, size.count}, LZ_NO_INTS, LZ_NO_INTS, LZ_NO_INTS, false);
        return true;
    }
    node *tables[MAX_SPATIAL];
    for (int i = 0, first = t->view.rank - size.count; i < size.count; i++) {
        bins all = bins_along(b, t->view.sizes[first + i], counts[i]);
        tables[i] = with_unit_axes(b, ir_binary(b, OP_MIN, all.places, all.lasts), first_axes(first));
    }
    return maxima_at(result, t, size.count, tables);
}

lz_pair lz_adaptive_max_pool(lz_tensor t, lz_ints size) {
    return COMPOSED_STRUCT("adaptive_max_pool", lz_pair, INPUTS(1, t), maxima_of_bins, t, size);
}

/* Window i starts at trunc((i + sample) * ratio) - trunc(sample * ratio), but the last one ends with the image. */
static lz_tensor fractional_places(lz_tensor samples, extent size, extent count, extent kernel) {
    symbols *s = builder_for(samples)->symbols;
    extent slack = extent_sub(s, size, kernel), gaps = extent_sub(s, count, 1);
    lz_tensor which = counting(samples, count), last = size_number(samples, slack);
    lz_tensor spacing = lz_div(last, size_number(samples, extent_maximum(s, gaps, extent_of(1))));
    samples = lz_unsqueeze(lz_unsqueeze(samples, -1), -1);
    lz_tensor starts =
        lz_sub(lz_to(lz_mul(lz_add(which, samples), spacing), LZ_INT64), lz_to(lz_mul(samples, spacing), LZ_INT64));
    starts = lz_where(lz_eq(which, size_number(samples, gaps)), last, lz_clamp(starts, integer_for(samples, 0), last));
    return lz_add(starts, lz_unsqueeze(counting(samples, kernel), -1));
}

static bool maxima_of_fractions(lz_pair *result, lz_tensor t, lz_ints kernel, lz_ints size, lz_tensor samples) {
    builder *b = builder_for(t);
    sliding w = {kernel.count};
    if (!take_counts(op_argument(t), size, w.rank, w.counts) || !check_within_components(op_argument(t), 0) ||
        !take_kernel(b, kernel, &w))
        return false;
    int first = lz_dim(t) - w.rank;
    lz_tensor model = lz_new_empty(
        t, LZ_INTS(first == 2 ? as_size(t, size_along(t, 0)) : 1, as_size(t, size_along(t, first - 1)), w.rank),
        LZ_INFER);
    if (is_none(samples)) samples = lz_rand_like(model, LZ_INFER, LZ_CONTIGUOUS_FORMAT);
    if (!have_same_shape(samples, model) || !have_same_dtype(samples, t)) return false;
    samples = in_working_dtype(first == 2 ? samples : lz_select(samples, 0, 0));

    lz_tensor places[MAX_SPATIAL];
    for (int i = 0; i < w.rank; i++) {
        extent side = size_along(t, first + i);
        if (!extent_at_most(b->symbols, extent_add(b->symbols, w.counts[i], constant_of(w.kernel[i]) - 1), side))
            return BAD_ARGUMENT(b, "so many windows do not fit in shape %s", SHAPE_OF(t));
        int sample = w.rank == 2 ? 1 - i : i; /* PyTorch's samples for an image begin with the width's */
        places[i] = fractional_places(lz_select(samples, -1, sample), side, w.counts[i], w.kernel[i]);
    }
    node *tables[MAX_SPATIAL];
    for (int i = 0; i < w.rank; i++) tables[i] = tensor_read(op_argument(places[i]));
    return maxima_at(result, op_argument(t), w.rank, tables);
}

lz_pair lz_fractional_max_pool(lz_tensor t, lz_ints kernel, lz_ints size, lz_tensor samples) {
    return COMPOSED_STRUCT("fractional_max_pool", lz_pair, INPUTS(1, t, samples), maxima_of_fractions, t, kernel, size,
                           samples);
}
