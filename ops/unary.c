/* Pointwise ops of one tensor. */
#include "ops/pointwise.h"

static lz_tensor unary_result(const tensor *t, const char *name, node *value) {
    axis_order order;
    result_options options = {pointwise_order(&t, 1, t->view.rank, order), NULL, t->is_nested, t->is_number};
    return op_result(t->context, name, value, &options);
}

lz_tensor unary_op(lz_tensor handle, const unary_rule *rule) {
    const tensor *t = op_argument(handle);
    if (!t || !check_kinds(builder_of(t), t->dtype, rule->kinds)) return op_failed(handle.context, rule->name);
    builder *b = builder_of(t);
    node *x = tensor_read(t);
    if (rule->gives_float && kind_of(t->dtype) < KIND_FLOAT) x = ir_cast(b, x, t->is_number ? LZ_FLOAT64 : LZ_FLOAT32);
    if (x && t->is_number) x = ir_cast(b, x, precise_dtype(t->context, NULL, x->dtype));
    if (!x || !rule->formula) return unary_result(t, rule->name, ir_unary(b, rule->op, x));
    node *value = rule->formula(b, widen(b, x));
    if (value && is_half(t->dtype) && value->dtype == LZ_FLOAT32) value = ir_cast(b, value, t->dtype);
    return unary_result(t, rule->name, value);
}

static node *sign_of(builder *b, node *x) {
    return x && x->dtype == LZ_BOOL ? x : signum(b, x);
}

static node *square_of(builder *b, node *x) {
    if (x && x->dtype == LZ_BOOL) x = ir_cast(b, x, LZ_INT64);
    return product(b, x, x);
}

static node *exp2_of(builder *b, node *x) {
    if (!x || kind_of(x->dtype) != KIND_COMPLEX) return ir_unary(b, OP_EXP2, x);
    /* A complex product would make NaN of an infinite part. */
    node *real = with_constant(b, OP_MUL, ir_unary(b, OP_REAL, x), M_LN2);
    return ir_unary(b, OP_EXP,
                    ir_binary(b, OP_COMPLEX, real, with_constant(b, OP_MUL, ir_unary(b, OP_IMAG, x), M_LN2)));
}

static node *logarithm(builder *b, node *x, ir_op op, double log_of_base) {
    if (!x || kind_of(x->dtype) != KIND_COMPLEX) return ir_unary(b, op, x);
    node *natural = ir_unary(b, OP_LOG, x);
    return ir_binary(b, OP_COMPLEX, with_constant(b, OP_DIV, ir_unary(b, OP_REAL, natural), log_of_base),
                     with_constant(b, OP_DIV, ir_unary(b, OP_IMAG, natural), log_of_base));
}

static node *log2_of(builder *b, node *x) {
    return logarithm(b, x, OP_LOG2, M_LN2);
}

static node *log10_of(builder *b, node *x) {
    return logarithm(b, x, OP_LOG10, M_LN10);
}

static node *one_less(builder *b, node *x) {
    return minus(b, ir_constant_like(b, x, 1), x);
}

static node *sigmoid_of(builder *b, node *x) {
    node *negated = ir_unary(b, OP_NEG, x);
    if (!is_differentiated(b, x)) return reciprocal(b, with_constant(b, OP_ADD, ir_unary(b, OP_EXP, negated), 1));
    /* An exp that overflows would make the second derivative NaN. */
    node *is_negative = with_constant(b, OP_LT, x, 0);
    node *decay = ir_unary(b, OP_EXP, ir_where(b, is_negative, x, negated));
    node *value =
        ratio(b, ir_where(b, is_negative, decay, ir_constant_like(b, x, 1)), with_constant(b, OP_ADD, decay, 1));
    return with_slope(b, value, x, product(b, value, one_less(b, value)));
}

static node *silu_of(builder *b, node *x) {
    node *gate = sigmoid_of(b, x), *value = product(b, x, gate);
    if (!is_differentiated(b, x)) return value;
    return with_slope(b, value, x, product(b, gate, with_constant(b, OP_ADD, product(b, x, one_less(b, gate)), 1)));
}

static node *gelu_tanh_of(builder *b, node *x) {
    const double bend = 0.044715, steepness = M_2_SQRTPI * M_SQRT1_2;
    node *square = product(b, x, x), *cubic = plus(b, x, with_constant(b, OP_MUL, product(b, square, x), bend));
    node *curve = ir_unary(b, OP_TANH, with_constant(b, OP_MUL, cubic, steepness));
    node *half = with_constant(b, OP_MUL, x, 0.5), *raised = with_constant(b, OP_ADD, curve, 1);
    node *value = product(b, half, raised);
    if (!is_differentiated(b, x)) return value;
    node *inner_slope = with_constant(b, OP_ADD, with_constant(b, OP_MUL, square, 3 * bend * steepness), steepness);
    node *curve_slope = product(b, one_less(b, product(b, curve, curve)), inner_slope);
    return with_slope(b, value, x, plus(b, with_constant(b, OP_MUL, raised, 0.5), product(b, half, curve_slope)));
}

