/* OpenCL 1.2, loaded when first needed, so that Lazuli runs where there is none. */
#ifndef KERNELS_OPENCL_API_H
#define KERNELS_OPENCL_API_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "support/failure.h"

/* clang-format off */
#define OPENCL_FUNCTIONS(X) \
    X(GetPlatformIDs) X(GetPlatformInfo) X(GetDeviceIDs) X(GetDeviceInfo) \
    X(CreateContext) X(ReleaseContext) X(CreateCommandQueue) X(Finish) \
    X(CreateBuffer) X(CreateSubBuffer) X(GetMemObjectInfo) X(ReleaseMemObject) \
    X(EnqueueMigrateMemObjects) X(EnqueueReadBuffer) X(EnqueueWriteBuffer) X(EnqueueCopyBuffer) \
    X(CreateProgramWithSource) X(CreateProgramWithBinary) X(BuildProgram) X(ReleaseProgram) \
    X(GetProgramInfo) X(GetProgramBuildInfo) \
    X(CreateKernel) X(ReleaseKernel) X(SetKernelArg) X(EnqueueNDRangeKernel)
/* clang-format on */

extern struct opencl_functions {
#define X(name) __typeof__(cl##name) *name;
    OPENCL_FUNCTIONS(X)
#undef X
} cl;

/* Fills `cl`, and returns whether the system has OpenCL. Call it once. */
bool opencl_load(void);

/* Reports a status other than success, and returns whether it was success. */
bool opencl_check(cl_int status, const char *doing, failure *f);

#endif
