/* All that lowering knows of a device. */
#ifndef KERNELS_TARGET_H
#define KERNELS_TARGET_H

#include "kernels/tuning.h"

typedef struct target {
    /* Whether a step is a parallel loop over blocks that fit the caches. If not, it is one call, and has no axis but
     * a nested tensor's components. */
    bool uses_blocks;
    bool has_float64;
    int threads, vector_bytes;
    int64_t l1_bytes, l2_bytes; /* of one core */
    const tuning *tuning;
    const struct product_implementation *const *products; /* the ways to run a product, and then NULL */
    bool has_bfloat16;                                    /* it multiplies that faster than float32 */
} target;

static inline double share_of_l1(const target *t, double share) {
    return share * (double)t->l1_bytes;
}

static inline double share_of_l2(const target *t, double share) {
    return share * (double)t->l2_bytes;
}

void target_print(text *out, const target *t);

#endif
