/* Quantizing and dequantizing. */
#include "op.h"

static PyObject *wrap_parts(lz_quantized parts) {
    PyObject *integers = wrap(parts.integers), *scales = integers ? wrap(parts.scales) : NULL;
    PyObject *offsets = !scales ? NULL : is_none(parts.offsets) ? Py_NewRef(Py_None) : wrap(parts.offsets);
    return Py_BuildValue("NNN", integers, scales, offsets);
}

#define ROWS(OP, QUERY) \
    OP(quantize_per_tensor, FUNCTION, "input: Tensor, scale: Tensor, zero_point: Tensor = None, dtype: dtype = None", \
       lz_quantize_per_tensor(TENSOR(0), TENSOR(1), TENSOR(2), DTYPE(3))) \
    OP(quantize_per_channel, FUNCTION, \
       "input: Tensor, scales: Tensor, zero_points: Tensor = None, axis: int = 0, dtype: dtype = None", \
       lz_quantize_per_channel(TENSOR(0), TENSOR(1), TENSOR(2), INT(3), DTYPE(4))) \
    OP(dequantize_per_tensor, FUNCTION, "input: Tensor, scale: Tensor, zero_point: Tensor = None", \
       lz_dequantize_per_tensor(TENSOR(0), TENSOR(1), TENSOR(2))) \
    OP(dequantize_per_channel, FUNCTION, "input: Tensor, scales: Tensor, zero_points: Tensor = None, axis: int = 0", \
       lz_dequantize_per_channel(TENSOR(0), TENSOR(1), TENSOR(2), INT(3))) \
    OP(quantize_blocks, FUNCTION, "input: Tensor, type: str", lz_quantize_blocks(TENSOR(0), STR(1))) \
    OP(dequantize_blocks, FUNCTION, "input: Tensor, type: str", lz_dequantize_blocks(TENSOR(0), STR(1))) \
    QUERY(unpack_blocks, FUNCTION, "input: Tensor, type: str", wrap_parts(lz_unpack_blocks(TENSOR(0), STR(1))))

DEFINE_TABLE(quantization_ops, ROWS);
