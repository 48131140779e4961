/* float32 products and convolutions whose second factor is a packed copy.
 *
 * The copy is [panels][depth][16]: sixteen columns lie side by side, so that each depth of a panel is one cache line.
 * The last panel is padded with zeros. That one layout serves every instruction set and every number of rows, and each
 * result is summed in the order of the depth, so its bits do not depend on how the work is cut up. */
#ifndef KERNELS_CPU_TILED_PACKED_FLOATS_H
#define KERNELS_CPU_TILED_PACKED_FLOATS_H

#include "kernels/library/shapes.h"
#include "support/numbers.h"

enum {
    FLOAT_PANEL = 16,
    WIDEST_FLOAT_STRIP = 4 * FLOAT_PANEL, /* the columns of a register tile */
    FLOAT_TILE_ROWS = 6,
};

/* Columns `first_column` to `first_column + shape.n` of A times the copy. B's strides in `shape` mean nothing. */
typedef struct packed_float_product {
    gemm_shape shape;
    int64_t first_column;
    const float *a, *packed;
    float *c;
} packed_float_product;

/* ---- Convolutions ---- */

/* A group's weights are a second factor whose columns are the outputs, and whose depth is [window, inputs]. Those of a
 * depthwise convolution are one factor, whose columns are the groups. */
static inline bool is_depthwise(const convolution_spec *s) {
    return s->inputs == 1 && s->outputs == 1 && s->groups > 1;
}

/* For winograd.c, a second copy follows the first. It is one second factor whose depth is the inputs. For each strip of
 * outputs in turn, its columns have each point of a tile. */
enum { WINOGRAD_POINTS = 16 };

static inline int64_t winograd_column(int64_t output, int point) {
    return (output / WIDEST_FLOAT_STRIP * WINOGRAD_POINTS + point) * WIDEST_FLOAT_STRIP + output % WIDEST_FLOAT_STRIP;
}

static inline int64_t winograd_offset(const convolution_spec *s) {
    return s->outputs * s->inputs * s->window[0] * s->window[1];
}

/* A part of a convolution is some rows of one image, or some of one row or of one row of tiles, for some of one group's
 * outputs. It first copies the *patch* of the source that it reads, with the padding filled in and the channels last.
 */
typedef struct convolution_parts {
    bool by_winograd;
    int64_t groups, channels, columns; /* of each second factor, and of its source */
    int64_t sides[2], width;           /* of a part: its pixels, and its columns */
    int64_t counts[2], column_parts, total;
} convolution_parts;

enum { MOST_PART_PIXELS = 224, PATCH_FLOATS = 64 << 10 };

static inline int64_t span_of_windows(const convolution_spec *s, int axis, int64_t pixels) {
    return (pixels - 1) * s->stride[axis] + (s->window[axis] - 1) * s->dilation[axis] + 1;
}

/* Along an axis, a patch is the span that its windows cover, or each window in turn if that is shorter. */
static inline int64_t patch_side(const convolution_spec *s, int axis, int64_t pixels) {
    return smaller(span_of_windows(s, axis, pixels), pixels * s->window[axis]);
}

/* A patch has room for a register tile's windows at the least. */
static inline int64_t patch_floats(const convolution_spec *s) {
    int64_t depth = s->window[0] * s->window[1] * (is_depthwise(s) ? s->groups : s->inputs);
    return round_up(larger(PATCH_FLOATS, FLOAT_TILE_ROWS * depth), FLOAT_PANEL);
}

/* What each thread needs, whatever the sizes of the images. */
static inline int64_t convolution_scratch_bytes(const convolution_spec *s, bool by_winograd) {
    int64_t plain = patch_floats(s) + (int64_t)(MOST_PART_PIXELS + 1) * WIDEST_FLOAT_STRIP;
    int64_t tile_floats = WINOGRAD_POINTS * (s->inputs + WIDEST_FLOAT_STRIP), most_tiles = MOST_PART_PIXELS / 4;
    return (plain + (by_winograd ? (most_tiles + 1) * tile_floats : 0)) * (int64_t)sizeof(float);
}

