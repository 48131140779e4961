#include "ops/composites/compose.h"

#include "support/float_state.h"

bool composite_end_filled(composite c, bool is_filled, lz_tensor *results, int64_t count) {
    lz_context *ctx = c.scope.context;
    for (int64_t i = 0; is_filled && i < count; i++) is_filled = op_argument_in(ctx, results[i]);
    if (is_filled && count) {
        composite_end_all(c, results, (int)count);
        return true;
    }
    lz_tensor outcome = composite_end(c, is_filled ? lz_bool(ctx, true) : op_failed(ctx, NULL));
    for (int64_t i = 0; i < count; i++) results[i] = i ? lz_alias(outcome) : outcome;
    return is_filled;
}

op_inputs list_inputs(const lz_tensor *handles, int64_t count) {
    op_inputs in = {0};
    if (take_list(handles, count, &in.context)) in.builder = &recorder_of(in.context)->builder;
    return in;
}

/* ---- Refusing ---- */

bool has_kind(lz_tensor t, int kinds) {
    const tensor *x = op_argument(t);
    return x && check_kinds(builder_of(x), x->dtype, kinds);
}

bool has_rank(lz_tensor t, const char *role, int least, int greatest) {
    const tensor *x = op_argument(t);
    if (!x || least == greatest) return x && check_rank(x, role, least);
    bool is_low = x->view.rank < least;
    return (!is_low && x->view.rank <= greatest) ||
           BAD_ARGUMENT(builder_of(x), "%s must be at %s %d-D, but has shape %s", role, is_low ? "least" : "most",
                        is_low ? least : greatest, TENSOR_SHAPE_TEXT(x));
}

bool have_same_dtype(lz_tensor x, lz_tensor y) {
    op_inputs in = INPUTS(2, x, y);
    return in.builder && check_same_dtype(in.at[0], in.at[1]);
}

bool have_same_shape(lz_tensor x, lz_tensor y) {
    op_inputs in = INPUTS(2, x, y);
    return in.builder && check_same_shape(in.builder, tensor_outline(in.at[0]), tensor_outline(in.at[1]));
}

bool take_axis(lz_tensor t, int64_t dim, int *axis) {
    const tensor *x = op_argument(t);
    *axis = 0;
    return x && take_dim(builder_of(x), dim, x->view.rank, axis) && check_within_components(x, *axis);
}

/* The check gives 0, and choosing by that makes the result wait for it and share its fate. */
lz_tensor provided(lz_tensor t, lz_tensor condition, requirement what) {
    op_inputs in = INPUTS(2, t, lz_all(condition, LZ_NO_INTS, false));
    builder *b = in.builder;
    if (!b) return refusal(t);
    node *fails = ir_cast(b, ir_unary(b, OP_NOT, tensor_read(in.at[1])), LZ_INT64), *x = tensor_read(in.at[0]);
    node *flag = ir_check(b, fails, extent_of(1), subject_of_requirement(what));
    node *value = replaced(b, x, expanded(b, is_nonzero(b, flag), tensor_outline(in.at[0])), 0);
    return pointwise_result(NULL, value, in.at, 1, in.at[0]->is_number);
}

lz_tensor within_unit_interval(lz_tensor t) {
    USE_DEFAULT_FLOAT_STATE;
    const tensor *x = op_argument(t);
    number known;
    if (!x || !tensor_known_number(x, &known))
        return provided(t, lz_logical_and(lz_ge(t, integer_for(t, 0)), lz_le(t, integer_for(t, 1))),
                        REQUIRE_PROBABILITY);
    double value = number_for(known, x->dtype, LZ_FLOAT64).real;
    return value >= 0 && value <= 1 ? t : REFUSED(t, "%g is not from 0 to 1", value);
}

/* ---- Sizes ---- */

extent size_along(lz_tensor t, int axis) {
    int rank = lz_dim(t);
    return rank > 0 ? op_argument(t)->view.sizes[(axis + rank) % rank] : extent_of(1);
}

extent volume_of(lz_tensor t) {
    if (lz_dim(t) < 0) return extent_of(1);
    const tensor *x = op_argument(t);
    return shape_volume(symbols_of(x), x->view.rank, x->view.sizes);
}

