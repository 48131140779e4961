/* Tapes: the Python side of a compiled call, as lazuli/_compile/tape.py records it. */
#ifndef PYTHON_TAPE_H
#define PYTHON_TAPE_H

#include "binding.h"

/* The state that a call's two tapes share. The first reads and guards, and the second follows the program's run. */
typedef struct machine {
    /* The call's arguments, which are borrowed, and then what the steps gave. Before them is room for constants. */
    PyObject **registers;
    Py_ssize_t argument_count, count, capacity, room;
    handles inputs;           /* the program's arguments */
    const lz_tensor *results; /* and its results */
    PyObject *returned;
    PyObject *first[256];
} machine;

typedef enum tape_outcome { TAPE_FAILED = -1, TAPE_MISSED, TAPE_DONE } tape_outcome;

/* What a read gives where there is nothing. */
extern PyObject *absent;

bool machine_start(machine *m, PyObject *const *args, Py_ssize_t count);
void machine_free(machine *m);

/* `tape` is a tuple of its words and its constants. It misses if a guard does not hold. */
tape_outcome run_tape(machine *m, PyObject *tape);

/* Reads that a tape makes, and that the tracer must make in the same way. None runs an override in Python. */
PyObject *read_field(PyObject *object, PyObject *name);
PyObject *look_up_in_type(PyObject *type, PyObject *name);

#endif
