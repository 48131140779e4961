/* Recognises a contraction that slides a window over its source: a convolution. */
#include "ir/contractions.h"
#include "ir/window_adjoints.h"
#include "lowering/products/rewrite.h"

/* A contraction whose axes are [batch..., groups..., outputs..., positions, input, window]. Only the batch and the
 * positions may vary. */
typedef struct sliding {
    const lowering *l;
    const contraction *c;
    axis_set own; /* the axes of the factor that has the windows */
    int spatial;  /* how many positions there are, and as many axes in the window */
    int input;
    const node *source;
    axis_map map;   /* from the contraction's axes to the source's */
    view_info view; /* the same as addresses */
} sliding;

static bool has_ragged_extent(const symbols *s, const node *n) {
    for (int i = 0; i < n->extent_count; i++)
        if (is_ragged(s, extent_in(n, i))) return true;
    return false;
}

static bool start_sliding(const lowering *l, const contraction *c, const node *windows, axis_set own, sliding *w) {
    int input = count_axes(c->result), spatial = c->rank - input - 1;
    bool has_the_axes = spatial >= 1 && spatial <= 2 && input >= spatial && c->result == first_axes(input);
    if (windows->op != OP_VIEW || !has_the_axes) return false;
    const node *source = windows->operands[0];
    if (source->rank < spatial || has_ragged_extent(l->symbols, windows) || has_ragged_extent(l->symbols, source))
        return false;
    for (int i = 0; i < c->rank; i++)
        if (!is_constant(c->sizes[i]) && !has_axis(c->result & own & ~(c->a & c->b), i)) return false;
    *w = (sliding){l, c, own, spatial, input, source, .view = factor_addresses(l, windows, c, own)};
    axis_map spread, own_map;
    map_broadcast(&spread, c->rank, c->sizes, own);
    node_map(windows, &own_map);
    map_compose(l->symbols, &spread, &own_map, &w->map);
    return true;
}

static bool is_at_most_one(extent size) {
    return is_constant_in(size, 0, 1);
}

static bool walks_forwards_along(const sliding *w, int axis, int source_axis) {
    return (is_at_most_one(w->c->sizes[axis]) || w->map.sources[axis] == source_axis) &&
           is_constant_in(w->map.steps[axis], 0, INT64_MAX);
}

/* `d` is 0 for the height and 1 for the width. */
static bool match_spatial_axis(const sliding *w, int d, convolution_spec *spec, extent *images) {
    int position = w->input - 2 + d, tap = w->c->rank - 2 + d, source_axis = w->source->rank - 2 + d;
    bool is_own_position = has_axis(w->own, position) && !has_axis(w->c->a & w->c->b, position);
    if (!is_own_position || !extent_is(w->map.starts[source_axis], 0) ||
        !walks_forwards_along(w, position, source_axis) || !walks_forwards_along(w, tap, source_axis))
        return false;
    extent source = images[IMAGES_SOURCE + d] = shape_of(w->source)[source_axis];
    images[IMAGES_RESULT + d] = w->c->sizes[position];
    spec->window[d] = constant_of(w->c->sizes[tap]);
    spec->stride[d] = !is_at_most_one(w->c->sizes[position]) ? constant_of(w->map.steps[position])
                      : is_constant(source)                  ? constant_of(source)
                                                             : 1;
    spec->dilation[d] = larger(constant_of(w->map.steps[tap]), 1);
    return true;
}

/* Going outwards, the axes before the positions are outputs, groups and the batch, and the source is dense in them. */
static bool match_leading_axes(const sliding *w, convolution_spec *spec, extent *images) {
    enum { OUTPUTS, GROUPS, BATCH };
    symbols *s = w->l->symbols;
    extent counts[] = {extent_of(1), extent_of(1), extent_of(1)};
    extent dense_stride = extent_mul(s, images[IMAGES_SOURCE], images[IMAGES_SOURCE + 1]);
    if (spec->inputs > 1 && !extent_is(w->view.strides[w->input], dense_stride)) return false;
    dense_stride = extent_mul(s, dense_stride, spec->inputs);
    for (int i = w->input - w->spatial - 1, latest = OUTPUTS; i >= 0; i--) {
        if (extent_is(w->c->sizes[i], 1)) continue;
        int kind = !has_axis(w->own, i) ? OUTPUTS : has_axis(w->c->a & w->c->b, i) ? GROUPS : BATCH;
        if (kind < latest || (kind != OUTPUTS && !extent_is(w->view.strides[i], dense_stride))) return false;
        counts[kind] = extent_mul(s, counts[kind], w->c->sizes[i]);
        if (kind != OUTPUTS) dense_stride = extent_mul(s, dense_stride, w->c->sizes[i]);
        latest = kind;
    }
    spec->outputs = constant_of(counts[OUTPUTS]);
    spec->groups = constant_of(counts[GROUPS]);
    images[IMAGES_BATCH] = counts[BATCH];
    return extent_is(w->view.offset, 0);
}

