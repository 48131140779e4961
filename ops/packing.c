#include "ops/packing.h"

#include "ops/core/host_memory.h"

/* A plan copies large parts on all threads and fuses what follows, so it takes more of those to make packing pay. */
enum { LEAST_SMALL_PARTS = 6, LEAST_LARGE_PARTS = 32, SMALL_PART_BYTES = 1 << 20 };

int64_t count_packable(const lz_tensor *parts, int64_t count, lz_dtype dtype) {
    int64_t run = 0, most_elements = 0;
    for (; count >= LEAST_SMALL_PARTS && run < count; run++) {
        const tensor *t = op_argument(parts[run]);
        if (t->dtype != dtype || !tensor_host_data(t)) break;
        most_elements = larger(most_elements, constant_of(shape_volume(symbols_of(t), t->view.rank, t->view.sizes)));
    }
    return run >= (most_elements * dtype_bytes(dtype) <= SMALL_PART_BYTES ? LEAST_SMALL_PARTS : LEAST_LARGE_PARTS) ? run
                                                                                                                   : 0;
}

/* Loops, outermost first, around a copy of `run_bytes`. Strides are in bytes. */
typedef struct copy_loops {
    int count;
    int64_t sizes[LZ_MAX_RANK], to_strides[LZ_MAX_RANK], from_strides[LZ_MAX_RANK], run_bytes;
} copy_loops;

static copy_loops loops_between(const extent *to_strides, const view_info *from, int64_t item_bytes) {
    copy_loops loops = {.run_bytes = item_bytes};
    for (int i = 0; i < from->rank; i++) {
        if (extent_is(from->sizes[i], 1)) continue;
        loops.sizes[loops.count] = constant_of(from->sizes[i]);
        loops.to_strides[loops.count] = constant_of(to_strides[i]) * item_bytes;
        loops.from_strides[loops.count++] = constant_of(from->strides[i]) * item_bytes;
    }
    while (loops.count && loops.to_strides[loops.count - 1] == loops.run_bytes &&
           loops.from_strides[loops.count - 1] == loops.run_bytes)
        loops.run_bytes *= loops.sizes[--loops.count];
    return loops;
}

static void copy_from_loop(const copy_loops *loops, int loop, char *to, const char *from) {
    if (loop == loops->count) {
        memcpy(to, from, (size_t)loops->run_bytes);
        return;
    }
    for (int64_t i = 0; i < loops->sizes[loop]; i++)
        copy_from_loop(loops, loop + 1, to + i * loops->to_strides[loop], from + i * loops->from_strides[loop]);
}

node *packed_parts(const lz_tensor *parts, int64_t count, outline shape, int axis, bool stacks) {
    const tensor *first = op_argument(parts[0]);
    void *data;
    node *packed = host_input(first->context, first->dtype, shape.rank, shape.sizes, &data);
    if (!packed) return NULL;
    extent strides[LZ_MAX_RANK];
    shape_strides(symbols_of(first), shape.rank, shape.sizes, strides);
    int64_t item_bytes = dtype_bytes(first->dtype), start = 0;
    for (int64_t k = 0; k < count; k++) {
        const tensor *t = op_argument(parts[k]);
        if (shape_is_empty(t->view.rank, t->view.sizes)) continue;
        view_info from;
        view_copy(&from, &t->view);
        if (stacks) add_dimension(&from, axis, extent_of(1), extent_of(0));
        copy_loops loops = loops_between(strides, &from, item_bytes);
        tensor_hold_data(t);
        copy_from_loop(&loops, 0, (char *)data + start * constant_of(strides[axis]) * item_bytes, tensor_host_data(t));
        tensor_release_data(t);
        start += constant_of(from.sizes[axis]);
    }
    return packed;
}
