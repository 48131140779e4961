/* Open archives. lazuli/_files.py gives them their manners. */
#include "op.h"

/* A file's text need not be UTF-8, and encodes back to the same bytes. */
static PyObject *decode(const char *text, size_t length) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)length, "surrogateescape");
}

/* Takes over `value`. */
static bool set_item_named(PyObject *dict, const char *name, PyObject *value) {
    PyObject *key = value ? decode(name, strlen(name)) : NULL;
    bool is_set = key && !PyDict_SetItem(dict, key, value);
    Py_XDECREF(key);
    Py_XDECREF(value);
    return is_set;
}

static void close_capsule(PyObject *capsule) {
    lz_archive_close(PyCapsule_GetPointer(capsule, "archive"));
}

static lz_archive *archive_in(PyObject *capsule) {
    if (capsule != Py_None) return PyCapsule_GetPointer(capsule, "archive");
    PyErr_SetString(PyExc_ValueError, "the archive is closed");
    return NULL;
}

static PyObject *types_by_name(const lz_archive *archive) {
    PyObject *types = PyDict_New();
    for (size_t i = 0; types && i < lz_archive_count(archive); i++) {
        const char *name = lz_archive_name(archive, i);
        if (!set_item_named(types, name, PyUnicode_FromString(lz_archive_type(archive, name)))) Py_CLEAR(types);
    }
    return types;
}

static PyObject *open_archive(PyObject *given) {
    PyObject *path;
    if (!PyUnicode_FSConverter(given, &path)) return NULL;
    lz_archive *archive = lz_archive_open(context, PyBytes_AS_STRING(path));
    Py_DECREF(path);
    PyObject *capsule = archive ? PyCapsule_New(archive, "archive", close_capsule) : raise_failure();
    if (capsule) return Py_BuildValue("NiN", capsule, (int)lz_archive_format_of(archive), types_by_name(archive));
    lz_archive_close(archive);
    return NULL;
}

/* An entry whose type or shape Lazuli cannot hold has an exception of its own, so that a loader can go on to the next.
 */
static PyObject *read_entry(const argument *a) {
    lz_archive *archive = archive_in(OBJECT(0));
    const char *name = archive ? PyBytes_AsString(OBJECT(1)) : NULL;
    if (!name) return NULL;
    lz_tensor t = (BOOL(2) ? lz_archive_bytes : lz_archive_tensor)(archive, name);
    lz_status status = lz_check(t);
    if (status != LZ_ERROR_UNSUPPORTED && status != LZ_ERROR_LIMIT) return wrap(t);
    return PyErr_Format(PyExc_NotImplementedError, "%s", lz_error(context));
}

static PyObject *object_of(lz_value value);

static PyObject *list_of(const lz_value *items, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = object_of(items[i]);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item)) Py_CLEAR(list);
    }
    return list;
}

static PyObject *object_of(lz_value value) {
    switch (value.kind) {
    case LZ_VALUE_BOOL: return PyBool_FromLong(value.integer != 0);
    case LZ_VALUE_INT: return PyLong_FromLongLong(value.integer);
    case LZ_VALUE_UINT: return PyLong_FromUnsignedLongLong(value.large);
    case LZ_VALUE_FLOAT: return PyFloat_FromDouble(value.real);
    case LZ_VALUE_STRING: return decode(value.string, value.length);
    case LZ_VALUE_ARRAY: return list_of(value.items, value.length);
    default: Py_RETURN_NONE;
    }
}

static PyObject *read_metadata(PyObject *capsule) {
    const lz_archive *archive = archive_in(capsule);
    PyObject *metadata = archive ? PyDict_New() : NULL;
    const char *key;
    for (size_t i = 0; metadata && (key = lz_archive_key(archive, i)); i++)
        if (!set_item_named(metadata, key, object_of(lz_archive_value(archive, key)))) Py_CLEAR(metadata);
    return metadata;
}

#define ROWS(OP, QUERY) \
    QUERY(_archive_open, FUNCTION, "path: object", open_archive(OBJECT(0))) \
    QUERY(_archive_read, FUNCTION, "archive: object, name: object, wants_bytes: bool", read_entry(a)) \
    QUERY(_archive_metadata, FUNCTION, "archive: object", read_metadata(OBJECT(0)))

DEFINE_TABLE(archive_ops, ROWS);
