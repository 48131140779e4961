/* Where a contraction goes. One that a library runs gets its axes in the order batch, rows, columns,
 * summed, with none of size 1. Any other becomes a sum of products, which loop nests fuse. */
#include "lowering/lowering.h"

enum {
    LARGEST_INLINE_VOLUME = 1 << 14, /* multiply-adds in one matrix product */
    LARGEST_INLINE_DEPTH = 4,        /* a sum this short is bound by memory, and best fused */
    LARGEST_CACHED_BYTES = 1 << 19,
    LEAST_ROW_RUN = 16,
    LEAST_SPLIT_DEPTH = 2048,
    LEAST_ROWS_FOR_COPY = 32,
    MOST_STREAMED_ROWS = 8,
    MOST_MIXED_ROWS = 16,
    LEAST_STREAMED_RUN_BYTES = 16 << 10,
};

static product_axes classify(const contraction *c) {
    return (product_axes){c->a & c->b & c->result, c->result & ~c->b, c->result & ~c->a,
                          first_axes(c->rank) & ~c->result};
}

product_axes product_axes_of(const node *n) {
    contraction c;
    node_contraction(n, &c);
    return classify(&c);
}

static double volume_of(const lowering *l, const contraction *c, axis_set axes) {
    double volume = 1;
    for (int i = 0; i < c->rank; i++)
        if (has_axis(axes, i)) volume *= (double)typical(l, c->sizes[i]);
    return volume;
}

static const node *source_of(const node *n) {
    return n->op == OP_VIEW ? n->operands[0] : n;
}

/* A factor's strides along the contraction's axes, if what it views were stored in row-major order. */
static void factor_addresses(symbols *s, const node *factor, const contraction *c, axis_set axes, view_info *view) {
    axis_map spread, own, both;
    map_broadcast(&spread, c->rank, c->sizes, axes);
    if (factor->op == OP_VIEW)
        node_map(factor, &own);
    else
        map_identity(&own, factor->rank, shape_of(factor));
    map_compose(s, &spread, &own, &both);
    extent strides[LZ_MAX_RANK];
    shape_strides(s, source_of(factor)->rank, shape_of(source_of(factor)), strides);
    map_addresses(s, &both, strides, view);
}

axis_set last_run(symbols *s, axis_set axes, const extent *sizes, const view_info *const *views, int view_count) {
    axis_set run = 0;
    for (int i = LZ_MAX_RANK - 1, inner = NO_AXIS; i >= 0; i--) {
        if (!has_axis(axes, i) || extent_is(sizes[i], 1)) continue;
        for (int v = 0; inner != NO_AXIS && v < view_count; v++)
            if (!extent_is(views[v]->strides[i], extent_mul(s, views[v]->strides[inner], sizes[inner]))) return run;
        run |= axis_bit(i);
        inner = i;
    }
    return run;
}

static int last_axis(axis_set axes) {
    return axes ? 31 - __builtin_clz(axes) : NO_AXIS;
}

static extent run_size(symbols *s, const contraction *c, axis_set run) {
    extent size = extent_of(1);
    for (int i = 0; i < c->rank; i++)
        if (has_axis(run, i)) size = extent_mul(s, size, c->sizes[i]);
    return size;
}

bool factor_is_addressable(lowering *l, const node *n, int factor) {
    symbols *s = l->symbols;
    contraction c;
    node_contraction(n, &c);
    product_axes axes = classify(&c);
    view_info view;
    const view_info *views = &view;
    factor_addresses(s, n->operands[factor], &c, factor ? c.b : c.a, &view);
    axis_set own = factor ? axes.columns : axes.rows;
    axis_set run = last_run(s, own, c.sizes, &views, 1);
    if (last_run(s, axes.summed, c.sizes, &views, 1) != axes.summed) return false;
    if (run != own && volume_of(l, &c, run) < LEAST_ROW_RUN) return false;
    extent summed_stride = view.strides[last_axis(axes.summed)];
    if (!own) return extent_is(summed_stride, 1);
    extent own_stride = view.strides[last_axis(own)];
    int component = shape_component_axis(s, c.rank, c.sizes);
    if (component != NO_AXIS && run != axis_bit(last_axis(own))) run &= ~axis_bit(component);
    return (extent_is(summed_stride, 1) && extent_at_most(s, run_size(s, &c, axes.summed), own_stride)) ||
           (extent_is(own_stride, 1) && extent_at_most(s, run_size(s, &c, run), summed_stride));
}

