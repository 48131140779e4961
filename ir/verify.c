/* The verifier. A graph that passes can be lowered and run without touching memory outside its values.
 * It asks only questions that record guards, so the verdict holds for all values that pass those. */
#include "ir/verify.h"

#include "ir/rules.h"
#include "ir/tuples.h"

/* A sum of MAX_TERMS such terms cannot overflow. */
#define LARGEST_TERM (INT64_C(1) << 56)

/* The largest value in which an update with interleaved steps is checked address by address. */
enum { LARGEST_SEARCHED_VOLUME = 1 << 26 };

static void require(symbols *s, bool condition, const char *complaint) {
    if (!condition) fail(s->failure, LZ_ERROR_ARGUMENT, "%s", complaint);
}

static void require_within(symbols *s, extent e, int64_t limit) {
    if (!extent_at_most(s, -limit, e) || !extent_at_most(s, e, limit))
        fail(s->failure, LZ_ERROR_LIMIT, "a size, step or start is too large");
}

/* Term `t` of a polynomial. The table may grow, so this holds no pointer into it. */
static extent term_of(symbols *s, extent e, int t) {
    monomial m = polynomial_of(s, e)->terms[t];
    extent term = extent_of(m.coefficient);
    for (int f = 0; f < m.degree; f++) term = extent_mul(s, term, s->atoms[m.atoms[f]].self);
    return term;
}

/* The terms of `e` that are the same in every component. */
static extent uniform_part(symbols *s, extent e) {
    if (!is_ragged(s, e)) return e;
    extent part = extent_of(0);
    for (int t = 0; t < polynomial_of(s, e)->term_count; t++) {
        extent term = term_of(s, e, t);
        if (!is_ragged(s, term)) part = extent_add(s, part, term);
    }
    return part;
}

static int component_axis(const symbols *s, const node *n) {
    return shape_component_axis(s, n->rank, shape_of(n));
}

static int first_axis_of_size(int rank, const extent *sizes, extent size) {
    for (int i = 0; i < rank; i++)
        if (extent_is(sizes[i], size)) return i;
    return NO_AXIS;
}

/* The count atom that all the ragged extents of a node and its operands' shapes share, or 0. */
static extent shared_count(symbols *s, const node *n) {
    extent count = extent_of(0);
    for (int k = -1; k < n->arity; k++) {
        const node *holder = k < 0 ? n : n->operands[k];
        for (int i = 0; i < (k < 0 ? n->extent_count : holder->rank); i++) {
            if (!is_ragged(s, extent_in(holder, i))) continue;
            extent own = polynomial_of(s, extent_in(holder, i))->count;
            require(s, extent_is(count, 0) || extent_is(count, own),
                    "it mixes the components of different nested values");
            count = own;
        }
    }
    return count;
}

/* For nodes that have the axes of `n`: those that are nested must be so along its component axis. */
static void verify_aligned(symbols *s, const node *n, node *const *others, int other_count, extent count) {
    int component = first_axis_of_size(n->rank, shape_of(n), count);
    for (int k = 0; !extent_is(count, 0) && k < other_count; k++) {
        int own = component_axis(s, others[k]);
        require(s, own == NO_AXIS || own == component, "the component axes differ");
    }
}

/* Components write to disjoint ranges if each stays within its own step. map_is_injective settles
 * that only where a component's range begins at the same place in every step. */
static bool components_stay_apart(symbols *s, const axis_map *map, int component) {
    int source = map->sources[component];
    if (source == NO_AXIS) return true;
    bool is_summed = is_ragged(s, map->steps[component]), varies = is_ragged(s, map->starts[source]);
    for (int i = 0; i < map->rank; i++)
        if (i != component && map->sources[i] == source)
            varies |= is_ragged(s, map->steps[i]) || (is_summed && !extent_at_most(s, 0, map->steps[i]));
    if (!varies) return extent_at_most(s, 0, map->steps[component]) || !is_summed;
    axis_map inner = *map;
    inner.sources[component] = NO_AXIS;
    inner.starts[source] = extent_sub(s, map->starts[source], uniform_part(s, map->starts[source]));
    extent least, greatest;
    map_range(s, &inner, source, &least, &greatest);
    return extent_at_most(s, 0, least) && extent_at_most(s, extent_add(s, greatest, 1), map->steps[component]);
}

static bool is_injective(symbols *s, const axis_map *map, const node *base, int component) {
    if (map_is_injective(s, map)) return component == NO_AXIS || components_stay_apart(s, map, component);
    if (!extent_at_most(s, shape_volume(s, base->rank, shape_of(base)), LARGEST_SEARCHED_VOLUME)) return false;
    extent strides[LZ_MAX_RANK];
    view_info view;
    shape_strides(s, base->rank, shape_of(base), strides);
    map_addresses(s, map, strides, &view);
    return component == NO_AXIS && !view_overlaps_itself(s, &view);
}

