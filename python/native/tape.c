/* Runs tapes. A tape's words are its count of registers and then its steps. A step is its code, its count of operands
 * and those operands. An operand names a register, or if it is negative a constant, or is a plain integer where the
 * list below says so. */
#include "tape.h"

typedef enum step {
    /* These fill the next register. */
    CALL,       /* function, arguments... */
    ITEM,       /* dict, key */
    AT,         /* tuple or list, integer: an item, after SIZED */
    FIELD,      /* object, name: the attribute that object.__getattribute__ finds */
    ATTRIBUTES, /* object: its __dict__ */
    LOOKUP,     /* type, name: what the type or a base defines */
    CLOSURE,    /* function, integer: a cell, after CODE */
    CONTENTS,   /* cell */
    TUPLE,      /* items... */
    RESULT,     /* integer: that result of the program */
    /* These are guards. */
    IS,       /* object, object */
    SAME,     /* object, constant: equal in type and in every bit */
    TYPE,     /* object, type */
    SIZED,    /* tuple or list, type, integer */
    CODE,     /* function, code, globals */
    TENSOR,   /* object, tensor, integer: that tensor, at that version */
    DISTINCT, /* registers..., then constants..., which are distinct among themselves */
    /* These end a tape. */
    INPUTS, /* tensors and numbers... */
    RETURN, /* object */
} step;

PyObject *absent;

__attribute__((noinline)) static bool grow(machine *m, Py_ssize_t room, Py_ssize_t capacity) {
    PyObject **memory = PyMem_New(PyObject *, (size_t)(room + capacity));
    if (!memory) return PyErr_NoMemory();
    memcpy(memory + room, m->registers, (size_t)m->count * sizeof(PyObject *));
    if (m->registers - m->room != m->first) PyMem_Free(m->registers - m->room);
    m->registers = memory + room;
    m->room = room;
    m->capacity = capacity;
    return true;
}

static inline bool reserve(machine *m, Py_ssize_t room, Py_ssize_t capacity) {
    return (room <= m->room && capacity <= m->capacity) ||
           grow(m, Py_MAX(room, m->room), Py_MAX(capacity, m->capacity));
}

bool machine_start(machine *m, PyObject *const *args, Py_ssize_t count) {
    m->room = m->capacity = COUNT_OF(m->first) / 2;
    m->registers = m->first + m->room;
    m->argument_count = m->count = 0;
    m->returned = NULL;
    handles_init(&m->inputs);
    if (!reserve(m, 0, count)) return false;
    for (Py_ssize_t i = 0; i < count; i++) m->registers[i] = args[i];
    m->argument_count = m->count = count;
    return true;
}

void machine_free(machine *m) {
    for (PyObject **r = m->registers + m->argument_count, **end = m->registers + m->count; r < end; r++) Py_DECREF(*r);
    if (m->registers - m->room != m->first) PyMem_Free(m->registers - m->room);
    handles_free(&m->inputs);
}

/* ---- Reads ---- */

static PyObject *or_absent(PyObject *borrowed) {
    return Py_NewRef(borrowed ? borrowed : absent);
}

PyObject *read_field(PyObject *object, PyObject *name) {
    PyObject *found = PyObject_GenericGetAttr(object, name);
    if (found || !PyErr_ExceptionMatches(PyExc_AttributeError)) return found;
    PyErr_Clear();
    return Py_NewRef(absent);
}

PyObject *look_up_in_type(PyObject *type, PyObject *name) {
    return or_absent(_PyType_Lookup((PyTypeObject *)type, name));
}

static PyObject *read_entry(PyObject *dict, PyObject *key) {
    PyObject *found = PyDict_GetItemWithError(dict, key);
    return found || !PyErr_Occurred() ? or_absent(found) : NULL;
}

/* A list can have shrunk since it was measured, if a step in between ran Python code and let another thread in. */
static inline PyObject *read_position(PyObject *sequence, Py_ssize_t index) {
    return or_absent(index < Py_SIZE(sequence) ? PySequence_Fast_ITEMS(sequence)[index] : NULL);
}

/* ---- Guards ---- */

static bool have_same_bytes(PyObject *a, PyObject *b) {
    Py_buffer x, y;
    if (PyObject_GetBuffer(a, &x, PyBUF_SIMPLE)) return false;
    bool is_same = !PyObject_GetBuffer(b, &y, PyBUF_SIMPLE);
    if (is_same) {
        is_same = x.len == y.len && !memcmp(x.buf, y.buf, (size_t)x.len);
        PyBuffer_Release(&y);
    }
    PyBuffer_Release(&x);
    return is_same;
}

static bool have_same_bits(double a, double b) {
    uint64_t x, y;
    memcpy(&x, &a, sizeof x);
    memcpy(&y, &b, sizeof y);
    return x == y;
}

