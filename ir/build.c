#include "ir/build.h"

#include "ir/control/control.h"
#include "ir/foreign.h"
#include "ir/rules.h"

static inline uint32_t own_traits(const node_parts *p) {
    if (is_foreign(p->op)) return foreign_numbered(p->attributes[0])->returns_status ? TRAIT_FALLIBLE : 0;
    if (p->op >= OP_CAPTURED && p->op <= OP_SLICED) return TRAIT_BODY;
    return p->op == OP_CHECK ? TRAIT_FALLIBLE : p->op == OP_MARKER ? 1U << p->attributes[0] : 0;
}

/* Makes a node from parts that are known to be valid. */
static inline __attribute__((always_inline)) node *construct(builder *b, const node_parts *p) {
    uint32_t traits = p->attribute_count ? own_traits(p) : 0;
    int device = 0;
    for (int i = 0; i < p->arity; i++) {
        const node *operand = p->operands[i];
        if (UNLIKELY(device && operand->device && device != operand->device)) {
            fail(b->failure, LZ_ERROR_ARGUMENT, "the tensors are on different devices");
            return NULL;
        }
        device |= operand->device;
        traits |= operand->traits;
    }
    node *n = b->allocate(b, p->arity, p->rank + p->attribute_count);
    if (!n) return NULL;
    n->op = (uint8_t)p->op;
    n->dtype = (int8_t)p->dtype;
    n->rank = (uint8_t)p->rank;
    n->arity = (uint8_t)p->arity;
    n->attribute_count = (uint8_t)p->attribute_count;
    n->extent_count = (uint8_t)(p->rank + (p->attribute_count ? extent_attribute_count(p->op, p->attribute_count) : 0));
    n->device = (uint8_t)device;
    n->traits = traits;
    n->value = p->value;
    for (int i = 0; i < p->arity; i++) n->operands[i] = p->operands[i];
    for (int i = 0; i < p->rank; i++) n->ints[i] = p->shape[i].code;
    for (int i = 0; i < p->attribute_count; i++) n->ints[p->rank + i] = p->attributes[i];
    return b->finish(b, n);
}

node *ir_make(builder *b, const node_parts *parts) {
    for (int i = 0; i < parts->arity; i++)
        if (!parts->operands[i]) return NULL;
    node *n = parts_are_valid(b, parts) ? construct(b, parts) : NULL;
    if (UNLIKELY(is_control(parts->op)) && n) n->traits = control_traits(n);
    return n;
}

static node_parts parts_of(const node *n, node *const *operands, const int64_t *ints) {
    return (node_parts){n->op,    n->dtype,       n->rank, n->arity, n->attribute_count, (const extent *)ints,
                        operands, ints + n->rank, n->value};
}

node *ir_remake(builder *b, const node *n, node *const *operands) {
    node_parts parts = parts_of(n, operands, n->ints);
    return ir_make(b, &parts);
}

/* An axis whose size has become the constant 1 has no step and no source, as map_attributes would have it. */
static void stop_unit_axes(const node *n, node *const *operands, int64_t *ints) {
    const node *value = n->op == OP_UPDATE ? operands[1] : NULL;
    int rank = n->attribute_count - 1 - n->operands[0]->rank;
    int64_t *steps = ints + n->rank, *sources = steps + n->attribute_count - 1;
    for (int i = 0; i < rank; i++) {
        if (steps[i] && !extent_is(value ? shape_of(value)[i] : (extent){ints[i]}, 1)) continue;
        steps[i] = 0;
        *sources = (int64_t)((uint64_t)*sources & ~(UINT64_C(15) << 4 * i));
    }
}

node *ir_import(builder *b, const node *n, node *const *operands, const symbols *from, extent *atom_map) {
    int64_t ints[3 * LZ_MAX_RANK + 1];
    for (int i = 0; i < n->rank + n->attribute_count; i++)
        ints[i] = i < n->extent_count ? extent_import(b->symbols, from, extent_in(n, i), atom_map).code : n->ints[i];
    if (UNLIKELY(from->atom_count) && (n->op == OP_VIEW || n->op == OP_UPDATE)) stop_unit_axes(n, operands, ints);
    node_parts parts = parts_of(n, operands, ints);
    return ir_make(b, &parts);
}

