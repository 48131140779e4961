/* Kernels that give each vector lane a problem of its own: a small matrix, or a row to transform. So a result never
 * depends on which others share its call. Each is compiled for each instruction set, in float and in double. */
#ifndef KERNELS_CPU_ACROSS_ACROSS_H
#define KERNELS_CPU_ACROSS_ACROSS_H

#include "ir/fourier.h"
#include "ir/linalg.h"

enum {
    MOST_ACROSS = 16,          /* problems in a call */
    LARGEST_SMALL_MATRIX = 16, /* rows or columns */
    MOST_MATRIX_PLACES = MOST_LINALG_OPERANDS + MOST_LINALG_RESULTS,
};

/* An OP_LINALG's method and sizes, under the letters of ir/linalg.h. */
typedef struct matrix_problem {
    linalg_method method;
    lz_dtype dtype;
    int m, n, r;
} matrix_problem;

/* The row-major operands of one problem, and then its results. */
typedef char *matrix_places[MOST_MATRIX_PLACES];

static inline bool has_small_kernel(linalg_method method, lz_dtype dtype) {
    return kind_of(dtype) == KIND_FLOAT && method <= METHOD_QR_COMPLETE;
}

typedef struct fft_problem {
    fft_kind kind;
    int64_t length;
    int64_t from_stride, to_stride; /* along the axis, in elements */
} fft_problem;

typedef struct fft_plan fft_plan;

typedef struct across_kernels {
    void (*solve_small)(const matrix_problem *p, const matrix_places *places, int count);
    /* Returns the bytes that a plan takes, and makes it there unless `memory` is NULL. That is aligned for a vector. */
    size_t (*plan_fft)(const fft_problem *p, void *memory);
    void (*run_fft)(const fft_plan *plan, char *const *from, char *const *to, int count);
} across_kernels;

/* For a real or a complex dtype. */
const across_kernels *machine_across_kernels(lz_dtype dtype);

#define DECLARE_ACROSS_KERNELS(build) \
    void solve_small_##build(const matrix_problem *p, const matrix_places *places, int count); \
    size_t plan_fft_##build(const fft_problem *p, void *memory); \
    void run_fft_##build(const fft_plan *plan, char *const *from, char *const *to, int count);
#define DECLARE_ACROSS_BUILDS(isa) DECLARE_ACROSS_KERNELS(isa##_32) DECLARE_ACROSS_KERNELS(isa##_64)
DECLARE_ACROSS_BUILDS(baseline)
DECLARE_ACROSS_BUILDS(avx2)
DECLARE_ACROSS_BUILDS(avx512)

#endif
