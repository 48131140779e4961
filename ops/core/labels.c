/* Names and source locations for nodes. A context keeps one copy of each for as long as it lives. */
#include "ops/core/context.h"
#include "support/table.h"

typedef struct interning {
    lz_context *context;
    const char *label;
} interning;

static bool same_text(const void *a, const void *b) {
    return !strcmp(a, b);
}

static void intern(void *state) {
    interning *i = state;
    lz_context *ctx = i->context;
    size_t length = strlen(i->label);
    ctx->label_arena.failure = &ctx->failure;
    if (!ctx->labels) ctx->labels = ARENA_NEW(&ctx->label_arena, table, 1);
    uint64_t hash = 0;
    for (size_t at = 0; at < length; at++) hash = hash_word(hash, (unsigned char)i->label[at]);
    void **place = table_place(ctx->labels, &ctx->label_arena, hash, i->label, same_text);
    if (!*place) *place = arena_copy(&ctx->label_arena, i->label, length + 1);
    i->label = *place;
}

const char *label_intern(lz_context *ctx, const char *label) {
    interning i = {ctx, label};
    return label && attempt(&ctx->failure, intern, &i) ? i.label : NULL;
}

const char *lz_label(lz_context *ctx, const char *label) {
    if (!ctx) return NULL;
    const char *previous = ctx->label;
    ctx->label = label_intern(ctx, label);
    if (ctx->failure.status) report(ctx, "label");
    return previous;
}

lz_tensor lz_name(lz_tensor t, const char *name) {
    const tensor *x = op_argument(t);
    if (x) x->storage->value->label = label_intern(t.context, name);
    return x && !t.context->failure.status ? t : op_failed(t.context, "name");
}
