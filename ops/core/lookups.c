/* A select at a position that only a run will know cannot be a view, so it is a *lookup*: a gathered copy. Whatever
 * could tell the copy from a view is refused. */
#include "ops/core/trace.h"

#define LOOKUP "a slice whose position is a tensor of a compiled program"

bool needs_lookup(const tensor *position) {
    const node *n = position->storage->value;
    extent known;
    return n->traits & TRAIT_PLACEHOLDER && !(n->traits & position->context->batched_levels) && n->op != OP_SCALAR &&
           !position->view.rank && kind_of(position->dtype) == KIND_INTEGER && !tensor_known_extent(position, &known);
}

/* The storage that `s` would be if lookups were views. */
static storage *source_of(const trace *t, storage *s) {
    for (int i = 0; i < t->lookup_count; i++)
        if (t->lookups[i].copy == s) return t->lookups[i].source;
    return s;
}

static void forget(trace *t, int index) {
    storage_release(t->home, t->lookups[index].copy);
    storage_release(t->home, t->lookups[index].source);
    t->lookups[index] = t->lookups[--t->lookup_count];
}

storage *lookup_source(lz_context *ctx, storage *s) {
    return ctx->trace ? source_of(ctx->trace, s) : s;
}

bool lookup_add(lz_context *ctx, storage *copy, storage *source) {
    trace *t = ctx->trace;
    if (source_of(t, copy) != copy) return true;
    if (!RESERVE(t->lookups, t->lookup_capacity, t->lookup_count + 1)) return fail_memory(&ctx->failure);
    lookup made = t->lookups[t->lookup_count] = (lookup){copy, source_of(t, source)};
    made.copy->references++;
    made.source->references++;
    t->lookup_count++;
    return true;
}

lz_tensor op_lookup(const tensor *source, const char *name, node *value) {
    lz_context *ctx = source->context;
    trace *t = ctx->trace;
    for (int i = t->lookup_count; i--;)
        if (t->lookups[i].copy->references == 1) forget(t, i);
    lz_tensor result = op_result(ctx, name, value, &(result_options){.like = source});
    if (lz_check(result)) return result;
    return lookup_add(ctx, op_argument(result)->storage, source->storage) ? result : op_failed(ctx, name);
}

bool check_not_lookup(const tensor *t) {
    return lookup_source(t->context, t->storage) == t->storage ||
           fail(failure_of(t), LZ_ERROR_UNSUPPORTED, LOOKUP " does not have its source's storage; clone it first");
}

/* The error is for whoever uses the lookup later, and is no failure of the write under way. */
static void outdate(lz_context *ctx, storage *copy) {
    uint32_t latest_error = ctx->latest_error;
    fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, LOOKUP " cannot be used once its source is written; clone it first");
    storage_roll_back(ctx, copy, error_take(ctx, NULL));
    ctx->latest_error = latest_error;
}

bool trace_write(lz_context *ctx, storage *s, node *value) {
    trace *t = ctx->trace;
    if (source_of(t, s) != s)
        return fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, LOOKUP " is read-only; clone it, or write to its source");
    if (!storage_write(ctx, s, value)) return false;
    for (int i = t->lookup_count; i--;) {
        if (t->lookups[i].source != s) continue;
        if (t->lookups[i].copy->references > 1) outdate(ctx, t->lookups[i].copy);
        forget(t, i);
    }
    return true;
}

bool lookups_stay_inside(const trace *t, const tensor *const *results, int count) {
    for (int i = 0; i < count; i++) {
        const storage *source = source_of(t, results[i]->storage);
        if (source == results[i]->storage) continue;
        bool is_seen = trace_find_storage(t, source) >= 0;
        for (int k = 0; k < count; k++)
            is_seen |= results[k]->storage != results[i]->storage && source_of(t, results[k]->storage) == source;
        if (is_seen)
            return fail(&t->home->failure, LZ_ERROR_UNSUPPORTED,
                        "result %d is " LOOKUP ", which cannot leave it as a view; return a clone", i);
    }
    return true;
}

void lookups_free(trace *t) {
    while (t->lookup_count) forget(t, 0);
    memory_free(t->lookups);
}
