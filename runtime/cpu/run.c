/* One run of a plan: everything that can fail comes first, and then the steps. */
#include <omp.h>

#include "runtime/cpu/cpu.h"
#include "runtime/progress.h"
#include "support/clock.h"
#include "support/float_state.h"

bool slab_reserve(slab *s, size_t bytes, counters *counts, failure *f) {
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
    size_t shares = claim(&total, sizeof(task_share) * r->threads);
    size_t packed = claim(&total, sizeof(char *) * r->executable->pack_count);
    size_t first_blocks = claim(&total, sizeof(int64_t) * (components + 1));
    size_t tables = claim(&total, components ? sizeof(int64_t) * symbols_table_words(s, a->atoms) : 0);
    if (!slab_reserve(&w->tables, total, a->counts, r->failure)) return false;
    char *base = w->tables.data;
    r->regions = (placed_region *)base;
    r->bindings = (binding *)(base + bindings);
    r->shares = (task_share *)(base + shares);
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
        if (c->call->kind == CALL_ROUTINE)
            bytes = (size_t)larger((int64_t)bytes, (int64_t)routine_scratch_bytes(r->symbols, r->bindings, c->call));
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
    bool has_kept = keep_packs(r, a);
    if (r->caller && is_loop(r->caller->op)) has_kept |= keep_packs(r, a); /* its second iteration reads them again */
    if (has_kept) slab_free(&w->packs, a->counts);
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
    return loop_kernels_compile(e->kernels, e->kernel_count, a->jit == JIT_ALWAYS, a->counts, f);
}

cpu_run cpu_run_of(cpu_executable *e, cpu_workspace *w, const run_arguments *a, pulse *p, index_fault *fault,
                   failure *f) {
    return (cpu_run){e,
                     &e->plan->symbols,
                     e->is_serial ? 1 : omp_get_max_threads(),
                     a->jit != JIT_NEVER,
                     .fault = fault,
                     .failure = f,
                     .arguments = a,
                     .workspace = w,
                     .pulse = p};
}

static bool end_with(cpu_run *r, run_result outcome) {
    r->outcome = outcome;
    return false;
}

bool cpu_run_begin(cpu_run *r) {
    cpu_executable *e = r->executable;
    if (!bind(r, r->workspace, r->arguments)) return end_with(r, RUN_FAILED);
    bool fits = symbols_guards_hold(r->symbols, r->bindings) && (r->caller || weights_are_as_assumed(e, r->arguments));
    if (!fits) return end_with(r, RUN_UNFIT);
    if (!place_regions(r, r->workspace, r->arguments)) return end_with(r, RUN_FAILED);
    if (e->product_count && !(r->workers = workers_take(e, r->threads, r->failure))) return end_with(r, RUN_FAILED);
    hold_originals(e, r->arguments);
    if (e->pack_count) prepare_packs(r, r->workspace, r->arguments);
    return true;
}

void cpu_run_end(cpu_run *r) {
    release_originals(r->executable, r->arguments);
    if (r->workers) workers_return(r->executable, r->workers);
    if (r->outcome == RUN_FAILED) fail(r->failure, LZ_ERROR_DEVICE, "a library failed to run a product");
}

/* The rest runs at full speed from the start, and a compiler would only take its cores. */
static double work_of_nests(const cpu_run *r) {
    const plan *p = r->executable->plan;
    double work = 0;
    for (const step *s = p->steps; s < p->steps + p->step_count; s++)
        work += step_total(p, s, s->nest_work, r->bindings);
    return work;
}

static bool seek_machine_code(cpu_run *r, bool may_await_code, cpu_round *round) {
    cpu_executable *e = r->executable;
    const run_arguments *a = r->arguments;
    int earlier_runs = e->runs < 2 ? e->runs++ : 2;
    const tuning *tuned = e->plan->target.tuning;
    double work = earlier_runs ? 0 : plan_work(e->plan, r->bindings);
    bool outlasts_a_compile =
        work > tuned->work_outlasting_a_compile && work_of_nests(r) > tuned->work_outlasting_a_compile;
    bool compiles_now = a->jit == JIT_ALWAYS || earlier_runs == 1 || outlasts_a_compile;
    if (compiles_now && !compile(e, a, r->failure)) return end_with(r, RUN_FAILED);
    bool is_large = work > tuned->work_worth_compiling && a->jit == JIT_AUTO;
    round->compiles_after = is_large && !a->serves_a_trace;
    if (is_large && !compiles_now) loop_kernels_fetch(e->kernels, e->plan->nest_count);
    /* A hot loop and the compiler slow each other down, so the loop stops, once. The bits do not change. */
    if (earlier_runs && may_await_code && e->interpreted_nanoseconds > tuned->interpreting_patience &&
        !atomic_exchange(&e->has_awaited, true)) {
        watch_begin(a->watch);
        loop_kernels_await(e->kernels, e->kernel_count, tuned->compiler_patience);
    }
    round->native_calls = count_native_calls(e);
    e->is_native = round->native_calls == e->nest_call_count && (!e->sequence || e->sequence->native);
    if (!e->is_native && !e->has_awaited) round->start = nanoseconds();
    return true;
}

