/* What the quantized operators share. */
#ifndef ONNX_OPERATORS_QUANTIZATION_H
#define ONNX_OPERATORS_QUANTIZATION_H

#include "onnx/call.h"

/* ---- quantization.c ---- */

/* (q - zero_point) * scale in float32, with parameters that broadcast. The zero point may be LZ_NONE. */
lz_tensor dequantized(onnx_call *c, lz_tensor q, lz_tensor scale, lz_tensor zero_point);

/* `x` quantized by the inputs at `index` and after it: a scale, and a zero point whose type is otherwise that of
 * `like`. */
lz_tensor requantized(onnx_call *c, lz_tensor x, int index, const onnx_value *like);

/* A scale or a zero point for each block of `axis`, repeated for each of its `length` elements. */
lz_tensor spread_over_blocks(onnx_call *c, lz_tensor parameter, int axis, int64_t block, lz_extent length);

typedef struct dynamic_integers {
    lz_tensor integers, scale, zero_point;
} dynamic_integers;

/* As uint8, over the range of all of `x` and 0. */
dynamic_integers quantized_dynamically(onnx_call *c, lz_tensor x);

/* ---- integer_products.c ---- */

/* The second factor of an integer product, as the kernels take it. */
typedef struct integer_weight {
    lz_tensor matrix;      /* int8 [..., depth, columns] */
    lz_tensor column_sums; /* int32, less the zero point */
    lz_tensor zero_point;  /* int32, or LZ_NONE for 0 */
} integer_weight;

integer_weight integer_weight_of(onnx_call *c, lz_tensor matrix, lz_tensor zero_point);

/* `x` quantized dynamically, times the weight and its scale. */
lz_tensor dynamic_product(onnx_call *c, lz_tensor x, integer_weight w, lz_tensor scale);

/* The exact product in int32. The zero point may be LZ_NONE. */
lz_tensor integer_product(onnx_call *c, lz_tensor a, lz_tensor zero_point, integer_weight w);

/* The product of inputs 0 and 1 if both were dequantized from bytes in a way that leaves it, and otherwise LZ_NONE. */
lz_tensor product_of_dequantized(onnx_call *c, bool transposes_second);

#endif
