/* The settings of a window that slides over the dimensions after the batch and the channels. */
#ifndef ONNX_OPERATORS_WINDOWS_H
#define ONNX_OPERATORS_WINDOWS_H

#include "onnx/call.h"

typedef struct window_settings {
    int rank;
    lz_ints kernel, strides, dilations;
    lz_ints pads; /* all those before, and then all those after */
} window_settings;

/* From the node's attributes. `kernel` has a size for each spatial dimension of `x`. */
window_settings window_over(onnx_call *c, lz_tensor x, lz_ints kernel);

/* The spatial sizes of a convolution's weight. */
lz_ints kernel_of_weight(onnx_call *c, lz_tensor weight);

/* These are for quantized forms, which bring their own input. */
lz_tensor average_pooled(onnx_call *c, lz_tensor x);
lz_ints spatial_axes(onnx_call *c, lz_tensor x);

#endif
