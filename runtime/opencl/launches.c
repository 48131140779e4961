/* Schedules a plan's steps for a device. Their kernels are built by the first run that needs them. */
#include "runtime/opencl/opencl.h"

_Static_assert(SORT_LENGTH == 0 && SORT_COUNT == 1 && SORT_VALUE_STRIDE == 2 && SORT_INDEX_STRIDE == 3 &&
                   SORT_PARAMETERS == 4 && CHECK_LENGTH == 0 && CHECK_BOUND == 1,
               "the sort and check kernels take their parameters in this order");

static void refuse_float64(const opencl_executable *e, const launch *l) {
    bool needs = is_sort(l) && l->call->origin->operands[0]->dtype == LZ_FLOAT64;
    for (int i = 0; l->nest && i < l->nest->instruction_count; i++) needs |= l->nest->instructions[i].type == LANE_F64;
    if (!needs || e->device->hardware.traits.has_float64) return;
    bool is_complex = false;
    for (int i = 0; i < e->plan->graph.node_count; i++) is_complex |= e->plan->graph.nodes[i]->dtype == LZ_COMPLEX128;
    fail(e->arena.failure, LZ_ERROR_UNSUPPORTED, "%s has no %s: it is %s", e->device->name,
         lz_dtype_name(is_complex ? LZ_COMPLEX128 : LZ_FLOAT64), e->device->base.description);
}

static bool writes_input(const plan *p, const launch *l) {
    const call *c = l->call;
    if (!l->nest) return is_sort(l) && p->regions[c->pointers[1].region].kind == REGION_INPUT;
    for (const nest_instruction *x = l->nest->instructions; x < l->nest->instructions + l->nest->instruction_count; x++)
        if (x->op == NEST_STORE &&
            p->regions[c->pointers[l->nest->accesses[x->immediate].pointer].region].kind == REGION_INPUT)
            return true;
    return false;
}

static void schedule_launch(opencl_executable *e, launch *l) {
    const symbols *s = &e->plan->symbols;
    const call *c = l->call;
    int64_t *typical = ARENA_NEW(&e->arena, int64_t, c->parameter_count + 1);
    for (int i = 0; i < c->parameter_count; i++) typical[i] = typical_size(s, e->plan->target.tuning, c->parameters[i]);
    int64_t copies = l->form.is_ragged ? extent_hint(s, l->step->axes[l->step->component_axis].size) : 1;
    l->schedule = schedule_nest(l->nest, typical, copies, &e->device->hardware.traits, e->plan->target.tuning);
}

static void prepare_launches(void *state) {
    opencl_executable *e = state;
    const plan *p = e->plan;
    e->launches = ARENA_NEW(&e->arena, launch, p->step_count);
    for (int index = 0; index < p->step_count; index++) {
        const step *s = &p->steps[index];
        const call *c = s->calls->fallback ? s->calls->fallback : s->calls;
        launch *l = &e->launches[index];
        *l = (launch){s, c, c->kind == CALL_NEST ? p->nests[c->nest] : NULL};
        l->form = (kernel_form){c->pointer_count, c->parameter_count, .is_ragged = s->component_axis != NO_AXIS,
                                .is_guarded = e->has_checks && writes_input(p, l)};
        e->has_checks |= c->kind == CALL_CHECK;
        refuse_float64(e, l);
        if (l->nest) schedule_launch(e, l);

        /* A primitive has one shape, and cannot look at the fault. */
        if (s->calls->kind != CALL_PRODUCT || l->form.is_ragged || l->form.is_guarded) continue;
        l->product = s->calls;
        create_library_call(&e->arena, l);
    }
}

static bool prepare_bodies(opencl_executable *e, counters *counts, failure *f) {
    for (launch *l = e->launches; l < e->launches + e->plan->step_count; l++)
        for (int side = 0; l->call->kind == CALL_CONTROL && side < body_count(l->call->control->op); side++)
            if (!(l->bodies[side] = opencl_prepare(&e->device->base, l->call->control->bodies[side].plan, counts, f)))
                return false;
    return true;
}

