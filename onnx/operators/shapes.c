/* Reading shapes, and rearranging tensors. */
#include <inttypes.h>

#include "onnx/operators/tables.h"

/* ---- Reading ---- */

static item size_item(onnx_call *c, const onnx_value *v, int axis) {
    return is_listed(v) ? (item){v->shape[axis]} : item_of_number(c, lz_size_of(as_tensor(c, v), axis));
}

static int64_t clamped_axis(int64_t axis, int rank) {
    return smaller(larger(axis < 0 ? axis + rank : axis, 0), rank);
}

static lz_tensor shape(onnx_call *c) {
    const onnx_value *x = input_value(c, 0);
    int rank = value_rank(c, x);
    int64_t start = clamped_axis(int_attribute(c, "start", 0), rank),
            end = clamped_axis(int_attribute(c, "end", rank), rank);
    onnx_value *list = new_list(c, LZ_INT64, LZ_INTS(larger(end - start, 0)));
    for (int i = 0; i < list->count; i++) list->items[i] = size_item(c, x, (int)start + i);
    return give_value(c, 0, list);
}

static lz_tensor volume_of(onnx_call *c, lz_tensor x, int first, int end) {
    lz_tensor volume = int_number(c, 1);
    for (int i = first; i < end; i++) volume = lz_mul(volume, lz_size_of(x, i));
    return volume;
}

static lz_tensor size(onnx_call *c) {
    lz_tensor x = input(c, 0);
    onnx_value *list = new_list(c, LZ_INT64, LZ_NO_INTS);
    list->items[0] = item_of_number(c, volume_of(c, x, 0, rank_of(c, x)));
    return give_value(c, 0, list);
}

/* ---- Views ---- */

/* A size that came from a shape means itself. One that was read from data may be the 0 or the -1 that means another. */
static lz_tensor reshape(onnx_call *c, lz_tensor x) {
    const onnx_value *given = input_value(c, 1), *list = as_list(c, given);
    EXPECT(c, list->dtype == LZ_INT64, "a shape must be int64");
    lz_extent *sizes = CALL_NEW(c, lz_extent, list->count);
    for (int i = 0; i < list->count; i++) {
        item at = list->items[i];
        bool is_special = list != given && varies(at) && holds(c, lz_le(at.size, int_number(c, 0)));
        sizes[i] = is_special ? pinned_integer(c, at) : at.integer;
        EXPECT(c, varies(at) || sizes[i] >= -1, "a size cannot be %" PRId64, sizes[i]);
        if (!sizes[i] && !int_attribute(c, "allowzero", 0)) sizes[i] = size_along(x, i);
    }
    return lz_reshape(x, (lz_ints){sizes, list->count});
}

static lz_tensor flatten(onnx_call *c, lz_tensor x) {
    int rank = rank_of(c, x);
    int64_t given = int_attribute(c, "axis", 1);
    int axis = given == rank ? rank : axis_within(c, given, rank);
    return lz_reshape(x, LZ_INTS(lz_as_size(volume_of(c, x, 0, axis)), lz_as_size(volume_of(c, x, axis, rank))));
}

static lz_tensor squeeze(onnx_call *c, lz_tensor x) {
    lz_ints axes = ints_input(c, 1, "axes");
    for (int i = 0; i < axes.count; i++)
        EXPECT(c, has_size(c, x, axes.values[i], 1), "the size of axis %" PRId64 " is not 1", axes.values[i]);
    return lz_squeeze(x, axes);
}

static lz_tensor unsqueeze(onnx_call *c, lz_tensor x) {
    lz_ints axes = ints_input(c, 1, "axes");
    EXPECT(c, axes.count <= LZ_MAX_RANK - rank_of(c, x), "a tensor may have at most %d dimensions", LZ_MAX_RANK);
    int rank = lz_dim(x) + axes.count;
    axis_set added = 0;
    for (int i = 0; i < axes.count; i++) added |= axis_bit(axis_within(c, axes.values[i], rank));
    EXPECT(c, count_axes(added) == axes.count, "an axis is repeated");
    for (int axis = 0; axis < rank; axis++)
        if (has_axis(added, axis)) x = lz_unsqueeze(x, axis);
    return x;
}