/* 0.0 is not -0.0, and NaN is itself. */
static bool are_same(PyObject *a, PyObject *b) {
    if (Py_TYPE(a) != Py_TYPE(b)) return false;
    if (PyFloat_Check(a)) return have_same_bits(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
    if (PyComplex_Check(a))
        return have_same_bits(PyComplex_RealAsDouble(a), PyComplex_RealAsDouble(b)) &&
               have_same_bits(PyComplex_ImagAsDouble(a), PyComplex_ImagAsDouble(b));
    return PyObject_CheckBuffer(a) ? have_same_bytes(a, b) : PyObject_RichCompareBool(a, b, Py_EQ) > 0;
}

typedef struct operands {
    PyObject *const *registers;
    const int32_t *words;
} operands;

static inline PyObject *at(operands o, int i) {
    return o.registers[o.words[i]];
}

static inline int count_of(operands o) {
    return o.words[-1];
}

__attribute__((noinline)) static bool many_are_distinct(operands o) {
    size_t mask = 63;
    while (mask < 4 * (size_t)count_of(o)) mask = 2 * mask + 1;
    PyObject **table = (PyObject **)PyMem_Calloc(mask + 1, sizeof(PyObject *));
    bool holds = table;
    for (int i = 0; holds && i < count_of(o); i++) {
        size_t slot = (size_t)((uintptr_t)at(o, i) * UINT64_C(0x9E3779B97F4A7C15) >> 32) & mask;
        while (table[slot] && table[slot] != at(o, i)) slot = (slot + 1) & mask;
        holds = !table[slot];
        table[slot] = at(o, i);
    }
    PyMem_Free((void *)table);
    return holds;
}

static bool are_distinct(operands o) {
    if (count_of(o) > 8 && o.words[3] >= 0) return many_are_distinct(o);
    for (int i = 0; i < count_of(o) && o.words[i] >= 0; i++)
        for (int k = i + 1; k < count_of(o); k++)
            if (at(o, k) == o.registers[o.words[i]]) return false;
    return true;
}

static bool has_code(PyObject *o, PyObject *code, PyObject *globals) {
    return PyFunction_Check(o) && PyFunction_GET_CODE(o) == code && PyFunction_GET_GLOBALS(o) == globals;
}

/* ---- The other steps ---- */

static PyObject *make_tuple(operands o, int first) {
    PyObject *tuple = PyTuple_New(count_of(o) - first);
    for (int i = first; tuple && i < count_of(o); i++) PyTuple_SET_ITEM(tuple, i - first, Py_NewRef(at(o, i)));
    return tuple;
}

__attribute__((noinline)) static PyObject *make_call(operands o) {
    PyObject *few[4];
    if (count_of(o) > 1 + (int)COUNT_OF(few)) {
        PyObject *many = make_tuple(o, 1);
        if (many) Py_SETREF(many, PyObject_Call(at(o, 0), many, NULL));
        return many;
    }
    for (int i = 1; i < count_of(o); i++) few[i - 1] = at(o, i);
    return PyObject_Vectorcall(at(o, 0), few, (size_t)count_of(o) - 1, NULL);
}

static bool push_inputs(machine *m, operands o) {
    for (int i = 0; i < count_of(o); i++) {
        PyObject *input = at(o, i);
        lz_tensor t = is_tensor(input) ? handle_of(input) : operand(input);
        if (is_none(t) || !handles_push(&m->inputs, t)) return false;
    }
    return true;
}

static tape_outcome stop(machine *m, PyObject **next) {
    m->count = next - m->registers;
    return PyErr_Occurred() ? TAPE_FAILED : TAPE_MISSED;
}

#define GIVE(value) \
    if (!(*next = (value))) return stop(m, next); \
    next++; \
    break
#define REQUIRE(condition) \
    if (!(condition)) return stop(m, next); \
    break

tape_outcome run_tape(machine *m, PyObject *tape) {
    PyObject *constants = PyTuple_GET_ITEM(tape, 1);
    const int32_t *words = (const void *)PyBytes_AS_STRING(PyTuple_GET_ITEM(tape, 0));
    if (!reserve(m, Py_SIZE(constants), words[0])) return TAPE_FAILED;
    memcpy(m->registers - Py_SIZE(constants), &PyTuple_GET_ITEM(constants, 0),
           (size_t)Py_SIZE(constants) * sizeof(PyObject *));
    PyObject **next = m->registers + m->count;
    operands o = {m->registers, words + 3};
    for (;; o.words += count_of(o) + 2) {
        switch ((step)o.words[-2]) {
        case CALL: GIVE(make_call(o));
        case ITEM: GIVE(read_entry(at(o, 0), at(o, 1)));
        case AT: GIVE(read_position(at(o, 0), o.words[1]));
        case FIELD: GIVE(read_field(at(o, 0), at(o, 1)));
        case ATTRIBUTES: GIVE(PyObject_GenericGetDict(at(o, 0), NULL));
        case LOOKUP: GIVE(look_up_in_type(at(o, 0), at(o, 1)));
        case CLOSURE: GIVE(read_position(PyFunction_GET_CLOSURE(at(o, 0)), o.words[1]));
        case CONTENTS: GIVE(or_absent(PyCell_GET(at(o, 0))));
        case TUPLE: GIVE(make_tuple(o, 0));
        case RESULT: GIVE(wrap(m->results[o.words[0]]));
        case IS: REQUIRE(at(o, 0) == at(o, 1));
        case SAME: REQUIRE(at(o, 0) == at(o, 1) || are_same(at(o, 0), at(o, 1)));
        case TYPE: REQUIRE((PyObject *)Py_TYPE(at(o, 0)) == at(o, 1));
        case SIZED: REQUIRE((PyObject *)Py_TYPE(at(o, 0)) == at(o, 1) && Py_SIZE(at(o, 0)) == o.words[2]);
        case CODE: REQUIRE(has_code(at(o, 0), at(o, 1), at(o, 2)));
        case TENSOR: REQUIRE(at(o, 0) == at(o, 1) && ((tensor_object *)at(o, 0))->version == o.words[2]);
        case DISTINCT: REQUIRE(are_distinct(o));
        case INPUTS: m->count = next - m->registers; return push_inputs(m, o) ? TAPE_DONE : TAPE_FAILED;
        case RETURN:
            m->count = next - m->registers;
            m->returned = Py_NewRef(at(o, 0));
            return TAPE_DONE;
        }
    }
}
