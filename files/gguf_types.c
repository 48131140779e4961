/* Each quantized type is a short function, in ordinary ops, from its bytes to integers, scales and offsets.
 *
 * A function takes uint8 [..., blocks, bytes of a block]. Its integers keep the axes that unpacking gives them, with
 * the elements that share a scale along the last ones. The scales and offsets broadcast against those. Joining the axes
 * only at the end lets it fuse, so that the integers are never stored. */
#include "files/gguf_types.h"

#include <string.h>

#include "ops/formulas.h"

/* ---- Fields of a block ---- */

static lz_tensor bytes_at(lz_tensor blocks, int64_t offset, int64_t count) {
    return lz_narrow(blocks, -1, offset, count);
}

/* [..., 1], as float32. */
static lz_tensor half_at(lz_tensor blocks, int64_t offset) {
    return lz_to(lz_view_dtype(bytes_at(blocks, offset, 2), LZ_FLOAT16), LZ_FLOAT32);
}

static lz_tensor split(lz_tensor t, lz_ints sizes) {
    return lz_unflatten(t, -1, sizes);
}

/* `first`, `first + step` and so on in row-major order, with the dtype and the device of `like`. Unlike those of lz_int
 * and lz_arange, these numbers are part of the plan, so its kernels shift and mask by constants. */
static lz_tensor constants(lz_tensor like, int first, int step, lz_ints shape) {
    const tensor *t = op_argument(like);
    if (!t) return op_failed(like.context, NULL);
    builder *b = builder_of(t);
    extent sizes[LZ_MAX_RANK];
    extents_of(shape.count, shape.values, sizes);
    node *index = row_major_index(b, LZ_INT32, (outline){shape.count, sizes}, first_axes(shape.count));
    node *values = with_constant(b, OP_ADD, with_constant(b, OP_MUL, index, step), first);
    return op_result(t->context, NULL, ir_cast(b, values, t->dtype), &(result_options){.like = t});
}

static lz_tensor with_integer(lz_tensor (*op)(lz_tensor, lz_tensor), lz_tensor t, int value) {
    return op(t, constants(t, value, 0, LZ_NO_INTS));
}

static lz_tensor lowest_bits(lz_tensor t, int width) {
    return with_integer(lz_bitwise_and, t, (1 << width) - 1);
}

static lz_tensor bits_at(lz_tensor t, int first, int width) {
    return lowest_bits(with_integer(lz_bitwise_right_shift, t, first), width);
}

/* Each integer's fields of `width` bits, lowest first, along the axes that `shape` has and `t` lacks. */
static lz_tensor fields(lz_tensor t, int width, lz_ints shape) {
    return lowest_bits(lz_bitwise_right_shift(t, constants(t, 0, width, shape)), width);
}

static lz_tensor above_four_bits(lz_tensor low, lz_tensor high) {
    return lz_bitwise_or(low, with_integer(lz_bitwise_left_shift, lz_to(high, LZ_UINT8), 4));
}

static lz_tensor centred(lz_tensor t, int zero) {
    return with_integer(lz_sub, lz_to(t, LZ_INT8), zero);
}

/* ---- Blocks of 32, whose integers are [..., 2, 16] unless they are whole bytes ---- */

static lz_tensor four_bits_at(lz_tensor blocks, int64_t offset) {
    return fields(split(bytes_at(blocks, offset, 16), LZ_INTS(1, 16)), 4, LZ_INTS(2, 1));
}

static lz_tensor five_bits_at(lz_tensor blocks, int64_t offset) {
    /* Blocks are aligned to two bytes only. */
    lz_tensor high = split(lz_view_dtype(bytes_at(blocks, offset, 4), LZ_UINT16), LZ_INTS(2, 1));
    return above_four_bits(four_bits_at(blocks, offset + 4), fields(high, 1, LZ_INTS(16)));
}

static lz_tensor for_whole_block(lz_tensor blocks, int64_t offset) {
    return lz_unsqueeze(half_at(blocks, offset), -1);
}

static lz_quantized unpack_q8_0(lz_tensor blocks) {
    return (lz_quantized){lz_view_dtype(bytes_at(blocks, 2, 32), LZ_INT8), half_at(blocks, 0)};
}

static lz_quantized unpack_q4_0(lz_tensor blocks) {
    return (lz_quantized){centred(four_bits_at(blocks, 2), 8), for_whole_block(blocks, 0)};
}

static lz_quantized unpack_q4_1(lz_tensor blocks) {
    return (lz_quantized){four_bits_at(blocks, 4), for_whole_block(blocks, 0), for_whole_block(blocks, 2)};
}

static lz_quantized unpack_q5_0(lz_tensor blocks) {
    return (lz_quantized){centred(five_bits_at(blocks, 2), 16), for_whole_block(blocks, 0)};
}

static lz_quantized unpack_q5_1(lz_tensor blocks) {
    return (lz_quantized){five_bits_at(blocks, 4), for_whole_block(blocks, 0), for_whole_block(blocks, 2)};
}