static node *as_sum_of_products(lowering *l, builder *b, const contraction *c, node *x, node *y) {
    lz_dtype dtype = widened(x->dtype);
    x = ir_broadcast(b, ir_cast(b, x, dtype), c->rank, c->sizes, c->a);
    y = ir_broadcast(b, ir_cast(b, y, dtype), c->rank, c->sizes, c->b);
    return prepare_reduction(l, b, OP_SUM, ir_binary(b, OP_MUL, x, y), first_axes(c->rank) & ~c->result);
}

/* A matrix-vector product is bound by memory. Loops stream the matrix as well as a library does, unless
 * it is large and they would cross its rows. */
static bool streams_well(lowering *l, const contraction *c, const node *matrix) {
    view_info view;
    factor_addresses(l->symbols, matrix, c, c->b, &view);
    product_axes axes = classify(c);
    return extent_is(view.strides[last_axis(axes.summed)], 1) || volume_of(l, c, axes.batch) > 1 ||
           is_half(matrix->dtype) || volume_of(l, c, c->b) * dtype_bytes(matrix->dtype) <= LARGEST_CACHED_BYTES;
}

/* Loops multiply rows by a factor that stays in the first cache as fast as a library does, for any number
 * of rows and with no cost for each call. */
static bool is_small_shared_factor(const lowering *l, const contraction *c, axis_set own, const node *y) {
    product_axes axes = classify(c);
    for (int i = 0; i < c->rank; i++)
        if (has_axis(own, i) && !is_constant(c->sizes[i])) return false;
    return l->target->blocks_steps && kind_of(y->dtype) == KIND_FLOAT && volume_of(l, c, axes.batch) == 1 &&
           volume_of(l, c, own) * dtype_bytes(widened(y->dtype)) <= (double)l->target->l1_bytes / 2;
}

/* So is a batch of products with a few rows each. Loops read each second factor once, where it lies. */
static bool has_few_rows_in_a_batch(const lowering *l, const contraction *c, const node *y) {
    product_axes axes = classify(c);
    return volume_of(l, c, axes.batch) > 1 && volume_of(l, c, axes.rows) <= MOST_STREAMED_ROWS &&
           kind_of(y->dtype) == KIND_FLOAT &&
           volume_of(l, c, axes.columns | axes.summed) * dtype_bytes(y->dtype) <= (double)l->target->l2_bytes;
}

/* A few rows that mix a few long ones, which loops can walk side by side. */
static bool mixes_few_rows(lowering *l, const contraction *c, const node *y) {
    product_axes axes = classify(c);
    view_info view;
    const view_info *views = &view;
    factor_addresses(l->symbols, y, c, c->b, &view);
    axis_set run = last_run(l->symbols, axes.columns, c->sizes, &views, 1);
    return is_small_shared_factor(l, c, c->a, y) && volume_of(l, c, axes.summed) <= MOST_MIXED_ROWS && run &&
           extent_is(view.strides[last_axis(run)], 1);
}

static bool suits_library(lowering *l, const contraction *c, const node *y) {
    product_axes axes = classify(c);
    double m = volume_of(l, c, axes.rows), n = volume_of(l, c, axes.columns), k = volume_of(l, c, axes.summed);
    if (!l->target->multiplies(widened(y->dtype)) || n <= 1 || k <= LARGEST_INLINE_DEPTH ||
        m * n * k <= LARGEST_INLINE_VOLUME || is_small_shared_factor(l, c, c->b, y))
        return false;
    return m <= 1 ? !streams_well(l, c, y) : !has_few_rows_in_a_batch(l, c, y) && !mixes_few_rows(l, c, y);
}

