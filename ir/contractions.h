/* What the rules that rearrange contractions share. */
#ifndef IR_CONTRACTIONS_H
#define IR_CONTRACTIONS_H

#include "ir/build.h"

/* Where `axis` stands among the axes `own`, such as those of one part of a contraction. */
static inline int place_in(axis_set own, int axis) {
    return count_axes(own & first_axes(axis));
}

/* Those of `axes` that are among `own`, by their places there. */
axis_set places_in(axis_set own, axis_set axes);

/* Lists the first `rank` axes group by group. Each must be in exactly one group. */
void order_by_groups(const axis_set *groups, int group_count, int rank, int *order);

/* How many elements `n` has at the symbols' current values: for choices of speed or memory alone. */
double typical_elements(const symbols *s, const node *n);

/* The contraction `c` of `x` and `y` with its axes listed in `order`, which the result's axes then follow. */
node *ir_contract_in_order(builder *b, const contraction *c, node *x, node *y, const int *order);

#endif
