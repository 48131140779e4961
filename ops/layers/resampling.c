/* Resizing, one axis at a time. Each element of the result is a weighted sum of a few that a small table names. */
#include "ops/layers/images.h"
#include "support/float_state.h"

/* A filter whose stretch may depend on free sizes. */
typedef struct sized_filter {
    lz_filter shape;
    lz_tensor stretch; /* LZ_NONE for 1 */
    extent reach;      /* how many elements it may weigh on each side */
} sized_filter;

static lz_tensor weight_at(lz_tensor distance, const lz_filter *f) {
    lz_tensor zero = integer_for(distance, 0), is_near = lz_le(distance, integer_for(distance, 1));
    if (!f->is_cubic) return lz_where(is_near, scaled_and_shifted(distance, -1, 1), zero);
    double a = f->coefficient;
    lz_tensor near =
        lz_add_scalar(lz_mul(lz_mul(scaled_and_shifted(distance, a + 2, -(a + 3)), distance), distance), 1);
    lz_tensor far = lz_add_scalar(lz_mul(scaled_and_shifted(distance, a, -5 * a), distance), 8 * a);
    far = lz_add_scalar(lz_mul(far, distance), -4 * a);
    return lz_where(is_near, near, lz_where(lz_le(distance, integer_for(distance, 2)), far, zero));
}

/* Distances take no absolute value, so that a coordinate that is whole has the derivative of those just above it. */
static filter_taps taps_of(lz_tensor coordinates, int axis, const sized_filter *f) {
    symbols *s = builder_for(coordinates)->symbols;
    coordinates = lz_unsqueeze(coordinates, axis);
    lz_tensor offsets =
        lz_sub(counting(coordinates, extent_mul(s, f->reach, 2)), size_number(coordinates, extent_sub(s, f->reach, 1)));
    offsets = along_axis(in_dtype_of(offsets, coordinates), axis, lz_dim(coordinates));
    lz_tensor base = lz_floor(coordinates), beyond = lz_sub(lz_sub(coordinates, base), offsets);
    lz_tensor distance = lz_where(lz_le(offsets, integer_for(offsets, 0)), beyond, lz_neg(beyond));
    return (filter_taps){lz_add(base, offsets),
                         weight_at(is_none(f->stretch) ? distance : lz_div(distance, f->stretch), &f->shape)};
}

static sized_filter plain_filter(bool is_cubic) {
    return (sized_filter){{is_cubic, CUBIC_COEFFICIENT}, .reach = extent_of(1 + is_cubic)};
}

filter_taps taps_around(lz_tensor coordinates, int axis, bool is_cubic) {
    sized_filter f = plain_filter(is_cubic);
    return taps_of(coordinates, axis, &f);
}

/* `table` with `count` more dimensions of size 1 after its own. */
static lz_tensor before_axes(lz_tensor table, int count) {
    for (int i = 0; i < count; i++) table = lz_unsqueeze(table, -1);
    return table;
}

/* `x` is in its working dtype. */
static lz_tensor resampled(lz_tensor x, int axis, lz_tensor coordinates, const sized_filter *f) {
    filter_taps taps = taps_of(coordinates, 0, f);
    lz_tensor zero = integer_for(x, 0), weights = taps.weights;
    if (f->shape.excludes_outside) {
        lz_tensor size = size_number(x, size_along(x, axis));
        weights =
            lz_masked_fill(weights, lz_logical_or(lz_lt(taps.positions, zero), lz_ge(taps.positions, size)), zero);
    }
    bool has_spare_taps = f->shape.excludes_outside || !is_none(f->stretch);
    if (has_spare_taps) {
        lz_tensor totals = lz_sum(weights, LZ_INTS(0), true);
        weights = lz_div(weights, lz_masked_fill(totals, lz_eq(totals, zero), integer_for(x, 1)));
    }
    weights = before_axes(in_dtype_of(weights, x), lz_dim(x) - axis - 1);
    lz_tensor values = taken_at(x, axis, with_rank(taps.positions, axis + 2));
    if (has_spare_taps) values = lz_masked_fill(values, lz_eq(weights, zero), zero); /* they may be infinite */
    return lz_sum(lz_mul(values, weights), LZ_INTS(axis), false);
}

/* Integers are rounded, and held within their range. */
static lz_tensor rounded_for(lz_tensor value, lz_tensor t) {
    lz_dtype dtype = lz_dtype_of(t);
    if (kind_of(dtype) != KIND_INTEGER) return value;
    return lz_clamp(lz_floor(lz_add_scalar(value, 0.5)), integer_for(t, least_integer(dtype)),
                    real_for(t, (double)greatest_integer(dtype)));
}

static bool is_filterable(lz_tensor t) {
    return has_kind(t, dtype_bytes(lz_dtype_of(t)) <= 2 ? ON_REAL : ON_FLOAT);
}

