/* lazuli.compile: a Python function as compiled programs, one for each pattern of arguments. */
#include "binding.h"

#define MAX_VARIANTS 64

typedef struct compiled_object compiled_object;

/* A program's traces may return different trees, and lz_run does not say which trace ran. The first tree is
 * known by its count of results. A trace that returns a later one pads its results to another count, and ends
 * them with that tree's index. */
typedef struct variant {
    struct variant *next;
    compiled_object *owner;
    PyObject *arguments, *keywords; /* the pattern of the arguments, and the names of the last ones or NULL */
    PyObject *results;              /* a list of patterns */
    int first_result_count;
    int running;
    lz_program *program;
} variant;

struct compiled_object {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    PyObject *function;
    variant *variants; /* the most recently used first */
};

/* ---- Tracing ---- */

static PyObject *call_function(const variant *v, const lz_tensor *args, int count) {
    PyObject *leaves = wrap_all(args, count);
    PyObject *all = leaves ? tree_fill(v->arguments, leaves, &(Py_ssize_t){0}) : NULL;
    Py_XDECREF(leaves);
    if (!all) return NULL;
    Py_ssize_t positional = PyTuple_GET_SIZE(all) - (v->keywords ? PyTuple_GET_SIZE(v->keywords) : 0);
    PyObject *tree = PyObject_Vectorcall(v->owner->function, PySequence_Fast_ITEMS(all), positional, v->keywords);
    Py_DECREF(all);
    return tree;
}

/* Where the variant lists the pattern of `tree`, after adding it if it is new. -1 on an error. */
static Py_ssize_t find_result_pattern(variant *v, PyObject *tree, PyObject *pattern) {
    int matches = 0;
    Py_ssize_t i = 0;
    handles unused;
    handles_init(&unused);
    for (; !matches && i < PyList_GET_SIZE(v->results); i++) {
        /* The first test tells containers and constants apart by type, and the second a number from a leaf. */
        PyObject *known = PyList_GET_ITEM(v->results, i);
        matches = tree_matches(known, tree, &unused);
        if (matches > 0) matches = PyObject_RichCompareBool(known, pattern, Py_EQ);
    }
    handles_free(&unused);
    if (matches) return matches < 0 ? -1 : i - 1;
    return PyList_Append(v->results, pattern) ? -1 : i;
}

static int trace(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    variant *v = user;
    PyObject *tree = PyErr_Occurred() ? NULL : call_function(v, args, count);
    PyObject *leaves = tree ? PyList_New(0) : NULL, *pattern = leaves ? tree_pattern(tree, false, leaves) : NULL;
    int given = pattern ? give_results(leaves, LZ_MAX_RESULTS - 2, results) : -1;
    Py_ssize_t index = given < 0 ? -1 : find_result_pattern(v, tree, pattern);
    Py_XDECREF(pattern);
    Py_XDECREF(leaves);
    Py_XDECREF(tree);
    if (index < 0) return -1;
    if (index == 0) return v->first_result_count = given;
    do results[given++] = lz_int(ctx, index);
    while (given == v->first_result_count);
    return given;
}

/* ---- Variants ---- */

static void destroy_variant(variant *v) {
    if (v->program) lz_program_destroy(v->program);
    Py_XDECREF(v->arguments);
    Py_XDECREF(v->keywords);
    Py_XDECREF(v->results);
    PyMem_Free(v);
}

static variant *create_variant(compiled_object *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    variant *v = PyMem_Calloc(1, sizeof *v);
    if (!v) return (variant *)PyErr_NoMemory();
    PyObject *all = PyTuple_New(count);
    for (Py_ssize_t i = 0; all && i < count; i++) PyTuple_SET_ITEM(all, i, Py_NewRef(args[i]));
    v->owner = self;
    v->keywords = Py_XNewRef(keywords);
    v->arguments = all ? tree_pattern(all, true, NULL) : NULL;
    v->results = v->arguments ? PyList_New(0) : NULL;
    v->program = v->results ? lz_compile(context, (lz_function){trace, v}) : NULL;
    Py_XDECREF(all);
    if (v->program) return v;
    raise_failure();
    destroy_variant(v);
    return NULL;
}

