/* Ops that make tensors, dense and nested. */
#include "op.h"

#define OPTIONS "*, dtype: dtype = None, device: device = None"
#define SIZED "size: sizes..., " OPTIONS
#define LIKE_OPTIONS OPTIONS ", " MEMORY_FORMAT("preserve_format")
#define LIKE "input: Tensor, " LIKE_OPTIONS

static lz_tensor arange(const argument *a) {
    if (GIVEN(1)) return lz_arange(TENSOR(0), TENSOR(1), TENSOR(2), DTYPE(3));
    return lz_arange(lz_int(context, 0), TENSOR(0), TENSOR(2), DTYPE(3));
}

#define FACTORY_ROWS(OP, QUERY) \
    OP(empty, FUNCTION, SIZED ", " MEMORY_FORMAT("contiguous_format"), \
       CHOICE(3) < LZ_CHANNELS_LAST ? lz_empty(context, INTS(0), DTYPE(1)) \
                                    : lz_clone(lz_empty(context, INTS(0), DTYPE(1)), CHOICE(3))) \
    OP(zeros, FUNCTION, SIZED, lz_zeros(context, INTS(0), DTYPE(1))) \
    OP(ones, FUNCTION, SIZED, lz_ones(context, INTS(0), DTYPE(1))) \
    OP(rand, FUNCTION, SIZED, lz_rand(context, INTS(0), DTYPE(1))) \
    OP(randn, FUNCTION, SIZED, lz_randn(context, INTS(0), DTYPE(1))) \
    OP(full, FUNCTION, "size: sizes, fill_value: Tensor, " OPTIONS, lz_full(INTS(0), TENSOR(1), DTYPE(2))) \
    OP(empty_like, FUNCTION, LIKE, lz_empty_like(TENSOR(0), DTYPE(1), CHOICE(3))) \
    OP(zeros_like, FUNCTION, LIKE, lz_zeros_like(TENSOR(0), DTYPE(1), CHOICE(3))) \
    OP(ones_like, FUNCTION, LIKE, lz_ones_like(TENSOR(0), DTYPE(1), CHOICE(3))) \
    OP(rand_like, FUNCTION, LIKE, lz_rand_like(TENSOR(0), DTYPE(1), CHOICE(3))) \
    OP(randn_like, FUNCTION, LIKE, lz_randn_like(TENSOR(0), DTYPE(1), CHOICE(3))) \
    OP(full_like, FUNCTION, "input: Tensor, fill_value: Tensor, " LIKE_OPTIONS, \
       lz_full_like(TENSOR(0), TENSOR(1), DTYPE(2), CHOICE(4))) \
    OP(new_empty, METHOD, "input: Tensor, " SIZED, lz_new_empty(TENSOR(0), INTS(1), DTYPE(2))) \
    OP(new_zeros, METHOD, "input: Tensor, " SIZED, lz_new_zeros(TENSOR(0), INTS(1), DTYPE(2))) \
    OP(new_ones, METHOD, "input: Tensor, " SIZED, lz_new_ones(TENSOR(0), INTS(1), DTYPE(2))) \
    OP(new_full, METHOD, "input: Tensor, size: sizes, fill_value: Tensor, " OPTIONS, \
       lz_new_full(TENSOR(0), INTS(1), TENSOR(2), DTYPE(3))) \
    OP(arange, FUNCTION, "start: Tensor = 0, end: Tensor = None, step: Tensor = 1, " OPTIONS, arange(a)) \
    OP(eye, FUNCTION, "n: size, m: size = None, " OPTIONS, \
       lz_eye(context, INT(0), GIVEN(1) ? INT(1) : INT(0), DTYPE(2))) \
    OP(linspace, FUNCTION, "start: Tensor, end: Tensor, steps: size, " OPTIONS, \
       lz_linspace(TENSOR(0), TENSOR(1), INT(2), DTYPE(3))) \
    OP(logspace, FUNCTION, "start: Tensor, end: Tensor, steps: size, base: float = 10.0, " OPTIONS, \
       lz_logspace(TENSOR(0), TENSOR(1), INT(2), FLOAT(3), DTYPE(4)))

DEFINE_TABLE(factory_ops, FACTORY_ROWS);

static lz_tensor nested_from_offsets(const argument *a) {
    if (INTS(1).count) return lz_nested_from_offsets(TENSOR(0), INTS(1).values, INTS(1).count - 1);
    PyErr_SetString(PyExc_ValueError, "there must be one offset more than there are components");
    return LZ_NONE;
}

static lz_tensor nested_from_sizes(const argument *a) {
    int64_t count = INT(2);
    if (count > 0 ? INTS(1).count % count == 0 : !count && !INTS(1).count)
        return lz_nested_from_sizes(TENSOR(0), INTS(1).values, count, count ? (int)(INTS(1).count / count) : 1);
    PyErr_SetString(PyExc_ValueError, "every component must have as many sizes");
    return LZ_NONE;
}

/* lazuli.nested spells the first four as PyTorch does. */
#define NESTED_ROWS(OP, QUERY) \
    OP(_nested_tensor, FUNCTION, "components: Tensors", lz_nested_tensor(context, TENSORS(0))) \
    OP(_nested_from_offsets, FUNCTION, "values: Tensor, offsets: ints", nested_from_offsets(a)) \
    OP(_nested_from_sizes, FUNCTION, "values: Tensor, sizes: ints, count: int", nested_from_sizes(a)) \
    OP(_nested_from_padded, FUNCTION, "padded: Tensor, lengths: ints", \
       lz_nested_from_padded(TENSOR(0), INTS(1).values, INTS(1).count)) \
    OP(to_padded_tensor, METHOD, "input: Tensor, padding: Tensor", lz_to_padded_tensor(TENSOR(0), TENSOR(1))) \
    OP(values, METHOD, "input: Tensor", lz_nested_values(TENSOR(0)))

DEFINE_TABLE(nested_ops, NESTED_ROWS);