static lz_tensor resampled_by(lz_tensor t, int64_t dim, lz_tensor coordinates, lz_filter filter) {
    USE_DEFAULT_FLOAT_STATE;
    int axis;
    if (!has_rank(t, "the tensor", 1, LZ_MAX_RANK - 1) || !take_axis(t, dim, &axis) || !is_filterable(t) ||
        !has_rank(coordinates, "the coordinates", 1, 1) || !has_kind(coordinates, ON_REAL))
        return refusal(t);
    if (!(filter.stretch <= INT32_MAX)) return REFUSED(t, "the stretch must be below 2^31");
    if (!extent_at_most(builder_for(t)->symbols, 1, size_along(t, axis)))
        return REFUSED(t, "dimension %d of shape %s is empty", axis, SHAPE_OF(t));
    sized_filter f = {filter, filter.stretch > 1 ? real_for(t, filter.stretch) : LZ_NONE,
                      extent_of((int64_t)ceil((1 + filter.is_cubic) * fmax(filter.stretch, 1)))};
    lz_tensor x = in_working_dtype(t);
    return in_dtype_of(rounded_for(resampled(x, axis, lz_to(coordinates, coordinate_dtype(x)), &f), t), t);
}

lz_tensor lz_resample(lz_tensor t, int64_t dim, lz_tensor coordinates, lz_filter filter) {
    return COMPOSED("resample", INPUTS(2, t, coordinates), resampled_by(t, dim, coordinates, filter));
}

/* ---- PyTorch's coordinates ---- */

typedef struct resizing {
    lz_interpolation mode;
    bool aligns_corners, antialiases;
    int rank;
    extent sizes[MAX_SPATIAL];
    double factors[MAX_SPATIAL]; /* that map coordinates, or 0 where the sizes do */
} resizing;

/* floor(size * factor). A short binary fraction leaves the size free. */
static extent scaled_size(symbols *s, extent size, double factor) {
    enum { DENOMINATOR = 1 << 10 };
    double numerator = factor * DENOMINATOR;
    if (!is_constant(size) && numerator == floor(numerator) && numerator <= INT32_MAX)
        return extent_floor_divide(s, extent_mul(s, size, (int64_t)numerator), DENOMINATOR);
    return extent_of((int64_t)fmin(floor((double)extent_pin(s, size) * factor), 0x1p60));
}

static bool take_new_sizes(lz_tensor t, lz_ints size, const double *factors, bool recomputes, resizing *r) {
    builder *b = builder_for(t);
    if (!check_ints(b, size, LZ_MAX_RANK)) return false;
    if (size.count ? size.count != r->rank && size.count != 1 : !factors)
        return BAD_ARGUMENT(b, "it needs a size or a scale factor for each of %d spatial dimensions", r->rank);
    for (int i = 0; i < r->rank; i++) {
        if (factors && !(factors[i] > 0)) return BAD_ARGUMENT(b, "a scale factor must be positive");
        r->factors[i] = factors && !recomputes ? factors[i] : 0;
        r->sizes[i] = size.count ? take_size(b, size.values[i % size.count])
                                 : scaled_size(b->symbols, size_along(t, 2 + i), factors[i]);
        if (!extent_at_most(b->symbols, r->mode != LZ_INTERPOLATE_AREA, r->sizes[i]))
            return BAD_ARGUMENT(b, "the new size must be positive, but is %" PRId64,
                                extent_hint(b->symbols, r->sizes[i]));
    }
    return true;
}

/* How far apart the result's elements lie among those of `x`, as a number. */
static lz_tensor spacing_along(lz_tensor x, const resizing *r, int i) {
    symbols *s = builder_for(x)->symbols;
    extent from = size_along(x, 2 + i), to = r->sizes[i];
    if (!r->aligns_corners)
        return r->factors[i] ? real_for(x, 1 / r->factors[i]) : lz_div(size_number(x, from), size_number(x, to));
    if (extent_at_most(s, to, 1)) return real_for(x, 0);
    return lz_div(size_number(x, extent_sub(s, from, 1)), size_number(x, extent_sub(s, to, 1)));
}

static sized_filter antialiasing_filter(lz_tensor x, const resizing *r, int i, lz_tensor spacing) {
    symbols *s = builder_for(x)->symbols;
    bool is_cubic = r->mode == LZ_INTERPOLATE_CUBIC, follows_factor = r->factors[i] && !r->aligns_corners;
    int support = 1 + is_cubic;
    extent to = extent_maximum(s, extent_sub(s, r->sizes[i], r->aligns_corners), extent_of(1));
    extent covered = extent_add(s, extent_mul(s, size_along(x, 2 + i), support), extent_sub(s, to, 1));
    extent reach = follows_factor ? extent_of((int64_t)fmin(ceil(support / r->factors[i]), INT32_MAX))
                                  : extent_floor_quotient(s, covered, to);
    return (sized_filter){{is_cubic, -0.5, .excludes_outside = true},
                          lz_maximum(spacing, real_for(x, 1)),
                          extent_maximum(s, reach, extent_of(support))};
}

