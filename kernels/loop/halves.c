/* The 16-bit floats, between their bits and the float32 of the same value. A NaN keeps its payload. */
#include "kernels/loop/float_bits.h"
#include "kernels/loop/terms.h"

enum { F16_SIGN = 0x8000, F16_INFINITY = 0x7c00, F16_LEAST_NORMAL = 0x400, F16_DROPPED_BITS = 13 };

term half_of_bits(term bits, lz_dtype dtype) {
    if (dtype == LZ_BFLOAT16) return bitcast(with_integer(NEST_SHIFT_LEFT, bits, 16));
    term size = with_integer(NEST_AND, bits, F16_SIGN - 1);
    term rebias = choose(with_integer(NEST_LT, size, F16_INFINITY), integer_like(bits, F16_REBIAS),
                         integer_like(bits, 2 * (int64_t)F16_REBIAS));
    term normal = plus(with_integer(NEST_SHIFT_LEFT, size, F16_DROPPED_BITS), rebias);
    term subnormal = bitcast(with_float(NEST_MUL, convert(size, LANE_F32), 0x1p-24));
    term sign = with_integer(NEST_SHIFT_LEFT, with_integer(NEST_AND, bits, F16_SIGN), 16);
    return bitcast(either(choose(with_integer(NEST_LT, size, F16_LEAST_NORMAL), subnormal, normal), sign));
}

term bits_of_half(term x, lz_dtype dtype) {
    term high = with_integer(NEST_SHIFT_RIGHT_UNSIGNED, bitcast(x), 16);
    if (dtype == LZ_BFLOAT16) return high;
    term size = magnitude(x), is_subnormal = with_float(NEST_LT, size, 0x1p-14);
    term rebias = choose(with_float(NEST_LT, size, 0x1p16), integer_like(high, F16_REBIAS),
                         integer_like(high, 2 * (int64_t)F16_REBIAS));
    term normal = with_integer(NEST_SHIFT_RIGHT_UNSIGNED, minus(bitcast(size), rebias), F16_DROPPED_BITS);
    /* Floats next to one half are spaced as float16's subnormals are. */
    term subnormal = with_integer(NEST_SUB, bitcast(with_float(NEST_ADD, size, 0.5)), bits_of_f32(0.5f));
    return either(choose(is_subnormal, subnormal, normal), with_integer(NEST_AND, high, F16_SIGN));
}
