/* One run of a plan. The CPU fills in the table, builds kernels and takes buffers, all of which can fail. Then it
 * queues the steps and waits: once, unless the run is long. */
#include "runtime/buffer.h"
#include "runtime/opencl/opencl.h"
#include "runtime/progress.h"
#include "support/clock.h"

enum { BUFFERS_OF_ANY_RUN = 3 };

typedef struct opencl_workspace {
    plan_bindings bindings;
    int64_t *table; /* the scalars, and then every launch's records */
    cl_mem *regions;
    int table_capacity, region_capacity;
    buffer_pool pool;
    buffer **taken; /* by the run under way */
    int taken_count, taken_capacity;
    workspace *inner; /* for the bodies that a run in this one calls */
} opencl_workspace;

typedef struct run {
    opencl_executable *executable;
    opencl_device *device;
    const plan *plan;
    opencl_workspace *space;
    const run_arguments *arguments;
    failure *failure;
    int table_words;
    size_t temporary_bytes;
    cl_mem table, fault, temporary;
    size_t cpu_copy_bytes;
    char *cpu_copies;      /* the CPU's memory for a routine's buffers */
    index_fault cpu_fault; /* of a routine or a body */
    bool has_cpu_fault;
    progress progress;
    double queued_work;
} run;

workspace *opencl_workspace_create(device *d, failure *f) {
    opencl_workspace *w = memory_zeroed(sizeof *w);
    if (!w) return fail_memory(f), NULL;
    w->pool.device = d;
    w->pool.extra_idle_bytes =
        (size_t)(default_tuning.idle_device_share * (double)((opencl_device *)d)->hardware.memory_bytes);
    return (workspace *)w;
}

void opencl_workspace_destroy(workspace *opaque, counters *counts) {
    opencl_workspace *w = (opencl_workspace *)opaque;
    if (!w) return;
    opencl_workspace_destroy(w->inner, counts);
    buffer_pool_drain(&w->pool);
    memory_free(w->taken);
    plan_bindings_free(&w->bindings);
    memory_free(w->table);
    memory_free(w->regions);
    memory_free(w);
}

static int64_t evaluate(const run *r, extent e, int64_t component) {
    return extent_evaluate(&r->plan->symbols, r->space->bindings.atoms, e, component);
}

static size_t bytes_of_region(const run *r, int index) {
    return (size_t)region_bytes(&r->plan->symbols, r->space->bindings.atoms, &r->plan->regions[index]);
}

static int64_t largest(const run *r, extent e) {
    return is_constant(e) ? constant_of(e) : extent_largest(&r->plan->symbols, r->space->bindings.atoms, e);
}

static bool bind(run *r) {
    opencl_workspace *w = r->space;
    if (!plan_bind(&w->bindings, r->plan, r->arguments->atoms, r->arguments->atom_count) ||
        !RESERVE(w->regions, w->region_capacity, r->plan->region_count) ||
        !RESERVE(w->taken, w->taken_capacity, r->plan->region_count + BUFFERS_OF_ANY_RUN))
        return fail_memory(r->failure);
    return true;
}

/* ---- The table ---- */

static int64_t *extend_table(run *r, int words) {
    if (!RESERVE(r->space->table, r->space->table_capacity, r->table_words + words + 1))
        return fail_memory(r->failure), NULL;
    r->table_words += words;
    return r->space->table + r->table_words - words;
}

static bool add_scalars(run *r) {
    number *slots = (number *)extend_table(r, r->plan->scalar_count * (int)(sizeof(number) / sizeof(int64_t)));
    for (int i = 0; slots && i < r->plan->scalar_count; i++) {
        slots[i] = r->arguments->scalars[i];
        if (r->device->hardware.traits.has_float64 || kind_of(r->plan->scalar_dtypes[i]) < KIND_FLOAT) continue;
        float parts[] = {(float)slots[i].real, (float)slots[i].imag};
        memcpy(&slots[i], parts, sizeof parts);
    }
    return slots != NULL;
}

