/* The folding rules. Each returns what is to stand for a node, or NULL. */
#include <math.h>

#include "ir/simplify.h"
#include "ir/writes.h"

extent hidden_components(const symbols *s, const node *n) {
    bool reads_source = n->op == OP_VIEW || n->op == OP_GATHER;
    if (!reads_source && n->op != OP_EXTENT && n->op != OP_CHECK) return extent_of(0);
    if (shape_component_axis(s, n->rank, shape_of(n)) != NO_AXIS) return extent_of(0);
    if (n->op == OP_VIEW && n->operands[0]->op == OP_SCALAR) return extent_of(0);
    for (int i = n->rank; i < n->extent_count; i++)
        if (is_ragged(s, extent_in(n, i))) return polynomial_of(s, extent_in(n, i))->count;
    const node *source = reads_source ? n->operands[0] : n;
    int component = shape_component_axis(s, source->rank, shape_of(source));
    return component == NO_AXIS ? extent_of(0) : shape_of(source)[component];
}

bool is_uniform(const symbols *s, const node *n) {
    if (n->op == OP_VIEW && n->operands[0]->op == OP_SCALAR) return true;
    return n->op == OP_CONSTANT || n->op == OP_SCALAR || (n->op == OP_EXTENT && !is_ragged(s, extent_attribute(n, 0)));
}

/* `x`, which has the sizes of `n`, with them spelled the same way. */
static node *as_shape_of(builder *b, node *x, const node *n) {
    return ir_broadcast(b, x, n->rank, shape_of(n), first_axes(n->rank));
}

/* A uniform node under another shape. */
static node *respread(builder *b, node *x, int rank, const extent *shape) {
    if (x->op == OP_CONSTANT) return ir_constant(b, x->dtype, rank, shape, node_constant(x));
    if (x->op == OP_EXTENT) return ir_extent(b, rank, shape, extent_attribute(x, 0));
    node *scalar = x->op == OP_VIEW ? x->operands[0] : x;
    axis_map map;
    map_broadcast(&map, rank, shape, 0);
    for (; map.source_rank < scalar->rank; map.source_rank++) map.starts[map.source_rank] = extent_of(0);
    return ir_view(b, scalar, &map);
}

static axis_set unit_axes(const axis_map *map) {
    axis_set axes = 0;
    for (int i = 0; i < map->rank; i++) axes |= (axis_set)extent_is(map->sizes[i], 1) << i;
    return axes;
}

/* What was written through one map, if another reads just that. They may differ in their axes of size 1. */
static node *read_back(builder *b, const axis_map *read, const axis_map *written, node *value) {
    if (map_equal(read, written)) return value;
    axis_map plain_read = map_without_axes(read, unit_axes(read)),
             plain_written = map_without_axes(written, unit_axes(written));
    bool is_dense = shape_component_axis(b->symbols, read->rank, read->sizes) == NO_AXIS;
    return is_dense && map_equal(&plain_read, &plain_written) ? ir_reshape(b, value, read->rank, read->sizes) : NULL;
}

static node *fold_view(builder *b, node *n) {
    node *x = n->operands[0];
    if (x->op == OP_SCALAR) return NULL;
    if (is_uniform(b->symbols, x)) return respread(b, x, n->rank, shape_of(n));
    axis_map outer, inner, both;
    node_map(n, &outer);
    if (map_is_identity(&outer, shape_of(x))) return x;
    if (x->op != OP_VIEW && x->op != OP_UPDATE) return NULL;
    node_map(x, &inner);
    if (x->op == OP_UPDATE) return scatter_behind(b->symbols, x) ? NULL : read_back(b, &outer, &inner, x->operands[1]);
    if (!extent_is(hidden_components(b->symbols, x), 0)) return NULL;
    map_compose(b->symbols, &outer, &inner, &both);
    return ir_view(b, x->operands[0], &both);
}

/* The axes that one merge after another joins. */
static axis_set both_merges(const node *inner, axis_set outer) {
    axis_set joined = (axis_set)attributes_of(inner)[0];
    for (int boundary = 0, outer_boundary = 0; boundary < inner->operands[0]->rank - 1; boundary++)
        if (!has_axis(joined, boundary) && has_axis(outer, outer_boundary++)) joined |= axis_bit(boundary);
    return joined;
}

