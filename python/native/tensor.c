/* lazuli.Tensor: a kept handle, and its properties. */
#include "turns.h"

PyObject *wrap(lz_tensor t) {
    if (is_none(t) || lz_check(t) != LZ_OK) return raise_failure();
    tensor_object *self = PyObject_New(tensor_object, &tensor_type);
    if (!self) return NULL;
    self->handle = lz_keep(t);
    self->version = 0;
    return (PyObject *)self;
}

PyObject *wrap_or_reuse(lz_tensor t, PyObject *known) {
    if (!is_tensor(known) || is_none(t)) return wrap(t);
    lz_tensor old = handle_of(known);
    if (old.slot != t.slot || old.generation != t.generation) return wrap(t);
    return lz_check(t) == LZ_OK ? Py_NewRef(known) : raise_failure();
}

PyObject *wrap_all(const lz_tensor *tensors, int64_t count) {
    PyObject *all = count < 0 ? raise_failure() : PyTuple_New(count);
    for (int64_t i = 0; all && i < count; i++) {
        PyObject *item = wrap(tensors[i]);
        if (item)
            PyTuple_SET_ITEM(all, i, item);
        else
            Py_CLEAR(all);
    }
    return all;
}

static void tensor_dealloc(PyObject *self) {
    release_tensor(handle_of(self));
    PyObject_Free(self);
    settle_loans();
}

static Py_hash_t tensor_hash(PyObject *self) {
    return PyBaseObject_Type.tp_hash(self);
}

static PyObject *tensor_repr(PyObject *self) {
    return call_package("lazuli._printing", "describe", PyTuple_Pack(1, self));
}

static Py_ssize_t tensor_length(PyObject *self) {
    lz_scope scope = enter();
    lz_tensor t = handle_of(self);
    int64_t length = lz_dim(t) ? lz_size(t, 0) : -1;
    if (!lz_dim(t)) PyErr_SetString(PyExc_TypeError, "a 0-d tensor has no length");
    if (length < 0) raise_failure();
    leave(scope);
    return length;
}

static PyObject *tensor_iter(PyObject *self) {
    PyObject *rows = tensor_length(self) < 0 ? NULL : PyObject_CallMethod(self, "unbind", NULL);
    PyObject *iterator = rows ? PyObject_GetIter(rows) : NULL;
    Py_XDECREF(rows);
    return iterator;
}

static int tensor_contains(PyObject *self, PyObject *value) {
    lz_scope scope = enter();
    lz_tensor sought = operand(value);
    PyObject *found = is_none(sought) ? NULL : read_item(lz_any(lz_eq(handle_of(self), sought), LZ_NO_INTS, false));
    leave(scope);
    int answer = found ? found == Py_True : -1;
    Py_XDECREF(found);
    return answer;
}

static PyMappingMethods mapping = {tensor_length, get_item, set_item};
static PySequenceMethods sequence = {.sq_contains = tensor_contains};

PyTypeObject tensor_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lazuli.Tensor",
    .tp_doc = "A tensor whose value is computed at the next sync point.",
    .tp_basicsize = sizeof(tensor_object),
    .tp_dealloc = tensor_dealloc,
    .tp_repr = tensor_repr,
    .tp_hash = tensor_hash,
    .tp_iter = tensor_iter,
    .tp_richcompare = compare_tensors,
    .tp_as_number = &tensor_operators,
    .tp_as_sequence = &sequence,
    .tp_as_mapping = &mapping,
};

/* ---- Properties ---- */

static PyObject *count_or_failure(lz_tensor t, int64_t count) {
    if (count == LZ_RAGGED) return Py_NewRef(Py_None);
    if (count >= 0) return PyLong_FromLongLong(count);
    lz_check(t);
    return raise_failure();
}

/* One size or stride, or a tuple of all. A ragged one is None. */
static PyObject *extents(int64_t (*get)(lz_tensor, int64_t), lz_tensor t, int64_t dim) {
    if (dim != LZ_UNSET) return count_or_failure(t, get(t, dim));
    int rank = lz_dim(t);
    PyObject *all = rank < 0 ? count_or_failure(t, rank) : PyTuple_New(rank);
    for (int i = 0; all && i < rank; i++) {
        PyObject *item = count_or_failure(t, get(t, i));
        if (item)
            PyTuple_SET_ITEM(all, i, item);
        else
            Py_CLEAR(all);
    }
    return all;
}

#define IF_USABLE(answer) (lz_check(TENSOR(0)) == LZ_OK ? (answer) : raise_failure())
#define TRUTH(condition) IF_USABLE(PyBool_FromLong(condition))
#define COUNT(count) count_or_failure(TENSOR(0), count)

#define ROWS(OP, QUERY) \
    QUERY(shape, PROPERTY, "input: Tensor -> tuple[Any, ...]", extents(lz_size, TENSOR(0), LZ_UNSET)) \
    QUERY(ndim, PROPERTY, "input: Tensor -> int", COUNT(lz_dim(TENSOR(0)))) \
    QUERY(dtype, PROPERTY, "input: Tensor -> dtype", IF_USABLE(wrap_dtype(lz_dtype_of(TENSOR(0))))) \
    QUERY(device, PROPERTY, "input: Tensor -> str", IF_USABLE(PyUnicode_FromString(lz_device_of(TENSOR(0))))) \
    QUERY(is_nested, PROPERTY, "input: Tensor -> bool", TRUTH(lz_is_nested(TENSOR(0)))) \
    QUERY(__array_priority__, PROPERTY, "input: Tensor", PyLong_FromLong(1000)) \
    QUERY(size, METHOD, "input: Tensor, dim: int = None", extents(lz_size, TENSOR(0), INT(1))) \
    QUERY(stride, METHOD, "input: Tensor, dim: int = None", extents(lz_stride, TENSOR(0), INT(1))) \
    QUERY(dim, METHOD, "input: Tensor -> int", COUNT(lz_dim(TENSOR(0)))) \
    QUERY(numel, BOTH, "input: Tensor -> int", COUNT(lz_numel(TENSOR(0)))) \
    QUERY(storage_offset, METHOD, "input: Tensor -> int", COUNT(lz_storage_offset(TENSOR(0)))) \
    QUERY(element_size, METHOD, "input: Tensor -> int", \
          IF_USABLE(PyLong_FromSize_t(lz_dtype_size(lz_dtype_of(TENSOR(0)))))) \
    QUERY(is_floating_point, BOTH, "input: Tensor -> bool", TRUTH(is_floating(lz_dtype_of(TENSOR(0))))) \
    QUERY(is_complex, BOTH, "input: Tensor -> bool", TRUTH(is_complex(lz_dtype_of(TENSOR(0))))) \
    QUERY(is_tensor, FUNCTION, "obj: object -> bool", PyBool_FromLong(is_tensor(OBJECT(0)))) \
    QUERY(shares_storage, BOTH, "input: Tensor, other: Tensor -> bool", \
          TRUTH(lz_shares_storage(TENSOR(0), TENSOR(1)))) \
    QUERY(component_size, METHOD, "input: Tensor, component: int, dim: int -> int", \
          COUNT(lz_component_size(TENSOR(0), INT(1), INT(2))))

DEFINE_TABLE(property_ops, ROWS);
