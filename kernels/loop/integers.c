/* The integer ops that depend on a dtype's sign. A nest's instructions are signed. That serves uint8 and uint16,
 * which leave the top bit of their lane clear, but uint32 and uint64 are held as their bits. */
#include "kernels/loop/terms.h"

static bool fills_unsigned_lane(lz_dtype dtype) {
    return dtype == LZ_UINT32 || dtype == LZ_UINT64;
}

static term has_top_bit(term x) {
    return with_integer(NEST_LT, x, 0);
}

term in_signed_order(term x, lz_dtype dtype) {
    return fills_unsigned_lane(dtype) ? with_integer(NEST_XOR, x, sign_mask(x)) : x;
}

/* Both halves and the product are exact, so only the sum rounds. */
static term uint32_as_float(term x, lane_type type) {
    term high = convert(with_integer(NEST_SHIFT_RIGHT_UNSIGNED, x, 16), type);
    return plus(with_float(NEST_MUL, high, 0x1p16), convert(with_integer(NEST_AND, x, 0xffff), type));
}

/* A large value is halved first. Its lowest bit is kept, since that can break a tie. */
static term uint64_as_float(term x, lane_type type) {
    term half = either(with_integer(NEST_SHIFT_RIGHT_UNSIGNED, x, 1), with_integer(NEST_AND, x, 1));
    term rounded = convert(choose(has_top_bit(x), half, x), type);
    return choose(has_top_bit(x), plus(rounded, rounded), rounded);
}

term value_in_lane(term x, lz_dtype dtype, lane_type type) {
    if (!fills_unsigned_lane(dtype)) return convert(x, type);
    if (is_float_lane(type)) return dtype == LZ_UINT32 ? uint32_as_float(x, type) : uint64_as_float(x, type);
    return dtype == LZ_UINT32 ? with_integer(NEST_AND, convert(x, type), UINT32_MAX) : convert(x, type);
}

static term signed_truncation(term x, lz_dtype dtype) {
    /* A float32 beyond int32 is a multiple of 256, so a byte needs no detour through int64. */
    bool stays_narrow = type_of(x) == LANE_F32 && dtype_bytes(dtype) == 1;
    double limit = stays_narrow ? 0x1p31 : 0x1p63;
    term in_range = choose(with_float(NEST_LT, magnitude(x), limit), x, float_like(x, -limit));
    return convert(in_range, stays_narrow ? LANE_I32 : LANE_I64);
}

term truncated(term x, lz_dtype dtype) {
    if (dtype != LZ_UINT64) return signed_truncation(x, dtype);
    term is_large = is_at_most(float_like(x, 0x1p63), x);
    term low = signed_truncation(choose(is_large, with_float(NEST_SUB, x, 0x1p63), x), dtype);
    return choose(is_large, with_integer(NEST_XOR, low, INT64_MIN), low);
}

/* The hardware traps on a zero divisor, and on the least integer over -1. */
static term signed_quotient(term x, term y) {
    term by_zero = with_integer(NEST_EQ, y, 0), by_minus_one = with_integer(NEST_EQ, y, -1);
    term safe = either(by_zero, by_minus_one);
    return choose(safe, times(x, y), over(x, choose(safe, integer_like(y, 1), y)));
}

/* Half of an unsigned dividend is not negative, and twice its quotient is at most one too small. */
term integer_quotient(term x, term y, lz_dtype dtype) {
    if (!fills_unsigned_lane(dtype)) return signed_quotient(x, y);
    term half = signed_quotient(with_integer(NEST_SHIFT_RIGHT_UNSIGNED, x, 1), y);
    term near = choose(has_top_bit(y), zero_like(x), plus(half, half)), rest = minus(x, times(near, y));
    term is_short = is_at_most(in_signed_order(y, dtype), in_signed_order(rest, dtype));
    return plus(near, convert(both(is_short, with_integer(NEST_NE, y, 0)), type_of(x)));
}

term integer_power(term base, term exponent, lz_dtype dtype) {
    term one = integer_like(base, 1), result = one, square = base;
    for (uint64_t bit = 1; bit & greatest_integer(dtype); bit <<= 1) {
        term is_set = with_integer(NEST_NE, with_integer(NEST_AND, exponent, (int64_t)bit), 0);
        result = choose(is_set, times(result, square), result);
        square = times(square, square);
    }
    if (is_unsigned(dtype)) return result;
    /* Only 1 and -1 have integer reciprocals, and their powers go by the exponent's parity. */
    term vanishes = both(has_top_bit(exponent), is_unequal(magnitude(base), one));
    return choose(vanishes, zero_like(base), result);
}

term shifted(ir_op op, term x, term count, lz_dtype dtype) {
    term low = with_integer(NEST_AND, count, 8 * dtype_bytes(dtype) - 1), fits = is_equal(low, count);
    if (op == OP_SHIFT_LEFT) return choose(fits, binary(NEST_SHIFT_LEFT, x, low), zero_like(x));
    if (fills_unsigned_lane(dtype)) return choose(fits, binary(NEST_SHIFT_RIGHT_UNSIGNED, x, low), zero_like(x));
    return binary(NEST_SHIFT_RIGHT, x, choose(fits, low, integer_like(x, dtype == LZ_INT64 ? 63 : 31)));
}
