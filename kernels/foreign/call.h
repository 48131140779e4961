/* Calling a foreign op's function, through libffi. */
#ifndef KERNELS_FOREIGN_CALL_H
#define KERNELS_FOREIGN_CALL_H

#include "ir/foreign.h"

/* Calls it once for each index of `loop_count` loops. `pointers` are the operands and then the result.
 * `parameters` has one entry for each C parameter, of which the sizes' are read, and then for each loop its
 * size and each pointer's stride in bytes. Stops at the first status that is not 0, and returns that. */
int foreign_run(const lz_foreign_op *op, char *const *pointers, const int64_t *parameters, int loop_count);

#endif
