/* Lending memory, sharing a tensor's own, and taking snapshots of either. */
#include "ops/core/loans.h"

#include "runtime/packed_copies.h"

enum { ALL_FLAGS = LZ_LOAN_SHARED | LZ_LOAN_READ_ONLY | LZ_LOAN_COPY_ON_WRITE };

static loan *loan_create(lz_context *ctx, storage *s, int flags) {
    loan *l = memory_allocate(sizeof *l);
    if (!l) return fail_memory(&ctx->failure), NULL;
    buffer *b = buffer_of(s);
    uintptr_t begin = (uintptr_t)b->memory.data;
    *l = (loan){{begin, begin + b->memory.bytes}, .storage = s, .flags = flags};
    interval_insert(&ctx->loans.addresses, &l->addresses);
    loan_attach(l, s->memory);
    return b->loan = l;
}

void loan_forget(lz_context *ctx, buffer *b) {
    if (!b->loan) return;
    interval_remove(&ctx->loans.addresses, &b->loan->addresses);
    memory_free(b->loan);
    b->loan = NULL;
}

/* NULL once only pending work holds the loan. */
static storage *storage_of(const loan *l) {
    return l->storage->references && l->storage->memory == l->input ? l->storage : NULL;
}

bool loan_has_readers(const loan *l) {
    const storage *s = storage_of(l);
    uint32_t held_by_storage = !s ? 0 : s->value == l->input ? 2 : 1;
    return traced_of(l->input)->references > held_by_storage;
}

bool loan_overlaps_another(lz_context *ctx, const loan *l) {
    return interval_find(ctx->loans.addresses, &l->addresses, NULL);
}

bool storages_overlap(const storage *a, const storage *b) {
    if (a == b) return true;
    const loan *first = loan_of(a), *second = loan_of(b);
    return first && second && intervals_overlap(&first->addresses, &second->addresses);
}

/* ---- Snapshots ---- */

/* Gives the loan's node a copy of the memory. The loan goes to a fresh node. */
static bool swap_for_copy(lz_context *ctx, loan *l) {
    node *old = l->input, *moved = node_with_memory(ctx, HOST, old->dtype, old->rank, shape_of(old));
    if (!moved) return false;
    buffer *lent = traced_of(old)->buffer, *copy = traced_of(moved)->buffer;
    if (copy->memory.bytes) memcpy(copy->memory.data, original_data(&lent->memory), copy->memory.bytes);
    traced_of(old)->buffer = copy;
    traced_of(moved)->buffer = lent;
    old->traits = 0;
    loan_attach(l, moved);
    return true;
}

/* A transform cannot compute as it goes, so a loop in one would otherwise keep a copy of a weight for each turn. */
static node *unchanged_snapshot(const lz_context *ctx, const loan *l) {
    const loan_state *all = &ctx->loans;
    if (l->snapshot >= all->snapshot_count || all->snapshots[l->snapshot].loan != l) return NULL;
    node *earlier = all->snapshots[l->snapshot].copy;
    const device_memory *then = &traced_of(earlier)->buffer->memory, *now = &traced_of(l->input)->buffer->memory;
    bool is_alike = earlier->dtype == l->input->dtype && earlier->rank == l->input->rank &&
                    !memcmp(shape_of(earlier), shape_of(l->input), sizeof(extent) * earlier->rank);
    return is_alike && now->bytes && !memcmp(then->data, now->data, now->bytes) ? earlier : NULL;
}

static bool reuse_snapshot(lz_context *ctx, loan *l, node *snapshot) {
    node *old = l->input, *moved = ir_input(&ctx->builder, old->dtype, old->rank, shape_of(old));
    if (!moved) return false;
    node_become_input(ctx, moved, HOST, node_take_buffer(ctx, old));
    node_become_copy(old, snapshot);
    old->traits = 0;
    return true;
}

static bool take_snapshot(lz_context *ctx, loan *l) {
    loan_state *all = &ctx->loans;
    node *old = l->input;
    if (!RESERVE(all->snapshots, all->snapshot_capacity, all->snapshot_count + 1)) return fail_memory(&ctx->failure);
    if (!swap_for_copy(ctx, l)) return false;
    count_pending_bytes(ctx, old);
    if (!ctx->level_count) return true;
    node_retain(old);
    all->snapshots[l->snapshot = all->snapshot_count++] = (struct snapshot){l, old};
    return true;
}

bool loan_snapshot(lz_context *ctx, loan *l) {
    storage *s = storage_of(l);
    node *earlier = unchanged_snapshot(ctx, l);
    bool is_done = earlier ? reuse_snapshot(ctx, l, earlier) : take_snapshot(ctx, l);
    if (is_done && s) storage_move_memory(ctx, s, l->input);
    nodes_drop_fresh(ctx);
    return is_done;
}

static bool has_readers(const interval *addresses) {
    return loan_has_readers((const loan *)addresses);
}

