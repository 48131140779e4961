#include "onnx/call.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* ---- Failures ---- */

__attribute__((noreturn)) static void escape_with(onnx_call *c, lz_status status, const char *cause) {
    failure *f = c->run->failure;
    if (c->node)
        fail(f, status, "node %.100s (%.60s): %.330s", c->node->name, c->node->type, cause);
    else
        fail(f, status, "%s", cause);
    __builtin_unreachable();
}

void refuse_call(onnx_call *c, const char *format, ...) {
    char cause[FAILURE_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    escape_with(c, LZ_ERROR_ARGUMENT, cause);
}

void pass_error_on(onnx_call *c) {
    lz_status status = lz_error_status(c->context);
    escape_with(c, status ? status : LZ_ERROR_ARGUMENT, lz_error(c->context));
}

lz_tensor checked(onnx_call *c, lz_tensor t) {
    EXPECT(c, is_given(t), "a tensor is missing");
    if (lz_check(t)) pass_error_on(c);
    return t;
}

/* ---- Attributes ---- */

const attribute *attribute_named(onnx_call *c, const char *name) {
    for (int i = 0; name && i < c->node->attribute_count; i++)
        if (!strcmp(c->node->attributes[i].name, name)) return &c->node->attributes[i];
    return NULL;
}

const attribute *required_attribute(onnx_call *c, const char *name) {
    const attribute *a = attribute_named(c, name);
    EXPECT(c, a, "it needs the attribute %s", name);
    return a;
}

const attribute *attribute_of_kind(onnx_call *c, const char *name, attribute_kind kind) {
    static const char *const kinds[] = {
        [ATTRIBUTE_FLOAT] = "a float",           [ATTRIBUTE_INT] = "an integer",
        [ATTRIBUTE_STRING] = "a string",         [ATTRIBUTE_FLOATS] = "a list of floats",
        [ATTRIBUTE_INTS] = "a list of integers", [ATTRIBUTE_STRINGS] = "a list of strings"};
    const attribute *a = attribute_named(c, name);
    EXPECT(c, !a || a->kind == ATTRIBUTE_UNSTATED || a->kind == (int)kind, "%s must be %s", name, kinds[kind]);
    return a;
}

int64_t int_attribute(onnx_call *c, const char *name, int64_t otherwise) {
    const attribute *a = attribute_of_kind(c, name, ATTRIBUTE_INT);
    return a ? a->integer : otherwise;
}

double real_attribute(onnx_call *c, const char *name, double otherwise) {
    const attribute *a = attribute_of_kind(c, name, ATTRIBUTE_FLOAT);
    return a ? a->real : otherwise;
}

lz_ints ints_attribute(onnx_call *c, const char *name) {
    const attribute *a = attribute_of_kind(c, name, ATTRIBUTE_INTS);
    return a ? a->integers : LZ_NO_INTS;
}

int64_t count_attribute(onnx_call *c, const char *name, int64_t otherwise) {
    int64_t count = int_attribute(c, otherwise ? name : required_attribute(c, name)->name, otherwise);
    EXPECT(c, count >= 1 && count <= INT32_MAX, "%s cannot be %" PRId64, name, count);
    return count;
}

int choice_among(onnx_call *c, const char *name, int otherwise, const char *const *choices) {
    const attribute *a = attribute_of_kind(c, name, ATTRIBUTE_STRING);
    if (!a || !*a->text) return otherwise;
    for (int i = 0; choices[i]; i++)
        if (!strcmp(a->text, choices[i])) return i;
    refuse_call(c, "%s cannot be '%.60s'", name, a->text);
}

const element_type *type_attribute(onnx_call *c, const char *name, const element_type *otherwise) {
    int64_t code = int_attribute(c, name, 0);
    const element_type *type = code || !otherwise ? element_type_numbered(code) : otherwise;
    EXPECT(c, type->dtype != LZ_INFER, "%s cannot be %s", name, type->name);
    return type;
}

/* ---- Inputs and outputs ---- */

static const onnx_value *value_read(onnx_call *c, int place) {
    int id = c->node->reads.ids[place];
    return id == NO_VALUE ? NULL : c->run->values[id];
}

bool names_input(onnx_call *c, int index) {
    return index < c->node->input_count && c->node->reads.ids[index] != NO_VALUE;
}

const onnx_value *optional_value(onnx_call *c, int index) {
    return index < c->node->input_count ? value_read(c, index) : NULL;
}

const onnx_value *input_value(onnx_call *c, int index) {
    const onnx_value *v = optional_value(c, index);
    EXPECT(c, v, "it needs input %d", index);
    return v;
}

const onnx_value *prepared(onnx_call *c, int index) {
    return value_read(c, c->node->input_count + index);
}

lz_tensor input(onnx_call *c, int index) {
    lz_tensor t = as_tensor(c, input_value(c, index));
    return c->node->op->is_widened ? at_least_float32(c, t) : t;
}

lz_tensor optional_input(onnx_call *c, int index) {
    return optional_value(c, index) ? input(c, index) : LZ_NONE;
}

bool inputs_are_listed(onnx_call *c, int first) {
    for (int i = first; i < c->node->input_count; i++)
        if (value_read(c, i) && !is_listed(value_read(c, i))) return false;
    return true;
}

bool inputs_are_known(onnx_call *c, int first) {
    for (int i = first; i < c->node->input_count; i++)
        if (value_read(c, i) && !is_known(value_read(c, i))) return false;
    return true;
}

/* No size is as large, and no token or LZ_UNSET is as small. */
static int64_t within_reach(int64_t integer) {
    return larger(smaller(integer, 2 * LZ_MAX_ELEMENTS), -2 * LZ_MAX_ELEMENTS);
}

static lz_ints integers_input(onnx_call *c, int index, const char *name, bool may_vary) {
    const onnx_value *v = optional_value(c, index), *list = v ? as_list(c, v) : NULL;
    EXPECT(c, !list || kind_of(list->dtype) <= KIND_INTEGER, "input %d must hold integers", index);
    lz_ints given = ints_attribute(c, name);
    int count = list ? list->count : given.count;
    int64_t *integers = CALL_NEW(c, int64_t, count);
    for (int i = 0; i < count; i++) {
        item at = list ? list->items[i] : (item){given.values[i]};
        integers[i] = may_vary && varies(at) ? at.integer : within_reach(pinned_integer(c, at));
    }
    return (lz_ints){integers, count};
}

lz_extents sizes_input(onnx_call *c, int index, const char *name) {
    return integers_input(c, index, name, true);
}

lz_ints ints_input(onnx_call *c, int index, const char *name) {
    return integers_input(c, index, name, false);
}

static int64_t only_integer(onnx_call *c, int index, lz_ints integers) {
    EXPECT(c, integers.count == 1, "input %d must have one element", index);
    return integers.values[0];
}

lz_extent size_input(onnx_call *c, int index, lz_extent otherwise) {
    return optional_value(c, index) ? only_integer(c, index, sizes_input(c, index, NULL)) : otherwise;
}

int64_t int_input(onnx_call *c, int index, int64_t otherwise) {
    return optional_value(c, index) ? only_integer(c, index, ints_input(c, index, NULL)) : otherwise;
}

double real_input(onnx_call *c, int index, double otherwise) {
    if (!optional_value(c, index)) return otherwise;
    const onnx_value *list = as_list(c, input_value(c, index));
    EXPECT(c, list->count == 1, "input %d must have one element", index);
    return pinned_real(c, list->items[0], list->dtype);
}

bool wants_output(onnx_call *c, int index) {
    return index < c->node->outputs.count && c->node->outputs.ids[index] != NO_VALUE;
}

lz_tensor give_value(onnx_call *c, int index, const onnx_value *v) {
    if (wants_output(c, index)) c->run->values[c->node->outputs.ids[index]] = v;
    return LZ_NONE;
}

void give_tensor(onnx_call *c, int index, lz_tensor t) {
    if (wants_output(c, index)) give_value(c, index, tensor_value(c, t));
}

/* A list becomes a row-major tensor of its own, so the view's strides say which items it has. */
static onnx_value *list_of_view(onnx_call *c, const onnx_value *source, lz_tensor view) {
    int64_t sizes[LZ_MAX_RANK], strides[LZ_MAX_RANK], offset = lz_storage_offset(view);
    lz_ints shape = {sizes, lz_dim(view)};
    for (int i = 0; i < shape.count; i++) sizes[i] = lz_size(view, i), strides[i] = lz_stride(view, i);
    if (!can_be_listed(source->dtype, shape, larger(source->count, MAX_COMPUTED_ITEMS))) return NULL;
    onnx_value *list = new_list(c, source->dtype, shape);
    for (int i = 0; i < list->count; i++) {
        int64_t at = offset, rest = i;
        for (int axis = shape.count - 1; axis >= 0; rest /= sizes[axis--]) at += rest % sizes[axis] * strides[axis];
        list->items[i] = source->items[at];
    }
    return list;
}

lz_tensor give_view(onnx_call *c, int index, const onnx_value *source, lz_tensor tensor, lz_tensor view) {
    checked(c, view);
    bool picks_items = is_listed(source) && inputs_are_known(c, 1) && lz_shares_storage(tensor, view);
    onnx_value *v = picks_items ? list_of_view(c, source, view) : NULL;
    if (!v) v = tensor_value(c, view);
    v->narrow = source->narrow;
    return give_value(c, index, v);
}

/* ---- Tensors and their sizes ---- */

int rank_of(onnx_call *c, lz_tensor t) {
    return lz_dim(checked(c, t));
}

lz_dtype dtype_of(onnx_call *c, lz_tensor t) {
    return lz_dtype_of(checked(c, t));
}

lz_tensor at_least_float32(onnx_call *c, lz_tensor t) {
    return is_half(dtype_of(c, t)) ? lz_to(t, LZ_FLOAT32) : t;
}

void expect_rank(onnx_call *c, lz_tensor t, int rank, const char *what) {
    EXPECT(c, rank_of(c, t) == rank, "%s must have %d dimensions, not %d", what, rank, lz_dim(t));
}

int axis_within(onnx_call *c, int64_t axis, int rank) {
    EXPECT(c, axis >= -rank && axis < rank, "axis %" PRId64 " is out of range for %d dimensions", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

lz_extent *extents_of_tensor(onnx_call *c, lz_tensor t) {
    lz_extent *sizes = CALL_NEW(c, lz_extent, LZ_MAX_RANK);
    for (int i = rank_of(c, t); i--;) sizes[i] = size_along(t, i);
    return sizes;
}

int64_t fixed_size(onnx_call *c, lz_tensor t, int64_t dim) {
    return lz_size(t, axis_within(c, dim, rank_of(c, t)));
}

int64_t fixed_integer(onnx_call *c, lz_tensor t) {
    int64_t integer;
    if (lz_item_int(t, &integer)) pass_error_on(c);
    return integer;
}

bool holds(onnx_call *c, lz_tensor condition) {
    return fixed_integer(c, condition);
}

bool has_size(onnx_call *c, lz_tensor t, int64_t dim, int64_t size) {
    item own = item_of_number(c, lz_size_of(t, dim));
    return varies(own) ? holds(c, lz_eq(own.size, int_number(c, size))) : own.integer == size;
}

lz_tensor count_up_to(onnx_call *c, lz_tensor end) {
    return lz_arange(int_number(c, 0), end, int_number(c, 1), LZ_INT64);
}

lz_tensor with_trailing_axes(lz_tensor t, int count) {
    for (int i = 0; i < count; i++) t = lz_unsqueeze(t, -1);
    return t;
}

/* ---- Functions for loops and branches ---- */

typedef struct body_recording {
    const call_body *body;
    const lz_tensor *args;
    lz_tensor *results;
    int returned;
} body_recording;

static void record_body(void *state) {
    body_recording *r = state;
    r->returned = r->body->record(r->body->call, r->args, r->results, r->body->state);
}

static int call_body_function(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)ctx, (void)count;
    body_recording r = {user, args, results};
    return attempt(r.body->call->run->failure, record_body, &r) ? r.returned : -1;
}

lz_function function_of_body(call_body *body) {
    return (lz_function){call_body_function, body};
}

/* A body's own failure is held already, and so is the one that stays. */
void check_body(onnx_call *c, int returned) {
    if (returned < 0) pass_error_on(c);
}
