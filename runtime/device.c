#include "runtime/device.h"

#include <stdio.h>

static device *device_at(int index) {
    return index == 0 ? cpu_device() : index > 0 ? opencl_device_at(index - 1) : NULL;
}

const char *lz_device_name(int index) {
    return device_at(index) ? device_at(index)->name : NULL;
}

const char *lz_device_description(int index) {
    return device_at(index) ? device_at(index)->description : NULL;
}

device *device_find(const char *name, failure *f) {
    if (!strcmp(name, "cpu")) return cpu_device();
    char names[FAILURE_MESSAGE_BYTES / 2] = "cpu";
    device *d;
    for (int i = 0; (d = opencl_device_at(i)); i++) {
        if (!strcmp(name, d->name) || (!strcmp(name, "gpu") && opencl_is_gpu(d))) return opencl_open(d, f);
        (void)snprintf(names + strlen(names), sizeof names - strlen(names), ", %s", d->name);
    }
    const char *cause = !opencl_device_at(0) ? why_no_opencl_device : !strcmp(name, "gpu") ? "none is a GPU" : NULL;
    fail(f, LZ_ERROR_DEVICE, "there is no device \"%.64s\"; the devices are: %s%s%s%s", name, names, cause ? " (" : "",
         cause ? cause : "", cause ? ")" : "");
    return NULL;
}
