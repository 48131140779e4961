/* Saved programs, labels, the sync log and profiles. lazuli/_inspection.py gives them their manners. */
#include "turns.h"

bool labels_lines;

void label_current_line(void) {
    PyFrameObject *frame = PyErr_Occurred() ? NULL : PyEval_GetFrame();
    if (!frame) return;
    PyCodeObject *code = PyFrame_GetCode(frame);
    PyObject *place = PyUnicode_FromFormat("%U:%d", code->co_filename, PyFrame_GetLineNumber(frame));
    PyObject *bytes = place ? PyUnicode_EncodeFSDefault(place) : NULL;
    if (bytes) {
        const char *name = strrchr(PyBytes_AS_STRING(bytes), '/');
        lz_label(context, name ? name + 1 : PyBytes_AS_STRING(bytes));
    }
    PyErr_Clear(); /* the op goes on, without a location */
    Py_XDECREF(bytes);
    Py_XDECREF(place);
    Py_DECREF(code);
}

static PyObject *set_label(const char *label, bool follows_lines) {
    const char *previous = lz_label(context, label);
    PyObject *state = Py_BuildValue("(zO)", labels_lines ? NULL : previous, labels_lines ? Py_True : Py_False);
    labels_lines = follows_lines;
    return state;
}

static void free_program(void *program) {
    lz_program_destroy(program);
}

