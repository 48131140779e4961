/* Pointwise ops of two or three tensors. */
#include "ops/pointwise.h"
#include "support/float_state.h"

static lz_dtype operand_dtype(const binary_rule *rule, const tensor *const *operands) {
    if (rule->flags & TAKES_TRUTH) return LZ_BOOL;
    lz_dtype dtype = result_dtype(operands, 2);
    if (rule->flags & GIVES_FLOAT && kind_of(dtype) < KIND_FLOAT) dtype = LZ_FLOAT32;
    if (!operands[0]->is_number || !operands[1]->is_number || dtype == LZ_BOOL) return dtype;
    if (kind_of(dtype) == KIND_INTEGER && (operands[0]->dtype == LZ_UINT64 || operands[1]->dtype == LZ_UINT64))
        return promote_dtypes(builder_of(operands[0]), operands[0]->dtype, operands[1]->dtype);
    return precise_dtype(operands[0]->context, NULL, number_dtype(kind_of(dtype)));
}

/* Whether `x` alone decides the result: it is a row-major float tensor, and `y` is a real number or has its
 * dtype and its last sizes. */
static inline bool leads(const tensor *x, const tensor *y) {
    int lead = x->view.rank - y->view.rank;
    if ((x->dtype != LZ_FLOAT32 && x->dtype != LZ_FLOAT64) || x->is_number || x->is_nested || y->is_nested ||
        lead < 0 ||
        (x->dtype != y->dtype && (!y->is_number || y->dtype == LZ_BOOL || kind_of(y->dtype) == KIND_COMPLEX)))
        return false;
    int64_t outer = INT64_MAX;
    for (int i = 0; i < x->view.rank; outer = constant_of(x->view.strides[i++]))
        if (!is_constant_in(x->view.strides[i], 1, outer - 1) ||
            (i >= lead && !extent_is(x->view.sizes[i], y->view.sizes[i - lead])))
            return false;
    return true;
}

static inline node *read_as_leader(const tensor *t, const tensor *leader) {
    bool is_alike = t->view.rank == leader->view.rank && !t->is_number;
    return is_alike ? tensor_read(t) : tensor_read_as(t, leader->dtype, leader->view.rank, leader->view.sizes);
}

/* Only its own elements are looked at, before it is broadcast. */
static node *checked_divisor(const tensor *y, lz_dtype dtype, outline shape) {
    builder *b = builder_of(y);
    number known;
    if (tensor_known_number(y, &known)) {
        if (wraps_to_zero(known, dtype))
            return NO_NODE(fail(b->failure, LZ_ERROR_DIVISION, "integer division by zero"));
        return read_expanded(y, dtype, shape);
    }
    return expanded(b, nonzero_divisor(b, read_expanded(y, dtype, tensor_outline(y))), shape);
}

static node *binary_value(const binary_rule *rule, const tensor *const *operands) {
    const tensor *x = operands[0], *y = operands[1];
    builder *b = builder_of(x);
    node *of_sizes = rule->flags & FLOORS ? floored_sizes(x, y, rule->flags & GIVES_REMAINDER) : NULL;
    if (of_sizes) return of_sizes;
    lz_dtype dtype = operand_dtype(rule, operands);
    extents shape;
    if (rule->flags & REFUSES_BOOL && (x->dtype == LZ_BOOL || y->dtype == LZ_BOOL)) dtype = LZ_BOOL;
    if (!check_kinds(b, dtype, rule->kinds) || !broadcast_shape(b, operands, 2, &shape)) return NULL;
    if (!(rule->flags & WRAPS) && !check_unsigned_operands(operands, 2, dtype)) return NULL;
    bool widens =
        is_half(dtype) && (rule->flags & WIDENS || (rule->flags & WIDENS_SCALAR && (!x->view.rank || !y->view.rank)));
    bool checks_divisor =
        rule->flags & DIVIDES && kind_of(dtype) == KIND_INTEGER && !shape_is_empty(shape.rank, shape.sizes);
    node *values[2];
    for (int i = 0; i < 2; i++) {
        bool is_exact = widens && rule->flags & KEEPS_SCALAR && !operands[i]->view.rank;
        values[i] = i && checks_divisor
                        ? checked_divisor(y, dtype, extents_outline(&shape))
                        : read_expanded(operands[i], is_exact ? LZ_FLOAT32 : dtype, extents_outline(&shape));
        if (widens) values[i] = widen(b, values[i]);
        if (!values[i]) return NULL;
    }
    int first = (rule->flags & SWAPS_OPERANDS) != 0;
    node *value =
        rule->formula ? rule->formula(b, values[0], values[1]) : ir_binary(b, rule->op, values[first], values[!first]);
    return widens ? ir_cast(b, value, dtype) : value;
}

