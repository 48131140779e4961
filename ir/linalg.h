/* OP_LINALG: a solve or a factorisation of each matrix in a batch.
 *
 * Its attribute is the method. Its operands are batches of matrices, in their last two axes, and share the axes before
 * those. It never fails: a method that can go wrong has an int32 status as its last result, which is 0 or says where.
 */
#ifndef IR_LINALG_H
#define IR_LINALG_H

#include "ir/tape.h"

/* X(NAME, its word in IR text, operands, results)
 *
 * Each place is a dtype and then its sizes. The dtype is the first operand's (T), its real (R) or complex (C) form,
 * int32 (I) or int64 (L). The first operand is m x n, k is the lesser of those, and the second operand has r columns.
 */
#define LINALG_METHODS(X) \
    X(SOLVE, "solve", ("Tnn", "Tnr"), ("Tnr", "I")) \
    X(SOLVE_LOWER, "solve_lower", ("Tnn", "Tnr"), ("Tnr")) /* these read only their triangle */ \
    X(SOLVE_UPPER, "solve_upper", ("Tnn", "Tnr"), ("Tnr")) \
    X(CHOLESKY, "cholesky", ("Tnn"), ("Tnn", "I"))      /* this and eigh read only the lower triangle */ \
    X(LU, "lu", ("Tmn"), ("Tmn", "Ik"))                 /* as LAPACK's getrf: L and U together, and the pivots */ \
    X(ROW_ORDER, "row_order", ("Im1"), ("Lm"))          /* the rows, after the swaps that pivots stand for */ \
    X(REFLECTORS, "reflectors", ("Tmn"), ("Tmn", "Tk")) /* as LAPACK's geqrf */ \
    X(QR, "qr", ("Tmn"), ("Tmk", "Tkn")) \
    X(QR_COMPLETE, "qr_complete", ("Tmn"), ("Tmm", "Tmn")) \
    X(EIGH, "eigh", ("Tnn"), ("Rn", "Tnn", "I")) \
    X(EIGVALSH, "eigvalsh", ("Tnn"), ("Rn", "I")) \
    X(EIG, "eig", ("Tnn"), ("Cn", "Cnn", "I")) \
    X(EIGVALS, "eigvals", ("Tnn"), ("Cn", "I")) \
    X(SVD, "svd", ("Tmn"), ("Rk", "Tmk", "Tkn", "I")) \
    X(SVD_FULL, "svd_full", ("Tmn"), ("Rk", "Tmm", "Tnn", "I")) \
    X(SVDVALS, "svdvals", ("Tmn"), ("Rk", "I")) \
    X(LEAST_SQUARES, "least_squares", ("Tmn", "Tmr", "R11"), ("Tnr", "L", "I")) /* takes rcond, and gives the rank */ \
    X(EXPONENTIAL, "exponential", ("Tnn"), ("Tnn"))

typedef enum linalg_method {
#define X(NAME, word, operands, results) METHOD_##NAME,
    LINALG_METHODS(X)
#undef X
        METHOD_COUNT
} linalg_method;

enum { MOST_LINALG_OPERANDS = 3, MOST_LINALG_RESULTS = 4 };

typedef struct method_info {
    const char *word, *operands[MOST_LINALG_OPERANDS], *results[MOST_LINALG_RESULTS];
    int arity, result_count;
} method_info;

extern const method_info method_table[METHOD_COUNT];

static inline const char *method_word(int64_t method) {
    return method_table[method].word;
}

static inline linalg_method method_of(const node *n) {
    return (linalg_method)attributes_of(n)[0];
}

static inline bool is_solve(linalg_method method) {
    return method <= METHOD_SOLVE_UPPER;
}

static inline extent row_count(const node *matrices) {
    return shape_of(matrices)[matrices->rank - 2];
}

static inline extent column_count(const node *matrices) {
    return shape_of(matrices)[matrices->rank - 1];
}

/* The dtype and the rank of the core of a place in the table. */
lz_dtype place_dtype(const char *place, lz_dtype of_first_operand);

static inline int place_rank(const char *place) {
    return (int)strlen(place) - 1;
}

node *ir_linalg(builder *b, linalg_method method, node *const *operands);
value_type linalg_result_type(symbols *s, const node *n, int index);

/* The type rule: NULL, or what is wrong. */
const char *check_linalg(symbols *s, const node_parts *p);

/* METHOD_ROW_ORDER for the `pivots` of a matrix with so many rows. */
node *row_order(builder *b, node *pivots, extent rows);

/* ---- linalg_rules.c ---- */

/* The transforms' rules, which need an escape. They read or set the values of the results of the node at `entry`. */
void linalg_batched(builder *b, const tape *t, int entry, node **values, extent size);
void linalg_tangents(builder *b, const tape *t, int entry, node *const *primals, node **tangents);
void linalg_cotangents(builder *b, const tape *t, int entry, node *const *primals, node **cotangents);

#endif
