/* Pointwise operators on listed values. Known items are computed here, and those that vary become sizes of the trace.
 * A comparison of those ties the trace to its answer, so a bool is always known. */
#include "kernels/loop/float_bits.h"
#include "onnx/call.h"

/* The arithmetic of sizes takes constants up to the first. A scale such as 0.25 is a whole number over the second. */
enum { LARGEST_CONSTANT = INT32_MAX, LARGEST_DIVISOR = 1 << 10 };

static bool is_comparison(item_rule rule) {
    return rule >= ITEMS_EQ && rule <= ITEMS_GE;
}

static item wrapped(uint64_t integer, lz_dtype dtype) {
    int spare_bits = 64 - 8 * dtype_bytes(dtype);
    integer <<= spare_bits;
    return (item){is_unsigned(dtype) ? (int64_t)(integer >> spare_bits) : (int64_t)integer >> spare_bits};
}

static item rounded(double real, lz_dtype dtype) {
    switch (dtype) {
    case LZ_FLOAT16: return (item){.real = f32_of_f16(f16_of_f32((float)real))};
    case LZ_BFLOAT16: return (item){.real = f32_of_bf16(bf16_of_f32((float)real))};
    case LZ_FLOAT32: return (item){.real = (float)real};
    default: return (item){.real = real};
    }
}

static item compared(item_rule rule, bool is_less, bool is_equal, bool is_greater) {
    bool takes_equal = rule == ITEMS_EQ || rule == ITEMS_LE || rule == ITEMS_GE;
    return (item){(is_equal && takes_equal) || (is_less && (rule == ITEMS_LT || rule == ITEMS_LE)) ||
                  (is_greater && (rule == ITEMS_GT || rule == ITEMS_GE))};
}

/* These return false if the rule is not theirs to apply. */

static bool on_integers(item_rule rule, lz_dtype dtype, int64_t a, int64_t b, item *result) {
    if ((rule == ITEMS_DIV || rule == ITEMS_MOD) && b <= 0) return false;
    switch (rule) {
    case ITEMS_NEG: *result = wrapped(-(uint64_t)a, dtype); break;
    case ITEMS_ABS: *result = wrapped(a < 0 ? -(uint64_t)a : (uint64_t)a, dtype); break;
    case ITEMS_NOT: *result = (item){!a}; break;
    case ITEMS_ADD: *result = wrapped((uint64_t)a + (uint64_t)b, dtype); break;
    case ITEMS_SUB: *result = wrapped((uint64_t)a - (uint64_t)b, dtype); break;
    case ITEMS_MUL: *result = wrapped((uint64_t)a * (uint64_t)b, dtype); break;
    case ITEMS_DIV: *result = (item){a / b}; break;
    case ITEMS_MOD: *result = (item){a % b + (a % b < 0 ? b : 0)}; break;
    case ITEMS_MIN: *result = (item){smaller(a, b)}; break;
    case ITEMS_MAX: *result = (item){larger(a, b)}; break;
    case ITEMS_AND: *result = (item){a && b}; break;
    case ITEMS_OR: *result = (item){a || b}; break;
    default: *result = compared(rule, a<b, a == b, a> b); return is_comparison(rule);
    }
    return true;
}

static bool on_reals(item_rule rule, lz_dtype dtype, double a, double b, item *result) {
    double real;
    switch (rule) {
    case ITEMS_NEG: real = -a; break;
    case ITEMS_ABS: real = fabs(a); break;
    case ITEMS_FLOOR: real = floor(a); break;
    case ITEMS_CEIL: real = ceil(a); break;
    case ITEMS_SQRT: real = sqrt(a); break;
    case ITEMS_RECIPROCAL: real = 1 / a; break;
    case ITEMS_ADD: real = a + b; break;
    case ITEMS_SUB: real = a - b; break;
    case ITEMS_MUL: real = a * b; break;
    case ITEMS_DIV: real = a / b; break;
    default: *result = compared(rule, a<b, a == b, a> b); return is_comparison(rule);
    }
    *result = rounded(real, dtype);
    return true;
}

static bool is_huge(item i) {
    return !varies(i) && (i.integer > LARGEST_CONSTANT || i.integer < -LARGEST_CONSTANT);
}

static bool on_sizes(onnx_call *c, item_rule rule, item a, item b, item *result) {
    static lz_tensor (*const ops[])(lz_tensor, lz_tensor) = {
        [ITEMS_ADD] = lz_add,       [ITEMS_SUB] = lz_sub,     [ITEMS_MUL] = lz_mul,     [ITEMS_DIV] = lz_trunc_divide,
        [ITEMS_MOD] = lz_remainder, [ITEMS_MIN] = lz_minimum, [ITEMS_MAX] = lz_maximum, [ITEMS_EQ] = lz_eq,
        [ITEMS_LT] = lz_lt,         [ITEMS_LE] = lz_le,       [ITEMS_GT] = lz_gt,       [ITEMS_GE] = lz_ge,
    };
    item constant = varies(a) ? b : a;
    if (rule == ITEMS_MIN && !varies(constant) && constant.integer > LZ_MAX_ELEMENTS) /* as "to the end" is spelled */
        return *result = varies(a) ? a : b, true;
    lz_tensor x = number_of_item(c, a, LZ_INT64), y = number_of_item(c, b, LZ_INT64);
    if (rule == ITEMS_NEG) return *result = item_of_number(c, lz_neg(x)), true;
    if (rule == ITEMS_ABS) return *result = item_of_number(c, lz_maximum(x, lz_neg(x))), true;
    if (!ops[rule] || is_huge(constant)) return false;
    *result = is_comparison(rule) ? (item){holds(c, ops[rule](x, y))} : item_of_number(c, ops[rule](x, y));
    return true;
}