__attribute__((noinline)) static lz_tensor binary_in_general(const tensor *x, const tensor *y,
                                                             const binary_rule *rule) {
    const tensor *operands[] = {x, y};
    return pointwise_result(rule->name, binary_value(rule, operands), operands, 2, x->is_number && y->is_number);
}

static inline __attribute__((always_inline)) lz_tensor binary(lz_tensor left, lz_tensor right,
                                                              const binary_rule *rule) {
    lz_context *ctx = left.context ? left.context : right.context;
    const tensor *x = ctx ? op_argument_in(ctx, left) : NULL, *y = x ? op_argument_in(ctx, right) : NULL;
    if (UNLIKELY(!y)) return op_failed(ctx, rule->name);
    if (LIKELY(!rule->formula && rule->kinds & ON_FLOAT && !(rule->flags & (TAKES_TRUTH | SWAPS_OPERANDS)))) {
        const tensor *leader = x->is_number ? y : x;
        if (LIKELY(leads(leader, x->is_number ? x : y))) {
            node *value = ir_binary(builder_of(x), rule->op, read_as_leader(x, leader), read_as_leader(y, leader));
            return op_result(ctx, rule->name, value, NULL);
        }
    }
    return binary_in_general(x, y, rule);
}

lz_tensor binary_op(lz_tensor left, lz_tensor right, const binary_rule *rule) {
    return binary(left, right, rule);
}

/* Whether a truncated division, with remainder `rest`, must be moved one step to be a floored one. */
static node *truncated_upwards(builder *b, node *rest, node *divisor) {
    return both(b, is_nonzero(b, rest),
                differs(b, with_constant(b, OP_LT, rest, 0), with_constant(b, OP_LT, divisor, 0)));
}

static node *floor_divide_of(builder *b, node *x, node *y) {
    node *rest = ir_binary(b, OP_REM, x, y), *quotient = ratio(b, x, y);
    node *step = ir_cast(b, truncated_upwards(b, rest, y), x->dtype);
    if (kind_of(x->dtype) == KIND_INTEGER) return minus(b, quotient, step);
    /* floor(x / y) would be one too many where the division rounds up to an integer. */
    node *near = minus(b, ratio(b, minus(b, x, rest), y), step), *whole = ir_unary(b, OP_FLOOR, near);
    whole = plus(b, whole, ir_cast(b, below(b, ir_constant_like(b, x, 0.5), minus(b, near, whole)), x->dtype));
    whole = ir_where(b, with_constant(b, OP_EQ, near, 0), with_constant(b, OP_MUL, quotient, 0), whole);
    return ir_unary(b, OP_STOP_GRADIENT, ir_where(b, with_constant(b, OP_EQ, y, 0), quotient, whole));
}

static node *remainder_of(builder *b, node *x, node *y) {
    node *rest = ir_binary(b, OP_REM, x, y);
    node *value = ir_where(b, truncated_upwards(b, rest, y), plus(b, rest, y), rest);
    if (!is_differentiated(b, y)) return value;
    return ir_binary(b, OP_SURROGATE, value, minus(b, x, ir_binary(b, OP_SLOPED, y, floor_divide_of(b, x, y))));
}

