/* DLPack in and out. What comes in is a loan. What goes out is shared, or a copy that needs no context. */
#include <dlpack/dlpack.h>
#include <stdatomic.h>

#include "ops/core/context.h"

static DLDataType type_of(lz_dtype dtype) {
    static const uint8_t codes[] = {
        [KIND_BOOL] = kDLBool, [KIND_INTEGER] = kDLInt, [KIND_FLOAT] = kDLFloat, [KIND_COMPLEX] = kDLComplex};
    uint8_t code = is_unsigned(dtype) ? kDLUInt : dtype == LZ_BFLOAT16 ? kDLBfloat : codes[kind_of(dtype)];
    return (DLDataType){code, (uint8_t)(8 * dtype_bytes(dtype)), 1};
}

static bool find_dtype(DLDataType type, lz_dtype *dtype, failure *f) {
    for (*dtype = 0; (int)*dtype < DTYPE_COUNT; ++*dtype)
        if (type_of(*dtype).code == type.code && type_of(*dtype).bits == type.bits && type.lanes == 1) return true;
    return fail(f, LZ_ERROR_UNSUPPORTED, "no dtype has DLPack's code %d with %d bits and %d lanes", type.code,
                type.bits, type.lanes);
}

static bool can_import(const DLManagedTensorVersioned *m, lz_dtype *dtype, failure *f) {
    if (!m) return fail(f, LZ_ERROR_ARGUMENT, "the tensor is NULL");
    if (m->version.major != DLPACK_MAJOR_VERSION)
        return fail(f, LZ_ERROR_UNSUPPORTED, "its DLPack version is %u, not %d", m->version.major,
                    DLPACK_MAJOR_VERSION);
    if (m->dl_tensor.device.device_type != kDLCPU)
        return fail(f, LZ_ERROR_UNSUPPORTED, "it is on DLPack's device type %d, not on the CPU",
                    (int)m->dl_tensor.device.device_type);
    return find_dtype(m->dl_tensor.dtype, dtype, f);
}

static void give_back(void *managed) {
    DLManagedTensorVersioned *m = managed;
    if (m && m->deleter) m->deleter(m);
}

lz_tensor lz_from_dlpack_with(lz_context *ctx, DLManagedTensorVersioned *m, int flags) {
    lz_dtype dtype = LZ_INFER;
    if (!ctx || !can_import(m, &dtype, &ctx->failure)) {
        lz_tensor error = op_failed(ctx, "from_dlpack");
        give_back(m);
        return error;
    }
    const DLTensor *d = &m->dl_tensor;
    bool is_read_only = m->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
    int if_read_only = LZ_LOAN_READ_ONLY | LZ_LOAN_COPY_ON_WRITE;
    bool must_copy = is_read_only && !(flags & if_read_only);
    composite c = composite_begin(ctx, "from_dlpack");
    lz_tensor t = lz_lend_with(ctx, d->data ? (char *)d->data + d->byte_offset : NULL, (lz_ints){d->shape, d->ndim},
                               (lz_ints){d->strides, d->strides ? d->ndim : 0}, dtype,
                               is_read_only ? flags : flags & ~if_read_only, give_back, m);
    bool is_taken = !lz_check(t);
    if (is_taken && must_copy && lz_end_loan(t)) t = op_call_failed(ctx);
    t = composite_end(c, t);
    if (!is_taken) give_back(m);
    tidy_if_needed(ctx);
    return t;
}

lz_tensor lz_from_dlpack(lz_context *ctx, DLManagedTensorVersioned *m) {
    return lz_from_dlpack_with(ctx, m, 0);
}

typedef struct exported {
    DLManagedTensorVersioned managed;
    int64_t shape[LZ_MAX_RANK], strides[LZ_MAX_RANK];
    lz_tensor shared; /* kept; none for a copy */
    storage *storage;
    dependent dependent;
    atomic_int owners; /* once it has outlived its context: the consumer, and whatever held the memory before */
    buffer inherited;  /* how that memory is then given back */
    _Alignas(CACHE_LINE) char data[];
} exported;

static void disown(void *export) {
    exported *e = export;
    if (--e->owners) return;
    buffer b = e->inherited;
    memory_free(e);
    if (b.allocation) cpu_device()->ops->release(cpu_device(), b.allocation);
    if (b.on_release) b.on_release(b.user);
}

/* The export takes the memory over, and lends it to the context for the rest of its life. Several exports of one buffer
 * form a chain in this way. */
static void inherit_memory(dependent *d) {
    exported *e = (exported *)((char *)d - offsetof(exported, dependent));
    buffer *b = buffer_of(e->storage);
    e->inherited = *b;
    e->owners = 2;
    b->allocation = NULL;
    b->on_release = disown;
    b->user = e;
}

static void free_exported(DLManagedTensorVersioned *m) {
    exported *e = (exported *)m;
    if (is_none(e->shared)) {
        memory_free(e);
    } else if (dependent_remove(&e->dependent)) {
        lz_release(e->shared);
        memory_free(e);
    } else {
        disown(e);
    }
}

/* A row-major description of `t`, with room for its elements if it is to be a copy. NULL after reporting a failure. */
static exported *exported_create(lz_tensor t, bool is_copy) {
    const tensor *x = op_argument(t);
    if (x && x->is_nested) fail(failure_of(x), LZ_ERROR_UNSUPPORTED, "DLPack has no nested tensors");
    if (!x || x->is_nested) return report(t.context, "to_dlpack"), NULL;
    exported *e = memory_aligned(sizeof *e + (is_copy ? (size_t)lz_numel(t) * (size_t)dtype_bytes(x->dtype) : 0));
    if (!e) return fail_memory(failure_of(x)), report(t.context, "to_dlpack"), NULL;
    e->shared = LZ_NONE;
    e->managed = (DLManagedTensorVersioned){
        {DLPACK_MAJOR_VERSION, 0},
        .deleter = free_exported,
        .flags = DLPACK_FLAG_BITMASK_IS_COPIED,
        .dl_tensor = {e->data, {kDLCPU}, lz_dim(t), type_of(x->dtype), e->shape, e->strides}};
    for (int64_t i = lz_dim(t), stride = 1; i--; stride *= larger(e->shape[i], 1)) {
        e->shape[i] = lz_size(t, i);
        e->strides[i] = stride;
    }
    return e;
}

DLManagedTensorVersioned *lz_to_dlpack(lz_tensor t) {
    exported *e = exported_create(t, true);
    if (e && lz_read(t, e->data, (size_t)lz_numel(t) * lz_dtype_size(lz_dtype_of(t))) == LZ_OK) return &e->managed;
    memory_free(e);
    return NULL;
}

DLManagedTensorVersioned *lz_share_dlpack(lz_tensor t) {
    exported *e = exported_create(t, false);
    if (!e) return NULL;
    bool is_read_only = false;
    lz_scope scope = lz_scope_begin(t.context);
    e->shared = lz_keep(lz_share(t, &e->managed.dl_tensor.data, &is_read_only));
    lz_scope_end(scope);
    if (lz_check(e->shared)) {
        memory_free(e);
        return NULL;
    }
    e->storage = op_argument(e->shared)->storage;
    e->dependent = (dependent){inherit_memory};
    dependent_add(t.context, &e->dependent);
    e->managed.flags = is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
    for (int i = 0; i < lz_dim(t); i++) e->strides[i] = lz_stride(t, i);
    return &e->managed;
}
