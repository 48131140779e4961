/* Finding the plans of a case.
 *
 * The library verifies and lowers a saved graph again whenever a call's sizes fail the guards of what it has. Here all
 * that must be done beforehand. So the search starts from the saved example, moves one size at a time, and verifies or
 * lowers wherever nothing holds yet. A call that it misses is refused, never wrong. */
#include <stdlib.h>

#include "ir/replay.h"
#include "ir/verify.h"
#include "ops/formulas.h"
#include "standalone/standalone.h"
#include "views/polynomial.h"

enum { LAST_SMALL_SIZE = 64, LARGEST_SEARCHED_SIZE = 1 << 24, MOST_POINTS = 1024, MOST_ROUTES = 64 };

/* A value for each free size, and the guards that were met there. */
typedef struct point {
    const binding *sizes;
    guard_list guards;
} point;

typedef struct search {
    model_build *build;
    built_case *of;
    phase *phase;
    bool *is_needed; /* by node */
    LIST(point) points;
    LIST(guard_list) refusals; /* where all of one hold, the graph is not well formed */
} search;

extent among_conditions(built_case *c, extent e) {
    return extent_import(&c->conditions.symbols, &c->portable->body.symbols, e, c->conditions.atom_map);
}

/* ---- Guards ---- */

static bool all_hold(const search *s, guard_list list, const binding *bindings) {
    for (int i = 0; i < list.count; i++)
        if (!guard_holds(&s->of->conditions.symbols, bindings, &list.items[i])) return false;
    return true;
}

static const binding *with_derived_atoms(const search *s, const binding *sizes) {
    const symbols *symbol_table = &s->of->conditions.symbols;
    binding *bindings = ARENA_NEW(&s->build->arena, binding, symbol_table->atom_count);
    memcpy(bindings, sizes, sizeof *sizes * (size_t)s->of->sizes.count);
    symbols_derive(symbol_table, bindings,
                   ARENA_NEW(&s->build->arena, int64_t, symbols_table_words(symbol_table, bindings) + 1));
    return bindings;
}

static bool implies(const symbols *symbol_table, guard a, guard b) {
    if (a.is_equality != b.is_equality || a.holds != b.holds) return false;
    if (a.is_equality) return extent_is(a.difference, b.difference);
    return a.holds ? extent_surely_at_most(symbol_table, a.difference, b.difference)
                   : extent_surely_at_most(symbol_table, b.difference, a.difference);
}

/* The list keeps only the guards that no other implies. */
static void add_guard(const search *s, guard_list *list, guard g) {
    const symbols *symbol_table = &s->of->conditions.symbols;
    const guard_list *known[] = {list, &s->phase->requirements};
    if (is_constant(g.difference)) return;
    for (int k = 0; k < COUNT_OF(known); k++)
        for (int i = 0; i < known[k]->count; i++)
            if (implies(symbol_table, known[k]->items[i], g)) return;
    for (int i = list->count - 1; i >= 0; i--)
        if (implies(symbol_table, g, list->items[i])) list->items[i] = list->items[--list->count];
    LIST_PUSH(&s->build->arena, *list, g);
}

/* The guards of another of the case's tables, and those that say which sizes were constants in it. */
static guard_list guards_of(const search *s, const symbols *from, const binding *sizes, const bool *is_pinned) {
    symbols *symbol_table = &s->of->conditions.symbols;
    extent *atom_map = empty_atom_map(&s->build->arena, from);
    guard_list list = {0};
    for (int i = 0; i < s->of->sizes.count; i++) {
        extent size = symbol_table->atoms[i].self;
        if (i < from->atom_count) atom_map[i] = size;
        if (is_pinned[i]) add_guard(s, &list, (guard){extent_sub(symbol_table, size, sizes[i].value), true, true});
    }
    for (int i = 0; i < from->guard_count; i++) {
        guard g = from->guards[i];
        g.difference = extent_import(symbol_table, from, g.difference, atom_map);
        add_guard(s, &list, g);
    }
    return list;
}

/* ---- The graph at one point ---- */

typedef struct trial {
    search *search;
    const binding *sizes;
    const bool *is_pinned;
    failure failure;
    owned_graph copy;
    guard_list proof;
    plan *plan;
    bool lowers, is_well_formed;
} trial;

/* As when the library replays it: a marker's transform has ended, and a text need not have checked its divisors. */
static node *copy_of_node(graph_replay *r, const node *n) {
    if (n->op == OP_MARKER) return replayed(r, n->operands[0]);
    if ((n->op != OP_DIV && n->op != OP_REM) || kind_of(n->dtype) != KIND_INTEGER) return replay_copy(r, n);
    node *x = replayed(r, n->operands[0]), *y = replayed(r, n->operands[1]);
    return ir_binary(r->builder, n->op, x, shape_is_empty(y->rank, shape_of(y)) ? y : nonzero_divisor(r->builder, y));
}

