/* A plan for any sizes is slower than one for given sizes. This decides when sizes have come back often enough to
 * repay their own. It counts work and not time, so that a program's results are the same on every run. */
#ifndef RUNTIME_RECURRENCE_H
#define RUNTIME_RECURRENCE_H

#include "runtime/device.h"
#include "runtime/pattern.h"

/* The runs of general plans on one set of sizes. Many threads may count them. Start one as {0}. */
typedef struct recurrence {
    _Atomic int64_t runs, wanted_runs;
} recurrence;

void count_general_run(recurrence *r, const plan *general, const run_arguments *a);

/* Whether those runs have done about as much work as making and compiling another plan takes. */
static inline bool sizes_have_settled(const recurrence *r) {
    return r->wanted_runs && r->runs >= r->wanted_runs;
}

/* The sizes that general plans have lately run on. There are few places, so that of sizes that wander over a wide
 * range, such as a sequence's length, none is counted for long. Start one as {0}. */
enum { RECENT_SIZES = 16 };

typedef struct recent_sizes {
    struct recent_size {
        uint64_t hash, last_used;
        recurrence recurrence;
    } sizes[RECENT_SIZES];
    uint64_t clock;
} recent_sizes;

/* That of the sizes in `key`, which has just matched the pattern. */
recurrence *recurrence_of(recent_sizes *recent, const pattern *p, const plan_key *key);

#endif
