/* Pending nodes that stay live after a sync: those that it should store, and those that need what it overwrites. */
#include "ir/tuples.h"
#include "ir/writes.h"
#include "ops/core/context.h"

static bool only_moves(const node *n) {
    return n->op == OP_VIEW || n->op == OP_MERGE || n->op == OP_TUPLE;
}

/* Counts the references to each node of the walk that will not go when the sync succeeds. */
static bool count_outside_uses(lz_context *ctx) {
    sync_state *s = &ctx->sync;
    if (!RESERVE(s->outside_uses, s->use_capacity, 2 * s->walk.count)) return fail_memory(&ctx->failure);
    for (int i = 0; i < s->walk.count; i++) {
        const node *n = s->walk.nodes[i];
        s->outside_uses[i] = (int)traced_of(n)->references;
        for (int k = 0; k < n->arity; k++) s->outside_uses[n->operands[k]->id]--;
    }
    for (const graph_output *o = s->outputs; o < s->outputs + s->output_count; o++) {
        if (o->overwrites) s->outside_uses[o->overwrites->id]--;
        const storage *holder = traced_of(o->value)->holder;
        for (int i = 0; holder && i < holder->history_count; i++)
            if (walk_has(&s->walk, holder->history[i])) s->outside_uses[holder->history[i]->id]--;
    }
    return true;
}

/* Whether a node that stays live would otherwise be computed for ever: new work builds on it, or its
 * storage has been written since a sync last computed it. */
static bool is_worth_keeping(const node *n, bool has_new_user) {
    const traced *t = traced_of(n);
    if (!n->arity || !has_type(n) || n->traits & TRAIT_TRANSIENT || (t->holder && t->holder->memory)) return false;
    return t->was_computed ? has_new_user && !only_moves(n) : t->holder && t->holder->was_computed;
}

/* Going from users to operands: a live node keeps its operands live, unless it becomes an output. */
static bool propagate_liveness(lz_context *ctx) {
    sync_state *s = &ctx->sync;
    int *uses = s->outside_uses, *has_new_user = memset(uses + s->walk.count, 0, sizeof *uses * (size_t)s->walk.count);
    bool met_computed = s->walk.met_computed;
    for (int i = s->walk.count; i--;) {
        node *n = s->walk.nodes[i];
        if (met_computed && (!traced_of(n)->was_computed || (has_new_user[i] && only_moves(n))))
            for (int k = 0; k < n->arity; k++) has_new_user[n->operands[k]->id] = true;
        if (!uses[i] || is_output(s, n)) continue;
        if (met_computed && is_worth_keeping(n, has_new_user[i])) {
            if (!sync_add_output(ctx, n, NULL)) return false;
        } else {
            for (int k = 0; k < n->arity; k++) uses[n->operands[k]->id]++;
        }
    }
    return true;
}

/* The scatter that does a write's work, or NULL. */
static const node *scatter_of(lz_context *ctx, const node *write) {
    return is_scatter(write) ? write : scatter_behind(&ctx->symbols, write);
}

/* A scatter's index, before it was broadcast. */
static node *compact_index(lz_context *ctx, const node *scatter) {
    node *index = scatter->operands[1];
    return index->op == OP_VIEW && node_bytes(ctx, index->operands[0]) < node_bytes(ctx, index) ? index->operands[0]
                                                                                                : index;
}

/* The bytes that putting back the writes from `old` to `value` takes, or -1 if they are not all regions. */
static int64_t bytes_to_save(lz_context *ctx, const node *value, const node *old, int64_t limit) {
    int64_t bytes = 0;
    for (const node *n = value; n != old; n = n->operands[0]) {
        const node *scatter = scatter_of(ctx, n);
        if (scatter)
            bytes += node_bytes(ctx, compact_index(ctx, scatter)) + node_bytes(ctx, scatter->operands[2]);
        else if (n->op == OP_UPDATE)
            bytes += node_bytes(ctx, n->operands[1]);
        else if (!is_reshape(&ctx->symbols, n))
            return -1;
        if (bytes >= limit) return -1;
    }
    return bytes;
}

static node *saved(lz_context *ctx, node *value) {
    node *copy = node_copy(ctx, value);
    return sync_add_output(ctx, copy, NULL) ? copy : NULL;
}

static node *shaped_like(builder *b, node *x, const node *like) {
    return ir_reshape(b, x, like->rank, shape_of(like));
}

/* `after` with what `before` has at the places that the scatter hits, which outputs save. */
static node *with_hits_put_back(lz_context *ctx, const node *scatter, node *before, node *after) {
    builder *b = &ctx->builder;
    int axis = (int)attributes_of(scatter)[0];
    node *index = scatter->operands[1], *compact = compact_index(ctx, scatter), *kept = saved(ctx, compact);
    if (compact != index) kept = ir_remake(b, index, &kept);
    return ir_scatter(b, OP_SCATTER, after, kept, saved(ctx, ir_gather(b, before, index, axis)), axis);
}

/* `old` in terms of `value` and of outputs that save each region written between them. */
static node *with_regions_put_back(lz_context *ctx, node *value, node *old) {
    builder *b = &ctx->builder;
    node *restored = value;
    for (const node *n = value; n != old && restored; n = n->operands[0]) {
        if (!is_write(n)) continue;
        node *before = shaped_like(b, old, n);
        restored = shaped_like(b, restored, n);
        if (is_scatter(n)) {
            restored = with_hits_put_back(ctx, n, before, restored);
            continue;
        }
        axis_map map;
        node_map(n, &map);
        const node *scatter = scatter_of(ctx, n);
        node *part = ir_view(b, before, &map);
        part = scatter ? with_hits_put_back(ctx, scatter, part, ir_view(b, restored, &map)) : saved(ctx, part);
        restored = ir_update(b, restored, &map, part);
    }
    return shaped_like(b, restored, old);
}

static bool preserve(lz_context *ctx, int output) {
    sync_state *s = &ctx->sync;
    node *value = s->outputs[output].value, *old = s->outputs[output].overwrites;
    const device_memory *memory = &traced_of(old)->buffer->memory;
    bool saves_regions = bytes_to_save(ctx, value, old, (int64_t)(memory->bytes + 1) / 2) >= 0;
    if (!saves_regions && !memory->is_lent) {
        s->outputs[output].overwrites = NULL;
        return true;
    }
    node *restored = saves_regions ? with_regions_put_back(ctx, value, old) : saved(ctx, old);
    if (!restored) return false;
    if (!RESERVE(s->restorations, s->restoration_capacity, s->restoration_count + 1)) return fail_memory(&ctx->failure);
    node_retain(old);
    s->restorations[s->restoration_count++] = (struct restoration){old, restored};
    return true;
}

bool preserve_live_values(lz_context *ctx) {
    sync_state *s = &ctx->sync;
    int roots = s->output_count;
    bool may_matter = s->walk.met_computed;
    for (int i = 0; i < roots && !may_matter; i++) may_matter = s->outputs[i].overwrites;
    if (!may_matter) return true;
    if (!count_outside_uses(ctx) || !propagate_liveness(ctx)) return false;
    for (int i = 0; i < roots; i++) {
        const node *old = s->outputs[i].overwrites;
        if (old && s->outside_uses[old->id] && !preserve(ctx, i)) return false;
    }
    return !ctx->failure.status;
}
