/* Trees of tuples, lists and dicts, taken apart into a pattern and leaves and put together again. */
#include "op.h"

/* ---- Lists of handles ---- */

void handles_init(handles *list) {
    list->values = list->first;
    list->count = 0;
    list->capacity = COUNT_OF(list->first);
}

bool handles_push(handles *list, lz_tensor t) {
    if (list->count == list->capacity) {
        lz_tensor *values = list->capacity > INT_MAX / 2 ? NULL : PyMem_New(lz_tensor, 2 * (size_t)list->capacity);
        if (!values) return PyErr_NoMemory();
        memcpy(values, list->values, (size_t)list->count * sizeof t);
        handles_free(list);
        list->values = values;
        list->capacity *= 2;
    }
    list->values[list->count++] = t;
    return true;
}

bool handles_push_operands(handles *list, PyObject *tuple) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++) {
        lz_tensor t = operand(PyTuple_GET_ITEM(tuple, i));
        if (is_none(t) || !handles_push(list, t)) return false;
    }
    return PyTuple_Check(tuple);
}

void handles_free(handles *list) {
    if (list->values != list->first) PyMem_Free(list->values);
}

/* ---- Mapping over a tree ---- */

/* A pattern's placeholder, which no caller can name. */
static PyTypeObject placeholder_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lazuli.placeholder",
};
static struct { PyObject ob_base; } placeholder = {PyObject_HEAD_INIT(&placeholder_type)};

#define LEAF (&placeholder.ob_base)

typedef PyObject *(*visitor)(PyObject *item, void *state);

static bool is_sequence(PyObject *o) {
    return PyTuple_Check(o) || PyList_Check(o);
}

static PyObject *map_tree(PyObject *tree, visitor visit, void *state);

static PyObject *map_sequence(PyObject *sequence, visitor visit, void *state) {
    PyObject *old = PySequence_Tuple(sequence), *items = old ? PyTuple_New(PyTuple_GET_SIZE(old)) : NULL;
    for (Py_ssize_t i = 0; items && i < PyTuple_GET_SIZE(items); i++) {
        PyObject *item = map_tree(PyTuple_GET_ITEM(old, i), visit, state);
        if (item)
            PyTuple_SET_ITEM(items, i, item);
        else
            Py_CLEAR(items);
    }
    Py_XDECREF(old);
    if (!items || PyTuple_CheckExact(sequence)) return items;
    PyObject *type = (PyObject *)Py_TYPE(sequence);
    bool is_named_tuple = PyTuple_Check(sequence) && PyObject_HasAttrString(type, "_make");
    Py_SETREF(items, is_named_tuple ? PyObject_Call(type, items, NULL) : PyObject_CallOneArg(type, items));
    return items;
}

static PyObject *map_dict(PyObject *dict, visitor visit, void *state) {
    PyObject *mapped = PyDict_CheckExact(dict) ? PyDict_New() : PyObject_CallMethod(dict, "copy", NULL), *key, *value;
    for (Py_ssize_t at = 0; mapped && PyDict_Next(dict, &at, &key, &value);) {
        PyObject *item = map_tree(value, visit, state);
        if (!item || PyObject_SetItem(mapped, key, item)) Py_CLEAR(mapped);
        Py_XDECREF(item);
    }
    return mapped;
}

/* A copy of the tree's containers, around what `visit` makes of everything else. */
static PyObject *map_tree(PyObject *tree, visitor visit, void *state) {
    if (!is_sequence(tree) && !PyDict_Check(tree)) return visit(tree, state);
    if (Py_EnterRecursiveCall(" in a tree of tensors")) return NULL;
    PyObject *mapped = (PyDict_Check(tree) ? map_dict : map_sequence)(tree, visit, state);
    Py_LeaveRecursiveCall();
    return mapped;
}

/* ---- Patterns, for lazuli.func ---- */

static PyObject *collect_leaf(PyObject *item, void *leaves) {
    if (!is_tensor(item)) return Py_NewRef(item);
    return PyList_Append(leaves, item) ? NULL : Py_NewRef(LEAF);
}

/* The tree's tensors, and its pattern: a copy of it with a placeholder for each. */
static PyObject *flatten(PyObject *tree) {
    PyObject *leaves = PyType_Ready(&placeholder_type) < 0 ? NULL : PyList_New(0);
    return leaves ? Py_BuildValue("NN", leaves, map_tree(tree, collect_leaf, leaves)) : NULL;
}

typedef struct supply {
    PyObject *leaves;
    Py_ssize_t next;
} supply;

static PyObject *supply_leaf(PyObject *item, void *state) {
    supply *s = state;
    return Py_XNewRef(item == LEAF ? PyTuple_GetItem(s->leaves, s->next++) : item);
}

static PyObject *unflatten(PyObject *pattern, PyObject *sequence) {
    PyObject *leaves = PySequence_Tuple(sequence);
    PyObject *tree = leaves ? map_tree(pattern, supply_leaf, &(supply){leaves}) : NULL;
    Py_XDECREF(leaves);
    return tree;
}

#define ROWS(OP, QUERY) \
    QUERY(_tree_flatten, FUNCTION, "tree: object", flatten(OBJECT(0))) \
    QUERY(_tree_unflatten, FUNCTION, "pattern: object, leaves: object", unflatten(OBJECT(0), OBJECT(1)))

DEFINE_TABLE(tree_ops, ROWS);
