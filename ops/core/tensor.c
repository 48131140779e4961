/* Reading tensors as nodes, and the endings that make handles. */
#include "ops/core/access.h"
#include "ops/core/program.h"
#include "support/float_state.h"

node *apply_signs(const tensor *t, node *value) {
    if (t->is_conjugated) value = ir_conjugate(builder_of(t), value);
    return t->is_negated ? ir_unary(builder_of(t), OP_NEG, value) : value;
}

__attribute__((noinline)) static node *read_through_view(const tensor *t) {
    builder *b = builder_of(t);
    if (b->symbols->atom_count && t->storage->value) flatten_storage_for(t);
    node *value = t->storage->value;
    if (!value) {
        error_propagate(t->context, t->storage->error);
        return NULL;
    }
    if (t->detached_levels & value->traits & TRAIT_LEVELS & ~t->context->batched_levels)
        value = ir_unary(b, OP_STOP_GRADIENT, value);
    if (!value) return NULL;
    return apply_signs(t, read_as(b, value, t->dtype, &t->view));
}

static bool is_plain(const tensor *t, const node *value) {
    return !t->is_conjugated && !t->is_negated && !t->detached_levels && t->dtype == value->dtype;
}

node *tensor_read(const tensor *t) {
    if (!t) return NULL;
    node *value = t->storage->value;
    return LIKELY(value && is_plain(t, value) && view_is_all_of(&t->view, value)) ? value : read_through_view(t);
}

static int64_t truncated(double value, lz_dtype to) {
    if (to == LZ_UINT64 && value >= 0x1p63) return truncated(value - 0x1p63, LZ_INT64) ^ INT64_MIN;
    return value >= -0x1p63 && value < 0x1p63 ? (int64_t)value : INT64_MIN;
}

static void convert_number(volatile number *n, lz_dtype from, lz_dtype to) {
    USE_DEFAULT_FLOAT_STATE;
    if (kind_of(from) <= KIND_INTEGER)
        n->real = from == LZ_UINT64 ? (double)(uint64_t)n->integer : (double)n->integer;
    else
        n->integer = to == LZ_BOOL ? n->real != 0 || n->imag != 0 : truncated(n->real, to);
    n->imag = 0;
}

number number_for(number value, lz_dtype from, lz_dtype to) {
    bool is_integer = kind_of(from) <= KIND_INTEGER, becomes_integer = kind_of(to) <= KIND_INTEGER;
    if (is_integer && becomes_integer) return (number){.integer = to == LZ_BOOL ? value.integer != 0 : value.integer};
    if (is_integer || becomes_integer) convert_number(&value, from, to);
    return value;
}

__attribute__((noinline)) static node *read_converted(const tensor *t, lz_dtype dtype, int rank, const extent *shape) {
    builder *b = builder_of(t);
    number known;
    if (t->is_number && tensor_known_number(t, &known))
        return ir_scalar(b, dtype, rank, shape, number_for(known, t->dtype, dtype));
    node *value = tensor_read(t);
    if (UNLIKELY(t->dtype != dtype)) value = ir_cast(b, value, dtype);
    if (!value) return NULL;
    bool is_same = value->rank == rank;
    for (int i = 0; is_same && i < rank; i++) is_same = extent_is(shape_of(value)[i], shape[i]);
    return is_same ? value : ir_broadcast(b, value, rank, shape, first_axes(value->rank) << (rank - value->rank));
}

node *tensor_read_as(const tensor *t, lz_dtype dtype, int rank, const extent *shape) {
    if (!t) return NULL;
    node *value = t->storage->value;
    if (UNLIKELY(!value || t->dtype != dtype || t->view.rank != rank || value->rank != rank ||
                 !extent_is(t->view.offset, 0) || !is_plain(t, value)))
        return read_converted(t, dtype, rank, shape);
    uint64_t stride = 1;
    for (ptrdiff_t i = rank; i--; stride *= (uint64_t)shape[i].code)
        if (UNLIKELY(!extent_is(t->view.sizes[i], shape[i]) || !extent_is(shape_of(value)[i], shape[i]) ||
                     (uint64_t)t->view.strides[i].code != stride))
            return read_converted(t, dtype, rank, shape);
    return value;
}

bool tensor_known_number(const tensor *t, number *value) {
    const node *n = t && t->is_number ? t->storage->value : NULL;
    if (!n || n->op != OP_SCALAR || n->traits & TRAIT_PLACEHOLDER || n->dtype != t->dtype || t->is_conjugated ||
        t->is_negated)
        return false;
    *value = n->value;
    return true;
}

