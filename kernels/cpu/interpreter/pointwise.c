/* Commands that work lane by lane. A result may share its register with an operand of the same width. */
#include <math.h>

#include "kernels/cpu/interpreter/lanes.h"
#include "kernels/loop/float_bits.h"

/* Defines a handler that sets each lane to `expression` of x, y and z. Missing operands repeat the first. */
#define LANEWISE(name, Result, First, Other, arity, expression) \
    static void name(const command *c, frame *f) { \
        place px = f->places[c->operands[0].command], py = f->places[c->operands[(arity) > 1].command], \
              pz = f->places[c->operands[(arity)-1].command]; \
        const First *xs = (const First *)px.data; \
        const Other *ys = (const Other *)py.data, *zs = (const Other *)pz.data; \
        Result *out = (Result *)f->places[c->id].data, *end = out + f->counts[c->shape]; \
        for (; out < end; out += GROUP, xs += px.advance, ys += py.advance, zs += pz.advance) { \
            SIMD for (int k = 0; k < GROUP; k++) { \
                __attribute__((unused)) First x = xs[k]; \
                __attribute__((unused)) Other y = ys[k], z = zs[k]; \
                out[k] = (Result)(expression); \
            } \
        } \
    }

/* X(op, suffix, result, first operand, other operands, arity, expression) */
#define ORDERED_OPS(X, suffix, T) \
    X(MAX, suffix, T, T, T, 2, x > y ? x : y) \
    X(MIN, suffix, T, T, T, 2, x < y ? x : y) \
    X(EQ, suffix, int32_t, T, T, 2, x == y) \
    X(NE, suffix, int32_t, T, T, 2, x != y) \
    X(LT, suffix, int32_t, T, T, 2, x < y) \
    X(LE, suffix, int32_t, T, T, 2, x <= y) \
    X(SELECT, suffix, T, int32_t, T, 3, x ? y : z)

#define RING_OPS(X, suffix, T) \
    X(ADD, suffix, T, T, T, 2, x + y) \
    X(SUB, suffix, T, T, T, 2, x - y) \
    X(MUL, suffix, T, T, T, 2, (x) * (y))

#define INTEGER_OPS(X, suffix, T, U) \
    ORDERED_OPS(X, suffix, T) \
    RING_OPS(X, suffix, U) \
    X(FMA, suffix, U, U, U, 3, (x) * (y) + z) \
    X(DIV, suffix, T, T, T, 2, y == 0 || y == -1 ? 0 : x / y) /* lanes of padding may hold anything */ \
    X(AND, suffix, U, U, U, 2, (x) & (y)) \
    X(OR, suffix, U, U, U, 2, x | y) \
    X(XOR, suffix, U, U, U, 2, x ^ y) \
    X(SHIFT_LEFT, suffix, U, U, U, 2, x << (y & (8 * sizeof x - 1))) \
    X(SHIFT_RIGHT, suffix, T, T, U, 2, x >> (y & (8 * sizeof x - 1))) \
    X(SHIFT_RIGHT_UNSIGNED, suffix, U, U, U, 2, x >> (y & (8 * sizeof x - 1)))

