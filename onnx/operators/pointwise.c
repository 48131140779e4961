/* Arithmetic, comparisons and activations. */
#include <float.h>

#include "onnx/operators/idioms.h"
#include "onnx/operators/pointwise.h"
#include "onnx/operators/tables.h"

static lz_tensor identity(onnx_call *c) {
    return give_value(c, 0, optional_value(c, 0));
}

/* ---- Arithmetic ---- */

static lz_tensor divide(lz_tensor a, lz_tensor b) {
    return !lz_check(a) && kind_of(lz_dtype_of(a)) == KIND_INTEGER ? lz_trunc_divide(a, b) : lz_div(a, b);
}

/* The exponent may have another type, and the result has that of the base. */
static lz_tensor power(onnx_call *c) {
    const onnx_value *base = input_value(c, 0), *exponent = input_value(c, 1);
    bool is_number = is_listed(exponent) && exponent->count == 1 && exponent->rank <= value_rank(c, base);
    lz_tensor e = is_number ? number_of_item(c, exponent->items[0], exponent->dtype) : input(c, 1);
    return lz_to(lz_pow(input(c, 0), e), base->dtype);
}

static lz_tensor modulo(onnx_call *c) {
    bool truncates = int_attribute(c, "fmod", 0);
    const onnx_value *operands[] = {input_value(c, 0), input_value(c, 1)};
    const onnx_value *list = truncates ? NULL : compute_list(c, ITEMS_MOD, operands, 2);
    return list ? give_value(c, 0, list) : (truncates ? lz_fmod : lz_remainder)(input(c, 0), input(c, 1));
}

static lz_tensor mean(onnx_call *c) {
    lz_tensor total = input(c, 0);
    for (int i = 1; i < c->node->input_count; i++) total = lz_add(total, input(c, i));
    return lz_div(total, int_number(c, c->node->input_count));
}

static lz_tensor bit_shift(onnx_call *c) {
    bool is_left = CHOICE(c, "direction", 0, "RIGHT", "LEFT");
    return (is_left ? lz_bitwise_left_shift : lz_bitwise_right_shift)(input(c, 0), input(c, 1));
}

static lz_tensor where(onnx_call *c) {
    return lz_where(input(c, 0), input(c, 1), input(c, 2));
}

static lz_tensor clip_bound(onnx_call *c, int index, const char *name) {
    const onnx_value *v = optional_value(c, index);
    if (is_listed(v) && v->count == 1) return number_of_item(c, v->items[0], v->dtype);
    return attribute_named(c, name) ? real_number(c, real_attribute(c, name, 0)) : as_tensor(c, v);
}

static lz_tensor clip(onnx_call *c) {
    lz_tensor x = input(c, 0), low = clip_bound(c, 1, "min"), high = clip_bound(c, 2, "max");
    return is_given(low) || is_given(high) ? lz_clamp(x, low, high) : x;
}

static lz_tensor is_infinite(onnx_call *c) {
    bool wants_positive = int_attribute(c, "detect_positive", 1),
         wants_negative = int_attribute(c, "detect_negative", 1);
    lz_tensor x = input(c, 0);
    if (wants_positive != wants_negative) return wants_positive ? lz_isposinf(x) : lz_isneginf(x);
    return wants_positive ? lz_isinf(x) : lz_zeros_like(x, LZ_BOOL, LZ_PRESERVE_FORMAT);
}

/* ---- Activations. Each has the same two parameters, since recurrent and fused operators choose one by name. ---- */

static lz_tensor above(lz_tensor x, double bound, lz_tensor then, lz_tensor otherwise) {
    return lz_where(lz_gt(x, lz_float(x.context, bound)), then, otherwise);
}

static lz_tensor clamped(lz_tensor x, double low, double high) {
    return lz_clamp(x, lz_float(x.context, low), lz_float(x.context, high));
}

static lz_tensor elu(lz_tensor x, double alpha, double beta) {
    (void)beta;
    return lz_elu(x, alpha);
}

static lz_tensor selu(lz_tensor x, double alpha, double gamma) {
    return lz_mul_scalar(lz_elu(x, alpha), gamma);
}

static lz_tensor celu(lz_tensor x, double alpha, double beta) {
    (void)beta;
    return lz_celu(x, alpha);
}

static lz_tensor affine(lz_tensor x, double alpha, double beta) {
    return lz_add_scalar(lz_mul_scalar(x, alpha), beta);
}

static lz_tensor hard_sigmoid(lz_tensor x, double alpha, double beta) {
    return clamped(affine(x, alpha, beta), 0, 1);
}

static lz_tensor leaky_relu(lz_tensor x, double alpha, double beta) {
    (void)beta;
    return lz_leaky_relu(x, alpha);
}

