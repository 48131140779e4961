#include "kernels/opencl/api.h"

#include <dlfcn.h>

struct opencl_functions cl;

bool opencl_load(void) {
    void *loader = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    bool is_complete = loader != NULL;
#define X(name) is_complete = is_complete && (cl.name = dlsym(loader, "cl" #name));
    OPENCL_FUNCTIONS(X)
#undef X
    return is_complete;
}

bool opencl_check(cl_int status, const char *doing, failure *f) {
    switch (status) {
    case CL_SUCCESS: return true;
    case CL_OUT_OF_HOST_MEMORY: return fail_memory(f);
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
        return fail(f, LZ_ERROR_MEMORY, "OpenCL could not %s: the device is out of memory", doing);
    case CL_OUT_OF_RESOURCES:
        return fail(f, LZ_ERROR_DEVICE, "OpenCL could not %s: the device is out of resources", doing);
    default: return fail(f, LZ_ERROR_DEVICE, "OpenCL could not %s: error %d", doing, status);
    }
}