static void add_outputs(const search *s, graph_builder *to, const graph_replay *r) {
    const portable *p = s->of->portable;
    const graph *g = r->graph;
    if (s->phase->measure) {
        LIST_PUSH(to->arena, to->outputs, (graph_output){r->nodes[s->phase->measure->node]});
        return;
    }
    for (const graph_output *o = g->outputs; o && o < g->outputs + g->output_count; o++)
        if (o->overwrites)
            LIST_PUSH(to->arena, to->outputs, (graph_output){replayed(r, o->value), replayed(r, o->overwrites)});
    s->phase->first_result = to->outputs.count;
    for (int i = 0; i < p->results.count; i++)
        LIST_PUSH(to->arena, to->outputs, (graph_output){replayed(r, g->outputs[p->results.items[i].index].value)});
}

static void start_table(const built_case *c, owned_graph *to, const binding *sizes, arena *a, failure *f) {
    int *atoms = ARENA_NEW(a, int, c->sizes.count);
    for (int i = 0; i < c->sizes.count; i++) atoms[i] = c->sizes.items[i].atom;
    owned_graph_start(to, &c->portable->body.symbols, atoms, sizes, c->sizes.count, f);
}

static void copy_graph(void *state) {
    trial *t = state;
    const built_case *c = t->search->of;
    const graph *g = &c->portable->body.graph;
    symbols *symbol_table = &t->copy.symbols;
    start_table(c, &t->copy, t->sizes, &t->search->build->arena, &t->failure);
    for (int i = 0; i < c->sizes.count; i++)
        if (t->is_pinned[i]) t->copy.atom_map[c->sizes.items[i].atom] = extent_of(t->sizes[i].value);
    symbol_table->records_guards = true;
    graph_builder nodes;
    graph_builder_start(&nodes, &t->copy.arena, symbol_table);
    graph_replay r = {g, &nodes.base, t->copy.atom_map, ARENA_NEW(&t->copy.arena, node *, g->node_count)};
    for (int i = 0; i < g->node_count; i++) {
        nodes.label = g->nodes[i]->label;
        const node *n = t->search->is_needed[i] ? r.nodes[i] = copy_of_node(&r, g->nodes[i]) : NULL;
        lz_tensor held = c->portable->constants[i];
        if (n && !is_none(held) &&
            !extent_equal(symbol_table, shape_volume(symbol_table, n->rank, shape_of(n)), lz_numel(held)))
            fail(&t->failure, LZ_ERROR_ARGUMENT, "the tensor for %%%d does not have the size of its node", i);
    }
    add_outputs(t->search, &nodes, &r);
    t->copy.graph = graph_builder_graph(&nodes);
    ir_verify(&t->copy.graph, &t->failure);
}

/* Every weight counts as packed already, so that one copy of it serves all the plans. */
static void assume_packed(const void *inputs, weight_state *w) {
    const constant *c = ((const input_source *)inputs)[w->input].constant;
    w->is_packed = c && !c->is_state;
}

static void verify_and_lower(void *state) {
    trial *t = state;
    model_build *b = t->search->build;
    t->is_well_formed = attempt(&t->failure, copy_graph, t);
    if (t->failure.status == LZ_ERROR_MEMORY) fail_memory(&b->failure);
    t->proof = guards_of(t->search, &t->copy.symbols, t->sizes, t->is_pinned);
    if (!t->is_well_formed || !t->lowers) return;
    lowering_options options = {read_settings().verifies, .inputs = {assume_packed, t->search->phase->inputs.items}};
    LIST_PUSH(&b->arena, b->plans, NULL);
    t->plan = b->plans.items[b->plans.count - 1] = lower(&t->copy.graph, &b->target, options, &b->failure);
}

static void run_trial(trial *t) {
    failure *f = &t->search->build->failure;
    bool has_ended = attempt(f, verify_and_lower, t);
    owned_graph_free(&t->copy);
    if (!has_ended) fail(f, f->status, "%s", "");
}

/* ---- The search ---- */

/* Whether a requirement leaves the size only one value. */
static bool is_required_constant(const search *s, int index) {
    const symbols *symbol_table = &s->of->conditions.symbols;
    for (int i = 0; i < s->phase->requirements.count; i++) {
        const guard *g = &s->phase->requirements.items[i];
        const polynomial *p = polynomial_of(symbol_table, g->difference);
        const monomial *last = &p->terms[p->term_count - 1];
        bool is_linear = last->degree == 1 && last->atoms[0] == index && (last == p->terms || !last[-1].degree);
        if (g->is_equality && g->holds && is_linear) return true;
    }
    return false;
}

