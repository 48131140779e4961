/* LAPACK's matrices are column-major, and it works on them in place, so most methods copy to scratch and back. Where
 * the transposed problem is as good, they work in the result. */
#include "kernels/library/lapack.h"

#include <math.h>

#include "kernels/library/blas_gate.h"
#include "kernels/library/lapack_calls.h"
#include "kernels/tuning.h"

enum { BLOCK = 64 /* no routine's panels are wider */, FIXED_WORK = 1 << 14, ALIGNMENT = 64 };

/* A row of columns that are a multiple of this apart falls in a few sets of the cache. */
enum { CROWDED_STRIDE_BYTES = 512 };

typedef struct job {
    linalg_method method;
    lz_dtype dtype;
    int m, n, r, k;
    char *const *operands, *const *results;
    char *a, *left, *right, *work, *real_work; /* scratch. `a` has m rows, and starts as the first operand */
    int *integer_work;
    int stride; /* between the columns of `a` */
    int work_count, real_work_count, integer_work_count, info;
} job;

/* ---- Scratch ---- */

/* How many elements each part of the scratch has. The workspaces are above the least that LAPACK documents. */
typedef struct needs {
    int64_t a, left, right, work, real_work, integer_work;
} needs;

static needs needs_of(const matrix_problem *p) {
    int64_t m = p->m, n = p->n, r = p->r, k = smaller(m, n), longer = larger(m, n),
            panels = BLOCK * (m + n) + FIXED_WORK;
    switch (p->method) {
    case METHOD_SOLVE: return (needs){m * n, .right = n * r, .integer_work = n};
    case METHOD_LU: return (needs){m * n};
    case METHOD_REFLECTORS:
    case METHOD_QR: return (needs){m * n, k, .work = BLOCK * n + FIXED_WORK};
    case METHOD_QR_COMPLETE: return (needs){m * longer, k, .work = BLOCK * longer + FIXED_WORK};
    case METHOD_EIGH: return (needs){m * n, .work = 2 * n * n + panels, 2 * n * n + 5 * n + 1, 5 * n + 3};
    case METHOD_EIGVALSH: return (needs){m * n, .work = panels, n + 1, 1};
    case METHOD_EIG:
    case METHOD_EIGVALS: return (needs){m * n, 2 * n, p->method == METHOD_EIG ? n * n : 0, 2 * panels, 2 * n};
    case METHOD_SVD: return (needs){m * n, m * k, k * n, 4 * k * k + panels, k * (5 * k + 2 * longer + 7), 8 * k};
    case METHOD_SVD_FULL: return (needs){m * n, m * m, n * n, 4 * k * k + panels, k * (5 * k + 2 * longer + 7), 8 * k};
    case METHOD_SVDVALS: return (needs){m * n, .work = k * k + panels, 7 * k, 8 * k};
    case METHOD_LEAST_SQUARES:
        return (needs){m * n, .right = longer * r, BLOCK * (n + r) + 4 * n + FIXED_WORK, 2 * n, n};
    case METHOD_EXPONENTIAL: return (needs){4 * n * n, n * n, n * n};
    default: return (needs){0};
    }
}

static void *take(char *scratch, size_t *used, int64_t count, int bytes) {
    size_t start = *used;
    *used += (size_t)round_up(larger(count, 1) * bytes, ALIGNMENT);
    return scratch ? scratch + start : NULL;
}

static int as_count(int64_t count) {
    return (int)smaller(count, INT32_MAX);
}

