#include "ir/ops.h"

const op_info op_table[OP_COUNT] = {
#define X(NAME, name, arity, class, kinds, cost) {name, arity, CLASS_##class, kinds, cost},
    IR_OPS(X)
#undef X
};
