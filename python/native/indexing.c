/* x[key] and x[key] = value. Basic indices become views here; lazuli._indexing applies tensors and masks. */
#include "binding.h"

#define MAX_INDICES (2 * LZ_MAX_RANK)

typedef enum index_kind { INTEGER, POSITION, SLICE, NEW_AXIS, ELLIPSIS, ADVANCED } index_kind;

typedef struct subscript {
    index_kind kind;
    int width; /* how many of the tensor's dimensions it uses */
    PyObject *object;
    lz_tensor tensor;
} subscript;

static bool classify(PyObject *o, subscript *s) {
    *s = (subscript){.kind = INTEGER, .width = 1, .object = o};
    if (PyLong_CheckExact(o)) return true;
    if (PySlice_Check(o)) {
        s->kind = SLICE;
        return true;
    }
    if (o == Py_None || o == Py_Ellipsis) {
        *s = (subscript){.kind = o == Py_None ? NEW_AXIS : ELLIPSIS};
        return true;
    }
    bool is_list = PyList_Check(o) || PyTuple_Check(o) || PyRange_Check(o);
    if (!is_tensor(o) && !is_list && !is_number(o) && !PyObject_CheckBuffer(o)) {
        if (PyIndex_Check(o)) return true;
        PyErr_Format(PyExc_IndexError, "a %s cannot index a tensor", Py_TYPE(o)->tp_name);
        return false;
    }
    if (is_number(o) && !PyBool_Check(o) && PyIndex_Check(o)) return true;
    s->tensor = is_tensor(o) ? handle_of(o) : tensor_from(o, is_list && !PyObject_Length(o) ? LZ_INT64 : LZ_INFER);
    if (is_none(s->tensor) || lz_check(s->tensor) != LZ_OK) return false;
    lz_dtype dtype = lz_dtype_of(s->tensor);
    if (dtype != LZ_BOOL && !is_integer(dtype)) {
        PyErr_Format(PyExc_IndexError, "indices must be integers or bools, not %s", lz_dtype_name(dtype));
        return false;
    }
    if (dtype == LZ_UINT8) {
        PyErr_SetString(PyExc_IndexError,
                        "a uint8 index is ambiguous: make it bool for a mask, or int64 for positions");
        return false;
    }
    s->kind = dtype == LZ_BOOL || lz_dim(s->tensor) ? ADVANCED : POSITION;
    if (dtype == LZ_BOOL) s->width = lz_dim(s->tensor);
    return true;
}

/* Saturates as Python's slices do, and stays clear of LZ_UNSET. */
static int64_t bound(PyObject *o, int64_t fallback) {
    if (o == Py_None) return fallback;
    Py_ssize_t value = PyNumber_AsSsize_t(o, NULL);
    return value == LZ_UNSET ? value + 1 : value;
}

static lz_tensor bound_tensor(PyObject *o) {
    return o == Py_None ? LZ_NONE : is_tensor(o) ? handle_of(o) : lz_int(context, bound(o, 0));
}

static lz_tensor apply_slice(lz_tensor t, int dim, const PySliceObject *s) {
    if (s->start == Py_None && s->stop == Py_None && s->step == Py_None) return t;
    int64_t step = bound(s->step, 1);
    if (step <= 0 && !PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "a slice's step must be positive");
    if (is_tensor(s->start) || is_tensor(s->stop))
        return lz_slice_at(t, dim, bound_tensor(s->start), bound_tensor(s->stop), step);
    return lz_slice(t, dim, bound(s->start, 0), bound(s->stop, LZ_UNSET), step);
}

/* Notes that `index` applies from dimension `dim` on. */
static void note_advanced(PyObject **advanced, int dim, lz_tensor index, PyObject *written) {
    if (!*advanced) *advanced = PyList_New(0);
    PyObject *entry = *advanced ? Py_BuildValue("iNO", dim, wrap(index), written) : NULL;
    if (entry) PyList_Append(*advanced, entry);
    Py_XDECREF(entry);
}

