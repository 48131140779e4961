/* The one layout of a quantized weight, whatever format it came in.
 *
 * Sixteen of the weight's rows, which are columns of a product, lie side by side as a panel. Its depth is cut into
 * blocks of 32, and a block into eight quads. A quad is four adjacent integers of one row, in the four bytes of a word.
 * So one instruction multiplies a quad of the activations by a quad of each row, and nothing is summed across lanes.
 *
 *   words            int32 [panels, blocks, bits, 16]
 *   scales, offsets  float32, float16 or bfloat16 [panels, groups, 16]; the offsets may be absent
 *
 * Word j < 4 of a block has the low four bits of quads 2j and 2j + 1 in each byte's low and high half. The further
 * words have the remaining `bits - 4` bits of each quad in the same way, lowest first. What is stored is unsigned. If
 * the weight is signed, it is the integer plus 2^(bits - 1). A group is half a block, or a whole number of blocks.
 *
 * A product quantizes each block of a row of activations to integers in [-127, 127], by its greatest magnitude. */
#ifndef SUPPORT_PACKED_FORMAT_H
#define SUPPORT_PACKED_FORMAT_H

#include "support/dtype.h"

enum {
    PACKED_PANEL = 16,
    PACKED_BLOCK = 32,
    PACKED_QUAD = 4,
    PACKED_QUADS = PACKED_BLOCK / PACKED_QUAD,
    PACKED_LOW_BITS = 4,
    GREATEST_ACTIVATION = 127,
};

typedef struct packed_format {
    int64_t panels, blocks, groups;
    int bits; /* 4, 5, 6 or 8 */
    lz_dtype scale_dtype;
    bool is_signed, has_offsets;
} packed_format;

static inline bool is_packed_width(int64_t bits) {
    return bits == 4 || bits == 5 || bits == 6 || bits == 8;
}

static inline bool formats_are_equal(const packed_format *a, const packed_format *b) {
    bool have_same_sizes = a->panels == b->panels && a->blocks == b->blocks && a->groups == b->groups;
    return have_same_sizes && a->bits == b->bits && a->scale_dtype == b->scale_dtype && a->is_signed == b->is_signed &&
           a->has_offsets == b->has_offsets;
}

static inline bool has_half_block_groups(const packed_format *f) {
    return f->groups > f->blocks;
}

#endif
