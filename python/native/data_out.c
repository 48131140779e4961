/* Tensors as Python's numbers, lists and NumPy arrays. Each of these is a sync point. */
#include "op.h"

static double widen_bfloat16(uint16_t bits) {
    union {
        uint32_t bits;
        float value;
    } wide = {(uint32_t)bits << 16};
    return wide.value;
}

static PyObject *element(const void *p, lz_dtype dtype) {
    switch (dtype) {
    case LZ_BOOL: return PyBool_FromLong(*(const uint8_t *)p);
    case LZ_UINT8: return PyLong_FromLong(*(const uint8_t *)p);
    case LZ_UINT16: return PyLong_FromLong(*(const uint16_t *)p);
    case LZ_UINT32: return PyLong_FromUnsignedLong(*(const uint32_t *)p);
    case LZ_UINT64: return PyLong_FromUnsignedLongLong(*(const uint64_t *)p);
    case LZ_INT8: return PyLong_FromLong(*(const int8_t *)p);
    case LZ_INT16: return PyLong_FromLong(*(const int16_t *)p);
    case LZ_INT32: return PyLong_FromLong(*(const int32_t *)p);
    case LZ_INT64: return PyLong_FromLongLong(*(const int64_t *)p);
    case LZ_FLOAT16: return PyFloat_FromDouble(PyFloat_Unpack2(p, PY_LITTLE_ENDIAN));
    case LZ_BFLOAT16: return PyFloat_FromDouble(widen_bfloat16(*(const uint16_t *)p));
    case LZ_FLOAT32: return PyFloat_FromDouble(*(const float *)p);
    case LZ_FLOAT64: return PyFloat_FromDouble(*(const double *)p);
    case LZ_COMPLEX64: return PyComplex_FromDoubles(((const float *)p)[0], ((const float *)p)[1]);
    default: return PyComplex_FromDoubles(((const double *)p)[0], ((const double *)p)[1]);
    }
}

PyObject *read_item(lz_tensor t) {
    if (lz_check(t) != LZ_OK) return raise_failure();
    lz_dtype dtype = lz_dtype_of(t);
    if (is_complex(dtype)) {
        Py_complex z;
        bool is_read = lz_item(lz_real(t), &z.real) == LZ_OK && lz_item(lz_imag(t), &z.imag) == LZ_OK;
        return is_read ? PyComplex_FromCComplex(z) : raise_failure();
    }
    if (is_floating(dtype)) {
        double real;
        return lz_item(t, &real) == LZ_OK ? PyFloat_FromDouble(real) : raise_failure();
    }
    int64_t integer;
    if (lz_item_int(dtype == LZ_UINT64 ? lz_to(t, LZ_INT64) : t, &integer) != LZ_OK) return raise_failure();
    if (dtype == LZ_UINT64) return PyLong_FromUnsignedLongLong((uint64_t)integer);
    return dtype == LZ_BOOL ? PyBool_FromLong(integer != 0) : PyLong_FromLongLong(integer);
}

bool is_readable(lz_tensor t) {
    if (lz_check(t) != LZ_OK) return raise_failure();
    if (lz_is_nested(t)) PyErr_SetString(PyExc_RuntimeError, "a nested tensor is read by its components; use unbind()");
    return !lz_is_nested(t);
}

