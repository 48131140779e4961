/* The transforms, as passes over the nodes that depend on one level's markers.
 *
 * Each pass is one loop over a tape, with one rule for each primitive, and builds new nodes that no
 * longer depend on those markers. Values travel in arrays with a slot for each entry. The builder's
 * failure must have an escape, since NULL here means zero, never a failure.
 */
#ifndef IR_TAPE_H
#define IR_TAPE_H

#include "ir/build.h"

/* A node that carries the level's trait (`is_inside`), or a root or operand that does not. */
typedef struct tape_entry {
    node *node;
    bool is_inside;
    int operands[MAX_OPERANDS]; /* earlier entries; set only inside */
} tape_entry;

/* Start one as {.arena = a, .level = l}. It never writes to a node. */
typedef struct tape {
    arena *arena;
    int level;
    LIST(tape_entry) entries; /* in operand-first order */
    int *slots;               /* a hash table of entries by node: an index plus one */
    int slot_count;
    int64_t latest; /* the greatest `sequence` of the entries */
} tape;

/* Adds `root` after whatever it needs, and returns its entry. */
int tape_add(tape *t, node *root);

/* A slot for each entry, all NULL. */
node **tape_values(const tape *t, arena *a);

/* Gives the new nodes behind each of `values` their entry's place in the order of the tracing. A tape is in depth-first
 * order, in which a loop can need memory for all its turns at once. */
void tape_backdate(const tape *t, node *const *values);

/* Each entry's value, with every marker replaced by its operand. Not for a vmap's level. */
node **tape_replay(builder *b, const tape *t);

/* Each inside entry's value for the whole batch, along a new first axis; other entries' own nodes.
 * Nested values need a constant batch size, so this may pin `*batch_size`. */
node **tape_vmap(builder *b, const tape *t, extent *batch_size);

/* The same value for every example. */
node *vmap_repeat(builder *b, node *x, extent batch_size);

/* Derivatives have their values' shapes, and are kept in widened dtypes. tape_jvp fills `tangents`
 * from those of the markers; tape_vjp adds to `cotangents` until the markers' are complete.
 * `primals` comes from tape_replay. */
void tape_jvp(builder *b, const tape *t, node *const *primals, node **tangents);
void tape_vjp(builder *b, const tape *t, node *const *primals, node **cotangents);

/* Adds `term` to the derivative `*sum` of `value`, whose shape it has. Integers take none. */
void derivative_add(builder *b, node **sum, const node *value, node *term);

/* The derivative as a node of the dtype of `value`, even if it is zero. */
node *derivative_value(builder *b, node *derivative, const node *value);

#endif
