/* The primitives. This one table gives their enum, names, arities, type rules and costs. */
#ifndef IR_OPS_H
#define IR_OPS_H

#include "support/dtype.h"

/* How an op's type follows from its operands'. Pointwise operands all have the result's shape. */
typedef enum op_class {
    CLASS_LEAF,
    CLASS_SAME,      /* pointwise; operands and result share one dtype */
    CLASS_COMPARE,   /* pointwise; operands share one dtype and the result is bool */
    CLASS_RETYPE,    /* pointwise, with a dtype rule of its own */
    CLASS_REDUCE,    /* attribute: the axes, which the result drops */
    CLASS_STRUCTURE, /* a rule of its own */
    CLASS_SEVERAL,   /* several values, and so no type; see ir/tuples.h */
} op_class;

enum {
    ON_BOOL = 1 << KIND_BOOL,
    ON_INT = 1 << KIND_INTEGER,
    ON_FLOAT = 1 << KIND_FLOAT,
    ON_COMPLEX = 1 << KIND_COMPLEX,
    ON_BITS = ON_BOOL | ON_INT,
    ON_REAL = ON_INT | ON_FLOAT,
    ON_INEXACT = ON_FLOAT | ON_COMPLEX,
    ON_NUMBER = ON_INT | ON_INEXACT,
    ON_ORDERED = ON_BOOL | ON_REAL,
    ON_ANY = ON_BOOL | ON_NUMBER,
};

/* X(NAME, name, arity, class, kinds of operand, rough cost in vector instructions)
 *
 * A pointwise op rounds or wraps once, to its dtype. On bool, add and max are "or", and mul and min
 * are "and". max and min propagate NaN. Integer div and rem truncate, and give 0 for a zero divisor;
 * float rem is fmod. A shift past the width gives 0, or -1 for a negative value shifted right. A cast
 * from float to integer truncates through int64 and then wraps; NaN and overflow give INT64_MIN. A cast
 * to uint64 also reaches the upper half of its range. */
