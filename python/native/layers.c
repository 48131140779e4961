/* The ops of lazuli.nn.functional. */
#include "op.h"

static lz_tensor attention(const argument *a) {
    if (FLOAT(4) == 0)
        return (BOOL(7) ? lz_grouped_query_attention : lz_scaled_dot_product_attention)(TENSOR(0), TENSOR(1), TENSOR(2),
                                                                                        TENSOR(3), BOOL(5), FLOAT(6));
    PyErr_SetString(PyExc_ValueError, "scaled_dot_product_attention(): dropout_p must be 0");
    return LZ_NONE;
}

static PyObject *wrap_normalized(lz_normalized r) {
    return wrap_named(&result_lz_normalized, (lz_tensor[]){r.output, r.mean, r.rstd});
}

#define ROWS(OP, QUERY) \
    OP(gelu, FUNCTION | FUNCTIONAL, "input: Tensor, approximate: none|tanh = none", \
       (CHOICE(1) ? lz_gelu_tanh : lz_gelu)(TENSOR(0))) \
    OP(softplus, FUNCTION | FUNCTIONAL, "input: Tensor", lz_softplus(TENSOR(0))) \
    OP(linear, FUNCTION | FUNCTIONAL, "input: Tensor, weight: Tensor, bias: Tensor = None", \
       lz_linear(TENSOR(0), TENSOR(1), TENSOR(2))) \
    OP(embedding, FUNCTION | FUNCTIONAL, "input: Tensor, weight: Tensor", lz_embedding(TENSOR(0), TENSOR(1))) \
    OP(pad, FUNCTION | FUNCTIONAL, \
       "input: Tensor, pad: sizes, mode: constant|reflect|replicate|circular = constant, value: Tensor = None", \
       lz_pad(TENSOR(0), INTS(1), CHOICE(2), TENSOR(3))) \
    OP(layer_norm, FUNCTION | FUNCTIONAL, \
       "input: Tensor, normalized_shape: sizes, weight: Tensor = None, bias: Tensor = None, eps: float = None", \
       lz_layer_norm(TENSOR(0), INTS(1), TENSOR(2), TENSOR(3), FLOAT(4))) \
    OP(rms_norm, FUNCTION | FUNCTIONAL, \
       "input: Tensor, normalized_shape: sizes, weight: Tensor = None, eps: float = None", \
       lz_rms_norm(TENSOR(0), INTS(1), TENSOR(2), FLOAT(3))) \
    OP(cross_entropy, FUNCTION | FUNCTIONAL, \
       "input: Tensor, target: Tensor, weight: Tensor = None, *, ignore_index: int = -100, " \
       "reduction: mean|sum|none = mean, label_smoothing: float = 0.0", \
       lz_cross_entropy(TENSOR(0), TENSOR(1), TENSOR(2), INT(3), CHOICE(4), FLOAT(5))) \
    OP(scaled_dot_product_attention, FUNCTION | FUNCTIONAL, \
       "query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor = None, dropout_p: float = 0.0, " \
       "is_causal: bool = False, scale: float = None, enable_gqa: bool = False", \
       attention(a)) \
    QUERY(native_group_norm, FUNCTION, \
          "input: Tensor, weight: Tensor = None, bias: Tensor = None, N: size = None, C: size = None, HxW: size = " \
          "None, " \
          "group: int = 1, " \
          "eps: float = None -> Normalized", \
          wrap_normalized(lz_native_group_norm(TENSOR(0), TENSOR(1), TENSOR(2), INT(6), FLOAT(7))))

DEFINE_TABLE(layer_ops, ROWS);
