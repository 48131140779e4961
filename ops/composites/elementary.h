/* Formulas that the elementary and the special functions share. They take float32 or float64. */
#ifndef OPS_COMPOSITES_ELEMENTARY_H
#define OPS_COMPOSITES_ELEMENTARY_H

#include "ops/pointwise.h"

/* with_slope, which builds `slope` only if a transform may want it. */
#define WITH_SLOPE(b, value, x, slope) (is_differentiated(b, x) ? with_slope(b, value, x, slope) : (value))

static inline node *negative(builder *b, node *x) {
    return ir_unary(b, OP_NEG, x);
}

static inline node *magnitude(builder *b, node *x) {
    return ir_unary(b, OP_ABS, x);
}

static inline node *times(builder *b, node *x, double constant) {
    return with_constant(b, OP_MUL, x, constant);
}

static inline node *shifted(builder *b, node *x, double constant) {
    return with_constant(b, OP_ADD, x, constant);
}

static inline node *taken_from(builder *b, double constant, node *x) {
    return minus(b, ir_constant_like(b, x, constant), x);
}

static inline node *is_under(builder *b, node *x, double constant) {
    return with_constant(b, OP_LT, x, constant);
}

static inline node *is_over(builder *b, node *x, double constant) {
    return below(b, ir_constant_like(b, x, constant), x);
}

static inline node *is_at(builder *b, node *x, double constant) {
    return with_constant(b, OP_EQ, x, constant);
}

static inline node *is_nan(builder *b, node *x) {
    return differs(b, x, x);
}

/* `size`, which is not negative, with the sign bit of `sign`. */
node *with_sign(builder *b, node *size, node *sign);

/* log(exp(x) + exp(y)), also for complex operands. */
node *logaddexp_of(builder *b, node *x, node *y);

#endif
