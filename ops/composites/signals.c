/* Short-time Fourier transforms, and windows. */
#include "ops/composites/compose.h"
#include "support/float_state.h"

/* Fills in the lengths that were left out, and makes the window n_fft long. */
static bool complete(lz_framing *f, lz_tensor t) {
    builder *b = builder_for(t);
    if (f->hop_length == LZ_UNSET) f->hop_length = f->n_fft / 4;
    if (f->win_length == LZ_UNSET) f->win_length = f->n_fft;
    if (f->hop_length < 1 || f->win_length < 1 || f->win_length > f->n_fft || f->n_fft > LZ_MAX_ELEMENTS)
        return BAD_ARGUMENT(b, "hop_length must be positive, and win_length from 1 to n_fft");
    if (is_none(f->window)) f->window = lz_new_ones(lz_real(t), LZ_INTS(f->win_length), LZ_INFER);
    if (!has_kind(t, ON_INEXACT) || !has_rank(f->window, "the window", 1, 1)) return false;
    if (!extent_equal(b->symbols, size_along(f->window, 0), f->win_length))
        return BAD_ARGUMENT(b, "the window has shape %s, but win_length is %" PRId64, SHAPE_OF(f->window),
                            f->win_length);
    int64_t spare = f->n_fft - f->win_length;
    f->window = lz_pad(f->window, LZ_INTS(spare / 2, spare - spare / 2), LZ_PAD_CONSTANT, LZ_NONE);
    return true;
}

static lz_fft_norm norm_of(const lz_framing *f) {
    return f->normalized ? LZ_FFT_ORTHO : LZ_FFT_BACKWARD;
}

static lz_tensor spectrogram(lz_tensor t, lz_framing f, lz_pad_mode pad_mode) {
    if (!has_rank(t, "the signal", 1, 2) || !complete(&f, t)) return refusal(t);
    if (f.center) t = lz_pad(t, LZ_INTS(f.n_fft / 2, f.n_fft / 2), pad_mode, LZ_NONE);
    lz_tensor frames = lz_mul(lz_unfold(t, -1, f.n_fft, f.hop_length), f.window);
    if (f.onesided && kind_of(lz_dtype_of(frames)) == KIND_COMPLEX) return REFUSED(t, "a complex signal has two sides");
    return lz_transpose((f.onesided ? lz_fft_rfft : lz_fft_fft)(frames, LZ_UNSET, -1, norm_of(&f)), -2, -1);
}

lz_tensor lz_stft(lz_tensor t, lz_framing framing, lz_pad_mode pad_mode) {
    return COMPOSED("stft", INPUTS(1, t, framing.window), spectrogram(t, framing, pad_mode));
}

/* Sums the frames, in the last two dimensions, into a signal of this length. */
static lz_tensor overlapped(lz_tensor frames, const lz_framing *f, extent length) {
    lz_tensor starts = lz_mul(counting(frames, size_along(frames, -2)), integer_for(frames, f->hop_length));
    lz_tensor places = raveled(lz_add(lz_unsqueeze(starts, 1), counting(frames, extent_of(f->n_fft))));
    frames = lz_flatten(frames, -2, -1);
    if (lz_dim(frames) < 0) return frames;
    sizes shape = sizes_of(frames);
    shape.at[shape.rank - 1] = as_size(frames, length);
    return lz_index_add_(lz_new_zeros(frames, INTS_OF(shape), LZ_INFER), -1, places, frames);
}

