/* Making nested tensors and taking them apart. Every other op treats them as tensors with ragged sizes. */
#include "ops/formulas.h"
#include "ops/views.h"

static int64_t *allocate_sizes(builder *b, int64_t count) {
    if (count < 0 || count > INT32_MAX) {
        (void)BAD_ARGUMENT(b, "%" PRId64 " is not a number of components", count);
        return NULL;
    }
    int64_t *values = memory_allocate(sizeof *values * (size_t)(count + 1));
    if (!values) fail_memory(b->failure);
    return values;
}

static bool check_nested(const tensor *t) {
    return t &&
           (t->is_nested || BAD_ARGUMENT(builder_of(t), "the tensor of shape %s is not nested", TENSOR_SHAPE_TEXT(t)));
}

/* ---- Some of the components ---- */

static int64_t component_start(symbols *s, const view_info *view, int64_t component) {
    extent stride = view->strides[0], count = view->sizes[0];
    if (!is_ragged(s, stride)) return component * extent_pin(s, stride);
    if (component >= extent_pin(s, count)) return extent_pin(s, extent_total(s, count, stride));
    return extent_at(s, extent_prefix(s, count, stride), component);
}

void select_component(tensor *v, int64_t component) {
    symbols *s = symbols_of(v);
    view_info *view = &v->view;
    view->offset = extent_of(extent_at(s, view->offset, component) + component_start(s, view, component));
    drop_dimension(view, 0);
    for (int i = 0; i < view->rank; i++) {
        view->sizes[i] = extent_of(extent_at(s, view->sizes[i], component));
        view->strides[i] = extent_of(extent_at(s, view->strides[i], component));
    }
    v->is_nested = false;
}

typedef struct selection {
    int64_t first, count, step;
    int64_t *values; /* room for one for each */
} selection;

/* Replaces each ragged atom of `e`, so that sizes and strides stay the same multiples of each other. */
static extent restricted(symbols *s, extent e, const selection *chosen) {
    if (!is_ragged(s, e)) return e;
    const polynomial p = *polynomial_of(s, e);
    extent result = extent_of(0);
    for (const monomial *m = p.terms; m < p.terms + p.term_count; m++) {
        extent term = extent_of(m->coefficient);
        for (int f = 0; f < m->degree; f++) {
            extent factor = s->atoms[m->atoms[f]].self;
            if (is_ragged(s, factor)) {
                for (int64_t c = 0; c < chosen->count; c++)
                    chosen->values[c] = extent_at(s, factor, chosen->first + c * chosen->step);
                factor = extent_ragged(s, chosen->values, chosen->count);
            }
            term = extent_mul(s, term, factor);
        }
        result = extent_add(s, result, term);
    }
    return result;
}

void narrow_components(tensor *v, int64_t first, int64_t count, int64_t step) {
    symbols *s = symbols_of(v);
    view_info *view = &v->view;
    selection chosen = {first, count, count > 1 ? step : 1, allocate_sizes(builder_of(v), count)};
    if (!chosen.values) return;
    view->offset = extent_add(s, restricted(s, view->offset, &chosen), component_start(s, view, first));
    if (chosen.step == 1 || !is_ragged(s, view->strides[0])) {
        view->strides[0] = extent_mul(s, restricted(s, view->strides[0], &chosen), chosen.step);
    } else {
        for (int64_t c = 0, at = first; c < count; c++, at += step)
            chosen.values[c] = component_start(s, view, at + step) - component_start(s, view, at);
        view->strides[0] = extent_ragged(s, chosen.values, count);
    }
    view->sizes[0] = extent_count(s, count);
    for (int i = 1; i < view->rank; i++) {
        view->sizes[i] = restricted(s, view->sizes[i], &chosen);
        view->strides[i] = restricted(s, view->strides[i], &chosen);
    }
    memory_free(chosen.values);
}

/* ---- From dense tensors ---- */

