/* Python's numbers, sequences and buffers as tensors. */
#include "op.h"

/* ---- Numbers ---- */

static bool is_builtin_number(PyObject *o) {
    return PyLong_Check(o) || PyFloat_Check(o) || PyComplex_Check(o);
}

/* NumPy's scalars, unlike its arrays, have no length. */
bool is_number(PyObject *o) {
    if (is_builtin_number(o)) return true;
    const PyTypeObject *type = Py_TYPE(o);
    bool has_length = type->tp_as_sequence && type->tp_as_sequence->sq_length;
    return type->tp_as_buffer && !has_length && type->tp_as_number && type->tp_as_number->nb_float;
}

static lz_tensor builtin_number(PyObject *o) {
    if (PyBool_Check(o)) return lz_bool(context, o == Py_True);
    if (PyLong_Check(o)) {
        int64_t value = PyLong_AsLongLong(o);
        return value == -1 && PyErr_Occurred() ? LZ_NONE : lz_int(context, value);
    }
    if (PyFloat_Check(o)) return lz_float(context, PyFloat_AS_DOUBLE(o));
    if (PyComplex_Check(o)) return lz_complex_number(context, PyComplex_RealAsDouble(o), PyComplex_ImagAsDouble(o));
    PyErr_Format(PyExc_TypeError, "expected a Tensor or a number, not %s", Py_TYPE(o)->tp_name);
    return LZ_NONE;
}

lz_tensor operand(PyObject *o) {
    if (is_tensor(o)) return handle_of(o);
    if (is_builtin_number(o) || !is_number(o)) return builtin_number(o);
    PyObject *item = PyObject_CallMethod(o, "item", NULL);
    lz_tensor t = item ? builtin_number(item) : LZ_NONE;
    Py_XDECREF(item);
    return t;
}

/* ---- Buffers ---- */

/* LZ_INFER, with an exception set, if no dtype has the buffer's format. */
static lz_dtype buffer_dtype(const Py_buffer *buffer) {
    static const struct {
        const char *format;
        lz_dtype dtype;
    } formats[] = {{"?", LZ_BOOL},    {"B", LZ_UINT8},      {"b", LZ_INT8},       {"h", LZ_INT16},   {"i", LZ_INT32},
                   {"l", LZ_INT32},   {"l", LZ_INT64},      {"q", LZ_INT64},      {"e", LZ_FLOAT16}, {"f", LZ_FLOAT32},
                   {"d", LZ_FLOAT64}, {"Zf", LZ_COMPLEX64}, {"Zd", LZ_COMPLEX128}};
    const char *format = buffer->format + strspn(buffer->format, PY_LITTLE_ENDIAN ? "@=<" : "@=>!");
    if (buffer->ndim > LZ_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "a tensor has at most %d dimensions", LZ_MAX_RANK);
        return LZ_INFER;
    }
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (!strcmp(format, formats[i].format) && lz_dtype_size(formats[i].dtype) == (size_t)buffer->itemsize)
            return formats[i].dtype;
    PyErr_Format(PyExc_TypeError, "no dtype holds elements of format '%s'", buffer->format);
    return LZ_INFER;
}

static lz_ints buffer_shape(const Py_buffer *buffer, int64_t *sizes) {
    for (int i = 0; i < buffer->ndim; i++) sizes[i] = buffer->shape[i];
    return (lz_ints){sizes, buffer->ndim};
}

static lz_tensor copy_buffer(const Py_buffer *buffer) {
    lz_dtype dtype = buffer_dtype(buffer);
    if (dtype == LZ_INFER) return LZ_NONE;
    int64_t sizes[LZ_MAX_RANK];
    lz_ints shape = buffer_shape(buffer, sizes);
    if (PyBuffer_IsContiguous(buffer, 'C')) return lz_from_data(context, buffer->buf, shape, dtype);
    void *packed = PyMem_Malloc((size_t)buffer->len);
    if (!packed) PyErr_NoMemory();
    bool is_packed = packed && !PyBuffer_ToContiguous(packed, buffer, buffer->len, 'C');
    lz_tensor t = is_packed ? lz_from_data(context, packed, shape, dtype) : LZ_NONE;
    PyMem_Free(packed);
    return t;
}

