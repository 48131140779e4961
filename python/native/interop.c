/* DLPack's capsules, runs on another library's tensors, and foreign ops. lazuli._interop has the functions that users
 * call. */
#include <dlpack/dlpack.h>

#include "op.h"

/* ---- DLPack ---- */

/* A consumer renames a capsule, and from then on owns what it holds. */
#define VERSIONED "dltensor_versioned"
#define LEGACY "dltensor"

static void delete_versioned(DLManagedTensorVersioned *m) {
    if (m->deleter) m->deleter(m);
}

static void delete_legacy(DLManagedTensor *m) {
    if (m->deleter) m->deleter(m);
}

static void destroy_unconsumed(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED)) delete_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
    if (PyCapsule_IsValid(capsule, LEGACY)) delete_legacy(PyCapsule_GetPointer(capsule, LEGACY));
}

static void delete_legacy_wrapper(DLManagedTensor *wrapper) {
    delete_versioned(wrapper->manager_ctx);
    PyMem_RawFree(wrapper);
}

/* Memory that a consumer shares. It may let go on any thread and at any time, which a Python object allows for. */
typedef struct shared_export {
    DLManagedTensorVersioned managed;
    int64_t shape[LZ_MAX_RANK], strides[LZ_MAX_RANK];
    PyObject *holder; /* a Tensor from lz_share */
} shared_export;

static void end_export(DLManagedTensorVersioned *m) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(((shared_export *)m)->holder);
        PyGILState_Release(state);
    }
    PyMem_RawFree(m);
}

/* Replaces the library's export, which is good only inside a call. */
static DLManagedTensorVersioned *held_by_python(lz_tensor t, DLManagedTensorVersioned *m) {
    shared_export *e = PyMem_RawMalloc(sizeof *e);
    PyObject *holder = e ? wrap(lz_share(t, NULL, NULL)) : PyErr_NoMemory();
    if (holder) {
        *e = (shared_export){*m, .holder = holder};
        size_t bytes = sizeof(int64_t) * (size_t)m->dl_tensor.ndim;
        e->managed.dl_tensor.shape = memcpy(e->shape, m->dl_tensor.shape, bytes);
        e->managed.dl_tensor.strides = memcpy(e->strides, m->dl_tensor.strides, bytes);
        e->managed.deleter = end_export;
    } else {
        PyMem_RawFree(e);
    }
    delete_versioned(m);
    return holder ? &e->managed : NULL;
}

/* Not every consumer heeds the read-only flag, so a copy is never given in place of shared memory. */
static DLManagedTensorVersioned *export_shared(lz_tensor t, bool is_versioned) {
    DLManagedTensorVersioned *m = lz_share_dlpack(t);
    if (!m && lz_error_status(context) == LZ_ERROR_UNSUPPORTED && !lz_is_nested(t))
        PyErr_Format(PyExc_BufferError, "%s; pass copy=True", lz_error(context));
    if (m && (is_versioned || !(m->flags & DLPACK_FLAG_BITMASK_READ_ONLY))) return held_by_python(t, m);
    if (m) {
        delete_versioned(m);
        PyErr_SetString(PyExc_BufferError, "read-only memory is exported only with DLPack 1.0, or with copy=True");
    }
    return NULL;
}

static PyObject *capsule_of(DLManagedTensorVersioned *m, bool is_versioned) {
    if (!m) return raise_failure();
    DLManagedTensor *wrapper = is_versioned ? NULL : PyMem_RawMalloc(sizeof *wrapper);
    if (wrapper) *wrapper = (DLManagedTensor){m->dl_tensor, m, delete_legacy_wrapper};
    PyObject *capsule = is_versioned ? PyCapsule_New(m, VERSIONED, destroy_unconsumed)
                        : wrapper    ? PyCapsule_New(wrapper, LEGACY, destroy_unconsumed)
                                     : PyErr_NoMemory();
    if (capsule) return capsule;
    PyMem_RawFree(wrapper);
    delete_versioned(m);
    return NULL;
}

