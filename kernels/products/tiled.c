/* Products by Lazuli's own register-tiled kernels, which widen or unpack B a strip at a time. They need no set-up and
 * keep no copy of B, so one layout serves every number of rows. */
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/products/own_products.h"

static product_offer offer(const product_spec *spec, const target *t) {
    static const char quantized[] = "its weight is packed, so it goes to Lazuli's tiled kernels";
    static const char narrow[] =
        "a factor is narrow, so it goes to Lazuli's tiled kernels, which widen a strip at a time";
    double cost = t->tuning->library_call_cost + t->tuning->tiled_slowdown * multiply_adds(spec);
    if (spec->is_quantized) return (product_offer){quantized, cost, .blocks_itself = true};
    if (spec->widens) return (product_offer){narrow, cost + unpacked_cost(spec, t), .blocks_itself = true};
    if (spec->is_convolution || spec->dtype != LZ_FLOAT32) return DECLINED;
    if (spec->b_is_lent && spec->total_m <= t->tuning->most_rows_for_lent_weight)
        return (product_offer){"few rows meet a weight that is lent, so Lazuli's tiled kernels read it where it lies",
                               multiply_adds(spec)};
    /* At BLAS's price, which wins the tie where there is one. */
    cost = t->tuning->library_call_cost + t->tuning->blas_slowdown * multiply_adds(spec) + unpacked_cost(spec, t);
    return (product_offer){"no library takes it, so it goes to Lazuli's tiled kernels", cost};
}

static bool prepare(product_kernel *k, failure *f) {
    (void)f;
    k->scratch_bytes = TILED_SCRATCH_BYTES;
    return true;
}

static bool run(const product_kernel *k, void *worker, const product_operands *o) {
    (void)worker;
    const tiled_kernels *kernels = machine_tiled_kernels();
    const gemm_shape *s = &o->shape;
    if (k->spec.is_quantized) {
        kernels->multiply_quantized(&(tiled_quantized_product){s->m, s->n, o->first_column, s->a_row, s->c_row,
                                                               k->spec.packed, o->a, o->b, o->scales, o->offsets, o->c,
                                                               o->scratch});
        return true;
    }
    tiled_product p = {*s, stored_dtype(&k->spec, 0), stored_dtype(&k->spec, 1), o->a, o->b, o->c, o->scratch};
    (k->spec.dtype == LZ_FLOAT32 ? kernels->multiply_floats : kernels->multiply_bytes)(&p);
    return true;
}

const product_implementation tiled_implementation = {
    .name = TILED_NAME,
    .colour = TILED_COLOUR,
    .offer = offer,
    .widens = true,
    .takes_quantized = true,
    .prepare = prepare,
    .run = run,
    .count_call = count_tiled_call,
};
