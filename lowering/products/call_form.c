/* Puts a contraction into the form that a call takes. */
#include "ir/shorthand.h"
#include "lowering/products/rewrite.h"

/* ---- Reading a factor where it lies ---- */

static extent run_size(const lowering *l, const contraction *c, axis_set run) {
    extent size = extent_of(1);
    for (int i = 0; i < c->rank; i++)
        if (has_axis(run, i)) size = extent_mul(l->symbols, size, c->sizes[i]);
    return size;
}

bool factor_is_addressable(const lowering *l, const factors *f, int factor) {
    const contraction c = f->c;
    product_axes axes = classify_axes(&c);
    view_info view = factor_addresses(l, factor ? f->y : f->x, &c, factor ? c.b : c.a);
    axis_set own = factor ? axes.columns : axes.rows, run = last_run(l, own, c.sizes, &view, &view);
    if (last_run(l, axes.depth, c.sizes, &view, &view) != axes.depth) return false;
    if (run != own && volume_of(l, &c, run) < l->tuning->least_call_run) return false;

    extent depth_stride = view.strides[last_axis(axes.depth)];
    if (!own) return extent_is(depth_stride, 1);
    extent own_stride = view.strides[last_axis(own)];
    int component = shape_component_axis(l->symbols, c.rank, c.sizes);
    if (component != NO_AXIS && run != axis_bit(last_axis(own))) run &= ~axis_bit(component);
    /* One way its elements are adjacent, and the other way they do not overlap. */
    return (extent_is(depth_stride, 1) && extent_at_most(l->symbols, run_size(l, &c, axes.depth), own_stride)) ||
           (extent_is(own_stride, 1) && extent_at_most(l->symbols, run_size(l, &c, run), depth_stride));
}

/* ---- The order of the axes ---- */

/* A contraction's axes, other than those of size 1, in a call's order. Each end is the next part's start. */
typedef struct call_order {
    int axes[LZ_MAX_RANK];
    int batch_end, leading_end, rows_end, columns_end, count;
} call_order;

static int append_axes(call_order *o, const contraction *c, axis_set axes) {
    for (int i = 0; i < c->rank; i++)
        if (has_axis(axes, i) && !extent_is(c->sizes[i], 1)) o->axes[o->count++] = i;
    return o->count;
}

/* The larger factor's layout orders the depth, so that it needs no copy. */
static void sort_depth(const lowering *l, const factors *f, call_order *o) {
    const contraction *c = &f->c;
    bool by_x = volume_of(l, c, c->a) >= volume_of(l, c, c->b);
    view_info view = factor_addresses(l, by_x ? f->x : f->y, c, by_x ? c->a : c->b);
    for (int k = o->columns_end + 1; k < o->count; k++) {
        int axis = o->axes[k], at = k;
        int64_t stride = extent_hint(l->symbols, view.strides[axis]);
        for (; at > o->columns_end && extent_hint(l->symbols, view.strides[o->axes[at - 1]]) < stride; at--)
            o->axes[at] = o->axes[at - 1];
        o->axes[at] = axis;
    }
}

static call_order order_axes(const lowering *l, const factors *f) {
    const contraction *c = &f->c;
    product_axes axes = classify_axes(c);
    /* Columns that the result has ahead of its rows stay there if enough follow, and the call repeats over them. */
    axis_set leading = axes.rows ? axes.columns & first_axes(last_axis(axes.rows)) : 0;
    if (volume_of(l, c, axes.columns & ~leading) < l->tuning->least_repeated_run) leading = 0;
    call_order o = {0};
    o.batch_end = append_axes(&o, c, axes.batch);
    o.leading_end = append_axes(&o, c, leading);
    o.rows_end = append_axes(&o, c, axes.rows);
    o.columns_end = append_axes(&o, c, axes.columns & ~leading);
    append_axes(&o, c, axes.depth);
    if (!is_nested_shape(l, c->rank, c->sizes)) sort_depth(l, f, &o);
    return o;
}

/* A shape is one only if its component axis comes before its ragged ones. */
static bool keeps_components_first(const lowering *l, const contraction *c, const call_order *o) {
    int component = shape_component_axis(l->symbols, c->rank, c->sizes);
    for (int k = 0; component != NO_AXIS && k < o->count && o->axes[k] != component; k++)
        if (is_ragged(l->symbols, c->sizes[o->axes[k]])) return false;
    return true;
}

