#include "ops/formulas.h"

#include <float.h>

bool is_differentiated(builder *b, const node *x) {
    if (!x || !(x->traits & TRAIT_LEVELS) || kind_of(x->dtype) != KIND_FLOAT) return false;
    const recorder *r = recorder_of(builder_context(b));
    for (int i = 0; i < r->level_count; i++)
        if (!r->levels[i].is_vmap && has_axis(x->traits, i)) return true;
    return false;
}

node *with_slope(builder *b, node *value, node *x, node *slope) {
    return with_slopes(b, value, x, slope, 0);
}

node *with_slopes(builder *b, node *value, node *x, node *slopes, axis_set axes) {
    return ir_binary(b, OP_SURROGATE, value, ir_reduce(b, OP_SUM, ir_binary(b, OP_SLOPED, x, slopes), axes));
}

node *real_like(builder *b, const node *like, double value) {
    if (!like) return NULL;
    number n = number_for((number){.real = value}, LZ_FLOAT64, like->dtype);
    return ir_scalar(b, like->dtype, like->rank, shape_of(like), n);
}

node *integer_like(builder *b, const node *like, int64_t value) {
    if (!like) return NULL;
    number n = number_for((number){.integer = value}, LZ_INT64, like->dtype);
    return ir_scalar(b, like->dtype, like->rank, shape_of(like), n);
}

node *extent_like(builder *b, const node *like, extent value) {
    return like ? ir_cast(b, ir_extent(b, like->rank, shape_of(like), value), like->dtype) : NULL;
}

node *size_like(builder *b, const node *like, extent value) {
    return is_constant(value) ? integer_like(b, like, constant_of(value)) : extent_like(b, like, value);
}

lz_dtype counting_dtype(builder *b, extent limit) {
    symbols *s = b->symbols;
    if (s->avoids_guards && !is_ragged(s, limit) && !extent_surely_at_most(s, limit, INT32_MAX)) return LZ_INT64;
    return extent_at_most(s, limit, INT32_MAX) ? LZ_INT32 : LZ_INT64;
}

node *is_nonzero(builder *b, node *x) {
    return !x || x->dtype == LZ_BOOL ? x : with_constant(b, OP_NE, x, 0);
}

node *converted(builder *b, node *x, lz_dtype dtype) {
    return dtype == LZ_BOOL ? is_nonzero(b, x) : ir_cast(b, x, dtype);
}

static bool has_shape(outline own, outline shape) {
    bool is_same = own.rank == shape.rank;
    for (int i = 0; is_same && i < own.rank; i++) is_same = extent_is(own.sizes[i], shape.sizes[i]);
    return is_same;
}

node *expanded(builder *b, node *x, outline shape) {
    if (!x || has_shape(node_outline(x), shape)) return x;
    int lead = shape.rank - x->rank;
    axis_map map;
    map_broadcast(&map, shape.rank, shape.sizes, first_axes(shape.rank) & ~first_axes(lead));
    for (int i = lead; i < shape.rank; i++) {
        extent size = shape_of(x)[i - lead];
        if (!extent_is(size, 1) && extent_equal(b->symbols, size, shape.sizes[i])) continue;
        map.sources[i] = NO_AXIS;
        map.steps[i] = extent_of(0);
    }
    return ir_view(b, x, &map);
}

node *read_expanded(const tensor *t, lz_dtype dtype, outline shape) {
    if (t->is_number && (dtype != LZ_BOOL || t->dtype == LZ_BOOL))
        return tensor_read_as(t, dtype, shape.rank, shape.sizes);
    builder *b = builder_of(t);
    node *x = tensor_read(t);
    if (t->is_number) x = ir_cast(b, x, precise_dtype(t->context, NULL, t->dtype));
    return expanded(b, t->dtype == dtype ? x : converted(b, x, dtype), shape);
}

static bool number_fits(number value, lz_dtype from, lz_dtype to) {
    static const double largest[DTYPE_COUNT] = {
        [LZ_FLOAT16] = 65504, [LZ_FLOAT32] = FLT_MAX, [LZ_BFLOAT16] = 0x1.fep127, [LZ_FLOAT64] = DBL_MAX};
    if (to == LZ_BOOL) return true;
    number wide = number_for(value, from, LZ_COMPLEX128);
    double limit = kind_of(to) == KIND_INTEGER ? (double)greatest_integer(to) : largest[real_dtype(to)];
    if (wide.imag != 0 && kind_of(to) != KIND_COMPLEX) return false;
    if (kind_of(to) != KIND_INTEGER) return !isfinite(wide.real) || islessequal(fabs(wide.real), limit);
    if (from == LZ_UINT64) return (uint64_t)value.integer <= greatest_integer(to);
    /* A negative integer wraps into an unsigned dtype. */
    double least = !is_unsigned(to) ? -limit - 1 : kind_of(from) == KIND_INTEGER ? -limit : 0;
    return isgreaterequal(wide.real, least) && islessequal(wide.real, limit);
}

