/* Fourier transforms, as OP_FFT along each axis in turn. */
#include "ir/fourier.h"
#include "ops/composites/compose.h"

typedef struct transform {
    bool is_inverse;
    enum { BOTH_COMPLEX, FROM_REAL, TO_REAL } sides;
    int default_rank; /* how many last axes it takes if it is given none; 0 for all */
} transform;

typedef struct signal_axes {
    int count, axes[LZ_MAX_RANK];
    extent lengths[LZ_MAX_RANK];
} signal_axes;

static bool take_axes(lz_tensor t, transform how, lz_extents lengths, lz_ints dims, signal_axes *s) {
    builder *b = builder_for(t);
    int rank = lz_dim(t);
    axis_set seen;
    if (!check_ints(b, lengths, LZ_MAX_RANK) || !take_dims(b, dims, rank, &seen)) return false;
    s->count = dims.count ? dims.count : how.default_rank ? how.default_rank : lengths.count ? lengths.count : rank;
    if (lengths.count && lengths.count != s->count)
        return BAD_ARGUMENT(b, "there are %d lengths for %d dimensions", lengths.count, s->count);
    if (s->count > rank || (!s->count && how.sides != BOTH_COMPLEX))
        return BAD_INDEX(b, "%s has too few dimensions to transform", SHAPE_OF(t));
    for (int i = 0; i < s->count; i++) {
        if (!take_axis(t, dims.count ? dims.values[i] : i - s->count, &s->axes[i])) return false;
        bool is_given =
            lengths.count && lengths.values[i] != LZ_UNSET && (lengths.values[i] != -1 || how.default_rank == 1);
        extent own = size_along(t, s->axes[i]);
        if (how.sides == TO_REAL && i == s->count - 1) own = extent_mul(b->symbols, extent_sub(b->symbols, own, 1), 2);
        s->lengths[i] = is_given ? take_size(b, lengths.values[i]) : own;
        if (is_ragged(b->symbols, own)) return BAD_ARGUMENT(b, "it cannot run along a ragged dimension");
        if (!extent_at_most(b->symbols, 1, s->lengths[i]))
            return BAD_ARGUMENT(b, "a signal needs at least one point, not %" PRId64,
                                extent_hint(b->symbols, s->lengths[i]));
    }
    return true;
}

/* Cut, or padded with zeros. */
static node *with_length(builder *b, node *x, int axis, extent length) {
    if (!x || extent_is(length, shape_of(x)[axis])) return x;
    value_type type = type_of_node(x);
    type.shape[axis] = length;
    node *kept = ir_slice(b, x, axis, extent_of(0), extent_minimum(b->symbols, length, shape_of(x)[axis]));
    if (kept && extent_is(shape_of(kept)[axis], length)) return kept;
    return placed(b, ir_constant(b, x->dtype, x->rank, type.shape, (number){0}), (extent[LZ_MAX_RANK]){0}, kept);
}

static node *along_complex_axes(builder *b, node *x, const signal_axes *s, int count, bool is_inverse) {
    for (int i = count - 1; i >= 0; i--)
        x = ir_fft(b, with_length(b, x, s->axes[i], s->lengths[i]), s->axes[i], is_inverse ? FFT_INVERSE : FFT_FORWARD,
                   s->lengths[i]);
    return x;
}

/* The primitive's real kinds each go one way, and a conjugate turns them round. */
static node *unscaled(builder *b, node *x, transform how, const signal_axes *s) {
    if (how.sides == BOTH_COMPLEX) return along_complex_axes(b, x, s, s->count, how.is_inverse);
    int last = s->count - 1, axis = s->axes[last];
    extent length = s->lengths[last];
    if (how.sides == FROM_REAL) {
        x = along_complex_axes(b, ir_fft(b, with_length(b, x, axis, length), axis, FFT_OF_REAL, length), s, last,
                               false);
        return how.is_inverse ? ir_conjugate(b, x) : x;
    }
    x = with_length(b, how.is_inverse ? x : ir_conjugate(b, x), axis, real_frequencies(b->symbols, length));
    return ir_fft(b, along_complex_axes(b, x, s, last, true), axis, FFT_TO_REAL, length);
}

static node *scaled(builder *b, node *x, const signal_axes *s, bool takes_root) {
    if (!x) return NULL;
    node *count =
        ir_cast(b, ir_extent(b, 0, NULL, shape_volume(b->symbols, s->count, s->lengths)), real_dtype(x->dtype));
    node *factor = expanded(b, reciprocal(b, takes_root ? ir_unary(b, OP_SQRT, count) : count), node_outline(x));
    if (kind_of(x->dtype) != KIND_COMPLEX) return product(b, x, factor);
    return ir_binary(b, OP_COMPLEX, product(b, ir_unary(b, OP_REAL, x), factor),
                     product(b, ir_unary(b, OP_IMAG, x), factor));
}

