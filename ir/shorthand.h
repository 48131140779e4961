/* Short names for the nodes that formulas are made of. As in ir/build.h, NULL passes through. */
#ifndef IR_SHORTHAND_H
#define IR_SHORTHAND_H

#include "ir/build.h"

#define SHORT_FOR(name, op) \
    static inline node *name(builder *b, node *x, node *y) { \
        return ir_binary(b, op, x, y); \
    }
SHORT_FOR(plus, OP_ADD)
SHORT_FOR(minus, OP_SUB)
SHORT_FOR(product, OP_MUL)
SHORT_FOR(ratio, OP_DIV)
SHORT_FOR(equals, OP_EQ)
SHORT_FOR(differs, OP_NE)
SHORT_FOR(below, OP_LT)
SHORT_FOR(at_most, OP_LE)
SHORT_FOR(both, OP_AND)
SHORT_FOR(either, OP_OR)
#undef SHORT_FOR

/* `x op constant`, for a constant that is part of the formula. */
static inline node *with_constant(builder *b, ir_op op, node *x, double constant) {
    return ir_binary(b, op, x, ir_constant_like(b, x, constant));
}

static inline node *reciprocal(builder *b, node *x) {
    return ratio(b, ir_constant_like(b, x, 1), x);
}

/* `x` where `condition` is false, and `constant` elsewhere. */
static inline node *replaced(builder *b, node *x, node *condition, double constant) {
    return ir_where(b, condition, ir_constant_like(b, x, constant), x);
}

/* -1, 0 or 1 for a real `x`, and 0 for NaN. */
static inline node *signum(builder *b, node *x) {
    if (!x) return NULL;
    node *zero = ir_constant_like(b, x, 0), *is_positive = ir_cast(b, below(b, zero, x), x->dtype);
    return minus(b, is_positive, ir_cast(b, below(b, x, zero), x->dtype));
}

static inline node *widen(builder *b, node *x) {
    return x ? ir_cast(b, x, widened(x->dtype)) : NULL;
}

#endif
