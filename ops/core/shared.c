/* Finishing, as an op ends, the work that cannot wait for a sync point: writes to memory that is shared or lent twice,
 * and reads of shared memory. A read is finished by computing its result, or by a snapshot if that is much smaller. */
#include "ops/core/loans.h"

enum {
    SMALL_BYTES = 4096, /* copying this much costs less than any sync */
    PART_RATIO = 4,     /* a view that is this many times smaller than its loan is copied alone */
    RESULT_RATIO = 2,   /* a snapshot must be this many times smaller than the results that it leaves pending */
};

/* ---- Reads ---- */

/* Whether `n` is a small part of a loan, which is read through views alone. */
static bool is_part_of_loan(lz_context *ctx, const node *n) {
    const node *source = n;
    while (source->op == OP_VIEW || source->op == OP_MERGE) source = source->operands[0];
    if (source == n || !loan_of_node(source)) return false;
    int64_t whole = node_bytes(ctx, source);
    return whole > SMALL_BYTES && node_bytes(ctx, n) < whole / PART_RATIO;
}

static void add_read(walk *reads, node *n, uint32_t traits) {
    if (walk_has(reads, n) || (n->traits & traits) != traits) return;
    n->id = reads->count;
    reads->nodes[reads->count++] = n;
}

static bool start_reads(lz_context *ctx) {
    walk *reads = &ctx->loans.reads;
    walk_start(reads);
    return (RESERVE(reads->nodes, reads->capacity, ctx->nodes.count) &&
            RESERVE(ctx->loans.asked, ctx->loans.asked_capacity, ctx->nodes.count)) ||
           fail_memory(&ctx->failure);
}

/* Adds the nodes with these traits that the listed ones depend on, down to loans and their parts. Returns the size of
 * a snapshot of those. */
static int64_t follow_reads(lz_context *ctx, uint32_t traits) {
    walk *reads = &ctx->loans.reads;
    int64_t bytes = 0;
    for (int i = 0; i < reads->count; i++) {
        const node *n = reads->nodes[i];
        if (loan_of_node(n) || is_part_of_loan(ctx, n))
            bytes += node_bytes(ctx, n);
        else
            for (int k = 0; k < n->arity; k++) add_read(reads, n->operands[k], traits);
    }
    return bytes;
}

/* Computes the first `count` asked storages, and drops a reference to each. */
static bool compute_asked(lz_context *ctx, int count) {
    storage **asked = ctx->loans.asked;
    bool is_done = !count || sync_alone(ctx, asked, count, REASON_SYNC_SHARED);
    while (count) storage_release(ctx, asked[--count]);
    return is_done && !ctx->failure.status;
}

/* A part is copied by computing it. Afterwards the listed nodes depend on no loan. */
static bool snapshot_reads(lz_context *ctx) {
    const walk *reads = &ctx->loans.reads;
    for (int i = 0; i < reads->count; i++)
        if (loan_of_node(reads->nodes[i]) && !loan_snapshot(ctx, loan_of_node(reads->nodes[i]))) return false;
    int count = 0;
    for (int i = 0; i < reads->count && !ctx->failure.status; i++) {
        node *n = reads->nodes[i];
        if (!is_part_of_loan(ctx, n)) continue;
        storage *holder = traced_of(n)->holder;
        if (holder) holder->references++;
        if ((ctx->loans.asked[count] = holder ? holder : storage_create(ctx, n))) count++;
    }
    for (int i = 0; i < reads->count; i++) node_retain(reads->nodes[i]);
    bool is_done = compute_asked(ctx, count);
    for (int i = 0; i < reads->count; i++) {
        if (is_done) reads->nodes[i]->traits &= ~(uint32_t)TRAIT_SHARED;
        node_release(ctx, reads->nodes[i]);
    }
    return is_done;
}

static bool reads_shared_memory(const storage *s) {
    return s->references && s->value && is_pending(s) && s->value->traits & TRAIT_SHARED;
}

/* Lists what the immediate storages read. Returns whether a snapshot serves them better than being computed. */
static bool prefers_snapshot(lz_context *ctx) {
    int64_t result_bytes = 0;
    bool can_compute = !ctx->body_levels; /* a body may never run */
    for (const storage *s = ctx->loans.immediate; s; s = s->next_immediate) {
        if (!reads_shared_memory(s)) continue;
        add_read(&ctx->loans.reads, s->value, TRAIT_SHARED);
        can_compute &= !(s->value->traits & TRAIT_TRANSIENT);
        if (can_compute) result_bytes = smaller(result_bytes + node_bytes(ctx, s->value), INT64_MAX / 2);
    }
    int64_t snapshot_bytes = follow_reads(ctx, TRAIT_SHARED);
    return !can_compute || snapshot_bytes <= larger(SMALL_BYTES, result_bytes / RESULT_RATIO);
}

