/* What a back end provides: memory, and a way to run plans. */
#ifndef RUNTIME_DEVICE_H
#define RUNTIME_DEVICE_H

#include <stdatomic.h>

#include "lowering/plan.h"
#include "runtime/stranded.h"
#include "runtime/watch.h"
#include "support/settings.h"

/* What the packed copies of a context's memories come to. Any thread that runs its programs may change these. */
typedef struct packed_totals {
    _Atomic int64_t packed_bytes, replaced_bytes, weights_restored;
} packed_totals;

/* The part of a buffer that back ends see. */
typedef struct device_memory {
    /* A pointer on the CPU, and the device's handle elsewhere. To use it there, see packed_copies.h. */
    void *data;
    size_t bytes;
    bool is_lent;          /* it may change unseen, so no packed copy is kept */
    packed_totals *totals; /* nor is one if this is NULL */
    /* The rest belong to packed_copies.c. */
    _Atomic(struct packed_copy *) packed;
    _Atomic bool was_packed;  /* since it last changed */
    _Atomic int holders;      /* of the original */
    _Atomic int packed_reads; /* since the original was last needed */
    _Atomic int patience;     /* how many of those it takes for a copy to replace the original */
} device_memory;

/* Whoever changes or frees the memory calls this; a run does so for the inputs that it overwrites. */
void device_memory_changed(device_memory *m);

/* Fills in whether the weight is lent, and whether a packed copy of it is kept. `inputs` is a run's. */
void find_weight_state(const void *inputs, weight_state *w);

typedef struct run_arguments {
    device_memory *const *inputs;
    device_memory *const *outputs; /* the entry of an output that overwrites an input is not read */
    const number *scalars;
    const binding *atoms; /* for the first `atom_count` atoms of the plan; derived ones are not read */
    int atom_count;
    jit_mode jit;
    counters *counts;
    int64_t *step_nanoseconds; /* if not NULL, gets each step's time */
    int64_t *step_runs;        /* with those: how often each ran. Both are added to, as all_step_count numbers them */
    watch *watch;              /* if not NULL, it can stop the run; the caller ends the long work that the run begins */
    stranded_runs *stranded;   /* or NULL */
    bool serves_a_trace;       /* so the plan is unlikely to run again */
} run_arguments;

/* Those of a run of the body, but for its inputs, outputs and scalars. */
static inline run_arguments body_arguments(const run_arguments *outer, const plan *p, const body_record *body) {
    run_arguments a = *outer;
    if (a.step_nanoseconds) a.step_nanoseconds += first_step_of(p, body), a.step_runs += first_step_of(p, body);
    return a;
}

/* Says which check failed, counting in node order, on what index and bound. */
typedef struct index_fault {
    int check;
    int64_t index, bound;
    const char *foreign; /* if not NULL, the foreign op that failed instead; `index` is then its status */
} index_fault;

typedef enum run_result {
    RUN_DONE,
    RUN_UNFIT,     /* the plan's guards do not hold; nothing was done */
    RUN_BAD_INDEX, /* no input was changed */
    RUN_FAILED,    /* see the failure; no input was changed */
} run_result;

/* For a plan that was found unfit for the very bindings that it was made for. */
run_result fail_unfit(failure *f);

/* A plan with its kernels and primitives. Many threads may run it at once. It borrows the plan. */
typedef struct executable executable;

/* A context's reusable memory and per-thread state on one device. */
typedef struct workspace workspace;

/* Devices are shared by the process and live as long as it does. */
typedef struct device {
    const char *name, *description;
    const struct device_ops *ops;
} device;

typedef struct device_ops {
    target (*describe)(device *d);
    size_t (*largest_allocation)(device *d);
    void *(*allocate)(device *d, size_t bytes, failure *f);
    void (*release)(device *d, void *data);
    bool (*upload)(device *d, void *data, size_t offset, const void *from, size_t bytes, failure *f);
    bool (*download)(device *d, void *data, size_t offset, void *to, size_t bytes, failure *f);
    workspace *(*workspace_create)(device *d, failure *f);
    void (*workspace_destroy)(workspace *w, counters *counts);
    executable *(*prepare)(device *d, const plan *p, counters *counts, failure *f);
    void (*executable_destroy)(executable *e);
    /* Returns once the work has finished. A warm run allocates nothing. */
    run_result (*run)(executable *e, workspace *w, const run_arguments *a, index_fault *fault, failure *f);
    void (*print_kernels)(device *d, text *out, const plan *p);
} device_ops;

/* The device of this name, or NULL and a failure that lists the ones there are. */
device *device_find(const char *name, failure *f);
device *cpu_device(void);

/* OpenCL's devices in order, and NULL past the last. One must be opened before any of its ops is called. */
device *opencl_device_at(int index);
extern const char why_no_opencl_device[];
bool opencl_is_gpu(const device *d);
device *opencl_open(device *d, failure *f);

#endif
