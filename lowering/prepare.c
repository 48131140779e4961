/* The graph pass that depends on the device: it unrolls tiny reductions, gives long ones enough
 * parallel work, and leaves only those contractions that a library will run. */
#include "lowering/lowering.h"

enum {
    LEAST_SPLIT_VOLUME = 1 << 16, /* a shorter reduction is not worth a second thread */
    LEAST_PARTIAL_VOLUME = 256,   /* that of each partial result, to repay storing it */
    PARTS_PER_THREAD = 16,
    OUTPUTS_PER_THREAD = 1024,
    LONGEST_UNROLLED = 4,
};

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

/* A reduction of a few elements as pointwise ops, which need not be stored; or NULL if there are more. */
static node *unrolled(builder *b, ir_op op, node *x, axis_set axes) {
    axis_map slice = {.source_rank = x->rank};
    int axis = NO_AXIS;
    for (int i = 0; i < x->rank; i++) {
        extent size = shape_of(x)[i];
        if (!has_axis(axes, i)) {
            slice.sizes[slice.rank] = size;
            slice.steps[slice.rank] = extent_of(1);
            slice.sources[slice.rank++] = (int8_t)i;
        } else if (!extent_is(size, 1)) {
            if (axis != NO_AXIS || !is_constant(size) || constant_of(size) > LONGEST_UNROLLED) return NULL;
            axis = i;
        }
    }
    if (axis == NO_AXIS) return NULL;
    node *result = ir_view(b, x, &slice);
    if (op == OP_SUM) result = ir_binary(b, OP_ADD, result, ir_constant_like(b, result, 0)); /* a sum is never -0 */
    for (int64_t i = 1; i < constant_of(shape_of(x)[axis]); i++) {
        slice.starts[axis] = extent_of(i);
        result = ir_binary(b, combining_op(op), result, ir_view(b, x, &slice));
    }
    return result;
}

node *prepare_reduction(lowering *l, builder *b, ir_op op, node *x, axis_set axes) {
    node *pointwise = unrolled(b, op, x, axes);
    if (pointwise) return pointwise;
    int component = shape_component_axis(l->symbols, x->rank, shape_of(x));
    if (component != NO_AXIS) /* each block of a ragged step sees one component */
        return in_two_levels(b, op, x, axes, axes & ~axis_bit(component));
    double outputs = 1, volume = 1;
    int outermost = NO_AXIS, longest = NO_AXIS;
    bool keeps_last_axis = false;
    for (int i = 0; i < x->rank; i++) {
        int64_t size = typical(l, shape_of(x)[i]);
        if (size <= 1) continue;
        keeps_last_axis = !has_axis(axes, i);
        *(keeps_last_axis ? &outputs : &volume) *= (double)size;
        if (keeps_last_axis) continue;
        if (outermost == NO_AXIS) outermost = i;
        if (longest == NO_AXIS || size > typical(l, shape_of(x)[longest])) longest = i;
    }
    /* Threads that split a row of outputs would each read memory in short runs. */
    int threads = l->target->threads;
    double enough_outputs = threads * (keeps_last_axis ? OUTPUTS_PER_THREAD : PARTS_PER_THREAD / 4);
    if (!l->target->blocks_steps || threads == 1 || outputs >= enough_outputs || volume < LEAST_PARTIAL_VOLUME ||
        outputs * volume < LEAST_SPLIT_VOLUME)
        return ir_reduce(b, op, x, axes);

    int64_t outer_size = typical(l, shape_of(x)[outermost]);
    if (outer_size >= 4 * threads && volume / (double)outer_size >= LEAST_PARTIAL_VOLUME)
        return in_two_levels(b, op, x, axes, axes & ~axis_bit(outermost));
    int axis = outer_size >= PARTS_PER_THREAD * threads ? outermost : longest;
    extent size = shape_of(x)[axis];
    if (!is_constant(size) || x->rank == LZ_MAX_RANK) return ir_reduce(b, op, x, axes);
    int64_t parts = keeps_last_axis ? threads : PARTS_PER_THREAD * threads;
    int64_t part = constant_of(size) >= 64 * parts ? constant_of(size) / parts / 64 * 64 : constant_of(size) / parts;
    return part > 1 ? in_parts(b, op, x, axes, axis, part) : ir_reduce(b, op, x, axes);
}

