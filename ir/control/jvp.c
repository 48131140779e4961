/* Forward mode: the same control node, with a tangent beside each argument and result that moves. It starts as the
 * primal one does, which lets lowering run it in that one's stead. */
#include "ir/control/transforms.h"
#include "ir/derivatives.h"

static node *tangent_of_argument(const tape *t, const control *traced, int kind, int i, node *const *tangents) {
    int entry = inside_entry(t, traced->arguments[kind].items[i]);
    return entry == NO_ENTRY ? NULL : tangents[entry];
}

void control_tangents(builder *b, const tape *t, int entry, const node *primal, node **tangents) {
    arena *a = t->arena;
    control traced = control_of(a, t->entries.items[entry].node), c = control_of(a, primal), d = control_of(a, primal);
    marks moving = no_marks(&c);
    EACH_ARGUMENT(kind, i, &c) moving.arguments[kind][i] = tangent_of_argument(t, &traced, kind, i, tangents);
    tape body = body_tape(&c);
    spread_marks(&body, &c, &moving, true);

    node **seeds[ARGUMENT_KINDS], **inner = tape_values(&body, a);
    for (int kind = 0; kind < ARGUMENT_KINDS; kind++) seeds[kind] = ARENA_NEW(a, node *, c.arguments[kind].count);
    EACH_ARGUMENT(kind, i, &c) {
        if (!moving.arguments[kind][i]) continue;
        node *tangent = tangent_of_argument(t, &traced, kind, i, tangents);
        seeds[kind][i] = append_argument(b, &d, kind, derivative_or_zeros(b, tangent, c.arguments[kind].items[i]));
    }
    for (int i = 0; i < body.entries.count; i++) {
        const node *n = body.entries.items[i].node;
        if (is_marked(&moving, n)) derivative_add(b, &inner[i], n, seeds[kind_of_parameter(n)][parameter_index(n)]);
    }
    tape_jvp(b, &body, tape_nodes(&body), inner);

    int *places = ARENA_NEW(a, int, result_count(&c));
    for (int k = 0; k < result_count(&c); k++) {
        if (!moving.results[k]) continue;
        node *outputs[MAX_BODIES];
        for (int side = 0; side < body_count(c.op); side++)
            outputs[side] = derivative_or_zeros(b, inner[output_entry(&body, &c, side, k)], c.outputs[side].items[k]);
        if (k < carried_count(&c))
            d.outputs[0].items[places[k] = parameter_index(seeds[CARRIED][k])] = outputs[0];
        else
            places[k] = append_output(&d, outputs);
    }
    node *derived = ir_control(b, &d);
    EACH_RESULT(r, t, entry) {
        if (moving.results[result_at(t, r)])
            derivative_add(b, &tangents[r], t->entries.items[r].node, ir_result(b, derived, places[result_at(t, r)]));
    }
}