static extent truncated_quotient(symbols *s, extent x, extent y) {
    int x_sign = extent_at_most(s, 0, x) ? 1 : -1, y_sign = extent_at_most(s, 0, y) ? 1 : -1;
    return extent_mul(s, extent_floor_quotient(s, extent_mul(s, x, x_sign), extent_mul(s, y, y_sign)), x_sign * y_sign);
}

/* An integer op on extents. Signs are decided by the current values, and guarded. */
static bool apply_to_extents(symbols *s, ir_op op, const extent *at, extent *value) {
    extent x = at[0], y = at[1];
    switch (op) {
    case OP_CAST: *value = x; return true;
    case OP_NEG: *value = extent_sub(s, 0, x); return true;
    case OP_ADD: *value = extent_add(s, x, y); return true;
    case OP_SUB: *value = extent_sub(s, x, y); return true;
    case OP_MUL: *value = extent_mul(s, x, y); return true;
    case OP_MIN: *value = extent_minimum(s, x, y); return true;
    case OP_MAX: *value = extent_maximum(s, x, y); return true;
    case OP_WHERE: *value = !extent_is(x, 0) ? y : at[2]; return true;
    case OP_DIV:
    case OP_REM: {
        if (extent_equal(s, y, 0)) return false;
        extent quotient = truncated_quotient(s, x, y);
        *value = op == OP_REM ? extent_sub(s, x, extent_mul(s, quotient, y)) : quotient;
        return true;
    }
    default: return false;
    }
}

/* The same for an op that gives a bool, which is always the constant 0 or 1. */
static bool test_extents(symbols *s, const node *n, const extent *at, extent *value) {
    switch (n->op) {
    case OP_CAST: *value = extent_of(!extent_equal(s, at[0], 0)); return true;
    case OP_EQ: *value = extent_of(extent_equal(s, at[0], at[1])); return true;
    case OP_XOR:
    case OP_NE: *value = extent_of(!extent_equal(s, at[0], at[1])); return true;
    case OP_LT: *value = extent_of(!extent_at_most(s, at[1], at[0])); return true;
    case OP_LE: *value = extent_of(extent_at_most(s, at[0], at[1])); return true;
    case OP_AND: *value = extent_of(!extent_is(at[0], 0) && !extent_is(at[1], 0)); return true;
    case OP_OR: *value = extent_of(!extent_is(at[0], 0) || !extent_is(at[1], 0)); return true;
    default: return false;
    }
}

/* Follows arithmetic on integers, such as a position plus one, for at most `*fuel` nodes. */
static bool extent_of_node(symbols *s, const node *n, int *fuel, extent *value) {
    if (--*fuel < 0 || (n->dtype != LZ_INT64 && n->dtype != LZ_BOOL) || n->rank) return false;
    switch (n->op) {
    case OP_EXTENT: *value = extent_attribute(n, 0); return true;
    case OP_CONSTANT: *value = extent_of(node_constant(n).integer); return is_constant(*value);
    case OP_SCALAR:
        *value = extent_of(n->value.integer);
        return is_constant(*value) && !(n->traits & TRAIT_PLACEHOLDER);
    case OP_COPY: return extent_of_node(s, n->operands[0], fuel, value);
    case OP_CHECK: /* of a divisor's flag, which the guards then keep at 0 */
        return check_subject(n) == CHECK_DIVISOR && extent_of_node(s, n->operands[0], fuel, value) &&
               extent_is(*value, 0);
    default:
        if (!is_pointwise(n->op)) return false;
    }
    extent at[3] = {0};
    for (int k = n->arity - 1; k >= 0; k--) {
        if (!extent_of_node(s, n->operands[k], fuel, &at[k]) || !is_small(extent_of(extent_hint(s, at[k]))))
            return false;
        if (n->op == OP_AND && extent_is(at[k], 0)) break; /* so a floored division asks nothing of its remainder */
    }
    return n->dtype == LZ_BOOL ? test_extents(s, n, at, value) : apply_to_extents(s, n->op, at, value);
}

bool tensor_known_extent(const tensor *t, extent *value) {
    int fuel = 4096;
    return t && t->storage->value && t->dtype == t->storage->value->dtype && !t->view.rank &&
           extent_of_node(symbols_of(t), t->storage->value, &fuel, value);
}

extent tensor_storage_volume(const tensor *t) {
    const node *value = t->storage->value;
    extent volume = shape_volume(symbols_of(t), value->rank, shape_of(value));
    int stored = dtype_bytes(value->dtype), own = dtype_bytes(t->dtype);
    if (own > stored) return extent_floor_divide(symbols_of(t), volume, own / stored);
    return own == stored ? volume : extent_mul(symbols_of(t), volume, stored / own);
}

