/* Products with packed weights, whose layout support/packed_format.h gives.
 *
 * OP_QUANTIZED_PRODUCT takes float32 x [batch..., rows..., depth], words [batch..., panels, blocks, bits, 16], scales
 * and perhaps offsets [batch..., panels, groups, 16], and gives float32 [batch..., rows..., 16 * panels]. Its attribute
 * says whether the weight is signed. It means what composed_quantized_product makes of other primitives, which is what
 * runs wherever no kernel takes it. */
#ifndef IR_PACKED_H
#define IR_PACKED_H

#include "ir/derivatives.h"
#include "support/packed_format.h"

typedef struct packed_weight {
    node *words, *scales, *offsets; /* `offsets` may be NULL */
    bool is_signed;
} packed_weight;

node *ir_quantized_product(builder *b, node *x, const packed_weight *w);

/* The op's type rule, and its part for the weight: NULL, or what is wrong. */
const char *check_packed_weight(symbols *s, const packed_weight *w);
const char *check_quantized_product(symbols *s, const node_parts *p);

/* The weight of such a node, with these operands in place of its own. */
packed_weight weight_of(const node *n, node *const *operands);

static inline int batch_rank(const packed_weight *w) {
    return w->words->rank - 4;
}

packed_format format_of(const packed_weight *w);

/* With no batch, its axes as a contraction's: the rows, the columns and the depth. */
contraction quantized_contraction(const node *x, const packed_weight *w);

/* That of such a node, or of an OP_CONTRACT. */
contraction product_contraction(const node *n);

/* Rows of a weight, with words [..., blocks, bits] and scales [..., groups], as float32 [..., depth]. */
node *unpacked_rows(builder *b, const packed_weight *rows);

node *composed_quantized_product(builder *b, node *x, const packed_weight *w);

/* Derivatives pass straight through the rounding of x. The weight has none. */
node *quantized_tangent(builder *b, const site *s, node *const *tangents);
node *quantized_cotangent(builder *b, const site *s, int operand, node *cotangent);

/* Whether a batch of such nodes is just more rows for one weight. */
bool shares_its_weight(const node *n, const bool *is_batched);

#endif
