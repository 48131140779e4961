/* Keeps the backward pass from storing a product that is far larger than its factors, as attention's scores are.
 *
 * Lowering keeps such a value in per-block tiles if all its consumers can share one step. The forward pass and the
 * gradients of the two factors cannot, since they sum over different axes. So each consumer in the backward pass gets a
 * copy of its own, made again from the factors. */
#ifndef IR_RECOMPUTE_H
#define IR_RECOMPUTE_H

#include "ir/tape.h"

/* The fewest elements that a value must have to be worth such copies, in the backward pass of this tape. */
double least_recomputed(const symbols *s, const tape *t);

/* The value of `x`, for one consumer that sums over `axes` of it. */
node *recomputed_for_sum(builder *b, node *x, axis_set axes, double least);

/* The value of the contraction `n`, with such a copy for a factor. */
node *with_recomputed_factor(builder *b, node *n, double least);

#endif
