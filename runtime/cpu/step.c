/* Runs one step: shares its blocks out between threads, and makes each block's calls. */
#include "runtime/cpu/cpu.h"

_Static_assert((int)MOST_CALL_PARAMETERS >= (int)NEST_MAX_PARAMETERS, "a nest's parameters must fit");

/* Where one thread is. */
typedef struct cursor {
    cpu_run *run;
    int thread;
    binding *bindings;
    int64_t component;
    char *scratch;
} cursor;

static cursor cursor_for(cpu_run *r, int thread) {
    return (cursor){r, thread, r->bindings + thread * r->binding_stride, 0,
                    r->call_scratch.base + thread * r->call_scratch.thread_stride};
}

static int64_t value_at(const cursor *at, extent e) {
    return extent_evaluate(at->run->symbols, at->bindings, e, at->component);
}

static char *pointer_at(const cursor *at, address a) {
    const placed_region *place = &at->run->regions[a.region];
    /* As an integer, since an empty buffer may be NULL. */
    return (char *)((uintptr_t)place->base + at->thread * place->thread_stride + (uintptr_t)value_at(at, a.offset));
}

static void *worker_at(const cursor *at, const ready_call *c) {
    return at->run->workers->workers[at->thread * at->run->executable->product_count + c->product];
}

static char *scratch_for(const cursor *at, const product_kernel *k) {
    return k->spec.is_convolution ? at->run->whole_scratch : at->scratch;
}

static void run_product(const cursor *at, const ready_call *c, char *const *pointers, const int64_t *parameters) {
    const product_kernel *k = &at->run->executable->products[c->product];
    product_operands operands = {.images = parameters,
                                 .a = pointers[0],
                                 .b = c->pack < 0 ? pointers[1] : at->run->packed[c->pack],
                                 .c = pointers[c->call->pointer_count - 1],
                                 .scratch = scratch_for(at, k)};
    if (!k->spec.is_convolution) {
        operands.shape = product_shape(parameters);
        operands.panel = parameters[PRODUCT_FIRST_COLUMN] / k->spec.shape.n;
    }
    if (k->spec.is_quantized) {
        operands.scales = pointers[2];
        operands.offsets = k->spec.packed.has_offsets ? pointers[3] : NULL;
        operands.first_column = parameters[PRODUCT_FIRST_COLUMN];
    }
    if (!k->offer.implementation->run(k, worker_at(at, c), &operands)) at->run->outcome = RUN_FAILED;
}

/* Makes a product once for each index of its further loops, from `repeat` on. */
static void run_repeated(const cursor *at, const ready_call *c, char *const *pointers, const int64_t *parameters,
                         int repeat) {
    if (repeat == c->call->repeat_count) {
        run_product(at, c, pointers, parameters);
        return;
    }
    int pointer_count = c->call->pointer_count;
    const int64_t *loop = parameters + repeat_parameter(c->call, repeat);
    for (int64_t i = 0; i < loop[0]; i++) {
        char *moved[MAX_OPERANDS + 1] = {0};
        for (int k = 0; k < pointer_count; k++) moved[k] = pointers[k] + i * loop[1 + k];
        run_repeated(at, c, moved, parameters, repeat + 1);
    }
}

/* How many of the first indices are surely below `bound`, by whole groups and with no branch in a group. */
static int64_t skip_good_indices(const int64_t *indices, int64_t count, int64_t bound) {
    enum { GROUP = 32 };
    int64_t start = 0;
    for (; bound > 0 && start + GROUP <= count; start += GROUP) {
        const uint64_t *group = (const uint64_t *)indices + start;
        uint64_t signs = 0;
#pragma GCC unroll 8
        for (int i = 0; i < GROUP; i++) signs |= group[i] | ((uint64_t)bound - 1 - group[i]);
        if (signs >> 63) break;
    }
    return start;
}

static void run_check(const cursor *at, const ready_call *c, const int64_t *indices, const int64_t *parameters) {
    int64_t bound = parameters[CHECK_BOUND], count = parameters[CHECK_LENGTH];
    for (int64_t i = skip_good_indices(indices, count, bound); i < count; i++) {
        if (LIKELY((uint64_t)indices[i] < (uint64_t)larger(bound, 0))) continue;
        if (!atomic_exchange(&at->run->outcome, RUN_BAD_INDEX))
            *at->run->fault = (index_fault){c->call->check, indices[i], bound};
        return;
    }
}

static void run_routine(const cursor *at, const call *c, char *const *pointers, const int64_t *parameters) {
    routine_batch batch = batch_of(c, pointers, parameters, at->scratch);
    int status = at->run->outcome ? 0 : c->routine->routine->run(&batch);
    if (status && !atomic_exchange(&at->run->outcome, RUN_BAD_INDEX))
        *at->run->fault = (index_fault){c->check, status, .foreign = c->routine->name};
}

