/* Gives reductions and scatters the form that suits the target: tiny ones are unrolled, and long ones with few results
 * are cut into parts, so that every thread has some. */
#include "lowering/control/control.h"
#include "lowering/graph/graph.h"

/* Reduces `first` and then the rest of `axes`. */
static node *in_two_levels(builder *b, ir_op op, node *x, axis_set axes, axis_set first) {
    axis_set rest = 0;
    for (int i = 0, kept = 0; i < x->rank; i++)
        if (!has_axis(first, i)) rest |= (axis_set)has_axis(axes, i) << kept++;
    return ir_reduce(b, op, ir_reduce(b, op, x, first), rest);
}

static ir_op combining_op(ir_op reduction) {
    return reduction == OP_SUM ? OP_ADD : reduction == OP_PROD ? OP_MUL : reduction == OP_AMAX ? OP_MAX : OP_MIN;
}

node *cut_into_parts(builder *b, node *x, int axis, int64_t part) {
    axis_map map;
    map_identity(&map, x->rank, shape_of(x));
    for (int i = map.rank++; i > 0; i--) {
        map.sizes[i] = map.sizes[i - 1];
        map.steps[i] = map.steps[i - 1];
        map.sources[i] = map.sources[i - 1];
    }
    map.sizes[0] = extent_of(constant_of(shape_of(x)[axis]) / part);
    map.steps[0] = map.sizes[axis + 1] = extent_of(part);
    map.sources[0] = (int8_t)axis;
    return ir_view(b, x, &map);
}

node *after_parts(builder *b, node *x, int axis, int64_t part) {
    int64_t rest = constant_of(shape_of(x)[axis]) % part;
    return rest ? ir_slice(b, x, axis, extent_sub(b->symbols, shape_of(x)[axis], rest), extent_of(rest)) : NULL;
}

/* Equal parts of `axis` reduce side by side. */
static node *in_parts(builder *b, ir_op op, node *x, axis_set axes, int axis, int64_t part) {
    node *most = ir_reduce(b, op, ir_reduce(b, op, cut_into_parts(b, x, axis, part), axes << 1), axis_bit(0));
    node *rest = after_parts(b, x, axis, part);
    return rest ? ir_binary(b, combining_op(op), most, ir_reduce(b, op, rest, axes)) : most;
}

/* A tiny product is taken apart too, or it could be stored in its sum's stead. */
static node *slice_of(const lowering *l, builder *b, node *x, const axis_map *slice) {
    if (x->op != OP_MUL || !l->is_body || node_volume_hint(l, x) > l->tuning->tiny_volume) return ir_view(b, x, slice);
    return ir_binary(b, OP_MUL, ir_view(b, x->operands[0], slice), ir_view(b, x->operands[1], slice));
}

/* A reduction of a few elements as pointwise ops, which need not be stored; or NULL if there are more. */
static node *unrolled(const lowering *l, builder *b, ir_op op, node *x, axis_set axes) {
    axis_map slice = {.source_rank = x->rank};
    int axis = NO_AXIS;
    for (int i = 0; i < x->rank; i++) {
        extent size = shape_of(x)[i];
        if (!has_axis(axes, i)) {
            slice.sizes[slice.rank] = size;
            slice.steps[slice.rank] = extent_of(1);
            slice.sources[slice.rank++] = (int8_t)i;
        } else if (!extent_is(size, 1)) {
            if (axis != NO_AXIS || !is_constant_in(size, 0, l->tuning->longest_unrolled_reduction)) return NULL;
            axis = i;
        }
    }
    if (axis == NO_AXIS) return NULL;
    /* In a body the terms go in pairs, since the next iteration waits for the whole chain. */
    int64_t count = constant_of(shape_of(x)[axis]);
    node *result = slice_of(l, b, x, &slice);
    if (op == OP_SUM) result = ir_binary(b, OP_ADD, result, ir_constant_like(b, result, 0)); /* a sum is never -0 */
    for (int64_t i = 1; i < count; i++) {
        slice.starts[axis] = extent_of(i);
        node *term = slice_of(l, b, x, &slice);
        if (l->is_body && op == OP_SUM && i + 1 < count) {
            slice.starts[axis] = extent_of(++i);
            term = ir_binary(b, OP_ADD, term, slice_of(l, b, x, &slice));
        }
        result = ir_binary(b, combining_op(op), result, term);
    }
    return result;
}

/* A reduction's typical sizes, not counting axes of size 1. */
typedef struct reduction_sizes {
    double results, length; /* each result takes `length` elements */
    int outermost, longest; /* among the reduced axes */
    bool keeps_last_axis;
} reduction_sizes;

