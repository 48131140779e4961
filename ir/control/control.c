#include "ir/control/control.h"

#include "ir/foreign.h"
#include "ir/rules.h"

control control_of(arena *a, const node *n) {
    control c = {n->op, a};
    int kinds = argument_kind_count(n->op);
    for (int k = 0; k < n->arity; k++)
        *(k < kinds ? &c.arguments[k] : &c.outputs[k - kinds]) = members_of(a, n->operands[k]);
    if (n->op == OP_WHILE) c.condition = (int)attributes_of(n)[0];
    if (n->op == OP_SCAN) c.length = extent_attribute(n, 0), c.is_reversed = attributes_of(n)[1];
    return c;
}

static int attribute_count_of(ir_op op) {
    return op == OP_SCAN ? 2 : op == OP_WHILE;
}

node *ir_control(builder *b, const control *c) {
    node *operands[MAX_OPERANDS];
    int kinds = argument_kind_count(c->op), arity = op_table[c->op].arity;
    for (int k = 0; k < arity; k++) {
        const node_list *members = k < kinds ? &c->arguments[k] : &c->outputs[k - kinds];
        operands[k] = ir_tuple(b, members->items, members->count);
    }
    int64_t attributes[] = {c->op == OP_SCAN ? c->length.code : c->condition, c->is_reversed};
    return ir_untyped(b, c->op, operands, arity, attributes, attribute_count_of(c->op));
}

node **control_results(builder *b, const control *c) {
    node *n = ir_control(b, c), **results = ARENA_NEW(c->arena, node *, result_count(c));
    for (int k = 0; k < result_count(c); k++) results[k] = ir_result(b, n, k);
    return results;
}

value_type parameter_type(argument_kind kind, const node *argument) {
    value_type type = type_of_node(argument);
    if (kind == SLICED) memmove(type.shape, type.shape + 1, sizeof(extent) * --type.rank);
    return type;
}

node *ir_parameter(builder *b, const control *c, argument_kind kind, int index) {
    const node *argument = c->arguments[kind].items[index];
    value_type type = parameter_type(kind, argument);
    node *parameter =
        ir_make(b, &(node_parts){OP_CAPTURED + kind, type.dtype, type.rank, 0, 1, type.shape, NULL, &(int64_t){index}});
    if (parameter) parameter->device = argument->device; /* a foreign op's rules make tensors of it */
    return parameter;
}

node *append_argument(builder *b, control *c, argument_kind kind, node *argument) {
    int index = c->arguments[kind].count;
    LIST_PUSH(c->arena, c->arguments[kind], argument);
    node *parameter = ir_parameter(b, c, kind, index);
    if (kind != CARRIED) return parameter;
    node_list *outputs = &c->outputs[0];
    LIST_PUSH(c->arena, *outputs, NULL);
    memmove(outputs->items + index + 1, outputs->items + index, sizeof(node *) * (outputs->count - 1 - index));
    return outputs->items[index] = parameter;
}

int append_output(control *c, node *const *outputs) {
    for (int side = 0; side < body_count(c->op); side++) LIST_PUSH(c->arena, c->outputs[side], outputs[side]);
    return result_count(c) - 1;
}

static uint32_t traits_of_bodies(const node *n) {
    uint32_t traits = n->op == OP_WHILE ? TRAIT_FALLIBLE : 0;
    for (int k = scope_arity(n); k < n->arity; k++) traits |= n->operands[k]->traits;
    return traits;
}

bool is_unsafe(const node *n) {
    return can_fail(n) || (is_control(n->op) && traits_of_bodies(n) & TRAIT_FALLIBLE);
}

/* ---- Type rules. That each parameter fits its argument is for the verifier, since it takes a walk. ---- */

uint32_t control_traits(const node *n) {
    uint32_t traits = traits_of_bodies(n) & ~TRAIT_BODY;
    for (int k = 0; k < scope_arity(n); k++) traits |= n->operands[k]->traits;
    return traits;
}

bool find_control_result_type(const node *n, int64_t index, value_type *type) {
    const node *body = n->operands[argument_kind_count(n->op)];
    if (index < 0 || index >= member_count(body)) return false;
    bool is_carried = is_loop(n->op) && index < member_count(n->operands[CARRIED]);
    *type = type_of_node(member_at(is_carried ? n->operands[CARRIED] : body, (int)index));
    if (n->op != OP_SCAN || is_carried) return true;
    memmove(type->shape + 1, type->shape, sizeof(extent) * type->rank++);
    type->shape[0] = extent_attribute(n, 0);
    return true;
}

static bool start_alike(symbols *s, const node *tuple, const node *longer) {
    for (int i = 0, count = member_count(tuple); i < count; i++) {
        value_type type = type_of_node(member_at(tuple, i));
        if (!type_fits(s, member_at(longer, i), &type)) return false;
    }
    return true;
}

static bool is_flag_at(const node *tuple, int64_t index) {
    const node *n = index >= 0 && index < member_count(tuple) ? member_at(tuple, (int)index) : NULL;
    return n && n->dtype == LZ_BOOL && !n->rank;
}

static const char *check_slices(symbols *s, const node *sliced, extent length) {
    if (is_ragged(s, length) || !extent_at_most(s, 0, length)) return "its length is ragged or negative";
    for (int i = 0, count = member_count(sliced); i < count; i++) {
        const node *x = member_at(sliced, i);
        if (!x->rank || !size_fits(s, shape_of(x)[0], length)) return "a sliced argument does not have its length";
        if (!shape_component_axis(s, x->rank, shape_of(x))) return "it cannot slice the components of a nested value";
    }
    return NULL;
}

const char *check_control(symbols *s, const node_parts *p) {
    if (p->arity != op_table[p->op].arity) return "it has the wrong number of operands";
    if (p->attribute_count != attribute_count_of(p->op)) return "it has the wrong number of attributes";
    int kinds = argument_kind_count(p->op);
    for (int k = 0; k < p->arity; k++) {
        if (p->operands[k]->op != OP_TUPLE) return "its operands must be tuples";
        if (member_count(p->operands[k]) > MAX_MEMBERS) return "a tuple has too many members";
        if (k >= kinds && p->operands[k]->traits & TRAIT_LEVELS) return "a body must capture a transform's values";
    }
    const node *body = p->operands[kinds], *last_body = p->operands[p->arity - 1];
    if (p->op == OP_CHECKPOINT) return NULL;
    if (p->op == OP_COND) {
        if (!is_flag_at(p->operands[CAPTURED], 0)) return "its first argument must be one bool";
        bool agree = member_count(body) == member_count(last_body) && start_alike(s, body, last_body);
        return agree ? NULL : "its bodies give different types";
    }
    const node *carried = p->operands[CARRIED];
    int stacked = member_count(body) - member_count(carried);
    if (stacked < 0 || (stacked && p->op == OP_WHILE) || !start_alike(s, carried, body))
        return "its body does not give the types that it carries";
    if (p->op == OP_SCAN) return check_slices(s, p->operands[SLICED], (extent){p->attributes[0]});
    return is_flag_at(carried, p->attributes[0]) ? NULL : "its condition must be one carried bool";
}