#define FLOAT_OPS(X, suffix, T, f) \
    ORDERED_OPS(X, suffix, T) \
    RING_OPS(X, suffix, T) \
    X(FMA, suffix, T, T, T, 3, fma##f(x, y, z)) \
    X(DIV, suffix, T, T, T, 2, x / y) \
    X(SQRT, suffix, T, T, T, 1, sqrt##f(x)) \
    X(FLOOR, suffix, T, T, T, 1, floor##f(x)) \
    X(CEIL, suffix, T, T, T, 1, ceil##f(x)) \
    X(ROUND, suffix, T, T, T, 1, nearbyint##f(x)) \
    X(TRUNC, suffix, T, T, T, 1, trunc##f(x))

#define ALL_OPS(X) \
    INTEGER_OPS(X, I32, int32_t, uint32_t) \
    INTEGER_OPS(X, I64, int64_t, uint64_t) \
    FLOAT_OPS(X, F32, float, f) \
    FLOAT_OPS(X, F64, double, ) \
    X(ROUND_F16, F32, float, float, float, 1, f32_of_f16(f16_of_f32(x)))

#define X(op, suffix, ...) LANEWISE(op##_##suffix, __VA_ARGS__)
ALL_OPS(X)
#undef X

/* X(to, its C type, from, its C type) */
#define CONVERSIONS(X) \
    X(I32, int32_t, I64, int64_t) \
    X(I32, int32_t, F32, float) \
    X(I32, int32_t, F64, double) \
    X(I64, int64_t, I32, int32_t) \
    X(I64, int64_t, F32, float) \
    X(I64, int64_t, F64, double) \
    X(F32, float, I32, int32_t) \
    X(F32, float, I64, int64_t) \
    X(F32, float, F64, double) \
    X(F64, double, I32, int32_t) \
    X(F64, double, I64, int64_t) \
    X(F64, double, F32, float)

#define X(to, To, from, From) LANEWISE(to##_from_##from, To, From, From, 1, x)
CONVERSIONS(X)
#undef X

TEMPLATE void polynomial(const command *c, frame *f, int degree) {
    place first = f->places[c->operands[0].command], variable = f->places[c->operands[1].command];
    const float *starts = (const float *)first.data, *xs = (const float *)variable.data;
    float coefficients[MAX_DEGREE], *out = (float *)f->places[c->id].data, *end = out + f->counts[c->shape];
    UNROLLED for (int i = 0; i < MAX_DEGREE; i++) coefficients[i] = ((const float *)c->constants)[i];
    for (; out < end; out += GROUP, starts += first.advance, xs += variable.advance) {
        SIMD for (int k = 0; k < GROUP; k++) {
            float sum = starts[k];
            UNROLLED for (int i = 0; i < MAX_DEGREE; i++) sum = i < degree ? fmaf(sum, xs[k], coefficients[i]) : sum;
            out[k] = sum;
        }
    }
}

#define DEGREES(X) \
    X(2) \
    X(3) \
    X(4) \
    X(5) \
    X(6) \
    X(7) \
    X(8)
#define X(degree) \
    static void polynomial_##degree(const command *c, frame *f) { \
        polynomial(c, f, degree); \
    }
DEGREES(X)
#undef X

static math_routine routine_of(const command *c, const frame *f) {
    return (*f->code->math)[c->immediate][c->type == LANE_F64];
}

static void call(const command *c, frame *f) {
    const char *x = f->places[c->operands[0].command].data;
    const char *y = c->operands[1].command == NO_COMMAND ? x : f->places[c->operands[1].command].data;
    routine_of(c, f)(f->places[c->id].data, x, y, (int)round_up(f->counts[c->shape], GROUP));
}

static bool any_lane(const int32_t *flags, int count) {
    int32_t any = 0;
    for (int i = 0; i < count; i++) any |= flags[i];
    return any;
}

static void call_if(const command *c, frame *f) {
    const int32_t *flags = (const int32_t *)f->places[c->operands[0].command].data;
    const char *x = f->places[c->operands[1].command].data, *usual = f->places[c->operands[2].command].data;
    char *out = f->places[c->id].data;
    size_t bytes = (size_t)lane_bytes(c->type), padded = (size_t)round_up(f->counts[c->shape], GROUP);
    if (!any_lane(flags, f->counts[c->shape])) {
        if (out != usual) memcpy(out, usual, padded * bytes);
        return;
    }
    for (size_t at = 0; at < padded; at += GROUP) {
        double called[GROUP];
        if (any_lane(flags + at, GROUP)) routine_of(c, f)(called, x + at * bytes, usual + at * bytes, GROUP);
        for (size_t i = at; i < at + GROUP; i++) {
            const char *from = flags[i] ? (char *)called + (i - at) * bytes : usual + i * bytes;
            if (bytes == 4)
                memmove(out + i * 4, from, 4);
            else
                memmove(out + i * 8, from, 8);
        }
    }
}

static void leaf(const command *c, frame *f) {
    int64_t first = c->op == NEST_PARAMETER ? f->parameters[c->immediate] : f->indices[c->immediate];
    int count = (int)round_up(f->counts[c->shape], GROUP);
    if (c->type == LANE_I32)
        for (int i = 0; i < count; i++) ((uint32_t *)home_of(f, c))[i] = (uint32_t)first + (uint32_t)i;
    else
        for (int i = 0; i < count; i++) ((uint64_t *)home_of(f, c))[i] = (uint64_t)first + (uint64_t)i;
}

command_handler *FOR_ISA(pointwise_handler)(const command *c) {
#define X(op, suffix, ...) [NEST_##op][LANE_##suffix] = op##_##suffix,
    static command_handler *const ops[NEST_SCAN][LANE_F64 + 1] = { ALL_OPS(X) };
#undef X
#define X(to, To, from, From) [LANE_##to][LANE_##from] = to##_from_##from,
    static command_handler *const conversions[][LANE_F64 + 1] = { CONVERSIONS(X) };
#undef X
#define X(degree) [degree] = polynomial_##degree,
    static command_handler *const polynomials[] = { DEGREES(X) };
#undef X
    if (c->kind == COMMAND_LEAF) return leaf;
    if (c->kind == COMMAND_POLYNOMIAL) return polynomials[c->immediate];
    switch (c->op) {
    case NEST_CALL: return call;
    case NEST_CALL_IF: return call_if;
    case NEST_CONVERT: return conversions[c->type][c->operand_type];
    default: return ops[c->op][c->op == NEST_SELECT ? c->type : c->operand_type];
    }
}