node *read_fill(const tensor *value, lz_dtype dtype, outline shape) {
    number known;
    if (!check_rank(value, "the value", 0)) return NULL;
    bool drops_imaginary = kind_of(value->dtype) == KIND_COMPLEX && kind_of(dtype) != KIND_COMPLEX && dtype != LZ_BOOL;
    if (tensor_known_number(value, &known) ? !number_fits(known, value->dtype, dtype) : drops_imaginary)
        return NO_NODE(BAD_ARGUMENT(builder_of(value), "the value does not fit in %s", lz_dtype_name(dtype)));
    return read_expanded(value, dtype, shape);
}

node *spread(builder *b, node *reduced, const node *like, axis_set axes) {
    return like ? ir_broadcast(b, reduced, like->rank, shape_of(like), first_axes(like->rank) & ~axes) : NULL;
}

node *with_unit_axes(builder *b, node *x, axis_set axes) {
    if (!x || !axes) return x;
    int rank = x->rank + count_axes(axes);
    if (!check_rank_limit(b, rank)) return NULL;
    extent sizes[LZ_MAX_RANK];
    for (int i = 0, next = 0; i < rank; i++) sizes[i] = has_axis(axes, i) ? extent_of(1) : shape_of(x)[next++];
    return ir_broadcast(b, x, rank, sizes, first_axes(rank) & ~axes);
}

node *without_axes(builder *b, node *x, axis_set axes) {
    if (!x || !axes) return x;
    axis_map map;
    map_identity(&map, x->rank, shape_of(x));
    map.rank = 0;
    for (int i = 0; i < x->rank; i++) {
        if (has_axis(axes, i)) continue;
        map.sizes[map.rank] = map.sizes[i];
        map.steps[map.rank] = map.steps[i];
        map.sources[map.rank++] = map.sources[i];
    }
    return ir_view(b, x, &map);
}

node *placed(builder *b, node *background, const extent *starts, node *x) {
    if (!x || !background) return NULL;
    if (shape_is_empty(x->rank, shape_of(x))) return background;
    if (has_shape(node_outline(x), node_outline(background))) return x;
    axis_map map;
    map_identity(&map, x->rank, shape_of(x));
    for (int i = 0; starts && i < x->rank; i++) map.starts[i] = starts[i];
    return ir_update(b, background, &map, x);
}

node *relu_of(builder *b, node *x) {
    return replaced(b, x, with_constant(b, OP_LE, x, 0), 0);
}

node *gelu_of(builder *b, node *x) {
    node *twice_below = with_constant(b, OP_ADD, ir_unary(b, OP_ERF, with_constant(b, OP_MUL, x, M_SQRT1_2)), 1);
    node *value = product(b, with_constant(b, OP_MUL, x, 0.5), twice_below);
    if (!is_differentiated(b, x)) return value;
    node *bell = ir_unary(b, OP_EXP, with_constant(b, OP_MUL, product(b, x, x), -0.5));
    node *density = with_constant(b, OP_MUL, bell, 0.5 * M_2_SQRTPI * M_SQRT1_2);
    return with_slope(b, value, x, plus(b, with_constant(b, OP_MUL, twice_below, 0.5), product(b, x, density)));
}

node *squared_magnitude(builder *b, node *x) {
    if (!x || kind_of(x->dtype) != KIND_COMPLEX) return product(b, x, x);
    node *real = ir_unary(b, OP_REAL, x), *imag = ir_unary(b, OP_IMAG, x);
    return plus(b, product(b, real, real), product(b, imag, imag));
}

static const node *beneath_views(const node *n) {
    while (n->op == OP_VIEW || n->op == OP_MERGE || n->op == OP_CAST) {
        if (n->op == OP_CAST && n->operands[0]->op != OP_CHECK) break;
        n = n->operands[0];
    }
    return n;
}

static bool needs_no_check(const node *divisor) {
    const node *n = beneath_views(divisor);
    if (n->op == OP_CONSTANT) return !wraps_to_zero(node_constant(n), n->dtype);
    if (n->op == OP_SCALAR) return !(n->traits & TRAIT_PLACEHOLDER) && !wraps_to_zero(n->value, n->dtype);
    const node *flag = n->op == OP_ADD ? beneath_views(n->operands[1]) : NULL;
    return flag && flag->op == OP_CHECK && check_subject(flag) == CHECK_DIVISOR;
}

