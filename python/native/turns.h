/* Threads: turns.c passes the context between them, and long_work.c gives up the GIL. */
#ifndef PYTHON_TURNS_H
#define PYTHON_TURNS_H

#include "op.h"

/* Whether this thread is inside a call. */
bool has_context(void);

/* In the child of a fork: takes the context from a thread that is gone. */
void turns_start_child(void);

extern bool is_working;      /* the library is in the middle of long work, so nothing may touch the context */
extern bool has_worked_long; /* since end_long_call */

/* Makes this the context's watcher. */
bool watch_long_work(void);
void end_long_call(void);

/* Whether a fork or the exit is waiting, so that no thread may start work without the GIL. */
bool keeps_gil(void);

/* For destructors, which run on any thread and must not wait: now, or when the work under way has ended. */
void release_tensor(lz_tensor t);
void destroy_when_idle(void (*destroy)(void *object), void *object);

#endif
