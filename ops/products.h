/* Every product is one contraction of two values whose axes carry labels. */
#ifndef OPS_PRODUCTS_H
#define OPS_PRODUCTS_H

#include "ops/formulas.h"

typedef struct labelled {
    node *value; /* NULL after a failure */
    int rank;
    uint8_t labels[LZ_MAX_RANK];
} labelled;

/* The axis with this label, or NO_AXIS. */
int labelled_axis(const labelled *x, int label);

/* Forgets the labels of `axes`, which `value` no longer has. */
void labelled_replace(labelled *x, node *value, axis_set axes);

/* The product with the labels of `result`, summed over the others, which both operands must have. Sizes
 * under one label must be equal. Like ir_contract, it gives float32 for 16-bit floats. */
node *contract_labelled(builder *b, const labelled *x, const labelled *y, const labelled *result);

/* torch.matmul of `x` and `y`, or of `x` and the transpose of `y`. */
node *matrix_product(builder *b, node *x, node *y, bool is_transposed);

#endif
