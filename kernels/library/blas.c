#include "kernels/library/blas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>

#include "kernels/library/blas_gate.h"
#include "kernels/tuning.h"
#include "support/dtype.h"
#include "support/numbers.h"

#define ROUTINES(X) \
    X(sgemm) \
    X(dgemm) \
    X(cgemm) \
    X(zgemm) \
    X(sgemv) \
    X(dgemv) \
    X(cgemv) \
    X(zgemv)

enum {
    DIRECT_VOLUME = 100 * 100 * 100, /* up to this m n k, the AVX-512 kernels read the factors where they lie */
    KERNEL_ROWS = 6,                 /* which they take this many at a time */
    UNTHREADED_VOLUME = 4096,        /* OpenBLAS starts no threads below this, for any routine */
    UNTHREADED_REAL_GEMM = 1 << 18,
    SQUARE = 64, /* two such squares of complex128 fill the scratch */
};

static struct {
#define X(name) __typeof__(cblas_##name) *name;
    ROUTINES(X)
#undef X
    bool has_direct_kernels;
    void *library;
} blas;

void *blas_symbol(const char *name) {
    return blas.library ? dlsym(blas.library, name) : NULL;
}

/* Another BLAS in the process, such as PyTorch's MKL, would take over the plain names if it was loaded first.
 * So they are looked up in the library that defines one of OpenBLAS's own, unless that was linked statically. */