static lz_tensor transpose(onnx_call *c, lz_tensor x) {
    int64_t backwards[LZ_MAX_RANK];
    int rank = rank_of(c, x);
    for (int i = 0; i < rank; i++) backwards[i] = rank - 1 - i;
    return lz_permute(x, attribute_named(c, "perm") ? ints_attribute(c, "perm") : (lz_ints){backwards, rank});
}

/* It broadcasts both ways. */
static lz_tensor expand(onnx_call *c, lz_tensor x) {
    lz_tensor both[] = {x, lz_empty(c->context, sizes_input(c, 1, NULL), LZ_BOOL)}, expanded[2];
    if (lz_broadcast_tensors(both, 2, expanded, 2) < 0) pass_error_on(c);
    return expanded[0];
}

/* ---- Slices ---- */

static const onnx_value *reversed(onnx_call *c, const onnx_value *v, int axis) {
    if (!is_listed(v)) return tensor_value(c, lz_flip(as_tensor(c, v), LZ_INTS(axis)));
    onnx_value *list = new_list(c, v->dtype, shape_of_list(v));
    int64_t stride = 1, length = v->shape[axis];
    for (int i = axis + 1; i < v->rank; i++) stride *= v->shape[i];
    for (int i = 0; i < v->count; i++) list->items[i] = v->items[i + (length - 1 - 2 * (i / stride % length)) * stride];
    return list;
}

/* The same position as a number, counted from the other end. */
static lz_tensor mirrored(onnx_call *c, int index, int place, lz_extent position) {
    item at = as_list(c, input_value(c, index))->items[place];
    return varies(at) ? lz_sub(int_number(c, -1), at.size) : int_number(c, -1 - position);
}

/* Unlike Python, ONNX takes a start before the first element to be that element. */
static lz_extent mirrored_start(onnx_call *c, int place, lz_extent position, lz_tensor length) {
    lz_tensor start = mirrored(c, 1, place, position), last = lz_sub(length, int_number(c, 1));
    item at = item_of_number(c, start);
    if (!varies(at) && at.integer <= 0) return at.integer;
    return lz_as_size(!varies(at) && at.integer >= LZ_MAX_ELEMENTS ? last : lz_minimum(start, last));
}

/* Going backwards is going forwards through the reversed tensor. */
static lz_tensor slice(onnx_call *c) {
    const onnx_value *source = input_value(c, 0);
    lz_extents starts = sizes_input(c, 1, "starts"), ends = sizes_input(c, 2, "ends");
    lz_ints axes = ints_input(c, 3, "axes"), steps = ints_input(c, 4, NULL);
    int count = starts.count, rank = value_rank(c, source);
    EXPECT(c, ends.count == count && (!axes.count || axes.count == count) && (!steps.count || steps.count == count),
           "its starts, ends, axes and steps differ in length");
    for (int i = 0; i < steps.count; i++)
        if (steps.values[i] < 0) source = reversed(c, source, axis_within(c, axes.count ? axes.values[i] : i, rank));
    lz_tensor whole = as_tensor(c, source), part = whole;
    for (int i = 0; i < count; i++) {
        int64_t step = steps.count ? steps.values[i] : 1;
        int64_t axis = axes.count ? axes.values[i] : i;
        lz_extent start = step < 0 ? mirrored_start(c, i, starts.values[i], lz_size_of(part, axis)) : starts.values[i];
        lz_extent end = step < 0 ? lz_as_size(mirrored(c, 2, i, ends.values[i])) : ends.values[i];
        bool is_open = end >= LZ_MAX_ELEMENTS; /* which then ties no free size */
        part = lz_slice(part, axis, start, is_open ? LZ_UNSET : end, step < 0 ? -step : step);
    }
    return give_view(c, 0, source, whole, part);
}