executable *opencl_prepare(device *d, const plan *p, counters *counts, failure *f) {
    USE_DEFAULT_FLOAT_STATE;
    opencl_executable *e = memory_zeroed(sizeof *e);
    if (!e) return fail_memory(f), NULL;
    *e = (opencl_executable){(opencl_device *)d, p, {f}};
    bool is_prepared = attempt(f, prepare_launches, e);
    e->arena.failure = NULL;
    if (is_prepared && prepare_bodies(e, counts, f)) return (executable *)e;
    if (is_prepared) return opencl_executable_destroy((executable *)e), NULL;
    arena_free(&e->arena);
    memory_free(e);
    return NULL;
}

static void release_kernels(opencl_executable *e, bool keeps_built) {
    for (launch *l = e->launches; l < e->launches + e->plan->step_count; l++) {
        for (int i = 0; i < 4; i++) {
            device_kernel **k = &l->kernels[i / 2][i % 2];
            if (!*k || (keeps_built && (*k)->handle)) continue;
            kernel_release(*k);
            *k = NULL;
        }
    }
}

void release_unbuilt_kernels(opencl_executable *e) {
    release_kernels(e, true);
}

void opencl_executable_destroy(executable *opaque) {
    opencl_executable *e = (opencl_executable *)opaque;
    if (!e) return;
    for (const launch *l = e->launches; l < e->launches + e->plan->step_count; l++)
        for (int side = 0; side < MAX_BODIES; side++) opencl_executable_destroy(l->bodies[side]);
    if (device_lock(e->device, &(failure){0})) {
        release_kernels(e, false);
        for (int i = 0; i < e->plan->step_count; i++) destroy_library_call(&e->launches[i]);
        device_unlock(e->device);
    }
    arena_free(&e->arena);
    memory_free(e);
}

static const char *launch_source(arena *a, const launch *l, int position) {
    const node *origin = l->call->origin;
    if (l->nest) return nest_source(a, l->nest, &l->schedule, l->form, position);
    if (l->call->kind == CALL_CHECK) return check_source(a, l->form);
    return sort_source(a, origin->operands[0]->dtype, attributes_of(origin)[1], l->form);
}

typedef struct acquisition {
    arena arena;
    opencl_device *device;
    launch *launch;
} acquisition;

static void acquire_each(void *state) {
    acquisition *job = state;
    device_kernel **kernels = job->launch->kernels[job->launch->form.is_wide];
    for (int position = 0; position < kernel_count(job->launch); position++)
        if (!kernels[position])
            kernels[position] = kernel_acquire(&job->device->kernels, launch_source(&job->arena, job->launch, position),
                                               job->arena.failure);
}

bool acquire_kernels(opencl_device *d, launch *l, failure *f) {
    acquisition job = {{f}, d, l};
    bool is_acquired = attempt(f, acquire_each, &job);
    arena_free(&job.arena);
    return is_acquired;
}

typedef struct listing {
    opencl_executable executable;
    text *out;
    LIST(const char *) sources;
} listing;

static void list_sources(listing *job, const plan *p) {
    opencl_executable *e = &job->executable;
    e->plan = p;
    prepare_launches(e);
    for (const launch *l = e->launches; l < e->launches + e->plan->step_count; l++) {
        for (int position = 0; position < kernel_count(l) && !runs_on_cpu(l); position++) {
            const char *source = launch_source(&e->arena, l, position);
            int known = 0;
            while (known < job->sources.count && strcmp(job->sources.items[known], source) != 0) known++;
            if (known == job->sources.count) LIST_PUSH(&e->arena, job->sources, source);
        }
    }
    for (int i = 0; i < p->control_count; i++)
        for (int side = 0; side < body_count(p->controls[i].op); side++)
            list_sources(job, p->controls[i].bodies[side].plan);
}

static void list_kernels(void *state) {
    listing *job = state;
    list_sources(job, job->executable.plan);
    program_source(job->out, job->sources.items, job->sources.count, &job->executable.device->hardware.traits);
}

void opencl_print_kernels(device *d, text *out, const plan *p) {
    USE_DEFAULT_FLOAT_STATE;
    failure f = {0};
    listing job = {{(opencl_device *)d, p, {&f}}, out};
    if (!attempt(&f, list_kernels, &job)) text_add(out, "/* %s */\n", f.message);
    out->failed |= f.status == LZ_ERROR_MEMORY;
    arena_free(&job.executable.arena);
}
