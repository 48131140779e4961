/* Memory that the caller can reach: what it has lent, and what lz_share has handed out.
 *
 * An ordinary loan is read and written at sync points. Shared memory may change between any two calls, so no pending
 * work refers to it once an op has ended: its input node has TRAIT_SHARED, by which shared.c finds that work. Two loans
 * of one range stay separate storages, and agree because a write to either is made at once.
 *
 * A snapshot is a private copy that pending readers keep, while the storage goes on with the caller's memory.
 */
#ifndef OPS_CORE_LOANS_H
#define OPS_CORE_LOANS_H

#include "ops/core/context.h"

typedef struct loan {
    interval addresses;
    node *input;      /* the node that has its buffer now */
    storage *storage; /* good if its memory is `input` */
    int flags;        /* of lz_loan_flags */
    int share_count;  /* handles from lz_share */
    int snapshot;     /* its place among the context's; good if they agree */
} loan;

static inline loan *loan_of(const storage *s) {
    return s->memory ? buffer_of(s)->loan : NULL;
}

static inline loan *loan_of_node(const node *n) {
    return n->op == OP_INPUT && traced_of(n)->buffer ? traced_of(n)->buffer->loan : NULL;
}

static inline bool is_shared(const loan *l) {
    return l->flags & LZ_LOAN_SHARED || l->share_count;
}

/* Follows the loan's buffer to another input node. */
static inline void loan_attach(loan *l, node *input) {
    l->input = input;
    input->traits = is_shared(l) ? TRAIT_SHARED : 0;
}

/* Forgets the loan of a buffer that is going, or is the context's alone again. */
void loan_forget(lz_context *ctx, buffer *b);

/* Undoes what lz_share did for this handle. */
void loan_unshare(lz_context *ctx, slot *s);

bool loan_overlaps_another(lz_context *ctx, const loan *l);
bool loan_has_readers(const loan *l);

/* Before a write: refuses read-only memory, or moves the storage to a copy if it is to be copied on write. */
bool loan_make_writable(lz_context *ctx, storage *s);

/* Give a snapshot to the loan's pending readers, or to those of the loans that overlap it. These end the life of fresh
 * nodes, and of a loan that only its readers held. */
bool loan_snapshot(lz_context *ctx, loan *l);
bool loan_snapshot_overlapping(lz_context *ctx, const loan *l);

/* Lets go of the snapshots that were kept for reuse. */
void loans_drop_snapshots(lz_context *ctx);
void loans_free(lz_context *ctx);

#endif
