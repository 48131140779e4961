/* Quantization. Quantized values are ordinary integer tensors. docs/quantization.md has the rules. */
#ifndef LAZULI_QUANTIZATION_H
#define LAZULI_QUANTIZATION_H

#include "types.h"

/* round(t * (1 / scale)) + zero_point, with ties to even, saturated to `dtype`: int8, which LZ_INFER means, uint8,
 * int16, uint16 or int32. A zero point may be LZ_NONE. Channels are the indices of `dim`. */
LZ_API lz_tensor lz_quantize_per_tensor(lz_tensor t, lz_tensor scale, lz_tensor zero_point, lz_dtype dtype);
LZ_API lz_tensor lz_quantize_per_channel(lz_tensor t, lz_tensor scales, lz_tensor zero_points, int64_t dim,
                                         lz_dtype dtype);

/* (t - zero_point) * scale, as float32. */
LZ_API lz_tensor lz_dequantize_per_tensor(lz_tensor t, lz_tensor scale, lz_tensor zero_point);
LZ_API lz_tensor lz_dequantize_per_channel(lz_tensor t, lz_tensor scales, lz_tensor zero_points, int64_t dim);

/* The rows of `t` as uint8 rows of one of GGUF's types: "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1" or a plain one. */
LZ_API lz_tensor lz_quantize_blocks(lz_tensor t, const char *type);

/* Values that are `integers * scales + offsets`. The integers are int8 [..., groups, length], and the others float32
 * [..., groups, 1]. A type without offsets has LZ_NONE. */
typedef struct lz_quantized {
    lz_tensor integers, scales, offsets;
} lz_quantized;

/* These take uint8 rows of one of GGUF's types, such as "Q4_K". */
LZ_API lz_quantized lz_unpack_blocks(lz_tensor bytes, const char *type);
LZ_API lz_tensor lz_dequantize_blocks(lz_tensor bytes, const char *type);

/* A matrix of `rows` by `columns` in the one layout that products read. Its tensors are ordinary ones, and `offsets`
 * may be LZ_NONE. */
typedef struct lz_packed_weight {
    lz_tensor words, scales, offsets;
    int64_t rows, columns;
    bool is_signed;
} lz_packed_weight;

/* The integers are [rows, ...] and may take up to 8 bits. Each row has as many groups as it has scales, and a group is
 * 16 elements, a multiple of 32, or the whole row. It reads the values, to find the fewest bits that hold them. */
LZ_API lz_packed_weight lz_pack_weight(lz_quantized parts);

/* lz_linear, after each block of 32 of a row of `input` is rounded to 255 levels by its greatest magnitude. */
LZ_API lz_tensor lz_quantized_linear(lz_tensor input, lz_packed_weight weight, lz_tensor bias);

/* The weight's rows at these indices, as float32. */
LZ_API lz_tensor lz_quantized_embedding(lz_tensor indices, lz_packed_weight weight);

#endif