static int64_t count_groups(launch *l, const int64_t *parameters) {
    if (l->nest) {
        l->form.is_wide |= !has_narrow_loops(l->nest, parameters);
        return schedule_groups(&l->schedule, l->nest, parameters);
    }
    if (runs_on_cpu(l)) return 1;
    if (l->call->kind == CALL_CHECK) return divide_up(parameters[CHECK_LENGTH], PLAIN_GROUP);
    int64_t items = parameters[SORT_COUNT] ? parameters[SORT_LENGTH] : 0;
    for (int repeat = 0; repeat < l->call->repeat_count; repeat++) items *= parameters[SORT_PARAMETERS + 3 * repeat];
    while ((int64_t)SORTED_RUN << (l->passes - 1) < parameters[SORT_LENGTH]) l->passes++;
    return divide_up(items, PLAIN_GROUP);
}

static bool add_record(run *r, launch *l, int64_t component) {
    const call *c = l->call;
    int words = 1 + c->pointer_count + c->parameter_count;
    int64_t *record = extend_table(r, words);
    if (!record) return false;
    int64_t *parameters = record + 1 + c->pointer_count;
    record[0] = l->groups;
    for (int i = 0; i < c->pointer_count; i++) record[1 + i] = evaluate(r, c->pointers[i].offset, component);
    for (int i = 0; i < c->parameter_count; i++) parameters[i] = evaluate(r, c->parameters[i], component);
    int64_t groups = count_groups(l, parameters);
    l->groups += groups;
    l->record_count += groups > 0;
    if (!groups) r->table_words -= words;
    return true;
}

static size_t pointer_bytes(const run *r, const call *c, int pointer) {
    return bytes_of_region(r, c->pointers[pointer].region);
}

/* Where a routine's pointer has its region's copy in the CPU's memory. */
static size_t copy_offset(const run *r, const call *c, int pointer) {
    size_t offset = 0;
    for (int i = 0; i < pointer; i++) offset += (size_t)round_up((int64_t)pointer_bytes(r, c, i) + 1, CACHE_LINE);
    return offset;
}

static bool add_records(run *r, launch *l) {
    const step_axis *axis = l->form.is_ragged ? &l->step->axes[l->step->component_axis] : NULL;
    l->first_record = r->table_words;
    l->record_count = l->groups = 0;
    l->passes = 1;
    l->form.is_wide = l->uses_library = false;
    for (int64_t component = 0, count = axis ? evaluate(r, axis->size, 0) : 1; component < count; component++) {
        if (axis)
            r->space->bindings.atoms[axis->start].value = component, r->space->bindings.atoms[axis->length].value = 1;
        if (!add_record(r, l, component)) return false;
    }
    l->form.is_wide |= l->groups > INT32_MAX;
    for (int i = 0; i < l->call->pointer_count; i++)
        l->form.is_wide |= bytes_of_region(r, l->call->pointers[i].region) > INT32_MAX;

    size_t each = l->nest         ? partial_bytes(&l->schedule, l->nest) * (size_t)l->schedule.parts
                  : l->passes > 1 ? PLAIN_GROUP * SORT_ITEM_BYTES
                                  : 0;
    r->temporary_bytes = (size_t)larger((int64_t)r->temporary_bytes, (int64_t)each * l->groups);
    if (l->call->kind == CALL_ROUTINE && runs_on_cpu(l))
        r->cpu_copy_bytes =
            (size_t)larger((int64_t)r->cpu_copy_bytes,
                           (int64_t)(copy_offset(r, l->call, l->call->pointer_count) +
                                     routine_scratch_bytes(&r->plan->symbols, r->space->bindings.atoms, l->call)));
    if (!l->groups || !l->product) return true;
    l->uses_library =
        prepare_library_call(r->device, l, &r->plan->symbols, r->space->bindings.atoms, &r->temporary_bytes);
    return true;
}

/* ---- Buffers and kernels ---- */

