/* Products as generated loops. They take every dtype, cost nothing to call, and fuse with their neighbours. They reach
 * a library's speed only where the second factor need not be packed or blocked. */
#include "kernels/products/loops.h"

static bool is_bound_by_memory(const gemm_shape *s, const tuning *tuned) {
    return s->n <= 1 || (double)s->k <= tuned->longest_fused_sum;
}

/* One matrix of this many elements serves the whole product, and stays in the first cache. */
static bool stays_in_first_cache(const product_spec *spec, const target *t, double elements) {
    return t->uses_blocks && kind_of(spec->dtype) == KIND_FLOAT && spec->batch == 1 && !spec->depth_varies &&
           elements * dtype_bytes(widened(spec->dtype)) <= share_of_l1(t, t->tuning->cached_by_loops_share);
}

static double b_elements(const product_spec *spec) {
    return (double)spec->shape.n * (double)spec->shape.k;
}

bool loops_keep_b_cached(const product_spec *spec, const target *t) {
    return !spec->columns_vary && stays_in_first_cache(spec, t, b_elements(spec));
}

/* Loops stream a matrix past a vector as well as a library does, unless it is large and they would cross its rows. */
static bool streams_past_a_vector(const product_spec *spec, const target *t) {
    return spec->shape.b_row == 1 || spec->batch > 1 || is_half(spec->dtype) ||
           b_elements(spec) * dtype_bytes(spec->dtype) <= t->tuning->largest_crossed_matrix_bytes;
}

/* Each second factor is then read once, where it lies. */
static bool has_few_rows_in_a_batch(const product_spec *spec, const target *t) {
    return spec->batch > 1 && (double)spec->shape.m <= t->tuning->most_streamed_rows &&
           kind_of(spec->dtype) == KIND_FLOAT && b_elements(spec) * dtype_bytes(spec->dtype) <= (double)t->l2_bytes;
}

/* Each row of the result is a weighted sum of B's few long rows, which loops walk side by side. */
static bool mixes_few_rows(const product_spec *spec, const target *t) {
    const gemm_shape *s = &spec->shape;
    return !spec->rows_vary && stays_in_first_cache(spec, t, (double)s->m * (double)s->k) &&
           (double)s->k <= t->tuning->most_mixed_rows && s->b_column == 1;
}

/* Loops neither prefetch nor read several streams, and those are what a large factor in few bits is waiting for. */
static bool is_large_and_narrow(const product_spec *spec, const target *t) {
    return spec->widens &&
           (spec->columns_vary || spec->depth_varies || b_elements(spec) >= t->tuning->least_streamed_factor);
}

static bool runs_at_full_speed(const product_spec *spec, const target *t) {
    if (is_bound_by_memory(&spec->shape, t->tuning) || loops_keep_b_cached(spec, t)) return true;
    if (is_large_and_narrow(spec, t)) return false;
    if (spec->shape.m <= 1) return streams_past_a_vector(spec, t);
    return has_few_rows_in_a_batch(spec, t) || mixes_few_rows(spec, t);
}

/* A library's vectors hold channels, and need a change of layout. Those of loops lie along a row of the image as it
 * is, which is better where a group has too few channels to fill a vector or to repay that change. */
static bool slides_well(const convolution_spec *s, const target *t) {
    bool has_few_outputs = s->outputs <= t->tuning->thin_convolution_outputs;
    bool has_few_inputs = s->inputs <= t->tuning->thin_convolution_inputs;
    bool is_thin =
        s->groups > 1 ? s->inputs == 1 && has_few_outputs : has_few_outputs || (has_few_inputs && s->stride[1] == 1);
    int lanes = t->vector_bytes / (int)sizeof(float);
    bool row_fills_most_lanes = s->stride[1] <= t->tuning->longest_sliding_stride &&
                                (double)s->result[1] >= t->tuning->least_sliding_fill * lanes;
    return t->uses_blocks && is_thin && row_fills_most_lanes;
}

product_offer loops_offer(const product_spec *spec, const target *t) {
    static const char small[] = "it is too small or thin to repay a library call, so it is inlined";
    static const char integer[] = "no library multiplies integers exactly, so it is inlined";
    double cost = multiply_adds(spec);
    if (spec->is_convolution)
        return spec->dtype == LZ_FLOAT32 && slides_well(&spec->convolution, t) ? (product_offer){small, cost}
                                                                               : DECLINED;
    if (!runs_at_full_speed(spec, t)) cost = t->tuning->loops_slowdown * cost + unpacked_cost(spec, t);
    return (product_offer){kind_of(spec->dtype) == KIND_INTEGER ? integer : small, cost};
}

const product_implementation loops_implementation = {
    .name = "loops", .offer = loops_offer, .inlines = true, .widens = true};
