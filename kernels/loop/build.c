/* Elements of every dtype, and the pointwise ops and reductions on them.
 *
 * A narrow element is always held exactly: an integer extended to 32 bits, and a 16-bit float as the
 * float32 of the same value. So an op computes in the wide type and then narrows its result. */
#include <math.h>

#include "kernels/loop/terms.h"

static lane_type lane_of(lz_dtype dtype) {
    switch (kind_of(dtype)) {
    case KIND_BOOL: return LANE_BOOL;
    case KIND_INTEGER: return dtype_bytes(dtype) == 8 ? LANE_I64 : LANE_I32;
    default: return real_dtype(dtype) == LZ_FLOAT64 ? LANE_F64 : LANE_F32;
    }
}

static bool is_complex(lz_dtype dtype) {
    return kind_of(dtype) == KIND_COMPLEX;
}

static term real_of(nest_builder *b, element x) {
    return (term){b, x.real};
}

static term imag_of(nest_builder *b, element x) {
    return (term){b, x.imag};
}

static element real_element(lz_dtype dtype, term x) {
    return (element){dtype, x.at, {NO_INSTRUCTION}};
}

static element complex_element(lz_dtype dtype, term real, term imag) {
    return (element){dtype, real.at, {imag.at}};
}

static bool has_bits(element x) {
    return is_half(x.dtype) && x.bits != NO_INSTRUCTION;
}

static term bits_of(nest_builder *b, element x) {
    return has_bits(x) ? (term){b, x.bits} : bits_of_half(real_of(b, x), x.dtype);
}

static term rounded_to_bf16(term x) {
    term bits = bitcast(x);
    term odd = with_integer(NEST_AND, with_integer(NEST_SHIFT_RIGHT_UNSIGNED, bits, 16), 1);
    term rounded = with_integer(NEST_AND, plus(with_integer(NEST_ADD, bits, 0x7fff), odd), ~0xffff);
    return choose(is_unequal(x, x), float_like(x, NAN), bitcast(rounded));
}

static term sign_extended(term x, int width) {
    return with_integer(NEST_SHIFT_RIGHT, with_integer(NEST_SHIFT_LEFT, x, 32 - width), 32 - width);
}

static element narrowed(lz_dtype dtype, term x) {
    term result;
    switch (dtype) {
    case LZ_UINT8: result = with_integer(NEST_AND, x, 0xff); break;
    case LZ_UINT16: result = with_integer(NEST_AND, x, 0xffff); break;
    case LZ_INT8: result = sign_extended(x, 8); break;
    case LZ_INT16: result = sign_extended(x, 16); break;
    case LZ_FLOAT16: result = unary(NEST_ROUND_F16, x); break;
    case LZ_BFLOAT16: result = rounded_to_bf16(x); break;
    default: return real_element(dtype, x);
    }
    note_narrowing(result, x, dtype);
    return real_element(dtype, result);
}

/* ---- Leaves and memory ---- */

/* The access to the real (0) or imaginary (1) part, or to the whole of a real element. */
static int64_t part_access(nest_builder *b, const nest_access *access, int part) {
    if (!is_complex(access->dtype)) return access_number(b, access);
    nest_access parts = *access;
    parts.dtype = real_dtype(access->dtype);
    parts.offset = 2 * access->offset + part;
    for (int loop = 0; loop < NEST_MAX_LOOPS; loop++)
        if (is_fixed(parts.strides[loop])) parts.strides[loop].value *= 2;
    return access_number(b, &parts);
}

static term access_part(nest_builder *b, nest_op op, const nest_access *access, int part, element offset, term value) {
    term at = real_of(b, offset);
    if (at.at != NO_INSTRUCTION && is_complex(access->dtype)) at = plus(at, at);
    return make_term(b, op, lane_of(access->dtype), part_access(b, access, part), at, value, NO_TERM);
}

static term access_bits(nest_builder *b, nest_op op, const nest_access *access, element offset, term value) {
    nest_access as_bits = *access;
    as_bits.dtype = LZ_UINT16;
    return access_part(b, op, &as_bits, 0, offset, value);
}