/* Only one flag is stored. Adding that flag, which is 0, makes the quotient wait for the check and share its fate. */
node *nonzero_divisor(builder *b, node *divisor) {
    if (!divisor || needs_no_check(divisor)) return divisor;
    node *has_zero = with_constant(b, OP_EQ, divisor, 0);
    if (divisor->rank) has_zero = ir_reduce(b, OP_AMAX, has_zero, first_axes(divisor->rank));
    node *flag = ir_check(b, ir_cast(b, has_zero, LZ_INT64), extent_of(1), CHECK_DIVISOR);
    return plus(b, divisor, expanded(b, ir_cast(b, flag, divisor->dtype), node_outline(divisor)));
}

extent reduced_count(builder *b, const node *x, axis_set axes) {
    extent sizes[LZ_MAX_RANK];
    int rank = 0;
    for (int i = 0; x && i < x->rank; i++)
        if (has_axis(axes, i)) sizes[rank++] = shape_of(x)[i];
    return shape_volume(b->symbols, rank, sizes);
}

node *mean_over(builder *b, node *x, axis_set axes) {
    node *total = ir_reduce(b, OP_SUM, x, axes);
    return ratio(b, total, extent_like(b, total, reduced_count(b, x, axes)));
}

static node *constant_maximum(builder *b, node *x, axis_set axes) {
    return ir_reduce(b, OP_AMAX, is_differentiated(b, x) ? ir_unary(b, OP_STOP_GRADIENT, x) : x, axes);
}

node *finite_maximum(builder *b, node *x, axis_set axes) {
    double largest = x && x->dtype == LZ_FLOAT64 ? DBL_MAX : FLT_MAX;
    return with_constant(b, OP_MAX, with_constant(b, OP_MIN, constant_maximum(b, x, axes), largest), -largest);
}

node *below_maximum(builder *b, node *x, axis_set axes) {
    return minus(b, x, spread(b, constant_maximum(b, x, axes), x, axes));
}

node *log_softmax_over(builder *b, node *x, axis_set axes) {
    node *shifted = below_maximum(b, x, axes);
    node *total = ir_reduce(b, OP_SUM, ir_unary(b, OP_EXP, shifted), axes);
    return minus(b, shifted, spread(b, ir_unary(b, OP_LOG, total), x, axes));
}

node *first_extreme(builder *b, ir_op op, node *x, node *positions, axis_set axes) {
    if (!x || !positions) return NULL;
    node *is_extreme = equals(b, x, spread(b, ir_reduce(b, op, x, axes), x, axes));
    if (kind_of(x->dtype) == KIND_FLOAT) is_extreme = either(b, is_extreme, differs(b, x, x));
    node *nowhere = ir_constant_like(b, positions, positions->dtype == LZ_INT32 ? INT32_MAX : 0x1p62);
    return ir_reduce(b, OP_AMIN, ir_where(b, is_extreme, positions, nowhere), axes);
}

node *row_major_index(builder *b, lz_dtype dtype, outline shape, axis_set axes) {
    symbols *s = b->symbols;
    if (!axes) return ir_constant(b, dtype, shape.rank, shape.sizes, (number){0});
    int component = shape_component_axis(s, shape.rank, shape.sizes);
    node *index = NULL;
    extent stride = extent_of(1);
    for (int i = shape.rank - 1; i >= 0; i--) {
        if (!has_axis(axes, i)) continue;
        node *term = ir_iota(b, dtype, shape.rank, shape.sizes, i);
        if (i == component && is_ragged(s, stride))
            term = extent_like(b, term, extent_prefix(s, shape.sizes[i], stride));
        else if (!extent_is(stride, 1))
            term = product(b, term, extent_like(b, term, stride));
        index = index ? plus(b, index, term) : term;
        if (!index) return NULL;
        stride = extent_span(s, shape.sizes[i], stride);
    }
    return index;
}

node *triangle_mask(builder *b, outline shape, extent diagonal, bool is_upper) {
    int rows = shape.rank - 2, columns = shape.rank - 1;
    lz_dtype dtype = counting_dtype(b, extent_add(b->symbols, shape.sizes[rows], shape.sizes[columns]));
    if (dtype == LZ_INT32)
        diagonal = extent_maximum(b->symbols, extent_minimum(b->symbols, diagonal, extent_of(INT32_MAX)),
                                  extent_of(INT32_MIN));
    node *distance =
        minus(b, ir_iota(b, dtype, shape.rank, shape.sizes, columns), ir_iota(b, dtype, shape.rank, shape.sizes, rows));
    node *limit = size_like(b, distance, diagonal);
    return is_upper ? at_most(b, limit, distance) : at_most(b, distance, limit);
}
