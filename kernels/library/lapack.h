/* The methods of OP_LINALG for one matrix, by OpenBLAS's LAPACK. */
#ifndef KERNELS_LIBRARY_LAPACK_H
#define KERNELS_LIBRARY_LAPACK_H

#include "kernels/cpu/across/across.h"

/* Finds the routines. It fails in a build without OpenBLAS, and the others must then not be called. */
bool lapack_open(failure *f);

size_t lapack_scratch_bytes(const matrix_problem *p);

/* `places` has the row-major operands, and then the results. */
void lapack_run(const matrix_problem *p, char *const *places, void *scratch);

#endif
