/* Products by BLAS, which needs no set-up and so takes any shape on any call. */
#include "kernels/library/blas.h"
#include "kernels/products/product.h"

static product_offer offer(const product_spec *spec, const target *t) {
    static const char by_shape[] = "its blocks are small or vary in shape, so it goes to BLAS";
    static const char by_dtype[] = "oneDNN lacks the dtype, so it goes to BLAS";
    if (spec->is_convolution || kind_of(spec->dtype) < KIND_FLOAT || spec->dtype == LZ_FLOAT16) return DECLINED;
    if (spec->dtype == LZ_BFLOAT16) return (product_offer){by_shape, LAST_RESORT}; /* widened a tile at a time */
    double cost =
        t->tuning->library_call_cost + t->tuning->blas_slowdown * multiply_adds(spec) + unpacked_cost(spec, t);
    /* Small float32 blocks have kernels that read the factors where they lie. Other dtypes are copied by each call. */
    bool is_float32 = spec->dtype == LZ_FLOAT32;
    return (product_offer){is_float32 ? by_shape : by_dtype, cost, .blocks_itself = !is_float32};
}

static bool prepare(product_kernel *k, failure *f) {
    const product_spec *spec = &k->spec;
    if (spec->rows_vary || varies_beyond_rows(spec) || blas_needs_scratch(spec->dtype, &spec->shape))
        k->scratch_bytes = BLAS_SCRATCH_BYTES;
    return blas_open(f);
}

static bool run(const product_kernel *k, void *worker, const product_operands *o) {
    (void)worker;
    blas_multiply(k->spec.dtype, &o->shape, o->a, o->b, o->c, o->scratch);
    return true;
}

static void count_call(counters *counts) {
    counts->blas_calls++;
}

const product_implementation blas_implementation = {
    .name = "BLAS", .colour = "#c9e8c0", .offer = offer, .prepare = prepare, .run = run, .count_call = count_call};
