/* Reductions, scans and sorting. */
#include "op.h"

typedef lz_tensor (*reducer)(lz_tensor, lz_ints, bool);

/* `dtype=` names the dtype of both the operand and the result. */
static lz_tensor reduce_as(reducer reduce, lz_tensor (*reduce_all)(lz_tensor), const argument *a) {
    lz_tensor t = cast_if_asked(TENSOR(0), DTYPE(3));
    return cast_if_asked(reduce_all && !GIVEN(1) && !BOOL(2) ? reduce_all(t) : reduce(t, INTS(1), BOOL(2)), DTYPE(3));
}

/* An empty list of dimensions, unlike None, names none. So a new dimension of size 1 is reduced in their stead. */
static lz_tensor quantify(reducer reduce, const argument *a) {
    if (!GIVEN(1) || INTS(1).count) return reduce(TENSOR(0), INTS(1), BOOL(2));
    return reduce(lz_unsqueeze(TENSOR(0), -1), LZ_INTS(-1), false);
}

static lz_tensor scan_as(lz_tensor (*scan)(lz_tensor, int64_t), const argument *a) {
    return cast_if_asked(scan(cast_if_asked(TENSOR(0), DTYPE(2)), INT(1)), DTYPE(2));
}

typedef lz_tensor (*dispersion)(lz_tensor, lz_ints, double, bool);

/* In var(input, True), the flag is `unbiased`. */
static lz_tensor spread_of(dispersion measure, const argument *a) {
    bool is_unbiased = PyBool_Check(OBJECT(1)) ? OBJECT(1) == Py_True : BOOL(2);
    return measure(TENSOR(0), INTS(1), GIVEN(4) ? FLOAT(4) : is_unbiased, BOOL(3));
}

static PyObject *spread_and_mean(dispersion measure, const argument *a) {
    return wrap_all((lz_tensor[]){spread_of(measure, a), lz_mean(TENSOR(0), INTS(1), BOOL(3))}, 2);
}

/* max(input), max(input, other) or max(input, dim). The last gathers, so that a tie's gradient goes to the
 * element that `indices` names. */
static PyObject *extreme(bool is_max, const argument *a) {
    lz_tensor t = TENSOR(0);
    if (!GIVEN(1)) return wrap((is_max ? lz_max_all : lz_min_all)(t));
    if (is_tensor(OBJECT(1))) return wrap((is_max ? lz_maximum : lz_minimum)(t, handle_of(OBJECT(1))));
    lz_tensor keys = lz_dtype_of(t) == LZ_BOOL ? lz_to(t, LZ_UINT8) : t;
    lz_tensor indices = (is_max ? lz_argmax : lz_argmin)(keys, INT(1), true), values = lz_gather(t, INT(1), indices);
    if (BOOL(2)) return wrap_pair((lz_pair){values, indices});
    return wrap_pair((lz_pair){lz_squeeze(values, LZ_INTS(INT(1))), lz_squeeze(indices, LZ_INTS(INT(1)))});
}

#define OVER_DIMS "input: Tensor, dim: ints = None, keepdim: bool = False"
#define OVER_DIMS_AS OVER_DIMS ", *, dtype: dtype = None"
#define OVER_DIM "input: Tensor, dim: int = None, keepdim: bool = False"
#define ALONG "input: Tensor, dim: int, dtype: dtype = None"
#define EXTREME "input: Tensor, dim: position = None, keepdim: bool = False"
#define SPREAD \
    "input: Tensor, dim: ints_or_flag = None, unbiased: bool = True, keepdim: bool = False, *, correction: float = " \
    "None"
#define SORTED "input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True"

#define ROWS(OP, QUERY) \
    OP(sum, BOTH, OVER_DIMS_AS, reduce_as(lz_sum, lz_sum_all, a)) \
    OP(mean, BOTH, OVER_DIMS_AS, reduce_as(lz_mean, lz_mean_all, a)) \
    OP(prod, BOTH, OVER_DIMS_AS, reduce_as(lz_prod, NULL, a)) \
    OP(amax, BOTH, OVER_DIMS, lz_amax(TENSOR(0), INTS(1), BOOL(2))) \
    OP(amin, BOTH, OVER_DIMS, lz_amin(TENSOR(0), INTS(1), BOOL(2))) \
    OP(any, BOTH, OVER_DIMS, quantify(lz_any, a)) \
    OP(all, BOTH, OVER_DIMS, quantify(lz_all, a)) \
    OP(logsumexp, BOTH, OVER_DIMS, lz_logsumexp(TENSOR(0), INTS(1), BOOL(2))) \
    OP(var, BOTH, SPREAD, spread_of(lz_var, a)) \
    OP(std, BOTH, SPREAD, spread_of(lz_std, a)) \
    QUERY(var_mean, FUNCTION, SPREAD " -> tuple[Tensor, Tensor]", spread_and_mean(lz_var, a)) \
    QUERY(std_mean, FUNCTION, SPREAD " -> tuple[Tensor, Tensor]", spread_and_mean(lz_std, a)) \
    OP(argmax, BOTH, OVER_DIM, lz_argmax(TENSOR(0), INT(1), BOOL(2))) \
    OP(argmin, BOTH, OVER_DIM, lz_argmin(TENSOR(0), INT(1), BOOL(2))) \
    QUERY(max, BOTH, EXTREME, extreme(true, a)) \
    QUERY(min, BOTH, EXTREME, extreme(false, a)) \
    OP(cumsum, ALL_FORMS, ALONG, scan_as(lz_cumsum, a)) \
    OP(softmax, BOTH | FUNCTIONAL, ALONG, scan_as(lz_softmax, a)) \
    OP(log_softmax, BOTH | FUNCTIONAL, ALONG, scan_as(lz_log_softmax, a)) \
    QUERY(sort, BOTH, SORTED " -> ValuesAndIndices", wrap_pair(lz_sort(TENSOR(0), INT(1), BOOL(2)))) \
    OP(argsort, BOTH, SORTED, lz_sort(TENSOR(0), INT(1), BOOL(2)).indices) \
    QUERY(topk, BOTH, \
          "input: Tensor, k: size, dim: int = -1, largest: bool = True, sorted: bool = True -> ValuesAndIndices", \
          wrap_pair(lz_topk(TENSOR(0), INT(1), INT(2), BOOL(3))))

DEFINE_TABLE(reduction_ops, ROWS);
