/* A nest that is ready to run on the CPU: by the interpreter at once, and as machine code once that
 * has been built. Kernels are shared by structure across the process, and all of this is thread-safe. */
#ifndef KERNELS_CPU_LOOP_KERNEL_H
#define KERNELS_CPU_LOOP_KERNEL_H

#include <stdatomic.h>

#include "kernels/cpu/interpreter.h"
#include "support/failure.h"
#include "support/reasons.h"
#include "support/text.h"

typedef void (*native_nest)(char *const *pointers, const int64_t *parameters, const math_routines *math);

/* The head of a larger private struct. */
typedef struct loop_kernel {
    _Atomic(native_nest) native; /* NULL until built */
    const math_routines *math;
    bytecode *code;
} loop_kernel;

/* The kernel for `n`, which it copies, with a reference for the caller; or NULL on a failure. */
loop_kernel *loop_kernel_acquire(const nest *n, failure *f);
void loop_kernel_release(loop_kernel *k);

/* Asks for machine code for those kernels that lack it, from the disk cache or else the compiler.
 * With `waits` it returns when they have it, or reports why they cannot. Without, it returns at once,
 * and a failure only leaves them interpreted. Counts `compiles`. */
bool loop_kernels_compile(loop_kernel *const *kernels, int count, bool waits, counters *counts, failure *f);

/* Takes what the disk cache has for them, and compiles nothing. */
void loop_kernels_fetch(loop_kernel *const *kernels, int count);

/* Whether any of them stays interpreted because its build failed. If so, an empty `cause` gets the latest failure. */
bool loop_kernels_have_failed(loop_kernel *const *kernels, int count, failure *cause);

/* Waits for the builds of these kernels that are under way, for about this long at most. */
void loop_kernels_await(loop_kernel *const *kernels, int count, int milliseconds);

static inline void loop_kernel_run(const loop_kernel *k, bool may_be_native, char *const *pointers,
                                   const int64_t *parameters, void *scratch) {
    native_nest native = may_be_native ? atomic_load_explicit(&k->native, memory_order_acquire) : NULL;
    if (native)
        native(pointers, parameters, k->math);
    else
        bytecode_run(k->code, pointers, parameters, scratch);
}

/* A translation unit for these nests, as the compiler would get it. */
void nests_print_c(text *out, const nest *const *nests, int count);

#endif
