#include "files/array.h"

#include <inttypes.h>
#include <string.h>

#include "kernels/cpu/thread_count.h"
#include "ops/tensor.h"
#include "support/dtype.h"
#include "support/memory.h"

bool array_add_axis(stored_array *a, int64_t size, failure *f) {
    if (a->rank == LZ_MAX_RANK) return fail(f, LZ_ERROR_LIMIT, "an array has more than %d dimensions", LZ_MAX_RANK);
    int64_t room = LZ_MAX_ELEMENTS;
    for (int i = 0; i < a->rank; i++) room /= a->shape[i] ? a->shape[i] : 1;
    if (size > room) return fail(f, LZ_ERROR_LIMIT, "an array has more than %" PRId64 " elements", LZ_MAX_ELEMENTS);
    a->shape[a->rank++] = size;
    return true;
}

uint64_t array_bytes(const stored_array *a) {
    uint64_t bytes = a->float8 ? 1 : (uint64_t)dtype_bytes(a->dtype);
    for (int i = 0; i < a->rank; i++) bytes *= (uint64_t)a->shape[i];
    return bytes;
}

/* Turns the stored byte order into this machine's, or back. */
static void convert_byte_order(uint8_t *data, const stored_array *a) {
    if (a->is_big_endian == HOST_IS_BIG_ENDIAN) return;
    int width = dtype_bytes(real_dtype(a->dtype));
    for (uint8_t *word = data, *end = data + array_bytes(a); word < end; word += width) {
        for (int low = 0, high = width - 1; low < high; low++, high--) {
            uint8_t byte = word[low];
            word[low] = word[high];
            word[high] = byte;
        }
    }
}

static bool check_tensor(lz_tensor t, failure *f) {
    if (is_none(t)) return fail(f, LZ_ERROR_ARGUMENT, "a tensor is missing");
    lz_status status = lz_check(t);
    return status == LZ_OK || fail(f, status, "%s", lz_error(t.context));
}

typedef struct reading {
    source *source;
    const stored_array *array;
    failure *failure;
} reading;

static bool read_elements(void *to, size_t bytes, void *user, failure *op_failure) {
    const reading *r = user;
    uint8_t *data = to;
    if (r->array->float8) bytes = array_bytes(r->array);
    if (!source_read(r->source, r->array->offset, data, bytes, "the array", r->failure))
        return fail(op_failure, r->failure->status, "%s", r->failure->message);
    if (r->array->float8)
        widen_float8(r->array->float8, data, bytes);
    else
        convert_byte_order(data, r->array);
    return true;
}

lz_tensor array_load(lz_context *ctx, source *s, const stored_array *a, failure *f) {
    if (!source_require(s, a->offset + array_bytes(a), "the array", f)) return LZ_NONE;
    int64_t order[LZ_MAX_RANK], shape[LZ_MAX_RANK];
    for (int i = 0; i < a->rank; i++) {
        order[i] = a->is_column_major ? a->rank - 1 - i : i;
        shape[i] = a->shape[order[i]];
    }
    USE_THREADS(lz_get_num_threads(ctx));
    lz_scope scope = lz_scope_begin(ctx);
    lz_tensor t = op_filled(ctx, "load", (lz_ints){shape, a->rank}, a->dtype, read_elements, &(reading){s, a, f});
    t = lz_scope_return(scope, a->is_column_major ? lz_permute(t, (lz_ints){order, a->rank}) : t);
    check_tensor(t, f);
    return t;
}

bool array_describe(lz_tensor t, stored_array *a, failure *f) {
    if (!check_tensor(t, f)) return false;
    if (lz_is_nested(t))
        return fail(f, LZ_ERROR_UNSUPPORTED, "a file cannot hold a nested tensor; save its values and sizes");
    *a = (stored_array){.dtype = lz_dtype_of(t), .rank = lz_dim(t)};
    for (int i = 0; i < a->rank; i++) a->shape[i] = lz_size(t, i);
    return true;
}

void array_save(sink *s, lz_tensor t, const stored_array *a) {
    if (s->failure->status != LZ_OK) return;
    uint64_t bytes = array_bytes(a);
    uint8_t *data = memory_allocate(bytes);
    if (!data) {
        fail_memory(s->failure);
        return;
    }
    lz_status status = lz_read(t, data, bytes);
    if (status == LZ_OK) {
        convert_byte_order(data, a);
        sink_write(s, data, bytes);
    } else {
        fail(s->failure, status, "%s", lz_error(t.context));
    }
    memory_free(data);
}

lz_tensor file_error_tensor(lz_context *ctx, const char *name, const char *path, const failure *f) {
    if (!ctx) return op_failed(NULL, name);
    /* A long path gives way to the cause. */
    size_t length = path ? strlen(path) : 0, hidden = length > PATH_BYTES_SHOWN ? length - PATH_BYTES_SHOWN : 0;
    fail(&recorder_of(ctx)->failure, f->status, "%s%s%s%s", hidden ? "..." : "", length ? path + hidden : "",
         length ? ": " : "", f->message);
    return op_failed(ctx, name);
}

lz_status file_status(lz_context *ctx, const char *name, const char *path, const failure *f) {
    if (f->status == LZ_OK || !ctx) return f->status;
    lz_scope scope = lz_scope_begin(ctx);
    lz_check(file_error_tensor(ctx, name, path, f));
    lz_scope_end(scope);
    return f->status;
}
