/* Shapes and view info, and how a view resolves into a map of axes. */
#include "views/view.h"

#include <inttypes.h>
#include <stdio.h>

int shape_component_axis(const symbols *s, int rank, const extent *sizes) {
    for (int i = 0; i < rank; i++) {
        if (LIKELY(!is_ragged(s, sizes[i]))) continue;
        for (int c = 0; c < i; c++)
            if (extent_is(sizes[c], polynomial_of(s, sizes[i])->count)) return c;
    }
    return NO_AXIS;
}

static extent spanned(symbols *s, extent size, extent inner, bool is_component_axis) {
    return is_component_axis ? extent_span(s, size, inner) : extent_mul(s, size, inner);
}

extent shape_volume(symbols *s, int rank, const extent *sizes) {
    if (shape_is_empty(rank, sizes)) return extent_of(0);
    int component = shape_component_axis(s, rank, sizes);
    extent volume = extent_of(1);
    for (int i = rank - 1; i >= 0; i--) volume = spanned(s, sizes[i], volume, i == component);
    return volume;
}

bool shape_is_empty(int rank, const extent *sizes) {
    for (int i = 0; i < rank; i++)
        if (extent_is(sizes[i], 0)) return true;
    return false;
}

void shape_strides(symbols *s, int rank, const extent *sizes, extent *strides) {
    int component = shape_component_axis(s, rank, sizes);
    extent stride = extent_of(1);
    for (int i = rank - 1; i >= 0; i--) {
        strides[i] = stride;
        if (i && !extent_is(sizes[i], 0)) stride = spanned(s, sizes[i], stride, i == component);
    }
}

int shape_merge(symbols *s, int rank, const extent *sizes, axis_set joined, extent *merged) {
    int count = 0;
    for (int first = 0, last = 0; last < rank; last++) {
        if (has_axis(joined, last) && last + 1 < rank) continue;
        merged[count++] = shape_volume(s, last - first + 1, sizes + first);
        first = last + 1;
    }
    return count;
}

shape_name shape_describe(const symbols *s, int rank, const extent *sizes) {
    shape_name name = {"["};
    size_t length = 1;
    for (int i = 0; i < rank; i++) {
        char *end = name.text + length;
        size_t room = sizeof name.text - length;
        length += is_ragged(s, sizes[i]) ? snprintf(end, room, "%s*", i ? ", " : "")
                                         : snprintf(end, room, "%s%" PRId64, i ? ", " : "", extent_hint(s, sizes[i]));
    }
    name.text[length] = ']';
    return name;
}

void view_contiguous(symbols *s, view_info *view, int rank, const extent *sizes) {
    view->rank = rank;
    view->offset = extent_of(0);
    for (int i = 0; i < rank; i++) view->sizes[i] = sizes[i];
    shape_strides(s, rank, sizes, view->strides);
}

void view_copy(view_info *to, const view_info *from) {
    to->rank = from->rank;
    to->offset = from->offset;
    for (int i = 0; i < from->rank; i++) {
        to->sizes[i] = from->sizes[i];
        to->strides[i] = from->strides[i];
    }
}

bool view_is_contiguous(symbols *s, const view_info *view) {
    if (shape_is_empty(view->rank, view->sizes)) return true;
    extent strides[LZ_MAX_RANK];
    shape_strides(s, view->rank, view->sizes, strides);
    for (int i = view->rank - 1; i >= 0; i--) /* from the inside, which compares the simplest strides first */
        if (!extent_is(view->sizes[i], 1) && !extent_equal(s, view->strides[i], strides[i]) &&
            !extent_at_most(s, view->sizes[i], 1))
            return false;
    return true;
}

static void flat_map(const view_info *view, axis_map *map) {
    map->rank = view->rank;
    map->source_rank = 1;
    map->starts[0] = view->offset;
    for (int i = 0; i < view->rank; i++) {
        map->sizes[i] = view->sizes[i];
        map->steps[i] = extent_is(view->sizes[i], 1) ? extent_of(0) : view->strides[i];
        map->sources[i] = !extent_is(map->steps[i], 0) ? 0 : NO_AXIS;
    }
}

/* Visits every element of a map with one source axis and no ragged extent. */
static bool repeats_an_address(symbols *s, const axis_map *map) {
    int64_t sizes[LZ_MAX_RANK], steps[LZ_MAX_RANK], index[LZ_MAX_RANK] = {0};
    extent least, greatest;
    map_range(s, map, 0, &least, &greatest);
    int64_t span = extent_pin(s, extent_sub(s, greatest, least)) + 1;
    int64_t volume = extent_pin(s, shape_volume(s, map->rank, map->sizes));
    if (volume > span) return true;
    for (int i = 0; i < map->rank; i++) {
        sizes[i] = extent_pin(s, map->sizes[i]);
        steps[i] = extent_pin(s, map->steps[i]);
        if (steps[i] < 0) steps[i] = -steps[i];
    }
    uint8_t *seen = memory_zeroed((size_t)span / 8 + 1);
    if (!seen) return !fail_memory(s->failure);
    bool repeats = false;
    for (int64_t address = 0; volume-- && !repeats;) {
        repeats = seen[address / 8] >> address % 8 & 1;
        seen[address / 8] |= 1 << address % 8;
        for (int i = map->rank - 1; i >= 0; i--) {
            address += steps[i];
            if (++index[i] < sizes[i]) break;
            address -= steps[i] * sizes[i];
            index[i] = 0;
        }
    }
    memory_free(seen);
    return repeats;
}