static void destroy_capsule(PyObject *capsule) {
    destroy_when_idle(free_program, PyCapsule_GetPointer(capsule, "program"));
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

static PyObject *wrap_program(lz_program *program) {
    PyObject *capsule = program ? PyCapsule_New(program, "program", destroy_capsule) : raise_failure();
    if (!capsule) lz_program_destroy(program);
    return capsule;
}

/* The capsule holds the function, where the collector cannot see it. So the function must not hold the capsule. */
static PyObject *compile_flat(PyObject *function) {
    PyObject *capsule = wrap_program(lz_compile(context, (lz_function){call_flat, function}));
    if (capsule) PyCapsule_SetContext(capsule, Py_NewRef(function));
    return capsule;
}

static PyObject *load_program(const argument *a) {
    if (!PyBytes_Check(OBJECT(0))) return PyErr_Format(PyExc_TypeError, "a program's path or text must be bytes");
    const char *bytes = PyBytes_AS_STRING(OBJECT(0));
    size_t length = (size_t)PyBytes_GET_SIZE(OBJECT(0));
    if (BOOL(1) && strlen(bytes) != length) return PyErr_Format(PyExc_ValueError, "embedded null byte");
    return wrap_program(BOOL(1) ? lz_program_load(context, bytes)
                                : lz_program_load_bytes(context, bytes, length, NULL));
}

static PyObject *run(lz_program *program, const handles *args, const argument *Py_UNUSED(a)) {
    lz_tensor results[LZ_MAX_RESULTS];
    int count = lz_run(context, program, args->values, args->count, results, LZ_MAX_RESULTS);
    return count < 0 ? raise_failure() : wrap_all(results, count);
}

static PyObject *examples(lz_program *program, const handles *Py_UNUSED(args), const argument *Py_UNUSED(a)) {
    int count = lz_program_examples(program, NULL, 0);
    lz_tensor *made = count < 0 ? NULL : PyMem_Calloc((size_t)count, sizeof *made);
    PyObject *all =
        made && lz_program_examples(program, made, count) == count ? wrap_all(made, count) : raise_failure();
    PyMem_Free(made);
    return all;
}

static PyObject *listing(lz_program *program, const handles *Py_UNUSED(args), const argument *Py_UNUSED(a)) {
    return text_or_failure(lz_program_text(program));
}

static PyObject *dump(lz_program *program, const handles *args, const argument *a) {
    return text_or_failure(lz_program_dump(program, args->values, args->count, CHOICE(2)));
}

static PyObject *other_function(lz_program *program, const handles *Py_UNUSED(args), const argument *a) {
    return wrap_program(lz_program_function(program, STR(2)));
}

static PyObject *names(lz_program *program, const handles *Py_UNUSED(args), const argument *a) {
    PyObject *list = PyList_New(0);
    for (const char *name; list && (name = lz_program_name(program, CHOICE(2), (int)PyList_GET_SIZE(list)));) {
        PyObject *text = text_or_failure(name);
        if (!text || PyList_Append(list, text)) Py_CLEAR(list);
        Py_XDECREF(text);
    }
    return list;
}

static PyObject *dynamic_sizes(lz_program *program, const handles *Py_UNUSED(args), const argument *Py_UNUSED(a)) {
    int count = lz_program_dynamic_sizes(program, NULL, 0);
    lz_dynamic_size *sizes = PyMem_Calloc((size_t)count, sizeof *sizes);
    PyObject *list = sizes ? PyList_New(count) : PyErr_NoMemory();
    lz_program_dynamic_sizes(program, sizes, count);
    for (int i = 0; list && i < count; i++) {
        PyObject *entry =
            Py_BuildValue("(iLN)", sizes[i].argument, (long long)sizes[i].dim, text_or_failure(sizes[i].name));
        if (!entry || PyList_SetItem(list, i, entry)) Py_CLEAR(list);
    }
    PyMem_Free(sizes);
    return list;
}

static PyObject *build(lz_program *program, const handles *Py_UNUSED(args), const argument *a) {
    const char *path;
    int threads;
    if (!PyArg_Parse(OBJECT(2), "y", &path) || !PyArg_Parse(OBJECT(4), "i", &threads)) return NULL;
    Py_ssize_t count = PyTuple_Size(OBJECT(3));
    const char **sizes = count < 0 ? NULL : (const char **)PyMem_Calloc((size_t)count + 1, sizeof *sizes);
    if (!sizes) return count < 0 ? NULL : PyErr_NoMemory();
    bool is_read = true;
    for (Py_ssize_t i = 0; is_read && i < count; i++)
        is_read = PyArg_Parse(PyTuple_GET_ITEM(OBJECT(3), i), "s", &sizes[i]);
    PyObject *result =
        is_read ? none_or_failure(lz_program_build(program, path, (lz_build_options){threads, sizes})) : NULL;
    PyMem_Free((void *)sizes);
    return result;
}

/* The call's first argument is a loaded program, or a function that returns a list; its second is a tuple. */
static PyObject *with_program(PyObject *(*action)(lz_program *, const handles *, const argument *), const argument *a) {
    if (!PyTuple_Check(OBJECT(1))) return PyErr_Format(PyExc_TypeError, "a program's arguments must be a tuple");
    bool is_loaded = PyCapsule_IsValid(OBJECT(0), "program");
    lz_program *program = is_loaded ? PyCapsule_GetPointer(OBJECT(0), "program")
                                    : lz_compile(context, (lz_function){call_flat, OBJECT(0)});
    handles args;
    handles_init(&args);
    bool is_ready = program && handles_push_operands(&args, OBJECT(1));
    PyObject *result = is_ready ? action(program, &args, a) : raise_failure();
    handles_free(&args);
    if (!is_loaded) lz_program_destroy(program);
    return result;
}

#define PROGRAM "program: object, args: object"
#define ROWS(OP, QUERY) \
    OP(named, BOTH, "input: Tensor, name: str", lz_name(TENSOR(0), STR(1))) \
    QUERY(sync_log, FUNCTION, "-> str", text_or_failure(lz_sync_log(context))) \
    QUERY(_set_label, FUNCTION, "label: str = None, follows_lines: bool = False", set_label(STR(0), BOOL(1))) \
    QUERY(_profile_start, FUNCTION, "", (lz_profile_start(context), Py_NewRef(Py_None))) \
    QUERY(_profile_stop, FUNCTION, "", (lz_profile_stop(context), Py_NewRef(Py_None))) \
    QUERY(_profile_report, FUNCTION, "format: table|trace|dot", \
          text_or_failure(lz_profile_report(context, CHOICE(0)))) \
    QUERY(_program_load, FUNCTION, "source: object, is_path: bool", load_program(a)) \
    QUERY(_program_compile, FUNCTION, "function: object", compile_flat(OBJECT(0))) \
    QUERY(_program_run, FUNCTION, PROGRAM, with_program(run, a)) \
    QUERY(_program_examples, FUNCTION, PROGRAM, with_program(examples, a)) \
    QUERY(_program_dynamic_sizes, FUNCTION, PROGRAM, with_program(dynamic_sizes, a)) \
    QUERY(_program_build, FUNCTION, PROGRAM ", path: object, sizes: object, threads: object", with_program(build, a)) \
    QUERY(_program_text, FUNCTION, PROGRAM, with_program(listing, a)) \
    QUERY(_program_function, FUNCTION, PROGRAM ", name: str", with_program(other_function, a)) \
    QUERY(_program_names, FUNCTION, PROGRAM ", part: functions|arguments|results", with_program(names, a)) \
    QUERY(_program_dump, FUNCTION, PROGRAM ", stage: graph|optimized|plan|kernels|explain|dot", with_program(dump, a))

DEFINE_TABLE(inspection_ops, ROWS);
