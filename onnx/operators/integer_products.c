/* Products and convolutions of bytes. The kernels multiply uint8 or int8 by int8 and know no zero point, so
 * (a - za)(b - zb) is taken as ab - za * sum(b - zb) - sum(a) * zb. */
#include "onnx/operators/quantization.h"
#include "onnx/operators/tables.h"
#include "onnx/operators/windows.h"

static bool is_byte(lz_dtype dtype) {
    return dtype == LZ_INT8 || dtype == LZ_UINT8;
}

static lz_tensor as_int32(lz_tensor t) {
    return is_given(t) ? lz_to(t, LZ_INT32) : t;
}

static lz_tensor sums_along(lz_tensor t, int64_t dim, bool keepdim) {
    return as_int32(lz_sum(t, LZ_INTS(dim), keepdim));
}

integer_weight integer_weight_of(onnx_call *c, lz_tensor matrix, lz_tensor zero_point) {
    EXPECT(c, is_byte(dtype_of(c, matrix)) && lz_dim(matrix) >= 2, "its weight must be a matrix of int8 or uint8");
    integer_weight w = {matrix, .zero_point = as_int32(zero_point)};
    if (lz_dtype_of(matrix) == LZ_UINT8) {
        w.matrix = lz_to(lz_sub(matrix, int_number(c, 128)), LZ_INT8);
        w.zero_point = plus_optional(lz_full(LZ_NO_INTS, int_number(c, -128), LZ_INT32), w.zero_point);
    }
    w.column_sums = sums_along(w.matrix, -2, lz_dim(matrix) > 2);
    if (is_given(w.zero_point) && is_surely_zero(c, tensor_value(c, w.zero_point))) w.zero_point = LZ_NONE;
    if (is_given(w.zero_point)) w.column_sums = lz_sub(w.column_sums, lz_mul(w.zero_point, lz_size_of(matrix, -2)));
    return w;
}

lz_tensor integer_product(onnx_call *c, lz_tensor a, lz_tensor zero_point, integer_weight w) {
    EXPECT(c, is_byte(dtype_of(c, a)), "its input must be int8 or uint8");
    lz_tensor y = lz_matmul(as_int32(a), as_int32(w.matrix));
    if (is_given(zero_point)) y = lz_sub(y, lz_mul(as_int32(zero_point), w.column_sums));
    return is_given(w.zero_point) ? lz_sub(y, lz_mul(sums_along(a, -1, true), w.zero_point)) : y;
}

static lz_tensor scaled_sums(lz_tensor sums, lz_tensor a_scale, lz_tensor b_scale) {
    return lz_mul(lz_to(sums, LZ_FLOAT32), lz_mul(lz_to(a_scale, LZ_FLOAT32), lz_to(b_scale, LZ_FLOAT32)));
}

lz_tensor dynamic_product(onnx_call *c, lz_tensor x, integer_weight w, lz_tensor scale) {
    dynamic_integers q = quantized_dynamically(c, x);
    return scaled_sums(integer_product(c, q.integers, q.zero_point, w), q.scale, scale);
}

static bool is_of_bytes(const onnx_value *v) {
    return v->form == VALUE_TENSOR && v->quantized && is_byte(v->quantized->integers->dtype) && lz_dim(v->tensor) >= 2;
}

lz_tensor product_of_dequantized(onnx_call *c, bool transposes_second) {
    const onnx_value *first = input_value(c, 0), *second = input_value(c, 1);
    if (!is_of_bytes(first) || !is_of_bytes(second)) return LZ_NONE;
    const affine_integers *a = first->quantized, *b = second->quantized;
    int columns = lz_dim(second->tensor) - 1 - transposes_second;
    if (a->axis != WHOLE_TENSOR || (b->axis != WHOLE_TENSOR && b->axis != columns)) return LZ_NONE;
    lz_tensor matrix = lz_transpose(as_tensor(c, b->integers), columns, -1);
    lz_tensor sums = integer_product(c, as_tensor(c, a->integers), as_tensor(c, a->zero_point),
                                     integer_weight_of(c, matrix, as_tensor(c, b->zero_point)));
    return lz_to(scaled_sums(sums, as_tensor(c, a->scale), as_tensor(c, b->scale)), first->dtype);
}

/* ---- Preparing the weight. A row of the table takes two inputs away: the weight, and then its zero point. ---- */

enum { MATRIX, COLUMN_SUMS, ZERO_POINT, FORM };

static int taken_input(onnx_call *c, int after) {
    int index = after + 1;
    while (index < c->node->input_count && !names_input(c, index)) index++;
    return index;
}

