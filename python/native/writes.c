/* Copies, writes, joins and lookups. */
#include "op.h"

static lz_tensor copy_of(lz_tensor t) {
    return lz_clone(t, LZ_PRESERVE_FORMAT);
}

/* The memo holds a view of each storage, so that its id stays its own, and one of its copy. */
static PyObject *deep_copy(lz_tensor t, PyObject *memo) {
    if (!PyDict_Check(memo)) return wrap(lz_deep_copy(t, LZ_NONE));
    PyObject *key = Py_BuildValue("sL", "lazuli storage", (long long)lz_storage_id(t));
    PyObject *earlier = key ? PyDict_GetItemWithError(memo, key) : NULL, *original, *sibling = NULL;
    if (earlier && PyTuple_Check(earlier)) PyArg_ParseTuple(earlier, "OO", &original, &sibling);
    lz_tensor copy =
        PyErr_Occurred() ? LZ_NONE : lz_deep_copy(t, sibling && is_tensor(sibling) ? handle_of(sibling) : LZ_NONE);
    if (!earlier && !is_none(copy) && lz_check(copy) == LZ_OK) {
        PyObject *entry = Py_BuildValue("NN", wrap(lz_alias(t)), wrap(lz_alias(copy)));
        if (entry) PyDict_SetItem(memo, key, entry);
        Py_XDECREF(entry);
    }
    Py_XDECREF(key);
    return PyErr_Occurred() ? NULL : wrap(copy);
}

static lz_tensor scatter(lz_tensor target, const argument *a) {
    lz_tensor source = GIVEN(3) ? TENSOR(3) : TENSOR(4);
    if (!GIVEN(5)) return lz_scatter_(target, INT(1), TENSOR(2), source);
    lz_scatter_reduction reduce = CHOICE(5) ? LZ_SCATTER_PROD : LZ_SCATTER_SUM;
    return lz_assign_(target, lz_scatter_reduce(target, INT(1), TENSOR(2), source, reduce, true));
}

static lz_tensor index_add(lz_tensor target, const argument *a) {
    lz_tensor source = GIVEN(4) ? lz_mul(TENSOR(3), lz_to(TENSOR(4), lz_dtype_of(TENSOR(3)))) : TENSOR(3);
    return lz_index_add_(target, INT(1), TENSOR(2), source);
}

static lz_tensor index_put(lz_tensor target, const argument *a) {
    return lz_index_put_(target, TENSORS(1), TENSOR(2), BOOL(3));
}

/* As a tuple, a 0-d tensor counts as a vector. */
static PyObject *nonzero(lz_tensor t, bool as_tuple) {
    if (!as_tuple) return wrap(lz_nonzero(t));
    lz_tensor columns[LZ_MAX_RANK], positions = lz_nonzero(lz_dim(t) ? t : lz_unsqueeze(t, 0));
    return wrap_all(columns, lz_unbind(positions, 1, columns, LZ_MAX_RANK));
}

/* The values alone, or a tuple with what else was asked for. */
static PyObject *distinct(lz_distinct found, bool gives_inverse, bool gives_counts) {
    lz_tensor parts[] = {found.values, gives_inverse ? found.inverse : found.counts, found.counts};
    return gives_inverse || gives_counts ? wrap_all(parts, 1 + gives_inverse + gives_counts) : wrap(found.values);
}

#define DISTINCT "return_inverse: bool = False, return_counts: bool = False, dim: int = None -> Any"
#define PUT "input: Tensor, indices: Tensors, values: Tensor, accumulate: bool = False"
#define MASKED "input: Tensor, mask: Tensor, value: Tensor"
#define INDEXED "input: Tensor, dim: int, index: Tensor"
#define SCATTERED INDEXED ", src: Tensor = None, *, value: Tensor = None, reduce: add|multiply = None"
#define ADDED INDEXED ", source: Tensor, *, alpha: Tensor = None"

