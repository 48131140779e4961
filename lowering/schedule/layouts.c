/* Chooses the layout of intermediate images. A call convolves fastest with the channels last, so what it reads and
 * writes lies that way, and so does what nests compute from that. Any change of layout then happens inside a nest
 * that runs anyway. Each allocation's choice is free of the others', and none changes a result. */
#include "lowering/schedule/schedule.h"

/* The strides of `n` in an image's layout. Returns false if its axes do not divide into batch, channels and pixels. */
static bool image_strides(const node *n, image_layout image, extent *strides) {
    int64_t inside = 1;
    for (int axis = n->rank - 1; axis >= 0; axis--) {
        int64_t size = is_constant(shape_of(n)[axis]) ? constant_of(shape_of(n)[axis]) : 0,
                volume = image.channels * image.pixels;
        if (!size) return false;
        int64_t end = inside < image.pixels ? image.pixels : volume;
        if (inside < volume && end % (inside * size)) return false;
        strides[axis] = extent_of(inside < image.pixels ? inside * image.channels
                                  : inside < volume     ? inside / image.pixels
                                                        : inside);
        inside *= size;
    }
    return inside >= image.channels * image.pixels;
}

void value_strides(const lowering *l, const expr *e, extent *strides) {
    const node *n = e->value->node;
    if (!allocation_of(e)->image.channels || !image_strides(n, allocation_of(e)->image, strides))
        shape_strides(l->symbols, n->rank, shape_of(n), strides);
}

/* The layout in which a convolution would like its source or its result. */
static image_layout wanted_by(const stage *s, const expr *e) {
    const convolution_spec *c = &s->product->spec.convolution;
    return e == s->store         ? (image_layout){c->groups * c->outputs, c->result[0] * c->result[1]}
           : e == s->operands[0] ? (image_layout){c->groups * c->inputs, c->source[0] * c->source[1]}
                                 : (image_layout){0};
}

static void propose(allocation *a, image_layout image) {
    bool layouts_differ = image.channels > 1 && image.pixels > 1;
    if (layouts_differ && !a->image.channels && !is_argument(a)) a->image = image;
}

/* What a nest computes from an image, channel by channel, is an image too. */
static void inherit(const stage *s) {
    const node *n = s->store->node;
    int64_t pixels = 1;
    for (int axis = 2; axis < n->rank; axis++)
        pixels *= is_constant(shape_of(n)[axis]) ? constant_of(shape_of(n)[axis]) : 0;
    for (int i = 0; i < s->loads.count && n->rank > 2; i++)
        if (extent_is(allocation_of(s->loads.items[i])->image.channels, shape_of(n)[1]))
            propose(allocation_of(s->store), (image_layout){constant_of(shape_of(n)[1]), pixels});
}

bool suits_image(const expr *e) {
    image_layout image = allocation_of(e)->image;
    if (e->stage->kind == STAGE_NEST) return image_strides(e->value->node, image, (extent[LZ_MAX_RANK]){0});
    if (e->stage->kind != STAGE_CONVOLUTION || e->stage->operands[0] == e->stage->operands[1]) return false;
    image_layout wanted = wanted_by(e->stage, e);
    return wanted.channels == image.channels && wanted.pixels == image.pixels;
}

void choose_layouts(lowering *l) {
    int count = l->target->uses_blocks ? l->stages.count : 0;
    for (int k = 0; k < count; k++) {
        const stage *s = l->stages.items[k];
        if (s->kind == STAGE_NEST) inherit(s);
        for (int i = 0; s->kind == STAGE_CONVOLUTION && i < access_count(s); i++)
            propose(allocation_of(access_at(s, i)), wanted_by(s, access_at(s, i)));
    }
    for (int k = 0; k < count; k++)
        for (int i = 0; i < access_count(l->stages.items[k]); i++) {
            const expr *e = access_at(l->stages.items[k], i);
            if (allocation_of(e)->image.channels && !suits_image(e)) allocation_of(e)->image = (image_layout){0};
        }
}
