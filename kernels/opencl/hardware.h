/* The system's OpenCL devices. Each has one context and one in-order queue. */
#ifndef KERNELS_OPENCL_HARDWARE_H
#define KERNELS_OPENCL_HARDWARE_H

#include "kernels/opencl/api.h"
#include "kernels/opencl/schedule.h"

enum { MAX_OPENCL_DEVICES = 16 };

typedef struct hardware {
    cl_device_id id;
    bool is_gpu, rounds_division, may_use_onednn;
    device_traits traits;
    size_t memory_bytes, largest_buffer, alignment;
    char description[512]; /* with the driver's version, so it also tells whose binaries are whose */
    cl_context context;    /* these two are NULL until it is opened */
    cl_command_queue queue;
} hardware;

/* Describes the devices in the loader's order, less what LAZULI_OPENCL_WITHOUT names, and returns how many there
 * are. Call it once. */
int hardware_list(hardware list[MAX_OPENCL_DEVICES]);

bool hardware_open(hardware *h, failure *f);

#endif