#define ROWS(OP, QUERY) \
    OP(clone, BOTH, "input: Tensor, *, " MEMORY_FORMAT("preserve_format"), lz_clone(TENSOR(0), CHOICE(1))) \
    OP(__copy__, METHOD, "input: Tensor", lz_alias(TENSOR(0))) \
    QUERY(__deepcopy__, METHOD, "input: Tensor, memo: object -> Tensor", deep_copy(TENSOR(0), OBJECT(1))) \
    OP(copy_, METHOD, "input: Tensor, src: Tensor, non_blocking: bool = False", lz_copy_(TENSOR(0), TENSOR(1))) \
    OP(fill_, METHOD, "input: Tensor, value: Tensor", lz_fill_(TENSOR(0), TENSOR(1))) \
    OP(zero_, METHOD, "input: Tensor", lz_zero_(TENSOR(0))) \
    OP(masked_fill, BOTH, MASKED, lz_masked_fill(TENSOR(0), TENSOR(1), TENSOR(2))) \
    OP(masked_fill_, METHOD, MASKED, lz_masked_fill_(TENSOR(0), TENSOR(1), TENSOR(2))) \
    OP(index_copy, BOTH, INDEXED ", source: Tensor", lz_index_copy_(copy_of(TENSOR(0)), INT(1), TENSOR(2), TENSOR(3))) \
    OP(index_copy_, METHOD, INDEXED ", source: Tensor", lz_index_copy_(TENSOR(0), INT(1), TENSOR(2), TENSOR(3))) \
    OP(index_add, BOTH, ADDED, index_add(copy_of(TENSOR(0)), a)) \
    OP(index_add_, METHOD, ADDED, index_add(TENSOR(0), a)) \
    OP(index_put, BOTH, PUT, index_put(copy_of(TENSOR(0)), a)) \
    OP(index_put_, BOTH, PUT, index_put(TENSOR(0), a)) \
    QUERY(nonzero, BOTH, "input: Tensor, *, as_tuple: bool = False", nonzero(TENSOR(0), BOOL(1))) \
    QUERY(unique, BOTH, "input: Tensor, sorted: bool = True, " DISTINCT, \
          distinct(lz_unique(TENSOR(0), INT(4)), BOOL(2), BOOL(3))) \
    QUERY(unique_consecutive, BOTH, "input: Tensor, " DISTINCT, \
          distinct(lz_unique_consecutive(TENSOR(0), INT(3)), BOOL(1), BOOL(2))) \
    OP(scatter, BOTH, SCATTERED, scatter(copy_of(TENSOR(0)), a)) \
    OP(scatter_, METHOD, SCATTERED, scatter(TENSOR(0), a)) \
    OP(scatter_add, BOTH, INDEXED ", src: Tensor", lz_scatter_add_(copy_of(TENSOR(0)), INT(1), TENSOR(2), TENSOR(3))) \
    OP(scatter_add_, METHOD, INDEXED ", src: Tensor", lz_scatter_add_(TENSOR(0), INT(1), TENSOR(2), TENSOR(3))) \
    OP(cat, FUNCTION, "tensors: Tensors, dim: int = 0", IF_ANY_TENSORS(0, lz_cat(TENSORS(0), INT(1)))) \
    OP(stack, FUNCTION, "tensors: Tensors, dim: int = 0", IF_ANY_TENSORS(0, lz_stack(TENSORS(0), INT(1)))) \
    OP(repeat, METHOD, "input: Tensor, repeats: sizes...", lz_repeat(TENSOR(0), INTS(1))) \
    OP(flip, BOTH, "input: Tensor, dims: ints...", lz_flip(TENSOR(0), INTS(1))) \
    OP(tril, ALL_FORMS, "input: Tensor, diagonal: size = 0", lz_tril(TENSOR(0), INT(1))) \
    OP(triu, ALL_FORMS, "input: Tensor, diagonal: size = 0", lz_triu(TENSOR(0), INT(1))) \
    OP(where, METHOD, "input: Tensor, condition: Tensor, other: Tensor", lz_where(TENSOR(1), TENSOR(0), TENSOR(2))) \
    OP(gather, BOTH, INDEXED ", *, sparse_grad: bool = False", lz_gather(TENSOR(0), INT(1), TENSOR(2))) \
    OP(index_select, BOTH, INDEXED, lz_index_select(TENSOR(0), INT(1), TENSOR(2)))

DEFINE_TABLE(write_ops, ROWS);
