/* Names and source locations for nodes. A context keeps one copy of each while anything shows it.
 *
 * Callers hold labels too, to restore them, and nothing says for how long. So the first and the latest labels also
 * stay, and the room of any other is used again only for a label: a stale pointer gives a wrong name, and no worse.
 */
#include "ops/core/program.h"

enum { KEPT_LABELS = 1024, LEAST_ROOM = 32 };

typedef struct label_entry {
    struct label_entry *next; /* in its bucket, or among the unused of its size class */
    uint64_t hash;
    int64_t last_use; /* by the store's clock */
    int size_class;
    char text[];
} label_entry;

typedef struct label_store {
    arena arena;
    label_entry **buckets, *unused[64];
    size_t bucket_count, count, sweep_at;
    int64_t clock; /* counts the labels that were new */
} label_store;

static uint64_t hash_text(const char *label) {
    uint64_t hash = 0;
    for (; *label; label++) hash = hash_word(hash, (unsigned char)*label);
    return hash;
}

static label_entry **bucket_of(const label_store *s, uint64_t hash) {
    return &s->buckets[hash & (s->bucket_count - 1)];
}

static label_entry *find(const label_store *s, const char *label, uint64_t hash) {
    label_entry *e = s->count ? *bucket_of(s, hash) : NULL;
    while (e && (e->hash != hash || strcmp(e->text, label))) e = e->next;
    return e;
}

static void push(label_entry **list, label_entry *e) {
    e->next = *list;
    *list = e;
}

static void touch(const label_store *s, label_entry *e) {
    if (e && e->last_use < s->clock) e->last_use = s->clock;
}

/* Neighbours mostly share a label, so `last` saves looking it up again. */
static void mark(const label_store *s, const char *label, const char **last) {
    if (label && label != *last) touch(s, find(s, label, hash_text(label)));
    *last = label;
}

/* The next sweep waits for work in proportion to this one's. */
static void sweep(lz_context *ctx, label_store *s) {
    const char *last = NULL;
    size_t visited = (size_t)ctx->nodes.count;
    mark(s, ctx->label, &last);
    for (int i = 0; i < JOURNAL_ENTRIES; i++) mark(s, ctx->journal.entries[i].label, &last);
    for (int i = 0; i < ctx->nodes.count; i++)
        if (ctx->nodes.all[i]->references) mark(s, ctx->nodes.all[i]->node.label, &last);
    for (const lz_program *program = ctx->programs; program; program = program->next)
        for (const variant *v = program->variants; v; v = v->next)
            for (int i = 0; i < v->body.graph.node_count; i++, visited++) mark(s, v->body.graph.nodes[i]->label, &last);

    for (size_t i = 0; i < s->bucket_count; i++)
        for (label_entry **link = &s->buckets[i], *e; (e = *link);) {
            if (e->last_use >= s->clock - KEPT_LABELS) {
                link = &e->next;
                continue;
            }
            *link = e->next;
            push(&s->unused[e->size_class], e);
            s->count--;
        }
    s->sweep_at = s->count + (size_t)larger(KEPT_LABELS, (int64_t)(s->count + visited) / 8);
}

static bool grow(label_store *s) {
    size_t old_count = s->bucket_count, count = old_count ? 2 * old_count : 64;
    label_entry **old = s->buckets, **buckets = memory_zeroed(sizeof *buckets * count);
    if (!buckets) return fail_memory(s->arena.failure);
    s->buckets = buckets;
    s->bucket_count = count;
    for (size_t i = 0; i < old_count; i++)
        for (label_entry *e; (e = old[i]); push(bucket_of(s, e->hash), e)) old[i] = e->next;
    memory_free(old);
    return true;
}

static label_entry *add(label_store *s, const char *label, uint64_t hash) {
    size_t bytes = strlen(label) + 1;
    int size_class = 0;
    while ((size_t)LEAST_ROOM << size_class < bytes) size_class++;
    if (s->count == s->bucket_count && !grow(s)) return NULL;
    label_entry *e = s->unused[size_class];
    if (e)
        s->unused[size_class] = e->next;
    else if (!(e = arena_allocate(&s->arena, sizeof *e + ((size_t)LEAST_ROOM << size_class))))
        return NULL;
    e->hash = hash;
    e->last_use = ++s->clock <= KEPT_LABELS ? INT64_MAX : s->clock;
    e->size_class = size_class;
    memmove(e->text, label, bytes); /* a stale pointer may be to this very entry */
    push(bucket_of(s, hash), e);
    s->count++;
    return e;
}

const char *label_intern(lz_context *ctx, const char *label) {
    if (!label) return NULL;
    if (!ctx->labels && !(ctx->labels = memory_zeroed(sizeof *ctx->labels))) return fail_memory(&ctx->failure), NULL;
    label_store *s = ctx->labels;
    s->arena.failure = &ctx->failure;
    uint64_t hash = hash_text(label);
    label_entry *e = find(s, label, hash);
    if (!e && s->count > s->sweep_at) sweep(ctx, s);
    if (!e) e = add(s, label, hash);
    touch(s, e);
    return e ? e->text : NULL;
}

void labels_free(lz_context *ctx) {
    if (!ctx->labels) return;
    arena_free(&ctx->labels->arena);
    memory_free(ctx->labels->buckets);
    memory_free(ctx->labels);
}

const char *lz_label(lz_context *ctx, const char *label) {
    if (!ctx) return NULL;
    const char *previous = ctx->label;
    mark(ctx->labels, previous, &(const char *){NULL});
    ctx->label = label_intern(ctx, label);
    if (ctx->failure.status) report(ctx, "label");
    return previous;
}

lz_tensor lz_name(lz_tensor t, const char *name) {
    const tensor *x = op_argument(t);
    if (x) x->storage->value->label = label_intern(t.context, name);
    return x && !t.context->failure.status ? t : op_failed(t.context, "name");
}
