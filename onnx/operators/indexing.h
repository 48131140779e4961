/* Indexing that other operators share. */
#ifndef ONNX_OPERATORS_INDEXING_H
#define ONNX_OPERATORS_INDEXING_H

#include "onnx/call.h"

/* ONNX's Gather: the dimensions of `indices` take the place of `axis`. */
lz_tensor gathered_along(lz_tensor x, int axis, lz_tensor indices);

/* A copy of `cache`, [batch, ..., length, ...], in which each example has its rows of `update` along `axis` at its own
 * `positions`, [batch, rows]. */
lz_tensor with_rows_at(onnx_call *c, lz_tensor cache, int axis, lz_tensor positions, lz_tensor update);

#endif
