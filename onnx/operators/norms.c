/* Normalizations. */
#include "onnx/operators/indexing.h"
#include "onnx/operators/tables.h"

static double epsilon_of(onnx_call *c, float otherwise) {
    return real_attribute(c, "epsilon", otherwise);
}

static lz_extents sizes_from(onnx_call *c, lz_tensor x, int64_t first_axis) {
    int axis = axis_within(c, first_axis, rank_of(c, x));
    return (lz_extents){extents_of_tensor(c, x) + axis, lz_dim(x) - axis};
}

/* ONNX's scale and bias broadcast, so they are applied apart from the norm. */
static lz_tensor layer_normalized(onnx_call *c, lz_tensor x, lz_tensor scale, lz_tensor bias, double epsilon) {
    lz_extents shape = sizes_from(c, x, int_attribute(c, "axis", -1));
    lz_normalized n = lz_native_layer_norm(x, shape, LZ_NONE, LZ_NONE, epsilon);
    give_tensor(c, 1, lz_to(n.mean, LZ_FLOAT32));
    give_tensor(c, 2, lz_to(n.rstd, LZ_FLOAT32));
    return plus_optional(lz_mul(n.output, scale), bias);
}

static lz_tensor rms_normalized(onnx_call *c, lz_tensor x, lz_tensor scale, double epsilon) {
    return lz_mul(lz_rms_norm(x, sizes_from(c, x, int_attribute(c, "axis", -1)), LZ_NONE, epsilon), scale);
}

static lz_tensor layer_normalization(onnx_call *c) {
    return layer_normalized(c, input(c, 0), input(c, 1), optional_input(c, 2), epsilon_of(c, 1e-5f));
}

static lz_tensor rms_normalization(onnx_call *c) {
    lz_tensor x = at_least_float32(c, input(c, 0)), scale = input(c, 1);
    return lz_to(rms_normalized(c, x, scale, epsilon_of(c, 1e-5f)), dtype_of(c, scale));
}

/* The input, the skip and the bias added up, which is also the last output. */
static lz_tensor skip_sum(onnx_call *c, int bias_index) {
    lz_tensor total = lz_add(plus_optional(input(c, 0), optional_input(c, bias_index)), input(c, 1));
    give_tensor(c, 3, lz_to(total, input_value(c, 0)->dtype));
    return total;
}

static lz_tensor skip_layer_normalization(onnx_call *c) {
    return layer_normalized(c, skip_sum(c, 4), input(c, 2), optional_input(c, 3), epsilon_of(c, 1e-12f));
}

static lz_tensor skip_rms_normalization(onnx_call *c) {
    return rms_normalized(c, skip_sum(c, 3), input(c, 2), epsilon_of(c, 1e-12f));
}

static const char *statistics_lack(onnx_call *c) {
    return wants_output(c, 1) || wants_output(c, 2) ? "its statistics as outputs" : NULL;
}

static lz_tensor embed_layer_normalization(onnx_call *c) {
    enum { IDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, SCALE, BIAS, MASK, POSITIONS };
    lz_tensor ids = input(c, IDS), mask = optional_input(c, MASK), positions = input(c, POSITION_TABLE);
    positions = optional_value(c, POSITIONS) ? gathered_along(positions, 0, input(c, POSITIONS))
                                             : lz_narrow(positions, 0, 0, size_along(ids, 1));
    lz_tensor total = lz_add(gathered_along(input(c, WORD_TABLE), 0, ids), positions);
    if (optional_value(c, SEGMENTS))
        total = lz_add(total, gathered_along(input(c, SEGMENT_TABLE), 0, input(c, SEGMENTS)));
    if (!is_given(mask)) mask = lz_zeros_like(ids, LZ_INFER, LZ_PRESERVE_FORMAT);
    give_tensor(c, 1, lz_to(lz_count_nonzero(mask, LZ_INTS(1)), LZ_INT32));
    give_tensor(c, 2, total);
    return lz_layer_norm(total, sizes_from(c, total, -1), input(c, SCALE), input(c, BIAS), epsilon_of(c, 1e-12f));
}

/* ---- By channel ---- */

static lz_tensor like_input(onnx_call *c, int index, lz_tensor x) {
    return lz_to(input(c, index), dtype_of(c, x));
}

static lz_ints axes_but_channels(onnx_call *c, lz_tensor x) {
    int64_t *axes = CALL_NEW(c, int64_t, LZ_MAX_RANK);
    for (int i = 2; i < rank_of(c, x); i++) axes[i - 1] = i;
    return (lz_ints){axes, lz_dim(x) - 1};
}

static void give_running(onnx_call *c, int index, lz_tensor current) {
    lz_tensor old = input(c, index + 2), momentum = real_number(c, real_attribute(c, "momentum", 0.9f));
    give_tensor(c, index,
                lz_to(lz_lerp(current, lz_to(old, dtype_of(c, current)), momentum), input_value(c, index + 2)->dtype));
}

/* Before there was an attribute for it, a node was in training if it had the statistics as outputs. */
static bool is_training(onnx_call *c) {
    enum { FIRST_OPSET_WITH_MODE = 14 };
    return c->node->opset < FIRST_OPSET_WITH_MODE ? c->node->outputs.count > 1 : int_attribute(c, "training_mode", 0);
}

