/* A context's number of threads. */
#include "kernels/cpu/thread_count.h"
#include "ops/core/context.h"

lz_status lz_set_num_threads(lz_context *ctx, int count) {
    if (ctx && ctx->tracing.trace)
        fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, "a compiled program takes its number of threads from its caller");
    else if (ctx && (count < 0 || count > MOST_CHOSEN_THREADS))
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the number of threads must be from 1 to %d, or 0 for the default",
             MOST_CHOSEN_THREADS);
    else if (ctx)
        ctx->journal.chosen_threads = count;
    return report(ctx, "set_num_threads");
}

int lz_get_num_threads(lz_context *ctx) {
    return ctx ? thread_count(ctx->journal.chosen_threads) : 0;
}
