/* Data in and out: numbers, copies and moves between devices. */
#include <inttypes.h>
#include <math.h>

#include "ops/core/access.h"
#include "runtime/packed_copies.h"
#include "support/float_state.h"

static lz_tensor number_tensor(lz_context *ctx, lz_dtype dtype, number value) {
    if (!ctx) return LZ_NONE;
    slot *s = slot_for(ctx, ir_scalar(&ctx->builder, dtype, 0, NULL, value));
    if (!s) return op_failed(ctx, "number");
    s->tensor.is_number = s->tensor.storage->is_number = true;
    nodes_drop_fresh(ctx);
    return handle_of(s);
}

lz_tensor lz_bool(lz_context *ctx, bool value) {
    return number_tensor(ctx, LZ_BOOL, (number){.integer = value});
}

lz_tensor lz_int(lz_context *ctx, int64_t value) {
    return number_tensor(ctx, LZ_INT64, (number){.integer = value});
}

lz_tensor lz_uint(lz_context *ctx, uint64_t value) {
    return number_tensor(ctx, value > INT64_MAX ? LZ_UINT64 : LZ_INT64, (number){.integer = (int64_t)value});
}

lz_tensor lz_float(lz_context *ctx, double value) {
    return number_tensor(ctx, LZ_FLOAT64, (number){.real = value});
}

lz_tensor lz_complex_number(lz_context *ctx, double real, double imag) {
    return number_tensor(ctx, LZ_COMPLEX128, (number){.real = real, .imag = imag});
}

bool is_valid_type(lz_context *ctx, lz_ints shape, lz_dtype dtype) {
    failure *f = &ctx->failure;
    if (!is_dtype(dtype)) return fail(f, LZ_ERROR_ARGUMENT, "%d is not a dtype", dtype);
    if (shape.count < 0 || (shape.count && !shape.values)) return fail(f, LZ_ERROR_ARGUMENT, "the shape is not a list");
    if (shape.count > LZ_MAX_RANK)
        return fail(f, LZ_ERROR_LIMIT, "a tensor may have at most %d dimensions, not %d", LZ_MAX_RANK, shape.count);
    for (int i = 0; i < shape.count; i++) {
        if (shape.values[i] < 0) return fail(f, LZ_ERROR_ARGUMENT, "size %" PRId64 " is negative", shape.values[i]);
        if (shape.values[i] > LZ_MAX_ELEMENTS) return fail(f, LZ_ERROR_LIMIT, "a size may be at most 2^48");
    }
    return !f->status;
}

static bool upload(lz_context *ctx, const node *to, const void *from) {
    device *d = ctx->devices[to->device]->executor.device;
    const device_memory *m = &traced_of(to)->buffer->memory;
    return !m->bytes || d->ops->upload(d, m->data, 0, from, m->bytes, &ctx->failure);
}

static bool download(lz_context *ctx, const storage *from, size_t offset, void *to, size_t bytes) {
    device *d = ctx->devices[from->memory->device]->executor.device;
    device_memory *m = &buffer_of(from)->memory;
    original_hold(m);
    bool is_done = !bytes || d->ops->download(d, m->data, offset, to, bytes, &ctx->failure);
    original_release(m);
    return is_done;
}

bool storage_read_size(lz_context *ctx, const storage *s, int64_t *value) {
    if (!download(ctx, s, 0, value, sizeof *value)) return false;
    *value = larger(smaller(*value, INT64_C(1) << 60), -(INT64_C(1) << 60));
    return true;
}

/* A new input on `device_id`, which `fill` writes through host memory. */
static node *filled(lz_context *ctx, int device_id, lz_dtype dtype, int rank, const extent *shape, data_source fill,
                    void *user) {
    node *on_host = node_with_memory(ctx, HOST, dtype, rank, shape);
    if (!on_host) return NULL;
    const device_memory *m = &traced_of(on_host)->buffer->memory;
    if (!fill(m->data, m->bytes, user, &ctx->failure)) return NULL;
    /* Kernels count on a bool being 0 or 1. */
    for (uint8_t *at = m->data, *end = at + m->bytes; dtype == LZ_BOOL && at < end; at++) *at = *at != 0;
    if (device_id == HOST) return on_host;
    node *n = node_with_memory(ctx, device_id, dtype, rank, shape);
    return n && upload(ctx, n, m->data) ? n : NULL;
}