/* `x`, which has the contraction's axes `own`, with them in the call's order. */
static node *reordered(builder *b, node *x, axis_set own, const call_order *o) {
    axis_map map = {.source_rank = x->rank};
    for (int k = 0; k < o->count; k++) {
        if (!has_axis(own, o->axes[k])) continue;
        int source = place_in(own, o->axes[k]);
        map.sizes[map.rank] = shape_of(x)[source];
        map.sources[map.rank] = (int8_t)source;
        map.steps[map.rank++] = extent_of(1);
    }
    return ir_view(b, x, &map);
}

static node *in_original_order(builder *b, node *result, const contraction *c, const call_order *o) {
    axis_map back = {.source_rank = o->columns_end};
    for (int i = 0; i < c->rank; i++) {
        if (!has_axis(c->result, i)) continue;
        back.sizes[back.rank] = c->sizes[i];
        back.sources[back.rank] = NO_AXIS;
        for (int k = 0; k < o->columns_end; k++)
            if (o->axes[k] == i) back.sources[back.rank] = (int8_t)k;
        back.steps[back.rank++] = extent_of(1);
    }
    return ir_view(b, result, &back);
}

/* Sums across components become one sum over the packed rows, if every ragged axis is summed. */
static node *packed_rows(builder *b, node *x, int depth_count) {
    int order[LZ_MAX_RANK], rank = x->rank;
    for (int i = 0; i < rank; i++) order[i] = (i + rank - depth_count) % rank;
    x = ir_merge(b, ir_permute(b, x, order), first_axes(depth_count - 1));
    return ir_move_axis(b, x, 0, x->rank - 1);
}

static node *inlined_after_all(product_rewrite *r, const factors *f) {
    product_record inlined = {as_sum_of_products(r, f), .spec = describe_product(r->l, f)};
    inlined.spec.widens = false;
    inlined.offer = choose_product(&inlined.spec, r->l->target, AS_LOOPS);
    LIST_PUSH(&r->l->short_arena, r->records, inlined);
    return (node *)inlined.node;
}

static node *as_one_call(product_rewrite *r, const factors *f, product_offer offer) {
    lowering *l = r->l;
    builder *b = r->builder;
    const contraction *c = &f->c;
    call_order o = order_axes(l, f);
    if (!keeps_components_first(l, c, &o)) return inlined_after_all(r, f);
    bool keeps_dtypes = f->widens || target_multiplies(l->target, f->x->dtype);
    node *x = keeps_dtypes ? f->x : widen(b, f->x), *y = keeps_dtypes ? f->y : widen(b, f->y);
    x = reordered(b, x, c->a, &o);
    y = reordered(b, y, c->b, &o);
    int component = shape_component_axis(l->symbols, c->rank, c->sizes), rank = o.count;
    if (component != NO_AXIS && !has_axis(c->result, component)) {
        x = packed_rows(b, x, o.count - o.columns_end);
        y = packed_rows(b, y, o.count - o.columns_end);
        rank = o.columns_end + 1;
    }
    if (f->widens) { /* last, so that the record finds the narrow factors just beneath */
        x = ir_cast(b, x, wide_dtype(f));
        y = ir_cast(b, y, wide_dtype(f));
        if (wide_dtype(f) == LZ_INT32 && (x->op != OP_CAST || y->op != OP_CAST)) return inlined_after_all(r, f);
    }
    axis_set all = first_axes(rank), rows = first_axes(o.rows_end) & ~first_axes(o.leading_end);
    axis_set columns = first_axes(o.columns_end) & ~first_axes(o.batch_end) & ~rows;
    node *result = ir_contract_at(b, r->precision, x, all & ~columns, y, all & ~rows, first_axes(o.columns_end));
    if (result->op == OP_CONTRACT)
        LIST_PUSH(&l->short_arena, r->records,
                  (product_record){result, offer, {.widens = f->widens}, .has_pixel_rows = r->has_pixel_rows});
    return in_original_order(b, result, c, &o);
}

/* ---- Cutting the depth ---- */

/* The depth's axes that the factors cannot step through as one with the rest. Making a product for each of
 * their indices and adding those up is cheaper than copying the factors, if the products are small. */
