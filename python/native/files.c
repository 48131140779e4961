/* Loading and saving .npy, and saving safetensors. */
#include "op.h"

/* Runs `action` with the path that is the call's argument `index`. */
static PyObject *with_path(PyObject *(*action)(const char *path, const argument *a), const argument *a, int index) {
    PyObject *path;
    if (!PyUnicode_FSConverter(OBJECT(index), &path)) return NULL;
    PyObject *result = action(PyBytes_AS_STRING(path), a);
    Py_DECREF(path);
    return result;
}

static PyObject *load_npy(const char *path, const argument *Py_UNUSED(a)) {
    return wrap(lz_load_npy(context, path));
}

static PyObject *save_npy(const char *path, const argument *a) {
    return none_or_failure(lz_save_npy(TENSOR(0), path));
}

static bool list_tensors(PyObject *dict, lz_named_tensor *entries) {
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value); entries++) {
        if (!PyArg_Parse(key, "s", &entries->name) || !PyArg_Parse(value, "O!", &tensor_type, &value)) return false;
        entries->tensor = handle_of(value);
    }
    return true;
}

static bool list_metadata(PyObject *dict, lz_metadata *entries) {
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value); entries++)
        if (!PyArg_Parse(key, "s", &entries->key) || !PyArg_Parse(value, "s", &entries->value)) return false;
    return true;
}

static PyObject *save_safetensors(const char *path, const argument *a) {
    if (!PyDict_Check(OBJECT(0)) || (GIVEN(2) && !PyDict_Check(OBJECT(2))))
        return PyErr_Format(PyExc_TypeError, "save_safetensors(): 'tensors' and 'metadata' must be dicts");
    size_t count = (size_t)PyDict_Size(OBJECT(0)), metadata_count = GIVEN(2) ? (size_t)PyDict_Size(OBJECT(2)) : 0;
    lz_named_tensor *tensors = PyMem_Calloc(count, sizeof *tensors);
    lz_metadata *metadata = PyMem_Calloc(metadata_count, sizeof *metadata);
    PyObject *result = NULL;
    if (!tensors || !metadata)
        PyErr_NoMemory();
    else if (list_tensors(OBJECT(0), tensors) && (!GIVEN(2) || list_metadata(OBJECT(2), metadata)))
        result = none_or_failure(lz_save_safetensors(context, path, tensors, count, metadata, metadata_count));
    PyMem_Free(metadata);
    PyMem_Free(tensors);
    return result;
}

#define ROWS(OP, QUERY) \
    QUERY(load_npy, FUNCTION, "path: object -> Tensor", with_path(load_npy, a, 0)) \
    QUERY(save_npy, FUNCTION, "input: Tensor, path: object -> None", with_path(save_npy, a, 1)) \
    QUERY(save_safetensors, FUNCTION, "tensors: object, path: object, metadata: object = None -> None", \
          with_path(save_safetensors, a, 1))

DEFINE_TABLE(file_ops, ROWS);
