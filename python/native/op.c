/* The callable that a table's row becomes. One type serves as function and method, since `self` comes first. */
#include "op.h"

typedef struct op_object {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    const op_row *row;
    PyObject *name;
    bool assigns, takes_out, takes_outs, redescribes;
    signature signature;
} op_object;

/* Compiled functions that hold the tensor must learn that it may no longer have the shape that they traced. */
static void note_redescribed(PyObject *o) {
    if (is_tensor(o)) ((tensor_object *)o)->version = (((tensor_object *)o)->version + 1) & (INT32_MAX >> 1);
}

/* Unlike lz_numel, it leaves a trace's sizes free. */
static bool is_empty_now(lz_tensor t) {
    if (!lz_is_tracing(context) || lz_is_nested(t)) return !lz_numel(t);
    for (int i = 0; i < lz_dim(t); i++)
        if (!lz_size_hint(context, lz_as_size(lz_size_of(t, i)))) return true;
    return false;
}

PyObject *wrap_as_out(lz_tensor result, PyObject *out) {
    if (!is_tensor(out)) return PyErr_Format(PyExc_TypeError, "'out' must be Tensor, not %s", Py_TYPE(out)->tp_name);
    if (is_empty_now(handle_of(out))) note_redescribed(out); /* which takes the result's shape */
    return wrap_or_reuse(lz_out_(handle_of(out), result), out);
}

static PyObject *written_to(PyObject *out, lz_tensor result) {
    if (!is_tensor(out)) return PyErr_Format(PyExc_TypeError, "'out' must be Tensor, not %s", Py_TYPE(out)->tp_name);
    if (is_empty_now(handle_of(out))) note_redescribed(out); /* which takes the result's shape */
    return wrap_or_reuse(lz_out_(handle_of(out), result), out);
}

/* `out` has a tensor for each of the answer's. Returns them, in the answer's kind of tuple. */
static PyObject *each_written_to(PyObject *out, PyObject *answer) {
    if (is_tensor(answer)) return written_to(out, handle_of(answer));
    Py_ssize_t count = PyTuple_Check(answer) ? PyTuple_GET_SIZE(answer) : -1;
    bool fits = (PyTuple_Check(out) || PyList_Check(out)) && PySequence_Fast_GET_SIZE(out) == count;
    for (Py_ssize_t i = 0; fits && i < count; i++)
        fits = is_tensor(PyTuple_GET_ITEM(answer, i)) && is_tensor(PySequence_Fast_GET_ITEM(out, i));
    if (!fits) return PyErr_Format(PyExc_TypeError, "'out' must have a Tensor for each result");
    PyObject *outs = PySequence_Tuple(out);
    for (Py_ssize_t i = 0; outs && i < count; i++) {
        PyObject *written = written_to(PyTuple_GET_ITEM(outs, i), handle_of(PyTuple_GET_ITEM(answer, i)));
        if (!written) Py_CLEAR(outs);
        Py_XDECREF(written);
    }
    if (outs) Py_SETREF(outs, PyObject_CallOneArg((PyObject *)Py_TYPE(answer), outs));
    return outs;
}

static PyObject *finish(const op_object *op, const call *c) {
    const argument *a = c->arguments;
    if (op->row->answer) {
        PyObject *answer = op->row->answer(a);
        if (answer && c->out) Py_SETREF(answer, each_written_to(c->out, answer));
        return answer;
    }
    lz_tensor result = op->row->record(a);
    if (is_none(result)) return raise_failure();
    int device = op->signature.device;
    if (device >= 0 && STR(device)) result = lz_to_device(result, STR(device));
    if (op->redescribes) note_redescribed(OBJECT(0));
    if (c->out) return wrap_as_out(result, c->out);
    return wrap_or_reuse(op->assigns ? lz_assign_(TENSOR(0), result) : result, OBJECT(0));
}

/* A lazuli.Generator keeps its lz_generator in a bytearray. */
static PyObject *finish_with_generator(const op_object *op, const call *c) {
    PyObject *state = PyObject_GetAttrString(c->generator, "_state"), *result = NULL;
    lz_generator generator;
    if (!state || !PyByteArray_Check(state) || PyByteArray_GET_SIZE(state) != sizeof generator) {
        PyErr_Format(PyExc_TypeError, "'generator' must be lazuli.Generator, not %s", Py_TYPE(c->generator)->tp_name);
    } else if (lz_swap_generator(context, memcpy(&generator, PyByteArray_AS_STRING(state), sizeof generator))) {
        raise_failure();
    } else {
        result = finish(op, c);
        lz_swap_generator(context, &generator);
        if (PyByteArray_GET_SIZE(state) == sizeof generator)
            memcpy(PyByteArray_AS_STRING(state), &generator, sizeof generator);
    }
    Py_XDECREF(state);
    return result;
}

