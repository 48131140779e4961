#include "kernels/library/routine.h"

#include "kernels/foreign/call.h"
#include "kernels/library/sort.h"

int routine_repeat(const routine_batch *batch, int loop_count, int (*once)(void *user, char *const *pointers),
                   void *user) {
    if (!loop_count) return once(user, batch->pointers);
    char *moved[MOST_PLACES];
    routine_batch inner = *batch;
    inner.pointers = moved;
    inner.loops += 1 + batch->pointer_count;
    int status = 0;
    for (int64_t i = 0; i < batch->loops[0] && !status; i++) {
        for (int k = 0; k < batch->pointer_count; k++) /* as integers, since an empty buffer may be NULL */
            moved[k] = (char *)((uintptr_t)batch->pointers[k] + (uintptr_t)(i * batch->loops[1 + k]));
        status = loop_count == 1 ? once(user, moved) : routine_repeat(&inner, loop_count - 1, once, user);
    }
    return status;
}

/* ---- Sorting ---- */

static void describe_sort(symbols *s, const tuning *t, const node *n, routine_form *form) {
    (void)s;
    int axis = (int)attributes_of(n)[0];
    *form = (routine_form){.name = "sort",
                           .result_count = 1,
                           .axis = axis,
                           .size_count = SORT_COUNT + 1,
                           .sizes = {shape_of(n->operands[0])[axis], shape_of(n)[axis]},
                           .work = t->sort_slowdown * op_table[OP_ARGSORT].cost,
                           .is_thread_safe = true};
}

static size_t scratch_for_sort(const int64_t *sizes) {
    return sort_scratch_bytes(sizes[SORT_LENGTH]);
}

typedef struct sorting {
    sort_row row;
    void *scratch;
} sorting;

static int sort_one_row(void *user, char *const *pointers) {
    const sorting *s = user;
    sort_run(&s->row, pointers[0], (int64_t *)pointers[1], s->scratch);
    return 0;
}

static int sort_rows(const routine_batch *batch) {
    const int64_t *p = batch->parameters;
    sorting s = {{batch->node->operands[0]->dtype, attributes_of(batch->node)[1], p[SORT_LENGTH], p[SORT_COUNT],
                  p[SORT_VALUE_STRIDE], p[SORT_INDEX_STRIDE]},
                 batch->scratch};
    return routine_repeat(batch, batch->loop_count, sort_one_row, &s);
}

static const routine sort_routine = {describe_sort, scratch_for_sort, sort_rows};

const routine *routine_of(const node *n) {
    switch (n->op) {
    case OP_ARGSORT: return &sort_routine;
    case OP_FFT: return &fft_routine;
    case OP_LINALG: return &linalg_routine;
    default: return is_foreign(n->op) ? &foreign_routine : NULL;
    }
}
