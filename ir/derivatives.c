/* Partial derivatives of pointwise ops and reductions, written once for both modes. At kinks and poles
 * they take PyTorch's values. A complex cotangent is the conjugate Wirtinger derivative, as there. */
#include "ir/derivatives.h"

#include <float.h>
#include <math.h>

#include "ir/shorthand.h"

site site_of(const tape *t, node *const *primals, int entry) {
    const tape_entry *e = &t->entries.items[entry];
    site s = {e->node, primals[entry]};
    for (int k = 0; k < e->node->arity; k++) s.operands[k] = primals[e->operands[k]];
    return s;
}

node *derivative_or_zeros(builder *b, node *derivative, const node *value) {
    return derivative ? derivative : ir_constant(b, widened(value->dtype), value->rank, shape_of(value), (number){0});
}

node *derivative_value(builder *b, node *derivative, const node *value) {
    return derivative ? ir_cast(b, derivative, value->dtype) : ir_constant_like(b, value, 0);
}

void derivative_add(builder *b, node **sum, const node *value, node *term) {
    if (!term || !has_derivative(value)) return;
    /* Equal sizes can have several spellings, and maps rely on their source's own. */
    term =
        ir_broadcast(b, ir_cast(b, term, widened(value->dtype)), value->rank, shape_of(value), first_axes(value->rank));
    *sum = *sum ? plus(b, *sum, term) : term;
}

static node *negated(builder *b, node *x) {
    return ir_unary(b, OP_NEG, x);
}

static node *one_minus_square(builder *b, node *x) {
    return minus(b, ir_constant_like(b, x, 1), product(b, x, x));
}

/* x / |x|, or 0 at 0. */
static node *direction(builder *b, node *x) {
    if (kind_of(x->dtype) != KIND_COMPLEX) return signum(b, x);
    node *length = ir_cast(b, ir_unary(b, OP_ABS, x), x->dtype), *is_zero = with_constant(b, OP_EQ, x, 0);
    return replaced(b, ratio(b, x, replaced(b, length, is_zero, 1)), is_zero, 0);
}

static node *power_derivative(builder *b, node *base, node *exponent, node *power, int operand, node *t) {
    if (operand == 0) {
        node *slope = product(b, exponent, ir_binary(b, OP_POW, base, with_constant(b, OP_SUB, exponent, 1)));
        return replaced(b, product(b, t, slope), with_constant(b, OP_EQ, exponent, 0), 0);
    }
    node *real = ir_cast(b, exponent, real_dtype(exponent->dtype));
    node *is_flat = at_most(b, ir_constant_like(b, real, 0), real);
    if (real != exponent) is_flat = both(b, is_flat, with_constant(b, OP_EQ, ir_unary(b, OP_IMAG, exponent), 0));
    is_flat = both(b, is_flat, with_constant(b, OP_EQ, base, 0));
    return product(b, t, replaced(b, product(b, power, ir_unary(b, OP_LOG, base)), is_flat, 0));
}

/* At the origin a cotangent is 0, and a tangent is NaN. */
static node *atan2_derivative(builder *b, node *x, node *y, int operand, node *t, bool is_reverse) {
    node *square = plus(b, product(b, x, x), product(b, y, y)), *across = operand ? negated(b, x) : y;
    if (!is_reverse) return ratio(b, product(b, t, across), square);
    return product(b, t, replaced(b, ratio(b, across, square), with_constant(b, OP_EQ, square, 0), 0));
}

/* All of `t` for the operand that wins, and half of it in a tie. With a NaN, both get all of a cotangent, and the
 * result takes the second one's tangent. */
static node *winners_share(builder *b, ir_op op, node *x, node *y, int operand, node *t, bool is_reverse) {
    node *own = operand ? y : x, *other = operand ? x : y;
    node *greater = op == OP_MAX ? own : other, *lesser = op == OP_MAX ? other : own;
    node *loses = is_reverse || operand ? below(b, greater, lesser) : ir_unary(b, OP_NOT, at_most(b, lesser, greater));
    return replaced(b, ir_where(b, equals(b, x, y), with_constant(b, OP_MUL, t, 0.5), t), loses, 0);
}

