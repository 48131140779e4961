/* Copies, and writes to whole tensors. */
#include "ops/formulas.h"

static lz_tensor copy_of(const tensor *t, const char *name, lz_dtype dtype, lz_memory_format format) {
    axis_order room;
    const int *order;
    if (!take_format(t, format, room, &order)) return op_failed(t->context, name);
    return result_like(t, name, read_expanded(t, dtype, tensor_outline(t)), order);
}

lz_tensor lz_clone(lz_tensor handle, lz_memory_format format) {
    const tensor *t = op_argument(handle);
    return t ? copy_of(t, "clone", t->dtype, format) : op_failed(handle.context, "clone");
}

static bool have_alike_storages(const tensor *t, const tensor *copy) {
    symbols *s = symbols_of(t);
    const node *a = storage_value(t), *b = storage_value(copy);
    bool are_alike = a->dtype == b->dtype && !copy->is_number &&
                     extent_equal(s, shape_volume(s, a->rank, shape_of(a)), shape_volume(s, b->rank, shape_of(b)));
    return are_alike || BAD_ARGUMENT(builder_of(t), "the sibling is not a copy of the tensor's storage");
}

lz_tensor lz_deep_copy(lz_tensor handle, lz_tensor sibling) {
    static const char name[] = "deep_copy";
    lz_context *ctx = handle.context;
    const tensor *t = op_argument(handle);
    if (!t || !check_not_lookup(t)) return op_failed(ctx, name);
    if (t->is_number) return lz_clone(handle, LZ_PRESERVE_FORMAT);
    lz_scope scope = lz_scope_begin(ctx);
    if (is_none(sibling)) sibling = op_result(ctx, name, storage_value(t), NULL);
    const tensor *copy = op_argument_in(ctx, sibling);
    if (!copy || !have_alike_storages(t, copy)) return lz_scope_return(scope, op_failed(ctx, name));
    tensor description = *t;
    description.storage = copy->storage;
    return lz_scope_return(scope, op_view(name, &description));
}

lz_tensor lz_contiguous(lz_tensor handle) {
    const tensor *t = op_argument(handle);
    if (!t) return op_failed(handle.context, "contiguous");
    int guard_count = symbols_of(t)->guard_count;
    if (view_is_contiguous(symbols_of(t), &t->view)) return op_view("contiguous", t);
    bool is_unguarded = drop_guards_of_copy(t, guard_count);
    lz_tensor copy = copy_of(t, "contiguous", t->dtype, LZ_CONTIGUOUS_FORMAT);
    if (is_unguarded) note_unguarded_copy(t, copy);
    return copy;
}

lz_tensor lz_contiguous_in(lz_tensor handle, lz_memory_format format) {
    const tensor *t = op_argument(handle);
    axis_order room;
    const int *order;
    if (!t || !take_format(t, format, room, &order)) return op_failed(handle.context, "contiguous");
    view_info ordered = t->view;
    for (int i = 0; order && i < ordered.rank; i++) {
        ordered.sizes[i] = t->view.sizes[order[i]];
        ordered.strides[i] = t->view.strides[order[i]];
    }
    if (view_is_contiguous(symbols_of(t), &ordered)) return op_view("contiguous", t);
    return copy_of(t, "contiguous", t->dtype, format);
}

lz_tensor lz_to(lz_tensor handle, lz_dtype dtype) {
    const tensor *t = op_argument(handle);
    if (!t || !take_dtype(builder_of(t), &dtype, t->dtype)) return op_failed(handle.context, "to");
    return dtype == t->dtype && !t->is_number ? op_view("to", t) : copy_of(t, "to", dtype, LZ_PRESERVE_FORMAT);
}

static lz_tensor write_value(lz_tensor target, const char *name, node *value, bool is_fill) {
    return value ? op_write(target, name, value, is_fill) : op_write_failed(target.context, name);
}

/* A write returns its target, which is not the scope's, or an error tensor, which is. */
static lz_tensor end_write_scope(lz_scope scope, lz_tensor result) {
    if (lz_check(result)) return lz_scope_return(scope, result);
    lz_scope_end(scope);
    return result;
}

