/* How scalar instructions are written in the languages of the C family. The text assumes that its reader
 * defines the types i32, i64, u32, u64, f32 and f64, and bits_to_f32, bits_to_f64, f32_bits and f64_bits. */
#ifndef KERNELS_LOOP_SPELLING_H
#define KERNELS_LOOP_SPELLING_H

#include "kernels/loop/nest.h"
#include "support/memory.h"

/* Every string is allocated in the arena, whose failure must have an escape. */
PRINTF_LIKE(2) const char *spell(arena *a, const char *format, ...);

const char *spell_type(lane_type type);
const char *spell_math_function(math_function function);

/* Exact, whatever the host's locale and floating-point state. */
const char *spell_constant(arena *a, lane_type type, int64_t bits);

/* The bits of what a reduction or a scan starts from. */
int64_t starting_bits(nest_op op, lane_type type);

/* A parameter is called p0, p1 and so on. */
const char *spell_int(arena *a, nest_int value);

/* The infix operator for `op`, or NULL if it has none. */
const char *spell_operator(nest_op op);

/* An instruction that only computes, on the named operands, the first of which has type `from`. Functions
 * such as sqrt are called as sqrt_f32. Signed arithmetic is left to wrap, which the reader must arrange. */
const char *spell_scalar(arena *a, nest_op op, lane_type type, lane_type from, const char *const *operands);

/* The name of a function-like op, such as "sqrt" or "lt". */
const char *spell_op(nest_op op);

#endif