static inline void make_call(const cursor *at, const ready_call *c, char *const *pointers, const int64_t *parameters) {
    if (LIKELY(c->call->kind == CALL_NEST))
        loop_kernel_run(c->kernel, at->run->may_be_native, pointers, parameters, at->scratch);
    else if (c->call->kind == CALL_CHECK)
        run_check(at, c, (const int64_t *)pointers[0], parameters);
    else if (c->call->kind == CALL_ROUTINE)
        run_routine(at, c->call, pointers, parameters);
    else
        run_repeated(at, c, pointers, parameters, 0);
}

void cpu_make_call(cpu_run *r, const ready_call *c, char *const *pointers, const int64_t *parameters) {
    cursor at = cursor_for(r, 0);
    make_call(&at, c, pointers, parameters);
}

static void run_calls(const cursor *at, const ready_call *calls, int count) {
    for (const ready_call *c = calls; c < calls + count; c++) {
        char *pointers[NEST_MAX_ACCESSES];
        int64_t parameters[MOST_CALL_PARAMETERS];
        const call *source = c->call;
        for (int i = 0; i < source->pointer_count; i++) pointers[i] = pointer_at(at, source->pointers[i]);
        for (int i = 0; i < source->parameter_count; i++) parameters[i] = value_at(at, source->parameters[i]);
        make_call(at, c, pointers, parameters);
    }
}

static void repeat_calls(const cursor *at, const ready_call *calls, int count) {
    const repetition *again = &at->run->repetition;
    int pointer_count = at->run->executable->pointer_count;
    char **pointers = (char **)(again->tables + at->thread * again->table_bytes), **pointer = pointers;
    int64_t *strides = (int64_t *)(pointers + pointer_count), *parameters = strides + pointer_count,
            *parameter = parameters;
    for (const ready_call *c = calls; c < calls + count; c++) {
        for (const address *a = c->call->pointers; a < c->call->pointers + c->call->pointer_count; a++) {
            strides[pointer - pointers] = again->strides[a->region];
            *pointer++ = pointer_at(at, *a);
        }
        for (int i = 0; i < c->call->parameter_count; i++) *parameter++ = value_at(at, c->call->parameters[i]);
    }
    for (int64_t pass = 0; pass < again->passes; pass++) {
        pointer = pointers, parameter = parameters;
        for (const ready_call *c = calls; c < calls + count; c++) {
            make_call(at, c, pointer, parameter);
            pointer += c->call->pointer_count, parameter += c->call->parameter_count;
        }
        for (int i = 0; i < pointer_count; i++) pointers[i] = (char *)((uintptr_t)pointers[i] + (uintptr_t)strides[i]);
    }
}

/* The blocks of a step, or of the cursor's component. */
static int64_t count_blocks(const cursor *at, const step *s) {
    int64_t count = 1;
    for (int a = 0; a < s->axis_count; a++)
        if (a != s->component_axis) count *= divide_up(value_at(at, s->axes[a].size), s->axes[a].block);
    return count;
}

/* Shrinks the blocks of the outermost axis that allows it, until the threads get as many and as large ones each.
 * Returns the new count of blocks. */
static int64_t even_out(const cursor *at, step *s, int64_t blocks, int threads) {
    for (step_axis *axis = s->axes; axis < s->axes + s->axis_count; axis++) {
        if (!axis->granule) continue;
        int64_t size = value_at(at, axis->size), count = divide_up(size, axis->block), others = blocks / count;
        while (count * others % threads) count++;
        axis->block = smaller(axis->block, round_up(divide_up(size, count), axis->granule));
        return others * divide_up(size, axis->block);
    }
    return blocks;
}

/* The last whose first block is not after this one. */
static int64_t component_of_block(const int64_t *first_blocks, int64_t components, int64_t block) {
    int64_t low = 0;
    for (int64_t high = components; high - low > 1;) {
        int64_t middle = low + (high - low) / 2;
        *(first_blocks[middle] <= block ? &low : &high) = middle;
    }
    return low;
}

static void run_block(cursor *at, const step *s, const ready_call *calls, int64_t block) {
    if (s->component_axis != NO_AXIS) {
        const int64_t *first = at->run->first_blocks;
        at->component = component_of_block(first, value_at(at, s->axes[s->component_axis].size), block);
        block -= first[at->component];
        at->bindings[s->axes[s->component_axis].start].value = at->component;
    }
    for (int a = s->axis_count - 1; a >= 0; a--) {
        const step_axis *axis = &s->axes[a];
        if (a == s->component_axis) continue;
        int64_t size = value_at(at, axis->size), index = block;
        if (a) {
            int64_t count = divide_up(size, axis->block);
            index = block % count;
            block /= count;
        }
        at->bindings[axis->start].value = index * axis->block;
        at->bindings[axis->length].value = smaller(axis->block, size - index * axis->block);
    }
    (at->run->repetition.passes ? repeat_calls : run_calls)(at, calls, s->call_count);
}

enum { MOST_DEALT_BLOCKS = 2048 };

/* Components differ in length. With few blocks to a thread, a long one that started last would keep all waiting. */
static bool deals_long_blocks_first(const cpu_run *r, const step *s, int64_t blocks, int threads) {
    int64_t plenty = r->executable->plan->target.tuning->balanced_blocks_a_thread * threads;
    return s->component_axis != NO_AXIS && blocks > threads && blocks < smaller(plenty, MOST_DEALT_BLOCKS);
}