static PyObject *op_call(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords) {
    const op_object *op = (op_object *)self;
    call c;
    lz_scope scope = enter();
    bool bound =
        bind_arguments(&op->signature, op->takes_out || op->takes_outs, args, PyVectorcall_NARGS(count), keywords, &c);
    PyObject *result = bound ? (c.generator ? finish_with_generator : finish)(op, &c) : NULL;
    release_call(&c);
    leave(scope);
    return result;
}

PyObject *bind_as_method(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type)) {
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyObject *op_repr(PyObject *self) {
    return PyUnicode_FromFormat("<lazuli op %U>", ((op_object *)self)->name);
}

static PyObject *get_name(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_NewRef(((op_object *)self)->name);
}

static PyObject *get_doc(PyObject *self, void *Py_UNUSED(closure)) {
    const op_object *op = (op_object *)self;
    const char *text = op->row->signature, *arrow = strstr(text, "->");
    Py_ssize_t length = arrow ? arrow - text - (arrow > text) : (Py_ssize_t)strlen(text);
    const char *result = arrow ? arrow + strlen("-> ") : op->row->record ? "Tensor" : "Any";
    PyObject *parameters = PyUnicode_FromStringAndSize(text, length);
    if (parameters) Py_SETREF(parameters, PyUnicode_FromFormat("%U(%U) -> %s", op->name, parameters, result));
    return parameters;
}

static PyObject *get_takes_out(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(((op_object *)self)->takes_out);
}

static PyGetSetDef properties[] = {
    {"__name__", get_name}, {"__qualname__", get_name}, {"__doc__", get_doc}, {"takes_out", get_takes_out}, {NULL}};

static PyTypeObject op_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lazuli.op",
    .tp_basicsize = sizeof(op_object),
    .tp_flags = Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(op_object, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = bind_as_method,
    .tp_repr = op_repr,
    .tp_getset = properties,
};

/* The dict that a form goes in. A namespace is a module of its own, which the package's module of that name imports. */
static PyObject *names_for(PyObject *module, int form) {
    switch (form) {
    case FUNCTION: break;
    case FUNCTIONAL: module = PyImport_AddModule("lazuli._functional"); break;
    case LINALG: module = PyImport_AddModule("lazuli._linalg"); break;
    case FFT: module = PyImport_AddModule("lazuli._fft"); break;
    case SPECIAL: module = PyImport_AddModule("lazuli._special"); break;
    default: return tensor_type.tp_dict;
    }
    return module ? PyModule_GetDict(module) : NULL;
}

/* Ops last as long as the process, so what they hold is never released. */
static bool add_form(PyObject *module, const op_row *row, int form, bool is_view) {
    op_object *op = PyObject_New(op_object, &op_type);
    if (!op) return false;
    op->vectorcall = op_call;
    op->row = row;
    op->assigns = form == IN_PLACE;
    op->redescribes = is_view && row->name[strlen(row->name) - 1] == '_';
    op->takes_out = !(form & (METHOD | IN_PLACE | PROPERTY)) && row->record;
    op->takes_outs = !(form & (METHOD | IN_PLACE | PROPERTY)) && row->answer && strstr(row->signature, "Tensor");
    op->name = PyUnicode_FromFormat("%s%s", row->name, op->assigns ? "_" : "");
    const char *name = op->name ? PyUnicode_AsUTF8(op->name) : NULL;
    if (!name || !parse_signature(name, row->signature, &op->signature)) return false;
    PyObject *value = form == PROPERTY ? PyObject_CallOneArg((PyObject *)&PyProperty_Type, &op->ob_base) : &op->ob_base;
    PyObject *names = value ? names_for(module, form) : NULL;
    if (names && PyDict_GetItemString(names, name)) return PyErr_Format(PyExc_SystemError, "%s has two rows", name);
    return names && !PyDict_SetItemString(names, name, value);
}

bool add_ops(PyObject *module, const op_row *rows) {
    if (PyType_Ready(&op_type) < 0) return false;
    for (const op_row *row = rows; row->name; row++)
        for (int form = FUNCTION; form <= SPECIAL; form <<= 1)
            if ((row->forms & form) && !add_form(module, row, form, rows == view_ops)) return false;
    PyType_Modified(&tensor_type);
    return true;
}
