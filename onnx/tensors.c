/* Reading constants. A tensor's elements are raw bytes, external data, or a list of numbers. */
#include <inttypes.h>

#include "files/array.h"
#include "onnx/loader.h"

/* The elements as little-endian bytes at an offset of a source. */
typedef struct stored_bytes {
    source own, *source;
    uint64_t offset;
} stored_bytes;

/* Where the numbers are wider than what they hold, each gives `width` bytes. */
static source source_of_numbers(loader *l, const void *numbers, size_t count, size_t number_bytes, size_t width) {
    if (width == number_bytes && !HOST_IS_BIG_ENDIAN) return source_of_bytes(numbers, count * width);
    uint8_t *bytes = ARENA_NEW(&l->scratch, uint8_t, count * width + 1);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = number_bytes == 4 ? ((const uint32_t *)numbers)[i] : ((const uint64_t *)numbers)[i];
        for (size_t k = 0; k < width; k++) bytes[i * width + k] = (uint8_t)(bits >> 8 * k);
    }
    return source_of_bytes(bytes, count * width);
}

static source listed_source(loader *l, const onnx_Tensor *message, const element_type *type) {
    size_t count, width = (size_t)divide_up(type->bits, 8);
    const void *numbers;
    switch (real_dtype(type->dtype)) {
    case LZ_FLOAT32: numbers = onnx_Tensor_floats(message, &count); return source_of_numbers(l, numbers, count, 4, 4);
    case LZ_FLOAT64: numbers = onnx_Tensor_doubles(message, &count); return source_of_numbers(l, numbers, count, 8, 8);
    case LZ_INT64: numbers = onnx_Tensor_int64s(message, &count); return source_of_numbers(l, numbers, count, 8, 8);
    case LZ_UINT32:
    case LZ_UINT64:
        numbers = onnx_Tensor_uint64s(message, &count);
        return source_of_numbers(l, numbers, count, 8, width);
    default: numbers = onnx_Tensor_int32s(message, &count); return source_of_numbers(l, numbers, count, 4, width);
    }
}

static void find_bytes(loader *l, const onnx_Tensor *message, const element_type *type, uint64_t bytes,
                       stored_bytes *s) {
    if (onnx_Tensor_is_external(message)) {
        s->source = external_source(l, message, bytes, &s->offset);
        return;
    }
    upb_StringView raw = onnx_Tensor_raw(message);
    s->own = raw.size ? source_of_bytes(raw.data, raw.size) : listed_source(l, message, type);
    s->source = &s->own;
    if (s->own.size != bytes)
        REFUSE_MODEL(l, "tensor %.*s needs %" PRIu64 " bytes, but has %" PRIu64, SHOWN(onnx_Tensor_name(message)),
                     bytes, s->own.size);
}

static stored_array describe_array(loader *l, const int64_t *sizes, size_t rank, lz_dtype dtype) {
    stored_array a = {dtype};
    for (size_t i = 0; i < rank; i++) {
        if (sizes[i] < 0) REFUSE_MODEL(l, "a tensor has a negative size");
        array_add_axis(&a, sizes[i], l->run.failure);
    }
    return a;
}

/* No failure may escape through an op. */
static lz_tensor load_array(loader *l, const stored_bytes *s, stored_array a) {
    failure cause = {0};
    a.offset = s->offset;
    lz_tensor t = array_load(l->run.context, s->source, &a, &cause);
    if (cause.status) fail(l->run.failure, cause.status, "%s", cause.message);
    return t;
}

/* The first element of each byte is in its low bits. */
static lz_tensor unpack_integers(onnx_call *c, lz_tensor bytes, const element_type *type, lz_ints shape,
                                 int64_t count) {
    lz_tensor shifts =
        lz_arange(int_number(c, 8 - type->bits), int_number(c, -1), int_number(c, -type->bits), LZ_UINT8);
    lz_tensor raised = lz_view_dtype(lz_bitwise_left_shift(lz_unsqueeze(bytes, 1), shifts), type->dtype);
    lz_tensor elements = lz_bitwise_right_shift(raised, int_number(c, 8 - type->bits));
    return lz_reshape(lz_narrow(lz_flatten(elements, 0, 1), 0, 0, count), shape);
}

/* Its pages go back to the system, so that a model is never held twice. */
static void discard_raw(loader *l, const onnx_Tensor *message) {
    upb_StringView raw = onnx_Tensor_raw(message);
    uintptr_t offset = (uintptr_t)raw.data - (uintptr_t)l->file;
    if (l->file && offset < l->file_bytes) memory_discard(l->file + offset, raw.size);
}

static onnx_value *read_dense(onnx_call *c, loader *l, const onnx_Tensor *message) {
    const element_type *type = message ? element_type_numbered(onnx_Tensor_element_type(message)) : NULL;
    if (!type || type->dtype == LZ_INFER) REFUSE_MODEL(l, "a part of a sparse tensor is missing");
    size_t rank;
    const int64_t *sizes = onnx_Tensor_sizes(message, &rank);
    stored_array a = describe_array(l, sizes, rank, type->dtype);
    lz_ints shape = {a.shape, a.rank};
    int64_t count = (int64_t)array_bytes(&a) / dtype_bytes(a.dtype), bytes = divide_up(count * type->bits, 8);
    stored_bytes s = {0};
    find_bytes(l, message, type, (uint64_t)bytes, &s);
    if (!is_narrow(type) && suits_a_list(a.dtype, shape) && !HOST_IS_BIG_ENDIAN) {
        int64_t data[MAX_ITEMS];
        source_read(s.source, s.offset, data, (size_t)bytes, "a tensor", l->run.failure);
        return list_of_data(c, a.dtype, shape, data);
    }
    a.float8 = type->float8 ? float8_named(type->float8) : NULL;
    lz_tensor t = load_array(l, &s, type->bits < 8 ? (stored_array){LZ_UINT8, 1, {bytes}} : a);
    discard_raw(l, message);
    onnx_value *v = tensor_value(c, type->bits < 8 ? unpack_integers(c, t, type, shape, count) : t);
    v->narrow = is_narrow(type) ? type : NULL;
    return v;
}

/* An index counts in row-major order, or is a row of coordinates. */
static onnx_value *read_sparse(onnx_call *c, loader *l, const onnx_SparseTensor *message) {
    lz_tensor values = as_tensor(c, read_dense(c, l, onnx_SparseTensor_values(message)));
    lz_tensor indices = as_tensor(c, read_dense(c, l, onnx_SparseTensor_indices(message))), columns[LZ_MAX_RANK];
    size_t rank;
    const int64_t *sizes = onnx_SparseTensor_sizes(message, &rank);
    stored_array a = describe_array(l, sizes, rank, dtype_of(c, values));
    lz_tensor dense = lz_zeros(c->context, (lz_ints){a.shape, a.rank}, a.dtype);
    if (rank_of(c, indices) == 1) {
        checked(c, lz_index_put_(lz_view(dense, LZ_INTS(-1)), &indices, 1, values, false));
        return tensor_value(c, dense);
    }
    EXPECT(c, fixed_size(c, indices, -1) == a.rank, "a sparse tensor's indices do not fit its shape");
    for (int i = 0; i < a.rank; i++) columns[i] = lz_select(indices, -1, i);
    return tensor_value(c, lz_index_put_(dense, columns, a.rank, values, false));
}

const onnx_value *read_constant(loader *l, const definition *d) {
    onnx_call c = {l->run.context, &l->run};
    return d->sparse ? read_sparse(&c, l, d->sparse) : read_dense(&c, l, d->stored);
}
