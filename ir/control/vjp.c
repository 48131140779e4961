/* Reverse mode. The backward pass of a cond or a checkpoint is another one, which computes the body again. That of a
 * scan is a scan in the other direction, over *residuals*: the values of each step that it needs. Those are further
 * results of a copy of the forward scan, which lowering runs in that one's stead. */
#include "ir/contractions.h"
#include "ir/control/transforms.h"
#include "ir/derivatives.h"
#include "ir/shorthand.h"
#include "ir/writes.h"

/* A product's factors may be so many times its size, and still be kept for one product after the loop. */
enum { LARGEST_DEFERRED_FACTORS = 4 };

typedef struct reversal {
    builder *builder;
    control forward, backward;
    tape body;
    marks needed;      /* the arguments and results that cotangents pass through */
    node **cotangents; /* of the results; NULL for zero */
    node **gradients[ARGUMENT_KINDS];
} reversal;

/* The cotangent of each argument's parameter in one body, given those of the results and what each starts from. */
static void pull_back(reversal *r, int side, node *const *seeds, node **const *sums) {
    builder *b = r->builder;
    const tape *body = &r->body;
    node **inner = tape_values(body, body->arena);
    for (int i = 0; i < body->entries.count; i++) {
        const node *n = body->entries.items[i].node;
        if (!is_marked(&r->needed, n)) continue;
        node **sum = &sums[kind_of_parameter(n)][parameter_index(n)];
        derivative_add(b, &inner[i], n, *sum);
        *sum = NULL;
    }
    for (int k = 0; k < result_count(&r->forward); k++)
        derivative_add(b, &inner[output_entry(body, &r->forward, side, k)], r->forward.outputs[side].items[k],
                       seeds[k]);
    tape_vjp(b, body, tape_nodes(body), inner);
    for (int i = 0; i < body->entries.count; i++) {
        const node *n = body->entries.items[i].node;
        if (is_marked(&r->needed, n)) derivative_add(b, &sums[kind_of_parameter(n)][parameter_index(n)], n, inner[i]);
    }
}

static void start_sums(const control *c, node ***sums) {
    for (int kind = 0; kind < ARGUMENT_KINDS; kind++)
        sums[kind] = ARENA_NEW(c->arena, node *, c->arguments[kind].count);
}

static node *sum_or_zeros(const reversal *r, node *sum, argument_kind kind, int index) {
    return derivative_or_zeros(r->builder, sum, ir_parameter(r->builder, &r->forward, kind, index));
}

/* ---- Branches and checkpoints ---- */

static void reverse_branches(reversal *r) {
    builder *b = r->builder;
    const control *c = &r->forward;
    node **seeds = ARENA_NEW(c->arena, node *, result_count(c)), **sums[ARGUMENT_KINDS];
    for (int k = 0; k < result_count(c); k++)
        if (r->needed.results[k]) seeds[k] = append_argument(b, &r->backward, CAPTURED, r->cotangents[k]);
    for (int side = 0; side < body_count(c->op); side++) {
        start_sums(c, sums);
        pull_back(r, side, seeds, sums);
        for (int i = 0; i < c->arguments[CAPTURED].count; i++)
            if (r->needed.arguments[CAPTURED][i])
                LIST_PUSH(c->arena, r->backward.outputs[side], sum_or_zeros(r, sums[CAPTURED][i], CAPTURED, i));
    }
    node **results = control_results(b, &r->backward);
    for (int i = 0; i < c->arguments[CAPTURED].count; i++)
        if (r->needed.arguments[CAPTURED][i]) r->gradients[CAPTURED][i] = *results++;
}

/* ---- Scans ---- */

/* Whether the backward pass may as well get the node from its operand. */
static bool is_free_to_redo(const symbols *s, const node *n) {
    if (n->op == OP_VIEW) return 2 * typical_elements(s, n) > typical_elements(s, n->operands[0]);
    if (n->op == OP_CAST) return dtype_bytes(n->dtype) >= dtype_bytes(n->operands[0]->dtype);
    return n->op == OP_SLICED || n->op == OP_MERGE || n->op == OP_COPY || n->op == OP_STOP_GRADIENT;
}

/* The index of the scan's result that stacks `x`, or NO_ENTRY. */
static int find_stacked(const control *scan, const node *x) {
    for (int k = carried_count(scan); k < result_count(scan); k++)
        if (scan->outputs[0].items[k] == x) return k;
    return NO_ENTRY;
}

static int stacked_index(control *scan, node *x) {
    int index = find_stacked(scan, x);
    return index == NO_ENTRY ? append_output(scan, &x) : index;
}

