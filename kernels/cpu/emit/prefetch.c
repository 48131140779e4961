/* Asks for streamed memory a little before it is used. The hardware alone stops at each page and at each change
 * of nest, fetches nothing for a store until it is made, and does not follow a walk down the rows of a matrix. */
#include <inttypes.h>

#include "kernels/cpu/emit/emitter.h"

/* The iterations of `loop` that a full pass covers. */
static int64_t pass_length(const emitter *e, int loop) {
    return (int64_t)e->unrolled.copies[loop] * (loop == e->n->vector_loop ? e->unrolled.lanes : 1);
}

/* The distance in elements to what the access will touch a little later, or 0 if that is unknown. It looks along
 * the innermost loop that lasts long enough, and past that loop's end, where the next block is likely to be. */
static int64_t distance_ahead(const emitter *e, const nest_access *a, axis_set loops) {
    const nest *n = e->n;
    int64_t bytes = dtype_bytes(a->dtype), distance = 0;
    for (int loop = 0; loop < n->loop_count; loop++) bytes *= has_axis(loops, loop) ? pass_length(e, loop) : 1;
    for (int loop = n->loop_count - 1; loop >= 0 && (!distance || bytes < e->tuning->long_run_bytes); loop--) {
        if (!has_axis(loops, loop)) continue;
        if (!is_fixed(a->strides[loop])) return 0;
        int64_t step = a->strides[loop].value * pass_length(e, loop),
                passes = divide_up(e->tuning->prefetch_distance, bytes);
        distance =
            step *
            (loop < n->parallel_count || loop == n->vector_loop ? passes : larger(passes, e->tuning->prefetch_rows));
        bytes *= divide_up(is_fixed(n->sizes[loop]) ? n->sizes[loop].value : e->tuning->guessed_run_length,
                           pass_length(e, loop));
    }
    return distance;
}

/* Whether another access, such as a stencil's front, brings this one's memory into the cache. */
static bool trails_another(const emitter *e, int id) {
    const nest *n = e->n;
    const nest_access *mine = &n->accesses[n->instructions[id].immediate];
    for (int other = 0; other < n->instruction_count; other++) {
        if (!is_access(&n->instructions[other]) || n->instructions[other].operands[0] != NO_INSTRUCTION) continue;
        nest_access theirs = n->accesses[n->instructions[other].immediate];
        int64_t lead = (theirs.offset - mine->offset) * dtype_bytes(mine->dtype);
        theirs.offset = mine->offset;
        bool comes_first = lead ? lead > 0 : other < id;
        bool is_still_cached = (double)lead < e->tuning->trailing_share * (double)e->machine->l2_bytes;
        if (accesses_equal(mine, &theirs, n->loop_count) && comes_first && is_still_cached) return true;
    }
    return false;
}

/* Rows that follow each other and are read an element at a time share one prefetch, which runs through them all. */
static void prefetch_scalar_rows(emitter *e, int id, const nest_access *a) {
    int inner = innermost(e->n->instructions[id].loops), rows = e->unrolled.row_loop;
    if (rows == NO_LOOP || rows == inner || !is_exactly(a->strides[inner], 1)) return;
    bool rows_follow_each_other = is_fixed(a->strides[rows]) && is_exactly(e->n->sizes[inner], a->strides[rows].value);
    if (!rows_follow_each_other) return;
    int64_t group = e->copies[rows] * a->strides[rows].value;
    int64_t ahead = group * divide_up(e->tuning->prefetch_distance, group * dtype_bytes(a->dtype));
    if (e->copies[rows] >= e->tuning->least_rows_sharing_a_prefetch)
        LINE(e, "__builtin_prefetch(at%d + i%d * %d + %" PRId64 ");", id, inner, e->copies[rows] - 1, ahead);
}

void emit_prefetches(emitter *e, int id, copy c) {
    const nest_instruction *x = &e->n->instructions[id];
    const nest_access *a = &e->n->accesses[x->immediate];
    if (!a->streams || x->operands[0] != NO_INSTRUCTION || trails_another(e, id)) return;
    if (!is_vector(e, id)) {
        if (x->loops && is_first_copy(c)) prefetch_scalar_rows(e, id, a);
        return;
    }
    nest_int stride = a->strides[e->vector_loop];
    int64_t bytes = dtype_bytes(a->dtype), distance = distance_ahead(e, a, x->loops);
    if (!distance || stride.value < 1 || stride.value * bytes > CACHE_LINE) return;
    for (int loop = 0; loop < e->n->loop_count; loop++) /* copies that lie between the lanes share their lines */
        if (c.of[loop] && loop != e->vector_loop && a->strides[loop].value < stride.value) return;
    int64_t span = e->unrolled.lanes * stride.value * bytes, start = c.of[e->vector_loop] * span;
    for (int64_t at = round_up(start, CACHE_LINE); at < start + span; at += CACHE_LINE)
        LINE(e, "__builtin_prefetch(%s);", spell_address(e, id, c, distance + (at - start) / bytes));
}

void start_later_prefetches(emitter *e) {
    for (int i = 0; i < e->n->prefetch_count; i++) LINE(e, "char *later%d = pointers[%d];", i, e->n->pointer_count + i);
}

/* They go only to the second cache, since the first is full of this block. */
void prefetch_for_later(emitter *e) {
    int64_t iterations = 1;
    for (int loop = 0; loop < e->n->loop_count; loop++) {
        int lanes = loop == e->vector_loop ? e->unrolled.lanes : 1,
            last = lanes > 1 && e->last_lanes ? e->last_lanes : lanes;
        iterations *= (e->copies[loop] - 1) * lanes + last;
    }
    for (int i = 0; i < e->n->prefetch_count; i++) {
        int64_t bytes = divide_up(iterations * e->n->prefetch_rates[i], PREFETCH_ITERATIONS);
        for (int64_t at = 0; at < bytes; at += CACHE_LINE)
            LINE(e, "__builtin_prefetch(later%d + %" PRId64 ", 0, 2);", i, at);
        LINE(e, "later%d += %" PRId64 ";", i, bytes);
    }
}
