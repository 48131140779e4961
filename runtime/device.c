#include "runtime/device.h"

void device_memory_changed(device_memory *m) {
    atomic_store_explicit(&m->product_reads, 0, memory_order_relaxed);
    if (LIKELY(!atomic_load_explicit(&m->packed, memory_order_relaxed))) return;
    for (packed_copy *copy = atomic_exchange(&m->packed, NULL), *next; copy; copy = next) {
        next = copy->next;
        memory_free(copy);
    }
}

device *device_find(const char *name, failure *f) {
    if (!strcmp(name, "cpu")) return cpu_device();
    fail(f, LZ_ERROR_DEVICE, "there is no device \"%s\"; the devices are: cpu", name);
    return NULL;
}