/* The record's sizes are typical ones where they vary. */
static void describe_images(const lowering *l, product_record *record) {
    convolution_spec *c = &record->spec.convolution;
    int64_t *sizes[IMAGES_PARAMETERS] = {&c->batch, &c->source[0], &c->source[1], &c->result[0], &c->result[1]};
    for (int i = 0; i < IMAGES_PARAMETERS; i++) {
        extent size = record->images[i];
        *sizes[i] = is_constant(size) ? constant_of(size) : typical(l, size);
        record->spec.rows_vary |= !is_constant(size);
    }
}

/* If `n` is a zero border around another node's last `spatial` axes, notes the border and returns that node. */
static const node *without_padding(const node *n, int spatial, convolution_spec *spec, extent *images) {
    if (n->op != OP_UPDATE || n->operands[0]->op != OP_CONSTANT || attributes_of(n->operands[0])[0]) return n;
    axis_map map;
    node_map(n, &map);
    if (map.rank != n->rank) return n;
    for (int i = 0; i < map.rank; i++) {
        if (!extent_is(map.sizes[i], 1) && (map.sources[i] != i || !extent_is(map.steps[i], 1))) return n;
        if (!is_constant(map.starts[i])) return n;
        if (i < map.rank - spatial && !extent_is(map.sizes[i], shape_of(n)[i])) return n;
    }
    for (int d = 2 - spatial; d < 2; d++) {
        spec->padding[d] = constant_of(map.starts[map.rank - 2 + d]);
        images[IMAGES_SOURCE + d] = map.sizes[map.rank - 2 + d];
    }
    return n->operands[1];
}

/* The gradient of a convolution's source reads the weights backwards. Its padding stands for terms that are absent. */
static bool is_mirrored(const node *weights) {
    axis_map map = {0};
    if (weights->op == OP_VIEW) node_map(weights, &map);
    for (int i = 0; i < map.rank; i++)
        if (is_constant_in(map.steps[i], SMALLEST_CONSTANT, -1)) return true;
    return false;
}

