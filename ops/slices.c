/* Views of a part of one dimension. Positions are extents, so they may be run-time integers. */
#include "ops/views.h"

static bool take_sliced_dim(const tensor *v, int64_t dim, int *axis) {
    if (!v->view.rank) return BAD_INDEX(builder_of(v), "it cannot be applied to a 0-d tensor");
    return take_dim(builder_of(v), dim, v->view.rank, axis);
}

static bool take_position(lz_context *ctx, lz_tensor handle, extent *position) {
    const tensor *t = ctx ? op_argument_in(ctx, handle) : NULL;
    if (!t) return false;
    if (kind_of(t->dtype) != KIND_INTEGER)
        return BAD_ARGUMENT(builder_of(t), "a position must be an integer, but is %s", lz_dtype_name(t->dtype));
    return tensor_demand_extent(t, position);
}

static extent wrapped(symbols *s, extent position, extent size) {
    return extent_at_most(s, 0, position) ? position : extent_add(s, position, size);
}

/* The caller has checked the bounds. */
static void restrict_to(tensor *v, int axis, extent start, extent count, int64_t step) {
    symbols *s = symbols_of(v);
    if (v->is_nested && !axis) {
        if (!extent_is(start, 0) || !extent_is(count, v->view.sizes[0]))
            narrow_components(v, extent_pin(s, start), extent_pin(s, count), step);
        return;
    }
    extent *stride = &v->view.strides[axis];
    v->view.offset = extent_add(s, v->view.offset, extent_mul(s, start, *stride));
    v->view.sizes[axis] = count;
    if (step <= LZ_MAX_ELEMENTS) *stride = extent_mul(s, *stride, step);
}

static bool narrow(tensor *v, int64_t dim, extent start, extent length) {
    symbols *s = symbols_of(v);
    int axis;
    if (!take_sliced_dim(v, dim, &axis)) return false;
    extent size = v->view.sizes[axis], first = wrapped(s, start, size);
    if (!extent_at_most(s, 0, length))
        return BAD_ARGUMENT(builder_of(v), "the length is negative: %" PRId64, extent_hint(s, length));
    bool starts_inside = extent_at_most(s, 0, first);
    if (!starts_inside || !extent_at_most(s, extent_add(s, first, length), size))
        return fail(failure_of(v), starts_inside && extent_at_most(s, first, size) ? LZ_ERROR_ARGUMENT : LZ_ERROR_INDEX,
                    "start %" PRId64 " and length %" PRId64 " do not fit in dimension %d of %s", extent_hint(s, start),
                    extent_hint(s, length), axis, TENSOR_SHAPE_TEXT(v));
    restrict_to(v, axis, first, length, 1);
    return true;
}

bool select_index(tensor *v, int64_t dim, extent index) {
    symbols *s = symbols_of(v);
    int axis;
    if (!take_sliced_dim(v, dim, &axis)) return false;
    extent size = v->view.sizes[axis], at = wrapped(s, index, size);
    if (!extent_at_most(s, 0, at) || !extent_at_most(s, extent_add(s, at, 1), size))
        return BAD_INDEX(builder_of(v), "index %" PRId64 " is out of range for dimension %d of %s",
                         extent_hint(s, index), axis, TENSOR_SHAPE_TEXT(v));
    if (v->is_nested && !axis) {
        select_component(v, extent_pin(s, at));
    } else {
        restrict_to(v, axis, at, extent_of(1), 1);
        drop_dimension(&v->view, axis);
    }
    return true;
}

/* `start` and `end` are NULL where they were left out. */
static bool slice(tensor *v, int64_t dim, const extent *start, const extent *end, int64_t step) {
    symbols *s = symbols_of(v);
    int axis;
    if (!take_sliced_dim(v, dim, &axis)) return false;
    step = take_fixed_size(builder_of(v), step);
    if (step <= 0) return BAD_ARGUMENT(builder_of(v), "the step must be positive, but is %" PRId64, step);
    extent size = v->view.sizes[axis];
    extent first =
        start ? extent_least(s, extent_greatest(s, wrapped(s, *start, size), extent_of(0)), size) : extent_of(0);
    extent last = end ? extent_least(s, extent_greatest(s, wrapped(s, *end, size), first), size) : size;
    extent count = extent_sub(s, last, first);
    restrict_to(v, axis, first, step == 1 ? count : extent_floor_divide(s, extent_add(s, count, step - 1), step), step);
    return true;
}

