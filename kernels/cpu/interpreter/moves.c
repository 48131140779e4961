/* Commands that move chunks between memory and registers, or into a larger shape. */
#include "kernels/cpu/interpreter/lanes.h"
#include "kernels/loop/float_bits.h"

/* A copy over a chunk. `offsets`, if it has data, adds to the positions in memory. */
typedef struct transfer {
    int sizes[CHUNK_AXES];
    chunk_view memory, lanes, offsets;
} transfer;

static inline bool continues(const chunk_view *v, int outer, int inner, int size) {
    return v->strides[outer] == v->strides[inner] * size;
}

/* Makes rows as long as possible, by dropping axes of size 1 and joining those that continue each other. */
TEMPLATE transfer transfer_of(const frame *f, unsigned shape, chunk_view memory, chunk_view lanes, chunk_view offsets) {
    transfer t = {{1, 1, 1}, memory, lanes, offsets};
    UNROLLED for (int axis = 0; axis < CHUNK_AXES; axis++) t.sizes[axis] = shape >> axis & 1 ? f->chunk[axis] : 1;
    UNROLLED for (int axis = INNER_AXIS - 1; axis >= 0; axis--) {
        int length = t.sizes[INNER_AXIS];
        if (length == 1) {
            t.memory.strides[INNER_AXIS] = t.memory.strides[axis];
            t.lanes.strides[INNER_AXIS] = t.lanes.strides[axis];
            t.offsets.strides[INNER_AXIS] = t.offsets.strides[axis];
        } else if (t.sizes[axis] > 1 &&
                   !(continues(&t.memory, axis, INNER_AXIS, length) && continues(&t.lanes, axis, INNER_AXIS, length) &&
                     continues(&t.offsets, axis, INNER_AXIS, length))) {
            break;
        }
        t.sizes[INNER_AXIS] *= t.sizes[axis];
        t.sizes[axis] = 1;
    }
    return t;
}

/* Whether memory is laid out as a register of this shape is. */
TEMPLATE bool is_one_run(const frame *f, chunk_view memory, unsigned shape) {
    int64_t length = 1;
    UNROLLED for (int axis = INNER_AXIS; axis >= 0; axis--) {
        if (!has_axis(shape, axis) || f->chunk[axis] == 1) continue;
        if (memory.strides[axis] != length) return false;
        length *= f->chunk[axis];
    }
    return true;
}

static inline int64_t row_start(const chunk_view *v, int i, int j) {
    return i * v->strides[0] + j * v->strides[1];
}

/* Each of these defines `name`, which moves a whole transfer one element at a time or by `row`. */
#define TRANSFER(name, Memory, Lane, move, row) \
    static void name(const transfer *given) { \
        const transfer t = *given; \
        int64_t stride = t.memory.strides[INNER_AXIS], lane_stride = t.lanes.strides[INNER_AXIS]; \
        int64_t offset_stride = t.offsets.strides[INNER_AXIS]; \
        int count = t.sizes[INNER_AXIS]; \
        for (int i = 0; i < t.sizes[0]; i++) \
            for (int j = 0; j < t.sizes[1]; j++) { \
                Memory *m = (Memory *)t.memory.data + row_start(&t.memory, i, j); \
                Lane *l = (Lane *)t.lanes.data + row_start(&t.lanes, i, j); \
                if (t.offsets.data) { \
                    const int64_t *offsets = (const int64_t *)t.offsets.data + row_start(&t.offsets, i, j); \
                    if (offset_stride) { \
                        for (int k = 0; k < count; k++) \
                            move(m[k * stride + offsets[k * offset_stride]], l[k * lane_stride]); \
                        continue; \
                    } \
                    m += *offsets; \
                } \
                row(move) \
            } \
    }

#define IN_GROUPS(move, in_memory, in_lanes) \
    { \
        int at = 0; \
        for (; at + GROUP <= count; at += GROUP) { \
            SIMD for (int lane = 0; lane < GROUP; lane++) { \
                __attribute__((unused)) ptrdiff_t k = (ptrdiff_t)at + lane; \
                move(in_memory, in_lanes); \
            } \
        } \
        for (ptrdiff_t k = at; k < count; k++) move(in_memory, in_lanes); \
    }

#define ANY_ROW(move) _Pragma("GCC unroll 4") for (int k = 0; k < count; k++) move(m[k * stride], l[k * lane_stride]);

