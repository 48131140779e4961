/* The devices of a build without OpenCL. */
#include "runtime/device.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

const char why_no_opencl_device[] = "Lazuli was built without OpenCL; configure it with -Dopencl=enabled";

device *opencl_device_at(int index) {
    return NULL;
}

bool opencl_is_gpu(const device *d) {
    return false;
}

device *opencl_open(device *d, failure *f) {
    return fail(f, LZ_ERROR_DEVICE, "%s", why_no_opencl_device), NULL;
}