static node *trunc_divide_of(builder *b, node *x, node *y) {
    return kind_of(x->dtype) == KIND_INTEGER ? ratio(b, x, y) : ir_unary(b, OP_TRUNC, ratio(b, x, y));
}

#define BINARY(name, ...) \
    static const binary_rule name##_rule = {#name, __VA_ARGS__}; \
    lz_tensor lz_##name(lz_tensor a, lz_tensor b) { \
        return binary(a, b, &name##_rule); \
    }

BINARY(add, ON_ANY, WRAPS, OP_ADD)
BINARY(sub, ON_NUMBER, WRAPS | REFUSES_BOOL, OP_SUB)
BINARY(mul, ON_ANY, WRAPS | WIDENS_SCALAR | KEEPS_SCALAR, OP_MUL)
BINARY(div, ON_INEXACT, GIVES_FLOAT | WIDENS_SCALAR | KEEPS_SCALAR, OP_DIV)
BINARY(floor_divide, ON_REAL, DIVIDES | WIDENS | KEEPS_SCALAR | FLOORS, .formula = floor_divide_of)
BINARY(trunc_divide, ON_REAL, DIVIDES | WIDENS_SCALAR | KEEPS_SCALAR, .formula = trunc_divide_of)
BINARY(remainder, ON_REAL, DIVIDES | WIDENS | FLOORS | GIVES_REMAINDER, .formula = remainder_of)
BINARY(fmod, ON_REAL, DIVIDES, OP_REM)
BINARY(atan2, ON_FLOAT, GIVES_FLOAT, OP_ATAN2)
BINARY(maximum, ON_ORDERED, 0, OP_MAX)
BINARY(minimum, ON_ORDERED, 0, OP_MIN)
BINARY(eq, ON_ANY, WRAPS, OP_EQ)
BINARY(ne, ON_ANY, WRAPS, OP_NE)
BINARY(lt, ON_ORDERED, 0, OP_LT)
BINARY(le, ON_ORDERED, 0, OP_LE)
BINARY(gt, ON_ORDERED, SWAPS_OPERANDS, OP_LT)
BINARY(ge, ON_ORDERED, SWAPS_OPERANDS, OP_LE)
BINARY(logical_and, ON_ANY, TAKES_TRUTH, OP_AND)
BINARY(logical_or, ON_ANY, TAKES_TRUTH, OP_OR)
BINARY(logical_xor, ON_ANY, TAKES_TRUTH, OP_XOR)
BINARY(bitwise_and, ON_BITS, WRAPS, OP_AND)
BINARY(bitwise_or, ON_BITS, WRAPS, OP_OR)
BINARY(bitwise_xor, ON_BITS, WRAPS, OP_XOR)
BINARY(bitwise_left_shift, ON_INT, 0, OP_SHIFT_LEFT)
BINARY(bitwise_right_shift, ON_INT, 0, OP_SHIFT_RIGHT)

lz_tensor lz_complex(lz_tensor a, lz_tensor b) {
    static const binary_rule rule = {"complex", ON_FLOAT, 0, OP_COMPLEX};
    op_inputs in = INPUTS(2, a, b);
    if (!in.builder || !check_same_dtype(in.at[0], in.at[1]) ||
        !check_kinds(in.builder, in.at[0]->dtype, is_half(in.at[0]->dtype) ? 0 : ON_FLOAT))
        return op_failed(in.context, rule.name);
    return binary(a, b, &rule);
}

/* `x` to an exponent that needs no call of pow, or NULL for any other. */
static node *simple_power(builder *b, node *x, double exponent) {
    if (exponent == 0 || exponent == 1) return exponent ? x : ir_constant_like(b, x, 1);
    if (exponent == 2) return product(b, x, x);
    if (exponent == 3) return product(b, product(b, x, x), x);
    if (exponent == 0.5) return ir_unary(b, OP_SQRT, x);
    if (exponent == -1) return reciprocal(b, x);
    if (exponent != -0.5 && exponent != -2) return NULL;
    node *value = exponent == -2 ? reciprocal(b, product(b, x, x)) : ir_unary(b, OP_RSQRT, x);
    if (!is_differentiated(b, x)) return value;
    node *lower_power = exponent == -2 ? ratio(b, value, x) : with_constant(b, OP_POW, x, -1.5);
    return with_slope(b, value, x, with_constant(b, OP_MUL, lower_power, exponent));
}

