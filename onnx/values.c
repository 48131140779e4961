/* Between tensors and lists of items. */
#include "kernels/loop/float_bits.h"
#include "onnx/call.h"
#include "ops/tensor.h"

/* Enough for the pads or the region of a tensor of any rank. */
enum { MAX_CONSTANT_ITEMS = 2 * LZ_MAX_RANK };

onnx_value *tensor_value(onnx_call *c, lz_tensor t) {
    onnx_value *v = CALL_NEW(c, onnx_value, 1);
    *v = (onnx_value){VALUE_TENSOR, dtype_of(c, t), .tensor = t};
    return v;
}

bool can_be_listed(lz_dtype dtype, lz_ints shape, int64_t most_items) {
    if (dtype == LZ_UINT64 || kind_of(dtype) == KIND_COMPLEX || shape.count > MAX_LISTED_RANK) return false;
    int64_t count = 1;
    for (int i = 0; i < shape.count; i++) {
        if (shape.values[i] < 0 || shape.values[i] > most_items) return false;
        count *= shape.values[i];
    }
    return count <= most_items;
}

bool suits_a_list(lz_dtype dtype, lz_ints shape) {
    return can_be_listed(dtype, shape, dtype == LZ_INT64 && shape.count == 1 ? MAX_ITEMS : MAX_CONSTANT_ITEMS);
}

onnx_value *new_list(onnx_call *c, lz_dtype dtype, lz_ints shape) {
    onnx_value *list = CALL_NEW(c, onnx_value, 1);
    *list = (onnx_value){VALUE_LISTED, dtype, .count = 1, .rank = shape.count};
    for (int i = 0; i < shape.count; i++) list->count *= (int)(list->shape[i] = shape.values[i]);
    list->items = CALL_NEW(c, item, list->count);
    return list;
}

static item item_in(const void *data, lz_dtype dtype, int i) {
    switch (dtype) {
    case LZ_BOOL: return (item){((const uint8_t *)data)[i] != 0};
    case LZ_UINT8: return (item){((const uint8_t *)data)[i]};
    case LZ_INT8: return (item){((const int8_t *)data)[i]};
    case LZ_UINT16: return (item){((const uint16_t *)data)[i]};
    case LZ_INT16: return (item){((const int16_t *)data)[i]};
    case LZ_UINT32: return (item){((const uint32_t *)data)[i]};
    case LZ_INT32: return (item){((const int32_t *)data)[i]};
    case LZ_INT64: return (item){((const int64_t *)data)[i]};
    case LZ_FLOAT16: return (item){.real = f32_of_f16(((const uint16_t *)data)[i])};
    case LZ_BFLOAT16: return (item){.real = f32_of_bf16(((const uint16_t *)data)[i])};
    case LZ_FLOAT32: return (item){.real = ((const float *)data)[i]};
    default: return (item){.real = ((const double *)data)[i]};
    }
}

onnx_value *list_of_data(onnx_call *c, lz_dtype dtype, lz_ints shape, const void *data) {
    onnx_value *list = new_list(c, dtype, shape);
    for (int i = 0; i < list->count; i++) list->items[i] = item_in(data, dtype, i);
    return list;
}

bool is_known(const onnx_value *v) {
    for (int i = 0; is_listed(v) && i < v->count; i++)
        if (varies(v->items[i])) return false;
    return is_listed(v);
}

bool is_surely_zero(onnx_call *c, const onnx_value *v) {
    if (!is_known(v)) return !v || (c->run->is_loading && !holds(c, lz_any(as_tensor(c, v), LZ_NO_INTS, false)));
    for (int i = 0; i < v->count; i++)
        if (v->items[i].integer || v->items[i].real != 0) return false;
    return true;
}

int value_rank(onnx_call *c, const onnx_value *v) {
    return is_listed(v) ? v->rank : rank_of(c, as_tensor(c, v));
}

/* ---- Items ---- */

/* The number is made anew, so that later arithmetic on it has no history to follow. */
item item_of_number(onnx_call *c, lz_tensor integer) {
    lz_extent size = lz_as_size(checked(c, integer));
    if (!is_size_token(size)) return (item){size};
    return (item){size, .size = checked(c, number_of_size(c->context, size)), .divisor = 1};
}

