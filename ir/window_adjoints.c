#include "ir/window_adjoints.h"

#include <math.h>

#include "ir/adjoints.h"
#include "ir/contractions.h"
#include "ir/shorthand.h"

enum {
    MAX_WINDOWS = 3,
    LEAST_COPIED_VOLUME = 1 << 22, /* a product is quicker with a smaller copy of the windows than without */
    LEAST_COPIED_GROWTH = 4,       /* of that copy over the windows' source, and over the other factor */
};

/* Two axes of a map that overlap on one axis of its source: which window, and which of its elements. */
typedef struct window {
    int position, tap;
} window;

typedef struct window_list {
    int count;
    window at[MAX_WINDOWS];
    axis_set positions, taps;
} window_list;

/* The windows of a map whose other axes do not overlap; otherwise none. Of each pair of axes, the position is the one
 * in `positions` if only one is, and else the longer. */
static window_list find_windows(symbols *s, const axis_map *map, axis_set positions) {
    window_list found = {0};
    for (int j = 0; j < map->source_rank; j++) {
        axis_set axes = 0;
        for (int i = 0; i < map->rank; i++)
            if (map->sources[i] == j) axes |= axis_bit(i);
        axis_map along = map_without_axes(map, ~axes);
        if (map_is_injective(s, &along)) continue;
        if (along.rank != 2 || found.count == MAX_WINDOWS || !is_constant_in(along.steps[0], 1, INT32_MAX) ||
            !is_constant_in(along.steps[1], 1, INT32_MAX))
            return (window_list){0};
        int first = __builtin_ctz(axes), second = __builtin_ctz(axes & ~axis_bit(first));
        bool first_is_position = count_axes(axes & positions) == 1
                                     ? has_axis(positions, first)
                                     : extent_hint(s, along.sizes[0]) >= extent_hint(s, along.sizes[1]);
        window w = first_is_position ? (window){first, second} : (window){second, first};
        found.at[found.count++] = w;
        found.positions |= axis_bit(w.position);
        found.taps |= axis_bit(w.tap);
    }
    return found;
}

/* The contraction's axis that is at `place` among `own`. */
static int axis_at(axis_set own, int place) {
    for (; place; place--) own &= own - 1;
    return __builtin_ctz(own);
}

/* ---- The gradient of the windows' source ----
 *
 * Tap k of window o is element o * stride + k * dilation. Taps that are a whole number of strides apart reach the same
 * elements, and make a *phase*. Within a phase, element m sums tap j of window m - j * hop over j: a sliding window
 * again, over the cotangent. Phases that have equally many taps are summed together. */

typedef struct phase_group {
    int64_t first, count;  /* its phases, which are also their first taps */
    int64_t taps, spacing; /* of each phase */
    int64_t hop;
} phase_group;

/* The phases that have one tap more than the rest, or the rest. */
static phase_group phases_of(const axis_map *map, window w, bool are_longer) {
    int64_t stride = constant_of(map->steps[w.position]), dilation = constant_of(map->steps[w.tap]);
    int64_t taps = constant_of(map->sizes[w.tap]), common = common_divisor(stride, dilation), phases = stride / common,
            longer = taps % phases;
    return (phase_group){.first = are_longer ? 0 : longer,
                         .count = are_longer ? longer : phases - longer,
                         .taps = taps / phases + are_longer,
                         .spacing = phases,
                         .hop = dilation / common};
}

static int64_t margin_of(const phase_group *g) {
    return (g->taps - 1) * g->hop;
}

/* The part of a phase group's elements, [first, end), that is worth computing. */
typedef struct stretch {
    int64_t first;
    extent end;
} stretch;

