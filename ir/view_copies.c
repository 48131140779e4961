#include "ir/view_copies.h"

#include "ir/shorthand.h"
#include "ir/simplify.h"
#include "ir/writes.h"

/* Addressing each element by itself must beat a copy of them all. */
enum { LEAST_SAVING = 8 };

/* Each round sees through one more transform or program. */
enum { MOST_ROUNDS = 4 };

/* A node that has the elements of a view of memory, in row-major order. */
typedef struct alias {
    const node *view;      /* that view, or NULL for any other node */
    bool is_copy;          /* it would have to be stored */
    bool is_put_back;      /* it is a write, and what follows from it ends where the view lies */
    const node *puts_back; /* of the update that does that: the view */
    node *memory;          /* in the new graph, as it is after this node */
} alias;

/* Some elements of an alias. */
typedef struct place {
    const alias *of;
    view_info in_alias, alias_in_memory;
} place;

static const node *beneath_merge(const node *n) {
    return n->op == OP_MERGE ? n->operands[0] : n;
}

static int64_t volume_hint(symbols *s, const node *n) {
    return extent_hint(s, shape_volume(s, n->rank, shape_of(n)));
}

/* Where the map of a view or an update lies in its first operand. */
static view_info addresses_of(symbols *s, const node *n) {
    axis_map map;
    extent strides[LZ_MAX_RANK];
    view_info view;
    node_map(n, &map);
    shape_strides(s, n->operands[0]->rank, shape_of(n->operands[0]), strides);
    map_addresses(s, &map, strides, &view);
    return view;
}

static view_info all_of(symbols *s, const node *n) {
    view_info view;
    view_contiguous(s, &view, n->rank, shape_of(n));
    return view;
}

/* The same elements in the same order, along as few axes as can be. */
static view_info coalesced(symbols *s, view_info view) {
    for (int i = view.rank - 1; i >= 0 && view.rank > 1; i--) {
        bool joins =
            i + 1 < view.rank && extent_is(view.strides[i], extent_mul(s, view.strides[i + 1], view.sizes[i + 1]));
        if (joins) view.sizes[i + 1] = extent_mul(s, view.sizes[i], view.sizes[i + 1]);
        if (joins || extent_is(view.sizes[i], 1)) drop_dimension(&view, i);
    }
    return view;
}

static place place_in(symbols *s, const alias *of, view_info in_alias) {
    return (place){of, in_alias, coalesced(s, addresses_of(s, of->view))};
}

/* Whether strides can say where the place lies in memory, and those. */
static bool find_strides(symbols *s, const place *p, view_info *in_memory) {
    const view_info *whole = &p->alias_in_memory;
    axis_map map;
    if (view_resolve(s, &p->in_alias, whole->rank, whole->sizes, &map)) return false;
    map_addresses(s, &map, whole->strides, in_memory);
    in_memory->offset = extent_add(s, in_memory->offset, whole->offset);
    return true;
}

/* `n` if it is an alias, or the alias that it is a view of; otherwise NULL. */
static const node *aliased(const alias *aliases, const node *n) {
    if (n->op == OP_VIEW && !aliases[n->id].view) n = n->operands[0];
    return aliases[n->id].view ? n : NULL;
}

static place place_of(symbols *s, const alias *aliases, const node *n) {
    const node *whole = aliased(aliases, n);
    return place_in(s, &aliases[whole->id], whole == n ? all_of(s, n) : addresses_of(s, n));
}

/* ---- Finding the copies ---- */

static bool have_same_addresses(const view_info *a, const view_info *b) {
    for (int i = 0; i < a->rank; i++)
        if (!extent_is(a->sizes[i], 1) && !extent_is(a->strides[i], b->strides[i])) return false;
    return extent_is(a->offset, b->offset);
}

/* If `value` is a view of `base` after a few writes, and `to` is where that view lies, marks those writes and returns
 * the view. */
