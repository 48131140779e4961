/* Views, and the ops that are views where they can be. */
#include "op.h"

/* ---- Positions that may be tensors ---- */

static lz_tensor position(const argument *a) {
    if (a->object == Py_None) return LZ_NONE;
    return is_tensor(a->object) ? handle_of(a->object) : lz_int(context, a->integer);
}

static lz_tensor select_position(const argument *a) {
    if (is_tensor(OBJECT(2))) return lz_select_at(TENSOR(0), INT(1), position(&a[2]));
    return lz_select(TENSOR(0), INT(1), INT(2));
}

static lz_tensor narrow_positions(const argument *a) {
    if (is_tensor(OBJECT(2)) || is_tensor(OBJECT(3)))
        return lz_narrow_at(TENSOR(0), INT(1), position(&a[2]), position(&a[3]));
    return lz_narrow(TENSOR(0), INT(1), INT(2), INT(3));
}

/* ---- Other spellings ---- */

static lz_tensor shaped_as(lz_tensor (*op)(lz_tensor, lz_ints), lz_tensor t, lz_tensor other) {
    if (lz_check(other) != LZ_OK) return other;
    int64_t sizes[LZ_MAX_RANK];
    for (int i = 0; i < lz_dim(other); i++) {
        int64_t size = lz_is_nested(other) ? lz_size(other, i) : lz_as_size(lz_size_of(other, i));
        sizes[i] = size == LZ_RAGGED ? -1 : size;
    }
    return op(t, (lz_ints){sizes, lz_dim(other)});
}

static lz_tensor view(const argument *a) {
    if (GIVEN(1) != GIVEN(2)) return GIVEN(1) ? lz_view(TENSOR(0), INTS(1)) : lz_view_dtype(TENSOR(0), DTYPE(2));
    PyErr_SetString(PyExc_TypeError, "view() takes either a size or a dtype");
    return LZ_NONE;
}

static lz_tensor reverse_dims(lz_tensor t) {
    if (lz_check(t) != LZ_OK) return t;
    int64_t dims[LZ_MAX_RANK];
    for (int i = 0; i < lz_dim(t); i++) dims[i] = lz_dim(t) - 1 - i;
    return lz_permute(t, (lz_ints){dims, lz_dim(t)});
}

static lz_tensor transpose_matrix(lz_tensor (*transpose)(lz_tensor, int64_t, int64_t), lz_tensor t) {
    if (lz_dim(t) <= 2) return transpose(t, 0, -1);
    PyErr_Format(PyExc_RuntimeError, "t: expected at most 2 dimensions, not %d", lz_dim(t));
    return LZ_NONE;
}

/* As in PyTorch, a conversion that changes nothing gives the tensor itself and not a view of it. */
static lz_tensor converted(lz_tensor t, lz_tensor result) {
    return lz_check(result) == LZ_OK && lz_shares_storage(t, result) ? t : result;
}

static lz_tensor cast(lz_tensor t, lz_dtype dtype) {
    return converted(t, lz_to(t, dtype));
}

static lz_tensor in_format(lz_tensor t, lz_memory_format format) {
    return format == LZ_PRESERVE_FORMAT ? t : lz_contiguous_in(t, format);
}

static lz_tensor cast_in(lz_tensor t, lz_dtype dtype, lz_memory_format format) {
    return converted(t, in_format(lz_to(t, dtype), format));
}

static PyObject *is_contiguous(lz_tensor t, lz_memory_format format) {
    if (lz_check(t) != LZ_OK) return raise_failure();
    if (format < LZ_CHANNELS_LAST) return PyBool_FromLong(lz_is_contiguous(t));
    bool has_rank = lz_dim(t) == (format == LZ_CHANNELS_LAST ? 4 : 5);
    return PyBool_FromLong(has_rank && lz_is_contiguous(lz_movedim(t, LZ_INTS(1), LZ_INTS(-1))));
}

