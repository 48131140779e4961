/* Python's numbers and sequences as tensors. */
#include "op.h"

#include <math.h>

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
        int overflow;
        int64_t value = PyLong_AsLongLongAndOverflow(o, &overflow);
        if (!overflow) return lz_int(context, value);
        uint64_t large = overflow > 0 ? PyLong_AsUnsignedLongLong(o) : (uint64_t)PyLong_AsLongLong(o);
        return PyErr_Occurred() ? LZ_NONE : lz_uint(context, large);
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

/* ---- Nested sequences ---- */

typedef struct gathered {
    PyObject *leaves; /* a list of numbers and Tensors, in row-major order */
    int64_t sizes[LZ_MAX_RANK];
    int known_sizes;
    int rank;                              /* -1 until a leaf or an empty sequence settles it */
    uint64_t number_dtypes, tensor_dtypes; /* a bit for each that was met */
} gathered;

static bool refuse_uneven(int depth) {
    PyErr_Format(PyExc_ValueError, "tensor(): the sequences at depth %d differ in length", depth);
    return false;
}

static bool gather_size(gathered *g, int64_t size, int depth) {
    if (depth == LZ_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "a tensor has at most %d dimensions", LZ_MAX_RANK);
        return false;
    }
    if (g->rank < 0 && depth == g->known_sizes) g->sizes[g->known_sizes++] = size;
    return (depth < g->known_sizes && g->sizes[depth] == size) || refuse_uneven(depth);
}

static bool gather_rank(gathered *g, int rank) {
    if (g->rank < 0) g->rank = rank;
    return g->rank == rank || refuse_uneven(rank);
}

/* NumPy's float64 and complex128 are subclasses of Python's types. */
static lz_dtype dtype_of_number(PyObject *o) {
    if (PyLong_Check(o)) return PyBool_Check(o) ? LZ_BOOL : LZ_INT64;
    if (PyFloat_Check(o)) return PyFloat_CheckExact(o) || !PyObject_CheckBuffer(o) ? LZ_FLOAT32 : LZ_FLOAT64;
    return PyObject_CheckBuffer(o) ? LZ_COMPLEX128 : LZ_COMPLEX64;
}

static bool gather_number(gathered *g, PyObject *o, int depth) {
    g->number_dtypes |= UINT64_C(1) << dtype_of_number(o);
    return gather_rank(g, depth) && !PyList_Append(g->leaves, o);
}

static bool gather_array(gathered *g, PyObject *o, int depth) {
    PyObject *leaf = is_tensor(o) ? Py_NewRef(o) : wrap(copy_array(o));
    bool ok = leaf && is_readable(handle_of(leaf)) && !PyList_Append(g->leaves, leaf);
    lz_tensor t = ok ? handle_of(leaf) : LZ_NONE;
    Py_XDECREF(leaf);
    if (!ok) return false;
    g->tensor_dtypes |= UINT64_C(1) << lz_dtype_of(t);
    for (int i = 0; i < lz_dim(t); i++)
        if (!gather_size(g, lz_size(t, i), depth + i)) return false;
    return gather_rank(g, depth + lz_dim(t));
}

static bool gather(gathered *g, PyObject *o, int depth);

static bool gather_sequence(gathered *g, PyObject *items, int depth) {
    Py_ssize_t count = PyTuple_GET_SIZE(items);
    if (!gather_size(g, count, depth)) return false;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!gather(g, PyTuple_GET_ITEM(items, i), depth + 1)) return false;
    return count || gather_rank(g, depth + 1);
}

