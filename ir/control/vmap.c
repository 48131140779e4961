/* vmap of a control node maps its bodies. Only where the examples may disagree on what runs does that need more. */
#include "ir/control/transforms.h"
#include "ir/derivatives.h"
#include "ir/foreign.h"
#include "ir/shorthand.h"
#include "ir/writes.h"

/* An example whose loop has ended keeps its values while the others go on. */
static void hold_finished_examples(builder *b, control *c) {
    control inner = *c;
    for (int kind = 0; kind < ARGUMENT_KINDS; kind++) inner.arguments[kind] = (node_list){0};
    EACH_ARGUMENT(kind, i, c) LIST_PUSH(c->arena, inner.arguments[kind], ir_parameter(b, c, kind, i));
    node *const *old = inner.arguments[CARRIED].items, *active = old[c->condition];
    node **next = inline_body(b, &inner, 0, active);
    for (int i = 0; i < carried_count(c); i++)
        c->outputs[0].items[i] =
            ir_where(b, ir_broadcast(b, active, old[i]->rank, shape_of(old[i]), 0), next[i], old[i]);
}

static void loop_while_any(builder *b, control *c) {
    int flags = c->condition;
    append_argument(b, c, CARRIED, ir_reduce(b, OP_AMAX, c->arguments[CARRIED].items[flags], axis_bit(0)));
    c->condition = carried_count(c) - 1;
    c->outputs[0].items[c->condition] = ir_reduce(b, OP_AMAX, c->outputs[0].items[flags], axis_bit(0));
}

/* Those that a later transform may differentiate. */
static const bool *arguments_to_shield(const control *c) {
    const node_list *captured = &c->arguments[CAPTURED];
    bool *shielded = ARENA_NEW(c->arena, bool, captured->count);
    for (int i = 0; i < captured->count; i++)
        shielded[i] = has_derivative(captured->items[i]) && captured->items[i]->traits & (TRAIT_LEVELS | TRAIT_BODY);
    return shielded;
}

static void batch_bodies(builder *b, control *c, marks *batched, extent *size) {
    tape body = body_tape(c);
    spread_marks(&body, c, batched, false);
    node **values = tape_vmap(b, &body, size);
    for (int side = 0; side < body_count(c->op); side++)
        for (int k = 0; k < result_count(c); k++) {
            int entry = output_entry(&body, c, side, k);
            bool needs_repeating = batched->results[k] && !body.entries.items[entry].is_inside;
            c->outputs[side].items[k] = needs_repeating ? vmap_repeat(b, values[entry], *size) : values[entry];
        }
}

static bool examples_may_part(const control *c, marks *batched) {
    if (c->op != OP_WHILE) return c->op == OP_COND && batched->arguments[CAPTURED][0];
    tape body = body_tape(c);
    spread_marks(&body, c, batched, false);
    return batched->results[c->condition];
}

/* A foreign function may fail, or worse, on an example that would not reach it alone, and cannot be masked. */
static bool needs_examples_apart(const symbols *s, const control *given) {
    tape all = tape_of_scope(given->arena);
    all.enters_bodies = true;
    for (int side = 0; side < body_count(given->op); side++)
        for (int k = 0; k < result_count(given); k++) tape_add(&all, given->outputs[side].items[k]);
    bool calls_out = false;
    for (int i = 0; i < all.entries.count; i++) calls_out |= is_foreign(all.entries.items[i].node->op);
    EACH_ARGUMENT(kind, i, given) calls_out &= is_dense(s, given->arguments[kind].items[i]);
    return calls_out;
}

/* The batched results, from a scan that runs the node on one example after another. */
static node **example_by_example(builder *b, control *given, const marks *batched, extent size) {
    control loop = {OP_SCAN, given->arena, .length = size};
    EACH_ARGUMENT(kind, i, given) {
        node **x = &given->arguments[kind].items[i];
        *x = append_argument(b, &loop, batched->arguments[kind][i] ? SLICED : CAPTURED, *x);
    }
    node **results = control_results(b, given);
    for (int k = 0; k < result_count(given); k++) append_output(&loop, &results[k]);
    return control_results(b, &loop);
}

void control_batched(builder *b, const tape *t, int entry, node **values, extent *size) {
    const node *n = t->entries.items[entry].node;
    control c = control_of(t->arena, n), given = control_of(t->arena, n);
    marks batched = no_marks(&c), was_batched = no_marks(&c);
    EACH_ARGUMENT(kind, i, &c) {
        int from = inside_entry(t, c.arguments[kind].items[i]);
        batched.arguments[kind][i] = was_batched.arguments[kind][i] = from != NO_ENTRY;
        if (from != NO_ENTRY) given.arguments[kind].items[i] = values[from];
    }
    bool parts = examples_may_part(&c, &batched);
    if (parts && needs_examples_apart(b->symbols, &given)) {
        node **stacked = example_by_example(b, &given, &was_batched, *size);
        EACH_RESULT(r, t, entry) values[r] = stacked[result_at(t, r)];
        return;
    }
    if (parts && c.op == OP_COND) c = both_branches(b, &c, arguments_to_shield(&given));
    if (parts && c.op == OP_WHILE) hold_finished_examples(b, &c);
    batch_bodies(b, &c, &batched, size);

    EACH_ARGUMENT(kind, i, &c) {
        node *x = given.arguments[kind].items[i];
        if (batched.arguments[kind][i] && !was_batched.arguments[kind][i]) x = vmap_repeat(b, x, *size);
        c.arguments[kind].items[i] = kind == SLICED && batched.arguments[kind][i] ? ir_move_axis(b, x, 0, 1) : x;
    }
    if (parts && c.op == OP_WHILE) loop_while_any(b, &c);
    node **results = parts && c.op == OP_CHECKPOINT ? inline_body(b, &c, 0, NULL) : control_results(b, &c);
    EACH_RESULT(r, t, entry) {
        int k = result_at(t, r);
        bool is_stacked = c.op == OP_SCAN && k >= carried_count(&c);
        if (!batched.results[k])
            values[r] = vmap_repeat(b, results[k], *size);
        else
            values[r] = is_stacked ? ir_move_axis(b, results[k], 1, 0) : results[k];
    }
}
