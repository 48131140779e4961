/* Where a packed copy keeps each element of a dense tensor, so that the tensor can be made again from the copy alone.
 */
#ifndef KERNELS_LIBRARY_PACKED_LAYOUT_H
#define KERNELS_LIBRARY_PACKED_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PACKED_MAX_RANK = 5, PACKED_MAX_LOOPS = 10 };

/* A loop through the packed copy, which advances `step` indices along one axis of the tensor and `stride` elements in
 * the copy. Indices past the end of an axis are padding. */
typedef struct packed_loop {
    int axis;
    int64_t count, step, stride;
} packed_loop;

typedef struct packed_layout {
    size_t plain_bytes; /* 0 if the layout is unknown, or the tensor has gaps */
    int element_bytes, loop_count;
    bool is_widened; /* the tensor is bfloat16, and the copy float32 */
    int64_t sizes[PACKED_MAX_RANK], plain_strides[PACKED_MAX_RANK];
    packed_loop loops[PACKED_MAX_LOOPS]; /* the outermost first */
} packed_layout;

/* These need no memory, and cannot fail. `packed` must start as zeros. */
void packed_layout_pack(const packed_layout *layout, void *packed, const void *plain);
void packed_layout_unpack(const packed_layout *layout, const void *packed, void *plain);

/* Whether unpacking would give exactly these bytes. */
bool packed_layout_matches(const packed_layout *layout, const void *packed, const void *plain);

#endif
