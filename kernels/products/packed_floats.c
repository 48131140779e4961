/* float32 products by Lazuli's own kernels, from a packed copy of a weight. They serve where there is no oneDNN. */
#include "kernels/cpu/tiled/packed_floats.h"

#include "kernels/products/own_products.h"

/* One row reads B once however it lies, so packing it would gain nothing. */
static bool repays_packing(const product_spec *spec) {
    return spec->b_is_shared && spec->b_is_constant && (spec->rows_vary || spec->shape.m > 1) &&
           spec->total_n >= FLOAT_PANEL;
}

static product_offer offer(const product_spec *spec, const target *t) {
    bool can_run = !spec->is_convolution && spec->dtype == LZ_FLOAT32 && !varies_beyond_rows(spec);
    if (!can_run || !spec->shape.n || !spec->shape.k || !(spec->b_is_packed || repays_packing(spec))) return DECLINED;
    return (product_offer){"one factor repays a packed copy, so it goes to Lazuli's tiled kernels with that",
                           spec->b_is_packed ? 0 : t->tuning->library_call_cost + multiply_adds(spec), .packs_b = true,
                           .panel_granule = FLOAT_PANEL};
}

static bool prepare(product_kernel *k, failure *f) {
    (void)f;
    enum { DEPTH, COLUMNS };
    const gemm_shape *s = &k->spec.shape;
    int64_t columns = k->spec.total_n, panels = divide_up(columns, FLOAT_PANEL);
    bool is_dense = (s->k - 1) * s->b_row + (columns - 1) * s->b_column + 1 == s->k * columns;
    k->packed_bytes = sizeof(float) * (size_t)(panels * s->k * FLOAT_PANEL);
    k->packed_key = weight_key(&k->spec);
    k->packed_layout = (packed_layout){.plain_bytes = is_dense ? sizeof(float) * (size_t)(s->k * columns) : 0,
                                       .element_bytes = sizeof(float),
                                       .loop_count = 3,
                                       .sizes = {[DEPTH] = s->k, [COLUMNS] = columns},
                                       .plain_strides = {[DEPTH] = s->b_row, [COLUMNS] = s->b_column},
                                       .loops = {{COLUMNS, panels, FLOAT_PANEL, s->k * FLOAT_PANEL},
                                                 {DEPTH, s->k, 1, FLOAT_PANEL},
                                                 {COLUMNS, FLOAT_PANEL, 1, 1}}};
    return true;
}

/* A block of columns packs the panels that start within it. */
static bool pack(const product_kernel *k, void *worker, const void *b, void *packed, int64_t block, void *scratch) {
    (void)worker, (void)scratch;
    const gemm_shape *s = &k->spec.shape;
    int64_t end = smaller((block + 1) * s->n, k->spec.total_n);
    for (int64_t first = round_up(block * s->n, FLOAT_PANEL); first < end; first += FLOAT_PANEL) {
        int64_t columns = smaller(FLOAT_PANEL, k->spec.total_n - first);
        const float *from = (const float *)b + first * s->b_column;
        float *to = (float *)packed + first * s->k;
        for (int64_t d = 0; d < s->k; d++, from += s->b_row, to += FLOAT_PANEL)
            for (int64_t j = 0; j < FLOAT_PANEL; j++) to[j] = j < columns ? from[j * s->b_column] : 0;
    }
    return true;
}

static bool run(const product_kernel *k, void *worker, const product_operands *o) {
    (void)worker;
    machine_packed_float_kernels()->multiply(
        &(packed_float_product){o->shape, o->panel * k->spec.shape.n, o->a, o->b, o->c});
    return true;
}

const product_implementation packed_floats_implementation = {
    .name = TILED_NAME,
    .colour = TILED_COLOUR,
    .offer = offer,
    .prepare = prepare,
    .pack = pack,
    .run = run,
    .count_call = count_tiled_call,
};