static bool element_strides(const Py_buffer *buffer, int64_t *strides) {
    for (int i = 0; i < buffer->ndim; i++) {
        strides[i] = buffer->strides[i] / buffer->itemsize;
        if (buffer->strides[i] < 0 || buffer->strides[i] % buffer->itemsize) {
            PyErr_SetString(PyExc_ValueError, "from_numpy(): strides must be whole elements and not negative");
            return false;
        }
    }
    return true;
}

static lz_tensor lend(PyObject *array) {
    loan *l = PyMem_RawCalloc(1, sizeof *l);
    if (!l) {
        PyErr_NoMemory();
        return LZ_NONE;
    }
    int64_t sizes[LZ_MAX_RANK], strides[LZ_MAX_RANK];
    lz_dtype dtype = PyObject_GetBuffer(array, &l->buffer, PyBUF_RECORDS) ? LZ_INFER : buffer_dtype(&l->buffer);
    if (dtype == LZ_INFER || !element_strides(&l->buffer, strides)) {
        loan_ended(l);
        return LZ_NONE;
    }
    lz_ints shape = buffer_shape(&l->buffer, sizes);
    lz_tensor t = lz_lend(context, l->buffer.buf, shape, (lz_ints){strides, shape.count}, dtype, loan_ended, l);
    if (lz_check(t) != LZ_OK) loan_ended(l);
    return t;
}

/* ---- Nested sequences ---- */

typedef struct gathered {
    PyObject *numbers; /* a list, in row-major order */
    int64_t sizes[LZ_MAX_RANK];
    int known_sizes;
    int rank; /* -1 until a number or an empty sequence settles it */
    lz_dtype dtype;
} gathered;

static bool refuse_uneven(int depth) {
    PyErr_Format(PyExc_ValueError, "tensor(): the sequences at depth %d differ in length", depth);
    return false;
}

static bool gather_number(gathered *g, PyObject *o, int depth) {
    if (g->rank < 0) g->rank = depth;
    if (g->rank != depth) return refuse_uneven(depth);
    lz_dtype dtype = PyBool_Check(o) ? LZ_BOOL : PyLong_Check(o) ? LZ_INT64 : LZ_FLOAT32;
    if (PyFloat_Check(o) && !PyFloat_CheckExact(o)) dtype = LZ_FLOAT64; /* NumPy's */
    if (PyComplex_Check(o)) dtype = LZ_COMPLEX64;
    if (dtype > g->dtype) g->dtype = dtype;
    return !PyList_Append(g->numbers, o);
}

static bool gather(gathered *g, PyObject *o, int depth);

static bool gather_sequence(gathered *g, PyObject *items, int depth) {
    Py_ssize_t count = PyTuple_GET_SIZE(items);
    if (depth == LZ_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "a tensor has at most %d dimensions", LZ_MAX_RANK);
        return false;
    }
    if (g->rank < 0 && depth == g->known_sizes) g->sizes[g->known_sizes++] = count;
    if (depth >= g->known_sizes || g->sizes[depth] != count) return refuse_uneven(depth);
    if (!count) g->rank = depth + 1;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!gather(g, PyTuple_GET_ITEM(items, i), depth + 1)) return false;
    return true;
}

