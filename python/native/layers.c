/* The ops of lazuli.nn.functional. */
#include "op.h"

static lz_tensor attention(const argument *a) {
    if (FLOAT(4) != 0)
        return lz_attention_with_dropout(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3), FLOAT(4), BOOL(5), FLOAT(6),
                                         BOOL(7));
    return (BOOL(7) ? lz_grouped_query_attention : lz_scaled_dot_product_attention)(TENSOR(0), TENSOR(1), TENSOR(2),
                                                                                    TENSOR(3), BOOL(5), FLOAT(6));
}

static PyObject *wrap_normalized(lz_normalized r) {
    return wrap_named(&result_lz_normalized, (lz_tensor[]){r.output, r.mean, r.rstd});
}

#define RENORM "max_norm: float = None, norm_type: float = 2.0, scale_grad_by_freq: bool = False"

#define ROWS(OP, QUERY) \
    OP(gelu, FUNCTION | FUNCTIONAL, "input: Tensor, approximate: none|tanh = none", \
       (CHOICE(1) ? lz_gelu_tanh : lz_gelu)(TENSOR(0))) \
    OP(softplus, FUNCTION | FUNCTIONAL, "input: Tensor, beta: float = 1.0, threshold: float = 20.0", \
       FLOAT(1) == 1 && FLOAT(2) == 20 ? lz_softplus(TENSOR(0)) : lz_softplus_scaled(TENSOR(0), FLOAT(1), FLOAT(2))) \
    OP(linear, FUNCTION | FUNCTIONAL, "input: Tensor, weight: Tensor, bias: Tensor = None", \
       lz_linear(TENSOR(0), TENSOR(1), TENSOR(2))) \
    OP(embedding, FUNCTION | FUNCTIONAL, \
       "input: Tensor, weight: Tensor, padding_idx: int = None, " RENORM ", sparse: bool = False", \
       GIVEN(2) || GIVEN(3) || BOOL(5) \
           ? lz_functional_embedding(TENSOR(0), TENSOR(1), INT(2), FLOAT(3), FLOAT(4), BOOL(5)) \
           : lz_embedding(TENSOR(0), TENSOR(1))) \
    OP(embedding_bag, FUNCTIONAL, \
       "input: Tensor, weight: Tensor, offsets: Tensor = None, " RENORM \
       ", mode: sum|mean|max = mean, sparse: bool = False, per_sample_weights: Tensor = None, include_last_offset: " \
       "bool = False, padding_idx: int = None", \
       lz_embedding_bag(TENSOR(0), TENSOR(1), TENSOR(2), FLOAT(3), FLOAT(4), BOOL(5), CHOICE(6), TENSOR(8), BOOL(9), \
                        INT(10))) \
    OP(_ctc_loss, FUNCTION, \
       "log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int, reduction: " \
       "mean|sum|none, zero_infinity: bool", \
       lz_ctc_loss(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3), INT(4), CHOICE(5), BOOL(6))) \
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
