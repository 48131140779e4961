/* Affine quantization: an integer q stands for (q - zero_point) * scale. */
#include "ops/arguments.h"

typedef struct integer_range {
    lz_dtype dtype;
    double least, greatest;
} integer_range;

static const integer_range ranges[] = {
    {LZ_INT8, INT8_MIN, INT8_MAX}, {LZ_UINT8, 0, UINT8_MAX},         {LZ_INT16, INT16_MIN, INT16_MAX},
    {LZ_UINT16, 0, UINT16_MAX},    {LZ_INT32, INT32_MIN, INT32_MAX},
};

static const integer_range *take_range(builder *b, lz_dtype dtype) {
    for (int i = 0; i < COUNT_OF(ranges); i++)
        if (ranges[i].dtype == dtype) return &ranges[i];
    fail(b->failure, LZ_ERROR_ARGUMENT, "quantized values must be int8, uint8, int16, uint16 or int32");
    return NULL;
}

/* The input, its scale and its zero point. There is one of each for every index of `*axis`, or without it, one. */
static bool check_parameters(const op_inputs *in, const int64_t *dim, int *axis) {
    builder *b = in->builder;
    const tensor *t = in->at[0];
    *axis = t->view.rank - 1;
    if (!check_kinds(b, in->at[1]->dtype, ON_REAL)) return false;
    if (in->at[2] && kind_of(in->at[2]->dtype) != KIND_INTEGER)
        return BAD_ARGUMENT(b, "a zero point must be an integer, not %s", lz_dtype_name(in->at[2]->dtype));
    if (dim && !t->view.rank) return BAD_ARGUMENT(b, "a 0-d tensor has no channels");
    if (dim && (!take_dim(b, *dim, t->view.rank, axis) || !check_within_components(t, *axis))) return false;
    for (int i = 1; i < 3; i++) {
        const tensor *p = in->at[i];
        const char *role = i == 1 ? "scale" : "zero point";
        if (!p) continue;
        if (!dim && p->view.rank) return BAD_ARGUMENT(b, "the %s must be 0-d, not %s", role, TENSOR_SHAPE_TEXT(p));
        if (dim && (p->view.rank != 1 || !extent_equal(b->symbols, p->view.sizes[0], t->view.sizes[*axis])))
            return BAD_ARGUMENT(b, "dimension %d of %s needs one %s for each channel, not %s", *axis,
                                TENSOR_SHAPE_TEXT(t), role, TENSOR_SHAPE_TEXT(p));
    }
    return true;
}

/* A scale or zero point in `dtype`, shaped to broadcast along `axis` of `t`. A number joins `t` on its device. */
static lz_tensor along(lz_tensor parameter, lz_dtype dtype, lz_tensor t, int axis) {
    bool is_number = op_argument(parameter)->is_number;
    parameter = is_number ? lz_new_full(t, LZ_NO_INTS, parameter, dtype) : lz_to(parameter, dtype);
    for (int i = axis + 1; i < lz_dim(t); i++) parameter = lz_unsqueeze(parameter, -1);
    return parameter;
}

static lz_tensor quantize(const char *name, lz_tensor t, lz_tensor scale, lz_tensor zero_point, const int64_t *dim,
                          lz_dtype dtype) {
    if (dtype == LZ_INFER) dtype = LZ_INT8;
    op_inputs in = INPUTS(2, t, scale, zero_point);
    const integer_range *range = in.builder ? take_range(in.builder, dtype) : NULL;
    int axis;
    if (!range || !check_kinds(in.builder, in.at[0]->dtype, ON_FLOAT) || !check_parameters(&in, dim, &axis))
        return op_failed(in.context, name);
    lz_context *ctx = in.context;
    composite c = composite_begin(ctx, name);
    /* PyTorch multiplies by the reciprocal, which near a tie is not the same as dividing. */
    lz_tensor steps = lz_round(lz_mul(lz_to(t, LZ_FLOAT32), lz_reciprocal(along(scale, LZ_FLOAT32, t, axis))));
    lz_dtype exact = dtype == LZ_INT32 ? LZ_FLOAT64 : LZ_FLOAT32;
    steps = lz_to(lz_masked_fill(steps, lz_isnan(steps), lz_float(ctx, 0)), exact);
    if (!is_none(zero_point)) steps = lz_add(steps, along(zero_point, exact, t, axis));
    steps = lz_clamp(steps, lz_float(ctx, range->least), lz_float(ctx, range->greatest));
    return composite_end(c, lz_to(steps, dtype));
}

static lz_tensor dequantize(const char *name, lz_tensor t, lz_tensor scale, lz_tensor zero_point, const int64_t *dim) {
    op_inputs in = INPUTS(2, t, scale, zero_point);
    int axis;
    if (!in.builder || !take_range(in.builder, in.at[0]->dtype) || !check_parameters(&in, dim, &axis))
        return op_failed(in.context, name);
    composite c = composite_begin(in.context, name);
    lz_dtype exact = lz_dtype_of(t) == LZ_INT32 ? LZ_INT64 : LZ_INT32;
    lz_tensor steps = is_none(zero_point) ? t : lz_sub(lz_to(t, exact), along(zero_point, exact, t, axis));
    return composite_end(c, lz_mul(lz_to(steps, LZ_FLOAT32), along(scale, LZ_FLOAT32, t, axis)));
}

lz_tensor lz_quantize_per_tensor(lz_tensor t, lz_tensor scale, lz_tensor zero_point, lz_dtype dtype) {
    return quantize("quantize_per_tensor", t, scale, zero_point, NULL, dtype);
}

lz_tensor lz_quantize_per_channel(lz_tensor t, lz_tensor scales, lz_tensor zero_points, int64_t dim, lz_dtype dtype) {
    return quantize("quantize_per_channel", t, scales, zero_points, &dim, dtype);
}

lz_tensor lz_dequantize_per_tensor(lz_tensor t, lz_tensor scale, lz_tensor zero_point) {
    return dequantize("dequantize_per_tensor", t, scale, zero_point, NULL);
}

lz_tensor lz_dequantize_per_channel(lz_tensor t, lz_tensor scales, lz_tensor zero_points, int64_t dim) {
    return dequantize("dequantize_per_channel", t, scales, zero_points, &dim);
}
