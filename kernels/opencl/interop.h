/* oneDNN's GPU primitives on a device's own queue and buffers. Few builds of oneDNN have the entry points for this, so
 * they are looked up at run time. Not thread-safe. */
#ifndef KERNELS_OPENCL_INTEROP_H
#define KERNELS_OPENCL_INTEROP_H

#include "kernels/library/onednn.h"
#include "kernels/opencl/hardware.h"

/* Both are NULL if the loaded oneDNN has no OpenCL runtime or refuses the device. */
typedef struct interop {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
} interop;

interop interop_open(const hardware *h);

/* Start one as {0}. */
typedef struct interop_call {
    onednn_primitive primitive;
    onednn_arguments arguments;
    cl_mem windows[ONEDNN_ROLES]; /* sub-buffers, for operands that do not start their buffer */
} interop_call;

typedef struct interop_place {
    cl_mem buffer;
    size_t offset; /* a multiple of the device's alignment */
} interop_place;

/* These three return false if oneDNN cannot, or has only its reference code. */
bool interop_create_product(interop_call *c, const interop *i, const onednn_product *product);
bool interop_create_convolution(interop_call *c, const interop *i, const convolution_spec *spec);
bool interop_bind(interop_call *c, const interop_place places[ONEDNN_ROLES]);

/* Queues it on the places last bound. */
bool interop_enqueue(const interop_call *c, const interop *i, failure *f);

/* Lets go of the sub-buffers, which keep their buffers alive. */
void interop_unbind(interop_call *c);
void interop_destroy(interop_call *c);

#endif
