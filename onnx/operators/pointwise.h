/* Activations that an operator chooses by name. */
#ifndef ONNX_OPERATORS_POINTWISE_H
#define ONNX_OPERATORS_POINTWISE_H

#include "onnx/call.h"

typedef struct activation {
    const char *name;
    lz_tensor (*apply)(lz_tensor x, double alpha, double beta);
    int parameter_count;
    double alpha, beta;
    lz_tensor (*plain)(lz_tensor x); /* in place of `apply`, if it has no parameters */
} activation;

/* With its default parameters. */
activation activation_named(onnx_call *c, const char *name);
lz_tensor activated(activation a, lz_tensor x);

#endif
