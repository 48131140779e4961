/* lz_vmap. A result keeps its view info, over a storage that holds one old storage for each example. */
#include <inttypes.h>

#include "ops/transforms/call.h"
#include "ops/transforms/chunks.h"

typedef struct mapping {
    invocation call;
    extent size;
    /* For each result, its storage's value for every example. NULL for a tensor from outside, which is expanded;
     * one that the function made, as with zeros_like, must be writable for each example. */
    node **storages;
} mapping;

/* Sets `dim` to entry `i` of in_dims or out_dims, for a batch of this rank. */
static bool choose_dim(build_scope *w, const char *what, lz_ints dims, int i, int count, int rank, int *dim) {
    if (dims.count < 0 || (dims.count > 1 && dims.count != count) || (dims.count && !dims.values))
        return REFUSE(w, LZ_ERROR_ARGUMENT, "there are %d %ss, but dimensions for %d", count, what, dims.count);
    int64_t given = dims.count ? dims.values[dims.count > 1 ? i : 0] : 0;
    if (given != LZ_UNSET && (given < -rank || given >= rank))
        return REFUSE(w, LZ_ERROR_INDEX, "%s %d has %d dimensions with its batch, so that cannot be dimension %" PRId64,
                      what, i, rank, given);
    *dim = given == LZ_UNSET ? NO_AXIS : (int)(given < 0 ? given + rank : given);
    return true;
}

static bool find_batch(mapping *m, lz_ints in_dims) {
    invocation *c = &m->call;
    build_scope *w = &c->work;
    int first = -1;
    for (int i = 0; i < c->count; i++) {
        const tensor *t = op_argument(c->arguments[i].outer);
        int *dim = &c->arguments[i].batch_dim;
        if (!choose_dim(w, "argument", in_dims, i, c->count, t->view.rank, dim)) return false;
        if (*dim == NO_AXIS) continue;
        symbols *s = symbols_of(t);
        extent size = t->view.sizes[*dim];
        if (t->is_nested && (*dim == 0 || is_ragged(s, size)))
            return REFUSE(w, LZ_ERROR_UNSUPPORTED,
                          "argument %d is nested, so only a regular dimension after the first can be mapped", i);
        if (first < 0) {
            first = i;
            m->size = size;
        } else if (!extent_equal(s, size, m->size)) {
            return REFUSE(w, LZ_ERROR_ARGUMENT,
                          "the batch sizes differ: argument %d has %" PRId64 ", and argument %d has %" PRId64, first,
                          extent_hint(s, m->size), i, extent_hint(s, size));
        }
    }
    return first >= 0 || REFUSE(w, LZ_ERROR_ARGUMENT, "at least one argument must be mapped");
}

/* If each example lies within one slab of the storage's trailing axes, makes `window` those slabs and
 * moves `example` into its own. Then strides and offsets, and so as_strided, mean inside what they do
 * outside. */
static bool find_slabs(tensor *example, extent batch_stride, view_info *window) {
    view_info *view = &example->view;
    const node *value = storage_value(example);
    if (example->is_nested || example->dtype != value->dtype || shape_is_empty(view->rank, view->sizes) ||
        !is_constant(batch_stride) || !is_constant(view->offset))
        return false;
    int64_t reach = 1, slab = 1;
    for (int i = 0; i < view->rank; i++) {
        if (!is_constant(view->sizes[i]) || !is_constant(view->strides[i]) || constant_of(view->strides[i]) < 0)
            return false;
        reach += (constant_of(view->sizes[i]) - 1) * constant_of(view->strides[i]);
    }
    int first = value->rank;
    for (; first && value->rank - first + 1 < LZ_MAX_RANK; first--) {
        int64_t size = is_constant(shape_of(value)[first - 1]) ? constant_of(shape_of(value)[first - 1]) : 0;
        if (size <= 0 || slab * size > constant_of(batch_stride) || constant_of(batch_stride) % (slab * size)) break;
        slab *= size;
    }
    if (constant_of(view->offset) % slab + reach > slab) return false;
    view_contiguous(symbols_of(example), window, value->rank - first, shape_of(value) + first);
    int64_t offset = constant_of(view->offset);
    window->offset = extent_of(offset - offset % slab);
    view->offset = extent_of(offset % slab);
    return true;
}

static bool mark_argument(mapping *m, int i) {
    invocation *c = &m->call;
    argument *a = &c->arguments[i];
    const tensor *outer = op_argument(a->outer);
    if (!outer) return build_scope_failed(&c->work);
    tensor example = *outer, source = *outer;
    extent size = outer->view.sizes[a->batch_dim], stride = outer->view.strides[a->batch_dim];
    drop_dimension(&example.view, a->batch_dim);
    bool has_slabs = find_slabs(&example, stride, &source.view);
    if (!has_slabs) source.view = example.view;
    a->layout = layout_of(&source);
    add_dimension(&source.view, 0, size, stride);
    if (!call_mark(c, i, &source)) return false;
    if (!has_slabs) return true;
    a->inner_view.view = example.view;
    return !lz_check(op_redescribe(a->inner, c->work.name, &a->inner_view));
}

