/* Quantizing and dequantizing. */
#include "op.h"

static PyObject *wrap_parts(lz_quantized parts) {
    PyObject *integers = wrap(parts.integers), *scales = integers ? wrap(parts.scales) : NULL;
    PyObject *offsets = !scales ? NULL : is_none(parts.offsets) ? Py_NewRef(Py_None) : wrap(parts.offsets);
    return Py_BuildValue("NNN", integers, scales, offsets);
}

/* The fields of lazuli.PackedWeight. */
static PyObject *wrap_packed(lz_packed_weight w) {
    PyObject *parts = wrap_parts((lz_quantized){w.words, w.scales, w.offsets});
    return Py_BuildValue("N(LL)N", parts, (long long)w.rows, (long long)w.columns, PyBool_FromLong(w.is_signed));
}

#define WEIGHT_PARAMETERS \
    "words: Tensor, scales: Tensor, offsets: Tensor = None, rows: int = 0, columns: int = 0, is_signed: bool = False"
#define WEIGHT ((lz_packed_weight){TENSOR(1), TENSOR(2), TENSOR(3), INT(4), INT(5), BOOL(6)})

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
    QUERY(_pack_weight, FUNCTION, "integers: Tensor, scales: Tensor, offsets: Tensor = None", \
          wrap_packed(lz_pack_weight((lz_quantized){TENSOR(0), TENSOR(1), TENSOR(2)}))) \
    OP(_quantized_linear, FUNCTION, "input: Tensor, " WEIGHT_PARAMETERS ", bias: Tensor = None", \
       lz_quantized_linear(TENSOR(0), WEIGHT, TENSOR(7))) \
    OP(_quantized_embedding, FUNCTION, "input: Tensor, " WEIGHT_PARAMETERS, lz_quantized_embedding(TENSOR(0), WEIGHT)) \
    QUERY(unpack_blocks, FUNCTION, "input: Tensor, type: str", wrap_parts(lz_unpack_blocks(TENSOR(0), STR(1))))

DEFINE_TABLE(quantization_ops, ROWS);