/* `x`, which has the contraction's axes `own`, with those of `order` that it has, in that order. */
static node *reordered(builder *b, node *x, axis_set own, const int *order, int count) {
    axis_map map = {.source_rank = x->rank};
    for (int k = 0; k < count; k++) {
        if (!has_axis(own, order[k])) continue;
        int source = count_axes(own & first_axes(order[k]));
        map.sizes[map.rank] = shape_of(x)[source];
        map.sources[map.rank] = (int8_t)source;
        map.steps[map.rank++] = extent_of(1);
    }
    return ir_view(b, x, &map);
}

static int append_axes(const contraction *c, axis_set axes, int *order, int count) {
    for (int i = 0; i < c->rank; i++)
        if (has_axis(axes, i) && !extent_is(c->sizes[i], 1)) order[count++] = i;
    return count;
}

/* Sums across components become one sum over the packed rows, if every ragged axis is summed. */
static node *packed_rows(builder *b, node *x, int summed_count) {
    int order[LZ_MAX_RANK], rank = x->rank;
    for (int i = 0; i < rank; i++) order[i] = (i + rank - summed_count) % rank;
    x = ir_merge(b, ir_permute(b, x, order), first_axes(summed_count - 1));
    return ir_move_axis(b, x, 0, x->rank - 1);
}

/* The summed axes that the factors cannot step through as one with the rest. Making a product for each of
 * their indices and adding those up is cheaper than copying the factors, if the products are small. */
static axis_set axes_summed_afterwards(lowering *l, const contraction *c, const node *x, const node *y) {
    if (shape_component_axis(l->symbols, c->rank, c->sizes) != NO_AXIS) return 0;
    view_info of_x, of_y;
    factor_addresses(l->symbols, x, c, c->a, &of_x);
    factor_addresses(l->symbols, y, c, c->b, &of_y);
    axis_set summed = classify(c).summed,
             run = last_run(l->symbols, summed, c->sizes, (const view_info *[]){&of_x, &of_y}, 2);
    axis_set outer = summed & ~run;
    bool pays = volume_of(l, c, outer) > 1 &&
                2 * volume_of(l, c, c->result | outer) < volume_of(l, c, c->a) + volume_of(l, c, c->b);
    return pays && volume_of(l, c, run) >= 4 * LEAST_ROW_RUN ? outer : 0;
}

