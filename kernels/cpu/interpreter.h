/* Runs a nest with no compiler, a strip of its vector loop at a time. */
#ifndef KERNELS_CPU_INTERPRETER_H
#define KERNELS_CPU_INTERPRETER_H

#include "kernels/loop/nest.h"

/* Immutable, so many threads may run it. It keeps no pointer to its nest. Free it with memory_free. */
typedef struct bytecode bytecode;

/* Returns NULL when memory has run out. */
bytecode *bytecode_create(const nest *n);

/* A run needs this much scratch, aligned to a cache line, and allocates nothing. */
size_t bytecode_scratch_bytes(const bytecode *code);
void bytecode_run(const bytecode *code, char *const *pointers, const int64_t *parameters, void *scratch);

/* The called math functions, on arrays, which generated code shares so that the bits agree. Entry
 * [f][0] works on floats and [f][1] on doubles. `y` is ignored by a function of one argument. */
typedef void (*math_routine)(void *result, const void *x, const void *y, int count);
typedef math_routine math_routines[MATH_COUNT][2];
const math_routines *machine_math_routines(void);

#endif