/* The shape of components with `rank` sizes each. A dimension is ragged if they differ in it; and dimension 1
 * is if they differ in none, so that a batch of equal lengths is like any other. */
static bool nested_shape(builder *b, const int64_t *sizes, int64_t count, int rank, extents *shape) {
    if (rank < 0 || (!sizes && count && rank)) return BAD_ARGUMENT(b, "the list of sizes is invalid");
    int64_t *column = check_rank_limit(b, (int)smaller(rank, LZ_MAX_RANK) + 1) ? allocate_sizes(b, count) : NULL;
    if (!column) return false;
    axis_set ragged = 0;
    int64_t total = 0;
    for (int64_t c = 0; c < count && total <= LZ_MAX_ELEMENTS; c++) {
        int64_t volume = 1;
        if (rank && !take_shape(b, (lz_ints){sizes + c * rank, rank}, shape)) break;
        for (int i = 0; i < rank; i++) {
            if (sizes[c * rank + i] != sizes[i]) ragged |= axis_bit(i);
            volume *= larger(sizes[c * rank + i], 1);
        }
        total += volume;
    }
    if (total > LZ_MAX_ELEMENTS) fail(b->failure, LZ_ERROR_LIMIT, "the components have more than 2^48 elements");
    shape->rank = rank + 1;
    shape->sizes[0] = extent_count(b->symbols, count);
    for (int i = 0; i < rank && !b->failure->status; i++) {
        for (int64_t c = 0; c < count; c++) column[c] = sizes[c * rank + i];
        shape->sizes[i + 1] = has_axis(ragged ? ragged : 1, i) ? extent_ragged(b->symbols, column, count)
                                                               : extent_of(count ? sizes[i] : 0);
    }
    memory_free(column);
    return !b->failure->status;
}

static bool check_dense(const tensor *t, int least_rank) {
    return (!t->is_nested && t->view.rank >= least_rank) ||
           BAD_ARGUMENT(builder_of(t), "it needs a dense tensor with at least %d dimensions, but has shape %s",
                        least_rank, TENSOR_SHAPE_TEXT(t));
}

/* Cuts the vector `v` into components. */
static bool cut_into(tensor *v, const extents *shape) {
    symbols *s = symbols_of(v);
    extent volume = shape_volume(s, shape->rank, shape->sizes), stride = v->view.strides[0];
    if (!extent_equal(s, volume, v->view.sizes[0]))
        return BAD_ARGUMENT(builder_of(v), "the components have %" PRId64 " elements, but the values have shape %s",
                            extent_hint(s, volume), TENSOR_SHAPE_TEXT(v));
    v->is_nested = true;
    v->view.rank = shape->rank;
    shape_strides(s, shape->rank, shape->sizes, v->view.strides);
    for (int i = 0; i < shape->rank; i++) {
        v->view.sizes[i] = shape->sizes[i];
        v->view.strides[i] = extent_mul(s, v->view.strides[i], stride);
    }
    return true;
}

lz_tensor lz_nested_from_sizes(lz_tensor values, const int64_t *sizes, int64_t count, int rank) {
    tensor v;
    extents shape;
    return end_view(values, "nested_from_sizes", &v,
                    start_view(values, &v) && check_dense(&v, 1) && check_rank(&v, "the values", 1) &&
                        nested_shape(builder_of(&v), sizes, count, rank, &shape) && cut_into(&v, &shape));
}