int64_t as_size(lz_tensor beside, extent size) {
    symbols *s = builder_for(beside)->symbols;
    return is_ragged(s, size) ? -1 : size_of_extent(beside.context, size);
}

lz_tensor size_number(lz_tensor beside, extent size) {
    if (is_constant(size)) return integer_for(beside, constant_of(size));
    builder *b = builder_for(beside);
    node *value = is_ragged(b->symbols, size) ? NO_NODE(BAD_ARGUMENT(b, "it cannot run along a ragged dimension"))
                                              : ir_extent(b, 0, NULL, size);
    return op_result(beside.context, NULL, value, &(result_options){.is_number = true});
}

int64_t power_of_two_above(symbols *s, extent size) {
    enum { FIRST_FREE_BITS = 8 };
    if (extent_at_most(s, size, 0)) return 1;
    bool is_free = !is_constant(size) && !is_ragged(s, size);
    int bits = is_free ? FIRST_FREE_BITS : 1;
    while (!extent_at_most(s, size, (INT64_C(1) << bits) - 1)) bits += is_free ? FIRST_FREE_BITS : 1;
    return INT64_C(1) << bits;
}

bool demand_size(lz_tensor t, extent *size) {
    const tensor *x = op_argument(t);
    return x && tensor_demand_extent(x, size);
}

sizes sizes_of(lz_tensor t) {
    sizes shape = {(int)larger(lz_dim(t), 0)};
    for (int i = 0; i < shape.rank; i++) shape.at[i] = as_size(t, size_along(t, i));
    return shape;
}

/* ---- Small steps ---- */

lz_dtype inexact_dtype(lz_tensor t) {
    lz_dtype dtype = lz_dtype_of(t);
    return dtype == LZ_INFER || kind_of(dtype) < KIND_FLOAT ? LZ_FLOAT32 : dtype;
}

lz_tensor in_working_dtype(lz_tensor t) {
    return lz_to(t, widened(inexact_dtype(t)));
}

lz_tensor expanded_like(lz_tensor t, lz_tensor model) {
    op_inputs in = INPUTS(2, t, model);
    if (!in.builder || !check_expands(in.builder, tensor_outline(in.at[0]), tensor_outline(in.at[1])))
        return refusal(t);
    return result_like(in.at[1], NULL, read_expanded(in.at[0], in.at[0]->dtype, tensor_outline(in.at[1])), NULL);
}

lz_tensor positions_along(lz_tensor t, int axis) {
    const tensor *x = op_argument(t);
    if (!x) return refusal(t);
    return result_like(x, NULL, ir_iota(builder_of(x), LZ_INT64, x->view.rank, x->view.sizes, axis), NULL);
}

lz_tensor counting(lz_tensor beside, extent count) {
    const tensor *x = op_argument(beside);
    if (!x) return refusal(beside);
    return op_result(x->context, NULL, ir_iota(builder_of(x), LZ_INT64, 1, &count, 0), &(result_options){.like = x});
}

lz_tensor along_axis(lz_tensor vector, int axis, int rank) {
    for (int i = 0; i < rank; i++)
        if (i != axis) vector = lz_unsqueeze(vector, i);
    return vector;
}

lz_tensor trimmed(lz_tensor t, int axis, int64_t first, int64_t last) {
    return lz_slice(t, axis, first, last ? -last : LZ_UNSET, 1);
}

bool may_be_differentiated(lz_tensor t) {
    if (!recorder_of(t.context)->level_count || lz_dim(t) < 0) return false;
    return is_differentiated(builder_for(t), tensor_read(op_argument(lz_real(t))));
}

lz_tensor with_derivative_of(lz_tensor t, lz_tensor model) {
    op_inputs in = INPUTS(2, t, in_dtype_of(model, t));
    if (!in.builder) return refusal(t);
    node *value = ir_binary(in.builder, OP_SURROGATE, tensor_read(in.at[0]), tensor_read(in.at[1]));
    return pointwise_result(NULL, value, in.at, 1, false);
}