static node *in_library_form(lowering *l, builder *b, const contraction *c, node *x, node *y) {
    symbols *s = l->symbols;
    product_axes axes = classify(c);
    int order[LZ_MAX_RANK];
    /* Columns that the result has ahead of its rows stay there if enough follow, and the product repeats over them. */
    axis_set leading = axes.rows ? axes.columns & first_axes(last_axis(axes.rows)) : 0;
    if (volume_of(l, c, axes.columns & ~leading) < 4 * LEAST_ROW_RUN) leading = 0;
    int batch_end = append_axes(c, axes.batch, order, 0), leading_end = append_axes(c, leading, order, batch_end);
    int rows_end = append_axes(c, axes.rows, order, leading_end);
    int columns_end = append_axes(c, axes.columns & ~leading, order, rows_end);
    int count = append_axes(c, axes.summed, order, columns_end);

    /* The component axis must stay ahead of the ragged ones in each factor and in the result. */
    int component = shape_component_axis(s, c->rank, c->sizes);
    bool sums_components = component != NO_AXIS && has_axis(axes.summed, component);
    for (int k = 0, seen = 0; component != NO_AXIS && k < count; k++) {
        seen |= order[k] == component;
        if (!seen && is_ragged(s, c->sizes[order[k]])) return as_sum_of_products(l, b, c, x, y);
    }
    if (component == NO_AXIS) { /* the larger factor's layout orders the sum, so that it needs no copy */
        bool by_x = volume_of(l, c, c->a) >= volume_of(l, c, c->b);
        view_info view;
        factor_addresses(s, by_x ? x : y, c, by_x ? c->a : c->b, &view);
        for (int k = columns_end + 1; k < count; k++)
            for (int at = k; at > columns_end &&
                             extent_hint(s, view.strides[order[at - 1]]) < extent_hint(s, view.strides[order[at]]);
                 at--) {
                int outer = order[at];
                order[at] = order[at - 1];
                order[at - 1] = outer;
            }
    }
    if (!l->target->multiplies(x->dtype)) {
        x = ir_cast(b, x, widened(x->dtype));
        y = ir_cast(b, y, x->dtype);
    }
    x = reordered(b, x, c->a, order, count);
    y = reordered(b, y, c->b, order, count);
    if (sums_components) {
        x = packed_rows(b, x, count - columns_end);
        y = packed_rows(b, y, count - columns_end);
        count = columns_end + 1;
    }
    axis_set all = first_axes(count), rows = first_axes(rows_end) & ~first_axes(leading_end);
    axis_set columns = first_axes(columns_end) & ~first_axes(batch_end) & ~rows;
    node *product = ir_contract(b, x, all & ~columns, y, all & ~rows, first_axes(columns_end));

    axis_map back = {.source_rank = columns_end};
    for (int i = 0; i < c->rank; i++) {
        if (!has_axis(c->result, i)) continue;
        back.sizes[back.rank] = c->sizes[i];
        back.sources[back.rank] = NO_AXIS;
        for (int k = 0; k < columns_end; k++)
            if (order[k] == i) back.sources[back.rank] = (int8_t)k;
        back.steps[back.rank++] = extent_of(1);
    }
    return ir_view(b, product, &back);
}

/* Whether threads had better share out the sum than the result. Each then reads only its part of both factors of a
 * long sum with a small result, and reads whole rows of a matrix that a vector multiplies. */
static bool is_shared_by_its_sum(const lowering *l, const contraction *c, lz_dtype dtype) {
    product_axes axes = classify(c);
    double depth = volume_of(l, c, axes.summed), columns = volume_of(l, c, axes.columns), threads = l->target->threads;
    if (threads == 1 || volume_of(l, c, axes.batch) > 1) return false;
    if (volume_of(l, c, axes.rows) == 1)
        return depth >= 32 * threads && columns * dtype_bytes(dtype) < threads * LEAST_STREAMED_RUN_BYTES;
    return depth >= LEAST_SPLIT_DEPTH && volume_of(l, c, c->result) * threads <= 2 * depth && 16 * columns <= depth;
}

/* Returns NULL if the product is not one for that. */
static node *by_parts_of_the_sum(lowering *l, builder *b, const contraction *c, node *x, node *y) {
    int axis = __builtin_ctz(classify(c).summed), threads = l->target->threads;
    if (!is_shared_by_its_sum(l, c, y->dtype) || c->rank == LZ_MAX_RANK || !is_constant(c->sizes[axis]) ||
        constant_of(c->sizes[axis]) < 8 * threads || shape_component_axis(l->symbols, c->rank, c->sizes) != NO_AXIS)
        return NULL;
    int64_t part = constant_of(c->sizes[axis]) / threads;
    int in_x = count_axes(c->a & first_axes(axis)), in_y = count_axes(c->b & first_axes(axis));
    contraction parts = {c->rank + 1,
                         c->a << 1 | 1,
                         c->b << 1 | 1,
                         c->result << 1 | 1,
                         {extent_of(constant_of(c->sizes[axis]) / part)}},
                rest = *c;
    memcpy(parts.sizes + 1, c->sizes, sizeof(extent) * c->rank);
    parts.sizes[axis + 1] = extent_of(part);
    node *x_parts = cut_into_parts(b, x, in_x, part);
    node *most = in_library_form(l, b, &parts, x_parts, cut_into_parts(b, y, in_y, part));
    most = prepare_reduction(l, b, OP_SUM, most, axis_bit(0));
    rest.sizes[axis] = extent_of(constant_of(c->sizes[axis]) % part);
    node *x_rest = after_parts(b, x, in_x, part);
    return x_rest ? ir_binary(b, OP_ADD, most, as_sum_of_products(l, b, &rest, x_rest, after_parts(b, y, in_y, part)))
                  : most;
}

