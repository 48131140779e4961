/* The transforms, as passes over the nodes that depend on one level's markers.
 *
 * Each pass is one loop over a tape, with one rule for each primitive, and builds new nodes that no
 * longer depend on those markers. Values travel in arrays with a slot for each entry. The builder's
 * failure must have an escape, since NULL here means zero, never a failure.
 */
#ifndef IR_TAPE_H
#define IR_TAPE_H

#include "ir/tuples.h"

/* A node that carries the level's trait (`is_inside`), or a root or operand that does not. */
typedef struct tape_entry {
    node *node;
    bool is_inside;
    int operands[MAX_OPERANDS]; /* earlier entries; set only inside, and not for bodies */
    int next_result;            /* links the results of a node that has several, from that node; 0 ends the list */
} tape_entry;

enum { NO_ENTRY = -1 };

/* Start one as {.arena = a, .level = l}. It never writes to a node. */
typedef struct tape {
    arena *arena;
    int level;
    bool (*is_inside)(const struct tape *t, const node *n); /* if not NULL, it decides that instead of the level */
    bool enters_bodies;
    LIST(tape_entry) entries; /* in operand-first order */
    int *slots;               /* a hash table of entries by node: an index plus one */
    int slot_count;
    int64_t latest; /* the greatest `sequence` of the entries */
} tape;

/* Adds `root` after whatever it needs, and returns its entry. */
int tape_add(tape *t, node *root);

int tape_find(const tape *t, const node *n);

/* The entries of the results of the node at `entry`. */
#define EACH_RESULT(r, t, entry) \
    for (int r = (t)->entries.items[entry].next_result; r; (r) = (t)->entries.items[r].next_result)

static inline int result_at(const tape *t, int entry) {
    return result_index(t->entries.items[entry].node);
}

/* Whether the rule of another entry sees to the node. */
static inline bool is_left_to_another(const node *n) {
    return n->op == OP_TUPLE || n->op == OP_RESULT;
}

/* A tape on which every node is inside. */
tape tape_of_scope(arena *a);

/* Sets `operands` to the values of an inside entry's operands. Returns whether any is not the node's own. */
bool tape_operands(const tape *t, int entry, node *const *values, node **operands);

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
