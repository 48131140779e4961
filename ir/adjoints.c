#include "ir/adjoints.h"

#include "ir/contractions.h"
#include "ir/window_adjoints.h"

enum {
    MAX_UPDATES_SKIPPED = 64,     /* keeps the adjoint of a long chain of updates linear in its length */
    MAX_WINDOW_OFFSETS = 128,     /* past this many updates, one sum or one scatter is the smaller graph */
    MAX_STORED_WINDOWS = 1 << 14, /* elements of a product for each element of each window */
};

node *read_region(builder *b, node *x, const axis_map *map) {
    for (int skipped = 0; x && x->op == OP_UPDATE && skipped < MAX_UPDATES_SKIPPED; skipped++) {
        axis_map written;
        node_map(x, &written);
        if (!maps_are_disjoint(b->symbols, &written, map)) break;
        x = x->operands[0];
    }
    bool is_zero = !x || (x->op == OP_CONSTANT && node_constant(x).real == 0 && node_constant(x).imag == 0);
    return is_zero ? NULL : ir_view(b, x, map);
}

axis_set map_broadcast_axes(const axis_map *map) {
    axis_set axes = 0;
    for (int i = 0; i < map->rank; i++)
        if (map->sources[i] == NO_AXIS && !extent_is(map->sizes[i], 1)) axes |= axis_bit(i);
    return axes;
}

/* The count atom of the map's ragged extents, or 0 if it has none. */
static extent components_of(const symbols *s, const axis_map *map) {
    for (int i = 0; i < map->rank; i++) {
        if (is_ragged(s, map->sizes[i])) return polynomial_of(s, map->sizes[i])->count;
        if (is_ragged(s, map->steps[i])) return polynomial_of(s, map->steps[i])->count;
    }
    for (int j = 0; j < map->source_rank; j++)
        if (is_ragged(s, map->starts[j])) return polynomial_of(s, map->starts[j])->count;
    return extent_of(0);
}

/* The broadcast axes, but for the component axis while anything else varies along it. */
static axis_set summable_axes(const symbols *s, const axis_map *map) {
    axis_set axes = map_broadcast_axes(map);
    axis_map rest = map_without_axes(map, axes);
    extent count = components_of(s, &rest);
    for (int i = 0; !extent_is(count, 0) && i < map->rank; i++)
        if (extent_is(map->sizes[i], count)) return axes & ~axis_bit(i);
    return axes;
}

/* A sum over a product's batch axes joins the product's own sum, so a factor that was broadcast to the batch
 * never has a gradient for each item. */
static node *sum_over(builder *b, node *x, axis_set axes) {
    if (!axes || x->op != OP_CONTRACT) return ir_reduce(b, OP_SUM, x, axes);
    contraction c;
    node_contraction(x, &c);
    axis_set summed = 0;
    for (int i = 0, axis = 0; i < c.rank; i++)
        if (has_axis(c.result, i) && has_axis(axes, axis++)) summed |= axis_bit(i);
    if (summed & ~(c.a & c.b)) return ir_reduce(b, OP_SUM, x, axes);
    return ir_contract_at(b, precision_of(x), x->operands[0], c.a, x->operands[1], c.b, c.result & ~summed);
}

static void add_to_region(builder *b, node **sum, const node *source, const axis_map *map, node *term) {
    node *old = read_region(b, *sum, map);
    *sum = ir_update(b, derivative_or_zeros(b, *sum, source), map, old ? ir_binary(b, OP_ADD, old, term) : term);
}

/* Chooses short axes, such as a sliding window's, that leave the map injective once they are fixed.
 * Returns how many values they take together, or 0 if there is no such choice. */
static int choose_offsets(symbols *s, const axis_map *map, axis_set *offsets) {
    int64_t count = 1;
    *offsets = 0;
    for (int j = 0; j < map->source_rank; j++) {
        axis_set unfixed = 0;
        for (int i = 0; i < map->rank; i++)
            if (map->sources[i] == j) unfixed |= axis_bit(i);
        for (axis_map along; along = map_without_axes(map, ~unfixed), !map_is_injective(s, &along);) {
            int shortest = NO_AXIS;
            for (int i = 0; i < map->rank; i++)
                if (has_axis(unfixed, i) && is_constant(map->sizes[i]) &&
                    (shortest == NO_AXIS || constant_of(map->sizes[i]) <= constant_of(map->sizes[shortest])))
                    shortest = i;
            if (shortest == NO_AXIS || constant_of(map->sizes[shortest]) > MAX_WINDOW_OFFSETS / count) return 0;
            count *= constant_of(map->sizes[shortest]);
            unfixed &= ~axis_bit(shortest);
            *offsets |= axis_bit(shortest);
        }
    }
    return (int)count;
}

