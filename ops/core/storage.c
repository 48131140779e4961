/* Storages: who holds which node, and which of them the next sync must compute. */
#include "ops/core/loans.h"

static void make_immediate(lz_context *ctx, storage *s) {
    if (s->is_immediate) return;
    s->is_immediate = true;
    s->next_immediate = ctx->loans.immediate;
    ctx->loans.immediate = s;
}

static void hold(lz_context *ctx, storage *s, node *value) {
    traced_of(value)->references++;
    traced_of(value)->holder = s;
    s->value = value;
    s->set_in = ctx->epoch;
    if (UNLIKELY(value->traits & TRAIT_SHARED) && value->op != OP_INPUT) make_immediate(ctx, s);
}

static void let_go(lz_context *ctx, node *value) {
    if (!value) return;
    traced_of(value)->holder = NULL;
    node_release(ctx, value);
}

static void forget_history(lz_context *ctx, storage *s) {
    while (s->history_count) node_release(ctx, s->history[--s->history_count]);
}

static void unlink_sync_root(storage *s) {
    s->previous->next = s->next;
    s->next->previous = s->previous;
    s->is_sync_root = false;
}

storage *storage_create(lz_context *ctx, node *value) {
    if (!value) return NULL;
    storage *s = ctx->unused_storages;
    if (LIKELY(s)) {
        ctx->unused_storages = s->next;
    } else if (!(s = memory_zeroed(sizeof *s))) {
        fail_memory(&ctx->failure);
        return NULL;
    }
    s->references = 1;
    s->made_in = ctx->epoch;
    s->is_number = s->was_computed = false;
    s->memory = NULL;
    hold(ctx, s, value);
    if (value->op == OP_INPUT && traced_of(value)->buffer) node_retain(s->memory = value);
    return s;
}

void count_pending_bytes(lz_context *ctx, const node *input) {
    ctx->pending_bytes += (int64_t)traced_of(input)->buffer->memory.bytes;
    if (ctx->pending_bytes > BYTE_BUDGET) ctx->flush_at = -1;
}

void storage_release(lz_context *ctx, storage *s) {
    if (--s->references) return;
    if (s->is_sync_root) unlink_sync_root(s);
    forget_history(ctx, s);
    let_go(ctx, s->value);
    if (s->memory) {
        if (traced_of(s->memory)->references > 1) count_pending_bytes(ctx, s->memory);
        node_release(ctx, s->memory);
    }
    s->next = ctx->unused_storages;
    ctx->unused_storages = s;
}

void storages_free(lz_context *ctx) {
    while (ctx->sync_roots.next != &ctx->sync_roots) storage_release(ctx, ctx->sync_roots.next);
    for (storage *s; (s = ctx->unused_storages);) {
        ctx->unused_storages = s->next;
        memory_free(s->history);
        memory_free(s);
    }
}

/* A write to lent memory must land even if every handle goes, so the list then holds a reference. */
void storage_update_sync_root(lz_context *ctx, storage *s) {
    bool is_sync_root = s->value && is_pending(s) && (s->memory || (s->kept_handles && !s->is_number));
    if (is_sync_root == s->is_sync_root) return;
    if (is_sync_root) {
        s->is_sync_root = true;
        s->next = &ctx->sync_roots;
        s->previous = ctx->sync_roots.previous;
        s->previous->next = ctx->sync_roots.previous = s;
        s->references += is_lent(s);
    } else {
        unlink_sync_root(s);
        if (is_lent(s)) storage_release(ctx, s);
    }
}

node *storage_claim(lz_context *ctx, node *value, int device_id) {
    if (!value) return NULL;
    const traced *t = traced_of(value);
    bool needs_device = !value->device && device_id;
    if (UNLIKELY(t->holder || value->op == OP_INPUT || (needs_device && t->references > 1)))
        value = node_copy(ctx, value);
    if (value && needs_device) value->device = (uint8_t)device_id;
    return value;
}

void storage_set_value(lz_context *ctx, storage *s, node *value) {
    node *old = s->value;
    hold(ctx, s, value);
    let_go(ctx, old);
    storage_update_sync_root(ctx, s);
}

static bool admit_write_to_loan(lz_context *ctx, storage *s, const node *value) {
    if (value && value->traits & TRAIT_TRANSIENT)
        return fail(&ctx->failure, LZ_ERROR_ARGUMENT,
                    "a value of a transform cannot be written to lent or shared memory");
    make_immediate(ctx, s);
    return loan_make_writable(ctx, s);
}

bool storage_write(lz_context *ctx, storage *s, node *value) {
    if (value == s->value) return true;
    if (UNLIKELY(loan_of(s)) && !admit_write_to_loan(ctx, s, value)) return false;
    if (!(value = storage_claim(ctx, value, s->value->device))) return false;
    if (UNLIKELY(value->traits & (TRAIT_FALLIBLE | TRAIT_SHARED)) && s->value != s->memory && !ctx->tracing.trace) {
        if (!RESERVE(s->history, s->history_capacity, s->history_count + 1)) return fail_memory(&ctx->failure);
        node_retain(s->history[s->history_count++] = s->value);
    }
    if (UNLIKELY(ctx->watches & WATCH_ACCESSES) && !accesses_note_write(ctx, s, value)) return false;
    storage_set_value(ctx, s, value);
    if (UNLIKELY(ctx->innermost_call)) aliases_note_write(ctx, s);
    return true;
}

void storage_move_memory(lz_context *ctx, storage *s, node *input) {
    node *old = s->memory;
    node_retain(s->memory = input);
    if (s->value == old) storage_set_value(ctx, s, input);
    node_release(ctx, old);
}

void storage_materialize(lz_context *ctx, storage *s) {
    forget_history(ctx, s);
    node_release(ctx, s->memory);
    node_retain(s->memory = s->value);
    s->was_computed = false;
    storage_update_sync_root(ctx, s);
}

bool storage_roll_back(lz_context *ctx, storage *s, lz_tensor error) {
    while (s->history_count && traced_of(s->history[s->history_count - 1])->is_poisoned)
        node_release(ctx, s->history[--s->history_count]);
    node *good = s->memory;
    if (s->history_count && !(good = storage_claim(ctx, s->history[s->history_count - 1], s->value->device)))
        return false;
    if (good) {
        storage_set_value(ctx, s, good);
        return true;
    }
    let_go(ctx, s->value);
    s->value = NULL;
    s->error = error;
    storage_update_sync_root(ctx, s);
    return true;
}

node *storage_value(const tensor *t) {
    return t->storage->value;
}
