#include "ops/transforms/call.h"

#include "ops/arguments.h"

build_scope build_scope_begin(lz_context *ctx, const char *name) {
    return (build_scope){ctx, name, {.failure = &recorder_of(ctx)->failure}};
}

void build_scope_end(build_scope *w) {
    for (int i = 0; i < w->held.count; i++) node_release(w->context, w->held.items[i]);
    arena_free(&w->arena);
}

bool build_scope_failed(build_scope *w) {
    op_failed(w->context, w->name);
    return false;
}

bool build_scope_run(build_scope *w, void (*body)(void *state), void *state) {
    return attempt(w->arena.failure, body, state) || build_scope_failed(w);
}

node *build_scope_hold(build_scope *w, node *n) {
    LIST_PUSH(&w->arena, w->held, n);
    node_retain(n);
    return n;
}

layout layout_of(const tensor *t) {
    layout l = {.is_nested = t->is_nested, .is_number = t->is_number};
    if (!pointwise_order(&t, 1, t->view.rank, l.order))
        for (int i = 0; i < t->view.rank; i++) l.order[i] = i;
    return l;
}

lz_tensor layout_result(build_scope *w, const layout *l, node *value) {
    return op_result(w->context, w->name, value,
                     &(result_options){l->order, .is_nested = l->is_nested, .is_number = l->is_number});
}

bool call_begin(invocation *c, lz_context *ctx, const char *name, lz_function f, const lz_tensor *args, int count) {
    *c = (invocation){build_scope_begin(ctx, name), lz_scope_begin(ctx)};
    build_scope *w = &c->work;
    if (!f.call) return REFUSE(w, LZ_ERROR_ARGUMENT, "the function is NULL");
    if (count < 0 || (count && !args)) return REFUSE(w, LZ_ERROR_ARGUMENT, "the list of arguments is invalid");
    c->arguments = ARENA_NEW(&w->arena, argument, count);
    c->handles = ARENA_NEW(&w->arena, lz_tensor, LZ_MAX_RESULTS);
    if (!c->arguments || !c->handles) return build_scope_failed(w);
    for (; c->count < count; c->count++) {
        const tensor *t = op_argument_in(ctx, args[c->count]);
        if (!t) return build_scope_failed(w);
        c->arguments[c->count] =
            (argument){op_view(name, t), .outer_storage = t->storage, .layout = layout_of(t), .batch_dim = NO_AXIS,
                       .outer_view = *t, .written = NO_ENTRY};
        if (lz_check(c->arguments[c->count].outer)) return false;
    }
    return true;
}

bool call_open(invocation *c, level description) {
    c->tape = (tape){&c->work.arena, level_open(c->work.context, description)};
    c->is_open = c->tape.level >= 0;
    return c->is_open || build_scope_failed(&c->work);
}

void call_close(invocation *c) {
    if (c->is_open) level_close(c->work.context);
    c->is_open = false;
}

bool call_mark(invocation *c, int i, const tensor *source) {
    argument *a = &c->arguments[i];
    a->source = *source;
    a->marker = ir_marker(build_scope_builder(&c->work), tensor_read(source), c->tape.level, a->batch_dim != NO_AXIS);
    if (!a->marker) return build_scope_failed(&c->work);
    node_retain(a->marker);
    a->inner = layout_result(&c->work, &a->layout, a->marker);
    if (lz_check(a->inner)) return false;
    a->inner_view = a->target = *op_argument(a->inner);
    a->inner_storage = a->target.storage;
    node_retain(a->agreed_value = storage_value(&a->target));
    return true;
}

node *argument_update(invocation *c, const argument *a, node *value, bool is_batched) {
    if (a->batch_dim == NO_AXIS) return value;
    builder *b = build_scope_builder(&c->work);
    const view_info *view = &a->outer_view.view;
    axis_set kept = first_axes(view->rank) & ~(is_batched ? 0 : axis_bit(a->batch_dim));
    return ir_broadcast(b, is_batched ? ir_move_axis(b, value, 0, a->batch_dim) : value, view->rank, view->sizes, kept);
}

int viewed_argument(const invocation *c, const tensor *t) {
    for (int i = 0; i < c->count; i++)
        if (c->arguments[i].inner_storage == t->storage) return i;
    return -1;
}

