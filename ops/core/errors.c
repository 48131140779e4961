/* Errors allocate nothing: an error tensor names one of the last few messages by its serial. */
#include <stdio.h>

#include "ops/core/context.h"

static error_record *record_of(lz_context *ctx, uint32_t serial) {
    error_record *r = &ctx->errors[serial % REMEMBERED_ERRORS];
    return r->serial == serial && r->status ? r : NULL;
}

static error_record *new_record(lz_context *ctx) {
    error_record *r = &ctx->errors[++ctx->error_serial % REMEMBERED_ERRORS];
    r->serial = ctx->error_serial;
    return r;
}

static lz_tensor error_tensor(lz_context *ctx, const error_record *r) {
    return (lz_tensor){ctx, FIRST_ERROR_SLOT + (uint32_t)r->status, r->serial};
}

bool error_propagate(lz_context *ctx, lz_tensor error) {
    const error_record *r = record_of(ctx, error.generation);
    if (r && !ctx->failure.status) ctx->propagated_error = error;
    return fail(&ctx->failure, (lz_status)(error.slot - FIRST_ERROR_SLOT), "%s",
                r ? r->message : "an argument comes from an op that failed long ago");
}

lz_tensor error_take(lz_context *ctx, const char *name) {
    if (!ctx->failure.status) fail(&ctx->failure, LZ_ERROR_ARGUMENT, "a tensor that is required is LZ_NONE");
    lz_tensor error = ctx->propagated_error;
    if (is_none(error)) {
        if (ctx->composite_name) name = ctx->composite_name;
        error_record *r = new_record(ctx);
        r->status = ctx->failure.status;
        char message[sizeof r->message];
        (void)snprintf(message, sizeof message, "%.60s%s%.511s", name ? name : "", name ? ": " : "",
                       ctx->failure.message);
        memcpy(r->message, message, sizeof message);
        error = error_tensor(ctx, r);
    }
    ctx->failure.status = LZ_OK;
    ctx->propagated_error = LZ_NONE;
    ctx->latest_error = error.generation;
    return error;
}

/* A traced function neither sees nor reports an error that was waiting before it. */
static error_record *deferred(lz_context *ctx) {
    return ctx->tracing.trace ? &ctx->tracing.deferred_error : &ctx->deferred_error;
}

void error_defer(lz_context *ctx, lz_tensor error) {
    if (!deferred(ctx)->status) *deferred(ctx) = *record_of(ctx, error.generation);
}

static int notice_for(const lz_context *ctx, uint32_t caller, bool waits_for_sync) {
    int at = 0;
    while (at < ctx->notice_count &&
           (ctx->notices[at].caller != caller || ctx->notices[at].waits_for_sync != waits_for_sync))
        at++;
    return at;
}

static void drop_notice(lz_context *ctx, int at) {
    memmove(ctx->notices + at, ctx->notices + at + 1, sizeof *ctx->notices * (size_t)(--ctx->notice_count - at));
}

/* The oldest notice is the likeliest to be for a thread that has ended. */
static void add_notice(lz_context *ctx, uint32_t caller, bool waits_for_sync, const error_record *error) {
    if (notice_for(ctx, caller, waits_for_sync) < ctx->notice_count) return;
    if (ctx->notice_count == MAX_NOTICES) drop_notice(ctx, 0);
    ctx->notices[ctx->notice_count++] = (struct notice){caller, waits_for_sync, *error};
}

void error_notify(lz_context *ctx, uint32_t caller, lz_tensor error) {
    add_notice(ctx, caller, false, record_of(ctx, error.generation));
}

void error_notify_sync(lz_context *ctx, uint32_t caller, const failure *cause) {
    error_record error = {.status = cause->status};
    (void)snprintf(error.message, sizeof error.message, "an earlier write failed: %s", cause->message);
    add_notice(ctx, caller, true, &error);
}

void lz_set_caller(lz_context *ctx, uint32_t caller) {
    if (!ctx || caller == ctx->caller) return;
    if (deferred(ctx)->status) add_notice(ctx, ctx->caller, false, deferred(ctx));
    deferred(ctx)->status = LZ_OK;
    ctx->caller = caller;
}

static bool raise_again(lz_context *ctx, error_record *waiting) {
    error_record *r = new_record(ctx);
    waiting->serial = r->serial;
    *r = *waiting;
    waiting->status = LZ_OK;
    return error_propagate(ctx, error_tensor(ctx, r));
}

static bool raise_notice(lz_context *ctx, bool waits_for_sync) {
    int at = notice_for(ctx, ctx->caller, waits_for_sync);
    if (at == ctx->notice_count) return true;
    raise_again(ctx, &ctx->notices[at].error);
    drop_notice(ctx, at);
    return false;
}

bool error_raise_deferred(lz_context *ctx) {
    if (UNLIKELY(deferred(ctx)->status)) return raise_again(ctx, deferred(ctx));
    return LIKELY(!ctx->notice_count) || raise_notice(ctx, false);
}

bool error_raise_for_sync(lz_context *ctx) {
    return raise_notice(ctx, true);
}

lz_tensor op_failed(lz_context *ctx, const char *name) {
    if (!ctx) return LZ_NONE;
    nodes_drop_fresh(ctx);
    return error_take(ctx, name);
}

lz_tensor op_call_failed(lz_context *ctx) {
    const error_record *r = record_of(ctx, ctx->latest_error);
    if (r) error_propagate(ctx, error_tensor(ctx, r));
    return op_failed(ctx, NULL);
}

lz_tensor op_write_failed(lz_context *ctx, const char *name) {
    lz_tensor error = op_failed(ctx, name);
    if (ctx) error_defer(ctx, error);
    return error;
}

lz_status report(lz_context *ctx, const char *name) {
    if (!ctx) return LZ_ERROR_ARGUMENT;
    nodes_drop_fresh(ctx);
    lz_status status = ctx->failure.status;
    if (UNLIKELY(status)) error_take(ctx, name);
    tidy_if_needed(ctx);
    return status;
}

const char *lz_error(lz_context *ctx) {
    if (!ctx) return "there is no context: a tensor that is required is LZ_NONE, or memory ran out";
    const error_record *r = record_of(ctx, ctx->latest_error);
    return r ? r->message : "";
}

lz_status lz_error_status(lz_context *ctx) {
    if (!ctx) return LZ_ERROR_ARGUMENT;
    const error_record *r = record_of(ctx, ctx->latest_error);
    return r ? r->status : LZ_OK;
}

lz_status lz_check(lz_tensor t) {
    if (LIKELY(op_argument(t))) return LZ_OK;
    if (!is_none(t)) error_take(t.context, NULL);
    return lz_error_status(t.context);
}

lz_status lz_check_writes(lz_context *ctx) {
    if (ctx && !deferred(ctx)->status) return LZ_OK;
    if (ctx) raise_again(ctx, deferred(ctx));
    return report(ctx, NULL);
}