static lz_tensor resize_as(const argument *a) {
    lz_tensor model = lz_empty_like(TENSOR(1), LZ_INFER, CHOICE(2));
    if (lz_check(model) != LZ_OK) return model;
    int64_t sizes[LZ_MAX_RANK];
    for (int i = 0; i < lz_dim(model); i++) sizes[i] = lz_size(model, i);
    return lz_resize_(TENSOR(0), (lz_ints){sizes, lz_dim(model)}, CHOICE(2));
}

/* Only to(device, dtype, ...) has a dtype second, so the other two forms have their flags one place sooner. */
static bool asks_for_copy(const argument *a) {
    return BOOL(4) || (PyBool_Check(OBJECT(2)) && BOOL(3));
}

/* to(dtype), to(device, dtype) or to(other). */
static lz_tensor convert(const argument *a) {
    PyObject *target = OBJECT(1);
    bool has_dtype = Py_IS_TYPE(OBJECT(2), &dtype_type);
    if (GIVEN(2) && !has_dtype && !PyBool_Check(OBJECT(2)))
        return raising(PyExc_TypeError, "to(): 'dtype' must be dtype");
    lz_dtype dtype = has_dtype ? ((dtype_object *)OBJECT(2))->dtype : LZ_INFER;
    const char *device = NULL;
    if (is_tensor(target)) {
        if (lz_check(handle_of(target)) != LZ_OK) return handle_of(target);
        dtype = lz_dtype_of(handle_of(target));
        device = lz_device_of(handle_of(target));
    } else if (Py_IS_TYPE(target, &dtype_type)) {
        dtype = ((dtype_object *)target)->dtype;
    } else if (!PyArg_Parse(target, "z;to(): expected a dtype, a device or a Tensor", &device)) {
        return LZ_NONE;
    }
    lz_tensor t = cast_if_asked(device ? lz_to_device(TENSOR(0), device) : TENSOR(0), dtype);
    if (asks_for_copy(a) && lz_shares_storage(t, TENSOR(0))) return lz_clone(t, CHOICE(6));
    return converted(TENSOR(0), in_format(t, CHOICE(6)));
}

/* ---- Ops with many results ---- */

static int64_t split_by_sizes(const argument *a, lz_tensor *parts, int64_t capacity) {
    return lz_split_with_sizes(TENSOR(0), INTS(1), INT(2), parts, capacity);
}

static int64_t split(const argument *a, lz_tensor *parts, int64_t capacity) {
    if (!PyIndex_Check(OBJECT(1))) return split_by_sizes(a, parts, capacity);
    return lz_split(TENSOR(0), INTS(1).values[0], INT(2), parts, capacity);
}

static int64_t chunk(const argument *a, lz_tensor *parts, int64_t capacity) {
    return lz_chunk(TENSOR(0), INT(1), INT(2), parts, capacity);
}

static int64_t unbind(const argument *a, lz_tensor *parts, int64_t capacity) {
    return lz_unbind(TENSOR(0), INT(1), parts, capacity);
}

#define STRIDED "input: Tensor, size: sizes, stride: sizes, storage_offset: size = None"
#define PARTS " -> tuple[Tensor, ...]"
#define CAST "input: Tensor, *, " MEMORY_FORMAT("preserve_format")
#define LAID_OUT "input: Tensor, " MEMORY_FORMAT("contiguous_format")
#define TWO_DIMS "input: Tensor, dim0: int, dim1: int"
/* Python's empty list means none, where the library's means all. */
static bool names_no_dimension(const argument *a) {
    return GIVEN(1) && !INTS(1).count;
}