static bool gather(gathered *g, PyObject *o, int depth) {
    if (is_builtin_number(o)) return gather_number(g, o, depth);
    if (is_tensor(o) || is_array(o)) return gather_array(g, o, depth);
    bool is_sequence = PySequence_Check(o) && !PyUnicode_Check(o);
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

/* What a set of dtypes promotes to. LZ_INFER, with an exception set, if they do not. */
static lz_dtype promoted(uint64_t dtypes) {
    if (!(dtypes & (dtypes - 1))) return dtypes ? (lz_dtype)__builtin_ctzll(dtypes) : LZ_FLOAT32;
    lz_tensor examples[64];
    int count = 0;
    for (; dtypes; dtypes &= dtypes - 1)
        examples[count++] = lz_zeros(context, LZ_INTS(1), (lz_dtype)__builtin_ctzll(dtypes));
    lz_dtype dtype = lz_dtype_of(lz_cat(examples, count, 0));
    if (dtype == LZ_INFER) raise_failure();
    return dtype;
}

/* Numbers are stored in one of a few dtypes, and the library casts that to the one asked for. */
static lz_dtype staging_dtype(lz_dtype found, lz_dtype wanted) {
    if (is_complex(found)) return LZ_COMPLEX128;
    if (wanted == LZ_FLOAT32) return LZ_FLOAT32;
    if (is_floating(found) || is_floating(wanted) || is_complex(wanted)) return LZ_FLOAT64;
    return wanted == LZ_UINT64 ? LZ_UINT64 : found;
}

static void store_number(PyObject *o, lz_dtype dtype, void *data, Py_ssize_t i) {
    switch (dtype) {
    case LZ_BOOL: ((bool *)data)[i] = o == Py_True; break;
    case LZ_INT64: ((int64_t *)data)[i] = PyLong_AsLongLong(o); break;
    case LZ_UINT64: ((uint64_t *)data)[i] = PyLong_AsUnsignedLongLong(o); break;
    case LZ_FLOAT32: ((float *)data)[i] = (float)PyFloat_AsDouble(o); break;
    case LZ_FLOAT64: ((double *)data)[i] = PyFloat_AsDouble(o); break;
    default: ((Py_complex *)data)[i] = PyComplex_AsCComplex(o);
    }
}

static lz_tensor store_numbers(PyObject *const *numbers, Py_ssize_t count, lz_ints shape, lz_dtype staging) {
    void *data = PyMem_Calloc((size_t)count, lz_dtype_size(staging));
    if (!data) PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) store_number(numbers[i], staging, data, i);
    lz_tensor t = PyErr_Occurred() ? LZ_NONE : lz_from_data(context, data, shape, staging);
    PyMem_Free(data);
    return t;
}

/* Reads each Tensor, and each run of numbers, into its place. A cat would plan a kernel for each length of list. */
static bool read_leaves(const gathered *g, char *data, lz_dtype staging, lz_dtype dtype) {
    PyObject **leaves = PySequence_Fast_ITEMS(g->leaves);
    bool ok = true;
    for (Py_ssize_t i = 0, run, count = PyList_GET_SIZE(g->leaves); ok && i < count; i += run) {
        bool is_run = !is_tensor(leaves[i]);
        for (run = 1; is_run && i + run < count && !is_tensor(leaves[i + run]);) run++;
        lz_scope scope = lz_scope_begin(context);
        lz_tensor t = is_run ? store_numbers(leaves + i, run, LZ_INTS(run), staging) : handle_of(leaves[i]);
        size_t bytes = is_none(t) ? 0 : (size_t)lz_numel(t) * lz_dtype_size(dtype);
        ok = !is_none(t) && lz_read(lz_to(t, dtype), data, bytes) == LZ_OK;
        data += ok ? bytes : 0;
        lz_scope_end(scope);
    }
    return ok;
}

/* Filling a tensor refuses a number that does not fit, where a cast would wrap it. */
static bool fits(PyObject *number, lz_dtype dtype) {
    lz_tensor value = builtin_number(number);
    bool is_fit = !is_none(value) && lz_check(lz_full((lz_ints){0}, value, dtype)) == LZ_OK;
    if (!is_fit && !PyErr_Occurred())
        PyErr_Format(PyExc_RuntimeError, "tensor(): %R does not fit in %s", number, lz_dtype_name(dtype));
    return is_fit;
}