static lz_tensor resized_along(lz_tensor x, const resizing *r, int i) {
    int axis = 2 + i;
    bool keeps_size = extent_is(size_along(x, axis), r->sizes[i]);
    if (keeps_size && (!r->factors[i] || r->factors[i] == 1 || r->antialiases || r->mode == LZ_INTERPOLATE_LINEAR))
        return x;
    /* Which neighbour is the nearest depends on rounding, so that is as in PyTorch. */
    bool is_nearest = r->mode <= LZ_INTERPOLATE_NEAREST_EXACT;
    lz_tensor which = lz_to(counting(x, r->sizes[i]), is_nearest ? widened(inexact_dtype(x)) : coordinate_dtype(x)),
              spacing = spacing_along(x, r, i);
    bool maps_centres = r->mode != LZ_INTERPOLATE_NEAREST && (!r->aligns_corners || r->antialiases);
    lz_tensor places = lz_mul(maps_centres ? lz_add_scalar(which, 0.5) : which, spacing);
    if (is_nearest) return taken_at(x, axis, with_rank(lz_to(places, LZ_FLOAT32), axis + 1));
    sized_filter f =
        r->antialiases ? antialiasing_filter(x, r, i, spacing) : plain_filter(r->mode == LZ_INTERPOLATE_CUBIC);
    return resampled(x, axis, maps_centres ? lz_add_scalar(places, -0.5) : places, &f);
}

/* Nearest neighbours at a scale that floats hold exactly are repeats, which need no table. NULL at other scales. */
static node *repeated(const tensor *t, const resizing *r) {
    builder *b = builder_of(t);
    extents shape = {2, {t->view.sizes[0], t->view.sizes[1]}};
    axis_set originals = 0;
    for (int i = 0; i < r->rank; i++) {
        extent times;
        if (!extent_divide(b->symbols, r->sizes[i], t->view.sizes[2 + i], &times) || !is_constant(times) ||
            __builtin_popcountll((uint64_t)constant_of(times)) != 1 ||
            (r->factors[i] && r->factors[i] != (double)constant_of(times)))
            return NULL;
        originals |= axis_bit(shape.rank);
        shape.sizes[shape.rank++] = t->view.sizes[2 + i];
        shape.sizes[shape.rank++] = times;
    }
    return ir_merge(b, ir_broadcast(b, tensor_read(t), shape.rank, shape.sizes, first_axes(2) | originals), originals);
}

static lz_tensor resized(lz_tensor t, lz_ints size, const double *factors, bool recomputes, resizing r) {
    USE_DEFAULT_FLOAT_STATE;
    symbols *s = builder_for(t)->symbols;
    bool filters = r.mode == LZ_INTERPOLATE_LINEAR || r.mode == LZ_INTERPOLATE_CUBIC;
    if ((unsigned)r.mode > LZ_INTERPOLATE_AREA) return REFUSED(t, "%d is not a mode of interpolation", (int)r.mode);
    if (!filters && (r.aligns_corners || r.antialiases))
        return REFUSED(t, "only linear and cubic modes align corners or antialias");
    if (!has_rank(t, "the input", 3, 2 + MAX_SPATIAL) || !check_within_components(op_argument(t), 0) ||
        !check_filled_images(op_argument(t), r.rank, ON_ANY) || (filters && !is_filterable(t)) ||
        !take_new_sizes(t, size, factors, recomputes, &r))
        return refusal(t);
    if (r.mode == LZ_INTERPOLATE_AREA) {
        sizes counts = {r.rank};
        for (int i = 0; i < r.rank; i++) counts.at[i] = as_size(t, r.sizes[i]);
        return lz_adaptive_avg_pool(t, INTS_OF(counts));
    }
    node *repeats = filters ? NULL : repeated(op_argument(t), &r);
    if (repeats) return image_result(op_argument(t), NULL, repeats);

    /* Gathering along the last axis costs the most, so it is done where the other axes are shortest. */
    lz_tensor x = filters ? in_working_dtype(t) : t;
    bool shrinks[MAX_SPATIAL];
    for (int i = 0; i < r.rank; i++) shrinks[i] = extent_hint(s, r.sizes[i]) < extent_hint(s, size_along(t, 2 + i));
    for (int i = 0; i < r.rank; i++)
        if (shrinks[i]) x = resized_along(x, &r, i);
    for (int i = r.rank - 1; i >= 0; i--)
        if (!shrinks[i]) x = resized_along(x, &r, i);
    return as_image_like(filters ? rounded_for(x, t) : x, t);
}

lz_tensor lz_interpolate(lz_tensor t, lz_ints size, const double *scale_factors, lz_interpolation mode,
                         bool align_corners, bool recompute_scale_factor, bool antialias) {
    return COMPOSED("interpolate", INPUTS(1, t),
                    resized(t, size, scale_factors, recompute_scale_factor,
                            (resizing){mode, align_corners, antialias, lz_dim(t) - 2}));
}