static bool take(run *r, cl_mem *handle, size_t bytes) {
    opencl_workspace *w = r->space;
    buffer *b = buffer_acquire(&w->pool, bytes, r->failure);
    if (!b) return false;
    w->taken[w->taken_count++] = b;
    *handle = b->memory.data;
    return true;
}

static bool take_buffers(run *r) {
    const run_arguments *a = r->arguments;
    r->space->pool.counts = a->counts;
    bool has_all = take(r, &r->table, sizeof(int64_t) * (size_t)r->table_words) &&
                   take(r, &r->fault, sizeof(device_fault)) && take(r, &r->temporary, r->temporary_bytes);
    for (int i = 0; i < r->plan->region_count && has_all; i++) {
        const region *source = &r->plan->regions[i];
        cl_mem *handle = &r->space->regions[i];
        switch (source->kind) {
        case REGION_INPUT: *handle = a->inputs[source->index]->data; break;
        case REGION_OUTPUT: *handle = a->outputs[source->index]->data; break;
        case REGION_SCALARS: *handle = r->table; break;
        default: has_all = take(r, handle, bytes_of_region(r, i));
        }
    }
    return has_all;
}

static void give_back_buffers(run *r) {
    for (int i = 0; i < r->plan->step_count; i++) unbind_library_call(&r->executable->launches[i]);
    for (opencl_workspace *w = r->space; w->taken_count;) buffer_release(&w->pool, w->taken[--w->taken_count]);
}

static bool get_code(run *r) {
    bool has_all = true, lacks_code = false;
    for (launch *l = r->executable->launches; has_all && l < r->executable->launches + r->plan->step_count; l++) {
        l->uses_library =
            l->uses_library && bind_library_call(r->device, l, &r->plan->symbols, r->space->bindings.atoms,
                                                 r->space->regions, r->temporary);
        device_kernel **kernels = l->kernels[l->form.is_wide];
        if (runs_on_cpu(l)) continue;
        if (!l->groups || l->uses_library || (kernels[0] && kernels[kernel_count(l) - 1])) continue;
        has_all = acquire_kernels(r->device, l, r->failure);
        lacks_code = true;
    }
    if (!lacks_code ||
        (has_all && kernels_build(&r->device->kernels, &r->device->hardware, r->arguments->counts, r->failure)))
        return true;
    release_unbuilt_kernels(r->executable);
    return false;
}

static bool prepare_run(run *r) {
    if (!add_scalars(r)) return false;
    for (int i = 0; i < r->plan->step_count; i++)
        if (!add_records(r, &r->executable->launches[i])) return false;
    if (r->cpu_copy_bytes && !(r->cpu_copies = memory_aligned(r->cpu_copy_bytes))) return fail_memory(r->failure);
    return take_buffers(r) && get_code(r);
}

/* ---- The queue ---- */

static bool enqueue_kernel(const run *r, const launch *l, int position, int64_t pass) {
    static const int plain[GROUP_DIMENSIONS] = {PLAIN_GROUP, 1, 1};
    cl_kernel kernel = l->kernels[l->form.is_wide][position]->handle;
    const struct {
        size_t bytes;
        const void *value;
    } leading[ARGUMENT_POINTERS] = {
        [ARGUMENT_TABLE] = {sizeof(cl_mem), &r->table},
        [ARGUMENT_FIRST_RECORD] = {sizeof(int64_t), &l->first_record},
        [ARGUMENT_RECORD_COUNT] = {sizeof(int64_t), &l->record_count},
        [ARGUMENT_FAULT] = {sizeof(cl_mem), &r->fault},
        [ARGUMENT_TEMPORARY] = {sizeof(cl_mem), &r->temporary},
        [ARGUMENT_PASS] = {sizeof(int64_t), &pass},
    };
    cl_int status = CL_SUCCESS;
    for (int i = 0; i < ARGUMENT_POINTERS && !status; i++)
        status = cl.SetKernelArg(kernel, i, leading[i].bytes, leading[i].value);
    for (int i = 0; i < l->call->pointer_count && !status; i++)
        status = cl.SetKernelArg(kernel, ARGUMENT_POINTERS + i, sizeof(cl_mem),
                                 &r->space->regions[l->call->pointers[i].region]);

    const int *group = l->nest ? l->schedule.group : plain;
    int64_t groups = l->groups * (l->nest && position == 0 ? l->schedule.parts : 1);
    size_t local[] = {group[0], group[1], group[2]}, global[] = {local[0] * (size_t)groups, local[1], local[2]};
    if (!status)
        status = cl.EnqueueNDRangeKernel(r->device->hardware.queue, kernel, 3, NULL, global, local, 0, NULL, NULL);
    return opencl_check(status, "queue a kernel", r->failure);
}