element nest_load(nest_builder *b, const nest_access *access, element offset) {
    element x = real_element(access->dtype, access_part(b, NEST_LOAD, access, 0, offset, NO_TERM));
    if (is_complex(x.dtype)) x.imag = access_part(b, NEST_LOAD, access, 1, offset, NO_TERM).at;
    if (is_half(x.dtype)) x.bits = access_bits(b, NEST_LOAD, access, offset, NO_TERM).at;
    return x;
}

void nest_store(nest_builder *b, const nest_access *access, element offset, element value) {
    if (has_bits(value) && value.dtype == access->dtype) {
        access_bits(b, NEST_STORE, access, offset, bits_of(b, value));
        return;
    }
    access_part(b, NEST_STORE, access, 0, offset, before_narrowing(real_of(b, value), access->dtype));
    if (is_complex(access->dtype)) access_part(b, NEST_STORE, access, 1, offset, imag_of(b, value));
}

element nest_constant(nest_builder *b, lz_dtype dtype, number value) {
    lane_type type = lane_of(dtype);
    switch (kind_of(dtype)) {
    case KIND_BOOL: return real_element(dtype, integer_term(b, type, value.integer != 0));
    case KIND_INTEGER: return narrowed(dtype, integer_term(b, type, value.integer));
    case KIND_FLOAT: return narrowed(dtype, float_term(b, type, value.real));
    default: return complex_element(dtype, float_term(b, type, value.real), float_term(b, type, value.imag));
    }
}

element nest_integer(nest_builder *b, nest_int value) {
    if (is_fixed(value)) return real_element(LZ_INT64, integer_term(b, LANE_I64, value.value));
    return real_element(LZ_INT64, make_term(b, NEST_PARAMETER, LANE_I64, value.parameter, NO_TERM, NO_TERM, NO_TERM));
}

element nest_index(nest_builder *b, lz_dtype dtype, int loop) {
    return narrowed(dtype, make_term(b, NEST_INDEX, lane_of(dtype), loop, NO_TERM, NO_TERM, NO_TERM));
}

/* ---- Casts ---- */

static term is_nonzero(term x) {
    return type_of(x) == LANE_BOOL ? x : is_unequal(x, zero_like(x));
}

/* Whether every value of `from` is one of `to`, by a test that need not find all such pairs. */
static bool is_exact_cast(lz_dtype from, lz_dtype to) {
    if (kind_of(from) > KIND_INTEGER) return false;
    return kind_of(to) == KIND_INTEGER ? range_contains(to, from) : dtype_bytes(from) == 1;
}

static element cast(nest_builder *b, element from, lz_dtype dtype) {
    if (from.dtype == dtype) return from;
    term x = real_of(b, from);
    lane_type type = lane_of(dtype);
    if (dtype == LZ_BOOL)
        return real_element(dtype, is_complex(from.dtype) ? either(is_nonzero(x), is_nonzero(imag_of(b, from)))
                                                          : is_nonzero(x));
    if (is_complex(dtype))
        return complex_element(dtype, value_in_lane(x, from.dtype, type),
                               is_complex(from.dtype) ? convert(imag_of(b, from), type) : float_term(b, type, 0));
    if (is_float_lane(type_of(x)) && !is_float_lane(type)) x = truncated(x, dtype);
    x = value_in_lane(x, from.dtype, type);
    return is_exact_cast(from.dtype, dtype) ? real_element(dtype, x) : narrowed(dtype, x);
}

static element reinterpreted(nest_builder *b, element x, lz_dtype dtype) {
    if (is_half(x.dtype)) return real_element(dtype, bits_of(b, x));
    if (is_half(dtype)) return (element){dtype, half_of_bits(real_of(b, x), dtype).at, .bits = x.real};
    return real_element(dtype, bitcast(real_of(b, x)));
}

/* ---- Pointwise ops ---- */

static element apply_to_bools(ir_op op, term x, term y) {
    switch (op) {
    case OP_NOT: return real_element(LZ_BOOL, inverted(x));
    case OP_ADD:
    case OP_MAX:
    case OP_OR: return real_element(LZ_BOOL, either(x, y));
    case OP_XOR:
    case OP_NE: return real_element(LZ_BOOL, exclusive(x, y));
    case OP_EQ: return real_element(LZ_BOOL, inverted(exclusive(x, y)));
    case OP_LT: return real_element(LZ_BOOL, both(inverted(x), y));
    case OP_LE: return real_element(LZ_BOOL, either(inverted(x), y));
    default: return real_element(LZ_BOOL, both(x, y));
    }
}

