#include "files/float8.h"

#include <math.h>

#include "kernels/loop/float_bits.h"
#include "support/failure.h"

typedef enum special_codes {
    IEEE_SPECIALS,        /* the greatest exponent holds the infinities and NaNs */
    NAN_AT_ALL_ONES,      /* no infinity */
    NAN_AT_NEGATIVE_ZERO, /* no infinity */
    POWERS_OF_TWO,        /* no sign and no zero, and NaN at all ones */
} special_codes;

struct float8_format {
    const char *name;
    int fraction_bits, bias;
    special_codes specials;
};

static const float8_format formats[] = {
    {"F8_E4M3", 3, 7, NAN_AT_ALL_ONES},          {"F8_E5M2", 2, 15, IEEE_SPECIALS},
    {"F8_E4M3FNUZ", 3, 8, NAN_AT_NEGATIVE_ZERO}, {"F8_E5M2FNUZ", 2, 16, NAN_AT_NEGATIVE_ZERO},
    {"F8_E8M0", 0, 127, POWERS_OF_TWO},
};

const float8_format *float8_named(const char *name) {
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (!strcmp(name, formats[i].name)) return &formats[i];
    return NULL;
}

static float magnitude_of(const float8_format *format, int code) {
    int bits = format->fraction_bits, one = 1 << bits, exponent = code >> bits, fraction = code % one;
    if (format->specials == NAN_AT_ALL_ONES && code == 0x7f) return NAN;
    if (format->specials == IEEE_SPECIALS && exponent == 0x7f >> bits) return fraction ? NAN : INFINITY;
    return ldexpf((float)(exponent ? one + fraction : 2 * fraction), exponent - format->bias - bits);
}

static uint16_t as_bfloat16(const float8_format *format, int code) {
    /* These have bfloat16's own exponent, and the least is its largest subnormal power of two. */
    if (format->specials == POWERS_OF_TWO) return code == 0xff ? bf16_of_f32(NAN) : (uint16_t)(code ? code << 7 : 0x40);
    if (format->specials == NAN_AT_NEGATIVE_ZERO && code == 0x80) return bf16_of_f32(NAN);
    return (uint16_t)(bf16_of_f32(magnitude_of(format, code & 0x7f)) | (code & 0x80) << 8);
}

void widen_float8(const float8_format *format, void *data, size_t count) {
    uint16_t table[UINT8_MAX + 1], *wide = data;
    for (int code = 0; code <= UINT8_MAX; code++) table[code] = as_bfloat16(format, code);
    for (size_t i = count; i--;) wide[i] = table[((const uint8_t *)data)[i]];
}