#define IR_OPS(X) \
    X(INPUT, "input", 0, LEAF, ON_ANY, 0)       /* row-major memory */ \
    X(SCALAR, "scalar", 0, LEAF, ON_ANY, 0)     /* everywhere `value`, which is no part of a plan's key */ \
    X(CONSTANT, "constant", 0, LEAF, ON_ANY, 0) /* everywhere the number in its two attributes */ \
    X(EXTENT, "extent", 0, LEAF, ON_INT, 0)     /* everywhere the extent in its attribute */ \
    X(IOTA, "iota", 0, LEAF, ON_INT, 1)         /* the index along the axis in its attribute */ \
    X(CAPTURED, "captured", 0, LEAF, ON_ANY, 0) /* these three are parameters; see ir/control/control.h */ \
    X(CARRIED, "carried", 0, LEAF, ON_ANY, 0) \
    X(SLICED, "sliced", 0, LEAF, ON_ANY, 0) \
    X(COPY, "copy", 1, SAME, ON_ANY, 0) \
    X(STOP_GRADIENT, "stop_gradient", 1, SAME, ON_ANY, 0) \
    X(SURROGATE, "surrogate", 2, SAME, ON_INEXACT, 0) /* the first operand, with the derivative of the second */ \
    X(SLOPED, "sloped", 2, SAME, ON_FLOAT, 0)         /* the first operand, with its derivative times the second */ \
    X(CAST, "cast", 1, RETYPE, ON_ANY, 1) \
    X(BITCAST, "bitcast", 1, RETYPE, ON_REAL, 1) /* between a float and the unsigned integer of its size */ \
    X(REAL, "real", 1, RETYPE, ON_COMPLEX, 0) \
    X(IMAG, "imag", 1, RETYPE, ON_COMPLEX, 0) \
    X(COMPLEX, "complex", 2, RETYPE, ON_FLOAT, 0) \
    X(WHERE, "where", 3, RETYPE, ON_ANY, 1) \
    X(ABS, "abs", 1, RETYPE, ON_NUMBER, 1) /* real for a complex operand */ \
    X(NEG, "neg", 1, SAME, ON_NUMBER, 1) \
    X(NOT, "not", 1, SAME, ON_BITS, 1) \
    X(FLOOR, "floor", 1, SAME, ON_FLOAT, 1) \
    X(CEIL, "ceil", 1, SAME, ON_FLOAT, 1) \
    X(ROUND, "round", 1, SAME, ON_FLOAT, 1) \
    X(TRUNC, "trunc", 1, SAME, ON_FLOAT, 1) \
    X(SQRT, "sqrt", 1, SAME, ON_INEXACT, 20) \
    X(RSQRT, "rsqrt", 1, SAME, ON_INEXACT, 16) \
    X(EXP, "exp", 1, SAME, ON_INEXACT, 16) \
    X(EXP2, "exp2", 1, SAME, ON_FLOAT, 18) \
    X(EXPM1, "expm1", 1, SAME, ON_INEXACT, 30) \
    X(LOG, "log", 1, SAME, ON_INEXACT, 24) \
    X(LOG2, "log2", 1, SAME, ON_FLOAT, 24) \
    X(LOG10, "log10", 1, SAME, ON_FLOAT, 24) \
    X(LOG1P, "log1p", 1, SAME, ON_INEXACT, 30) \
    X(SIN, "sin", 1, SAME, ON_INEXACT, 24) \
    X(COS, "cos", 1, SAME, ON_INEXACT, 24) \
    X(TAN, "tan", 1, SAME, ON_INEXACT, 40) \
    X(ASIN, "asin", 1, SAME, ON_INEXACT, 40) \
    X(ACOS, "acos", 1, SAME, ON_INEXACT, 40) \
    X(ATAN, "atan", 1, SAME, ON_INEXACT, 40) \
    X(SINH, "sinh", 1, SAME, ON_INEXACT, 40) \
    X(COSH, "cosh", 1, SAME, ON_INEXACT, 40) \
    X(TANH, "tanh", 1, SAME, ON_INEXACT, 24) \
    X(ERF, "erf", 1, SAME, ON_FLOAT, 24) \
    X(ADD, "add", 2, SAME, ON_ANY, 1) \
    X(SUB, "sub", 2, SAME, ON_NUMBER, 1) \
    X(MUL, "mul", 2, SAME, ON_ANY, 1) \
    X(DIV, "div", 2, SAME, ON_NUMBER, 12) \
    X(REM, "rem", 2, SAME, ON_REAL, 60) \
    X(POW, "pow", 2, SAME, ON_NUMBER, 80) \
    X(ATAN2, "atan2", 2, SAME, ON_FLOAT, 60) \
    X(MAX, "max", 2, SAME, ON_ORDERED, 2) \
    X(MIN, "min", 2, SAME, ON_ORDERED, 2) \
    X(AND, "and", 2, SAME, ON_BITS, 1) \
    X(OR, "or", 2, SAME, ON_BITS, 1) \
    X(XOR, "xor", 2, SAME, ON_BITS, 1) \
    X(SHIFT_LEFT, "shift_left", 2, SAME, ON_INT, 2) \
    X(SHIFT_RIGHT, "shift_right", 2, SAME, ON_INT, 2) \
    X(RANDOM, "random", 2, SAME, ON_INT, 40) /* 64 random bits from an int64 seed and counter */ \
    X(EQ, "eq", 2, COMPARE, ON_ANY, 1) \
    X(NE, "ne", 2, COMPARE, ON_ANY, 1) \
    X(LT, "lt", 2, COMPARE, ON_ORDERED, 1) \
    X(LE, "le", 2, COMPARE, ON_ORDERED, 1) \
    X(SUM, "sum", 1, REDUCE, ON_NUMBER, 1) \
    X(PROD, "prod", 1, REDUCE, ON_REAL, 1) \
    X(AMAX, "amax", 1, REDUCE, ON_ORDERED, 2) /* of nothing: the dtype's least value */ \
    X(AMIN, "amin", 1, REDUCE, ON_ORDERED, 2) \
    X(CONTRACT, "contract", 2, STRUCTURE, ON_NUMBER, 1) \
    X(QUANTIZED_PRODUCT, "quantized_product", 3, STRUCTURE, ON_FLOAT, 1) /* or 4; see ir/packed.h */ \
    X(CUMSUM, "cumsum", 1, STRUCTURE, ON_NUMBER, 1) \
    X(CUMPROD, "cumprod", 1, STRUCTURE, ON_REAL, 1) \
    X(CUMMAX, "cummax", 1, STRUCTURE, ON_ORDERED, 2) \
    X(CUMMIN, "cummin", 1, STRUCTURE, ON_ORDERED, 2) \
    X(VIEW, "view", 1, STRUCTURE, ON_ANY, 0) \
    X(MERGE, "merge", 1, STRUCTURE, ON_ANY, 0) \
    X(UPDATE, "update", 2, STRUCTURE, ON_ANY, 0) \
    X(GATHER, "gather", 2, STRUCTURE, ON_ANY, 4) \
    X(SCATTER, "scatter", 3, STRUCTURE, ON_ANY, 4) \
    X(SCATTER_ADD, "scatter_add", 3, STRUCTURE, ON_ANY, 4) \
    X(SCATTER_MUL, "scatter_mul", 3, STRUCTURE, ON_ANY, 4) \
    X(SCATTER_MAX, "scatter_max", 3, STRUCTURE, ON_ORDERED, 4) \
    X(SCATTER_MIN, "scatter_min", 3, STRUCTURE, ON_ORDERED, 4) \
    X(CHECK, "check", 1, STRUCTURE, ON_INT, 1) \
    X(ARGSORT, "argsort", 1, STRUCTURE, ON_ORDERED, 100) \
    X(FFT, "fft", 1, STRUCTURE, ON_INEXACT, 40)      /* see ir/fourier.h */ \
    X(FOREIGN, "foreign", 1, STRUCTURE, ON_ANY, 100) /* its signature gives its arity; see ir/foreign.h */ \
    X(MARKER, "marker", 1, STRUCTURE, ON_ANY, 0) \
    X(RESULT, "result", 1, STRUCTURE, ON_ANY, 0) \
    X(FOREIGN_SEVERAL, "foreign_several", 1, SEVERAL, ON_ANY, 100) /* a foreign op with several results */ \
    X(LINALG, "linalg", 1, SEVERAL, ON_ANY, 100)                   /* its method gives its arity; see ir/linalg.h */ \
    X(TUPLE, "tuple", 0, SEVERAL, ON_ANY, 0)                       /* of any arity */ \
    X(CHECKPOINT, "checkpoint", 2, SEVERAL, ON_ANY, 0) \
    X(COND, "cond", 3, SEVERAL, ON_ANY, 0) \
    X(WHILE, "while", 3, SEVERAL, ON_ANY, 0) \
    X(SCAN, "scan", 4, SEVERAL, ON_ANY, 0) \
    X(SUBPLAN, "subplan", 1, SEVERAL, ON_ANY, 0) /* one of those four, once its bodies have plans of their own */