static node *softplus_of(builder *b, node *x) {
    node *is_linear = below(b, ir_constant_like(b, x, 20), x);
    return ir_where(b, is_linear, x, ir_unary(b, OP_LOG1P, ir_unary(b, OP_EXP, replaced(b, x, is_linear, 0))));
}

static node *isnan_of(builder *b, node *x) {
    return differs(b, x, x);
}

static node *has_infinite_magnitude(builder *b, node *x) {
    return with_constant(b, OP_EQ, ir_unary(b, OP_ABS, x), INFINITY);
}

static node *isinf_of(builder *b, node *x) {
    if (!x || kind_of(x->dtype) < KIND_FLOAT) return isnan_of(b, x);
    if (kind_of(x->dtype) == KIND_FLOAT) return has_infinite_magnitude(b, x);
    return either(b, has_infinite_magnitude(b, ir_unary(b, OP_REAL, x)),
                  has_infinite_magnitude(b, ir_unary(b, OP_IMAG, x)));
}

static node *isfinite_of(builder *b, node *x) {
    return ir_unary(b, OP_NOT, either(b, isnan_of(b, x), isinf_of(b, x)));
}

static node *logical_not_of(builder *b, node *x) {
    return ir_unary(b, OP_NOT, is_nonzero(b, x));
}

UNARY(neg, ON_NUMBER, .op = OP_NEG)
UNARY(abs, ON_NUMBER, .op = OP_ABS)
UNARY(bitwise_not, ON_BITS, .op = OP_NOT)
UNARY(sqrt, ON_ANY, true, OP_SQRT)
UNARY(rsqrt, ON_ANY, true, OP_RSQRT)
UNARY(exp, ON_ANY, true, OP_EXP)
UNARY(expm1, ON_ANY, true, OP_EXPM1)
UNARY(log, ON_ANY, true, OP_LOG)
UNARY(log1p, ON_ANY, true, OP_LOG1P)
UNARY(sin, ON_ANY, true, OP_SIN)
UNARY(cos, ON_ANY, true, OP_COS)
UNARY(tan, ON_ANY, true, OP_TAN)
UNARY(asin, ON_ANY, true, OP_ASIN)
UNARY(acos, ON_ANY, true, OP_ACOS)
UNARY(atan, ON_ANY, true, OP_ATAN)
UNARY(sinh, ON_ANY, true, OP_SINH)
UNARY(cosh, ON_ANY, true, OP_COSH)
UNARY(tanh, ON_ANY, true, OP_TANH)
UNARY(erf, ON_ORDERED, true, OP_ERF)
UNARY(reciprocal, ON_ANY, true, .formula = reciprocal)
UNARY(exp2, ON_ANY, true, .formula = exp2_of)
UNARY(log2, ON_ANY, true, .formula = log2_of)
UNARY(log10, ON_ANY, true, .formula = log10_of)
UNARY(sigmoid, ON_ANY, true, .formula = sigmoid_of)
UNARY(sign, ON_ORDERED, .formula = sign_of)
UNARY(square, ON_ANY, .formula = square_of)
UNARY(relu, ON_REAL, .formula = relu_of)
UNARY(gelu, ON_FLOAT, .formula = gelu_of)
UNARY(gelu_tanh, ON_FLOAT, .formula = gelu_tanh_of)
UNARY(silu, ON_INEXACT, .formula = silu_of)
UNARY(softplus, ON_FLOAT, .formula = softplus_of)
UNARY(isnan, ON_ANY, .formula = isnan_of)
UNARY(isinf, ON_ANY, .formula = isinf_of)
UNARY(isfinite, ON_ANY, .formula = isfinite_of)
UNARY(logical_not, ON_ANY, .formula = logical_not_of)

static lz_tensor rounded(lz_tensor t, const char *name, ir_op op) {
    const tensor *x = op_argument(t);
    if (!x) return op_failed(t.context, name);
    return unary_op(t, &(unary_rule){name, ON_REAL, .op = kind_of(x->dtype) == KIND_FLOAT ? op : OP_COPY});
}

lz_tensor lz_floor(lz_tensor t) {
    return rounded(t, "floor", OP_FLOOR);
}

lz_tensor lz_ceil(lz_tensor t) {
    return rounded(t, "ceil", OP_CEIL);
}

lz_tensor lz_round(lz_tensor t) {
    return rounded(t, "round", OP_ROUND);
}

lz_tensor lz_trunc(lz_tensor t) {
    return rounded(t, "trunc", OP_TRUNC);
}

lz_tensor lz_leaky_relu(lz_tensor handle, double negative_slope) {
    const tensor *t = op_argument(handle);
    if (!t || !check_kinds(builder_of(t), t->dtype, ON_FLOAT)) return op_failed(handle.context, "leaky_relu");
    builder *b = builder_of(t);
    node *x = widen(b, tensor_read(t));
    node *leaked = product(b, x, real_like(b, x, negative_slope));
    node *value = ir_where(b, below(b, ir_constant_like(b, x, 0), x), x, leaked);
    return unary_result(t, "leaky_relu", ir_cast(b, value, t->dtype));
}
