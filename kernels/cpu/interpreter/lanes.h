/* What the command handlers share: strided chunks. */
#ifndef KERNELS_CPU_INTERPRETER_LANES_H
#define KERNELS_CPU_INTERPRETER_LANES_H

#include "kernels/cpu/interpreter/bytecode.h"
#include "kernels/cpu/vectors.h"

/* Strides count elements. */
typedef struct chunk_view {
    char *data;
    int64_t strides[CHUNK_AXES];
} chunk_view;

TEMPLATE chunk_view register_view(const frame *f, char *data, unsigned shape) {
    return (chunk_view){data, {shape & 1 ? f->counts[shape & 6] : 0, shape & 2 ? f->counts[shape & 4] : 0, shape >> 2}};
}

TEMPLATE chunk_view memory_view(const frame *f, const nest_access *a) {
    int64_t offset = a->offset;
    for (int loop = 0; loop < f->code->loop_count; loop++)
        if (f->indices[loop]) offset += f->indices[loop] * resolved(f, a->strides[loop]);
    chunk_view v = {f->pointers[a->pointer] + offset * dtype_bytes(a->dtype)};
    UNROLLED for (int axis = 0; axis < CHUNK_AXES; axis++) {
        int loop = f->code->chunk_loops[axis];
        v.strides[axis] = loop == NO_LOOP ? 0 : resolved(f, a->strides[loop]);
    }
    return v;
}

TEMPLATE chunk_view view_of(const frame *f, source s) {
    if (s.access != NO_ACCESS) return memory_view(f, &f->code->accesses[s.access]);
    return s.command == NO_COMMAND ? (chunk_view){0} : register_view(f, f->places[s.command].data, s.shape);
}

/* Stale bits past a value's end could be subnormal, and so slow down every command that follows. */
static inline void clear_last_group(char *data, int count, int bytes) {
    char *group = data + (ptrdiff_t)((count - 1) & -GROUP) * bytes;
    for (int at = 0; at < GROUP * bytes; at += VECTOR_BYTES) store_words(group + at, (words){0});
}

#endif
