/* The public face of a context's journal. */
#include "ops/core/context.h"

const char *lz_sync_log(lz_context *ctx) {
    if (!ctx) return NULL;
    text_clear(&ctx->text);
    journal_print(&ctx->text, &ctx->journal);
    return report_text(ctx, "sync_log");
}

const char *lz_compiler_problem(lz_context *ctx) {
    return ctx && ctx->journal.stranded.is_costly ? ctx->journal.stranded.cause.message : NULL;
}

void lz_profile_start(lz_context *ctx) {
    if (!ctx) return;
    profile_clear(&ctx->journal.profile);
    ctx->journal.is_profiling = true;
}

void lz_profile_stop(lz_context *ctx) {
    if (ctx) ctx->journal.is_profiling = false;
}

const char *lz_profile_report(lz_context *ctx, lz_profile_format format) {
    if (!ctx) return NULL;
    text_clear(&ctx->text);
    switch (format) {
    case LZ_PROFILE_TABLE: profile_print_table(&ctx->text, &ctx->journal.profile); break;
    case LZ_PROFILE_TRACE: profile_print_trace(&ctx->text, &ctx->journal.profile); break;
    case LZ_PROFILE_DOT: profile_print_dot(&ctx->text, &ctx->journal.profile); break;
    default: fail(&ctx->failure, LZ_ERROR_ARGUMENT, "there is no format %d", format);
    }
    return report_text(ctx, "profile_report");
}
