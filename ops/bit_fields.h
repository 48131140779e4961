/* Packing narrow integers side by side. */
#ifndef OPS_BIT_FIELDS_H
#define OPS_BIT_FIELDS_H

#include "lazuli.h"

/* Integers made of the `count` fields of `width` bits along the last dimension, lowest first. */
static inline lz_tensor joined_fields(lz_tensor fields, int width, int count) {
    lz_tensor joined = lz_select(fields, -1, 0);
    for (int i = 1; i < count; i++) {
        lz_tensor shift = lz_int(fields.context, (int64_t)i * width);
        joined = lz_bitwise_or(joined, lz_bitwise_left_shift(lz_select(fields, -1, i), shift));
    }
    return joined;
}

#endif
