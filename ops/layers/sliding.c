#include "ops/layers/sliding.h"

static const int64_t ZEROS[2 * MAX_SPATIAL] = {0}, ONES[MAX_SPATIAL] = {1, 1, 1};

bool take_setting(builder *b, const char *what, lz_ints list, int rank, const int64_t *defaults, int least,
                  int64_t *values) {
    if (!check_ints(b, list, INT32_MAX)) return false;
    if (list.count != 1 && list.count != rank && (list.count || !defaults))
        return BAD_ARGUMENT(b, "the %s has %d entries for %d spatial dimensions", what, list.count, rank);
    for (int i = 0; i < rank; i++) {
        values[i] = list.count ? take_fixed_size(b, list.values[i % list.count]) : defaults[i];
        if (values[i] < least || values[i] > INT32_MAX)
            return BAD_ARGUMENT(b, "the %s must be from %d to 2^31 - 1, but is %" PRId64, what, least, values[i]);
    }
    return true;
}

bool take_kernel(builder *b, lz_ints kernel, sliding *w) {
    int64_t lengths[MAX_SPATIAL];
    if (!take_setting(b, "kernel", kernel, w->rank, NULL, 1, lengths)) return false;
    extents_of(w->rank, lengths, w->kernel);
    return true;
}

extent window_span(symbols *s, const sliding *w, int i) {
    return extent_add(s, extent_mul(s, extent_sub(s, w->kernel[i], 1), w->dilation[i]), 1);
}

/* An odd element of padding goes after. */
static bool keep_sizes(builder *b, sliding *w) {
    for (int i = 0; i < w->rank; i++) {
        if (w->stride[i] != 1) return BAD_ARGUMENT(b, "padding that keeps the size needs a stride of 1");
        int64_t total = larger(extent_pin(b->symbols, window_span(b->symbols, w, i)) - 1, 0);
        w->before[i] = total / 2;
        w->after[i] = total - w->before[i];
    }
    return true;
}

bool take_window_settings(builder *b, const window_settings *settings, sliding *w) {
    int64_t kernel[MAX_SPATIAL];
    for (int i = 0; i < w->rank; i++) kernel[i] = extent_hint(b->symbols, w->kernel[i]);
    lz_ints before = settings->padding, after = before;
    if (!take_setting(b, "stride", settings->stride, w->rank, settings->strides_by_kernel ? kernel : ONES, 1,
                      w->stride) ||
        !take_setting(b, "dilation", settings->dilation, w->rank, ONES, 1, w->dilation) ||
        !check_ints(b, before, INT32_MAX))
        return false;
    if (before.count == 1 && before.values[0] == LZ_SAME_PADDING) return keep_sizes(b, w);
    if (settings->may_be_uneven && before.count == 2 * w->rank) {
        before.count = w->rank;
        after = (lz_ints){before.values + w->rank, w->rank};
    }
    return take_setting(b, "padding", before, w->rank, ZEROS, 0, w->before) &&
           take_setting(b, "padding", after, w->rank, ZEROS, 0, w->after);
}

bool count_windows(builder *b, outline images, sliding *w, bool ceil_mode) {
    symbols *s = b->symbols;
    for (int i = 0; i < w->rank; i++) {
        extent size = images.sizes[images.rank - w->rank + i], span = window_span(s, w, i);
        int64_t stride = w->stride[i];
        extent slack = extent_sub(s, extent_add(s, size, w->before[i] + w->after[i]), span);
        extent rounded = extent_add(s, slack, ceil_mode ? stride - 1 : 0);
        if (!extent_at_most(s, 1, w->kernel[i]) || !extent_at_most(s, 0, rounded))
            return BAD_ARGUMENT(b, "a window of %" PRId64 " does not fit in shape %s with a padding of %" PRId64,
                                extent_hint(s, span), SHAPE_TEXT(b, images), w->before[i]);
        extent last = extent_floor_divide(s, rounded, stride);
        if (ceil_mode) /* the last window starts before the far padding */
            last = extent_least(s, last, extent_floor_divide(s, extent_add(s, size, w->before[i] - 1), stride));
        w->counts[i] = extent_add(s, last, 1);
        w->overhang[i] = ceil_mode ? extent_greatest(s, extent_sub(s, extent_mul(s, last, stride), slack), extent_of(0))
                                   : extent_of(0);
    }
    return true;
}

node *with_margins(builder *b, node *x, const sliding *w, number fill) {
    if (!x) return NULL;
    extent starts[LZ_MAX_RANK] = {0}, padded[LZ_MAX_RANK];
    memcpy(padded, shape_of(x), sizeof(extent) * x->rank);
    for (int i = 0, axis = x->rank - w->rank; i < w->rank; i++, axis++) {
        starts[axis] = extent_of(w->before[i]);
        padded[axis] =
            extent_add(b->symbols, padded[axis], extent_add(b->symbols, w->before[i] + w->after[i], w->overhang[i]));
    }
    return placed(b, ir_constant(b, x->dtype, x->rank, padded, fill), starts, x);
}

static void append_spatial_axes(axis_map *map, const sliding *w, const extent *lengths, const int64_t *steps) {
    for (int i = 0; i < w->rank; i++)
        map_append_axis(map, lengths[i], map->source_rank - w->rank + i, extent_of(steps[i]));
}

void append_positions(axis_map *map, const sliding *w) {
    append_spatial_axes(map, w, w->counts, w->stride);
}

void append_taps(axis_map *map, const sliding *w) {
    append_spatial_axes(map, w, w->kernel, w->dilation);
}

node *windows_of(builder *b, node *x, const sliding *w) {
    if (!x) return NULL;
    axis_map map = {.source_rank = x->rank};
    for (int i = 0; i < x->rank - w->rank; i++) map_append_axis(&map, shape_of(x)[i], i, extent_of(1));
    append_positions(&map, w);
    append_taps(&map, w);
    return ir_view(b, x, &map);
}