/* `form` is what the operator must know of the weight's shape. */
static lz_tensor give_weight(onnx_call *c, integer_weight w, lz_ints form) {
    onnx_value *sizes = new_list(c, LZ_INT64, LZ_INTS(form.count));
    for (int i = 0; i < form.count; i++) sizes->items[i].integer = form.values[i];
    give_value(c, FORM, sizes);
    give_tensor(c, COLUMN_SUMS, w.column_sums);
    if (is_given(w.zero_point)) give_tensor(c, ZERO_POINT, w.zero_point);
    return w.matrix;
}

/* The form is the weight's rank. */
static lz_tensor prepare_matrix(onnx_call *c) {
    int index = taken_input(c, -1);
    lz_tensor given = input(c, index), matrix = rank_of(c, given) == 1 ? lz_unsqueeze(given, 1) : given;
    if (int_attribute(c, "transB", 0)) matrix = lz_transpose(matrix, -2, -1);
    return give_weight(c, integer_weight_of(c, matrix, optional_input(c, taken_input(c, index))),
                       LZ_INTS(lz_dim(given)));
}

/* It becomes [groups, taps and channels, outputs], without the groups if there is one. The form is its kernel. */
static lz_tensor prepare_filters(onnx_call *c) {
    int index = taken_input(c, -1);
    int64_t groups = count_attribute(c, "group", 1);
    lz_tensor weight = input(c, index), zero_point = optional_input(c, taken_input(c, index));
    lz_ints kernel = kernel_of_weight(c, weight);
    lz_tensor matrix = lz_flatten(lz_movedim(weight, LZ_INTS(1), LZ_INTS(-1)), 1, -1);
    if (groups > 1) matrix = lz_unflatten(matrix, 0, LZ_INTS(groups, -1));
    if (groups > 1 && is_given(zero_point) && lz_numel(zero_point) > 1)
        zero_point = lz_reshape(zero_point, LZ_INTS(groups, 1, -1));
    return give_weight(c, integer_weight_of(c, lz_transpose(matrix, -2, -1), zero_point), kernel);
}

static const onnx_operator matrix_preparation = {"matrix", prepare_matrix},
                           filter_preparation = {"filters", prepare_filters};

static integer_weight prepared_weight(onnx_call *c) {
    return (integer_weight){as_tensor(c, prepared(c, MATRIX)), as_tensor(c, prepared(c, COLUMN_SUMS)),
                            as_tensor(c, prepared(c, ZERO_POINT))};
}

/* ---- Products ---- */

/* A vector of scales or zero points has one for each row. */
static lz_tensor row_parameter(onnx_call *c, int index) {
    lz_tensor parameter = optional_input(c, index);
    if (!is_given(parameter) || rank_of(c, parameter) != 1) return parameter;
    return has_size(c, parameter, 0, 1) ? lz_select(parameter, 0, 0) : lz_unsqueeze(parameter, 1);
}

static lz_tensor rows_times_weight(onnx_call *c, lz_tensor a, lz_tensor zero_point) {
    bool is_vector = rank_of(c, a) == 1;
    lz_tensor y = integer_product(c, is_vector ? lz_unsqueeze(a, 0) : a, zero_point, prepared_weight(c));
    if (is_vector) y = lz_squeeze(y, LZ_INTS(-2));
    return prepared(c, FORM)->items[0].integer == 1 ? lz_squeeze(y, LZ_INTS(-1)) : y;
}

static lz_tensor mat_mul_integer(onnx_call *c) {
    return rows_times_weight(c, input(c, 0), row_parameter(c, 2));
}

static lz_tensor linear_mat_mul(onnx_call *c) {
    lz_tensor y = scaled_sums(mat_mul_integer(c), row_parameter(c, 1), input(c, 4));
    return requantized(c, y, 6, input_value(c, 0));
}

static lz_tensor mat_mul_integer_to_float(onnx_call *c) {
    lz_tensor y = scaled_sums(rows_times_weight(c, input(c, 0), row_parameter(c, 4)), row_parameter(c, 2), input(c, 3));
    return lz_to(plus_optional(y, optional_input(c, 6)), input_value(c, 2)->dtype);
}

static lz_tensor dynamic_quantize_mat_mul(onnx_call *c) {
    dynamic_integers q = quantized_dynamically(c, input(c, 0));
    return plus_optional(scaled_sums(rows_times_weight(c, q.integers, q.zero_point), q.scale, input(c, 2)),
                         optional_input(c, 4));
}