static bool move_now(const run *r, bool to_device, cl_mem handle, void *data, size_t bytes) {
    cl_command_queue queue = r->device->hardware.queue;
    return !bytes ||
           opencl_check(to_device ? cl.EnqueueWriteBuffer(queue, handle, CL_TRUE, 0, bytes, data, 0, NULL, NULL)
                                  : cl.EnqueueReadBuffer(queue, handle, CL_TRUE, 0, bytes, data, 0, NULL, NULL),
                        "copy a buffer", r->failure);
}

/* A routine works on copies in the CPU's memory, after which its scratch lies. */
static bool run_routine(run *r, const launch *l) {
    const call *c = l->call;
    char *copies[MOST_PLACES], *pointers[MOST_PLACES], *scratch = r->cpu_copies + copy_offset(r, c, c->pointer_count);
    for (int i = 0; i < c->pointer_count; i++) copies[i] = r->cpu_copies + copy_offset(r, c, i);
    for (int i = 0; i < operand_count(c); i++)
        if (!move_now(r, false, r->space->regions[c->pointers[i].region], copies[i], pointer_bytes(r, c, i)))
            return false;
    const int64_t *record = r->space->table + l->first_record;
    for (int64_t n = 0; n < l->record_count; n++, record += 1 + c->pointer_count + c->parameter_count) {
        for (int i = 0; i < c->pointer_count; i++) pointers[i] = copies[i] + record[1 + i];
        routine_batch batch = batch_of(c, pointers, record + 1 + c->pointer_count, scratch);
        int status = c->routine->routine->run(&batch);
        if (!status) continue;
        r->cpu_fault = (index_fault){c->check, status, .foreign = c->routine->name};
        return r->has_cpu_fault = true;
    }
    for (int i = operand_count(c); i < c->pointer_count; i++)
        if (!move_now(r, true, r->space->regions[c->pointers[i].region], copies[i], pointer_bytes(r, c, i)))
            return false;
    return true;
}

static bool run_control(run *r, const launch *l) {
    opencl_workspace *w = r->space;
    if (!w->inner && !(w->inner = opencl_workspace_create(&r->device->base, r->failure))) return false;
    const control_record *c = l->call->control;
    control_request q = {r->plan,
                         l->call,
                         l->bodies,
                         r->arguments,
                         w->regions,
                         w->table + l->first_record + 1 + l->call->pointer_count,
                         c->op == OP_SCAN    ? evaluate(r, c->length, 0)
                         : c->op == OP_WHILE ? INT64_MAX
                                             : 1,
                         &w->pool,
                         w->inner,
                         r->failure};
    run_result result = opencl_run_control(r->device, &q, &r->cpu_fault);
    r->has_cpu_fault = result == RUN_BAD_INDEX;
    return result != RUN_FAILED;
}

/* The CPU does nothing once a check has failed. */
static bool run_on_cpu(run *r, const launch *l) {
    device_fault earlier = {0};
    if (!move_now(r, false, r->fault, &earlier, r->executable->has_checks ? sizeof earlier : 0)) return false;
    return earlier.is_raised || (l->call->kind == CALL_CONTROL ? run_control : run_routine)(r, l);
}

