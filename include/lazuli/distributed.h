/* Several processes, started by mpiexec. */
#ifndef LAZULI_DISTRIBUTED_H
#define LAZULI_DISTRIBUTED_H

#include "types.h"

/* Loads and starts MPI, unless the host has; and ends it, if this started it. Once for each process. */
LZ_API lz_status lz_ranks_join(lz_context *ctx);
LZ_API lz_status lz_ranks_leave(lz_context *ctx);

/* These return -1 on an error. */
LZ_API int lz_rank(lz_context *ctx);
LZ_API int lz_rank_count(lz_context *ctx);

typedef enum lz_combine { LZ_COMBINE_SUM, LZ_COMBINE_MEAN, LZ_COMBINE_MAX, LZ_COMBINE_MIN } lz_combine;

/* Sync points that every rank calls in the same order, on tensors of the same shapes and dtypes; if not,
 * all fail. Two write in place, and lz_all_gather stacks the ranks' values along a new first dimension. */
LZ_API lz_status lz_all_reduce(lz_context *ctx, const lz_tensor *tensors, int count, lz_combine combine);
LZ_API lz_status lz_broadcast(lz_context *ctx, const lz_tensor *tensors, int count, int root);
LZ_API lz_status lz_all_gather(lz_context *ctx, const lz_tensor *tensors, int count, lz_tensor *results);

#endif