static term folded_down(term x, int shift) {
    return exclusive(x, with_integer(NEST_SHIFT_RIGHT_UNSIGNED, x, shift));
}

/* SplitMix64's finalizer, with a key entering between its rounds. */
static term mixed(term x, term key) {
    x = with_integer(NEST_MUL, folded_down(x, 30), (int64_t)UINT64_C(0xbf58476d1ce4e5b9));
    x = with_integer(NEST_MUL, exclusive(folded_down(x, 27), key), (int64_t)UINT64_C(0x94d049bb133111eb));
    return folded_down(x, 31);
}

/* The seed picks where in the sequence to start, and also the permutation, so that no two seeds give
 * shifted copies of one stream. Its share of the work is the same for all elements. */
static term random_bits(term seed, term counter) {
    term golden = integer_like(seed, (int64_t)UINT64_C(0x9e3779b97f4a7c15));
    term start = mixed(plus(seed, golden), zero_like(seed)), key = mixed(plus(start, golden), zero_like(seed));
    return mixed(plus(times(counter, golden), start), key);
}

static term integer_extreme(nest_op op, term x, term y, lz_dtype dtype) {
    return in_signed_order(binary(op, in_signed_order(x, dtype), in_signed_order(y, dtype)), dtype);
}

static element apply_to_integers(ir_op op, lz_dtype dtype, term x, term y) {
    switch (op) {
    case OP_NOT: return narrowed(dtype, inverted(x));
    case OP_ABS: return is_unsigned(dtype) ? real_element(dtype, x) : narrowed(dtype, magnitude(x));
    case OP_NEG: return narrowed(dtype, negated(x));
    case OP_DIV: return narrowed(dtype, integer_quotient(x, y, dtype));
    case OP_REM:
        return real_element(dtype, choose(is_nonzero(y), minus(x, times(integer_quotient(x, y, dtype), y)), y));
    case OP_POW: return narrowed(dtype, integer_power(x, y, dtype));
    case OP_MAX: return real_element(dtype, integer_extreme(NEST_MAX, x, y, dtype));
    case OP_MIN: return real_element(dtype, integer_extreme(NEST_MIN, x, y, dtype));
    case OP_AND: return real_element(dtype, both(x, y));
    case OP_OR: return real_element(dtype, either(x, y));
    case OP_XOR: return real_element(dtype, exclusive(x, y));
    case OP_SHIFT_LEFT: return narrowed(dtype, shifted(op, x, y, dtype));
    case OP_SHIFT_RIGHT: return real_element(dtype, shifted(op, x, y, dtype));
    default: return narrowed(dtype, random_bits(x, y));
    }
}

/* MAX and MIN give their second operand if either is NaN, so only the first needs a test. */
static term extreme(nest_op op, term x, term y) {
    term first = is_literal(y) ? y : x, second = is_literal(y) ? x : y;
    return choose(is_unequal(first, first), first, binary(op, first, second));
}

static term float_quotient(term x, term y) {
    int exponent;
    bool has_exact_reciprocal = is_literal(y) && fabs(frexp(float_value(y), &exponent)) == 0.5 && exponent > -125;
    return has_exact_reciprocal && exponent < 126 ? times(x, float_like(y, 1 / float_value(y))) : over(x, y);
}