lz_tensor lz_copy_(lz_tensor target, lz_tensor source) {
    op_inputs in = INPUTS(2, target, source);
    const tensor *to = in.at[0], *from = in.at[1];
    if (!in.builder || !check_expands(in.builder, tensor_outline(from), tensor_outline(to)))
        return op_write_failed(in.context, "copy_");
    if (UNLIKELY(are_same_lookup(to, from))) return target; /* as at the end of x[i] += y */
    if (from->is_number || !strcmp(lz_device_of(target), lz_device_of(source)))
        return write_value(target, "copy_", read_expanded(from, to->dtype, tensor_outline(to)), false);
    lz_scope scope = lz_scope_begin(in.context);
    from = op_argument(lz_to_device(source, lz_device_of(target)));
    node *value = from ? read_expanded(from, to->dtype, tensor_outline(to)) : NULL;
    return end_write_scope(scope, write_value(target, "copy_", value, false));
}

lz_tensor lz_fill_(lz_tensor t, lz_tensor value) {
    op_inputs in = INPUTS(2, t, value);
    if (!in.builder) return op_write_failed(in.context, "fill_");
    return write_value(t, "fill_", read_fill(in.at[1], in.at[0]->dtype, tensor_outline(in.at[0])), true);
}

lz_tensor lz_zero_(lz_tensor handle) {
    const tensor *t = op_argument(handle);
    node *zeros = t ? ir_constant(builder_of(t), t->dtype, t->view.rank, t->view.sizes, (number){0}) : NULL;
    return write_value(handle, "zero_", zeros, true);
}

static node *masked(const op_inputs *in) {
    extents shape;
    if (!in->builder || !check_mask(in->at[1]) || !broadcast_shape(in->builder, in->at, 2, &shape)) return NULL;
    outline all = extents_outline(&shape);
    lz_dtype dtype = in->at[0]->dtype;
    return ir_where(in->builder, read_expanded(in->at[1], LZ_BOOL, all), read_fill(in->at[2], dtype, all),
                    read_expanded(in->at[0], dtype, all));
}

lz_tensor lz_masked_fill(lz_tensor t, lz_tensor mask, lz_tensor value) {
    op_inputs in = INPUTS(3, t, mask, value);
    node *filled = masked(&in);
    if (!filled) return op_failed(in.context, "masked_fill");
    return result_like(in.at[in.at[1]->is_nested], "masked_fill", filled, NULL);
}

lz_tensor lz_masked_fill_(lz_tensor t, lz_tensor mask, lz_tensor value) {
    op_inputs in = INPUTS(3, t, mask, value);
    node *filled = masked(&in);
    return filled ? write_result(t, "masked_fill_", filled) : op_write_failed(in.context, "masked_fill_");
}

lz_tensor lz_assign_(lz_tensor t, lz_tensor result) {
    op_inputs in = INPUTS(2, t, result);
    return in.builder ? write_result(t, "assign_", tensor_read(in.at[1])) : op_write_failed(in.context, "assign_");
}

static bool needs_resizing(const tensor *out, const tensor *result) {
    symbols *s = symbols_of(out);
    if (!extent_equal(s, shape_volume(s, out->view.rank, out->view.sizes), 0)) return false;
    bool is_same = out->view.rank == result->view.rank;
    for (int i = 0; is_same && i < out->view.rank; i++)
        is_same = extent_equal(s, out->view.sizes[i], result->view.sizes[i]);
    return !is_same;
}

lz_tensor lz_out_(lz_tensor out, lz_tensor result) {
    op_inputs in = INPUTS(2, out, result);
    if (!in.builder || !check_same_dtype(in.at[0], in.at[1])) return op_write_failed(in.context, "out_");
    if (!needs_resizing(in.at[0], in.at[1])) return write_result(out, "out_", tensor_read(in.at[1]));
    lz_scope scope = lz_scope_begin(in.context);
    const tensor *copy = op_argument(copy_of(in.at[1], "out_", in.at[1]->dtype, LZ_PRESERVE_FORMAT));
    return end_write_scope(scope, copy ? op_redescribe(out, "out_", copy) : op_write_failed(in.context, "out_"));
}