/* Turns the forward body's nodes, where the backward body uses them, into slices of residuals. */
static void save_residuals(reversal *r) {
    builder *b = r->builder;
    control *saving = &r->forward, *backward = &r->backward;
    marks varying = no_marks(saving);
    EACH_ARGUMENT(kind, i, saving) varying.arguments[kind][i] = kind != CAPTURED;
    spread_marks(&r->body, saving, &varying, false);

    tape body = body_tape(backward);
    bool *is_residual = ARENA_NEW(body.arena, bool, body.entries.count);
    for (int i = 0; i < body.entries.count; i++) {
        const node *n = body.entries.items[i].node;
        is_residual[i] = inside_entry(&r->body, n) != NO_ENTRY && has_type(n) && !is_free_to_redo(b->symbols, n);
    }
    const bool *is_reached = reach_outputs(&body, backward, is_residual);
    int *places = ARENA_NEW(body.arena, int, body.entries.count);
    for (int i = 0; i < body.entries.count; i++)
        if (is_residual[i] && is_reached[i]) places[i] = stacked_index(saving, body.entries.items[i].node);
    node **residuals = control_results(b, saving), **values = tape_values(&body, body.arena);
    for (int i = 0; i < body.entries.count; i++)
        if (is_residual[i] && is_reached[i]) values[i] = append_argument(b, backward, SLICED, residuals[places[i]]);
    replace_in_bodies(b, backward, &body, values);
}

static bool is_small_product(const reversal *r, const node *term) {
    const symbols *s = r->builder->symbols;
    if (term->op != OP_CONTRACT || !is_dense(s, term)) return false;
    contraction c;
    node_contraction(term, &c);
    const node *x = term->operands[0], *y = term->operands[1];
    return c.rank < LZ_MAX_RANK && is_dense(s, x) && is_dense(s, y) &&
           typical_elements(s, x) + typical_elements(s, y) <= LARGEST_DEFERRED_FACTORS * typical_elements(s, term);
}

static bool only_rearranges(const symbols *s, const node *n) {
    return (n->op == OP_VIEW || n->op == OP_MERGE) && is_dense(s, n);
}

/* Whether the term is a sum of something that is stacked in any case, as a bias's gradient is. */
static bool sums_what_is_stacked(const reversal *r, const node *term) {
    while (only_rearranges(r->builder->symbols, term) && find_stacked(&r->backward, term) == NO_ENTRY)
        term = term->operands[0];
    if (term->op == OP_SUM && find_stacked(&r->backward, term) == NO_ENTRY) term = term->operands[0];
    return find_stacked(&r->backward, term) != NO_ENTRY && is_dense(r->builder->symbols, term);
}

/* A weight's gradient is a small product in each step, and one large product of the stacked factors is far faster.
 * Moves the terms of a running sum for which that holds to `deferred`. */
static void defer_terms(reversal *r, node **sum, bool (*is_worth_it)(const reversal *r, const node *term),
                        node_list *deferred) {
    node_list kept = {0};
    for (; (*sum)->op == OP_ADD; *sum = (*sum)->operands[0]) {
        node *term = (*sum)->operands[1];
        node_list *list = is_worth_it(r, term) ? deferred : &kept;
        LIST_PUSH(r->forward.arena, *list, term);
    }
    while (kept.count) *sum = plus(r->builder, *sum, kept.items[--kept.count]);
}

static void stack_factors(control *backward, const node *product) {
    for (int k = 0; k < product->arity; k++)
        if (product->operands[k]->op != OP_SLICED) stacked_index(backward, product->operands[k]);
}

static node *in_every_step(const control *backward, const node *x, node *const *results) {
    int index = find_stacked(backward, x);
    return index == NO_ENTRY ? backward->arguments[SLICED].items[parameter_index(x)] : results[index];
}

static node *summed_over_steps(const reversal *r, const node *term, node *const *results) {
    builder *b = r->builder;
    if (find_stacked(&r->backward, term) != NO_ENTRY)
        return ir_reduce(b, OP_SUM, in_every_step(&r->backward, term, results), axis_bit(0));
    if (only_rearranges(b->symbols, term))
        return ir_remake(b, term, (node *[]){summed_over_steps(r, term->operands[0], results)});
    node *x = in_every_step(&r->backward, term->operands[0], results);
    if (term->op == OP_SUM) return ir_reduce(b, OP_SUM, x, (axis_set)attributes_of(term)[0] << 1 | 1);
    contraction c;
    node_contraction(term, &c);
    return ir_contract(b, x, c.a << 1 | 1, in_every_step(&r->backward, term->operands[1], results), c.b << 1 | 1,
                       c.result << 1);
}

/* For each captured argument, the terms that it takes out of the loop. */
static node_list *defer_sums(reversal *r, const int *places) {
    control *backward = &r->backward;
    int count = r->forward.arguments[CAPTURED].count;
    node_list *deferred = ARENA_NEW(backward->arena, node_list, count);
    for (int i = 0; i < count; i++) {
        if (r->needed.arguments[CAPTURED][i])
            defer_terms(r, &backward->outputs[0].items[places[i]], is_small_product, &deferred[i]);
        for (int j = 0; j < deferred[i].count; j++) stack_factors(backward, deferred[i].items[j]);
    }
    for (int i = 0; i < count; i++)
        if (r->needed.arguments[CAPTURED][i])
            defer_terms(r, &backward->outputs[0].items[places[i]], sums_what_is_stacked, &deferred[i]);
    return deferred;
}

