/* A select at a position that only a run will know cannot be a view, so it is a *lookup*: a gathered copy that is kept
 * in step with its source. A write to the copy is scattered into the source, and a write to the source is gathered
 * again. Whatever else could tell the copy from a view is refused. */
#include "ops/core/access.h"
#include "ops/core/trace.h"
#include "ops/indexing.h"
#include "ops/views.h"

#define LOOKUP "a slice whose position is a tensor of a compiled program or of a body"

/* The element of a storage's value that gave a position. */
typedef struct origin {
    node *value;
    extent offset;
} origin;

/* It holds a reference to each of its storages and nodes. */
typedef struct lookup {
    storage *copy, *source; /* the second is no lookup itself */
    /* Its source is a view of `source` or of an earlier lookup, and its positions have been checked. It has none if a
     * transform made the copy, which then lacks what follows too. */
    selection slice;
    origin origins[LZ_MAX_RANK];
    tensor whole;    /* the slice as it lies in the copy */
    axis_map layout; /* the copy as a view of the slice */
    int level_count;
    uint64_t epoch;
} lookup;

bool needs_lookup(const tensor *position) {
    const lz_context *ctx = position->context;
    const node *n = position->storage->value;
    extent known;
    return n->traits & (TRAIT_PLACEHOLDER | ctx->body_levels) && !(n->traits & ctx->batched_levels) &&
           n->op != OP_SCALAR && !position->view.rank && kind_of(position->dtype) == KIND_INTEGER &&
           !tensor_known_extent(position, &known);
}

/* ---- The list ---- */

static const lookup *lookup_in(const lz_context *ctx, const storage *s) {
    for (int i = 0; i < ctx->lookups.count; i++)
        if (ctx->lookups.items[i].copy == s) return &ctx->lookups.items[i];
    return NULL;
}

storage *lookup_source(lz_context *ctx, storage *s) {
    const lookup *l = lookup_in(ctx, s);
    return l ? l->source : s;
}

static void forget(lz_context *ctx, int index) {
    lookup *l = &ctx->lookups.items[index];
    storage_release(ctx, l->copy);
    storage_release(ctx, l->source);
    if (l->slice.indexed_count) storage_release(ctx, l->slice.source.storage);
    for (int k = 0; k < l->slice.indexed_count; k++) {
        storage_release(ctx, l->slice.indexed[k].positions.storage);
        node_release(ctx, l->origins[k].value);
    }
    memmove(l, l + 1, sizeof *l * (size_t)(--ctx->lookups.count - index));
}

static void forget_unused(lz_context *ctx) {
    for (int i = ctx->lookups.count; i--;)
        if (ctx->lookups.items[i].copy->references == 1) forget(ctx, i);
}

static bool remember(lz_context *ctx, const lookup *l) {
    lookup_list *all = &ctx->lookups;
    if (!RESERVE(all->items, all->capacity, all->count + 1)) return fail_memory(&ctx->failure);
    all->items[all->count++] = *l;
    l->copy->references++;
    l->source->references++;
    if (l->slice.indexed_count) l->slice.source.storage->references++;
    for (int k = 0; k < l->slice.indexed_count; k++) {
        l->slice.indexed[k].positions.storage->references++;
        node_retain(l->origins[k].value);
    }
    return true;
}

bool lookup_add(lz_context *ctx, storage *copy, storage *source) {
    return lookup_in(ctx, copy) || remember(ctx, &(lookup){copy, lookup_source(ctx, source)});
}

void lookups_free(lz_context *ctx) {
    while (ctx->lookups.count) forget(ctx, ctx->lookups.count - 1);
    memory_free(ctx->lookups.items);
    ctx->lookups = (lookup_list){0};
}

/* Whether it can be kept in step with its source. It cannot once it has left a transform. */
static bool is_in_step(const lz_context *ctx, const lookup *l) {
    if (!l->slice.indexed_count || !l->slice.source.storage->value || l->level_count > ctx->level_count) return false;
    return !l->level_count || ctx->level_epochs[l->level_count - 1] <= l->epoch;
}

/* ---- Making one ---- */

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

/* What the copy holds, given its source's present value. */
static node *gathered(const lookup *l) {
    return ir_view(builder_of(&l->whole), selected_values(&l->slice), &l->layout);
}

static bool are_same_view(const tensor *a, const tensor *b) {
    size_t bytes = sizeof(extent) * (size_t)a->view.rank;
    return a->storage == b->storage && a->dtype == b->dtype && a->is_conjugated == b->is_conjugated &&
           a->is_negated == b->is_negated && a->detached_levels == b->detached_levels && a->view.rank == b->view.rank &&
           extent_is(a->view.offset, b->view.offset) && !memcmp(a->view.sizes, b->view.sizes, bytes) &&
           !memcmp(a->view.strides, b->view.strides, bytes);
}

bool are_same_lookup(const tensor *a, const tensor *b) {
    return lookup_in(a->context, a->storage) && are_same_view(a, b);
}

static bool is_of_this_level(const lz_context *ctx, const lookup *l) {
    return l->copy->value && is_in_step(ctx, l) && l->level_count == ctx->level_count;
}

