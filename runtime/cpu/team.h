/* Threads that stay together for many steps, since OpenMP's fork and join cost as much as a short step.
 *
 * The calling thread leads: it runs what is serial, and hands out the pieces of each parallel task. It waits only for
 * pieces that were begun, so a thread that has lost its core holds up no other. */
#ifndef RUNTIME_CPU_TEAM_H
#define RUNTIME_CPU_TEAM_H

#include <stdatomic.h>

#include "support/memory.h"

/* Memory that the threads will read in equal parts, and fetch while they have nothing else to do. */
typedef struct foresight {
    const char *start;
    int64_t bytes;
} foresight;

/* The pieces of a task that one thread starts with. Idle threads take from the others' shares. */
typedef struct task_share {
    _Alignas(CACHE_LINE) _Atomic int64_t left;
    int64_t end;
    foresight next;
} task_share;

/* It fits one cache line, since each line that a thread must fetch from another core delays its start. */
typedef struct task {
    void (*run_piece)(const struct task *work, int thread, int64_t piece);
    struct cpu_run *run;
    const struct step *step;
    const struct ready_call *calls;
    void *data;
    int64_t pieces;
    int threads; /* that take part, from the first; no more than the pieces */
} task;

typedef struct team team;

/* A team that has not gathered: its size, and room for a share for each thread. */
typedef struct roster {
    int size;
    task_share *shares;
} roster;

/* Calls `lead` on the calling thread, while the others wait for tasks. No library can have threads meanwhile. */
void team_gather(roster members, void (*lead)(team *t, void *user), void *user);

void team_run(team *t, task work, foresight next);

/* The same by a team that gathers only for that. */
void team_run_once(roster members, task work);

/* Each thread starts on the same part from task to task, so that it finds its data in its own cache. */
static inline int64_t share_start(int64_t pieces, int threads, int thread) {
    return pieces * thread / threads;
}

#endif
