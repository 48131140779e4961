/* Winograd's F(2 x 2, 3 x 3): a tile of four results takes 16 multiplications for each pair of channels, and not 36.
 *
 * Larger tiles would save more. But with these the transforms only add and halve, so small integers stay exact, and no
 * result depends on a pixel outside its own window. */
#include "kernels/cpu/tiled/floats.h"
#include "kernels/cpu/tiled/packed_floats.h"

enum { SIDE = 4 }; /* of the pixels that a tile reads */

/* Each point has a matrix with a row for each tile. The padding keeps them out of each other's cache sets. */
static inline int64_t point_stride(int64_t tiles, int64_t width) {
    return tiles * width + FLOAT_PANEL;
}

static inline void transform_four_pixels(floats *x, int apart) {
    floats a = x[0], b = x[apart], c = x[2 * apart], d = x[3 * apart];
    x[0] = a - c, x[apart] = b + c, x[2 * apart] = c - b, x[3 * apart] = b - d;
}

static void transform_tile(const float *pixels, int64_t row_floats, int64_t channels, float *points, int64_t stride) {
    for (int64_t c = 0; c < channels; c += VECTOR_WORDS) {
        floats x[WINOGRAD_POINTS];
        EACH (i, WINOGRAD_POINTS) x[i] = (floats)load_words(pixels + i / SIDE * row_floats + i % SIDE * channels + c);
        EACH (i, SIDE) transform_four_pixels(x + i, SIDE);
        EACH (i, SIDE) transform_four_pixels(x + i * SIDE, 1);
        EACH (i, WINOGRAD_POINTS) store_words(points + i * stride + c, (words)x[i]);
    }
}

/* Leaves two results in place of the first two sums. */
static inline void combine_four_sums(floats *x, int apart) {
    floats a = x[0], b = x[apart], c = x[2 * apart], d = x[3 * apart];
    x[0] = a + b + c, x[apart] = b - c - d;
}

/* Stores the tile's results that lie in the part. Returns zeros, or NaN in the lanes where one is not finite. */
static floats finish_tile(const winograd_part *w, const float *sums, int64_t stride, int64_t y, int64_t x,
                          int64_t first, int64_t columns) {
    float *corner = w->result + y * w->result_row + x * w->result_pixel + first;
    floats flaws = {0};
    for (int64_t j = 0; j < columns; j += VECTOR_WORDS) {
        floats s[WINOGRAD_POINTS];
        EACH (i, WINOGRAD_POINTS) s[i] = (floats)load_words(sums + i * stride + j);
        EACH (i, SIDE) combine_four_sums(s + i, SIDE);
        EACH (down, 2) {
            combine_four_sums(s + down * SIDE, 1);
            EACH (across, 2) {
                if (y + down == w->height || x + across == w->width) continue;
                floats result = s[down * SIDE + across];
                store_words(corner + down * w->result_row + across * w->result_pixel + j, (words)result);
                flaws += result * 0;
            }
        }
    }
    return flaws;
}

bool FOR_ISA(convolve_by_winograd)(const winograd_part *w) {
    int64_t tiles = divide_up(w->height, 2) * divide_up(w->width, 2);
    int64_t source_stride = point_stride(tiles, w->channels), sum_stride = point_stride(tiles, WIDEST_FLOAT_STRIP);
    float *points = w->scratch, *sums = points + WINOGRAD_POINTS * source_stride;
    for (int64_t y = 0, tile = 0; y < w->height; y += 2)
        for (int64_t x = 0; x < w->width; x += 2, tile++)
            transform_tile(w->patch + y * w->patch_row + x * w->channels, w->patch_row, w->channels,
                           points + tile * w->channels, source_stride);

    floats flaws = {0};
    for (int64_t first = 0; first < w->columns; first += WIDEST_FLOAT_STRIP) {
        int64_t columns = smaller(WIDEST_FLOAT_STRIP, w->columns - first);
        for (int point = 0; point < WINOGRAD_POINTS; point++) {
            gemm_shape shape = {tiles, columns, w->channels, w->channels, 1, .c_row = WIDEST_FLOAT_STRIP};
            FOR_ISA(multiply_packed_floats)
            (&(packed_float_product){shape, winograd_column(w->first_column + first, point),
                                     points + point * source_stride, w->weights, sums + point * sum_stride});
        }
        for (int64_t y = 0, tile = 0; y < w->height; y += 2)
            for (int64_t x = 0; x < w->width; x += 2, tile++)
                flaws += finish_tile(w, sums + tile * WIDEST_FLOAT_STRIP, sum_stride, y, x, first, columns);
    }
    for (int lane = 0; lane < VECTOR_WORDS; lane++)
        if (flaws[lane] != 0) return false;
    return true;
}