lz_tensor op_filled(lz_context *ctx, const char *name, lz_ints shape, lz_dtype dtype, data_source fill, void *user) {
    if (!ctx || !is_valid_type(ctx, shape, dtype)) return op_failed(ctx, name);
    extent sizes[LZ_MAX_RANK];
    extents_of(shape.count, shape.values, sizes);
    slot *s = slot_for(ctx, filled(ctx, default_device(ctx), dtype, shape.count, sizes, fill, user));
    return s ? op_finish(ctx, handle_of(s)) : op_failed(ctx, name);
}

static bool copy_in(void *data, size_t bytes, void *from, failure *f) {
    if (bytes && !from) return fail(f, LZ_ERROR_ARGUMENT, "the data is NULL");
    if (bytes) memcpy(data, from, bytes);
    return true;
}

lz_tensor lz_from_data(lz_context *ctx, const void *data, lz_ints shape, lz_dtype dtype) {
    return op_filled(ctx, "from_data", shape, dtype, copy_in, (void *)data);
}

static bool copy_from_storage(void *data, size_t bytes, void *from, failure *f) {
    return download((lz_context *)((char *)f - offsetof(lz_context, failure)), from, 0, data, bytes);
}

static node *copy_of_memory(lz_context *ctx, storage *from, int device_id) {
    const node *n = from->memory;
    return filled(ctx, device_id, n->dtype, n->rank, shape_of(n), copy_from_storage, from);
}

/* A new input on `device_id` that holds what `value` does. It ends the life of fresh nodes. */
static node *transfer(lz_context *ctx, node *value, int device_id) {
    if (value && value->traits & TRAIT_TRANSIENT)
        fail(&ctx->failure, LZ_ERROR_UNSUPPORTED,
             "a value cannot change device inside a transform or a compiled program");
    storage *from = sync_copy(ctx, value, REASON_SYNC_TRANSFER);
    if (!from) return NULL;
    node *moved = copy_of_memory(ctx, from, device_id);
    storage_release(ctx, from);
    return moved;
}

/* As in PyTorch, a tensor that fills its storage keeps its strides, and any other becomes contiguous. */
lz_tensor lz_to_device(lz_tensor t, const char *name) {
    lz_context *ctx = t.context;
    const tensor *x = op_argument(t);
    device *d = x ? device_find(name ? name : "", &ctx->failure) : NULL;
    int device_id = d ? device_number(ctx, d) : 0;
    if (!device_id) return op_failed(ctx, "to_device");
    if (x->is_number || device_of(ctx, x->storage->value) == device_id) return op_view("to_device", x);
    symbols *table = &ctx->symbols;
    bool is_dense = extent_equal(table, shape_volume(table, x->view.rank, x->view.sizes), tensor_storage_volume(x)) &&
                    !view_overlaps_itself(table, &x->view);
    slot *s = slot_for(ctx, transfer(ctx, is_dense ? x->storage->value : tensor_read(x), device_id));
    if (!s) return op_failed(ctx, "to_device");
    if (is_dense) tensor_describe(&s->tensor, x);
    s->tensor.is_nested = x->is_nested;
    return op_finish(ctx, handle_of(s));
}

static bool read_elements(const tensor *t, void *data, size_t bytes, reason why) {
    lz_context *ctx = t->context;
    storage *s = t->storage;
    bool is_in_place = t->dtype == s->value->dtype && !t->is_conjugated && !t->is_negated && !t->is_number &&
                       !(s->value->traits & TRAIT_TRANSIENT) && view_is_contiguous(&ctx->symbols, &t->view);
    if (is_in_place) {
        size_t offset = (size_t)extent_pin(&ctx->symbols, t->view.offset) * (size_t)dtype_bytes(t->dtype);
        return sync_storages(ctx, &s, 1, why) && download(ctx, s, offset, data, bytes);
    }
    if (!(s = sync_copy(ctx, tensor_read(t), why))) return false;
    bool is_done = download(ctx, s, 0, data, bytes);
    storage_release(ctx, s);
    return is_done;
}

static int64_t element_count(const tensor *t) {
    return extent_pin(symbols_of(t), shape_volume(symbols_of(t), t->view.rank, t->view.sizes));
}

lz_status lz_read(lz_tensor t, void *data, size_t bytes) {
    const tensor *x = op_argument(t);
    if (!x) return report(t.context, "read");
    size_t exact = (size_t)element_count(x) * (size_t)dtype_bytes(x->dtype);
    if (bytes != exact)
        fail(failure_of(x), LZ_ERROR_ARGUMENT, "a %s tensor of shape %s has %zu bytes, not %zu",
             lz_dtype_name(x->dtype), shape_describe(symbols_of(x), x->view.rank, x->view.sizes).text, exact, bytes);
    else if (bytes && !data)
        fail(failure_of(x), LZ_ERROR_ARGUMENT, "the destination is NULL");
    else if (error_raise_deferred(t.context))
        read_elements(x, data, bytes, REASON_SYNC_READ);
    return report(t.context, "read");
}

