/* A select at a position that only a run will know cannot be a view, so it is a *lookup*: a gathered copy that is kept
 * in step with its source. A write to the copy is scattered into the source, and a write to the source is gathered
 * again. Whatever else could tell the copy from a view is refused. */
#include "ops/core/access.h"
#include "ops/core/trace.h"

#define LOOKUP "a slice whose position is a tensor of a compiled program"

bool needs_lookup(const tensor *position) {
    const node *n = position->storage->value;
    extent known;
    return n->traits & TRAIT_PLACEHOLDER &&
           !(n->traits & (position->context->batched_levels | position->context->body_levels)) && n->op != OP_SCALAR &&
           !position->view.rank && kind_of(position->dtype) == KIND_INTEGER && !tensor_known_extent(position, &known);
}

static const lookup *lookup_in(const trace *t, const storage *s) {
    for (int i = 0; i < t->lookup_count; i++)
        if (t->lookups[i].copy == s) return &t->lookups[i];
    return NULL;
}

/* The storage that `s` would be if lookups were views. */
static storage *source_of(const trace *t, storage *s) {
    const lookup *l = lookup_in(t, s);
    return l ? l->source : s;
}

/* The rest stay in order, each after its parent. */
static void forget(trace *t, int index) {
    lookup *l = &t->lookups[index];
    storage_release(t->owner, l->copy);
    storage_release(t->owner, l->source);
    if (l->index) storage_release(t->owner, l->parent.storage);
    node_release(t->owner, l->index);
    memmove(l, l + 1, sizeof *l * (size_t)(--t->lookup_count - index));
}

static void forget_unused(trace *t) {
    for (int i = t->lookup_count; i--;)
        if (t->lookups[i].copy->references == 1) forget(t, i);
}

static bool remember(trace *t, const lookup *l) {
    if (!RESERVE(t->lookups, t->lookup_capacity, t->lookup_count + 1)) return fail_memory(&t->owner->failure);
    t->lookups[t->lookup_count++] = *l;
    l->copy->references++;
    l->source->references++;
    if (l->index) l->parent.storage->references++;
    node_retain(l->index);
    return true;
}

storage *lookup_source(lz_context *ctx, storage *s) {
    return ctx->tracing.trace ? source_of(ctx->tracing.trace, s) : s;
}

bool lookup_add(lz_context *ctx, storage *copy, storage *source) {
    trace *t = ctx->tracing.trace;
    return lookup_in(t, copy) || remember(t, &(lookup){copy, source_of(t, source)});
}

/* The axis of `view` with the least stride among `axes`. */
static int innermost(const symbols *s, const view_info *view, axis_set axes) {
    int inner = NO_AXIS;
    for (int i = 0; i < view->rank; i++)
        if (has_axis(axes, i) &&
            (inner == NO_AXIS || extent_hint(s, view->strides[i]) <= extent_hint(s, view->strides[inner])))
            inner = i;
    return inner;
}

/* Gives the view the strides of its copy. They keep the axes' order, and leave a gap wherever there was one, so that
 * `contiguous` and `reshape` copy a lookup just when they would copy the view. A gap is a broadcast axis of size 2. */
static bool lay_out(symbols *s, view_info *view, axis_map *layout) {
    int sources[2 * LZ_MAX_RANK], count = 0;
    extent stride = extent_of(1), adjacent = extent_of(1);
    view->offset = extent_of(0);
    for (axis_set left = first_axes(view->rank); left;) {
        int axis = innermost(s, view, left);
        left &= ~axis_bit(axis);
        extent size = view->sizes[axis], was = view->strides[axis];
        if (!extent_is(size, 1)) {
            if (!extent_equal(s, was, adjacent)) {
                sources[count++] = NO_AXIS;
                stride = extent_mul(s, stride, 2);
            }
            sources[count++] = axis;
            adjacent = extent_mul(s, was, size);
        }
        view->strides[axis] = stride;
        stride = extent_mul(s, stride, size);
    }
    if (count > LZ_MAX_RANK) return fail(s->failure, LZ_ERROR_LIMIT, LOOKUP " has too many dimensions");
    *layout = (axis_map){.source_rank = view->rank};
    while (count--)
        map_append_axis(layout, sources[count] == NO_AXIS ? extent_of(2) : view->sizes[sources[count]], sources[count],
                        extent_of(1));
    return true;
}

