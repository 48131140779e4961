/* Readies a plan for the CPU: its kernels, its library primitives and what they need. */
#include "kernels/cpu/machine.h"
#include "runtime/cpu/cpu.h"
#include "support/float_state.h"

static bool specs_equal(const gemm_spec *a, const gemm_spec *b) {
    return a->dtype == b->dtype && !memcmp(&a->shape, &b->shape, sizeof a->shape) && a->last_m == b->last_m &&
           a->total_n == b->total_n && a->rows_vary == b->rows_vary && a->varies == b->varies &&
           a->may_pack == b->may_pack;
}

static void need_scratch(size_t *most, size_t bytes) {
    if (bytes > *most) *most = bytes;
}

/* `specs` has the spec of each product so far. */
static bool ready_product(cpu_executable *e, ready_call *c, int step_index, const gemm_spec **specs, failure *f) {
    while (c->product < e->product_count && !specs_equal(specs[c->product], &c->call->product)) c->product++;
    if (c->product == e->product_count) {
        specs[c->product] = &c->call->product;
        e->products[c->product] = gemm_create(&c->call->product, f);
        if (!e->products[c->product]) return false;
        e->product_count++;
    }
    const gemm *g = e->products[c->product];
    need_scratch(&e->call_scratch_bytes, gemm_scratch_bytes(g));
    reason route = gemm_route(g);
    *(route == REASON_PRODUCT_PACKED || route == REASON_PRODUCT_ONEDNN ? &e->each_run.onednn_calls
                                                                       : &e->each_run.blas_calls) += 1;
    if (route != REASON_PRODUCT_PACKED) return true;
    c->pack = e->pack_count++;
    e->packs[c->pack] =
        (ready_pack){c, step_index, c->call->whole_b, gemm_packed_key(g), gemm_packed_bytes(g), c->call->may_keep_b};
    return true;
}

static bool ready_convolution(cpu_executable *e, ready_call *c, int step_index, failure *f) {
    const convolution *made = c->convolution = convolution_create(&c->call->convolution, f);
    if (!made) return false;
    need_scratch(&e->whole_scratch_bytes, convolution_scratch_bytes(made));
    e->each_run.onednn_calls++;
    if (!convolution_packed_bytes(made)) return true;
    c->pack = e->pack_count++;
    e->packs[c->pack] = (ready_pack){c,
                                     step_index,
                                     c->call->pointers[1],
                                     convolution_packed_key(made),
                                     convolution_packed_bytes(made),
                                     c->call->convolution.may_keep_weights};
    return true;
}

static void ready_nest(cpu_executable *e, ready_call *c) {
    const nest *n = e->plan->nests[c->call->nest];
    c->kernel = e->kernels[c->call->nest];
    need_scratch(&e->call_scratch_bytes, bytecode_scratch_bytes(c->kernel->code));
    e->nest_call_count++;
    e->each_run.copies += c->call->is_copy;
    if (n->vector_loop == NO_LOOP) return;
    nest_int size = n->sizes[n->vector_loop];
    e->each_run.vector_tails += is_fixed(size) && size.value % (this_machine()->vector_bytes / 8);
}

static bool ready_calls(cpu_executable *e, const gemm_spec **specs, failure *f) {
    const plan *p = e->plan;
    for (int i = 0; i < p->nest_count; i++)
        if (!(e->kernels[i] = loop_kernel_acquire(p->nests[i], f))) return false;
    for (int index = 0; index < p->step_count; index++) {
        const step *s = &p->steps[index];
        e->is_serial &= !s->axis_count;
        e->each_run.in_place_writes += s->in_place_writes;
        for (const call *source = s->calls; source < s->calls + s->call_count; source++) {
            ready_call *c = &e->calls[e->call_count++];
            *c = (ready_call){source, .pack = -1};
            if (source->kind == CALL_NEST) ready_nest(e, c);
            if (source->kind == CALL_PRODUCT && !ready_product(e, c, index, specs, f)) return false;
            if (source->kind == CALL_CONVOLUTION && !ready_convolution(e, c, index, f)) return false;
        }
    }
    return true;
}

executable *cpu_prepare(device *d, const plan *p, counters *counts, failure *f) {
    USE_DEFAULT_FLOAT_STATE;
    (void)d, (void)counts;
    size_t calls = 0, products = 0;
    for (const step *s = p->steps; s < p->steps + p->step_count; s++)
        for (int k = 0; k < s->call_count; k++, calls++)
            products += s->calls[k].kind == CALL_PRODUCT || s->calls[k].kind == CALL_CONVOLUTION;
    cpu_executable *e = memory_zeroed(sizeof *e + calls * sizeof(ready_call) + p->nest_count * sizeof(loop_kernel *) +
                                      products * (sizeof(gemm *) + sizeof(ready_pack) + sizeof(gemm_spec *)));
    if (!e) {
        fail_memory(f);
        return NULL;
    }
    e->plan = p;
    e->calls = (ready_call *)(e + 1);
    e->kernels = (loop_kernel **)(e->calls + calls);
    e->products = (gemm **)(e->kernels + p->nest_count);
    e->packs = (ready_pack *)(e->products + products);
    e->is_serial = true;
    e->is_native = !p->nest_count;
    pthread_mutex_init(&e->lock, NULL);
    if (ready_calls(e, (const gemm_spec **)(e->packs + products), f)) return (executable *)e;
    cpu_executable_destroy((executable *)e);
    return NULL;
}

static void crew_destroy(const cpu_executable *e, crew *c) {
    for (int i = 0; c && i < c->threads * e->product_count; i++)
        if (c->workers[i]) gemm_worker_destroy(c->workers[i]);
    memory_free(c);
}

void cpu_executable_destroy(executable *opaque) {
    cpu_executable *e = (cpu_executable *)opaque;
    if (!e) return;
    for (crew *c = e->idle_crews, *next; c; c = next) {
        next = c->next;
        crew_destroy(e, c);
    }
    for (int i = 0; i < e->call_count; i++)
        if (e->calls[i].convolution) convolution_destroy(e->calls[i].convolution);
    for (int i = 0; i < e->product_count; i++) gemm_destroy(e->products[i]);
    for (int i = 0; i < e->plan->nest_count && e->kernels[i]; i++) loop_kernel_release(e->kernels[i]);
    pthread_mutex_destroy(&e->lock);
    memory_free(e);
}

crew *crew_take(cpu_executable *e, int threads, failure *f) {
    pthread_mutex_lock(&e->lock);
    crew *c = e->idle_crews;
    if (c) e->idle_crews = c->next;
    pthread_mutex_unlock(&e->lock);
    if (c && c->threads >= threads) return c;
    crew_destroy(e, c);
    c = memory_zeroed(sizeof *c + sizeof(gemm_worker *) * threads * e->product_count);
    if (!c) {
        fail_memory(f);
        return NULL;
    }
    c->threads = threads;
    for (int i = 0; i < threads * e->product_count; i++) {
        if ((c->workers[i] = gemm_worker_create(e->products[i % e->product_count], f))) continue;
        crew_destroy(e, c);
        return NULL;
    }
    return c;
}

void crew_return(cpu_executable *e, crew *c) {
    pthread_mutex_lock(&e->lock);
    c->next = e->idle_crews;
    e->idle_crews = c;
    pthread_mutex_unlock(&e->lock);
}
