/* What the printer and the parser of IR text must agree on. */
#ifndef IR_SYNTAX_H
#define IR_SYNTAX_H

#include "ir/ops.h"

#define IR_TEXT_MAGIC "lazuli"
enum { IR_TEXT_VERSION = 2 }; /* each version only adds to the one before */

/* A NaN is spelt `nan`, or `nan(0x...)` with its fraction when that is not the usual one. */
#define NAN_FRACTION_MASK ((UINT64_C(1) << 52) - 1)
#define NAN_USUAL_FRACTION (UINT64_C(1) << 51)

typedef enum field_kind {
    FIELD_INTEGER,
    FIELD_FLAG,
    FIELD_AXES,
    FIELD_EXTENT,
    FIELD_FOREIGN,
    FIELD_METHOD,
    FIELD_FFT_KIND,
    FIELD_SUBJECT
} field_kind;

/* An attribute that is written `name=value`. A subject is `divisor` or a dimension, and is left out if it is neither.
 */
typedef struct field {
    const char *name;
    field_kind kind;
} field;

/* An op's attributes in order, ending at a NULL name. Numbers, maps and contractions have notations
 * of their own instead. */
static inline const field *fields_of(ir_op op) {
    static const field fields[OP_COUNT][3] = {
        [OP_EXTENT] = {{"value", FIELD_EXTENT}},
        [OP_IOTA] = {{"axis", FIELD_INTEGER}},
        [OP_CAPTURED] = {{"index", FIELD_INTEGER}},
        [OP_CARRIED] = {{"index", FIELD_INTEGER}},
        [OP_SLICED] = {{"index", FIELD_INTEGER}},
        [OP_SUM] = {{"axes", FIELD_AXES}},
        [OP_PROD] = {{"axes", FIELD_AXES}},
        [OP_AMAX] = {{"axes", FIELD_AXES}},
        [OP_AMIN] = {{"axes", FIELD_AXES}},
        [OP_QUANTIZED_PRODUCT] = {{"signed", FIELD_FLAG}},
        [SCAN_OPS] = {{"axis", FIELD_INTEGER}},
        [OP_MERGE] = {{"joined", FIELD_AXES}},
        [OP_GATHER] = {{"axis", FIELD_INTEGER}},
        [SCATTER_OPS] = {{"axis", FIELD_INTEGER}},
        [OP_CHECK] = {{"bound", FIELD_EXTENT}, {"of", FIELD_SUBJECT}},
        [OP_ARGSORT] = {{"axis", FIELD_INTEGER}, {"descending", FIELD_FLAG}},
        [OP_FFT] = {{"axis", FIELD_INTEGER}, {"kind", FIELD_FFT_KIND}},
        [OP_LINALG] = {{"method", FIELD_METHOD}},
        [OP_FOREIGN] = {{"name", FIELD_FOREIGN}},
        [OP_FOREIGN_SEVERAL] = {{"name", FIELD_FOREIGN}},
        [OP_MARKER] = {{"level", FIELD_INTEGER}, {"batched", FIELD_FLAG}},
        [OP_RESULT] = {{"index", FIELD_INTEGER}},
        [OP_WHILE] = {{"condition", FIELD_INTEGER}},
        [OP_SCAN] = {{"length", FIELD_EXTENT}, {"reversed", FIELD_FLAG}},
        [OP_SUBPLAN] = {{"index", FIELD_INTEGER}},
    };
    return fields[op];
}

#endif