/* The view that the basic indices select, or LZ_NONE. The others go to a new list, if there are any. */
static lz_tensor apply_basic(lz_tensor t, PyObject *key, bool is_target, PyObject **advanced) {
    PyObject **items = PyTuple_Check(key) ? PySequence_Fast_ITEMS(key) : &key;
    Py_ssize_t count = PyTuple_Check(key) ? PyTuple_GET_SIZE(key) : 1;
    if (lz_check(t) != LZ_OK) return LZ_NONE;
    subscript subscripts[MAX_INDICES];
    int unused = lz_dim(t), ellipses = 0;
    bool is_all_basic = true;
    for (Py_ssize_t i = 0; i < count && i < MAX_INDICES; i++) {
        if (!classify(items[i], &subscripts[i])) return LZ_NONE;
        unused -= subscripts[i].width;
        ellipses += subscripts[i].kind == ELLIPSIS;
        is_all_basic &= subscripts[i].kind != ADVANCED;
    }
    if (count > MAX_INDICES || unused < 0 || ellipses > 1) {
        PyErr_Format(PyExc_IndexError, "too many %s for a tensor of %d dimensions",
                     ellipses > 1 ? "ellipses" : "indices", lz_dim(t));
        return LZ_NONE;
    }
    int dim = 0;
    for (const subscript *s = subscripts; s < subscripts + count; s++) {
        switch (s->kind) {
        case INTEGER: t = lz_select(t, dim, bound(s->object, 0)); break;
        case POSITION: {
            /* A batched position cannot be read, so it gathers. In a program, one may select a read-only copy. */
            lz_tensor selected = lz_select_at(t, dim, s->tensor);
            lz_status status = lz_check(selected);
            if (status ? open_vmaps && status == LZ_ERROR_ARGUMENT
                       : is_target && is_all_basic && !lz_shares_storage(selected, t))
                note_advanced(advanced, dim++, s->tensor, s->object);
            else
                t = selected;
            break;
        }
        case SLICE: t = apply_slice(t, dim++, (PySliceObject *)s->object); break;
        case NEW_AXIS: t = lz_unsqueeze(t, dim++); break;
        case ELLIPSIS: dim += unused; break;
        case ADVANCED:
            /* A 0-d mask keeps or drops a new axis. */
            if (!s->width) t = lz_unsqueeze(t, dim);
            note_advanced(advanced, dim, s->width ? s->tensor : lz_unsqueeze(s->tensor, 0), s->object);
            dim += s->width ? s->width : 1;
            break;
        }
        if (PyErr_Occurred()) return LZ_NONE;
    }
    return t;
}

PyObject *get_item(PyObject *self, PyObject *key) {
    lz_scope scope = enter();
    PyObject *advanced = NULL;
    lz_tensor t = handle_of(self), view = apply_basic(t, key, false, &advanced);
    /* x[:] is a new tensor, which an in-place view op on `x` must leave alone. */
    PyObject *result = wrap(!is_none(view) && view.slot == t.slot ? lz_alias(t) : view);
    if (result && advanced) result = call_package("lazuli._indexing", "take", Py_BuildValue("NO", result, advanced));
    Py_XDECREF(advanced);
    leave(scope);
    return result;
}

static bool assign(lz_tensor view, PyObject *advanced, PyObject *value) {
    if (is_none(view) || lz_check(view) != LZ_OK) return false;
    lz_tensor source = is_tensor(value) || is_number(value) ? operand(value) : tensor_from(value, lz_dtype_of(view));
    if (is_none(source)) return false;
    if (advanced) {
        /* A fill refuses a number that does not fit, where a cast would wrap it. */
        if (is_number(value)) source = lz_fill_(lz_zeros(context, (lz_ints){0}, lz_dtype_of(view)), source);
        if (lz_check(source) != LZ_OK) return false;
        PyObject *done =
            call_package("lazuli._indexing", "put", Py_BuildValue("NON", wrap(view), advanced, wrap(source)));
        Py_XDECREF(done);
        return done;
    }
    if (is_number(value)) return lz_check(lz_fill_(view, source)) == LZ_OK;
    while (lz_dim(source) > lz_dim(view) && lz_size(source, 0) == 1) source = lz_select(source, 0, 0);
    return lz_check(lz_copy_(view, source)) == LZ_OK;
}

int set_item(PyObject *self, PyObject *key, PyObject *value) {
    if (!value) {
        PyErr_SetString(PyExc_TypeError, "a tensor's elements cannot be deleted");
        return -1;
    }
    lz_scope scope = enter();
    PyObject *advanced = NULL;
    lz_tensor view = apply_basic(handle_of(self), key, true, &advanced);
    bool done = assign(view, advanced, value);
    if (!done) raise_failure();
    Py_XDECREF(advanced);
    leave(scope);
    return done ? 0 : -1;
}
