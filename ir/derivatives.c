/* Partial derivatives of pointwise ops and reductions, written once for both modes. At kinks and poles
 * they take PyTorch's values. A complex cotangent is the conjugate Wirtinger derivative, as there. */
#include "ir/derivatives.h"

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

static node *power_partial(builder *b, node *base, node *exponent, node *power, int operand) {
    if (operand == 0) {
        node *slope = product(b, exponent, ir_binary(b, OP_POW, base, with_constant(b, OP_SUB, exponent, 1)));
        return replaced(b, slope, with_constant(b, OP_EQ, exponent, 0), 0);
    }
    node *real = ir_cast(b, exponent, real_dtype(exponent->dtype));
    node *is_flat = at_most(b, ir_constant_like(b, real, 0), real);
    if (real != exponent) is_flat = both(b, is_flat, with_constant(b, OP_EQ, ir_unary(b, OP_IMAG, exponent), 0));
    is_flat = both(b, is_flat, with_constant(b, OP_EQ, base, 0));
    return replaced(b, product(b, power, ir_unary(b, OP_LOG, base)), is_flat, 0);
}

static node *atan2_partial(builder *b, node *x, node *y, int operand) {
    node *square = plus(b, product(b, x, x), product(b, y, y));
    return replaced(b, ratio(b, operand ? negated(b, x) : y, square), with_constant(b, OP_EQ, square, 0), 0);
}

/* All of `t` if `own` wins, and half of it in a tie. */
static node *winners_share(builder *b, ir_op op, node *own, node *other, node *t) {
    node *loses = op == OP_MAX ? below(b, own, other) : below(b, other, own);
    return replaced(b, ir_where(b, equals(b, own, other), with_constant(b, OP_MUL, t, 0.5), t), loses, 0);
}

/* `t` times the partial derivative of an op whose operands and result share a dtype. */
static node *scaled(builder *b, const site *s, int operand, node *t) {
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
    case OP_DIV: return operand ? product(b, t, negated(b, ratio(b, result, y))) : ratio(b, t, y);
    case OP_REM: return operand ? product(b, t, negated(b, ir_unary(b, OP_TRUNC, ratio(b, x, y)))) : t;
    case OP_POW: return product(b, t, power_partial(b, x, y, result, operand));
    case OP_ATAN2: return product(b, t, atan2_partial(b, x, y, operand));
    case OP_MAX:
    case OP_MIN: return winners_share(b, op, operand ? y : x, operand ? x : y, t);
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
    case OP_NEG: return negated(b, t);
    case OP_SUB: return operand ? negated(b, t) : t;
    case OP_WHERE:
        return operand == 1 ? ir_where(b, s->operands[0], t, ir_constant_like(b, t, 0))
                            : replaced(b, t, s->operands[0], 0);
    default: return is_reverse ? ir_conjugate(b, scaled(b, s, operand, ir_conjugate(b, t))) : scaled(b, s, operand, t);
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

/* The product of the other elements: that of those which are not zero, times that of those which are.
 * A single other zero enters as itself rather than as a constant, which keeps second derivatives right. */
static node *product_of_others(builder *b, const site *s, node *x) {
    node *is_zero = with_constant(b, OP_EQ, x, 0), *one = ir_constant_like(b, x, 1);
    node *factors = ir_where(b, is_zero, one, x);
    node *other_zeros = sum_of_others(b, s, ir_cast(b, is_zero, LZ_INT64));
    node *single_zero = sum_of_others(b, s, ir_where(b, is_zero, x, ir_constant_like(b, x, 0)));
    node *zeros = ir_where(b, with_constant(b, OP_EQ, other_zeros, 0), one,
                           replaced(b, single_zero, with_constant(b, OP_NE, other_zeros, 1), 0));
    return product(b, ratio(b, shared(b, s, OP_PROD, factors), factors), zeros);
}

node *reduction_weights(builder *b, const site *s) {
    node *x = s->operands[0];
    if (s->node->op == OP_PROD) return product_of_others(b, s, x);
    node *attains = ir_cast(b, equals(b, x, unreduce(b, s, s->result)), widened(x->dtype));
    node *ties = ir_reduce(b, OP_SUM, attains, reduced_axes(s));
    return product(b, attains, unreduce(b, s, reciprocal(b, ties)));
}
