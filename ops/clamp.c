/* clamp, whose derivative at a bound depends on the kinds of its bounds, as in PyTorch. */
#include "ops/formulas.h"

static node *limited(builder *b, node *x, node *bound, bool is_upper) {
    node *is_beyond = is_upper ? below(b, bound, x) : below(b, x, bound);
    if (bound && kind_of(bound->dtype) == KIND_FLOAT) is_beyond = either(b, is_beyond, differs(b, bound, bound));
    return ir_where(b, is_beyond, bound, x);
}

static node *only_where(builder *b, node *condition, node *x) {
    return ir_where(b, condition, x, ir_constant_like(b, x, 0));
}

/* The surrogates below have clamp's derivative. Between numbers, only what is strictly inside has one. */
static node *between_numbers(builder *b, node *x, node *low, node *high) {
    node *inside = low ? only_where(b, below(b, low, x), x) : x;
    return high ? only_where(b, below(b, x, high), inside) : inside;
}

/* `x` shares it with a tensor that it equals, unless the two bounds meet or cross. */
static node *between_tensors(builder *b, node *x, node *low, node *high) {
    if (!low || !high) return ir_binary(b, low ? OP_MAX : OP_MIN, x, low ? low : high);
    node *is_under = below(b, x, low), *is_over = below(b, high, x), *are_ordered = at_most(b, low, high);
    node *takes_high = either(b, both(b, is_over, are_ordered), below(b, high, low));
    node *of_bounds = plus(b, only_where(b, both(b, is_under, are_ordered), low), only_where(b, takes_high, high));
    node *untied = plus(b, replaced(b, x, either(b, is_under, is_over), 0), of_bounds);
    node *is_at_low = equals(b, x, low);
    node *is_tied = both(b, below(b, low, high), either(b, is_at_low, equals(b, x, high)));
    return ir_where(b, is_tied, with_constant(b, OP_MUL, plus(b, x, ir_where(b, is_at_low, low, high)), 0.5), untied);
}

lz_tensor lz_clamp(lz_tensor t, lz_tensor min, lz_tensor max) {
    op_inputs in = INPUTS(1, t, min, max);
    builder *b = in.builder;
    lz_dtype dtype = result_dtype(in.at, 3);
    extents shape;
    if (!b || !check_kinds(b, dtype, ON_ORDERED) || !check_unsigned_operands(in.at, 3, dtype) ||
        !broadcast_shape(b, in.at, 3, &shape) ||
        !(in.at[1] || in.at[2] || BAD_ARGUMENT(b, "it needs a minimum or a maximum")))
        return op_failed(in.context, "clamp");
    node *x = read_expanded(in.at[0], dtype, extents_outline(&shape)), *value = x, *bounds[2] = {0};
    bool has_tensor_bound = false;
    for (int i = 0; i < 2; i++) {
        const tensor *bound = in.at[i + 1];
        if (!bound) continue;
        bounds[i] = read_expanded(bound, dtype, extents_outline(&shape));
        has_tensor_bound |= !bound->is_number || is_differentiated(b, bounds[i]);
        value = limited(b, value, bounds[i], i == 1);
    }
    if (is_differentiated(b, value))
        value = ir_binary(b, OP_SURROGATE, value,
                          (has_tensor_bound ? between_tensors : between_numbers)(b, x, bounds[0], bounds[1]));
    return pointwise_result("clamp", value, in.at, 3, false);
}