/* Each part reads all of its patch and all of its weights, so more parts are cut from whichever is the larger. */
static inline convolution_parts cut_convolution(const convolution_spec *s, bool by_winograd, int64_t threads) {
    enum { PARTS_A_THREAD = 4 };
    convolution_parts p = {by_winograd, s->groups, s->inputs, s->outputs};
    if (is_depthwise(s)) p = (convolution_parts){false, 1, s->groups, s->groups};
    if (!s->batch || !s->result[0] || !s->result[1]) return p;

    int64_t tile = by_winograd ? 2 : 1, room = patch_floats(s) / p.channels;
    int64_t width = smaller(round_up(s->result[1], tile), MOST_PART_PIXELS / tile);
    while (patch_side(s, 0, tile) * patch_side(s, 1, width) > room) width -= tile;
    int64_t height = smaller(round_up(s->result[0], tile), MOST_PART_PIXELS / width / tile * tile);
    if (width < s->result[1]) height = tile;
    while (patch_side(s, 0, height) * patch_side(s, 1, width) > room) height -= tile;
    p.sides[0] = even_part(s->result[0], height, tile), p.sides[1] = even_part(s->result[1], width, tile);
    p.width = round_up(p.columns, WIDEST_FLOAT_STRIP);
    for (;;) {
        for (int axis = 0; axis < 2; axis++) p.counts[axis] = divide_up(s->result[axis], p.sides[axis]);
        p.column_parts = divide_up(p.columns, p.width);
        p.total = s->batch * p.groups * p.counts[0] * p.counts[1] * p.column_parts;
        if (threads == 1 || (p.total >= PARTS_A_THREAD * threads) || (p.total >= threads && p.total % threads == 0))
            return p;
        int axis = p.sides[0] > tile ? 0 : 1;
        bool can_cut_pixels = p.sides[0] * p.sides[1] >= 2 * tile * tile * FLOAT_TILE_ROWS;
        bool can_cut_columns = p.width > WIDEST_FLOAT_STRIP && !is_depthwise(s);
        if (can_cut_columns && (!can_cut_pixels || p.width >= p.sides[0] * p.sides[1]))
            p.width = round_up(p.width / 2, WIDEST_FLOAT_STRIP);
        else if (can_cut_pixels)
            p.sides[axis] = round_up(divide_up(p.sides[axis], 2), tile);
        else
            return p;
    }
}

/* One part of a convolution, which has at least one input and one weight. */
typedef struct convolution_part {
    convolution_spec spec;
    convolution_parts parts;
    int64_t index;
    const float *source, *packed;
    float *result, *scratch;
} convolution_part;

/* The results of a part, from a patch that covers whole tiles. Strides count elements. */
typedef struct winograd_part {
    int64_t height, width, channels, first_column, columns;
    int64_t patch_row, result_row, result_pixel;
    const float *patch, *weights;
    float *result, *scratch;
} winograd_part;

/* ---- What the two have in common ---- */

/* Adjacent depths of B, which meet elements of a row of A from `offset` on. */
typedef struct depth_run {
    int64_t offset, length;
} depth_run;

/* Some rows times some columns of a packed copy, over all of its depth. A row of A starts at `a + row_starts[i]`, or if
 * there is no such list at `a + i * a_row`. Its depth is `outer` times `inner` runs, all alike. */
typedef struct packed_rows {
    packed_float_product product;
    const int64_t *row_starts;
    int64_t outer, inner, outer_step, inner_step;
} packed_rows;

typedef struct packed_float_kernels {
    void (*multiply)(const packed_float_product *p);
    void (*convolve)(const convolution_part *p);
} packed_float_kernels;

/* Those for this CPU. */
const packed_float_kernels *machine_packed_float_kernels(void);

#define DECLARE_PACKED_FLOAT_KERNELS(isa) \
    void multiply_packed_rows_##isa(const packed_rows *r); \
    void multiply_packed_floats_##isa(const packed_float_product *p); \
    bool convolve_by_winograd_##isa(const winograd_part *w); /* false unless all its results are finite */ \
    void convolve_part_##isa(const convolution_part *p);
DECLARE_PACKED_FLOAT_KERNELS(baseline)
DECLARE_PACKED_FLOAT_KERNELS(avx2)
DECLARE_PACKED_FLOAT_KERNELS(avx512)

#endif
