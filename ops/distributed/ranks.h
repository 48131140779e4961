/* This process's place among the ranks of an MPI job, and exchanges of plain memory between them. The MPI
 * library is loaded by ranks_join, so a process that never calls that does not need it. */
#ifndef OPS_DISTRIBUTED_RANKS_H
#define OPS_DISTRIBUTED_RANKS_H

#include "support/failure.h"

bool ranks_join(failure *f);
bool ranks_leave(failure *f);

/* These fail unless the process has joined. */
bool ranks_place(failure *f, int *rank, int *count);
bool ranks_sum(failure *f, void *values, int64_t count, lz_dtype dtype); /* of int64, float32 or float64 */
bool ranks_gather(failure *f, const void *own, void *all, int64_t bytes_each);
bool ranks_broadcast(failure *f, void *data, int64_t bytes, int root);

#endif
