/* Loops, branches and checkpoints.
 *
 * A *body* is the nodes beneath a tuple of outputs. They stand in the same graph as all others, so whatever walks,
 * counts, keys or prints a graph covers bodies too. A body gets what varies through *parameters*: leaves that each name
 * one argument of the node that runs it. A parameter belongs to the nearest body above it, so equal bodies can be
 * shared. A control node's operands are a tuple for each kind of argument that it has, and then its bodies:
 *
 *   checkpoint captured, body               The body's outputs. A backward pass computes the body again.
 *   cond captured, yes, no                  The outputs of one body. The first argument chooses.
 *   while captured, carried, body           The body gives the next carried values, as long as one of them is true.
 *   scan captured, carried, sliced, body    The body sees each slice along axis 0 in turn. Its outputs are the next
 *                                           carried values, and then the slices of results that are stacked.
 */
#ifndef IR_CONTROL_CONTROL_H
#define IR_CONTROL_CONTROL_H

#include "ir/tuples.h"

/* In the order of their parameters' ops. */
typedef enum argument_kind { CAPTURED, CARRIED, SLICED, ARGUMENT_KINDS } argument_kind;

enum { MAX_BODIES = 2, MAX_BODY_DEPTH = 32 };

static inline bool is_control(ir_op op) {
    return op >= OP_CHECKPOINT && op <= OP_SCAN;
}

static inline bool is_loop(ir_op op) {
    return op == OP_WHILE || op == OP_SCAN;
}

static inline int body_count(ir_op op) {
    return op == OP_COND ? 2 : 1;
}

static inline int argument_kind_count(ir_op op) {
    return op_table[op].arity - body_count(op);
}

/* How many of its operands, from the first, are computed where the node is: all but its bodies. */
static inline int scope_arity(const node *n) {
    return is_control(n->op) ? argument_kind_count(n->op) : n->arity;
}

static inline bool is_parameter(const node *n) {
    return n->op >= OP_CAPTURED && n->op <= OP_SLICED;
}

static inline argument_kind kind_of_parameter(const node *n) {
    return (argument_kind)(n->op - OP_CAPTURED);
}

static inline int parameter_index(const node *n) {
    return (int)attributes_of(n)[0];
}

/* A control node taken apart. What follows needs an escape on the arena's and the builder's failure. */
typedef struct control {
    ir_op op;
    arena *arena;
    node_list arguments[ARGUMENT_KINDS];
    node_list outputs[MAX_BODIES]; /* of each body: one for each result */
    extent length;                 /* of a scan */
    bool is_reversed;              /* a scan takes and stacks its slices from the last to the first */
    int condition;                 /* which carried value keeps a while going */
} control;

control control_of(arena *a, const node *n);
node *ir_control(builder *b, const control *c);

/* Makes the node, and returns all its results. */
node **control_results(builder *b, const control *c);

static inline int result_count(const control *c) {
    return c->outputs[0].count;
}

static inline int carried_count(const control *c) {
    return c->arguments[CARRIED].count;
}

/* What a body sees of an argument. */
value_type parameter_type(argument_kind kind, const node *argument);
node *ir_parameter(builder *b, const control *c, argument_kind kind, int index);

/* Returns its parameter. A carried value's output comes before the stacked ones, which so move up; it starts as the
 * parameter itself. */
node *append_argument(builder *b, control *c, argument_kind kind, node *argument);

/* Adds a result that is not carried, given its output in each body. Returns its index. */
int append_output(control *c, node *const *outputs);

/* Whether running the node can fail or go on for ever, so that it must not run where the program would not run it. */
bool is_unsafe(const node *n);

/* ---- For the type rules ---- */

const char *check_control(symbols *s, const node_parts *p);
bool find_control_result_type(const node *n, int64_t index, value_type *type);
uint32_t control_traits(const node *n);

#endif
