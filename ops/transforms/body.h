/* Recording a host's function as the body of a loop, a branch or a checkpoint.
 *
 * The function runs once, inside a level of its own, on a marker for each argument. The nodes that it made are then
 * copied with parameters in the markers' stead, and whatever else they use is captured.
 *
 * A function here that returns false has reported the error, as the context's latest.
 */
#ifndef OPS_TRANSFORMS_BODY_H
#define OPS_TRANSFORMS_BODY_H

#include "ir/control/transforms.h"
#include "ops/core/context.h"
#include "ops/transforms/call.h"

/* What the function gets for one of the control node's arguments. */
typedef struct stand_in {
    argument_kind kind;
    node *argument, *marker;
    layout layout;
    lz_tensor handle;
} stand_in;

typedef struct recording {
    build_scope work;
    lz_scope scope;
    control control;
    int level;
    bool is_open;           /* whether the level is */
    bool draws_alike;       /* a loop's steps all get the same random numbers */
    int64_t first_sequence; /* of the nodes made since it opened */
    LIST(stand_in) stand_ins;
    int hidden_count;      /* of those, from the first, that the function does not get */
    lz_tensor *handles;    /* what the function last returned, and in the end the results */
    LIST(bool) are_nested; /* by result */
} recording;

/* Every recording_begin is followed by recording_end, whatever it returns. */
bool recording_begin(recording *r, lz_context *ctx, const char *name, ir_op op, const lz_tensor *args, int count);

/* Passes the tensor's present value. Call it before the level opens. */
bool recording_add(recording *r, argument_kind kind, lz_tensor t);

/* Opens the level, and gives each stand-in its marker and handle. */
bool recording_open(recording *r);

/* Runs `f` on `args`, or if that is NULL on `count` stand-ins. Returns the number of results, or -1. */
int recording_call(recording *r, lz_function f, const lz_tensor *args, int count);

/* Appends the values of these tensors to one body's outputs. */
bool recording_output(recording *r, int side, const lz_tensor *handles, int count);

/* Closes the level, makes the control node, and puts its first `count` results in `handles`. */
bool recording_finish(recording *r, int count);

/* If `is_well`, hands `count` results to the caller's scope. Returns `count`, or -1. */
int recording_end(recording *r, bool is_well, lz_tensor *results, int count);

#endif
