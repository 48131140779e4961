/* What a sync does after a run has failed: it finds the work that is to blame, and goes on without it. */
#include "ops/core/recovery.h"

/* After each fault it runs what is left. */
static bool run_past_faults(lz_context *ctx, sync_request *q, int device_id) {
    for (;;) {
        node *culprit = NULL;
        if (sync_attempt(ctx, q, device_id, &culprit)) return true;
        bool goes_on = culprit && !q->is_atomic && contain_fault(ctx, q, culprit);
        node_release(ctx, culprit);
        if (!goes_on) return false;
    }
}

/* Such a failure names no node, but a smaller graph may escape it. */
static bool lacks_room(const lz_context *ctx) {
    lz_status status = ctx->failure.status;
    return status == LZ_ERROR_MEMORY || status == LZ_ERROR_LIMIT || status == LZ_ERROR_UNSUPPORTED;
}

/* Walks these storages without disturbing the held failure. The caller starts the walk afresh when it is done. */
static bool walk_quietly(lz_context *ctx, storage *const *storages, int count) {
    failure held = ctx->failure;
    bool is_done = true;
    for (int i = 0; is_done && i < count; i++)
        is_done = !storages[i]->value || walk_from(ctx, &ctx->sync.walk, storages[i]->value);
    ctx->failure = held;
    return is_done;
}

static void note_lack_reported(lz_context *ctx, const sync_request *q) {
    walk *w = &ctx->sync.walk;
    walk_quietly(ctx, q->asked, q->count);
    for (int i = 0; i < w->count; i++) traced_of(w->nodes[i])->standing |= LACK_REPORTED;
    walk_start(w);
}

static bool reads_a_loan(lz_context *ctx, storage *s) {
    bool is_known = walk_quietly(ctx, &s, 1);
    if (is_known) mark_readers_of_loans(ctx);
    walk_start(&ctx->sync.walk);
    return is_lent(s) || !is_known || traced_of(s->value)->is_poisoned;
}

/* For a sync root that nobody asked for by name, and that did not fit even alone. */
static bool leave_behind(lz_context *ctx, sync_request *q, storage *s) {
    node *value = s->value;
    traced *t = traced_of(value);
    bool can_wait = !reads_a_loan(ctx, s);
    if (can_wait) t->standing |= SET_ASIDE | TOO_LARGE;
    if ((q->asks_for_own || is_lent(s)) && is_own(ctx, value) && !(t->standing & LACK_REPORTED)) {
        t->standing |= LACK_REPORTED;
        lz_tensor error = error_take(ctx, value->label);
        if (is_none(q->first_error)) q->first_error = error;
        return true;
    }
    if (can_wait) {
        ctx->failure.status = LZ_OK;
        return true;
    }
    node_retain(value);
    bool is_contained = contain_fault(ctx, &(sync_request){0}, value);
    node_release(ctx, value);
    return is_contained;
}

static bool run_alone(lz_context *ctx, sync_request *q, storage *s, int device_id) {
    while (s->is_sync_root) {
        node *culprit = NULL;
        sync_request alone = {&s, 1, q->why, .is_narrow = true};
        bool is_done = sync_attempt(ctx, &alone, device_id, &culprit);
        q->has_work |= alone.has_work;
        if (is_done) break;
        if (!culprit) return lacks_room(ctx) && leave_behind(ctx, q, s);
        bool is_contained = contain_fault(ctx, q, culprit);
        node_release(ctx, culprit);
        if (!is_contained) return false;
        if (s->value && traced_of(s->value)->is_poisoned) break;
    }
    return true;
}

static bool is_retried(const lz_context *ctx, const sync_request *q, const storage *s) {
    return q->asks_for_own && traced_of(s->value)->standing & TOO_LARGE && is_own(ctx, s->value);
}

/* Those that the request retries and, with `takes_all`, those that it takes along. */
static bool run_one_by_one(lz_context *ctx, sync_request *q, int device_id, bool takes_all) {
    storage **list = NULL;
    int count = 0, capacity = 0;
    bool is_done = true;
    for (storage *s = ctx->sync_roots.next; is_done && s != &ctx->sync_roots; s = s->next) {
        if (s->value->traits & TRAIT_TRANSIENT || device_of(ctx, s->value) != device_id ||
            !(is_retried(ctx, q, s) || (takes_all && takes_along(ctx, q, s))))
            continue;
        is_done = RESERVE(list, capacity, count + 1) || fail_memory(&ctx->failure);
        if (is_done) (list[count++] = s)->references++;
    }
    for (int i = 0; i < count; i++) {
        is_done = is_done && run_alone(ctx, q, list[i], device_id);
        storage_release(ctx, list[i]);
    }
    memory_free(list);
    return is_done;
}

static bool sync_device(lz_context *ctx, sync_request *q, int device_id) {
    bool takes_roots = !q->is_narrow && !ctx->tracing.trace;
    if (LIKELY(run_past_faults(ctx, q, device_id)))
        return !takes_roots || !q->asks_for_own || run_one_by_one(ctx, q, device_id, false);
    if (!takes_roots || !lacks_room(ctx)) return false;
    ctx->failure.status = LZ_OK;
    q->is_narrow = true;
    bool has_asked = run_past_faults(ctx, q, device_id);
    q->is_narrow = false;
    if (!has_asked && lacks_room(ctx)) note_lack_reported(ctx, q);
    return has_asked && run_one_by_one(ctx, q, device_id, true);
}

/* Or the next read of anything at all would start the interrupted work again. */
static void set_aside_roots(lz_context *ctx) {
    bool is_known = true;
    for (storage *s = ctx->sync_roots.next; is_known && s != &ctx->sync_roots; s = s->next)
        is_known = walk_quietly(ctx, &s, 1);
    if (is_known) mark_readers_of_loans(ctx);
    walk_start(&ctx->sync.walk);
    for (const storage *s = ctx->sync_roots.next; is_known && s != &ctx->sync_roots; s = s->next)
        if (!is_lent(s) && !traced_of(s->value)->is_poisoned) traced_of(s->value)->standing |= SET_ASIDE;
}

/* A program resumes by itself, once it has let go of its lock. An op that only passed the budget does not wait. */
static bool may_resume(const sync_request *q) {
    return q->why != REASON_SYNC_PROGRAM && q->why != REASON_SYNC_BUDGET && q->why != REASON_SYNC_EAGER;
}

bool sync_devices(lz_context *ctx, sync_request *q) {
    for (int device_id = HOST; device_id <= ctx->device_count;) {
        if (LIKELY(sync_device(ctx, q, device_id))) {
            device_id++;
        } else if (ctx->failure.status != LZ_ERROR_INTERRUPTED) {
            return false;
        } else if (may_resume(q) && interruption_passes(ctx)) {
            device_id = HOST;
        } else {
            set_aside_roots(ctx);
            return false;
        }
    }
    return true;
}