static void add_by_offsets(builder *b, node **sum, const node *source, const axis_map *map, node *cotangent,
                           axis_set offsets, int count) {
    for (int combination = 0; combination < count; combination++) {
        axis_map whole, region;
        map_identity(&whole, map->rank, map->sizes);
        axis_map part = map_without_axes(&whole, offsets);
        for (int64_t i = map->rank - 1, rest = combination; i >= 0; i--) {
            if (!has_axis(offsets, (int)i)) continue;
            part.starts[i] = extent_of(rest % constant_of(map->sizes[i]));
            rest /= constant_of(map->sizes[i]);
        }
        map_compose(b->symbols, &part, map, &region);
        add_to_region(b, sum, source, &region, ir_view(b, cotangent, &part));
    }
}

static node *flattened(builder *b, node *x) {
    extent volume = shape_volume(b->symbols, x->rank, shape_of(x));
    return ir_reshape(b, x, 1, &volume);
}

static void add_by_addresses(builder *b, node **sum, const node *source, const axis_map *map, node *cotangent) {
    node *sums = flattened(b, derivative_or_zeros(b, *sum, source));
    node *places = ir_reshape(b, ir_iota(b, LZ_INT64, 1, shape_of(sums), 0), source->rank, shape_of(source));
    sums = ir_scatter(b, OP_SCATTER_ADD, sums, flattened(b, ir_view(b, places, map)), flattened(b, cotangent), 0);
    *sum = ir_reshape(b, sums, source->rank, shape_of(source));
}

void add_through_map(builder *b, node **sum, const node *source, const axis_map *map, node *cotangent) {
    if (shape_is_empty(map->rank, map->sizes) || shape_is_empty(source->rank, shape_of(source))) return;
    symbols *s = b->symbols;
    axis_set summed = summable_axes(s, map), offsets;
    axis_map rest = map_without_axes(map, summed);
    cotangent = sum_over(b, cotangent, summed);
    int order[LZ_MAX_RANK];
    if (has_derivative(source) && map_covers(s, &rest, shape_of(source), order)) {
        derivative_add(b, sum, source, ir_reshape(b, ir_permute(b, cotangent, order), source->rank, shape_of(source)));
        return;
    }
    /* Updates compute their parts of the cotangent as they go, unless it is a product, which would be stored.
     * Wider ones have no convolution to go to, and would store as much. */
    int count = map_broadcast_axes(&rest) ? 0 : choose_offsets(s, &rest, &offsets);
    bool is_large_product =
        cotangent->op == OP_CONTRACT && cotangent->dtype == LZ_FLOAT32 &&
        !is_constant_in(shape_volume(s, cotangent->rank, shape_of(cotangent)), 0, MAX_STORED_WINDOWS);
    bool prefers_sums = !count || (count > 1 && is_large_product);
    if (prefers_sums && extent_is(components_of(s, &rest), 0) && add_through_windows(b, sum, source, &rest, cotangent))
        return;
    if (count)
        add_by_offsets(b, sum, source, &rest, cotangent, offsets, count);
    else
        add_by_addresses(b, sum, source, &rest, cotangent);
}

bool add_through_shared_table(builder *b, node **sum, const node *source, const axis_map *map, node *index, int axis,
                              node *cotangent) {
    axis_set shared = map_broadcast_axes(map) & ~axis_bit(axis), lookups = shared | axis_bit(axis);
    axis_map table = map_without_axes(map, shared);
    int component = shape_component_axis(b->symbols, index->rank, shape_of(index));
    if (!shared || !extent_is(components_of(b->symbols, &table), 0) ||
        (component != NO_AXIS && !has_axis(shared, component)))
        return false;

    /* Bring the axes that count lookups together, where the table has `axis`, and merge them. */
    axis_set before = first_axes(axis) & ~shared, groups[] = {before, lookups, ~(before | lookups)};
    int order[LZ_MAX_RANK], position = count_axes(before);
    order_by_groups(groups, COUNT_OF(groups), index->rank, order);
    axis_set joined = first_axes(count_axes(shared)) << position;
    node *zeros = ir_constant(b, cotangent->dtype, table.rank, table.sizes, (number){0});
    node *sums = ir_scatter(b, OP_SCATTER_ADD, zeros, ir_merge(b, ir_permute(b, index, order), joined),
                            ir_merge(b, ir_permute(b, cotangent, order), joined), position);
    add_through_map(b, sum, source, &table, sums);
    return true;
}