/* The strides of `view` once each axis in `joined` is one with the next, if they step evenly. */
static bool merge_strides(symbols *s, const view_info *view, axis_set joined, extent *strides) {
    bool has_stride = false; /* whether the axes that are being joined have had a size other than 1 */
    for (int i = 0, count = 0; i < view->rank; i++) {
        if (!i || !has_axis(joined, i - 1)) {
            strides[count++] = view->strides[i];
            has_stride = false;
        }
        if (extent_is(view->sizes[i], 1)) continue;
        if (has_stride && !extent_equal(s, strides[count - 1], extent_mul(s, view->sizes[i], view->strides[i])))
            return false;
        strides[count - 1] = view->strides[i];
        has_stride = true;
    }
    return true;
}

bool recount_exactly(symbols *s, extent *count, lz_dtype from, lz_dtype to) {
    if (dtype_bytes(from) == dtype_bytes(to)) return true;
    return extent_divide(s, extent_mul(s, *count, dtype_bytes(from)), extent_of(dtype_bytes(to)), count);
}

/* Makes `view` address the same bytes in elements of another dtype, if it can. Narrower ones get an axis of their own,
 * and wider ones must make up whole rows. */
static bool recount_view(symbols *s, view_info *view, lz_dtype from, lz_dtype to) {
    if (dtype_bytes(from) == dtype_bytes(to)) return true;
    if (dtype_bytes(from) > dtype_bytes(to)) {
        if (view->rank == LZ_MAX_RANK) return false;
        add_dimension(view, view->rank, extent_of(1), extent_of(1));
    }
    int last = view->rank - 1;
    bool fits = last >= 0 && extent_is(view->strides[last], 1) && recount_exactly(s, &view->sizes[last], from, to) &&
                recount_exactly(s, &view->offset, from, to);
    for (int i = 0; fits && i < last; i++) fits = recount_exactly(s, &view->strides[i], from, to);
    return fits;
}

/* The view that the inner storage is a compact copy of, in its order. */
static view_info in_memory_order(const argument *a, const tensor *like) {
    view_info view = {.rank = like->view.rank, .offset = like->view.offset};
    for (int i = 0; i < view.rank; i++) {
        view.sizes[i] = like->view.sizes[a->layout.order[i]];
        view.strides[i] = like->view.strides[a->layout.order[i]];
    }
    return view;
}

bool view_outside(const argument *a, const tensor *like, tensor *t) {
    symbols *s = symbols_of(t);
    if (like->dtype != t->dtype && (like->is_conjugated || like->is_negated)) return false;
    view_info outside = in_memory_order(a, like);
    if (!recount_view(s, &outside, like->dtype, t->dtype)) return false;
    if (!view_is_contiguous(s, &outside)) {
        if (like->is_nested) return false;
        axis_map map;
        extent strides[LZ_MAX_RANK];
        if (!merge_strides(s, &outside, view_resolve(s, &t->view, outside.rank, outside.sizes, &map), strides))
            return false;
        map_addresses(s, &map, strides, &t->view);
    }
    t->view.offset = extent_add(s, t->view.offset, outside.offset);
    t->storage = like->storage;
    t->is_conjugated ^= like->is_conjugated;
    t->is_negated ^= like->is_negated;
    t->detached_levels |= like->detached_levels;
    return true;
}

/* A mapped argument's inner storage may have gaps between its elements. Writing those back too keeps a small write
 * small, since the caller's storage then simply follows the inner one; but no other argument may have written them. */
static bool may_write_all_back(const invocation *c, const argument *a) {
    for (const argument *other = c->arguments; other < c->arguments + c->count; other++)
        if (other != a && other->inner_storage && storages_overlap(other->outer_storage, a->outer_storage))
            return false;
    return a->batch_dim != NO_AXIS && !a->is_stale && !a->source.is_nested;
}

static void collect(void *state) {
    invocation *c = state;
    c->results = ARENA_NEW(&c->work.arena, result, c->result_count);
    for (int i = 0; i < c->result_count; i++) {
        const tensor *t = op_argument(c->handles[i]);
        c->results[i] = (result){*t, tape_add(&c->tape, build_scope_hold(&c->work, storage_value(t)))};
    }
    for (argument *a = c->arguments; a < c->arguments + c->count; a++) {
        const tensor *inner = is_none(a->inner) ? NULL : op_argument(a->inner);
        if (!inner || storage_value(inner) == a->agreed_value) continue;
        if (may_write_all_back(c, a)) {
            inner = &a->target;
            a->outer_view = a->source;
            a->batch_dim = 0;
        }
        a->written = tape_add(&c->tape, build_scope_hold(&c->work, tensor_read(inner)));
        a->is_changed = true;
    }
}

