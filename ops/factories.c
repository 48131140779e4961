/* New tensors: constants, ranges and random numbers. */
#include <stdlib.h>

#include "ops/formulas.h"
#include "support/float_state.h"

/* What a factory knows once its arguments have been checked. */
typedef struct blank {
    lz_context *context;
    builder *builder; /* NULL if they were refused */
    const char *name;
    lz_dtype dtype;
    extents shape;
    const tensor *like;
    bool copies_layout;
    lz_memory_format format;
} blank;

static blank new_blank(lz_context *ctx, const char *name, lz_ints shape, lz_dtype dtype, lz_dtype inferred) {
    blank n = {ctx, ctx ? &recorder_of(ctx)->builder : NULL, name, dtype};
    if (ctx && (!take_dtype(n.builder, &n.dtype, inferred) || !take_shape(n.builder, shape, &n.shape)))
        n.builder = NULL;
    return n;
}

static blank blank_beside(lz_tensor handle, const char *name, lz_ints shape, lz_dtype dtype) {
    const tensor *t = op_argument(handle);
    if (!t) return (blank){handle.context, NULL, name};
    blank n = new_blank(t->context, name, shape, dtype, t->dtype);
    n.like = t;
    return n;
}

static blank blank_like(lz_tensor handle, const char *name, lz_dtype dtype, lz_memory_format format) {
    blank n = blank_beside(handle, name, LZ_NO_INTS, dtype);
    if (!n.builder) return n;
    n.shape.rank = n.like->view.rank;
    memcpy(n.shape.sizes, n.like->view.sizes, sizeof(extent) * n.shape.rank);
    n.copies_layout = true;
    n.format = format;
    return n;
}

static lz_tensor blank_result(const blank *n, node *value) {
    axis_order room;
    result_options options = {.like = n->like, .is_nested = n->copies_layout && n->like->is_nested};
    if (!value || (n->copies_layout && !take_format(n->like, n->format, room, &options.order)))
        return op_failed(n->context, n->name);
    return op_result(n->context, n->name, ir_cast(n->builder, value, n->dtype), &options);
}

static lz_tensor constant(blank n, int64_t value) {
    if (!n.builder) return op_failed(n.context, n.name);
    number typed = number_for((number){.integer = value}, LZ_INT64, n.dtype);
    return blank_result(&n, ir_constant(n.builder, n.dtype, n.shape.rank, n.shape.sizes, typed));
}

static lz_tensor filled(blank n, lz_tensor value) {
    const tensor *t = n.builder ? op_argument_in(n.context, value) : NULL;
    return blank_result(&n, t ? read_fill(t, n.dtype, extents_outline(&n.shape)) : NULL);
}