static reduction_sizes measure(const lowering *l, const node *x, axis_set axes) {
    reduction_sizes r = {1, 1, NO_AXIS, NO_AXIS};
    for (int i = 0; i < x->rank; i++) {
        int64_t size = typical(l, shape_of(x)[i]);
        if (size <= 1) continue;
        r.keeps_last_axis = !has_axis(axes, i);
        if (r.keeps_last_axis) {
            r.results *= (double)size;
            continue;
        }
        r.length *= (double)size;
        if (r.outermost == NO_AXIS) r.outermost = i;
        if (r.longest == NO_AXIS || size > typical(l, shape_of(x)[r.longest])) r.longest = i;
    }
    return r;
}

/* Whether it is large, and yet has too few results for the threads to share out. */
static bool starves_threads(const lowering *l, const reduction_sizes *r) {
    const tuning *t = l->tuning;
    int threads = l->target->threads;
    int64_t results_a_thread = r->keeps_last_axis ? t->row_outputs_a_thread : t->pieces_a_thread;
    bool is_large = r->length >= t->least_part_volume && r->results * r->length >= t->least_split_volume;
    return l->target->uses_blocks && threads > 1 && is_large && r->results < (double)(results_a_thread * threads);
}

static node *split_between_threads(const lowering *l, builder *b, ir_op op, node *x, axis_set axes,
                                   const reduction_sizes *r) {
    const tuning *t = l->tuning;
    int threads = l->target->threads;
    int64_t outer_size = typical(l, shape_of(x)[r->outermost]);
    bool outer_axis_gives_parts =
        outer_size >= t->pieces_a_thread * threads && r->length / (double)outer_size >= t->least_part_volume;
    if (outer_axis_gives_parts) return in_two_levels(b, op, x, axes, axes & ~axis_bit(r->outermost));

    int axis = outer_size >= t->parts_a_thread * threads ? r->outermost : r->longest;
    if (!is_constant(shape_of(x)[axis]) || x->rank == LZ_MAX_RANK) return ir_reduce(b, op, x, axes);
    /* Each part of a sum down columns has a whole row of results, so there are no more than threads. */
    int64_t part = constant_of(shape_of(x)[axis]) / (r->keeps_last_axis ? threads : t->parts_a_thread * threads);
    if (part >= t->part_granule) part -= part % t->part_granule;
    return part > 1 ? in_parts(b, op, x, axes, axis, part) : ir_reduce(b, op, x, axes);
}

/* Whether neighbouring results of a product take neighbouring elements of one factor, as they do down columns. */
static bool has_factor_along_results(const node *x, axis_set axes) {
    for (int k = 0; x->op == OP_MUL && k < x->arity; k++) {
        if (x->operands[k]->op != OP_VIEW) continue;
        axis_map map;
        node_map(x->operands[k], &map);
        for (int i = 0; i < map.rank; i++)
            if (!has_axis(axes, i) && map.source_rank && map.sources[i] == map.source_rank - 1 &&
                extent_is(map.steps[i], 1))
                return true;
    }
    return false;
}

/* In a body, a sum down a few short columns waits for its own latency, with nothing else to do. Returns how many parts
 * of it would keep the multipliers busy, side by side. */
static int64_t parts_hiding_latency(const lowering *l, const node *x, axis_set axes, const reduction_sizes *r) {
    const tuning *t = l->tuning;
    bool can_be_cut =
        count_axes(axes) == 1 && is_constant_in(shape_of(x)[first_axis(axes)], 2, INT32_MAX) && x->rank < LZ_MAX_RANK;
    bool goes_down_columns = r->keeps_last_axis || has_factor_along_results(x, axes);
    if (!l->is_body || !l->target->uses_blocks || kind_of(x->dtype) != KIND_FLOAT || !can_be_cut || !goes_down_columns)
        return 1;
    int64_t vectors = divide_up((int64_t)r->results * dtype_bytes(x->dtype), l->target->vector_bytes);
    int64_t parts = smaller(t->chained_vectors / vectors, t->longest_unrolled_reduction), length = (int64_t)r->length;
    while (parts > 1 && (length % parts || length / parts < t->least_chained_terms)) parts--;
    return parts;
}