/* A select of all of another lookup adds a position to that one's, so that x[i, :, j] moves only its own elements. */
static void start_lookup(lookup *l, const tensor *source, int axis, const tensor *position) {
    lz_context *ctx = source->context;
    const lookup *outer = lookup_in(ctx, source->storage);
    if (outer && is_of_this_level(ctx, outer) && are_same_view(source, &outer->whole))
        *l = *outer;
    else
        *l = (lookup){NULL, lookup_source(ctx, source->storage), {*source, .sliced = first_axes(source->view.rank)}};
    selection *s = &l->slice;
    int own_axis = 0;
    while (!has_axis(s->sliced, own_axis) || count_axes(s->sliced & first_axes(own_axis)) < axis) own_axis++;
    s->sliced &= ~axis_bit(own_axis);
    l->origins[s->indexed_count] = (origin){position->storage->value, position->view.offset};
    s->indexed[s->indexed_count++] = (struct indexed_axis){own_axis, NO_AXIS, *position};
    l->level_count = ctx->level_count;
    l->epoch = ctx->epoch;
}

static bool selects_alike(const lookup *a, const lookup *b) {
    bool is_same =
        a->slice.indexed_count == b->slice.indexed_count && are_same_view(&a->slice.source, &b->slice.source);
    for (int k = 0; is_same && k < a->slice.indexed_count; k++)
        is_same = a->slice.indexed[k].axis == b->slice.indexed[k].axis && a->origins[k].value == b->origins[k].value &&
                  extent_is(a->origins[k].offset, b->origins[k].offset);
    return is_same;
}

/* Fills the copy of a lookup whose positions are in place. */
static lz_tensor finish_lookup(lookup *l) {
    const tensor *source = &l->slice.source;
    lz_context *ctx = source->context;
    view_info view = source->view;
    for (int axis = view.rank; axis--;)
        if (!has_axis(l->slice.sliced, axis)) drop_dimension(&view, axis);
    l->whole = *source;
    if (!measure_selection(&l->slice) || !lay_out(&ctx->symbols, &view, &l->layout)) return op_failed(ctx, "select");
    lz_tensor result = op_result(ctx, "select", gathered(l), &(result_options){.like = source});
    tensor *made = lz_check(result) ? NULL : op_argument(result);
    if (!made) return result;
    view_copy(&made->view, &view);
    l->whole = *made;
    l->copy = made->storage;
    return remember(ctx, l) ? result : op_failed(ctx, "select");
}

lz_tensor select_by_lookup(const tensor *t, int axis, const tensor *index) {
    lz_context *ctx = t->context;
    forget_unused(ctx);
    lookup l;
    start_lookup(&l, t, axis, index);
    for (const lookup *old = ctx->lookups.items; old && old < ctx->lookups.items + ctx->lookups.count; old++)
        if (is_of_this_level(ctx, old) && selects_alike(old, &l)) return op_view("select", &old->whole);
    if (extent_equal(&ctx->symbols, t->view.sizes[axis], 0))
        fail(&ctx->failure, LZ_ERROR_INDEX, "every index is out of range for dimension %d of size 0", axis);
    node *checked = checked_position(&ctx->builder, tensor_read(index), t->view.sizes[axis], axis);
    storage *position = ctx->failure.status ? NULL : storage_create(ctx, storage_claim(ctx, checked, 0));
    if (!position) return op_failed(ctx, "select");
    int last = l.slice.indexed_count - 1;
    l.slice.indexed[last].positions = (tensor){ctx, position, LZ_INT64};
    node *read = l.origins[last].value = index->storage->value;
    node_retain(read);
    lz_tensor result = finish_lookup(&l);
    node_release(ctx, read);
    storage_release(ctx, position);
    return result;
}

bool check_not_lookup(const tensor *t) {
    return !lookup_in(t->context, t->storage) ||
           fail(failure_of(t), LZ_ERROR_UNSUPPORTED, LOOKUP " does not have its source's storage; clone it first");
}

/* ---- Writes ---- */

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
    if (!is_open_to_writes(&l->slice.source)) return false;
    tensor table;
    node *scattered = scatter_selected(&l->slice, OP_SCATTER, ir_strided(&ctx->builder, value, &l->whole.view), &table);
    return tensor_write(&table, scattered, false);
}

bool lookups_write(lz_context *ctx, storage *s, node *value) {
    const lookup *own = lookup_in(ctx, s);
    if (own) return write_to_parent(ctx, own, value);
    if (!storage_write(ctx, s, value)) return false;
    forget_unused(ctx);
    for (int i = 0; i < ctx->lookups.count; i++)
        if (ctx->lookups.items[i].source == s && !follow_source(ctx, &ctx->lookups.items[i])) return false;
    return true;
}

bool lookups_stay_inside(const trace *t, const tensor *const *results, int count) {
    lz_context *ctx = t->owner;
    for (int i = 0; i < count; i++) {
        const storage *source = lookup_source(ctx, results[i]->storage);
        if (source == results[i]->storage) continue;
        bool is_seen = trace_find_storage(t, source) >= 0;
        for (int k = 0; k < count; k++)
            is_seen |= results[k]->storage != results[i]->storage && lookup_source(ctx, results[k]->storage) == source;
        if (is_seen)
            return fail(&ctx->failure, LZ_ERROR_UNSUPPORTED,
                        "result %d is " LOOKUP ", which cannot leave it as a view; return a clone", i);
    }
    return true;
}
