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

#endif