#define ROWS(OP, QUERY) \
    OP(alias, BOTH, "input: Tensor", lz_alias(TENSOR(0))) \
    OP(detach, BOTH, "input: Tensor", lz_detach(TENSOR(0))) \
    OP(as_strided, BOTH, STRIDED, lz_as_strided(TENSOR(0), INTS(1), INTS(2), INT(3))) \
    OP(as_strided_, METHOD, STRIDED, lz_as_strided_(TENSOR(0), INTS(1), INTS(2), INT(3))) \
    OP(narrow, BOTH, "input: Tensor, dim: int, start: position, length: position", narrow_positions(a)) \
    OP(select, BOTH, "input: Tensor, dim: int, index: position", select_position(a)) \
    OP(permute, BOTH, "input: Tensor, dims: ints...", lz_permute(TENSOR(0), INTS(1))) \
    OP(transpose, BOTH, TWO_DIMS, lz_transpose(TENSOR(0), INT(1), INT(2))) \
    OP(transpose_, METHOD, TWO_DIMS, lz_transpose_(TENSOR(0), INT(1), INT(2))) \
    OP(t, BOTH, "input: Tensor", transpose_matrix(lz_transpose, TENSOR(0))) \
    OP(t_, METHOD, "input: Tensor", transpose_matrix(lz_transpose_, TENSOR(0))) \
    OP(T, PROPERTY, "input: Tensor", reverse_dims(TENSOR(0))) \
    OP(mT, PROPERTY, "input: Tensor", lz_transpose(TENSOR(0), -2, -1)) \
    OP(mH, PROPERTY, "input: Tensor", lz_conj(lz_transpose(TENSOR(0), -2, -1))) \
    OP(movedim, BOTH, "input: Tensor, source: ints, destination: ints", lz_movedim(TENSOR(0), INTS(1), INTS(2))) \
    OP(expand, METHOD, "input: Tensor, size: sizes...", lz_expand(TENSOR(0), INTS(1))) \
    OP(broadcast_to, BOTH, "input: Tensor, size: sizes...", lz_expand(TENSOR(0), INTS(1))) \
    OP(squeeze, BOTH, "input: Tensor, dim: ints... = None", \
       names_no_dimension(a) ? lz_alias(TENSOR(0)) : lz_squeeze(TENSOR(0), INTS(1))) \
    OP(squeeze_, METHOD, "input: Tensor, dim: ints... = None", \
       names_no_dimension(a) ? TENSOR(0) : lz_squeeze_(TENSOR(0), INTS(1))) \
    OP(unsqueeze, BOTH, "input: Tensor, dim: int", lz_unsqueeze(TENSOR(0), INT(1))) \
    OP(unsqueeze_, METHOD, "input: Tensor, dim: int", lz_unsqueeze_(TENSOR(0), INT(1))) \
    OP(view, METHOD, "input: Tensor, size: sizes... = None, *, dtype: dtype = None", view(a)) \
    OP(reshape, BOTH, "input: Tensor, shape: sizes...", lz_reshape(TENSOR(0), INTS(1))) \
    OP(view_as, METHOD, "input: Tensor, other: Tensor", shaped_as(lz_view, TENSOR(0), TENSOR(1))) \
    OP(reshape_as, METHOD, "input: Tensor, other: Tensor", shaped_as(lz_reshape, TENSOR(0), TENSOR(1))) \
    OP(expand_as, METHOD, "input: Tensor, other: Tensor", shaped_as(lz_expand, TENSOR(0), TENSOR(1))) \
    OP(flatten, BOTH, "input: Tensor, start_dim: int = 0, end_dim: int = -1", lz_flatten(TENSOR(0), INT(1), INT(2))) \
    OP(unflatten, BOTH, "input: Tensor, dim: int, sizes: sizes", lz_unflatten(TENSOR(0), INT(1), INTS(2))) \
    OP(diagonal, BOTH, "input: Tensor, offset: size = 0, dim1: int = 0, dim2: int = 1", \
       lz_diagonal(TENSOR(0), INT(1), INT(2), INT(3))) \
    OP(unfold, METHOD, "input: Tensor, dimension: int, size: size, step: int", \
       lz_unfold(TENSOR(0), INT(1), INT(2), INT(3))) \
    OP(real, FUNCTION | PROPERTY, "input: Tensor", lz_real(TENSOR(0))) \
    OP(imag, FUNCTION | PROPERTY, "input: Tensor", lz_imag(TENSOR(0))) \
    OP(conj, BOTH, "input: Tensor", lz_conj(TENSOR(0))) \
    QUERY(split, BOTH, "input: Tensor, split_size_or_sections: sizes, dim: int = 0" PARTS, parts_of(split, a)) \
    QUERY(split_with_sizes, BOTH, "input: Tensor, split_sizes: sizes, dim: int = 0" PARTS, \
          parts_of(split_by_sizes, a)) \
    QUERY(chunk, BOTH, "input: Tensor, chunks: int, dim: int = 0" PARTS, parts_of(chunk, a)) \
    QUERY(unbind, BOTH, "input: Tensor, dim: int = 0" PARTS, parts_of(unbind, a)) \
    OP(contiguous, METHOD, LAID_OUT, \
       converted(TENSOR(0), CHOICE(1) == LZ_CONTIGUOUS_FORMAT ? lz_contiguous(TENSOR(0)) \
                                                              : lz_contiguous_in(TENSOR(0), CHOICE(1)))) \
    QUERY(is_contiguous, METHOD, LAID_OUT " -> bool", is_contiguous(TENSOR(0), CHOICE(1))) \
    OP(resize_, METHOD, "input: Tensor, size: sizes..., *, " MEMORY_FORMAT("contiguous_format"), \
       lz_resize_(TENSOR(0), INTS(1), CHOICE(2))) \
    OP(resize_as_, METHOD, "input: Tensor, the_template: Tensor, *, " MEMORY_FORMAT("contiguous_format"), \
       resize_as(a)) \
    OP(to, METHOD, \
       "input: Tensor, target: object = None, dtype: object = None, non_blocking: bool = False, " \
       "copy: bool = False, *, device: device = None, " MEMORY_FORMAT("preserve_format"), \
       convert(a)) \
    OP(cpu, METHOD, "input: Tensor", converted(TENSOR(0), lz_to_device(TENSOR(0), "cpu"))) \
    OP(type_as, METHOD, "input: Tensor, other: Tensor", \
       lz_check(TENSOR(1)) == LZ_OK ? cast(TENSOR(0), lz_dtype_of(TENSOR(1))) : TENSOR(1)) \
    OP(bool, METHOD, CAST, cast_in(TENSOR(0), LZ_BOOL, CHOICE(1))) \
    OP(byte, METHOD, CAST, cast_in(TENSOR(0), LZ_UINT8, CHOICE(1))) \
    OP(char, METHOD, CAST, cast_in(TENSOR(0), LZ_INT8, CHOICE(1))) \
    OP(short, METHOD, CAST, cast_in(TENSOR(0), LZ_INT16, CHOICE(1))) \
    OP(int, METHOD, CAST, cast_in(TENSOR(0), LZ_INT32, CHOICE(1))) \
    OP(long, METHOD, CAST, cast_in(TENSOR(0), LZ_INT64, CHOICE(1))) \
    OP(half, METHOD, CAST, cast_in(TENSOR(0), LZ_FLOAT16, CHOICE(1))) \
    OP(bfloat16, METHOD, CAST, cast_in(TENSOR(0), LZ_BFLOAT16, CHOICE(1))) \
    OP(float, METHOD, CAST, cast_in(TENSOR(0), LZ_FLOAT32, CHOICE(1))) \
    OP(double, METHOD, CAST, cast_in(TENSOR(0), LZ_FLOAT64, CHOICE(1))) \
    OP(cfloat, METHOD, CAST, cast_in(TENSOR(0), LZ_COMPLEX64, CHOICE(1))) \
    OP(cdouble, METHOD, CAST, cast_in(TENSOR(0), LZ_COMPLEX128, CHOICE(1)))

DEFINE_TABLE(view_ops, ROWS);