static const node *mark_put_back(symbols *s, alias *aliases, const node *value, const node *base, view_info to) {
    const node *last = value->op == OP_VIEW ? value->operands[0] : value, *n = last;
    int64_t volume = volume_hint(s, value), written = 0;
    for (; n->op != OP_VIEW || beneath_merge(n->operands[0]) != base; n = n->operands[0]) {
        if (n == base || !is_dense(s, n) || !(is_write(n) || is_reshape(s, n))) return NULL;
        const node *write = n->op == OP_UPDATE && is_scatter(n->operands[1]) ? n->operands[1] : n;
        if (is_write(n) && (written += volume_hint(s, write->operands[write->arity - 1])) > volume / LEAST_SAVING)
            return NULL;
    }
    place p = place_in(s, &(alias){n}, last == value ? all_of(s, value) : addresses_of(s, value));
    view_info from;
    if (!written || !is_dense(s, value) || !is_dense(s, n->operands[0]) || !find_strides(s, &p, &from) ||
        !have_same_addresses(&from, &to) ||
        !extent_equal(s, shape_volume(s, n->rank, shape_of(n)), shape_volume(s, value->rank, shape_of(value))))
        return NULL;
    for (const node *write = last; write != n; write = write->operands[0])
        aliases[write->id].is_put_back = is_write(write);
    aliases[n->id].view = n;
    return n;
}

static void find_alias(symbols *s, alias *aliases, const node *n) {
    alias *own = &aliases[n->id];
    if (own->view || !n->arity || !is_dense(s, n) || !is_dense(s, n->operands[0])) return;
    const alias *first = &aliases[n->operands[0]->id];
    const node *source = beneath_merge(n->operands[0]);
    if (first->view && (own->is_put_back || is_reshape(s, n))) {
        own->view = first->view;
        own->is_copy = first->is_copy || n->op != OP_VIEW;
    } else if (n->op == OP_VIEW && !first->view && (source->op == OP_INPUT || is_write(source))) {
        own->view = n;
    }
}

static bool gathers_from_copy(symbols *s, const alias *aliases, const node *n) {
    const node *whole = n->op == OP_GATHER && is_dense(s, n) ? aliased(aliases, n->operands[0]) : NULL;
    return whole && aliases[whole->id].is_copy && volume_hint(s, n) <= volume_hint(s, whole) / LEAST_SAVING;
}

static bool find_copies(const graph *g, alias *aliases) {
    symbols *s = g->symbols;
    bool has_any = false;
    for (int i = 0; i < g->node_count; i++) {
        const node *n = g->nodes[i];
        if (n->op != OP_UPDATE || !is_dense(s, n) || is_uniform(s, n->operands[0]) || scatter_behind(s, n)) continue;
        aliases[i].puts_back =
            mark_put_back(s, aliases, n->operands[1], beneath_merge(n->operands[0]), addresses_of(s, n));
        has_any |= aliases[i].puts_back != NULL;
    }
    for (const graph_output *o = g->outputs; o < g->outputs + g->output_count; o++)
        if (o->overwrites) has_any |= mark_put_back(s, aliases, o->value, o->overwrites, all_of(s, o->value)) != NULL;
    for (int i = 0; i < g->node_count; i++) {
        find_alias(s, aliases, g->nodes[i]);
        has_any |= gathers_from_copy(s, aliases, g->nodes[i]);
    }
    return has_any;
}

/* ---- Going to the memory instead ---- */

static node *flattened(builder *b, node *x) {
    extent volume = shape_volume(b->symbols, x->rank, shape_of(x));
    return ir_reshape(b, x, 1, &volume);
}

static node *with_extent(builder *b, ir_op op, node *x, extent e) {
    return ir_binary(b, op, x, ir_extent(b, x->rank, shape_of(x), e));
}