static lz_tensor resynthesized(lz_tensor t, lz_framing f, lz_extent length, bool return_complex) {
    const double least_envelope = 1e-11; /* PyTorch's limit */
    symbols *s = builder_for(t)->symbols;
    if (!has_rank(t, "the spectrogram", 2, 3) || !has_kind(t, ON_COMPLEX) || !complete(&f, t)) return refusal(t);
    if (f.hop_length > f.win_length) return REFUSED(t, "hop_length must not be more than win_length");
    if (!extent_equal(s, size_along(t, -2), f.onesided ? f.n_fft / 2 + 1 : f.n_fft) ||
        !extent_at_most(s, 1, size_along(t, -1)))
        return REFUSED(t, "%s is no spectrogram for n_fft = %" PRId64, SHAPE_OF(t), f.n_fft);
    if (return_complex ? f.onesided : kind_of(lz_dtype_of(f.window)) == KIND_COMPLEX)
        return REFUSED(t, "a complex signal or window needs both sides, and return_complex");
    lz_tensor frames = (return_complex ? lz_fft_ifft : lz_fft_irfft)(lz_transpose(t, -2, -1), f.n_fft, -1, norm_of(&f));
    extent covered = extent_add(s, extent_mul(s, extent_sub(s, size_along(t, -1), 1), f.hop_length), f.n_fft);
    int64_t margin = f.center ? f.n_fft / 2 : 0;
    extent wanted = length == LZ_UNSET ? extent_sub(s, covered, 2 * margin) : take_size(builder_for(t), length);
    extent kept = extent_minimum(s, wanted, extent_sub(s, covered, margin));
    lz_tensor squares = lz_expand(lz_square(f.window), LZ_INTS(as_size(t, size_along(t, -1)), f.n_fft));
    lz_tensor envelope = lz_narrow(overlapped(squares, &f, covered), -1, margin, as_size(t, kept));
    lz_tensor sums = lz_narrow(overlapped(lz_mul(frames, f.window), &f, covered), -1, margin, as_size(t, kept));
    lz_tensor signal =
        provided(lz_div(sums, envelope), lz_ge(lz_abs(envelope), real_for(t, least_envelope)), REQUIRE_OVERLAP);
    return lz_pad(signal, LZ_INTS(0, as_size(t, extent_sub(s, wanted, kept))), LZ_PAD_CONSTANT, LZ_NONE);
}

lz_tensor lz_istft(lz_tensor t, lz_framing framing, lz_extent length, bool return_complex) {
    return COMPOSED("istft", INPUTS(1, t, framing.window), resynthesized(t, framing, length, return_complex));
}

/* ---- Windows ---- */

typedef struct window_points {
    lz_tensor index, span; /* each point's, and a number: the index of the last point of the symmetric window */
    lz_dtype dtype;
} window_points;

static bool take_points(lz_context *ctx, lz_extent length, bool periodic, lz_dtype dtype, window_points *w) {
    lz_tensor zero = lz_int(ctx, 0);
    builder *b = builder_for(zero);
    extent count = take_size(b, length);
    if (!take_dtype(b, &dtype, LZ_FLOAT32) || !check_kinds(b, dtype, ON_FLOAT)) return false;
    if (!extent_at_most(b->symbols, 0, count)) return BAD_ARGUMENT(b, "the length must not be negative");
    extent span = extent_sub(b->symbols, count, !periodic);
    *w = (window_points){lz_to(counting(zero, count), widened(dtype)), size_number(zero, span), dtype};
    return true;
}

/* A window of one point is 1, whatever its shape. */
static lz_tensor finished(const window_points *w, lz_tensor values) {
    lz_tensor one = integer_for(values, 1), is_alone = lz_eq(size_number(values, size_along(values, 0)), one);
    return lz_to(lz_where(is_alone, one, values), w->dtype);
}

#define WINDOW(name, values) \
    ({ \
        window_points w; \
        COMPOSED(name, no_inputs(ctx), \
                 take_points(ctx, window_length, periodic, dtype, &w) ? finished(&w, values) : op_failed(ctx, NULL)); \
    })

/* From -1 to 1 over the symmetric window. */
static lz_tensor from_middle(const window_points *w) {
    return lz_div(lz_sub(lz_mul_scalar(w->index, 2), w->span), w->span);
}

static lz_tensor cosine_sum(const window_points *w, const double *weights, int count) {
    lz_tensor angle = lz_mul_scalar(from_middle(w), M_PI), sum = real_for(angle, weights[0]);
    for (int k = 1; k < count; k++) sum = lz_add(sum, lz_mul_scalar(lz_cos(lz_mul_scalar(angle, k)), weights[k]));
    return sum;
}

