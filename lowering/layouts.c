/* Chooses the layout of intermediate images. A library convolves fastest with the channels last, so what it reads and
 * writes lies that way, and so does what nests compute from that. Any change of layout then happens inside a nest
 * that runs anyway. Each memory's choice is free of the others', and none changes a result. */
#include "lowering/lowering.h"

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

void value_strides(lowering *l, const term *t, extent *strides) {
    const node *n = t->value->node;
    if (!memory_of(t)->image.channels || !image_strides(n, memory_of(t)->image, strides))
        shape_strides(l->symbols, n->rank, shape_of(n), strides);
}

/* The layout in which a convolution would like its source or its result. */
static image_layout wanted_by(const stage *s, const term *t) {
    const convolution_spec *c = s->convolution;
    return t == s->store         ? (image_layout){c->groups * c->outputs, c->result[0] * c->result[1]}
           : t == s->operands[0] ? (image_layout){c->groups * c->inputs, c->source[0] * c->source[1]}
                                 : (image_layout){0};
}

static void propose(memory *m, image_layout image) {
    if (!m->image.channels && image.channels > 1 && image.pixels > 1 && m->input < 0 && m->output < 0) m->image = image;
}

static void inherit(const stage *s) {
    const node *n = s->store->node;
    int64_t pixels = 1;
    for (int axis = 2; axis < n->rank; axis++)
        pixels *= is_constant(shape_of(n)[axis]) ? constant_of(shape_of(n)[axis]) : 0;
    for (int i = 0; i < s->loads.count && n->rank > 2; i++)
        if (extent_is(memory_of(s->loads.items[i])->image.channels, shape_of(n)[1]))
            propose(memory_of(s->store), (image_layout){constant_of(shape_of(n)[1]), pixels});
}

static bool suits(const term *t) {
    image_layout image = memory_of(t)->image;
    if (t->stage->kind == STAGE_NEST) return image_strides(t->value->node, image, (extent[LZ_MAX_RANK]){0});
    if (t->stage->kind != STAGE_CONVOLUTION || t->stage->operands[0] == t->stage->operands[1]) return false;
    image_layout wanted = wanted_by(t->stage, t);
    return wanted.channels == image.channels && wanted.pixels == image.pixels;
}

void choose_layouts(lowering *l) {
    int count = l->target->blocks_steps ? l->stages.count : 0;
    for (int k = 0; k < count; k++) {
        const stage *s = l->stages.items[k];
        if (s->kind == STAGE_NEST) inherit(s);
        for (int i = 0; s->kind == STAGE_CONVOLUTION && i < access_count(s); i++)
            propose(memory_of(access_at(s, i)), wanted_by(s, access_at(s, i)));
    }
    for (int k = 0; k < count; k++)
        for (int i = 0; i < access_count(l->stages.items[k]); i++) {
            const term *t = access_at(l->stages.items[k], i);
            if (memory_of(t)->image.channels && !suits(t)) memory_of(t)->image = (image_layout){0};
        }
}
