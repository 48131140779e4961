/* A sequence: a few small nests that are called in order, again and again, as the body of a loop calls them.
 *
 * As one generated function it needs no calls, and what passes from nest to nest or from one turn to the next can stay
 * in registers. Each nest's arithmetic is as it is alone, so the bits are the same. A sequence has no interpreter:
 * until its machine code has come, the nests are called one by one. */
#ifndef KERNELS_CPU_SEQUENCE_H
#define KERNELS_CPU_SEQUENCE_H

#include "kernels/cpu/loop_kernel.h"
#include "kernels/cpu/machine.h"

typedef struct sequence_memory {
    int64_t own_bytes; /* if not 0, the function works on a local variable of this size instead */
    bool is_carried;   /* that starts as a copy of the memory, and is copied back in the end */
    bool moves;        /* after each turn */
} sequence_memory;

typedef struct sequence_pointer {
    int memory;
    int64_t offset; /* in bytes */
} sequence_pointer;

/* A call of a nest. Without one it is a check, that parameters[0] int64 at its pointer are in [0, parameters[1]). */
typedef struct sequence_call {
    const nest *nest;
    const sequence_pointer *pointers;
    const int64_t *parameters;
    int pointer_count, parameter_count;
} sequence_call;

enum { NO_CONDITION = -1 };

typedef struct sequence {
    const sequence_memory *memories;
    const sequence_call *calls;
    int memory_count, call_count;
    int condition; /* the memory whose first byte keeps it going, or NO_CONDITION */
} sequence;

/* As emit_function. The function's pointers are the memories and then an int64, and its parameters are the bytes by
 * which each memory moves. That int64 gives the most turns to take, and gets how many were left. It stops early at a
 * false condition, and in a turn whose check fails. */
void emit_sequence(text *out, const sequence *s, const cpu_machine *machine);

/* As loop_kernel_acquire, but the kernel may be run only once it is native. */
loop_kernel *sequence_kernel_acquire(const sequence *s, failure *f);

#endif