__attribute__((noinline)) static bool view_of_unusual(lz_context *ctx, view_info *view, const node *value) {
    view_contiguous(&ctx->symbols, view, value->rank, shape_of(value));
    node_bytes(ctx, value);
    ctx->symbol_credit--;
    return !ctx->failure.status;
}

inline __attribute__((always_inline)) slot *slot_for(lz_context *ctx, node *value) {
    slot *s = value ? slot_create(ctx, storage_create(ctx, value), value->dtype) : NULL;
    if (!s) return NULL;
    view_info *view = &s->tensor.view;
    view->rank = value->rank;
    view->offset = extent_of(0);
    int64_t stride = 1;
    for (ptrdiff_t i = value->rank; i--;) {
        extent size = view->sizes[i] = shape_of(value)[i];
        view->strides[i] = extent_of(stride);
        if (UNLIKELY(!is_constant_in(size, 1, INT64_MAX) ||
                     __builtin_mul_overflow(stride, constant_of(size), &stride) || stride > LZ_MAX_ELEMENTS))
            return view_of_unusual(ctx, view, value) ? s : NULL;
    }
    return s;
}

static bool is_row_major(const int *order, int rank) {
    for (int i = 0; order && i < rank; i++)
        if (order[i] != i) return false;
    return true;
}

/* Takes a view of the axes in memory order back to the op's own order. */
__attribute__((noinline)) static void restore_axes(view_info *view, const int *order) {
    view_info in_memory;
    view_copy(&in_memory, view);
    for (int i = 0; i < view->rank; i++) {
        view->sizes[order[i]] = in_memory.sizes[i];
        view->strides[order[i]] = in_memory.strides[i];
    }
}

static bool is_fit_to_hold(const node *value) {
    return value && value->device && value->op != OP_INPUT && !traced_of(value)->holder;
}

__attribute__((noinline)) static lz_tensor result_with(lz_context *ctx, const char *name, node *value,
                                                       const result_options *options) {
    static const result_options plain;
    if (UNLIKELY(!value || ctx->failure.status)) return op_failed(ctx, name);
    if (!options) options = &plain;
    bool is_permuted = !is_row_major(options->order, value->rank);
    if (is_permuted) value = ir_permute(&ctx->builder, value, options->order);
    if (UNLIKELY(!is_fit_to_hold(value))) {
        const node *like = options->like ? options->like->storage->value : NULL;
        value = storage_claim(ctx, value, options->is_number ? 0 : like ? device_of(ctx, like) : default_device(ctx));
    }
    slot *s = slot_for(ctx, value);
    if (!s) return op_failed(ctx, name);
    s->tensor.is_nested = options->is_nested;
    s->tensor.is_number = s->tensor.storage->is_number = options->is_number;
    if (is_permuted) restore_axes(&s->tensor.view, options->order);
    return op_finish(ctx, handle_of(s));
}

lz_tensor op_result(lz_context *ctx, const char *name, node *value, const result_options *options) {
    if (options || UNLIKELY(!is_fit_to_hold(value) || ctx->failure.status))
        return result_with(ctx, name, value, options);
    slot *s = slot_for(ctx, value);
    return LIKELY(s) ? op_finish(ctx, handle_of(s)) : op_failed(ctx, name);
}

void tensor_describe(tensor *to, const tensor *from) {
    to->dtype = from->dtype;
    to->is_number = from->is_number;
    to->is_nested = from->is_nested;
    to->is_conjugated = from->is_conjugated;
    to->is_negated = from->is_negated;
    to->detached_levels = from->detached_levels;
    view_copy(&to->view, &from->view);
}

lz_tensor op_view(const char *name, const tensor *description) {
    lz_context *ctx = description->context;
    if (UNLIKELY(ctx->failure.status)) return op_failed(ctx, name);
    description->storage->references++;
    slot *s = slot_create(ctx, description->storage, description->dtype);
    if (!s) return op_failed(ctx, name);
    tensor_describe(&s->tensor, description);
    ctx->symbol_credit -= description->is_nested;
    nodes_drop_fresh(ctx);
    return handle_of(s);
}

lz_tensor op_redescribe(lz_tensor handle, const char *name, const tensor *description) {
    lz_context *ctx = handle.context;
    tensor *t = op_argument(handle);
    if (!t || ctx->failure.status) return op_write_failed(ctx, name);
    outdate_traces_of(t);
    tensor_describe(t, description);
    slot_set_storage(slot_of(t), description->storage);
    nodes_drop_fresh(ctx);
    return handle;
}