bool view_overlaps_itself(symbols *s, const view_info *view) {
    axis_map map;
    flat_map(view, &map);
    if (map_is_injective(s, &map)) return false;
    for (int i = 0; i < map.rank; i++)
        if (is_ragged(s, map.sizes[i]) || is_ragged(s, map.steps[i])) return true;
    return repeats_an_address(s, &map);
}

/* Dividing an offset term by term makes index -1 of the next row out of the last index of a row. */
static void borrow_if_negative(symbols *s, axis_map *map, const extent *sizes, int axis) {
    int outer = axis - 1;
    while (outer >= 0 && extent_is(sizes[outer], 1)) outer--;
    if (outer < 0 || is_constant(sizes[axis]) || extent_hint(s, map->starts[axis]) >= 0) return;
    map->starts[axis] = extent_add(s, map->starts[axis], sizes[axis]);
    map->starts[outer] = extent_sub(s, map->starts[outer], 1);
}

/* Maps `view` onto a shape. Returns NO_AXIS, or an axis that the view runs off. */
static int resolve_on(symbols *s, const view_info *view, int rank, const extent *sizes, axis_map *map) {
    extent strides[LZ_MAX_RANK], rest = view->offset;
    shape_strides(s, rank, sizes, strides);
    int component = shape_component_axis(s, rank, sizes);
    bool has_component = false;
    map->rank = view->rank;
    map->source_rank = rank;
    for (int i = 0; i < view->rank; i++) {
        map->sizes[i] = view->sizes[i];
        map->sources[i] = NO_AXIS;
        map->steps[i] = extent_of(0);
        if (extent_is(view->sizes[i], 1) || extent_is(view->strides[i], 0)) continue;
        for (int j = 0; j < rank; j++) {
            extent step;
            if (extent_is(sizes[j], 1) || !extent_divide(s, view->strides[i], strides[j], &step)) continue;
            if (j == component && (has_component || !extent_is(step, 1) || !extent_is(view->sizes[i], sizes[j])))
                continue;
            has_component |= j == component;
            map->sources[i] = (int8_t)j;
            map->steps[i] = step;
            break;
        }
    }
    if (component != NO_AXIS && !has_component) return component;
    for (int j = 0; j < rank; j++)
        map->starts[j] =
            extent_is(sizes[j], 1) || j == component ? extent_of(0) : extent_quotient(s, rest, strides[j], &rest);
    for (int j = rank - 1; j >= 0 && rank > 1; j--) {
        if (component == NO_AXIS) borrow_if_negative(s, map, sizes, j);
        extent least, greatest;
        map_range(s, map, j, &least, &greatest);
        if (!extent_at_most(s, 0, least) || !extent_at_most(s, extent_add(s, greatest, 1), sizes[j])) return j;
    }
    return NO_AXIS;
}

axis_set view_resolve(symbols *s, const view_info *view, int rank, const extent *sizes, axis_map *map) {
    if (shape_is_empty(view->rank, view->sizes) || shape_is_empty(rank, sizes)) {
        map_broadcast(map, view->rank, view->sizes, 0);
        for (map->source_rank = 0; map->source_rank < rank; map->source_rank++)
            map->starts[map->source_rank] = extent_of(0);
        return 0;
    }
    /* The component axis joins all the ragged axes or none, since only then is the result a shape. */
    int component = shape_component_axis(s, rank, sizes);
    axis_set ragged_part = 0;
    for (int j = component + 1; component != NO_AXIS && j < rank; j++)
        if (is_ragged(s, sizes[j])) ragged_part = first_axes(j) & ~first_axes(component);

    for (axis_set joined = 0;;) {
        extent merged[LZ_MAX_RANK];
        int merged_rank = shape_merge(s, rank, sizes, joined, merged);
        int guard_count = s->guard_count, bad = resolve_on(s, view, merged_rank, merged, map);
        if (bad == NO_AXIS || s->failure->status) return joined;
        s->guard_count = guard_count; /* joining more axes is right for any values */
        if (bad == shape_component_axis(s, merged_rank, merged)) {
            joined |= ragged_part;
            continue;
        }
        int boundary = 0;
        for (int skipped = bad ? bad - 1 : 0; has_axis(joined, boundary) || skipped--;) boundary++;
        joined |= axis_bit(boundary);
        if (boundary == component || boundary + 1 == component) joined |= ragged_part;
    }
}
