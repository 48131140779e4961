/* Making nodes. One builder serves the tracer, the transforms, the parser and the graph passes.
 *
 * Every function checks its op's type rule, so a node that exists is well formed. On a failure it
 * reports to the builder and returns NULL, and given a NULL operand it returns NULL, so calls nest.
 * A function may return an operand, or fewer nodes than its name says, when that means the same.
 */
#ifndef IR_BUILD_H
#define IR_BUILD_H

#include "ir/graph.h"
#include "support/precision.h"

typedef struct builder {
    symbols *symbols;
    failure *failure;
    /* Returns memory for a node with `operands` pointing at room for `arity` operands and with
     * `int_count` ints, and with `label` set; or reports a failure and returns NULL. */
    node *(*allocate)(struct builder *b, int arity, int int_count);
    /* Takes the filled node, and returns it or an equivalent one. */
    node *(*finish)(struct builder *b, node *n);
    matmul_precision precision; /* what the user's matrix products ask for */
} builder;

/* ---- Leaves ---- */

node *ir_input(builder *b, lz_dtype dtype, int rank, const extent *shape);
node *ir_scalar(builder *b, lz_dtype dtype, int rank, const extent *shape, number value);
node *ir_constant(builder *b, lz_dtype dtype, int rank, const extent *shape, number value);
node *ir_extent(builder *b, int rank, const extent *shape, extent value);           /* int64 */
node *ir_iota(builder *b, lz_dtype dtype, int rank, const extent *shape, int axis); /* int32 or int64 */

/* A constant with the dtype and shape of `like`. */
node *ir_constant_like(builder *b, const node *like, double value);

/* ---- Pointwise ops ---- */

node *ir_unary(builder *b, ir_op op, node *x);
node *ir_binary(builder *b, ir_op op, node *x, node *y);
node *ir_where(builder *b, node *condition, node *x, node *y);
node *ir_cast(builder *b, node *x, lz_dtype dtype);    /* complex to real keeps the real part */
node *ir_bitcast(builder *b, node *x, lz_dtype dtype); /* between real dtypes of one size */
node *ir_conjugate(builder *b, node *x);

/* ---- Moving elements ---- */

/* `map` must stay inside `x`. That is the caller's promise, which ir_verify checks. */
node *ir_view(builder *b, node *x, const axis_map *map);
node *ir_permute(builder *b, node *x, const int *order);
node *ir_move_axis(builder *b, node *x, int from, int to);
node *ir_slice(builder *b, node *x, int axis, extent start, extent size);
node *ir_flip(builder *b, node *x, axis_set axes);

/* The axes of `x` become, in order, the axes `kept` of `shape`; the others are broadcast. */
node *ir_broadcast(builder *b, node *x, int rank, const extent *shape, axis_set kept);

/* Joins each axis in `joined` to the next one. Attribute: `joined`. */
node *ir_merge(builder *b, node *x, axis_set joined);

/* What `view` addresses when `x` is laid out in row-major order. */
node *ir_strided(builder *b, node *x, const view_info *view);

/* The same elements in row-major order, under a shape of the same volume. */
node *ir_reshape(builder *b, node *x, int rank, const extent *shape);

/* `base` with `value` in the places that `map` addresses, none of them twice. */
node *ir_update(builder *b, node *base, const axis_map *map, node *value);

/* torch.gather and torch.scatter, with the axis as their attribute. `index` is int64 and has the
 * shape of `x` on every other axis, and `values` has the shape of `index`. Indices are clamped.
 * `op` is OP_SCATTER, where the last of equal indices wins, or one of those that combine. */
node *ir_gather(builder *b, node *x, node *index, int axis);
node *ir_scatter(builder *b, ir_op op, node *x, node *index, node *values, int axis);

/* `index`, which is int64; the run fails unless it is all in [0, bound). Attributes: `bound` and `subject`. */
node *ir_check(builder *b, node *index, extent bound, int subject);

/* ---- Reducing. None of these takes a 16-bit float as its accumulator. ---- */

/* Sums and products work in the operand's dtype, so widen first. */
node *ir_reduce(builder *b, ir_op op, node *x, axis_set axes);
node *ir_cumsum(builder *b, node *x, int axis);

/* Any of the scans. */
node *ir_scan(builder *b, ir_op op, node *x, int axis);

/* The result's dtype is widened(x->dtype). The sizes come from the operands. */
node *ir_contract(builder *b, node *x, axis_set x_axes, node *y, axis_set y_axes, axis_set result_axes);

/* The same, permitted to round float32 factors. Other dtypes ignore `precision`. */
node *ir_contract_at(builder *b, matmul_precision precision, node *x, axis_set x_axes, node *y, axis_set y_axes,
                     axis_set result_axes);

/* Of a contraction. */
static inline matmul_precision precision_of(const node *n) {
    return n->attribute_count > 3 ? (matmul_precision)attributes_of(n)[3] : PRECISION_HIGHEST;
}

/* The first `count` int64 indices of a stable sort along `axis`, with NaN greatest. Attributes: the
 * axis and `descending`. */
node *ir_argsort(builder *b, node *x, int axis, extent count, bool descending);

/* ---- Transforms ---- */

/* An argument of the transform at `level`, whose trait it adds. It has the value of `x`; under vmap
 * (`is_batched`) it is one example of `x`, whose axis 0 is the batch. Attributes: those two. */
node *ir_marker(builder *b, node *x, int level, bool is_batched);

/* ---- Any node ---- */

/* A node's parts, before they are checked. */
typedef struct node_parts {
    ir_op op;
    lz_dtype dtype;
    int rank, arity, attribute_count;
    const extent *shape;
    node *const *operands;
    const int64_t *attributes;
    number value;
} node_parts;

/* Makes exactly this node, whatever the parts hold, if they fit the op's rule. */
node *ir_make(builder *b, const node_parts *parts);

/* `n` with other operands of the same types. */
node *ir_remake(builder *b, const node *n, node *const *operands);

/* The same for a node whose extents belong to another table. See extent_import. */
node *ir_import(builder *b, const node *n, node *const *operands, const symbols *from, extent *atom_map);

/* ---- Graphs in an arena ---- */

/* Appends each node to a list. The arena's failure must have an escape. */
typedef struct graph_builder {
    builder base;
    arena *arena;
    const char *label; /* given to new nodes */
    LIST(node *) nodes;
    LIST(graph_output) outputs;
} graph_builder;

void graph_builder_start(graph_builder *g, arena *a, symbols *s);
graph graph_builder_graph(const graph_builder *g);

#endif
