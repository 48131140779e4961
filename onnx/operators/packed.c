/* Weights of a few bits each, in blocks. */
#include <ctype.h>

#include "files/gguf_types.h"
#include "onnx/operators/indexing.h"
#include "onnx/operators/quantization.h"
#include "onnx/operators/tables.h"

static lz_tensor multiples_of(onnx_call *c, int64_t step, int64_t count, lz_dtype dtype) {
    return lz_arange(int_number(c, 0), int_number(c, step * count), int_number(c, step), dtype);
}

/* The first `count` fields of `bits` bits along the last dimension, each word's lowest first. */
static lz_tensor fields_of(onnx_call *c, lz_tensor words, int64_t bits, lz_extent count) {
    lz_dtype dtype = dtype_of(c, words);
    lz_tensor shifted =
        lz_bitwise_right_shift(lz_unsqueeze(words, -1), multiples_of(c, bits, 8 * dtype_bytes(dtype) / bits, dtype));
    return lz_narrow(lz_flatten(lz_bitwise_and(shifted, int_number(c, (1 << bits) - 1)), -2, -1), -1, 0, count);
}

static const char *bits_lack(onnx_call *c) {
    int64_t bits = int_attribute(c, "bits", 4);
    return bits == 2 || bits == 4 || bits == 8 ? NULL : "bits other than 2 or 4 or 8";
}

/* ---- MatMulNBits ---- */

enum { WORDS, SCALES, OFFSETS, IS_SIGNED };
enum { ROUNDED_BLOCK = 32, LEVELS = 127 };

static lz_quantized weight_blocks(onnx_call *c) {
    int64_t bits = int_attribute(c, "bits", 4), rows = count_attribute(c, "N", 0),
            block = count_attribute(c, "block_size", 0);
    int64_t groups = divide_up(count_attribute(c, "K", 0), block);
    lz_quantized q = {fields_of(c, lz_reshape(input(c, 1), LZ_INTS(rows, groups, -1)), bits, block),
                      lz_reshape(lz_to(input(c, 2), LZ_FLOAT32), LZ_INTS(rows, groups, 1))};
    if (!optional_value(c, 3))
        return (lz_quantized){lz_to(lz_sub(q.integers, int_number(c, 1 << (bits - 1))), LZ_INT8), q.scales};
    lz_tensor zero_points = lz_reshape(input(c, 3), LZ_INTS(rows, -1));
    if (dtype_of(c, zero_points) == LZ_UINT8) zero_points = fields_of(c, zero_points, bits, groups);
    q.offsets = lz_mul(lz_unsqueeze(lz_to(zero_points, LZ_FLOAT32), -1), lz_neg(q.scales));
    return q;
}

/* A weight that cannot be packed stays integers, scales and offsets, and then has no IS_SIGNED. */
static lz_tensor prepare_blocks(onnx_call *c) {
    lz_quantized q = weight_blocks(c);
    int64_t block = count_attribute(c, "block_size", 0), depth = count_attribute(c, "K", 0);
    if (c->run->is_loading && block % (ROUNDED_BLOCK / 2) == 0 && depth % round_up(block, ROUNDED_BLOCK) == 0) {
        lz_packed_weight w = lz_pack_weight(q);
        give_value(c, IS_SIGNED, list_of_data(c, LZ_BOOL, LZ_NO_INTS, &w.is_signed));
        q = (lz_quantized){checked(c, w.words), w.scales, w.offsets};
    }
    give_tensor(c, SCALES, q.scales);
    if (is_given(q.offsets)) give_tensor(c, OFFSETS, q.offsets);
    return q.integers;
}

/* What a packed product makes of `x`. */
static lz_tensor rounded_rows(onnx_call *c, lz_tensor x) {
    lz_tensor blocks = lz_unflatten(lz_detach(x), -1, LZ_INTS(-1, ROUNDED_BLOCK));
    lz_tensor step = lz_div(lz_amax(lz_abs(blocks), LZ_INTS(-1), true), int_number(c, LEVELS));
    step = lz_where(lz_gt(step, int_number(c, 0)), step, int_number(c, 1));
    return lz_flatten(lz_mul(lz_round(lz_div(blocks, step)), step), -2, -1);
}

/* A packed product keeps 8 bits of each element of a row, which only accuracy level 4 allows. For more, what rounding
 * leaves over is multiplied too, as a further row. Three such digits hold what float32 does, at about its cost. */
