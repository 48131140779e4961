/* Stopping a run inside a loop or a branch. Those come before any write to the run's inputs, and their bodies write
 * only memory of the run's own. So they can stop anywhere, with nothing to undo. */
#ifndef RUNTIME_PULSE_H
#define RUNTIME_PULSE_H

#include "runtime/watch.h"

#define WORK_BETWEEN_BEATS 1e7 /* a fraction of a millisecond */

/* All the bodies of a run share one, so that many short loops add up. Start it as {watch}. */
typedef struct pulse {
    watch *watch; /* or NULL */
    double work;  /* since the watch was last asked */
} pulse;

static inline bool pulse_allows(pulse *p, double work, failure *f) {
    if (LIKELY((p->work += work) < WORK_BETWEEN_BEATS) || !p->watch) return true;
    p->work = 0;
    watch_begin(p->watch);
    return !watch_says_stop(p->watch) || fail(f, LZ_ERROR_INTERRUPTED, "the work was interrupted");
}

#endif
