/* Changes of type. */
#include "onnx/operators/casts.h"

#include "onnx/operators/tables.h"

const element_type *element_type_of(const onnx_value *v) {
    return v->narrow ? v->narrow : element_type_for(v->dtype);
}

static const onnx_value *typed_value(onnx_call *c, lz_tensor x, const element_type *type) {
    onnx_value *v = tensor_value(c, lz_to(x, type->dtype));
    v->narrow = is_narrow(type) ? type : NULL;
    return v;
}

static lz_tensor nearest_float8(onnx_call *c, lz_tensor x, const element_type *type, bool saturates) {
    lz_tensor greatest = real_number(c, type->greatest);
    x = lz_to(x, LZ_FLOAT32);
    if (saturates) x = lz_clamp(x, lz_neg(greatest), greatest);
    lz_tensor exponent = lz_clamp(lz_frexp(x).exponent, int_number(c, type->least_exponent + 1), LZ_NONE);
    lz_tensor step = lz_exp2(lz_to(lz_sub(exponent, int_number(c, type->fraction_bits + 1)), LZ_FLOAT32));
    lz_tensor nearest = lz_mul(lz_round(lz_div(x, step)), step);
    if (saturates) return nearest;
    return lz_where(lz_gt(lz_abs(nearest), greatest), lz_mul_scalar(x, type->has_infinity ? INFINITY : NAN), nearest);
}

const onnx_value *rounded_to_type(onnx_call *c, lz_tensor x, const element_type *type, bool saturates) {
    if (type->float8) return typed_value(c, nearest_float8(c, x, type, saturates), type);
    if (kind_of(type->dtype) != KIND_INTEGER) return typed_value(c, x, type);
    double least = is_narrow(type) ? type->least : (double)least_integer(type->dtype);
    double greatest = is_narrow(type) ? type->greatest : (double)greatest_integer(type->dtype);
    if (type->bits >= 32) x = lz_to(x, LZ_FLOAT64);
    return typed_value(c, lz_clamp(lz_round(x), real_number(c, least), real_number(c, greatest)), type);
}

/* Like the other integers, a narrow one keeps the low bits. */
static lz_tensor low_bits(onnx_call *c, lz_tensor x, const element_type *type) {
    lz_tensor spare = int_number(c, 8 - type->bits);
    return lz_bitwise_right_shift(lz_bitwise_left_shift(lz_to(x, type->dtype), spare), spare);
}

static lz_tensor cast_to(onnx_call *c, const element_type *type) {
    const onnx_value *v = input_value(c, 0);
    if (element_type_of(v) == type) return give_value(c, 0, v);
    const onnx_value *list = is_narrow(type) ? NULL : cast_list(c, v, type->dtype);
    if (list) return give_value(c, 0, list);
    lz_tensor x = input(c, 0);
    if (type->float8) return give_value(c, 0, rounded_to_type(c, x, type, int_attribute(c, "saturate", 1)));
    return give_value(c, 0, typed_value(c, is_narrow(type) ? low_bits(c, x, type) : x, type));
}

static lz_tensor cast(onnx_call *c) {
    return cast_to(c, type_attribute(c, "to", NULL));
}

static lz_tensor cast_like(onnx_call *c) {
    return cast_to(c, element_type_of(input_value(c, 1)));
}

static lz_tensor bit_cast(onnx_call *c) {
    const element_type *from = element_type_of(input_value(c, 0)), *to = type_attribute(c, "to", NULL);
    EXPECT(c, from->bits == to->bits && !is_narrow(from), "%s cannot be seen as %s", from->name, to->name);
    return lz_view_dtype(input(c, 0), to->dtype);
}

static const char *cast_lacks(onnx_call *c) {
    const element_type *type = element_type_numbered(int_attribute(c, "to", 0));
    return type->dtype == LZ_INFER ? type->name : NULL;
}

static const char *bit_cast_lacks(onnx_call *c) {
    const element_type *type = element_type_numbered(int_attribute(c, "to", 0));
    return is_narrow(type) ? type->name : cast_lacks(c);
}

const onnx_operator cast_operators[] = {
    {"Cast", cast, .lacks = cast_lacks},
    {"CastLike", cast_like},
    {"BitCast", bit_cast, .lacks = bit_cast_lacks},
    {0},
};
