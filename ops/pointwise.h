/* How a pointwise op is defined: by a rule that gives its dtypes, and a primitive or a formula. */
#ifndef OPS_POINTWISE_H
#define OPS_POINTWISE_H

#include "ops/formulas.h"

typedef struct unary_rule {
    const char *name;
    int kinds;        /* the ON_ flags of what it takes */
    bool gives_float; /* integers and bools become floats first */
    ir_op op;
    node *(*formula)(builder *b, node *x); /* in place of `op`; it sees 16-bit floats as float32 */
} unary_rule;

lz_tensor unary_op(lz_tensor t, const unary_rule *rule);

#define UNARY(name, ...) \
    lz_tensor lz_##name(lz_tensor t) { \
        static const unary_rule rule = {#name, __VA_ARGS__}; \
        return unary_op(t, &rule); \
    }

enum {
    GIVES_FLOAT = 1,   /* integers and bools become floats first */
    TAKES_TRUTH = 2,   /* each operand becomes bool first */
    WIDENS = 4,        /* 16-bit floats work as float32 and round once */
    WIDENS_SCALAR = 8, /* the same, but only with a 0-d operand */
    KEEPS_SCALAR = 16, /* when it widens, a 0-d operand is not first rounded to 16 bits */
    REFUSES_BOOL = 32, /* even if the other operand would promote it */
    SWAPS_OPERANDS = 64,
    DIVIDES = 128, /* an integer 0 as the second operand is an error */
    WRAPS = 256,   /* on integers it works modulo a power of two, so a number may wrap first */
    FLOORS = 512,  /* with the next, on free sizes it gives an extent */
    GIVES_REMAINDER = 1024,
};

typedef struct binary_rule {
    const char *name;
    int kinds, flags;
    ir_op op;
    node *(*formula)(builder *b, node *x, node *y); /* in place of `op` */
} binary_rule;

lz_tensor binary_op(lz_tensor left, lz_tensor right, const binary_rule *rule);

#endif