/* Merging axes that step evenly along one source axis is only a view. */
static node *fold_merge(builder *b, node *n) {
    symbols *s = b->symbols;
    node *x = n->operands[0];
    axis_set joined = (axis_set)attributes_of(n)[0];
    if (is_uniform(s, x)) return respread(b, x, n->rank, shape_of(n));
    if (x->op == OP_MERGE) return as_shape_of(b, ir_merge(b, x->operands[0], both_merges(x, joined)), n);
    axis_map map, merged;
    if (x->op == OP_VIEW && extent_is(hidden_components(s, x), 0)) {
        node_map(x, &map);
        x = x->operands[0];
    } else {
        map_identity(&map, x->rank, shape_of(x));
    }
    merged = map;
    merged.rank = n->rank;
    for (int i = map.rank - 1, group = n->rank, inner = NO_AXIS; i >= 0; i--) {
        if (!has_axis(joined, i)) {
            group--;
            inner = NO_AXIS;
            merged.sizes[group] = shape_of(n)[group];
            merged.sources[group] = NO_AXIS;
        }
        if (extent_is(map.sizes[i], 1)) continue;
        if (inner == NO_AXIS) {
            merged.sources[group] = map.sources[i];
            merged.steps[group] = map.steps[i];
        } else if (map.sources[i] != map.sources[inner] ||
                   !extent_is(map.steps[i], extent_mul(s, map.steps[inner], map.sizes[inner]))) {
            return NULL;
        }
        inner = i;
    }
    /* A ragged source or start needs its component axis, which the merge may have swallowed. */
    bool is_ragged_result = shape_component_axis(s, n->rank, shape_of(n)) != NO_AXIS;
    if (!is_ragged_result && shape_component_axis(s, x->rank, shape_of(x)) != NO_AXIS) return NULL;
    for (int j = 0; !is_ragged_result && j < merged.source_rank; j++)
        if (is_ragged(s, merged.starts[j])) return NULL;
    return ir_view(b, x, &merged);
}

/* A merge of a reshape of memory is another, and needs no copy. */
static node *fold_reshapes(builder *b, node *n) {
    node *x = n->operands[0];
    return reshapes_memory(b->symbols, x) ? ir_reshape(b, x->operands[0], n->rank, shape_of(n)) : NULL;
}

/* The reshape comes after the write, which can then be in place. */
static node *updated_beneath_reshape(builder *b, node *reshape, const axis_map *map, node *value) {
    axis_map outer, both;
    node_map(reshape, &outer);
    map_compose(b->symbols, map, &outer, &both);
    return ir_view(b, ir_update(b, reshape->operands[0], &both, value), &outer);
}

static node *fold_update(builder *b, node *n) {
    node *base = n->operands[0], *value = n->operands[1];
    if (shape_is_empty(value->rank, shape_of(value))) return as_shape_of(b, base, n);
    if (scatter_behind(b->symbols, n)) return NULL;
    axis_map map, earlier;
    int order[LZ_MAX_RANK];
    node_map(n, &map);
    if (map_covers(b->symbols, &map, shape_of(n), order))
        return ir_reshape(b, ir_permute(b, value, order), n->rank, shape_of(n));
    if (reshapes_memory(b->symbols, base)) return updated_beneath_reshape(b, base, &map, value);
    if (base->op != OP_UPDATE) return NULL;
    node_map(base, &earlier);
    return map_equal(&map, &earlier) ? ir_update(b, base->operands[0], &map, value) : NULL;
}

static node *reduction_of_nothing(builder *b, const node *n) {
    if (n->op != OP_AMAX && n->op != OP_AMIN) return ir_constant_like(b, n, n->op == OP_PROD);
    if (kind_of(n->dtype) == KIND_FLOAT) return ir_constant_like(b, n, n->op == OP_AMAX ? -INFINITY : INFINITY);
    number value = {.integer = n->op == OP_AMIN ? (int64_t)greatest_integer(n->dtype) : least_integer(n->dtype)};
    return ir_constant(b, n->dtype, n->rank, shape_of(n), value);
}

