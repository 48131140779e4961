/* A function that has run once on a tape, from which derivatives are built in either mode. */
#ifndef OPS_TRANSFORMS_LINEARIZE_H
#define OPS_TRANSFORMS_LINEARIZE_H

#include "ops/core/context.h"
#include "ops/transforms/call.h"

struct lz_pullback {
    dependent dependent; /* attached only in one that lz_vjp has made */
    invocation call;     /* left, so its handles are gone; its tape and layouts remain */
    node **primals;      /* for each entry */
    uint32_t traits;     /* of all of those */
    uint64_t epoch;
    int *inputs;  /* the entry of each argument's marker */
    int *outputs; /* the entry of each result's value */
};

/* Runs `f`, as lz_vjp does; `results` may be NULL. Whatever it returns, end the call's build_scope. */
int linearize(lz_pullback *p, lz_context *ctx, const char *name, lz_function f, const lz_tensor *args, int count,
              lz_tensor *results, int capacity);

static inline const node *value_at(const lz_pullback *p, int entry) {
    return p->call.tape.entries.items[entry].node;
}

/* Inside build_scope_run: holds `derivative`, or zeros, with the dtype and device of `value`. */
node *hold_derivative(build_scope *w, node *derivative, const node *value);

/* Inside build_scope_run: the derivative at each entry, given one or NULL for each argument (forward
 * mode) or for each result (reverse mode). */
node **propagate(build_scope *w, const lz_pullback *p, node *const *seeds, bool is_reverse);

#endif
