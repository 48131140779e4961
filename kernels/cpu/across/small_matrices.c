/* Solves and factorisations of small real matrices, one in each lane. They choose pivots and signs as LAPACK does, but
 * by masks, so nothing branches on a value. */
#include <tgmath.h>

#include "kernels/cpu/across/reals.h"

/* A row has room for a right side, or for Q, after its own columns. */
typedef reals matrix[LARGEST_SMALL_MATRIX][2 * LARGEST_SMALL_MATRIX + 1];

typedef struct group {
    const matrix_places *places;
    int count;
} group;

static inline reals chosen(masks condition, reals yes, reals no) {
    return (reals)((condition & (masks)yes) | (~condition & (masks)no));
}

static inline masks sign_bits(reals x) {
    return (masks)x & (masks)all_of(-0.0F);
}

static inline reals magnitude(reals x) {
    return (reals)((masks)x ^ sign_bits(x));
}

static inline reals square_root(reals x) {
    UNROLLED for (int lane = 0; lane < VECTOR_REALS; lane++) x[lane] = sqrt(x[lane]);
    return x;
}

/* A status keeps the first step at which a lane failed, counted from 1. */
static inline reals noting(reals status, masks fails, int step) {
    return chosen(fails & (status == 0), all_of((real)(step + 1)), status);
}

/* ---- Moving matrices in and out. Spare lanes repeat the last problem. ---- */

static void load(const group *g, int place, int rows, int columns, matrix a, int first_column) {
    const real *from[VECTOR_REALS];
    for (int lane = 0; lane < VECTOR_REALS; lane++) from[lane] = (real *)g->places[smaller(lane, g->count - 1)][place];
    for (int i = 0, at = 0; i < rows; i++)
        for (int j = 0; j < columns; j++, at++) {
            reals v;
            UNROLLED for (int lane = 0; lane < VECTOR_REALS; lane++) v[lane] = from[lane][at];
            a[i][first_column + j] = v;
        }
}

static void store(const group *g, int place, int rows, int columns, matrix a, int first_column) {
    real *to[VECTOR_REALS];
    for (int lane = 0; lane < VECTOR_REALS; lane++) to[lane] = (real *)g->places[smaller(lane, g->count - 1)][place];
    for (int i = 0, at = 0; i < rows; i++)
        for (int j = 0; j < columns; j++, at++) {
            const real *v = (const real *)&a[i][first_column + j];
            UNROLLED for (int lane = 0; lane < VECTOR_REALS; lane++) to[lane][at] = v[lane];
        }
}

static void store_integers(const group *g, int place, const reals *values, int count) {
    for (int lane = 0; lane < g->count; lane++)
        for (int i = 0; i < count; i++) ((int32_t *)g->places[lane][place])[i] = (int32_t)values[i][lane];
}

/* ---- The methods ---- */

/* The first of the largest elements of column k, from row k down. */
static reals pivot_row(matrix a, int m, int k) {
    reals row = all_of((real)k), largest = magnitude(a[k][k]);
    for (int i = k + 1; i < m; i++) {
        masks is_larger = magnitude(a[i][k]) > largest;
        largest = chosen(is_larger, magnitude(a[i][k]), largest);
        row = chosen(is_larger, all_of((real)i), row);
    }
    return row;
}

static void swap_rows(reals *x, reals *y, masks condition, int first, int end) {
    for (int j = first; j < end; j++) {
        reals old = x[j];
        x[j] = chosen(condition, y[j], old);
        y[j] = chosen(condition, old, y[j]);
    }
}

/* Gaussian elimination of an m x n matrix whose rows go on to `width`. Without `pivots`, L is left in no order. */
static reals eliminate(matrix a, int m, int n, int width, reals *pivots) {
    reals status = {0};
    for (int k = 0; k < m && k < n; k++) {
        reals row = pivot_row(a, m, k);
        for (int i = k + 1; i < m; i++) swap_rows(a[k], a[i], row == (real)i, pivots ? 0 : k, width);
        if (pivots) pivots[k] = row + 1;
        masks is_singular = a[k][k] == 0;
        status = noting(status, is_singular, k);
        reals divisor = chosen(is_singular, all_of(1), a[k][k]);
        for (int i = k + 1; i < m; i++) {
            reals factor = a[i][k] /= divisor;
            for (int j = k + 1; j < width; j++) a[i][j] -= factor * a[k][j];
        }
    }
    return status;
}

