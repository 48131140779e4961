/* A convolution as a nest, for a device whose library may refuse it at run time. */
#include "kernels/loop/build.h"
#include "lowering/products/products.h"

enum { IMAGE, GROUP, OUTPUT, RESULT_Y, RESULT_X, INPUT, WINDOW_Y, WINDOW_X, CONVOLUTION_LOOPS };

/* Row-major over these loops, with `inner` elements inside the last. */
static nest_access dense_access(const nest *loops, int pointer, axis_set own, int64_t inner) {
    nest_access access = {LZ_FLOAT32, pointer};
    for (int loop = CONVOLUTION_LOOPS - 1; loop >= 0; loop--) {
        access.strides[loop] = fixed_int(has_axis(own, loop) ? inner : 0);
        if (has_axis(own, loop)) inner *= loops->sizes[loop].value;
    }
    return access;
}

static element apply(nest_builder *b, ir_op op, element x, element y) {
    return nest_apply(b, op, op == OP_EQ ? LZ_BOOL : x.dtype, (element[]){x, y});
}

static element integer(nest_builder *b, int64_t constant) {
    return nest_integer(b, fixed_int(constant));
}

/* A position in the padding reads the nearest element, and then takes zero instead. */
static element load_padded(nest_builder *b, const nest_access *access, const convolution_spec *s) {
    element offset = integer(b, 0), is_inside = nest_constant(b, LZ_BOOL, (number){.integer = 1});
    for (int axis = 0; axis < 2; axis++) {
        element start = apply(b, OP_MUL, nest_index(b, LZ_INT64, RESULT_Y + axis), integer(b, s->stride[axis]));
        element tap = apply(b, OP_MUL, nest_index(b, LZ_INT64, WINDOW_Y + axis), integer(b, s->dilation[axis]));
        element position = apply(b, OP_SUB, apply(b, OP_ADD, start, tap), integer(b, s->padding[axis]));
        element nearest = apply(b, OP_MAX, apply(b, OP_MIN, position, integer(b, s->source[axis] - 1)), integer(b, 0));
        is_inside = apply(b, OP_AND, is_inside, apply(b, OP_EQ, position, nearest));
        offset = apply(b, OP_ADD, apply(b, OP_MUL, offset, integer(b, s->source[axis])), nearest);
    }
    element choices[] = {is_inside, nest_load(b, access, offset), nest_constant(b, LZ_FLOAT32, (number){.real = 0})};
    return nest_apply(b, OP_WHERE, LZ_FLOAT32, choices);
}

nest *convolution_nest(arena *a, const convolution_spec *s) {
    const int64_t sizes[] = {s->batch,     s->groups, s->outputs,   s->result[0],
                             s->result[1], s->inputs, s->window[0], s->window[1]};
    nest loops = {CONVOLUTION_LOOPS, INPUT, NO_LOOP};
    for (int loop = 0; loop < CONVOLUTION_LOOPS; loop++) loops.sizes[loop] = fixed_int(sizes[loop]);
    nest_access source =
        dense_access(&loops, 0, axis_bit(IMAGE) | axis_bit(GROUP) | axis_bit(INPUT), s->source[0] * s->source[1]);
    nest_access weights = dense_access(&loops, 1, axis_bit(GROUP) | axis_bit(OUTPUT) | ~first_axes(INPUT), 1);
    nest_access result = dense_access(&loops, 2, first_axes(INPUT), 1);
    nest_builder *b = nest_begin(a, &loops);
    element pixel = load_padded(b, &source, s);
    nest_store(b, &result, NO_ELEMENT, nest_dot(b, pixel, nest_load(b, &weights, NO_ELEMENT)));
    return nest_end(b, a, 3, 0);
}
