/* Matrix products of floats. */
#include "onnx/operators/idioms.h"
#include "onnx/operators/indexing.h"
#include "onnx/operators/pointwise.h"
#include "onnx/operators/quantization.h"
#include "onnx/operators/tables.h"

/* Factors that were just dequantized are multiplied as the integers that they are, which is exact. */
static lz_tensor mat_mul(onnx_call *c) {
    lz_tensor exact = product_of_dequantized(c, false);
    return is_given(exact) ? exact : lz_matmul(input(c, 0), input(c, 1));
}

static lz_tensor factor(onnx_call *c, lz_tensor x, const char *transposition) {
    return int_attribute(c, transposition, 0) && rank_of(c, x) > 1 ? lz_transpose(x, -2, -1) : x;
}

static lz_tensor scaled_by(onnx_call *c, lz_tensor x, const char *name) {
    double scale = real_attribute(c, name, 1);
    return scale == 1 || !is_given(x) ? x : lz_to(lz_mul_scalar(x, scale), dtype_of(c, x));
}

static lz_tensor gemm(onnx_call *c) {
    lz_tensor y = int_attribute(c, "transA", 0) ? LZ_NONE : product_of_dequantized(c, int_attribute(c, "transB", 0));
    if (!is_given(y)) y = lz_matmul(factor(c, input(c, 0), "transA"), factor(c, input(c, 1), "transB"));
    lz_tensor addend = real_attribute(c, "beta", 1) != 0 ? optional_input(c, 2) : LZ_NONE;
    return plus_optional(scaled_by(c, y, "alpha"), scaled_by(c, addend, "beta"));
}

static lz_tensor fused_gemm(onnx_call *c) {
    activation a = activation_named(c, required_attribute(c, "activation")->text);
    a.alpha = real_attribute(c, "activation_alpha", a.alpha);
    a.beta = real_attribute(c, "activation_beta", real_attribute(c, "activation_gamma", a.beta));
    return activated(a, gemm(c));
}

/* A transposed batch has its rows first. */
static lz_tensor fused_factor(onnx_call *c, int index, const char *batch_transposition, const char *transposition) {
    lz_tensor x = input(c, index);
    if (int_attribute(c, batch_transposition, 0)) x = lz_movedim(x, LZ_INTS(0), LZ_INTS(-2));
    return factor(c, x, transposition);
}

static lz_tensor fused_mat_mul(onnx_call *c) {
    lz_tensor a = fused_factor(c, 0, "transBatchA", "transA"), b = fused_factor(c, 1, "transBatchB", "transB");
    return scaled_by(c, lz_matmul(a, b), "alpha");
}

static lz_tensor grouped_mat_mul(onnx_call *c) {
    lz_tensor rows = lz_unsqueeze(lz_unsqueeze(input(c, 0), 1), 1), groups = input(c, 2), bias = optional_input(c, 3);
    lz_tensor y = lz_squeeze(lz_matmul(rows, gathered_along(factor(c, input(c, 1), "transB"), 0, groups)), LZ_INTS(2));
    return is_given(bias) ? lz_add(y, gathered_along(bias, 0, groups)) : y;
}

static lz_tensor einsum(onnx_call *c) {
    lz_tensor *operands = CALL_NEW(c, lz_tensor, c->node->input_count);
    for (int i = 0; i < c->node->input_count; i++) operands[i] = input(c, i);
    lz_tensor y = lz_einsum(required_attribute(c, "equation")->text, operands, c->node->input_count);
    return lz_to(y, input_value(c, 0)->dtype);
}

const onnx_operator product_operators[] = {
    {"MatMul", mat_mul, .follows = follow_mat_mul},
    {"Gemm", gemm},
    {"GroupedMatMul", grouped_mat_mul},
    {"Einsum", einsum},
    {"Det", .unary = lz_linalg_det, .is_widened = true},
    {MICROSOFT("FusedGemm"), fused_gemm},
    {MICROSOFT("FusedMatMul"), fused_mat_mul},
    {MICROSOFT("TransposeMatMul"), fused_mat_mul},
    {0},
};
