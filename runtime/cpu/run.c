/* One run of a plan: everything that can fail comes first, and then the steps. */
#include <omp.h>

#include "kernels/library/sort.h"
#include "runtime/cpu/cpu.h"
#include "runtime/progress.h"
#include "support/clock.h"
#include "support/float_state.h"

static bool slab_reserve(slab *s, size_t bytes, counters *counts, failure *f) {
    const tuning *t = &default_tuning;
    bool is_mostly_idle = s->bytes > t->least_shrunk_slab && s->bytes / t->slab_shrink_ratio > bytes;
    s->idle_runs = is_mostly_idle ? s->idle_runs + 1 : 0;
    if (LIKELY(s->data && bytes <= s->bytes && s->idle_runs < t->idle_runs_before_shrinking)) return true;
    if (s->data && bytes > s->bytes) bytes += (size_t)(t->slab_headroom * (double)bytes);
    slab_free(s, counts);
    *s = (slab){cpu_allocate(NULL, bytes, f)};
    if (!s->data) return false;
    s->bytes = bytes;
    counts->live_bytes += (int64_t)bytes;
    counts->peak_bytes = larger(counts->peak_bytes, counts->live_bytes);
    return true;
}

static bool bind(cpu_run *r, cpu_workspace *w, const run_arguments *a) {
    const plan *p = r->executable->plan;
    const symbols *s = r->symbols;
    int64_t components = 0;
    for (int i = 0; i < a->atom_count; i++)
        if (s->atoms[i].kind == ATOM_COUNT) components = larger(components, a->atoms[i].value);
    size_t total = 0;
    r->binding_stride = (size_t)round_up(s->atom_count, CACHE_LINE / sizeof(binding));
    claim(&total, sizeof(placed_region) * p->region_count);
    size_t bindings = claim(&total, sizeof(binding) * r->binding_stride * r->threads);
    size_t shares = claim(&total, sizeof(share) * r->threads);
    size_t packed = claim(&total, sizeof(char *) * r->executable->pack_count);
    size_t first_blocks = claim(&total, sizeof(int64_t) * (components + 1));
    size_t tables = claim(&total, components ? sizeof(int64_t) * symbols_table_words(s, a->atoms) : 0);
    if (!slab_reserve(&w->tables, total, a->counts, r->failure)) return false;
    char *base = w->tables.data;
    r->regions = (placed_region *)base;
    r->bindings = (binding *)(base + bindings);
    r->shares = (share *)(base + shares);
    r->packed = (char **)(base + packed);
    r->first_blocks = (int64_t *)(base + first_blocks);
    if (!s->atom_count) return true;
    for (int i = 0; i < s->atom_count; i++) r->bindings[i] = i < a->atom_count ? a->atoms[i] : (binding){0};
    if (a->atom_count) symbols_derive(s, r->bindings, (int64_t *)(base + tables));
    for (int t = 1; t < r->threads; t++)
        memcpy(r->bindings + t * r->binding_stride, r->bindings, sizeof(binding) * s->atom_count);
    return true;
}

static int64_t largest(const cpu_run *r, extent e) {
    return LIKELY(is_constant(e)) ? constant_of(e) : extent_largest(r->symbols, r->bindings, e);
}

static size_t call_scratch_bytes(const cpu_run *r) {
    const cpu_executable *e = r->executable;
    size_t bytes = e->call_scratch_bytes;
    for (const ready_call *c = e->calls; e->nest_call_count < e->call_count && c < e->calls + e->call_count; c++)
        if (c->call->kind == CALL_SORT)
            bytes = (size_t)larger((int64_t)bytes,
                                   (int64_t)sort_scratch_bytes(largest(r, c->call->parameters[SORT_LENGTH])));
    return bytes;
}

static bool place_regions(cpu_run *r, cpu_workspace *w, const run_arguments *a) {
    const plan *p = r->executable->plan;
    size_t shared = 0, each = 0;
    claim(&each, call_scratch_bytes(r));
    for (int i = 0; i < p->region_count; i++) { /* until the slab is placed, each stride holds an offset */
        const region *source = &p->regions[i];
        if (source->kind >= REGION_ARENA)
            r->regions[i].thread_stride = claim(source->kind == REGION_ARENA ? &shared : &each,
                                                (size_t)region_bytes(r->symbols, r->bindings, source));
    }
    each = each >> 50 ? SIZE_MAX >> 14 : (size_t)round_up((int64_t)each, r->threads > 1 ? PAGE : 1);
    size_t scratch = claim(&shared, each * r->threads);
    size_t whole = claim(&shared, r->executable->whole_scratch_bytes);
    if (!slab_reserve(&w->values, shared, a->counts, r->failure)) return false;
    char *base = w->values.data;
    r->whole_scratch = base + whole;
    r->call_scratch = (placed_region){base + scratch, each};
    for (int i = 0; i < p->region_count; i++) {
        const region *source = &p->regions[i];
        placed_region *place = &r->regions[i];
        switch (source->kind) {
        case REGION_INPUT: *place = (placed_region){a->inputs[source->index]->data}; break;
        case REGION_OUTPUT: *place = (placed_region){a->outputs[source->index]->data}; break;
        case REGION_SCALARS: *place = (placed_region){(char *)a->scalars}; break;
        case REGION_ARENA: *place = (placed_region){base + place->thread_stride}; break;
        case REGION_SCRATCH: *place = (placed_region){base + scratch + place->thread_stride, each}; break;
        }
    }
    return true;
}

