/* The type rule of each class of op. */
#ifndef IR_RULES_H
#define IR_RULES_H

#include "ir/build.h"

/* Whether the parts make a well-formed node; if not, it reports why. No operand is NULL. */
bool parts_are_valid(builder *b, const node_parts *parts);

/* How many of an op's attributes, from the first, are extents. */
int extent_attribute_count(ir_op op, int attribute_count);

/* An operand's size may be spelled differently from the node's, but may not be the only ragged one. */
bool size_fits(symbols *s, extent operand, extent size);

#endif
