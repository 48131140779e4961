/* Commands that reduce and scan, in the order that nest.h fixes. Running values are an array over the chunk's
 * parallel axes and then the partials. */
#include <math.h>

#include "kernels/cpu/interpreter/lanes.h"

typedef VECTOR_OF(uint32_t) u32s;
typedef VECTOR_OF(uint64_t) u64s;
typedef VECTOR_OF(int64_t) i64s;
typedef VECTOR_OF(float) f32s;
typedef VECTOR_OF(double) f64s;

TEMPLATE words fused(lane_type type, words x, words y, words z) {
#if VECTOR_BYTES == 64
    return type == LANE_F32 ? (words)_mm512_fmadd_ps((f32s)x, (f32s)y, (f32s)z)
                            : (words)_mm512_fmadd_pd((f64s)x, (f64s)y, (f64s)z);
#elif VECTOR_BYTES == 32
    return type == LANE_F32 ? (words)_mm256_fmadd_ps((f32s)x, (f32s)y, (f32s)z)
                            : (words)_mm256_fmadd_pd((f64s)x, (f64s)y, (f64s)z);
#else
    f32s narrow = (f32s)z;
    f64s wide = (f64s)z;
    if (type == LANE_F32)
        for (int k = 0; k < 4; k++) narrow[k] = fmaf(((f32s)x)[k], ((f32s)y)[k], narrow[k]);
    else
        for (int k = 0; k < 2; k++) wide[k] = fma(((f64s)x)[k], ((f64s)y)[k], wide[k]);
    return type == LANE_F32 ? (words)narrow : (words)wide;
#endif
}

#define BY_TYPE(I32, I64, x, operator, y) \
    (type == LANE_I32   ? (words)((I32)(x) operator(I32)(y)) \
     : type == LANE_I64 ? (words)((I64)(x) operator(I64)(y)) \
     : type == LANE_F32 ? (words)((f32s)(x) operator(f32s)(y)) \
                        : (words)((f64s)(x) operator(f64s)(y)))

TEMPLATE words combined(nest_op op, lane_type type, words running, words x, words y) {
    if (op == NEST_DOT && type >= LANE_F32) return fused(type, x, y, running);
    if (op == NEST_DOT) x = BY_TYPE(u32s, u64s, x, *, y);
    if (op == NEST_DOT || op == NEST_SUM) return BY_TYPE(u32s, u64s, running, +, x);
    if (op == NEST_PRODUCT) return BY_TYPE(u32s, u64s, running, *, x);
    words wins = op == NEST_GREATEST ? BY_TYPE(words, i64s, x, >, running) : BY_TYPE(words, i64s, x, <, running);
    wins |= BY_TYPE(words, i64s, x, !=, x);
    return (x & wins) | (running & ~wins);
}

/* `rows` by `width` running values each take `steps` elements. Strides count bytes. */
typedef struct sweep {
    int rows, width, steps;
    char *running;
    const char *x, *y;
    ptrdiff_t running_row, x_row, y_row, x_step, y_step;
} sweep;

enum { CHAINS = 4 }; /* vectors in flight, to hide the latency of each */

TEMPLATE void run_sweep(nest_op op, lane_type type, bool y_repeats, const sweep *given) {
    const sweep w = *given;
    int bytes = lane_bytes(type), row_bytes = w.width * bytes;
    for (int row = 0, column = 0; row < w.rows;) {
        char *homes[CHAINS];
        const char *xs[CHAINS], *ys[CHAINS];
        prefix lanes[CHAINS];
        words running[CHAINS];
        /* Past the last vector, spare chains repeat it. */
        UNROLLED for (int c = 0; c < CHAINS; c++) {
            if (c > 0 && row == w.rows) {
                homes[c] = homes[c - 1], xs[c] = xs[c - 1], ys[c] = ys[c - 1];
                lanes[c] = lanes[c - 1], running[c] = running[c - 1];
                continue;
            }
            homes[c] = w.running + row * w.running_row + column;
            xs[c] = w.x + row * w.x_row + column;
            ys[c] = w.y + row * w.y_row + (y_repeats ? 0 : column);
            lanes[c] = prefix_of((int)smaller(row_bytes - column, VECTOR_BYTES) >> 2);
            running[c] = load_prefix(homes[c], lanes[c]);
            if ((column += VECTOR_BYTES) >= row_bytes) column = 0, row++;
        }
        for (ptrdiff_t k = 0, x_at = 0, y_at = 0; k < w.steps; k++, x_at += w.x_step, y_at += w.y_step) {
            UNROLLED for (int c = 0; c < CHAINS; c++) {
                words x = load_prefix(xs[c] + x_at, lanes[c]), y = x;
                if (op == NEST_DOT) y = y_repeats ? repeated(ys[c] + y_at, bytes) : load_prefix(ys[c] + y_at, lanes[c]);
                running[c] = combined(op, type, running[c], x, y);
            }
        }
        UNROLLED for (int c = 0; c < CHAINS; c++) store_prefix(homes[c], lanes[c], running[c]);
    }
}

