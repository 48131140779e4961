/* x[key] and x[key] = value. Basic indices become views here, and tensors and masks go to lz_index. */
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
    if (!is_tensor(o) && !is_list && !is_number(o) && !is_array(o)) {
        if (PyIndex_Check(o)) return true;
        PyErr_Format(PyExc_IndexError, "a %s cannot index a tensor", Py_TYPE(o)->tp_name);
        return false;
    }
    if (is_number(o) && !PyBool_Check(o) && PyIndex_Check(o)) return true;
    s->tensor = is_tensor(o) ? handle_of(o) : tensor_from(o, is_list && !PyObject_Length(o) ? LZ_INT64 : LZ_INFER);
    if (is_none(s->tensor) || lz_check(s->tensor) != LZ_OK) return false;
    lz_dtype dtype = lz_dtype_of(s->tensor);
    /* lz_index refuses a uint8 or a float. */
    s->kind = is_integer(dtype) && dtype != LZ_UINT8 && !lz_dim(s->tensor) ? POSITION : ADVANCED;
    if (dtype == LZ_BOOL) s->width = lz_dim(s->tensor);
    return true;
}

typedef struct parsed_key {
    subscript at[MAX_INDICES];
    int count;
    int unused; /* the dimensions that an ellipsis stands for */
    bool is_advanced;
} parsed_key;