/* A node with at most one attribute. */
static node *simple(builder *b, ir_op op, lz_dtype dtype, int rank, const extent *shape, node *const *operands,
                    int64_t attribute) {
    int attribute_count = op != OP_INPUT && !is_pointwise(op);
    return ir_make(b, &(node_parts){op, dtype, rank, op_table[op].arity, attribute_count, shape, operands, &attribute});
}

node *ir_input(builder *b, lz_dtype dtype, int rank, const extent *shape) {
    return simple(b, OP_INPUT, dtype, rank, shape, NULL, 0);
}

/* Clears what the dtype's kind does not use, so that equal numbers have equal bytes. */
static number canonical(lz_dtype dtype, number value) {
    if (kind_of(dtype) != KIND_COMPLEX) value.imag = 0;
    return value;
}

node *ir_scalar(builder *b, lz_dtype dtype, int rank, const extent *shape, number value) {
    node_parts parts = {OP_SCALAR, dtype, rank, .shape = shape, .value = canonical(dtype, value)};
    return rank ? ir_make(b, &parts) : construct(b, &parts);
}

node *ir_constant(builder *b, lz_dtype dtype, int rank, const extent *shape, number value) {
    int64_t words[2];
    value = canonical(dtype, value);
    memcpy(words, &value, sizeof words);
    return ir_make(b, &(node_parts){OP_CONSTANT, dtype, rank, 0, 2, shape, NULL, words});
}

node *ir_constant_like(builder *b, const node *like, double value) {
    if (!like) return NULL;
    number n = kind_of(like->dtype) <= KIND_INTEGER ? (number){.integer = (int64_t)value} : (number){.real = value};
    return ir_constant(b, like->dtype, like->rank, shape_of(like), n);
}

node *ir_extent(builder *b, int rank, const extent *shape, extent value) {
    return simple(b, OP_EXTENT, LZ_INT64, rank, shape, NULL, value.code);
}

node *ir_iota(builder *b, lz_dtype dtype, int rank, const extent *shape, int axis) {
    return simple(b, OP_IOTA, dtype, rank, shape, NULL, axis);
}

static node *pointwise(builder *b, ir_op op, lz_dtype dtype, int arity, node *const *operands) {
    extent shape[LZ_MAX_RANK];
    int rank = operands[0]->rank;
    memcpy(shape, shape_of(operands[0]), sizeof(extent) * rank);
    for (int k = 1; k < arity; k++)
        for (int i = 0; i < rank && i < operands[k]->rank; i++)
            shape[i] = common_size(shape[i], shape_of(operands[k])[i]);
    return ir_make(b, &(node_parts){op, dtype, rank, arity, .shape = shape, .operands = operands});
}

/* Whether `op` keeps the dtype of `x` and takes it: the common case, which needs no other check. */
static inline bool keeps_dtype(ir_op op, int arity, const node *x) {
    const op_info *info = &op_table[op];
    return info->class == CLASS_SAME && info->arity == arity && op != OP_RANDOM && info->kinds >> kind_of(x->dtype) & 1;
}

node *ir_unary(builder *b, ir_op op, node *x) {
    if (!x) return NULL;
    if (LIKELY(keeps_dtype(op, 1, x)))
        return construct(b, &(node_parts){op, x->dtype, x->rank, 1, .shape = shape_of(x), .operands = &x});
    return pointwise(b, op, op_table[op].class == CLASS_RETYPE ? real_dtype(x->dtype) : x->dtype, 1, &x);
}

__attribute__((noinline)) static node *checked_binary(builder *b, ir_op op, node *x, node *y) {
    lz_dtype dtype = op_table[op].class == CLASS_COMPARE ? LZ_BOOL
                     : op == OP_COMPLEX                  ? complex_dtype(x->dtype)
                                                         : x->dtype;
    return pointwise(b, op, dtype, 2, (node *[]){x, y});
}

node *ir_binary(builder *b, ir_op op, node *x, node *y) {
    if (!x || !y) return NULL;
    if (!keeps_dtype(op, 2, x) || x->dtype != y->dtype || x->rank != y->rank) return checked_binary(b, op, x, y);
    for (ptrdiff_t i = x->rank; i--;)
        if (!extent_is(shape_of(x)[i], shape_of(y)[i])) return checked_binary(b, op, x, y);
    return construct(b, &(node_parts){op, x->dtype, x->rank, 2, .shape = shape_of(x), .operands = (node *[]){x, y}});
}