/* Gives the backward scan its body. `places` gets the index of each needed argument's result. */
static void build_backward_step(reversal *r, int *const *places) {
    builder *b = r->builder;
    const control *c = &r->forward;
    control *backward = &r->backward;
    node **seeds = ARENA_NEW(c->arena, node *, result_count(c)), **sums[ARGUMENT_KINDS];
    start_sums(c, sums);
    for (int k = carried_count(c); k < result_count(c); k++)
        if (r->needed.results[k]) seeds[k] = append_argument(b, backward, SLICED, r->cotangents[k]);
    EACH_ARGUMENT(kind, i, c) {
        if (!r->needed.arguments[kind][i] || kind == SLICED) continue;
        node *first = derivative_or_zeros(b, kind == CARRIED ? r->cotangents[i] : NULL, c->arguments[kind].items[i]);
        places[kind][i] = carried_count(backward);
        *(kind == CARRIED ? &seeds[i] : &sums[CAPTURED][i]) = append_argument(b, backward, CARRIED, first);
    }
    pull_back(r, 0, seeds, sums);
    EACH_ARGUMENT(kind, i, c) {
        if (!r->needed.arguments[kind][i]) continue;
        node *sum = sum_or_zeros(r, sums[kind][i], kind, i);
        if (kind == SLICED)
            places[kind][i] = append_output(backward, &sum);
        else
            backward->outputs[0].items[places[kind][i]] = sum;
    }
}

static void reverse_scan(reversal *r) {
    const control *c = &r->forward;
    control *backward = &r->backward;
    int *places[ARGUMENT_KINDS];
    for (int kind = 0; kind < ARGUMENT_KINDS; kind++) places[kind] = ARENA_NEW(c->arena, int, c->arguments[kind].count);
    build_backward_step(r, places);
    save_residuals(r);

    const node_list *deferred = defer_sums(r, places[CAPTURED]);
    node **results = control_results(r->builder, backward);
    EACH_ARGUMENT(kind, i, c) {
        if (!r->needed.arguments[kind][i]) continue;
        const node *last = backward->outputs[0].items[places[kind][i]];
        bool stays_zero = kind == CAPTURED && last->op == OP_CARRIED && parameter_index(last) == places[kind][i];
        if (!stays_zero) r->gradients[kind][i] = results[places[kind][i]];
        for (int j = 0; kind == CAPTURED && j < deferred[i].count; j++)
            derivative_add(r->builder, &r->gradients[kind][i], c->arguments[kind].items[i],
                           summed_over_steps(r, deferred[i].items[j], results));
    }
}

/* ---- Any control node ---- */

/* Returns whether any cotangent reaches an argument. */
static bool find_needs(reversal *r, const tape *t, const control *traced) {
    const control *c = &r->forward;
    marks moving = no_marks(c);
    EACH_ARGUMENT(kind, i, c) {
        const node *x = traced->arguments[kind].items[i];
        moving.arguments[kind][i] = inside_entry(t, x) != NO_ENTRY && has_derivative(x);
    }
    spread_marks(&r->body, c, &moving, true);
    bool has_any = false;
    for (int k = 0; k < result_count(c); k++) has_any |= r->needed.results[k] = moving.results[k] && r->cotangents[k];
    gather_needs(&r->body, c, &r->needed);
    return has_any;
}

void control_cotangents(builder *b, const tape *t, int entry, const node *primal, node **cotangents) {
    arena *a = t->arena;
    control traced = control_of(a, t->entries.items[entry].node);
    reversal r = {b, control_of(a, primal), control_of(a, primal)};
    r.body = body_tape(&r.forward);
    r.needed = no_marks(&r.forward);
    r.cotangents = ARENA_NEW(a, node *, result_count(&traced));
    EACH_RESULT(at, t, entry)
    derivative_add(b, &r.cotangents[result_at(t, at)], t->entries.items[at].node, cotangents[at]);
    if (!find_needs(&r, t, &traced)) return;
    if (primal->op == OP_WHILE)
        fail(b->failure, LZ_ERROR_UNSUPPORTED,
             "while_loop has no reverse derivative, since its number of steps is not known; use scan, or jvp");

    start_sums(&r.forward, r.gradients);
    r.backward.arguments[CARRIED] = r.backward.outputs[0] = r.backward.outputs[1] = (node_list){0};
    r.backward.is_reversed = !r.forward.is_reversed;
    (primal->op == OP_SCAN ? reverse_scan : reverse_branches)(&r);
    EACH_ARGUMENT(kind, i, &traced) {
        const node *x = traced.arguments[kind].items[i];
        int to = inside_entry(t, x);
        if (to != NO_ENTRY) derivative_add(b, &cotangents[to], x, r.gradients[kind][i]);
    }
}
