/* Running a plan. Its steps run in order. A step is a parallel loop over blocks, and each block makes a few calls. */
#include "standalone/runtime/run.h"

/* Where some of a step's memory is. */
typedef enum region_kind {
    GIVEN,   /* an argument or a result, by its index */
    WEIGHTS, /* at an offset in the weights file */
    STATE,   /* at an offset among the tensors that the program writes */
    SCALARS, /* the call's numbers */
    ARENA,   /* memory for the run, by its index */
    SCRATCH, /* the same for each thread */
} region_kind;

typedef struct region {
    region_kind kind;
    int64_t at;
} region;

/* An argument or a result of a plan. In a loop's body, a slice moves by `step` bytes with each iteration. */
typedef struct given_memory {
    void *data;
    int64_t step;
} given_memory;

typedef struct frame frame;
typedef struct block block;

typedef struct step {
    void (*run)(const block *b);
    const region *regions;
    int region_count;
    int64_t ahead, ahead_bytes; /* the weight that a later step streams, which idle threads fetch */
} step;

#define REGIONS(...) (const region[]){__VA_ARGS__}, COUNT_OF(((const region[]){__VA_ARGS__}))

typedef struct plan {
    bool (*place)(frame *f); /* derives its sizes, and finds memory for it and for its bodies */
    const step *steps;
    int step_count, free_size_count, size_count;
} plan;

/* One run of a plan, or all the iterations of a loop's. */
struct frame {
    invocation *run;
    const plan *plan;
    const given_memory *given;
    const number *scalars;
    binding *sizes;
    char *shared, *scratch;
    int64_t *arena_offsets, *scratch_offsets, scratch_stride;
    int64_t iteration, passes; /* each block goes through so many iterations by itself */
};

/* One thread's part of a step, or the whole of one. */
struct block {
    frame *frame;
    const step *step;
    const kernel_set *kernels;
    const binding *sizes;
    char *const *memory; /* for each of the step's regions */
    char *scratch;       /* for the use of one call */
    const int64_t *starts, *lengths;
    bool leads; /* the other threads are idle, and it may give them work */
};

/* ---- Memory ---- */

/* The first of `scratch_bytes` is what the calls need for themselves. */
static bool place_regions(frame *f, int arena_count, const int64_t *arena_bytes, int scratch_count,
                          const int64_t *scratch_bytes) {
    if (!(f->arena_offsets = take_memory(f->run, 8 * (int64_t)(arena_count + scratch_count)))) return false;
    f->scratch_offsets = f->arena_offsets + arena_count;
    int64_t shared = 0, each = 0, threads = f->run->model->members.size;
    for (int i = 0; i < arena_count; i++) f->arena_offsets[i] = stack_up(&shared, arena_bytes[i]);
    for (int i = 0; i < scratch_count; i++) f->scratch_offsets[i] = stack_up(&each, scratch_bytes[i]);
    f->scratch_stride = round_up(each, PAGE);
    f->shared = take_memory(f->run, shared);
    f->scratch = f->shared ? take_memory(f->run, f->scratch_stride * threads) : NULL;
    return f->scratch;
}

static bool start_frame(frame *f, const binding *free_sizes) {
    if (!(f->sizes = take_memory(f->run, f->plan->size_count * (int64_t)sizeof(binding)))) return false;
    for (int i = 0; i < f->plan->free_size_count; i++) f->sizes[i] = free_sizes[i];
    f->passes = 1;
    return f->plan->place(f);
}

/* Whether there will be memory for a body when its turn comes. */
static bool has_room_for(const frame *outer, const plan *body) {
    int64_t used_bytes = outer->run->used_bytes;
    if (!start_frame(&(frame){outer->run, body}, outer->sizes)) return false;
    outer->run->used_bytes = used_bytes;
    return true;
}

static inline char *address_of_region(const frame *f, region r, char *scratch, int64_t iteration) {
    switch (r.kind) {
    case GIVEN: return (char *)((uintptr_t)f->given[r.at].data + (uintptr_t)(iteration * f->given[r.at].step));
    case WEIGHTS: return (char *)f->run->model->weights + r.at;
    case STATE: return f->run->model->state.data + r.at;
    case SCALARS: return (char *)f->scalars;
    case ARENA: return f->shared + f->arena_offsets[r.at];
    default: return scratch + f->scratch_offsets[r.at];
    }
}

/* Gives the block its memory, and runs it. */
static inline void run_block(void (*calls)(const block *b), block *b, int thread, int64_t iteration) {
    const frame *f = b->frame;
    char *memory[b->step->region_count];
    b->scratch = f->scratch + thread * f->scratch_stride;
    for (int i = 0; i < b->step->region_count; i++)
        memory[i] = address_of_region(f, b->step->regions[i], b->scratch, iteration);
    b->memory = memory;
    calls(b);
    b->memory = NULL;
}

/* ---- Steps ---- */

static inline void run_steps(frame *f) {
    block whole = {f, f->plan->steps, f->run->model->kernels, f->sizes, .leads = true};
    for (int i = 0; i < f->plan->step_count && !f->run->status; i++, whole.step++)
        run_block(whole.step->run, &whole, 0, f->iteration);
}

static inline int64_t threads_for(const block *b, double worthwhile_threads) {
    const invocation *r = b->frame->run;
    if (!r->team || !b->leads) return 1;
    return worthwhile_threads < r->model->members.size ? (int64_t)worthwhile_threads : r->model->members.size;
}

