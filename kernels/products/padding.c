/* A gradient's convolution has padding that the exact sum lacks. A library may multiply those zeros, which gives NaN
 * with a weight that is not finite. That is rare, so it is found afterwards and mended by plain loops. */
#include <math.h>

#include "kernels/products/product.h"

typedef struct mending {
    const convolution_spec *spec;
    const void *source, *weights;
    bool source_is_bfloat16, weights_are_bfloat16;
    float *result;
    pixel_strides from, to;
} mending;

static float element_of(const void *data, int64_t at, bool is_bfloat16) {
    if (!is_bfloat16) return ((const float *)data)[at];
    uint32_t bits = (uint32_t)((const uint16_t *)data)[at] << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static int64_t place_of(const convolution_spec *s, int axis, int64_t position, int64_t tap) {
    return position * s->stride[axis] + tap * s->dilation[axis] - s->padding[axis];
}

static bool meets_padding(const convolution_spec *s, int axis, int64_t position) {
    return place_of(s, axis, position, 0) < 0 || place_of(s, axis, position, s->window[axis] - 1) >= s->source[axis];
}

static float sum_inside(const mending *m, int64_t image, int64_t output, int64_t row, int64_t column) {
    const convolution_spec *s = m->spec;
    int64_t taps = s->window[0] * s->window[1];
    int64_t first = image * m->from.image + output / s->outputs * s->inputs * m->from.channel;
    float sum = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t y = place_of(s, 0, row, tap / s->window[1]), x = place_of(s, 1, column, tap % s->window[1]);
        if (y < 0 || y >= s->source[0] || x < 0 || x >= s->source[1]) continue;
        for (int64_t i = 0, at = first + (y * s->source[1] + x) * m->from.pixel; i < s->inputs && !isnan(sum); i++)
            sum += element_of(m->source, at + i * m->from.channel, m->source_is_bfloat16) *
                   element_of(m->weights, (output * s->inputs + i) * taps + tap, m->weights_are_bfloat16);
    }
    return sum;
}

/* Returns whether the image's border had a NaN. With weights, it mends them. */
static bool visit_border(const mending *m, int64_t image) {
    const convolution_spec *s = m->spec;
    bool has_nan = false;
    int64_t left = 0, right = s->result[1];
    while (left < right && meets_padding(s, 1, left)) left++;
    while (left < right && meets_padding(s, 1, right - 1)) right--;
    for (int64_t row = 0; row < s->result[0]; row++)
        for (int64_t column = 0; column < s->result[1]; column++) {
            if (column == left && !meets_padding(s, 0, row) && (column = right) == s->result[1]) break;
            float *at = m->result + image * m->to.image + (row * s->result[1] + column) * m->to.pixel;
            for (int64_t output = 0; output < s->groups * s->outputs; output++, at += m->to.channel) {
                has_nan |= isnan(*at);
                if (m->weights && isnan(*at)) *at = sum_inside(m, image, output, row, column);
            }
        }
    return has_nan;
}

/* The padding does the same to every image, so the first tells. */
bool mend_border(const product_kernel *k, const convolution_spec *s, const product_operands *o) {
    mending m = {s,
                 o->a,
                 .source_is_bfloat16 = k->spec.dtype == LZ_BFLOAT16,
                 .weights_are_bfloat16 = k->spec.weights_are_bfloat16,
                 .result = o->c,
                 .from = strides_of_images(s->groups * s->inputs, s->source, s->source_is_interleaved),
                 .to = strides_of_images(s->groups * s->outputs, s->result, s->result_is_interleaved)};
    if (!k->spec.skips_padding || !visit_border(&m, 0) || (k->packed_bytes && !k->packed_layout.plain_bytes))
        return true;
    void *unpacked = k->packed_bytes ? memory_allocate(k->packed_layout.plain_bytes) : NULL;
    if (k->packed_bytes && !unpacked) return false;
    if (unpacked) packed_layout_unpack(&k->packed_layout, o->b, unpacked);
    m.weights = unpacked ? unpacked : o->b;
    for (int64_t image = 0; image < s->batch; image++) visit_border(&m, image);
    memory_free(unpacked);
    return true;
}
