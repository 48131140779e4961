/* The collectives of lazuli.distributed. */
#include "op.h"

static PyObject *number_or_failure(int number) {
    return number < 0 ? raise_failure() : PyLong_FromLong(number);
}

static PyObject *broadcast(const argument *a) {
    int root = INT(1) < 0 || INT(1) > INT_MAX ? -1 : (int)INT(1);
    return none_or_failure(lz_broadcast(context, TENSORS(0), root));
}

static PyObject *all_gather(const lz_tensor *tensors, int count) {
    lz_tensor *results = PyMem_Calloc((size_t)count, sizeof *results);
    if (!results) return PyErr_NoMemory();
    PyObject *gathered = wrap_all(results, lz_all_gather(context, tensors, count, results) == LZ_OK ? count : -1);
    PyMem_Free(results);
    return gathered;
}

#define ROWS(OP, QUERY) \
    QUERY(_ranks_join, FUNCTION, "", none_or_failure(lz_ranks_join(context))) \
    QUERY(_ranks_leave, FUNCTION, "", none_or_failure(lz_ranks_leave(context))) \
    QUERY(_rank, FUNCTION, "", number_or_failure(lz_rank(context))) \
    QUERY(_rank_count, FUNCTION, "", number_or_failure(lz_rank_count(context))) \
    QUERY(_all_reduce, FUNCTION, "tensors: Tensors, op: sum|mean|max|min", \
          none_or_failure(lz_all_reduce(context, TENSORS(0), CHOICE(1)))) \
    QUERY(_broadcast, FUNCTION, "tensors: Tensors, src: int", broadcast(a)) \
    QUERY(_all_gather, FUNCTION, "tensors: Tensors", all_gather(TENSORS(0)))

DEFINE_TABLE(rank_ops, ROWS);