/* `t` times the partial derivative of an op whose operands and result share a dtype. */
static node *scaled(builder *b, const site *s, int operand, node *t, bool is_reverse) {
    ir_op op = s->node->op;
    node *x = widen(b, s->operands[0]), *y = widen(b, s->operands[s->node->arity - 1]), *result = widen(b, s->result);
    switch (op) {
    case OP_SQRT: return ratio(b, t, with_constant(b, OP_MUL, result, 2));
    case OP_RSQRT: return product(b, t, product(b, with_constant(b, OP_MUL, result, -0.5), product(b, result, result)));
    case OP_EXP: return product(b, t, result);
    case OP_EXP2: return product(b, t, with_constant(b, OP_MUL, result, M_LN2));
    case OP_EXPM1: return product(b, t, with_constant(b, OP_ADD, result, 1));
    case OP_LOG: return ratio(b, t, x);
    case OP_LOG2: return ratio(b, t, with_constant(b, OP_MUL, x, M_LN2));
    case OP_LOG10: return ratio(b, t, with_constant(b, OP_MUL, x, M_LN10));
    case OP_LOG1P: return ratio(b, t, with_constant(b, OP_ADD, x, 1));
    case OP_SIN: return product(b, t, ir_unary(b, OP_COS, x));
    case OP_COS: return product(b, t, negated(b, ir_unary(b, OP_SIN, x)));
    case OP_TAN: return product(b, t, with_constant(b, OP_ADD, product(b, result, result), 1));
    case OP_ASIN: return product(b, t, ir_unary(b, OP_RSQRT, one_minus_square(b, x)));
    case OP_ACOS: return product(b, t, negated(b, ir_unary(b, OP_RSQRT, one_minus_square(b, x))));
    case OP_ATAN: return ratio(b, t, with_constant(b, OP_ADD, product(b, x, x), 1));
    case OP_SINH: return product(b, t, ir_unary(b, OP_COSH, x));
    case OP_COSH: return product(b, t, ir_unary(b, OP_SINH, x));
    case OP_TANH: return product(b, t, one_minus_square(b, result));
    case OP_ERF:
        return product(b, t, with_constant(b, OP_MUL, ir_unary(b, OP_EXP, negated(b, product(b, x, x))), M_2_SQRTPI));
    case OP_MUL: return product(b, t, operand ? x : y);
    case OP_SLOPED: return operand ? NULL : product(b, t, y);
    case OP_DIV:
        if (!operand) return ratio(b, t, y);
        return is_reverse ? product(b, t, negated(b, ratio(b, result, y)))
                          : ratio(b, product(b, t, negated(b, result)), y);
    case OP_REM: return operand ? product(b, t, negated(b, ir_unary(b, OP_TRUNC, ratio(b, x, y)))) : t;
    case OP_POW: return power_derivative(b, x, y, result, operand, t);
    case OP_ATAN2: return atan2_derivative(b, x, y, operand, t, is_reverse);
    case OP_MAX:
    case OP_MIN: return winners_share(b, op, x, y, operand, t, is_reverse);
    default: fail(b->failure, LZ_ERROR_UNSUPPORTED, "%s has no derivative", op_table[op].name); return NULL;
    }
}

/* The ops that act alike on real and imaginary parts are their own adjoints; for the other analytic
 * ones, the adjoint is the same product between two conjugations. */
static node *analytic(builder *b, const site *s, int operand, node *t, bool is_reverse) {
    switch (s->node->op) {
    case OP_STOP_GRADIENT:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND:
    case OP_TRUNC: return NULL;
    case OP_COPY:
    case OP_ADD: return t;
    case OP_SURROGATE: return operand ? t : NULL;
    case OP_NEG: return negated(b, t);
    case OP_SUB: return operand ? negated(b, t) : t;
    case OP_WHERE:
        return operand == 1 ? ir_where(b, s->operands[0], t, ir_constant_like(b, t, 0))
                            : replaced(b, t, s->operands[0], 0);
    default:
        if (!is_reverse) return scaled(b, s, operand, t, false);
        return ir_conjugate(b, scaled(b, s, operand, ir_conjugate(b, t), true));
    }
}

static node *as_part(builder *b, node *x, bool is_imaginary) {
    node *zero = ir_constant_like(b, x, 0);
    return ir_binary(b, OP_COMPLEX, is_imaginary ? zero : x, is_imaginary ? x : zero);
}

node *pointwise_tangent(builder *b, const site *s, int operand, node *tangent) {
    switch (s->node->op) {
    case OP_CAST: return ir_cast(b, tangent, widened(s->node->dtype));
    case OP_REAL:
    case OP_IMAG: return ir_unary(b, s->node->op, tangent);
    case OP_COMPLEX: return as_part(b, tangent, operand);
    case OP_ABS: {
        node *along = product(b, tangent, ir_conjugate(b, direction(b, widen(b, s->operands[0]))));
        return ir_cast(b, along, widened(s->node->dtype));
    }
    default: return analytic(b, s, operand, tangent, false);
    }
}

node *pointwise_cotangent(builder *b, const site *s, int operand, node *cotangent) {
    lz_dtype dtype = widened(s->operands[operand]->dtype);
    switch (s->node->op) {
    case OP_CAST: return ir_cast(b, cotangent, dtype);
    case OP_REAL:
    case OP_IMAG: return as_part(b, cotangent, s->node->op == OP_IMAG);
    case OP_COMPLEX: return ir_unary(b, operand ? OP_IMAG : OP_REAL, cotangent);
    case OP_ABS: return product(b, ir_cast(b, cotangent, dtype), direction(b, widen(b, s->operands[0])));
    default: return analytic(b, s, operand, cotangent, true);
    }
}

