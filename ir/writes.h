/* The forms in which a write reaches the memory of its base. */
#ifndef IR_WRITES_H
#define IR_WRITES_H

#include "ir/build.h"

/* Whether no size or map of `n` is ragged. */
static inline bool is_dense(const symbols *s, const node *n) {
    for (int i = 0; i < n->extent_count; i++)
        if (is_ragged(s, extent_in(n, i))) return false;
    return true;
}

/* A scatter into a view is `update(base, map, scatter(view(base, map), ...))`, and touches only what it indexes.
 * Returns the scatter if `n` is such an update, and otherwise NULL. */
node *scatter_behind(const symbols *s, const node *n);

/* Whether `n` only changes its operand's shape. */
bool is_reshape(symbols *s, const node *n);

/* Whether `n` is a view that only changes the shape of an input or of a write's result. Storing it would copy that. */
bool reshapes_memory(symbols *s, const node *n);

/* `n`; or if it is a scatter into such a view, the same as a scatter into the memory beneath. */
node *scattered_beneath_reshape(builder *b, node *n);

#endif