static element apply_to_floats(ir_op op, lz_dtype dtype, term x, term y) {
    static const uint8_t functions[OP_COUNT] = {
        [OP_RSQRT] = MATH_RSQRT, [OP_EXP] = MATH_EXP,    [OP_EXPM1] = MATH_EXPM1, [OP_LOG] = MATH_LOG,
        [OP_LOG1P] = MATH_LOG1P, [OP_SIN] = MATH_SIN,    [OP_COS] = MATH_COS,     [OP_TAN] = MATH_TAN,
        [OP_ASIN] = MATH_ASIN,   [OP_ACOS] = MATH_ACOS,  [OP_ATAN] = MATH_ATAN,   [OP_SINH] = MATH_SINH,
        [OP_COSH] = MATH_COSH,   [OP_TANH] = MATH_TANH,  [OP_ERF] = MATH_ERF,     [OP_EXP2] = MATH_EXP2,
        [OP_LOG2] = MATH_LOG2,   [OP_LOG10] = MATH_LOG10};
    switch (op) {
    case OP_ABS: return real_element(dtype, magnitude(x));
    case OP_NEG: return real_element(dtype, negated(x));
    case OP_FLOOR: return real_element(dtype, unary(NEST_FLOOR, x));
    case OP_CEIL: return real_element(dtype, unary(NEST_CEIL, x));
    case OP_ROUND: return real_element(dtype, unary(NEST_ROUND, x));
    case OP_TRUNC: return real_element(dtype, unary(NEST_TRUNC, x));
    case OP_MAX: return real_element(dtype, extreme(NEST_MAX, x, y));
    case OP_MIN: return real_element(dtype, extreme(NEST_MIN, x, y));
    case OP_REM: return real_element(dtype, float_remainder(x, y));
    case OP_SQRT: return narrowed(dtype, unary(NEST_SQRT, x));
    case OP_DIV: return narrowed(dtype, float_quotient(x, y));
    case OP_POW: return narrowed(dtype, call(MATH_POW, x, y));
    case OP_ATAN2: return narrowed(dtype, call(MATH_ATAN2, x, y));
    default: return narrowed(dtype, real_function(functions[op], x));
    }
}

static element apply_to_reals(ir_op op, lz_dtype dtype, lz_dtype from, term x, term y) {
    switch (op) {
    case OP_ADD: return narrowed(dtype, plus(x, y));
    case OP_SUB: return narrowed(dtype, minus(x, y));
    case OP_MUL: return narrowed(dtype, times(x, y));
    case OP_EQ: return real_element(dtype, is_equal(x, y));
    case OP_NE: return real_element(dtype, is_unequal(x, y));
    case OP_LT: return real_element(dtype, is_less(in_signed_order(x, from), in_signed_order(y, from)));
    case OP_LE: return real_element(dtype, is_at_most(in_signed_order(x, from), in_signed_order(y, from)));
    default: return (is_float_lane(type_of(x)) ? apply_to_floats : apply_to_integers)(op, dtype, x, y);
    }
}

static element apply_to_complex(ir_op op, lz_dtype dtype, complex_term z, complex_term w) {
    switch (op) {
    case OP_REAL: return real_element(dtype, z.real);
    case OP_IMAG: return real_element(dtype, z.imag);
    case OP_ABS: return real_element(dtype, call(MATH_HYPOT, z.real, z.imag));
    case OP_EQ: return real_element(dtype, both(is_equal(z.real, w.real), is_equal(z.imag, w.imag)));
    case OP_NE: return real_element(dtype, either(is_unequal(z.real, w.real), is_unequal(z.imag, w.imag)));
    default: z = complex_apply(op, z, w); return complex_element(dtype, z.real, z.imag);
    }
}

static element where(term condition, element x, element y) {
    nest_builder *b = condition.builder;
    term first = real_of(b, x), second = real_of(b, y);
    if (x.dtype == LZ_BOOL) return real_element(LZ_BOOL, exclusive(second, both(condition, exclusive(first, second))));
    element result = real_element(x.dtype, choose(condition, first, second));
    if (is_complex(x.dtype)) result.imag = choose(condition, imag_of(b, x), imag_of(b, y)).at;
    if (has_bits(x) && has_bits(y)) result.bits = choose(condition, bits_of(b, x), bits_of(b, y)).at;
    return result;
}