/* The gradient of the weights is the same contraction, with the weights and the result exchanged. */
static bool match_windows(const lowering *l, const factors *f, bool gives_weights, product_record *record) {
    sliding w;
    contraction forward = f->c;
    if (gives_weights) forward.b = f->c.result, forward.result = f->c.b;
    if (!start_sliding(l, &forward, f->x, f->c.a, &w)) return false;
    convolution_spec spec = {
        .inputs = constant_of(f->c.sizes[w.input]), .window = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
    extent *images = record->images;
    for (int i = 0; i < IMAGES_PARAMETERS; i++) images[i] = extent_of(1);
    for (int d = 2 - w.spatial; d < 2; d++)
        if (!match_spatial_axis(&w, d, &spec, images)) return false;
    bool is_plain_product = spec.window[0] * spec.window[1] == 1;
    if (is_plain_product || !match_leading_axes(&w, &spec, images)) return false;
    record->factors[0].node = without_padding(w.source, w.spatial, &spec, images);
    record->factors[1].node = f->y;
    record->spec = describe_product(l, f);
    record->spec.is_convolution = true;
    record->spec.convolution = spec;
    record->spec.gives_weights = gives_weights;
    record->spec.skips_padding = !gives_weights && record->factors[0].node != w.source && is_mirrored(f->y);
    describe_images(l, record);
    return true;
}

/* ---- 16-bit factors ---- */

/* The windows over a float32 copy of the source, which is still inside its border. */
static node *widened_windows(builder *b, const node *windows, product_factor *source) {
    const node *padded = windows->operands[0];
    bool has_border = padded != source->node;
    node *wide = ir_cast(b, (node *)source->node, LZ_FLOAT32);
    source->node = wide;
    axis_map map;
    if (has_border) {
        node_map(padded, &map);
        wide = ir_update(b, ir_constant(b, LZ_FLOAT32, padded->rank, shape_of(padded), (number){0}), &map, wide);
    }
    node_map(windows, &map);
    return ir_view(b, wide, &map);
}

static bool is_taken(const lowering *l, product_record *p, lz_dtype dtype, bool weights_are_bfloat16) {
    p->spec.dtype = dtype;
    p->spec.weights_are_bfloat16 = weights_are_bfloat16;
    p->offer = choose_product(&p->spec, l->target, AS_CALL);
    return p->offer.implementation;
}

/* A call takes the factors as they are, or else with the source widened, or else with both. */
static node *as_convolution_call(product_rewrite *r, factors f, product_record *p) {
    builder *b = r->builder;
    lz_dtype dtype = f.x->dtype;
    if (!is_taken(r->l, p, dtype, dtype == LZ_BFLOAT16)) {
        if (!is_half(dtype)) return NULL;
        bool keeps_weights = dtype == LZ_BFLOAT16 && is_taken(r->l, p, LZ_FLOAT32, true);
        if (!keeps_weights && !is_taken(r->l, p, LZ_FLOAT32, false)) return NULL;
        f.x = widened_windows(b, f.x, &p->factors[0]);
        f.y = ir_cast(b, f.y, LZ_FLOAT32);
        if (!keeps_weights) p->factors[1].node = f.y;
    }
    return ir_contract(b, f.x, f.c.a, f.y, f.c.b, f.c.result);
}

/* ---- Choosing ---- */

/* The windows of a mask that is set inside the border. Only the axes that have a border are stored. */
static node *windows_inside(builder *b, const node *windows) {
    const node *padded = windows->operands[0];
    axis_map place, slide;
    node_map(padded, &place);
    node_map(windows, &slide);
    axis_set bordered = 0;
    for (int i = 0; i < place.rank; i++) bordered |= (axis_set)!extent_is(place.sizes[i], shape_of(padded)[i]) << i;
    extent shape[LZ_MAX_RANK];
    for (int i = 0; i < place.rank; i++)
        shape[i] = has_axis(bordered, i) ? shape_of(padded)[i] : (place.sizes[i] = extent_of(1));
    node *mask = ir_update(b, ir_constant(b, LZ_FLOAT32, place.rank, shape, (number){0}), &place,
                           ir_constant(b, LZ_FLOAT32, place.rank, place.sizes, (number){.real = 1}));
    mask = ir_view(b, ir_broadcast(b, mask, padded->rank, shape_of(padded), first_axes(padded->rank)), &slide);
    return ir_binary(b, OP_NE, mask, ir_constant_like(b, mask, 0));
}

static node *as_convolution_loops(product_rewrite *r, const factors *given, const factors *f,
                                  const product_spec *spec) {
    if (!spec->skips_padding) return as_sum_of_products(r, given);
    builder *b = r->builder;
    const contraction *c = &f->c;
    node *x = ir_broadcast(b, ir_cast(b, f->x, spec->dtype), c->rank, c->sizes, c->a);
    node *y = ir_broadcast(b, ir_cast(b, f->y, spec->dtype), c->rank, c->sizes, c->b);
    y = ir_where(b, ir_broadcast(b, windows_inside(b, f->x), c->rank, c->sizes, c->a), y, ir_constant_like(b, y, 0));
    return reduce_for_target(r->l, b, OP_SUM, ir_binary(b, OP_MUL, x, y), classify_axes(c).depth);
}

static bool match_either_factor(const lowering *l, const factors *given, bool gives_weights, factors *f,
                                product_record *p) {
    *f = *given;
    if (match_windows(l, f, gives_weights, p)) return true;
    *f = swapped_factors(given);
    return match_windows(l, f, gives_weights, p);
}

/* Loops take only the convolutions that they run better than any call. */
static node *as_forward_convolution(product_rewrite *r, const factors *given, product_record *p) {
    factors f;
    if (!match_either_factor(r->l, given, false, &f, p)) return NULL;
    p->spec.dtype = widened(f.x->dtype);
    p->offer = choose_product(&p->spec, r->l->target, AS_LOOPS);
    return p->offer.implementation ? as_convolution_loops(r, given, &f, &p->spec) : as_convolution_call(r, f, p);
}

/* With one output for each group, loops read the windows where they lie. */
static node *as_weight_gradient(product_rewrite *r, const factors *given, product_record *p) {
    factors f;
    if (widened(given->x->dtype) != LZ_FLOAT32 || !match_either_factor(r->l, given, true, &f, p) ||
        p->spec.convolution.outputs == 1 ||
        typical_elements(r->l->symbols, f.x) < r->l->tuning->least_windows_for_call ||
        !is_taken(r->l, p, LZ_FLOAT32, false))
        return NULL;
    f.x = widened_windows(r->builder, f.x, &p->factors[0]);
    p->factors[1].node = f.y = ir_cast(r->builder, f.y, LZ_FLOAT32);
    return ir_contract(r->builder, f.x, f.c.a, f.y, f.c.b, f.c.result);
}

node *as_convolution_if_any(product_rewrite *r, const factors *given, product_record *p) {
    node *result = as_forward_convolution(r, given, p);
    if (!result) result = as_weight_gradient(r, given, p);
    if (result) return (node *)(p->node = result);

    factors f = *given;
    int back[LZ_MAX_RANK];
    if (!reorder_as_convolution(r->builder, &f.c, &f.x, &f.y, back)) return NULL;
    p->node = result = as_forward_convolution(r, &f, p);
    return ir_permute(r->builder, result, back);
}

bool mixes_channels(const lowering *l, const factors *f) {
    sliding w;
    if (!start_sliding(l, &f->c, f->x, f->c.a, &w)) return false;
    for (int tap = w.input + 1; tap < f->c.rank; tap++)
        if (!extent_is(f->c.sizes[tap], 1)) return false;
    product_axes axes = classify_axes(&f->c);
    return has_axis(f->c.a & ~f->c.b, w.input - 1) && volume_of(l, &f->c, axes.batch) == 1 &&
           volume_of(l, &f->c, axes.columns) >= l->tuning->least_call_run;
}
