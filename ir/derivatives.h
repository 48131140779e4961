/* The rules that jvp and vjp share. NULL is a derivative that is known to be zero. */
#ifndef IR_DERIVATIVES_H
#define IR_DERIVATIVES_H

#include "ir/tape.h"

/* A node of a tape with the values that it and its operands took. */
typedef struct site {
    const node *node;
    node *result, *operands[MAX_OPERANDS];
} site;

site site_of(const tape *t, node *const *primals, int entry);

static inline bool has_derivative(const node *n) {
    return kind_of(n->dtype) >= KIND_FLOAT;
}

/* `derivative`, or zeros in its place. */
node *derivative_or_zeros(builder *b, node *derivative, const node *value);

/* What the tangent of one operand adds to the result's, and the result's cotangent to that operand's. */
node *pointwise_tangent(builder *b, const site *s, int operand, node *tangent);
node *pointwise_cotangent(builder *b, const site *s, int operand, node *cotangent);

/* The partial derivatives of a reduction other than a sum, in the operand's shape. */
node *reduction_weights(builder *b, const site *s);

/* `x`, which has the shape of a reduction's result, repeated along the reduced axes. */
node *unreduce(builder *b, const site *s, node *x);

/* ---- folds.c: the scans, and the scatters that multiply or take extremes ---- */

node *scan_tangent(builder *b, const site *s, node *tangent); /* but a sum's, which is linear */
node *scan_cotangent(builder *b, const site *s, node *cotangent);
node *combining_scatter_tangent(builder *b, const site *s, node *const *tangents);
node *combining_scatter_cotangent(builder *b, const site *s, int operand, node *cotangent);

#endif