typedef union element {
    uint8_t u8;
    int8_t i8;
    int16_t i16;
    uint16_t u16;
    int32_t i32;
    uint32_t u32;
    int64_t i64;
    float f32[2];
    double f64[2];
} element;

static double float16_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                      : ldexp(fraction, -24);
    return bits >> 15 ? -magnitude : magnitude;
}

static number number_of(element e, lz_dtype dtype) {
    switch (dtype) {
    case LZ_BOOL: return (number){.integer = e.u8 != 0};
    case LZ_UINT8: return (number){.integer = e.u8};
    case LZ_UINT16: return (number){.integer = e.u16};
    case LZ_UINT32: return (number){.integer = e.u32};
    case LZ_INT8: return (number){.integer = e.i8};
    case LZ_INT16: return (number){.integer = e.i16};
    case LZ_INT32: return (number){.integer = e.i32};
    case LZ_UINT64:
    case LZ_INT64: return (number){.integer = e.i64};
    case LZ_FLOAT16: return (number){.real = float16_value(e.u16)};
    case LZ_BFLOAT16: return (number){.real = (element){.u32 = (uint32_t)e.u16 << 16}.f32[0]};
    case LZ_FLOAT32:
    case LZ_COMPLEX64: return (number){.real = e.f32[0], .imag = e.f32[1]};
    default: return (number){.real = e.f64[0], .imag = e.f64[1]};
    }
}

/* A value that takes no run to find. */
static bool is_at_hand(const tensor *t, number *value) {
    extent integer;
    if (tensor_known_number(t, value)) return true;
    if (!t->context->tracing.trace) return false;
    if (!tensor_known_extent(t, &integer))
        return t->is_number && trace_pin_number(t->context, t->storage->value, value);
    *value = (number){.integer = extent_pin(symbols_of(t), integer)};
    return true;
}

static bool read_number(const tensor *t, number *value, reason why) {
    if (is_at_hand(t, value)) return why != REASON_SYNC_READ || sync_storages(t->context, NULL, 0, why);
    if (element_count(t) != 1)
        return fail(failure_of(t), LZ_ERROR_ARGUMENT, "a tensor of shape %s is not one number",
                    shape_describe(symbols_of(t), t->view.rank, t->view.sizes).text);
    element e = {.f64 = {0, 0}};
    if (!read_elements(t, &e, (size_t)dtype_bytes(t->dtype), why)) return false;
    *value = number_of(e, t->dtype);
    return true;
}

static bool check_fits_int64(const tensor *t, number value) {
    bool fits = kind_of(t->dtype) > KIND_INTEGER ? value.real >= -0x1p63 && value.real < 0x1p63
                                                 : t->dtype != LZ_UINT64 || value.integer >= 0;
    return fits || fail(failure_of(t), LZ_ERROR_ARGUMENT, "the value does not fit in an int64");
}

bool tensor_demand_number(const tensor *t, number *value) {
    return t && read_number(t, value, REASON_SYNC_POSITION) && (t->dtype != LZ_UINT64 || check_fits_int64(t, *value));
}

static lz_status item(lz_tensor t, dtype_kind kind, void *destination) {
    USE_DEFAULT_FLOAT_STATE;
    const tensor *x = op_argument(t);
    number value;
    if (x && !destination) fail(failure_of(x), LZ_ERROR_ARGUMENT, "the destination is NULL");
    if (!x || !destination || !error_raise_deferred(t.context) || !read_number(x, &value, REASON_SYNC_READ))
        return report(t.context, "item");
    number result = number_for(value, x->dtype, number_dtype(kind));
    if (kind_of(x->dtype) == KIND_COMPLEX && value.imag != 0)
        fail(failure_of(x), LZ_ERROR_ARGUMENT, "the value has an imaginary part; use lz_read");
    else if (kind != KIND_INTEGER || check_fits_int64(x, value))
        memcpy(destination, &result, sizeof(int64_t));
    return report(t.context, "item");
}

lz_status lz_item(lz_tensor t, double *value) {
    return item(t, KIND_FLOAT, value);
}

lz_status lz_item_int(lz_tensor t, int64_t *value) {
    return item(t, KIND_INTEGER, value);
}