/* A long scatter into a small target has nothing else to share out, so each thread adds into a target of its own.
 * Returns NULL for any other. */
static node *scattered_in_parts(lowering *l, builder *b, node *const *operands, int axis) {
    node *base = operands[0], *index = operands[1], *values = operands[2];
    int threads = l->target->threads;
    extent length = shape_of(index)[axis];
    double volume = typical_volume(l, index->rank, shape_of(index));
    if (threads == 1 || !is_constant(length) || base->rank + 2 > LZ_MAX_RANK / 2 || volume < LEAST_SPLIT_VOLUME ||
        constant_of(length) < 2 * threads || volume > (double)constant_of(length) * threads * CACHE_LINE / 4 ||
        8 * threads * typical_volume(l, base->rank, shape_of(base)) > volume || is_half(base->dtype) ||
        kind_of(base->dtype) == KIND_BOOL || shape_component_axis(l->symbols, index->rank, shape_of(index)) != NO_AXIS)
        return NULL;
    int64_t part = constant_of(length) / threads;
    extent shape[LZ_MAX_RANK] = {extent_of(constant_of(length) / part)};
    memcpy(shape + 1, shape_of(base), sizeof(extent) * base->rank);
    /* Only negative zero leaves every number as it is. */
    node *zeros = ir_broadcast(b, ir_constant_like(b, base, -0.0), base->rank + 1, shape, first_axes(base->rank) << 1);
    node *index_parts = cut_into_parts(b, index, axis, part), *rest = after_parts(b, index, axis, part);
    node *parts = ir_scatter(b, OP_SCATTER_ADD, zeros, index_parts, cut_into_parts(b, values, axis, part), axis + 1);
    node *most = base;
    for (int64_t i = 0; i < constant_of(shape[0]); i++)
        most = ir_binary(b, OP_ADD, most,
                         ir_reshape(b, ir_slice(b, parts, 0, extent_of(i), extent_of(1)), base->rank, shape_of(base)));
    return rest ? ir_scatter(b, OP_SCATTER_ADD, most, rest, after_parts(b, values, axis, part), axis) : most;
}

typedef struct preparation {
    lowering *l;
    const node **last_readers;
    int *reader_counts;
} preparation;

static node *prepare_node(builder *b, const node *n, node *const *operands, void *user) {
    const preparation *p = user;
    if (n->op == OP_CONTRACT) {
        const node *reader = p->last_readers[n->id];
        return prepare_product(p->l, b, n, operands,
                               p->reader_counts[n->id] == 1 && reader->op == OP_VIEW ? reader : NULL);
    }
    if (op_table[n->op].class == CLASS_REDUCE)
        return prepare_reduction(p->l, b, n->op, operands[0], (axis_set)attributes_of(n)[0]);
    node *parts = n->op == OP_SCATTER_ADD ? scattered_in_parts(p->l, b, operands, (int)attributes_of(n)[0]) : NULL;
    return parts ? parts : ir_remake(b, n, operands);
}

graph prepare(lowering *l, const graph *g) {
    preparation p = {l, ARENA_NEW(&l->arena, const node *, g->node_count), ARENA_NEW(&l->arena, int, g->node_count)};
    for (int i = 0; i < g->node_count; i++)
        for (int k = 0; k < g->nodes[i]->arity; k++) {
            p.last_readers[g->nodes[i]->operands[k]->id] = g->nodes[i];
            p.reader_counts[g->nodes[i]->operands[k]->id]++;
        }
    return simplify(g, prepare_node, &p, &l->arena, &l->plan->arena);
}
