/* The vocabulary in which ops are composed of primitives. As in ir/build.h, NULL passes through. */
#ifndef OPS_FORMULAS_H
#define OPS_FORMULAS_H

#include <math.h>

#include "ir/shorthand.h"
#include "ops/arguments.h"

/* ---- Derivatives that are stated, where a formula's own would be wrong at a kink or at an infinity ---- */

/* Whether `x` is a real float whose derivative an open transform may want. */
bool is_differentiated(builder *b, const node *x);

/* `value`, a pointwise function of `x` whose derivative is `slope`. Higher derivatives are those of `slope`. */
node *with_slope(builder *b, node *value, node *x, node *slope);

/* The same for a reduction of `x` over `axes`. `slopes` has the shape of `x`. */
node *with_slopes(builder *b, node *value, node *x, node *slopes, axis_set axes);

/* ---- Leaves with the dtype and shape of `like`. Their values are no part of a plan's key. ---- */

node *real_like(builder *b, const node *like, double value);
node *integer_like(builder *b, const node *like, int64_t value);
node *extent_like(builder *b, const node *like, extent value);
node *size_like(builder *b, const node *like, extent value); /* a scalar if it can be, which no plan depends on */

/* The narrowest dtype of an iota that counts up to `limit`. */
lz_dtype counting_dtype(builder *b, extent limit);

/* ---- Reading and reshaping ---- */

node *is_nonzero(builder *b, node *x);
node *converted(builder *b, node *x, lz_dtype dtype);

/* `x` broadcast to `shape`, with exactly its extents. The caller has checked that it can be. */
node *expanded(builder *b, node *x, outline shape);
node *read_expanded(const tensor *t, lz_dtype dtype, outline shape);

/* A number or 0-d tensor that fills `shape`. A number that `dtype` cannot hold is refused. */
node *read_fill(const tensor *value, lz_dtype dtype, outline shape);

/* The result of reducing `axes` of `like`, broadcast back to its shape. */
node *spread(builder *b, node *reduced, const node *like, axis_set axes);

/* `x` with new axes of size 1 at the result's `axes`, and `x` at index 0 of `axes`. */
node *with_unit_axes(builder *b, node *x, axis_set axes);
node *without_axes(builder *b, node *x, axis_set axes);

/* `x` placed at `starts` in `background`. */
node *placed(builder *b, node *background, const extent *starts, node *x);

/* ---- Formulas that several ops share. They work in their operand's dtype. ---- */

node *relu_of(builder *b, node *x);
node *gelu_of(builder *b, node *x);
node *squared_magnitude(builder *b, node *x);

static inline bool wraps_to_zero(number n, lz_dtype integer_dtype) {
    return !((uint64_t)n.integer << (64 - 8 * dtype_bytes(integer_dtype)));
}

/* An integer divisor, whose run fails if it holds a 0. One that is plainly safe, or checked already, stays as it is. */
node *nonzero_divisor(builder *b, node *divisor);

/* How many elements of `x` a reduction over `axes` takes in. */
extent reduced_count(builder *b, const node *x, axis_set axes);
node *mean_over(builder *b, node *x, axis_set axes);

/* The maximum as a shift for exp: it has no derivative, and is never infinite. */
node *finite_maximum(builder *b, node *x, axis_set axes);

/* `x` less its maximum over `axes`, which has no derivative. */
node *below_maximum(builder *b, node *x, axis_set axes);
node *log_softmax_over(builder *b, node *x, axis_set axes);

/* The least of `positions` at which `x` has its extreme value (OP_AMAX or OP_AMIN) or is NaN. */
node *first_extreme(builder *b, ir_op op, node *x, node *positions, axis_set axes);

/* Each element's row-major index among `axes` of `shape`. */
node *row_major_index(builder *b, lz_dtype dtype, outline shape, axis_set axes);

/* Whether column - row is at most `diagonal`, in the last two axes of `shape`; with `is_upper`, at least. */
node *triangle_mask(builder *b, outline shape, extent diagonal, bool is_upper);

/* 64 random bits for each element, and under vmap for each example that is to differ. */
node *random_words(builder *b, outline shape);

#endif
