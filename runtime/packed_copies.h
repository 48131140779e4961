/* A weight is held once: a packed copy that is kept takes the place of the bytes that it was made from, whose pages go
 * back to the system. Whoever needs those bytes holds the original, which first unpacks them if they are gone.
 *
 * Threads that only read a memory may do all this at once. A copy stays until the memory changes. */
#ifndef RUNTIME_PACKED_COPIES_H
#define RUNTIME_PACKED_COPIES_H

#include "runtime/device.h"

/* Part of an input, in a library's own layout. */
typedef struct packed_copy {
    struct packed_copy *next;
    uint64_t key;
    size_t offset, bytes; /* where its source starts in the memory, and its own size */
    packed_layout layout; /* unknown unless it can replace its source */
    _Atomic bool is_replacing;
    _Alignas(CACHE_LINE) char data[];
} packed_copy;

/* ---- Using the original ---- */

/* Until the release, `data` holds what the memory does. Neither can fail. */
void original_hold(device_memory *m);
void original_release(device_memory *m);

/* The same for one who is about to pack these bytes. That is no sign that the original will be needed again. */
void original_hold_for_packing(device_memory *m, size_t offset, size_t bytes);

/* For one who uses `data` before anything else can run. */
static inline void *original_data(device_memory *m) {
    original_hold(m);
    original_release(m);
    return m->data;
}

/* ---- Using copies ---- */

packed_copy *packed_copy_find(const device_memory *m, uint64_t key, size_t offset);

/* Notes that a product must pack the memory, and says whether that copy should be kept. `saves_memory` says that it
 * would, if it replaced the original. */
bool packed_copy_is_worth_keeping(device_memory *m, bool saves_memory);

/* Takes over a complete copy, while the original is held. Returns it, or an equal one that another thread kept first.
 */
packed_copy *packed_copy_keep(device_memory *m, packed_copy *copy);

/* It does nothing if the original is held, or is likely to be needed soon. */
void packed_copy_replace_source(device_memory *m, packed_copy *copy);

/* Notes that a product reads the copy, which may then replace its source. */
void packed_copy_use(device_memory *m, packed_copy *copy);

#endif
