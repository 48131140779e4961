/* Losses and distances. */
#ifndef LAZULI_LOSSES_H
#define LAZULI_LOSSES_H

#include "types.h"

typedef enum lz_reduction { LZ_REDUCE_MEAN, LZ_REDUCE_SUM, LZ_REDUCE_NONE } lz_reduction;

LZ_API lz_tensor lz_cross_entropy(lz_tensor logits, lz_tensor target, lz_tensor weight, int64_t ignore_index,
                                  lz_reduction reduction, double label_smoothing);

/* Python: functional; weight=None, *, ignore_index=-100, reduction=mean */
LZ_API lz_tensor lz_nll_loss(lz_tensor t, lz_tensor target, lz_tensor weight, int64_t ignore_index,
                             lz_reduction reduction);

/* Python: functional; *, reduction=mean, weight=None, beta=1.0 */
LZ_API lz_tensor lz_mse_loss(lz_tensor t, lz_tensor target, lz_reduction reduction, lz_tensor weight);
LZ_API lz_tensor lz_l1_loss(lz_tensor t, lz_tensor target, lz_reduction reduction, lz_tensor weight);
LZ_API lz_tensor lz_smooth_l1_loss(lz_tensor t, lz_tensor target, lz_reduction reduction, double beta);
LZ_API lz_tensor lz_soft_margin_loss(lz_tensor t, lz_tensor target, lz_reduction reduction);
LZ_API lz_tensor lz_multilabel_margin_loss(lz_tensor t, lz_tensor target, lz_reduction reduction);

/* Python: functional; reduction=mean, delta=1.0, weight=None, full=False, eps=1e-06 */
LZ_API lz_tensor lz_huber_loss(lz_tensor t, lz_tensor target, lz_reduction reduction, double delta, lz_tensor weight);
LZ_API lz_tensor lz_gaussian_nll_loss(lz_tensor t, lz_tensor target, lz_tensor var, bool full, double eps,
                                      lz_reduction reduction);

/* Python: functional; weight=None, p=1, margin=1.0, log_input=True, full=False, *, eps=1e-08, reduction=mean,
 * pos_weight=None */
LZ_API lz_tensor lz_binary_cross_entropy(lz_tensor t, lz_tensor target, lz_tensor weight, lz_reduction reduction);
LZ_API lz_tensor lz_binary_cross_entropy_with_logits(lz_tensor t, lz_tensor target, lz_tensor weight,
                                                     lz_reduction reduction, lz_tensor pos_weight);
LZ_API lz_tensor lz_multilabel_soft_margin_loss(lz_tensor t, lz_tensor target, lz_tensor weight,
                                                lz_reduction reduction);
LZ_API lz_tensor lz_multi_margin_loss(lz_tensor t, lz_tensor target, int64_t p, double margin, lz_tensor weight,
                                      lz_reduction reduction);
LZ_API lz_tensor lz_hinge_embedding_loss(lz_tensor t, lz_tensor target, double margin, lz_reduction reduction);
LZ_API lz_tensor lz_poisson_nll_loss(lz_tensor t, lz_tensor target, bool log_input, bool full, double eps,
                                     lz_reduction reduction);

typedef enum lz_divergence_reduction {
    LZ_DIVERGENCE_MEAN,
    LZ_DIVERGENCE_SUM,
    LZ_DIVERGENCE_NONE,
    LZ_DIVERGENCE_BATCHMEAN,
} lz_divergence_reduction;

/* Python: functional; *, reduction=mean, log_target=False */
LZ_API lz_tensor lz_kl_div(lz_tensor t, lz_tensor target, lz_divergence_reduction reduction, bool log_target);

/* Python: functional; margin=0.0, *, reduction=mean */
LZ_API lz_tensor lz_margin_ranking_loss(lz_tensor input1, lz_tensor input2, lz_tensor target, double margin,
                                        lz_reduction reduction);
LZ_API lz_tensor lz_cosine_embedding_loss(lz_tensor input1, lz_tensor input2, lz_tensor target, double margin,
                                          lz_reduction reduction);

/* Python: functional; margin=1.0, p=2.0, eps=1e-06, swap=False, *, reduction=mean */
LZ_API lz_tensor lz_triplet_margin_loss(lz_tensor anchor, lz_tensor positive, lz_tensor negative, double margin,
                                        double p, double eps, bool swap, lz_reduction reduction);

/* Targets that lie end to end make it a sync point. */
LZ_API lz_tensor lz_ctc_loss(lz_tensor log_probs, lz_tensor targets, lz_tensor input_lengths, lz_tensor target_lengths,
                             int64_t blank, lz_reduction reduction, bool zero_infinity);

/* Python: function, functional; dim=1, eps=1e-08 */
LZ_API lz_tensor lz_cosine_similarity(lz_tensor x1, lz_tensor x2, int64_t dim, double eps);

/* Python: function, functional; p=2.0, eps=1e-06, keepdim=False */
LZ_API lz_tensor lz_pairwise_distance(lz_tensor x1, lz_tensor x2, double p, double eps, bool keepdim);
LZ_API lz_tensor lz_pdist(lz_tensor t, double p);

#endif