static bool cut_rows(tensor *v, const int64_t *offsets, int64_t count) {
    builder *b = builder_of(v);
    symbols *s = b->symbols;
    if (!offsets) return BAD_ARGUMENT(b, "there are no offsets");
    int64_t *lengths = check_dense(v, 1) && check_rank_limit(b, v->view.rank + 1) ? allocate_sizes(b, count) : NULL;
    if (!lengths) return false;
    bool is_valid = offsets[0] >= 0 && extent_at_most(s, bounded(offsets[count]), v->view.sizes[0]);
    for (int64_t c = 0; is_valid && c < count; c++)
        if ((is_valid = offsets[c] <= offsets[c + 1])) lengths[c] = offsets[c + 1] - offsets[c];
    if (is_valid) {
        v->is_nested = true;
        v->view.offset = extent_add(s, v->view.offset, extent_mul(s, offsets[0], v->view.strides[0]));
        v->view.sizes[0] = extent_ragged(s, lengths, count);
        add_dimension(&v->view, 0, extent_count(s, count), extent_mul(s, v->view.sizes[0], v->view.strides[0]));
    }
    memory_free(lengths);
    return is_valid ||
           BAD_ARGUMENT(b, "the offsets must not decrease, and must lie within the rows of %s", TENSOR_SHAPE_TEXT(v));
}

lz_tensor lz_nested_from_offsets(lz_tensor values, const int64_t *offsets, int64_t count) {
    tensor v;
    return end_view(values, "nested_from_offsets", &v, start_view(values, &v) && cut_rows(&v, offsets, count));
}

static node *without_padding(const tensor *t, const int64_t *lengths, int64_t count) {
    builder *b = builder_of(t);
    extents rows;
    if (!check_dense(t, 2) || !nested_shape(b, lengths, count, 1, &rows)) return NULL;
    if (!extent_equal(b->symbols, rows.sizes[0], t->view.sizes[0]) ||
        !extent_at_most(b->symbols, rows.sizes[1], t->view.sizes[1]))
        return NO_NODE(BAD_ARGUMENT(b, "%" PRId64 " lengths of up to %" PRId64 " do not fit shape %s", count,
                                    extent_hint(b->symbols, rows.sizes[1]), TENSOR_SHAPE_TEXT(t)));
    for (int i = 2; i < t->view.rank; i++) rows.sizes[i] = t->view.sizes[i];
    axis_map map;
    map_identity(&map, t->view.rank, rows.sizes);
    return ir_view(b, tensor_read(t), &map);
}

lz_tensor lz_nested_from_padded(lz_tensor padded, const int64_t *lengths, int64_t count) {
    const tensor *t = op_argument(padded);
    return plain_result(padded.context, "nested_from_padded", t ? without_padding(t, lengths, count) : NULL);
}

/* ---- From a list ---- */

typedef struct packing {
    lz_context *context;
    const lz_tensor *components;
    int64_t count, volume;
    int rank;
    lz_dtype dtype;
    int64_t *sizes;
    bool is_traced; /* some component's value cannot be read now, or has a derivative */
} packing;

static bool measure_components(packing *p) {
    builder *b = &recorder_of(p->context)->builder;
    if (p->count < 0 || p->count > INT32_MAX / LZ_MAX_RANK || (p->count && !p->components))
        return BAD_ARGUMENT(b, "the list of components is invalid");
    for (int64_t c = 0; c < p->count; c++) {
        const tensor *t = op_argument_in(p->context, p->components[c]);
        if (!t || !check_dense(t, 0)) return false;
        if (!c) {
            p->rank = t->view.rank;
            p->dtype = result_dtype(&t, 1);
            if (!(p->sizes = allocate_sizes(b, p->count * p->rank))) return false;
        }
        if (t->view.rank != p->rank)
            return BAD_ARGUMENT(b, "component %" PRId64 " has shape %s, but component 0 is %d-D", c,
                                TENSOR_SHAPE_TEXT(t), p->rank);
        if (strcmp(lz_device_of(p->components[c]), lz_device_of(p->components[0])) != 0)
            return BAD_ARGUMENT(b, "components 0 and %" PRId64 " are on different devices", c);
        int64_t *sizes = p->sizes + c * p->rank;
        for (int i = 0; i < p->rank; i++) sizes[i] = extent_pin(b->symbols, t->view.sizes[i]);
        extent shape[LZ_MAX_RANK];
        extents_of(p->rank, sizes, shape);
        p->volume = constant_of(extent_add(b->symbols, p->volume, shape_volume(b->symbols, p->rank, shape)));
        const node *value = tensor_read(t);
        if (!value) return false;
        p->is_traced |= (value->traits & (TRAIT_LEVELS | TRAIT_PLACEHOLDER)) != 0;
    }
    return p->volume <= LZ_MAX_ELEMENTS ||
           fail(b->failure, LZ_ERROR_LIMIT, "the components have more than 2^48 elements");
}

