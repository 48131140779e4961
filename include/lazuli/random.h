/* Random numbers. They come from the counters of lz_rand, and have no derivative. A parameter that is a tensor is
 * checked when the work runs. */
#ifndef LAZULI_RANDOM_H
#define LAZULI_RANDOM_H

#include "types.h"

LZ_API lz_tensor lz_randint(lz_context *ctx, lz_extent low, lz_extent high, lz_extents size, lz_dtype dtype);
LZ_API lz_tensor lz_randint_like(lz_tensor t, lz_extent low, lz_extent high, lz_dtype dtype, lz_memory_format format);
LZ_API lz_tensor lz_normal(lz_tensor mean, lz_tensor std);

/* Python: function; *, dtype=None */
LZ_API lz_tensor lz_randperm(lz_context *ctx, lz_extent n, lz_dtype dtype);

/* Without `p`, the probabilities are `t`. */
/* Python: function, method; p=None, replacement=False */
LZ_API lz_tensor lz_bernoulli(lz_tensor t, lz_tensor p);
LZ_API lz_tensor lz_multinomial(lz_tensor t, lz_extent num_samples, bool replacement);

/* Python: method; from_=0.0, to=1.0, mean=0.0, std=1.0, lambd=1.0, median=0.0, sigma=1.0 */
LZ_API lz_tensor lz_uniform_(lz_tensor t, double from_, double to);
LZ_API lz_tensor lz_normal_(lz_tensor t, double mean, double std);
LZ_API lz_tensor lz_exponential_(lz_tensor t, double lambd);
LZ_API lz_tensor lz_cauchy_(lz_tensor t, double median, double sigma);
LZ_API lz_tensor lz_geometric_(lz_tensor t, double p);

/* Python: method; mean=1.0, std=2.0 */
LZ_API lz_tensor lz_log_normal_(lz_tensor t, double mean, double std);

#endif
