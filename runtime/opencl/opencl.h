/* What the parts of the OpenCL back end share. A device has one queue, so one lock covers the device and all the
 * executables on it, and a run holds that lock until its work has finished. */
#ifndef RUNTIME_OPENCL_OPENCL_H
#define RUNTIME_OPENCL_OPENCL_H

#include <pthread.h>

#include "kernels/opencl/interop.h"
#include "kernels/opencl/programs.h"
#include "kernels/opencl/source.h"
#include "runtime/device.h"
#include "support/float_state.h"

typedef struct opencl_device {
    device base;
    char name[16];
    hardware hardware;
    pthread_mutex_t lock; /* recursive, since a run allocates */
    int lock_depth;
    float_state host_state; /* of the thread that holds the lock */
    interop library;
    kernel_store kernels;
} opencl_device;

/* A product's next step may add a row to its result, which oneDNN can do as a post-op. */
typedef struct bias_step {
    bool is_fusable;
    address bias, result;
} bias_step;

/* One step. A product or a convolution has a nest too, which runs whenever oneDNN does not. */
typedef struct launch {
    const step *step;
    const call *call;
    const nest *nest; /* NULL for a sort or a check */
    schedule schedule;
    kernel_form form;
    device_kernel *kernels[2][2]; /* by is_wide and stage, each made when first needed */

    bias_step next;
    interop_call library;
    int64_t *library_parameters; /* for which it was last made or refused; NULL if oneDNN is not asked */
    bool library_was_asked, library_adds_bias;

    /* The run under way. */
    int64_t first_record, record_count, groups;
    int passes;
    bool uses_library, is_absorbed;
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

static inline int stage_count(const launch *l) {
    return l->nest && l->schedule.parts > 1 ? 2 : 1;
}

/* Makes sure that the launch has the kernels for its present form, which may be unbuilt. */
bool acquire_kernels(opencl_device *d, launch *l, failure *f);
void release_unbuilt_kernels(opencl_executable *e);

/* ---- library_calls.c ---- */

/* The nest that does what a product or convolution call does. It has the call's pointers, and the call's parameters
 * once strides_in_elements has been through them. The arena's failure must have an escape. */
const nest *library_nest(arena *a, const call *c);
void strides_in_elements(const call *c, int64_t *parameters);

bias_step find_bias_step(const plan *p, int product_step);

/* Whether oneDNN has a primitive for these parameters, which is then in `l->library`. */
bool prepare_library_call(opencl_device *d, launch *l, const int64_t *parameters);

/* ---- run.c ---- */

workspace *opencl_workspace_create(device *d, failure *f);
void opencl_workspace_destroy(workspace *w, counters *counts);
run_result opencl_run(executable *e, workspace *w, const run_arguments *a, index_fault *fault, failure *f);

#endif
