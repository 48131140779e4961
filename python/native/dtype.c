/* lazuli.dtype, with one object for each dtype. */
#include "binding.h"

static dtype_object dtypes[LZ_UINT64 + 1];

static const struct {
    const char *name;
    lz_dtype dtype;
} other_names[] = {
    {"short", LZ_INT16},   {"int", LZ_INT32},      {"long", LZ_INT64},       {"half", LZ_FLOAT16},
    {"float", LZ_FLOAT32}, {"double", LZ_FLOAT64}, {"cfloat", LZ_COMPLEX64}, {"cdouble", LZ_COMPLEX128},
};

static lz_dtype dtype_in(PyObject *self) {
    return ((dtype_object *)self)->dtype;
}

static PyObject *dtype_repr(PyObject *self) {
    return PyUnicode_FromFormat("lazuli.%s", lz_dtype_name(dtype_in(self)));
}

static PyObject *get_itemsize(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromSize_t(lz_dtype_size(dtype_in(self)));
}

static PyObject *get_is_floating_point(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(is_floating(dtype_in(self)));
}

static PyObject *get_is_complex(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(is_complex(dtype_in(self)));
}

static PyObject *get_module(PyObject *Py_UNUSED(self), void *Py_UNUSED(closure)) {
    return PyUnicode_FromString("lazuli");
}

/* A name tells pickle and copy that the object is a global of its module. */
static PyObject *reduce(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyUnicode_FromString(lz_dtype_name(dtype_in(self)));
}

static PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS}, {NULL}};

static PyGetSetDef properties[] = {
    {"__module__", get_module},
    {"itemsize", get_itemsize},
    {"is_floating_point", get_is_floating_point},
    {"is_complex", get_is_complex},
    {NULL},
};

PyTypeObject dtype_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lazuli.dtype",
    .tp_doc = "The type of a tensor's elements.",
    .tp_basicsize = sizeof(dtype_object),
    .tp_repr = dtype_repr,
    .tp_methods = methods,
    .tp_getset = properties,
};

PyObject *wrap_dtype(lz_dtype dtype) {
    return Py_NewRef(&dtypes[dtype]);
}

bool add_dtypes(PyObject *module) {
    if (PyModule_AddType(module, &dtype_type) < 0) return false;
    for (lz_dtype d = 0; (size_t)d < COUNT_OF(dtypes); d++) {
        dtypes[d].dtype = d;
        if (PyModule_AddObjectRef(module, lz_dtype_name(d), PyObject_Init(&dtypes[d].ob_base, &dtype_type)) < 0)
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(other_names); i++)
        if (PyModule_AddObjectRef(module, other_names[i].name, &dtypes[other_names[i].dtype].ob_base) < 0) return false;
    return true;
}