static axis_set axes_summed_afterwards(const lowering *l, const factors *f) {
    const contraction *c = &f->c;
    if (is_nested_shape(l, c->rank, c->sizes)) return 0;
    view_info x = factor_addresses(l, f->x, c, c->a), y = factor_addresses(l, f->y, c, c->b);
    axis_set depth = classify_axes(c).depth, run = last_run(l, depth, c->sizes, &x, &y), outer = depth & ~run;
    double written_and_read = 2 * volume_of(l, c, c->result | outer);
    bool saves_traffic = written_and_read < volume_of(l, c, c->a) + volume_of(l, c, c->b);
    bool has_long_calls = volume_of(l, c, run) >= l->tuning->least_repeated_run;
    return volume_of(l, c, outer) > 1 && saves_traffic && has_long_calls ? outer : 0;
}

static node *summed_afterwards(product_rewrite *r, factors f, product_offer offer, axis_set later) {
    axis_set reduced = 0;
    f.c.result |= later;
    for (int i = 0; i < f.c.rank; i++) reduced |= (axis_set)has_axis(later, i) << place_in(f.c.result, i);
    return ir_reduce(r->builder, OP_SUM, as_one_call(r, &f, offer), reduced);
}

/* Whether threads had better share out the depth than the result. Each then reads only its part of both factors of a
 * long sum with a small result, and reads whole rows of a matrix that a vector multiplies. */
static bool is_shared_by_depth(const lowering *l, const factors *f) {
    const tuning *t = l->tuning;
    const contraction *c = &f->c;
    product_axes axes = classify_axes(c);
    int threads = l->target->threads;
    bool can_be_cut = c->rank < LZ_MAX_RANK && !is_nested_shape(l, c->rank, c->sizes) &&
                      is_constant_in(c->sizes[first_axis(axes.depth)], t->least_part_depth * threads, INT64_MAX);
    if (threads == 1 || volume_of(l, c, axes.batch) > 1 || !can_be_cut || f->has_prologue) return false;

    double depth = volume_of(l, c, axes.depth), columns = volume_of(l, c, axes.columns);
    if (volume_of(l, c, axes.rows) == 1) {
        view_info y = factor_addresses(l, f->y, c, c->b);
        if (extent_is(y.strides[last_axis(axes.depth)], 1)) return false; /* then columns are the long runs */
        bool has_short_runs = columns * dtype_bytes(f->y->dtype) < threads * t->least_streamed_run_bytes;
        return has_short_runs && depth >= (double)(t->least_vector_depth_a_thread * threads);
    }
    bool has_small_partial_results = volume_of(l, c, c->result) * threads <= t->partial_results_a_term * depth;
    return depth >= t->least_split_depth && has_small_partial_results && t->split_depth_a_column * columns <= depth;
}

static node *by_parts_of_the_depth(product_rewrite *r, const factors *f, product_offer offer) {
    builder *b = r->builder;
    const contraction *c = &f->c;
    int axis = first_axis(classify_axes(c).depth), in_x = place_in(c->a, axis), in_y = place_in(c->b, axis);
    int64_t depth = constant_of(c->sizes[axis]), part = depth / r->l->target->threads;

    factors parts = {{c->rank + 1, c->a << 1 | 1, c->b << 1 | 1, c->result << 1 | 1, {extent_of(depth / part)}}};
    memcpy(parts.c.sizes + 1, c->sizes, sizeof(extent) * c->rank);
    parts.c.sizes[axis + 1] = extent_of(part);
    parts.widens = f->widens;
    parts.x = cut_into_parts(b, f->x, in_x, part);
    parts.y = cut_into_parts(b, f->y, in_y, part);
    node *most = reduce_for_target(r->l, b, OP_SUM, as_one_call(r, &parts, offer), axis_bit(0));
    if (depth % part == 0) return most;

    factors rest = {*c, after_parts(b, f->x, in_x, part), .widens = f->widens};
    rest.y = after_parts(b, f->y, in_y, part);
    rest.c.sizes[axis] = extent_of(depth % part);
    return ir_binary(b, OP_ADD, most, as_sum_of_products(r, &rest));
}

node *as_calls(product_rewrite *r, factors f, product_offer offer) {
    if (offer.packs_b) return as_one_call(r, &f, offer); /* the copy is whole already */
    axis_set later = axes_summed_afterwards(r->l, &f);
    if (later) return summed_afterwards(r, f, offer, later);
    return is_shared_by_depth(r->l, &f) ? by_parts_of_the_depth(r, &f, offer) : as_one_call(r, &f, offer);
}
