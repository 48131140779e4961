/* Maps of axes: making, composing and comparing them. */
#include "views/view.h"

static void set_axis(axis_map *map, int axis, extent size, int source, extent step) {
    bool moves = source != NO_AXIS && !extent_is(size, 1) && !extent_is(step, 0);
    map->sizes[axis] = size;
    map->sources[axis] = (int8_t)(moves ? source : NO_AXIS);
    map->steps[axis] = moves ? step : extent_of(0);
}

void map_broadcast(axis_map *map, int rank, const extent *sizes, axis_set kept) {
    map->rank = rank;
    map->source_rank = 0;
    for (int i = 0; i < rank; i++) {
        set_axis(map, i, sizes[i], has_axis(kept, i) ? map->source_rank : NO_AXIS, extent_of(1));
        if (has_axis(kept, i)) map->starts[map->source_rank++] = extent_of(0);
    }
}

void map_identity(axis_map *map, int rank, const extent *sizes) {
    map_broadcast(map, rank, sizes, first_axes(rank));
}

void map_permutation(axis_map *map, int rank, const extent *source_sizes, const int *order) {
    map->rank = map->source_rank = rank;
    for (int i = 0; i < rank; i++) {
        set_axis(map, i, source_sizes[order[i]], order[i], extent_of(1));
        map->starts[i] = extent_of(0);
    }
}

void map_append_axis(axis_map *map, extent size, int source, extent step) {
    set_axis(map, map->rank++, size, source, step);
}

axis_map map_without_axes(const axis_map *map, axis_set dropped) {
    axis_map rest = *map;
    rest.rank = 0;
    for (int i = 0; i < map->rank; i++) {
        if (has_axis(dropped, i)) continue;
        rest.sizes[rest.rank] = map->sizes[i];
        rest.steps[rest.rank] = map->steps[i];
        rest.sources[rest.rank++] = map->sources[i];
    }
    return rest;
}

void map_compose(symbols *s, const axis_map *outer, const axis_map *inner, axis_map *result) {
    result->rank = outer->rank;
    result->source_rank = inner->source_rank;
    for (int j = 0; j < inner->source_rank; j++) result->starts[j] = inner->starts[j];
    for (int k = 0; k < inner->rank; k++) {
        if (inner->sources[k] == NO_AXIS) continue;
        extent *start = &result->starts[inner->sources[k]];
        *start = extent_add(s, *start, extent_mul(s, inner->steps[k], outer->starts[k]));
    }
    for (int i = 0; i < outer->rank; i++) {
        int k = outer->sources[i];
        if (k == NO_AXIS)
            set_axis(result, i, outer->sizes[i], NO_AXIS, extent_of(0));
        else
            set_axis(result, i, outer->sizes[i], inner->sources[k], extent_mul(s, outer->steps[i], inner->steps[k]));
    }
}

bool map_equal(const axis_map *a, const axis_map *b) {
    if (a->rank != b->rank || a->source_rank != b->source_rank) return false;
    for (int i = 0; i < a->rank; i++)
        if (!extent_is(a->sizes[i], b->sizes[i]) ||
            (!extent_is(a->sizes[i], 1) && (a->sources[i] != b->sources[i] || !extent_is(a->steps[i], b->steps[i]))))
            return false;
    return !memcmp(a->starts, b->starts, sizeof(extent) * a->source_rank);
}

bool map_is_identity(const axis_map *map, const extent *source_sizes) {
    if (map->rank != map->source_rank) return false;
    for (int i = 0; i < map->rank; i++)
        if (!extent_is(map->sizes[i], source_sizes[i]) || !extent_is(map->starts[i], 0) ||
            (!extent_is(map->sizes[i], 1) && (map->sources[i] != i || !extent_is(map->steps[i], 1))))
            return false;
    return true;
}

static extent magnitude(symbols *s, extent step) {
    return extent_at_most(s, 0, step) ? step : extent_sub(s, 0, step);
}

/* Whether axis `i` steps from component to component by a running sum. */
static bool steps_by_sum(const symbols *s, const axis_map *map, int i) {
    return is_ragged(s, map->steps[i]) && extent_is(polynomial_of(s, map->steps[i])->count, map->sizes[i]);
}

/* Lists the axes that move along one source axis, finest first. Among equal steps the later axis is
 * the finer, as in row-major order. */
static int axes_along(symbols *s, const axis_map *map, int source_axis, int *axes) {
    int64_t keys[LZ_MAX_RANK];
    int count = 0;
    for (int i = map->rank - 1; i >= 0; i--) {
        if (map->sources[i] != source_axis || extent_is(map->sizes[i], 1)) continue;
        int64_t key = larger(extent_hint(s, magnitude(s, map->steps[i])), 1);
        if (steps_by_sum(s, map, i)) key = INT64_MAX;
        int at = count++;
        for (; at && keys[at - 1] > key; at--) {
            keys[at] = keys[at - 1];
            axes[at] = axes[at - 1];
        }
        keys[at] = key;
        axes[at] = i;
    }
    return count;
}

static bool broadcasts(symbols *s, const axis_map *map) {
    for (int i = 0; i < map->rank; i++)
        if (map->sources[i] == NO_AXIS && !extent_at_most(s, map->sizes[i], 1)) return true;
    return false;
}

