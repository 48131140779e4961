/* The embedding process's part in long work: hearing of it, and stopping it. runtime/progress.h has the stopping
 * itself. */
#include "ops/core/program.h"

_Static_assert(ATOMIC_BOOL_LOCK_FREE == 2, "a signal handler sets the flag");

void lz_interrupt(lz_context *ctx) {
    if (ctx) ctx->watch.is_interrupted = true;
}

bool lz_clear_interrupt(lz_context *ctx) {
    return ctx && atomic_exchange(&ctx->watch.is_interrupted, false);
}

void lz_set_watcher(lz_context *ctx, lz_watcher watcher, void *user) {
    if (!ctx) return;
    ctx->watch.watcher = watcher;
    ctx->watch.user = user;
}

static void take_workings(loan_state *to, const loan_state *from) {
    to->immediate = from->immediate;
    to->reads = from->reads;
    to->asked = from->asked;
    to->asked_capacity = from->asked_capacity;
}

/* The watcher may make calls of its own, so what the op under way has in hand is put out of their reach. */
bool interruption_passes(lz_context *ctx) {
    if (lz_clear_interrupt(ctx)) return false;
    failure held = ctx->failure;
    traced *fresh = nodes_begin_nested(ctx);
    run_state *run = ctx->run;
    loan_state loans = ctx->loans;
    const char *name = ctx->composite_name;
    int depth = ctx->composite_depth, credit = ctx->symbol_credit;
    ctx->failure = (failure){0};
    ctx->run = NULL;
    ctx->composite_name = NULL;
    ctx->composite_depth = 0;
    ctx->symbol_credit = INT32_MAX; /* no sweep, since the op has extents in hand too */
    take_workings(&ctx->loans, &(loan_state){0});

    bool resumes = watch_tell(&ctx->watch, LZ_WORK_STOPPED, false);

    memory_free(ctx->loans.reads.nodes);
    memory_free(ctx->loans.asked);
    take_workings(&ctx->loans, &loans);
    ctx->symbol_credit = credit;
    ctx->composite_depth = depth;
    ctx->composite_name = name;
    run_state_free(ctx->run);
    ctx->run = run;
    nodes_end_nested(ctx, fresh);
    ctx->failure = held;
    if (resumes) ctx->failure.status = LZ_OK;
    return resumes;
}
