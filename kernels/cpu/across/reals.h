/* The vectors of one build of these kernels. */
#ifndef KERNELS_CPU_ACROSS_REALS_H
#define KERNELS_CPU_ACROSS_REALS_H

#include "kernels/cpu/across/across.h"
#include "kernels/cpu/vectors.h"

#if REAL_BITS == 64
typedef double real;
typedef VECTOR_OF(int64_t) masks;
#else
typedef float real;
typedef VECTOR_OF(int32_t) masks;
#endif

typedef VECTOR_OF(real) reals;

enum { VECTOR_REALS = VECTOR_BYTES / sizeof(real) };

static inline reals all_of(real value) {
    return value - (reals){0};
}

#endif