bool map_is_injective(symbols *s, const axis_map *map) {
    if (shape_is_empty(map->rank, map->sizes)) return true;
    if (broadcasts(s, map)) return false;
    for (int j = 0; j < map->source_rank; j++) {
        int axes[LZ_MAX_RANK], count = axes_along(s, map, j, axes);
        extent reach = extent_of(1);
        for (int k = 0; k < count; k++) {
            extent step = magnitude(s, map->steps[axes[k]]), size = map->sizes[axes[k]];
            if (!extent_at_most(s, reach, step) && !extent_at_most(s, size, 1)) return false;
            if (k + 1 < count) reach = extent_add(s, reach, extent_mul(s, step, extent_sub(s, size, 1)));
        }
    }
    return true;
}

bool map_covers(symbols *s, const axis_map *map, const extent *source_sizes, int *order) {
    int placed = 0;
    for (int i = 0; i < map->rank; i++) {
        if (extent_is(map->sizes[i], 1))
            order[placed++] = i;
        else if (map->sources[i] == NO_AXIS)
            return false;
    }
    int units = placed;
    for (int j = 0; j < map->source_rank; j++) {
        int axes[LZ_MAX_RANK], count = axes_along(s, map, j, axes);
        extent covered = extent_of(1);
        for (int k = 0; k < count; k++) {
            if (!extent_is(map->steps[axes[k]], covered)) return false;
            covered = extent_span(s, map->sizes[axes[k]], covered);
        }
        if (!extent_is(map->starts[j], 0) || !extent_is(covered, source_sizes[j])) return false;
        while (count) order[placed++] = axes[--count];
    }
    /* Put each axis of size 1 back after its old neighbour, so that a map in order needs no permutation. */
    for (int at = units - 1; at >= 0; at--)
        for (int k = at; k + 1 < map->rank && order[k + 1] < order[k]; k++) {
            int unit = order[k];
            order[k] = order[k + 1];
            order[k + 1] = unit;
        }
    return true;
}

void map_range(symbols *s, const axis_map *map, int source_axis, extent *least, extent *greatest) {
    *least = *greatest = map->starts[source_axis];
    for (int i = 0; i < map->rank; i++) {
        if (map->sources[i] != source_axis) continue;
        if (steps_by_sum(s, map, i)) {
            extent start = extent_prefix(s, map->sizes[i], map->steps[i]);
            *least = extent_add(s, *least, start);
            *greatest = extent_add(s, *greatest, start);
        } else {
            extent *end = extent_at_most(s, 0, map->steps[i]) ? greatest : least;
            *end = extent_add(s, *end, extent_mul(s, map->steps[i], extent_sub(s, map->sizes[i], 1)));
        }
    }
}

/* A ragged source is only ever entered one component at a time, by the same component axis. */
static bool keeps_components(const axis_map *map, int component, extent count) {
    int first = 0;
    while (first < map->rank && !extent_is(map->sizes[first], count)) first++;
    for (int i = 0; i < map->rank; i++)
        if ((map->sources[i] == component) != (i == first)) return false;
    return first < map->rank && extent_is(map->steps[first], 1) && extent_is(map->starts[component], 0);
}

bool map_in_bounds(symbols *s, const axis_map *map, const extent *source_sizes) {
    if (shape_is_empty(map->rank, map->sizes)) return true;
    int component = shape_component_axis(s, map->source_rank, source_sizes);
    bool fits = component == NO_AXIS || keeps_components(map, component, source_sizes[component]);
    for (int j = 0; fits && j < map->source_rank; j++) {
        extent least, greatest;
        map_range(s, map, j, &least, &greatest);
        fits = extent_at_most(s, 0, least) && extent_at_most(s, extent_add(s, greatest, 1), source_sizes[j]);
    }
    return fits || extent_equal(s, shape_volume(s, map->rank, map->sizes), 0);
}

/* The greatest number that divides `divisor` and every step along one source axis. */
static int64_t common_step(const axis_map *map, int source_axis, int64_t divisor) {
    for (int i = 0; i < map->rank; i++)
        if (map->sources[i] == source_axis)
            divisor = is_constant(map->steps[i]) ? common_divisor(divisor, constant_of(map->steps[i])) : 1;
    return divisor;
}

bool maps_are_disjoint(symbols *s, const axis_map *a, const axis_map *b) {
    for (int j = 0; j < a->source_rank; j++) {
        extent a_least, a_greatest, b_least, b_greatest;
        map_range(s, a, j, &a_least, &a_greatest);
        map_range(s, b, j, &b_least, &b_greatest);
        extent a_gap = extent_sub(s, b_least, a_greatest), b_gap = extent_sub(s, a_least, b_greatest);
        if (is_ragged(s, a_gap) || is_ragged(s, b_gap)) continue;
        if (extent_at_most(s, 1, a_gap) || extent_at_most(s, 1, b_gap)) return true;
        int64_t step = common_step(b, j, common_step(a, j, 0));
        extent shift = extent_sub(s, a->starts[j], b->starts[j]);
        if (step && is_constant(shift) && constant_of(shift) % step) return true;
    }
    return false;
}

void map_addresses(symbols *s, const axis_map *map, const extent *source_strides, view_info *view) {
    view->rank = map->rank;
    view->offset = extent_of(0);
    for (int j = 0; j < map->source_rank; j++)
        view->offset = extent_add(s, view->offset, extent_mul(s, map->starts[j], source_strides[j]));
    for (int i = 0; i < map->rank; i++) {
        view->sizes[i] = map->sizes[i];
        view->strides[i] =
            map->sources[i] == NO_AXIS ? extent_of(0) : extent_mul(s, map->steps[i], source_strides[map->sources[i]]);
    }
}
