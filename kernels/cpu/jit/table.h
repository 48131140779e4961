/* The process's kernels, and the loaded code that they share. */
#ifndef KERNELS_CPU_JIT_TABLE_H
#define KERNELS_CPU_JIT_TABLE_H

#include <pthread.h>

#include "kernels/cpu/loop_kernel.h"

enum { MAX_IDLE_KERNELS = 256 };

typedef struct module {
    void *handle;
    int references;
} module;

/* All but `head`, `n` and `function` belong to the lock, though `has_failed` may be read without it. */
typedef struct kernel_entry {
    loop_kernel head;
    nest n;
    const char *function; /* the source of a sequence, which has no nest; or NULL */
    uint64_t hash;
    int references;
    unsigned claim;         /* the generation of the process in which a build has taken it on, or 0 */
    atomic_bool has_failed; /* only a request that waits tries again */
    module *code;
    struct kernel_entry *next_in_bucket, *older_idle, *newer_idle;
} kernel_entry;

/* Guards the table and the queue of builds. Nothing slow happens under it. */
extern pthread_mutex_t kernel_lock;

/* Incremented in the child of a fork, where the parent's threads and their builds do not exist. */
extern unsigned process_generation;

/* Gives the kernel function `index` of the module, unless it has one. Returns false if there is no such function. */
bool install_code(kernel_entry *k, module *m, int index);
void release_module(module *m);

#endif