node *ir_where(builder *b, node *condition, node *x, node *y) {
    return condition && x && y ? pointwise(b, OP_WHERE, x->dtype, 3, (node *[]){condition, x, y}) : NULL;
}

node *ir_cast(builder *b, node *x, lz_dtype dtype) {
    return !x || x->dtype == dtype ? x : pointwise(b, OP_CAST, dtype, 1, &x);
}

node *ir_bitcast(builder *b, node *x, lz_dtype dtype) {
    if (!x || x->dtype == dtype) return x;
    if (kind_of(x->dtype) != KIND_FLOAT && kind_of(dtype) != KIND_FLOAT) return ir_cast(b, x, dtype);
    lz_dtype bits = unsigned_dtype(dtype_bytes(dtype));
    if (x->dtype == bits || dtype == bits) return pointwise(b, OP_BITCAST, dtype, 1, &x);
    return ir_bitcast(b, ir_bitcast(b, x, bits), dtype);
}

node *ir_conjugate(builder *b, node *x) {
    if (!x || kind_of(x->dtype) != KIND_COMPLEX) return x;
    node *real = ir_unary(b, OP_REAL, x);
    return ir_binary(b, OP_COMPLEX, real, ir_unary(b, OP_NEG, ir_unary(b, OP_IMAG, x)));
}

static node *mapped(builder *b, ir_op op, int rank, const extent *shape, node *const *operands, const axis_map *map) {
    int64_t attributes[MAX_ATTRIBUTES];
    int count = map_attributes(map, attributes);
    return ir_make(b,
                   &(node_parts){op, operands[0]->dtype, rank, op_table[op].arity, count, shape, operands, attributes});
}

node *ir_view(builder *b, node *x, const axis_map *map) {
    if (!x || (map->source_rank == x->rank && map_is_identity(map, shape_of(x)))) return x;
    return mapped(b, OP_VIEW, map->rank, map->sizes, &x, map);
}

node *ir_permute(builder *b, node *x, const int *order) {
    if (!x) return NULL;
    axis_map map;
    map_permutation(&map, x->rank, shape_of(x), order);
    return ir_view(b, x, &map);
}

node *ir_move_axis(builder *b, node *x, int from, int to) {
    if (!x) return NULL;
    int order[LZ_MAX_RANK];
    for (int i = 0, next = 0; i < x->rank; i++) {
        next += next == from;
        order[i] = i == to ? from : next++;
    }
    return ir_permute(b, x, order);
}

node *ir_slice(builder *b, node *x, int axis, extent start, extent size) {
    if (!x) return NULL;
    axis_map map;
    map_identity(&map, x->rank, shape_of(x));
    map.starts[axis] = start;
    map.sizes[axis] = size;
    return ir_view(b, x, &map);
}

node *ir_flip(builder *b, node *x, axis_set axes) {
    if (!x || shape_is_empty(x->rank, shape_of(x))) return x;
    axis_map map;
    map_identity(&map, x->rank, shape_of(x));
    for (int i = 0; i < x->rank; i++) {
        if (!has_axis(axes, i)) continue;
        map.starts[i] = extent_sub(b->symbols, map.sizes[i], 1);
        map.steps[i] = extent_sub(b->symbols, 0, map.steps[i]);
    }
    return ir_view(b, x, &map);
}

node *ir_broadcast(builder *b, node *x, int rank, const extent *shape, axis_set kept) {
    if (!x) return NULL;
    if (rank > LZ_MAX_RANK) return ir_input(b, x->dtype, rank, shape); /* which reports the limit */
    axis_map map;
    map_broadcast(&map, rank, shape, kept);
    for (int i = 0; i < rank; i++)
        if (map.sources[i] != NO_AXIS && map.sources[i] < x->rank && extent_is(shape_of(x)[map.sources[i]], 1)) {
            map.sources[i] = NO_AXIS;
            map.steps[i] = extent_of(0);
        }
    return ir_view(b, x, &map);
}

node *ir_merge(builder *b, node *x, axis_set joined) {
    if (!x || !joined) return x;
    extent merged[LZ_MAX_RANK];
    int rank = shape_merge(b->symbols, x->rank, shape_of(x), joined, merged);
    return simple(b, OP_MERGE, x->dtype, rank, merged, &x, joined);
}

node *ir_strided(builder *b, node *x, const view_info *view) {
    if (!x) return NULL;
    axis_map map;
    axis_set joined = view_resolve(b->symbols, view, x->rank, shape_of(x), &map);
    return b->failure->status ? NULL : ir_view(b, ir_merge(b, x, joined), &map);
}