static axis_set reduced_axes(const site *s) {
    return (axis_set)attributes_of(s->node)[0];
}

node *unreduce(builder *b, const site *s, node *x) {
    const node *operand = s->operands[0];
    return ir_broadcast(b, x, operand->rank, shape_of(operand), first_axes(operand->rank) & ~reduced_axes(s));
}

/* The reduction of `x`, at every element that went into it. */
static node *shared(builder *b, const site *s, ir_op op, node *x) {
    return unreduce(b, s, ir_reduce(b, op, x, reduced_axes(s)));
}

static node *sum_of_others(builder *b, const site *s, node *x) {
    return minus(b, shared(b, s, OP_SUM, x), x);
}

static node *others_among(builder *b, const site *s, node *condition) {
    return sum_of_others(b, s, ir_cast(b, condition, LZ_INT64));
}

static node *any_other(builder *b, const site *s, node *condition) {
    return with_constant(b, OP_NE, others_among(b, s, condition), 0);
}

/* The product of the other `factors`, which are finite and not zero, from their logarithms, so that nothing leaves the
 * range on the way. Whole and fractional parts are summed apart, to keep the precision. Where `is_moot`, the result
 * need only be finite and have its sign. */
static node *others_by_logarithms(builder *b, const site *s, node *factors, node *is_moot) {
    double largest_exponent = factors->dtype == LZ_FLOAT64 ? DBL_MAX_EXP - 2 : FLT_MAX_EXP - 2;
    node *size = ir_unary(b, OP_ABS, factors), *whole = ir_unary(b, OP_ROUND, ir_unary(b, OP_LOG2, size));
    whole = with_constant(b, OP_MAX, with_constant(b, OP_MIN, whole, largest_exponent), -largest_exponent);
    node *fraction = ir_unary(b, OP_LOG2, product(b, size, ir_unary(b, OP_EXP2, negated(b, whole))));
    node *fractions = sum_of_others(b, s, fraction), *carried = ir_unary(b, OP_FLOOR, fractions);
    node *exponent = replaced(b, plus(b, sum_of_others(b, s, whole), carried), is_moot, 0);
    node *sign = ir_unary(b, OP_STOP_GRADIENT, signum(b, factors));
    node *mantissa = product(b, ir_unary(b, OP_EXP2, minus(b, fractions, carried)), sign);
    return product(b, product(b, mantissa, shared(b, s, OP_PROD, sign)), ir_unary(b, OP_EXP2, exponent));
}

/* The same as the whole product over each factor, unless the whole has left the range of normal numbers. */
static node *other_factors(builder *b, const site *s, node *factors, node *is_moot) {
    node *whole = shared(b, s, OP_PROD, factors), *size = ir_unary(b, OP_ABS, whole);
    node *least = ir_constant_like(b, size, factors->dtype == LZ_FLOAT64 ? DBL_MIN : FLT_MIN);
    node *quotient = ratio(b, whole, factors);
    node *is_in_range = both(b, at_most(b, least, size), with_constant(b, OP_LT, size, INFINITY));
    return ir_where(b, is_in_range, quotient, others_by_logarithms(b, s, factors, is_moot));
}

/* The product of the other elements: that of those which are finite and not zero, times that of the rest.
 * A single other zero enters as itself rather than as a constant, which keeps second derivatives right. */
static node *product_of_others(builder *b, const site *s, node *x) {
    node *is_zero = with_constant(b, OP_EQ, x, 0), *is_nan = differs(b, x, x), *one = ir_constant_like(b, x, 1);
    node *is_infinite = with_constant(b, OP_EQ, ir_unary(b, OP_ABS, x), INFINITY);
    node *factors = ir_where(b, is_infinite, signum(b, x), replaced(b, x, either(b, is_zero, is_nan), 1));
    node *other_zeros = others_among(b, s, is_zero);
    node *single_zero = sum_of_others(b, s, ir_where(b, is_zero, x, ir_constant_like(b, x, 0)));
    node *zeros = ir_where(b, with_constant(b, OP_EQ, other_zeros, 0), one,
                           replaced(b, single_zero, with_constant(b, OP_NE, other_zeros, 1), 0));
    node *has_infinity = any_other(b, s, is_infinite);
    node *rest = product(b, zeros, replaced(b, replaced(b, one, has_infinity, INFINITY), any_other(b, s, is_nan), NAN));
    node *is_moot = either(b, has_infinity, with_constant(b, OP_NE, other_zeros, 0));
    return product(b, other_factors(b, s, factors, is_moot), rest);
}

node *reduction_weights(builder *b, const site *s) {
    node *x = s->operands[0];
    if (s->node->op == OP_PROD) return product_of_others(b, s, x);
    node *attains = ir_cast(b, equals(b, x, unreduce(b, s, s->result)), widened(x->dtype));
    node *ties = ir_reduce(b, OP_SUM, attains, reduced_axes(s));
    return product(b, attains, unreduce(b, s, reciprocal(b, ties)));
}
