/* Verifying graphs that come from outside. */
#ifndef IR_VERIFY_H
#define IR_VERIFY_H

#include "ir/build.h"

/* Checks the type rules, the order, the outputs, and that each map is in bounds and each update is
 * injective on the symbols' current values. */
bool ir_verify(const graph *g, failure *f);

/* ---- Its parts, for the parser, which says where each complaint arose. They need an escape. ---- */

/* What the type rules leave to the maker of a node: bounds, injectivity and component axes. */
void verify_node(symbols *s, const node *n);

struct body_size {
    int depth;
    int64_t nodes;
};

/* What verify_bodies has seen so far. Start one as {arena}. */
typedef struct body_census {
    arena *arena;
    LIST(struct body_size) sizes; /* by node */
    int64_t nodes;
} body_census;

/* For each node in turn: the parameters of its bodies, and the limits on them. See control/verify.c. */
void verify_bodies(body_census *census, symbols *s, const node *n);

/* `is_overwritten` has an entry for each node, and carries over from the earlier outputs. */
void verify_output(symbols *s, graph_output output, bool *is_overwritten);

/* That the atoms' values fit their kinds, and that no arithmetic in the table overflows. Call it last,
 * since it vouches for the answers to every earlier question. */
void verify_symbols(symbols *s);

#endif