#define CONVERTING_ROW(move) \
    if (stride == 1 && lane_stride == 1) IN_GROUPS(move, m[k], l[k]) else ANY_ROW(move)

/* Interleaved pairs and triples are complex numbers, points and pixels. */
#define INTERLEAVED_ROW(move) \
    if (stride == 2 && count >= GROUP) { \
        SIMD for (ptrdiff_t k = 0; k < count; k++) move(m[2 * k], l[k]); \
    } else if (stride == 3 && count >= GROUP) { \
        SIMD for (ptrdiff_t k = 0; k < count; k++) move(m[3 * k], l[k]); \
    } else

#define BYTE_LOAD_ROW(move) INTERLEAVED_ROW(move) CONVERTING_ROW(move)

#define WORD_LOAD_ROW(move) \
    if (stride == 0 || stride == 1) \
        copy_row((char *)l, (const char *)m, count, sizeof *m, stride == 0); \
    else \
        INTERLEAVED_ROW(move) ANY_ROW(move)

#define WORD_STORE_ROW(move) \
    if (stride == 1 && lane_stride <= 1) \
        copy_row((char *)m, (const char *)l, count, sizeof *m, lane_stride == 0); \
    else \
        ANY_ROW(move)

TEMPLATE void copy_row(char *to, const char *from, int count, int bytes, bool repeats) {
    ptrdiff_t whole = (ptrdiff_t)count * bytes & -VECTOR_BYTES;
    int rest = count * bytes % VECTOR_BYTES / 4;
    if (repeats) {
        words v = repeated(from, bytes);
        for (ptrdiff_t at = 0; at < whole; at += VECTOR_BYTES) store_words(to + at, v);
        if (rest) store_prefix(to + whole, prefix_of(rest), v);
    } else {
        for (ptrdiff_t at = 0; at < whole; at += VECTOR_BYTES) store_words(to + at, load_words(from + at));
        if (rest) store_prefix(to + whole, prefix_of(rest), load_prefix(from + whole, prefix_of(rest)));
    }
}

#define LOAD(memory, lane) (lane) = (memory)
#define LOAD_BOOL(memory, lane) (lane) = (memory) != 0
#define LOAD_F16(memory, lane) (lane) = f32_of_f16(memory)
#define LOAD_BF16(memory, lane) (lane) = f32_of_bf16(memory)
#define STORE(memory, lane) (memory) = (lane)
#define STORE_F16(memory, lane) (memory) = f16_of_f32(lane)
#define STORE_BF16(memory, lane) (memory) = bf16_of_f32(lane)
#define ADD_TO(memory, lane) (memory) += (lane)

TRANSFER(load_bool, uint8_t, int32_t, LOAD_BOOL, CONVERTING_ROW)
TRANSFER(load_u8, uint8_t, int32_t, LOAD, BYTE_LOAD_ROW)
TRANSFER(load_i8, int8_t, int32_t, LOAD, CONVERTING_ROW)
TRANSFER(load_u16, uint16_t, int32_t, LOAD, CONVERTING_ROW)
TRANSFER(load_i16, int16_t, int32_t, LOAD, CONVERTING_ROW)
TRANSFER(load_f16, uint16_t, float, LOAD_F16, CONVERTING_ROW)
TRANSFER(load_bf16, uint16_t, float, LOAD_BF16, CONVERTING_ROW)
TRANSFER(load_32, uint32_t, uint32_t, LOAD, WORD_LOAD_ROW)
TRANSFER(load_64, uint64_t, uint64_t, LOAD, WORD_LOAD_ROW)
TRANSFER(store_8, uint8_t, uint32_t, STORE, CONVERTING_ROW)
TRANSFER(store_16, uint16_t, uint32_t, STORE, CONVERTING_ROW)
TRANSFER(store_f16, uint16_t, float, STORE_F16, CONVERTING_ROW)
TRANSFER(store_bf16, uint16_t, float, STORE_BF16, CONVERTING_ROW)
TRANSFER(store_32, uint32_t, uint32_t, STORE, WORD_STORE_ROW)
TRANSFER(store_64, uint64_t, uint64_t, STORE, WORD_STORE_ROW)
TRANSFER(add_i32, uint32_t, uint32_t, ADD_TO, CONVERTING_ROW)
TRANSFER(add_i64, uint64_t, uint64_t, ADD_TO, CONVERTING_ROW)
TRANSFER(add_f32, float, float, ADD_TO, CONVERTING_ROW)
TRANSFER(add_f64, double, double, ADD_TO, CONVERTING_ROW)