static lz_tensor transformed(const char *name, lz_tensor t, transform how, lz_extents lengths, lz_ints dims,
                             lz_fft_norm norm) {
    const tensor *source = op_argument(t);
    if (!source) return op_failed(t.context, name);
    builder *b = builder_of(source);
    signal_axes s;
    if ((int)norm == -1) norm = LZ_FFT_BACKWARD;
    if (!((unsigned)norm <= LZ_FFT_ORTHO || BAD_ARGUMENT(b, "%d is not a normalization", (int)norm)) ||
        !(how.sides != FROM_REAL || has_kind(t, ON_ORDERED)) || !take_axes(t, how, lengths, dims, &s))
        return op_failed(t.context, name);
    lz_dtype dtype = widened(inexact_dtype(t));
    node *x =
        unscaled(b, ir_cast(b, tensor_read(source), how.sides == FROM_REAL ? dtype : complex_dtype(dtype)), how, &s);
    if (norm == LZ_FFT_ORTHO || how.is_inverse == (norm == LZ_FFT_BACKWARD)) x = scaled(b, x, &s, norm == LZ_FFT_ORTHO);
    return result_like(source, name, x, NULL);
}

#define TRANSFORMS(name, is_inverse, sides) \
    lz_tensor lz_fft_##name(lz_tensor t, lz_extent n, int64_t dim, lz_fft_norm norm) { \
        return transformed("fft." #name, t, (transform){is_inverse, sides, 1}, LZ_INTS(n), LZ_INTS(dim), norm); \
    } \
    lz_tensor lz_fft_##name##2(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm) { \
        return transformed("fft." #name "2", t, (transform){is_inverse, sides, 2}, s, dim, norm); \
    } \
    lz_tensor lz_fft_##name##n(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm) { \
        return transformed("fft." #name "n", t, (transform){is_inverse, sides}, s, dim, norm); \
    }

TRANSFORMS(fft, false, BOTH_COMPLEX)
TRANSFORMS(ifft, true, BOTH_COMPLEX)
TRANSFORMS(rfft, false, FROM_REAL)
TRANSFORMS(irfft, true, TO_REAL)
TRANSFORMS(hfft, false, TO_REAL)
TRANSFORMS(ihfft, true, FROM_REAL)

/* ---- Frequencies ---- */

static lz_tensor centred(lz_tensor t, lz_ints dims, int direction) {
    symbols *s = builder_for(t)->symbols;
    if (!check_ints(builder_for(t), dims, LZ_MAX_RANK)) return refusal(t);
    sizes axes = {dims.count ? dims.count : lz_dim(t)}, shifts = axes;
    for (int i = 0, axis; i < axes.rank; i++) {
        if (!take_axis(t, axes.at[i] = dims.count ? dims.values[i] : i, &axis)) return refusal(t);
        extent half = extent_floor_quotient(s, size_along(t, axis), extent_of(2));
        shifts.at[i] = as_size(t, extent_mul(s, half, direction));
    }
    return axes.rank ? lz_roll(t, INTS_OF(shifts), INTS_OF(axes)) : lz_clone(t, LZ_PRESERVE_FORMAT);
}

lz_tensor lz_fft_fftshift(lz_tensor t, lz_ints dim) {
    return COMPOSED("fft.fftshift", INPUTS(1, t), centred(t, dim, 1));
}

lz_tensor lz_fft_ifftshift(lz_tensor t, lz_ints dim) {
    return COMPOSED("fft.ifftshift", INPUTS(1, t), centred(t, dim, -1));
}

static lz_tensor frequencies(lz_context *ctx, lz_extent n, double spacing, lz_dtype dtype, bool is_real) {
    lz_tensor two = lz_int(ctx, 2);
    builder *b = builder_for(two);
    extent length = take_size(b, n);
    if (!take_dtype(b, &dtype, LZ_FLOAT32) || !check_kinds(b, dtype, ON_INEXACT)) return refusal(two);
    if (!extent_at_most(b->symbols, 0, length)) return REFUSED(two, "n must not be negative");
    lz_tensor count = size_number(two, length),
              k = counting(two, is_real ? real_frequencies(b->symbols, length) : length);
    if (!is_real) k = lz_where(lz_lt(lz_mul(k, two), count), k, lz_sub(k, count));
    return lz_to(lz_div(lz_to(k, widened(dtype)), lz_mul_scalar(count, spacing)), dtype);
}

lz_tensor lz_fft_fftfreq(lz_context *ctx, lz_extent n, double d, lz_dtype dtype) {
    return COMPOSED("fft.fftfreq", no_inputs(ctx), frequencies(ctx, n, d, dtype, false));
}

lz_tensor lz_fft_rfftfreq(lz_context *ctx, lz_extent n, double d, lz_dtype dtype) {
    return COMPOSED("fft.rfftfreq", no_inputs(ctx), frequencies(ctx, n, d, dtype, true));
}
