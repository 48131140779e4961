/* What the parts of the CPU back end share. */
#ifndef RUNTIME_CPU_CPU_H
#define RUNTIME_CPU_CPU_H

#include <pthread.h>

#include "kernels/cpu/loop_kernel.h"
#include "runtime/cpu/team.h"
#include "runtime/device.h"
#include "runtime/huge_pages.h"
#include "runtime/pulse.h"

typedef struct ready_call {
    const call *call;
    loop_kernel *kernel;
    int product; /* index in the executable's products */
    int pack;    /* index among the calls that read a packed factor, or -1 */
    const struct ready_call
        *next_stream; /* of a step's first: the next step's product that streams a weight, or NULL */
    struct cpu_executable *bodies[MAX_BODIES];
} ready_call;

typedef struct ready_step {
    const ready_call *calls;
    int first_pack;
    int team_end; /* a team that gathers for this step can stay up to that one, which needs the threads itself */
} ready_step;

/* What one run's threads need for themselves: a worker, or NULL, for each thread and product. */
typedef struct worker_set {
    struct worker_set *next;
    int threads;
    void *workers[];
} worker_set;

/* A product's second factor or a convolution's weights. */
typedef struct ready_pack {
    const ready_call *call;
    int step;
    const product_kernel *kernel;
} ready_pack;

typedef struct cpu_executable {
    const plan *plan;
    ready_call *calls; /* of all steps, in order */
    ready_step *steps;
    loop_kernel **kernels; /* for each nest, and then the sequence */
    loop_kernel *sequence; /* if the plan is a loop's small body, the whole loop; or NULL */
    product_kernel *products;
    ready_pack *packs;
    int kernel_count, call_count, nest_call_count, product_count, pack_count;
    bool *needs_original;                 /* for each input, whether the plan does more than read packed copies of it */
    const weight_state **assumed_weights; /* those that another plan would serve better, had they been packed or not */
    int assumed_weight_count;
    int pointer_count, parameter_count; /* of all calls */
    size_t call_scratch_bytes;          /* for each thread */
    size_t whole_scratch_bytes;         /* for a call that works on whole tensors */
    bool is_serial;                     /* no step has more than one block */
    counters each_run;                  /* what is known beforehand */
    _Atomic int runs;
    _Atomic int64_t interpreted_nanoseconds;
    _Atomic bool has_run, has_awaited;
    _Atomic bool is_native;
    pthread_mutex_t lock; /* of `idle_workers` */
    worker_set *idle_workers;
} cpu_executable;

/* Memory that only grows, unless it has long been far more than runs need. */
typedef struct slab {
    char *data;
    size_t bytes;
    int idle_runs;
} slab;

bool slab_reserve(slab *s, size_t bytes, counters *counts, failure *f);

typedef struct cpu_workspace {
    slab tables, values, packs, body_tables;
    struct cpu_workspace *inner; /* for the bodies that a run in this one calls */
} cpu_workspace;

/* A region's address for thread t is base + t * thread_stride. */
typedef struct placed_region {
    char *base;
    size_t thread_stride;
} placed_region;

/* Several passes through a step, which each block makes by itself. See `blocks_part` in lowering/plan.h. */
typedef struct repetition {
    int64_t passes;
    const int64_t *strides; /* for each region: how far it moves from one pass to the next */
    char *tables;           /* for each thread, room for all the calls' pointers, their strides and the parameters */
    size_t table_bytes;
} repetition;

typedef struct cpu_run {
    cpu_executable *executable;
    const symbols *symbols;
    int threads;
    bool may_be_native;
    placed_region *regions, call_scratch;
    binding *bindings; /* a set for each thread, `binding_stride` apart */
    size_t binding_stride;
    task_share *shares;
    team *team;            /* if one has gathered */
    int64_t *first_blocks; /* for each component of the step under way */
    char **packed;         /* for each pack */
    char *whole_scratch, *pack_scratch;
    worker_set *workers;
    _Atomic int outcome; /* a run_result */
    index_fault *fault;
    failure *failure;
    const run_arguments *arguments;
    cpu_workspace *workspace;
    pulse *pulse;
    const control_record *caller; /* if the plan is a body */
    repetition repetition;        /* of the step under way, if it has any passes */
} cpu_run;

