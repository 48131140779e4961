/* Sync points: from the storages that are asked for and the sync roots, to one run on each device. */
#include <inttypes.h>

#include "ir/requirements.h"
#include "ops/core/recovery.h"

bool sync_add_output(lz_context *ctx, node *value, node *overwrites) {
    sync_state *s = &ctx->sync;
    if (!value) return false;
    if (is_output(s, value)) return true;
    if (!RESERVE(s->outputs, s->output_capacity, s->output_count + 1)) return fail_memory(&ctx->failure);
    traced_of(value)->references++;
    traced_of(value)->output = s->output_count;
    s->outputs[s->output_count++] = (graph_output){value, overwrites};
    return walk_from(ctx, &s->walk, value) && (!overwrites || walk_from(ctx, &s->walk, overwrites));
}

bool sync_add_storage(lz_context *ctx, const storage *s) {
    return sync_add_output(ctx, s->value, s->memory);
}

graph sync_graph(lz_context *ctx) {
    const sync_state *s = &ctx->sync;
    return (graph){&ctx->symbols, s->walk.nodes, s->outputs, s->walk.count, s->output_count};
}

void sync_forget(lz_context *ctx) {
    sync_state *s = &ctx->sync;
    while (s->output_count) node_release(ctx, s->outputs[--s->output_count].value);
    while (s->restoration_count) node_release(ctx, s->restorations[--s->restoration_count].old);
    walk_start(&s->walk);
}

void sync_free(sync_state *s) {
    key_free(&s->key);
    void *arrays[] = {s->walk.nodes,   s->walk.stack, s->outputs, s->restorations,
                      s->outside_uses, s->inputs,     s->memory,  s->scalars};
    for (int i = 0; i < COUNT_OF(arrays); i++) memory_free(arrays[i]);
}

static bool add_roots_on_the_way(lz_context *ctx) {
    const walk *w = &ctx->sync.walk;
    for (int i = 0; i < w->count; i++) {
        const storage *s = traced_of(w->nodes[i])->holder;
        bool may_be_stored = s && s->is_sync_root && !(s->value->traits & TRAIT_TRANSIENT);
        if (may_be_stored && !sync_add_storage(ctx, s)) return false;
    }
    return true;
}

static bool add_outputs(lz_context *ctx, const sync_request *q, int device_id) {
    bool leaves_roots = q->is_narrow;
    for (const storage *s = ctx->sync_roots.next; s != &ctx->sync_roots && !ctx->tracing.trace && !q->is_narrow;
         s = s->next) {
        if (s->value->traits & TRAIT_TRANSIENT || device_of(ctx, s->value) != device_id) continue;
        if (!takes_along(ctx, q, s))
            leaves_roots = true;
        else if (!sync_add_storage(ctx, s))
            return false;
    }
    for (int i = 0; i < q->count; i++) {
        const storage *s = q->asked[i];
        if (s->value && is_pending(s) && device_of(ctx, s->value) == device_id && !sync_add_storage(ctx, s))
            return false;
    }
    return LIKELY(!leaves_roots) || add_roots_on_the_way(ctx);
}

/* Lists the run's inputs and scalars, and notes that the other nodes have been computed once. */
static bool gather_arguments(lz_context *ctx, int device_id) {
    sync_state *s = &ctx->sync;
    if (!RESERVE(s->inputs, s->input_capacity, s->walk.count) ||
        !RESERVE(s->scalars, s->scalar_capacity, s->walk.count))
        return fail_memory(&ctx->failure);
    device_memory **input = s->inputs;
    number *scalar = s->scalars;
    for (node **at = s->walk.nodes, **end = at + s->walk.count; at < end; at++) {
        traced *t = traced_of(*at);
        if (t->node.arity) {
            t->was_computed = true;
            if (t->holder) t->holder->was_computed = true;
        } else if (t->node.op == OP_SCALAR) {
            *scalar++ = t->node.value;
        } else if (t->node.op == OP_INPUT) {
            if (t->node.device != device_id)
                return fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the tensors are on different devices");
            *input++ = &t->buffer->memory;
        }
    }
    return true;
}