static lz_tensor quantized_gemm(onnx_call *c) {
    lz_tensor a = int_attribute(c, "transA", 0) ? lz_transpose(input(c, 0), 0, 1) : input(c, 0);
    lz_tensor sums = plus_optional(rows_times_weight(c, a, row_parameter(c, 2)), optional_input(c, 6));
    lz_tensor y = scaled_sums(sums, lz_mul_scalar(input(c, 1), real_attribute(c, "alpha", 1)), input(c, 4));
    return optional_value(c, 7) ? requantized(c, y, 7, input_value(c, 0)) : y;
}

/* ---- Convolutions, as products of a row of bytes for each window ---- */

/* [batch, places..., taps..., channels] */
static lz_tensor windows_of(onnx_call *c, lz_tensor x, lz_tensor padding, const window_settings *w) {
    int64_t pads[2 * LZ_MAX_RANK] = {0};
    for (int i = 0; i < w->rank; i++)
        pads[2 * (w->rank - i)] = w->pads.values[i], pads[2 * (w->rank - i) + 1] = w->pads.values[w->rank + i];
    x = lz_pad(lz_movedim(x, LZ_INTS(1), LZ_INTS(-1)), (lz_ints){pads, 2 * w->rank + 2}, LZ_PAD_CONSTANT, padding);
    x = lz_contiguous(x);
    for (int i = 0; i < w->rank; i++) {
        int64_t dilation = w->dilations.values[i], span = (w->kernel.values[i] - 1) * dilation + 1;
        x = lz_slice(lz_unfold(x, 1 + i, span, w->strides.values[i]), -1, 0, span, dilation);
    }
    return checked(c, lz_movedim(x, LZ_INTS(1 + w->rank), LZ_INTS(-1)));
}

/* With the channels last. */
static lz_tensor convolved_integers(onnx_call *c) {
    const onnx_value *form = prepared(c, FORM);
    int64_t kernel[LZ_MAX_RANK], groups = count_attribute(c, "group", 1);
    for (int i = 0; i < form->count; i++) kernel[i] = form->items[i].integer;
    lz_tensor x = input(c, 0), zero_point = optional_input(c, 2);
    if (is_given(zero_point)) zero_point = lz_reshape(zero_point, LZ_NO_INTS);
    window_settings w = window_over(c, x, (lz_ints){kernel, form->count});
    lz_tensor windows = windows_of(c, x, zero_point, &w);
    if (groups == 1) return integer_product(c, lz_flatten(windows, 1 + w.rank, -1), zero_point, prepared_weight(c));
    lz_tensor grouped = lz_movedim(lz_unflatten(windows, -1, LZ_INTS(groups, -1)), LZ_INTS(-2), LZ_INTS(0));
    lz_tensor rows = lz_flatten(lz_flatten(grouped, 2 + w.rank, -1), 1, -2);
    lz_tensor y = lz_flatten(lz_transpose(integer_product(c, rows, zero_point, prepared_weight(c)), 0, 1), 1, 2);
    return lz_unflatten(y, 0, (lz_extents){extents_of_tensor(c, windows), 1 + w.rank});
}

static lz_tensor channels_first(lz_tensor y) {
    return lz_movedim(y, LZ_INTS(-1), LZ_INTS(1));
}

static lz_tensor conv_integer(onnx_call *c) {
    return channels_first(convolved_integers(c));
}

static lz_tensor linear_conv(onnx_call *c) {
    lz_tensor y = scaled_sums(plus_optional(convolved_integers(c), optional_input(c, 8)), input(c, 1), input(c, 4));
    return channels_first(requantized(c, y, 6, input_value(c, 0)));
}

#define PREPARES(how, weight, zero_point) .preparation = &(how), .prepared_inputs = 1 << (weight) | 1 << (zero_point)

const onnx_operator integer_product_operators[] = {
    {"MatMulInteger", mat_mul_integer, PREPARES(matrix_preparation, 1, 3)},
    {"QLinearMatMul", linear_mat_mul, PREPARES(matrix_preparation, 3, 5)},
    {"ConvInteger", conv_integer, PREPARES(filter_preparation, 1, 3)},
    {"QLinearConv", linear_conv, PREPARES(filter_preparation, 3, 5)},
    {MICROSOFT("MatMulIntegerToFloat"), mat_mul_integer_to_float, PREPARES(matrix_preparation, 1, 5)},
    {MICROSOFT("DynamicQuantizeMatMul"), dynamic_quantize_mat_mul, PREPARES(matrix_preparation, 1, 3)},
    {MICROSOFT("QGemm"), quantized_gemm, PREPARES(matrix_preparation, 3, 5)},
    {0},
};
