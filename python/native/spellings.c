/* PyTorch's other spellings of the library's ops: swapped arguments, copies of views and short forms. */
#include "op.h"

static lz_tensor copied(lz_tensor view) {
    return lz_clone(view, LZ_CONTIGUOUS_FORMAT);
}

static lz_tensor same_unless_changed(lz_tensor t, lz_tensor result) {
    return lz_check(result) == LZ_OK && lz_shares_storage(t, result) && lz_dim(t) == lz_dim(result) ? t : result;
}

/* One tensor for one, and a tuple for several. */
static PyObject *each_of(lz_tensor (*op)(lz_tensor), const argument *a) {
    tensor_list given = a[0].tensors;
    if (given.count == 1 && is_tensor(OBJECT(0)))
        return wrap_or_reuse(same_unless_changed(given.values[0], op(given.values[0])), OBJECT(0));
    PyObject *all = PyTuple_New(given.count);
    for (int i = 0; all && i < given.count; i++) {
        PyObject *item = wrap(op(given.values[i]));
        if (item)
            PyTuple_SET_ITEM(all, i, item);
        else
            Py_CLEAR(all);
    }
    return all;
}

static lz_tensor positive(lz_tensor t) {
    return lz_dtype_of(t) == LZ_BOOL ? raising(PyExc_RuntimeError, "positive: it is not defined for bool") : t;
}

static lz_tensor conjugate_transpose(lz_tensor t) {
    if (lz_dim(t) == 0 || lz_dim(t) == 2) return lz_conj(lz_transpose(t, 0, -1));
    return lz_dim(t) < 0 ? t : raising(PyExc_RuntimeError, "H: the tensor must be a matrix; use mH for a batch");
}

/* ---- Cuts ---- */

/* A number of sections, or the indices to cut at; each may be in a tensor. */
static int64_t cut_along(int64_t dim, const argument *a, lz_tensor *parts, int64_t capacity) {
    if (!is_tensor(OBJECT(1)) && PyIndex_Check(OBJECT(1)))
        return lz_tensor_split(TENSOR(0), INTS(1).values[0], dim, parts, capacity);
    return lz_tensor_split_at(TENSOR(0), INTS(1), dim, parts, capacity);
}

static int64_t tensor_split(const argument *a, lz_tensor *parts, int64_t capacity) {
    return cut_along(INT(2), a, parts, capacity);
}

static PyObject *cut_evenly(int least_rank, int64_t dim, const argument *a) {
    if (lz_check(TENSOR(0)) != LZ_OK) return raise_failure();
    if (lz_dim(TENSOR(0)) < least_rank)
        return PyErr_Format(PyExc_RuntimeError, "the tensor to split must be at least %d-D", least_rank);
    int64_t sections = PyIndex_Check(OBJECT(1)) ? INTS(1).values[0] : 1, size = lz_size(TENSOR(0), dim);
    if (sections > 0 && size % sections)
        return PyErr_Format(PyExc_RuntimeError, "a size of %lld does not split into %lld equal sections",
                            (long long)size, (long long)sections);
    return parts_of(tensor_split, (argument[]){a[0], a[1], {.integer = dim}});
}

/* A tensor of indices is read first. */
static PyObject *split_by_data(const argument *a) {
    PyObject *places = is_tensor(OBJECT(1)) ? PyObject_CallMethod(OBJECT(1), "tolist", NULL) : Py_NewRef(OBJECT(1));
    PyObject *parts = places ? PyObject_CallMethod(OBJECT(0), "_tensor_split", "OL", places, (long long)INT(2)) : NULL;
    Py_XDECREF(places);
    return parts;
}

static int64_t copy_parts(int64_t count, lz_tensor *parts, int64_t capacity) {
    for (int64_t i = 0; i < count && i < capacity; i++) parts[i] = copied(parts[i]);
    return count;
}

static int64_t unbind_copy(const argument *a, lz_tensor *parts, int64_t capacity) {
    return copy_parts(lz_unbind(TENSOR(0), INT(1), parts, capacity), parts, capacity);
}

static int64_t split_copy(const argument *a, lz_tensor *parts, int64_t capacity) {
    return copy_parts(lz_split_with_sizes(TENSOR(0), INTS(1), INT(2), parts, capacity), parts, capacity);
}