static void accumulate(const command *c, frame *f, void (*run)(const sweep *)) {
    chunk_view x = view_of(f, c->operands[0]), y = c->op == NEST_DOT ? view_of(f, c->operands[1]) : x;
    ptrdiff_t bytes = lane_bytes(c->type);
    int partials = f->code->partials;
    sweep w = {.rows = f->chunk[1], .x_row = x.strides[1] * bytes, .y_row = y.strides[1] * bytes};
    char *running = f->places[c->operands[2].command].data;
    if (f->code->ordered_axis == 0) {
        w.width = f->chunk[INNER_AXIS], w.steps = f->chunk[0];
        w.running = running, w.running_row = w.width * bytes;
        w.x = x.data, w.x_step = x.strides[0] * bytes;
        w.y = y.data, w.y_step = y.strides[0] * bytes;
        run(&w);
        return;
    }
    int steps = f->chunk[INNER_AXIS] >> __builtin_ctz((unsigned)partials), rest = f->chunk[INNER_AXIS] & (partials - 1);
    w.running_row = partials * bytes;
    w.x_step = x.strides[INNER_AXIS] * w.running_row, w.y_step = y.strides[INNER_AXIS] * w.running_row;
    for (int i = 0; i < f->chunk[0]; i++) {
        w.running = running + (ptrdiff_t)i * w.rows * w.running_row;
        w.x = x.data + i * x.strides[0] * bytes, w.y = y.data + i * y.strides[0] * bytes;
        w.width = partials, w.steps = steps;
        if (steps) run(&w);
        if (!rest) continue;
        w.x += steps * w.x_step, w.y += steps * w.y_step;
        w.width = rest, w.steps = 1;
        run(&w);
    }
}

/* Each word trades places with the one `distance` away. */
#define FOUR_FROM(i, distance) \
    ((i) ^ (distance)), (((i) + 1) ^ (distance)), (((i) + 2) ^ (distance)), (((i) + 3) ^ (distance))
#if VECTOR_BYTES == 64
#define PARTNERS(distance) \
    FOUR_FROM(0, distance), FOUR_FROM(4, distance), FOUR_FROM(8, distance), FOUR_FROM(12, distance)
#elif VECTOR_BYTES == 32
#define PARTNERS(distance) FOUR_FROM(0, distance), FOUR_FROM(4, distance)
#else
#define PARTNERS(distance) FOUR_FROM(0, distance)
#endif
#define FOLD_WITHIN(distance) \
    if (4 * (distance) < span && 4 * (distance) >= bytes) \
        v = combined(op, type, v, __builtin_shufflevector(v, v, PARTNERS((distance) % VECTOR_WORDS)), v);

/* With `type` F64 and a command of type F32, these are totals, which are rounded once. */
TEMPLATE void finish(nest_op op, lane_type type, const command *c, frame *f) {
    int bytes = lane_bytes(type), count = f->counts[c->shape], row_bytes = f->code->partials * bytes;
    char *row = f->places[c->operands[0].command].data, *out = home_of(f, c);
    f->places[c->id].data = row_bytes == bytes && c->type == type ? row : out;
    if (row_bytes == bytes && c->type == type) return;
    clear_last_group(out, count, lane_bytes(c->type));
    for (ptrdiff_t i = 0; i < count; i++, row += row_bytes) {
        int span = row_bytes;
        for (; span > VECTOR_BYTES; span /= 2)
            for (char *at = row; at < row + span / 2; at += VECTOR_BYTES)
                store_words(at, combined(op, type, load_words(at), load_words(at + span / 2), (words){0}));
        words v = load_prefix(row, prefix_of(span / 4));
        FOLD_WITHIN(8)
        FOLD_WITHIN(4)
        FOLD_WITHIN(2)
        FOLD_WITHIN(1)
        if (type == LANE_F64 && c->type == LANE_F32)
            ((float *)out)[i] = (float)((f64s)v)[0];
        else
            memcpy(out + i * bytes, &v, (size_t)bytes);
    }
}

#define EACH_TYPE(X, ...) \
    X(__VA_ARGS__, I32) \
    X(__VA_ARGS__, I64) \
    X(__VA_ARGS__, F32) \
    X(__VA_ARGS__, F64)
#define FOLDS(X) EACH_TYPE(X, SUM) EACH_TYPE(X, PRODUCT) EACH_TYPE(X, GREATEST) EACH_TYPE(X, LEAST)
#define SWEEPS(X) \
    EACH_TYPE(X, SUM, 0) \
    EACH_TYPE(X, PRODUCT, 0) EACH_TYPE(X, GREATEST, 0) EACH_TYPE(X, LEAST, 0) EACH_TYPE(X, DOT, 0) EACH_TYPE(X, DOT, 1)