static PyObject *to_dlpack(const argument *a) {
    lz_ints version = INTS(2), device = INTS(3);
    if (GIVEN(1)) return PyErr_Format(PyExc_ValueError, "the CPU has no streams");
    if (device.count && device.values[0] != kDLCPU)
        return PyErr_Format(PyExc_BufferError, "a tensor is exported only to the CPU");
    if (lz_check(TENSOR(0)) != LZ_OK) return raise_failure();
    bool is_versioned = version.count && version.values[0] >= DLPACK_MAJOR_VERSION;
    bool changes_device = device.count && strcmp(lz_device_of(TENSOR(0)), "cpu") != 0;
    bool copies = OBJECT(4) == Py_True || (changes_device && !GIVEN(4));
    return capsule_of(copies ? lz_to_dlpack(TENSOR(0)) : export_shared(TENSOR(0), is_versioned), is_versioned);
}

/* A producer's deleter can run Python code, so the library gets one that only ends a loan. The loan holds a
 * capsule of our own, which is never consumed and so calls the producer's. */
typedef struct import {
    loan loan;
    DLManagedTensorVersioned managed;
} import;

static void end_import(DLManagedTensorVersioned *m) {
    loan_ended(m->manager_ctx);
}

static lz_tensor import_capsule(PyObject *capsule, bool may_copy) {
    bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (!is_versioned && !PyCapsule_IsValid(capsule, LEGACY)) {
        PyErr_SetString(PyExc_TypeError,
                        "from_dlpack(): expected an array with __dlpack__, or an unused DLPack capsule");
        return LZ_NONE;
    }
    const char *name = is_versioned ? VERSIONED : LEGACY;
    void *given = PyCapsule_GetPointer(capsule, name);
    const DLManagedTensorVersioned *versioned = given;
    bool is_known = is_versioned && versioned->version.major == DLPACK_MAJOR_VERSION;
    import *i = PyMem_RawCalloc(1, sizeof *i);
    PyObject *owner = i ? PyCapsule_New(given, name, destroy_unconsumed) : PyErr_NoMemory();
    if (!owner) {
        PyMem_RawFree(i);
        return LZ_NONE;
    }
    PyCapsule_SetName(capsule, is_versioned ? "used_" VERSIONED : "used_" LEGACY);
    i->loan.buffer.obj = owner;
    if (!is_versioned)
        i->managed =
            (DLManagedTensorVersioned){{DLPACK_MAJOR_VERSION}, .dl_tensor = ((DLManagedTensor *)given)->dl_tensor};
    else if (is_known)
        i->managed = *versioned;
    else
        i->managed.version = versioned->version;
    i->managed.manager_ctx = &i->loan;
    i->managed.deleter = end_import;
    return lz_from_dlpack_with(context, &i->managed,
                               LZ_LOAN_SHARED | (may_copy ? LZ_LOAN_COPY_ON_WRITE : LZ_LOAN_READ_ONLY));
}

/* ---- Running a program on another library's tensors ---- */

/* DLPackExchangeAPI, which headers before 1.2 lack. By it a tensor crosses with no capsule and no Python code. */
typedef struct exchange {
    DLPackVersion version;
    void *previous, *allocate, *take;
    int (*give)(DLManagedTensorVersioned *tensor, void **object);
    int (*describe)(void *object, DLTensor *tensor);
} exchange;

static lz_tensor borrow(const exchange *library, PyObject *o) {
    if (PyLong_Check(o) || PyFloat_Check(o) || PyComplex_Check(o)) return operand(o);
    import *i = PyMem_RawCalloc(1, sizeof *i);
    if (!i) return PyErr_NoMemory(), LZ_NONE;
    i->managed = (DLManagedTensorVersioned){{DLPACK_MAJOR_VERSION}, &i->loan, end_import};
    if (library->describe(o, &i->managed.dl_tensor)) return PyMem_RawFree(i), LZ_NONE;
    i->loan.buffer.obj = Py_NewRef(o);
    return lz_from_dlpack_with(context, &i->managed, LZ_LOAN_SHARED);
}

static PyObject *hand_over(const exchange *library, const lz_tensor *tensors, int count) {
    PyObject *all = count < 0 ? raise_failure() : PyTuple_New(count);
    for (int i = 0; all && i < count; i++) {
        DLManagedTensorVersioned *shared = export_shared(tensors[i], true);
        if (!shared || library->give(shared, (void **)&PyTuple_GET_ITEM(all, i))) Py_SETREF(all, raise_failure());
    }
    return all;
}