lz_tensor lz_hann_window(lz_context *ctx, lz_extent window_length, bool periodic, lz_dtype dtype) {
    return WINDOW("hann_window", cosine_sum(&w, (double[]){0.5, 0.5}, 2));
}

lz_tensor lz_hamming_window(lz_context *ctx, lz_extent window_length, bool periodic, double alpha, double beta,
                            lz_dtype dtype) {
    return WINDOW("hamming_window", cosine_sum(&w, (double[]){alpha, beta}, 2));
}

lz_tensor lz_blackman_window(lz_context *ctx, lz_extent window_length, bool periodic, lz_dtype dtype) {
    return WINDOW("blackman_window", cosine_sum(&w, (double[]){0.42, 0.5, 0.08}, 3));
}

static lz_tensor general_cosine(const window_points *w, lz_tensor weights) {
    if (!has_rank(weights, "a", 1, 1)) return refusal(weights);
    lz_tensor multiples = lz_unsqueeze(counting(weights, size_along(weights, 0)), 1);
    lz_tensor waves = lz_cos(lz_mul(lz_mul_scalar(from_middle(w), M_PI), multiples));
    return lz_sum(lz_mul(waves, lz_unsqueeze(in_dtype_of(weights, waves), 1)), LZ_INTS(0), false);
}

lz_tensor lz_general_cosine_window(lz_tensor a, lz_extent window_length, bool periodic, lz_dtype dtype) {
    lz_context *ctx = a.context;
    return WINDOW("general_cosine_window", general_cosine(&w, a));
}

lz_tensor lz_bartlett_window(lz_context *ctx, lz_extent window_length, bool periodic, lz_dtype dtype) {
    return WINDOW("bartlett_window", lz_sub(lz_int(ctx, 1), lz_abs(from_middle(&w))));
}

/* Scaled Bessel functions, so that a large beta does not overflow. */
static lz_tensor kaiser(const window_points *w, double beta) {
    lz_tensor peak = lz_abs(real_for(w->index, beta));
    lz_tensor x = lz_mul(lz_sqrt(lz_sub(integer_for(peak, 1), lz_square(from_middle(w)))), peak);
    return lz_mul(lz_div(lz_special_i0e(x), lz_special_i0e(peak)), lz_exp(lz_sub(x, peak)));
}

lz_tensor lz_kaiser_window(lz_context *ctx, lz_extent window_length, bool periodic, double beta, lz_dtype dtype) {
    return WINDOW("kaiser_window", kaiser(&w, beta));
}

lz_tensor lz_cosine_window(lz_context *ctx, lz_extent window_length, bool periodic, lz_dtype dtype) {
    return WINDOW("cosine_window",
                  lz_sin(lz_div(lz_mul_scalar(lz_add_scalar(w.index, 0.5), M_PI), lz_add_scalar(w.span, 1))));
}

/* exp(-factor |distance from the centre / width|^power) */
static lz_tensor decay(const window_points *w, double center, double width, int power, double factor) {
    USE_DEFAULT_FLOAT_STATE;
    if (!(width > 0)) return REFUSED(w->index, "the width must be positive, but is %g", width);
    lz_tensor middle = isnan(center) ? lz_mul_scalar(w->span, 0.5) : real_for(w->index, center);
    lz_tensor distance = lz_div(lz_abs(lz_sub(w->index, middle)), real_for(middle, width));
    return lz_exp(lz_mul_scalar(lz_pow(distance, integer_for(middle, power)), -factor));
}

lz_tensor lz_gaussian_window(lz_context *ctx, lz_extent window_length, bool periodic, double std, lz_dtype dtype) {
    return WINDOW("gaussian_window", decay(&w, NAN, std, 2, 0.5));
}

lz_tensor lz_exponential_window(lz_context *ctx, lz_extent window_length, bool periodic, double center, double tau,
                                lz_dtype dtype) {
    return WINDOW("exponential_window", decay(&w, center, tau, 1, 1));
}
