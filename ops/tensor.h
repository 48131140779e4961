/* Tensors and storages: what the public ops are written on.
 *
 * A tensor is a storage and one view info. A storage holds one node, whose row-major order is the
 * storage's memory order. An op reads its arguments as nodes, builds on them with `ctx->builder`, and
 * ends in exactly one of the endings below, such as op_result or op_failed:
 *
 *     tensor *x = op_argument(t);
 *     if (!x) return op_failed(t.context, "exp");
 *     return op_result(x->context, "exp", ir_unary(builder_of(x), OP_EXP, tensor_read(x)), NULL);
 *
 * The ending turns a held failure into an error tensor and frees the nodes that nothing came to use,
 * so no node pointer is good after it, or after any public call, unless it was retained. A `tensor *`
 * is good for as long as its handle is.
 */
#ifndef OPS_TENSOR_H
#define OPS_TENSOR_H

#include "ir/build.h"
#include "lazuli.h"
#include "support/reasons.h"

typedef struct storage storage;

typedef struct tensor {
    lz_context *context;
    storage *storage;
    lz_dtype dtype; /* the view counts these, also where lz_real or lz_view_dtype made it differ from the storage's */
    bool is_number; /* promotes like a Python scalar */
    bool is_nested;
    bool is_conjugated, is_negated;
    uint32_t detached_levels; /* the transforms that were open when it was detached */
    view_info view;
} tensor;

/* An open transform. */
typedef struct level {
    bool is_vmap;
    lz_randomness randomness;
    extent batch_size;
    bool is_body, repeats; /* it records the body of a control node, which may be a loop's */
} level;

/* The head of every lz_context. */
typedef struct recorder {
    builder builder;
    symbols symbols;
    failure failure; /* of the op under way */
    int level_count;
    level levels[MAX_LEVELS];
} recorder;

static inline recorder *recorder_of(lz_context *ctx) {
    return (recorder *)ctx;
}

static inline builder *builder_of(const tensor *t) {
    return &recorder_of(t->context)->builder;
}

static inline symbols *symbols_of(const tensor *t) {
    return &recorder_of(t->context)->symbols;
}

static inline failure *failure_of(const tensor *t) {
    return &recorder_of(t->context)->failure;
}

static inline bool is_none(lz_tensor t) {
    return !t.context;
}

/* ---- Arguments ---- */

/* The tensor behind a handle. For an error tensor, a stale handle, LZ_NONE or a value that has left
 * its transform or trace, it returns NULL, and the op's ending passes that first error on. */
tensor *op_argument(lz_tensor t);

/* The same for an argument that must belong to `ctx`. */
tensor *op_argument_in(lz_context *ctx, lz_tensor t);

/* The tensor's current value, with its dtype and shape. NULL for NULL. */
node *tensor_read(const tensor *t);

/* Its value cast to `dtype` and broadcast to `shape`, which the caller has checked by extent_equal. A
 * number costs one node. */
node *tensor_read_as(const tensor *t, lz_dtype dtype, int rank, const extent *shape);

/* Whether `t` is a number whose value is known as the op is recorded, and that value by its dtype's
 * kind. False for the arguments of a program being traced. */
bool tensor_known_number(const tensor *t, number *value);

/* A number at the full width of another dtype's kind, by the rules of OP_CAST. */
number number_for(number value, lz_dtype from, lz_dtype to);

/* Whether `t` is an integer number or a run-time integer, and that as an extent. Never syncs. */
bool tensor_known_extent(const tensor *t, extent *value);

/* A one-element tensor's value, by its dtype's kind, for an op whose shape depends on it. It syncs if
 * it must, and pins a program's number argument. Returns false on a failure. Call it before tensor_read. */
bool tensor_demand_number(const tensor *t, number *value);

/* The same for an integer, which a trace leaves free. If it depends on the program's tensors, each run measures it. */
bool tensor_demand_extent(const tensor *t, extent *value);

/* The same for an int64 node of rank 0. `kind` is ATOM_SIZE if it is a count, and else ATOM_INTEGER. */
bool measure_node(lz_context *ctx, node *integer, atom_kind kind, extent *value);

/* x // y or x % y as one extent, if they are sizes that a trace leaves free; otherwise NULL, with no failure. */
node *floored_sizes(const tensor *x, const tensor *y, bool gives_remainder);

/* Whether a program is being traced in whose runs the tensor's values or sizes may differ. */
bool varies_between_runs(const tensor *t);

/* Between extents and what ops take as sizes: see lz_as_size. A bad token is a failure, and gives 0. */
int64_t size_of_extent(lz_context *ctx, extent e);
extent extent_of_token(lz_context *ctx, int64_t token);
lz_tensor number_of_size(lz_context *ctx, int64_t token); /* as lz_size_of gives one */

static inline bool is_size_token(int64_t size) {
    return (uint64_t)size >> 48 == 0xa5a5;
}

/* For an op that copies because these sizes allow no view, as its guards since `guard_count` say. Only a write can tell
 * a copy from a view. So a trace for all sizes drops those guards, and starts again if either tensor is written. */
bool drop_guards_of_copy(const tensor *source, int guard_count);
void note_unguarded_copy(const tensor *source, lz_tensor copy);

/* Whether `position` is a 0-d integer that only a run will know: in a program being traced, or in a body. */
bool needs_lookup(const tensor *position);

