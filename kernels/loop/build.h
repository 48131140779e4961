/* Builds a nest's instructions from IR ops. Each op's arithmetic is written here once, for every
 * consumer: narrow dtypes, complex numbers and the common functions become plain instructions. */
#ifndef KERNELS_LOOP_BUILD_H
#define KERNELS_LOOP_BUILD_H

#include "ir/ops.h"
#include "kernels/loop/nest.h"
#include "support/memory.h"

/* Equal instructions are made once. The arena's failure must have an escape. */
typedef struct nest_builder nest_builder;

/* An element of a dtype, held in one instruction, or in two if it is complex. */
typedef struct element {
    lz_dtype dtype;
    int32_t real;
    union {
        int32_t imag;
        /* A 16-bit float that has only been moved also has its stored form, as a uint16. Through float32, a NaN's
         * bits could change, and they may be another dtype's data. */
        int32_t bits;
    };
} element;

#define NO_ELEMENT ((element){LZ_INFER, NO_INSTRUCTION, {NO_INSTRUCTION}})

/* `loops` gives the fields from `loop_count` to `sizes`. */
nest_builder *nest_begin(arena *a, const nest *loops);

/* Drops what no store needs. The nest, with all that it points to, is allocated in `home`. */
nest *nest_end(nest_builder *b, arena *home, int pointer_count, int parameter_count);

/* Strides and offsets count elements of `access->dtype`, which here may be complex; strides that are
 * parameters count its real parts, so the caller doubles them. `offset` is int64 or NO_ELEMENT. */
element nest_load(nest_builder *b, const nest_access *access, element offset);
void nest_store(nest_builder *b, const nest_access *access, element offset, element value);

element nest_constant(nest_builder *b, lz_dtype dtype, number value);
element nest_integer(nest_builder *b, nest_int value);         /* int64 */
element nest_index(nest_builder *b, lz_dtype dtype, int loop); /* int32 or int64 */

/* Any pointwise op, with the result's dtype. */
element nest_apply(nest_builder *b, ir_op op, lz_dtype dtype, const element *operands);

/* OP_SUM, OP_PROD, OP_AMAX, OP_AMIN or a scan over the ordered loops, of which there is at least one. */
element nest_reduce(nest_builder *b, ir_op op, element x);

/* The sum of x * y over the ordered loops, in widened(x.dtype). */
element nest_dot(nest_builder *b, element x, element y);

#endif
