/* Windows, filter banks and Fourier transforms. */
#include <float.h>

#include "onnx/operators/tables.h"

static lz_dtype output_dtype(onnx_call *c) {
    return type_attribute(c, "output_datatype", element_type_numbered(ONNX_FLOAT))->dtype;
}

static bool is_periodic(onnx_call *c) {
    return int_attribute(c, "periodic", 1);
}

static lz_tensor hann_window(onnx_call *c) {
    return lz_hann_window(c->context, size_input(c, 0, 0), is_periodic(c), output_dtype(c));
}

static lz_tensor hamming_window(onnx_call *c) {
    enum { FIRST_OPSET_WITH_COEFFICIENTS = 29 };
    bool is_old = c->node->opset < FIRST_OPSET_WITH_COEFFICIENTS;
    double alpha = real_attribute(c, "alpha", is_old ? 25.0 / 46 : 0.54f),
           beta = real_attribute(c, "beta", is_old ? 21.0 / 46 : 0.46f);
    return lz_hamming_window(c->context, size_input(c, 0, 0), is_periodic(c), alpha, beta, output_dtype(c));
}

static lz_tensor blackman_window(onnx_call *c) {
    return lz_blackman_window(c->context, size_input(c, 0, 0), is_periodic(c), output_dtype(c));
}

/* Triangles between bins that are evenly spaced on the mel scale, which is a logarithm of 1 + f / 700. */
static lz_tensor mel_weight_matrix(onnx_call *c) {
    int64_t count = int_input(c, 0, 0), length = int_input(c, 1, 0);
    double low = log1p(real_input(c, 3, 0) / 700),
           step = (log1p(real_input(c, 4, 0) / 700) - low) / (double)(count + 2);
    lz_tensor mels =
        lz_add_scalar(lz_mul_scalar(lz_to(count_up_to(c, int_number(c, count + 2)), LZ_FLOAT64), step), low);
    lz_tensor edges = lz_floor(lz_mul_scalar(lz_expm1(mels), 700 * (double)(length + 1) / real_input(c, 2, 0)));
    lz_tensor left = lz_narrow(edges, 0, 0, count), peak = lz_narrow(edges, 0, 1, count),
              right = lz_narrow(edges, 0, 2, count);
    lz_tensor bins = lz_unsqueeze(count_up_to(c, int_number(c, length / 2 + 1)), 1);
    lz_tensor foot = lz_where(lz_lt(bins, peak), left, right);
    lz_tensor height = lz_where(lz_eq(bins, peak), int_number(c, 1), lz_div(lz_sub(bins, foot), lz_sub(peak, foot)));
    lz_tensor is_inside = lz_logical_and(lz_ge(bins, left), lz_le(bins, right));
    return lz_to(lz_where(is_inside, height, int_number(c, 0)), output_dtype(c));
}

/* ---- Fourier transforms. A last dimension of 1 holds real numbers, and one of 2 complex ones. ---- */

static lz_tensor samples_of(onnx_call *c, lz_tensor x) {
    if (rank_of(c, x) && has_size(c, x, -1, 1)) return lz_select(x, -1, 0);
    EXPECT(c, has_size(c, x, -1, 2), "its last dimension must be 1 or 2");
    return lz_complex(lz_select(x, -1, 0), lz_select(x, -1, 1));
}

static lz_tensor spectrum_of(lz_tensor samples, lz_extent length, int axis, bool is_one_sided) {
    return lz_view_as_real((is_one_sided ? lz_fft_rfft : lz_fft_fft)(samples, length, axis, LZ_FFT_BACKWARD));
}

static lz_tensor dft(onnx_call *c) {
    enum { FIRST_OPSET_WITH_AXIS_INPUT = 20 };
    lz_tensor x = input(c, 0), samples = samples_of(c, x);
    int64_t given = c->node->opset < FIRST_OPSET_WITH_AXIS_INPUT ? int_attribute(c, "axis", 1) : int_input(c, 2, -2);
    int axis = axis_within(c, given, lz_dim(x));
    lz_extent length = size_input(c, 1, LZ_UNSET);
    bool is_one_sided = int_attribute(c, "onesided", 0);
    if (!int_attribute(c, "inverse", 0)) return spectrum_of(samples, length, axis, is_one_sided);
    if (is_one_sided) return lz_unsqueeze(lz_fft_irfft(samples, length, axis, LZ_FFT_BACKWARD), -1);
    return lz_view_as_real(lz_fft_ifft(samples, length, axis, LZ_FFT_BACKWARD));
}

/* Speech models take each bin's phase with PyTorch's atan2, which is exported as atan(imaginary / real) and a test for
 * imaginary > 0. At an exact 0 that gives NaN, or -pi where the model was trained on pi. ONNX Runtime's rounding errors
 * hide this. Here the least normal number is added, which changes nothing but such a 0. */
static lz_tensor stft(onnx_call *c) {
    lz_tensor x = input(c, 0), window = optional_input(c, 2), samples = rank_of(c, x) == 2 ? x : samples_of(c, x);
    lz_extent length = is_given(window) ? size_along(window, 0) : size_input(c, 3, size_along(samples, 1));
    lz_tensor frames = lz_unfold(samples, 1, length, int_input(c, 1, 0));
    lz_tensor bins =
        spectrum_of(is_given(window) ? lz_mul(frames, window) : frames, LZ_UNSET, 2, int_attribute(c, "onesided", 1));
    return lz_add(bins, lz_from_data(c->context, (float[]){0, FLT_MIN}, LZ_INTS(2), LZ_FLOAT32));
}

const onnx_operator signal_operators[] = {
    {"DFT", dft, .is_widened = true},
    {"STFT", stft, .is_widened = true},
    {"HannWindow", hann_window},
    {"HammingWindow", hamming_window},
    {"BlackmanWindow", blackman_window},
    {"MelWeightMatrix", mel_weight_matrix},
    {0},
};