static node *fold_reduce(builder *b, node *n) {
    node *x = n->operands[0];
    if (shape_is_empty(x->rank, shape_of(x))) return reduction_of_nothing(b, n);
    for (int i = 0; i < x->rank; i++)
        if (has_axis((axis_set)attributes_of(n)[0], i) && !extent_is(shape_of(x)[i], 1)) return NULL;
    return ir_reshape(b, x, n->rank, shape_of(n));
}

/* The axes along which `x` is known not to vary. */
static axis_set broadcast_axes(const symbols *s, const node *x) {
    if (is_uniform(s, x)) return first_axes(x->rank);
    axis_set axes = 0;
    for (int i = 0; x->op == OP_VIEW && i < x->rank; i++)
        if (!attributes_of(x)[i]) axes |= axis_bit(i);
    return axes;
}

/* An op on operands that are all broadcast along an axis is done once, and its result is broadcast. */
static node *fold_pointwise(builder *b, node *n) {
    symbols *s = b->symbols;
    axis_set repeated = 0;
    for (int i = 0; i < n->rank; i++)
        if (!extent_is(shape_of(n)[i], 1)) repeated |= axis_bit(i);
    for (int k = 0; k < n->arity; k++) {
        const node *x = n->operands[k];
        repeated &= broadcast_axes(s, x);
        if (!repeated || !extent_is(hidden_components(s, x), 0)) return NULL;
    }
    int component = shape_component_axis(s, n->rank, shape_of(n));
    for (int i = 0; i < n->rank; i++)
        if (is_ragged(s, shape_of(n)[i]) && !has_axis(repeated, i)) repeated &= ~axis_bit(component);
    if (!repeated) return NULL;
    axis_map once;
    map_identity(&once, n->rank, shape_of(n));
    for (int i = 0; i < n->rank; i++)
        if (has_axis(repeated, i)) once.sizes[i] = extent_of(1);
    node *operands[MAX_OPERANDS];
    for (int k = 0; k < n->arity; k++) operands[k] = ir_view(b, n->operands[k], &once);
    node *small = ir_make(b, &(node_parts){n->op, n->dtype, n->rank, n->arity, n->attribute_count, once.sizes, operands,
                                           attributes_of(n)});
    return as_shape_of(b, small, n);
}

node *fold(builder *b, node *n) {
    if (!n->arity) return NULL;
    if (shape_is_empty(n->rank, shape_of(n))) return ir_constant_like(b, n, 0);
    node *x = n->operands[0];
    bool x_is_empty = shape_is_empty(x->rank, shape_of(x));
    switch (n->op) {
    case OP_COPY:
    case OP_STOP_GRADIENT:
    case OP_SURROGATE:
    case OP_SLOPED:
    case OP_MARKER: return as_shape_of(b, x, n);
    case OP_VIEW: return x_is_empty ? ir_constant_like(b, n, 0) : fold_view(b, n);
    case OP_MERGE: {
        node *view = fold_merge(b, n);
        return view ? view : fold_reshapes(b, n);
    }
    case OP_WHERE: return n->operands[1] == n->operands[2] ? as_shape_of(b, n->operands[1], n) : fold_pointwise(b, n);
    case OP_UPDATE: return fold_update(b, n);
    case OP_CONTRACT: return x_is_empty ? ir_constant_like(b, n, 0) : NULL;
    case SCAN_OPS: return extent_is(shape_of(x)[attributes_of(n)[0]], 1) ? x : NULL;
    case OP_ARGSORT: return extent_is(shape_of(x)[attributes_of(n)[0]], 1) ? ir_constant_like(b, n, 0) : NULL;
    case OP_GATHER:
        return extent_equal(b->symbols, shape_of(x)[attributes_of(n)[0]], 0) ? ir_constant_like(b, n, 0) : NULL;
    case SCATTER_OPS: {
        const node *index = n->operands[1];
        bool has_no_place = extent_equal(b->symbols, shape_of(x)[attributes_of(n)[0]], 0);
        return has_no_place || shape_is_empty(index->rank, shape_of(index)) ? x : NULL;
    }
    default:
        if (op_table[n->op].class == CLASS_REDUCE) return fold_reduce(b, n);
        return is_pointwise(n->op) ? fold_pointwise(b, n) : NULL;
    }
}