static item ratio_item(onnx_call *c, lz_tensor numerator, int64_t divisor, lz_dtype dtype) {
    item i = item_of_number(c, numerator);
    if (!varies(i)) return rounded((double)i.integer / (double)divisor, dtype);
    i.divisor = divisor;
    return i;
}

/* Exporters scale a size in floats, and then round it. That is exact while the scale has few digits. */
static bool on_ratios(onnx_call *c, item_rule rule, lz_dtype dtype, item a, item b, item *result) {
    if (rule == ITEMS_FLOOR || rule == ITEMS_CEIL) {
        lz_tensor raised = rule == ITEMS_CEIL ? lz_add(a.size, int_number(c, a.divisor - 1)) : a.size;
        *result = ratio_item(c, lz_floor_divide(raised, int_number(c, a.divisor)), 1, dtype);
        return true;
    }
    if (rule == ITEMS_MUL && !varies(a)) return on_ratios(c, rule, dtype, b, a, result);
    double scaled = b.real * LARGEST_DIVISOR;
    if (varies(b) || !varies(a) || !(scaled >= 1 && scaled <= LARGEST_CONSTANT) || scaled != floor(scaled))
        return false;
    int64_t shared = common_divisor((int64_t)scaled, LARGEST_DIVISOR);
    int64_t top = (int64_t)scaled / shared, bottom = LARGEST_DIVISOR / shared;
    bool has_rounded = a.divisor & (a.divisor - 1);
    if (has_rounded || (rule != ITEMS_MUL && rule != ITEMS_DIV)) return false;
    int64_t factor = rule == ITEMS_MUL ? top : bottom, divisor = a.divisor * (rule == ITEMS_MUL ? bottom : top);
    if (divisor > LARGEST_CONSTANT) return false;
    *result = ratio_item(c, lz_mul(a.size, int_number(c, factor)), divisor, dtype);
    return true;
}

static bool on_items(onnx_call *c, item_rule rule, lz_dtype dtype, const item *at, item *result) {
    bool is_real = kind_of(dtype) == KIND_FLOAT;
    if (rule == ITEMS_WHERE) return *result = at[0].integer ? at[1] : at[2], true;
    if (varies(at[0]) || varies(at[1]))
        return is_real ? on_ratios(c, rule, dtype, at[0], at[1], result) : on_sizes(c, rule, at[0], at[1], result);
    return is_real ? on_reals(rule, dtype, at[0].real, at[1].real, result)
                   : on_integers(rule, dtype, at[0].integer, at[1].integer, result);
}

static int operand_count(item_rule rule) {
    return rule == ITEMS_WHERE ? 3 : rule >= ITEMS_ADD ? 2 : 1;
}

/* Of broadcasting, only that of a single item is done here. */
const onnx_value *compute_list(onnx_call *c, item_rule rule, const onnx_value *const *operands, int count) {
    if (!rule || count != operand_count(rule)) return NULL;
    const onnx_value *widest = operands[0], *last = operands[count - 1];
    for (int k = 0; k < count; k++) {
        const onnx_value *x = operands[k];
        if (!is_listed(x) || !is_listed(last) || x->dtype != (rule == ITEMS_WHERE && !k ? LZ_BOOL : last->dtype))
            return NULL;
        if (x->rank > widest->rank || (x->rank == widest->rank && x->count != 1)) widest = x;
    }
    for (int k = 0; k < count; k++) {
        const onnx_value *x = operands[k];
        if (x->count != 1 && (x->rank != widest->rank || memcmp(x->shape, widest->shape, sizeof x->shape))) return NULL;
    }
    onnx_value *list = new_list(c, is_comparison(rule) ? LZ_BOOL : last->dtype, shape_of_list(widest));
    for (int i = 0; i < list->count; i++) {
        item at[3] = {0};
        for (int k = 0; k < count; k++) at[k] = operands[k]->items[operands[k]->count == 1 ? 0 : i];
        if (!on_items(c, rule, last->dtype, at, &list->items[i])) return NULL;
    }
    return list;
}

/* Sizes are taken to fit int32, and float32 to hold them. */
static bool cast_varying(onnx_call *c, item i, lz_dtype to, item *result) {
    if (to == LZ_BOOL)
        *result = (item){holds(c, lz_ne(i.size, int_number(c, 0)))};
    else if (kind_of(to) == KIND_INTEGER && i.divisor != 1)
        *result = item_of_number(c, lz_trunc_divide(i.size, int_number(c, i.divisor)));
    else
        *result = i;
    return to == LZ_BOOL || to == LZ_INT32 || to == LZ_INT64 || to == LZ_FLOAT32 || to == LZ_FLOAT64;
}

static bool cast_known(item i, lz_dtype from, lz_dtype to, item *result) {
    bool is_real = kind_of(from) == KIND_FLOAT;
    if (to == LZ_BOOL)
        *result = (item){i.integer || i.real != 0};
    else if (kind_of(to) == KIND_FLOAT)
        *result = rounded(is_real ? i.real : (double)i.integer, to);
    else if (!is_real || fabs(i.real) < 0x1p62)
        *result = wrapped((uint64_t)(is_real ? (int64_t)i.real : i.integer), to);
    else
        return false;
    return true;
}

const onnx_value *cast_list(onnx_call *c, const onnx_value *list, lz_dtype dtype) {
    if (!is_listed(list) || !can_be_listed(dtype, shape_of_list(list), MAX_ITEMS)) return NULL;
    onnx_value *cast = new_list(c, dtype, shape_of_list(list));
    for (int i = 0; i < list->count; i++) {
        item at = list->items[i], *result = &cast->items[i];
        if (varies(at) ? !cast_varying(c, at, dtype, result) : !cast_known(at, list->dtype, dtype, result)) return NULL;
    }
    return cast;
}