static lz_tensor thresholded_relu(lz_tensor x, double alpha, double beta) {
    (void)beta;
    return above(x, alpha, x, lz_int(x.context, 0));
}

static lz_tensor scaled_tanh(lz_tensor x, double alpha, double beta) {
    return lz_mul_scalar(lz_tanh(lz_mul_scalar(x, beta)), alpha);
}

static lz_tensor swish(lz_tensor x, double alpha, double beta) {
    (void)beta;
    return alpha == 1 ? lz_silu(x) : lz_mul(x, lz_sigmoid(lz_mul_scalar(x, alpha)));
}

static const activation activations[] = {
    {"Relu", .plain = lz_relu},
    {"Tanh", .plain = lz_tanh},
    {"Sigmoid", .plain = lz_sigmoid},
    {"Softsign", .plain = lz_softsign},
    {"Softplus", .plain = lz_softplus},
    {"HardSwish", .plain = lz_hardswish},
    {"Elu", elu, 1, 1},
    {"Celu", celu, 1, 1},
    {"Selu", selu, 2, 1.67326319217681884765625, 1.05070102214813232421875},
    {"LeakyRelu", leaky_relu, 1, 0.01f},
    {"ThresholdedRelu", thresholded_relu, 1, 1},
    {"HardSigmoid", hard_sigmoid, 2, 0.2f, 0.5},
    {"Swish", swish, 1, 1},
    {"Affine", affine, 2, 1, 0},
    {"ScaledTanh", scaled_tanh, 2, 1, 1},
    {"Clip", clamped, 2, -FLT_MAX, FLT_MAX},
};

activation activation_named(onnx_call *c, const char *name) {
    for (int i = 0; i < COUNT_OF(activations); i++)
        if (!strcasecmp(activations[i].name, name)) return activations[i];
    refuse_call(c, "there is no activation '%.60s'", name);
}

lz_tensor activated(activation a, lz_tensor x) {
    return a.plain ? a.plain(x) : a.apply(x, a.alpha, a.beta);
}

/* Selu calls its second parameter gamma. */
static lz_tensor activation_of_node(onnx_call *c) {
    activation a = activation_named(c, c->node->type);
    a.alpha = real_attribute(c, "alpha", a.alpha);
    a.beta = real_attribute(c, "beta", real_attribute(c, "gamma", a.beta));
    return activated(a, input(c, 0));
}

static lz_tensor prelu(onnx_call *c) {
    lz_tensor x = input(c, 0);
    return above(x, 0, x, lz_mul(x, input(c, 1)));
}

static lz_tensor shrink(onnx_call *c) {
    lz_tensor x = input(c, 0);
    double bias = real_attribute(c, "bias", 0), bound = real_attribute(c, "lambd", 0.5);
    lz_tensor below = above(lz_mul_scalar(x, -1), bound, lz_add_scalar(x, bias), int_number(c, 0));
    return above(x, bound, lz_add_scalar(x, -bias), below);
}

static lz_tensor gelu(onnx_call *c) {
    return (CHOICE(c, "approximate", 0, "none", "tanh") ? lz_gelu_tanh : lz_gelu)(input(c, 0));
}

static lz_tensor geglu(onnx_call *c) {
    return lz_mul(gelu(c), input(c, 1));
}

static lz_tensor swiglu(onnx_call *c) {
    return lz_mul(swish(input(c, 0), real_attribute(c, "alpha", 1), 0), input(c, 1));
}

static lz_tensor bias_gelu(onnx_call *c) {
    return lz_gelu(lz_add(input(c, 0), input(c, 1)));
}

static lz_tensor fast_gelu(onnx_call *c) {
    return lz_gelu_tanh(plus_optional(input(c, 0), optional_input(c, 1)));
}

static lz_tensor quick_gelu(onnx_call *c) {
    return swish(input(c, 0), real_attribute(c, "alpha", 1.702f), 0);
}

static lz_tensor bias_split_gelu(onnx_call *c) {
    lz_tensor halves = lz_unflatten(lz_add(input(c, 0), input(c, 1)), -1, LZ_INTS(2, -1));
    return lz_mul(lz_select(halves, -2, 0), lz_gelu(lz_select(halves, -2, 1)));
}

