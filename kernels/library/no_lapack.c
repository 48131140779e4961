/* For a build without OpenBLAS. */
#include "kernels/library/lapack.h"

bool lapack_open(failure *f) {
    return fail(f, LZ_ERROR_UNSUPPORTED, "this matrix needs LAPACK, and Lazuli was built without OpenBLAS");
}

size_t lapack_scratch_bytes(const matrix_problem *p) {
    (void)p;
    return 0;
}

void lapack_run(const matrix_problem *p, char *const *places, void *scratch) {
    (void)p, (void)places, (void)scratch;
}
