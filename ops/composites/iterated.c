/* Pointwise functions that loop until every element is done: common divisors and the incomplete gamma functions. */
#include "ops/composites/compose.h"

/* Broadcasts a pair, in the dtype that they promote to. */
static bool take_pair(lz_tensor *pair, bool gives_float, lz_dtype *dtype) {
    op_inputs in = INPUTS(2, pair[0], pair[1]);
    *dtype = result_dtype(in.at, 2);
    if (gives_float && kind_of(*dtype) < KIND_FLOAT) *dtype = LZ_FLOAT32;
    if (!check_kinds(in.builder, *dtype, gives_float ? ON_FLOAT : ON_INT)) return false;
    for (int i = 0; i < 2; i++) pair[i] = lz_to(pair[i], *dtype);
    return lz_broadcast_tensors(pair, 2, pair, 2) == 2;
}

/* A loop's condition: whether any element of the first carried tensor is not 0. */
static int is_unfinished(lz_context *ctx, const lz_tensor *carried, int count, lz_tensor *results, void *user) {
    (void)ctx, (void)user, (void)count;
    results[0] = lz_to(lz_any(carried[0], LZ_NO_INTS, false), LZ_BOOL);
    return 1;
}

/* ---- Euclid's algorithm ---- */

static lz_tensor nonzero_or_one(lz_tensor t) {
    return lz_add(t, lz_logical_not(t));
}

static int euclid_step(lz_context *ctx, const lz_tensor *pair, int count, lz_tensor *next, void *user) {
    (void)ctx, (void)user;
    next[0] = lz_fmod(pair[1], nonzero_or_one(pair[0]));
    next[1] = lz_where(lz_logical_not(pair[0]), pair[1], pair[0]);
    return count;
}

/* As in PyTorch, a narrow multiple wraps only after its magnitude is taken, and the least integer keeps its sign. */
static lz_tensor divisor_or_multiple(lz_tensor t, lz_tensor other, bool gives_multiple) {
    lz_tensor pair[] = {t, other}, last[2];
    lz_dtype dtype;
    if (!take_pair(pair, false, &dtype)) return refusal(t);
    lz_tensor magnitudes[] = {lz_abs(pair[0]), lz_abs(pair[1])};
    if (lz_while_loop(t.context, (lz_function){is_unfinished}, (lz_function){euclid_step}, magnitudes, 2, last) < 0)
        return op_call_failed(t.context);
    if (!gives_multiple) return last[1];
    lz_tensor wide = lz_to(pair[0], dtype_bytes(dtype) < 4 ? LZ_INT32 : dtype);
    return lz_to(
        lz_abs(lz_mul(lz_trunc_divide(wide, in_dtype_of(nonzero_or_one(last[1]), wide)), in_dtype_of(pair[1], wide))),
        dtype);
}

lz_tensor lz_gcd(lz_tensor t, lz_tensor other) {
    return COMPOSED("gcd", INPUTS(2, t, other), divisor_or_multiple(t, other, false));
}

lz_tensor lz_lcm(lz_tensor t, lz_tensor other) {
    return COMPOSED("lcm", INPUTS(2, t, other), divisor_or_multiple(t, other, true));
}

/* ---- The incomplete gamma functions ---- */

enum { ASYMPTOTIC_SHAPE = 1000, TERMS_A_STEP = 4 };
enum { IS_MOVING, TERM_COUNT, VALUE, NUMERATOR, DENOMINATOR, GAMMA_CARRIED };

typedef struct gamma_terms {
    lz_tensor a, x, uses_series;
    double tolerance;
} gamma_terms;

/* More terms of P's series, or of Q's continued fraction by Lentz's method. An element that has converged stays. */
static int gamma_step(lz_context *ctx, const lz_tensor *carried, int count, lz_tensor *next, void *user) {
    (void)ctx;
    const gamma_terms *g = user;
    lz_tensor k = carried[TERM_COUNT], value = carried[VALUE], c = carried[NUMERATOR], d = carried[DENOMINATOR],
              before = value;
    for (int i = 0; i < TERMS_A_STEP; i++) {
        before = value;
        k = lz_add_scalar(k, 1);
        lz_tensor above = lz_mul(k, lz_sub(g->a, k)),
                  beside = lz_add(lz_sub(g->x, g->a), lz_add_scalar(lz_add(k, k), 1));
        lz_tensor quotient =
            lz_div(lz_where(g->uses_series, g->x, above), lz_where(g->uses_series, lz_add(g->a, k), c));
        c = lz_where(g->uses_series, lz_mul(c, quotient), lz_add(beside, quotient));
        d = lz_reciprocal(lz_add(beside, lz_mul(above, d)));
        value = lz_where(g->uses_series, lz_add(value, c), lz_mul(value, lz_mul(c, d)));
    }
    lz_tensor moves = lz_gt(lz_abs(lz_sub(value, before)), lz_mul_scalar(lz_abs(value), g->tolerance));
    next[IS_MOVING] = lz_logical_and(carried[IS_MOVING], moves);
    next[VALUE] = lz_where(carried[IS_MOVING], value, carried[VALUE]);
    next[TERM_COUNT] = k, next[NUMERATOR] = c, next[DENOMINATOR] = d;
    return count;
}

static lz_tensor polynomial_in(lz_tensor x, const double *coefficients, int count) {
    lz_tensor sum = real_for(x, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--) sum = lz_add_scalar(lz_mul(sum, x), coefficients[i]);
    return sum;
}