/* The address in memory of each element of the place, as a vector. With an `index`, that chooses along `axis`. */
static node *element_addresses(builder *b, place p, node *index, int axis) {
    symbols *s = b->symbols;
    const view_info *whole = &p.alias_in_memory;
    node *chosen = NULL;
    if (index) {
        index = with_constant(b, OP_MAX, with_extent(b, OP_MIN, index, extent_sub(s, p.in_alias.sizes[axis], 1)), 0);
        chosen = with_extent(b, OP_MUL, index, p.in_alias.strides[axis]);
        p.in_alias.sizes[axis] = shape_of(index)[axis];
        p.in_alias.strides[axis] = extent_of(0);
    }
    extent volume = shape_volume(s, whole->rank, whole->sizes);
    node *rest = ir_strided(b, ir_iota(b, LZ_INT64, 1, &volume, 0), &p.in_alias);
    if (chosen) rest = plus(b, rest, chosen);
    node *address = ir_extent(b, rest->rank, shape_of(rest), whole->offset);
    for (int i = whole->rank - 1; i >= 0; i--) {
        node *along = i ? with_extent(b, OP_REM, rest, whole->sizes[i]) : rest;
        address = plus(b, address, with_extent(b, OP_MUL, along, whole->strides[i]));
        rest = with_extent(b, OP_DIV, rest, whole->sizes[i]);
    }
    return flattened(b, address);
}

static node *gather_from_memory(builder *b, const place *p, node *index, int axis) {
    view_info table;
    if (find_strides(b->symbols, p, &table)) return ir_gather(b, ir_strided(b, p->of->memory, &table), index, axis);
    node *elements = ir_gather(b, flattened(b, p->of->memory), element_addresses(b, *p, index, axis), 0);
    return ir_reshape(b, elements, index->rank, shape_of(index));
}

/* The memory after the write `n`. */
static node *write_to_memory(builder *b, const alias *base, const node *n, node *const *operands) {
    symbols *s = b->symbols;
    place p = place_in(s, base, n->op == OP_UPDATE ? addresses_of(s, n) : all_of(s, n));
    view_info region;
    if (find_strides(s, &p, &region)) {
        axis_map map;
        node *merged =
            ir_merge(b, base->memory, view_resolve(s, &region, base->memory->rank, shape_of(base->memory), &map));
        node *value = n->op == OP_UPDATE
                          ? operands[1]
                          : ir_remake(b, n, (node *[]){ir_view(b, merged, &map), operands[1], operands[2]});
        return ir_update(b, merged, &map, value);
    }
    node *memory = flattened(b, base->memory);
    if (scatter_behind(s, n) && is_scatter(operands[1])) {
        n = operands[1];
        operands = n->operands;
    }
    if (n->op == OP_UPDATE)
        return ir_scatter(b, OP_SCATTER, memory, element_addresses(b, p, NULL, NO_AXIS), flattened(b, operands[1]), 0);
    node *addresses = element_addresses(b, p, operands[1], (int)attributes_of(n)[0]);
    return ir_scatter(b, n->op, memory, addresses, flattened(b, operands[2]), 0);
}

static node *redirect(builder *b, const node *n, node *const *operands, void *user) {
    symbols *s = b->symbols;
    alias *aliases = user, *own = &aliases[n->id];
    const alias *first = n->arity ? &aliases[n->operands[0]->id] : own;
    if (own->view) own->memory = own->view == n ? operands[0] : first->memory;
    if (own->view && own->is_put_back) {
        own->memory = write_to_memory(b, first, n, operands);
        view_info whole = addresses_of(s, own->view);
        return ir_reshape(b, ir_strided(b, own->memory, &whole), n->rank, shape_of(n));
    }
    const node *put_back = own->puts_back ? aliased(aliases, n->operands[1]) : NULL;
    if (put_back && aliases[put_back->id].view == own->puts_back)
        return ir_reshape(b, aliases[put_back->id].memory, n->rank, shape_of(n));
    if (gathers_from_copy(s, aliases, n)) {
        place p = place_of(s, aliases, n->operands[0]);
        return gather_from_memory(b, &p, operands[1], (int)attributes_of(n)[0]);
    }
    if (n->op == OP_VIEW && first->is_copy && is_dense(s, n)) {
        place p = place_in(s, first, addresses_of(s, n));
        view_info in_memory;
        if (find_strides(s, &p, &in_memory)) return ir_strided(b, first->memory, &in_memory);
    }
    return ir_remake(b, n, operands);
}

graph without_view_copies(const graph *g, arena *scratch, arena *home) {
    graph result = *g;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        alias *aliases = ARENA_NEW(scratch, alias, result.node_count);
        if (!find_copies(&result, aliases)) break;
        result = simplify(&result, redirect, aliases, scratch, home);
    }
    return result;
}
