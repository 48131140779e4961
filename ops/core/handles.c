/* Handles and scopes. A slot lives while a scope owns it or it is kept; its generation then moves on. */
#include "ops/core/loans.h"

static slot *live_slot(lz_tensor t) {
    if (!t.context || t.slot >= (uint32_t)t.context->slot_count) return NULL;
    slot *s = t.context->slots[t.slot];
    return s->generation == t.generation ? s : NULL;
}

static void own(lz_context *ctx, slot *s) {
    s->is_in_scope = true;
    s->next = ctx->scoped_handles;
    ctx->scoped_handles = s;
}

__attribute__((noinline)) static slot *add_slot(lz_context *ctx) {
    slot *s = RESERVE(ctx->slots, ctx->slot_capacity, ctx->slot_count + 1) ? memory_zeroed(sizeof *s) : NULL;
    if (!s) return NULL;
    s->index = (uint32_t)ctx->slot_count;
    s->generation = 1;
    s->tensor.context = ctx;
    return ctx->slots[ctx->slot_count++] = s;
}

slot *slot_create(lz_context *ctx, storage *from, lz_dtype dtype) {
    if (!from) return NULL;
    slot *s = ctx->unused_slots;
    if (LIKELY(s)) {
        ctx->unused_slots = s->next;
    } else if (!(s = add_slot(ctx))) {
        storage_release(ctx, from);
        fail_memory(&ctx->failure);
        return NULL;
    }
    own(ctx, s);
    s->made_in = ctx->epoch;
    tensor *t = &s->tensor;
    t->storage = from;
    t->dtype = dtype;
    t->is_number = t->is_nested = t->is_conjugated = t->is_negated = false;
    t->detached_levels = 0;
    return s;
}

static void slot_destroy(lz_context *ctx, slot *s) {
    if (UNLIKELY(s->shared)) loan_unshare(ctx, s);
    storage_release(ctx, s->tensor.storage);
    s->tensor.storage = NULL;
    if (UNLIKELY(!++s->generation)) return; /* retired, so that no old handle can come back to life */
    s->next = ctx->unused_slots;
    ctx->unused_slots = s;
}

static void count_kept(lz_context *ctx, storage *s, int change) {
    s->kept_handles += (uint32_t)change;
    storage_update_sync_root(ctx, s);
}

void slot_set_storage(slot *s, storage *to) {
    lz_context *ctx = s->tensor.context;
    storage *from = s->tensor.storage;
    to->references++;
    s->tensor.storage = to;
    if (s->keeps) {
        count_kept(ctx, to, 1);
        count_kept(ctx, from, -1);
    }
    storage_release(ctx, from);
}

void handles_free(lz_context *ctx) {
    for (int i = 0; i < ctx->slot_count; i++) {
        if (ctx->slots[i]->shared) loan_unshare(ctx, ctx->slots[i]);
        if (ctx->slots[i]->tensor.storage) storage_release(ctx, ctx->slots[i]->tensor.storage);
        memory_free(ctx->slots[i]);
    }
    memory_free(ctx->slots);
    memory_free(ctx->scopes);
    ctx->slot_count = 0;
}

bool traits_are_in_reach(const lz_context *ctx, uint32_t traits, uint64_t epoch) {
    uint32_t levels = traits & TRAIT_LEVELS;
    int innermost = levels ? 31 - __builtin_clz(levels) : -1;
    if (innermost >= ctx->level_count || (levels && epoch < ctx->level_epochs[innermost]))
        return fail(ctx->builder.failure, LZ_ERROR_ARGUMENT,
                    "a tensor has escaped from the function of a transform, a loop or a branch; return it instead");
    if (traits & TRAIT_PLACEHOLDER && (!ctx->tracing.trace || epoch < ctx->tracing.epoch))
        return fail(ctx->builder.failure, LZ_ERROR_ARGUMENT,
                    "a tensor has escaped from the function of a compiled program; return it instead");
    return true;
}

static bool is_in_reach(const lz_context *ctx, const storage *s) {
    return traits_are_in_reach(ctx, s->value->traits, s->set_in);
}

static tensor *watched(lz_context *ctx, tensor *t) {
    if (t && ctx->watches & WATCH_ALIASES && !aliases_prepare_use(ctx, t->storage)) return NULL;
    return t && ctx->watches & WATCH_ACCESSES && !accesses_note_use(ctx, t->storage) ? NULL : t;
}

__attribute__((noinline)) static tensor *unusual_argument(lz_tensor t, slot *s) {
    lz_context *ctx = t.context;
    if (!ctx) return NULL;
    if (t.slot > FIRST_ERROR_SLOT && t.slot <= FIRST_ERROR_SLOT + LZ_ERROR_MATRIX)
        error_propagate(ctx, t);
    else if (!s || !s->tensor.storage)
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "a handle is stale: its scope has ended, or it was released");
    else if (!s->tensor.storage->value)
        error_propagate(ctx, s->tensor.storage->error);
    else if (is_in_reach(ctx, s->tensor.storage))
        return watched(ctx, s->made_in < ctx->tracing.epoch ? trace_capture(ctx, s) : &s->tensor);
    return NULL;
}

tensor *op_argument(lz_tensor t) {
    slot *s = live_slot(t);
    const node *value = s && s->tensor.storage ? s->tensor.storage->value : NULL;
    if (LIKELY(value && !(value->traits & TRAIT_TRANSIENT) && s->made_in >= t.context->tracing.epoch &&
               !t.context->watches))
        return &s->tensor;
    return unusual_argument(t, s);
}

tensor *op_argument_in(lz_context *ctx, lz_tensor t) {
    if (LIKELY(t.context == ctx)) return op_argument(t);
    if (ctx)
        fail(&ctx->failure, LZ_ERROR_ARGUMENT,
             is_none(t) ? "a tensor that is required is LZ_NONE" : "the tensors belong to different contexts");
    return NULL;
}