static void batch_tape(void *state) {
    mapping *m = state;
    invocation *c = &m->call;
    builder *b = build_scope_builder(&c->work);
    node **values = tape_vmap(b, &c->tape, &m->size);
    tape_backdate(&c->tape, values);
    m->storages = ARENA_NEW(&c->work.arena, node *, c->result_count);
    for (int i = 0; i < c->result_count; i++) {
        node *value = values[c->results[i].storage];
        if (result_is_inside(c, i))
            m->storages[i] = build_scope_hold(&c->work, value);
        else if (storage_is_from_inside(&c->results[i].description) && value->rank < LZ_MAX_RANK)
            m->storages[i] = build_scope_hold(&c->work, vmap_repeat(b, value, m->size));
    }
    for (int i = 0; i < c->count; i++) {
        argument *a = &c->arguments[i];
        if (a->written == NO_ENTRY) continue;
        bool is_batched = c->tape.entries.items[a->written].is_inside;
        a->update = build_scope_hold(&c->work, argument_update(c, a, values[a->written], is_batched));
    }
}

/* If `t` is a view of a mapped argument that strides can describe, makes it that view of the caller's
 * tensor, and sets the stride between examples. */
static bool view_of_argument(const invocation *c, tensor *t, extent *stride) {
    int index = viewed_argument(c, t);
    if (index < 0) return false;
    const argument *a = &c->arguments[index];
    tensor first_example = a->source;
    drop_dimension(&first_example.view, 0);
    extent step = a->source.view.strides[0];
    if (a->source.is_nested || !recount_exactly(symbols_of(t), &step, a->source.dtype, t->dtype) ||
        !view_outside(a, &first_example, t))
        return false;
    *stride = step;
    return true;
}

/* Whether so many of its elements are exactly its storage, so that the next example starts at a whole one. */
static bool fills_storage(const tensor *t, extent count) {
    symbols *s = symbols_of(t);
    const node *value = storage_value(t);
    int ratio = dtype_bytes(t->dtype) / dtype_bytes(value->dtype);
    return ratio <= 1 || extent_equal(s, extent_mul(s, count, ratio), shape_volume(s, value->rank, shape_of(value)));
}

static bool batch_result(mapping *m, int i, lz_ints out_dims) {
    invocation *c = &m->call;
    build_scope *w = &c->work;
    tensor t = c->results[i].description;
    node *value = m->storages[i];
    int dim;
    if (!choose_dim(w, "result", out_dims, i, c->result_count, t.view.rank + 1, &dim)) return false;
    if (dim == NO_AXIS)
        return !result_is_inside(c, i) ||
               REFUSE(w, LZ_ERROR_ARGUMENT, "result %d is batched, so it needs a dimension for the batch", i);
    if (t.view.rank == LZ_MAX_RANK) return REFUSE(w, LZ_ERROR_LIMIT, "result %d has no room for another dimension", i);
    if (t.is_nested && dim == 0)
        return REFUSE(w, LZ_ERROR_ARGUMENT, "result %d is nested, so its batch must come after dimension 0", i);
    extent stride = value ? tensor_storage_volume(&t) : extent_of(0);
    if (view_of_argument(c, &t, &stride)) value = NULL;
    if (value && !fills_storage(&t, stride))
        return REFUSE(w, LZ_ERROR_ARGUMENT,
                      "result %d views as %s a tensor whose bytes are not a multiple of %d; clone it", i,
                      lz_dtype_name(t.dtype), dtype_bytes(t.dtype));
    add_dimension(&t.view, dim, m->size, stride);
    t.is_number = false;
    return call_replace_result(c, i, t, value);
}

static bool map_chunks(mapping *m, lz_function f, lz_vmap_options options, int capacity) {
    invocation *c = &m->call;
    int count = vmap_in_chunks(c, f, options, m->size, c->handles, capacity);
    c->result_count = (int)larger(count, 0);
    return count >= 0 && ((c->results = ARENA_NEW(&c->work.arena, result, count)) || build_scope_failed(&c->work));
}

static bool map_function(mapping *m, lz_function f, lz_vmap_options options, int capacity) {
    invocation *c = &m->call;
    if (options.randomness < LZ_RANDOM_ERROR || options.randomness > LZ_RANDOM_DIFFERENT)
        return REFUSE(&c->work, LZ_ERROR_ARGUMENT, "the randomness is not one of lz_randomness");
    if (options.chunk_size < 0) return REFUSE(&c->work, LZ_ERROR_ARGUMENT, "the chunk size is negative");
    if (!find_batch(m, options.in_dims)) return false;
    bool is_chunked = options.chunk_size && options.chunk_size < LZ_MAX_ELEMENTS &&
                      !extent_at_most(build_scope_builder(&c->work)->symbols, m->size, options.chunk_size);
    if (is_chunked) return map_chunks(m, f, options, capacity);
    if (!call_open(c, (level){true, options.randomness, m->size})) return false;
    for (int i = 0; i < c->count; i++)
        if (c->arguments[i].batch_dim != NO_AXIS && !mark_argument(m, i)) return false;
    if (!call_invoke(c, f, capacity) || !build_scope_run(&c->work, batch_tape, m)) return false;
    call_close(c);
    for (int i = 0; i < c->result_count; i++)
        if (!batch_result(m, i, options.out_dims)) return false;
    return true;
}

int lz_vmap(lz_context *ctx, lz_function f, lz_vmap_options options, const lz_tensor *args, int count,
            lz_tensor *results, int capacity) {
    if (!ctx) return -1;
    mapping m = {0};
    bool is_well =
        call_begin(&m.call, ctx, "vmap", f, args, count) && map_function(&m, f, options, results ? capacity : 0);
    int result_count = call_leave(&m.call, is_well, results);
    build_scope_end(&m.call.work);
    return result_count;
}