/* What the copy holds, given its parent's present value. */
static node *gathered(const lookup *l) {
    builder *b = builder_of(&l->parent);
    node *slice = ir_gather(b, tensor_read(&l->parent), l->index, l->axis);
    return ir_view(b, ir_reshape(b, slice, l->view.rank, l->view.sizes), &l->layout);
}

lz_tensor op_lookup(const tensor *source, const char *name, int axis, node *index) {
    lz_context *ctx = source->context;
    trace *t = ctx->tracing.trace;
    if (!index) return op_failed(ctx, name);
    forget_unused(t);
    lookup l = {NULL, source_of(t, source->storage), index, *source, source->view, axis, ctx->level_count, ctx->epoch};
    drop_dimension(&l.view, axis);
    if (!lay_out(&ctx->symbols, &l.view, &l.layout)) return op_failed(ctx, name);
    node_retain(index);
    lz_tensor result = op_result(ctx, name, gathered(&l), &(result_options){.like = source});
    tensor *made = lz_check(result) ? NULL : op_argument(result);
    if (made) {
        view_copy(&made->view, &l.view);
        l.copy = made->storage;
        if (!remember(t, &l)) result = op_failed(ctx, name);
    }
    node_release(ctx, index);
    return result;
}

bool check_not_lookup(const tensor *t) {
    return lookup_source(t->context, t->storage) == t->storage ||
           fail(failure_of(t), LZ_ERROR_UNSUPPORTED, LOOKUP " does not have its source's storage; clone it first");
}

/* Whether it can be kept in step with its source. It cannot once it has left a transform. */
static bool is_in_step(const lz_context *ctx, const lookup *l) {
    if (!l->index || !l->parent.storage->value || l->level_count > ctx->level_count) return false;
    return !l->level_count || ctx->level_epochs[l->level_count - 1] <= l->epoch;
}

/* The error is for whoever uses the lookup later, and is no failure of the write under way. */
static bool outdate(lz_context *ctx, storage *copy) {
    uint32_t latest_error = ctx->latest_error;
    fail(&ctx->failure, LZ_ERROR_UNSUPPORTED,
         LOOKUP " cannot be used outside its transform once its source is written; clone it first");
    storage_roll_back(ctx, copy, error_take(ctx, NULL));
    ctx->latest_error = latest_error;
    return true;
}

static bool follow_source(lz_context *ctx, const lookup *l) {
    if (!l->copy->value) return true;
    if (!is_in_step(ctx, l)) return outdate(ctx, l->copy);
    node *value = gathered(l);
    return value && storage_write(ctx, l->copy, value);
}

static bool write_to_parent(lz_context *ctx, const lookup *l, node *value) {
    if (!is_in_step(ctx, l))
        return fail(&ctx->failure, LZ_ERROR_UNSUPPORTED,
                    LOOKUP " is read-only outside its transform; clone it, or write to its source");
    builder *b = &ctx->builder;
    tensor parent = l->parent; /* the write may move `l` */
    node *slice = ir_reshape(b, ir_strided(b, value, &l->view), l->index->rank, shape_of(l->index));
    return tensor_write(&parent, ir_scatter(b, OP_SCATTER, tensor_read(&parent), l->index, slice, l->axis), false);
}

bool trace_write(lz_context *ctx, storage *s, node *value) {
    trace *t = ctx->tracing.trace;
    note_write_near_copies(t, s);
    const lookup *own = lookup_in(t, s);
    if (own) return write_to_parent(ctx, own, value);
    if (!storage_write(ctx, s, value)) return false;
    forget_unused(t);
    for (int i = 0; i < t->lookup_count; i++)
        if (t->lookups[i].source == s && !follow_source(ctx, &t->lookups[i])) return false;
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
            return fail(&t->owner->failure, LZ_ERROR_UNSUPPORTED,
                        "result %d is " LOOKUP ", which cannot leave it as a view; return a clone", i);
    }
    return true;
}

void lookups_free(trace *t) {
    while (t->lookup_count) forget(t, t->lookup_count - 1);
    memory_free(t->lookups);
}
