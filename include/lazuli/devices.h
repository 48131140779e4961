/* Devices. */
#ifndef LAZULI_DEVICES_H
#define LAZULI_DEVICES_H

#include "types.h"

/* Names are "cpu", "gpu" and "opencl:N". New tensors go to the context's device. */
LZ_API lz_status lz_set_device(lz_context *ctx, const char *name);
LZ_API const char *lz_device(lz_context *ctx);
LZ_API lz_tensor lz_to_device(lz_tensor t, const char *name);

/* The devices there are: "cpu" at index 0, then OpenCL's, and NULL past the last. "gpu" means the first GPU. */
LZ_API const char *lz_device_name(int index);
LZ_API const char *lz_device_description(int index);

#endif
