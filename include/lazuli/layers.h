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

/* ---- Attention. A NaN `scale` asks for PyTorch's default. ---- */

LZ_API lz_tensor lz_scaled_dot_product_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask,
                                                 bool is_causal, double scale);

/* The same, where each head of `key` and of `value` serves a run of the heads of `query`, in dimension -3. */
LZ_API lz_tensor lz_grouped_query_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask,
                                            bool is_causal, double scale);

#endif