/* Runs the pieces on as many threads as they are worth. */
static void run_pieces(const block *whole, task work, double worthwhile_threads) {
    const invocation *r = whole->frame->run;
    work.threads = (int)smaller(work.pieces, threads_for(whole, worthwhile_threads));
    if (work.threads > 1)
        team_run(r->team, work, (foresight){r->model->weights + whole->step->ahead, whole->step->ahead_bytes});
    else
        for (int64_t piece = 0; piece < work.pieces; piece++) work.run_piece(&work, 0, piece);
}

/* If `granule` is not 0, a run may use smaller blocks that are multiples of it. */
typedef struct step_axis {
    int64_t size, block, granule;
} step_axis;

typedef struct blocked_step {
    const block *whole;
    void (*calls)(const block *b);
    const step_axis *axes;
    int axis_count;
} blocked_step;

static void run_numbered_block(const task *work, int thread, int64_t index) {
    const blocked_step *s = work->data;
    int64_t starts[LZ_MAX_RANK], lengths[LZ_MAX_RANK];
    for (int a = s->axis_count - 1; a >= 0; a--) {
        int64_t count = divide_up(s->axes[a].size, s->axes[a].block);
        starts[a] = index % count * s->axes[a].block;
        lengths[a] = smaller(s->axes[a].block, s->axes[a].size - starts[a]);
        index /= count;
    }
    block b = *s->whole;
    b.starts = starts, b.lengths = lengths;
    for (int64_t pass = 0; pass < b.frame->passes; pass++) run_block(s->calls, &b, thread, b.frame->iteration + pass);
}

/* What a step's products allow. */
typedef enum step_kind {
    ANY_BLOCKS,   /* no result depends on where the blocks end */
    WIDE_CALLS,   /* likewise, and most of its work is in products whose columns threads can share out */
    FIXED_BLOCKS, /* a product sums in another order for other rows, so the blocks are those of the planned threads */
} step_kind;

/* Shrinks the blocks of the outermost axis that allows it, until each of so many threads would get as many. Returns the
 * new count of blocks. */
static int64_t even_out(step_axis *axes, int axis_count, int64_t blocks, int64_t threads, int64_t least_block) {
    for (step_axis *a = axes; a < axes + axis_count; a++) {
        if (!a->granule) continue;
        int64_t count = divide_up(a->size, a->block), others = blocks / count;
        while (count * others % threads) count++;
        if (a->size < count * least_block) break;
        a->block = smaller(a->block, round_up(divide_up(a->size, count), a->granule));
        return others * divide_up(a->size, a->block);
    }
    return blocks;
}

/* `work` counts what repays waking one more thread. With too few blocks for the threads, one thread takes them in turn,
 * and all share each product. */
static void share_blocks(const block *whole, void (*calls)(const block *b), step_kind kind, double work, int axis_count,
                         step_axis *axes) {
    int64_t blocks = 1;
    for (int a = 0; a < axis_count; a++) blocks *= divide_up(axes[a].size, axes[a].block);
    double worthwhile = 1 + work * (double)whole->frame->passes;
    int64_t threads =
        kind == FIXED_BLOCKS ? (int64_t)fmin(worthwhile, PLANNED_THREADS) : threads_for(whole, worthwhile);
    if (threads > 1 && blocks > 0)
        blocks =
            even_out(axes, axis_count, blocks, threads, kind == WIDE_CALLS ? default_tuning.least_rows_a_thread : 0);
    bool shares_calls = kind == WIDE_CALLS && 2 * blocks <= threads && whole->frame->passes == 1;
    block each = *whole;
    each.leads = shares_calls;
    blocked_step job = {&each, calls, axes, axis_count};
    run_pieces(whole, (task){run_numbered_block, .data = &job, .pieces = blocks}, shares_calls ? 1 : worthwhile);
}

/* ---- Loops, branches and checkpoints ---- */

typedef struct body_job {
    const plan *plan;
    const given_memory *given;
    const number *scalars;
    int64_t iterations;
    const char *goes_on; /* a while's condition */
    bool blocks_part;    /* its one step's blocks need not wait for each other between iterations */
} body_job;

static void run_body(const block *b, body_job c) {
    invocation *r = b->frame->run;
    int64_t used_bytes = r->used_bytes;
    frame f = {r, c.plan, c.given, c.scalars};
    if (!start_frame(&f, b->sizes)) return;
    if (c.blocks_part) f.passes = c.iterations;
    for (; f.iteration < c.iterations && (!c.goes_on || *c.goes_on) && !r->status; f.iteration += f.passes)
        run_steps(&f);
    r->used_bytes = used_bytes;
}

static inline void carry_in(void *to, const void *from, int64_t bytes) {
    if (bytes) memmove(to, from, (size_t)bytes);
}

/* ---- A whole plan ---- */

static void lead_team(team *t, void *user) {
    frame *f = user;
    f->run->team = t;
    run_steps(f);
    f->run->team = NULL;
}

static bool run_plan(frame f, const binding *free_sizes, bool only_places) {
    invocation *r = f.run;
    int64_t used_bytes = r->used_bytes;
    r->wakes_threads = false;
    if (!start_frame(&f, free_sizes) || only_places) return !r->status;
    if (r->wakes_threads && r->model->members.size > 1)
        team_gather(r->model->members, lead_team, &f);
    else
        run_steps(&f);
    r->used_bytes = used_bytes;
    return !r->status;
}
