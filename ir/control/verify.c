/* What no type rule can see of bodies: that each parameter fits the argument that it names, and that the nesting and
 * the size stay within bounds. A body may be shared, so a short text can stand for many plans. */
#include "ir/verify.h"
#include "ir/control/bodies.h"

static void verify_parameters(symbols *s, const control *c, const tape *body) {
    for (int i = 0; i < body->entries.count; i++) {
        const node *n = body->entries.items[i].node;
        if (!is_parameter(n)) continue;
        const node_list *arguments = &c->arguments[kind_of_parameter(n)];
        if (parameter_index(n) >= arguments->count)
            fail(s->failure, LZ_ERROR_ARGUMENT, "its body's parameter %%%d names no argument", n->id);
        value_type type = parameter_type(kind_of_parameter(n), arguments->items[parameter_index(n)]);
        if (!type_fits(s, n, &type))
            fail(s->failure, LZ_ERROR_ARGUMENT, "its body's parameter %%%d does not have the type of its argument",
                 n->id);
    }
}

void verify_bodies(body_census *census, symbols *s, const node *n) {
    while (census->sizes.count <= n->id) LIST_PUSH(census->arena, census->sizes, (struct body_size){0});
    if (n->op == OP_SUBPLAN) fail(s->failure, LZ_ERROR_ARGUMENT, "a subplan has no meaning outside its plan");
    if (!is_control(n->op)) return;
    control c = control_of(census->arena, n);
    tape body = body_tape(&c);
    verify_parameters(s, &c, &body);

    struct body_size own = {1, 0};
    for (int kind = 0; kind < ARGUMENT_KINDS; kind++) own.nodes += c.arguments[kind].count;
    for (int i = 0; i < body.entries.count; i++) {
        struct body_size inner = census->sizes.items[body.entries.items[i].node->id];
        own.depth = (int)larger(own.depth, 1 + inner.depth);
        own.nodes += body_count(n->op) * (1 + inner.nodes);
    }
    census->sizes.items[n->id] = own;
    if (own.depth > MAX_BODY_DEPTH)
        fail(s->failure, LZ_ERROR_LIMIT, "loops and branches may nest at most %d deep", MAX_BODY_DEPTH);
    if ((census->nodes += body.entries.count + result_count(&c)) + own.nodes > MAX_GRAPH_NODES)
        fail(s->failure, LZ_ERROR_LIMIT, "all bodies together may have at most %d nodes", MAX_GRAPH_NODES);
    if (!(n->traits & TRAIT_BODY)) census->nodes += own.nodes;
}
