/* Loading and saving .npy, and saving safetensors and programs. */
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

/* ---- Programs. Each comes as (name, function, args, dynamic sizes, argument names, result names). ---- */

typedef struct saved_function {
    PyObject *function, *result_list; /* a call of the first fills the second */
    handles args;
    const char *result_names[LZ_MAX_RESULTS + 1];
} saved_function;

static bool list_names(PyObject *list, const char **names, Py_ssize_t most) {
    Py_ssize_t count = Py_MIN(PyList_GET_SIZE(list), most);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!PyArg_Parse(PyList_GET_ITEM(list, i), "s", &names[i])) return false;
    names[count] = NULL;
    return true;
}

/* A function returns None for sizes that it does not take. An exception ends the saving. */
static int call_saved(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    saved_function *f = user;
    PyObject *arguments = PyErr_Occurred() ? NULL : wrap_all(args, count);
    PyObject *tensors = arguments ? PyObject_Call(f->function, arguments, NULL) : NULL;
    bool has_results = tensors && tensors != Py_None && list_names(f->result_list, f->result_names, LZ_MAX_RESULTS);
    int given = has_results ? give_results(tensors, LZ_MAX_RESULTS, results) : -1;
    Py_XDECREF(tensors);
    Py_XDECREF(arguments);
    if (PyErr_Occurred()) lz_interrupt(ctx);
    return given;
}

static bool describe_function(PyObject *parts, saved_function *f, lz_export *e) {
    PyObject *args, *dynamic, *argument_list;
    if (!PyArg_ParseTuple(parts, "sOO!O!O!O!", &e->name, &f->function, &PyTuple_Type, &args, &PyList_Type, &dynamic,
                          &PyList_Type, &argument_list, &PyList_Type, &f->result_list) ||
        !handles_push_operands(&f->args, args))
        return false;
    lz_dynamic_size *sizes = PyMem_Calloc((size_t)PyList_GET_SIZE(dynamic), sizeof *sizes);
    const char **argument_names = (const char **)PyMem_Calloc((size_t)f->args.count + 1, sizeof *argument_names);
    *e = (lz_export){lz_compile(context, (lz_function){call_saved, f}),
                     f->args.values,
                     f->args.count,
                     sizes,
                     (int)PyList_GET_SIZE(dynamic),
                     e->name,
                     argument_names,
                     f->result_names};
    if (!sizes || !argument_names || !e->program) return PyErr_NoMemory();
    for (int i = 0; i < e->dynamic_count; i++) {
        long long dim;
        if (!PyArg_ParseTuple(PyList_GET_ITEM(dynamic, i), "iLs", &sizes[i].argument, &dim, &sizes[i].name))
            return false;
        sizes[i].dim = dim;
    }
    return list_names(argument_list, argument_names, f->args.count);
}

static PyObject *save_programs(const char *path, const argument *a) {
    if (!PyTuple_Check(OBJECT(0)) || !PyDict_Check(OBJECT(2)))
        return PyErr_Format(PyExc_TypeError, "a tuple and a dict");
    size_t count = (size_t)PyTuple_GET_SIZE(OBJECT(0)), metadata_count = (size_t)PyDict_Size(OBJECT(2)), started = 0;
    saved_function *functions = PyMem_Calloc(count, sizeof *functions);
    lz_export *exports = PyMem_Calloc(count, sizeof *exports);
    lz_metadata *metadata = PyMem_Calloc(metadata_count, sizeof *metadata);
    bool is_ready = functions && exports && metadata ? list_metadata(OBJECT(2), metadata) : PyErr_NoMemory() != NULL;
    for (; is_ready && started < count; started++) {
        handles_init(&functions[started].args);
        is_ready = describe_function(PyTuple_GET_ITEM(OBJECT(0), started), &functions[started], &exports[started]);
    }
    PyObject *result =
        is_ready ? none_or_failure(lz_save_programs(context, path, exports, (int)count, metadata, metadata_count))
                 : NULL;
    if (!result) lz_clear_interrupt(context);
    while (started--) {
        lz_program_destroy(exports[started].program);
        PyMem_Free((void *)exports[started].dynamic);
        PyMem_Free((void *)exports[started].argument_names);
        handles_free(&functions[started].args);
    }
    PyMem_Free(metadata);
    PyMem_Free(exports);
    PyMem_Free(functions);
    return result;
}

#define ROWS(OP, QUERY) \
    QUERY(_save_programs, FUNCTION, "functions: object, path: object, metadata: object", \
          with_path(save_programs, a, 1)) \
    QUERY(load_npy, FUNCTION, "path: object -> Tensor", with_path(load_npy, a, 0)) \
    QUERY(save_npy, FUNCTION, "input: Tensor, path: object -> None", with_path(save_npy, a, 1)) \
    QUERY(save_safetensors, FUNCTION, "tensors: object, path: object, metadata: object = None -> None", \
          with_path(save_safetensors, a, 1))

DEFINE_TABLE(file_ops, ROWS);