static bool gather(gathered *g, PyObject *o, int depth) {
    if (is_builtin_number(o)) return gather_number(g, o, depth);
    bool is_sequence = PyList_Check(o) || PyTuple_Check(o) || PyRange_Check(o);
    if (!is_sequence && !PyObject_HasAttrString(o, "tolist")) {
        PyErr_Format(PyExc_TypeError, "tensor(): a %s is neither a number nor a sequence", Py_TYPE(o)->tp_name);
        return false;
    }
    if (Py_EnterRecursiveCall(" in tensor()")) return false;
    PyObject *plain = is_sequence ? PySequence_Tuple(o) : PyObject_CallMethod(o, "tolist", NULL);
    bool ok = plain && (is_sequence ? gather_sequence(g, plain, depth) : gather(g, plain, depth));
    Py_XDECREF(plain);
    Py_LeaveRecursiveCall();
    return ok;
}

/* Numbers are stored in one of five dtypes, and the library casts that to the one asked for. */
static lz_dtype staging_dtype(lz_dtype found, lz_dtype wanted) {
    if (is_complex(found)) return LZ_COMPLEX128;
    if (wanted == LZ_FLOAT32) return LZ_FLOAT32;
    return is_floating(found) || wanted >= LZ_FLOAT16 ? LZ_FLOAT64 : found;
}

static void store_number(PyObject *o, lz_dtype dtype, void *data, Py_ssize_t i) {
    switch (dtype) {
    case LZ_BOOL: ((bool *)data)[i] = o == Py_True; break;
    case LZ_INT64: ((int64_t *)data)[i] = PyLong_AsLongLong(o); break;
    case LZ_FLOAT32: ((float *)data)[i] = (float)PyFloat_AsDouble(o); break;
    case LZ_FLOAT64: ((double *)data)[i] = PyFloat_AsDouble(o); break;
    default: ((Py_complex *)data)[i] = PyComplex_AsCComplex(o);
    }
}

static lz_tensor store_numbers(const gathered *g, lz_dtype wanted) {
    Py_ssize_t count = PyList_GET_SIZE(g->numbers);
    if (wanted == LZ_INFER) wanted = count ? g->dtype : LZ_FLOAT32;
    lz_dtype dtype = count ? staging_dtype(g->dtype, wanted) : wanted;
    void *data = PyMem_Calloc((size_t)count, lz_dtype_size(dtype));
    if (!data) PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++)
        store_number(PyList_GET_ITEM(g->numbers, i), dtype, data, i);
    lz_tensor t =
        PyErr_Occurred() ? LZ_NONE : lz_to(lz_from_data(context, data, (lz_ints){g->sizes, g->rank}, dtype), wanted);
    PyMem_Free(data);
    return t;
}

lz_tensor tensor_from(PyObject *data, lz_dtype dtype) {
    if (is_tensor(data)) return lz_clone(cast_if_asked(lz_detach(handle_of(data)), dtype), LZ_PRESERVE_FORMAT);
    if (PyObject_CheckBuffer(data)) {
        Py_buffer buffer;
        if (PyObject_GetBuffer(data, &buffer, PyBUF_RECORDS_RO)) return LZ_NONE;
        lz_tensor t = copy_buffer(&buffer);
        PyBuffer_Release(&buffer);
        return is_none(t) ? t : cast_if_asked(t, dtype);
    }
    gathered g = {.numbers = PyList_New(0), .rank = -1};
    lz_tensor t = g.numbers && gather(&g, data, 0) ? store_numbers(&g, dtype) : LZ_NONE;
    Py_XDECREF(g.numbers);
    return t;
}

#define ROWS(OP, QUERY) \
    OP(tensor, FUNCTION, "data: object, *, dtype: dtype = None, device: device = None", \
       tensor_from(OBJECT(0), DTYPE(1))) \
    OP(as_tensor, FUNCTION, "data: object, dtype: dtype = None, device: device = None", \
       is_tensor(OBJECT(0)) ? cast_if_asked(handle_of(OBJECT(0)), DTYPE(1)) : tensor_from(OBJECT(0), DTYPE(1))) \
    OP(from_numpy, FUNCTION, "array: object", lend(OBJECT(0))) \
    QUERY(end_loan, METHOD, "input: Tensor", none_or_failure(lz_end_loan(TENSOR(0))))

DEFINE_TABLE(data_in_ops, ROWS);
