/* What the transforms and the passes do with bodies: following values through them, and making them again.
 * Everything here needs an escape. */
#ifndef IR_CONTROL_BODIES_H
#define IR_CONTROL_BODIES_H

#include "ir/control/control.h"
#include "ir/tape.h"

/* The nodes of all its bodies, but not those of the bodies within them. */
tape body_tape(const control *c);

/* Each entry's own node. */
node **tape_nodes(const tape *t);

static inline int output_entry(const tape *body, const control *c, int side, int result) {
    return tape_find(body, c->outputs[side].items[result]);
}

/* A flag for each argument and each result of a control node. */
typedef struct marks {
    bool *arguments[ARGUMENT_KINDS], *results;
} marks;

marks no_marks(const control *c);

/* Whether the node is a parameter whose argument is marked. */
static inline bool is_marked(const marks *m, const node *n) {
    return is_parameter(n) && m->arguments[kind_of_parameter(n)][parameter_index(n)];
}

/* Sets `is_inside` on the entries that depend on a marked argument, in any iteration, and marks the results and the
 * carried arguments that do. With `as_derivatives`, it passes only through what has a derivative. */
void spread_marks(tape *body, const control *c, marks *m, bool as_derivatives);

/* Marks the arguments and the carried results that the marked results need, by way of entries that are inside.
 * Returns which entries they need. */
bool *gather_needs(const tape *body, const control *c, marks *m);

/* The entries that the outputs need, if nothing beneath a `cut` is. */
bool *reach_outputs(const tape *body, const control *c, const bool *is_cut);

/* Fills in `values` where it is NULL, for the entries that are `wanted`: with the entry's node on its operands' values.
 * If `active` is not NULL, it is one bool, and where that is false the values neither fail nor go on for ever. */
void rebuild(builder *b, const tape *body, const bool *wanted, node **values, node *active);

/* Makes the outputs again with the nodes that `values` replaces. */
void replace_in_bodies(builder *b, control *c, const tape *body, node **values);

/* Entry by entry, the argument that each parameter names. */
node **argument_values(const tape *body, const control *c);

/* The outputs of one body when it is computed in the control node's stead, on whole arguments. See `rebuild`. */
node **inline_body(builder *b, const control *c, int side, node *active);

/* A cond as a checkpoint that computes both bodies and selects. No derivative reaches the body that is not chosen from
 * arguments that are `shielded`, which may be NULL. */
control both_branches(builder *b, const control *cond, const bool *shielded);

#endif
