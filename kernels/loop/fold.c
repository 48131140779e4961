/* Constants, and the simplifications that change no bit. No float identity is among them. */
#include "kernels/loop/float_bits.h"
#include "kernels/loop/terms.h"

term integer_term(nest_builder *b, lane_type type, int64_t value) {
    if (type == LANE_BOOL) value &= 1;
    if (type == LANE_I32) value = (int32_t)value;
    if (type == LANE_F32) value = (uint32_t)value;
    return make_term(b, NEST_CONSTANT, type, value, NO_TERM, NO_TERM, NO_TERM);
}

term float_term(nest_builder *b, lane_type type, double value) {
    return integer_term(b, type, type == LANE_F32 ? bits_of_f32((float)value) : (int64_t)bits_of_f64(value));
}

static int64_t integer_value(term constant) {
    return instruction_of(constant)->immediate;
}

double float_value(term constant) {
    uint64_t bits = (uint64_t)integer_value(constant);
    return type_of(constant) == LANE_F32 ? f32_of_bits((uint32_t)bits) : f64_of_bits(bits);
}

static term fold_conversion(term x, lane_type type) {
    nest_builder *b = x.builder;
    nest_instruction source = *instruction_of(x);
    if (source.type == type) return x;
    if (source.op == NEST_CONVERT && source.type == LANE_I64) {
        term narrow = {b, source.operands[0]};
        if (!is_float_lane(type_of(narrow))) return convert(narrow, type);
    }
    /* Widening is exact. A device without float64 relies on this to read a number as float32. */
    if (source.op == NEST_CONVERT && source.type == LANE_F64 && type_of((term){b, source.operands[0]}) == LANE_F32)
        return convert((term){b, source.operands[0]}, type);
    if (source.op != NEST_CONSTANT) return NO_TERM;
    if (is_float_lane(source.type)) {
        double value = float_value(x);
        if (is_float_lane(type)) return float_term(b, type, value);
        return value >= -0x1p63 && value < 0x1p63 ? integer_term(b, type, (int64_t)value) : NO_TERM;
    }
    if (type == LANE_F32) return float_term(b, type, (float)source.immediate);
    return type == LANE_F64 ? float_term(b, type, (double)source.immediate) : integer_term(b, type, source.immediate);
}

/* A double has over twice a float's digits, so rounding through one gives the float result. */
static term fold_floats(nest_builder *b, nest_op op, lane_type type, double x, double y) {
    switch (op) {
    case NEST_ADD: return float_term(b, type, x + y);
    case NEST_SUB: return float_term(b, type, x - y);
    case NEST_MUL: return float_term(b, type, x * y);
    case NEST_DIV: return float_term(b, type, x / y);
    case NEST_MAX: return float_term(b, type, x > y ? x : y);
    case NEST_MIN: return float_term(b, type, x < y ? x : y);
    case NEST_EQ: return integer_term(b, type, x == y);
    case NEST_NE: return integer_term(b, type, x != y);
    case NEST_LT: return integer_term(b, type, x < y);
    case NEST_LE: return integer_term(b, type, x <= y);
    default: return NO_TERM;
    }
}

static term fold_integers(nest_builder *b, nest_op op, lane_type type, int64_t x, int64_t y) {
    uint64_t u = type == LANE_I32 ? (uint32_t)x : (uint64_t)x, v = (uint64_t)y;
    switch (op) {
    case NEST_ADD: return integer_term(b, type, (int64_t)(u + v));
    case NEST_SUB: return integer_term(b, type, (int64_t)(u - v));
    case NEST_MUL: return integer_term(b, type, (int64_t)(u * v));
    case NEST_DIV: return integer_term(b, type, x / y);
    case NEST_MAX: return integer_term(b, type, larger(x, y));
    case NEST_MIN: return integer_term(b, type, smaller(x, y));
    case NEST_AND: return integer_term(b, type, x & y);
    case NEST_OR: return integer_term(b, type, x | y);
    case NEST_XOR: return integer_term(b, type, x ^ y);
    case NEST_SHIFT_LEFT: return integer_term(b, type, (int64_t)(u << y));
    case NEST_SHIFT_RIGHT: return integer_term(b, type, x >> y);
    case NEST_SHIFT_RIGHT_UNSIGNED: return integer_term(b, type, (int64_t)(u >> y));
    case NEST_EQ: return integer_term(b, type, x == y);
    case NEST_NE: return integer_term(b, type, x != y);
    case NEST_LT: return integer_term(b, type, x < y);
    case NEST_LE: return integer_term(b, type, x <= y);
    default: return NO_TERM;
    }
}

static term fold_integer_identity(nest_op op, term x, term constant) {
    int64_t value = integer_value(constant), ones = type_of(x) == LANE_BOOL ? 1 : -1;
    switch (op) {
    case NEST_MUL: return value == 1 ? x : value == 0 ? constant : NO_TERM;
    case NEST_DIV: return value == 1 ? x : NO_TERM;
    case NEST_AND: return value == ones ? x : value == 0 ? constant : NO_TERM;
    case NEST_OR: return value == 0 ? x : value == ones ? constant : NO_TERM;
    case NEST_ADD:
    case NEST_SUB:
    case NEST_XOR:
    case NEST_SHIFT_LEFT:
    case NEST_SHIFT_RIGHT:
    case NEST_SHIFT_RIGHT_UNSIGNED: return value == 0 ? x : NO_TERM;
    default: return NO_TERM;
    }
}

term fold_instruction(nest_builder *b, const nest_instruction *in) {
    term x = {b, in->operands[0]}, y = {b, in->operands[1]}, z = {b, in->operands[2]};
    switch (in->op) {
    case NEST_CONVERT: return fold_conversion(x, in->type);
    case NEST_BITCAST:
        if (instruction_of(x)->op == NEST_BITCAST) return (term){b, instruction_of(x)->operands[0]};
        return is_literal(x) ? integer_term(b, in->type, integer_value(x)) : NO_TERM;
    case NEST_ROUND_F16:
        return is_literal(x) ? float_term(b, LANE_F32, f32_of_f16(f16_of_f32((float)float_value(x)))) : NO_TERM;
    case NEST_SELECT: return y.at == z.at ? y : !is_literal(x) ? NO_TERM : integer_value(x) ? y : z;
    case NEST_STORE: return NO_TERM;
    default:
        if (y.at == NO_INSTRUCTION || !is_literal(y)) return NO_TERM;
        if (is_float_lane(type_of(y)))
            return is_literal(x) ? fold_floats(b, in->op, in->type, float_value(x), float_value(y)) : NO_TERM;
        if (is_literal(x)) return fold_integers(b, in->op, in->type, integer_value(x), integer_value(y));
        return fold_integer_identity(in->op, x, y);
    }
}