/* Of a source that is padded, only the inside is. */
static stretch wanted_stretch(symbols *s, const node *source, const axis_map *map, window w, const phase_group *g) {
    stretch all = {0, extent_add(s, map->sizes[w.position], margin_of(g))};
    int axis = map->sources[w.position];
    axis_map inside = {0};
    if (source->op == OP_UPDATE && source->operands[0]->op == OP_CONSTANT) node_map(source, &inside);
    if (inside.rank != source->rank) return all;
    for (int i = 0; i < inside.rank; i++)
        if (inside.sources[i] != NO_AXIS && (inside.sources[i] != i || !extent_is(inside.steps[i], 1))) return all;
    extent start = extent_sub(s, inside.starts[axis], map->starts[axis]);
    if (!is_constant(start) || (inside.sources[axis] == NO_AXIS && !extent_is(inside.sizes[axis], 1))) return all;
    int64_t stride = constant_of(map->steps[w.position]), dilation = constant_of(map->steps[w.tap]);
    int64_t before = constant_of(start) - g->first * dilation;
    int64_t first = smaller(divide_up(larger(before - (g->count - 1) * dilation, 0), stride), margin_of(g));
    extent end = extent_floor_quotient(s, extent_add(s, inside.sizes[axis], before + stride - 1), extent_of(stride));
    bool ends_sooner = extent_surely_at_most(s, end, all.end) && extent_surely_at_most(s, first, end);
    return (stretch){first, ends_sooner ? end : all.end};
}

/* The cotangent as a contraction of `carrier`, which varies with the windows' positions, and `weights`, which vary with
 * their taps. Without weights it is the carrier, which has the taps as axes if it varies with them too. */
typedef struct factored {
    contraction axes; /* `a` is the carrier's */
    node *carrier, *weights;
    window_list windows; /* by the cotangent's axes */
} factored;

static bool factor_contraction(symbols *s, const axis_map *map, const node *cotangent, factored *f) {
    contraction c;
    node_contraction(cotangent, &c);
    bool is_second = has_axis(places_in(c.result, c.b), f->windows.at[0].position);
    axis_set own = is_second ? c.b : c.a, other = is_second ? c.a : c.b;
    window_list windows = find_windows(s, map, places_in(c.result, own));
    if (windows.positions & places_in(c.result, other) || windows.taps & places_in(c.result, own)) return false;
    c.a = own;
    c.b = other;
    *f = (factored){c, cotangent->operands[is_second], cotangent->operands[!is_second], windows};
    return true;
}

/* A convolution sums over one axis of channels. */
static void join_summed_axes(builder *b, factored *f) {
    contraction *c = &f->axes;
    for (int i = c->rank - 2; i >= 0; i--) {
        if (has_axis(c->result, i) || has_axis(c->result, i + 1)) continue;
        f->carrier = ir_merge(b, f->carrier, axis_bit(place_in(c->a, i)));
        f->weights = ir_merge(b, f->weights, axis_bit(place_in(c->b, i)));
        axis_set kept = first_axes(c->rank) & ~axis_bit(i + 1);
        contraction joined = {
            .a = places_in(kept, c->a), .b = places_in(kept, c->b), .result = places_in(kept, c->result)};
        joined.rank = shape_merge(b->symbols, c->rank, c->sizes, axis_bit(i), joined.sizes);
        *c = joined;
    }
}

static factored factor_cotangent(builder *b, const axis_map *map, node *cotangent) {
    axis_set all = first_axes(map->rank), repeated = 0;
    axis_map own = {0};
    if (cotangent->op == OP_VIEW) node_map(cotangent, &own);
    for (int i = 0; i < own.rank; i++)
        if (own.sources[i] == NO_AXIS) repeated |= axis_bit(i);
    factored f = {{map->rank, all, 0, all}, cotangent, NULL, find_windows(b->symbols, map, ~repeated)};
    memcpy(f.axes.sizes, map->sizes, sizeof(extent) * map->rank);
    if (!f.windows.count || (cotangent->op == OP_CONTRACT && factor_contraction(b->symbols, map, cotangent, &f)))
        return f;
    if (!(f.windows.taps & ~repeated)) {
        own = map_without_axes(&own, f.windows.taps);
        f.carrier = ir_view(b, cotangent->operands[0], &own);
        f.axes.a &= ~f.windows.taps;
    }
    return f;
}