static void verify_map(symbols *s, const node *n, extent count) {
    const node *source = n->operands[0];
    axis_map map;
    node_map(n, &map);
    int component = !extent_is(count, 0) ? first_axis_of_size(map.rank, map.sizes, count) : NO_AXIS;
    for (int j = 0; j < map.source_rank; j++) require_within(s, map.starts[j], LZ_MAX_ELEMENTS);
    for (int i = 0; i < map.rank; i++) {
        extent step = map.steps[i];
        require_within(s, step, LZ_MAX_ELEMENTS);
        require(s, extent_at_most(s, 0, step) || extent_at_most(s, step, 0), "a step changes sign between components");
        require(s, i == component || !extent_is(map.sizes[i], count) || !is_ragged(s, step),
                "a ragged step is on an axis that could be taken for the component axis");
    }
    if (shape_is_empty(map.rank, map.sizes)) return;
    int entered = component_axis(s, source);
    if (entered != NO_AXIS)
        require(s, component != NO_AXIS && map.sources[component] == entered && extent_is(map.steps[component], 1),
                "its component axis must be its source's");
    require(s, map_in_bounds(s, &map, shape_of(source)), "its indices leave the source");
    if (n->op == OP_UPDATE) require(s, is_injective(s, &map, source, component), "it may write an element twice");
}

static void verify_contraction(symbols *s, const node *n, extent count) {
    contraction c;
    node_contraction(n, &c);
    int component = !extent_is(count, 0) ? first_axis_of_size(c.rank, c.sizes, count) : NO_AXIS;
    const node *parts[] = {n->operands[0], n->operands[1], n};
    axis_set axes[] = {c.a, c.b, c.result};
    for (int k = 0; k < COUNT_OF(parts); k++) {
        int own = component_axis(s, parts[k]);
        require(s,
                own == NO_AXIS || (component != NO_AXIS && has_axis(axes[k], component) &&
                                   own == count_axes(axes[k] & first_axes(component))),
                "the component axes differ");
    }
    require_within(s, shape_volume(s, c.rank, c.sizes), LARGEST_TERM);
}

/* The component axis joins all of the ragged axes, or stays the component axis. */
static void verify_merge(symbols *s, const node *n) {
    const node *x = n->operands[0];
    int component = component_axis(s, x);
    if (component == NO_AXIS) return;
    axis_set joined = (axis_set)attributes_of(n)[0];
    extent merged[LZ_MAX_RANK];
    int rank = shape_merge(s, x->rank, shape_of(x), joined, merged), last = component;
    while (has_axis(joined, last)) last++;
    bool stays = false;
    for (int i = last + 1; i < x->rank; i++) stays |= is_ragged(s, shape_of(x)[i]);
    int group = component - count_axes(joined & first_axes(component));
    bool keeps = shape_component_axis(s, rank, merged) == group && component_axis(s, n) == group;
    require(s,
            shape_is_empty(rank, merged) ||
                ((keeps || !stays) && extent_is(shape_volume(s, rank, merged), shape_volume(s, x->rank, shape_of(x)))),
            "it parts ragged axes from their component axis");
}

/* Indices are clamped, which needs an element to clamp to wherever there is an index. */
static void verify_indexing(symbols *s, const node *n, extent count) {
    const node *index = n->operands[1];
    int axis = (int)attributes_of(n)[0];
    verify_aligned(s, index, n->operands, n->arity, count);
    verify_aligned(s, index, (node *[]){(node *)n}, 1, count);
    verify_aligned(s, n, n->operands + (n->op == OP_GATHER), 1, count);
    extent size = shape_of(n->operands[0])[axis], indices = extent_of(1);
    if (extent_at_most(s, 1, size)) return;
    for (int i = 0; i < index->rank; i++) indices = extent_mul(s, indices, shape_of(index)[i]);
    require(s, extent_at_most(s, indices, extent_mul(s, indices, size)), "it indexes an empty axis");
}