lz_tensor lz_narrow(lz_tensor t, int64_t dim, int64_t start, int64_t length) {
    tensor v;
    return end_view(t, "narrow", &v,
                    start_view(t, &v) &&
                        narrow(&v, dim, take_size(builder_of(&v), start), take_size(builder_of(&v), length)));
}

lz_tensor lz_select(lz_tensor t, int64_t dim, int64_t index) {
    tensor v;
    return end_view(t, "select", &v, start_view(t, &v) && select_index(&v, dim, take_size(builder_of(&v), index)));
}

lz_tensor lz_slice(lz_tensor t, int64_t dim, int64_t start, int64_t end, int64_t step) {
    tensor v;
    if (!start_view(t, &v)) return op_failed(t.context, "slice");
    extent first = take_size(builder_of(&v), start), last = take_size(builder_of(&v), end);
    return end_view(t, "slice", &v,
                    slice(&v, dim, start == LZ_UNSET ? NULL : &first, end == LZ_UNSET ? NULL : &last, step));
}

/* Takes two positions, either of which may be left out if `is_optional`. Finding one may sync and so collect
 * unused extents; but an extent that is not a constant comes from a handle, which keeps it. */
static bool take_positions(lz_tensor t, const lz_tensor *handles, bool is_optional, extent *positions) {
    if (!op_argument(t)) return false;
    for (int i = 0; i < 2; i++)
        if (!(is_optional && is_none(handles[i])) && !take_position(t.context, handles[i], &positions[i])) return false;
    return true;
}

lz_tensor lz_narrow_at(lz_tensor t, int64_t dim, lz_tensor start, lz_tensor length) {
    tensor v;
    extent at[2];
    bool is_ready = take_positions(t, (lz_tensor[]){start, length}, false, at) && start_view(t, &v);
    return end_view(t, "narrow", &v, is_ready && narrow(&v, dim, at[0], at[1]));
}

lz_tensor lz_select_at(lz_tensor t, int64_t dim, lz_tensor index) {
    tensor v;
    extent at;
    int axis;
    const tensor *x = op_argument(t), *position = x ? op_argument_in(t.context, index) : NULL;
    if (position && !x->is_nested && needs_lookup(position))
        return take_sliced_dim(x, dim, &axis) ? select_by_lookup(x, axis, position) : op_failed(t.context, "select");
    bool is_ready = position && take_position(t.context, index, &at) && start_view(t, &v);
    return end_view(t, "select", &v, is_ready && select_index(&v, dim, at));
}

lz_tensor lz_slice_at(lz_tensor t, int64_t dim, lz_tensor start, lz_tensor end, int64_t step) {
    tensor v;
    extent at[2];
    bool is_ready = take_positions(t, (lz_tensor[]){start, end}, true, at) && start_view(t, &v);
    return end_view(t, "slice", &v,
                    is_ready && slice(&v, dim, is_none(start) ? NULL : &at[0], is_none(end) ? NULL : &at[1], step));
}

/* ---- Cutting a dimension into parts ---- */

typedef struct cut {
    lz_tensor source;
    const char *name;
    builder *builder;
    int axis;
    int64_t count;
    extent length, size;  /* of the whole, and of each part but the last */
    const int64_t *sizes; /* or of each part */
    bool unbinds;
} cut;

static bool start_cut(cut *c, lz_tensor source, const char *name, int64_t dim) {
    *c = (cut){source, name};
    const tensor *t = op_argument(source);
    if (!t || !take_sliced_dim(t, dim, &c->axis)) return false;
    c->builder = builder_of(t);
    if (is_ragged(symbols_of(t), t->view.sizes[c->axis]))
        return BAD_ARGUMENT(c->builder, "dimension %d of %s is ragged", c->axis, TENSOR_SHAPE_TEXT(t));
    c->length = t->view.sizes[c->axis];
    if (t->is_nested) c->length = extent_of(extent_pin(symbols_of(t), c->length));
    return true;
}

