/* Nodes that fail when they run, and what becomes of the work that depends on them. */
#include "ops/core/recovery.h"

/* A fault that nobody has asked about yet. Running it again might not repeat it, since lent memory can change. */
typedef struct known_fault {
    struct known_fault *next;
    node *culprit; /* with a reference */
    failure cause;
    bool is_owed; /* it spoiled a write, so `writer` must hear of it even if the target is dropped or overwritten */
    uint32_t writer;
} known_fault;

static known_fault **link_to(lz_context *ctx, const node *culprit) {
    known_fault **link = &ctx->faults;
    while (*link && (*link)->culprit != culprit) link = &(*link)->next;
    return link;
}

static known_fault *remember(lz_context *ctx, node *culprit, const failure *cause) {
    known_fault **link = link_to(ctx, culprit);
    if (*link || !(*link = memory_allocate(sizeof **link))) return *link;
    **link = (known_fault){NULL, culprit, *cause};
    node_retain(culprit);
    return *link;
}

static void forget(lz_context *ctx, known_fault **link) {
    known_fault *fault = *link;
    if (!fault) return;
    *link = fault->next;
    node_release(ctx, fault->culprit);
    memory_free(fault);
}

void faults_prune(lz_context *ctx, bool drops_all) {
    for (known_fault **link = &ctx->faults, *fault; (fault = *link);) {
        if (!drops_all && traced_of(fault->culprit)->references > 1) {
            link = &fault->next;
            continue;
        }
        if (fault->is_owed) error_notify_sync(ctx, fault->writer, &fault->cause);
        forget(ctx, link);
    }
}

node *known_culprit(lz_context *ctx) {
    for (const known_fault *fault = ctx->faults; fault; fault = fault->next) {
        if (!walk_has(&ctx->sync.walk, fault->culprit)) continue;
        fail(&ctx->failure, fault->cause.status, "%s", fault->cause.message);
        return fault->culprit;
    }
    return NULL;
}

/* ---- What depends on what ---- */

static void spread_poison(const walk *w) {
    for (int i = 0; i < w->count; i++)
        for (int k = 0; k < w->nodes[i]->arity; k++)
            traced_of(w->nodes[i])->is_poisoned |= traced_of(w->nodes[i]->operands[k])->is_poisoned;
}

void mark_readers_of_loans(lz_context *ctx) {
    const walk *w = &ctx->sync.walk;
    for (int i = 0; i < w->count; i++) {
        traced *t = traced_of(w->nodes[i]);
        t->is_poisoned = t->node.op == OP_INPUT && t->buffer && t->buffer->memory.is_lent;
    }
    spread_poison(w);
}

static bool mark_dependents(lz_context *ctx, node *culprit) {
    const node_heap *heap = &ctx->nodes;
    walk *w = &ctx->sync.walk;
    uint32_t inherited = culprit->traits & TRAIT_FALLIBLE;
    bool is_done = true;
    for (int i = 0; is_done && i < heap->count; i++) {
        traced *t = heap->all[i];
        t->is_poisoned = t == traced_of(culprit);
        if (t->references && (t->node.traits & inherited) == inherited) is_done = walk_from(ctx, w, &t->node);
    }
    if (is_done) spread_poison(w);
    walk_start(w);
    return is_done;
}

static bool is_spoiled(const storage *s) {
    return s->value && traced_of(s->value)->is_poisoned;
}

/* The storage that holds the heap's node at `index`, if that depends on the fault. */
static storage *spoiled_at(const lz_context *ctx, int index) {
    const traced *t = ctx->nodes.all[index];
    return t->references && t->is_poisoned ? t->holder : NULL;
}

static bool is_wanted(const lz_context *ctx, const sync_request *q) {
    for (int i = 0; i < q->count; i++)
        if (is_spoiled(q->asked[i])) return true;
    for (const storage *s = ctx->sync_roots.next; s != &ctx->sync_roots; s = s->next)
        if (is_spoiled(s) && (q->asks_for_own || is_lent(s)) && is_own(ctx, s->value)) return true;
    return false;
}

static bool spoils_a_loan(const lz_context *ctx) {
    for (const storage *s = ctx->sync_roots.next; s != &ctx->sync_roots; s = s->next)
        if (is_spoiled(s) && is_lent(s)) return true;
    return false;
}

/* ---- Containing ---- */

/* Whether a spoiled storage was written, and has a value to go back to. */
static bool has_good_value(const storage *s) {
    return s->memory || (s->history_count && !traced_of(s->history[0])->is_poisoned);
}

static bool set_aside(lz_context *ctx, const sync_request *q, node *culprit, const failure *cause) {
    bool is_new = !*link_to(ctx, culprit);
    known_fault *fault = remember(ctx, culprit, cause);
    for (int i = 0; fault && i < ctx->nodes.count; i++) {
        const storage *s = spoiled_at(ctx, i);
        if (!s) continue;
        traced_of(s->value)->standing |= SET_ASIDE;
        bool is_told = is_own(ctx, s->value) && !is_none(q->first_error);
        if (is_new && !is_told && has_good_value(s)) fault->is_owed = true, fault->writer = traced_of(s->value)->caller;
    }
    return fault || fail_memory(&ctx->failure);
}

/* One error is enough for a caller that then drops all its failed work. What it keeps still fails when it is used. */
static void settle_debts(lz_context *ctx) {
    for (known_fault *fault = ctx->faults; fault; fault = fault->next) fault->is_owed &= fault->writer != ctx->caller;
}

static void tell_writer(lz_context *ctx, const node *write, lz_tensor error, bool is_reported_here) {
    if (traced_of(write)->is_poisoned && !(is_reported_here && is_own(ctx, write)))
        error_notify(ctx, traced_of(write)->caller, error);
}

/* A tensor that has no good value left says so itself, each time that it is used. */
static bool roll_back(lz_context *ctx, storage *s, lz_tensor error, bool is_reported_here) {
    if (has_good_value(s)) {
        for (int i = 0; i < s->history_count; i++) tell_writer(ctx, s->history[i], error, is_reported_here);
        tell_writer(ctx, s->value, error, is_reported_here);
    }
    return storage_roll_back(ctx, s, error);
}

bool contain_fault(lz_context *ctx, sync_request *q, node *culprit) {
    failure cause = ctx->failure;
    ctx->failure.status = LZ_OK;
    if (!mark_dependents(ctx, culprit)) return false;
    bool is_reported = is_wanted(ctx, q);
    if (!is_reported && !spoils_a_loan(ctx)) return set_aside(ctx, q, culprit, &cause);
    forget(ctx, link_to(ctx, culprit));
    ctx->failure = cause;
    lz_tensor error = error_take(ctx, culprit->label);
    if (is_reported) settle_debts(ctx);
    if (is_reported && is_none(q->first_error)) q->first_error = error;
    for (int i = 0; i < ctx->nodes.count; i++) {
        storage *s = spoiled_at(ctx, i);
        if (s && !roll_back(ctx, s, error, is_reported)) return false;
    }
    return true;
}