static lz_tensor packed_product(onnx_call *c, lz_tensor x, lz_packed_weight w, lz_tensor bias) {
    enum { FLOAT16_LEVEL = 2, INT8_LEVEL = 4, MOST_DIGITS = 3 };
    int64_t level = int_attribute(c, "accuracy_level", 0);
    if (level == INT8_LEVEL) return lz_quantized_linear(x, w, bias);
    int count = level >= FLOAT16_LEVEL || is_half(input_value(c, 0)->dtype) ? 2 : MOST_DIGITS;
    lz_tensor digits[MOST_DIGITS] = {x};
    for (int i = 1; i < count; i++) {
        lz_tensor rest = digits[i - 1];
        digits[i] = lz_sub(rest, digits[i - 1] = rounded_rows(c, rest));
    }
    return plus_optional(lz_sum(lz_quantized_linear(lz_stack(digits, count, -2), w, LZ_NONE), LZ_INTS(-2), false),
                         bias);
}

static lz_tensor mat_mul_n_bits(onnx_call *c) {
    lz_tensor x = input(c, 0), bias = optional_input(c, 5);
    lz_packed_weight w = {as_tensor(c, prepared(c, WORDS)), as_tensor(c, prepared(c, SCALES)),
                          as_tensor(c, prepared(c, OFFSETS)), count_attribute(c, "N", 0), count_attribute(c, "K", 0)};
    if (prepared(c, IS_SIGNED)) {
        w.is_signed = !is_surely_zero(c, prepared(c, IS_SIGNED));
        return packed_product(c, x, w, bias);
    }
    lz_tensor weight = lz_flatten(plus_optional(lz_mul(w.words, w.scales), w.offsets), 1, 2);
    return lz_linear(x, lz_narrow(weight, 1, 0, w.columns), bias);
}

static const char *mat_mul_n_bits_lacks(onnx_call *c) {
    if (int_attribute(c, "weight_prepacked", 0)) return "a weight that is packed for another device";
    return names_input(c, 4) ? "g_idx" : bits_lack(c);
}

static const onnx_operator block_preparation = {"blocks", prepare_blocks};

/* ---- Tables ---- */

/* Only the rows that are asked for are dequantized. Elements of uint8 are packed, and those of a 4-bit type are not. */
static lz_tensor gather_block_quantized(onnx_call *c) {
    const onnx_value *data = input_value(c, 0);
    lz_tensor indices = input(c, 1);
    int rank = value_rank(c, data), axis = axis_within(c, int_attribute(c, "gather_axis", 0), rank);
    int blocked = axis_within(c, int_attribute(c, "quantize_axis", 1), rank);
    int64_t bits = int_attribute(c, "bits", 4), block = count_attribute(c, "block_size", 128);
    bool is_packed = data->dtype == LZ_UINT8 && !data->narrow;
    EXPECT(c, axis != blocked && (!is_packed || blocked == rank - 1), "its blocks lie along the wrong axis");
    lz_tensor q = gathered_along(input(c, 0), axis, indices), scales = gathered_along(input(c, 2), axis, indices);
    lz_tensor zero_points = optional_value(c, 3) ? gathered_along(input(c, 3), axis, indices) : LZ_NONE;
    if (is_packed) q = fields_of(c, q, bits, fixed_size(c, q, -1) * (8 / bits));
    if (is_packed && is_given(zero_points)) zero_points = fields_of(c, zero_points, bits, size_along(scales, -1));
    if (blocked > axis) blocked += rank_of(c, indices) - 1;
    lz_extent length = size_along(q, blocked);
    zero_points = is_given(zero_points) ? spread_over_blocks(c, zero_points, blocked, block, length)
                                        : int_number(c, is_packed ? 1 << (bits - 1) : 0);
    return lz_to(dequantized(c, q, spread_over_blocks(c, scales, blocked, block, length), zero_points),
                 input_value(c, 2)->dtype);
}

/* NULL unless Lazuli can unpack it. */
static const gguf_type *packed_format(onnx_call *c) {
    const attribute *format = attribute_named(c, "format");
    char name[16] = {0};
    if (!format || strncmp(format->text, "gguf:", 5) != 0) return NULL;
    for (size_t i = 0; i < sizeof name - 1 && format->text[5 + i]; i++)
        name[i] = (char)toupper((unsigned char)format->text[5 + i]);
    const gguf_type *type = gguf_type_named(name);
    return type && type->unpack ? type : NULL;
}

static const char *format_lacks(onnx_call *c) {
    return packed_format(c) ? NULL : attribute_named(c, "format") ? attribute_named(c, "format")->text : "no format";
}

static lz_tensor dequantize_packed(onnx_call *c) {
    const gguf_type *type = packed_format(c);
    lz_tensor values = lz_dequantize_blocks(lz_unflatten(input(c, 0), 0, LZ_INTS(-1, type->bytes)), type->name);
    lz_dtype dtype = type_attribute(c, "output_dtype", element_type_numbered(ONNX_FLOAT))->dtype;
    return lz_to(lz_reshape(values, ints_input(c, c->node->input_count, "shape")), dtype);
}