static lz_tensor pack_by_recording(const packing *p) {
    lz_tensor flat = lz_new_empty(p->components[0], LZ_INTS(p->volume), p->dtype);
    for (int64_t c = 0, start = 0; c < p->count && !lz_check(flat); c++) {
        int64_t volume = lz_numel(p->components[c]);
        lz_tensor part = lz_view(lz_narrow(flat, 0, start, volume), (lz_ints){p->sizes + c * p->rank, p->rank});
        lz_tensor written = lz_copy_(part, p->components[c]);
        if (lz_check(written)) return written;
        start += volume;
    }
    return flat;
}

/* A recorded graph would have a node for each component, and so need a new plan for each batch. So would one sync
 * that computed them all. */
static lz_tensor pack_on_host(const packing *p) {
    size_t item_bytes = lz_dtype_size(p->dtype);
    char *data = memory_allocate(item_bytes * (size_t)p->volume + 1), *next = data;
    failure *f = &recorder_of(p->context)->failure;
    if (!data) fail_memory(f);
    for (int64_t c = 0; c < p->count && !f->status; c++) tensor_compute_alone(op_argument(p->components[c]));
    for (int64_t c = 0; c < p->count && !f->status; c++) {
        lz_tensor part = p->components[c];
        size_t bytes = item_bytes * (size_t)lz_numel(part);
        lz_status status = lz_read(lz_dtype_of(part) == p->dtype ? part : lz_to(part, p->dtype), next, bytes);
        if (status) fail(f, status, "%s", lz_error(p->context));
        next += bytes;
    }
    lz_tensor flat = f->status ? op_failed(p->context, "nested_tensor")
                               : lz_from_data(p->context, data, LZ_INTS(p->volume), p->dtype);
    memory_free(data);
    return p->count && !lz_check(flat) ? lz_to_device(flat, lz_device_of(p->components[0])) : flat;
}

lz_tensor lz_nested_tensor(lz_context *ctx, const lz_tensor *components, int64_t count) {
    packing p = {ctx, components, count, .dtype = LZ_FLOAT32};
    lz_tensor result;
    if (ctx && measure_components(&p)) {
        composite c = composite_begin(ctx, "nested_tensor");
        lz_tensor flat = p.is_traced ? pack_by_recording(&p) : pack_on_host(&p);
        result = composite_end(c, lz_nested_from_sizes(flat, p.sizes, count, p.rank));
    } else {
        result = op_failed(ctx, "nested_tensor");
    }
    memory_free(p.sizes);
    return result;
}

static int64_t *list_component_sizes(builder *b, const lz_tensor *parts, int64_t count, int rank, int64_t *total) {
    symbols *s = b->symbols;
    *total = 0;
    for (int64_t k = 0; k < count; k++) {
        const tensor *t = op_argument(parts[k]);
        if (!check_nested(t) || !check_rank(t, "each part", rank + 1)) return NULL;
        *total += extent_pin(s, t->view.sizes[0]);
    }
    int64_t *sizes = allocate_sizes(b, *total * rank), *next = sizes;
    for (int64_t k = 0; sizes && k < count; k++) {
        const view_info *view = &op_argument(parts[k])->view;
        for (int64_t c = 0; c < extent_hint(s, view->sizes[0]); c++)
            for (int i = 1; i <= rank; i++) *next++ = extent_at(s, view->sizes[i], c);
    }
    return sizes;
}