static void find_routines(void) {
    Dl_info where;
    blas.library =
        dladdr((void *)openblas_get_corename, &where) ? dlopen(where.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
#define X(name) \
    if (!(blas.name = blas_symbol("cblas_" #name))) blas.name = cblas_##name;
    ROUTINES(X)
#undef X
    blas_gate_open(blas.library ? blas.library : RTLD_DEFAULT);
    const char *core = openblas_get_corename();
    blas.has_direct_kernels =
        !strcasecmp(core, "SkylakeX") || !strcasecmp(core, "Cooperlake") || !strcasecmp(core, "SapphireRapids");
}

bool blas_open(failure *f) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_routines);
    return openblas_get_parallel() == OPENBLAS_OPENMP ||
           fail(f, LZ_ERROR_DEVICE, "Lazuli needs the OpenMP build of OpenBLAS, but this one was loaded: %s",
                openblas_get_config());
}

/* A matrix as BLAS takes it: `leading` covers a row, or a column if `transposed`, even when there is only one. */
typedef struct matrix {
    const char *data;
    int64_t leading;
    bool transposed;
} matrix;

static matrix matrix_of(const void *data, int64_t rows, int64_t columns, int64_t row, int64_t column) {
    if (columns > 1 && column != 1) return (matrix){data, column, true};
    return (matrix){data, rows > 1 ? row : columns, false};
}

static int64_t row_stride(matrix x) {
    return x.transposed ? 1 : x.leading;
}

static int64_t column_stride(matrix x) {
    return x.transposed ? x.leading : 1;
}

static enum CBLAS_TRANSPOSE flag(bool transposed) {
    return transposed ? CblasTrans : CblasNoTrans;
}

static const float complex64_scales[2][2] = {{0, 0}, {1, 0}};
static const double complex128_scales[2][2] = {{0, 0}, {1, 0}};

#define CALL(routine, dtype, arguments, beta) \
    switch (dtype) { \
    case LZ_FLOAT32: blas.s##routine arguments(1, beta); break; \
    case LZ_FLOAT64: blas.d##routine arguments(1, beta); break; \
    case LZ_COMPLEX64: blas.c##routine arguments(complex64_scales[1], complex64_scales[beta]); break; \
    default: blas.z##routine arguments(complex128_scales[1], complex128_scales[beta]); break; \
    }

static void call_gemm(lz_dtype dtype, blasint m, blasint n, blasint k, matrix a, matrix b, bool adds, void *c,
                      blasint c_row) {
#define ARGUMENTS(alpha, beta) \
    (CblasRowMajor, flag(a.transposed), flag(b.transposed), m, n, k, alpha, (const void *)a.data, (blasint)a.leading, \
     (const void *)b.data, (blasint)b.leading, beta, c, c_row)
    CALL(gemm, dtype, ARGUMENTS, adds)
#undef ARGUMENTS
}

/* y = a x, where a is rows x columns. */
static void call_gemv(lz_dtype dtype, blasint rows, blasint columns, matrix a, const void *x, blasint x_stride, void *y,
                      blasint y_stride) {
#define ARGUMENTS(alpha, beta) \
    (CblasRowMajor, flag(a.transposed), a.transposed ? columns : rows, a.transposed ? rows : columns, alpha, \
     (const void *)a.data, (blasint)a.leading, x, x_stride, beta, y, y_stride)
    CALL(gemv, dtype, ARGUMENTS, 0)
#undef ARGUMENTS
}

/* Copies part of `x` into dense rows, widening bfloat16. */
static matrix copy_square(lz_dtype dtype, matrix x, int64_t row, int64_t column, int64_t rows, int64_t columns,
                          char *to) {
    int64_t bytes = dtype_bytes(dtype);
    for (int64_t i = 0; i < rows; i++) {
        const char *from = x.data + ((row + i) * row_stride(x) + column * column_stride(x)) * bytes;
        for (int64_t j = 0; j < columns; j++) {
            if (dtype == LZ_BFLOAT16)
                ((uint32_t *)to)[i * columns + j] = (uint32_t)((const uint16_t *)from)[j * column_stride(x)] << 16;
            else
                memcpy(to + (i * columns + j) * bytes, from + j * column_stride(x) * bytes, (size_t)bytes);
        }
    }
    return (matrix){to, columns, false};
}

/* For what BLAS cannot take as it lies: bfloat16, and sizes or strides past 32 bits. */
static void multiply_by_squares(lz_dtype dtype, const gemm_shape *s, matrix a, matrix b, char *c, char *scratch) {
    lz_dtype wide = widened(dtype);
    int64_t band = s->c_row > INT_MAX ? 1 : SQUARE;
    for (int64_t j = 0; j < s->n; j += SQUARE) {
        for (int64_t l = 0; l < s->k; l += SQUARE) {
            int64_t n = smaller(SQUARE, s->n - j), k = smaller(SQUARE, s->k - l);
            matrix b_square = copy_square(dtype, b, l, j, k, n, scratch);
            for (int64_t i = 0; i < s->m; i += band) {
                int64_t m = smaller(band, s->m - i);
                matrix a_square = copy_square(dtype, a, i, l, m, k, scratch + BLAS_SCRATCH_BYTES / 2);
                call_gemm(wide, (blasint)m, (blasint)n, (blasint)k, a_square, b_square, l > 0,
                          c + (i * s->c_row + j) * dtype_bytes(wide), (blasint)(m > 1 ? s->c_row : n));
            }
        }
    }
}

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

static inline void transpose_square(const float *from, int64_t from_row, float *to, int64_t to_row) {
    quad r[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) r[i] = *(const quad *)(from + i * from_row);
    quad low01 = __builtin_shufflevector(r[0], r[1], 0, 4, 1, 5),
         high01 = __builtin_shufflevector(r[0], r[1], 2, 6, 3, 7);
    quad low23 = __builtin_shufflevector(r[2], r[3], 0, 4, 1, 5),
         high23 = __builtin_shufflevector(r[2], r[3], 2, 6, 3, 7);
    *(quad *)to = __builtin_shufflevector(low01, low23, 0, 1, 4, 5);
    *(quad *)(to + to_row) = __builtin_shufflevector(low01, low23, 2, 3, 6, 7);
    *(quad *)(to + 2 * to_row) = __builtin_shufflevector(high01, high23, 0, 1, 4, 5);
    *(quad *)(to + 3 * to_row) = __builtin_shufflevector(high01, high23, 2, 3, 6, 7);
}

/* An odd number of cache lines, so that a column of the copy spreads over the cache's sets. */
static int64_t padded_row(int64_t n) {
    return (divide_up(n, 16) | 1) * 16;
}

/* Both sizes are at least 4, and the last square on each axis overlaps the one before. */
static matrix untranspose(matrix b, int64_t k, int64_t n, float *to) {
    int64_t row = padded_row(n);
    for (int64_t j = 0; j < n; j += 4) {
        for (int64_t l = 0; l < k; l += 4) {
            int64_t column = smaller(j, n - 4), depth = smaller(l, k - 4);
            transpose_square((const float *)b.data + column * b.leading + depth, b.leading, to + depth * row + column,
                             row);
        }
    }
    return (matrix){(const char *)to, row, false};
}

static bool fits_in_32_bits(const gemm_shape *s, matrix a, matrix b) {
    return (s->m | s->n | s->k | a.leading | b.leading | (s->m > 1 ? s->c_row : 0)) <= INT_MAX;
}

bool blas_needs_scratch(lz_dtype dtype, const gemm_shape *s) {
    matrix a = matrix_of(NULL, s->m, s->k, s->a_row, s->a_column),
           b = matrix_of(NULL, s->k, s->n, s->b_row, s->b_column);
    return dtype == LZ_BFLOAT16 || !fits_in_32_bits(s, a, b) ||
           (b.transposed && s->m >= default_tuning.blas_untransposing_rows);
}

static bool repays_untransposing(lz_dtype dtype, const gemm_shape *s) {
    enum { AVX512_FLOATS = 16, QUAD_FLOATS = 4 };
    bool fills_vectors = s->n >= AVX512_FLOATS && s->k >= QUAD_FLOATS;
    bool fits_scratch = s->k * padded_row(s->n) <= BLAS_SCRATCH_BYTES / (int)sizeof(float);
    return dtype == LZ_FLOAT32 && s->m >= default_tuning.blas_untransposing_rows && fills_vectors && fits_scratch;
}

static void multiply_matrices(lz_dtype dtype, const gemm_shape *s, matrix a, matrix b, char *c, void *scratch) {
    int64_t band = s->m, depth = s->k, bytes = dtype_bytes(dtype);
    if (blas.has_direct_kernels && kind_of(dtype) == KIND_FLOAT) {
        const tuning *t = &default_tuning;
        if (b.transposed && repays_untransposing(dtype, s)) b = untranspose(b, s->k, s->n, scratch);
        int64_t b_bytes = s->n * s->k * bytes;
        bool has_slabs = dtype == LZ_FLOAT64 && b_bytes > t->blas_slab_bytes;
        int64_t slab = has_slabs ? divide_up(s->k, divide_up(s->k, t->blas_slab_depth)) : s->k;
        int64_t most = DIRECT_VOLUME / (s->n * slab);
        if (!b.transposed && most >= t->blas_least_band_rows && b_bytes <= t->blas_direct_factor_bytes)
            band = most / KERNEL_ROWS * KERNEL_ROWS, depth = slab;
    }
    for (int64_t i = 0; i < s->m; i += band) {
        for (int64_t l = 0; l < s->k; l += depth) {
            matrix left = {a.data + (i * row_stride(a) + l * column_stride(a)) * bytes, a.leading, a.transposed};
            matrix right = {b.data + l * row_stride(b) * bytes, b.leading, b.transposed};
            call_gemm(dtype, (blasint)smaller(band, s->m - i), (blasint)s->n, (blasint)smaller(depth, s->k - l), left,
                      right, l > 0, c + i * s->c_row * bytes, (blasint)(s->m > 1 ? s->c_row : s->n));
        }
    }
}

void blas_multiply(lz_dtype dtype, const gemm_shape *s, const void *a_data, const void *b_data, void *c,
                   void *scratch) {
    if (s->m == 0 || s->n == 0) return;
    if (s->k == 0) {
        int64_t bytes = dtype_bytes(widened(dtype));
        for (int64_t i = 0; i < s->m; i++) memset((char *)c + i * s->c_row * bytes, 0, (size_t)(s->n * bytes));
        return;
    }
    matrix a = matrix_of(a_data, s->m, s->k, s->a_row, s->a_column);
    matrix b = matrix_of(b_data, s->k, s->n, s->b_row, s->b_column);
    double volume = (double)s->m * (double)s->n * (double)s->k;
    bool is_real = kind_of(dtype) == KIND_FLOAT;
    bool is_direct = blas.has_direct_kernels && is_real && volume <= UNTHREADED_REAL_GEMM;
    bool is_vector = s->n == 1 || (s->m == 1 && (!is_direct || b.transposed));
    bool may_thread = volume > (is_real && !is_vector ? UNTHREADED_REAL_GEMM : UNTHREADED_VOLUME - 1);
    bool takes_buffer = !is_direct || is_vector || a.transposed || b.transposed;

    blas_pass pass = blas_gate_enter(takes_buffer, may_thread);
    if (dtype == LZ_BFLOAT16 || !fits_in_32_bits(s, a, b))
        multiply_by_squares(dtype, s, a, b, c, scratch);
    else if (!is_vector)
        multiply_matrices(dtype, s, a, b, c, scratch);
    else if (s->m == 1)
        call_gemv(dtype, (blasint)s->n, (blasint)s->k, (matrix){b.data, b.leading, !b.transposed}, a.data,
                  (blasint)column_stride(a), c, 1);
    else
        call_gemv(dtype, (blasint)s->m, (blasint)s->k, a, b.data, (blasint)row_stride(b), c, (blasint)s->c_row);
    blas_gate_leave(pass);
}