/* Deals the blocks into the threads' shares of `order` like cards, those with more than the mean work first. */
static void deal_blocks(cpu_run *r, const step *s, int blocks, int threads, double mean_work, int *order) {
    int deck[MOST_DEALT_BLOCKS], front = 0, back = blocks;
    for (cursor at = cursor_for(r, 0); front < back; at.component++) {
        int first = (int)r->first_blocks[at.component], end = (int)r->first_blocks[at.component + 1];
        bool is_long = (double)value_at(&at, s->work) > mean_work * (end - first);
        for (int block = first; block < end; block++) deck[is_long ? front++ : --back] = block;
    }
    for (int round = 0, dealt = 0; dealt < blocks; round++)
        for (int t = 0; t < threads; t++) {
            int64_t place = share_start(blocks, threads, t) + round;
            if (place < share_start(blocks, threads, t + 1)) order[place] = deck[dealt++];
        }
}

static void run_task(task work) {
    cpu_run *r = work.run;
    const ready_call *next = work.calls->next_stream;
    if (r->team)
        team_run(r->team, work, next ? streamed_weight(r, next) : (foresight){0});
    else
        team_run_once((roster){r->threads, r->shares}, work);
}

/* Its data is the order of the blocks, if they were dealt. */
static void run_block_of_task(const task *work, int thread, int64_t place) {
    const int *order = work->data;
    cursor at = cursor_for(work->run, thread);
    run_block(&at, work->step, work->calls, order ? order[place] : place);
}

static void run_in_parallel(cpu_run *r, const step *s, const ready_call *calls, int64_t blocks, int threads,
                            double work) {
    int order[MOST_DEALT_BLOCKS];
    bool is_dealt = deals_long_blocks_first(r, s, blocks, threads);
    if (is_dealt) deal_blocks(r, s, (int)blocks, threads, work / (double)blocks, order);
    run_task((task){run_block_of_task, r, s, calls, is_dealt ? order : NULL, blocks, threads});
}

bool wakes_threads(const cpu_run *r, const step *s) {
    const plan *p = r->executable->plan;
    return s->axis_count &&
           worthwhile_threads(p->target.tuning, step_total(p, s, s->work, r->bindings), r->threads) > 1;
}

bool cpu_run_step(cpu_run *r, const step *s, const ready_call *calls) {
    cursor at = cursor_for(r, 0);
    if (!s->axis_count) {
        run_calls(&at, calls, s->call_count);
        return false;
    }
    int64_t blocks = 0, components = s->component_axis == NO_AXIS ? 1 : value_at(&at, s->axes[s->component_axis].size);
    double work = 0;
    for (; at.component < components; at.component++) {
        if (s->component_axis != NO_AXIS) r->first_blocks[at.component] = blocks;
        blocks += count_blocks(&at, s);
        work += (double)value_at(&at, s->work);
    }
    at.component = 0;
    if (s->component_axis != NO_AXIS) r->first_blocks[components] = blocks;
    double repeated_work = work * (double)larger(r->repetition.passes, 1);
    int worthwhile = worthwhile_threads(r->executable->plan->target.tuning, repeated_work, r->threads);
    step evened;
    step_axis axes[LZ_MAX_RANK];
    if (worthwhile > 1 && s->component_axis == NO_AXIS && blocks) {
        evened = *s;
        evened.axes = memcpy(axes, s->axes, (size_t)s->axis_count * sizeof *axes);
        blocks = even_out(&at, &evened, blocks, worthwhile);
        if (memcmp(axes, s->axes, (size_t)s->axis_count * sizeof *axes)) s = &evened; /* the others have `s` cached */
    }
    int threads = (int)smaller(blocks, worthwhile);
    if (s->calls->kind == CALL_ROUTINE && !s->calls->routine->is_thread_safe) threads = 1;
    if (threads > 1)
        run_in_parallel(r, s, calls, blocks, threads, work);
    else
        for (int64_t block = 0; block < blocks; block++) run_block(&at, s, calls, block);
    return threads > 1;
}

static void pack_panel(const task *work, int thread, int64_t panel) {
    const ready_call *c = work->calls;
    const product_kernel *k = &work->run->executable->products[c->product];
    cursor at = cursor_for(work->run, thread);
    if (!k->offer.implementation->pack(k, worker_at(&at, c), pointer_at(&at, c->call->whole_b), work->data, panel,
                                       scratch_for(&at, k)))
        work->run->outcome = RUN_FAILED;
}

/* A lone panel wakes no thread, since a convolution's may use the threads itself. */
void cpu_run_pack(cpu_run *r, const ready_pack *pack, char *packed) {
    int64_t panels = panel_count(&pack->kernel->spec);
    task work = {pack_panel, r, NULL, pack->call, packed, panels, (int)smaller(panels, r->threads)};
    if (panels == 1)
        pack_panel(&work, 0, 0);
    else if (panels)
        run_task(work);
}
