/* Graphs as text. docs/ir.md describes the format, and ir/parse.h reads it back. */
#ifndef IR_PRINT_H
#define IR_PRINT_H

#include "ir/graph.h"

/* Appends the whole graph, as ASCII. It declares the symbols that the graph uses, numbered afresh in
 * their table's order. A failed allocation leaves `out` failed. */
void graph_print(text *out, const graph *g);

/* The same with every symbol of a table that was never swept, and with its guards as `require` lines. */
void graph_print_guarded(text *out, const graph *g);

/* Appends such as `s0-1 >= 0`. */
void guard_print(text *out, const symbols *s, const guard *g);

/* Appends such as `float32[3, s0]`. */
void node_print_type(text *out, const symbols *s, const node *n);

/* Appends " (label)" unless it is NULL. Its control characters are escaped, so it stays on its line. */
void label_print(text *out, const char *label);

#endif