#define X(op, y_repeats, type) \
    static void sweep_##op##y_repeats##type(const sweep *w) { \
        run_sweep(NEST_##op, LANE_##type, y_repeats, w); \
    } \
    static void accumulate_##op##y_repeats##type(const command *c, frame *f) { \
        accumulate(c, f, sweep_##op##y_repeats##type); \
    }
SWEEPS(X)
#undef X

#define X(op, type) \
    static void finish_##op##type(const command *c, frame *f) { \
        finish(NEST_##op, LANE_##type, c, f); \
    }
FOLDS(X)
#undef X

static int running_count(const command *c, const frame *f) {
    return (int)round_up((int64_t)f->counts[c->shape] * f->code->partials, GROUP);
}

static void start(const command *c, frame *f) {
    int bytes = lane_bytes(c->type), end = running_count(c, f) * bytes;
    words first = load_words(c->constants);
    for (int at = 0; at < end; at += VECTOR_BYTES) store_words(home_of(f, c) + at, first);
}

static void cascade(const command *c, frame *f) {
    int last = f->code->loop_count - 1, count = running_count(c, f);
    int64_t end = f->indices[last] + f->chunk[f->code->ordered_axis];
    if (end < f->sizes[last] && end & (CASCADE_STEPS * f->code->partials - 1)) return;
    char *running = f->places[c->operands[0].command].data;
    double *totals = (double *)f->places[c->operands[1].command].data;
    if (c->type == LANE_F32)
        for (int i = 0; i < count; i++) totals[i] += ((float *)running)[i];
    else
        for (int i = 0; i < count; i++) totals[i] += ((double *)running)[i];
    memset(running, 0, (size_t)count * (size_t)lane_bytes(c->type));
}

#define STEP_SUM(running, x) ((running) + (x))
#define STEP_PRODUCT(running, x) ((running) * (x))
#define STEP_GREATEST(running, x) ((x) > (running) || (x) != (x) ? (x) : (running))
#define STEP_LEAST(running, x) ((x) < (running) || (x) != (x) ? (x) : (running))

#define SCAN(name, T, STEP) \
    static void name(const command *c, frame *f) { \
        const T *x = (const T *)f->places[c->operands[0].command].data; \
        T *running = (T *)f->places[c->operands[1].command].data, *out = (T *)home_of(f, c); \
        int steps = f->chunk[f->code->ordered_axis], width = f->counts[c->operands[1].shape]; \
        clear_last_group((char *)out, f->counts[c->shape], sizeof(T)); \
        if (f->code->ordered_axis == 0 && width > 1) { \
            for (int k = 0; k < steps; k++, x += width, out += width) { \
                SIMD for (int i = 0; i < width; i++) out[i] = running[i] = STEP(running[i], x[i]); \
            } \
            return; \
        } \
        for (int i = 0; i < width; i++, x += steps, out += steps) { \
            T sum = running[i]; \
            for (int k = 0; k < steps; k++) out[k] = sum = STEP(sum, x[k]); \
            running[i] = sum; \
        } \
    }
#define SCANS(op, int32, int64) \
    SCAN(scan_##op##I32, int32, STEP_##op) \
    SCAN(scan_##op##I64, int64, STEP_##op) \
    SCAN(scan_##op##F32, float, STEP_##op) \
    SCAN(scan_##op##F64, double, STEP_##op)
SCANS(SUM, uint32_t, uint64_t)
SCANS(PRODUCT, uint32_t, uint64_t)
SCANS(GREATEST, int32_t, int64_t)
SCANS(LEAST, int32_t, int64_t)

command_handler *FOR_ISA(reduction_handler)(const command *c) {
#define X(op, y_repeats, type) [NEST_##op - NEST_SUM][y_repeats][LANE_##type] = accumulate_##op##y_repeats##type,
    static command_handler *const accumulators[][2][LANE_F64 + 1] = { SWEEPS(X) };
#undef X
#define X(op, type) [NEST_##op - NEST_SUM][LANE_##type] = finish_##op##type,
    static command_handler *const finishers[][LANE_F64 + 1] = { FOLDS(X) };
#undef X
#define X(op, type) [NEST_##op - NEST_SUM][LANE_##type] = scan_##op##type,
    static command_handler *const scans[][LANE_F64 + 1] = { FOLDS(X) };
#undef X
    switch (c->kind) {
    case COMMAND_START: return start;
    case COMMAND_CASCADE: return cascade;
    case COMMAND_SCAN: return scans[c->op - NEST_SUM][c->type];
    case COMMAND_FINISH: return finishers[c->op == NEST_DOT ? 0 : c->op - NEST_SUM][c->operand_type];
    default: return accumulators[c->op - NEST_SUM][c->op == NEST_DOT && !(c->operands[1].shape >> INNER_AXIS)][c->type];
    }
}