lz_tensor number_of_item(onnx_call *c, item i, lz_dtype dtype) {
    if (kind_of(dtype) == KIND_FLOAT)
        return varies(i) ? lz_div(i.size, real_number(c, (double)i.divisor)) : real_number(c, i.real);
    return varies(i) ? i.size : dtype == LZ_BOOL ? lz_bool(c->context, i.integer) : int_number(c, i.integer);
}

int64_t pinned_integer(onnx_call *c, item i) {
    return varies(i) ? fixed_integer(c, i.size) : i.integer;
}

double pinned_real(onnx_call *c, item i, lz_dtype dtype) {
    if (varies(i)) return (double)pinned_integer(c, i) / (double)i.divisor;
    return kind_of(dtype) == KIND_FLOAT ? i.real : (double)i.integer;
}

/* ---- Lists as tensors ---- */

static lz_tensor tensor_of_known(onnx_call *c, const onnx_value *list) {
    lz_dtype stored = kind_of(list->dtype) == KIND_FLOAT ? widened(list->dtype) : LZ_INT64;
    void *data = CALL_NEW(c, int64_t, list->count);
    for (int i = 0; i < list->count; i++) {
        if (stored == LZ_INT64) ((int64_t *)data)[i] = list->items[i].integer;
        if (stored == LZ_FLOAT32) ((float *)data)[i] = (float)list->items[i].real;
        if (stored == LZ_FLOAT64) ((double *)data)[i] = list->items[i].real;
    }
    return lz_to(lz_from_data(c->context, data, shape_of_list(list), stored), list->dtype);
}

static lz_tensor tensor_of_list(onnx_call *c, const onnx_value *list) {
    if (list->count == 1)
        return lz_full(shape_of_list(list), number_of_item(c, list->items[0], list->dtype), list->dtype);
    if (is_known(list)) return tensor_of_known(c, list);
    lz_tensor *elements = CALL_NEW(c, lz_tensor, list->count);
    for (int i = 0; i < list->count; i++)
        elements[i] = lz_full(LZ_NO_INTS, number_of_item(c, list->items[i], list->dtype), list->dtype);
    return lz_view(lz_stack(elements, list->count, 0), shape_of_list(list));
}

/* The tensor is not kept with the list, since one that was made in a loop's body ends with that. */
lz_tensor as_tensor(onnx_call *c, const onnx_value *v) {
    if (!v) return LZ_NONE;
    EXPECT(c, v->form != VALUE_SEQUENCE, "it is given a sequence where it needs a tensor");
    return is_listed(v) ? checked(c, tensor_of_list(c, v)) : v->tensor;
}

/* ---- Tensors as lists ---- */

/* A trace can wait only for integers, so a float is read by its bits. */
static item measured_item(onnx_call *c, lz_tensor element, lz_dtype dtype) {
    if (kind_of(dtype) != KIND_FLOAT) {
        item integer = item_of_number(c, lz_to(element, LZ_INT64));
        return dtype == LZ_BOOL && varies(integer) ? (item){holds(c, lz_ne(integer.size, int_number(c, 0)))} : integer;
    }
    lz_tensor bits = lz_view_dtype(lz_to(element, LZ_FLOAT32), LZ_INT32);
    return (item){.real = f32_of_bits((uint32_t)pinned_integer(c, item_of_number(c, lz_to(bits, LZ_INT64))))};
}

const onnx_value *as_list(onnx_call *c, const onnx_value *v) {
    if (is_listed(v)) return v;
    lz_tensor t = as_tensor(c, v);
    int64_t sizes[LZ_MAX_RANK];
    lz_ints shape = {sizes, rank_of(c, t)};
    for (int i = 0; i < shape.count; i++) sizes[i] = lz_size(t, i);
    EXPECT(c, can_be_listed(v->dtype, shape, MAX_ITEMS), "an input that gives settings may have at most %d numbers",
           MAX_ITEMS);
    EXPECT(c, !c->run->is_speculating, "a size depends on data");
    onnx_value *list = new_list(c, v->dtype, shape);
    t = lz_reshape(t, LZ_INTS(list->count));
    for (int i = 0; i < list->count; i++) list->items[i] = measured_item(c, lz_select(t, 0, i), v->dtype);
    return list;
}
