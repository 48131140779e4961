/* The routine of OP_LINALG. Small real matrices go across the vector lanes, and the others to LAPACK one by one. */
#include <math.h>

#include "kernels/library/lapack.h"
#include "kernels/library/routine.h"

enum { LINALG_METHOD, LINALG_DTYPE, LINALG_M, LINALG_N, LINALG_R, LINALG_SIZES };

static matrix_problem problem_of(const int64_t *sizes) {
    return (matrix_problem){(linalg_method)sizes[LINALG_METHOD], (lz_dtype)sizes[LINALG_DTYPE], (int)sizes[LINALG_M],
                            (int)sizes[LINALG_N], (int)sizes[LINALG_R]};
}

static bool is_small_problem(const matrix_problem *p) {
    return has_small_kernel(p->method, p->dtype) && larger(p->m, larger(p->n, p->r)) <= LARGEST_SMALL_MATRIX;
}

static bool needs_lapack(const matrix_problem *p) {
    return p->method != METHOD_ROW_ORDER && !is_small_problem(p);
}

static double work_of(const tuning *t, const matrix_problem *p) {
    double m = p->m, n = p->n, multiply_adds = m * n * (p->r + (p->method == METHOD_SOLVE || !p->r ? fmin(m, n) : 0));
    double moves = t->matrix_element_work * m * (n + p->r);
    if (!needs_lapack(p)) return moves + multiply_adds;
    return t->lapack_call_work + moves + multiply_adds * (p->method >= METHOD_EIGH ? t->spectral_slowdown : 1);
}

static void describe(symbols *s, const tuning *t, const node *n, routine_form *form) {
    const method_info *info = &method_table[method_of(n)];
    const node *a = n->operands[0];
    *form = (routine_form){.name = info->word,
                           .result_count = info->result_count,
                           .axis = NO_AXIS,
                           .size_count = LINALG_SIZES,
                           .sizes = {extent_of(method_of(n)), extent_of(a->dtype), row_count(a), column_count(a),
                                     n->arity > 1 ? column_count(n->operands[1]) : extent_of(0)},
                           .is_thread_safe = true};
    for (int k = 0; k < info->arity; k++) form->core_ranks[k] = 2;
    for (int k = 0; k < info->result_count; k++) form->core_ranks[info->arity + k] = place_rank(info->results[k]);
    int64_t sizes[LINALG_SIZES];
    for (int i = 0; i < LINALG_SIZES; i++) sizes[i] = extent_hint(s, form->sizes[i]);
    matrix_problem p = problem_of(sizes);
    form->work = work_of(t, &p);
    form->least_calls = is_small_problem(&p) ? t->least_small_matrices : 0;
    form->may_take_long = needs_lapack(&p);

    /* Without LAPACK, a plan holds only for sizes that stay small. */
    failure absence = {0};
    if (p.method == METHOD_ROW_ORDER || lapack_open(&absence)) return;
    bool stays_small = has_small_kernel(p.method, p.dtype);
    for (int i = LINALG_M; i < LINALG_SIZES; i++)
        stays_small &= extent_at_most(s, form->sizes[i], LARGEST_SMALL_MATRIX);
    if (!stays_small) fail(s->failure, absence.status, "%s: %.400s", info->word, absence.message);
}

static size_t scratch_bytes(const int64_t *sizes) {
    matrix_problem p = problem_of(sizes);
    return needs_lapack(&p) ? lapack_scratch_bytes(&p) : 0;
}

typedef struct solving {
    matrix_problem problem;
    const routine_batch *batch;
    int waiting; /* small problems wait until there are enough to fill the lanes */
    matrix_places places[MOST_ACROSS];
} solving;

static void flush(solving *s) {
    machine_across_kernels(s->problem.dtype)->solve_small(&s->problem, s->places, s->waiting);
    s->waiting = 0;
}

static int add_small_problem(void *user, char *const *pointers) {
    solving *s = user;
    for (int k = 0; k < s->batch->pointer_count; k++) s->places[s->waiting][k] = pointers[k];
    if (++s->waiting == MOST_ACROSS) flush(s);
    return 0;
}

static int call_lapack(void *user, char *const *pointers) {
    const solving *s = user;
    lapack_run(&s->problem, pointers, s->batch->scratch);
    return 0;
}

/* A pivot that is out of range swaps nothing. */
static int order_rows(void *user, char *const *pointers) {
    int rows = ((const solving *)user)->problem.m;
    const int32_t *pivots = (const int32_t *)pointers[0];
    int64_t *order = (int64_t *)pointers[1];
    for (int i = 0; i < rows; i++) order[i] = i;
    for (int i = 0; i < rows; i++) {
        int other = pivots[i] >= 1 && pivots[i] <= rows ? pivots[i] - 1 : i;
        int64_t own = order[i];
        order[i] = order[other];
        order[other] = own;
    }
    return 0;
}

static int run(const routine_batch *batch) {
    solving s = {problem_of(batch->parameters), batch};
    if (s.problem.method == METHOD_ROW_ORDER) return routine_repeat(batch, batch->loop_count, order_rows, &s);
    routine_repeat(batch, batch->loop_count, needs_lapack(&s.problem) ? call_lapack : add_small_problem, &s);
    if (s.waiting) flush(&s);
    return 0;
}

const routine linalg_routine = {describe, scratch_bytes, run};
