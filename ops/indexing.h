/* What the ops that take index tensors share. */
#ifndef OPS_INDEXING_H
#define OPS_INDEXING_H

#include "ops/formulas.h"

/* An index of any integer dtype as an int64 that is checked to lie in a dimension of this size. It may count from the
 * end. `dimension` is for the error. */
node *checked_position(builder *b, node *index, extent size, int dimension);

/* lz_scatter_ with any of the scatter primitives. */
lz_tensor scatter_with(lz_tensor t, const char *name, ir_op op, int64_t dim, lz_tensor index, lz_tensor source);

/* What t[indices] refers to. Its shape is that of the source's sliced axes, with the indices' shape among them. */
typedef struct selection {
    tensor source; /* without the dimensions whose index was known at the call */
    struct indexed_axis {
        int axis, dimension; /* in the source, and as the caller counts; NO_AXIS if a mask gave the positions */
        tensor positions;
    } indexed[LZ_MAX_RANK];
    int indexed_count;
    axis_set sliced; /* the source's other axes */
    extents index_shape, shape;
    int index_start; /* where `index_shape` stands in `shape` */
} selection;

/* The selection's axis that a sliced axis of its source becomes. */
static inline int selected_axis(const selection *s, int axis) {
    int place = count_axes(s->sliced & first_axes(axis));
    return place < s->index_start ? place : place + s->index_shape.rank;
}

/* Sets its shapes and `index_start`, from the rest. */
bool measure_selection(selection *s);

bool selection_is_empty(const selection *s);
node *selected_values(const selection *s);

/* These take a selection that has an indexed axis and is not empty. `values` has its shape, and `op` is OP_SCATTER or
 * OP_SCATTER_ADD. The second gives what to write to `table`, which it sets to a view of the source's storage. */
node *read_selected(const selection *s);
node *scatter_selected(const selection *s, ir_op op, node *values, tensor *table);

#endif