/* Some passes through a plan's steps, between two looks at its machine code. */
typedef struct cpu_round {
    int native_calls;
    bool compiles_after;
    int64_t start; /* if it is timed */
} cpu_round;

enum { STAGGER = 5 * CACHE_LINE }; /* keeps regions of round sizes out of each other's cache sets */

/* Returns the offset of `bytes` more bytes. The total saturates, so that the allocation fails. */
static inline size_t claim(size_t *total, size_t bytes) {
    size_t offset = *total, padded = (bytes + CACHE_LINE - 1) & -(size_t)CACHE_LINE;
    if (padded && padded % PAGE == 0) padded += STAGGER;
    *total = (offset | bytes) >> 60 ? SIZE_MAX / 4 : offset + padded;
    return offset;
}

void slab_free(slab *s, counters *counts);

executable *cpu_prepare(device *d, const plan *p, counters *counts, failure *f);
void cpu_executable_destroy(executable *e);

/* Returns NULL on a failure. */
worker_set *workers_take(cpu_executable *e, int threads, failure *f);
void workers_return(cpu_executable *e, worker_set *set);

run_result cpu_run_plan(executable *e, workspace *w, const run_arguments *a, index_fault *fault, failure *f);

/* The parts of a run, for a body's. One that returns false has set the outcome, and is not followed by its end. */
cpu_run cpu_run_of(cpu_executable *e, cpu_workspace *w, const run_arguments *a, pulse *p, index_fault *fault,
                   failure *f);
bool cpu_run_begin(cpu_run *r);
bool cpu_round_begin(cpu_run *r, bool may_await_code, cpu_round *round);
void cpu_run_step_at(cpu_run *r, int index);
void cpu_round_end(cpu_run *r, const cpu_round *round, int64_t passes);
void cpu_run_end(cpu_run *r);

/* Gives the body a sequence, if it suits one. */
bool ready_sequence(cpu_executable *body, const control_record *loop, failure *f);

/* Which pointer of a control call a body's input or output is. */
static inline int pointer_of_region(const control_record *c, const region *r) {
    return r->index + (r->kind == REGION_OUTPUT ? all_argument_count(c) : 0);
}

void cpu_run_control(cpu_run *r, const ready_call *c);

/* Makes one call on the calling thread. */
void cpu_make_call(cpu_run *r, const ready_call *c, char *const *pointers, const int64_t *parameters);

/* Fills in `needs_original` and `assumed_weights`, once the calls are ready. */
void survey_inputs(cpu_executable *e);
bool weights_are_as_assumed(cpu_executable *e, const run_arguments *a);

/* Between these, the inputs that the plan reads as they lie are there. */
void hold_originals(const cpu_executable *e, const run_arguments *a);
void release_originals(const cpu_executable *e, const run_arguments *a);

/* Where the weight of a `next_stream` lies, if it can be told yet. */
foresight streamed_weight(const cpu_run *r, const ready_call *c);

/* Makes the copies that are to be kept, before the first step. Returns whether there were any. */
bool keep_packs(cpu_run *r, const run_arguments *a);

/* The most that any one step packs for this run alone. */
size_t pack_scratch_bytes(const cpu_run *r, const run_arguments *a);

/* Makes sure of a packed copy. `temporary_bytes` is how much of the scratch for those this step has used. */
void pack_factor(cpu_run *r, const run_arguments *a, int index, size_t *temporary_bytes);

bool wakes_threads(const cpu_run *r, const step *s);

/* Returns whether it used several threads. */
bool cpu_run_step(cpu_run *r, const step *s, const ready_call *calls);

void cpu_run_pack(cpu_run *r, const ready_pack *pack, char *packed);

/* pages_allocate, for a device. */
void *cpu_allocate(device *d, size_t bytes, failure *f);

#endif
