/* How the host hears of a context's long work, and stops it. */
#ifndef RUNTIME_WATCH_H
#define RUNTIME_WATCH_H

#include <stdatomic.h>

#include "lazuli/devices.h"
#include "lazuli/host.h"
#include "support/failure.h"

/* Start one as zeros. */
typedef struct watch {
    atomic_bool is_interrupted; /* whoever reports the interruption clears it */
    bool is_long;               /* long work has begun, and not ended */
    lz_watcher watcher;         /* or NULL */
    void *user;
} watch;

/* The host's answer, or `unwatched` if it has no watcher. */
static inline bool watch_tell(const watch *w, lz_work_event event, bool unwatched) {
    return w->watcher ? w->watcher(event, w->user) : unwatched;
}

/* These take NULL, and do nothing the second time. */
static inline void watch_begin(watch *w) {
    if (!w || w->is_long) return;
    w->is_long = true;
    watch_tell(w, LZ_WORK_BEGINS, true);
}

static inline void watch_end(watch *w) {
    if (LIKELY(!w || !w->is_long)) return;
    w->is_long = false;
    watch_tell(w, LZ_WORK_ENDS, true);
}

static inline bool watch_says_stop(const watch *w) {
    return atomic_load_explicit(&w->is_interrupted, memory_order_relaxed) ||
           (w->is_long && !watch_tell(w, LZ_WORK_CONTINUES, true));
}

#endif