node *reduce_for_target(const lowering *l, builder *b, ir_op op, node *x, axis_set axes) {
    node *pointwise = unrolled(l, b, op, x, axes);
    if (pointwise) return pointwise;
    int component = shape_component_axis(l->symbols, x->rank, shape_of(x));
    if (component != NO_AXIS) /* each block of a ragged step sees one component */
        return in_two_levels(b, op, x, axes, axes & ~axis_bit(component));
    reduction_sizes sizes = measure(l, x, axes);
    int64_t parts = op == OP_SUM ? parts_hiding_latency(l, x, axes, &sizes) : 1;
    if (parts > 1) {
        node *cut = cut_into_parts(b, x, sizes.outermost, (int64_t)sizes.length / parts);
        return unrolled(l, b, op, ir_reduce(b, op, cut, axes << 1), axis_bit(0));
    }
    return starves_threads(l, &sizes) ? split_between_threads(l, b, op, x, axes, &sizes) : ir_reduce(b, op, x, axes);
}

/* A long scatter into a small destination has nothing else to share out. */
static bool scatters_best_in_parts(const lowering *l, const node *base, const node *index, int axis) {
    int threads = l->target->threads;
    extent length = shape_of(index)[axis];
    bool can_be_cut = is_constant_in(length, 2 * (int64_t)threads, INT64_MAX) && base->rank + 2 <= LZ_MAX_RANK / 2 &&
                      !is_nested_shape(l, index->rank, shape_of(index));
    bool adds_in_any_order = !is_half(base->dtype) && kind_of(base->dtype) != KIND_BOOL;
    if (threads == 1 || !can_be_cut || !adds_in_any_order) return false;

    double volume = node_volume_hint(l, index), across = volume / (double)constant_of(length);
    bool has_a_line_for_each_thread = across * sizeof(float) > (double)threads * CACHE_LINE;
    bool repays_the_copies = (double)(l->tuning->scatter_reuse * threads) * node_volume_hint(l, base) <= volume;
    return volume >= l->tuning->least_split_volume && !has_a_line_for_each_thread && repays_the_copies;
}

/* Each thread adds into a destination of its own. */
static node *scattered_in_parts(const lowering *l, builder *b, node *const *operands, int axis) {
    node *base = operands[0], *index = operands[1], *values = operands[2];
    int64_t length = constant_of(shape_of(index)[axis]), part = length / l->target->threads, count = length / part;
    extent shape[LZ_MAX_RANK] = {extent_of(count)};
    memcpy(shape + 1, shape_of(base), sizeof(extent) * base->rank);
    /* Only negative zero leaves every number as it is. */
    node *zeros = ir_broadcast(b, ir_constant_like(b, base, -0.0), base->rank + 1, shape, first_axes(base->rank) << 1);
    node *index_parts = cut_into_parts(b, index, axis, part), *rest = after_parts(b, index, axis, part);
    node *parts = ir_scatter(b, OP_SCATTER_ADD, zeros, index_parts, cut_into_parts(b, values, axis, part), axis + 1);
    node *most = base;
    for (int64_t i = 0; i < count; i++) {
        node *own = ir_slice(b, parts, 0, extent_of(i), extent_of(1));
        most = ir_binary(b, OP_ADD, most, ir_reshape(b, own, base->rank, shape_of(base)));
    }
    return rest ? ir_scatter(b, OP_SCATTER_ADD, most, rest, after_parts(b, values, axis, part), axis) : most;
}

static node *rewrite(builder *b, const node *n, node *const *operands, void *user) {
    const lowering *l = user;
    if (op_table[n->op].class == CLASS_REDUCE)
        return reduce_for_target(l, b, n->op, operands[0], (axis_set)attributes_of(n)[0]);
    if (n->op == OP_SCATTER_ADD && scatters_best_in_parts(l, operands[0], operands[1], (int)attributes_of(n)[0]))
        return scattered_in_parts(l, b, operands, (int)attributes_of(n)[0]);
    node *selection = n->op == OP_UPDATE ? tiny_stack_as_selection(l, b, n, operands) : NULL;
    return selection ? selection : ir_remake(b, n, operands);
}

static void rewrite_graph(lowering *l, rewrite_rule rule) {
    l->graph = simplify(&l->graph, rule, l, &l->short_arena, &l->arena);
}

void simplify_graph(lowering *l) {
    rewrite_graph(l, NULL);
}

void rewrite_reductions(lowering *l) {
    bool has_any = l->is_body;
    for (node **n = l->graph.nodes; n < l->graph.nodes + l->graph.node_count; n++)
        has_any |= op_table[(*n)->op].class == CLASS_REDUCE || (*n)->op == OP_SCATTER_ADD;
    if (has_any) rewrite_graph(l, rewrite);
}
