/* Convolution and pooling. */
#include "onnx/operators/windows.h"

#include <inttypes.h>

#include "onnx/operators/pointwise.h"
#include "onnx/operators/tables.h"

typedef enum auto_padding { PAD_AS_GIVEN, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } auto_padding;

enum { LARGEST_SETTING = 1 << 24 };

static auto_padding auto_padding_of(onnx_call *c) {
    return CHOICE(c, "auto_pad", PAD_AS_GIVEN, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER");
}

/* A copy of `count` settings, each at least `least`, which is also the default. */
static int64_t *settings_of(onnx_call *c, const char *name, lz_ints given, int count, int64_t least) {
    EXPECT(c, !given.count || given.count == count, "%s has %d entries, not %d", name, given.count, count);
    int64_t *settings = CALL_NEW(c, int64_t, count);
    for (int i = 0; i < count; i++) {
        settings[i] = given.count ? given.values[i] : least;
        EXPECT(c, settings[i] >= least && settings[i] <= LARGEST_SETTING, "%s cannot hold %" PRId64, name, settings[i]);
    }
    return settings;
}

static lz_ints settings_named(onnx_call *c, const char *name, int count, int64_t least) {
    return (lz_ints){settings_of(c, name, ints_attribute(c, name), count, least), count};
}

static window_settings window_as_given(onnx_call *c, int rank, lz_ints kernel) {
    EXPECT(c, rank > 0 && kernel.count == rank, "its kernel has %d dimensions, and its input %d after the channels",
           kernel.count, rank);
    return (window_settings){rank,
                             {settings_of(c, "its kernel", kernel, rank, 1), rank},
                             settings_named(c, "strides", rank, 1),
                             settings_named(c, "dilations", rank, 1),
                             settings_named(c, "pads", 2 * rank, 0)};
}

static int64_t window_span(const window_settings *w, int i) {
    return (w->kernel.values[i] - 1) * w->dilations.values[i] + 1;
}

/* The odd one goes after, or with `is_lower`, before. */
static void share_padding(int64_t *pads, int rank, int i, int64_t total, bool is_lower) {
    int64_t half = total >> 1;
    pads[i] = is_lower ? total - half : half;
    pads[rank + i] = total - pads[i];
}

/* Padding that keeps the size ties a trace only to the size's remainder by the stride. */
window_settings window_over(onnx_call *c, lz_tensor x, lz_ints kernel) {
    window_settings w = window_as_given(c, rank_of(c, x) - 2, kernel);
    auto_padding mode = auto_padding_of(c);
    int64_t *pads = CALL_NEW(c, int64_t, 2 * w.rank);
    for (int i = 0; mode >= PAD_SAME_UPPER && i < w.rank; i++) {
        int64_t stride = w.strides.values[i];
        int64_t rest = stride == 1 ? 0 : fixed_integer(c, lz_remainder(lz_size_of(x, 2 + i), int_number(c, stride)));
        share_padding(pads, w.rank, i, larger(window_span(&w, i) - (rest ? rest : stride), 0), mode == PAD_SAME_LOWER);
    }
    if (mode != PAD_AS_GIVEN) w.pads.values = pads;
    return w;
}

lz_ints kernel_of_weight(onnx_call *c, lz_tensor weight) {
    EXPECT(c, rank_of(c, weight) >= 3, "its weight has no spatial dimensions");
    int64_t *kernel = CALL_NEW(c, int64_t, lz_dim(weight));
    for (int i = 2; i < lz_dim(weight); i++) kernel[i - 2] = lz_size(weight, i);
    return (lz_ints){kernel, lz_dim(weight) - 2};
}

/* ---- Convolution ---- */

static lz_tensor conv(onnx_call *c) {
    lz_tensor x = input(c, 0), weight = input(c, 1);
    window_settings w = window_over(c, x, kernel_of_weight(c, weight));
    return lz_convolution(x, weight, optional_input(c, 2), w.strides, w.pads, w.dilations, false, LZ_NO_INTS,
                          count_attribute(c, "group", 1));
}

static lz_tensor fused_conv(onnx_call *c) {
    lz_tensor y = plus_optional(conv(c), optional_input(c, 3));
    const attribute *name = attribute_named(c, "activation"),
                    *parameters = attribute_of_kind(c, "activation_params", ATTRIBUTE_FLOATS);
    if (!name) return y;
    activation a = activation_named(c, name->text);
    if (parameters && parameters->real_count > 0) a.alpha = parameters->reals[0];
    if (parameters && parameters->real_count > 1) a.beta = parameters->reals[1];
    return activated(a, y);
}

/* The pads cut the full result, and where they are negative, as for a wanted shape, they add to it. */
static lz_tensor conv_transpose(onnx_call *c) {
    lz_tensor x = input(c, 0), weight = input(c, 1), bias = optional_input(c, 2);
    window_settings w = window_as_given(c, rank_of(c, x) - 2, kernel_of_weight(c, weight));
    lz_ints extra = settings_named(c, "output_padding", w.rank, 0),
            wanted = ints_input(c, c->node->input_count, "output_shape");
    EXPECT(c, !wanted.count || wanted.count >= w.rank, "its output_shape is too short");
    auto_padding mode = auto_padding_of(c);
    int64_t *pads = settings_of(c, "pads", mode ? LZ_NO_INTS : w.pads, 2 * w.rank, 0), growth[2 * LZ_MAX_RANK];
    bool grows = false;
    for (int i = 0; i < w.rank; i++) {
        int64_t stride = w.strides.values[i], overlap = window_span(&w, i) + extra.values[i] - stride;
        if (wanted.count)
            overlap += smaller(fixed_size(c, x, 2 + i), INT32_MAX) * stride - wanted.values[wanted.count - w.rank + i];
        if (wanted.count || mode >= PAD_SAME_UPPER)
            share_padding(pads, w.rank, i, larger(overlap, 0), mode != PAD_SAME_UPPER);
        int64_t added = extra.values[i] + (wanted.count ? larger(-overlap, 0) : 0),
                uncut = smaller(added, pads[w.rank + i]);
        pads[w.rank + i] -= uncut;
        growth[2 * (w.rank - 1 - i)] = 0;
        grows |= (growth[2 * (w.rank - 1 - i) + 1] = added - uncut) != 0;
    }
    lz_tensor y = lz_convolution(x, weight, grows ? LZ_NONE : bias, w.strides, (lz_ints){pads, 2 * w.rank}, w.dilations,
                                 true, LZ_NO_INTS, count_attribute(c, "group", 1));
    if (!grows) return y;
    y = lz_pad(y, (lz_ints){growth, 2 * w.rank}, LZ_PAD_CONSTANT, LZ_NONE);
    return is_given(bias) ? lz_add(y, with_trailing_axes(bias, w.rank)) : y;
}

static lz_tensor causal_conv_with_state(onnx_call *c) {
    lz_tensor x = input(c, 0), weight = input(c, 1), past = optional_input(c, 3);
    int64_t dilation = count_attribute(c, "dilation", 1),
            history = (smaller(fixed_size(c, weight, 2), INT32_MAX) - 1) * dilation;
    lz_tensor all = is_given(past) ? lz_cat((lz_tensor[]){past, x}, 2, 2)
                                   : lz_pad(x, LZ_INTS(history, 0), LZ_PAD_CONSTANT, LZ_NONE);
    give_tensor(c, 1, lz_to(lz_narrow(all, 2, size_along(x, 2), history), input_value(c, 0)->dtype));
    if (has_size(c, x, 2, 0)) return x;
    lz_tensor y = lz_conv1d(all, weight, optional_input(c, 2), LZ_NO_INTS, LZ_NO_INTS, LZ_INTS(dilation),
                            fixed_size(c, weight, 0));
    return CHOICE(c, "activation", 0, "none", "silu", "swish") ? lz_silu(y) : y;
}

static lz_tensor col2im(onnx_call *c) {
    lz_extents size = sizes_input(c, 1, NULL);
    EXPECT(c, size.count <= LZ_MAX_RANK, "its image has too many dimensions");
    window_settings w = window_as_given(c, size.count, ints_input(c, 2, NULL));
    return lz_fold(input(c, 0), size, w.kernel, w.dilations, w.pads, w.strides);
}

/* ---- Pooling ---- */

static window_settings pooling_window(onnx_call *c, lz_tensor x) {
    return window_over(c, x, required_attribute(c, "kernel_shape")->integers);
}

static bool rounds_up(onnx_call *c) {
    return int_attribute(c, "ceil_mode", 0) && auto_padding_of(c) == PAD_AS_GIVEN;
}

/* ONNX counts through the whole tensor, and with `storage_order`, through an image from its first dimension. */
static lz_tensor positions_in_tensor(onnx_call *c, lz_tensor x, lz_tensor indices) {
    lz_tensor area = int_number(c, 1), backwards = int_number(c, 0);
    for (int i = lz_dim(x) - 1; i >= 2; area = lz_mul(area, lz_size_of(x, i--)))
        backwards =
            lz_add(lz_mul(backwards, lz_size_of(x, i)), lz_remainder(lz_floor_divide(indices, area), lz_size_of(x, i)));
    lz_tensor planes = count_up_to(c, lz_mul(lz_size_of(x, 0), lz_size_of(x, 1)));
    planes = with_trailing_axes(lz_view(planes, (lz_extents){extents_of_tensor(c, x), 2}), lz_dim(x) - 2);
    return lz_add(lz_mul(planes, area), int_attribute(c, "storage_order", 0) ? backwards : indices);
}

static lz_tensor max_pool(onnx_call *c) {
    lz_tensor x = input(c, 0);
    window_settings w = pooling_window(c, x);
    if (!wants_output(c, 1)) return lz_max_pool(x, w.kernel, w.strides, w.pads, w.dilations, rounds_up(c));
    lz_pair found = lz_max_pool_with_indices(x, w.kernel, w.strides, w.pads, w.dilations, rounds_up(c));
    give_tensor(c, 1, positions_in_tensor(c, x, found.indices));
    return found.values;
}

static lz_tensor max_unpool(onnx_call *c) {
    lz_tensor x = input(c, 0);
    window_settings w = window_as_given(c, rank_of(c, x) - 2, required_attribute(c, "kernel_shape")->integers);
    lz_extent *sizes = extents_of_tensor(c, x);
    for (int i = 0; i < w.rank; i++) {
        int64_t overlap = w.kernel.values[i] - w.strides.values[i] - w.pads.values[i] - w.pads.values[w.rank + i];
        sizes[2 + i] = lz_as_size(
            lz_add(lz_mul(lz_size_of(x, 2 + i), int_number(c, w.strides.values[i])), int_number(c, overlap)));
    }
    lz_tensor y =
        lz_new_zeros(x, optional_value(c, 2) ? sizes_input(c, 2, NULL) : (lz_extents){sizes, lz_dim(x)}, LZ_INFER);
    checked(c, lz_scatter_(lz_flatten(y, 0, -1), 0, lz_flatten(input(c, 1), 0, -1), lz_flatten(x, 0, -1)));
    return y;
}

/* Where pads count, what a last window has past them does not in PyTorch, whose exports rely on that, but does by
 * ONNX's own cases. Those are of dilated windows, which PyTorch lacks, so each has its way. */
lz_tensor average_pooled(onnx_call *c, lz_tensor x) {
    window_settings w = pooling_window(c, x);
    bool counts_pads = int_attribute(c, "count_include_pad", 0), is_dilated = false;
    int64_t volume = 1;
    for (int i = 0; i < w.rank; i++) {
        is_dilated |= w.dilations.values[i] > 1;
        volume = smaller(volume * w.kernel.values[i], INT32_MAX);
    }
    return lz_avg_pool(x, w.kernel, w.strides, w.pads, w.dilations, rounds_up(c), counts_pads,
                       counts_pads && is_dilated ? volume : LZ_UNSET);
}

static lz_tensor average_pool(onnx_call *c) {
    return average_pooled(c, input(c, 0));
}

static lz_tensor lp_pool(onnx_call *c) {
    double p = (double)count_attribute(c, "p", 2);
    lz_tensor powers = lz_pow(lz_abs(input(c, 0)), real_number(c, p));
    window_settings w = pooling_window(c, powers);
    return lz_pow(lz_avg_pool(powers, w.kernel, w.strides, w.pads, w.dilations, rounds_up(c), true, 1),
                  real_number(c, 1 / p));
}

lz_ints spatial_axes(onnx_call *c, lz_tensor x) {
    EXPECT(c, rank_of(c, x) > 2, "its input has no spatial dimensions");
    int64_t *axes = CALL_NEW(c, int64_t, LZ_MAX_RANK);
    for (int i = 2; i < lz_dim(x); i++) axes[i - 2] = i;
    return (lz_ints){axes, lz_dim(x) - 2};
}

static lz_tensor global_average_pool(onnx_call *c) {
    lz_tensor x = input(c, 0);
    return lz_mean(x, spatial_axes(c, x), true);
}

static lz_tensor global_max_pool(onnx_call *c) {
    lz_tensor x = input(c, 0);
    return lz_amax(x, spatial_axes(c, x), true);
}

static lz_tensor global_lp_pool(onnx_call *c) {
    lz_tensor x = input(c, 0);
    return lz_vector_norm(x, (double)count_attribute(c, "p", 2), spatial_axes(c, x), true, LZ_INFER);
}

const onnx_operator window_operators[] = {
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
    {"CausalConvWithState", causal_conv_with_state, .is_widened = true},
    {"Col2Im", col2im},
    {"MaxPool", max_pool},
    {"MaxUnpool", max_unpool},
    {"AveragePool", average_pool},
    {"LpPool", lp_pool, .is_widened = true},
    {"GlobalAveragePool", global_average_pool},
    {"GlobalMaxPool", global_max_pool},
    {"GlobalLpPool", global_lp_pool},
    {MICROSOFT("FusedConv"), fused_conv},
    {0},
};