/* ---- Blocks of 256, in groups whose scales are themselves quantized ---- */

/* Eight integers of six bits, as [..., 2, 2, 2]: the scales (0) or the minimums (1). The first four have a byte each.
 * The others have a nibble each in the last four bytes, and the top two bits of the first ones' bytes. */
static lz_tensor six_bits(lz_tensor blocks, int which) {
    lz_tensor own = split(bytes_at(blocks, 4 + 4 * which, 4), LZ_INTS(1, 2, 2));
    lz_tensor shared = split(bytes_at(blocks, 12, 4), LZ_INTS(1, 2, 2));
    lz_tensor is_later = lz_to(constants(blocks, 0, 1, LZ_INTS(2, 1, 1)), LZ_BOOL);
    return lz_where(is_later, above_four_bits(bits_at(shared, 4 * which, 4), bits_at(own, 6, 2)), bits_at(own, 0, 6));
}

static lz_tensor group_factors(lz_tensor blocks, int which) {
    lz_tensor of_block = split(half_at(blocks, 2 * which), LZ_INTS(1, 1, 1));
    return lz_unsqueeze(lz_mul(of_block, six_bits(blocks, which)), -1);
}

/* For integers that are [..., 2, 2, 2, 32]. */
static lz_quantized with_group_scales(lz_tensor blocks, lz_tensor integers) {
    return (lz_quantized){integers, group_factors(blocks, 0), lz_neg(group_factors(blocks, 1))};
}

static lz_tensor nibbles_at(lz_tensor blocks, int64_t offset) {
    return fields(split(bytes_at(blocks, offset, 128), LZ_INTS(2, 2, 1, 32)), 4, LZ_INTS(2, 1));
}

static lz_quantized unpack_q4_k(lz_tensor blocks) {
    return with_group_scales(blocks, nibbles_at(blocks, 16));
}

static lz_quantized unpack_q5_k(lz_tensor blocks) {
    lz_tensor high = fields(split(bytes_at(blocks, 16, 32), LZ_INTS(1, 1, 1, 32)), 1, LZ_INTS(2, 2, 2, 1));
    return with_group_scales(blocks, above_four_bits(nibbles_at(blocks, 48), high));
}

static lz_quantized unpack_q6_k(lz_tensor blocks) {
    lz_tensor low = fields(split(bytes_at(blocks, 0, 128), LZ_INTS(2, 1, 2, 2, 16)), 4, LZ_INTS(2, 1, 1, 1));
    lz_tensor high = fields(split(bytes_at(blocks, 128, 64), LZ_INTS(2, 1, 1, 2, 16)), 2, LZ_INTS(2, 2, 1, 1));
    lz_tensor scales = lz_mul(half_at(blocks, 208), lz_view_dtype(bytes_at(blocks, 192, 16), LZ_INT8));
    return (lz_quantized){centred(above_four_bits(low, high), 32), split(scales, LZ_INTS(2, 2, 2, 2, 1))};
}

/* ---- The table ---- */

#define PLAIN(name, bytes, dtype) \
    { name, 1, bytes, dtype }
#define BLOCKS(name, elements, bytes, unpack) \
    { name, elements, bytes, LZ_INFER, unpack }

/* By their numbers in a file. */
static const gguf_type types[] = {
    [0] = PLAIN("F32", 4, LZ_FLOAT32),
    [1] = PLAIN("F16", 2, LZ_FLOAT16),
    [2] = BLOCKS("Q4_0", 32, 18, unpack_q4_0),
    [3] = BLOCKS("Q4_1", 32, 20, unpack_q4_1),
    [6] = BLOCKS("Q5_0", 32, 22, unpack_q5_0),
    [7] = BLOCKS("Q5_1", 32, 24, unpack_q5_1),
    [8] = BLOCKS("Q8_0", 32, 34, unpack_q8_0),
    [9] = BLOCKS("Q8_1", 32, 36, NULL),
    [10] = BLOCKS("Q2_K", 256, 84, NULL),
    [11] = BLOCKS("Q3_K", 256, 110, NULL),
    [12] = BLOCKS("Q4_K", 256, 144, unpack_q4_k),
    [13] = BLOCKS("Q5_K", 256, 176, unpack_q5_k),
    [14] = BLOCKS("Q6_K", 256, 210, unpack_q6_k),
    [15] = BLOCKS("Q8_K", 256, 292, NULL),
    [16] = BLOCKS("IQ2_XXS", 256, 66, NULL),
    [17] = BLOCKS("IQ2_XS", 256, 74, NULL),
    [18] = BLOCKS("IQ3_XXS", 256, 98, NULL),
    [19] = BLOCKS("IQ1_S", 256, 50, NULL),
    [20] = BLOCKS("IQ4_NL", 32, 18, NULL),
    [21] = BLOCKS("IQ3_S", 256, 110, NULL),
    [22] = BLOCKS("IQ2_S", 256, 82, NULL),
    [23] = BLOCKS("IQ4_XS", 256, 136, NULL),
    [24] = PLAIN("I8", 1, LZ_INT8),
    [25] = PLAIN("I16", 2, LZ_INT16),
    [26] = PLAIN("I32", 4, LZ_INT32),
    [27] = PLAIN("I64", 8, LZ_INT64),
    [28] = PLAIN("F64", 8, LZ_FLOAT64),
    [29] = BLOCKS("IQ1_M", 256, 56, NULL),
    [30] = PLAIN("BF16", 2, LZ_BFLOAT16),
    [34] = BLOCKS("TQ1_0", 256, 54, NULL),
    [35] = BLOCKS("TQ2_0", 256, 66, NULL),
    [39] = BLOCKS("MXFP4", 32, 17, NULL),
    [40] = BLOCKS("NVFP4", 64, 36, NULL),
    [41] = BLOCKS("Q1_0", 128, 18, NULL),
};

