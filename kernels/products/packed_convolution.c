/* Whole float32 convolutions by Lazuli's own kernels, on all threads. */
#include <omp.h>

#include "kernels/cpu/tiled/packed_floats.h"
#include "kernels/products/own_products.h"
#include "support/float_state.h"

/* Transforming the weights takes long, and nearly triples them, so they must be kept and meet enough pixels. */
bool suits_winograd(const product_spec *spec, const tuning *tuned) {
    const convolution_spec *c = &spec->convolution;
    for (int axis = 0; axis < 2; axis++)
        if (c->window[axis] != 3 || c->stride[axis] != 1 || c->dilation[axis] != 1 || c->result[axis] < 2) return false;
    bool fills_vectors = c->groups == 1 && c->inputs % FLOAT_PANEL == 0 && c->outputs % FLOAT_PANEL == 0;
    bool has_the_channels =
        smaller(c->inputs, c->outputs) >= tuned->least_winograd_channels && c->inputs <= tuned->most_winograd_inputs;
    double pixels = (double)c->batch * (double)c->result[0] * (double)c->result[1];
    return fills_vectors && has_the_channels && pixels >= tuned->least_winograd_pixels && spec->b_is_constant &&
           c->result_is_interleaved && !spec->weights_are_bfloat16;
}

static bool by_winograd(const product_kernel *k) {
    return suits_winograd(&k->spec, k->tuning);
}

static product_offer offer(const product_spec *spec, const target *t) {
    const convolution_spec *c = &spec->convolution;
    if (!spec->is_convolution || spec->dtype != LZ_FLOAT32) return DECLINED;
    if (!c->groups || !c->inputs || !c->outputs || !c->window[0] || !c->window[1]) return DECLINED;
    double call_cost = t->tuning->onednn_call_cost;
    if (suits_winograd(spec, t->tuning))
        return (product_offer){
            "it slides a window of 3 x 3, so it goes to Lazuli's tiled kernels, by Winograd's method",
            call_cost + t->tuning->winograd_share * multiply_adds(spec)};
    return (product_offer){"it slides a window, so it goes to Lazuli's tiled kernels",
                           call_cost + t->tuning->tiled_slowdown * multiply_adds(spec)};
}

static bool prepare(product_kernel *k, failure *f) {
    (void)f;
    enum { GROUPS, COLUMNS, INPUTS, TAPS };
    const convolution_spec *c = &k->spec.convolution;
    convolution_parts factors = cut_convolution(c, false, 1);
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
    if (by_winograd(k)) {
        k->packed_bytes +=
            sizeof(float) * (size_t)(WINOGRAD_POINTS * c->inputs * round_up(c->outputs, WIDEST_FLOAT_STRIP));
        k->packed_key = hash_word(k->packed_key, WINOGRAD_POINTS);
    }
    k->scratch_bytes = (size_t)(omp_get_max_threads() * convolution_scratch_bytes(c, by_winograd(k)));
    return true;
}

typedef float panel_row __attribute__((vector_size(sizeof(float) * FLOAT_PANEL), aligned(sizeof(float))));

/* Three weights that are `apart` become four. */
static void transform_taps(panel_row *g, int apart) {
    panel_row ends = g[0] + g[2 * apart], middle = g[apart];
    g[3 * apart] = g[2 * apart];
    g[apart] = (ends + middle) * 0.5f, g[2 * apart] = (ends - middle) * 0.5f;
}

static void pack_panel_for_winograd(const convolution_spec *c, const float *weights, float *packed, int64_t panel) {
    enum { TAPS = 9 };
    const float *filters = weights + panel * FLOAT_PANEL * c->inputs * TAPS;
    panel_row *plain = (panel_row *)packed + panel * TAPS * c->inputs;
    panel_row *transformed = (panel_row *)(packed + winograd_offset(c));
    for (int64_t input = 0; input < c->inputs; input++) {
        panel_row g[WINOGRAD_POINTS];
        for (int tap = 0; tap < TAPS; tap++)
            for (int lane = 0; lane < FLOAT_PANEL; lane++)
                g[tap / 3 * 4 + tap % 3][lane] = filters[(lane * c->inputs + input) * TAPS + tap];
        for (int tap = 0; tap < TAPS; tap++) plain[tap * c->inputs + input] = g[tap / 3 * 4 + tap % 3];
        for (int x = 0; x < 3; x++) transform_taps(g + x, 4);
        for (int y = 0; y < 4; y++) transform_taps(g + 4 * y, 1);
        for (int point = 0; point < WINOGRAD_POINTS; point++)
            transformed[winograd_column(panel * FLOAT_PANEL, point) / FLOAT_PANEL * c->inputs + input] = g[point];
    }
}

static bool pack(const product_kernel *k, void *worker, const void *weights, void *packed, int64_t panel,
                 void *scratch) {
    (void)worker, (void)panel, (void)scratch;
    const convolution_spec *c = &k->spec.convolution;
    if (!by_winograd(k) || c->outputs % WIDEST_FLOAT_STRIP) memset(packed, 0, k->packed_bytes);
    if (!by_winograd(k)) {
        packed_layout_pack(&k->packed_layout, packed, weights);
        return true;
    }
#pragma omp parallel
    {
        USE_DEFAULT_FLOAT_STATE;
#pragma omp for
        for (int64_t i = 0; i < c->outputs / FLOAT_PANEL; i++) pack_panel_for_winograd(c, weights, packed, i);
    }
    return true;
}

static bool run(const product_kernel *k, void *worker, const product_operands *o) {
    (void)worker;
    const convolution_spec c = convolution_of_call(&k->spec, o->images);
    int64_t scratch_bytes = convolution_scratch_bytes(&c, by_winograd(k));
    double pixels = (double)c.batch * (double)c.result[0] * (double)c.result[1];
    int most_threads = (int)smaller(omp_get_max_threads(), (int64_t)k->scratch_bytes / scratch_bytes);
    int threads = worthwhile_threads(k->tuning, pixels * (double)k->packed_bytes / sizeof(float), most_threads);
    const convolution_parts parts = cut_convolution(&c, by_winograd(k), threads);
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
