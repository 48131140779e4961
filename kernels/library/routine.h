/* Routines: functions that a plan calls once for each index of a batch, such as a sort or a foreign op.
 *
 * A node's routine is all that lowering and the executors know of it. They fuse the call with its neighbours, share
 * the batch between threads, and on a device that has no kernel for it, run it on copies in the CPU's memory. A routine
 * has *places*: its operands, and then its results, of which it may have several. It works on either
 * - *cores*, the last axes of each place, which it sees as row-major buffers; or
 * - one axis, which all places have at the same position, and which it sees through a stride for each. */
#ifndef KERNELS_LIBRARY_ROUTINE_H
#define KERNELS_LIBRARY_ROUTINE_H

#include "ir/foreign.h"
#include "kernels/tuning.h"

enum { MOST_PLACES = MAX_OPERANDS + MAX_FOREIGN_RESULTS, MOST_ROUTINE_SIZES = MAX_FOREIGN_PARAMETERS };

/* One node's call. */
typedef struct routine_form {
    const struct routine *routine;
    const char *name;
    int result_count;
    int axis;                    /* or NO_AXIS if it works on cores */
    int core_ranks[MOST_PLACES]; /* if so */
    int size_count;
    extent sizes[MOST_ROUTINE_SIZES]; /* that it is told */
    double work;                      /* in lane operations, for a call on cores or an element of the axis */
    int64_t least_calls;              /* that a block should make, where it works on several at once; or 0 */
    bool is_thread_safe;
    bool may_take_long; /* `work` is only a guess */
} routine_form;

/* All the calls that one block makes. */
typedef struct routine_batch {
    const node *node;
    char *const *pointers; /* for each place */
    int pointer_count;
    const int64_t *parameters; /* the sizes, and then along an axis each place's stride in elements */
    const int64_t *loops;      /* for each: its size, and then each pointer's stride in bytes */
    int loop_count;
    void *scratch;
} routine_batch;

typedef struct routine {
    void (*describe)(symbols *s, const tuning *t, const node *n, routine_form *form);
    size_t (*scratch_bytes)(const int64_t *sizes); /* NULL for none. It must not fall as a size grows */
    /* Returns the first status that is not 0, which only the routine of a node that can_fail may give. */
    int (*run)(const routine_batch *batch);
} routine;

extern const routine fft_routine, linalg_routine;

/* The routine that computes the node, or NULL. */
const routine *routine_of(const node *n);

/* Calls `once` for each index of the first `loop_count` loops, and stops at a status that is not 0. */
int routine_repeat(const routine_batch *batch, int loop_count, int (*once)(void *user, char *const *pointers),
                   void *user);

/* The parameters of OP_ARGSORT's. */
enum { SORT_LENGTH, SORT_COUNT, SORT_VALUE_STRIDE, SORT_INDEX_STRIDE, SORT_PARAMETERS };

#endif
