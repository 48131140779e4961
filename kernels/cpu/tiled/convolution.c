/* One part of a float32 convolution: a copy of its patch, and then a product whose rows are the patch's windows. */
#include "kernels/cpu/tiled/floats.h"
#include "kernels/cpu/tiled/packed_floats.h"

/* One axis of a part, and of its patch. */
typedef struct patch_axis {
    int64_t first, pixels;        /* of the result */
    int64_t side, step, tap_step; /* in the patch: its size, and how far apart windows and their elements are */
    bool holds_span;
} patch_axis;

typedef struct patch {
    int64_t image, group, first_column, columns;
    patch_axis axes[2];
    int64_t row_floats;
} patch;

static patch_axis axis_of_part(const convolution_part *p, int axis, int64_t index) {
    const convolution_spec *s = &p->spec;
    patch_axis a = {index * p->parts.sides[axis]};
    a.pixels = smaller(p->parts.sides[axis], s->result[axis] - a.first);
    int64_t covered = p->parts.by_winograd ? round_up(a.pixels, 2) : a.pixels;
    a.side = patch_side(s, axis, covered);
    a.holds_span = a.side == span_of_windows(s, axis, covered);
    a.step = a.holds_span ? s->stride[axis] : s->window[axis];
    a.tap_step = a.holds_span ? s->dilation[axis] : 1;
    return a;
}

/* The columns are outermost, so that a thread which takes adjacent parts reads the same weights. */
static patch patch_of(const convolution_part *p) {
    patch at;
    int64_t index = p->index;
    for (int axis = 1; axis >= 0; axis--) {
        at.axes[axis] = axis_of_part(p, axis, index % p->parts.counts[axis]);
        index /= p->parts.counts[axis];
    }
    at.image = index % p->spec.batch, index /= p->spec.batch;
    at.first_column = index % p->parts.column_parts * p->parts.width;
    at.group = index / p->parts.column_parts;
    at.columns = smaller(p->parts.width, p->parts.columns - at.first_column);
    at.row_floats = at.axes[1].side * p->parts.channels;
    return at;
}

/* ---- The prologue ---- */

/* Where an index of the patch is in the source, which may be in the padding. */
static inline int64_t source_position(const convolution_spec *s, const patch *at, int axis, int64_t index) {
    const patch_axis *a = &at->axes[axis];
    int64_t start = a->first * s->stride[axis] - s->padding[axis];
    if (a->holds_span) return start + index;
    return start + index / a->step * s->stride[axis] + index % a->step * s->dilation[axis];
}

static inline void copy_pixels(float *to, const float *from, int64_t pixels, int64_t channels, pixel_strides apart) {
    if (apart.pixel == channels && (apart.channel == 1 || channels == 1)) {
        memcpy(to, from, sizeof *to * (size_t)(pixels * channels));
    } else if (apart.channel == 1) {
        for (int64_t x = 0; x < pixels; x++)
            memcpy(to + x * channels, from + x * apart.pixel, sizeof *to * (size_t)channels);
    } else {
        for (int64_t c = 0; c < channels; c++)
            for (int64_t x = 0; x < pixels; x++) to[x * channels + c] = from[c * apart.channel + x];
    }
}

static void fill_patch(const convolution_part *p, const patch *at) {
    const convolution_spec *s = &p->spec;
    int64_t channels = p->parts.channels, width = at->axes[1].side;
    pixel_strides apart = strides_of_images(s->groups * s->inputs, s->source, s->source_is_interleaved);
    int64_t start = at->image * apart.image + at->group * channels * apart.channel;
    for (int64_t row = 0; row < at->axes[0].side; row++) {
        int64_t y = source_position(s, at, 0, row);
        for (int64_t i = 0, count; i < width; i += count) {
            float *to = p->scratch + row * at->row_floats + i * channels;
            int64_t x = source_position(s, at, 1, i);
            count = at->axes[1].holds_span ? width - i : 1;
            if (x < s->source[1]) count = smaller(count, x < 0 ? -x : s->source[1] - x);
            if (y < 0 || y >= s->source[0] || x < 0 || x >= s->source[1])
                memset(to, 0, sizeof *to * (size_t)(count * channels));
            else
                copy_pixels(to, p->source + start + (y * s->source[1] + x) * apart.pixel, count, channels, apart);
        }
    }
}

/* ---- Multiplying ---- */