/* For an op that addresses a tensor's storage, which a lookup does not share. */
bool check_not_lookup(const tensor *t);

/* Whether the two are the same view of one lookup, so that copying one to the other would change nothing. */
bool are_same_lookup(const tensor *a, const tensor *b);

/* Computes a kept tensor, and of the sync roots only those that it depends on. */
bool tensor_compute_alone(const tensor *t);

/* Its first element, if its values are in host memory as they stand and its view is constant; otherwise NULL. */
const void *tensor_host_data(const tensor *t);

/* A new input in host memory, which the caller must fill through `data`. */
node *host_input(lz_context *ctx, lz_dtype dtype, int rank, const extent *shape, void **data);

/* How many elements of the tensor's dtype its storage holds. */
extent tensor_storage_volume(const tensor *t);

/* The two int64 scalars, of rank 0, for a draw of `count` random words: the seed, and the first of
 * `count` counters that no other draw has. In a compiled program they advance on every run. */
bool take_random_counters(lz_context *ctx, extent count, node **seed, node **first);

/* For an op that works more precisely than its result needs: `dtype`, or its 32-bit form if it needs float64 and the
 * device has none. That is the device of `x`, or the context's if `x` is NULL or has none. */
lz_dtype precise_dtype(lz_context *ctx, const node *x, lz_dtype dtype);

/* ---- Endings. `name` starts the error's message. `ctx` may be NULL in op_failed. ---- */

lz_tensor op_failed(lz_context *ctx, const char *name);

/* The same after a public call that returned a status. It has reported the cause, which this passes on. */
lz_tensor op_call_failed(lz_context *ctx);

/* As op_failed, for an op that writes: the next sync reports the error too. */
lz_tensor op_write_failed(lz_context *ctx, const char *name);

typedef struct result_options {
    const int *order;   /* the axes from outermost to innermost in memory; NULL for row-major */
    const tensor *like; /* it goes to this tensor's device, and counts as made inside its transforms */
    bool is_nested, is_number;
} result_options;

/* A tensor with a new storage that holds `value`, which may be NULL after a failure. `options` may be NULL. */
lz_tensor op_result(lz_context *ctx, const char *name, node *value, const result_options *options);

/* A row-major tensor on the context's device. `fill` writes its bytes, or reports why it cannot. */
typedef bool (*data_source)(void *data, size_t bytes, void *user, failure *f);
lz_tensor op_filled(lz_context *ctx, const char *name, lz_ints shape, lz_dtype dtype, data_source fill, void *user);

/* A new handle on `description`, a changed copy of another tensor. The caller has checked its bounds. */
lz_tensor op_view(const char *name, const tensor *description);

/* Makes `target` itself describe `description`: its view, and its storage if that differs. */
lz_tensor op_redescribe(lz_tensor target, const char *name, const tensor *description);

/* Writes `value`, which has the target's dtype and shape, and returns `target`. A target that
 * overlaps itself is refused unless `is_fill` says that all of `value` is one number. */
lz_tensor op_write(lz_tensor target, const char *name, node *value, bool is_fill);

/* The same for the elements that `part`, another view of the target's storage, addresses. */
lz_tensor op_write_through(lz_tensor target, const char *name, const tensor *part, node *value);

/* ---- Composite ops, written with public ones ---- */

/* A scope in which no budget or LAZULI_EAGER sync happens, and whose errors carry `name`. */
typedef struct composite {
    lz_scope scope;
    const char *outer_name;
} composite;

composite composite_begin(lz_context *ctx, const char *name);
lz_tensor composite_end(composite c, lz_tensor result);

/* The same for several results, which it replaces. Any but the first may be LZ_NONE. */
void composite_end_all(composite c, lz_tensor *results, int count);

/* ---- For transforms ---- */

/* Calls `f`, checks what it returns, and puts that in `results`, which has room for LZ_MAX_RESULTS. */
int call_function(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *results);

void node_retain(node *n);
void node_release(lz_context *ctx, node *n);

/* Opens a transform and returns its level, or -1 on a failure. A storage remembers how many levels
 * were open when it was made, and a value batched at a later level may not be written to it. While a
 * level is open, syncs leave the nodes that carry its trait as they are, and refuse to read a batched
 * one or a body's. Once it closes, op_argument refuses a tensor whose storage still holds such a node. */
int level_open(lz_context *ctx, level description);
void level_close(lz_context *ctx);

/* Whether the tensor's storage was made since the innermost transform opened. */
bool storage_is_from_inside(const tensor *t);

/* Whether the transforms and the trace that nodes with these traits depended on, at an earlier
 * current_epoch, are still open. If not, it reports that they have escaped. */
uint64_t current_epoch(const lz_context *ctx);
bool traits_are_in_reach(const lz_context *ctx, uint32_t traits, uint64_t epoch);

/* The storage that a lookup was taken from, or `s` itself if it is none; and making `copy` a lookup of `source`. */
storage *lookup_source(lz_context *ctx, storage *s);
bool lookup_add(lz_context *ctx, storage *copy, storage *source);

/* Whether a write to one could change the other. */
bool storages_overlap(const storage *a, const storage *b);

/* The node that a tensor's storage holds. */
node *storage_value(const tensor *t);

#endif