static bool finish_reads(lz_context *ctx) {
    if (!start_reads(ctx)) return false;
    if (prefers_snapshot(ctx)) return snapshot_reads(ctx);
    int count = 0;
    for (storage *s = ctx->loans.immediate; s; s = s->next_immediate)
        if (reads_shared_memory(s)) (ctx->loans.asked[count++] = s)->references++;
    return compute_asked(ctx, count);
}

/* A pending write would put its node's value in lent memory. */
static bool finish_lent_writes(lz_context *ctx) {
    const walk *reads = &ctx->loans.reads;
    int count = 0;
    for (int i = 0; i < reads->count; i++) {
        storage *s = traced_of(reads->nodes[i])->holder;
        if (s && is_pending(s) && loan_of(s)) (ctx->loans.asked[count++] = s)->references++;
    }
    return compute_asked(ctx, count);
}

static bool list_reads(lz_context *ctx, node *const *values, int count, uint32_t traits) {
    if (!start_reads(ctx)) return false;
    for (int i = 0; i < count; i++)
        if (values[i]) add_read(&ctx->loans.reads, values[i], traits);
    follow_reads(ctx, traits);
    return true;
}

bool snapshot_loans(lz_context *ctx, node *const *values, int count, bool only_shared) {
    if (LIKELY(!ctx->loans.addresses)) return true;
    if (!only_shared && !(list_reads(ctx, values, count, 0) && finish_lent_writes(ctx))) return false;
    return list_reads(ctx, values, count, only_shared ? TRAIT_SHARED : 0) && snapshot_reads(ctx);
}

/* ---- Writes ---- */

static bool has_immediate_write(lz_context *ctx, const storage *s) {
    const loan *l = s->references && s->value && is_pending(s) ? loan_of(s) : NULL;
    return l && (is_shared(l) || loan_overlaps_another(ctx, l));
}

/* Whatever else was built on the written value now reads the memory, so that too gets a snapshot. */
static bool finish_write(lz_context *ctx, storage *s) {
    loan *l = loan_of(s);
    s->references++;
    bool is_done = loan_snapshot_overlapping(ctx, l) && sync_alone(ctx, &s, 1, REASON_SYNC_SHARED);
    nodes_drop_fresh(ctx);
    if (is_done && is_shared(l) && loan_has_readers(l)) is_done = loan_snapshot(ctx, l);
    storage_release(ctx, s);
    return is_done;
}

bool finish_immediate_writes(lz_context *ctx) {
    for (storage *s = ctx->loans.immediate; s; s = s->next_immediate)
        if (has_immediate_write(ctx, s) && !finish_write(ctx, s)) return false;
    return true;
}

/* ---- Both ---- */

/* What could not be finished is taken back, since it would otherwise see or make a later change. */
static void take_back_unfinished(lz_context *ctx, lz_tensor error) {
    for (storage *s = ctx->loans.immediate; s; s = s->next_immediate) {
        if (!has_immediate_write(ctx, s) && !reads_shared_memory(s)) continue;
        while (s->history_count && (loan_of(s) || s->history[s->history_count - 1]->traits & TRAIT_SHARED))
            node_release(ctx, s->history[--s->history_count]);
        if (!storage_roll_back(ctx, s, error)) error_take(ctx, NULL);
    }
}

static void clear_immediate(lz_context *ctx) {
    for (storage *s; (s = ctx->loans.immediate); ctx->loans.immediate = s->next_immediate) s->is_immediate = false;
}

static bool still_has_value(const lz_context *ctx, lz_tensor t) {
    const storage *s = !is_none(t) && t.slot < (uint32_t)ctx->slot_count ? ctx->slots[t.slot]->tensor.storage : NULL;
    return s && s->value;
}

lz_tensor finish_immediate(lz_context *ctx, lz_tensor result) {
    if (!finish_immediate_writes(ctx) || !finish_reads(ctx)) {
        lz_tensor error = error_take(ctx, NULL);
        take_back_unfinished(ctx, error);
        bool was_write = still_has_value(ctx, result); /* a result that could not be made has become the error */
        if (was_write) error_defer(ctx, error);
        result = error;
    }
    clear_immediate(ctx);
    nodes_drop_fresh(ctx);
    return result;
}
