/* Keeping a transformed argument in step with the tensors that share its memory.
 *
 * The argument has a storage of its own, which stands for a view of the caller's. A write to either leaves the other
 * behind, and that is made up only when it is next used. So a function whose tensors do not alias pays nothing.
 * The host's use of shared memory cannot be seen coming, so a write to an argument on such memory is passed on at once.
 */
#include "ops/core/access.h"
#include "ops/core/loans.h"
#include "ops/transforms/call.h"

static const storage *root_of(const storage *s) {
    while (s->outer_storage) s = s->outer_storage;
    return s;
}

static bool descends_from(const storage *s, const storage *ancestor) {
    while (s && s != ancestor) s = s->outer_storage;
    return s;
}

static bool is_written(const argument *a) {
    return a->inner_storage && a->inner_storage->value && a->inner_storage->value != a->agreed_value;
}

static void note_agreement(lz_context *ctx, argument *a) {
    node_retain(a->inner_storage->value);
    node_release(ctx, a->agreed_value);
    a->agreed_value = a->inner_storage->value;
    a->is_changed = true;
    a->is_stale = false;
}

void aliases_begin(invocation *c) {
    lz_context *ctx = c->work.context;
    c->outer = ctx->innermost_call;
    ctx->innermost_call = c;
    for (argument *a = c->arguments; a < c->arguments + c->count; a++) {
        if (!a->inner_storage) continue;
        a->inner_storage->outer_storage = a->outer_storage;
        a->inner_storage->references++;
        a->outer_storage->references++;
        a->as_known = fingerprint_of(&a->outer_view);
    }
}

int aliases_end(invocation *c) {
    lz_context *ctx = c->work.context;
    int changed_by_host = -1;
    ctx->innermost_call = c->outer;
    if (!c->outer) ctx->watches &= ~WATCH_ALIASES;
    for (argument *a = c->arguments; a < c->arguments + c->count; a++) {
        if (!a->inner_storage) continue;
        if (a->is_changed_by_host || fingerprint_has_changed(a->as_known, &a->outer_view))
            changed_by_host = (int)(a - c->arguments);
        a->inner_storage->outer_storage = NULL;
        storage_release(ctx, a->inner_storage);
        storage_release(ctx, a->outer_storage);
    }
    return changed_by_host;
}

void aliases_note_write(lz_context *ctx, const storage *written) {
    if (written->outer_storage) ctx->watches |= WATCH_ALIASES;
    for (invocation *c = ctx->innermost_call; c; c = c->outer)
        for (argument *a = c->arguments; a < c->arguments + c->count; a++) {
            if (!a->inner_storage || !storages_overlap(a->outer_storage, written)) continue;
            a->is_changed_by_host |= fingerprint_has_changed(a->as_known, &a->outer_view);
            a->as_known = (fingerprint){0};
            a->is_stale = true;
            ctx->watches |= WATCH_ALIASES;
        }
}

typedef struct update {
    invocation *call;
    argument *argument;
} update;

/* What `value` is outside the call: for every example under vmap, in which case `is_batched` may be set. */
static node *outside(invocation *c, node *value, bool *is_batched) {
    builder *b = build_scope_builder(&c->work);
    level *l = &c->work.context->levels[c->tape.level];
    tape t = {&c->work.arena, c->tape.level};
    int entry = tape_add(&t, value);
    *is_batched = l->is_vmap && t.entries.items[entry].is_inside;
    return (l->is_vmap ? tape_vmap(b, &t, &l->batch_size) : tape_replay(b, &t))[entry];
}

static void write_to_caller(void *state) {
    const update *u = state;
    argument *a = u->argument;
    bool is_batched;
    node *value = outside(u->call, tensor_read(&a->inner_view), &is_batched);
    tensor_write(&a->outer_view, argument_update(u->call, a, value, is_batched), false);
    note_agreement(u->call->work.context, a);
}

/* The value of `now` with the derivative of `old`, as when PyTorch's tensor is written through another. */
static node *with_derivative_of(invocation *c, node *now, node *old) {
    builder *b = build_scope_builder(&c->work);
    node *held_still = ir_marker(b, outside(c, old, &(bool){0}), c->tape.level, false);
    node *difference = ir_binary(b, OP_SUB, held_still, old), *zero = ir_constant_like(b, old, 0);
    return ir_binary(b, OP_SUB, now, ir_where(b, ir_binary(b, OP_EQ, difference, zero), difference, zero));
}

static void read_from_caller(void *state) {
    const update *u = state;
    invocation *c = u->call;
    argument *a = u->argument;
    bool is_vmap = a->batch_dim != NO_AXIS;
    node *now = ir_marker(build_scope_builder(&c->work), tensor_read(&a->source), c->tape.level, is_vmap);
    tensor_write(&a->target, is_vmap ? now : with_derivative_of(c, now, tensor_read(&a->target)), false);
    note_agreement(c->work.context, a);
}

/* Brings the arguments that `s` descends from up to date, the outermost first. */
static bool refresh(invocation *c, const storage *s) {
    if (!c) return true;
    if (!refresh(c->outer, s)) return false;
    for (argument *a = c->arguments; a < c->arguments + c->count; a++)
        if (a->is_stale && descends_from(s, a->inner_storage))
            return attempt(c->work.arena.failure, read_from_caller, &(update){c, a});
    return true;
}

/* Passes on what has been written to arguments that share memory with `s`, from the innermost outward. */
static bool write_aliases(lz_context *ctx, const storage *s) {
    const storage *root = root_of(s);
    for (invocation *c = ctx->innermost_call; c; c = c->outer)
        for (argument *a = c->arguments; a < c->arguments + c->count; a++) {
            bool is_newer_alias = is_written(a) && storages_overlap(root_of(a->outer_storage), root) &&
                                  !descends_from(s, a->inner_storage);
            if (is_newer_alias && !attempt(&ctx->failure, write_to_caller, &(update){c, a})) return false;
        }
    return true;
}

/* The op under way may have made nodes already, which must outlive the writes to overlapping loans. */
bool aliases_prepare_use(lz_context *ctx, const storage *s) {
    bool is_temporary =
        !s->outer_storage && !s->memory && s->made_in >= ctx->level_epochs[ctx->innermost_call->tape.level];
    if (is_temporary || ctx->failure.status) return true;
    traced *of_the_op = nodes_begin_nested(ctx);
    bool is_done = write_aliases(ctx, s);
    nodes_drop_fresh(ctx);
    is_done = is_done && finish_immediate_writes(ctx) && refresh(ctx->innermost_call, s);
    nodes_end_nested(ctx, of_the_op);
    return is_done;
}

static bool is_on_shared_memory(const argument *a) {
    const loan *l = a->inner_storage ? loan_of(root_of(a->outer_storage)) : NULL;
    return l && is_shared(l);
}

bool aliases_finish_write(lz_context *ctx) {
    if (!ctx->loans.addresses || ctx->tracing.trace) return true;
    for (invocation *c = ctx->innermost_call; c; c = c->outer)
        for (argument *a = c->arguments; a < c->arguments + c->count; a++) {
            bool is_out_of_step = is_written(a) || (!a->as_known.memory && (a->is_stale || a->is_changed));
            if (!is_out_of_step || !is_on_shared_memory(a)) continue;
            if (!aliases_prepare_use(ctx, root_of(a->outer_storage))) return false;
            a->as_known = fingerprint_of(&a->outer_view);
        }
    return true;
}