/* The scratch that held a copy before it was kept goes back to the system. */
static void prepare_packs(cpu_run *r, cpu_workspace *w, const run_arguments *a) {
    if (keep_packs(r, a) && w->packs.data) {
        memory_discard(w->packs.data, w->packs.bytes);
        slab_free(&w->packs, a->counts);
    }
    size_t bytes = pack_scratch_bytes(r, a);
    if ((bytes || w->packs.data) && !slab_reserve(&w->packs, bytes, a->counts, r->failure)) r->outcome = RUN_FAILED;
    r->pack_scratch = w->packs.data;
}

static int count_native_calls(const cpu_executable *e) {
    int count = 0;
    for (const ready_call *c = e->calls; c < e->calls + e->call_count; c++)
        count += c->kernel && atomic_load_explicit(&c->kernel->native, memory_order_relaxed);
    return count;
}

static bool compile(cpu_executable *e, const run_arguments *a, failure *f) {
    watch_begin(a->watch);
    return loop_kernels_compile(e->kernels, e->plan->nest_count, a->jit == JIT_ALWAYS, a->counts, f);
}

static void run_steps(cpu_run *r, const run_arguments *a) {
    const cpu_executable *e = r->executable;
    const ready_call *calls = e->calls;
    progress course = progress_start(cpu_device(), e->plan, r->bindings, a);
    for (int index = 0, pack = 0; index < e->plan->step_count && !r->outcome; index++) {
        const step *s = &e->plan->steps[index];
        if (!progress_allows(&course, s, r->failure)) {
            r->outcome = RUN_FAILED;
            break;
        }
        int64_t start = a->step_nanoseconds ? nanoseconds() : 0;
        for (size_t temporary_bytes = 0; pack < e->pack_count && e->packs[pack].step == index; pack++)
            pack_factor(r, a, pack, &temporary_bytes);
        if (r->outcome) break;
        a->counts->parallel_kernels += cpu_run_step(r, s, calls);
        a->counts->kernels++;
        a->counts->bytes_written += largest(r, s->bytes_written);
        if (a->step_nanoseconds) a->step_nanoseconds[index] = nanoseconds() - start;
        calls += s->call_count;
    }
    progress_free(&course);
}

static void count_run(const cpu_executable *e, const run_arguments *a, int native_calls) {
    counters *c = a->counts;
    c->native_loops += native_calls;
    c->interpreted_loops += e->nest_call_count - native_calls;
    c->vector_tails += e->each_run.vector_tails;
    c->blas_calls += e->each_run.blas_calls;
    c->tiled_calls += e->each_run.tiled_calls;
    c->onednn_calls += e->each_run.onednn_calls;
    c->copies += e->each_run.copies;
    c->in_place_writes += e->each_run.in_place_writes;
}

run_result cpu_run_plan(executable *opaque, workspace *space, const run_arguments *a, index_fault *fault, failure *f) {
    USE_DEFAULT_FLOAT_STATE;
    cpu_executable *e = (cpu_executable *)opaque;
    cpu_workspace *w = (cpu_workspace *)space;
    cpu_run r = {
        e,           &e->plan->symbols, e->is_serial ? 1 : omp_get_max_threads(), a->jit != JIT_NEVER, .fault = fault,
        .failure = f};
    if (!bind(&r, w, a)) return RUN_FAILED;
    if (!symbols_guards_hold(r.symbols, r.bindings) || !weights_are_as_assumed(e, a)) return RUN_UNFIT;
    if (!place_regions(&r, w, a)) return RUN_FAILED;

    int native_calls = r.may_be_native ? e->nest_call_count : 0;
    bool compiles_after = false;
    if (r.may_be_native && !atomic_load_explicit(&e->is_native, memory_order_relaxed)) {
        int earlier_runs = e->runs < 2 ? e->runs++ : 2;
        const tuning *tuned = e->plan->target.tuning;
        double work = earlier_runs ? 0 : plan_work(e->plan, r.bindings);
        if ((a->jit == JIT_ALWAYS || earlier_runs == 1 || work > tuned->work_outlasting_a_compile) && !compile(e, a, f))
            return RUN_FAILED;
        compiles_after = work > tuned->work_worth_compiling;
        /* A hot loop and the compiler slow each other down, so the loop stops, once. The bits do not change. */
        if (earlier_runs && e->interpreted_nanoseconds > tuned->interpreting_patience &&
            !atomic_exchange(&e->has_awaited, true)) {
            watch_begin(a->watch);
            loop_kernels_await(e->kernels, e->plan->nest_count, tuned->compiler_patience);
        }
        native_calls = count_native_calls(e);
        e->is_native = native_calls == e->nest_call_count;
    }
    if (e->product_count && !(r.workers = workers_take(e, r.threads, f))) return RUN_FAILED;

    bool awaits_code = r.may_be_native && native_calls < e->nest_call_count && !e->has_awaited;
    int64_t start = awaits_code ? nanoseconds() : 0;
    hold_originals(e, a);
    if (e->pack_count) prepare_packs(&r, w, a);
    run_steps(&r, a);
    release_originals(e, a);
    if (awaits_code) e->interpreted_nanoseconds += nanoseconds() - start;
    if (r.workers) workers_return(e, r.workers);
    if (r.outcome == RUN_FAILED) fail(f, LZ_ERROR_DEVICE, "a library failed to run a product");
    if (r.outcome) return r.outcome;
    for (int i = 0; i < e->plan->overwritten_count; i++) device_memory_changed(a->inputs[e->plan->overwritten[i]]);
    count_run(e, a, native_calls);
    if (UNLIKELY(e->runs_until_gathering > 0) && --e->runs_until_gathering == 0)
        gather_inputs_on_huge_pages(e->plan, a->inputs);
    if (compiles_after && a->jit == JIT_AUTO) compile(e, a, f);
    return RUN_DONE;
}
