/* Other libraries' arrays as tensors: buffers here, and any other kind through lazuli._interop. */
#include "op.h"

/* An array that is open for reading. */
typedef struct array {
    const Py_buffer *buffer;
    lz_dtype dtype;
    bool is_swapped; /* its byte order is not this machine's */
    int64_t sizes[LZ_MAX_RANK];
} array;

static lz_ints shape_of(const array *a) {
    return (lz_ints){a->sizes, a->buffer->ndim};
}

/* The bytes of one real number, which is what has a byte order and an alignment. */
static size_t part_bytes(lz_dtype dtype) {
    return lz_dtype_size(dtype) / (is_complex(dtype) ? 2 : 1);
}

static const char *family_of_format(const char *code) {
    if (code[0] == 'Z') return code[1] && strchr("fd", code[1]) && !code[2] ? "complex" : NULL;
    if (!code[0] || code[1]) return NULL;
    if (strchr("bhilqn", *code)) return "int";
    if (strchr("BHILQNc", *code)) return "uint";
    if (strchr("efd", *code)) return "float";
    return strchr("FD", *code) ? "complex" : NULL;
}

/* The size comes from the buffer, since ctypes and NumPy disagree on what a letter's is. */
static lz_dtype dtype_of_format(const char *code, Py_ssize_t item_bytes) {
    if (!strcmp(code, "?") && item_bytes == 1) return LZ_BOOL;
    const char *family = family_of_format(code);
    size_t length = family ? strlen(family) : 0;
    for (lz_dtype dtype = 0; family && lz_dtype_name(dtype); dtype++)
        if (lz_dtype_size(dtype) == (size_t)item_bytes && !strncmp(lz_dtype_name(dtype), family, length)) return dtype;
    return LZ_INFER;
}

static bool describe(array *a, const Py_buffer *buffer, lz_dtype dtype) {
    const char *format = buffer->format ? buffer->format : "B";
    size_t prefix = strspn(format, "@=<>!^");
    *a = (array){buffer, dtype != LZ_INFER ? dtype : dtype_of_format(format + prefix, buffer->itemsize),
                 buffer->itemsize > 1 && prefix && strchr(PY_LITTLE_ENDIAN ? ">!" : "<", format[prefix - 1])};
    if (a->dtype == LZ_INFER)
        PyErr_Format(PyExc_TypeError, "no dtype holds elements of format '%s'", format);
    else if (buffer->ndim > LZ_MAX_RANK)
        PyErr_Format(PyExc_ValueError, "a tensor has at most %d dimensions", LZ_MAX_RANK);
    if (PyErr_Occurred()) return false;
    for (int i = 0; i < buffer->ndim; i++) a->sizes[i] = buffer->shape[i];
    return true;
}

/* The buffer protocol has no format for bfloat16, so a NumPy array of it is opened as its bits. */
static bool is_numpy_bfloat16(PyObject *o) {
    PyObject *dtype = PyObject_HasAttrString(o, "__array_interface__") ? PyObject_GetAttrString(o, "dtype") : NULL;
    PyObject *name = dtype ? PyObject_Str(dtype) : NULL;
    bool found = name && !PyUnicode_CompareWithASCIIString(name, "bfloat16");
    Py_XDECREF(name);
    Py_XDECREF(dtype);
    PyErr_Clear();
    return found;
}

/* Returns 1 if `a` now describes `buffer`, 0 if the object gives no buffer, and -1 on an error. Whatever it returns,
 * release `buffer`, which starts as zeros. */
static int open_array(array *a, Py_buffer *buffer, PyObject *o) {
    if (!PyObject_CheckBuffer(o)) return 0;
    if (!PyObject_GetBuffer(o, buffer, PyBUF_RECORDS_RO)) return describe(a, buffer, LZ_INFER) ? 1 : -1;
    if (!PyErr_ExceptionMatches(PyExc_ValueError) && !PyErr_ExceptionMatches(PyExc_BufferError)) return -1;
    PyErr_Clear();
    if (!is_numpy_bfloat16(o)) return 0;
    PyObject *bits = PyObject_CallMethod(o, "view", "s", "int16");
    bool is_open = bits && !PyObject_GetBuffer(bits, buffer, PyBUF_RECORDS_RO) && describe(a, buffer, LZ_BFLOAT16);
    Py_XDECREF(bits);
    return is_open ? 1 : -1;
}

/* ---- Copying ---- */

static void swap_bytes(char *data, size_t bytes, size_t width) {
    for (char *word = data; word < data + bytes; word += width)
        for (char *low = word, *high = word + width - 1; low < high; low++, high--) {
            char byte = *low;
            *low = *high;
            *high = byte;
        }
}

