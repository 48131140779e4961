/* The passes for loops, branches and checkpoints. After them, each is an OP_SUBPLAN whose bodies have plans. */
#ifndef LOWERING_CONTROL_CONTROL_H
#define LOWERING_CONTROL_CONTROL_H

#include "ir/control/transforms.h"
#include "lowering/lowering.h"

/* ---- scopes.c: what both passes do with the nodes that are in no body ---- */

bool has_control(const lowering *l);

/* Those nodes, in the graph's order as far as that is still operand-first. */
tape outermost_scope(lowering *l);

/* The graph's inputs and scalars, which every pass keeps in their order. */
node_list graph_arguments(lowering *l);

/* A graph of copies of `roots`, in order, and of all that they and the outputs need. */
graph graph_of(lowering *l, const node_list *roots, const graph_output *outputs, int output_count, arena *home);

/* Replaces the graph by one with these values, or NULL for none, in place of the scope's entries. */
void replace_scope(lowering *l, const tape *scope, node *const *values);

/* ---- twins.c ---- */

/* A transform leaves two control nodes where one does all that the other does. Gives that one the other's results. */
void join_twins(lowering *l);

/* ---- lift.c and arguments.c ---- */

void lift_invariants(lowering *l);

/* Moves into the bodies what would only be stored in order to be passed. It may add a carried value. */
void sink_arguments(const lowering *l, builder *b, control *c);

/* ---- outline.c ---- */

void outline_bodies(lowering *l);
void print_outlined(text *out, const lowering *l);
void verify_outlined(const lowering *l);

/* ---- threads.c ---- */

void plan_loop_body(lowering *l, const graph *body, control_record *loop);

/* ---- tiny.c ---- */

/* What is to stand for an update in a body, on these operands; or NULL. */
node *tiny_stack_as_selection(const lowering *l, builder *b, const node *update, node *const *operands);

/* ---- ../lower.c ---- */

/* Lowers a body in a copy of the symbols, and adopts the guards that it needs. */
plan *lower_body(lowering *l, const graph *body, const tuning *t);

#endif
