/* Ops as rows of a table. Most rows follow from a header's `Python:` comment, by python/declarations.py; the tables
 * here are for spellings that differ from C's. A row gives a name, the forms that it takes, a signature and one C
 * expression.
 *
 * A signature reads like Python's: "input: Tensor, dim: int = 0, *, dtype: dtype = None". The expression finds
 * parameter i by the macro for its type, such as TENSOR(0) or INT(1). An OP's expression gives a handle, and
 * a QUERY's gives a Python object, whose type the signature may end with for the stubs: " -> int".
 */
#ifndef PYTHON_OP_H
#define PYTHON_OP_H

#include "binding.h"

#define MAX_PARAMETERS 14

/* ---- Arguments ---- */

typedef enum kind {
    KIND_TENSOR,         /* a Tensor or a number; None is LZ_NONE */
    KIND_TENSORS,        /* "Tensors": a sequence of Tensors. "Tensors..." also takes them one by one */
    KIND_INT,            /* None is LZ_UNSET */
    KIND_INTS,           /* "ints": an int or a sequence; None is empty. "ints..." also takes them one by one */
    KIND_SIZE,           /* an int, or a Tensor that a trace may leave free: see lz_as_size */
    KIND_SIZES,          /* to "size" what "ints" is to "int" */
    KIND_INTS_OR_FLAG,   /* the same, or a bool that gives none */
    KIND_INTS_OR_WORD,   /* the same, or a str that gives none */
    KIND_SIZES_OR_NONES, /* sizes, among which None is LZ_UNSET */
    KIND_POSITION,       /* an int, or a Tensor that is not to be read */
    KIND_FLOAT,          /* None is NaN */
    KIND_BOOL,
    KIND_DTYPE,  /* None is LZ_INFER */
    KIND_STR,    /* None is NULL */
    KIND_DEVICE, /* a name; an OP's result goes there */
    KIND_CHOICE, /* "a|b|c": one of these words, as its index; None is -1 */
    KIND_OBJECT,
} kind;

typedef struct tensor_list {
    const lz_tensor *values;
    int count;
} tensor_list;

typedef struct argument {
    PyObject *object;
    union {
        lz_tensor tensor;
        tensor_list tensors;
        lz_ints ints;
        int64_t integer;
        double real;
        const char *text;
    };
} argument;

#define TENSOR(i) (a[i].tensor)
#define TENSORS(i) a[i].tensors.values, a[i].tensors.count

/* For an OP that refuses its arguments. */
static inline lz_tensor raising(PyObject *exception, const char *message) {
    PyErr_SetString(exception, message);
    return LZ_NONE;
}

/* The library cannot report on an empty list, which has no context. */
#define IF_ANY_TENSORS(i, result) \
    (a[i].tensors.count ? (result) : (PyErr_SetString(PyExc_RuntimeError, "the list of tensors is empty"), LZ_NONE))
#define INT(i) (a[i].integer)
#define INTS(i) (a[i].ints)
#define FLOAT(i) (a[i].real)
#define BOOL(i) (a[i].integer != 0)
#define DTYPE(i) ((lz_dtype)a[i].integer)
#define STR(i) (a[i].text)
#define CHOICE(i) ((int)a[i].integer)
#define OBJECT(i) (a[i].object)
#define GIVEN(i) (a[i].object != Py_None)

#define MEMORY_FORMAT(fallback) \
    "memory_format: preserve_format|contiguous_format|channels_last|channels_last_3d = " fallback

typedef struct parameter {
    PyObject *name, *type;
    kind kind;
    bool is_variadic;
    argument fallback; /* its object is NULL if the parameter is required */
} parameter;

typedef struct signature {
    const char *name;
    int count, positional_count;
    int device; /* the parameter of that kind, or -1 */
    parameter parameters[MAX_PARAMETERS];
} signature;

/* One call's arguments, and the memory of its lists. */
typedef struct call {
    argument arguments[MAX_PARAMETERS];
    PyObject *out, *generator; /* or NULL */
    int spill_count;
    void *spills[MAX_PARAMETERS];
    size_t used;
    int64_t space[64];
} call;

bool parse_signature(const char *name, const char *text, signature *parsed);

/* Fills `c` from a vectorcall. It is to be released whether or not this succeeds. */
bool bind_arguments(const signature *s, bool takes_out, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                    call *c);
void release_call(call *c);

/* ---- Rows ---- */

enum {
    FUNCTION = 1,    /* lazuli.name(...), with `out=` if it is an OP */
    METHOD = 2,      /* Tensor.name(...) */
    IN_PLACE = 4,    /* Tensor.name_(...), which assigns the result to its first argument */
    PROPERTY = 8,    /* Tensor.name */
    FUNCTIONAL = 16, /* as FUNCTION, in lazuli.nn.functional */
    LINALG = 32,
    FFT = 64,
    SPECIAL = 128,
    BOTH = FUNCTION | METHOD,
    ALL_FORMS = BOTH | IN_PLACE,
};

typedef struct op_row {
    const char *name;
    int forms;
    const char *signature;
    lz_tensor (*record)(const argument *a);
    PyObject *(*answer)(const argument *a);
} op_row;

#define OP_BODY(name, forms, signature, ...) \
    static lz_tensor row_##name(const argument *a __attribute__((unused))) { \
        return __VA_ARGS__; \
    }
#define QUERY_BODY(name, forms, signature, ...) \
    static PyObject *row_##name(const argument *a __attribute__((unused))) { \
        return __VA_ARGS__; \
    }
#define OP_ROW(name, forms, signature, ...) {#name, forms, signature, .record = row_##name},
#define QUERY_ROW(name, forms, signature, ...) {#name, forms, signature, .answer = row_##name},

/* Turns ROWS(OP, QUERY) into an array that ends in an empty row. */
#define DEFINE_TABLE(table, ROWS) \
    ROWS(OP_BODY, QUERY_BODY) \
    const op_row table[] = {ROWS(OP_ROW, QUERY_ROW){NULL}}

extern const op_row archive_ops[], compile_ops[], context_ops[], data_in_ops[], data_out_ops[], declared_ops[],
    factory_ops[], file_ops[], inspection_ops[], interop_ops[], layer_ops[], linalg_ops[], matrix_ops[], image_ops[],
    nested_ops[], pointwise_ops[], product_ops[], property_ops[], quantization_ops[], rank_ops[], reduction_ops[],
    spelling_ops[], statistic_ops[], transform_ops[], tree_ops[], view_ops[], write_ops[];

/* Whether the thread that has the context had it already, because the library has called back into Python. */
bool is_inside_call(void);

/* Writes `result` to the argument `out=`, and returns that. */
PyObject *wrap_as_out(lz_tensor result, PyObject *out);

/* Adds each row's forms to the module and to Tensor. */
bool add_ops(PyObject *module, const op_row *rows);

/* ---- results.c: ops that give several tensors ---- */

/* The named tuple for one of the headers' structs of tensors. */
typedef struct named_result {
    PyStructSequence_Desc description;
    PyTypeObject *type;
} named_result;

extern named_result result_lz_pair, result_lz_bins, result_singular, result_triangular_solution,
    result_lz_normalized, *const named_results[];

bool add_named_results(PyObject *module);
PyObject *wrap_named(const named_result *result, const lz_tensor *fields);
PyObject *wrap_pair(lz_pair pair);

/* A tuple of what `split` gives, however many parts that is. */
typedef int64_t (*splitter)(const argument *a, lz_tensor *parts, int64_t capacity);
PyObject *parts_of(splitter split, const argument *a);

#endif
