/* Tuples and named tuples, for ops that give several tensors. */
#include "op.h"

bool add_named_results(PyObject *module) {
    PyObject *all = PyList_New(0);
    bool ok = all;
    for (named_result *const *result = named_results; ok && *result; result++) {
        PyTypeObject *type = (*result)->type = PyStructSequence_NewType(&(*result)->description);
        ok = type && !PyModule_AddType(module, type) && !PyList_Append(all, (PyObject *)type);
    }
    ok = ok && !PyModule_AddObjectRef(module, "_named_results", all);
    Py_XDECREF(all);
    return ok;
}

PyObject *wrap_named(const named_result *result, const lz_tensor *fields) {
    PyObject *all = wrap_all(fields, result->description.n_in_sequence);
    if (all) Py_SETREF(all, PyObject_CallOneArg((PyObject *)result->type, all));
    return all;
}

PyObject *wrap_pair(lz_pair pair) {
    return wrap_named(&result_lz_pair, (lz_tensor[]){pair.values, pair.indices});
}

PyObject *parts_of(splitter split, const argument *a) {
    lz_tensor few[16];
    int64_t count = split(a, few, COUNT_OF(few));
    if (count <= (int64_t)COUNT_OF(few)) return wrap_all(few, count);
    lz_tensor *many = PyMem_Calloc((size_t)count, sizeof *many);
    PyObject *parts = many ? wrap_all(many, split(a, many, count)) : PyErr_NoMemory();
    PyMem_Free(many);
    return parts;
}