/* Without memory for the scope, its handles go to the enclosing one. */
lz_scope lz_scope_begin(lz_context *ctx) {
    if (!ctx || !RESERVE(ctx->scopes, ctx->scope_capacity, ctx->scope_count + 1)) return (lz_scope){ctx, 0};
    ctx->scopes[ctx->scope_count++] = (open_scope){++ctx->scope_serial, ctx->scoped_handles};
    return (lz_scope){ctx, ctx->scope_serial};
}

void scopes_unwind(lz_context *ctx, int scope_count, const slot *outer_handles) {
    ctx->scope_count = scope_count;
    for (slot *s; (s = ctx->scoped_handles) != outer_handles;) {
        ctx->scoped_handles = s->next;
        s->is_in_scope = false;
        if (!s->keeps) slot_destroy(ctx, s);
    }
}

/* A traced function cannot end a scope from outside it. */
static void end_scope(lz_context *ctx, uint64_t serial) {
    int at = ctx->scope_count - 1;
    while (at >= 0 && ctx->scopes[at].serial > serial) at--;
    if (at >= ctx->tracing.first_scope && ctx->scopes[at].serial == serial)
        scopes_unwind(ctx, at, ctx->scopes[at].outer_handles);
}

void lz_scope_end(lz_scope scope) {
    if (!scope.context) return;
    end_scope(scope.context, scope.serial);
    tidy_if_needed(scope.context);
}

lz_tensor lz_scope_return(lz_scope scope, lz_tensor result) {
    lz_context *ctx = scope.context;
    if (!ctx) return result;
    slot *s = result.context == ctx ? live_slot(result) : NULL;
    if (s) s->keeps++;
    end_scope(ctx, scope.serial);
    if (s) s->keeps--;
    if (s && !s->is_in_scope) own(ctx, s);
    return result;
}

lz_tensor lz_keep(lz_tensor t) {
    slot *s = live_slot(t);
    if (UNLIKELY(!s || !s->tensor.storage)) {
        op_argument(t);
        return op_failed(t.context, "keep");
    }
    if (!s->keeps++) count_kept(t.context, s->tensor.storage, 1);
    return t;
}

void lz_release(lz_tensor t) {
    lz_context *ctx = t.context;
    slot *s = live_slot(t);
    if (UNLIKELY(!s || !s->keeps)) {
        if (!ctx || t.slot > FIRST_ERROR_SLOT) return;
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the handle is not kept");
        error_take(ctx, "release");
        return;
    }
    if (--s->keeps) return;
    count_kept(ctx, s->tensor.storage, -1);
    if (!s->is_in_scope) slot_destroy(ctx, s);
    if (UNLIKELY(ctx->returned_loans)) context_tidy(ctx);
}

composite composite_begin(lz_context *ctx, const char *name) {
    if (!ctx) return (composite){0};
    composite c = {lz_scope_begin(ctx), ctx->composite_name};
    if (!c.outer_name) ctx->composite_name = name;
    ctx->composite_depth++;
    return c;
}

lz_tensor composite_end(composite c, lz_tensor result) {
    lz_context *ctx = c.scope.context;
    if (!ctx) return result;
    if (ctx->failure.status) result = op_failed(ctx, NULL);
    ctx->composite_name = c.outer_name;
    ctx->composite_depth--;
    return op_finish(ctx, lz_scope_return(c.scope, result));
}

void composite_end_all(composite c, lz_tensor *results, int count) {
    for (int i = 1; i < count; i++)
        if (!is_none(results[i])) results[i] = lz_keep(results[i]);
    results[0] = composite_end(c, results[0]);
    for (int i = 1; i < count; i++) {
        lz_tensor kept = results[i];
        if (is_none(kept)) continue;
        results[i] = lz_alias(kept);
        lz_release(kept);
    }
}

int level_open(lz_context *ctx, level description) {
    if (ctx->level_count == MAX_LEVELS) {
        fail(&ctx->failure, LZ_ERROR_LIMIT, "transforms may nest at most %d deep", MAX_LEVELS);
        return -1;
    }
    if (!ctx->tracing.trace && !ctx->level_count) ctx->nodes.pending_outside = ctx->nodes.pending;
    ctx->levels[ctx->level_count] = description;
    ctx->level_epochs[ctx->level_count] = ++ctx->epoch;
    ctx->batched_levels |= (uint32_t)description.is_vmap << ctx->level_count;
    ctx->body_levels |= (uint32_t)description.is_body << ctx->level_count;
    return ctx->level_count++;
}

void level_close(lz_context *ctx) {
    ctx->batched_levels &= first_axes(--ctx->level_count);
    ctx->body_levels &= first_axes(ctx->level_count);
    if (!ctx->body_levels && !ctx->tracing.trace) lookups_free(ctx);
    if (!ctx->level_count) loans_drop_snapshots(ctx);
}

bool is_readable(lz_context *ctx, uint32_t traits) {
    if (traits & (ctx->body_levels | TRAIT_BODY))
        return fail(
            &ctx->failure, LZ_ERROR_ARGUMENT,
            "a value that depends on the arguments of a scan, while_loop, cond or checkpoint cannot be read inside it");
    return !(traits & ctx->batched_levels) ||
           fail(&ctx->failure, LZ_ERROR_ARGUMENT, "a batched value cannot be read inside vmap");
}

uint64_t current_epoch(const lz_context *ctx) {
    return ctx->epoch;
}

bool storage_is_from_inside(const tensor *t) {
    return t->storage->made_in >= t->context->level_epochs[t->context->level_count - 1];
}