static int64_t end_cut(const cut *c, bool is_ready, lz_tensor *parts, int64_t capacity) {
    if (!is_ready || !(parts || capacity <= 0 || BAD_ARGUMENT(c->builder, "there is no room for the parts"))) {
        op_failed(c->source.context, c->name);
        return -1;
    }
    symbols *s = c->builder->symbols;
    extent start = extent_of(0);
    for (int64_t i = 0; i < c->count && i < capacity; i++) {
        extent size = c->sizes ? take_size(c->builder, c->sizes[i]) : c->size;
        if (!c->sizes && i == c->count - 1) size = extent_sub(s, c->length, start);
        tensor v;
        is_ready = start_view(c->source, &v) &&
                   (c->unbinds ? select_index(&v, c->axis, start) : narrow(&v, c->axis, start, size));
        start = extent_add(s, start, size);
        parts[i] = end_view(c->source, c->name, &v, is_ready);
        if (lz_check(parts[i])) return -1;
    }
    return c->count;
}

/* The count is guarded, and the sizes stay free. */
static void count_parts(cut *c, int64_t if_empty) {
    symbols *s = c->builder->symbols;
    if (!extent_at_most(s, 1, c->length)) {
        c->count = if_empty;
        return;
    }
    c->count = divide_up(extent_hint(s, c->length), extent_hint(s, c->size));
    extent_at_most(s, c->length, extent_mul(s, c->size, c->count));
    extent_at_most(s, c->length, extent_mul(s, c->size, c->count - 1));
}

int64_t lz_split(lz_tensor t, int64_t size, int64_t dim, lz_tensor *parts, int64_t capacity) {
    cut c;
    if (!start_cut(&c, t, "split", dim)) return end_cut(&c, false, parts, capacity);
    symbols *s = c.builder->symbols;
    c.size = take_size(c.builder, size);
    bool is_ready =
        extent_at_most(s, 1, c.size) || (extent_equal(s, c.size, 0) && extent_equal(s, c.length, 0)) ||
        BAD_ARGUMENT(c.builder, "the size of a part must be positive, but is %" PRId64, extent_hint(s, c.size));
    if (is_ready) count_parts(&c, 1);
    return end_cut(&c, is_ready, parts, capacity);
}

static bool check_part_sizes(const cut *c, lz_ints sizes) {
    symbols *s = c->builder->symbols;
    extent rest = c->length;
    bool fits = true;
    for (int i = 0; fits && i < sizes.count; i++) {
        extent size = take_size(c->builder, sizes.values[i]);
        rest = extent_sub(s, rest, size);
        fits = extent_at_most(s, 0, size) && extent_at_most(s, 0, rest);
    }
    return (fits && extent_equal(s, rest, 0)) ||
           BAD_ARGUMENT(c->builder, "the sizes must not be negative, and must add up to %" PRId64,
                        extent_hint(s, c->length));
}

int64_t lz_split_with_sizes(lz_tensor t, lz_ints sizes, int64_t dim, lz_tensor *parts, int64_t capacity) {
    cut c;
    bool is_ready =
        start_cut(&c, t, "split", dim) && check_ints(c.builder, sizes, INT32_MAX) && check_part_sizes(&c, sizes);
    c.sizes = sizes.values;
    c.count = sizes.count;
    return end_cut(&c, is_ready, parts, capacity);
}

int64_t lz_chunk(lz_tensor t, int64_t chunks, int64_t dim, lz_tensor *parts, int64_t capacity) {
    cut c;
    bool is_ready = start_cut(&c, t, "chunk", dim) &&
                    ((chunks = take_fixed_size(c.builder, chunks)) > 0 ||
                     BAD_ARGUMENT(c.builder, "there must be at least one chunk, not %" PRId64, chunks));
    if (is_ready) {
        symbols *s = c.builder->symbols;
        c.size = extent_floor_divide(s, extent_add(s, c.length, chunks - 1), chunks);
        count_parts(&c, chunks);
    }
    return end_cut(&c, is_ready, parts, capacity);
}

int64_t lz_unbind(lz_tensor t, int64_t dim, lz_tensor *parts, int64_t capacity) {
    cut c;
    bool is_ready = start_cut(&c, t, "unbind", dim);
    c.size = extent_of(1);
    if (is_ready) c.count = extent_pin(c.builder->symbols, c.length);
    c.unbinds = true;
    return end_cut(&c, is_ready, parts, capacity);
}