/* Each lane has a channel of its own. Those past the last read whatever follows in the scratch, and are dropped. */
static void multiply_channels(const packed_rows *r, int64_t channels) {
    const packed_float_product *p = &r->product;
    int64_t taps = r->outer * r->inner;
    for (int64_t row = 0; row < p->shape.m; row++)
        for (int64_t j = 0; j < p->shape.n; j += VECTOR_WORDS) {
            int64_t channel = p->first_column + j;
            const float *a = p->a + r->row_starts[row] + channel;
            const float *b = p->packed + channel / FLOAT_PANEL * FLOAT_PANEL * taps + channel % FLOAT_PANEL;
            floats sum = {0};
            for (int64_t y = 0; y < r->outer; y++, a += r->outer_step)
                for (int64_t x = 0; x < r->inner; x++, b += FLOAT_PANEL)
                    sum = multiply_add((floats)load_words(a + x * r->inner_step), (floats)load_words(b), sum);
            float *to = p->c + row * p->shape.c_row + j;
            if (channel + VECTOR_WORDS <= channels)
                store_words(to, (words)sum);
            else
                store_prefix(to, prefix_of((int)(channels - channel)), (words)sum);
        }
}

static void multiply_windows(const convolution_part *p, const packed_rows *r) {
    if (is_depthwise(&p->spec))
        multiply_channels(r, p->parts.channels);
    else
        FOR_ISA(multiply_packed_rows)(r);
}

/* For a result whose channels are not last: a strip at a time goes through the scratch. */
static void multiply_into_planes(const convolution_part *p, packed_rows r, int64_t plane) {
    const packed_float_product whole = r.product;
    float *strip = r.product.c = p->scratch + patch_floats(&p->spec) + WIDEST_FLOAT_STRIP;
    r.product.shape.c_row = WIDEST_FLOAT_STRIP;
    for (int64_t done = 0; done < whole.shape.n; done += WIDEST_FLOAT_STRIP) {
        r.product.first_column = whole.first_column + done;
        r.product.shape.n = smaller(WIDEST_FLOAT_STRIP, whole.shape.n - done);
        multiply_windows(p, &r);
        for (int64_t j = 0; j < r.product.shape.n; j++)
            for (int64_t i = 0; i < whole.shape.m; i++)
                whole.c[(done + j) * plane + i] = strip[i * WIDEST_FLOAT_STRIP + j];
    }
}

/* Its sums cancel, so they would turn an infinity into NaN. Where they are not finite, plain sums replace them. */
static void multiply_by_winograd(const convolution_part *p, const patch *at, packed_rows plain) {
    const convolution_spec *s = &p->spec;
    const winograd_part w = {at->axes[0].pixels,
                             at->axes[1].pixels,
                             s->inputs,
                             at->first_column,
                             at->columns,
                             .patch_row = at->row_floats,
                             .result_row = s->result[1] * s->outputs,
                             .result_pixel = s->outputs,
                             .patch = p->scratch,
                             .weights = p->packed + winograd_offset(s),
                             .result = plain.product.c,
                             .scratch = p->scratch + patch_floats(s)};
    if (FOR_ISA(convolve_by_winograd)(&w)) return;
    plain.product.shape.m = w.width;
    for (int64_t y = 0; y < w.height; y++, plain.row_starts += w.width) {
        plain.product.c = w.result + y * w.result_row;
        FOR_ISA(multiply_packed_rows)(&plain);
    }
}

void FOR_ISA(convolve_part)(const convolution_part *p) {
    const convolution_spec *s = &p->spec;
    const patch at = patch_of(p);
    const patch_axis *down = &at.axes[0], *across = &at.axes[1];
    fill_patch(p, &at);

    int64_t channels = p->parts.channels, row_starts[MOST_PART_PIXELS], pixels = 0;
    for (int64_t y = 0; y < down->pixels; y++)
        for (int64_t x = 0; x < across->pixels; x++)
            row_starts[pixels++] = y * down->step * at.row_floats + x * across->step * channels;

    pixel_strides apart = strides_of_images(s->groups * s->outputs, s->result, s->result_is_interleaved);
    int64_t depth = s->window[0] * s->window[1] * s->inputs;
    int64_t start = at.image * apart.image + (at.group * p->parts.columns + at.first_column) * apart.channel +
                    (down->first * s->result[1] + across->first) * apart.pixel;
    bool has_adjacent_taps = across->tap_step == 1 && !is_depthwise(s);
    packed_rows r = {.product = {{pixels, at.columns, depth, .a_column = 1, .c_row = apart.pixel},
                                 at.first_column,
                                 p->scratch,
                                 p->packed + at.group * round_up(p->parts.columns, FLOAT_PANEL) * depth,
                                 p->result + start},
                     .row_starts = row_starts,
                     .outer = s->window[0],
                     .inner = has_adjacent_taps ? 1 : s->window[1],
                     .outer_step = down->tap_step * at.row_floats,
                     .inner_step = across->tap_step * channels};
    if (p->parts.by_winograd)
        multiply_by_winograd(p, &at, r);
    else if (apart.channel == 1)
        multiply_windows(p, &r);
    else
        multiply_into_planes(p, r, apart.channel);
}
