/* From floats to the bytes of GGUF's blocks of 32, in ordinary ops. The functions take float32 [..., blocks, 32].
 *
 * Each step rounds as llama.cpp's reference does, so the bytes are the same. */
#include <string.h>

#include "files/gguf_types.h"
#include "ops/arguments.h"
#include "ops/bit_fields.h"

enum { BLOCK = 32, HALF_BLOCK = BLOCK / 2 };

static lz_tensor with_number(lz_tensor (*op)(lz_tensor, lz_tensor), lz_tensor t, int value) {
    return op(t, lz_int(t.context, value));
}

static lz_tensor bytes_of(lz_tensor t, lz_dtype dtype) {
    return lz_view_dtype(lz_clone(lz_to(t, dtype), LZ_CONTIGUOUS_FORMAT), LZ_UINT8);
}

/* `values` in units of `scale`, and `fallback` where that is not finite. Choosing also keeps the product from fusing
 * with a later sum, which would round once where the reference rounds twice. */
static lz_tensor in_steps(lz_tensor values, lz_tensor scale, int fallback) {
    lz_context *ctx = values.context;
    lz_tensor inverse = lz_masked_fill(lz_reciprocal(scale), with_number(lz_eq, scale, 0), lz_int(ctx, 0));
    lz_tensor steps = lz_mul(values, inverse);
    return lz_where(lz_isfinite(steps), steps, lz_int(ctx, fallback));
}

/* The nearest of the unsigned integers of `bits` bits, of which `zero` stands for 0. */
static lz_tensor levels(lz_tensor values, lz_tensor scale, int bits, int zero) {
    lz_tensor raised = lz_add_scalar(in_steps(values, scale, -zero), zero + 0.5);
    return lz_to(lz_clamp(raised, LZ_NONE, lz_int(values.context, (1 << bits) - 1)), LZ_UINT8);
}

/* The header, then any fifth bits, then nibbles that pair each element with the one half a block later. */
static lz_tensor block_of(lz_tensor header, lz_tensor integers, int bits) {
    lz_tensor parts[3] = {header};
    int count = 1;
    if (bits > 4) {
        lz_tensor fifth = with_number(lz_bitwise_right_shift, integers, 4);
        parts[count++] = joined_fields(lz_unflatten(fifth, -1, LZ_INTS(BLOCK / 8, 8)), 1, 8);
    }
    lz_tensor nibbles = lz_unflatten(with_number(lz_bitwise_and, integers, 0xF), -1, LZ_INTS(2, HALF_BLOCK));
    parts[count++] = joined_fields(lz_transpose(nibbles, -1, -2), 4, 2);
    return lz_cat(parts, count, -1);
}

/* The element of greatest magnitude becomes the most negative integer, which has no positive twin. */
static lz_tensor pack_centred(lz_tensor blocks, int bits) {
    int zero = 1 << (bits - 1);
    lz_tensor extreme = lz_gather(blocks, -1, lz_argmax(lz_abs(blocks), -1, true));
    lz_tensor scale = with_number(lz_div, extreme, -zero);
    return block_of(bytes_of(scale, LZ_FLOAT16), levels(blocks, scale, bits, zero), bits);
}

static lz_tensor pack_with_offset(lz_tensor blocks, int bits) {
    lz_tensor least = lz_amin(blocks, LZ_INTS(-1), true), greatest = lz_amax(blocks, LZ_INTS(-1), true);
    lz_tensor scale = with_number(lz_div, lz_sub(greatest, least), (1 << bits) - 1);
    lz_tensor header = bytes_of(lz_cat((lz_tensor[]){scale, least}, 2, -1), LZ_FLOAT16);
    return block_of(header, levels(lz_sub(blocks, least), scale, bits, 0), bits);
}

static lz_tensor pack_signed(lz_tensor blocks, int bits) {
    lz_tensor scale = with_number(lz_div, lz_amax(lz_abs(blocks), LZ_INTS(-1), true), (1 << (bits - 1)) - 1);
    lz_tensor steps = in_steps(blocks, scale, 0), whole = lz_trunc(steps);
    lz_tensor away_from_ties = lz_add(whole, lz_trunc(lz_mul_scalar(lz_sub(steps, whole), 2)));
    return lz_cat((lz_tensor[]){bytes_of(scale, LZ_FLOAT16), bytes_of(away_from_ties, LZ_INT8)}, 2, -1);
}

typedef struct packer {
    const char *type;
    lz_tensor (*pack)(lz_tensor blocks, int bits);
    int bits;
} packer;

static const packer packers[] = {
    {"Q8_0", pack_signed, 8},  {"Q4_0", pack_centred, 4},     {"Q4_1", pack_with_offset, 4},
    {"Q5_0", pack_centred, 5}, {"Q5_1", pack_with_offset, 5},
};

static const packer *packer_of(const gguf_type *type) {
    for (int i = 0; type && i < COUNT_OF(packers); i++)
        if (!strcmp(packers[i].type, type->name)) return &packers[i];
    return NULL;
}

static bool check_quantizable(lz_tensor values, const gguf_type *type, const char *type_name) {
    const tensor *t = op_argument(values);
    if (!t) return false;
    builder *b = builder_of(t);
    if (!type) return BAD_ARGUMENT(b, "GGUF has no type '%.40s'", type_name ? type_name : "");
    if (type->elements > 1 && !packer_of(type)) {
        fail(b->failure, LZ_ERROR_UNSUPPORTED, "Lazuli cannot make %s; it makes Q8_0, Q4_0, Q4_1, Q5_0 and Q5_1",
             type->name);
        return false;
    }
    if (!t->view.rank || lz_size(values, -1) < 0 || lz_size(values, -1) % type->elements)
        return BAD_ARGUMENT(b, "%s needs rows of whole blocks of %d elements, not %s", type->name, type->elements,
                            TENSOR_SHAPE_TEXT(t));
    return t->dtype == type->dtype || check_kinds(b, t->dtype, ON_FLOAT);
}

lz_tensor lz_quantize_blocks(lz_tensor t, const char *type_name) {
    static const char name[] = "quantize_blocks";
    const gguf_type *type = gguf_type_named(type_name);
    if (!check_quantizable(t, type, type_name)) return op_failed(t.context, name);
    composite c = composite_begin(t.context, name);
    const packer *p = packer_of(type);
    if (!p) return composite_end(c, bytes_of(t, type->dtype));
    lz_tensor blocks = lz_unflatten(lz_to(t, LZ_FLOAT32), -1, LZ_INTS(lz_size(t, -1) / BLOCK, BLOCK));
    return composite_end(c, lz_flatten(p->pack(blocks, p->bits), -2, -1));
}
