/* Ranks in a build without MPI. */
#include "ops/distributed/ranks.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

bool ranks_join(failure *f) {
    return fail(f, LZ_ERROR_UNSUPPORTED,
                "Lazuli was built without MPI; install MPICH and configure with -Dmpi=enabled");
}

bool ranks_leave(failure *f) {
    return ranks_join(f);
}

bool ranks_place(failure *f, int *rank, int *count) {
    return ranks_join(f);
}

bool ranks_sum(failure *f, void *values, int64_t count, lz_dtype dtype) {
    return ranks_join(f);
}

bool ranks_gather(failure *f, const void *own, void *all, int64_t bytes_each) {
    return ranks_join(f);
}

bool ranks_broadcast(failure *f, void *data, int64_t bytes, int root) {
    return ranks_join(f);
}