bool cpu_round_begin(cpu_run *r, bool may_await_code, cpu_round *round) {
    *round = (cpu_round){r->may_be_native ? r->executable->nest_call_count : 0};
    bool is_settled = !r->may_be_native || atomic_load_explicit(&r->executable->is_native, memory_order_relaxed);
    return LIKELY(is_settled) || seek_machine_code(r, may_await_code, round);
}

static void note_if_stranded(const cpu_run *r, int64_t time) {
    const cpu_executable *e = r->executable;
    stranded_runs *s = r->arguments->stranded;
    if (!s || !loop_kernels_have_failed(e->kernels, e->plan->nest_count, &s->cause)) return;
    s->count++;
    s->nanoseconds += time;
    int64_t lost = larger(s->nanoseconds, e->interpreted_nanoseconds);
    if (s->is_costly || lost <= e->plan->target.tuning->costly_interpreting) return;
    s->is_costly = true;
    watch_begin(r->arguments->watch); /* a binding looks for the problem after long work */
}

void cpu_round_end(cpu_run *r, const cpu_round *round, int64_t passes) {
    cpu_executable *e = r->executable;
    int64_t time = round->start ? nanoseconds() - round->start : 0;
    if (time) e->interpreted_nanoseconds += time;
    if (r->outcome) return;
    counters *c = r->arguments->counts;
    c->native_loops += passes * round->native_calls;
    c->interpreted_loops += passes * (e->nest_call_count - round->native_calls);
    c->vector_tails += passes * e->each_run.vector_tails;
    c->blas_calls += passes * e->each_run.blas_calls;
    c->tiled_calls += passes * e->each_run.tiled_calls;
    c->onednn_calls += passes * e->each_run.onednn_calls;
    c->copies += passes * e->each_run.copies;
    c->in_place_writes += passes * e->each_run.in_place_writes;
    if (round->compiles_after) compile(e, r->arguments, r->failure);
    if (UNLIKELY(round->native_calls < e->nest_call_count) && r->may_be_native) note_if_stranded(r, time);
}

void cpu_run_step_at(cpu_run *r, int index) {
    const cpu_executable *e = r->executable;
    const run_arguments *a = r->arguments;
    const step *s = &e->plan->steps[index];
    int64_t start = a->step_nanoseconds ? nanoseconds() : 0, passes = larger(r->repetition.passes, 1);
    size_t temporary_bytes = 0;
    for (int pack = e->steps[index].first_pack; pack < e->pack_count && e->packs[pack].step == index; pack++)
        pack_factor(r, a, pack, &temporary_bytes);
    if (r->outcome) return;
    if (UNLIKELY(s->calls->kind == CALL_CONTROL)) {
        cpu_run_control(r, e->steps[index].calls);
    } else {
        a->counts->parallel_kernels += passes * cpu_run_step(r, s, e->steps[index].calls);
        a->counts->kernels += passes;
        a->counts->bytes_written += passes * largest(r, s->bytes_written);
    }
    if (a->step_nanoseconds) a->step_nanoseconds[index] += nanoseconds() - start, a->step_runs[index] += passes;
}

/* How far a run has come. */
typedef struct course {
    _Alignas(CACHE_LINE) cpu_run *run; /* it changes at each step, so it keeps off the lines that all threads read */
    progress progress;
    int index;
} course;

static void advance(course *c) {
    cpu_run *r = c->run;
    if (progress_allows(&c->progress, &r->executable->plan->steps[c->index], r->failure))
        cpu_run_step_at(r, c->index++);
    else
        r->outcome = RUN_FAILED;
}

static void advance_as_a_team(team *t, void *user) {
    course *c = user;
    cpu_run *r = c->run;
    r->team = t;
    for (int end = r->executable->steps[c->index].team_end; c->index < end && !r->outcome;) advance(c);
    r->team = NULL;
}

static void run_steps(cpu_run *r) {
    const cpu_executable *e = r->executable;
    course c = {r, progress_start(cpu_device(), e->plan, r->bindings, r->arguments)};
    while (c.index < e->plan->step_count && !r->outcome) {
        if (e->steps[c.index].team_end > c.index + 1 && wakes_threads(r, &e->plan->steps[c.index]))
            team_gather((roster){r->threads, r->shares}, advance_as_a_team, &c);
        else
            advance(&c);
    }
    progress_free(&c.progress);
}

run_result cpu_run_plan(executable *opaque, workspace *space, const run_arguments *a, index_fault *fault, failure *f) {
    USE_DEFAULT_FLOAT_STATE;
    cpu_executable *e = (cpu_executable *)opaque;
    pulse beat = {a->watch};
    cpu_run r = cpu_run_of(e, (cpu_workspace *)space, a, &beat, fault, f);
    if (!cpu_run_begin(&r)) return r.outcome;
    cpu_round round;
    if (cpu_round_begin(&r, true, &round)) {
        run_steps(&r);
        cpu_round_end(&r, &round, 1);
    }
    cpu_run_end(&r);
    for (int i = 0; !r.outcome && i < e->plan->overwritten_count; i++)
        device_memory_changed(a->inputs[e->plan->overwritten[i]]);
    return r.outcome;
}
