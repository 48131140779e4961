/* How a sync keeps a failure to the work that caused it.
 *
 * A sync computes what it is asked for and also the other sync roots. It fails only for the first. Other work
 * that fails is *set aside*: it stays pending, and later syncs leave it out until one is asked for it. That one meets
 * the same failure, and reports it.
 *
 * Work on lent memory cannot wait like that, since the lender is free to change the memory after a sync.
 */
#ifndef OPS_CORE_RECOVERY_H
#define OPS_CORE_RECOVERY_H

#include "ops/core/context.h"

/* The flags in a traced node's `standing`. They count only while a storage holds the node. */
enum {
    SET_ASIDE = 1,
    TOO_LARGE = 2,    /* it did not fit when it was computed alone, so it joins no other work */
    LACK_REPORTED = 4 /* a sync has reported that it did not fit */
};

typedef struct sync_request {
    storage *const *asked;
    int count;
    reason why;
    bool asks_for_own; /* it also asks for all the sync roots that the current caller made */
    bool is_narrow;    /* it leaves out the sync roots, unless the asked work depends on them */
    bool is_atomic;    /* it ends at the first failure, and takes no write back */

    bool has_work;
    lz_tensor first_error; /* of those that it has got past */
} sync_request;

static inline bool is_own(const lz_context *ctx, const node *n) {
    return traced_of(n)->caller == ctx->caller;
}

/* Whether a request that is not narrow takes a sync root along. */
static inline bool takes_along(const lz_context *ctx, const sync_request *q, const storage *s) {
    int standing = traced_of(s->value)->standing;
    return LIKELY(!(standing & SET_ASIDE)) || (q->asks_for_own && !(standing & TOO_LARGE) && is_own(ctx, s->value));
}

/* ---- sync.c ---- */

/* One run on one device. If a node of the graph is to blame for a failure, `culprit` gets a reference to it. */
bool sync_attempt(lz_context *ctx, sync_request *q, int device_id, node **culprit);

/* ---- recovery.c ---- */

/* Runs all that can run on each device. What it is asked for and cannot compute is the held failure or `first_error`.
 */
bool sync_devices(lz_context *ctx, sync_request *q);

/* ---- faults.c. A *fault* is a failure of one node: a bad index, a zero divisor or a foreign op's status. ---- */

/* A node of the sync's walk that is known to fail, or NULL. Its failure becomes the held one. */
node *known_culprit(lz_context *ctx);

/* Takes the held failure. All that depends on `culprit` is set aside or, if the request wants some of it, becomes an
 * error or goes back to its last good value. */
bool contain_fault(lz_context *ctx, sync_request *q, node *culprit);

/* Sets `is_poisoned` on those nodes of the sync's walk that depend on lent memory, and clears it on the rest. */
void mark_readers_of_loans(lz_context *ctx);

/* Forgets the faults on which nothing depends any more, or all of them. */
void faults_prune(lz_context *ctx, bool drops_all);

#endif
