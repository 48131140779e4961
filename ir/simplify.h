/* Rewriting a graph through a builder that folds each node as it is made and makes equal nodes once.
 * No rule changes a result's bits. Inputs, scalars and checks all survive, in their order. */
#ifndef IR_SIMPLIFY_H
#define IR_SIMPLIFY_H

#include "ir/build.h"

/* Builds what is to stand for `n`, from what stands for its operands. */
typedef node *(*rewrite_rule)(builder *b, const node *n, node *const *operands, void *user);

/* The result, in `home`, has no dead nodes, and no two outputs share memory or are an input's, unless
 * they overwrite it. An output may have any shape that has its elements in the same order. `rule` may
 * be NULL. The arenas' failure must have an escape. */
graph simplify(const graph *g, rewrite_rule rule, void *user, arena *scratch, arena *home);

/* What stands in simplify's `result` for a node that its rule made; or NULL if that node was dead. */
static inline node *kept_node(const graph *result, const node *made) {
    return made->id < 0 ? NULL : result->nodes[made->id];
}

/* For a rule: a copy that is not folded away, and that lowering therefore stores. */
node *lasting_copy(builder *b, node *x);

/* What is to stand for `n`, a node that has just been made, or NULL to keep it. */
node *fold(builder *b, node *n);

/* The count atom of the components that `n` works through though its own shape is regular, or 0. Its
 * elements cannot be addressed apart from its component axis. */
extent hidden_components(const symbols *s, const node *n);

/* The node that has the elements of `n` in the same row-major order, beneath any changes of shape. */
node *beneath_reshapes(symbols *s, node *n);

/* Whether all its elements are the same. */
bool is_uniform(const symbols *s, const node *n);

#endif