/* ---- Pack and Unpack: groups of digits become numbers of so many bits, which follow each other without a gap ---- */

typedef struct digit_groups {
    int64_t radix, size, bits;
    lz_tensor place_values;
} digit_groups;

static digit_groups groups_of(onnx_call *c) {
    bool has_radix = attribute_named(c, "radix");
    digit_groups g = {has_radix ? count_attribute(c, "radix", 0) : 1 << smaller(count_attribute(c, "bits", 0), 9),
                      count_attribute(c, "group_size", 1)};
    EXPECT(c, g.radix >= 2 && g.radix <= 256, "its codes must fit a byte");
    int64_t place_values[64], range = 1;
    for (int i = 0; i < g.size; i++) {
        place_values[i] = range;
        EXPECT(c, !__builtin_mul_overflow(range, g.radix, &range), "a group must fit 63 bits");
    }
    g.bits = 64 - __builtin_clzll((uint64_t)range - 1);
    g.place_values = lz_from_data(c->context, place_values, LZ_INTS(g.size), LZ_INT64);
    return g;
}

static lz_tensor runs_to_hold(onnx_call *c, lz_tensor count, int64_t run) {
    return lz_floor_divide(lz_add(count, int_number(c, run - 1)), int_number(c, run));
}

/* Each run of the last dimension, with zeros after the last, as one number with these place values. */
static lz_tensor numbers_of_runs(onnx_call *c, lz_tensor digits, lz_tensor place_values) {
    int64_t run = fixed_size(c, place_values, 0);
    lz_tensor length = lz_size_of(digits, -1), runs = runs_to_hold(c, length, run);
    digits = lz_pad(digits, LZ_INTS(0, lz_as_size(lz_sub(lz_mul(runs, int_number(c, run)), length))), LZ_PAD_CONSTANT,
                    LZ_NONE);
    return lz_sum(lz_mul(lz_unflatten(digits, -1, LZ_INTS(lz_as_size(runs), run)), place_values), LZ_INTS(-1), false);
}

static lz_tensor digits_of(onnx_call *c, lz_tensor numbers, lz_tensor place_values, int64_t radix) {
    lz_tensor shifted = lz_trunc_divide(lz_unsqueeze(lz_to(numbers, LZ_INT64), -1), place_values);
    return lz_flatten(lz_fmod(shifted, int_number(c, radix)), -2, -1);
}

static lz_tensor powers_of_two(onnx_call *c, int64_t count) {
    return lz_bitwise_left_shift(int_number(c, 1), multiples_of(c, 1, count, LZ_INT64));
}

static lz_tensor pack(onnx_call *c) {
    digit_groups g = groups_of(c);
    int64_t axis = int_attribute(c, "axis", -1);
    const element_type *word = type_attribute(c, "output_type", element_type_numbered(ONNX_UINT8));
    lz_tensor numbers = numbers_of_runs(c, lz_transpose(input(c, 0), axis, -1), g.place_values);
    lz_tensor words =
        numbers_of_runs(c, digits_of(c, numbers, powers_of_two(c, g.bits), 2), powers_of_two(c, word->bits));
    return lz_to(lz_transpose(words, axis, -1), word->dtype);
}

static lz_tensor unpack(onnx_call *c) {
    digit_groups g = groups_of(c);
    int64_t axis = int_attribute(c, "axis", -1);
    lz_tensor words = lz_transpose(input(c, 0), axis, -1);
    lz_tensor bits = digits_of(c, words, powers_of_two(c, 8 * dtype_bytes(dtype_of(c, words))), 2);
    lz_tensor codes = digits_of(c, numbers_of_runs(c, bits, powers_of_two(c, g.bits)), g.place_values, g.radix);
    return lz_to(lz_transpose(lz_narrow(codes, -1, 0, size_input(c, 1, 0)), axis, -1), LZ_UINT8);
}

const onnx_operator packed_operators[] = {
    {"DequantizePacked", dequantize_packed, .lacks = format_lacks},
    {"Pack", pack},
    {"Unpack", unpack},
    {MICROSOFT("MatMulNBits"), mat_mul_n_bits, .is_widened = true, .preparation = &block_preparation,
     .prepared_inputs = 1 << 1 | 1 << 2 | 1 << 3, .lacks = mat_mul_n_bits_lacks},
    {MICROSOFT("GatherBlockQuantized"), gather_block_quantized, .lacks = bits_lack},
    {0},
};
