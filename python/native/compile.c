/* lazuli.compile: runs the first variant of a function that fits a call. lazuli/_compile makes the variants.
 *
 * A variant is a tape of guards, which also gathers the inputs; a program; and a tape for each way in which the
 * program's traces end. A variant with a reason in place of a program says that such calls cannot be traced. */
#include "tape.h"
#include "turns.h"

#include <structmember.h>

/* The fields of a variant, which is a tuple. */
enum { ARGUMENT_COUNT, KEYWORDS, GUARDS, PROGRAM, ENDINGS, CATCHES_OP_ERRORS };

typedef struct compiled_object {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    PyObject *function, *dispatcher;
    PyObject *variants; /* the dispatcher's list */
    PyObject *plain_reason;
    long long plain_calls;
    long long runs; /* since the dispatcher was last called */
} compiled_object;

/* ---- Programs ---- */

/* A program is traced only while it has a recorder. At other times, a run that needs its function just says so. */
typedef struct recordable {
    lz_program *program;
    PyObject *recorder;
    enum { NEEDS_NOTHING, NEEDS_TRACE, NEEDS_PLAIN_CALL } need;
} recordable;

static int record(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    recordable *r = user;
    r->need = !lz_is_tracing(ctx) ? NEEDS_PLAIN_CALL : r->recorder ? NEEDS_NOTHING : NEEDS_TRACE;
    return r->need ? -1 : call_flat(ctx, args, count, results, r->recorder);
}

static void free_recordable(void *r) {
    lz_program_destroy(((recordable *)r)->program);
    PyMem_Free(r);
}

static void destroy_recordable(PyObject *capsule) {
    destroy_when_idle(free_recordable, PyCapsule_GetPointer(capsule, NULL));
}

static PyObject *new_program(void) {
    recordable *r = PyMem_Calloc(1, sizeof *r);
    PyObject *capsule = r ? PyCapsule_New(r, NULL, destroy_recordable) : PyErr_NoMemory();
    if (!capsule)
        PyMem_Free(r);
    else if (!(r->program = lz_compile(context, (lz_function){record, r})))
        Py_SETREF(capsule, raise_failure());
    return capsule;
}

static int call_and_discard(lz_context *Py_UNUSED(ctx), const lz_tensor *Py_UNUSED(args), int Py_UNUSED(count),
                            lz_tensor *Py_UNUSED(results), void *user) {
    PyObject **function_then_result = user;
    function_then_result[1] = PyObject_CallNoArgs(function_then_result[0]);
    return -1;
}

/* Calls `function` inside a trace that is thrown away, so that its ops change nothing. */
static PyObject *rehearse(PyObject *function) {
    PyObject *function_then_result[] = {function, NULL};
    lz_program *program = lz_compile(context, (lz_function){call_and_discard, (void *)function_then_result});
    if (program) lz_run(context, program, NULL, 0, NULL, 0);
    PyObject *result = function_then_result[1] ? function_then_result[1] : raise_failure();
    lz_program_destroy(program);
    return result;
}

/* ---- Running a variant ---- */

static PyObject *field(PyObject *variant, int index) {
    return PyTuple_GET_ITEM(variant, index);
}

static bool takes_call(PyObject *variant, Py_ssize_t count, PyObject *keywords) {
    if (PyLong_AsSsize_t(field(variant, ARGUMENT_COUNT)) != count) return false;
    return field(variant, KEYWORDS) == keywords ||
           PyObject_RichCompareBool(field(variant, KEYWORDS), keywords, Py_EQ) > 0;
}

/* An error in the guards, such as a division by zero, is the function's to raise. */
static tape_outcome check_guards(machine *m, PyObject *variant) {
    tape_outcome outcome = run_tape(m, field(variant, GUARDS));
    if (outcome != TAPE_FAILED || !PyErr_ExceptionMatches(PyExc_Exception)) return outcome;
    PyErr_Clear();
    return TAPE_MISSED;
}

/* See _results in dispatch.py. */
static PyObject *choose_ending(PyObject *endings, const lz_tensor *results, int count) {
    int64_t index = 0;
    bool is_first = count == PyLong_AsLong(PyTuple_GET_ITEM(PyList_GET_ITEM(endings, 0), 1));
    if (!is_first && lz_item_int(results[count - 1], &index) != LZ_OK) return raise_failure();
    return PyTuple_GET_ITEM(PyList_GET_ITEM(endings, index), 0);
}

/* What came of offering a call to a variant. An answer without a value is an exception. */
typedef struct answer {
    enum { MISSED, RETURNED, DECLINED } kind;
    PyObject *value; /* the result, or why the function must be called plainly */
} answer;

static answer decline(const char *reason) {
    return (answer){DECLINED, PyUnicode_FromString(reason)};
}

/* A bad index, divisor, value or matrix fails the run, which has then changed nothing. The function might have caught
 * that. */