static const char *batch_normalization_lacks(onnx_call *c) {
    if (!int_attribute(c, "spatial", 1)) return "statistics for each position";
    return wants_output(c, 3) || wants_output(c, 4) ? "its saved statistics as outputs" : NULL;
}

static lz_tensor batch_normalization(onnx_call *c) {
    lz_tensor x = input(c, 0), mean = like_input(c, 3, x), variance = like_input(c, 4, x);
    EXPECT(c, lz_dim(x) >= 2, "its input has no channels");
    if (is_training(c)) {
        give_running(c, 1, mean = lz_mean(x, axes_but_channels(c, x), false));
        give_running(c, 2, variance = lz_var(x, axes_but_channels(c, x), 0, false));
    }
    return lz_batch_norm(x, mean, variance, like_input(c, 1, x), like_input(c, 2, x), false, 0, epsilon_of(c, 1e-5f));
}

static lz_tensor instance_normalization(onnx_call *c) {
    lz_tensor x = input(c, 0);
    return lz_group_norm(x, fixed_size(c, x, 1), input(c, 1), input(c, 2), epsilon_of(c, 1e-5f));
}

/* Before opset 21, there is one scale and bias for each group. */
static lz_tensor for_each_channel(onnx_call *c, int index, lz_tensor x) {
    lz_tensor given = like_input(c, index, x);
    int64_t repeats = fixed_size(c, x, 1) / larger(fixed_size(c, given, 0), 1);
    return repeats == 1 ? given : lz_repeat_interleave(given, int_number(c, repeats), 0, LZ_UNSET);
}

static lz_tensor group_normalized(onnx_call *c, lz_tensor x, int64_t groups) {
    return lz_group_norm(x, groups, for_each_channel(c, 1, x), for_each_channel(c, 2, x), epsilon_of(c, 1e-5f));
}

static lz_tensor group_normalization(onnx_call *c) {
    return group_normalized(c, input(c, 0), count_attribute(c, "num_groups", 0));
}

static lz_tensor fused_group_norm(onnx_call *c) {
    lz_ints channels = LZ_INTS(int_attribute(c, "channels_last", 1) ? -1 : 1);
    lz_tensor y = group_normalized(c, lz_movedim(input(c, 0), channels, LZ_INTS(1)), count_attribute(c, "groups", 0));
    return lz_movedim(int_attribute(c, "activation", 0) ? lz_silu(y) : y, LZ_INTS(1), channels);
}

/* A window of an even size has its odd channel after the centre, where PyTorch has it before. */
static lz_tensor local_response_normalization(onnx_call *c) {
    int64_t size = count_attribute(c, "size", 0);
    lz_tensor x = size % 2 ? input(c, 0) : lz_flip(input(c, 0), LZ_INTS(1));
    lz_tensor y = lz_local_response_norm(x, size, real_attribute(c, "alpha", 1e-4f), real_attribute(c, "beta", 0.75),
                                         real_attribute(c, "bias", 1));
    return size % 2 ? y : lz_flip(y, LZ_INTS(1));
}

/* ---- Without weights ---- */

/* It divides by the greatest magnitude first, so that no power overflows. */
static lz_tensor lp_normalization(onnx_call *c) {
    lz_tensor x = input(c, 0);
    int64_t axis = int_attribute(c, "axis", -1);
    lz_tensor greatest = lz_detach(lz_amax(lz_abs(x), LZ_INTS(axis), true));
    lz_tensor is_plain = lz_logical_and(lz_isfinite(greatest), lz_gt(greatest, int_number(c, 0)));
    return lz_normalize(lz_div(x, lz_where(is_plain, greatest, int_number(c, 1))), (double)int_attribute(c, "p", 2),
                        axis, 0.5);
}

static lz_tensor mean_variance_normalization(onnx_call *c) {
    lz_tensor x = input(c, 0);
    lz_ints axes = attribute_named(c, "axes") ? ints_attribute(c, "axes") : LZ_INTS(0, 2, 3);
    return lz_div(lz_sub(x, lz_mean(x, axes, true)), lz_add_scalar(lz_std(x, axes, 0, true), epsilon_of(c, 1e-9f)));
}

const onnx_operator norm_operators[] = {
    {"LayerNormalization", layer_normalization, .is_widened = true},
    {"RMSNormalization", rms_normalization},
    {"SimplifiedLayerNormalization", rms_normalization, .lacks = statistics_lack},
    {"BatchNormalization", batch_normalization, .is_widened = true, .lacks = batch_normalization_lacks},
    {"InstanceNormalization", instance_normalization},
    {"GroupNormalization", group_normalization, .is_widened = true},
    {"LRN", local_response_normalization, .is_widened = true},
    {"LpNormalization", lp_normalization, .is_widened = true},
    {"MeanVarianceNormalization", mean_variance_normalization, .is_widened = true},
    {MICROSOFT("SkipLayerNormalization"), skip_layer_normalization, .is_widened = true},
    {MICROSOFT("SkipSimplifiedLayerNormalization"), skip_rms_normalization, .is_widened = true,
     .lacks = statistics_lack},
    {MICROSOFT("EmbedLayerNormalization"), embed_layer_normalization},
    {MICROSOFT("GroupNorm"), fused_group_norm, .is_widened = true},
    {0},
};