/* The integers, and the floats, that fit an integer dtype form a range, so only the ends of each are tried. */
static bool all_fit(const gathered *g, lz_dtype dtype) {
    if (!g->number_dtypes || dtype == LZ_BOOL || is_complex(dtype)) return true;
    if (is_complex(promoted(g->number_dtypes))) {
        PyErr_Format(PyExc_TypeError, "tensor(): a complex number does not fit in %s", lz_dtype_name(dtype));
        return false;
    }
    if (is_floating(dtype) || (dtype == LZ_INT64 && g->number_dtypes == UINT64_C(1) << LZ_INT64)) return true;
    PyObject *least[2] = {0}, *greatest[2] = {0};
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(g->leaves); i++) {
        PyObject *o = PyList_GET_ITEM(g->leaves, i);
        if (is_tensor(o)) continue;
        bool is_float = PyFloat_Check(o);
        if (is_float && isnan(PyFloat_AS_DOUBLE(o))) return fits(o, dtype);
        if (!least[is_float] || PyObject_RichCompareBool(o, least[is_float], Py_LT)) least[is_float] = o;
        if (!greatest[is_float] || PyObject_RichCompareBool(o, greatest[is_float], Py_GT)) greatest[is_float] = o;
    }
    for (int i = 0; i < 2; i++)
        if (least[i] && !(fits(least[i], dtype) && fits(greatest[i], dtype))) return false;
    return true;
}

static lz_tensor store_leaves(const gathered *g, lz_dtype dtype) {
    if (dtype == LZ_INFER && (dtype = promoted(g->number_dtypes | g->tensor_dtypes)) == LZ_INFER) return LZ_NONE;
    if (!all_fit(g, dtype)) return LZ_NONE;
    lz_ints shape = {g->sizes, g->rank};
    lz_dtype staging = g->number_dtypes ? staging_dtype(promoted(g->number_dtypes), dtype) : dtype;
    if (!g->tensor_dtypes) {
        lz_tensor t = store_numbers(PySequence_Fast_ITEMS(g->leaves), PyList_GET_SIZE(g->leaves), shape, staging);
        return is_none(t) ? t : lz_to(t, dtype);
    }
    int64_t count = lz_numel(lz_zeros(context, shape, dtype)); /* which refuses a shape that is too large */
    char *data = count < 0 ? NULL : PyMem_Calloc((size_t)count, lz_dtype_size(dtype));
    if (!data && count >= 0) PyErr_NoMemory();
    lz_tensor t = data && read_leaves(g, data, staging, dtype) ? lz_from_data(context, data, shape, dtype) : LZ_NONE;
    PyMem_Free(data);
    if (is_none(t)) raise_failure();
    return t;
}

lz_tensor tensor_from(PyObject *data, lz_dtype dtype) {
    if (is_tensor(data)) return lz_clone(cast_if_asked(lz_detach(handle_of(data)), dtype), LZ_PRESERVE_FORMAT);
    if (!is_builtin_number(data) && is_array(data)) {
        lz_tensor t = copy_array(data);
        return is_none(t) ? t : cast_if_asked(t, dtype);
    }
    gathered g = {.leaves = PyList_New(0), .rank = -1};
    lz_tensor t = g.leaves && gather(&g, data, 0) ? store_leaves(&g, dtype) : LZ_NONE;
    Py_XDECREF(g.leaves);
    return t;
}

/* An array is shared where that gives the dtype and the device that are asked for. A NumPy scalar has no memory to
 * share. */
static lz_tensor as_tensor(PyObject *data, lz_dtype dtype, const char *device) {
    if (is_tensor(data)) return cast_if_asked(handle_of(data), dtype);
    bool is_for_cpu = !strcmp(device ? device : lz_device(context), "cpu");
    if (!is_for_cpu || is_number(data) || !is_array(data)) return tensor_from(data, dtype);
    lz_tensor t = share_array(data, true);
    return is_none(t) ? t : cast_if_asked(t, dtype);
}

#define ROWS(OP, QUERY) \
    OP(tensor, FUNCTION, "data: object, *, dtype: dtype = None, device: device = None", \
       tensor_from(OBJECT(0), DTYPE(1))) \
    OP(as_tensor, FUNCTION, "data: object, dtype: dtype = None, device: device = None", \
       as_tensor(OBJECT(0), DTYPE(1), STR(2))) \
    OP(from_numpy, FUNCTION, "array: object", share_array(OBJECT(0), false)) \
    QUERY(end_loan, METHOD, "input: Tensor", none_or_failure(lz_end_loan(TENSOR(0))))

DEFINE_TABLE(data_in_ops, ROWS);