/* Replaces the r columns that follow a triangle of order n by the solution. */
static void substitute(matrix a, int n, int r, bool is_upper) {
    for (int step = 0; step < n; step++) {
        int i = is_upper ? n - 1 - step : step, first = is_upper ? i + 1 : 0;
        for (int j = n; j < n + r; j++) {
            reals rest = a[i][j];
            for (int k = first; k < first + step; k++) rest -= a[i][k] * a[k][j];
            a[i][j] = rest / a[i][i];
        }
    }
}

static reals factor_cholesky(matrix a, int n) {
    reals status = {0};
    for (int j = 0; j < n; j++)
        for (int i = j; i < n; i++) {
            reals rest = a[i][j];
            for (int k = 0; k < j; k++) rest -= a[i][k] * a[j][k];
            if (i == j) status = noting(status, ~(rest > 0), j);
            a[j][i] = (reals){0};
            a[i][j] = i == j ? square_root(rest) : rest / a[j][j];
        }
    return status;
}

/* Applies the reflector that lies below the diagonal in column k to these columns. */
static void reflect(matrix a, int m, int k, reals tau, int first, int end) {
    for (int j = first; j < end; j++) {
        reals along = a[k][j];
        for (int i = k + 1; i < m; i++) along += a[i][k] * a[i][j];
        along *= tau;
        a[k][j] -= along;
        for (int i = k + 1; i < m; i++) a[i][j] -= along * a[i][k];
    }
}

/* Turns column k into its reflector, and returns tau. The squares are of scaled elements, so that they stay in range.
 */
static reals make_reflector(matrix a, int m, int k) {
    reals head = a[k][k], scale = magnitude(head), squares = {0};
    masks has_tail = {0};
    for (int i = k + 1; i < m; i++) {
        has_tail |= a[i][k] != 0;
        scale = chosen(magnitude(a[i][k]) > scale, magnitude(a[i][k]), scale);
    }
    for (int i = k; i < m; i++) squares += (a[i][k] / scale) * (a[i][k] / scale);
    reals beta = -(reals)((masks)(scale * square_root(squares)) | sign_bits(head));
    reals divisor = chosen(has_tail, head - beta, all_of(1));
    for (int i = k + 1; i < m; i++) a[i][k] /= divisor;
    a[k][k] = chosen(has_tail, beta, head);
    return chosen(has_tail, (beta - head) / beta, (reals){0});
}

static void factor_qr(const matrix_problem *p, const group *g, matrix a) {
    int m = p->m, n = p->n, count = (int)smaller(m, n), width = p->method == METHOD_QR ? count : m;
    matrix taus;
    for (int k = 0; k < count; k++) reflect(a, m, k, taus[0][k] = make_reflector(a, m, k), k + 1, n);
    if (p->method == METHOD_REFLECTORS) {
        store(g, 1, m, n, a, 0);
        store(g, 2, 1, count, taus, 0);
        return;
    }
    for (int i = 0; i < m; i++)
        for (int j = 0; j < width; j++) a[i][n + j] = all_of(i == j);
    for (int k = count; k--;) {
        reflect(a, m, k, taus[0][k], n + k, n + width);
        for (int i = k + 1; i < m; i++) a[i][k] = (reals){0};
    }
    store(g, 1, m, width, a, n);
    store(g, 2, width, n, a, 0);
}

static void solve_group(const matrix_problem *p, const group *g) {
    int m = p->m, n = p->n;
    matrix a;
    reals pivots[LARGEST_SMALL_MATRIX], status;
    load(g, 0, m, n, a, 0);
    if (is_solve(p->method)) {
        load(g, 1, n, p->r, a, n);
        if (p->method == METHOD_SOLVE) status = eliminate(a, n, n, n + p->r, NULL), store_integers(g, 3, &status, 1);
        substitute(a, n, p->r, p->method != METHOD_SOLVE_LOWER);
        store(g, 2, n, p->r, a, n);
    } else if (p->method == METHOD_CHOLESKY) {
        status = factor_cholesky(a, n);
        store(g, 1, n, n, a, 0);
        store_integers(g, 2, &status, 1);
    } else if (p->method == METHOD_LU) {
        eliminate(a, m, n, n, pivots);
        store(g, 1, m, n, a, 0);
        store_integers(g, 2, pivots, (int)smaller(m, n));
    } else {
        factor_qr(p, g, a);
    }
}

void FOR_ISA(solve_small)(const matrix_problem *p, const matrix_places *places, int count) {
    for (int first = 0; first < count; first += VECTOR_REALS)
        solve_group(p, &(group){places + first, (int)smaller(count - first, VECTOR_REALS)});
}
