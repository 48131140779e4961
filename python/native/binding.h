/* What the parts of the Python extension share.
 *
 * All tensors live in one context. Every use of it lies between `enter` and `leave`, which give one thread the
 * context and a scope; a Python Tensor is a kept handle, so it outlives that scope.
 */
#ifndef PYTHON_BINDING_H
#define PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "lazuli.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* ---- context.c and turns.c ---- */

extern lz_context *context;

bool open_context(void);
bool add_exceptions(PyObject *module);

/* Waits until no other thread is inside a call. One can be, because callbacks run Python code and long work
 * gives up the GIL. */
void claim_context(void);
void yield_context(void);

static inline lz_scope enter(void) {
    claim_context();
    return lz_scope_begin(context);
}

static inline void leave(lz_scope scope) {
    lz_scope_end(scope);
    yield_context();
}

/* Raises the context's latest failure, unless Python code has raised already. Returns NULL. */
PyObject *raise_failure(void);
PyObject *none_or_failure(lz_status status);
PyObject *text_or_failure(const char *text);

/* A buffer that the library uses in place. Releasing one can run Python code, so `loan_ended` only queues it
 * for `settle_loans`, which runs outside the library. */
typedef struct loan {
    Py_buffer buffer;
    struct loan *next;
} loan;

void loan_ended(void *ended);
void settle_loans(void);

/* Calls a function of the package's Python half. It consumes `arguments`, a tuple or NULL. */
PyObject *call_package(const char *module, const char *function, PyObject *arguments);

/* ---- dtype.c ---- */

typedef struct dtype_object {
    PyObject ob_base;
    lz_dtype dtype;
} dtype_object;

extern PyTypeObject dtype_type;

bool add_dtypes(PyObject *module);
PyObject *wrap_dtype(lz_dtype dtype);

static inline bool is_complex(lz_dtype dtype) {
    return dtype == LZ_COMPLEX64 || dtype == LZ_COMPLEX128;
}

static inline bool is_floating(lz_dtype dtype) {
    return dtype == LZ_FLOAT16 || dtype == LZ_BFLOAT16 || dtype == LZ_FLOAT32 || dtype == LZ_FLOAT64;
}

static inline bool is_integer(lz_dtype dtype) {
    return dtype != LZ_INFER && dtype != LZ_BOOL && !is_floating(dtype) && !is_complex(dtype);
}

static inline lz_tensor cast_if_asked(lz_tensor t, lz_dtype dtype) {
    return dtype == LZ_INFER ? t : lz_to(t, dtype);
}

/* ---- tensor.c ---- */

typedef struct tensor_object {
    PyObject ob_base;
    lz_tensor handle;
    int32_t version; /* changes when an op gives it another shape in place */
} tensor_object;

extern PyTypeObject tensor_type;

static inline bool is_tensor(PyObject *o) {
    return Py_IS_TYPE(o, &tensor_type);
}

static inline lz_tensor handle_of(PyObject *o) {
    return ((tensor_object *)o)->handle;
}

static inline bool is_none(lz_tensor t) {
    return !t.context;
}

/* A new Tensor, or the error that `t` stands for. LZ_NONE means that an exception is set already. */
PyObject *wrap(lz_tensor t);

/* The same, but `known` itself if it is a Tensor with that handle. */
PyObject *wrap_or_reuse(lz_tensor t, PyObject *known);

PyObject *wrap_all(const lz_tensor *tensors, int64_t count); /* a tuple */

/* ---- operators.c and indexing.c ---- */

extern PyNumberMethods tensor_operators;
PyObject *compare_tensors(PyObject *a, PyObject *b, int comparison);
PyObject *get_item(PyObject *self, PyObject *key);
int set_item(PyObject *self, PyObject *key, PyObject *value);

/* ---- data_in.c and data_out.c ---- */

/* Whether `o` is a Python or NumPy scalar. */
bool is_number(PyObject *o);

/* The handle of a Tensor or a new one for a number. Otherwise LZ_NONE, with an exception set. */
lz_tensor operand(PyObject *o);

/* A copy of a Tensor, an array, a number or nested sequences of them. */
lz_tensor tensor_from(PyObject *data, lz_dtype dtype);

PyObject *read_item(lz_tensor t);

/* Whether its elements can be read in row-major order. If not, it raises. */
bool is_readable(lz_tensor t);

/* ---- arrays.c ---- */

/* Whether `o` is another library's array or scalar: it has a buffer, DLPack or one of NumPy's protocols. */
bool is_array(PyObject *o);

/* A row-major copy on the default device. */
lz_tensor copy_array(PyObject *o);

/* A tensor on the array's memory. With `may_copy`, it is a copy where it must be, and read-only memory is copied on
 * a write. */
lz_tensor share_array(PyObject *o, bool may_copy);

/* ---- tree.c: nested tuples, lists and dicts ---- */

/* A list of handles that starts on the stack. */
typedef struct handles {
    lz_tensor *values;
    int count, capacity;
    lz_tensor first[32];
} handles;

void handles_init(handles *list);
bool handles_push(handles *list, lz_tensor t);
bool handles_push_operands(handles *list, PyObject *tuple); /* of Tensors and numbers */
void handles_free(handles *list);

/* ---- compile.c and transforms.c ---- */

extern PyTypeObject compiled_type;

/* How many calls of vmap are running their functions. */
extern int open_vmaps;

/* Hands a callback's results, a sequence of Tensors, to the library. Returns their count, or -1. */
int give_results(PyObject *tensors, int capacity, lz_tensor *results);

/* An lz_callback for a Python function from tensors to a list of them. */
int call_flat(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *function);

/* ---- inspection.c ---- */

/* While this is set, each call labels its nodes with the Python line that made it. */
extern bool labels_lines;
void label_current_line(void);

/* The descriptor slot of a callable that can serve as a method. */
PyObject *bind_as_method(PyObject *self, PyObject *instance, PyObject *type);

#endif
