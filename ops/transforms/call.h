/* Calling a function inside a transform: what vmap and the derivatives share.
 *
 * Each transformed argument gets a fresh storage that holds a marker, so a tensor that the function also
 * closes over stays apart from it. Afterwards the nodes that depend on the markers are on a tape. The
 * transform rebuilds them, and gives the results and the written arguments their new values.
 *
 * A function here that returns false has reported the error, as the context's latest.
 */
#ifndef OPS_TRANSFORMS_CALL_H
#define OPS_TRANSFORMS_CALL_H

#include "ir/tape.h"
#include "ops/tensor.h"

/* Memory and nodes that must outlive the endings of ops. */
typedef struct workspace {
    lz_context *context;
    const char *name; /* starts error messages */
    arena arena;
    LIST(node *) held;
} workspace;

workspace workspace_begin(lz_context *ctx, const char *name);
void workspace_end(workspace *w);

/* Ends the op under way with the failure that it holds, or with this one, and returns false. */
bool workspace_failed(workspace *w);
#define REFUSE(w, status, ...) (fail(&recorder_of((w)->context)->failure, (status), __VA_ARGS__), workspace_failed(w))

/* Runs `body`, which builds nodes and ends no op, with an escape. It passes those to keep to workspace_hold. */
bool workspace_build(workspace *w, void (*body)(void *state), void *state);
node *workspace_hold(workspace *w, node *n);

static inline builder *workspace_builder(const workspace *w) {
    return &recorder_of(w->context)->builder;
}

/* How to store a value so that it looks like an argument. */
typedef struct layout {
    int order[LZ_MAX_RANK]; /* the axes, outermost first */
    bool is_nested, is_number;
} layout;

layout layout_of(const tensor *t);

/* A new tensor that holds `value`. */
lz_tensor layout_result(workspace *w, const layout *l, node *value);

enum { NO_ENTRY = -1 };

typedef struct argument {
    lz_tensor outer, inner; /* the call's own handles; `inner` is none if the argument is not transformed */
    storage *given, *fresh; /* their storages */
    layout layout;
    node *marker, *first_value; /* the latter is what the fresh storage held before the call */
    int written;                /* the entry of its final value, or NO_ENTRY if the function left it alone */
    node *update;               /* set by the transform: what to write to `outer` */
} argument;

typedef struct result {
    tensor description; /* as the function returned it */
    int storage;        /* the entry of its storage's value */
    storage *new_storage;
} result;

typedef struct call {
    workspace work;
    lz_scope scope;
    bool is_open; /* whether the level is */
    tape tape;
    int count, result_count;
    argument *arguments;
    result *results;
    lz_tensor *handles; /* of the results: at first the function's, which the transform then replaces */
} call;

/* Every call_begin is followed by call_leave and then by workspace_end, whatever it returns. */
bool call_begin(call *c, lz_context *ctx, const char *name, lz_function f, const lz_tensor *args, int count);
bool call_open(call *c, level description);

/* Gives argument `i` its fresh storage, in its `layout`, with a marker on `value`. */
bool call_mark(call *c, int i, node *value, bool is_batched);

/* Runs `f`, checks its results, and fills the tape. */
bool call_invoke(call *c, lz_function f, int capacity);
void call_close(call *c);

static inline bool result_is_inside(const call *c, int i) {
    return c->tape.entries.items[c->results[i].storage].is_inside;
}

/* Replaces result `i` by `description`. With a `value`, that is over a new storage which holds it, and
 * which results that shared their storage share again. */
bool call_replace_result(call *c, int i, tensor description, node *value);

/* If `is_well`, writes the updates and hands the results to the caller's scope; `results` may be NULL
 * to drop them. Returns their number, or -1. */
int call_leave(call *c, bool is_well, lz_tensor *results);

#endif