typedef enum ir_op {
#define X(NAME, name, arity, class, kinds, cost) OP_##NAME,
    IR_OPS(X)
#undef X
        OP_COUNT
} ir_op;

typedef struct op_info {
    const char *name;
    int arity;
    op_class class;
    int kinds, cost;
} op_info;

extern const op_info op_table[OP_COUNT];

static inline bool is_scan_op(ir_op op) {
    return op >= OP_CUMSUM && op <= OP_CUMMIN;
}

static inline bool is_scatter_op(ir_op op) {
    return op >= OP_SCATTER && op <= OP_SCATTER_MIN;
}

/* For switches. */
#define SCAN_OPS OP_CUMSUM... OP_CUMMIN
#define SCATTER_OPS OP_SCATTER... OP_SCATTER_MIN

/* How a scatter joins a value to what is in its place, or OP_COPY if it replaces that. */
static inline ir_op scatter_combiner(ir_op op) {
    switch (op) {
    case OP_SCATTER_ADD: return OP_ADD;
    case OP_SCATTER_MUL: return OP_MUL;
    case OP_SCATTER_MAX: return OP_MAX;
    case OP_SCATTER_MIN: return OP_MIN;
    default: return OP_COPY;
    }
}

static inline bool is_pointwise(ir_op op) {
    return op_table[op].class >= CLASS_SAME && op_table[op].class <= CLASS_RETYPE;
}

#endif
