/* The operators, in a table for each topic. Each ends with a row that has no name. */
#ifndef ONNX_OPERATORS_TABLES_H
#define ONNX_OPERATORS_TABLES_H

#include "onnx/call.h"

#define OPERATOR_TABLES(X) \
    X(attention) \
    X(cast) \
    X(control) \
    X(detection) \
    X(factory) \
    X(fused_attention) \
    X(indexing) \
    X(integer_product) \
    X(norm) \
    X(packed) \
    X(pointwise) \
    X(product) \
    X(quantization) \
    X(recurrent) \
    X(reduction) \
    X(resampling) \
    X(sequence) \
    X(shape) \
    X(signal) \
    X(window)

#define X(topic) extern const onnx_operator topic##_operators[];
OPERATOR_TABLES(X)
#undef X

#endif
