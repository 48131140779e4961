/* Quantizing and dequantizing, and the operators that do both around a plain one. */
#include "onnx/operators/quantization.h"

#include "onnx/operators/casts.h"
#include "onnx/operators/tables.h"
#include "onnx/operators/windows.h"

lz_tensor dequantized(onnx_call *c, lz_tensor q, lz_tensor scale, lz_tensor zero_point) {
    lz_tensor steps = lz_to(checked(c, q), LZ_FLOAT32);
    return lz_mul(is_given(zero_point) ? lz_sub(steps, lz_to(zero_point, LZ_FLOAT32)) : steps,
                  lz_to(scale, LZ_FLOAT32));
}

/* ONNX divides by the scale, where PyTorch multiplies by its reciprocal, and near a tie they differ. */
static const onnx_value *quantized(onnx_call *c, lz_tensor x, lz_tensor scale, lz_tensor zero_point,
                                   const element_type *type) {
    lz_tensor steps = lz_to(lz_div(x, scale), LZ_FLOAT32);
    if (is_given(zero_point)) steps = lz_add(type->float8 ? steps : lz_round(steps), lz_to(zero_point, LZ_FLOAT32));
    return rounded_to_type(c, steps, type, int_attribute(c, "saturate", 1));
}

static lz_tensor only_element(lz_tensor t) {
    return is_given(t) ? lz_reshape(t, LZ_NO_INTS) : t;
}

lz_tensor requantized(onnx_call *c, lz_tensor x, int index, const onnx_value *like) {
    const onnx_value *zero_point = optional_value(c, index + 1);
    lz_tensor scale = lz_to(only_element(input(c, index)), LZ_FLOAT32);
    return quantized(c, x, scale, only_element(as_tensor(c, zero_point)),
                     element_type_of(zero_point ? zero_point : like))
        ->tensor;
}

lz_tensor spread_over_blocks(onnx_call *c, lz_tensor parameter, int axis, int64_t block, lz_extent length) {
    return lz_narrow(lz_repeat_interleave(parameter, int_number(c, block), axis, LZ_UNSET), axis, 0, length);
}

static bool is_single(onnx_call *c, lz_tensor t) {
    return !rank_of(c, t) || (lz_dim(t) == 1 && has_size(c, t, 0, 1));
}

/* A scale or a zero point for all of `x`, for each index of the axis or for each block, so that it broadcasts. */
static lz_tensor parameter_for(onnx_call *c, lz_tensor x, int index) {
    lz_tensor parameter = optional_input(c, index);
    if (!is_given(parameter) || is_single(c, parameter)) return only_element(parameter);
    int axis = axis_within(c, int_attribute(c, "axis", 1), rank_of(c, x));
    if (!int_attribute(c, "block_size", 0)) return with_trailing_axes(parameter, lz_dim(x) - 1 - axis);
    return spread_over_blocks(c, parameter, axis, count_attribute(c, "block_size", 0), size_along(x, axis));
}

static lz_tensor quantize_linear(onnx_call *c) {
    const onnx_value *zero_point = optional_value(c, 2);
    const element_type *type =
        zero_point ? element_type_of(zero_point) : type_attribute(c, "output_dtype", element_type_numbered(ONNX_UINT8));
    lz_dtype precision = type_attribute(c, "precision", element_type_of(input_value(c, 1)))->dtype;
    lz_tensor x = lz_to(input(c, 0), precision);
    return give_value(c, 0, quantized(c, x, lz_to(parameter_for(c, x, 1), precision), parameter_for(c, x, 2), type));
}

static lz_tensor dequantize_linear(onnx_call *c) {
    lz_tensor q = input(c, 0), scale = parameter_for(c, q, 1);
    lz_tensor zero_point = is_surely_zero(c, optional_value(c, 2)) ? LZ_NONE : parameter_for(c, q, 2);
    lz_dtype dtype = type_attribute(c, "output_dtype", element_type_of(input_value(c, 1)))->dtype;
    onnx_value *v = tensor_value(c, lz_to(dequantized(c, q, scale, zero_point), dtype));
    affine_integers *origin = CALL_NEW(c, affine_integers, 1);
    *origin = (affine_integers){input_value(c, 0), input_value(c, 1), is_given(zero_point) ? input_value(c, 2) : NULL,
                                WHOLE_TENSOR};
    if (lz_dim(scale)) origin->axis = int_attribute(c, "block_size", 0) ? IN_BLOCKS : lz_dim(q) - lz_dim(scale);
    v->quantized = origin;
    return give_value(c, 0, v);
}

static const char *output_type_lacks(onnx_call *c) {
    int64_t code = int_attribute(c, "output_dtype", 0);
    return code && element_type_numbered(code)->dtype == LZ_INFER ? element_type_numbered(code)->name : NULL;
}

