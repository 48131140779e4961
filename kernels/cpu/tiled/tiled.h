/* Lazuli's own register-tiled products. Each is written once, and the build generates it for every instruction set.
 *
 * They share one shape. The depth is cut so that a strip of B, a few vectors wide, fits the first cache. A prologue
 * widens, transposes or unpacks that strip into scratch, and tiles of a few rows then pass over it with their sums in
 * registers. With very few rows nothing repays the prologue, so B goes straight from memory to registers. */
#ifndef KERNELS_CPU_TILED_TILED_H
#define KERNELS_CPU_TILED_TILED_H

#include "kernels/library/shapes.h"
#include "support/packed_format.h"

enum { TILED_SCRATCH_BYTES = 256 << 10 };

/* C = A B. C is float32, or int32 if A is an integer. */
typedef struct tiled_product {
    gemm_shape shape;
    lz_dtype a_dtype, b_dtype;
    const void *a, *b;
    void *c, *scratch;
} tiled_product;

/* Columns `first_column` to `first_column + n` of the rows of A times a packed weight, as support/packed_format.h
 * describes it. */
typedef struct tiled_quantized_product {
    int64_t m, n, first_column, a_row, c_row;
    packed_format format;
    const float *a;
    const int32_t *words;
    const char *scales, *offsets;
    float *c;
    void *scratch;
} tiled_quantized_product;

typedef struct tiled_kernels {
    /* float32 by float32, float16, bfloat16, int8 or uint8. */
    void (*multiply_floats)(const tiled_product *p);
    /* int8 or uint8 by either. The sums are exact, and wrap as int32 does. */
    void (*multiply_bytes)(const tiled_product *p);
    /* Its bits do not depend on the rows and columns that share a call, or on the width of a vector. */
    void (*multiply_quantized)(const tiled_quantized_product *p);
} tiled_kernels;

/* Those for this CPU. */
const tiled_kernels *machine_tiled_kernels(void);

#define DECLARE_TILED_KERNELS(isa) \
    void multiply_floats_##isa(const tiled_product *p); \
    void multiply_bytes_##isa(const tiled_product *p); \
    void multiply_quantized_##isa(const tiled_quantized_product *p);
DECLARE_TILED_KERNELS(baseline)
DECLARE_TILED_KERNELS(neon_dot)
DECLARE_TILED_KERNELS(avx2)
DECLARE_TILED_KERNELS(avx2_vnni)
DECLARE_TILED_KERNELS(avx512)
DECLARE_TILED_KERNELS(avx512_vnni)

#endif