static int64_t unravel_index(const argument *a, lz_tensor *parts, int64_t capacity) {
    return lz_unbind(lz_unravel_index(TENSOR(0), INTS(1)), -1, parts, capacity);
}

/* ---- Factories ---- */

static lz_tensor empty_permuted(const argument *a) {
    lz_ints shape = INTS(0), layout = INTS(1);
    int64_t sizes[LZ_MAX_RANK], places[LZ_MAX_RANK];
    bool is_valid = shape.count == layout.count && shape.count <= LZ_MAX_RANK;
    for (int i = 0; is_valid && i < shape.count; i++) {
        is_valid = layout.values[i] >= 0 && layout.values[i] < shape.count;
        sizes[i] = is_valid ? shape.values[layout.values[i]] : 0;
        places[i] = i;
    }
    if (!is_valid) return raising(PyExc_RuntimeError, "empty_permuted: the layout must list each dimension once");
    return lz_movedim(lz_empty(context, (lz_ints){sizes, shape.count}, DTYPE(2)), (lz_ints){places, shape.count},
                      layout);
}

static lz_tensor new_empty_strided(const argument *a) {
    if (lz_check(TENSOR(0)) != LZ_OK) return TENSOR(0);
    lz_tensor made = lz_empty_strided(context, INTS(1), INTS(2), GIVEN(3) ? DTYPE(3) : lz_dtype_of(TENSOR(0)));
    return lz_to_device(made, lz_device_of(TENSOR(0)));
}

#define OPTIONS "*, dtype: dtype = None, device: device = None"
#define PARTS " -> tuple[Tensor, ...]"
#define CUT "input: Tensor, indices_or_sections: sizes"