static void release_output_memory(sync_state *s, buffer_pool *pool, int count) {
    for (int i = 0; i < count; i++)
        if (s->memory[i]) buffer_release(pool, (buffer *)s->memory[i]);
}

static bool acquire_output_memory(lz_context *ctx, buffer_pool *pool) {
    sync_state *s = &ctx->sync;
    if (!RESERVE(s->memory, s->memory_capacity, s->output_count)) return fail_memory(&ctx->failure);
    for (int i = 0; i < s->output_count; i++) {
        s->memory[i] = NULL;
        if (s->outputs[i].overwrites) continue;
        size_t bytes = (size_t)node_bytes(ctx, s->outputs[i].value);
        if (ctx->failure.status || !(s->memory[i] = (device_memory *)buffer_acquire(pool, bytes, &ctx->failure))) {
            release_output_memory(s, pool, i);
            return false;
        }
    }
    return true;
}

static run_result run_cached(lz_context *ctx, device_state *d, reason why, index_fault *fault) {
    sync_state *s = &ctx->sync;
    graph g = sync_graph(ctx);
    if (!key_of_graph(&s->key, &g, &ctx->failure)) return RUN_FAILED;
    for (int i = 0; ctx->tracing.trace && i < s->key.atom_count;
         i++) /* the result becomes one of the trace's constants */
        extent_pin(&ctx->symbols, ctx->symbols.atoms[s->key.atoms[i]].self);

    for (cached_plan *p = NULL;;) {
        p = plan_cache_find(&d->cache, &s->key, p);
        bool is_general = p && p->pattern.generality == ANY_SIZES;
        recurrence *sizes = is_general ? recurrence_of(&d->cache.recent, &p->pattern, &s->key) : NULL;
        bool has_settled = sizes && sizes_have_settled(sizes);
        bool is_hit = p && !has_settled;
        generality most = has_settled ? ANY_STARTS : ANY_SIZES;
        if (!is_hit && !(p = plan_cache_add(&d->cache, &s->key, &g, s->inputs, &d->executor, most, &ctx->failure)))
            return RUN_FAILED;
        run_arguments a = {
            s->inputs, s->memory, s->scalars, s->key.bindings, s->key.atom_count + p->pattern.class_count, ctx->jit};
        a.serves_a_trace = lz_is_tracing(ctx);
        run_result result = executor_run(&d->executor, p, &a, why, fault, &ctx->failure);
        if (result != RUN_UNFIT) {
            ctx->counts.plan_hits += is_hit;
            if (is_hit && sizes) count_general_run(sizes, p->plan, &a);
            return result;
        }
        if (!is_hit) return fail_unfit(&ctx->failure);
    }
}

/* Nothing here can fail. */
static void commit(lz_context *ctx, int device_id) {
    sync_state *s = &ctx->sync;
    for (int i = 0; i < s->output_count; i++) {
        graph_output o = s->outputs[i];
        node_become_input(ctx, o.value, device_id,
                          o.overwrites ? node_take_buffer(ctx, o.overwrites) : (buffer *)s->memory[i]);
    }
    for (int i = 0; i < s->restoration_count; i++) node_become_copy(s->restorations[i].old, s->restorations[i].value);
    for (int i = 0; i < s->output_count; i++) {
        storage *holder = traced_of(s->outputs[i].value)->holder;
        if (holder) storage_materialize(ctx, holder);
    }
}

node *failed_check(const graph *g, const index_fault *fault) {
    node **at = g->nodes;
    for (int earlier = fault->check; !can_fail(*at) || earlier--;) at++;
    return *at;
}

