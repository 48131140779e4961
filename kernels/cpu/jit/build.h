/* Gets machine code for a batch of kernels. All allocation happens while it is prepared, on the asking thread. */
#ifndef KERNELS_CPU_JIT_BUILD_H
#define KERNELS_CPU_JIT_BUILD_H

#include "kernels/cache/cache.h"
#include "kernels/cpu/jit/compiler.h"
#include "kernels/cpu/jit/table.h"

enum { MAX_UNITS = 16 };

/* One run of the compiler. */
typedef struct unit {
    kernel_entry **kernels;
    const char **keys;
    int count;
    text source;
    module *code;
    compilation *run;
} unit;

typedef struct build {
    struct build *next; /* in the queue */
    failure failure;
    arena memory;
    compiler cc;
    disk_cache cache;
    unit units[MAX_UNITS];
    int unit_count;
    int kernel_count;
    kernel_entry *kernels[];
} build;

/* Installs what the disk cache has, and deals the rest out to at most `most_units`. Returns how many that is. */
int prepare_build(build *b, int most_units);

/* Runs the compilers side by side, and installs and caches their code. */
void run_build(build *b, const atomic_bool *cancel);

/* Leaves the kernels' references and claims to the caller. */
void free_build(build *b);

#endif