const gguf_type *gguf_type_numbered(uint64_t index) {
    return index < COUNT_OF(types) && types[index].name ? &types[index] : NULL;
}

const gguf_type *gguf_type_named(const char *name) {
    for (int i = 0; name && i < COUNT_OF(types); i++)
        if (types[i].name && !strcmp(types[i].name, name)) return &types[i];
    return NULL;
}

/* ---- Ops ---- */

/* The type of `bytes`, or NULL if they cannot be of it. */
static const gguf_type *take_type(lz_tensor bytes, const char *name) {
    const tensor *t = op_argument(bytes);
    const gguf_type *type = gguf_type_named(name);
    if (!t) return NULL;
    failure *f = failure_of(t);
    if (!type)
        fail(f, LZ_ERROR_ARGUMENT, "GGUF has no type '%.40s'", name ? name : "");
    else if (type->elements > 1 && !type->unpack)
        fail(f, LZ_ERROR_UNSUPPORTED, "Lazuli cannot unpack %s", name);
    else if (t->dtype != LZ_UINT8 || !t->view.rank || lz_size(bytes, -1) < 0 || lz_size(bytes, -1) % type->bytes)
        fail(f, LZ_ERROR_ARGUMENT, "%s needs uint8 rows of whole blocks of %d bytes, not %s%s", name, type->bytes,
             lz_dtype_name(t->dtype), TENSOR_SHAPE_TEXT(t));
    return f->status ? NULL : type;
}

static lz_quantized unpack(lz_tensor bytes, const gguf_type *type) {
    return type->unpack(split(bytes, LZ_INTS(lz_size(bytes, -1) / type->bytes, type->bytes)));
}

lz_tensor lz_dequantize_blocks(lz_tensor bytes, const char *type_name) {
    const gguf_type *type = take_type(bytes, type_name);
    if (!type) return op_failed(bytes.context, "dequantize_blocks");
    composite c = composite_begin(bytes.context, "dequantize_blocks");
    if (!type->unpack) return composite_end(c, lz_view_dtype(bytes, type->dtype));
    lz_quantized parts = unpack(bytes, type);
    lz_tensor values = lz_mul(parts.integers, parts.scales);
    if (!is_none(parts.offsets)) values = lz_add(values, parts.offsets);
    return composite_end(c, lz_flatten(values, lz_dim(bytes) - 1, -1));
}

/* One part, as [..., groups, `length`]. */
static lz_tensor in_groups(lz_tensor part, lz_tensor bytes, int64_t groups, int64_t length) {
    return split(lz_flatten(part, lz_dim(bytes) - 1, -1), LZ_INTS(groups, length));
}

lz_quantized lz_unpack_blocks(lz_tensor bytes, const char *type_name) {
    static const char name[] = "unpack_blocks";
    const gguf_type *type = take_type(bytes, type_name);
    if (type && !type->unpack)
        fail(&recorder_of(bytes.context)->failure, LZ_ERROR_ARGUMENT, "%s is not quantized", type_name);
    if (!type || !type->unpack) {
        lz_tensor error = op_failed(bytes.context, name);
        return (lz_quantized){error, lz_alias(error), lz_alias(error)};
    }
    composite c = composite_begin(bytes.context, name);
    lz_quantized parts = unpack(bytes, type);
    int64_t groups = lz_size(bytes, -1) / type->bytes, length = type->elements;
    for (int i = lz_dim(bytes); i < lz_dim(parts.scales); i++) {
        groups *= lz_size(parts.scales, i);
        length /= lz_size(parts.scales, i);
    }
    lz_tensor results[] = {in_groups(lz_to(parts.integers, LZ_INT8), bytes, groups, length),
                           in_groups(parts.scales, bytes, groups, 1),
                           is_none(parts.offsets) ? LZ_NONE : in_groups(parts.offsets, bytes, groups, 1)};
    composite_end_all(c, results, COUNT_OF(results));
    return (lz_quantized){results[0], results[1], results[2]};
}