bool fail_bad_index(lz_context *ctx, const index_fault *fault, const node *check) {
    if (fault->foreign)
        return fail(&ctx->failure, LZ_ERROR_FOREIGN, "the foreign op %s failed with status %" PRId64, fault->foreign,
                    fault->index);
    if (check_subject(check) == CHECK_DIVISOR)
        return fail(&ctx->failure, LZ_ERROR_DIVISION, "integer division or remainder by zero");
    const requirement_info *required = requirement_of_subject(check_subject(check));
    if (required) return fail(&ctx->failure, required->status, "%s", required->message);
    if (check_subject(check) >= 0)
        return fail(&ctx->failure, LZ_ERROR_INDEX,
                    "index %" PRId64 " is out of range for dimension %d of size %" PRId64, fault->index,
                    check_subject(check), fault->bound);
    return fail(&ctx->failure, LZ_ERROR_INDEX, "index %" PRId64 " is out of range for a dimension of size %" PRId64,
                fault->index, fault->bound);
}

static bool run_gathered(lz_context *ctx, int device_id, reason why, node **culprit) {
    device_state *d = ctx->devices[device_id];
    if (!preserve_live_values(ctx) || !gather_arguments(ctx, device_id) || !acquire_output_memory(ctx, &d->pool))
        return false;
    index_fault fault;
    run_result result = run_cached(ctx, d, why, &fault);
    if (result == RUN_DONE) {
        commit(ctx, device_id);
        return true;
    }
    release_output_memory(&ctx->sync, &d->pool, ctx->sync.output_count);
    graph ran = sync_graph(ctx);
    return result == RUN_BAD_INDEX && fail_bad_index(ctx, &fault, *culprit = failed_check(&ran, &fault));
}

bool sync_attempt(lz_context *ctx, sync_request *q, int device_id, node **culprit) {
    if (add_outputs(ctx, q, device_id) && !ctx->sync.output_count) return true;
    q->has_work = true;
    if (UNLIKELY(ctx->faults) && !ctx->failure.status) *culprit = known_culprit(ctx);
    bool is_done = !ctx->failure.status && run_gathered(ctx, device_id, q->why, culprit);
    node_retain(*culprit);
    sync_forget(ctx);
    return is_done;
}

static bool sync_as_requested(lz_context *ctx, sync_request q) {
    if (ctx->failure.status || !settings_are_good(ctx)) return false;
    bool is_done = sync_devices(ctx, &q);
    ctx->counts.syncs += q.has_work;
    ctx->pending_bytes = 0;
    ctx->flush_at = ctx->is_eager ? -1 : smaller(larger(ctx->flush_at, NODE_BUDGET), ctx->nodes.pending + NODE_BUDGET);
    if (UNLIKELY(ctx->faults)) faults_prune(ctx, false);
    nodes_trim(ctx);
    if (!is_none(q.first_error)) {
        if (!is_done) error_notify(ctx, ctx->caller, q.first_error);
        return error_propagate(ctx, q.first_error);
    }
    for (int i = 0; is_done && i < q.count; i++)
        if (!q.asked[i]->value) return error_propagate(ctx, q.asked[i]->error);
    return is_done;
}

bool sync_storages(lz_context *ctx, storage *const *asked, int count, reason why) {
    return sync_as_requested(ctx, (sync_request){asked, count, why});
}

bool sync_point(lz_context *ctx, storage *const *asked, int count, reason why) {
    return error_raise_deferred(ctx) && sync_storages(ctx, asked, count, why);
}

bool sync_alone(lz_context *ctx, storage *const *asked, int count, reason why) {
    return sync_as_requested(ctx, (sync_request){asked, count, why, .is_narrow = true});
}

bool sync_all_or_nothing(lz_context *ctx, storage *const *asked, int count, reason why) {
    return sync_as_requested(ctx, (sync_request){asked, count, why, .is_narrow = true, .is_atomic = true});
}

bool tensor_compute_alone(const tensor *t) {
    if (!t || !t->storage->is_sync_root || t->context->tracing.trace) return t;
    return error_raise_deferred(t->context) && sync_alone(t->context, &t->storage, 1, REASON_SYNC_READ);
}

storage *sync_copy(lz_context *ctx, node *value, reason why) {
    if (value) is_readable(ctx, value->traits);
    if (value && value->traits & TRAIT_PLACEHOLDER)
        fail(&ctx->failure, LZ_ERROR_ARGUMENT,
             "a value that depends on a compiled program's inputs cannot be read while it is traced");
    storage *copy = ctx->failure.status ? NULL : storage_create(ctx, node_copy(ctx, value));
    nodes_drop_fresh(ctx);
    if (!copy || sync_storages(ctx, &copy, 1, why)) return copy;
    storage_release(ctx, copy);
    return NULL;
}

