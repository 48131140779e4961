/* Instructions as expressions, for the files that write out each op's arithmetic. */
#ifndef KERNELS_LOOP_TERMS_H
#define KERNELS_LOOP_TERMS_H

#include "kernels/loop/build.h"

/* One instruction. It knows its builder, so that calls nest. */
typedef struct term {
    nest_builder *builder;
    int32_t at;
} term;

#define NO_TERM ((term){NULL, NO_INSTRUCTION})

/* ---- instructions.c ---- */

/* The instruction, an equal one made earlier, or what it folds to. */
term make_term(nest_builder *b, nest_op op, lane_type type, int64_t immediate, term x, term y, term z);
const nest_instruction *instruction_of(term x);
int64_t access_number(nest_builder *b, const nest_access *access);
bool nest_cascades(const nest_builder *b);

/* A store narrows its value anyway, so it may take what `narrowed` was made from. */
void note_narrowing(term narrowed, term source, lz_dtype dtype);
term before_narrowing(term x, lz_dtype dtype);

/* ---- fold.c ---- */

term integer_term(nest_builder *b, lane_type type, int64_t value);
term float_term(nest_builder *b, lane_type type, double value);
double float_value(term constant);

/* A simpler term with exactly the value of `in`, or NO_TERM. */
term fold_instruction(nest_builder *b, const nest_instruction *in);

/* ---- halves.c ---- */

term half_of_bits(term bits, lz_dtype dtype);
term bits_of_half(term x, lz_dtype dtype);

/* ---- integers.c ---- */

/* Maps an element of `dtype` to what the signed instructions order as they should, and back. */
term in_signed_order(term x, lz_dtype dtype);

/* As `convert`, for a real element of `dtype`. */
term value_in_lane(term x, lz_dtype dtype, lane_type type);

/* A float as an integer that still has to wrap to `dtype`. */
term truncated(term x, lz_dtype dtype);

term integer_quotient(term x, term y, lz_dtype dtype); /* zero for a zero divisor */
term integer_power(term base, term exponent, lz_dtype dtype);
term shifted(ir_op op, term x, term count, lz_dtype dtype);

/* ---- functions.c and complex.c ---- */

term real_function(math_function f, term x);
term float_remainder(term x, term y); /* as fmod */

typedef struct complex_term {
    term real, imag;
} complex_term;

/* A pointwise op from complex numbers to a complex number. Unary ops ignore `w`. */
complex_term complex_apply(ir_op op, complex_term z, complex_term w);

/* ---- Shorthand ---- */

static inline lane_type type_of(term x) {
    return (lane_type)instruction_of(x)->type;
}

static inline bool is_wide_lane(lane_type type) {
    return type == LANE_I64 || type == LANE_F64;
}

static inline bool is_literal(term x) {
    return instruction_of(x)->op == NEST_CONSTANT;
}

static inline term integer_like(term x, int64_t value) {
    return integer_term(x.builder, type_of(x), value);
}

static inline term float_like(term x, double value) {
    return float_term(x.builder, type_of(x), value);
}

static inline term zero_like(term x) {
    return integer_like(x, 0);
}

static inline term unary(nest_op op, term x) {
    return make_term(x.builder, op, type_of(x), 0, x, NO_TERM, NO_TERM);
}

static inline term binary(nest_op op, term x, term y) {
    return make_term(x.builder, op, op >= NEST_EQ && op <= NEST_LE ? LANE_BOOL : type_of(x), 0, x, y, NO_TERM);
}

#define BINARY_TERMS(X) \
    X(plus, ADD) \
    X(minus, SUB) \
    X(times, MUL) \
    X(over, DIV) \
    X(max_of, MAX) \
    X(min_of, MIN) \
    X(both, AND) \
    X(either, OR) \
    X(exclusive, XOR) \
    X(is_equal, EQ) \
    X(is_unequal, NE) \
    X(is_less, LT) \
    X(is_at_most, LE)
#define X(name, OP) \
    static inline term name(term x, term y) { \
        return binary(NEST_##OP, x, y); \
    }
BINARY_TERMS(X)
#undef X

static inline term multiply_add(term x, term y, term z) {
    return make_term(x.builder, NEST_FMA, type_of(x), 0, x, y, z);
}

static inline term choose(term condition, term x, term y) {
    return make_term(x.builder, NEST_SELECT, type_of(x), 0, condition, x, y);
}

static inline term call(math_function f, term x, term y) {
    return make_term(x.builder, NEST_CALL, type_of(x), f, x, y, NO_TERM);
}

static inline term convert(term x, lane_type type) {
    return make_term(x.builder, NEST_CONVERT, type, 0, x, NO_TERM, NO_TERM);
}

/* A float's bits, or the float that has these bits. */
static inline term bitcast(term x) {
    static const lane_type twins[] = {
        [LANE_I32] = LANE_F32, [LANE_I64] = LANE_F64, [LANE_F32] = LANE_I32, [LANE_F64] = LANE_I64};
    return make_term(x.builder, NEST_BITCAST, twins[type_of(x)], 0, x, NO_TERM, NO_TERM);
}

static inline term with_integer(nest_op op, term x, int64_t value) {
    return binary(op, x, integer_like(x, value));
}

static inline term with_float(nest_op op, term x, double value) {
    return binary(op, x, float_like(x, value));
}

static inline term inverted(term x) {
    return with_integer(NEST_XOR, x, -1);
}

static inline int64_t sign_mask(term x) {
    return is_wide_lane(type_of(x)) ? INT64_MIN : INT32_MIN;
}

static inline term negated(term x) {
    if (!is_float_lane(type_of(x))) return minus(zero_like(x), x);
    return bitcast(with_integer(NEST_XOR, bitcast(x), sign_mask(x)));
}

static inline term magnitude(term x) {
    if (!is_float_lane(type_of(x))) return max_of(x, negated(x));
    return bitcast(with_integer(NEST_AND, bitcast(x), ~sign_mask(x)));
}

/* The float x, negated if the sign bit of `sign` is set. */
static inline term times_sign(term x, term sign) {
    return bitcast(exclusive(bitcast(x), with_integer(NEST_AND, bitcast(sign), sign_mask(x))));
}

/* These two keep a NaN. */
static inline term at_least(term x, double bound) {
    return max_of(float_like(x, bound), x);
}

static inline term at_most(term x, double bound) {
    return min_of(float_like(x, bound), x);
}

#endif