void verify_node(symbols *s, const node *n) {
    if (n->op == OP_SCAN) require_within(s, extent_attribute(n, 0), LZ_MAX_ELEMENTS);
    if (!has_type(n)) return;
    extent count = shared_count(s, n);
    for (int i = 0; i < n->rank; i++) {
        require(s, !is_ragged(s, shape_of(n)[i]) || first_axis_of_size(i, shape_of(n), count) != NO_AXIS,
                "a ragged size needs its component axis before it");
        require_within(s, shape_of(n)[i], LZ_MAX_ELEMENTS);
    }
    require_within(s, shape_volume(s, n->rank, shape_of(n)), LZ_MAX_ELEMENTS);
    switch (n->op) {
    case OP_UPDATE: verify_aligned(s, n, n->operands, 1, count); /* fall through */
    case OP_VIEW: verify_map(s, n, count); break;
    case OP_CONTRACT: verify_contraction(s, n, count); break;
    case OP_MERGE: verify_merge(s, n); break;
    case OP_GATHER:
    case SCATTER_OPS: verify_indexing(s, n, count); break;
    case OP_MARKER: require(s, !attributes_of(n)[1], "a batched value has no meaning outside its vmap"); break;
    default:
        if (op_table[n->op].class != CLASS_REDUCE)
            verify_aligned(s, n, n->operands, n->arity, count);
        else if (component_axis(s, n) != NO_AXIS)
            require(s, !has_axis((axis_set)attributes_of(n)[0], component_axis(s, n->operands[0])),
                    "it reduces the component axis but not every ragged one");
    }
}

void verify_output(symbols *s, graph_output output, bool *is_overwritten) {
    const node *value = output.value, *target = output.overwrites;
    require(s, has_type(value), "an output must be one value");
    require(s, !(value->traits & TRAIT_BODY), "an output depends on a parameter outside any body");
    if (!target) return;
    require(s, target->op == OP_INPUT, "only an input can be overwritten");
    require(s, !is_overwritten[target->id], "two outputs overwrite one input");
    is_overwritten[target->id] = true;
    require(s,
            value->dtype == target->dtype && extent_equal(s, shape_volume(s, value->rank, shape_of(value)),
                                                          shape_volume(s, target->rank, shape_of(target))),
            "an output must have the dtype and volume of the input that it overwrites");
}

void verify_symbols(symbols *s) {
    for (int i = 0; i < s->atom_count; i++) {
        atom a = s->atoms[i];
        if (a.kind == ATOM_TOTAL || a.kind == ATOM_PREFIX)
            require_within(s, extent_mul(s, a.count, a.operand), LARGEST_TERM);
        else if (a.kind != ATOM_UNUSED && a.kind != ATOM_INTEGER && !is_derived(a.kind))
            for (int64_t c = 0, count = extent_components(s, s->bindings, a.self); c < count; c++)
                require(s, extent_evaluate(s, s->bindings, a.self, c) >= 0, "a size is negative");
    }
    for (int i = 0, count = s->polynomial_count; i < count; i++) {
        extent e = extent_of(INT64_MIN + i);
        for (int t = 0; s->polynomials[i].terms && extent_atom(s, e) < 0 && t < s->polynomials[i].term_count; t++)
            if (s->polynomials[i].terms[t].degree) require_within(s, term_of(s, e, t), LARGEST_TERM);
    }
}

typedef struct verification {
    const graph *graph;
    arena arena;
    const node *current;
} verification;

static bool is_among_first(const graph *g, const node *n, int count) {
    return n && n->id >= 0 && n->id < count && g->nodes[n->id] == n;
}

static void verify_graph(void *state) {
    verification *v = state;
    const graph *g = v->graph;
    symbols *s = g->symbols;
    builder rules = {s, s->failure};
    body_census census = {&v->arena};
    require(s, g->node_count <= MAX_GRAPH_NODES, "the graph has too many nodes");
    for (int i = 0; i < g->node_count; i++) {
        const node *n = v->current = g->nodes[i];
        require(s, n->id == i && n->op < OP_COUNT, "its id or op is wrong");
        for (int k = 0; k < n->arity; k++)
            require(s, is_among_first(g, n->operands[k], i), "an operand does not stand before it");
        parts_are_valid(&rules, &(node_parts){n->op, n->dtype, n->rank, n->arity, n->attribute_count, shape_of(n),
                                              n->operands, attributes_of(n)});
        verify_node(s, n);
        verify_bodies(&census, s, n);
    }
    v->current = NULL;
    bool *is_overwritten = ARENA_NEW(&v->arena, bool, g->node_count);
    for (int i = 0; i < g->output_count; i++) {
        graph_output output = g->outputs[i];
        require(s,
                is_among_first(g, output.value, g->node_count) &&
                    (!output.overwrites || is_among_first(g, output.overwrites, g->node_count)),
                "an output names a node outside the graph");
        verify_output(s, output, is_overwritten);
    }
    verify_symbols(s);
}

bool ir_verify(const graph *g, failure *f) {
    failure own = {0}, *outer = g->symbols->failure;
    verification v = {g, {.failure = &own}};
    g->symbols->failure = &own;
    bool is_valid = attempt(&own, verify_graph, &v);
    g->symbols->failure = outer;
    arena_free(&v.arena);
    if (is_valid) return true;
    return v.current ? fail(f, own.status, "%%%d: %s", v.current->id, own.message)
                     : fail(f, own.status, "%s", own.message);
}