#define ROWS(OP, QUERY) \
    OP(positive, BOTH, "input: Tensor", positive(TENSOR(0))) \
    OP(adjoint, BOTH, "input: Tensor", lz_conj(lz_transpose(TENSOR(0), -2, -1))) \
    OP(H, PROPERTY, "input: Tensor", conjugate_transpose(TENSOR(0))) \
    OP(__rdiv__, METHOD, "input: Tensor, other: Tensor", lz_div(TENSOR(1), TENSOR(0))) \
    OP(fill, FUNCTION, "input: Tensor, value: Tensor", \
       lz_full_like(TENSOR(0), TENSOR(1), LZ_INFER, LZ_PRESERVE_FORMAT)) \
    OP(argwhere, BOTH, "input: Tensor", lz_nonzero(TENSOR(0))) \
    OP(msort, BOTH, "input: Tensor", lz_sort(TENSOR(0), 0, false).values) \
    OP(polygamma, METHOD | IN_PLACE, "input: Tensor, n: int", lz_polygamma(INT(1), TENSOR(0))) \
    OP(constant_pad_nd, FUNCTION, "input: Tensor, pad: sizes, value: Tensor = None", \
       lz_pad(TENSOR(0), INTS(1), LZ_PAD_CONSTANT, TENSOR(2))) \
    OP(repeat_interleave, BOTH, "input: Tensor, repeats: Tensor = None, dim: int = None, *, output_size: size = None", \
       GIVEN(1) ? lz_repeat_interleave(TENSOR(0), TENSOR(1), INT(2), INT(3)) \
                : lz_repeat_interleave(lz_arange(lz_int(context, 0), lz_size_of(TENSOR(0), 0), lz_int(context, 1), \
                                                 lz_dtype_of(TENSOR(0))), \
                                       TENSOR(0), 0, INT(3))) \
    QUERY(allclose, BOTH, \
          "input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False -> bool", \
          read_item(lz_all(lz_isclose(TENSOR(0), TENSOR(1), FLOAT(2), FLOAT(3), BOOL(4)), LZ_NO_INTS, false))) \
    QUERY(atleast_1d, FUNCTION, "tensors: Tensors...", each_of(lz_atleast_1d, a)) \
    QUERY(atleast_2d, FUNCTION, "tensors: Tensors...", each_of(lz_atleast_2d, a)) \
    QUERY(atleast_3d, FUNCTION, "tensors: Tensors...", each_of(lz_atleast_3d, a)) \
    QUERY(_tensor_split, METHOD, CUT ", dim: int" PARTS, parts_of(tensor_split, a)) \
    QUERY(tensor_split, BOTH, "input: Tensor, indices_or_sections: object, dim: int = 0" PARTS, split_by_data(a)) \
    QUERY(hsplit, BOTH, CUT PARTS, cut_evenly(1, lz_dim(TENSOR(0)) > 1, a)) \
    QUERY(vsplit, BOTH, CUT PARTS, cut_evenly(2, 0, a)) \
    QUERY(dsplit, BOTH, CUT PARTS, cut_evenly(3, 2, a)) \
    QUERY(unravel_index, FUNCTION, "indices: Tensor, shape: sizes" PARTS, parts_of(unravel_index, a)) \
    OP(scalar_tensor, FUNCTION, "s: Tensor, " OPTIONS, \
       lz_full(LZ_NO_INTS, TENSOR(0), GIVEN(1) ? DTYPE(1) : LZ_FLOAT32)) \
    OP(empty_permuted, FUNCTION, "size: sizes, physical_layout: ints, " OPTIONS, empty_permuted(a)) \
    OP(new_empty_strided, METHOD, "input: Tensor, size: sizes, stride: sizes, " OPTIONS, new_empty_strided(a)) \
    OP(alias_copy, FUNCTION, "input: Tensor", copied(TENSOR(0))) \
    OP(as_strided_copy, FUNCTION, "input: Tensor, size: sizes, stride: sizes, storage_offset: size = None", \
       copied(lz_as_strided(TENSOR(0), INTS(1), INTS(2), INT(3)))) \
    OP(diagonal_copy, FUNCTION, "input: Tensor, offset: size = 0, dim1: int = 0, dim2: int = 1", \
       copied(lz_diagonal(TENSOR(0), INT(1), INT(2), INT(3)))) \
    OP(expand_copy, FUNCTION, "input: Tensor, size: sizes", copied(lz_expand(TENSOR(0), INTS(1)))) \
    OP(narrow_copy, BOTH, "input: Tensor, dim: int, start: size, length: size", \
       copied(lz_narrow(TENSOR(0), INT(1), INT(2), INT(3)))) \
    OP(permute_copy, FUNCTION, "input: Tensor, dims: ints", copied(lz_permute(TENSOR(0), INTS(1)))) \
    OP(select_copy, FUNCTION, "input: Tensor, dim: int, index: size", copied(lz_select(TENSOR(0), INT(1), INT(2)))) \
    OP(slice_copy, FUNCTION, "input: Tensor, dim: int = 0, start: size = None, end: size = None, step: int = 1", \
       copied(lz_slice(TENSOR(0), INT(1), INT(2), INT(3), INT(4)))) \
    OP(squeeze_copy, FUNCTION, "input: Tensor, dim: ints = None", \
       copied(GIVEN(1) && !INTS(1).count ? TENSOR(0) : lz_squeeze(TENSOR(0), INTS(1)))) \
    OP(t_copy, FUNCTION, "input: Tensor", \
       lz_dim(TENSOR(0)) > 2 ? raising(PyExc_RuntimeError, "t_copy: expected at most 2 dimensions") \
                             : copied(lz_transpose(TENSOR(0), 0, -1))) \
    OP(transpose_copy, FUNCTION, "input: Tensor, dim0: int, dim1: int", \
       copied(lz_transpose(TENSOR(0), INT(1), INT(2)))) \
    OP(unfold_copy, FUNCTION, "input: Tensor, dimension: int, size: size, step: int", \
       copied(lz_unfold(TENSOR(0), INT(1), INT(2), INT(3)))) \
    OP(unsqueeze_copy, FUNCTION, "input: Tensor, dim: int", copied(lz_unsqueeze(TENSOR(0), INT(1)))) \
    OP(view_copy, FUNCTION, "input: Tensor, size: sizes", lz_view(copied(TENSOR(0)), INTS(1))) \
    QUERY(unbind_copy, FUNCTION, "input: Tensor, dim: int = 0" PARTS, parts_of(unbind_copy, a)) \
    QUERY(split_with_sizes_copy, FUNCTION, "input: Tensor, split_sizes: sizes, dim: int = 0" PARTS, \
          parts_of(split_copy, a))

DEFINE_TABLE(spelling_ops, ROWS);
