/* Sizes a run's chunks, and walks them. */
#include "kernels/cpu/interpreter/bytecode.h"
#include "kernels/tuning.h"

#ifdef __x86_64__
#define BY_ISA(name) \
    (this_machine()->isa == ISA_AVX512 ? name##_avx512 \
     : this_machine()->isa == ISA_AVX2 ? name##_avx2 \
                                       : name##_baseline)
#else
#define BY_ISA(name) name##_baseline
#endif

const math_routines *machine_math_routines(void) {
    return BY_ISA(&math_routines);
}

command_handler *handler_for(const command *c) {
    if (c->kind == COMMAND_CONSTANT) return NULL;
    if (c->kind <= COMMAND_POLYNOMIAL) return BY_ISA(pointwise_handler)(c);
    return c->kind <= COMMAND_AIM ? BY_ISA(move_handler)(c) : BY_ISA(reduction_handler)(c);
}

size_t bytecode_scratch_bytes(const bytecode *code) {
    return code->scratch_bytes;
}

enum { LARGEST_CHUNK = 1 << 24 }; /* so that its counts fit an int */

typedef struct walk {
    frame frame;
    int full_chunk[CHUNK_AXES];
    int strides[NEST_MAX_LOOPS];
    uint32_t changes[PHASE_CONSTANT]; /* since each phase last ran */
} walk;

static void count_shapes(frame *f) {
    int a = f->chunk[0], b = f->chunk[1], c = f->chunk[2];
    memcpy(f->counts, (int[]){1, a, b, a * b, c, a * c, b * c, a * b * c}, sizeof f->counts);
}

/* The most of `axis` for which every register still fits, given the axes inside it. */
static int axis_limit(const bytecode *code, const int *chunk, int axis) {
    int inside = 0;
    for (unsigned shapes = code->register_shapes; shapes; shapes &= shapes - 1) {
        unsigned shape = (unsigned)__builtin_ctz(shapes);
        if (!has_axis(shape, axis)) continue;
        int row = axis < INNER_AXIS && has_axis(shape, INNER_AXIS) ? chunk[INNER_AXIS] : 1;
        if (row >= default_tuning.long_interpreted_row) return 1;
        if (axis < INNER_AXIS && row < code->partials) row = code->partials;
        inside = (int)larger(inside, axis == 0 && has_axis(shape, 1) ? row * chunk[1] : row);
    }
    return inside ? code->capacity / inside : LARGEST_CHUNK;
}

static void size_chunks(walk *w) {
    const bytecode *code = w->frame.code;
    int *chunk = w->frame.chunk;
    int64_t volume = 1;
    for (int axis = INNER_AXIS; axis >= 0; axis--) {
        int loop = code->chunk_loops[axis];
        chunk[axis] = w->full_chunk[axis] = 1;
        if (loop == NO_LOOP) continue;
        int64_t limit = axis_limit(code, chunk, axis), size = larger(w->frame.sizes[loop], 1);
        if (axis == code->ordered_axis) limit = smaller(limit, code->ordered_limit);
        bool sums_rows = axis == 0 && code->ordered_axis == 0 && code->reduces;
        if (sums_rows && chunk[INNER_AXIS] >= default_tuning.streamed_interpreted_row)
            limit = smaller(limit, default_tuning.most_interpreted_streams);
        if (volume * smaller(size, limit) > LARGEST_CHUNK) limit = LARGEST_CHUNK / volume;
        /* A power of two keeps groups, partials and cascades whole. */
        if (size > limit) size = INT64_C(1) << (63 - __builtin_clzll((uint64_t)limit));
        chunk[axis] = w->full_chunk[axis] = w->strides[loop] = (int)size;
        volume *= size;
    }
    count_shapes(&w->frame);
}

/* Moves to the next chunk of the loops from `first` up to `end`, or else back to their start. */
static bool advance(walk *w, int first, int end) {
    frame *f = &w->frame;
    uint32_t changes = 0;
    int loop = end - 1;
    for (; loop >= first; loop--) {
        if (w->strides[loop] >= f->sizes[loop]) continue;
        changes |= axis_bit(loop);
        if ((f->indices[loop] += w->strides[loop]) < f->sizes[loop]) break;
        f->indices[loop] = 0;
    }
    if (!changes) return false;
    for (int axis = 0; axis < CHUNK_AXES; axis++) {
        int along = f->code->chunk_loops[axis];
        if (along == NO_LOOP || !has_axis(changes, along)) continue;
        int size = (int)smaller(w->full_chunk[axis], f->sizes[along] - f->indices[along]);
        if (size != f->chunk[axis]) changes |= axis_bit(RESIZE_SHIFT + axis);
        f->chunk[axis] = size;
    }
    if (changes >> RESIZE_SHIFT) count_shapes(f);
    for (int p = 0; p < PHASE_CONSTANT; p++) w->changes[p] |= changes;
    return loop >= first;
}

static inline void run_phase(walk *w, phase p) {
    uint32_t changes = w->changes[p];
    w->changes[p] = 0;
    for (const command *c = w->frame.code->phases[p], *end = w->frame.code->phases[p + 1]; c < end; c++)
        if (c->trigger & changes) c->run(c, &w->frame);
}

void bytecode_run(const bytecode *code, char *const *pointers, const int64_t *parameters, void *scratch) {
    walk w;
    frame *f = &w.frame;
    f->code = code, f->pointers = pointers, f->parameters = parameters, f->places = scratch;
    bool has_body = code->loop_count > code->parallel_count;
    for (int loop = 0; loop < code->loop_count; loop++) {
        f->sizes[loop] = resolved(f, code->sizes[loop]);
        f->indices[loop] = 0;
        w.strides[loop] = 1;
        if (f->sizes[loop] > 0) continue;
        if (loop < code->parallel_count) return;
        has_body = false;
    }
    size_chunks(&w);
    for (const command *c = code->phases[0]; c < code->phases[PHASE_CONSTANT]; c++)
        f->places[c->id] = (place){home_of(f, c), GROUP};
    for (const command *c = code->phases[PHASE_CONSTANT]; c < code->phases[PHASE_CONSTANT + 1]; c++)
        f->places[c->id] = (place){(char *)c->constants, 0};

    for (int p = 0; p < PHASE_CONSTANT; p++) w.changes[p] = FIRST_CHUNK;
    do {
        run_phase(&w, PHASE_BEFORE);
        if (has_body) {
            do run_phase(&w, PHASE_BODY);
            while (advance(&w, code->parallel_count, code->loop_count));
        }
        run_phase(&w, PHASE_AFTER);
    } while (advance(&w, 0, code->parallel_count));
}
