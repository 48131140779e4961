/* More activations. The commonest are among the pointwise ops. */
#ifndef LAZULI_ACTIVATIONS_H
#define LAZULI_ACTIVATIONS_H

#include "types.h"

/* Python: functional; alpha=1.0, min_val=-1.0, max_val=1.0, inplace=False */
LZ_API lz_tensor lz_elu(lz_tensor t, double alpha);
LZ_API lz_tensor lz_hardtanh(lz_tensor t, double min_val, double max_val);
LZ_API lz_tensor lz_relu6(lz_tensor t);
LZ_API lz_tensor lz_hardsigmoid(lz_tensor t);
LZ_API lz_tensor lz_hardswish(lz_tensor t);
LZ_API lz_tensor lz_mish(lz_tensor t);

/* Python: function, functional; alpha=1.0, lower=0.125, upper=0.3333333333333333, training=False, inplace=False */
LZ_API lz_tensor lz_celu(lz_tensor t, double alpha);
LZ_API lz_tensor lz_selu(lz_tensor t);
LZ_API lz_tensor lz_rrelu(lz_tensor t, double lower, double upper, bool training);
LZ_API lz_tensor lz_threshold(lz_tensor t, lz_tensor threshold, lz_tensor value);

/* Python: function, method, functional; lambd=0.5 */
LZ_API lz_tensor lz_prelu(lz_tensor t, lz_tensor weight);
LZ_API lz_tensor lz_hardshrink(lz_tensor t, double lambd);

/* Python: functional; lambd=0.5, dim=-1 */
LZ_API lz_tensor lz_softshrink(lz_tensor t, double lambd);
LZ_API lz_tensor lz_tanhshrink(lz_tensor t);
LZ_API lz_tensor lz_softsign(lz_tensor t);
LZ_API lz_tensor lz_logsigmoid(lz_tensor t);
LZ_API lz_tensor lz_glu(lz_tensor t, int64_t dim);

/* lz_softplus with PyTorch's two settings. */
LZ_API lz_tensor lz_softplus_scaled(lz_tensor t, double beta, double threshold);

/* Python: functional; *, dtype=None */
LZ_API lz_tensor lz_softmin(lz_tensor t, int64_t dim, lz_dtype dtype);

/* Python: functional; tau=1.0, hard=False, *, dim=-1 */
LZ_API lz_tensor lz_gumbel_softmax(lz_tensor t, double tau, bool hard, int64_t dim);

#endif
