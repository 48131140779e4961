#include "kernels/opencl/interop.h"

#include <dlfcn.h>
#include <dnnl_ocl.h>
#include <pthread.h>

#define ENTRY_POINTS(X) \
    X(engine_create) \
    X(stream_create) \
    X(memory_create) \
    X(memory_set_mem_object) \
    X(primitive_execute)

static struct {
#define X(name) __typeof__(dnnl_ocl_interop_##name) *name;
    ENTRY_POINTS(X)
#undef X
    bool is_complete;
} ocl;

static void find_entry_points(void) {
    ocl.is_complete = true;
#define X(name) ocl.is_complete &= (ocl.name = dlsym(RTLD_DEFAULT, "dnnl_ocl_interop_" #name)) != NULL;
    ENTRY_POINTS(X)
#undef X
}

interop interop_open(const hardware *h) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_entry_points);
    interop i = {0};
    if (!ocl.is_complete || !h->may_use_onednn || ocl.engine_create(&i.engine, h->id, h->context) != dnnl_success)
        return (interop){0};
    if (ocl.stream_create(&i.stream, i.engine, h->queue) == dnnl_success) return i;
    dnnl_engine_destroy(i.engine);
    return (interop){0};
}

static bool finish_creating(interop_call *c, const interop *i, dnnl_status_t status) {
    for (int role = 0; role < ONEDNN_ROLES && status == dnnl_success; role++)
        if (c->primitive.layouts[role])
            status = ocl.memory_create(&c->arguments.memories[role], c->primitive.layouts[role], i->engine,
                                       dnnl_ocl_interop_buffer, DNNL_MEMORY_NONE);
    if (status != dnnl_success) interop_destroy(c);
    return status == dnnl_success;
}

bool interop_create_product(interop_call *c, const interop *i, const onednn_product *product) {
    interop_destroy(c);
    return finish_creating(c, i, onednn_create_product(&c->primitive, i->engine, product));
}

bool interop_create_convolution(interop_call *c, const interop *i, const convolution_spec *spec) {
    interop_destroy(c);
    return finish_creating(c, i, onednn_create_convolution(&c->primitive, i->engine, spec, LZ_FLOAT32, ONEDNN_PLAIN));
}

static cl_mem window_of(interop_place place) {
    size_t bytes = 0;
    cl.GetMemObjectInfo(place.buffer, CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    cl_buffer_region region = {place.offset, bytes - place.offset};
    return cl.CreateSubBuffer(place.buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL);
}

bool interop_bind(interop_call *c, const interop_place places[ONEDNN_ROLES]) {
    interop_unbind(c);
    for (int role = 0; role < ONEDNN_ROLES; role++) {
        if (!c->arguments.memories[role]) continue;
        cl_mem buffer = places[role].offset ? (c->windows[role] = window_of(places[role])) : places[role].buffer;
        if (!buffer || ocl.memory_set_mem_object(c->arguments.memories[role], buffer) != dnnl_success) return false;
    }
    return true;
}

/* The queue is in order, so there are no events to wait for or to get back. */
bool interop_enqueue(const interop_call *c, const interop *i, failure *f) {
    dnnl_exec_arg_t arguments[ONEDNN_ROLES];
    int count = onednn_list_arguments(&c->arguments, arguments);
    return onednn_check(ocl.primitive_execute(c->primitive.handle, i->stream, count, arguments, NULL, 0, NULL),
                        "run on the device", f);
}

void interop_unbind(interop_call *c) {
    for (int role = 0; role < ONEDNN_ROLES; role++) {
        if (c->windows[role]) cl.ReleaseMemObject(c->windows[role]);
        c->windows[role] = NULL;
    }
}

void interop_destroy(interop_call *c) {
    onednn_arguments_destroy(&c->arguments);
    onednn_destroy(&c->primitive);
    interop_unbind(c);
}
