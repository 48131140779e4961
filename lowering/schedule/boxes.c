/* What is left of a shape when the parts that updates write are taken out. */
#include "lowering/schedule/schedule.h"

typedef struct bounds {
    extent low[LZ_MAX_RANK], high[LZ_MAX_RANK]; /* high is one past the end */
} bounds;

/* An update's map is injective, so it fills its bounding box exactly if their volumes agree. */
static bool bound_exactly(symbols *s, const axis_map *map, bounds *b) {
    extent sizes[LZ_MAX_RANK];
    for (int j = 0; j < map->source_rank; j++) {
        map_range(s, map, j, &b->low[j], &b->high[j]);
        b->high[j] = extent_add(s, b->high[j], 1);
        sizes[j] = extent_sub(s, b->high[j], b->low[j]);
    }
    for (int j = 0; j < map->source_rank; j++)
        if (is_ragged(s, sizes[j]) && shape_component_axis(s, map->source_rank, sizes) == NO_AXIS) return false;
    return extent_is(shape_volume(s, map->source_rank, sizes), shape_volume(s, map->rank, map->sizes));
}

static bool contains(symbols *s, const axis_map *box, const bounds *b) {
    for (int j = 0; j < box->rank; j++)
        if (!extent_at_most(s, box->starts[j], b->low[j]) ||
            !extent_at_most(s, b->high[j], extent_add(s, box->starts[j], box->sizes[j])))
            return false;
    return true;
}

static void add_slab(symbols *s, box_list *list, const axis_map *box, int axis, extent low, extent high) {
    if (extent_equal(s, low, high)) return;
    axis_map *slab = &list->boxes[list->count++];
    *slab = *box;
    slab->starts[axis] = low;
    slab->sizes[axis] = extent_sub(s, high, low);
}

bool boxes_remove(symbols *s, box_list *list, const axis_map *map) {
    bounds b;
    if (list->count - 1 + 2 * map->source_rank > COUNT_OF(list->boxes) || !bound_exactly(s, map, &b)) return false;
    for (int i = 0; i < list->count; i++) {
        axis_map box = list->boxes[i];
        if (!contains(s, &box, &b)) continue;
        /* Ragged work needs whole component axes, which a slab across one would not have. */
        int component = shape_component_axis(s, map->rank, map->sizes);
        int across = component == NO_AXIS ? shape_component_axis(s, box.rank, box.sizes) : map->sources[component];
        if (component != NO_AXIS && (across == NO_AXIS || !extent_equal(s, map->sizes[component], box.sizes[across])))
            return false;
        memmove(&list->boxes[i], &list->boxes[i + 1], sizeof box * (--list->count - i));
        if (component != NO_AXIS) box.sizes[across] = map->sizes[component];
        for (int j = 0; j < box.rank; j++) {
            add_slab(s, list, &box, j, box.starts[j], b.low[j]);
            add_slab(s, list, &box, j, b.high[j], extent_add(s, box.starts[j], box.sizes[j]));
            box.starts[j] = b.low[j];
            if (j != across) box.sizes[j] = extent_sub(s, b.high[j], b.low[j]);
        }
        return true;
    }
    return false;
}