bool loan_snapshot_overlapping(lz_context *ctx, const loan *l) {
    for (interval *other; (other = interval_find(ctx->loans.addresses, &l->addresses, has_readers));)
        if (!loan_snapshot(ctx, (loan *)other)) return false;
    return true;
}

void loans_drop_snapshots(lz_context *ctx) {
    while (ctx->loans.snapshot_count) node_release(ctx, ctx->loans.snapshots[--ctx->loans.snapshot_count].copy);
}

void loans_free(lz_context *ctx) {
    memory_free(ctx->loans.snapshots);
    memory_free(ctx->loans.reads.nodes);
    memory_free(ctx->loans.asked);
}

/* ---- Lending ---- */

/* Sets the view's offset so that its least address is 0, and returns how many elements it spans. */
static int64_t anchor_view(lz_context *ctx, view_info *view) {
    int64_t span = 1;
    for (int i = 0; i < view->rank; i++) {
        int64_t stride = constant_of(view->strides[i]), reach;
        if (stride < -LZ_MAX_ELEMENTS || stride > LZ_MAX_ELEMENTS ||
            __builtin_mul_overflow(larger(constant_of(view->sizes[i]) - 1, 0), larger(stride, -stride), &reach) ||
            reach > LZ_MAX_ELEMENTS - span)
            return fail(&ctx->failure, LZ_ERROR_LIMIT, "the strides span more than 2^48 elements");
        span += reach;
        if (stride < 0) view->offset = extent_add(&ctx->symbols, view->offset, reach);
    }
    if (!shape_is_empty(view->rank, view->sizes)) return span;
    view->offset = extent_of(0);
    return 0;
}

static bool has_pending_write(const interval *addresses) {
    const storage *s = storage_of((const loan *)addresses);
    return s && is_pending(s);
}

/* A new loan must see what has been written through the others. */
static bool finish_overlapping_writes(lz_context *ctx, const char *data, size_t bytes) {
    interval range = {(uintptr_t)data, (uintptr_t)data + bytes}, *other;
    while (ctx->sync_roots.next != &ctx->sync_roots &&
           (other = interval_find(ctx->loans.addresses, &range, has_pending_write))) {
        storage *written = ((loan *)other)->storage;
        written->references++;
        bool is_done = sync_storages(ctx, &written, 1, REASON_SYNC_LOAN);
        storage_release(ctx, written);
        if (!is_done) return false;
    }
    return true;
}

static slot *lend(lz_context *ctx, char *data, lz_ints shape, lz_ints strides, lz_dtype dtype) {
    failure *f = &ctx->failure;
    view_info view;
    extent sizes[LZ_MAX_RANK];
    extents_of(shape.count, shape.values, sizes);
    view_contiguous(&ctx->symbols, &view, shape.count, sizes);
    if (strides.count && (strides.count != shape.count || !strides.values))
        fail(f, LZ_ERROR_ARGUMENT, "there are %d strides for %d dimensions", strides.count, shape.count);
    if (constant_of(shape_volume(&ctx->symbols, view.rank, view.sizes)) > LZ_MAX_ELEMENTS)
        fail(f, LZ_ERROR_LIMIT, "a tensor may have at most 2^48 elements");
    for (int i = 0; i < strides.count && !f->status; i++) view.strides[i] = extent_of(strides.values[i]);
    extent span = extent_of(anchor_view(ctx, &view));
    if (!extent_is(span, 0) && (!data || (uintptr_t)data % (unsigned)dtype_bytes(real_dtype(dtype))))
        fail(f, LZ_ERROR_ARGUMENT, data ? "the data is not aligned to its dtype" : "the data is NULL");
    if (f->status) return NULL;
    if (!extent_is(view.offset, 0)) data -= constant_of(view.offset) * dtype_bytes(dtype);
    size_t bytes = (size_t)(constant_of(span) * dtype_bytes(dtype));
    if (!finish_overlapping_writes(ctx, data, bytes)) return NULL;

    node *n = view_is_contiguous(&ctx->symbols, &view) ? ir_input(&ctx->builder, dtype, view.rank, view.sizes)
                                                       : ir_input(&ctx->builder, dtype, 1, &span);
    buffer *b = n ? buffer_lent(data, bytes, f) : NULL;
    if (!b) return NULL;
    node_become_input(ctx, n, HOST, b);
    slot *s = slot_create(ctx, storage_create(ctx, n), dtype);
    if (!s) return NULL;
    view_copy(&s->tensor.view, &view);
    if (ctx->tracing.trace)
        s->made_in = 0; /* a program reads it on every run, as it does a tensor that it closes over */
    return s;
}