static bool is_known(const search *s, int index) {
    const portable *p = s->of->portable;
    for (const measure *m = s->phase->measure; m && m < p->measures.items + p->measures.count; m++)
        if (m->atom == s->of->sizes.items[index].atom) return false;
    return true;
}

/* Constants make a plan smaller and faster. With a size of 0, next to nothing is left of it. */
static bool *choose_pins(const search *s, const binding *sizes) {
    bool *is_pinned = ARENA_NEW(&s->build->arena, bool, s->of->sizes.count);
    for (int i = 0; i < s->of->sizes.count; i++) {
        atom_kind kind = s->of->conditions.symbols.atoms[i].kind;
        bool is_fixed_size = s->of->sizes.items[i].argument == SIZE_IS_FIXED || is_required_constant(s, i);
        is_pinned[i] = kind < ATOM_COUNT && is_known(s, i) && (is_fixed_size || (kind == ATOM_SIZE && !sizes[i].value));
    }
    return is_pinned;
}

static void add_point(search *s, const binding *sizes, guard_list guards) {
    LIST_PUSH(&s->build->arena, s->points, (point){sizes, guards});
    if (s->points.count > MOST_POINTS || s->phase->routes.count > MOST_ROUTES)
        fail(&s->build->failure, LZ_ERROR_LIMIT, "its free sizes need too many plans; save it with fewer of them");
}

static guard_list add_route(search *s, const trial *t, bool is_requested) {
    guard_list guards = guards_of(s, &t->plan->symbols, t->sizes, t->is_pinned);
    LIST_PUSH(&s->build->arena, s->phase->routes, (route){guards, t->plan, is_requested});
    return guards;
}

static void visit(search *s, const binding *sizes) {
    arena *a = &s->build->arena;
    phase *ph = s->phase;
    const binding *bindings = with_derived_atoms(s, sizes);
    bool is_refused = !all_hold(s, ph->requirements, bindings), is_proven = false, is_routed = false;
    for (int i = 0; i < s->refusals.count; i++) is_refused |= all_hold(s, s->refusals.items[i], bindings);
    for (int i = 0; i < ph->proofs.count; i++) is_proven |= all_hold(s, ph->proofs.items[i], bindings);
    for (int i = 0; i < ph->routes.count; i++)
        is_routed |= !ph->routes.items[i].is_requested && all_hold(s, ph->routes.items[i].guards, bindings);
    if (is_refused || (is_proven && is_routed)) return;

    trial t = {s, sizes, choose_pins(s, sizes), .lowers = !is_routed};
    run_trial(&t);
    if (!t.is_well_formed) LIST_PUSH(a, s->refusals, t.proof);
    if (t.is_well_formed && !is_proven) LIST_PUSH(a, ph->proofs, t.proof);
    if (!is_proven) add_point(s, sizes, t.proof);
    if (t.plan) add_point(s, sizes, add_route(s, &t, false));
}

/* A ragged size takes the value in its first `changed` components. When a count grows, its sizes repeat. */
static binding *moved(const search *s, const binding *sizes, int index, int64_t value, int64_t changed) {
    const symbols *symbol_table = &s->of->conditions.symbols;
    binding *to = arena_copy(&s->build->arena, sizes, sizeof *sizes * (size_t)s->of->sizes.count);
    if (symbol_table->atoms[index].kind != ATOM_RAGGED) to[index].value = value;
    for (int i = 0; i < s->of->sizes.count; i++) {
        if (symbol_table->atoms[i].kind != ATOM_RAGGED) continue;
        int count = extent_atom(symbol_table, symbol_table->atoms[i].count);
        int64_t *values = ARENA_NEW(&s->build->arena, int64_t, to[count].value + 1), before = sizes[count].value;
        for (int64_t c = 0; c < to[count].value; c++)
            values[c] = i == index && c < changed ? value : before ? sizes[i].values[c % before] : 1;
        to[i].values = values;
    }
    return to;
}

static bool is_negative_at(const search *s, const binding *sizes, int index, int64_t value, extent e) {
    return extent_evaluate(&s->of->conditions.symbols, with_derived_atoms(s, moved(s, sizes, index, value, 0)), e, 0) <
           0;
}

