/* Chooses the layout of intermediate images. A call convolves fastest with the channels last, so what it reads and
 * writes lies that way, and so does what nests compute from that. Any change of layout then happens inside a nest
 * that runs anyway. Each allocation's choice is free of the others', and none changes a result. */
#include "lowering/schedule/schedule.h"

/* The strides of `n` in an image's layout. Returns false if its axes do not divide into batch, channels and pixels. */
static bool image_strides(symbols *s, const node *n, image_layout image, extent *strides) {
    extent pixels = extent_of(1), outer = extent_mul(s, image.pixels, image.channels), rest;
    int64_t channels = 1;
    for (int axis = n->rank - 1; axis >= 0; axis--) {
        extent size = shape_of(n)[axis];
        if (extent_is(size, 0) || is_ragged(s, size)) return false;
        if (!extent_is(pixels, image.pixels)) {
            strides[axis] = extent_mul(s, pixels, image.channels);
            if (!extent_divide(s, image.pixels, pixels = extent_mul(s, pixels, size), &rest)) return false;
        } else if (channels < image.channels) {
            strides[axis] = extent_of(channels);
            if (!is_constant(size) || image.channels % (channels *= constant_of(size))) return false;
        } else {
            strides[axis] = outer;
            outer = extent_mul(s, outer, size);
        }
    }
    return extent_is(pixels, image.pixels) && channels == image.channels;
}

void value_strides(const lowering *l, const expr *e, extent *strides) {
    const node *n = e->value->node;
    if (!allocation_of(e)->image.channels || !image_strides(l->symbols, n, allocation_of(e)->image, strides))
        shape_strides(l->symbols, n->rank, shape_of(n), strides);
}

/* The layout in which a convolution would like its source or its result. */
static image_layout wanted_by(const lowering *l, const stage *s, const expr *e) {
    bool is_result = e == convolution_results(s);
    if (!is_result && e != s->operands[0]) return (image_layout){0};
    const convolution_spec *c = &s->product->spec.convolution;
    const extent *sides = s->product->images + (is_result ? IMAGES_RESULT : IMAGES_SOURCE);
    return (image_layout){c->groups * (is_result ? c->outputs : c->inputs), extent_mul(l->symbols, sides[0], sides[1])};
}

/* The layout of a product's first factor in which its depth is adjacent, if that is the image's channels. */
static image_layout with_depth_last(const lowering *l, const stage *s) {
    const expr *e = s->operands[0];
    const node *n = e->value->node;
    int depth = s->loop_count - 1, axis = e->map->sources[depth];
    bool is_one_axis = axis != NO_AXIS && count_axes(s->ordered) == 1 && extent_is(e->map->steps[depth], 1);
    if (!s->product->has_pixel_rows || !is_one_axis || !is_constant(shape_of(n)[axis])) return (image_layout){0};
    for (int loop = 0; loop < depth; loop++)
        if (e->map->sources[loop] == axis) return (image_layout){0};
    return (image_layout){constant_of(shape_of(n)[axis]),
                          shape_volume(l->symbols, n->rank - axis - 1, shape_of(n) + axis + 1)};
}

static void propose(allocation *a, image_layout image) {
    bool layouts_differ = image.channels > 1 && !is_constant_in(image.pixels, 0, 1);
    if (layouts_differ && !a->image.channels && !is_argument(a)) a->image = image;
}

/* Those of the image that an access reads, if they are last; or 0. */
static int64_t last_channels(const lowering *l, const expr *e) {
    const node *n = e->value->root->node;
    const product_record *p = l->product_of[n->id];
    bool is_mixed = p && p->has_pixel_rows && is_constant(shape_of(n)[n->rank - 1]);
    return is_mixed ? constant_of(shape_of(n)[n->rank - 1]) : allocation_of(e)->image.channels;
}

/* What a nest computes from an image, channel by channel, is an image too. */
static void inherit(const lowering *l, const stage *s) {
    const node *n = s->store->node;
    if (is_nested_shape(l, n->rank, shape_of(n))) return;
    for (int i = 0; i < s->loads.count && n->rank > 2; i++) {
        int64_t channels = last_channels(l, s->loads.items[i]);
        if (channels && extent_is(shape_of(n)[1], channels))
            propose(allocation_of(s->store),
                    (image_layout){channels, shape_volume(l->symbols, n->rank - 2, shape_of(n) + 2)});
    }
}

bool suits_image(const lowering *l, const expr *e) {
    image_layout image = allocation_of(e)->image;
    if (e->stage->kind == STAGE_NEST) return image_strides(l->symbols, e->value->node, image, (extent[LZ_MAX_RANK]){0});
    const stage *s = e->stage;
    bool is_first_factor = s->kind == STAGE_PRODUCT && e == s->operands[0];
    if (!is_first_factor && (s->kind != STAGE_CONVOLUTION || s->operands[0] == s->operands[1])) return false;
    image_layout wanted = is_first_factor ? with_depth_last(l, s) : wanted_by(l, s, e);
    return wanted.channels == image.channels && extent_is(wanted.pixels, image.pixels);
}

void choose_layouts(lowering *l) {
    int count = l->target->uses_blocks ? l->stages.count : 0;
    for (int k = 0; k < count; k++) {
        const stage *s = l->stages.items[k];
        if (s->kind == STAGE_NEST) inherit(l, s);
        if (s->kind == STAGE_PRODUCT) propose(allocation_of(s->operands[0]), with_depth_last(l, s));
        for (int i = 0; s->kind == STAGE_CONVOLUTION && i < access_count(s); i++)
            propose(allocation_of(access_at(s, i)), wanted_by(l, s, access_at(s, i)));
    }
    for (int k = 0; k < count; k++)
        for (int i = 0; i < access_count(l->stages.items[k]); i++) {
            const expr *e = access_at(l->stages.items[k], i);
            if (allocation_of(e)->image.channels && !suits_image(l, e)) allocation_of(e)->image = (image_layout){0};
        }
}
