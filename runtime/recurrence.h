/* A plan for any sizes is slower than one for given sizes. This decides when sizes have come back often enough to
 * repay their own. It counts work and not time, so that a program's results are the same on every run. */
#ifndef RUNTIME_RECURRENCE_H
#define RUNTIME_RECURRENCE_H

#include "lowering/plan.h"
#include "runtime/pattern.h"

/* How many runs of `general` on `g` take about as long as making and compiling another plan. */
int64_t runs_repaying_a_plan(const plan *general, const graph *g);

/* The sizes that general plans have lately run on. There are few places, so that of sizes that wander over a wide
 * range, such as a sequence's length, none is counted for long. Start one as {0}. */
enum { RECENT_SIZES = 16 };

typedef struct recent_sizes {
    struct size_count {
        uint64_t hash, last_used;
        int64_t runs, wanted_runs;
    } counts[RECENT_SIZES];
    uint64_t clock;
} recent_sizes;

/* Counts a run of `general` on `g`, whose key has just matched its pattern. Returns whether to plan again instead. */
bool sizes_have_settled(recent_sizes *recent, const plan *general, const pattern *p, const plan_key *key,
                        const graph *g);

#endif
