/* The module's one context: which thread has it, and how its failures become exceptions. */
#include "op.h"

#include <pthread.h>
#include <semaphore.h>

lz_context *context;

/* The GIL guards all of these. */
static pthread_t owner;
static int depth, waiters;
static sem_t turn;
static loan *ended_loans;

static void close_context(void) {
    lz_context_destroy(context);
    context = NULL;
}

bool open_context(void) {
    context = lz_context_create();
    if (!context) {
        PyErr_NoMemory();
        return false;
    }
    sem_init(&turn, 0, 0);
    Py_AtExit(close_context);
    return true;
}

void claim_context(void) {
    pthread_t self = pthread_self();
    while (depth && !pthread_equal(owner, self)) {
        waiters++;
        PyThreadState *state = PyEval_SaveThread();
        sem_wait(&turn);
        PyEval_RestoreThread(state);
    }
    owner = self;
    depth++;
    if (labels_lines) label_current_line();
}

void yield_context(void) {
    if (--depth) return;
    for (; waiters; waiters--) sem_post(&turn);
    settle_loans();
}

bool is_inside_call(void) {
    return depth > 1;
}

void loan_ended(void *ended) {
    loan *l = ended;
    l->next = ended_loans;
    ended_loans = l;
}

void settle_loans(void) {
    while (ended_loans) {
        loan *l = ended_loans;
        ended_loans = l->next;
        PyBuffer_Release(&l->buffer);
        PyMem_RawFree(l);
    }
}

static PyObject *exception_for(lz_status status) {
    switch (status) {
    case LZ_ERROR_INDEX: return PyExc_IndexError;
    case LZ_ERROR_MEMORY: return PyExc_MemoryError;
    case LZ_ERROR_FILE: return PyExc_OSError;
    case LZ_ERROR_FORMAT: return PyExc_ValueError;
    default: return PyExc_RuntimeError;
    }
}

PyObject *raise_failure(void) {
    if (!PyErr_Occurred()) PyErr_Format(exception_for(lz_error_status(context)), "%s", lz_error(context));
    /* A failed write has now been reported, so the next sync must not report it again. */
    lz_check_writes(context);
    return NULL;
}

PyObject *none_or_failure(lz_status status) {
    return status == LZ_OK ? Py_NewRef(Py_None) : raise_failure();
}

PyObject *text_or_failure(const char *text) {
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace") : raise_failure();
}

PyObject *call_package(const char *module, const char *function, PyObject *arguments) {
    PyObject *imported = arguments ? PyImport_ImportModule(module) : NULL;
    PyObject *callable = imported ? PyObject_GetAttrString(imported, function) : NULL;
    PyObject *result = callable ? PyObject_Call(callable, arguments, NULL) : NULL;
    Py_XDECREF(callable);
    Py_XDECREF(imported);
    Py_XDECREF(arguments);
    return result;
}
