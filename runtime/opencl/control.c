/* Loops, branches and checkpoints. The CPU drives them: it runs the body's plan once for each iteration, and reads
 * a condition back when it needs one. A buffer has no offset, so slices pass through buffers of their own. */
#include "runtime/opencl/opencl.h"

typedef struct driver {
    const control_request *request;
    const control_record *record;
    cl_command_queue queue;
    device_memory *memories, **list; /* for each pointer of the call */
    buffer **slices;                 /* likewise; NULL unless it moves by slices */
    number *scalars;
} driver;

static bool copy(const driver *d, cl_mem to, int64_t to_offset, cl_mem from, int64_t from_offset, int64_t bytes) {
    return !bytes || opencl_check(cl.EnqueueCopyBuffer(d->queue, from, to, (size_t)from_offset, (size_t)to_offset,
                                                       (size_t)bytes, 0, NULL, NULL),
                                  "copy a loop's value", d->request->failure);
}

static cl_mem handle_of(const driver *d, int pointer) {
    return d->request->regions[d->request->call->pointers[pointer].region];
}

static bool read_flag(const driver *d, cl_mem handle, bool *flag) {
    return opencl_check(cl.EnqueueReadBuffer(d->queue, handle, CL_TRUE, 0, 1, flag, 0, NULL, NULL), "read a condition",
                        d->request->failure);
}

/* A carried value lives where its result will be. */
static bool pass_arguments(driver *d) {
    const control_request *q = d->request;
    for (int i = 0; i < q->call->pointer_count; i++) {
        bool is_carried = i < d->record->argument_counts[CARRIED];
        cl_mem handle = handle_of(d, is_carried ? all_argument_count(d->record) + i : i);
        if (is_carried && !copy(d, handle, 0, handle_of(d, i), 0, q->bytes[i])) return false;
        if (moves_by_slices(d->record, i)) {
            if (!(d->slices[i] = buffer_acquire(q->pool, (size_t)q->bytes[i], q->failure))) return false;
            handle = d->slices[i]->memory.data;
        }
        d->memories[i] = (device_memory){handle, (size_t)q->bytes[i]};
        d->list[i] = &d->memories[i];
    }
    return true;
}

static bool move_slices(const driver *d, int64_t position, bool are_results) {
    const control_request *q = d->request;
    for (int i = 0; i < q->call->pointer_count; i++) {
        if (!d->slices[i] || (i >= all_argument_count(d->record)) != are_results) continue;
        cl_mem slice = d->memories[i].data, whole = handle_of(d, i);
        int64_t offset = position * q->bytes[i];
        if (!(are_results ? copy(d, whole, offset, slice, 0, q->bytes[i])
                          : copy(d, slice, 0, whole, offset, q->bytes[i])))
            return false;
    }
    return true;
}

static run_result iterate(driver *d, int side, index_fault *fault) {
    const control_request *q = d->request;
    const control_record *record = d->record;
    const body_record *body = &record->bodies[side];
    for (int i = 0; i < body->plan->scalar_count; i++) d->scalars[i] = q->arguments->scalars[body->scalars[i]];
    run_arguments a = body_arguments(q->arguments, q->plan, body);
    a.inputs = d->list;
    a.outputs = d->list + all_argument_count(record);
    a.scalars = d->scalars;
    for (int64_t done = 0; done < q->length; done++) {
        bool goes_on = true;
        if (record->op == OP_WHILE && !read_flag(d, d->memories[record->condition].data, &goes_on)) return RUN_FAILED;
        if (!goes_on) break;
        int64_t position = record->is_reversed ? q->length - 1 - done : done;
        if (!pulse_allows(&(pulse){a.watch}, WORK_BETWEEN_BEATS, q->failure) || !move_slices(d, position, false))
            return RUN_FAILED;
        run_result result = opencl_run(q->bodies[side], q->workspace, &a, fault, q->failure);
        if (result) return result == RUN_UNFIT ? fail_unfit(q->failure) : result;
        if (!move_slices(d, position, true)) return RUN_FAILED;
        a.counts->iterations += is_loop(record->op);
    }
    return RUN_DONE;
}

run_result opencl_run_control(opencl_device *on, const control_request *q, index_fault *fault) {
    const control_record *record = q->call->control;
    arena scratch = {q->failure};
    int count = q->call->pointer_count;
    driver d = {q,
                record,
                on->hardware.queue,
                ARENA_NEW(&scratch, device_memory, count),
                ARENA_NEW(&scratch, device_memory *, count),
                ARENA_NEW(&scratch, buffer *, count),
                ARENA_NEW(&scratch, number, q->plan->scalar_count)};
    bool is_true = true;
    bool is_ready = !q->failure->status && pass_arguments(&d) &&
                    (record->op != OP_COND || read_flag(&d, handle_of(&d, 0), &is_true));
    run_result result = is_ready ? iterate(&d, !is_true, fault) : RUN_FAILED;
    for (int i = 0; d.slices && i < count; i++)
        if (d.slices[i]) buffer_release(q->pool, d.slices[i]);
    arena_free(&scratch);
    return result;
}
