#include "kernels/library/packed_layout.h"

#include <string.h>

#include "support/numbers.h"

typedef enum action { PACK, UNPACK, COMPARE } action;

typedef struct walk {
    const packed_layout *layout;
    action action;
    bool differs;
    int64_t indices[PACKED_MAX_RANK];
    size_t visited_bytes;
} walk;

/* Inlined for each size of element, so that the copies and comparisons are single instructions. */
__attribute__((always_inline)) static inline void visit_elements(walk *w, char *packed, int64_t packed_stride,
                                                                 char *plain, int64_t plain_stride, int64_t count,
                                                                 size_t bytes) {
    w->visited_bytes += (size_t)count * bytes;
    if (w->action == PACK)
        for (int64_t i = 0; i < count; i++) memcpy(packed + i * packed_stride, plain + i * plain_stride, bytes);
    if (w->action == UNPACK)
        for (int64_t i = 0; i < count; i++) memcpy(plain + i * plain_stride, packed + i * packed_stride, bytes);
    if (w->action != COMPARE) return;
    uint64_t differences = 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t original = 0, copy = 0;
        memcpy(&original, plain + i * plain_stride, bytes);
        memcpy(&copy, packed + i * packed_stride, bytes);
        differences |= original ^ copy;
    }
    w->differs |= differences != 0;
}

static void visit(walk *w, int depth, char *packed, char *plain) {
    const packed_layout *layout = w->layout;
    const packed_loop *loop = &layout->loops[depth];
    int64_t first = w->indices[loop->axis], left = layout->sizes[loop->axis] - first;
    int64_t count = left >= loop->count * loop->step ? loop->count : divide_up(left, loop->step);
    int64_t packed_stride = loop->stride * layout->element_bytes * (layout->is_widened ? 2 : 1);
    int64_t plain_stride = loop->step * layout->plain_strides[loop->axis] * layout->element_bytes;
    if (depth + 1 < layout->loop_count) {
        for (int64_t i = 0; i < count; i++, w->indices[loop->axis] += loop->step)
            visit(w, depth + 1, packed + i * packed_stride, plain + i * plain_stride);
        w->indices[loop->axis] = first;
    } else if (layout->element_bytes == 4) {
        visit_elements(w, packed, packed_stride, plain, plain_stride, count, 4);
    } else if (layout->element_bytes == 2) {
        visit_elements(w, packed, packed_stride, plain, plain_stride, count, 2);
    } else {
        visit_elements(w, packed, packed_stride, plain, plain_stride, count, (size_t)layout->element_bytes);
    }
}

/* A bfloat16 is the upper half of the float32 that equals it. */
static walk visit_all(const packed_layout *layout, action what, const char *packed, const char *plain) {
    enum { UPPER_HALF = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? 2 : 0 };
    walk w = {layout, what};
    visit(&w, 0, (char *)packed + (layout->is_widened ? UPPER_HALF : 0), (char *)plain);
    return w;
}

void packed_layout_pack(const packed_layout *layout, void *packed, const void *plain) {
    visit_all(layout, PACK, packed, plain);
}

void packed_layout_unpack(const packed_layout *layout, const void *packed, void *plain) {
    visit_all(layout, UNPACK, packed, plain);
}

bool packed_layout_matches(const packed_layout *layout, const void *packed, const void *plain) {
    walk w = visit_all(layout, COMPARE, packed, plain);
    return !w.differs && w.visited_bytes == layout->plain_bytes;
}
