/* Collectives over lists of tensors. Tensors of one dtype travel as one message.
 *
 * A rank does everything that can fail before it sends any data, and then all ranks compare notes. So a
 * mistake on one rank is an error on all of them, not a hang, and changes no tensor. */
#include "ops/core/context.h"
#include "ops/distributed/ranks.h"

typedef enum collective { ALL_REDUCE, ALL_GATHER, BROADCAST } collective;

typedef struct bucket {
    bool is_used;
    lz_dtype dtype;
    int64_t volume;
    char *own, *received; /* the same memory, unless every rank's values arrive */
} bucket;

typedef struct exchange {
    lz_context *context;
    const char *name;
    collective kind;
    int option; /* the way to combine, or the root */
    const lz_tensor *tensors;
    int count, rank, rank_count;
    bucket buckets[DTYPE_COUNT];
} exchange;

static bool failed(lz_context *ctx, const char *name) {
    op_failed(ctx, name);
    return false;
}

static bool refuse(const exchange *e, lz_status status, const char *cause) {
    fail(&e->context->failure, status, "%s", cause);
    return failed(e->context, e->name);
}

/* MPI's own maximum may drop a NaN, so extremes are gathered and then reduced here. */
static bool is_gathered(const exchange *e) {
    return e->kind == ALL_GATHER || (e->kind == ALL_REDUCE && e->option >= LZ_COMBINE_MAX);
}

static bool is_summed(const exchange *e) {
    return e->kind == ALL_REDUCE && !is_gathered(e);
}

static bucket *bucket_for(exchange *e, lz_tensor t) {
    lz_dtype dtype = lz_dtype_of(t);
    if (is_summed(e)) dtype = kind_of(dtype) <= KIND_INTEGER ? LZ_INT64 : widened(dtype);
    e->buckets[dtype].dtype = dtype;
    return &e->buckets[dtype];
}

/* Checks the call, and hashes all of it that must be the same on every rank. */
static bool describe(exchange *e, uint64_t *signature) {
    if (e->count < 0 || (e->count && !e->tensors)) return refuse(e, LZ_ERROR_ARGUMENT, "the list is invalid");
    if (e->context->level_count || e->context->tracing.trace)
        return refuse(e, LZ_ERROR_UNSUPPORTED, "a collective cannot run inside a transform or a compiled program");
    if (e->kind == ALL_REDUCE && (e->option < LZ_COMBINE_SUM || e->option > LZ_COMBINE_MIN))
        return refuse(e, LZ_ERROR_ARGUMENT, "the way to combine is not one of lz_combine");
    if (e->kind == BROADCAST && (e->option < 0 || e->option >= e->rank_count))
        return refuse(e, LZ_ERROR_INDEX, "the root is not one of the ranks");
    *signature = hash_word(hash_word(1, e->kind), (uint64_t)e->option);
    for (int i = 0; i < e->count; i++) {
        const tensor *t = op_argument_in(e->context, e->tensors[i]);
        if (!t) return failed(e->context, e->name);
        if (t->is_nested) return refuse(e, LZ_ERROR_UNSUPPORTED, "a nested tensor must be sent as its values");
        if (e->kind == ALL_REDUCE && e->option == LZ_COMBINE_MEAN && kind_of(t->dtype) < KIND_FLOAT)
            return refuse(e, LZ_ERROR_ARGUMENT, "a mean needs floating-point or complex tensors");
        if (e->kind == ALL_REDUCE && is_gathered(e) && kind_of(t->dtype) == KIND_COMPLEX)
            return refuse(e, LZ_ERROR_ARGUMENT, "complex numbers have no order");
        if (e->kind != ALL_GATHER && view_overlaps_itself(symbols_of(t), &t->view))
            return refuse(e, LZ_ERROR_ARGUMENT, "a tensor that overlaps itself cannot be written");
        *signature = hash_word(hash_word(*signature, (uint64_t)t->dtype), (uint64_t)t->view.rank);
        for (int axis = 0; axis < t->view.rank; axis++)
            *signature = hash_word(*signature, (uint64_t)lz_size(e->tensors[i], axis));
        bucket_for(e, e->tensors[i])->is_used = true;
    }
    return true;
}

static int64_t bytes_of(const bucket *p) {
    return p->volume * dtype_bytes(p->dtype);
}

static bool pack(exchange *e, bucket *p) {
    lz_tensor *parts = memory_allocate(sizeof *parts * (size_t)e->count);
    if (!parts) return refuse(e, LZ_ERROR_MEMORY, "out of memory");
    int count = 0;
    for (const lz_tensor *t = e->tensors; t < e->tensors + e->count; t++)
        if (bucket_for(e, *t) == p) parts[count++] = lz_to(lz_reshape(*t, LZ_INTS(lz_numel(*t))), p->dtype);
    lz_tensor packed = lz_cat(parts, count, 0);
    memory_free(parts);
    if (lz_check(packed)) return false;
    p->volume = lz_numel(packed);
    if (p->volume > LZ_MAX_ELEMENTS / e->rank_count) return refuse(e, LZ_ERROR_LIMIT, "there are too many elements");
    p->own = memory_allocate((size_t)bytes_of(p) + 1);
    p->received = is_gathered(e) ? memory_allocate((size_t)bytes_of(p) * (size_t)e->rank_count + 1) : p->own;
    if (!p->own || !p->received) return refuse(e, LZ_ERROR_MEMORY, "out of memory");
    if (!sync_point(e->context, &op_argument(packed)->storage, 1, REASON_SYNC_COLLECTIVE))
        return failed(e->context, e->name);
    return !lz_read(packed, p->own, (size_t)bytes_of(p));
}

