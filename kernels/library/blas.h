/* A product of any shape by OpenBLAS, on the calling thread and with no set-up. */
#ifndef KERNELS_LIBRARY_BLAS_H
#define KERNELS_LIBRARY_BLAS_H

#include "kernels/library/shapes.h"
#include "support/failure.h"

enum { BLAS_SCRATCH_BYTES = 128 << 10 };

/* Finds the routines, and fails if this build of OpenBLAS cannot be called from OpenMP threads. */
bool blas_open(failure *f);

/* After that, OpenBLAS's own function of this name; or NULL if it was linked statically. */
void *blas_symbol(const char *name);

/* Whether blas_multiply needs its scratch for this shape, or for the same with fewer rows or columns. */
bool blas_needs_scratch(lz_dtype dtype, const gemm_shape *s);

/* Takes float32, float64, complex, and bfloat16 with a float32 result. */
void blas_multiply(lz_dtype dtype, const gemm_shape *s, const void *a, const void *b, void *c, void *scratch);

#endif