/* Returns the bytes that it has handed out. */
static size_t lay_out(const matrix_problem *p, char *scratch, job *j) {
    needs need = needs_of(p);
    size_t used = 0;
    int bytes = dtype_bytes(p->dtype), margin = ALIGNMENT / bytes;
    j->stride = p->m + (p->m * bytes % CROWDED_STRIDE_BYTES ? 0 : margin);
    j->a = take(scratch, &used, need.a + need.a / (CROWDED_STRIDE_BYTES / ALIGNMENT), bytes);
    j->left = take(scratch, &used, need.left, bytes);
    j->right = take(scratch, &used, need.right, bytes);
    j->work = take(scratch, &used, j->work_count = as_count(need.work), bytes);
    j->real_work = take(scratch, &used, parts_of(p->dtype) == 2 ? need.real_work : 0, bytes / 2);
    j->real_work_count = as_count(need.real_work);
    j->integer_work = take(scratch, &used, j->integer_work_count = as_count(need.integer_work), sizeof(int));
    return used;
}

size_t lapack_scratch_bytes(const matrix_problem *p) {
    return lay_out(p, NULL, &(job){0});
}

/* ---- Moving matrices ---- */

static size_t bytes_of(const job *j, int64_t elements) {
    return (size_t)elements * (size_t)dtype_bytes(j->dtype);
}

static bool is_complex(const job *j) {
    return kind_of(j->dtype) == KIND_COMPLEX;
}

static void load_a(const job *j) {
    copy_transposed(j->dtype, j->a, j->stride, j->operands[0], j->n, j->m, j->n);
}

/* From a column-major matrix whose columns are `stride` apart. */
static void store(const job *j, int result, const char *from, int stride, int rows, int columns) {
    copy_transposed(j->dtype, j->results[result], columns, from, stride, columns, rows);
}

static void add_to_diagonal(const job *j, char *square, int order, double value) {
    for (int64_t i = 0, at = 0; i < order; i++, at += (order + INT64_C(1)) * parts_of(j->dtype))
        set_part(j->dtype, square, at, part_at(j->dtype, square, at) + value);
}

/* ---- Solves and triangular factors ---- */

static void solve(job *j) {
    load_a(j);
    LAPACK(getrf, j->dtype, &j->n, &j->n, j->a, &j->stride, j->integer_work, &j->info);
    if (!j->r) return;
    copy_transposed(j->dtype, j->right, j->n, j->operands[1], j->r, j->n, j->r);
    LAPACK(getrs, j->dtype, "N", &j->n, &j->r, j->a, &j->stride, j->integer_work, j->right, &j->n, &(int){0});
    store(j, 0, j->right, j->n, j->n, j->r);
}

static void solve_triangular(job *j) {
    if (!j->r) return;
    const char *triangle = j->method == METHOD_SOLVE_LOWER ? "U" : "L", *a = j->operands[0];
    char *x = memcpy(j->results[0], j->operands[1], bytes_of(j, (int64_t)j->n * j->r));
    lapack_scalar one = scalar_of(j->dtype, 1);
    if (j->r == 1)
        LAPACK(trsv, j->dtype, triangle, "T", "N", &j->n, a, &j->n, x, &j->r);
    else
        LAPACK(trsm, j->dtype, "R", triangle, "N", "N", &j->r, &j->n, &one, a, &j->n, x, &j->r);
}

static void copy_lower_triangle(const job *j, char *to) {
    for (int64_t i = 0, n = j->n; i < n; i++) {
        memcpy(to + bytes_of(j, i * n), j->operands[0] + bytes_of(j, i * n), bytes_of(j, i + 1));
        memset(to + bytes_of(j, i * n + i + 1), 0, bytes_of(j, n - i - 1));
    }
}

/* OpenBLAS lets a NaN through. */
static void factor_cholesky(job *j) {
    char *l = j->results[0];
    copy_lower_triangle(j, l);
    LAPACK(potrf, j->dtype, "U", &j->n, l, &j->n, &j->info);
    for (int i = 0; i < j->n && !j->info; i++)
        if (isnan(part_at(j->dtype, l, i * (j->n + INT64_C(1)) * parts_of(j->dtype)))) j->info = i + 1;
}

static void factor_lu(job *j) {
    load_a(j);
    LAPACK(getrf, j->dtype, &j->m, &j->n, j->a, &j->stride, j->results[1], &j->info);
    store(j, 0, j->a, j->stride, j->m, j->n);
}