/* Temme's expansion for a large shape, where the terms would be too many. `side` is 1 for Q and -1 for P. */
static lz_tensor gamma_tail_for_large_shape(lz_tensor a, lz_tensor x, double side) {
    static const double first[] = {-1.0 / 3, 1.0 / 12, -2.0 / 135, 1.0 / 864, 1.0 / 2835, -139.0 / 777600};
    static const double second[] = {-1.0 / 540, -1.0 / 288, 1.0 / 378, -77.0 / 77760};
    lz_tensor excess = lz_div(lz_sub(x, a), a), half_square = lz_abs(lz_sub(excess, lz_log1p(excess)));
    lz_tensor eta = lz_copysign(lz_sqrt(lz_add(half_square, half_square)), excess);
    lz_tensor near =
        lz_add(polynomial_in(eta, first, COUNT_OF(first)), lz_div(polynomial_in(eta, second, COUNT_OF(second)), a));
    lz_tensor u = lz_reciprocal(excess), v = lz_reciprocal(eta);
    lz_tensor far = lz_sub(lz_mul(v, lz_square(v)), polynomial_in(u, (double[]){0, 1.0 / 12, 1, 1}, 4));
    lz_tensor correction = lz_where(lz_lt(lz_abs(eta), real_for(a, 0.05)), near, lz_add(lz_sub(u, v), lz_div(far, a)));
    lz_tensor density = lz_mul(lz_exp(lz_neg(lz_mul(a, half_square))), lz_rsqrt(lz_mul_scalar(a, 2 * M_PI)));
    return lz_add(lz_special_ndtr(lz_mul_scalar(lz_mul(eta, lz_sqrt(a)), -side)),
                  lz_mul_scalar(lz_mul(density, correction), side));
}

/* x^a exp(-x) / gamma(a) */
static lz_tensor gamma_factor(lz_tensor a, lz_tensor x) {
    return lz_exp(lz_sub(lz_sub(lz_xlogy(a, x), x), lz_lgamma(a)));
}

static lz_tensor gamma_tail(lz_tensor a, lz_tensor x, bool is_upper, double tolerance) {
    lz_tensor zero = real_for(a, 0), one = real_for(a, 1), is_large = lz_gt(a, real_for(a, ASYMPTOTIC_SHAPE));
    gamma_terms g = {a, x, lz_lt(x, lz_add(a, one)), tolerance};
    lz_tensor first = lz_reciprocal(lz_where(g.uses_series, a, lz_add(lz_sub(x, a), one)));
    lz_tensor is_negative = lz_logical_or(lz_lt(a, zero), lz_lt(x, zero)), last[GAMMA_CARRIED];
    lz_tensor carried[] = {lz_logical_not(lz_logical_or(is_large, is_negative)), lz_new_zeros(a, LZ_NO_INTS, LZ_INFER),
                           first, lz_where(g.uses_series, first, real_for(a, INFINITY)), first};
    if (lz_while_loop(a.context, (lz_function){is_unfinished}, (lz_function){gamma_step, &g}, carried, GAMMA_CARRIED,
                      last) < 0)
        return refusal(a);
    lz_tensor own = lz_mul(last[VALUE], gamma_factor(a, x));
    lz_tensor tail = lz_where(lz_ne(g.uses_series, lz_bool(a.context, is_upper)), own, lz_sub(one, own));
    tail = lz_where(is_large, gamma_tail_for_large_shape(a, x, is_upper ? 1 : -1), tail);
    lz_tensor is_past_all =
        lz_logical_or(lz_logical_and(lz_eq(a, zero), lz_gt(x, zero)), lz_gt(lz_isinf(x), lz_isinf(a)));
    lz_tensor is_before_all =
        lz_logical_or(lz_logical_and(lz_eq(x, zero), lz_ne(a, zero)), lz_gt(lz_isinf(a), lz_isinf(x)));
    tail = lz_where(is_past_all, is_upper ? zero : one, lz_where(is_before_all, is_upper ? one : zero, tail));
    return lz_masked_fill(tail, is_negative, real_for(a, NAN));
}

static lz_tensor incomplete_gamma(lz_tensor t, lz_tensor other, bool is_upper) {
    lz_tensor pair[] = {t, other};
    lz_dtype dtype;
    if (!take_pair(pair, true, &dtype)) return refusal(t);
    if (may_be_differentiated(t)) return REFUSED(t, "it has no derivative in its first operand");
    lz_dtype wide = precise_dtype(t.context, tensor_read(op_argument(pair[0])), LZ_FLOAT64);
    lz_tensor a = lz_to(pair[0], wide), x = lz_to(pair[1], wide);
    double tolerance = dtype == LZ_FLOAT64 ? 1e-15 : wide == LZ_FLOAT64 ? 1e-9 : 1e-6;
    lz_tensor tail = gamma_tail(lz_detach(a), lz_detach(x), is_upper, tolerance);
    if (!may_be_differentiated(x)) return lz_to(tail, dtype);
    op_inputs in = INPUTS(3, tail, x, lz_mul_scalar(lz_div(gamma_factor(a, x), x), is_upper ? -1 : 1));
    if (!in.builder) return refusal(t);
    node *value = with_slope(in.builder, tensor_read(in.at[0]), tensor_read(in.at[1]), tensor_read(in.at[2]));
    return result_like(in.at[0], NULL, ir_cast(in.builder, value, dtype), NULL);
}

lz_tensor lz_igamma(lz_tensor t, lz_tensor other) {
    return COMPOSED("igamma", INPUTS(2, t, other), incomplete_gamma(t, other, false));
}

lz_tensor lz_igammac(lz_tensor t, lz_tensor other) {
    return COMPOSED("igammac", INPUTS(2, t, other), incomplete_gamma(t, other, true));
}
