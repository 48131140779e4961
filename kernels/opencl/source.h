/* Kernels as OpenCL C 1.2.
 *
 * All kernels take the same leading arguments, and then a buffer for each pointer. What varies between runs is in a
 * table of int64, which has a *record* for each component of a ragged step and one for any other: the number of its
 * first group, each pointer's offset in bytes, and the parameters. Groups are numbered along the first dimension. */
#ifndef KERNELS_OPENCL_SOURCE_H
#define KERNELS_OPENCL_SOURCE_H

#include "kernels/opencl/schedule.h"
#include "support/text.h"

enum {
    ARGUMENT_TABLE,
    ARGUMENT_FIRST_RECORD, /* int64: where it starts in the table */
    ARGUMENT_RECORD_COUNT, /* int64 */
    ARGUMENT_FAULT,        /* a buffer with a `device_fault` */
    ARGUMENT_TEMPORARY,    /* a buffer that passes between one step's launches */
    ARGUMENT_PASS,         /* int64: see each kind of kernel */
    ARGUMENT_POINTERS,
};

typedef struct device_fault {
    int64_t is_raised, check, index, bound;
} device_fault;

typedef struct kernel_form {
    int pointer_count, parameter_count;
    bool is_ragged;  /* there may be several records */
    bool is_guarded; /* it stores nothing while a fault is raised */
    bool is_wide;    /* indices need 64 bits */
} kernel_form;

/* These return a kernel called KERNEL, allocated in the arena, whose failure must have an escape. */

/* A schedule with parts has two kernels, at positions 0 and 1. The first runs that many times the groups. */
const char *nest_source(arena *a, const nest *n, const schedule *s, kernel_form form, int position);

/* A work-item for each element of each row. The parameters are the length, the count, the strides of the values and of
 * the indices, and then for each loop over rows its size and those two strides in bytes. Pass 0 sorts runs of
 * SORTED_RUN elements, and each later one merges pairs of runs, so there must be passes until one run is the longest
 * row. The temporary takes SORT_ITEM_BYTES for each work-item. */
enum { SORTED_RUN = 32, SORT_ITEM_BYTES = 32, PLAIN_GROUP = 64 };
const char *sort_source(arena *a, lz_dtype dtype, bool descending, kernel_form form);

/* A work-item for each index. The parameters are their number and the bound, and the pass is the check's number. */
const char *check_source(arena *a, kernel_form form);

/* A program whose kernels are called kernel0, kernel1 and so on. */
void program_source(text *out, const char *const *kernels, int count, const device_traits *device);

#endif
