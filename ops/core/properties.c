/* What a tensor is, without computing it. Asking for a run-time integer ties a trace to its value. */
#include <inttypes.h>

#include "ops/core/context.h"

static const tensor *subject(lz_tensor t, const char *name) {
    const tensor *x = op_argument(t);
    if (UNLIKELY(!x) && !is_none(t)) error_take(t.context, name);
    return x;
}

/* Symbolic arithmetic can run out of memory. */
static int64_t checked(const tensor *t, const char *name, int64_t answer) {
    if (LIKELY(!failure_of(t)->status)) return answer;
    error_take(t->context, name);
    return -1;
}

static int64_t value_of(const tensor *t, const char *name, extent e) {
    if (is_ragged(symbols_of(t), e)) return LZ_RAGGED;
    return checked(t, name, is_constant(e) ? constant_of(e) : extent_pin(symbols_of(t), e));
}

static int64_t along(lz_tensor t, const char *name, int64_t dim, bool is_stride) {
    const tensor *x = subject(t, name);
    if (!x) return -1;
    int rank = x->view.rank;
    if (dim < -rank || dim >= rank) {
        fail(failure_of(x), LZ_ERROR_INDEX, "dimension %" PRId64 " is out of range for a tensor with %d", dim, rank);
        return checked(x, name, -1);
    }
    return value_of(x, name, (is_stride ? x->view.strides : x->view.sizes)[dim < 0 ? dim + rank : dim]);
}

int lz_dim(lz_tensor t) {
    const tensor *x = subject(t, "dim");
    return x ? x->view.rank : -1;
}

int64_t lz_size(lz_tensor t, int64_t dim) {
    return along(t, "size", dim, false);
}

int64_t lz_stride(lz_tensor t, int64_t dim) {
    return along(t, "stride", dim, true);
}

int64_t lz_storage_offset(lz_tensor t) {
    const tensor *x = subject(t, "storage_offset");
    return x ? value_of(x, "storage_offset", x->view.offset) : -1;
}

int64_t lz_numel(lz_tensor t) {
    const tensor *x = subject(t, "numel");
    return x ? value_of(x, "numel", shape_volume(symbols_of(x), x->view.rank, x->view.sizes)) : -1;
}

lz_dtype lz_dtype_of(lz_tensor t) {
    const tensor *x = subject(t, "dtype_of");
    return x ? x->dtype : LZ_INFER;
}

bool lz_is_contiguous(lz_tensor t) {
    const tensor *x = subject(t, "is_contiguous");
    if (!x) return false;
    symbols *s = symbols_of(x);
    bool is_contiguous = view_is_contiguous(s, &x->view) ||
                         (!x->is_nested && extent_equal(s, shape_volume(s, x->view.rank, x->view.sizes), 0));
    return checked(x, "is_contiguous", is_contiguous) == 1;
}

bool lz_is_nested(lz_tensor t) {
    const tensor *x = subject(t, "is_nested");
    return x && x->is_nested;
}

bool lz_shares_storage(lz_tensor a, lz_tensor b) {
    const tensor *x = subject(a, "shares_storage"), *y = subject(b, "shares_storage");
    return x && y && x->storage == y->storage;
}

int64_t lz_storage_id(lz_tensor t) {
    const tensor *x = subject(t, "storage_id");
    return x ? (int64_t)((uintptr_t)x->storage / _Alignof(storage)) : -1;
}

const char *lz_device_of(lz_tensor t) {
    const tensor *x = subject(t, "device_of");
    return x ? t.context->devices[device_of(t.context, x->storage->value)]->executor.device->name : NULL;
}
