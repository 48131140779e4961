/* Norms, dropout, embeddings and attention. */
#ifndef LAZULI_LAYERS_H
#define LAZULI_LAYERS_H

#include "types.h"

/* ---- Norms. A NaN `eps` asks for PyTorch's default. ---- */

LZ_API lz_tensor lz_layer_norm(lz_tensor t, lz_extents shape, lz_tensor weight, lz_tensor bias, double eps);
LZ_API lz_tensor lz_rms_norm(lz_tensor t, lz_extents shape, lz_tensor weight, double eps);

/* Python: function, functional; weight=None, bias=None, eps=1e-05 */
LZ_API lz_tensor lz_group_norm(lz_tensor t, int64_t num_groups, lz_tensor weight, lz_tensor bias, double eps);

/* Where these use the statistics of `t`, they also write to the running ones, if they are given. */
/* Python: functional; running_mean=None, running_var=None, weight=None, bias=None, training=False,
 * use_input_stats=True, momentum=0.1, eps=1e-05 */
LZ_API lz_tensor lz_batch_norm(lz_tensor t, lz_tensor running_mean, lz_tensor running_var, lz_tensor weight,
                               lz_tensor bias, bool training, double momentum, double eps);
LZ_API lz_tensor lz_instance_norm(lz_tensor t, lz_tensor running_mean, lz_tensor running_var, lz_tensor weight,
                                  lz_tensor bias, bool use_input_stats, double momentum, double eps);

/* A norm's result, with the means and the reciprocal deviations that it took from `t`. */
typedef struct lz_normalized {
    lz_tensor output, mean, rstd;
} lz_normalized;

/* Python: function; weight=None, bias=None, running_mean=None, running_var=None, training=False, momentum=0.1,
 * eps=1e-05 */
LZ_API lz_normalized lz_native_layer_norm(lz_tensor t, lz_extents normalized_shape, lz_tensor weight, lz_tensor bias,
                                          double eps);
LZ_API lz_normalized lz_native_batch_norm(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_tensor running_mean,
                                          lz_tensor running_var, bool training, double momentum, double eps);

LZ_API lz_normalized lz_native_group_norm(lz_tensor t, lz_tensor weight, lz_tensor bias, int64_t groups, double eps);

/* Python: functional; alpha=0.0001, beta=0.75, k=1.0, p=2.0, dim=1, eps=1e-12 */
LZ_API lz_tensor lz_local_response_norm(lz_tensor t, int64_t size, double alpha, double beta, double k);
LZ_API lz_tensor lz_normalize(lz_tensor t, double p, int64_t dim, double eps);

/* ---- Dropout ---- */

/* Python: functional; p=0.5, training=True, inplace=False */
LZ_API lz_tensor lz_dropout(lz_tensor t, double p, bool training);
LZ_API lz_tensor lz_dropout1d(lz_tensor t, double p, bool training);
LZ_API lz_tensor lz_dropout2d(lz_tensor t, double p, bool training);
LZ_API lz_tensor lz_dropout3d(lz_tensor t, double p, bool training);

/* Python: functional; p=0.5, training=False, inplace=False */
LZ_API lz_tensor lz_alpha_dropout(lz_tensor t, double p, bool training);
LZ_API lz_tensor lz_feature_alpha_dropout(lz_tensor t, double p, bool training);

typedef struct lz_dropped {
    lz_tensor output, mask;
} lz_dropped;

/* Python: function */
LZ_API lz_dropped lz_native_dropout(lz_tensor t, double p, bool train);

/* ---- Embeddings ---- */

/* With -1 classes, the greatest value decides how many there are, so it is a sync point. */
/* Python: functional; num_classes=-1 */
LZ_API lz_tensor lz_one_hot(lz_tensor t, lz_extent num_classes);

typedef enum lz_bag_mode { LZ_BAG_SUM, LZ_BAG_MEAN, LZ_BAG_MAX } lz_bag_mode;

/* Unless `max_norm` is NaN, these first write to the rows of `weight` that they read. */
LZ_API lz_tensor lz_embedding_bag(lz_tensor t, lz_tensor weight, lz_tensor offsets, double max_norm, double norm_type,
                                  bool scale_grad_by_freq, lz_bag_mode mode, lz_tensor per_sample_weights,
                                  bool include_last_offset, int64_t padding_idx);
LZ_API lz_tensor lz_functional_embedding(lz_tensor t, lz_tensor weight, int64_t padding_idx, double max_norm,
                                         double norm_type, bool scale_grad_by_freq);

/* Python: function, functional; bias=None */
LZ_API lz_tensor lz_bilinear(lz_tensor input1, lz_tensor input2, lz_tensor weight, lz_tensor bias);

/* ---- Attention. A NaN `scale` asks for PyTorch's default. ---- */

LZ_API lz_tensor lz_scaled_dot_product_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask,
                                                 bool is_causal, double scale);

/* The same, where each head of `key` and of `value` serves a run of the heads of `query`, in dimension -3. */
LZ_API lz_tensor lz_grouped_query_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask,
                                            bool is_causal, double scale);

/* Either of those, which drops each weight with probability `dropout_p`. */
LZ_API lz_tensor lz_attention_with_dropout(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask,
                                           double dropout_p, bool is_causal, double scale, bool enable_gqa);

#endif