static lz_tensor copy_of(const array *a) {
    const Py_buffer *buffer = a->buffer;
    if (!a->is_swapped && PyBuffer_IsContiguous(buffer, 'C'))
        return lz_from_data(context, buffer->buf, shape_of(a), a->dtype);
    char *packed = PyMem_Malloc((size_t)buffer->len);
    if (!packed) PyErr_NoMemory();
    bool is_packed = packed && !PyBuffer_ToContiguous(packed, buffer, buffer->len, 'C');
    if (is_packed && a->is_swapped) swap_bytes(packed, (size_t)buffer->len, part_bytes(a->dtype));
    lz_tensor t = is_packed ? lz_from_data(context, packed, shape_of(a), a->dtype) : LZ_NONE;
    PyMem_Free(packed);
    return t;
}

/* ---- Sharing ---- */

/* Why a tensor cannot use the array's memory, or NULL. Without strides it is row-major. */
static const char *obstacle_to_sharing(const array *a) {
    const Py_buffer *buffer = a->buffer;
    if (a->is_swapped) return "its byte order is not this machine's";
    if (buffer->len && (uintptr_t)buffer->buf % part_bytes(a->dtype)) return "it is not aligned to its dtype";
    for (int i = 0; buffer->strides && i < buffer->ndim; i++) {
        if (buffer->shape[i] < 2) continue;
        if (buffer->strides[i] < 0) return "it has a negative stride";
        if (buffer->strides[i] % buffer->itemsize) return "its strides are not whole elements";
    }
    return NULL;
}

/* It takes the loan over. `if_read_only` is the flag for such an array. */
static lz_tensor share(const array *a, loan *l, int if_read_only) {
    const Py_buffer *buffer = &l->buffer;
    int64_t strides[LZ_MAX_RANK];
    int count = buffer->strides ? buffer->ndim : 0;
    for (int i = 0; i < count; i++) strides[i] = llabs(buffer->strides[i] / buffer->itemsize);
    lz_tensor t = lz_lend_with(context, buffer->buf, shape_of(a), (lz_ints){strides, count}, a->dtype,
                               LZ_LOAN_SHARED | (buffer->readonly ? if_read_only : 0), loan_ended, l);
    if (lz_check(t) != LZ_OK) loan_ended(l);
    return t;
}

/* ---- Any array ---- */

bool is_array(PyObject *o) {
    if (is_tensor(o) || PyList_CheckExact(o) || PyTuple_CheckExact(o)) return false;
    return PyObject_CheckBuffer(o) || PyObject_HasAttrString(o, "__dlpack__") ||
           PyObject_HasAttrString(o, "__array__") || PyObject_HasAttrString(o, "__array_interface__");
}

static lz_tensor share_without_buffer(PyObject *o) {
    PyObject *imported = call_package("lazuli._interop", "import_array", PyTuple_Pack(1, o));
    lz_tensor t = imported ? operand(imported) : LZ_NONE;
    if (!is_none(t)) t = lz_alias(t);
    Py_XDECREF(imported);
    return t;
}

lz_tensor copy_array(PyObject *o) {
    array a;
    Py_buffer buffer = {0};
    int opened = open_array(&a, &buffer, o);
    lz_tensor t = opened > 0 ? copy_of(&a) : opened < 0 ? LZ_NONE : share_without_buffer(o);
    PyBuffer_Release(&buffer);
    if (opened || is_none(t)) return t;
    return lz_to_device(lz_clone(t, LZ_CONTIGUOUS_FORMAT), lz_device(context));
}

lz_tensor share_array(PyObject *o, bool may_copy) {
    loan *l = PyMem_RawCalloc(1, sizeof *l);
    if (!l) return PyErr_NoMemory(), LZ_NONE;
    array a;
    int opened = open_array(&a, &l->buffer, o);
    const char *obstacle = opened > 0 ? obstacle_to_sharing(&a) : NULL;
    if (opened > 0 && !obstacle) return share(&a, l, may_copy ? LZ_LOAN_COPY_ON_WRITE : LZ_LOAN_READ_ONLY);
    lz_tensor t = LZ_NONE;
    if (may_copy && opened >= 0)
        t = opened ? lz_to_device(copy_of(&a), "cpu") : share_without_buffer(o);
    else if (obstacle)
        PyErr_Format(PyExc_ValueError, "from_numpy(): the array cannot be shared, since %s; lazuli.tensor() copies it",
                     obstacle);
    else if (!opened)
        PyErr_Format(PyExc_TypeError, "from_numpy(): a %s of this kind is not an array of numbers with a buffer",
                     Py_TYPE(o)->tp_name);
    loan_ended(l);
    return t;
}
