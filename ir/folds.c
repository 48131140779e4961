/* The derivatives of the scans and the scatters that multiply or take extremes. A lone factor of 0 enters a product as
 * itself and not as a constant, which keeps second derivatives right. */
#include "ir/derivatives.h"
#include "ir/shorthand.h"

static int axis_of(const site *s) {
    return (int)attributes_of(s->node)[0];
}

static node *only_where(builder *b, node *condition, node *x) {
    return ir_where(b, condition, x, ir_constant_like(b, x, 0));
}

/* ---- Scans ---- */

/* The latest place that holds the running extreme, or a NaN. */
static node *leaders(builder *b, const site *s) {
    node *x = s->operands[0], *leads = either(b, equals(b, x, s->result), differs(b, x, x));
    return ir_scan(b, OP_CUMMAX, only_where(b, leads, ir_iota(b, LZ_INT64, x->rank, shape_of(x), axis_of(s))),
                   axis_of(s));
}

typedef struct running_factors {
    node *is_zero, *is_first_zero;
    node *divisors, *without_first_zero; /* the running product of the others */
} running_factors;

static running_factors factors_of(builder *b, const site *s) {
    node *x = s->operands[0], *is_zero = with_constant(b, OP_EQ, x, 0);
    node *is_first =
        both(b, is_zero, with_constant(b, OP_EQ, ir_cumsum(b, ir_cast(b, is_zero, LZ_INT64), axis_of(s)), 1));
    return (running_factors){is_zero, is_first, replaced(b, x, is_zero, 1),
                             ir_scan(b, OP_CUMPROD, replaced(b, x, is_first, 1), axis_of(s))};
}

node *scan_tangent(builder *b, const site *s, node *tangent) {
    int axis = axis_of(s);
    if (s->node->op != OP_CUMPROD) return ir_gather(b, tangent, leaders(b, s), axis);
    running_factors f = factors_of(b, s);
    node *relative = ir_cumsum(b, replaced(b, ratio(b, tangent, f.divisors), f.is_zero, 0), axis);
    node *of_zero = ir_cumsum(b, only_where(b, f.is_first_zero, tangent), axis);
    return plus(b, product(b, s->result, relative), product(b, f.without_first_zero, of_zero));
}

static node *sums_from_the_end(builder *b, node *x, int axis) {
    return ir_flip(b, ir_cumsum(b, ir_flip(b, x, axis_bit(axis)), axis), axis_bit(axis));
}

node *scan_cotangent(builder *b, const site *s, node *cotangent) {
    int axis = axis_of(s);
    if (s->node->op == OP_CUMSUM) return sums_from_the_end(b, cotangent, axis);
    if (s->node->op != OP_CUMPROD)
        return ir_scatter(b, OP_SCATTER_ADD, ir_constant_like(b, cotangent, 0), leaders(b, s), cotangent, axis);
    running_factors f = factors_of(b, s);
    node *relative = ratio(b, sums_from_the_end(b, product(b, cotangent, s->result), axis), f.divisors);
    node *of_zero = sums_from_the_end(b, product(b, cotangent, f.without_first_zero), axis);
    return ir_where(b, f.is_zero, only_where(b, f.is_first_zero, of_zero), relative);
}

/* ---- Scatters ---- */

/* Something for the target's elements, and for the values. */
typedef struct both_sides {
    node *of[2];
} both_sides;

static node *combined(builder *b, const site *s, ir_op op, both_sides x) {
    return ir_scatter(b, op, x.of[0], s->operands[1], x.of[1], axis_of(s));
}

/* `x`, which has the result's shape, at the place that each element of a side goes to. */
static node *seen_from(builder *b, const site *s, int side, node *x) {
    return side ? ir_gather(b, x, s->operands[1], axis_of(s)) : x;
}

/* The elements that attain an extreme share its derivative. */
static node *extreme_weights(builder *b, const site *s, int side) {
    both_sides wins;
    for (int k = 0; k < 2; k++)
        wins.of[k] = ir_cast(b, equals(b, s->operands[2 * k], seen_from(b, s, k, s->result)), widened(s->node->dtype));
    return ratio(b, wins.of[side], seen_from(b, s, side, combined(b, s, OP_SCATTER_ADD, wins)));
}

/* The product of the other factors. */
static node *product_weights(builder *b, const site *s, int side) {
    both_sides zero_counts, zeros, others;
    for (int k = 0; k < 2; k++) {
        node *x = widen(b, s->operands[2 * k]), *is_zero = with_constant(b, OP_EQ, x, 0);
        zero_counts.of[k] = ir_cast(b, is_zero, LZ_INT64);
        zeros.of[k] = only_where(b, is_zero, x);
        others.of[k] = replaced(b, x, is_zero, 1);
    }
    node *count = minus(b, seen_from(b, s, side, combined(b, s, OP_SCATTER_ADD, zero_counts)), zero_counts.of[side]);
    node *lone = minus(b, seen_from(b, s, side, combined(b, s, OP_SCATTER_ADD, zeros)), zeros.of[side]);
    lone = replaced(b, only_where(b, with_constant(b, OP_EQ, count, 1), lone), with_constant(b, OP_EQ, count, 0), 1);
    return product(b, ratio(b, seen_from(b, s, side, combined(b, s, OP_SCATTER_MUL, others)), others.of[side]), lone);
}

static node *weights_of(builder *b, const site *s, int side) {
    return (s->node->op == OP_SCATTER_MUL ? product_weights : extreme_weights)(b, s, side);
}

node *combining_scatter_tangent(builder *b, const site *s, node *const *tangents) {
    both_sides terms;
    for (int k = 0; k < 2; k++)
        terms.of[k] = tangents[2 * k] ? product(b, tangents[2 * k], weights_of(b, s, k))
                                      : derivative_or_zeros(b, NULL, s->operands[2 * k]);
    return combined(b, s, OP_SCATTER_ADD, terms);
}

node *combining_scatter_cotangent(builder *b, const site *s, int operand, node *cotangent) {
    return product(b, seen_from(b, s, operand > 0, cotangent), ir_conjugate(b, weights_of(b, s, operand > 0)));
}
