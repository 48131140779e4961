/* Finding again what exporters spell out: attention, and the divisions of GELU and of norms.
 *
 * A row's `follows` sees its node's result, which was recorded as it is spelled. It notes how far an idiom has come, or
 * at its end puts the whole op in the result's place. What then has no reader is never computed. */
#ifndef ONNX_OPERATORS_IDIOMS_H
#define ONNX_OPERATORS_IDIOMS_H

#include "onnx/call.h"

void follow_mul(onnx_call *c, onnx_value *result);
void follow_div(onnx_call *c, onnx_value *result);
void follow_add(onnx_call *c, onnx_value *result);
void follow_sqrt(onnx_call *c, onnx_value *result);
void follow_erf(onnx_call *c, onnx_value *result);
void follow_is_nan(onnx_call *c, onnx_value *result);
void follow_where(onnx_call *c, onnx_value *result);
void follow_softmax(onnx_call *c, onnx_value *result);
void follow_mat_mul(onnx_call *c, onnx_value *result);

#endif
