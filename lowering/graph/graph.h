/* The passes that rewrite the graph for the target, and the one that takes stock of the result. */
#ifndef LOWERING_GRAPH_GRAPH_H
#define LOWERING_GRAPH_GRAPH_H

#include "ir/simplify.h"
#include "lowering/lowering.h"

/* ---- order.c ---- */

void order_nodes(lowering *l);

/* ---- reductions.c ---- */

void simplify_graph(lowering *l);
void rewrite_reductions(lowering *l);

/* ir_reduce in the form that suits the target, for the passes that make reductions of their own. */
node *reduce_for_target(const lowering *l, builder *b, ir_op op, node *x, axis_set axes);

/* The whole parts of a constant axis, which a new first axis counts; and what is left, or NULL. */
node *cut_into_parts(builder *b, node *x, int axis, int64_t part);
node *after_parts(builder *b, node *x, int axis, int64_t part);

/* ---- uses.c ---- */

void count_uses(lowering *l);

/* ---- inspect.c ---- */

void print_graph(text *out, const lowering *l);
void verify_node_order(const lowering *l);
void verify_graph(const lowering *l);
void print_uses(text *out, const lowering *l);
void verify_uses(const lowering *l);

#endif
