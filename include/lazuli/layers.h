/* Neural network layers. */
#ifndef LAZULI_LAYERS_H
#define LAZULI_LAYERS_H

#include "types.h"

typedef enum lz_reduction { LZ_REDUCE_MEAN, LZ_REDUCE_SUM, LZ_REDUCE_NONE } lz_reduction;

/* A NaN `eps` or `scale` asks for PyTorch's default. */
LZ_API lz_tensor lz_layer_norm(lz_tensor t, lz_extents shape, lz_tensor weight, lz_tensor bias, double eps);
LZ_API lz_tensor lz_rms_norm(lz_tensor t, lz_extents shape, lz_tensor weight, double eps);
LZ_API lz_tensor lz_cross_entropy(lz_tensor logits, lz_tensor target, lz_tensor weight, int64_t ignore_index,
                                  lz_reduction reduction, double label_smoothing);
LZ_API lz_tensor lz_scaled_dot_product_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask,
                                                 bool is_causal, double scale);

/* The same, where each head of `key` and of `value` serves a run of the heads of `query`, in dimension -3. */
LZ_API lz_tensor lz_grouped_query_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask,
                                            bool is_causal, double scale);

/* Each list has one entry, one for each spatial dimension, or none for the default. */
LZ_API lz_tensor lz_conv1d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                           lz_ints dilation, int64_t groups);
LZ_API lz_tensor lz_conv2d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                           lz_ints dilation, int64_t groups);
LZ_API lz_tensor lz_max_pool2d(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, lz_ints dilation,
                               bool ceil_mode);
LZ_API lz_tensor lz_avg_pool2d(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, bool ceil_mode,
                               bool count_include_pad);
LZ_API lz_tensor lz_adaptive_avg_pool2d(lz_tensor t, lz_ints size);

#endif