/* A view under construction, of a value that has the axes `own` of a contraction. It has the axes `axes` of a new
 * one. */
typedef struct part {
    axis_set own, axes;
    axis_map map;
} part;

static part new_part(axis_set own) {
    return (part){own, .map.source_rank = count_axes(own)};
}

static void extend(part *p, int new_axis, int axis, extent size, int64_t step) {
    if (!has_axis(p->own, axis)) return;
    p->axes |= axis_bit(new_axis);
    map_append_axis(&p->map, size, place_in(p->own, axis), extent_of(step));
}

/* `x` between margins of zeros. */
static node *with_margins(builder *b, node *x, const int64_t *before, const int64_t *after) {
    axis_map map;
    extent shape[LZ_MAX_RANK];
    map_identity(&map, x->rank, shape_of(x));
    for (int i = 0; i < x->rank; i++) {
        map.starts[i] = extent_of(before[i]);
        shape[i] = extent_add(b->symbols, shape_of(x)[i], before[i] + after[i]);
    }
    return ir_update(b, ir_constant(b, x->dtype, x->rank, shape, (number){0}), &map, x);
}

/* At each index of `tap`, `x` moved along `position` as far as that tap of the phase asks, with zeros moved in. */
static node *skewed(builder *b, node *x, int position, int tap, const phase_group *g) {
    extent shape[LZ_MAX_RANK], length = shape_of(x)[position];
    memcpy(shape, shape_of(x), sizeof(extent) * x->rank);
    shape[position] = extent_add(b->symbols, length, margin_of(g));
    node *shift = with_constant(b, OP_MUL, ir_iota(b, LZ_INT64, x->rank, shape, tap), (double)g->hop);
    node *index = plus(b, ir_iota(b, LZ_INT64, x->rank, shape, position), shift);
    index = with_constant(b, OP_SUB, index, (double)margin_of(g));
    node *is_outside =
        either(b, with_constant(b, OP_LT, index, 0), at_most(b, ir_extent(b, x->rank, shape, length), index));
    return replaced(b, ir_gather(b, x, index, position), is_outside, 0);
}