/* Visits the values on both sides of where `e` changes its sign between `near` and `far`, if it does. */
static void visit_sign_change(search *s, const binding *sizes, int index, extent e, int64_t near, int64_t far) {
    bool starts_negative = is_negative_at(s, sizes, index, near, e);
    if (starts_negative == is_negative_at(s, sizes, index, far, e)) return;
    for (int64_t middle; (middle = near + (far - near) / 2) != near;)
        *(is_negative_at(s, sizes, index, middle, e) == starts_negative ? &near : &far) = middle;
    for (int64_t value = near - 2; value <= near + 2; value++) visit(s, moved(s, sizes, index, value, 0));
}

static void search_along(search *s, point p, int index) {
    const symbols *symbol_table = &s->of->conditions.symbols;
    atom_kind kind = symbol_table->atoms[index].kind;
    for (int64_t value = LAST_SMALL_SIZE; value >= (kind == ATOM_INTEGER ? -LAST_SMALL_SIZE : 0); value--) {
        visit(s, moved(s, p.sizes, index, value, INT64_MAX));
        if (kind == ATOM_RAGGED) visit(s, moved(s, p.sizes, index, value, 1));
    }
    for (int i = 0; kind < ATOM_COUNT && i < p.guards.count; i++) {
        extent e = p.guards.items[i].difference;
        if (is_ragged(symbol_table, e) || !extent_mentions(symbol_table, e, index)) continue;
        visit_sign_change(s, p.sizes, index, e, LAST_SMALL_SIZE, LARGEST_SEARCHED_SIZE);
        if (kind == ATOM_INTEGER) visit_sign_change(s, p.sizes, index, e, -LAST_SMALL_SIZE, -LARGEST_SEARCHED_SIZE);
    }
}

/* ---- Sizes that the options ask for ---- */

static int size_named(const built_case *c, const char *name, size_t length) {
    for (int i = 0; i < c->sizes.count; i++) {
        const char *own = c->portable->size_names[c->sizes.items[i].atom];
        bool is_dense = c->conditions.symbols.atoms[i].kind < ATOM_COUNT && c->sizes.items[i].argument >= 0;
        if (own && is_dense && strlen(own) == length && !memcmp(own, name, length)) return i;
    }
    return -1;
}

/* Reads such as "batch=1, tokens=128". Returns whether the case has all of those sizes. */
static bool read_request(const search *s, const char *request, binding *sizes, bool *is_named) {
    bool has_all = true;
    for (const char *at = request;;) {
        at += strspn(at, " ");
        size_t length = strcspn(at, "=,");
        const char *digits = at + length + (at[length] == '=');
        char *end;
        long long value = strtoll(digits, &end, 10);
        bool is_number = end != digits && value >= 0 && value <= LZ_MAX_ELEMENTS;
        end += strspn(end, " ");
        if (!length || at[length] != '=' || !is_number || (*end && *end != ','))
            fail(&s->build->failure, LZ_ERROR_ARGUMENT, "sizes look like batch=1,tokens=128, and not like %.100s",
                 request);
        while (at[length - 1] == ' ') length--;
        int index = size_named(s->of, at, length);
        has_all &= index >= 0;
        if (index >= 0) sizes[index].value = value, is_named[index] = true;
        if (!*end) return has_all;
        at = end + 1;
    }
}

static void plan_for_request(search *s, const binding *example, int index) {
    arena *a = &s->build->arena;
    binding *sizes = arena_copy(a, example, sizeof *sizes * (size_t)s->of->sizes.count);
    bool *is_named = ARENA_NEW(a, bool, s->of->sizes.count);
    const portable *own = s->of->portable, **taker = &s->build->size_takers[index];
    if (!read_request(s, s->build->requested_sizes[index], sizes, is_named)) return;
    for (const portable *earlier = *taker; earlier && !own->measures.count; earlier = earlier->next)
        if (earlier == own) return; /* such a call never reaches this case */
    if (!all_hold(s, s->phase->requirements, with_derived_atoms(s, sizes))) return;
    bool *is_pinned = choose_pins(s, sizes), says_more = false;
    for (int i = 0; i < s->of->sizes.count; i++) says_more |= is_named[i] && !is_pinned[i], is_pinned[i] |= is_named[i];
    trial t = {s, sizes, is_pinned, .lowers = says_more};
    run_trial(&t);
    if (t.is_well_formed) *taker = own;
    if (t.plan) add_route(s, &t, true);
}

/* ---- Phases ---- */

