/* What the parts of the OpenCL back end share. A device has one queue, so one lock covers the device and all the
 * executables on it, and a run holds that lock until its work has finished. */
#ifndef RUNTIME_OPENCL_OPENCL_H
#define RUNTIME_OPENCL_OPENCL_H

#include <pthread.h>

#include "kernels/opencl/hardware.h"
#include "kernels/opencl/programs.h"
#include "kernels/opencl/source.h"
#include "runtime/buffer.h"
#include "runtime/pulse.h"
#include "support/float_state.h"

typedef struct opencl_device {
    device base;
    char name[16];
    hardware hardware;
    pthread_mutex_t lock; /* recursive, since a run allocates */
    int lock_depth;
    float_state host_state;  /* of the thread that holds the lock */
    struct interop *library; /* NULL unless oneDNN runs on it */
    kernel_store kernels;
} opencl_device;

/* One step. For a product, `call` is its fallback, which runs whenever oneDNN does not. */
typedef struct launch {
    const step *step;
    const call *call;
    const nest *nest; /* NULL unless the call is one */
    schedule schedule;
    kernel_form form;
    device_kernel *kernels[2][2]; /* by is_wide and position, each made when first needed */

    const call *product; /* NULL if oneDNN is not asked */
    struct library_call *library;

    executable *bodies[MAX_BODIES];

    /* The run under way. */
    int64_t first_record, record_count, groups;
    int passes;
    bool uses_library;
} launch;

typedef struct opencl_executable {
    opencl_device *device;
    const plan *plan;
    arena arena;
    launch *launches;
    bool has_checks;
} opencl_executable;

/* ---- device.c ---- */

/* Fails in the child of a fork, where the driver's threads are gone. Until it is unlocked, the thread has the default
 * floating-point state, since a driver's compiler and its new threads take theirs from it. */
bool device_lock(opencl_device *d, failure *f);
void device_unlock(opencl_device *d);

/* ---- launches.c ---- */

executable *opencl_prepare(device *d, const plan *p, counters *counts, failure *f);
void opencl_executable_destroy(executable *e);
void opencl_print_kernels(device *d, text *out, const plan *p);

/* Of the routines, only a sort has a kernel. */
static inline bool is_sort(const launch *l) {
    return l->call->kind == CALL_ROUTINE && l->call->origin->op == OP_ARGSORT;
}

static inline bool runs_on_cpu(const launch *l) {
    return (l->call->kind == CALL_ROUTINE && !is_sort(l)) || l->call->kind == CALL_CONTROL;
}

static inline int kernel_count(const launch *l) {
    return l->nest && l->schedule.parts > 1 ? 2 : 1;
}

/* Makes sure that the launch has the kernels for its present form, which may be unbuilt. */
bool acquire_kernels(opencl_device *d, launch *l, failure *f);
void release_unbuilt_kernels(opencl_executable *e);

/* ---- library_calls.c, or no_library_calls.c in a build without oneDNN ---- */

/* NULL if oneDNN does not run on the device. */
struct interop *open_library(const hardware *h);

/* For a launch whose `product` is set. The arena's failure must have an escape. */
void create_library_call(arena *a, launch *l);
void destroy_library_call(launch *l);

/* Whether oneDNN has a primitive for the launch's product at these sizes. If so, `scratch_bytes` grows to its need. */
bool prepare_library_call(opencl_device *d, launch *l, const symbols *s, const binding *atoms, size_t *scratch_bytes);

/* Whether the primitive can use the operands where they lie in these regions. */
bool bind_library_call(opencl_device *d, launch *l, const symbols *s, const binding *atoms, const cl_mem *regions,
                       cl_mem scratch);
bool enqueue_library_call(opencl_device *d, const launch *l, failure *f);
void unbind_library_call(launch *l);

/* ---- control.c ---- */

/* What a run knows of a control call. */
typedef struct control_request {
    const plan *plan;
    const call *call;
    executable *const *bodies;
    const run_arguments *arguments;
    const cl_mem *regions;
    const int64_t *bytes; /* the call's parameters */
    int64_t length;       /* the most iterations */
    buffer_pool *pool;
    workspace *workspace; /* for the bodies */
    failure *failure;
} control_request;

run_result opencl_run_control(opencl_device *on, const control_request *q, index_fault *fault);

/* ---- run.c ---- */

workspace *opencl_workspace_create(device *d, failure *f);
void opencl_workspace_destroy(workspace *w, counters *counts);
run_result opencl_run(executable *e, workspace *w, const run_arguments *a, index_fault *fault, failure *f);

#endif