const onnx_operator pointwise_operators[] = {
    {"Identity", identity},
    {"Abs", .unary = lz_abs, .rule = ITEMS_ABS},
    {"Neg", .unary = lz_neg, .rule = ITEMS_NEG},
    {"Not", .unary = lz_logical_not, .rule = ITEMS_NOT},
    {"Floor", .unary = lz_floor, .rule = ITEMS_FLOOR},
    {"Ceil", .unary = lz_ceil, .rule = ITEMS_CEIL},
    {"Sqrt", .unary = lz_sqrt, .rule = ITEMS_SQRT, .follows = follow_sqrt},
    {"Reciprocal", .unary = lz_reciprocal, .rule = ITEMS_RECIPROCAL},
    {"Round", .unary = lz_round},
    {"Sign", .unary = lz_sign},
    {"BitwiseNot", .unary = lz_bitwise_not},
    {"Exp", .unary = lz_exp},
    {"Expm1", .unary = lz_expm1},
    {"Log", .unary = lz_log},
    {"Log1p", .unary = lz_log1p},
    {"Sin", .unary = lz_sin},
    {"Cos", .unary = lz_cos},
    {"Tan", .unary = lz_tan},
    {"Asin", .unary = lz_asin},
    {"Acos", .unary = lz_acos},
    {"Atan", .unary = lz_atan},
    {"Sinh", .unary = lz_sinh},
    {"Cosh", .unary = lz_cosh},
    {"Tanh", .unary = lz_tanh},
    {"Asinh", .unary = lz_asinh},
    {"Acosh", .unary = lz_acosh},
    {"Atanh", .unary = lz_atanh},
    {"Erf", .unary = lz_erf, .is_widened = true, .follows = follow_erf},
    {"IsNaN", .unary = lz_isnan, .follows = follow_is_nan},
    {"IsInf", is_infinite},

    {"Add", .binary = lz_add, .rule = ITEMS_ADD, .follows = follow_add},
    {"Sum", .binary = lz_add, .rule = ITEMS_ADD},
    {"Sub", .binary = lz_sub, .rule = ITEMS_SUB},
    {"Mul", .binary = lz_mul, .rule = ITEMS_MUL, .follows = follow_mul},
    {"Div", .binary = divide, .rule = ITEMS_DIV, .follows = follow_div},
    {"Min", .binary = lz_minimum, .rule = ITEMS_MIN},
    {"Max", .binary = lz_maximum, .rule = ITEMS_MAX},
    {"And", .binary = lz_logical_and, .rule = ITEMS_AND},
    {"Or", .binary = lz_logical_or, .rule = ITEMS_OR},
    {"Xor", .binary = lz_logical_xor},
    {"BitwiseAnd", .binary = lz_bitwise_and},
    {"BitwiseOr", .binary = lz_bitwise_or},
    {"BitwiseXor", .binary = lz_bitwise_xor},
    {"Equal", .binary = lz_eq, .rule = ITEMS_EQ},
    {"Less", .binary = lz_lt, .rule = ITEMS_LT},
    {"LessOrEqual", .binary = lz_le, .rule = ITEMS_LE},
    {"Greater", .binary = lz_gt, .rule = ITEMS_GT},
    {"GreaterOrEqual", .binary = lz_ge, .rule = ITEMS_GE},
    {"Pow", power},
    {"Mod", modulo},
    {"Mean", mean, .is_widened = true},
    {"BitShift", bit_shift},
    {"Where", where, .rule = ITEMS_WHERE, .follows = follow_where},
    {"Clip", clip},

    {"Relu", .unary = lz_relu},
    {"Sigmoid", .unary = lz_sigmoid},
    {"Softplus", .unary = lz_softplus},
    {"Softsign", .unary = lz_softsign, .is_widened = true},
    {"HardSwish", .unary = lz_hardswish, .is_widened = true},
    {"Mish", .unary = lz_mish, .is_widened = true},
    {"Elu", activation_of_node, .is_widened = true},
    {"Celu", activation_of_node, .is_widened = true},
    {"Selu", activation_of_node, .is_widened = true},
    {"LeakyRelu", activation_of_node},
    {"ThresholdedRelu", activation_of_node},
    {"HardSigmoid", activation_of_node, .is_widened = true},
    {"Swish", activation_of_node, .is_widened = true},
    {"PRelu", prelu},
    {"Shrink", shrink, .is_widened = true},
    {"Gelu", gelu},
    {"GeGLU", geglu, .is_widened = true},
    {"SwiGLU", swiglu, .is_widened = true},
    {MICROSOFT("Gelu"), gelu},
    {MICROSOFT("BiasGelu"), bias_gelu, .is_widened = true},
    {MICROSOFT("FastGelu"), fast_gelu, .is_widened = true},
    {MICROSOFT("QuickGelu"), quick_gelu, .is_widened = true},
    {MICROSOFT("BiasSplitGelu"), bias_split_gelu, .is_widened = true},
    {MICROSOFT("BiasAdd"), .binary = lz_add},
    {0},
};