/* The new axes come in a convolution's order: those outside the windows, phases, positions, summed axes and taps. */
static void add_phases(builder *b, node **sum, const node *source, const axis_map *map, const factored *f,
                       const phase_group *groups) {
    const contraction *c = &f->axes;
    const window_list *windows = &f->windows;
    part carrier = new_part(c->a), weights = new_part(c->b), result = new_part(c->result);
    part *parts[] = {&carrier, &weights, &result};
    int rank = 0, positions[MAX_WINDOWS], taps[MAX_WINDOWS];
    bool is_skewed = c->a == first_axes(c->rank) && !f->weights;
    part *tapped = is_skewed ? &carrier : &weights;
    for (int k = 0; k < windows->count; k++) {
        positions[k] = axis_at(c->result, windows->at[k].position);
        taps[k] = axis_at(c->result, windows->at[k].tap);
    }
    for (int i = 0; i < c->rank; i++) {
        if (!has_axis(c->result, i) || has_axis(windows->positions | windows->taps, place_in(c->result, i))) continue;
        for (int p = 0; p < COUNT_OF(parts); p++) extend(parts[p], rank, i, c->sizes[i], 1);
        rank++;
    }
    for (int k = 0; k < windows->count; k++, rank++) {
        extent count = extent_of(groups[k].count);
        result.map.starts[windows->at[k].tap] = extent_of(groups[k].first);
        extend(&result, rank, taps[k], count, 1);
        if (has_axis(tapped->own, taps[k]))
            extend(tapped, rank, taps[k], count, 1);
        else
            extend(&carrier, rank, positions[k], count, 0);
    }
    int first_position = rank;
    int64_t before[LZ_MAX_RANK] = {0}, after[LZ_MAX_RANK] = {0};
    for (int k = 0; k < windows->count; k++, rank++) {
        extent length = c->sizes[positions[k]];
        int64_t margin = margin_of(&groups[k]);
        stretch wanted = is_skewed ? (stretch){0, extent_add(b->symbols, length, margin)}
                                   : wanted_stretch(b->symbols, source, map, windows->at[k], &groups[k]);
        extent reach = extent_sub(b->symbols, wanted.end, wanted.first),
               beyond = extent_sub(b->symbols, wanted.end, length);
        before[place_in(c->a, positions[k])] = margin - wanted.first;
        after[place_in(c->a, positions[k])] = is_constant(beyond) ? larger(constant_of(beyond), 0) : margin;
        result.map.starts[windows->at[k].position] = extent_of(wanted.first);
        extend(&result, rank, positions[k], reach, 1);
        extend(&carrier, rank, positions[k], is_skewed ? length : reach, 1);
    }
    for (int i = 0; i < c->rank; i++) {
        if (has_axis(c->result, i)) continue;
        extend(&carrier, rank, i, c->sizes[i], 1);
        extend(&weights, rank++, i, c->sizes[i], 1);
    }
    int first_tap = rank;
    for (int k = 0; k < windows->count; k++, rank++) {
        const phase_group *g = &groups[k];
        if (!is_skewed) extend(&carrier, rank, positions[k], extent_of(g->taps), g->hop);
        if (!has_axis(tapped->own, taps[k])) continue;
        tapped->map.starts[place_in(tapped->own, taps[k])] = extent_of(g->first + (g->taps - 1) * g->spacing);
        extend(tapped, rank, taps[k], extent_of(g->taps), -g->spacing);
    }

    node *terms = ir_view(b, is_skewed ? f->carrier : with_margins(b, f->carrier, before, after), &carrier.map);
    for (int k = 0; is_skewed && k < windows->count; k++)
        terms = skewed(b, terms, first_position + k, first_tap + k, &groups[k]);
    node *total = f->weights ? ir_contract(b, terms, carrier.axes, ir_view(b, f->weights, &weights.map), weights.axes,
                                           result.axes)
                             : ir_reduce(b, OP_SUM, terms, carrier.axes & ~result.axes);
    axis_map region;
    map_compose(b->symbols, &result.map, map, &region);
    add_through_map(b, sum, source, &region, total);
}

bool add_through_windows(builder *b, node **sum, const node *source, const axis_map *map, node *cotangent) {
    factored f = factor_cotangent(b, map, cotangent);
    int count = f.windows.count;
    if (count && f.weights) join_summed_axes(b, &f);
    if (!count || !f.carrier || f.axes.rank + count > LZ_MAX_RANK) return false;
    bool has_sums = false; /* otherwise the phases are the taps again */
    for (int k = 0; k < count; k++) {
        if (!is_constant(map->sizes[f.windows.at[k].tap])) return false;
        has_sums |= constant_of(map->sizes[f.windows.at[k].tap]) > phases_of(map, f.windows.at[k], false).spacing;
    }
    if (!has_sums) return false;
    for (int choice = 0; choice < 1 << count; choice++) {
        phase_group groups[MAX_WINDOWS];
        bool has_taps = true;
        for (int k = 0; k < count; k++) {
            groups[k] = phases_of(map, f.windows.at[k], choice >> k & 1);
            has_taps &= groups[k].count && groups[k].taps;
        }
        if (has_taps) add_phases(b, sum, source, map, &f, groups);
    }
    return true;
}

/* ---- The gradient of what the windows are multiplied by ---- */