static const struct {
    void (*load)(const transfer *), (*store)(const transfer *), (*add)(const transfer *);
} movers[DTYPE_COUNT] = {
    [LZ_BOOL] = {load_bool, store_8},
    [LZ_UINT8] = {load_u8, store_8},
    [LZ_UINT16] = {load_u16, store_16},
    [LZ_UINT32] = {load_32, store_32, add_i32},
    [LZ_UINT64] = {load_64, store_64, add_i64},
    [LZ_INT8] = {load_i8, store_8},
    [LZ_INT16] = {load_i16, store_16},
    [LZ_INT32] = {load_32, store_32, add_i32},
    [LZ_INT64] = {load_64, store_64, add_i64},
    [LZ_FLOAT16] = {load_f16, store_f16},
    [LZ_BFLOAT16] = {load_bf16, store_bf16},
    [LZ_FLOAT32] = {load_32, store_32, add_f32},
    [LZ_FLOAT64] = {load_64, store_64, add_f64},
};

/* Whether the access addresses an element at or past the end of the chunk's last group. */
static bool covers_padding(const frame *f, const nest_access *a, int count) {
    int64_t room = 1;
    for (int loop = 0; loop < f->code->loop_count; loop++) {
        int64_t stride = resolved(f, a->strides[loop]);
        room += stride * ((stride > 0 ? f->sizes[loop] - 1 : 0) - f->indices[loop]);
    }
    return room >= round_up(count, GROUP);
}

static void load(const command *c, frame *f) {
    const nest_access *a = &f->code->accesses[c->operands[0].access];
    int count = f->counts[c->shape];
    chunk_view memory = memory_view(f, a);
    if (!c->is_dense && is_one_run(f, memory, c->shape) && (count % GROUP == 0 || covers_padding(f, a, count))) {
        f->places[c->id].data = memory.data;
        return;
    }
    char *home = f->places[c->id].data = home_of(f, c);
    clear_last_group(home, count, lane_bytes(c->type));
    if (count == 1 && !c->is_dense) {
        store_words(home, lane_bytes(c->type) == 4 ? repeated(memory.data, 4) : repeated(memory.data, 8));
        return;
    }
    transfer t = transfer_of(f, c->shape, memory, register_view(f, home, c->shape), view_of(f, c->operands[1]));
    movers[a->dtype].load(&t);
}

static void store(const command *c, frame *f) {
    if (c->immediate && f->is_aimed) return;
    const nest_access *a = &f->code->accesses[c->operands[0].access];
    transfer t = transfer_of(f, c->shape, memory_view(f, a), view_of(f, c->operands[2]), view_of(f, c->operands[1]));
    (c->op == NEST_ADD ? movers[a->dtype].add : movers[a->dtype].store)(&t);
}

static void aim(const command *c, frame *f) {
    chunk_view memory = memory_view(f, &f->code->accesses[c->operands[0].access]);
    f->is_aimed = f->counts[c->shape] % GROUP == 0 && is_one_run(f, memory, c->shape);
    f->places[c->immediate].data = f->is_aimed ? memory.data : home_of(f, c);
}

static void expand(const command *c, frame *f) {
    source from = c->operands[0];
    char *data = f->places[from.command].data, *home = home_of(f, c);
    int count = f->counts[c->shape], bytes = lane_bytes(c->type);
    if (f->counts[from.shape] == count) {
        f->places[c->id] = (place){data, GROUP};
    } else if (f->counts[from.shape] == 1 && !c->is_dense) {
        words v = bytes == 4 ? repeated(data, 4) : repeated(data, 8);
        for (int at = 0; at < GROUP * bytes; at += VECTOR_BYTES) store_words(home + at, v);
        f->places[c->id] = (place){home, 0};
    } else {
        transfer t = transfer_of(f, c->shape, register_view(f, data, from.shape), register_view(f, home, c->shape),
                                 (chunk_view){0});
        clear_last_group(home, count, bytes);
        (bytes == 4 ? load_32 : load_64)(&t);
        f->places[c->id] = (place){home, GROUP};
    }
}

command_handler *FOR_ISA(move_handler)(const command *c) {
    return c->kind == COMMAND_LOAD ? load : c->kind == COMMAND_STORE ? store : c->kind == COMMAND_AIM ? aim : expand;
}