static lz_tensor split(onnx_call *c) {
    lz_tensor x = input(c, 0);
    int axis = axis_within(c, int_attribute(c, "axis", 0), rank_of(c, x)), count = c->node->outputs.count;
    lz_extents given = sizes_input(c, 1, "split");
    EXPECT(c, !given.count || given.count == count, "it has %d sizes for %d outputs", given.count, count);
    lz_tensor *parts = CALL_NEW(c, lz_tensor, count), length = lz_size_of(x, axis);
    if (given.count && lz_split_with_sizes(x, given, axis, parts, count) < 0) pass_error_on(c);
    lz_tensor each = lz_floor_divide(lz_add(length, int_number(c, count - 1)), int_number(c, count));
    for (int i = 0; i < count; i++) {
        lz_tensor start = lz_mul(each, int_number(c, i)), own = i == count - 1 ? lz_sub(length, start) : each;
        if (!given.count) parts[i] = lz_narrow(x, axis, lz_as_size(start), lz_as_size(own));
        give_view(c, i, input_value(c, 0), x, parts[i]);
    }
    return LZ_NONE;
}

/* ---- Copies ---- */

static const onnx_value *joined_lists(onnx_call *c) {
    const onnx_value *first = input_value(c, 0);
    int64_t sizes[MAX_LISTED_RANK];
    memcpy(sizes, first->shape, sizeof sizes);
    for (int i = 1; i < c->node->input_count; i++) {
        const onnx_value *next = input_value(c, i);
        bool is_alike = next->dtype == first->dtype && next->rank == first->rank;
        if (!is_alike || memcmp(next->shape + 1, sizes + 1, sizeof sizes - sizeof *sizes)) return NULL;
        sizes[0] += next->shape[0];
    }
    if (!can_be_listed(first->dtype, (lz_ints){sizes, first->rank}, MAX_COMPUTED_ITEMS)) return NULL;
    onnx_value *list = new_list(c, first->dtype, (lz_ints){sizes, first->rank});
    for (int i = 0, filled = 0; i < c->node->input_count; filled += input_value(c, i++)->count)
        memcpy(list->items + filled, input_value(c, i)->items, sizeof(item) * (size_t)input_value(c, i)->count);
    return list;
}

static lz_tensor concat(onnx_call *c) {
    int count = c->node->input_count;
    int axis = axis_within(c, required_attribute(c, "axis")->integer, value_rank(c, input_value(c, 0)));
    const onnx_value *list = !axis && inputs_are_listed(c, 0) ? joined_lists(c) : NULL;
    if (list) return give_value(c, 0, list);
    lz_tensor *parts = CALL_NEW(c, lz_tensor, count);
    for (int i = 0; i < count; i++) parts[i] = input(c, i);
    return lz_cat(parts, count, axis);
}

static lz_tensor tile(onnx_call *c) {
    return lz_tile(input(c, 0), sizes_input(c, 1, NULL));
}