/* Computes the pending tensors that nothing builds on; the others stay computable from those that do. Work that was
 * set aside can wait no longer either. */
static bool sync_frontier(lz_context *ctx) {
    storage **frontier = memory_allocate(sizeof *frontier * (size_t)ctx->nodes.count);
    if (!frontier) return fail_memory(&ctx->failure);
    int count = 0;
    for (slot *at = ctx->scoped_handles; at; at = at->next) {
        storage *s = at->tensor.storage;
        if (s->value && s->value->arity && !(s->value->traits & TRAIT_TRANSIENT) &&
            traced_of(s->value)->references == 1 && count < ctx->nodes.count)
            frontier[count++] = s;
    }
    bool is_done = sync_as_requested(ctx, (sync_request){frontier, count, REASON_SYNC_BUDGET, .asks_for_own = true});
    memory_free(frontier);
    return is_done;
}

static bool flush_past_budget(lz_context *ctx) {
    bool holds_bytes = ctx->pending_bytes > BYTE_BUDGET && ctx->counts.live_bytes > BYTE_BUDGET;
    int64_t bytes = ctx->counts.live_bytes;
    ctx->pending_bytes = 0;
    if (!holds_bytes && ctx->nodes.pending <= NODE_BUDGET) return true;
    if (!sync_storages(ctx, NULL, 0, REASON_SYNC_BUDGET)) return false;
    bool is_relieved =
        holds_bytes ? ctx->counts.live_bytes < bytes - BYTE_BUDGET / 2 : ctx->nodes.pending < NODE_BUDGET / 2;
    return is_relieved || sync_frontier(ctx);
}

/* Only a fault and lz_interrupt are reported, by the next sync point. Any other failure has lost nothing, and recurs
 * when its work is asked for. */
lz_tensor sync_flush(lz_context *ctx, lz_tensor result) {
    if (ctx->composite_depth || ctx->level_count || ctx->tracing.trace || result.slot > FIRST_ERROR_SLOT) return result;
    uint32_t latest_error = ctx->latest_error;
    bool is_done;
    if (ctx->is_eager) {
        const tensor *t = op_argument_in(ctx, result);
        is_done = t && sync_storages(ctx, &t->storage, !t->is_number, REASON_SYNC_EAGER);
    } else {
        is_done = flush_past_budget(ctx);
        ctx->flush_at = ctx->nodes.pending + NODE_BUDGET;
    }
    nodes_drop_fresh(ctx);
    if (is_done) return result;
    lz_status status = ctx->failure.status;
    bool is_fault = status == LZ_ERROR_INDEX || status == LZ_ERROR_FOREIGN || status == LZ_ERROR_DIVISION ||
                    status == LZ_ERROR_VALUE || status == LZ_ERROR_MATRIX;
    bool is_interrupt = status == LZ_ERROR_INTERRUPTED && lz_clear_interrupt(ctx);
    lz_tensor error = error_take(ctx, NULL);
    if (is_fault && ctx->is_eager) {
        if (ctx->slots[result.slot]->tensor.storage->value) error_defer(ctx, error);
        return error;
    }
    if (is_fault || is_interrupt) error_notify(ctx, ctx->caller, error);
    ctx->latest_error = latest_error;
    return result;
}

lz_status lz_sync(lz_context *ctx) {
    if (ctx && error_raise_deferred(ctx) &&
        sync_as_requested(ctx, (sync_request){.why = REASON_SYNC_ASKED, .asks_for_own = true}))
        error_raise_for_sync(ctx);
    return report(ctx, "sync");
}

lz_status lz_eval(lz_tensor t) {
    const tensor *x = op_argument(t);
    if (x)
        sync_point(t.context, &x->storage, !x->is_number && !(x->storage->value->traits & TRAIT_TRANSIENT),
                   REASON_SYNC_ASKED);
    return report(t.context, "eval");
}