/* The windows `map` of `source`, over a copy that has the other axes outermost and in the windows' order. */
static node *over_planes(builder *b, node *source, const axis_map *map, const window_list *windows) {
    axis_set sliding = windows->positions | windows->taps;
    axis_map planes = map_without_axes(map, sliding), over = *map;
    int first_sliding = planes.rank;
    memset(over.starts, 0, sizeof over.starts);
    over.source_rank = first_sliding + windows->count;
    for (int i = 0; i < map->rank; i++) {
        if (has_axis(sliding, i) || map->sources[i] == NO_AXIS) continue;
        over.sources[i] = (int8_t)place_in(~sliding, i);
        over.steps[i] = extent_of(1);
    }
    for (int k = 0; k < windows->count; k++) {
        window w = windows->at[k];
        int axis = map->sources[w.tap];
        map_append_axis(&planes, extent_sub(b->symbols, shape_of(source)[axis], map->starts[axis]), axis, extent_of(1));
        over.sources[w.position] = over.sources[w.tap] = (int8_t)(first_sliding + k);
    }
    /* Views of views are joined, so only an op between them makes the copy. */
    return ir_view(b, with_constant(b, OP_MUL, ir_view(b, source, &planes), 1), &over);
}

bool reorder_as_convolution(builder *b, contraction *whole, node **first, node **second, int *back) {
    symbols *s = b->symbols;
    int side = typical_elements(s, *second) > typical_elements(s, *first);
    node *x = side ? *second : *first, *y = side ? *first : *second;
    double volume = typical_elements(s, x);
    if (x->op != OP_VIEW || x->dtype != LZ_FLOAT32 || volume < LEAST_COPIED_VOLUME ||
        volume < LEAST_COPIED_GROWTH * fmax(typical_elements(s, x->operands[0]), typical_elements(s, y)))
        return false;
    for (int i = 0; i < x->extent_count; i++)
        if (!is_constant(extent_in(x, i))) return false;
    contraction c = *whole;
    axis_set own = side ? c.b : c.a, other = side ? c.a : c.b, sliding = 0, outputs = 0;
    axis_map map;
    node_map(x, &map);
    window_list windows = find_windows(s, &map, places_in(own, c.result));
    for (int i = 0; i < c.rank; i++) {
        if (has_axis(own, i) && has_axis(windows.positions | windows.taps, place_in(own, i))) sliding |= axis_bit(i);
        if (!has_axis(own, i) && !extent_is(c.sizes[i], 1)) outputs |= axis_bit(i);
    }
    /* With one output for each group, loops read the windows where they lie. */
    if (!windows.count || !outputs || windows.positions & places_in(own, other) ||
        windows.taps & places_in(own, c.result))
        return false;

    axis_set kept = c.result & ~sliding, summed = ~c.result;
    axis_set groups[] = {kept & ~other,      kept & own & other, kept & ~own,
                         c.result & sliding, summed & ~sliding,  summed & sliding};
    int order[LZ_MAX_RANK], own_order[LZ_MAX_RANK];
    order_by_groups(groups, COUNT_OF(groups), c.rank, order);
    for (int i = 0, own_placed = 0; i < c.rank; i++) {
        if (has_axis(c.result, order[i])) back[place_in(c.result, order[i])] = i;
        if (has_axis(own, order[i])) own_order[own_placed++] = place_in(own, order[i]);
    }
    axis_map permutation, ordered;
    map_permutation(&permutation, x->rank, shape_of(x), own_order);
    map_compose(s, &permutation, &map, &ordered);
    windows = find_windows(s, &ordered, 0);
    int own_back[LZ_MAX_RANK];
    for (int i = 0; i < x->rank; i++) own_back[own_order[i]] = i;
    x = ir_permute(b, over_planes(b, x->operands[0], &ordered, &windows), own_back);
    node *n = ir_contract_in_order(b, &c, side ? y : x, side ? x : y, order);
    if (n->op != OP_CONTRACT) return false;
    node_contraction(n, whole);
    *first = n->operands[0], *second = n->operands[1];
    return true;
}