/* The last axis of the result, as it is read, that belongs to one factor alone. */
static int last_own_axis(const contraction *c, const node *n, const node *reader) {
    int axes[LZ_MAX_RANK];
    for (int i = 0, count = 0; i < c->rank; i++)
        if (has_axis(c->result, i)) axes[count++] = i;
    axis_map map;
    if (reader)
        node_map(reader, &map);
    else
        map_identity(&map, n->rank, shape_of(n));
    for (int i = map.rank - 1; i >= 0; i--)
        if (map.sources[i] != NO_AXIS && has_axis(c->a ^ c->b, axes[map.sources[i]])) return axes[map.sources[i]];
    return reader ? last_own_axis(c, n, NULL) : NO_AXIS;
}

/* `y`, widened, and read from a copy whose columns are adjacent, so that they can be a loop's vector. */
static node *with_adjacent_columns(lowering *l, builder *b, const contraction *c, node *y) {
    product_axes axes = classify(c);
    view_info view;
    const view_info *views = &view;
    factor_addresses(l->symbols, y, c, c->b, &view);
    axis_set run = last_run(l->symbols, axes.columns, c->sizes, &views, 1);
    if (!run || (extent_is(view.strides[last_axis(run)], 1) && volume_of(l, c, run) == volume_of(l, c, axes.columns) &&
                 !is_half(y->dtype)))
        return y;
    int order[LZ_MAX_RANK], back[LZ_MAX_RANK], count = 0;
    for (int are_columns = 0; are_columns < 2; are_columns++)
        for (int i = 0; i < c->rank; i++)
            if (has_axis(c->b, i) && has_axis(axes.columns, i) == are_columns)
                order[count++] = count_axes(c->b & first_axes(i));
    for (int k = 0; k < count; k++) back[order[k]] = k;
    return ir_permute(b, lasting_copy(b, ir_cast(b, ir_permute(b, y, order), widened(y->dtype))), back);
}

node *prepare_product(lowering *l, builder *b, const node *n, node *const *operands, const node *reader) {
    convolution_match match;
    contraction c;
    node_contraction(n, &c);
    node *x = operands[0], *y = operands[1];
    if (match_convolution(l, n, &match))
        return slides_best_in_loops(l, &match.spec) ? as_sum_of_products(l, b, &c, x, y) : ir_remake(b, n, operands);

    /* The factor with the result's last axis gives the columns, so that the result needs no transposing. */
    int last = last_own_axis(&c, n, reader);
    if (last >= 0 && has_axis(c.a, last)) {
        x = operands[1];
        y = operands[0];
        axis_set a = c.a;
        c.a = c.b;
        c.b = a;
    }
    if (suits_library(l, &c, y)) {
        axis_set later = axes_summed_afterwards(l, &c, x, y), reduced = 0;
        node *split = later ? NULL : by_parts_of_the_sum(l, b, &c, x, y);
        if (split) return split;
        c.result |= later;
        for (int i = 0; i < c.rank; i++)
            reduced |= (axis_set)has_axis(later, i) << count_axes(c.result & first_axes(i));
        return ir_reduce(b, OP_SUM, in_library_form(l, b, &c, x, y), reduced);
    }
    if (is_small_shared_factor(l, &c, c.b, y) && volume_of(l, &c, classify(&c).rows) >= LEAST_ROWS_FOR_COPY &&
        volume_of(l, &c, classify(&c).summed) > LARGEST_INLINE_DEPTH)
        y = with_adjacent_columns(l, b, &c, y);
    return as_sum_of_products(l, b, &c, x, y);
}