static void factor_qr(job *j) {
    char *taus = j->method == METHOD_REFLECTORS ? j->results[1] : j->left;
    load_a(j);
    LAPACK(geqrf, j->dtype, &j->m, &j->n, j->a, &j->stride, taus, j->work, &j->work_count, &j->info);
    if (j->method == METHOD_REFLECTORS) return store(j, 0, j->a, j->stride, j->m, j->n);
    int width = j->method == METHOD_QR ? j->k : j->m;
    store(j, 1, j->a, j->stride, width, j->n);
    for (int64_t i = 1; i < width; i++) memset(j->results[1] + bytes_of(j, i * j->n), 0, bytes_of(j, smaller(i, j->n)));
    LAPACK(orgqr, j->dtype, &j->m, &width, &j->k, j->a, &j->stride, taus, j->work, &j->work_count, &j->info);
    store(j, 0, j->a, j->stride, j->m, width);
}

/* ---- Spectra. These routines print a complaint about a number that is not finite, so they never see one. ---- */

static bool load_finite_a(job *j) {
    load_a(j);
    j->info = !all_are_finite(j->dtype, j->operands[0], (int64_t)j->m * j->n);
    return !j->info;
}

static void find_hermitian_spectrum(job *j) {
    const char *wanted = j->method == METHOD_EIGH ? "V" : "N";
    load_a(j);
    for (int64_t i = 0; i < j->n; i++)
        j->info |= !all_are_finite(j->dtype, j->a + bytes_of(j, i * j->stride + i), j->n - i);
    if (j->info) return;
    if (is_complex(j))
        LAPACK(syevd, j->dtype, wanted, "L", &j->n, j->a, &j->stride, j->results[0], j->work, &j->work_count,
               j->real_work, &j->real_work_count, j->integer_work, &j->integer_work_count, &j->info);
    else
        LAPACK(syevd, j->dtype, wanted, "L", &j->n, j->a, &j->stride, j->results[0], j->work, &j->work_count,
               j->integer_work, &j->integer_work_count, &j->info);
    if (j->method == METHOD_EIGH) store(j, 1, j->a, j->stride, j->n, j->n);
}

/* For a real matrix, a conjugate pair of vectors is two columns: the real part and the imaginary part. */
static void store_real_spectrum(const job *j, const char *real_parts, const char *imaginary_parts) {
    for (int64_t column = 0, n = j->n; column < n; column++) {
        double imaginary = part_at(j->dtype, imaginary_parts, column);
        set_part(j->dtype, j->results[0], 2 * column, part_at(j->dtype, real_parts, column));
        set_part(j->dtype, j->results[0], 2 * column + 1, imaginary);
        int64_t first = (imaginary < 0 ? column - 1 : column) * n;
        for (int64_t i = 0; j->method == METHOD_EIG && i < n; i++) {
            double across = imaginary ? copysign(1, imaginary) * part_at(j->dtype, j->right, first + n + i) : 0;
            set_part(j->dtype, j->results[1], 2 * (i * n + column), part_at(j->dtype, j->right, first + i));
            set_part(j->dtype, j->results[1], 2 * (i * n + column) + 1, across);
        }
    }
}

static void find_spectrum(job *j) {
    const char *wanted = j->method == METHOD_EIG ? "V" : "N";
    if (!load_finite_a(j)) return;
    if (is_complex(j)) {
        LAPACK(geev, j->dtype, "N", wanted, &j->n, j->a, &j->stride, j->results[0], j->left, &j->n, j->right, &j->n,
               j->work, &j->work_count, j->real_work, &j->info);
        if (j->method == METHOD_EIG) store(j, 1, j->right, j->n, j->n, j->n);
        return;
    }
    char *imaginary_parts = j->left + bytes_of(j, j->n);
    LAPACK(geev, j->dtype, "N", wanted, &j->n, j->a, &j->stride, j->left, imaginary_parts, j->left, &j->n, j->right,
           &j->n, j->work, &j->work_count, &j->info);
    if (!j->info) store_real_spectrum(j, j->left, imaginary_parts);
}