static bool enqueue_launch(run *r, const launch *l) {
    counters *counts = r->arguments->counts;
    counts->bytes_written += largest(r, l->step->bytes_written);
    counts->in_place_writes += l->step->in_place_writes;
    counts->kernels += l->call->kind != CALL_CONTROL;
    if (!l->groups) return true;
    if (runs_on_cpu(l)) return run_on_cpu(r, l);
    counts->onednn_calls += l->uses_library;
    if (l->uses_library) return enqueue_library_call(r->device, l, r->failure);
    counts->native_loops += l->nest != NULL;
    counts->copies += l->call->kind == CALL_NEST && l->call->is_copy;
    if (l->call->kind == CALL_CHECK) return enqueue_kernel(r, l, 0, l->call->check);
    for (int pass = 0; pass < l->passes; pass++)
        if (!enqueue_kernel(r, l, 0, pass)) return false;
    return kernel_count(l) == 1 || enqueue_kernel(r, l, 1, 0);
}

static bool enqueue_write(const run *r, cl_mem handle, const void *data, size_t bytes) {
    return !bytes || opencl_check(cl.EnqueueWriteBuffer(r->device->hardware.queue, handle, CL_FALSE, 0, bytes, data, 0,
                                                        NULL, NULL),
                                  "copy to the device", r->failure);
}

static bool wait_for_queue(const run *r) {
    return opencl_check(cl.Finish(r->device->hardware.queue), "run a plan", r->failure);
}

static bool may_enqueue(run *r, const step *s) {
    if (!r->progress.can_stop) return true;
    if (r->queued_work > r->progress.plan->target.tuning->most_queued_work) {
        if (!wait_for_queue(r)) return false;
        r->queued_work = 0;
    }
    r->queued_work += step_total(r->plan, s, s->work, r->space->bindings.atoms);
    return progress_allows(&r->progress, s, r->failure);
}

static bool enqueue_steps(run *r, device_fault *found) {
    static const device_fault none;
    bool has_checks = r->executable->has_checks;
    int64_t *times = r->arguments->step_nanoseconds;
    if (!enqueue_write(r, r->table, r->space->table, sizeof(int64_t) * (size_t)r->table_words) ||
        !enqueue_write(r, r->fault, &none, has_checks ? sizeof none : 0))
        return false;
    for (int i = 0; i < r->plan->step_count && !r->has_cpu_fault; i++) {
        if (!may_enqueue(r, &r->plan->steps[i])) return false;
        int64_t start = times ? nanoseconds() : 0;
        if (!enqueue_launch(r, &r->executable->launches[i]) || (times && !wait_for_queue(r))) return false;
        if (times) times[i] += nanoseconds() - start, r->arguments->step_runs[i]++;
    }
    return !has_checks || opencl_check(cl.EnqueueReadBuffer(r->device->hardware.queue, r->fault, CL_FALSE, 0,
                                                            sizeof *found, found, 0, NULL, NULL),
                                       "copy from the device", r->failure);
}

run_result opencl_run(executable *opaque, workspace *w, const run_arguments *a, index_fault *fault, failure *f) {
    opencl_executable *e = (opencl_executable *)opaque;
    run r = {e, e->device, e->plan, (opencl_workspace *)w, a, f};
    if (!bind(&r)) return RUN_FAILED;
    if (!symbols_guards_hold(&e->plan->symbols, r.space->bindings.atoms)) return RUN_UNFIT;
    watch_begin(a->watch); /* even a short run waits for the device */
    r.progress = progress_start(&e->device->base, e->plan, r.space->bindings.atoms, a);
    if (!device_lock(e->device, f)) return RUN_FAILED;

    device_fault found = {0};
    bool is_queued = prepare_run(&r) && enqueue_steps(&r, &found);
    bool is_done = wait_for_queue(&r) && is_queued;
    give_back_buffers(&r);
    device_unlock(e->device);
    memory_free(r.cpu_copies);
    progress_free(&r.progress);
    if (!is_done) return RUN_FAILED;
    *fault = found.is_raised ? (index_fault){(int)found.check, found.index, found.bound} : r.cpu_fault;
    return found.is_raised || r.has_cpu_fault ? RUN_BAD_INDEX : RUN_DONE;
}
