/* Whole float32 convolutions by Lazuli's own kernels, on all threads. They serve where there is no oneDNN. */
#include <omp.h>

#include "kernels/cpu/tiled/packed_floats.h"
#include "kernels/products/own_products.h"
#include "support/float_state.h"

static product_offer offer(const product_spec *spec, const target *t) {
    const convolution_spec *c = &spec->convolution;
    if (!spec->is_convolution || spec->dtype != LZ_FLOAT32) return DECLINED;
    if (!c->groups || !c->inputs || !c->outputs || !c->window[0] || !c->window[1]) return DECLINED;
    return (product_offer){"it slides a window, so it goes to Lazuli's tiled kernels",
                           t->tuning->library_call_cost + multiply_adds(spec)};
}

static bool prepare(product_kernel *k, failure *f) {
    (void)f;
    enum { GROUPS, COLUMNS, INPUTS, TAPS };
    const convolution_spec *c = &k->spec.convolution;
    convolution_parts factors = cut_convolution(c, 1);
    int64_t taps = c->window[0] * c->window[1], depth = taps * c->inputs;
    int64_t panels = divide_up(factors.columns, FLOAT_PANEL), group_floats = panels * depth * FLOAT_PANEL;
    int element_bytes = dtype_bytes(k->spec.weights_are_bfloat16 ? LZ_BFLOAT16 : LZ_FLOAT32);
    k->packed_layout = (packed_layout){.plain_bytes = (size_t)(c->groups * c->outputs * depth * element_bytes),
                                       .element_bytes = element_bytes,
                                       .loop_count = 5,
                                       .is_widened = k->spec.weights_are_bfloat16,
                                       .sizes = {factors.groups, factors.columns, c->inputs, taps},
                                       .plain_strides = {factors.columns * depth, depth, taps, 1},
                                       .loops = {{GROUPS, factors.groups, 1, group_floats},
                                                 {COLUMNS, panels, FLOAT_PANEL, depth * FLOAT_PANEL},
                                                 {TAPS, taps, 1, c->inputs * FLOAT_PANEL},
                                                 {INPUTS, c->inputs, 1, FLOAT_PANEL},
                                                 {COLUMNS, FLOAT_PANEL, 1, 1}}};
    k->packed_bytes = sizeof(float) * (size_t)(factors.groups * group_floats);
    k->packed_key = hash_bytes((uint64_t)element_bytes, k->packed_layout.sizes, sizeof k->packed_layout.sizes);
    k->scratch_bytes = (size_t)(omp_get_max_threads() * convolution_scratch_bytes(c));
    return true;
}

static bool pack(const product_kernel *k, void *worker, const void *weights, void *packed, int64_t panel,
                 void *scratch) {
    (void)worker, (void)panel, (void)scratch;
    packed_layout_pack(&k->packed_layout, memset(packed, 0, k->packed_bytes), weights);
    return true;
}

static bool run(const product_kernel *k, void *worker, const product_operands *o) {
    (void)worker;
    const convolution_spec c = convolution_of_call(&k->spec, o->images);
    int64_t scratch_bytes = convolution_scratch_bytes(&c);
    double pixels = (double)c.batch * (double)c.result[0] * (double)c.result[1];
    int most_threads = (int)smaller(omp_get_max_threads(), (int64_t)k->scratch_bytes / scratch_bytes);
    int threads = worthwhile_threads(k->tuning, pixels * (double)k->packed_bytes / sizeof(float), most_threads);
    const convolution_parts parts = cut_convolution(&c, threads);
#pragma omp parallel num_threads(most_threads) if (threads > 1)
    {
        USE_DEFAULT_FLOAT_STATE;
        float *scratch = (float *)((char *)o->scratch + omp_get_thread_num() * scratch_bytes);
#pragma omp for schedule(static)
        for (int64_t index = 0; index < parts.total; index++)
            machine_packed_float_kernels()->convolve(&(convolution_part){c, parts, index, o->a, o->b, o->c, scratch});
    }
    return !c.batch || mend_border(k, &c, o);
}

const product_implementation packed_convolution_implementation = {
    .name = TILED_NAME,
    .colour = TILED_COLOUR,
    .offer = offer,
    .prepare = prepare,
    .pack = pack,
    .run = run,
    .count_call = count_tiled_call,
};
