/* lazuli._native: the module, and the calls that act on its context. */
#include "op.h"

static PyObject *sync_all(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    claim_context();
    PyObject *result = none_or_failure(lz_sync(context));
    yield_context();
    return result;
}

static PyObject *counters(void) {
    PyObject *all = PyDict_New();
    for (int i = 0; all && lz_counter_name(i); i++) {
        PyObject *value = PyLong_FromLongLong(lz_counter(context, lz_counter_name(i)));
        if (!value || PyDict_SetItemString(all, lz_counter_name(i), value)) Py_CLEAR(all);
        Py_XDECREF(value);
    }
    return all;
}

static PyObject *devices(void) {
    PyObject *all = PyDict_New();
    for (int i = 0; all && lz_device_name(i); i++) {
        PyObject *description = PyUnicode_DecodeFSDefault(lz_device_description(i));
        if (!description || PyDict_SetItemString(all, lz_device_name(i), description)) Py_CLEAR(all);
        Py_XDECREF(description);
    }
    return all;
}

static PyObject *manual_seed(PyObject *seed) {
    uint64_t bits = PyLong_AsUnsignedLongLongMask(seed);
    if (PyErr_Occurred()) return NULL;
    lz_manual_seed(context, bits);
    Py_RETURN_NONE;
}

/* As in PyTorch, 0 is no count. */
static PyObject *set_num_threads(int64_t count) {
    if (count < 1) return PyErr_Format(PyExc_RuntimeError, "set_num_threads: expected a positive integer");
    return none_or_failure(lz_set_num_threads(context, count < INT_MAX ? (int)count : INT_MAX));
}

#define ROWS(OP, QUERY) \
    QUERY(counters, FUNCTION, "-> dict[str, int]", counters()) \
    QUERY(devices, FUNCTION, "-> dict[str, str]", devices()) \
    QUERY(initial_seed, FUNCTION, "-> int", PyLong_FromUnsignedLongLong(lz_initial_seed(context))) \
    QUERY(manual_seed, FUNCTION, "seed: object -> None", manual_seed(OBJECT(0))) \
    QUERY(set_default_device, FUNCTION, "device: str -> None", none_or_failure(lz_set_device(context, STR(0)))) \
    QUERY(set_float32_matmul_precision, FUNCTION, "precision: str -> None", \
          none_or_failure(lz_set_float32_matmul_precision(context, STR(0)))) \
    QUERY(get_float32_matmul_precision, FUNCTION, "-> str", text_or_failure(lz_get_float32_matmul_precision(context))) \
    QUERY(set_num_threads, FUNCTION, "count: int -> None", set_num_threads(INT(0))) \
    QUERY(get_num_threads, FUNCTION, "-> int", PyLong_FromLong(lz_get_num_threads(context))) \
    QUERY(get_default_device, FUNCTION, "-> str", text_or_failure(lz_device(context))) \
    QUERY(dump, FUNCTION, \
          "tensors: Tensors... = None, *, stage: graph|optimized|plan|kernels|explain|dot = graph -> str", \
          text_or_failure(lz_dump(context, TENSORS(0), CHOICE(1))))

DEFINE_TABLE(context_ops, ROWS);

static const op_row *const tables[] = {
    archive_ops,  compile_ops,    context_ops,   data_in_ops,  data_out_ops,     declared_ops, factory_ops,
    file_ops,     inspection_ops, interop_ops,   layer_ops,    linalg_ops,       matrix_ops,   image_ops,
    nested_ops,   pointwise_ops,  product_ops,   property_ops, quantization_ops, rank_ops,     reduction_ops,
    spelling_ops, statistic_ops,  transform_ops, tree_ops,     view_ops,         write_ops,
};

/* PyTorch's other names for the same ops, and for their in-place forms. */
static const char *const synonyms[][2] = {
    {"absolute", "abs"},    {"negative", "neg"},     {"subtract", "sub"},       {"multiply", "mul"},
    {"divide", "div"},      {"true_divide", "div"},  {"clip", "clamp"},         {"concat", "cat"},
    {"concatenate", "cat"}, {"moveaxis", "movedim"}, {"swapaxes", "transpose"}, {"swapdims", "transpose"},
    {"ndimension", "dim"},  {"nelement", "numel"},   {"arcsin", "asin"},        {"arccos", "acos"},
    {"arctan", "atan"},     {"arctan2", "atan2"},    {"arcsinh", "asinh"},      {"arccosh", "acosh"},
    {"arctanh", "atanh"},   {"fix", "trunc"},        {"greater", "gt"},         {"greater_equal", "ge"},
    {"less", "lt"},         {"less_equal", "le"},    {"not_equal", "ne"},       {"row_stack", "vstack"},
    {"trapz", "trapezoid"}, {"ger", "outer"},        {"unsafe_chunk", "chunk"}, {"unsafe_split", "split"},
};

static bool add_synonyms(PyObject *names) {
    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
        for (const char *const *suffix = (const char *[]){"", "_", NULL}; *suffix; suffix++) {
            char synonym[64], name[64];
            snprintf(synonym, sizeof synonym, "%s%s", synonyms[i][0], *suffix);
            snprintf(name, sizeof name, "%s%s", synonyms[i][1], *suffix);
            PyObject *op = PyDict_GetItemString(names, name);
            if (op && PyDict_SetItemString(names, synonym, op)) return false;
        }
    }
    return true;
}

static bool populate(PyObject *module) {
    if (!open_context() || !add_exceptions(module) || PyModule_AddType(module, &tensor_type) ||
        PyModule_AddType(module, &compiled_type) || !add_dtypes(module) || !add_named_results(module))
        return false;
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        if (!add_ops(module, tables[i])) return false;
    return add_synonyms(PyModule_GetDict(module)) && add_synonyms(tensor_type.tp_dict) &&
           !PyModule_AddStringConstant(module, "__version__", lz_version());
}

static PyMethodDef functions[] = {
    {"sync", sync_all, METH_NOARGS, "sync()\n--\n\nComputes every live tensor, and waits."},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "lazuli._native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && !populate(module)) Py_CLEAR(module);
    return module;
}
