#include "kernels/loop/spelling.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

const char *spell(arena *a, const char *format, ...) {
    char brief[256];
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(brief, sizeof brief, format, arguments) + 1;
    va_end(arguments);
    if (bytes <= sizeof brief) return arena_copy(a, brief, bytes);
    char *whole = arena_allocate(a, bytes);
    va_start(arguments, format);
    (void)vsnprintf(whole, bytes, format, arguments);
    va_end(arguments);
    return whole;
}

const char *spell_type(lane_type type) {
    static const char *const names[] = {"bool", "i32", "i64", "f32", "f64"};
    return names[type];
}

const char *spell_math_function(math_function function) {
    static const char *const names[] = {
#define X(NAME, name, arity) #name,
        MATH_FUNCTIONS(X)
#undef X
    };
    return names[function];
}

static const char *spell_real(arena *a, lane_type type, uint64_t bits) {
    bool is_single = type == LANE_F32;
    int fraction_bits = is_single ? 23 : 52, bias = is_single ? 127 : 1023;
    if (is_single) bits &= UINT32_MAX;
    int exponent = (int)(bits >> fraction_bits) & (2 * bias + 1);
    if (exponent == 2 * bias + 1) return spell(a, "bits_to_%s(0x%" PRIx64 "U)", spell_type(type), bits);

    uint64_t fraction = (bits & ((UINT64_C(1) << fraction_bits) - 1)) << is_single;
    int digits = is_single ? 6 : 13, power = exponent ? exponent - bias : fraction ? 1 - bias : 0;
    for (; digits > 1 && fraction % 16 == 0; digits--) fraction /= 16;
    return spell(a, "%s0x%d.%0*" PRIx64 "p%d%s", bits >> (is_single ? 31 : 63) ? "-" : "", exponent != 0, digits,
                 fraction, power, is_single ? "f" : "");
}

const char *spell_constant(arena *a, lane_type type, int64_t bits) {
    if (type == LANE_F32 || type == LANE_F64) return spell_real(a, type, (uint64_t)bits);
    if (type == LANE_BOOL) return bits ? "1" : "0";
    if (type == LANE_I32) bits = (int32_t)bits;
    return bits == INT64_MIN ? "(i64)0x8000000000000000U" : spell(a, "%" PRId64, bits);
}

int64_t starting_bits(nest_op op, lane_type type) {
    static const struct {
        uint64_t one, lowest, highest;
    } limits[] = {
        [LANE_I32] = {1, 0x80000000, INT32_MAX},
        [LANE_I64] = {1, 0x8000000000000000, INT64_MAX},
        [LANE_F32] = {0x3f800000, 0xff800000, 0x7f800000},
        [LANE_F64] = {0x3ff0000000000000, 0xfff0000000000000, 0x7ff0000000000000},
    };
    switch (op) {
    case NEST_PRODUCT: return (int64_t)limits[type].one;
    case NEST_GREATEST: return (int64_t)limits[type].lowest;
    case NEST_LEAST: return (int64_t)limits[type].highest;
    default: return 0;
    }
}

const char *spell_int(arena *a, nest_int value) {
    return is_fixed(value) ? spell(a, "%" PRId64, value.value) : spell(a, "p%d", value.parameter);
}

const char *spell_operator(nest_op op) {
    static const char *const operators[NEST_SCAN + 1] = {
        [NEST_ADD] = "+", [NEST_SUB] = "-", [NEST_MUL] = "*",         [NEST_DIV] = "/",          [NEST_AND] = "&",
        [NEST_OR] = "|",  [NEST_XOR] = "^", [NEST_SHIFT_LEFT] = "<<", [NEST_SHIFT_RIGHT] = ">>", [NEST_EQ] = "==",
        [NEST_NE] = "!=", [NEST_LT] = "<",  [NEST_LE] = "<=",
    };
    return operators[op];
}

const char *spell_op(nest_op op) {
    static const char *const names[NEST_SCAN + 1] = {
        [NEST_FMA] = "fma",
        [NEST_SQRT] = "sqrt",
        [NEST_FLOOR] = "floor",
        [NEST_CEIL] = "ceil",
        [NEST_ROUND] = "rint",
        [NEST_TRUNC] = "trunc",
        [NEST_ROUND_F16] = "to_half",
        [NEST_MAX] = "max",
        [NEST_MIN] = "min",
        [NEST_EQ] = "eq",
        [NEST_NE] = "ne",
        [NEST_LT] = "lt",
        [NEST_LE] = "le",
        [NEST_LEAST] = "least",
        [NEST_GREATEST] = "greatest",
    };
    return names[op];
}

const char *spell_scalar(arena *a, nest_op op, lane_type type, lane_type from, const char *const *operands) {
    const char *name = spell_type(type), *x = operands[0], *y = operands[1], *z = operands[2];
    bool is_float = type == LANE_F32 || type == LANE_F64;
    if (spell_operator(op)) return spell(a, "%s %s %s", x, spell_operator(op), y);
    switch (op) {
    case NEST_CONVERT: return spell(a, "(%s)%s", name, x);
    case NEST_BITCAST:
        return is_float ? spell(a, "bits_to_%s(%s)", name, x) : spell(a, "%s_bits(%s)", spell_type(from), x);
    case NEST_FMA: return is_float ? spell(a, "fma_%s(%s, %s, %s)", name, x, y, z) : spell(a, "%s * %s + %s", x, y, z);
    case NEST_MAX: return spell(a, "%s > %s ? %s : %s", x, y, x, y);
    case NEST_MIN: return spell(a, "%s < %s ? %s : %s", x, y, x, y);
    case NEST_GREATEST: return spell(a, "%s > %s || %s != %s ? %s : %s", y, x, y, y, y, x);
    case NEST_LEAST: return spell(a, "%s < %s || %s != %s ? %s : %s", y, x, y, y, y, x);
    case NEST_SHIFT_RIGHT_UNSIGNED: return spell(a, "(%s)((u%s)%s >> %s)", name, name + 1, x, y);
    case NEST_SELECT: return spell(a, "%s ? %s : %s", x, y, z);
    default: return spell(a, "%s_%s(%s)", spell_op(op), name, x);
    }
}