static void find_singular_values(job *j) {
    bool is_full = j->method == METHOD_SVD_FULL;
    const char *wanted = is_full ? "A" : j->method == METHOD_SVD ? "S" : "N";
    int left_count = is_full ? j->m : j->k, right_count = is_full ? j->n : j->k;
    if (!load_finite_a(j)) return;
    if (is_complex(j))
        LAPACK(gesdd, j->dtype, wanted, &j->m, &j->n, j->a, &j->stride, j->results[0], j->left, &j->m, j->right,
               &right_count, j->work, &j->work_count, j->real_work, j->integer_work, &j->info);
    else
        LAPACK(gesdd, j->dtype, wanted, &j->m, &j->n, j->a, &j->stride, j->results[0], j->left, &j->m, j->right,
               &right_count, j->work, &j->work_count, j->integer_work, &j->info);
    if (j->method == METHOD_SVDVALS) return;
    store(j, 1, j->left, j->m, j->m, left_count);
    store(j, 2, j->right, right_count, right_count, j->n);
}

static void fit_least_squares(job *j) {
    int height = (int)larger(j->m, j->n), rank = 0;
    if (!load_finite_a(j) || (j->info = !all_are_finite(j->dtype, j->operands[1], (int64_t)j->m * j->r))) return;
    memset(j->right, 0, bytes_of(j, (int64_t)height * j->r));
    memset(j->integer_work, 0, sizeof(int) * (size_t)j->n); /* every column is free to be a pivot */
    copy_transposed(j->dtype, j->right, height, j->operands[1], j->r, j->m, j->r);
    LAPACK(gelsy, j->dtype, &j->m, &j->n, &j->r, j->a, &j->stride, j->right, &height, j->integer_work, j->operands[2],
           &rank, j->work, &j->work_count, is_complex(j) ? (void *)j->real_work : &j->info,
           is_complex(j) ? &j->info : NULL);
    store(j, 0, j->right, height, j->n, j->r);
    *(int64_t *)j->results[1] = rank;
}

/* ---- The exponential: a Taylor series of the matrix over a power of two, which is then squared ---- */

static void multiply(const job *j, char *to, const char *x, const char *y) {
    lapack_scalar one = scalar_of(j->dtype, 1), zero = {0};
    LAPACK(gemm, j->dtype, "N", "N", &j->n, &j->n, &j->n, &one, x, &j->n, y, &j->n, &zero, to, &j->n);
}

static void add_multiple(const job *j, char *to, double factor, const char *x) {
    lapack_scalar alpha = scalar_of(j->dtype, factor);
    LAPACK(axpy, j->dtype, &(int){j->n * j->n}, &alpha, x, &(int){1}, to, &(int){1});
}

/* A bound on the largest sum of magnitudes in a row. */
static double row_norm(const job *j) {
    double largest = 0;
    for (int64_t i = 0, length = (int64_t)j->n * parts_of(j->dtype); i < j->n; i++) {
        double sum = 0;
        for (int64_t at = i * length; at < (i + 1) * length; at++) sum += fabs(part_at(j->dtype, j->operands[0], at));
        if (!(sum <= largest) && !isnan(largest)) largest = sum;
    }
    return largest;
}

