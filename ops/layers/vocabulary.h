/* Small steps that the layers share, beyond those of compose.h. */
#ifndef OPS_LAYERS_VOCABULARY_H
#define OPS_LAYERS_VOCABULARY_H

#include "ops/composites/compose.h"

static inline lz_tensor exceeds(lz_tensor x, double bound) {
    return lz_gt(x, real_for(x, bound));
}

static inline lz_tensor filled_where(lz_tensor x, lz_tensor condition, int64_t value) {
    return lz_where(condition, integer_for(x, value), x);
}

static inline lz_tensor at_least(lz_tensor x, double least) {
    return lz_clamp(x, real_for(x, least), LZ_NONE);
}

/* Floats in their working dtype, and anything else as it is. */
static inline lz_tensor widened_if_half(lz_tensor t) {
    return is_half(lz_dtype_of(t)) ? lz_to(t, LZ_FLOAT32) : t;
}

/* ---- embeddings.c ---- */

/* An integer tensor as int64. The run fails unless it is all from 0 to below `bound`. */
lz_tensor checked_classes(lz_tensor t, extent bound);

/* ---- losses.c ---- */

bool check_reduction(builder *b, lz_reduction reduction);

/* The result has the dtype that `x` and `y` promote to, if that is a float. */
lz_tensor reduced_loss(lz_tensor each, lz_reduction reduction, lz_tensor x, lz_tensor y);

/* ---- dropout.c ---- */

/* In the dtype and shape of `like`: 0 with probability `p`, and otherwise 1 / (1 - p). */
node *dropout_factors(builder *b, const node *like, double p);

#endif
