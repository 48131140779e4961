/* Long work, threads and forks. docs/host.md has the rules. */
#ifndef LAZULI_HOST_H
#define LAZULI_HOST_H

#include "types.h"

/* How many threads the context's work may use, from 1 to 1,024. 0 restores the default, which is OpenMP's count within
 * the process's CPU quota. Other contexts, and the host's own OpenMP regions, are left alone. */
LZ_API lz_status lz_set_num_threads(lz_context *ctx, int count);
LZ_API int lz_get_num_threads(lz_context *ctx);

/* Stops the sync or run under way between two steps, or else the next one, with LZ_ERROR_INTERRUPTED and nothing lost.
 * Any thread or signal handler may call it. lz_clear_interrupt withdraws it, and says whether it was still waiting. */
LZ_API void lz_interrupt(lz_context *ctx);
LZ_API bool lz_clear_interrupt(lz_context *ctx);

typedef enum lz_work_event {
    LZ_WORK_BEGINS,    /* planning, compiling or a run that may take a millisecond or more */
    LZ_WORK_CONTINUES, /* between its steps: return false to stop it */
    LZ_WORK_ENDS,
    LZ_WORK_STOPPED, /* it was stopped, and the context can be used: return true to start the work again */
} lz_work_event;

/* Runs on the thread that syncs. It may use the context only for LZ_WORK_STOPPED. */
typedef bool (*lz_watcher)(lz_work_event event, void *user);
LZ_API void lz_set_watcher(lz_context *ctx, lz_watcher watcher, void *user);

/* For threads that take turns with one context: says whose calls follow, so that each hears of its own failures. */
LZ_API void lz_set_caller(lz_context *ctx, uint32_t caller);

/* In the child of a fork: takes the context from a thread that was in a traced function, between two calls. */
LZ_API void lz_reclaim(lz_context *ctx);

#endif
