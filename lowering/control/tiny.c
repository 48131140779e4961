/* In a loop over a few elements, the time goes to the chain from one iteration to the next. Each value that is stored
 * adds a trip through memory to it, and a slow one if a vector is then loaded from several stores. */
#include "ir/shorthand.h"
#include "lowering/control/control.h"

/* If the update sets all of one index of one axis, as a stack does, returns that axis. Sets `spread` to the map that
 * repeats its value along it. */
static int stacked_axis(const node *update, axis_map *spread) {
    axis_map map;
    node_map(update, &map);
    map_broadcast(spread, update->rank, shape_of(update), 0);
    spread->source_rank = map.rank;
    memset(spread->starts, 0, sizeof spread->starts);
    for (int i = 0; i < map.rank; i++) {
        int axis = map.sources[i];
        if (axis == NO_AXIS) continue;
        if (!extent_is(map.steps[i], 1) || !extent_is(map.sizes[i], shape_of(update)[axis])) return NO_AXIS;
        spread->sources[axis] = (int8_t)i;
        spread->steps[axis] = extent_of(1);
    }
    int found = NO_AXIS;
    for (int axis = 0; axis < update->rank; axis++) {
        if (spread->sources[axis] != NO_AXIS || extent_is(shape_of(update)[axis], 1)) continue;
        if (found != NO_AXIS) return NO_AXIS;
        found = axis;
    }
    return found;
}

node *tiny_stack_as_selection(const lowering *l, builder *b, const node *update, node *const *operands) {
    extent volume = shape_volume(b->symbols, update->rank, shape_of(update));
    if (!l->is_body || !is_constant_in(volume, 1, l->tuning->largest_selected_stack)) return NULL;
    axis_map map, spread;
    int axis = stacked_axis(update, &spread);
    if (axis == NO_AXIS || shape_is_empty(operands[1]->rank, shape_of(operands[1]))) return NULL;
    node_map(update, &map);
    node *places = ir_iota(b, LZ_INT64, update->rank, shape_of(update), axis);
    node *is_chosen = equals(b, places, ir_extent(b, update->rank, shape_of(update), map.starts[axis]));
    return ir_where(b, is_chosen, ir_view(b, operands[1], &spread), operands[0]);
}