dynamic_integers quantized_dynamically(onnx_call *c, lz_tensor x) {
    const element_type *bytes = element_type_numbered(ONNX_UINT8);
    lz_tensor zero = int_number(c, 0), low = lz_clamp(lz_amin(x, LZ_NO_INTS, false), LZ_NONE, zero);
    lz_tensor range = lz_sub(lz_clamp(lz_amax(x, LZ_NO_INTS, false), zero, LZ_NONE), low);
    lz_tensor scale = lz_where(lz_eq(range, zero), int_number(c, 1), lz_div(range, int_number(c, UINT8_MAX)));
    lz_tensor zero_point = rounded_to_type(c, lz_div(lz_neg(low), scale), bytes, true)->tensor;
    return (dynamic_integers){quantized(c, x, scale, zero_point, bytes)->tensor, scale, zero_point};
}

static lz_tensor dynamic_quantize_linear(onnx_call *c) {
    dynamic_integers q = quantized_dynamically(c, input(c, 0));
    give_tensor(c, 1, q.scale);
    give_tensor(c, 2, q.zero_point);
    return q.integers;
}

/* ---- Plain operators between quantized values, each of which is three inputs ---- */

static lz_tensor real_input_at(onnx_call *c, int index) {
    return dequantized(c, input(c, index), only_element(input(c, index + 1)),
                       only_element(optional_input(c, index + 2)));
}

static lz_tensor linear_add(onnx_call *c) {
    return requantized(c, lz_add(real_input_at(c, 0), real_input_at(c, 3)), 6, input_value(c, 0));
}

static lz_tensor linear_mul(onnx_call *c) {
    return requantized(c, lz_mul(real_input_at(c, 0), real_input_at(c, 3)), 6, input_value(c, 0));
}

static lz_tensor linear_where(onnx_call *c) {
    return requantized(c, lz_where(input(c, 0), real_input_at(c, 1), real_input_at(c, 4)), 7, input_value(c, 1));
}

static lz_tensor linear_concat(onnx_call *c) {
    int count = (c->node->input_count - 2) / 3;
    EXPECT(c, count > 0, "it has nothing to join");
    lz_tensor *parts = CALL_NEW(c, lz_tensor, count);
    for (int i = 0; i < count; i++) parts[i] = real_input_at(c, 2 + 3 * i);
    return requantized(c, lz_cat(parts, count, required_attribute(c, "axis")->integer), 0, input_value(c, 2));
}

static lz_tensor unary_result(onnx_call *c, lz_tensor y) {
    return requantized(c, y, 3, input_value(c, 0));
}

static lz_tensor linear_sigmoid(onnx_call *c) {
    return unary_result(c, lz_sigmoid(real_input_at(c, 0)));
}

static lz_tensor linear_leaky_relu(onnx_call *c) {
    return unary_result(c, lz_leaky_relu(real_input_at(c, 0), real_attribute(c, "alpha", 0.01f)));
}

static lz_tensor linear_softmax(onnx_call *c) {
    lz_tensor x = real_input_at(c, 0);
    int64_t axis = int_attribute(c, "axis", -1);
    if (int_attribute(c, "opset", 13) >= 13) return unary_result(c, lz_softmax(x, axis));
    return unary_result(
        c, lz_reshape(lz_softmax(lz_flatten(x, axis, -1), -1), (lz_extents){extents_of_tensor(c, x), lz_dim(x)}));
}

static lz_tensor linear_pool(onnx_call *c) {
    lz_ints channels = LZ_INTS(int_attribute(c, "channels_last", 0) ? -1 : 1);
    lz_tensor x = lz_movedim(real_input_at(c, 0), channels, LZ_INTS(1));
    lz_tensor y = attribute_named(c, "kernel_shape") ? average_pooled(c, x) : lz_mean(x, spatial_axes(c, x), true);
    return unary_result(c, lz_movedim(y, LZ_INTS(1), channels));
}

const onnx_operator quantization_operators[] = {
    {"QuantizeLinear", quantize_linear, .lacks = output_type_lacks},
    {"DequantizeLinear", dequantize_linear},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {MICROSOFT("QuantizeLinear"), quantize_linear},
    {MICROSOFT("DequantizeLinear"), dequantize_linear},
    {MICROSOFT("QLinearAdd"), linear_add},
    {MICROSOFT("QLinearMul"), linear_mul},
    {MICROSOFT("QLinearWhere"), linear_where},
    {MICROSOFT("QLinearConcat"), linear_concat},
    {MICROSOFT("QLinearSigmoid"), linear_sigmoid},
    {MICROSOFT("QLinearLeakyRelu"), linear_leaky_relu},
    {MICROSOFT("QLinearSoftmax"), linear_softmax},
    {MICROSOFT("QLinearAveragePool"), linear_pool},
    {MICROSOFT("QLinearGlobalAveragePool"), linear_pool},
    {0},
};
