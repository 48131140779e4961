/* Readies a plan for the CPU: its kernels, its library primitives and what they need. */
#include "kernels/cpu/machine.h"
#include "runtime/cpu/cpu.h"
#include "support/float_state.h"
#include "support/forks.h"

static void need_scratch(size_t *most, size_t bytes) {
    if (bytes > *most) *most = bytes;
}

static bool ready_product(cpu_executable *e, ready_call *c, int step_index, failure *f) {
    const product_record *record = c->call->product;
    while (c->product < e->product_count && !products_are_alike(&e->products[c->product].spec, &record->spec))
        c->product++;
    product_kernel *k = &e->products[c->product];
    if (c->product == e->product_count) {
        if (!product_kernel_prepare(k, &record->spec, record->offer, &e->plan->target, f)) return false;
        e->product_count++;
    }
    need_scratch(k->spec.is_convolution ? &e->whole_scratch_bytes : &e->call_scratch_bytes, k->scratch_bytes);
    if (k->offer.implementation->count_call) k->offer.implementation->count_call(&e->each_run);
    if (!k->packed_bytes) return true;
    c->pack = e->pack_count++;
    e->packs[c->pack] = (ready_pack){c, step_index, k};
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

static bool ready_bodies(ready_call *c, failure *f) {
    const control_record *record = c->call->control;
    for (int side = 0; side < body_count(record->op); side++)
        if (!(c->bodies[side] = (cpu_executable *)cpu_prepare(NULL, record->bodies[side].plan, NULL, f))) return false;
    return ready_sequence(c->bodies[0], record, f);
}

/* A convolution's library, a body and a routine that has all its work in one block may want the threads themselves. */
static bool suits_a_team(const step *s) {
    for (const call *c = s->calls; c < s->calls + s->call_count; c++) {
        bool is_convolution = c->kind == CALL_PRODUCT && c->product->spec.is_convolution;
        if (is_convolution || c->kind == CALL_CONTROL || c->kind == CALL_ROUTINE) return false;
    }
    return true;
}

static void find_team_ends(cpu_executable *e) {
    for (int index = e->plan->step_count - 1, end = index + 1; index >= 0; index--) {
        if (!suits_a_team(&e->plan->steps[index])) end = index;
        e->steps[index].team_end = end;
    }
}

static void find_next_streams(cpu_executable *e) {
    const ready_call *next = NULL;
    for (int index = e->plan->step_count - 1, end = e->call_count; index >= 0; index--) {
        const step *s = &e->plan->steps[index];
        ready_call *calls = e->calls + (end -= s->call_count);
        calls->next_stream = next;
        for (int k = s->call_count - 1; k >= 0; k--)
            if (streams_a_weight(e->plan, s, calls[k].call)) next = &calls[k];
    }
}

static bool ready_calls(cpu_executable *e, failure *f) {
    const plan *p = e->plan;
    for (; e->kernel_count < p->nest_count; e->kernel_count++)
        if (!(e->kernels[e->kernel_count] = loop_kernel_acquire(p->nests[e->kernel_count], f))) return false;
    for (int index = 0; index < p->step_count; index++) {
        const step *s = &p->steps[index];
        e->steps[index] = (ready_step){e->calls + e->call_count, e->pack_count};
        e->is_serial &= !s->axis_count;
        e->each_run.in_place_writes += s->in_place_writes;
        for (const call *source = s->calls; source < s->calls + s->call_count; source++) {
            ready_call *c = &e->calls[e->call_count++];
            *c = (ready_call){source, .pack = -1};
            e->pointer_count += source->pointer_count;
            e->parameter_count += source->parameter_count;
            if (source->kind == CALL_CONTROL && !ready_bodies(c, f)) return false;
            if (source->kind == CALL_NEST) ready_nest(e, c);
            if (source->kind == CALL_PRODUCT && !ready_product(e, c, index, f)) return false;
        }
    }
    survey_inputs(e);
    find_team_ends(e);
    find_next_streams(e);
    return true;
}

executable *cpu_prepare(device *d, const plan *p, counters *counts, failure *f) {
    USE_DEFAULT_FLOAT_STATE;
    (void)d, (void)counts;
    size_t calls = 0, products = 0;
    for (const step *s = p->steps; s < p->steps + p->step_count; s++)
        for (int k = 0; k < s->call_count; k++, calls++) products += s->calls[k].kind == CALL_PRODUCT;
    cpu_executable *e = memory_zeroed(sizeof *e + p->step_count * sizeof(ready_step) + calls * sizeof(ready_call) +
                                      (p->nest_count + 1) * sizeof(loop_kernel *) +
                                      products * (sizeof(product_kernel) + sizeof(ready_pack)) +
                                      p->weight_count * sizeof(weight_state *) + p->input_count * sizeof(bool));
    if (!e) {
        fail_memory(f);
        return NULL;
    }
    e->plan = p;
    e->steps = (ready_step *)(e + 1);
    e->calls = (ready_call *)(e->steps + p->step_count);
    e->kernels = (loop_kernel **)(e->calls + calls);
    e->products = (product_kernel *)(e->kernels + p->nest_count + 1);
    e->packs = (ready_pack *)(e->products + products);
    e->assumed_weights = (const weight_state **)(e->packs + products);
    e->needs_original = (bool *)(e->assumed_weights + p->weight_count);
    e->is_serial = true;
    e->is_native = !p->nest_count;
    pthread_mutex_init(&e->lock, NULL);
    if (ready_calls(e, f)) return (executable *)e;
    cpu_executable_destroy((executable *)e);
    return NULL;
}

static void destroy_workers(const cpu_executable *e, worker_set *set) {
    for (int i = 0; set && i < set->threads * e->product_count; i++)
        if (set->workers[i]) e->products[i % e->product_count].offer.implementation->destroy_worker(set->workers[i]);
    memory_free(set);
}

void cpu_executable_destroy(executable *opaque) {
    cpu_executable *e = (cpu_executable *)opaque;
    if (!e) return;
    for (worker_set *set = e->idle_workers, *next; set; set = next) {
        next = set->next;
        destroy_workers(e, set);
    }
    for (const ready_call *c = e->calls; c < e->calls + e->call_count; c++)
        for (int side = 0; side < MAX_BODIES; side++) cpu_executable_destroy((executable *)c->bodies[side]);
    for (int i = 0; i < e->product_count; i++) product_kernel_release(&e->products[i]);
    for (int i = 0; i < e->kernel_count; i++) loop_kernel_release(e->kernels[i]);
    pthread_mutex_destroy(&e->lock);
    memory_free(e);
}

static worker_set *create_workers(const cpu_executable *e, int threads, failure *f) {
    worker_set *set = memory_zeroed(sizeof *set + sizeof(void *) * threads * e->product_count);
    if (!set) return fail_memory(f), NULL;
    set->threads = threads;
    for (int i = 0; i < threads * e->product_count; i++) {
        const product_kernel *k = &e->products[i % e->product_count];
        if (!k->offer.implementation->create_worker) continue;
        if ((set->workers[i] = k->offer.implementation->create_worker(k, f))) continue;
        destroy_workers(e, set);
        return NULL;
    }
    return set;
}

worker_set *workers_take(cpu_executable *e, int threads, failure *f) {
    forks_postpone();
    pthread_mutex_lock(&e->lock);
    worker_set *set = e->idle_workers;
    if (set) e->idle_workers = set->next;
    pthread_mutex_unlock(&e->lock);
    forks_allow();
    if (set && set->threads >= threads) return set;
    destroy_workers(e, set);
    return create_workers(e, threads, f);
}

void workers_return(cpu_executable *e, worker_set *set) {
    forks_postpone();
    pthread_mutex_lock(&e->lock);
    set->next = e->idle_workers;
    e->idle_workers = set;
    pthread_mutex_unlock(&e->lock);
    forks_allow();
}
