/* The transforms, over functions from flat tensors to a list of them. lazuli.func adds the trees. */
#include "turns.h"

int open_vmaps;

int give_results(PyObject *tensors, int capacity, lz_tensor *results) {
    if (!PyList_Check(tensors) || PyList_GET_SIZE(tensors) > capacity) {
        PyErr_Format(PyExc_RuntimeError, "a function may return at most %d tensors", capacity);
        return -1;
    }
    /* The aliases belong to the library's scope, so they outlive the Python objects. */
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(tensors); i++) {
        lz_tensor t = operand(PyList_GET_ITEM(tensors, i));
        if (is_none(t) || lz_check(results[i] = lz_alias(t)) != LZ_OK) {
            raise_failure();
            return -1;
        }
    }
    return (int)PyList_GET_SIZE(tensors);
}

int call_flat(lz_context *Py_UNUSED(ctx), const lz_tensor *args, int count, lz_tensor *results, void *function) {
    PyObject *arguments = PyErr_Occurred() ? NULL : wrap_all(args, count);
    PyObject *tensors = arguments ? PyObject_Call(function, arguments, NULL) : NULL;
    int given = tensors ? give_results(tensors, LZ_MAX_RESULTS, results) : -1;
    Py_XDECREF(tensors);
    Py_XDECREF(arguments);
    return given;
}

/* Every row starts with the function and its arguments. */
#define FLAT "function: object, args: Tensors"
#define FLAT_FUNCTION ((lz_function){call_flat, OBJECT(0)})
#define ARGUMENT_COUNT (a[1].tensors.count)

static PyObject *wrap_two(const lz_tensor *first, int first_count, const lz_tensor *second, int second_count) {
    PyObject *tensors = wrap_all(first, first_count);
    return tensors ? Py_BuildValue("NN", tensors, wrap_all(second, second_count)) : NULL;
}

static PyObject *vmap(const argument *a) {
    lz_tensor results[LZ_MAX_RESULTS];
    lz_vmap_options options = {.in_dims = INTS(2), .out_dims = INTS(3), .randomness = CHOICE(4), .chunk_size = INT(5)};
    open_vmaps++;
    int count = lz_vmap(context, FLAT_FUNCTION, options, TENSORS(1), results, LZ_MAX_RESULTS);
    open_vmaps--;
    return wrap_all(results, count);
}

static PyObject *jvp(const argument *a) {
    if (a[2].tensors.count != ARGUMENT_COUNT)
        return PyErr_Format(PyExc_RuntimeError, "jvp: %d tangents for %d primals", a[2].tensors.count, ARGUMENT_COUNT);
    lz_tensor results[LZ_MAX_RESULTS], tangents[LZ_MAX_RESULTS];
    int count = lz_jvp(context, FLAT_FUNCTION, a[1].tensors.values, TENSORS(2), results, tangents, LZ_MAX_RESULTS);
    return wrap_two(results, count, tangents, count);
}

/* Returns the results, which are left out unless asked for, and the gradients. */
static PyObject *grad(const argument *a) {
    lz_tensor results[LZ_MAX_RESULTS], *gradients = PyMem_Calloc((size_t)ARGUMENT_COUNT, sizeof *gradients);
    if (!gradients) return PyErr_NoMemory();
    int count = BOOL(2) ? lz_value_and_grad(context, FLAT_FUNCTION, TENSORS(1), gradients, results, LZ_MAX_RESULTS)
                        : -(lz_grad(context, FLAT_FUNCTION, TENSORS(1), gradients) != LZ_OK);
    PyObject *both = wrap_two(results, count, gradients, ARGUMENT_COUNT);
    PyMem_Free(gradients);
    return both;
}

/* A function that says in its `aux_count`, once it has run, how many of its results are aux. */
typedef struct with_aux {
    PyObject *function;
    int aux_count;
} with_aux;

static int call_with_aux(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    with_aux *f = user;
    int given = call_flat(ctx, args, count, results, f->function);
    PyObject *aux_count = given < 0 ? NULL : PyObject_GetAttrString(f->function, "aux_count");
    f->aux_count = aux_count ? (int)PyLong_AsLong(aux_count) : -1;
    Py_XDECREF(aux_count);
    return f->aux_count < 0 ? -1 : given;
}

static PyObject *jacobians(bool is_reverse, const argument *a) {
    lz_tensor results[LZ_MAX_RESULTS];
    with_aux f = {OBJECT(0)};
    int count = (is_reverse ? lz_jacrev_with_aux : lz_jacfwd_with_aux)(
        context, (lz_function){call_with_aux, &f}, TENSORS(1), &f.aux_count, results, LZ_MAX_RESULTS);
    return wrap_all(results, count);
}