static int variant_matches(const variant *v, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                           handles *leaves) {
    if (PyTuple_GET_SIZE(v->arguments) != count || !v->keywords != !keywords) return 0;
    int matches = keywords ? PyObject_RichCompareBool(v->keywords, keywords, Py_EQ) : 1;
    leaves->count = 0;
    for (Py_ssize_t i = 0; matches > 0 && i < count; i++)
        matches = tree_matches(PyTuple_GET_ITEM(v->arguments, i), args[i], leaves);
    return matches;
}

/* The variant for these arguments, moved to the front, and their leaves. */
static variant *choose_variant(compiled_object *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                               handles *leaves) {
    variant **link = &self->variants, **last = NULL, *v;
    int seen = 0, matches = 0;
    for (; *link && !(matches = variant_matches(*link, args, count, keywords, leaves)); link = &(*link)->next, seen++)
        last = link;
    if (matches < 0) return NULL;
    if (matches) {
        v = *link;
        *link = v->next;
    } else {
        if (seen >= MAX_VARIANTS && !(*last)->running) {
            v = *last;
            *last = NULL;
            destroy_variant(v);
        }
        if (!(v = create_variant(self, args, count, keywords))) return NULL;
        matches = variant_matches(v, args, count, keywords, leaves);
    }
    v->next = self->variants;
    self->variants = v;
    if (!matches) PyErr_SetString(PyExc_TypeError, "a compiled function's arguments changed as they were read");
    return matches > 0 ? v : NULL;
}

static PyObject *run_variant(variant *v, const handles *leaves) {
    lz_tensor results[LZ_MAX_RESULTS];
    v->running++;
    int count = lz_run(context, v->program, leaves->values, leaves->count, results, LZ_MAX_RESULTS);
    v->running--;
    int64_t index = 0;
    if (count < 0 || (count != v->first_result_count && lz_item_int(results[count - 1], &index) != LZ_OK))
        return raise_failure();
    PyObject *tensors = wrap_all(results, count);
    if (tensors) Py_SETREF(tensors, tree_fill(PyList_GET_ITEM(v->results, index), tensors, &(Py_ssize_t){0}));
    return tensors;
}

/* ---- The type ---- */

static PyObject *compiled_call(PyObject *self, PyObject *const *args, size_t positional, PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(positional) + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    handles leaves;
    handles_init(&leaves);
    lz_scope scope = enter();
    variant *v = choose_variant((compiled_object *)self, args, count, keywords, &leaves);
    PyObject *result = v ? run_variant(v, &leaves) : NULL;
    leave(scope);
    handles_free(&leaves);
    return result;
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
    return &self->ob_base;
}

static int compiled_traverse(PyObject *o, visitproc visit, void *arg) {
    const compiled_object *self = (compiled_object *)o;
    Py_VISIT(self->function);
    for (const variant *v = self->variants; v; v = v->next) {
        Py_VISIT(v->arguments);
        Py_VISIT(v->results);
    }
    return 0;
}

static int compiled_clear(PyObject *o) {
    compiled_object *self = (compiled_object *)o;
    for (variant *v; (v = self->variants);) {
        self->variants = v->next;
        destroy_variant(v);
    }
    Py_SETREF(self->function, Py_NewRef(Py_None));
    settle_loans();
    return 0;
}

static void compiled_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    compiled_clear(self);
    Py_DECREF(((compiled_object *)self)->function);
    PyObject_GC_Del(self);
}

static PyObject *get_wrapped(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_NewRef(((compiled_object *)self)->function);
}

static PyGetSetDef properties[] = {{"__wrapped__", get_wrapped}, {NULL}};

PyTypeObject compiled_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lazuli.compile",
    .tp_doc = "compile(function)\n--\n\nTraces `function` once, and then runs the trace on new tensors and numbers.",
    .tp_basicsize = sizeof(compiled_object),
    .tp_flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(compiled_object, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_new = compiled_new,
    .tp_traverse = compiled_traverse,
    .tp_clear = compiled_clear,
    .tp_dealloc = compiled_dealloc,
    .tp_descr_get = bind_as_method,
    .tp_getset = properties,
};
