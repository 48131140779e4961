/* What flows along the edges of an ONNX graph while it is recorded.
 *
 * ONNX computes shapes, axes and pads with ordinary operators on small tensors. So a small tensor whose elements are
 * constants or sizes is *listed*: its elements are kept on the host as items, the common operators work on those, and
 * nothing of it is left to do at run time. It becomes a tensor only for an operator that needs one. */
#ifndef ONNX_VALUES_H
#define ONNX_VALUES_H

#include "onnx/types.h"

/* A constant of int64, such as the lengths of a split, may be longer than a computed list. */
enum { MAX_LISTED_RANK = 4, MAX_COMPUTED_ITEMS = 64, MAX_ITEMS = 1024 };

/* An element is *known*, and in `integer` or `real` by its dtype's kind, or else it *varies* between runs. */
typedef struct item {
    int64_t integer; /* if it varies, the token of `size` */
    double real;
    lz_tensor size;  /* if it varies, an integer number of the trace; otherwise LZ_NONE */
    int64_t divisor; /* a float that varies is its size over this */
} item;

typedef enum value_form { VALUE_TENSOR, VALUE_LISTED, VALUE_SEQUENCE } value_form;

enum { WHOLE_TENSOR = -1, IN_BLOCKS = -2 };

/* Integers that stand for (integers - zero_point) * scale. */
typedef struct affine_integers {
    const struct onnx_value *integers, *scale, *zero_point;
    int axis; /* that has a scale for each index, or WHOLE_TENSOR or IN_BLOCKS */
} affine_integers;

/* It never changes once it is made. */
typedef struct onnx_value {
    value_form form;
    lz_dtype dtype;
    const element_type *narrow; /* if its elements are of such a type */
    int count;                  /* of its items or members */
    union {
        struct {
            lz_tensor tensor;
            const affine_integers *quantized; /* what it was dequantized from, if anything */
            const struct idiom *idiom;        /* that it is a part of, if any */
        };
        struct {
            item *items; /* in row-major order */
            int rank;
            int64_t shape[MAX_LISTED_RANK];
        };
        const struct onnx_value **members;
    };
} onnx_value;

static inline bool varies(item i) {
    return i.size.context;
}

static inline bool is_listed(const onnx_value *v) {
    return v && v->form == VALUE_LISTED;
}

#endif
