/* The ways to run a product that need no library. Every build has them, since a model that is built as C uses them. */
#ifndef KERNELS_PRODUCTS_OWN_PRODUCTS_H
#define KERNELS_PRODUCTS_OWN_PRODUCTS_H

#include "kernels/products/product.h"

#define TILED_NAME "tiled kernels"
#define TILED_COLOUR "#f3d9a4"

static inline void count_tiled_call(counters *counts) {
    counts->tiled_calls++;
}

extern const product_implementation loops_implementation, tiled_implementation, packed_floats_implementation,
    packed_convolution_implementation;

/* Whether packed_convolution_implementation goes by Winograd's method. */
bool suits_winograd(const product_spec *spec, const tuning *tuned);

/* The convolution that a call makes, given its parameters. */
static inline convolution_spec convolution_of_call(const product_spec *spec, const int64_t *images) {
    convolution_spec s = spec->convolution;
    if (!spec->rows_vary) return s;
    s.batch = images[IMAGES_BATCH];
    memcpy(s.source, images + IMAGES_SOURCE, sizeof s.source);
    memcpy(s.result, images + IMAGES_RESULT, sizeof s.result);
    return s;
}

#endif
