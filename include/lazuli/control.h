/* Loops and branches.
 *
 * Each function is called to record what it does, not to do it. It may close over tensors, but not write to them.
 * docs/control.md has the rules.
 */
#ifndef LAZULI_CONTROL_H
#define LAZULI_CONTROL_H

#include "functions.h"

typedef struct lz_scan_options {
    int carry_count;  /* the first so many arguments are carried, and the others are sliced along dimension 0 */
    bool is_reversed; /* it starts from the last slice */
    lz_extent length; /* the number of steps; may be left at 0 if an argument is sliced */
} lz_scan_options;

/* `f` gets the carried tensors and one slice of each other argument. It returns the next carried tensors, and then
 * any others. The results are the last carried tensors, and then those others stacked along a new dimension 0. */
LZ_API int lz_scan(lz_context *ctx, lz_function f, lz_scan_options options, const lz_tensor *args, int count,
                   lz_tensor *results, int capacity);

/* Replaces the `count` carried tensors by the results of `body`, for as long as `condition` gives true for them. */
LZ_API int lz_while_loop(lz_context *ctx, lz_function condition, lz_function body, const lz_tensor *carried, int count,
                         lz_tensor *results);

/* The results of `yes` if the predicate's one element is not zero, and otherwise those of `no`. */
LZ_API int lz_cond(lz_tensor predicate, lz_function yes, lz_function no, const lz_tensor *args, int count,
                   lz_tensor *results, int capacity);

/* The results of `f`. A backward pass keeps only the arguments, and computes the rest again. */
LZ_API int lz_checkpoint(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *results,
                         int capacity);

#endif