lz_tensor join_components(lz_context *ctx, const lz_tensor *parts, int64_t count) {
    builder *b = &recorder_of(ctx)->builder;
    int rank = lz_dim(parts[0]) - 1;
    int64_t total, *sizes = list_component_sizes(b, parts, count, rank, &total);
    lz_tensor *flat = sizes ? memory_allocate(sizeof *flat * (size_t)count) : NULL;
    if (sizes && !flat) fail_memory(b->failure);
    if (!flat) {
        memory_free(sizes);
        return op_failed(ctx, "cat");
    }
    composite c = composite_begin(ctx, "cat");
    for (int64_t k = 0; k < count; k++) flat[k] = lz_flatten(lz_nested_values(parts[k]), 0, -1);
    lz_tensor result = lz_nested_from_sizes(lz_cat(flat, count, 0), sizes, total, rank);
    memory_free(flat);
    memory_free(sizes);
    return composite_end(c, result);
}

/* ---- Back to dense tensors ---- */

lz_tensor lz_to_padded_tensor(lz_tensor handle, lz_tensor padding) {
    op_inputs in = INPUTS(2, handle, padding);
    builder *b = in.builder;
    const tensor *t = in.at[0];
    if (!b || !check_nested(t)) return op_failed(in.context, "to_padded_tensor");
    extents shape = {t->view.rank};
    for (int i = 0; i < shape.rank; i++) {
        extent size = t->view.sizes[i];
        shape.sizes[i] = is_ragged(b->symbols, size) ? extent_of(extent_pin(b->symbols, size)) : size;
    }
    node *background = read_fill(in.at[1], t->dtype, extents_outline(&shape));
    return plain_result(in.context, "to_padded_tensor", placed(b, background, NULL, tensor_read(t)));
}

lz_tensor lz_nested_values(lz_tensor t) {
    tensor v;
    if (!start_view(t, &v) || !check_nested(&v)) return op_failed(t.context, "nested_values");
    symbols *s = symbols_of(&v);
    view_info *view = &v.view;
    axis_set joined = view->rank > 1;
    for (int i = 2; i < view->rank; i++)
        if (is_ragged(s, view->sizes[i])) joined = first_axes(view->rank - 1);
    extents shape;
    shape.rank = shape_merge(s, view->rank, view->sizes, joined, shape.sizes);
    bool is_packed = !is_ragged(s, view->offset);
    if (joined == 1 && is_packed && extent_is(view->strides[0], extent_mul(s, view->sizes[1], view->strides[1])) &&
        shape_component_axis(s, view->rank, view->sizes) == 0) {
        for (int i = 1; i < view->rank; i++) is_packed = is_packed && !is_ragged(s, view->strides[i]);
        if (is_packed) {
            drop_dimension(view, 0);
            view->sizes[0] = shape.sizes[0];
        }
    } else if ((is_packed = is_packed && view_is_contiguous(s, view))) {
        extent offset = view->offset;
        view_contiguous(s, view, shape.rank, shape.sizes);
        view->offset = offset;
    }
    if (!is_packed) return reshaped_copy(&v, "nested_values", extents_outline(&shape), false);
    v.is_nested = false;
    return end_view(t, "nested_values", &v, true);
}

int64_t lz_component_size(lz_tensor handle, int64_t component, int64_t dim) {
    const tensor *t = op_argument(handle);
    int axis;
    if (check_nested(t) && take_dim(builder_of(t), dim, t->view.rank, &axis)) {
        int64_t count = extent_pin(symbols_of(t), t->view.sizes[0]);
        if (component >= -count && component < count)
            return extent_at(symbols_of(t), t->view.sizes[axis], component < 0 ? component + count : component);
        (void)BAD_INDEX(builder_of(t), "component %" PRId64 " is out of range for %s", component, TENSOR_SHAPE_TEXT(t));
    }
    op_failed(handle.context, "component_size");
    return -1;
}