node *ir_reshape(builder *b, node *x, int rank, const extent *shape) {
    if (!x) return NULL;
    if (rank > LZ_MAX_RANK) return ir_input(b, x->dtype, rank, shape); /* which reports the limit */
    view_info view;
    view_contiguous(b->symbols, &view, rank, shape);
    return ir_strided(b, x, &view);
}

node *ir_update(builder *b, node *base, const axis_map *map, node *value) {
    if (!base || !value) return NULL;
    if (value->rank == map->rank) value = ir_broadcast(b, value, map->rank, map->sizes, first_axes(map->rank));
    return value ? mapped(b, OP_UPDATE, base->rank, shape_of(base), (node *[]){base, value}, map) : NULL;
}

node *ir_gather(builder *b, node *x, node *index, int axis) {
    return x && index ? simple(b, OP_GATHER, x->dtype, index->rank, shape_of(index), (node *[]){x, index}, axis) : NULL;
}

node *ir_scatter(builder *b, ir_op op, node *x, node *index, node *values, int axis) {
    return x ? simple(b, op, x->dtype, x->rank, shape_of(x), (node *[]){x, index, values}, axis) : NULL;
}

node *ir_check(builder *b, node *index, extent bound, int subject) {
    if (!index) return NULL;
    int64_t attributes[] = {bound.code, subject};
    return ir_make(b, &(node_parts){OP_CHECK, LZ_INT64, index->rank, 1, 2, shape_of(index), &index, attributes});
}

node *ir_reduce(builder *b, ir_op op, node *x, axis_set axes) {
    if (!x || !axes) return x;
    extent shape[LZ_MAX_RANK];
    int rank = 0;
    for (int i = 0; i < x->rank; i++)
        if (!has_axis(axes, i)) shape[rank++] = shape_of(x)[i];
    return simple(b, op, x->dtype, rank, shape, &x, axes);
}

node *ir_scan(builder *b, ir_op op, node *x, int axis) {
    return x ? simple(b, op, x->dtype, x->rank, shape_of(x), &x, axis) : NULL;
}

node *ir_cumsum(builder *b, node *x, int axis) {
    return ir_scan(b, OP_CUMSUM, x, axis);
}

node *ir_contract(builder *b, node *x, axis_set x_axes, node *y, axis_set y_axes, axis_set result_axes) {
    return ir_contract_at(b, PRECISION_HIGHEST, x, x_axes, y, y_axes, result_axes);
}

node *ir_contract_at(builder *b, matmul_precision precision, node *x, axis_set x_axes, node *y, axis_set y_axes,
                     axis_set result_axes) {
    if (!x || !y) return NULL;
    extent shape[LZ_MAX_RANK];
    int rank = 0;
    for (int i = 0, in_x = 0, in_y = 0; i < LZ_MAX_RANK; i++) {
        extent size = has_axis(y_axes, i) && in_y < y->rank ? shape_of(y)[in_y++] : extent_of(0);
        if (has_axis(x_axes, i) && in_x < x->rank) size = common_size(shape_of(x)[in_x++], size);
        if (has_axis(result_axes, i)) shape[rank++] = size;
    }
    int attribute_count = precision != PRECISION_HIGHEST && x->dtype == LZ_FLOAT32 ? 4 : 3;
    return ir_make(b, &(node_parts){OP_CONTRACT, widened(x->dtype), rank, 2, attribute_count, shape, (node *[]){x, y},
                                    (int64_t[]){x_axes, y_axes, result_axes, precision}});
}

node *ir_argsort(builder *b, node *x, int axis, extent count, bool descending) {
    if (!x) return NULL;
    extent shape[LZ_MAX_RANK];
    for (int i = 0; i < x->rank; i++) shape[i] = i == axis ? count : shape_of(x)[i];
    return ir_make(b, &(node_parts){OP_ARGSORT, LZ_INT64, x->rank, 1, 2, shape, &x, (int64_t[]){axis, descending}});
}

node *ir_marker(builder *b, node *x, int level, bool is_batched) {
    if (!x) return NULL;
    int dropped = is_batched && x->rank;
    return ir_make(b, &(node_parts){OP_MARKER, x->dtype, x->rank - dropped, 1, 2, shape_of(x) + dropped, &x,
                                    (int64_t[]){level, is_batched}});
}