element nest_apply(nest_builder *b, ir_op op, lz_dtype dtype, const element *operands) {
    static const uint8_t arities[OP_COUNT] = {
#define X(NAME, name, arity, class, kinds, cost) arity,
        IR_OPS(X)
#undef X
    };
    element first = operands[0], second = arities[op] > 1 ? operands[1] : NO_ELEMENT;
    term x = real_of(b, first), y = real_of(b, second);
    switch (op) {
    case OP_COPY:
    case OP_SURROGATE:
    case OP_SLOPED:
    case OP_STOP_GRADIENT: return first;
    case OP_CAST: return cast(b, first, dtype);
    case OP_BITCAST: return reinterpreted(b, first, dtype);
    case OP_COMPLEX: return complex_element(dtype, x, y);
    case OP_WHERE: return where(x, second, operands[2]);
    default:
        if (is_complex(first.dtype))
            return apply_to_complex(op, dtype, (complex_term){x, imag_of(b, first)},
                                    (complex_term){y, imag_of(b, second)});
        return first.dtype == LZ_BOOL ? apply_to_bools(op, x, y) : apply_to_reals(op, dtype, first.dtype, x, y);
    }
}

/* ---- Reductions ---- */

/* A nest that cascades its sums has long loops and float64, so it keeps its scans in that too. */
static term scanned(term x) {
    bool widens = type_of(x) == LANE_F32 && nest_cascades(x.builder);
    return convert(unary(NEST_SCAN, widens ? convert(x, LANE_F64) : x), type_of(x));
}

static term scanned_by(nest_op reduction, term x) {
    return make_term(x.builder, NEST_SCAN, type_of(x), reduction, x, NO_TERM, NO_TERM);
}

/* The reduction of nothing is the wide type's extreme, which must become the dtype's. */
static term narrow_extreme(ir_op op, term x, lz_dtype dtype) {
    term result = in_signed_order(unary(op == OP_AMAX ? NEST_GREATEST : NEST_LEAST, in_signed_order(x, dtype)), dtype);
    if (kind_of(dtype) != KIND_INTEGER || dtype_bytes(dtype) >= 4) return result;
    if (op == OP_AMIN) return with_integer(NEST_MIN, result, (int64_t)greatest_integer(dtype));
    return with_integer(NEST_MAX, result, least_integer(dtype));
}

static element reduce_real(ir_op op, lz_dtype dtype, term x) {
    if (op == OP_CUMMAX || op == OP_CUMMIN) {
        nest_op reduction = op == OP_CUMMAX ? NEST_GREATEST : NEST_LEAST;
        if (dtype != LZ_BOOL)
            return real_element(dtype, in_signed_order(scanned_by(reduction, in_signed_order(x, dtype)), dtype));
        term wide = scanned_by(reduction, convert(x, LANE_I32));
        return real_element(dtype, is_less(zero_like(wide), wide));
    }
    if (dtype == LZ_BOOL) {
        nest_op wide_op = op == OP_CUMSUM ? NEST_SCAN : op == OP_AMIN || op == OP_PROD ? NEST_LEAST : NEST_GREATEST;
        term wide = unary(wide_op, convert(x, LANE_I32));
        return real_element(dtype, is_less(zero_like(wide), wide));
    }
    switch (op) {
    case OP_SUM: return narrowed(dtype, unary(NEST_SUM, x));
    case OP_PROD: return narrowed(dtype, unary(NEST_PRODUCT, x));
    case OP_CUMPROD: return narrowed(dtype, scanned_by(NEST_PRODUCT, x));
    case OP_CUMSUM: return narrowed(dtype, scanned(x));
    default: return real_element(dtype, narrow_extreme(op, x, dtype));
    }
}

element nest_reduce(nest_builder *b, ir_op op, element x) {
    element result = reduce_real(op, x.dtype, real_of(b, x));
    if (is_complex(x.dtype)) result.imag = reduce_real(op, x.dtype, imag_of(b, x)).real;
    return result;
}

element nest_dot(nest_builder *b, element x, element y) {
    term p = real_of(b, x), q = imag_of(b, x), r = real_of(b, y), s = imag_of(b, y);
    if (x.dtype == LZ_BOOL) return reduce_real(OP_AMAX, LZ_BOOL, both(p, r));
    term reals = binary(NEST_DOT, p, r);
    if (!is_complex(x.dtype)) return narrowed(widened(x.dtype), reals);
    term real = minus(reals, binary(NEST_DOT, q, s));
    return complex_element(x.dtype, real, plus(binary(NEST_DOT, p, s), binary(NEST_DOT, q, r)));
}
