/* Rounding to an element type. */
#ifndef ONNX_OPERATORS_CASTS_H
#define ONNX_OPERATORS_CASTS_H

#include "onnx/call.h"

const element_type *element_type_of(const onnx_value *v);

/* Floats rounded to the nearest of the type's numbers, with ties to even. Integers always saturate. */
const onnx_value *rounded_to_type(onnx_call *c, lz_tensor x, const element_type *type, bool saturates);

#endif
