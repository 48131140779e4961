/* The shapes of the products that libraries run. */
#ifndef KERNELS_LIBRARY_SHAPES_H
#define KERNELS_LIBRARY_SHAPES_H

#include <stdbool.h>
#include <stdint.h>

#include "support/numbers.h"

/* A is m x k, B is k x n and C is m x n. Strides count elements and are not negative. C's columns
 * are adjacent. Each of A and B has a stride of 1 on one axis, and on the other a stride that covers
 * the first; the stride of an axis of size 1 means nothing. Any size may be 0. */
typedef struct gemm_shape {
    int64_t m, n, k;
    int64_t a_row, a_column, b_row, b_column, c_row;
} gemm_shape;

/* All three tensors are row-major: the source is [batch, groups * inputs, source...], the weights
 * [groups, outputs, inputs, window...] and the result [batch, groups * outputs, result...]. A 1-D
 * convolution has a height of 1. A dilation of 1 means adjacent. An interleaved source or result has its
 * channels last instead. */
typedef struct convolution_spec {
    int64_t batch, groups, inputs, outputs;
    int64_t source[2], window[2], result[2], stride[2], dilation[2], padding[2];
    bool source_is_interleaved, result_is_interleaved;
} convolution_spec;

/* Of a convolution's source or result, in elements. */
typedef struct pixel_strides {
    int64_t image, channel, pixel;
} pixel_strides;

static inline pixel_strides strides_of_images(int64_t channels, const int64_t sides[2], bool is_interleaved) {
    int64_t pixels = sides[0] * sides[1];
    return (pixel_strides){channels * pixels, is_interleaved ? 1 : pixels, is_interleaved ? channels : 1};
}

/* The size of the fewest equal parts of `total` that are at most `most`. */
static inline int64_t even_part(int64_t total, int64_t most, int64_t granule) {
    return round_up(divide_up(total, divide_up(total, most)), granule);
}

#endif