static bool parse_key(lz_tensor t, PyObject *key, parsed_key *k) {
    PyObject **items = PyTuple_Check(key) ? PySequence_Fast_ITEMS(key) : &key;
    Py_ssize_t count = PyTuple_Check(key) ? PyTuple_GET_SIZE(key) : 1;
    if (lz_check(t) != LZ_OK) return false;
    int ellipses = 0;
    k->unused = lz_dim(t);
    k->is_advanced = false;
    for (k->count = 0; k->count < count && k->count < MAX_INDICES; k->count++) {
        subscript *s = &k->at[k->count];
        if (!classify(items[k->count], s)) return false;
        k->unused -= s->width;
        ellipses += s->kind == ELLIPSIS;
        k->is_advanced |= s->kind == ADVANCED;
    }
    if (count <= MAX_INDICES && k->unused >= 0 && ellipses <= 1) return true;
    PyErr_Format(PyExc_IndexError, "too many %s for a tensor of %d dimensions", ellipses > 1 ? "ellipses" : "indices",
                 lz_dim(t));
    return false;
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

/* LZ_NONE if the position is batched. One that only a run will know gives a stand-in for the view. */
static lz_tensor select_position(lz_tensor t, int dim, lz_tensor position) {
    lz_tensor selected = lz_select_at(t, dim, position);
    return open_vmaps && lz_check(selected) == LZ_ERROR_ARGUMENT ? LZ_NONE : selected;
}

/* The view that a key selects. LZ_NONE with no exception set means that there is none: the key has a tensor or a mask,
 * or a position that is batched. Positions come last, so that a stand-in is no larger than it must be. */
static lz_tensor view_at(lz_tensor t, const parsed_key *k) {
    if (k->is_advanced) return LZ_NONE;
    struct {
        int dim;
        lz_tensor at;
    } positions[MAX_INDICES];
    int dim = 0, count = 0;
    for (const subscript *s = k->at; s < k->at + k->count; s++) {
        switch (s->kind) {
        case INTEGER: t = lz_select(t, dim, bound(s->object, 0)); break;
        case SLICE: t = apply_slice(t, dim++, (PySliceObject *)s->object); break;
        case NEW_AXIS: t = lz_unsqueeze(t, dim++); break;
        case ELLIPSIS: dim += k->unused; break;
        default:
            if (lz_is_nested(t))
                t = select_position(t, dim, s->tensor);
            else
                positions[count].dim = dim++, positions[count++].at = s->tensor;
        }
        if (is_none(t) || PyErr_Occurred()) return LZ_NONE;
    }
    for (int i = 0; i < count && !is_none(t); i++) t = select_position(t, positions[i].dim - i, positions[i].at);
    return t;
}

/* What lz_index takes: a tensor whose slices and new axes have been applied, and the other indices. */
typedef struct indexing {
    lz_tensor of, indices[MAX_INDICES + LZ_MAX_RANK];
    int count;
} indexing;

static bool split_key(lz_tensor t, const parsed_key *k, indexing *i) {
    int dim = 0;
    i->count = 0;
    for (const subscript *s = k->at; s < k->at + k->count && !PyErr_Occurred(); s++) {
        lz_tensor index = s->kind == INTEGER ? lz_int(context, bound(s->object, 0)) : s->tensor;
        /* One component first, so that what follows need not hold for the others. */
        if (!dim && (s->kind == INTEGER || s->kind == POSITION) && lz_is_nested(t)) {
            t = lz_select_at(t, 0, index);
            continue;
        }
        if (s->kind == SLICE) t = apply_slice(t, dim, (PySliceObject *)s->object);
        if (s->kind == NEW_AXIS) t = lz_unsqueeze(t, dim);
        int repeats = s->kind == ELLIPSIS ? k->unused : 1;
        for (int n = 0; n < repeats; n++) i->indices[i->count++] = index;
        dim += s->kind == ADVANCED ? s->width : repeats;
    }
    i->of = t;
    return !PyErr_Occurred();
}

static lz_tensor item_at(lz_tensor t, PyObject *key) {
    parsed_key k;
    indexing i;
    if (!parse_key(t, key, &k)) return LZ_NONE;
    lz_tensor view = view_at(t, &k);
    /* x[:] is a new tensor, which an in-place view op on `x` must leave alone. */
    if (!is_none(view)) return view.slot == t.slot ? lz_alias(t) : view;
    return split_key(t, &k, &i) ? lz_index(i.of, i.indices, i.count) : LZ_NONE;
}

PyObject *get_item(PyObject *self, PyObject *key) {
    lz_scope scope = enter();
    PyObject *result = wrap(item_at(handle_of(self), key));
    leave(scope);
    return result;
}

static lz_tensor assign(lz_tensor t, PyObject *key, PyObject *value) {
    parsed_key k;
    indexing i;
    if (!parse_key(t, key, &k)) return LZ_NONE;
    lz_tensor view = view_at(t, &k);
    /* A target is better written without a stand-in, unless the value is that very one, as after x[i] += y. */
    bool is_stand_in = !is_none(view) && lz_check(view) == LZ_OK && !lz_shares_storage(view, t);
    if (is_stand_in && !(is_tensor(value) && lz_shares_storage(view, handle_of(value)))) view = LZ_NONE;
    if (is_none(view) ? !split_key(t, &k, &i) : lz_check(view) != LZ_OK) return LZ_NONE;
    lz_tensor source = is_tensor(value) || is_number(value) ? operand(value) : tensor_from(value, lz_dtype_of(t));
    if (is_none(source)) return source;
    /* A number that does not fit is refused, where a cast would wrap it. */
    if (is_none(view))
        return lz_index_put_(i.of, i.indices, i.count, is_number(value) ? source : lz_to(source, lz_dtype_of(t)),
                             false);
    if (is_number(value)) return lz_fill_(view, source);
    while (lz_dim(source) > lz_dim(view) && lz_size(source, 0) == 1) source = lz_select(source, 0, 0);
    return lz_copy_(view, source);
}

int set_item(PyObject *self, PyObject *key, PyObject *value) {
    if (!value) {
        PyErr_SetString(PyExc_TypeError, "a tensor's elements cannot be deleted");
        return -1;
    }
    lz_scope scope = enter();
    lz_tensor written = assign(handle_of(self), key, value);
    bool is_done = !is_none(written) && lz_check(written) == LZ_OK;
    if (!is_done) raise_failure();
    leave(scope);
    return is_done ? 0 : -1;
}
