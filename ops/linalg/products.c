/* Powers and chains of matrices. */
#include "ops/linalg/matrices.h"

static lz_tensor matrix_power(lz_tensor a, int64_t n) {
    if (!has_rank(a, "a matrix", 2, LZ_MAX_RANK) || !sizes_agree(a, -2, a, -1)) return refusal(a);
    if (!n) return identity_like(a);
    lz_tensor square = n < 0 ? lz_linalg_inv(a) : row_major_copy(a), power = LZ_NONE;
    for (uint64_t rest = n < 0 ? -(uint64_t)n : (uint64_t)n;; square = lz_matmul(square, square)) {
        if (rest & 1) power = is_none(power) ? square : lz_matmul(power, square);
        if (!(rest >>= 1)) return power;
    }
}

lz_tensor lz_linalg_matrix_power(lz_tensor A, int64_t n) {
    return COMPOSED("linalg.matrix_power", INPUTS(1, A), matrix_power(A, n));
}

/* Each squaring doubles the error. A small matrix's time goes in calls, so more digits cost it little. */
static lz_tensor exponential(lz_tensor a) {
    enum { LARGEST_IN_64_BITS = 32 };
    lz_tensor wide = lz_to(a, widened(lz_dtype_of(a)));
    if (!are_square(wide)) return refusal(a);
    lz_dtype precise = precise_dtype(a.context, tensor_read(op_argument(a)), number_dtype(kind_of(lz_dtype_of(a))));
    if (precise != lz_dtype_of(wide) && extent_at_most(builder_for(a)->symbols, size_along(a, -1), LARGEST_IN_64_BITS))
        wide = lz_to(a, precise);
    return in_dtype_of(FACTORED(METHOD_EXPONENTIAL, wide).at[0], a);
}

lz_tensor lz_linalg_matrix_exp(lz_tensor A) {
    return COMPOSED("linalg.matrix_exp", INPUTS(1, A), exponential(A));
}

enum { LONGEST_CHAIN = 32 }; /* a longer one is ordered in pieces */

typedef struct chain {
    const lz_tensor *matrices;
    int8_t splits[LONGEST_CHAIN][LONGEST_CHAIN]; /* the last matrix of the left factor, for each range */
} chain;

static lz_tensor product_of_range(const chain *c, int first, int last) {
    if (first == last) return c->matrices[first];
    int split = c->splits[first][last];
    return lz_matmul(product_of_range(c, first, split), product_of_range(c, split + 1, last));
}

/* In the order that takes the fewest multiplications. A vector at either end counts as one row or column. */
static lz_tensor cheapest_product(const lz_tensor *matrices, int count) {
    const symbols *s = builder_for(matrices[0])->symbols;
    double sides[LONGEST_CHAIN + 1], costs[LONGEST_CHAIN][LONGEST_CHAIN] = {0};
    for (int i = 0; i < count; i++)
        sides[i] = i || lz_dim(matrices[0]) == 2 ? (double)extent_hint(s, size_along(matrices[i], 0)) : 1;
    sides[count] = lz_dim(matrices[count - 1]) == 2 ? (double)extent_hint(s, size_along(matrices[count - 1], 1)) : 1;
    chain c = {matrices};
    for (int first = count - 1; first >= 0; first--)
        for (int last = first + 1; last < count; last++)
            for (int split = first; split < last; split++) {
                double cost =
                    costs[first][split] + costs[split + 1][last] + sides[first] * sides[split + 1] * sides[last + 1];
                if (split > first && cost >= costs[first][last]) continue;
                costs[first][last] = cost;
                c.splits[first][last] = (int8_t)split;
            }
    return product_of_range(&c, 0, count - 1);
}

static lz_tensor chain_product(const lz_tensor *tensors, int64_t count) {
    if (count < 2) return REFUSED(tensors[0], "it takes at least two tensors");
    for (int64_t i = 0; i < count; i++)
        if (!has_rank(tensors[i], "a factor", i && i < count - 1 ? 2 : 1, 2)) return refusal(tensors[0]);
    lz_tensor product = LZ_NONE;
    for (int64_t first = 0; first < count; first += LONGEST_CHAIN) {
        lz_tensor piece = cheapest_product(tensors + first, (int)smaller(count - first, LONGEST_CHAIN));
        product = first ? lz_matmul(product, piece) : piece;
    }
    return product;
}

lz_tensor lz_linalg_multi_dot(const lz_tensor *tensors, int64_t count) {
    return COMPOSED("linalg.multi_dot", list_inputs(tensors, count), chain_product(tensors, count));
}

static lz_tensor dots_along(lz_tensor x, lz_tensor y, int64_t dim) {
    if (!has_kind(x, ON_INEXACT) || !have_same_dtype(x, y)) return refusal(x);
    return in_dtype_of(lz_sum(lz_mul(lz_conj(in_working_dtype(x)), in_working_dtype(y)), LZ_INTS(dim), false), x);
}

lz_tensor lz_linalg_vecdot(lz_tensor x, lz_tensor y, int64_t dim) {
    return COMPOSED("linalg.vecdot", INPUTS(2, x, y), dots_along(x, y, dim));
}

static lz_tensor powers_of(lz_tensor x, lz_extent count) {
    builder *b = builder_for(x);
    if (!has_kind(x = as_vector_if_scalar(x), ON_NUMBER)) return refusal(x);
    extent columns = count == LZ_UNSET ? size_along(x, -1) : take_size(b, count);
    if (!extent_at_most(b->symbols, 2, columns)) return REFUSED(x, "N must be at least 2");
    return lz_cumprod(lz_where(lz_to(counting(x, columns), LZ_BOOL), lz_unsqueeze(x, -1), integer_for(x, 1)), -1,
                      LZ_INFER);
}

lz_tensor lz_linalg_vander(lz_tensor x, lz_extent N) {
    return COMPOSED("linalg.vander", INPUTS(1, x), powers_of(x, N));
}
