/* OpenCL devices, and their memory. */
#include <signal.h>
#include <stdio.h>

#include "kernels/opencl/products.h"
#include "runtime/opencl/opencl.h"

static opencl_device devices[MAX_OPENCL_DEVICES];
static int device_count;
static bool is_forked;

bool device_lock(opencl_device *d, failure *f) {
    if (is_forked)
        return fail(f, LZ_ERROR_DEVICE, "%s cannot be used after a fork; start a new process instead", d->name);
    pthread_mutex_lock(&d->lock);
    if (!d->lock_depth++) d->host_state = float_state_enter();
    return true;
}

void device_unlock(opencl_device *d) {
    if (!--d->lock_depth) float_state_leave(&d->host_state);
    pthread_mutex_unlock(&d->lock);
}

/* Without oneDNN, products stay in nests, where they fuse with what comes before and after. */
static target describe(device *base) {
    const opencl_device *d = (opencl_device *)base;
    return (target){.threads = 1,
                    .vector_bytes = SUBGROUP * sizeof(float),
                    .l1_bytes = 32 << 10,
                    .l2_bytes = 1 << 20,
                    .has_float64 = d->hardware.traits.has_float64,
                    .tuning = &default_tuning,
                    .products = d->library ? opencl_products_with_onednn : opencl_products};
}

static size_t largest_allocation(device *base) {
    return ((opencl_device *)base)->hardware.largest_buffer;
}

/* Drivers put off allocating until a buffer's first use, when it would be too late to fail cleanly. */
static void *allocate(device *base, size_t bytes, failure *f) {
    opencl_device *d = (opencl_device *)base;
    if (!device_lock(d, f)) return NULL;
    cl_int status;
    cl_mem made = cl.CreateBuffer(d->hardware.context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    if (status == CL_SUCCESS) {
        status = cl.EnqueueMigrateMemObjects(d->hardware.queue, 1, &made, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0,
                                             NULL, NULL);
        if (status != CL_SUCCESS) cl.ReleaseMemObject(made);
    }
    device_unlock(d);
    return opencl_check(status, "allocate a buffer", f) ? made : NULL;
}

static void release(device *base, void *data) {
    opencl_device *d = (opencl_device *)base;
    if (!device_lock(d, &(failure){0})) return;
    cl.ReleaseMemObject(data);
    device_unlock(d);
}

static bool upload(device *base, void *data, size_t offset, const void *from, size_t bytes, failure *f) {
    opencl_device *d = (opencl_device *)base;
    if (!device_lock(d, f)) return false;
    cl_int status =
        bytes ? cl.EnqueueWriteBuffer(d->hardware.queue, data, CL_TRUE, offset, bytes, from, 0, NULL, NULL) : 0;
    device_unlock(d);
    return opencl_check(status, "copy to the device", f);
}

static bool download(device *base, void *data, size_t offset, void *to, size_t bytes, failure *f) {
    opencl_device *d = (opencl_device *)base;
    if (!device_lock(d, f)) return false;
    cl_int status =
        bytes ? cl.EnqueueReadBuffer(d->hardware.queue, data, CL_TRUE, offset, bytes, to, 0, NULL, NULL) : 0;
    device_unlock(d);
    return opencl_check(status, "copy from the device", f);
}

/* As it starts, a driver with LLVM inside takes over most signals, and it swallows the host's SIGUSR1. */
typedef struct signal_handlers {
    struct sigaction of[NSIG];
} signal_handlers;

static void save_handlers(signal_handlers *saved) {
    for (int s = 1; s < NSIG; s++) sigaction(s, NULL, &saved->of[s]);
}

static void restore_handlers(const signal_handlers *saved) {
    struct sigaction now;
    for (int s = 1; s < NSIG; s++)
        if (!sigaction(s, NULL, &now) && now.sa_handler != saved->of[s].sa_handler) sigaction(s, &saved->of[s], NULL);
}

static void note_fork(void) {
    is_forked = true;
}

static void list_devices(void) {
    static const device_ops ops = {
        .describe = describe,
        .largest_allocation = largest_allocation,
        .allocate = allocate,
        .release = release,
        .upload = upload,
        .download = download,
        .workspace_create = opencl_workspace_create,
        .workspace_destroy = opencl_workspace_destroy,
        .prepare = opencl_prepare,
        .executable_destroy = opencl_executable_destroy,
        .run = opencl_run,
        .print_kernels = opencl_print_kernels,
    };
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    hardware found[MAX_OPENCL_DEVICES];
    USE_DEFAULT_FLOAT_STATE;
    signal_handlers handlers;
    save_handlers(&handlers);
    device_count = hardware_list(found);
    restore_handlers(&handlers);
    for (int i = 0; i < device_count; i++) {
        opencl_device *d = &devices[i];
        d->base = (device){d->name, d->hardware.description, &ops};
        d->hardware = found[i];
        (void)snprintf(d->name, sizeof d->name, "opencl:%d", i % MAX_OPENCL_DEVICES);
        pthread_mutex_init(&d->lock, &recursive);
    }
    pthread_mutexattr_destroy(&recursive);
    if (device_count) pthread_atfork(NULL, NULL, note_fork);
}

const char why_no_opencl_device[] = "no OpenCL driver with a device is installed";

device *opencl_device_at(int index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_devices);
    return index >= 0 && index < device_count ? &devices[index].base : NULL;
}

bool opencl_is_gpu(const device *base) {
    return ((const opencl_device *)base)->hardware.is_gpu;
}

device *opencl_open(device *base, failure *f) {
    opencl_device *d = (opencl_device *)base;
    if (!device_lock(d, f)) return NULL;
    if (!d->hardware.queue) {
        signal_handlers handlers;
        save_handlers(&handlers);
        if (hardware_open(&d->hardware, f)) d->library = open_library(&d->hardware);
        restore_handlers(&handlers);
    }
    bool is_open = d->hardware.queue != NULL;
    device_unlock(d);
    return is_open ? base : NULL;
}