/* What the program makes must be beside its arguments, whatever the default device is. */
static int run_on_cpu(lz_program *program, const handles *args, lz_tensor *results) {
    const char *device = lz_device(context);
    bool is_elsewhere = device && strcmp(device, "cpu") != 0;
    if (is_elsewhere) lz_set_device(context, "cpu");
    int count = lz_run(context, program, args->values, args->count, results, LZ_MAX_RESULTS);
    if (is_elsewhere) lz_set_device(context, device);
    return count;
}

/* The results must be new memory, since the arguments are borrowed only for the call. */
static PyObject *run_exchanging(const argument *a) {
    lz_program *program = PyCapsule_GetPointer(OBJECT(0), "program");
    const exchange *library = program ? PyCapsule_GetPointer(OBJECT(2), "dlpack_exchange_api") : NULL;
    if (!library) return NULL;
    if (!PyTuple_Check(OBJECT(1)) || library->version.major != DLPACK_MAJOR_VERSION || !library->describe)
        return PyErr_Format(PyExc_TypeError, "expected a tuple, and the exchange functions of DLPack 1");
    handles args;
    handles_init(&args);
    bool is_ready = true;
    for (Py_ssize_t i = 0; is_ready && i < PyTuple_GET_SIZE(OBJECT(1)); i++) {
        lz_tensor borrowed = borrow(library, PyTuple_GET_ITEM(OBJECT(1), i));
        is_ready = !is_none(borrowed) && handles_push(&args, borrowed);
    }
    lz_generator generator = {GIVEN(3) ? (uint64_t)INT(3) : 0};
    is_ready = is_ready && (!GIVEN(3) || lz_swap_generator(context, &generator) == LZ_OK);
    lz_tensor results[LZ_MAX_RESULTS];
    int count = is_ready ? run_on_cpu(program, &args, results) : -1;
    if (is_ready && GIVEN(3)) lz_swap_generator(context, &generator);
    handles_free(&args);
    return hand_over(library, results, count);
}

/* ---- Foreign ops ---- */

#define FOREIGN "lazuli.foreign"

/* A registration lasts as long as the process, so its rules are never released. */
static lz_function rule(PyObject *function) {
    return function == Py_None ? (lz_function){0} : (lz_function){call_flat, Py_NewRef(function)};
}

static PyObject *register_foreign(const argument *a) {
    lz_foreign description = {STR(0),          STR(1),          (void (*)(void))(uintptr_t)INT(2),
                              BOOL(3),         rule(OBJECT(4)), rule(OBJECT(5)),
                              rule(OBJECT(6)), rule(OBJECT(7))};
    const lz_foreign_op *op = lz_foreign_register(context, &description);
    if (op) return PyCapsule_New((void *)op, FOREIGN, NULL);
    for (int i = 4; i < 8; i++)
        if (GIVEN(i)) Py_DECREF(OBJECT(i));
    return raise_failure();
}

static PyObject *call_foreign(const argument *a) {
    const lz_foreign_op *op = PyCapsule_GetPointer(OBJECT(0), FOREIGN);
    handles args;
    handles_init(&args);
    bool is_ready = op && handles_push_operands(&args, OBJECT(1));
    lz_tensor results[LZ_MAX_FOREIGN_RESULTS];
    int count =
        is_ready ? lz_foreign_call_several(context, op, args.values, args.count, results, LZ_MAX_FOREIGN_RESULTS) : -1;
    handles_free(&args);
    return count == 1 ? wrap(results[0]) : wrap_all(results, count);
}

#define ROWS(OP, QUERY) \
    QUERY(__dlpack__, METHOD, \
          "input: Tensor, *, stream: object = None, max_version: ints = None, dl_device: ints = None, copy: object = " \
          "None", \
          to_dlpack(a)) \
    QUERY(__dlpack_device__, METHOD, "input: Tensor", Py_BuildValue("ii", kDLCPU, 0)) \
    OP(_from_capsule, FUNCTION, "capsule: object, may_copy: bool", import_capsule(OBJECT(0), BOOL(1))) \
    QUERY(_program_exchange, FUNCTION, "program: object, args: object, library: object, seed: int = None", \
          run_exchanging(a)) \
    QUERY(_register_foreign, FUNCTION, \
          "name: str, signature: str, address: int, thread_safe: bool, partials: object, jvp: object, vjp: object, " \
          "vmap: object", \
          register_foreign(a)) \
    QUERY(_call_foreign, FUNCTION, "op: object, args: object", call_foreign(a))

DEFINE_TABLE(interop_ops, ROWS);