/* Returns whether every rank is ready for the same exchange. A rank that is not keeps its own error. */
static bool all_agree(exchange *e, bool is_ready, uint64_t signature) {
    uint64_t notes[] = {!is_ready, signature};
    watch_begin(&e->context->watch);
    bool is_done = ranks_sum(&e->context->failure, notes, COUNT_OF(notes), LZ_INT64);
    watch_end(&e->context->watch);
    if (!is_done) return failed(e->context, e->name);
    if (notes[0]) return is_ready && refuse(e, LZ_ERROR_ARGUMENT, "it failed on another rank");
    return notes[1] == signature * (uint64_t)e->rank_count ||
           refuse(e, LZ_ERROR_ARGUMENT, "the ranks differ in their calls, or in their tensors' shapes or dtypes");
}

static bool exchange_bucket(exchange *e, bucket *p) {
    failure *f = &e->context->failure;
    lz_dtype part = real_dtype(p->dtype);
    watch_begin(&e->context->watch);
    bool is_done = is_gathered(e) ? ranks_gather(f, p->own, p->received, bytes_of(p))
                   : is_summed(e) ? ranks_sum(f, p->own, bytes_of(p) / dtype_bytes(part), part)
                                  : ranks_broadcast(f, p->own, bytes_of(p), e->option);
    watch_end(&e->context->watch);
    return is_done || failed(e->context, e->name);
}

/* A row for each rank in a gather, and otherwise the one row of results. */
static lz_tensor received_rows(const exchange *e, const bucket *p) {
    lz_tensor rows =
        lz_from_data(e->context, p->received, LZ_INTS(is_gathered(e) ? e->rank_count : 1, p->volume), p->dtype);
    if (e->kind != ALL_REDUCE || e->option == LZ_COMBINE_SUM) return rows;
    if (e->option == LZ_COMBINE_MEAN) return lz_div(rows, lz_int(e->context, e->rank_count));
    return (e->option == LZ_COMBINE_MAX ? lz_amax : lz_amin)(rows, LZ_INTS(0), true);
}

static bool unpack(exchange *e, const bucket *p, lz_tensor *results) {
    lz_tensor rows = received_rows(e, p);
    int64_t start = 0;
    for (int i = 0; i < e->count; i++) {
        lz_tensor t = e->tensors[i];
        if (bucket_for(e, t) != p) continue;
        int64_t shape[LZ_MAX_RANK + 1] = {e->rank_count};
        int rank = lz_dim(t);
        for (int axis = 0; axis < rank; axis++) shape[axis + 1] = lz_size(t, axis);
        lz_ints sizes = results ? (lz_ints){shape, rank + 1} : (lz_ints){shape + 1, rank};
        lz_tensor value = lz_to_device(lz_reshape(lz_narrow(rows, 1, start, lz_numel(t)), sizes), lz_device_of(t));
        start += lz_numel(t);
        if (results) value = results[i] = lz_clone(value, LZ_CONTIGUOUS_FORMAT);
        if (lz_check(value) || (!results && lz_check(lz_copy_(t, value)))) return false;
    }
    return true;
}

static lz_status run(exchange e, lz_tensor *results) {
    if (!e.context) return LZ_ERROR_ARGUMENT;
    if (!ranks_place(&e.context->failure, &e.rank, &e.rank_count)) return report(e.context, e.name);
    lz_scope scope = lz_scope_begin(e.context);
    bucket *const end = e.buckets + DTYPE_COUNT;
    uint64_t signature = 0;
    bool is_well = describe(&e, &signature);
    if (is_well && e.kind == ALL_GATHER && e.count && !results)
        is_well = refuse(&e, LZ_ERROR_ARGUMENT, "the list of results is NULL");
    for (bucket *p = e.buckets; p < end; p++) is_well = is_well && (!p->is_used || pack(&e, p));
    lz_scope_end(scope);
    is_well = all_agree(&e, is_well, signature);
    for (bucket *p = e.buckets; p < end; p++) is_well = is_well && (!p->is_used || exchange_bucket(&e, p));

    if (!results) scope = lz_scope_begin(e.context);
    for (bucket *p = e.buckets; p < end; p++) {
        is_well = is_well && (!p->is_used || unpack(&e, p, results));
        if (p->received != p->own) memory_free(p->received);
        memory_free(p->own);
    }
    if (!results) lz_scope_end(scope);
    return is_well ? LZ_OK : lz_error_status(e.context);
}

lz_status lz_all_reduce(lz_context *ctx, const lz_tensor *tensors, int count, lz_combine combine) {
    return run((exchange){ctx, "all_reduce", ALL_REDUCE, (int)combine, tensors, count}, NULL);
}

lz_status lz_all_gather(lz_context *ctx, const lz_tensor *tensors, int count, lz_tensor *results) {
    return run((exchange){ctx, "all_gather", ALL_GATHER, 0, tensors, count}, results);
}

lz_status lz_broadcast(lz_context *ctx, const lz_tensor *tensors, int count, int root) {
    return run((exchange){ctx, "broadcast", BROADCAST, root, tensors, count}, NULL);
}

lz_status lz_ranks_join(lz_context *ctx) {
    if (ctx) ranks_join(&ctx->failure);
    return report(ctx, "ranks_join");
}

lz_status lz_ranks_leave(lz_context *ctx) {
    if (ctx) ranks_leave(&ctx->failure);
    return report(ctx, "ranks_leave");
}

int lz_rank(lz_context *ctx) {
    int rank = -1, count;
    return ctx && (ranks_place(&ctx->failure, &rank, &count) || failed(ctx, "rank")) ? rank : -1;
}

int lz_rank_count(lz_context *ctx) {
    int rank, count = -1;
    return ctx && (ranks_place(&ctx->failure, &rank, &count) || failed(ctx, "rank_count")) ? count : -1;
}
