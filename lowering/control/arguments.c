/* A body's arguments are in memory. So a view, a constant or a range would be stored only to be passed, and a scan's
 * would grow with its length, as would a cheap function of other slices. The body makes those itself instead. */
#include "ir/shorthand.h"
#include "ir/simplify.h"
#include "ir/writes.h"
#include "lowering/control/control.h"

typedef struct sinking {
    builder *builder;
    control *control;
    int making_cost;
    node *position; /* the parameter that says which slice this is, once one has needed it */
} sinking;

static node *position_of(sinking *s) {
    builder *b = s->builder;
    control *c = s->control;
    if (s->position) return s->position;
    extent first = c->is_reversed ? extent_sub(b->symbols, c->length, 1) : extent_of(0);
    s->position = append_argument(b, c, CARRIED, ir_extent(b, 0, NULL, first));
    c->outputs[0].items[carried_count(c) - 1] = with_constant(b, OP_ADD, s->position, c->is_reversed ? -1 : 1);
    return s->position;
}

static bool is_made_from_nothing(const node *x) {
    return !x->arity && x->op != OP_INPUT && !is_parameter(x);
}

static node *captured_inside(sinking *s, node *x) {
    if (is_made_from_nothing(x)) return x;
    if (x->op != OP_VIEW || !is_dense(s->builder->symbols, x))
        return append_argument(s->builder, s->control, CAPTURED, x);
    return ir_remake(s->builder, x, (node *[]){captured_inside(s, x->operands[0])});
}

/* ---- Slices ---- */

static bool repeats_first_axis(const node *x) {
    return x->op == OP_VIEW && !attributes_of(x)[0];
}

/* Whether each slice of the view is a view of its source's slice. */
static bool keeps_first_axis(const node *view) {
    axis_map map;
    node_map(view, &map);
    for (int i = 1; i < map.rank; i++)
        if (!map.sources[i]) return false;
    return !map.sources[0] && extent_is(map.steps[0], 1) && extent_is(map.starts[0], 0) &&
           extent_is(map.sizes[0], shape_of(view->operands[0])[0]);
}

/* Which sliced argument it is, or -1. */
static int place_among_sliced(const sinking *s, const node *x) {
    const node_list *sliced = &s->control->arguments[SLICED];
    for (int i = 0; i < sliced->count; i++)
        if (sliced->items[i] == x) return i;
    return -1;
}

/* Whether a slice can be made from no memory but other arguments' slices, within what is left of `budget`. */
static bool has_free_slices(const sinking *s, const node *x, int *budget) {
    if (!is_dense(s->builder->symbols, x) || (*budget -= op_table[x->op].cost + 1) < 0) return false;
    if (is_made_from_nothing(x) || repeats_first_axis(x)) return true;
    if (x->op == OP_VIEW) return keeps_first_axis(x) && has_free_slices(s, x->operands[0], budget);
    bool are_free = is_pointwise(x->op);
    for (int k = 0; are_free && k < x->arity; k++)
        are_free = place_among_sliced(s, x->operands[k]) >= 0 || has_free_slices(s, x->operands[k], budget);
    return are_free;
}

static node *slice_inside(sinking *s, node *x);

static node *slice_of_view(sinking *s, const node *view) {
    axis_map map;
    node_map(view, &map);
    axis_map slice = map_without_axes(&map, axis_bit(0));
    if (repeats_first_axis(view)) return ir_view(s->builder, captured_inside(s, view->operands[0]), &slice);
    for (int i = 0; i < slice.rank; i++) slice.sources[i] -= slice.sources[i] != NO_AXIS;
    memmove(slice.starts, slice.starts + 1, sizeof(extent) * --slice.source_rank);
    return ir_view(s->builder, slice_inside(s, view->operands[0]), &slice);
}

static node *slice_inside(sinking *s, node *x) {
    builder *b = s->builder;
    value_type type = parameter_type(SLICED, x);
    if (x->op == OP_VIEW) return slice_of_view(s, x);
    if (x->op == OP_IOTA && attributes_of(x)[0])
        return ir_iota(b, x->dtype, type.rank, type.shape, (int)attributes_of(x)[0] - 1);
    if (x->op == OP_IOTA) return ir_broadcast(b, ir_cast(b, position_of(s), x->dtype), type.rank, type.shape, 0);
    if (x->op == OP_SCALAR) {
        axis_map map;
        map_identity(&map, x->rank, shape_of(x));
        map = map_without_axes(&map, axis_bit(0));
        return ir_view(b, x, &map);
    }
    node *operands[MAX_OPERANDS];
    for (int k = 0; k < x->arity; k++) {
        int place = place_among_sliced(s, x->operands[k]);
        int budget = s->making_cost;
        bool is_made = place < 0 || has_free_slices(s, x->operands[k], &budget);
        operands[k] = is_made ? slice_inside(s, x->operands[k]) : ir_parameter(b, s->control, SLICED, place);
    }
    return ir_make(b, &(node_parts){x->op, x->dtype, type.rank, x->arity, x->attribute_count, type.shape, operands,
                                    attributes_of(x)});
}

/* ---- The whole ---- */

static node *argument_inside(const lowering *l, sinking *s, argument_kind kind, node *x) {
    if (kind == CAPTURED) {
        bool is_free = is_made_from_nothing(x) || x->op == OP_VIEW;
        return is_free && is_dense(l->symbols, x) ? captured_inside(s, x) : NULL;
    }
    int budget = s->making_cost;
    return kind == SLICED && has_free_slices(s, x, &budget) ? slice_inside(s, x) : NULL;
}

void sink_arguments(const lowering *l, builder *b, control *c) {
    sinking s = {b, c, l->tuning->slice_making_cost};
    node_list inside[ARGUMENT_KINDS] = {0};
    for (int kind = 0; kind < ARGUMENT_KINDS; kind++)
        for (int i = 0, count = c->arguments[kind].count; i < count; i++) {
            node *made = argument_inside(l, &s, kind, c->arguments[kind].items[i]);
            LIST_PUSH(c->arena, inside[kind], made);
        }
    tape body = body_tape(c);
    node **values = tape_values(&body, c->arena);
    for (int i = 0; i < body.entries.count; i++) {
        const node *n = body.entries.items[i].node;
        if (!is_parameter(n) || parameter_index(n) >= inside[kind_of_parameter(n)].count) continue;
        node *made = inside[kind_of_parameter(n)].items[parameter_index(n)];
        if (made) values[i] = ir_broadcast(b, made, n->rank, shape_of(n), first_axes(n->rank));
    }
    replace_in_bodies(b, c, &body, values);
}