#define CONSTANT_FACTORIES(name, value) \
    lz_tensor lz_##name(lz_context *ctx, lz_ints shape, lz_dtype dtype) { \
        return constant(new_blank(ctx, #name, shape, dtype, LZ_FLOAT32), value); \
    } \
    lz_tensor lz_##name##_like(lz_tensor t, lz_dtype dtype, lz_memory_format format) { \
        return constant(blank_like(t, #name "_like", dtype, format), value); \
    } \
    lz_tensor lz_new_##name(lz_tensor t, lz_ints shape, lz_dtype dtype) { \
        return constant(blank_beside(t, "new_" #name, shape, dtype), value); \
    }

CONSTANT_FACTORIES(empty, 0)
CONSTANT_FACTORIES(zeros, 0)
CONSTANT_FACTORIES(ones, 1)

lz_tensor lz_full(lz_ints shape, lz_tensor value, lz_dtype dtype) {
    const tensor *t = op_argument(value);
    if (!t) return op_failed(value.context, "full");
    return filled(new_blank(t->context, "full", shape, dtype, result_dtype(&t, 1)), value);
}

lz_tensor lz_full_like(lz_tensor t, lz_tensor value, lz_dtype dtype, lz_memory_format format) {
    return filled(blank_like(t, "full_like", dtype, format), value);
}

lz_tensor lz_new_full(lz_tensor t, lz_ints shape, lz_tensor value, lz_dtype dtype) {
    return filled(blank_beside(t, "new_full", shape, dtype), value);
}

lz_tensor lz_eye(lz_context *ctx, int64_t rows, int64_t columns, lz_dtype dtype) {
    blank n = new_blank(ctx, "eye", LZ_INTS(rows, columns == LZ_UNSET ? rows : columns), dtype, LZ_FLOAT32);
    builder *b = n.builder;
    if (!b) return op_failed(ctx, n.name);
    const extent *sizes = n.shape.sizes;
    lz_dtype counter = counting_dtype(b, extent_maximum(b->symbols, sizes[0], sizes[1]));
    return blank_result(&n, equals(b, ir_iota(b, counter, 2, sizes, 0), ir_iota(b, counter, 2, sizes, 1)));
}

/* ---- Ranges ---- */

static bool refuse_range(builder *b) {
    return BAD_ARGUMENT(b, "the range must be finite, with a step that is not 0 and leads from the start to the end");
}

/* Integer ends stay extents, so a range that starts at a run-time position does not pin it. */
static bool count_integer_range(builder *b, const tensor *const *range, extent *count) {
    symbols *s = b->symbols;
    extent values[3];
    for (int i = 0; i < 3; i++) {
        if (tensor_known_extent(range[i], &values[i])) continue;
        if (!tensor_demand_extent(range[i], &values[i])) return false;
        if (llabs(extent_hint(s, values[i])) == bounded(INT64_MAX)) return refuse_range(b);
    }
    int64_t step = bounded(extent_pin(s, values[2])), stride = step < 0 ? -step : step;
    extent distance = extent_sub(s, values[step > 0], values[step <= 0]);
    if (!step || !extent_at_most(s, 0, distance)) return refuse_range(b);
    *count = extent_floor_divide(s, extent_add(s, distance, stride - 1), stride);
    return true;
}

static bool count_real_range(builder *b, const tensor *const *range, extent *count) {
    USE_DEFAULT_FLOAT_STATE;
    double values[3];
    for (int i = 0; i < 3; i++) {
        number value;
        if (!tensor_demand_number(range[i], &value)) return false;
        values[i] = number_for(value, range[i]->dtype, LZ_FLOAT64).real;
    }
    double steps = (values[1] - values[0]) / values[2];
    if (!(steps >= 0 && isfinite(steps))) return refuse_range(b);
    *count = extent_of((int64_t)fmin(ceil(steps), 0x1p60));
    return true;
}

lz_tensor lz_arange(lz_tensor start, lz_tensor end, lz_tensor step, lz_dtype dtype) {
    op_inputs in = INPUTS(3, start, end, step);
    builder *b = in.builder;
    bool is_whole = true;
    for (int i = 0; b && i < 3; i++) {
        is_whole &= kind_of(in.at[i]->dtype) <= KIND_INTEGER;
        if (!check_rank(in.at[i], "each end and the step", 0) || !check_kinds(b, in.at[i]->dtype, ON_ORDERED)) b = NULL;
    }
    extent count;
    if (!b || !take_dtype(b, &dtype, is_whole ? LZ_INT64 : LZ_FLOAT32) || !check_kinds(b, dtype, ON_REAL) ||
        !(is_whole ? count_integer_range(b, in.at, &count) : count_real_range(b, in.at, &count)))
        return op_failed(in.context, "arange");
    lz_dtype wide = is_whole || kind_of(dtype) == KIND_INTEGER ? LZ_INT64 : LZ_FLOAT64;
    wide = precise_dtype(in.context, NULL, wide);
    outline shape = {1, &count};
    node *offsets =
        product(b, ir_cast(b, ir_iota(b, LZ_INT64, 1, &count, 0), wide), read_expanded(in.at[2], wide, shape));
    return plain_result(in.context, "arange",
                        ir_cast(b, plus(b, read_expanded(in.at[0], wide, shape), offsets), dtype));
}

/* Each half counts from its own end, so that both ends are exact. */
static node *evenly_spaced(builder *b, node *start, node *end, extent length) {
    symbols *s = b->symbols;
    outline shape = {1, &length};
    if (!start || extent_at_most(s, length, 1)) return expanded(b, start, shape);
    extent last = extent_sub(s, length, 1), half = extent_floor_divide(s, length, 2);
    node *stride = expanded(b, ratio(b, minus(b, end, start), extent_like(b, start, last)), shape);
    node *index = ir_iota(b, counting_dtype(b, length), 1, &length, 0);
    node *is_early = below(b, index, size_like(b, index, half));
    node *distance = ir_where(b, is_early, index, minus(b, index, extent_like(b, index, last)));
    node *origin = ir_where(b, is_early, expanded(b, start, shape), expanded(b, end, shape));
    return plus(b, origin, product(b, stride, ir_cast(b, distance, start->dtype)));
}

static bool is_batched(const tensor *t) {
    const recorder *r = recorder_of(t->context);
    const node *value = tensor_read(t);
    for (int i = 0; value && i < r->level_count; i++)
        if (r->levels[i].is_vmap && has_axis(value->traits, i)) return true;
    return false;
}

/* With a batched end, PyTorch takes the dtype from the ends that the result uses, numbers included. */
static lz_dtype spaced_dtype(const tensor *start, const tensor *end, int64_t steps, bool is_exponent) {
    lz_dtype dtype = promote_dtypes(builder_of(start), start->dtype, end->dtype);
    if (!is_batched(start) && !is_batched(end)) return kind_of(dtype) == KIND_COMPLEX ? LZ_COMPLEX64 : LZ_FLOAT32;
    if (steps <= 1 && kind_of(dtype) != KIND_COMPLEX) dtype = steps == 1 ? start->dtype : LZ_INT64;
    return kind_of(dtype) < KIND_FLOAT && (steps > 1 || is_exponent) ? LZ_FLOAT32 : dtype;
}

/* `base` is NULL for linspace. */
static lz_tensor spaced(lz_tensor start, lz_tensor end, const char *name, int64_t count, const double *base,
                        lz_dtype dtype) {
    op_inputs in = INPUTS(2, start, end);
    if (!in.builder || !check_rank(in.at[0], "the start", 0) || !check_rank(in.at[1], "the end", 0))
        return op_failed(in.context, name);
    bool is_complex = kind_of(result_dtype(in.at, 2)) == KIND_COMPLEX;
    symbols *s = in.builder->symbols;
    extent length = take_size(in.builder, count);
    int64_t steps = extent_at_most(s, 2, length) ? 2 : extent_at_most(s, 1, length); /* as far as dtypes care */
    blank n = new_blank(in.context, name, LZ_INTS(count), dtype, spaced_dtype(in.at[0], in.at[1], steps, base));
    builder *b = n.builder;
    if (!b || !check_kinds(b, n.dtype, is_complex ? ON_COMPLEX : steps > 1 ? ON_NUMBER : ON_ANY))
        return op_failed(in.context, name);
    lz_dtype wide = base || kind_of(n.dtype) < KIND_FLOAT ? promote_dtypes(b, n.dtype, LZ_FLOAT64) : widened(n.dtype);
    wide = precise_dtype(in.context, tensor_read(in.at[0]), wide);
    lz_dtype end_dtype = !base || (kind_of(n.dtype) == KIND_INTEGER && steps > 1) ? n.dtype : wide;
    node *ends[2];
    for (int i = 0; i < 2; i++) ends[i] = ir_cast(b, read_expanded(in.at[i], end_dtype, (outline){0}), wide);
    node *values = evenly_spaced(b, ends[0], ends[1], length);
    return blank_result(&n, base ? ir_binary(b, OP_POW, real_like(b, values, *base), values) : values);
}

lz_tensor lz_linspace(lz_tensor start, lz_tensor end, int64_t steps, lz_dtype dtype) {
    return spaced(start, end, "linspace", steps, NULL, dtype);
}

lz_tensor lz_logspace(lz_tensor start, lz_tensor end, int64_t steps, double base, lz_dtype dtype) {
    return spaced(start, end, "logspace", steps, &base, dtype);
}

/* ---- Random numbers ---- */

node *random_words(builder *b, outline shape) {
    const recorder *r = recorder_of(builder_context(b));
    extent count = shape_volume(b->symbols, shape.rank, shape.sizes);
    node *positions = row_major_index(b, LZ_INT64, shape, first_axes(shape.rank));
    for (int i = r->level_count - 1; i >= 0; i--) {
        const level *l = &r->levels[i];
        if (!l->is_vmap || l->randomness == LZ_RANDOM_SAME) continue;
        if (l->randomness == LZ_RANDOM_ERROR)
            return NO_NODE(BAD_ARGUMENT(b, "under vmap, the randomness must be stated as same or different"));
        node *example = ir_marker(b, ir_iota(b, LZ_INT64, 1, &l->batch_size, 0), i, true);
        positions = plus(b, positions, expanded(b, product(b, example, extent_like(b, example, count)), shape));
        count = extent_mul(b->symbols, count, l->batch_size);
    }
    node *seed, *first;
    if (!positions || !take_random_counters(builder_context(b), count, &seed, &first)) return NULL;
    return ir_binary(b, OP_RANDOM, expanded(b, seed, shape), plus(b, expanded(b, first, shape), positions));
}

/* A multiple of 2^-bits in [0, 1), from the `bits` bits of `words` that lie below bit `top`. */
static node *fraction(builder *b, node *words, int top, int bits, lz_dtype dtype) {
    node *field = with_constant(b, OP_AND, with_constant(b, OP_SHIFT_RIGHT, words, top - bits), ldexp(1, bits) - 1);
    if (bits < 32) field = ir_cast(b, field, LZ_INT32);
    return with_constant(b, OP_MUL, ir_cast(b, field, dtype), ldexp(1, -bits));
}

/* With no more bits than the dtype holds, so that rounding never gives 1. */
static node *uniform(builder *b, outline shape, lz_dtype dtype) {
    int bits = dtype == LZ_FLOAT64 ? 53 : dtype == LZ_FLOAT32 ? 24 : dtype == LZ_FLOAT16 ? 11 : 8;
    return fraction(b, random_words(b, shape), 64, bits, widened(dtype));
}

/* Box-Muller. In float32, one word serves both the radius and the angle. */
static node *normal(builder *b, outline shape, lz_dtype dtype) {
    dtype = widened(dtype);
    bool is_double = dtype == LZ_FLOAT64;
    node *words = random_words(b, shape), *near_one = fraction(b, words, 64, is_double ? 53 : 24, dtype);
    node *turn = is_double ? uniform(b, shape, dtype) : fraction(b, words, 32, 24, dtype);
    node *logarithm = ir_unary(b, OP_LOG, minus(b, ir_constant_like(b, near_one, 1), near_one));
    node *radius = ir_unary(b, OP_SQRT, with_constant(b, OP_MUL, logarithm, -2));
    return product(b, radius, ir_unary(b, OP_COS, with_constant(b, OP_MUL, turn, 2 * M_PI)));
}

static lz_tensor drawn(blank n, node *(*distribution)(builder *b, outline shape, lz_dtype dtype)) {
    builder *b = n.builder;
    if (!b || !check_kinds(b, n.dtype, ON_INEXACT)) return op_failed(n.context, n.name);
    node *real = distribution(b, extents_outline(&n.shape), real_dtype(n.dtype));
    if (kind_of(n.dtype) != KIND_COMPLEX) return blank_result(&n, real);
    node *value = ir_binary(b, OP_COMPLEX, real, distribution(b, extents_outline(&n.shape), real_dtype(n.dtype)));
    return blank_result(&n, distribution == normal ? with_constant(b, OP_MUL, value, M_SQRT1_2) : value);
}

lz_tensor lz_rand(lz_context *ctx, lz_ints shape, lz_dtype dtype) {
    return drawn(new_blank(ctx, "rand", shape, dtype, LZ_FLOAT32), uniform);
}

lz_tensor lz_randn(lz_context *ctx, lz_ints shape, lz_dtype dtype) {
    return drawn(new_blank(ctx, "randn", shape, dtype, LZ_FLOAT32), normal);
}

lz_tensor lz_rand_like(lz_tensor t, lz_dtype dtype, lz_memory_format format) {
    return drawn(blank_like(t, "rand_like", dtype, format), uniform);
}

lz_tensor lz_randn_like(lz_tensor t, lz_dtype dtype, lz_memory_format format) {
    return drawn(blank_like(t, "randn_like", dtype, format), normal);
}