static void add_leaf(search *s, const node *n) {
    const portable *p = s->of->portable;
    arena *a = &s->build->arena;
    if (n->op == OP_SCALAR) LIST_PUSH(a, s->phase->scalars, n);
    if (n->op != OP_INPUT) return;
    input_source source = {is_none(p->constants[n->id]) ? NULL : constant_for(s->build, p->constants[n->id])};
    while (!source.constant && p->arguments.items[source.given].index != n->id) source.given++;
    LIST_PUSH(a, s->phase->inputs, source);
}

/* A phase that measures computes only what its size needs, and the last phase does that again. */
static void find_needed_nodes(search *s) {
    const graph *g = &s->of->portable->body.graph;
    s->is_needed = ARENA_NEW(&s->build->arena, bool, g->node_count);
    for (int i = g->node_count - 1; i >= 0; i--) {
        s->is_needed[i] |= !s->phase->measure || s->phase->measure->node == i;
        for (int k = 0; s->is_needed[i] && k < g->nodes[i]->arity; k++)
            s->is_needed[g->nodes[i]->operands[k]->id] = true;
    }
    for (int i = 0; i < g->node_count; i++)
        if (s->is_needed[i]) add_leaf(s, g->nodes[i]);
}

static void list_requirements(search *s, bool *is_listed) {
    built_case *c = s->of;
    const symbols *own = &c->portable->body.symbols;
    arena *a = &s->build->arena;
    for (int i = 0; s->phase > c->phases && i < s->phase[-1].requirements.count; i++)
        LIST_PUSH(a, s->phase->requirements, s->phase[-1].requirements.items[i]);
    for (int i = 0; i < own->guard_count; i++) {
        guard g = own->guards[i];
        bool waits = false;
        for (int k = 0; k < c->sizes.count; k++)
            waits |= !is_known(s, k) && extent_mentions(own, g.difference, c->sizes.items[k].atom);
        if (waits || is_listed[i]) continue;
        is_listed[i] = true;
        g.difference = among_conditions(c, g.difference);
        if (!is_constant(g.difference)) LIST_PUSH(a, s->phase->requirements, g);
    }
}

static free_size source_of_size(const portable *p, int index) {
    for (int k = 0; k < p->arguments.count; k++) {
        const node *n = p->body.graph.nodes[p->arguments.items[k].index];
        for (int i = 0; i < n->rank + (n->op == OP_EXTENT); i++)
            if (extent_atom(&p->body.symbols, extent_in(n, i)) == index)
                return (free_size){index, k, i < n->rank ? i : NO_AXIS};
    }
    for (int i = 0; i < p->measures.count; i++)
        if (p->measures.items[i].atom == index) return (free_size){index, SIZE_IS_MEASURED};
    return (free_size){index, SIZE_IS_FIXED};
}

/* Returns the sizes that it was saved with. */
static const binding *list_free_sizes(model_build *b, built_case *c) {
    const symbols *own = &c->portable->body.symbols;
    binding *example = ARENA_NEW(&b->arena, binding, own->atom_count);
    for (int i = 0; i < own->atom_count; i++) {
        if (is_derived(own->atoms[i].kind) || own->atoms[i].kind == ATOM_UNUSED) continue;
        free_size size = source_of_size(c->portable, i);
        if (own->atoms[i].kind == ATOM_RAGGED && (c->portable->is_exact || size.argument < 0))
            fail(&b->failure, LZ_ERROR_UNSUPPORTED, "it holds only for the nested lengths that it was saved with");
        if (c->portable->is_exact) size.argument = SIZE_IS_FIXED;
        example[c->sizes.count] = own->bindings[i];
        LIST_PUSH(&b->arena, c->sizes, size);
    }
    start_table(c, &c->conditions, example, &b->arena, &b->failure);
    return example;
}

void find_routes(model_build *b, built_case *c) {
    const portable *p = c->portable;
    const binding *example = list_free_sizes(b, c);
    bool *is_listed = ARENA_NEW(&b->arena, bool, p->body.symbols.guard_count);
    c->phase_count = p->measures.count + 1;
    c->phases = ARENA_NEW(&b->arena, phase, c->phase_count);
    for (int k = 0; k < c->phase_count; k++) {
        search s = {b, c, &c->phases[k]};
        s.phase->measure = k < p->measures.count ? &p->measures.items[k] : NULL;
        find_needed_nodes(&s);
        list_requirements(&s, is_listed);
        for (int i = 0; b->requested_sizes && b->requested_sizes[i]; i++) plan_for_request(&s, example, i);
        visit(&s, example);
        for (int i = 0; i < s.points.count; i++)
            for (int index = 0; index < c->sizes.count; index++)
                if (c->sizes.items[index].argument != SIZE_IS_FIXED && is_known(&s, index))
                    search_along(&s, s.points.items[i], index);
    }
}
