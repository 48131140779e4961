/* Nodes with many operands, and nodes with several results.
 *
 * Neither a tuple nor a node with several results has a type, and no ordinary op takes one. A tuple lists values for
 * the op that takes it. One with more members than a node has operands ends in a tuple of the rest. Each result of a
 * node with several is an OP_RESULT, whose attribute says which. */
#ifndef IR_TUPLES_H
#define IR_TUPLES_H

#include "ir/build.h"

enum { MAX_MEMBERS = 1 << 14 };

typedef LIST(node *) node_list;

static inline bool has_type(const node *n) {
    return op_table[n->op].class != CLASS_SEVERAL;
}

static inline int result_index(const node *result) {
    return (int)attributes_of(result)[0];
}

/* Makes a node of CLASS_SEVERAL. */
node *ir_untyped(builder *b, ir_op op, node *const *operands, int arity, const int64_t *attributes, int count);

node *ir_tuple(builder *b, node *const *members, int count);
int member_count(const node *tuple);
node *member_at(const node *tuple, int index);

/* The arena must have an escape. */
node_list members_of(arena *a, const node *tuple);

/* A dtype and a shape. */
typedef struct value_type {
    lz_dtype dtype;
    int rank;
    extent shape[LZ_MAX_RANK + 1]; /* one too many is for a builder to refuse */
} value_type;

value_type type_of_node(const node *n);
bool type_fits(symbols *s, const node *n, const value_type *type);

/* The type of a result of `n`. Returns false if it has none with that index. */
bool find_result_type(symbols *s, const node *n, int64_t index, value_type *type);

node *ir_result(builder *b, node *n, int index);

/* The type rules: NULL, or what is wrong. */
const char *check_tuple(const node_parts *p);
const char *check_result(symbols *s, const node_parts *p);

#endif
