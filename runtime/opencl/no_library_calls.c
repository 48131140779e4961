/* A build without oneDNN. No device has the library, so no plan has a call of it. */
#include "runtime/opencl/opencl.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct interop *open_library(const hardware *h) {
    return NULL;
}

void create_library_call(arena *a, launch *l) {
}

void destroy_library_call(launch *l) {
}

bool prepare_library_call(opencl_device *d, launch *l, const symbols *s, const binding *atoms, size_t *scratch_bytes) {
    return false;
}

bool bind_library_call(opencl_device *d, launch *l, const symbols *s, const binding *atoms, const cl_mem *regions,
                       cl_mem scratch) {
    return false;
}

bool enqueue_library_call(opencl_device *d, const launch *l, failure *f) {
    return fail(f, LZ_ERROR_UNSUPPORTED, "Lazuli was built without oneDNN");
}

void unbind_library_call(launch *l) {
}