/* Paterson and Stockmeyer's scheme: a polynomial in the fourth power, whose coefficients are cubics. */
static void exponentiate(job *j) {
    enum {
        POWERS = 4,
        MOST_TERMS = 24,
        NORM_BITS = 1 /* with a norm under 2, the first term left out is below an ulp */
    };
    size_t bytes = bytes_of(j, (int64_t)j->n * j->n);
    double norm = row_norm(j), coefficients[MOST_TERMS] = {1};
    if (!(isfinite(norm))) return (void)(j->info = 1);
    int terms = real_dtype(j->dtype) == LZ_FLOAT32 ? 16 : MOST_TERMS,
        squarings = norm < 2 ? 0 : ilogb(norm) + 1 - NORM_BITS;
    for (int i = 1; i < terms; i++) coefficients[i] = coefficients[i - 1] / i;
    char *powers[] = {NULL, j->a, j->a + bytes, j->a + 2 * bytes, j->a + 3 * bytes}, *sum = j->left, *next = j->right;
    add_multiple(j, memset(powers[1], 0, bytes), ldexp(1, -squarings), j->operands[0]);
    for (int i = 2; i <= POWERS; i++) multiply(j, powers[i], powers[i - 1], powers[1]);
    memset(next, 0, bytes);
    for (int first = terms - POWERS; first >= -POWERS * squarings; first -= POWERS) {
        if (first < terms - POWERS) multiply(j, next, sum, first < 0 ? sum : powers[POWERS]);
        for (int i = POWERS - 1; first >= 0 && i > 0; i--) add_multiple(j, next, coefficients[first + i], powers[i]);
        if (first >= 0) add_to_diagonal(j, next, j->n, coefficients[first]);
        char *made = next;
        next = sum, sum = made;
    }
    memcpy(j->results[0], sum, bytes);
}

/* ---- Any method ---- */

static int64_t side_named(const job *j, char letter) {
    return letter == 'm' ? j->m : letter == 'n' ? j->n : letter == 'r' ? j->r : j->k;
}

/* Gives every result a value without LAPACK: NaN after a failure, and for an empty matrix zeros or a whole basis. */
static void fill_results(const job *j) {
    const method_info *method = &method_table[j->method];
    for (int k = 0; k < method->result_count; k++) {
        const char *place = method->results[k];
        lz_dtype dtype = place_dtype(place, j->dtype);
        int64_t count = 1;
        for (const char *letter = place + 1; *letter; letter++) count *= side_named(j, *letter);
        if (!count) continue;
        memset(j->results[k], j->info && kind_of(dtype) >= KIND_FLOAT ? 0xff : 0, (size_t)(count * dtype_bytes(dtype)));
        bool is_basis = !j->info && place_rank(place) == 2 && place[1] == place[2];
        if (is_basis) add_to_diagonal(j, j->results[k], (int)side_named(j, place[1]), 1);
    }
}

void lapack_run(const matrix_problem *p, char *const *places, void *scratch) {
    static void (*const methods[METHOD_COUNT])(job *) = {
        [METHOD_SOLVE] = solve,
        [METHOD_SOLVE_LOWER... METHOD_SOLVE_UPPER] = solve_triangular,
        [METHOD_CHOLESKY] = factor_cholesky,
        [METHOD_LU] = factor_lu,
        [METHOD_REFLECTORS... METHOD_QR_COMPLETE] = factor_qr,
        [METHOD_EIGH... METHOD_EIGVALSH] = find_hermitian_spectrum,
        [METHOD_EIG... METHOD_EIGVALS] = find_spectrum,
        [METHOD_SVD... METHOD_SVDVALS] = find_singular_values,
        [METHOD_LEAST_SQUARES] = fit_least_squares,
        [METHOD_EXPONENTIAL] = exponentiate,
    };
    const method_info *method = &method_table[p->method];
    job j = {p->method, p->dtype, p->m, p->n, p->r, (int)smaller(p->m, p->n), places, places + method->arity};
    lay_out(p, scratch, &j);
    if (j.k) {
        bool is_qr = p->method >= METHOD_REFLECTORS && p->method <= METHOD_QR_COMPLETE; /* threads only slow it */
        bool wants_threads = j.k >= default_tuning.least_threaded_matrix && !is_qr;
        blas_pass pass = wants_threads ? blas_gate_enter_with_threads() : blas_gate_enter(true, true);
        methods[p->method](&j);
        blas_gate_leave(pass);
    }
    if (!j.k || (j.info && p->method >= METHOD_EIGH)) fill_results(&j);
    int last = method->result_count - 1;
    if (!strcmp(method->results[last], "I")) *(int32_t *)j.results[last] = j.info;
}
