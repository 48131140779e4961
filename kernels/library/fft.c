/* The routine of OP_FFT. */
#include <math.h>

#include "kernels/cpu/across/across.h"
#include "kernels/library/routine.h"

enum { FFT_LENGTH, FFT_KIND, FFT_DTYPE, FFT_SIZES, FFT_FROM_STRIDE = FFT_SIZES, FFT_TO_STRIDE };

enum { WIDEST_VECTOR_BYTES = 64 };

static void describe(symbols *s, const tuning *t, const node *n, routine_form *form) {
    int64_t length = larger(extent_hint(s, fft_length(n)), 2);
    *form = (routine_form){.name = "fft",
                           .result_count = 1,
                           .axis = fft_axis(n),
                           .size_count = FFT_SIZES,
                           .sizes = {fft_length(n), extent_of(fft_kind_of(n)), extent_of(n->dtype)},
                           .work = t->fft_level_work * log2((double)length),
                           .least_calls = length > t->longest_fft_across_lanes ? 0 : t->least_fft_rows,
                           .is_thread_safe = true};
}

static size_t scratch_bytes(const int64_t *sizes) {
    fft_problem p = {(fft_kind)sizes[FFT_KIND], sizes[FFT_LENGTH]};
    return machine_across_kernels((lz_dtype)sizes[FFT_DTYPE])->plan_fft(&p, NULL) + WIDEST_VECTOR_BYTES;
}

/* Rows wait here until there are enough to fill the lanes. */
typedef struct waiting_rows {
    const across_kernels *kernels;
    const fft_plan *plan;
    int count;
    char *from[MOST_ACROSS], *to[MOST_ACROSS];
} waiting_rows;

static void flush(waiting_rows *w) {
    w->kernels->run_fft(w->plan, w->from, w->to, w->count);
    w->count = 0;
}

static int add_row(void *user, char *const *pointers) {
    waiting_rows *w = user;
    w->from[w->count] = pointers[0];
    w->to[w->count] = pointers[1];
    if (++w->count == MOST_ACROSS) flush(w);
    return 0;
}

static int run(const routine_batch *batch) {
    const int64_t *given = batch->parameters;
    fft_problem p = {(fft_kind)given[FFT_KIND], given[FFT_LENGTH], given[FFT_FROM_STRIDE], given[FFT_TO_STRIDE]};
    void *plan = (char *)batch->scratch + -(uintptr_t)batch->scratch % WIDEST_VECTOR_BYTES;
    waiting_rows w = {machine_across_kernels((lz_dtype)given[FFT_DTYPE]), plan};
    w.kernels->plan_fft(&p, plan);
    routine_repeat(batch, batch->loop_count, add_row, &w);
    flush(&w);
    return 0;
}

const routine fft_routine = {describe, scratch_bytes, run};