lz_tensor lz_pow(lz_tensor base, lz_tensor power) {
    USE_DEFAULT_FLOAT_STATE;
    static const binary_rule rule = {"pow", ON_NUMBER, 0, OP_POW};
    op_inputs in = INPUTS(2, base, power);
    builder *b = in.builder;
    if (!b) return op_failed(in.context, rule.name);
    number exponent;
    if (in.at[0]->is_number && !in.at[1]->is_number) /* PyTorch makes this one row-major */
        return result_like(in.at[1], rule.name, binary_value(&rule, in.at), NULL);
    if (in.at[0]->is_number || !tensor_known_number(in.at[1], &exponent)) return binary(base, power, &rule);
    exponent = number_for(exponent, in.at[1]->dtype, LZ_COMPLEX128);
    lz_dtype dtype = result_dtype(in.at, 2);
    node *value = NULL;
    if (kind_of(dtype) <= KIND_INTEGER && exponent.real < 0)
        (void)BAD_ARGUMENT(b, "integers cannot be raised to a negative integer power");
    else if (exponent.imag == 0)
        value = simple_power(b, widen(b, ir_cast(b, tensor_read(in.at[0]), dtype)), exponent.real);
    value = value ? ir_cast(b, value, dtype) : binary_value(&rule, in.at);
    return pointwise_result(rule.name, value, in.at, 2, false);
}

static lz_tensor binary_in_place(lz_tensor t, lz_tensor other, const char *name, const binary_rule *rule) {
    op_inputs in = INPUTS(2, t, other);
    return in.builder ? write_result(t, name, binary_value(rule, in.at)) : op_write_failed(in.context, name);
}

lz_tensor lz_add_(lz_tensor t, lz_tensor other) {
    return binary_in_place(t, other, "add_", &add_rule);
}

lz_tensor lz_sub_(lz_tensor t, lz_tensor other) {
    return binary_in_place(t, other, "sub_", &sub_rule);
}

lz_tensor lz_mul_(lz_tensor t, lz_tensor other) {
    return binary_in_place(t, other, "mul_", &mul_rule);
}

lz_tensor lz_div_(lz_tensor t, lz_tensor other) {
    return binary_in_place(t, other, "div_", &div_rule);
}

static lz_tensor with_number(lz_tensor t, double value, const binary_rule *rule) {
    if (!t.context) return op_failed(NULL, rule->name);
    lz_scope scope = lz_scope_begin(t.context);
    return lz_scope_return(scope, binary(t, lz_float(t.context, value), rule));
}

lz_tensor lz_add_scalar(lz_tensor t, double value) {
    return with_number(t, value, &add_rule);
}

lz_tensor lz_mul_scalar(lz_tensor t, double value) {
    return with_number(t, value, &mul_rule);
}

lz_tensor lz_where(lz_tensor condition, lz_tensor if_true, lz_tensor if_false) {
    op_inputs in = INPUTS(3, condition, if_true, if_false);
    builder *b = in.builder;
    extents shape;
    if (!b || !broadcast_shape(b, in.at, 3, &shape) || !check_mask(in.at[0])) return op_failed(in.context, "where");
    lz_dtype dtype = result_dtype(in.at + 1, 2);
    if (!check_unsigned_operands(in.at + 1, 2, dtype)) return op_failed(in.context, "where");
    node *values[3];
    for (int i = 0; i < 3; i++) values[i] = read_expanded(in.at[i], i ? dtype : LZ_BOOL, extents_outline(&shape));
    return pointwise_result("where", ir_where(b, values[0], values[1], values[2]), in.at, 3, false);
}