static answer explain_failed_run(const recordable *r, PyObject *variant) {
    if (r->need == NEEDS_TRACE) return (answer){MISSED};
    if (r->need == NEEDS_PLAIN_CALL) return decline("it writes to shared memory that overlaps another of its tensors");
    lz_status status = PyErr_Occurred() ? LZ_OK : lz_error_status(context);
    raise_failure();
    bool is_about_values = PyErr_ExceptionMatches(PyExc_IndexError) ||
                           PyErr_ExceptionMatches(PyExc_ZeroDivisionError) || status == LZ_ERROR_VALUE ||
                           status == LZ_ERROR_MATRIX;
    if (!is_about_values || field(variant, CATCHES_OP_ERRORS) != Py_True) return (answer){RETURNED};
    PyErr_Clear();
    return decline("an op failed inside a try");
}

static answer run_program(machine *m, PyObject *variant, PyObject *recorder) {
    recordable *r = PyCapsule_GetPointer(field(variant, PROGRAM), NULL);
    lz_tensor results[LZ_MAX_RESULTS];
    *r = (recordable){r->program, recorder};
    int count = lz_run(context, r->program, m->inputs.values, m->inputs.count, results, LZ_MAX_RESULTS);
    r->recorder = NULL;
    if (count < 0) return explain_failed_run(r, variant);
    PyObject *ending = choose_ending(field(variant, ENDINGS), results, count);
    m->results = results;
    if (ending) run_tape(m, ending);
    m->results = NULL;
    return (answer){RETURNED, m->returned};
}

static answer run_variant(PyObject *variant, PyObject *const *args, Py_ssize_t count, PyObject *recorder) {
    machine m;
    tape_outcome guards = machine_start(&m, args, count) ? check_guards(&m, variant) : TAPE_FAILED;
    PyObject *program = field(variant, PROGRAM);
    answer a = {guards == TAPE_MISSED ? MISSED : RETURNED};
    if (guards == TAPE_DONE)
        a = PyUnicode_CheckExact(program) ? (answer){DECLINED, Py_NewRef(program)} : run_program(&m, variant, recorder);
    machine_free(&m);
    return a;
}

/* Returns ("returned", the result), ("declined", the reason), or where no trace could be made ("refused", the
 * exception or None). A failed run raises. */
static PyObject *record_and_run(PyObject *variant, PyObject *args, PyObject *recorder) {
    int64_t traces = lz_counter(context, "traces");
    answer a = run_variant(variant, &PyTuple_GET_ITEM(args, 0), PyTuple_GET_SIZE(args), recorder);
    if (a.value) return Py_BuildValue("sN", a.kind == RETURNED ? "returned" : "declined", a.value);
    if (a.kind != MISSED && lz_counter(context, "traces") > traces) return NULL;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return Py_BuildValue("sN", "refused", error ? error : Py_NewRef(Py_None));
}

static void move_forward(PyObject *variants, Py_ssize_t index) {
    PyObject **items = PySequence_Fast_ITEMS(variants), *moved = items[index];
    memmove(items + 1, items, (size_t)index * sizeof(PyObject *));
    items[0] = moved;
}

/* ---- The type ---- */

static PyObject *call_plainly(compiled_object *self, PyObject *reason, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords) {
    self->plain_calls++;
    Py_SETREF(self->plain_reason, Py_NewRef(reason));
    if (keywords == Py_None) return PyObject_Vectorcall(self->function, args, (size_t)count, NULL);
    return PyObject_Vectorcall(self->function, args, (size_t)(count - PyTuple_GET_SIZE(keywords)), keywords);
}

static PyObject *dispatch(compiled_object *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    PyObject *all = PyTuple_New(count);
    for (Py_ssize_t i = 0; all && i < count; i++) PyTuple_SET_ITEM(all, i, Py_NewRef(args[i]));
    long long runs = self->runs;
    self->runs = 0;
    return all ? PyObject_CallFunction(self->dispatcher, "OLNO", self, runs, all, keywords) : NULL;
}

static PyObject *compiled_call(PyObject *o, PyObject *const *args, size_t positional, PyObject *keywords) {
    compiled_object *self = (compiled_object *)o;
    lz_scope scope = enter();
    if (is_inside_call()) { /* its ops become part of the transform or the trace that is under way */
        leave(scope);
        return PyObject_Vectorcall(self->function, args, positional, keywords);
    }
    Py_ssize_t count = PyVectorcall_NARGS(positional) + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    if (!keywords) keywords = Py_None;
    answer a = {MISSED};
    PyObject *variants = self->variants;
    for (Py_ssize_t i = 0; a.kind == MISSED && i < PyList_GET_SIZE(variants); i++) {
        PyObject *variant = Py_NewRef(PyList_GET_ITEM(variants, i));
        if (takes_call(variant, count, keywords)) a = run_variant(variant, args, count, NULL);
        if (i && a.kind == RETURNED && i < PyList_GET_SIZE(variants)) move_forward(variants, i);
        Py_DECREF(variant);
    }
    leave(scope);
    if (a.kind == MISSED) return dispatch(self, args, count, keywords);
    self->runs++;
    if (a.kind == DECLINED && a.value) Py_SETREF(a.value, call_plainly(self, a.value, args, count, keywords));
    return a.value;
}

