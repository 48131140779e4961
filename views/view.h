/* View info and its algebra. Everything here is a pure function of extents. */
#ifndef VIEWS_VIEW_H
#define VIEWS_VIEW_H

#include "views/extent.h"

/* How a tensor addresses its storage, in elements. Only the first `rank` entries mean anything. */
typedef struct view_info {
    int rank;
    extent offset;
    extent sizes[LZ_MAX_RANK], strides[LZ_MAX_RANK];
} view_info;

/* How a view's indices give its source's: source index j is starts[j] plus steps[i] * index i for
 * each axis i with sources[i] == j. That covers permute, slice, flip, split and sliding windows. A
 * broadcast axis has NO_AXIS and a step of 0. */
enum { NO_AXIS = -1 };

typedef struct axis_map {
    int rank, source_rank;
    extent sizes[LZ_MAX_RANK], steps[LZ_MAX_RANK], starts[LZ_MAX_RANK];
    int8_t sources[LZ_MAX_RANK];
} axis_map;

/* ---- Shapes ---- */

/* The number of elements. Overflow is a failure. */
extent shape_volume(symbols *s, int rank, const extent *sizes);

/* Whether it is within LZ_MAX_ELEMENTS. A saved program needs no guard for that, since it is verified for each size. */
static inline bool volume_is_allowed(symbols *s, extent volume) {
    return extent_at_most(s, s->avoids_guards ? extent_of(extent_hint(s, volume)) : volume, LZ_MAX_ELEMENTS);
}

/* Whether some size is the constant 0. */
bool shape_is_empty(int rank, const extent *sizes);

/* The component axis, or NO_AXIS if no size is ragged. */
int shape_component_axis(const symbols *s, int rank, const extent *sizes);

/* PyTorch's contiguous strides. */
void shape_strides(symbols *s, int rank, const extent *sizes, extent *strides);

/* Joins each axis in `joined` to the next one. Returns the new rank. */
int shape_merge(symbols *s, int rank, const extent *sizes, axis_set joined, extent *merged);

/* Such as "[3, *, 4]", with current values, for messages. */
typedef struct shape_name {
    char text[LZ_MAX_RANK * 22 + 4];
} shape_name;
shape_name shape_describe(const symbols *s, int rank, const extent *sizes);

/* ---- View info ---- */

void view_contiguous(symbols *s, view_info *view, int rank, const extent *sizes);
void view_copy(view_info *to, const view_info *from);
bool view_is_contiguous(symbols *s, const view_info *view);

static inline void drop_dimension(view_info *view, int axis) {
    view->rank--;
    for (int i = axis; i < view->rank; i++) {
        view->sizes[i] = view->sizes[i + 1];
        view->strides[i] = view->strides[i + 1];
    }
}

/* The caller has checked that there is room. */
static inline void add_dimension(view_info *view, int axis, extent size, extent stride) {
    for (int i = view->rank++; i > axis; i--) {
        view->sizes[i] = view->sizes[i - 1];
        view->strides[i] = view->strides[i - 1];
    }
    view->sizes[axis] = size;
    view->strides[axis] = stride;
}

/* Whether two indices of `view` address one element. Exact, so it may allocate. */
bool view_overlaps_itself(symbols *s, const view_info *view);

/* Expresses `view` of a row-major value of shape `sizes` as a map of axes. Returns the axes that must
 * first be joined to their next neighbours; `map` then addresses that merged shape. */
axis_set view_resolve(symbols *s, const view_info *view, int rank, const extent *sizes, axis_map *map);

/* ---- Maps of axes ---- */

void map_identity(axis_map *map, int rank, const extent *sizes);

/* Axis i of the result is axis order[i] of the source. */
void map_permutation(axis_map *map, int rank, const extent *source_sizes, const int *order);

/* The source's axes become, in order, the axes `kept` of `sizes`; the others are broadcast. */
void map_broadcast(axis_map *map, int rank, const extent *sizes, axis_set kept);

/* Gives `map` a new last axis. One of size 1, or with a step of 0, is a broadcast axis. */
void map_append_axis(axis_map *map, extent size, int source, extent step);

/* `map` at index 0 of the axes `dropped`. */
axis_map map_without_axes(const axis_map *map, axis_set dropped);

/* `outer` of `inner` of a source, as one map. `result` may not be either of them. */
void map_compose(symbols *s, const axis_map *outer, const axis_map *inner, axis_map *result);

bool map_equal(const axis_map *a, const axis_map *b);
bool map_is_identity(const axis_map *map, const extent *source_sizes);

/* Whether no source element is addressed twice. It may say no when it cannot tell. */
bool map_is_injective(symbols *s, const axis_map *map);

/* If `map` only reorders and splits all of its source's axes, sets `order` to the permutation of its
 * own axes that puts the elements in the source's row-major order, and returns true. */
bool map_covers(symbols *s, const axis_map *map, const extent *source_sizes, int *order);

/* The least and greatest index that `map` gives on one source axis. */
void map_range(symbols *s, const axis_map *map, int source_axis, extent *least, extent *greatest);

/* Whether every index that `map` gives lies inside its source. */
bool map_in_bounds(symbols *s, const axis_map *map, const extent *source_sizes);

/* Whether two maps of one source share no element. It may say no when it cannot tell. */
bool maps_are_disjoint(symbols *s, const axis_map *a, const axis_map *b);

/* The strides and offset of `map` over a source with these strides. */
void map_addresses(symbols *s, const axis_map *map, const extent *source_strides, view_info *view);

#endif