/* The lists for dimensions `dim` and later, from the elements at `*next`. */
static PyObject *lists(lz_tensor t, lz_dtype dtype, int dim, int rank, const char **next) {
    if (dim == rank) {
        *next += lz_dtype_size(dtype);
        return element(*next - lz_dtype_size(dtype), dtype);
    }
    PyObject *list = PyList_New(lz_size(t, dim));
    for (Py_ssize_t i = 0; list && i < PyList_GET_SIZE(list); i++) {
        PyObject *item = lists(t, dtype, dim + 1, rank, next);
        if (item)
            PyList_SET_ITEM(list, i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *to_list(lz_tensor t) {
    if (!is_readable(t)) return NULL;
    if (!lz_dim(t)) return read_item(t);
    size_t bytes = (size_t)lz_numel(t) * lz_dtype_size(lz_dtype_of(t));
    char *data = PyMem_Malloc(bytes);
    if (!data) return PyErr_NoMemory();
    const char *next = data;
    PyObject *list = lz_read(t, data, bytes) == LZ_OK ? lists(t, lz_dtype_of(t), 0, lz_dim(t), &next) : raise_failure();
    PyMem_Free(data);
    return list;
}

static PyObject *copy_to_numpy(PyObject *tensor, bool is_writable) {
    lz_tensor t = handle_of(tensor);
    PyObject *shape = PyObject_GetAttrString(tensor, "shape");
    PyObject *array = call_package("numpy", "empty", Py_BuildValue("Ns", shape, lz_dtype_name(lz_dtype_of(t))));
    Py_buffer buffer;
    if (!array || PyObject_GetBuffer(array, &buffer, PyBUF_CONTIG)) {
        Py_XDECREF(array);
        return NULL;
    }
    lz_status status = lz_read(t, buffer.buf, (size_t)buffer.len);
    PyBuffer_Release(&buffer);
    PyObject *done = status != LZ_OK ? raise_failure() : PyObject_CallMethod(array, "setflags", "i", is_writable);
    if (!done) Py_CLEAR(array);
    Py_XDECREF(done);
    return array;
}

/* `copy` is NumPy's: True, False, or None to share if that can be. A copy that was not asked for is read-only, since a
 * write to it would not reach the tensor. */
static PyObject *to_numpy(PyObject *tensor, PyObject *copy) {
    lz_tensor t = handle_of(tensor);
    if (!is_readable(t)) return NULL;
    if (lz_dtype_of(t) == LZ_BFLOAT16) return PyErr_Format(PyExc_TypeError, "NumPy has no bfloat16; use float() first");
    if (copy == Py_True) return copy_to_numpy(tensor, true);
    lz_status status = lz_check(lz_share(t, NULL, NULL));
    if (status == LZ_OK) return call_package("numpy", "from_dlpack", PyTuple_Pack(1, tensor));
    if (status != LZ_ERROR_UNSUPPORTED) return raise_failure();
    return copy == Py_False ? PyErr_Format(PyExc_ValueError, "%s", lz_error(context)) : copy_to_numpy(tensor, false);
}

static PyObject *format_tensor(const argument *a) {
    PyObject *shown = lz_dim(TENSOR(0)) ? PyObject_Repr(OBJECT(0)) : read_item(TENSOR(0));
    if (shown) Py_SETREF(shown, PyObject_Format(shown, OBJECT(1)));
    return shown;
}

static PyObject *to_complex(lz_tensor t) {
    PyObject *item = read_item(t);
    if (item) Py_SETREF(item, PyComplex_FromCComplex(PyComplex_AsCComplex(item)));
    return item;
}

static PyObject *are_equal(lz_tensor x, lz_tensor y) {
    if (lz_check(x) != LZ_OK || lz_check(y) != LZ_OK) return raise_failure();
    if (lz_dim(x) != lz_dim(y)) Py_RETURN_FALSE;
    for (int i = 0; i < lz_dim(x); i++)
        if (lz_size(x, i) != lz_size(y, i)) Py_RETURN_FALSE;
    return read_item(lz_all(lz_eq(x, y), LZ_NO_INTS, false));
}

#define ROWS(OP, QUERY) \
    QUERY(item, METHOD, "input: Tensor", read_item(TENSOR(0))) \
    QUERY(tolist, METHOD, "input: Tensor", to_list(TENSOR(0))) \
    QUERY(numpy, METHOD, "input: Tensor", to_numpy(OBJECT(0), Py_None)) \
    QUERY(equal, BOTH, "input: Tensor, other: Tensor -> bool", are_equal(TENSOR(0), TENSOR(1))) \
    QUERY(eval, BOTH, "input: Tensor -> Tensor", lz_eval(TENSOR(0)) == LZ_OK ? Py_NewRef(OBJECT(0)) : raise_failure()) \
    QUERY(__array__, METHOD, "input: Tensor, dtype: object = None, copy: object = None", \
          to_numpy(OBJECT(0), OBJECT(2))) \
    QUERY(__reduce__, METHOD, "input: Tensor", call_package("lazuli._pickling", "reduce", PyTuple_Pack(1, OBJECT(0)))) \
    QUERY(__complex__, METHOD, "input: Tensor -> complex", to_complex(TENSOR(0))) \
    QUERY(__format__, METHOD, "input: Tensor, format_spec: str -> str", format_tensor(a))

DEFINE_TABLE(data_out_ops, ROWS);
