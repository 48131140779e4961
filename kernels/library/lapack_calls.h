/* Calling LAPACK and BLAS for any of their four dtypes, and moving matrices to and from their column-major order. */
#ifndef KERNELS_LIBRARY_LAPACK_CALLS_H
#define KERNELS_LIBRARY_LAPACK_CALLS_H

#include <string.h>

#include "support/dtype.h"

/* X(the real routine, the complex one), without their first letters. */
#define LAPACK_ROUTINES(X) \
    X(axpy, axpy) \
    X(gemm, gemm) \
    X(trsm, trsm) \
    X(trsv, trsv) \
    X(getrf, getrf) \
    X(getrs, getrs) \
    X(potrf, potrf) \
    X(geqrf, geqrf) \
    X(orgqr, ungqr) \
    X(syevd, heevd) \
    X(geev, geev) \
    X(gesdd, gesdd) \
    X(gelsy, gelsy)

typedef enum lapack_routine {
#define X(name, complex_name) LAPACK_##name,
    LAPACK_ROUTINES(X)
#undef X
        LAPACK_ROUTINE_COUNT
} lapack_routine;

enum { MOST_LAPACK_ARGUMENTS = 20 };

/* Fortran takes every argument by its address. None may be NULL. */
void lapack_call(lapack_routine routine, lz_dtype dtype, const void *const *arguments);
#define LAPACK(name, dtype, ...) lapack_call(LAPACK_##name, dtype, (const void *[MOST_LAPACK_ARGUMENTS]){__VA_ARGS__})

/* to[j * to_stride + i] = from[i * from_stride + j] */
void copy_transposed(lz_dtype dtype, void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows,
                     int64_t columns);

/* Number `index` of an array of a dtype's real parts. A complex element is two of them. */
static inline double part_at(lz_dtype dtype, const void *parts, int64_t index) {
    return real_dtype(dtype) == LZ_FLOAT32 ? ((const float *)parts)[index] : ((const double *)parts)[index];
}

static inline void set_part(lz_dtype dtype, void *parts, int64_t index, double value) {
    if (real_dtype(dtype) == LZ_FLOAT32)
        ((float *)parts)[index] = (float)value;
    else
        ((double *)parts)[index] = value;
}

static inline int parts_of(lz_dtype dtype) {
    return kind_of(dtype) == KIND_COMPLEX ? 2 : 1;
}

/* A real number as an element of any of the dtypes. */
typedef struct lapack_scalar {
    _Alignas(double) char bytes[2 * sizeof(double)];
} lapack_scalar;

static inline lapack_scalar scalar_of(lz_dtype dtype, double value) {
    lapack_scalar s = {0};
    if (real_dtype(dtype) == LZ_FLOAT32)
        memcpy(s.bytes, &(float){(float)value}, sizeof(float));
    else
        memcpy(s.bytes, &value, sizeof value);
    return s;
}

bool all_are_finite(lz_dtype dtype, const void *elements, int64_t count);

#endif