/* Pads that are read from data tie the trace, since a size for each would be more than a shape can multiply out. */
static lz_tensor pad(onnx_call *c) {
    lz_tensor x = input(c, 0), value = optional_input(c, 2);
    int rank = rank_of(c, x);
    lz_extents pads = is_listed(optional_value(c, 1)) ? sizes_input(c, 1, NULL) : ints_input(c, 1, "pads");
    lz_ints axes = ints_input(c, 3, NULL);
    int count = optional_value(c, 3) ? axes.count : rank, used = 0;
    EXPECT(c, pads.count == 2 * count, "it has %d pads for %d axes", pads.count, count);
    lz_extent added[2 * LZ_MAX_RANK] = {0}, removed[2 * LZ_MAX_RANK] = {0};
    bool removes = false;
    for (int i = 0; i < pads.count; i++) {
        int place = 2 * (rank - 1 - axis_within(c, axes.count ? axes.values[i % count] : i % count, rank));
        bool is_negative = pads.values[i] < 0 && lz_size_hint(c->context, pads.values[i]) == pads.values[i];
        (is_negative ? removed : added)[place + i / count] = pads.values[i];
        removes |= is_negative;
        if (pads.values[i]) used = (int)larger(used, place + 2);
    }
    lz_pad_mode mode = CHOICE(c, "mode", LZ_PAD_CONSTANT, "constant", "reflect", "edge", "wrap");
    value = is_given(value) ? lz_reshape(value, LZ_NO_INTS) : real_number(c, real_attribute(c, "value", 0));
    if (removes && mode) x = lz_pad(x, (lz_ints){removed, used}, LZ_PAD_CONSTANT, LZ_NONE);
    if (used) x = lz_pad(x, (lz_ints){added, used}, mode, mode ? LZ_NONE : value);
    return removes && !mode ? lz_pad(x, (lz_ints){removed, used}, LZ_PAD_CONSTANT, LZ_NONE) : x;
}

static lz_tensor center_crop_pad(onnx_call *c) {
    lz_tensor x = input(c, 0);
    lz_ints sizes = ints_input(c, 1, NULL), axes = ints_attribute(c, "axes");
    int rank = rank_of(c, x);
    EXPECT(c, sizes.count == (axes.count ? axes.count : rank), "it needs a size for each axis");
    lz_extent from_last[2 * LZ_MAX_RANK] = {0};
    for (int i = 0; i < sizes.count; i++) {
        int axis = axis_within(c, axes.count ? axes.values[i] : i, rank), place = rank - 1 - axis;
        lz_tensor growth = lz_sub(int_number(c, sizes.values[i]), lz_size_of(x, axis));
        lz_tensor before = lz_trunc_divide(growth, int_number(c, 2));
        from_last[2 * place] = lz_as_size(before), from_last[2 * place + 1] = lz_as_size(lz_sub(growth, before));
    }
    return lz_pad(x, (lz_ints){from_last, 2 * rank}, LZ_PAD_CONSTANT, LZ_NONE);
}

static lz_tensor trilu(onnx_call *c) {
    return (int_attribute(c, "upper", 1) ? lz_triu : lz_tril)(input(c, 0), size_input(c, 1, 0));
}

/* Mode DCR has a block's places outside the channels, where PyTorch and mode CRD have them inside. */
static lz_tensor depth_to_space(onnx_call *c) {
    int64_t block = count_attribute(c, "blocksize", 0);
    lz_tensor x = input(c, 0);
    return lz_pixel_shuffle(CHOICE(c, "mode", 0, "DCR", "CRD") ? x : lz_channel_shuffle(x, block * block), block);
}

static lz_tensor space_to_depth(onnx_call *c) {
    lz_tensor x = input(c, 0), deep = lz_pixel_unshuffle(x, count_attribute(c, "blocksize", 0));
    return CHOICE(c, "mode", 0, "DCR", "CRD") ? deep : lz_channel_shuffle(deep, fixed_size(c, x, 1));
}

const onnx_operator shape_operators[] = {
    {"Shape", shape},
    {"Size", size},
    {"Reshape", .view = reshape},
    {"Flatten", .view = flatten},
    {"Squeeze", .view = squeeze},
    {"Unsqueeze", .view = unsqueeze},
    {"Transpose", .view = transpose},
    {"Expand", .view = expand},
    {"Slice", slice},
    {"Split", split},
    {"Concat", concat},
    {"Tile", tile},
    {"Pad", pad},
    {"CenterCropPad", center_crop_pad},
    {"Trilu", trilu},
    {"DepthToSpace", depth_to_space},
    {"SpaceToDepth", space_to_depth},
    {0},
};
