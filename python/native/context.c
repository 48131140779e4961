/* The module's one context, and how its failures become exceptions. */
#include "turns.h"

lz_context *context;

static PyObject *zero_division, *bad_matrix;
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
    Py_AtExit(close_context);
    /* PyTorch raises a RuntimeError, and Python's own numbers a ZeroDivisionError. */
    PyObject *bases = PyTuple_Pack(2, PyExc_ZeroDivisionError, PyExc_RuntimeError);
    zero_division = bases ? PyErr_NewException("lazuli.IntegerDivisionError", bases, NULL) : NULL;
    Py_XDECREF(bases);
    bad_matrix = zero_division ? PyErr_NewException("lazuli.linalg.LinAlgError", PyExc_RuntimeError, NULL) : NULL;
    return bad_matrix && watch_long_work();
}

bool add_exceptions(PyObject *module) {
    return !PyModule_AddObjectRef(module, "IntegerDivisionError", zero_division) &&
           !PyModule_AddObjectRef(module, "LinAlgError", bad_matrix);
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
    case LZ_ERROR_DIVISION: return zero_division;
    case LZ_ERROR_MATRIX: return bad_matrix;
    case LZ_ERROR_INTERRUPTED: return PyExc_KeyboardInterrupt;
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