bool call_invoke(invocation *c, lz_function f, int capacity) {
    build_scope *w = &c->work;
    lz_tensor *inner_args = ARENA_NEW(&w->arena, lz_tensor, c->count);
    if (!inner_args) return build_scope_failed(w);
    for (int i = 0; i < c->count; i++) {
        const argument *a = &c->arguments[i];
        inner_args[i] = op_view(w->name, op_argument(is_none(a->inner) ? a->outer : a->inner));
        if (lz_check(inner_args[i])) return false;
    }

    aliases_begin(c);
    int count = call_function(w->context, f, inner_args, c->count, c->handles);
    int changed = aliases_end(c);
    if (count < 0) return build_scope_failed(w);
    if (changed >= 0)
        return REFUSE(
            w, LZ_ERROR_UNSUPPORTED,
            "the memory that argument %d shares was changed while the function ran; write to the tensor instead",
            changed);
    if (count > capacity) return REFUSE(w, LZ_ERROR_ARGUMENT, "there are %d results, but room for %d", count, capacity);
    for (const argument *a = c->arguments; a < c->arguments + c->count; a++)
        if (!op_argument(a->outer) || (!is_none(a->inner) && !op_argument(a->inner))) return build_scope_failed(w);
    c->result_count = count;
    return build_scope_run(w, collect, c);
}

bool call_replace_result(invocation *c, int i, tensor description, node *value) {
    result *r = &c->results[i];
    for (const result *earlier = c->results; value && !r->new_storage && earlier < r; earlier++)
        if (earlier->storage == r->storage) r->new_storage = earlier->new_storage;
    if (value && !r->new_storage) {
        lz_tensor holder = op_result(c->work.context, c->work.name, value, NULL);
        if (lz_check(holder)) return false;
        r->new_storage = op_argument(holder)->storage;
    }
    if (value) description.storage = r->new_storage;
    description.detached_levels &= first_axes(c->tape.level);
    c->handles[i] = op_view(c->work.name, &description);
    return !lz_check(c->handles[i]);
}

static bool write_back(invocation *c) {
    for (const argument *a = c->arguments; a < c->arguments + c->count; a++) {
        if (!a->update || !lz_check(op_write_through(a->outer, c->work.name, &a->outer_view, a->update))) continue;
        lz_check_writes(c->work.context); /* so that the next sync does not report it again */
        return false;
    }
    return true;
}

/* What stands for a storage of the function's once the call is over. */
static storage *storage_outside(const invocation *c, storage *inside) {
    for (const argument *a = c->arguments; a < c->arguments + c->count; a++)
        if (a->inner_storage == inside) return a->outer_storage;
    for (const result *r = c->results; r < c->results + c->result_count; r++)
        if (r->description.storage == inside && r->new_storage) return r->new_storage;
    return inside;
}

/* A result that was a lookup stays one in its new storage. */
static bool forward_lookups(invocation *c) {
    lz_context *ctx = c->work.context;
    for (const result *r = c->results; r < c->results + c->result_count; r++) {
        storage *source = r->new_storage ? lookup_source(ctx, r->description.storage) : NULL;
        if (!source || source == r->description.storage) continue;
        if (!lookup_add(ctx, r->new_storage, storage_outside(c, source))) return build_scope_failed(&c->work);
    }
    return true;
}

int call_leave(invocation *c, bool is_well, lz_tensor *results) {
    call_close(c);
    is_well = is_well && write_back(c) && forward_lookups(c);
    for (argument *a = c->arguments; a && a < c->arguments + c->count; a++) {
        if (a->marker) node_release(c->work.context, a->marker);
        if (a->agreed_value) node_release(c->work.context, a->agreed_value);
    }
    int handed = is_well && results ? c->result_count : 0;
    for (int i = 0; i < handed; i++) lz_keep(c->handles[i]);
    lz_scope_end(c->scope);
    for (int i = 0; i < handed; i++) {
        const tensor *t = op_argument(c->handles[i]);
        results[i] = t ? op_view(c->work.name, t) : op_failed(c->work.context, c->work.name);
        is_well &= !lz_check(results[i]);
        lz_release(c->handles[i]);
    }
    return is_well ? c->result_count : -1;
}