/* ---- Loops and branches. As under vmap, a tensor that is a position cannot be read inside. ---- */

#define FUNCTION_AT(index) ((lz_function){call_flat, OBJECT(index)})

static PyObject *scan(const argument *a) {
    lz_tensor results[LZ_MAX_RESULTS];
    lz_scan_options options = {(int)INT(2), BOOL(3), INT(4)};
    open_vmaps++;
    int count = lz_scan(context, FLAT_FUNCTION, options, TENSORS(1), results, LZ_MAX_RESULTS);
    open_vmaps--;
    return wrap_all(results, count);
}

static PyObject *while_loop(const argument *a) {
    lz_tensor results[LZ_MAX_RESULTS];
    open_vmaps++;
    int count = lz_while_loop(context, FUNCTION_AT(2), FLAT_FUNCTION, TENSORS(1), results);
    open_vmaps--;
    return wrap_all(results, count);
}

static PyObject *cond(const argument *a) {
    lz_tensor results[LZ_MAX_RESULTS];
    open_vmaps++;
    int count = lz_cond(TENSOR(3), FLAT_FUNCTION, FUNCTION_AT(2), TENSORS(1), results, LZ_MAX_RESULTS);
    open_vmaps--;
    return wrap_all(results, count);
}

static PyObject *checkpoint(const argument *a) {
    lz_tensor results[LZ_MAX_RESULTS];
    open_vmaps++;
    int count = lz_checkpoint(context, FLAT_FUNCTION, TENSORS(1), results, LZ_MAX_RESULTS);
    open_vmaps--;
    return wrap_all(results, count);
}

/* ---- Pullbacks ---- */

#define PULLBACK "lazuli.pullback"

typedef struct pullback {
    lz_pullback *recorded;
    int result_count, argument_count;
    lz_tensor gradients[];
} pullback;

static void free_pullback(void *object) {
    pullback *p = object;
    if (p->recorded) lz_pullback_destroy(p->recorded);
    PyMem_Free(p);
}

static void destroy_pullback(PyObject *capsule) {
    destroy_when_idle(free_pullback, PyCapsule_GetPointer(capsule, PULLBACK));
}

static PyObject *vjp(const argument *a) {
    pullback *p = PyMem_Calloc(1, sizeof *p + (size_t)ARGUMENT_COUNT * sizeof *p->gradients);
    PyObject *capsule = p ? PyCapsule_New(p, PULLBACK, destroy_pullback) : PyErr_NoMemory();
    if (!capsule) {
        PyMem_Free(p);
        return NULL;
    }
    lz_tensor results[LZ_MAX_RESULTS];
    p->argument_count = ARGUMENT_COUNT;
    p->result_count = lz_vjp(context, FLAT_FUNCTION, TENSORS(1), results, LZ_MAX_RESULTS, &p->recorded);
    return Py_BuildValue("NN", wrap_all(results, p->result_count), capsule);
}

/* Results beyond the cotangents that are given get none. */
static PyObject *pull(const argument *a) {
    pullback *p = PyCapsule_GetPointer(OBJECT(0), PULLBACK);
    if (!p) return NULL;
    lz_tensor cotangents[LZ_MAX_RESULTS];
    for (int i = 0; i < p->result_count; i++) cotangents[i] = i < a[1].tensors.count ? a[1].tensors.values[i] : LZ_NONE;
    if (lz_pull(p->recorded, cotangents, p->gradients) != LZ_OK) return raise_failure();
    return wrap_all(p->gradients, p->argument_count);
}

#define ROWS(OP, QUERY) \
    QUERY(_vmap, FUNCTION, FLAT ", in_dims: ints, out_dims: ints, randomness: error|same|different, chunk_size: int", \
          vmap(a)) \
    QUERY(_scan, FUNCTION, FLAT ", carry_count: int, reverse: bool, length: size", scan(a)) \
    QUERY(_while_loop, FUNCTION, FLAT ", other_function: object", while_loop(a)) \
    QUERY(_cond, FUNCTION, FLAT ", other_function: object, predicate: Tensor", cond(a)) \
    QUERY(_checkpoint, FUNCTION, FLAT, checkpoint(a)) \
    QUERY(_jvp, FUNCTION, FLAT ", tangents: Tensors", jvp(a)) \
    QUERY(_grad, FUNCTION, FLAT ", with_results: bool", grad(a)) \
    QUERY(_jacfwd, FUNCTION, FLAT, jacobians(false, a)) \
    QUERY(_jacrev, FUNCTION, FLAT, jacobians(true, a)) \
    QUERY(_vjp, FUNCTION, FLAT, vjp(a)) \
    QUERY(_pull, FUNCTION, "pullback: object, cotangents: Tensors", pull(a))

DEFINE_TABLE(transform_ops, ROWS);