static PyObject *compiled_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *function;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:compile", (char *[]){"function", NULL}, &function)) return NULL;
    if (!PyCallable_Check(function))
        return PyErr_Format(PyExc_TypeError, "compile(): '%s' object is not callable", Py_TYPE(function)->tp_name);
    compiled_object *self = (compiled_object *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->vectorcall = compiled_call;
    self->function = Py_NewRef(function);
    self->plain_reason = Py_NewRef(Py_None);
    self->variants = PyList_New(0);
    if (self->variants)
        self->dispatcher = call_package("lazuli._compile", "Dispatcher", PyTuple_Pack(2, function, self->variants));
    if (self->dispatcher) return &self->ob_base;
    Py_DECREF(self);
    return NULL;
}

/* Any cycle also runs through the function, the dispatcher or the list, which the collector can clear. */
static int compiled_traverse(PyObject *o, visitproc visit, void *arg) {
    const compiled_object *self = (compiled_object *)o;
    Py_VISIT(self->function);
    Py_VISIT(self->dispatcher);
    Py_VISIT(self->variants);
    return 0;
}

static void compiled_dealloc(PyObject *o) {
    compiled_object *self = (compiled_object *)o;
    PyObject_GC_UnTrack(o);
    Py_XDECREF(self->function);
    Py_XDECREF(self->dispatcher);
    Py_XDECREF(self->variants);
    Py_XDECREF(self->plain_reason);
    PyObject_GC_Del(o);
}

static PyObject *call_plainly_for_dispatcher(PyObject *self, PyObject *parts) {
    PyObject *reason, *args, *keywords;
    if (!PyArg_ParseTuple(parts, "UO!O", &reason, &PyTuple_Type, &args, &keywords)) return NULL;
    return call_plainly((compiled_object *)self, reason, &PyTuple_GET_ITEM(args, 0), PyTuple_GET_SIZE(args), keywords);
}

static PyMethodDef methods[] = {{"_call_plainly", call_plainly_for_dispatcher, METH_VARARGS}, {NULL}};

static PyMemberDef members[] = {
    {"__wrapped__", T_OBJECT, offsetof(compiled_object, function), READONLY},
    {"plain_calls", T_LONGLONG, offsetof(compiled_object, plain_calls), READONLY,
     "How many calls ran the function itself, and not a trace."},
    {"plain_reason", T_OBJECT, offsetof(compiled_object, plain_reason), READONLY, "Why the latest one did, or None."},
    {NULL},
};

PyTypeObject compiled_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lazuli.compile",
    .tp_doc = "compile(function)\n--\n\nGives what `function` gives, by running a trace of it wherever one fits.",
    .tp_basicsize = sizeof(compiled_object),
    .tp_flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(compiled_object, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_new = compiled_new,
    .tp_traverse = compiled_traverse,
    .tp_dealloc = compiled_dealloc,
    .tp_descr_get = bind_as_method,
    .tp_methods = methods,
    .tp_members = members,
};

/* ---- For lazuli/_compile ---- */

static PyObject *get_absent(void) {
    if (!absent) absent = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type);
    return Py_XNewRef(absent);
}

/* The size in this call, and a number that stands for it in the trace, or the same int again if it is fixed. */
static PyObject *size_and_stand_in(lz_tensor number) {
    int64_t size = lz_as_size(number), hint = lz_size_hint(context, size);
    if (lz_check(number) != LZ_OK) return raise_failure();
    return Py_BuildValue("LN", (long long)hint, size == hint ? PyLong_FromLongLong(size) : wrap(number));
}

#define ROWS(OP, QUERY) \
    QUERY(_absent, FUNCTION, "", get_absent()) \
    QUERY(_field, FUNCTION, "owner: object, name: str", read_field(OBJECT(0), OBJECT(1))) \
    QUERY(_lookup, FUNCTION, "type: object, name: str", look_up_in_type(OBJECT(0), OBJECT(1))) \
    QUERY(_attributes, FUNCTION, "owner: object", PyObject_GenericGetDict(OBJECT(0), NULL)) \
    QUERY(_version, FUNCTION, "tensor: object", PyLong_FromLong(((tensor_object *)OBJECT(0))->version)) \
    QUERY(_size_of, FUNCTION, "tensor: object, dim: int", size_and_stand_in(lz_size_of(handle_of(OBJECT(0)), INT(1)))) \
    QUERY(_size_hint, FUNCTION, "number: object", \
          PyLong_FromLongLong(lz_size_hint(context, lz_as_size(handle_of(OBJECT(0)))))) \
    QUERY(_new_program, FUNCTION, "", new_program()) \
    QUERY(_rehearse, FUNCTION, "function: object", rehearse(OBJECT(0))) \
    QUERY(_run_variant, FUNCTION, "variant: object, args: object, recorder: object", \
          record_and_run(OBJECT(0), OBJECT(1), OBJECT(2)))

DEFINE_TABLE(compile_ops, ROWS);