lz_tensor lz_lend_with(lz_context *ctx, void *data, lz_ints shape, lz_ints strides, lz_dtype dtype, int flags,
                       void (*on_release)(void *user), void *user) {
    if (ctx && flags & ~ALL_FLAGS) fail(&ctx->failure, LZ_ERROR_ARGUMENT, "%d is not a set of lz_loan_flags", flags);
    slot *s = ctx && is_valid_type(ctx, shape, dtype) ? lend(ctx, data, shape, strides, dtype) : NULL;
    if (!s || !loan_create(ctx, s->tensor.storage, flags)) return op_failed(ctx, "lend");
    buffer_of(s->tensor.storage)->on_release = on_release;
    buffer_of(s->tensor.storage)->user = user;
    return op_finish(ctx, handle_of(s));
}

lz_tensor lz_lend(lz_context *ctx, void *data, lz_ints shape, lz_ints strides, lz_dtype dtype,
                  void (*on_release)(void *user), void *user) {
    return lz_lend_with(ctx, data, shape, strides, dtype, 0, on_release, user);
}

/* Pending readers refer to the input node, so they follow it to the copy. */
static bool move_to_copy(lz_context *ctx, loan *l) {
    if (l->share_count)
        return fail(&ctx->failure, LZ_ERROR_ARGUMENT,
                    "the tensor must move to a copy of its lent memory, but an array made from it still uses that");
    return swap_for_copy(ctx, l);
}

bool loan_make_writable(lz_context *ctx, storage *s) {
    loan *l = loan_of(s);
    if (l && l->flags & LZ_LOAN_COPY_ON_WRITE) return move_to_copy(ctx, l);
    return !l || !(l->flags & LZ_LOAN_READ_ONLY) ||
           fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the tensor's memory is read-only; clone it first");
}

lz_status lz_end_loan(lz_tensor t) {
    const tensor *x = op_argument(t);
    if (x && x->storage->value->traits & TRAIT_TRANSIENT)
        fail(failure_of(x), LZ_ERROR_ARGUMENT, "a loan cannot end while a transform or a trace is using it");
    else if (x && sync_point(t.context, &x->storage, is_lent(x->storage), REASON_SYNC_LOAN) && is_lent(x->storage))
        move_to_copy(t.context, loan_of(x->storage));
    return report(t.context, "end_loan");
}

/* ---- Sharing a tensor's memory ---- */

/* Why no memory holds just the tensor's elements, or NULL. */
static const char *obstacle_to_sharing(const tensor *t) {
    const node *value = t->storage->value;
    if (t->is_nested) return "is nested";
    if (t->is_number) return "is a number";
    if (t->is_conjugated || t->is_negated) return "is a conjugated or negated view";
    if (t->context->tracing.trace || value->traits & TRAIT_TRANSIENT)
        return "belongs to a transform or a compiled program";
    return device_of(t->context, value) == HOST ? NULL : "is not on the CPU";
}

/* The context's own buffer then counts as lent: a write never moves it, and no packed copy of it is kept. */
static loan *start_sharing(lz_context *ctx, storage *s) {
    loan *l = loan_of(s) ? loan_of(s) : loan_create(ctx, s, 0);
    if (!l) return NULL;
    buffer *b = buffer_of(s);
    if (loan_has_readers(l) && !loan_snapshot(ctx, l)) {
        if (!b->memory.is_lent) loan_forget(ctx, b);
        return NULL;
    }
    original_data(&b->memory);
    device_memory_changed(&b->memory);
    b->memory.is_lent = true;
    l->share_count++;
    loan_attach(l, l->input);
    return l;
}

void loan_unshare(lz_context *ctx, slot *handle) {
    storage *s = handle->shared;
    buffer *b = buffer_of(s);
    handle->shared = NULL;
    b->loan->share_count--;
    loan_attach(b->loan, s->memory);
    if (!is_lent(s) && !b->loan->share_count) {
        b->memory.is_lent = false;
        loan_forget(ctx, b);
    }
    storage_release(ctx, s);
}

lz_tensor lz_share(lz_tensor t, void **data, bool *is_read_only) {
    lz_context *ctx = t.context;
    const tensor *x = op_argument(t);
    const char *obstacle = x ? obstacle_to_sharing(x) : NULL;
    if (obstacle) fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, "the tensor %s, so its memory cannot be shared", obstacle);
    if (!x || obstacle || !sync_point(ctx, &x->storage, 1, REASON_SYNC_READ)) return op_failed(ctx, "share");
    lz_tensor view = op_view("share", x);
    const tensor *made = op_argument(view);
    const loan *l = made ? start_sharing(ctx, x->storage) : NULL;
    if (!l) return op_failed(ctx, "share");
    slot_of(made)->shared = x->storage;
    x->storage->references++;
    int64_t offset = extent_pin(&ctx->symbols, x->view.offset) * dtype_bytes(x->dtype);
    char *base = buffer_of(x->storage)->memory.data;
    if (data) *data = base ? base + offset : NULL;
    if (is_read_only) *is_read_only = l->flags & (LZ_LOAN_READ_ONLY | LZ_LOAN_COPY_ON_WRITE);
    return view;
}
