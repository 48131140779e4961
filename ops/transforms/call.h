/* Calling a function inside a transform: what vmap and the derivatives share.
 *
 * Each transformed argument gets an inner storage that holds a marker, so a tensor that the function also
 * closes over has no derivative or batch of its own; aliases.c keeps their values in step. Afterwards the nodes that
 * depend on the markers are on a tape. The transform rebuilds them, and gives the results and the written arguments
 * their new values.
 *
 * A function here that returns false has reported the error, as the context's latest.
 */
#ifndef OPS_TRANSFORMS_CALL_H
#define OPS_TRANSFORMS_CALL_H

#include "ir/tape.h"
#include "ops/transforms/fingerprint.h"

/* Memory and nodes that must outlive the endings of ops. */
typedef struct build_scope {
    lz_context *context;
    const char *name; /* starts error messages */
    arena arena;
    LIST(node *) held;
} build_scope;

build_scope build_scope_begin(lz_context *ctx, const char *name);
void build_scope_end(build_scope *w);

/* Ends the op under way with the failure that it holds, or with this one, and returns false. */
bool build_scope_failed(build_scope *w);
#define REFUSE(w, status, ...) (fail(&recorder_of((w)->context)->failure, (status), __VA_ARGS__), build_scope_failed(w))

/* Runs `body`, which builds nodes and ends no op, with an escape. It passes those to keep to build_scope_hold. */
bool build_scope_run(build_scope *w, void (*body)(void *state), void *state);
node *build_scope_hold(build_scope *w, node *n);

static inline builder *build_scope_builder(const build_scope *w) {
    return &recorder_of(w->context)->builder;
}

/* How to store a value so that it looks like an argument. */
typedef struct layout {
    int order[LZ_MAX_RANK]; /* the axes, outermost first */
    bool is_nested, is_number;
} layout;

layout layout_of(const tensor *t);

/* A new tensor that holds `value`. */
lz_tensor layout_result(build_scope *w, const layout *l, node *value);

typedef struct argument {
    lz_tensor outer, inner; /* the call's own handles; `inner` is none if the argument is not transformed */
    storage *outer_storage, *inner_storage; /* their storages */
    layout layout;
    int batch_dim;                 /* of `outer`; NO_AXIS unless it is mapped */
    tensor outer_view, inner_view; /* what those handles describe */
    tensor source, target;         /* what the marker reads, with any batch first, and all of the inner storage */
    node *marker;
    node *agreed_value;   /* what the inner storage held when it last agreed with the caller's */
    bool is_changed;      /* the inner storage no longer holds what it first did */
    bool is_stale;        /* the caller's has been written since */
    fingerprint as_known; /* of the caller's tensor; void while an op's write to it is under way */
    bool is_changed_by_host;
    int written;  /* the entry of its final value, or NO_ENTRY if the caller has that already */
    node *update; /* set by the transform: what to write to `outer` */
} argument;

typedef struct result {
    tensor description; /* as the function returned it */
    int storage;        /* the entry of its storage's value */
    storage *new_storage;
} result;

typedef struct invocation {
    build_scope work;
    lz_scope scope;
    struct invocation *outer; /* the one whose function made this call */
    bool is_open;             /* whether the level is */
    tape tape;
    int count, result_count;
    argument *arguments;
    result *results;
    lz_tensor *handles; /* of the results: at first the function's, which the transform then replaces */
} invocation;

/* Every call_begin is followed by call_leave and then by build_scope_end, whatever it returns. */
bool call_begin(invocation *c, lz_context *ctx, const char *name, lz_function f, const lz_tensor *args, int count);
bool call_open(invocation *c, level description);

/* Gives argument `i` its inner storage, in its `layout`, with a marker on the value of `source`. */
bool call_mark(invocation *c, int i, const tensor *source);

/* Bracket the running of the function. The second returns the index of an argument whose shared memory was changed
 * behind its copy, or -1. */
void aliases_begin(invocation *c);
int aliases_end(invocation *c);

/* What to write to the caller's tensor, given the argument's value as it is outside the call. */
node *argument_update(invocation *c, const argument *a, node *value, bool is_batched);

/* The index of the argument whose inner storage `t` is a view of, or -1. */
int viewed_argument(const invocation *c, const tensor *t);

/* Makes `t`, a view of the argument's inner storage, the same view of `like`, which has the shape of its source less
 * any batch. Returns false if no strides describe that. */
bool view_outside(const argument *a, const tensor *like, tensor *t);

/* Turns a count of elements of one dtype into the count of another's that has the same bytes, if there is one. */
bool recount_exactly(symbols *s, extent *count, lz_dtype from, lz_dtype to);

/* Runs `f`, checks its results, and fills the tape. */
bool call_invoke(invocation *c, lz_function f, int capacity);
void call_close(invocation *c);

static inline bool result_is_inside(const invocation *c, int i) {
    return c->tape.entries.items[c->results[i].storage].is_inside;
}

/* Replaces result `i` by `description`. With a `value`, that is over a new storage which holds it, and
 * which results that shared their storage share again. */
bool call_replace_result(invocation *c, int i, tensor description, node *value);

/* If `is_well`, writes the updates and hands the results to the caller's scope; `results` may be NULL
 * to drop them. Returns their number, or -1. */
int call_leave(invocation *c, bool is_well, lz_tensor *results);

#endif
