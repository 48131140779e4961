#include "ir/tuples.h"

#include "ir/control/control.h"
#include "ir/foreign.h"
#include "ir/linalg.h"
#include "ir/rules.h"

enum { LINK = MAX_OPERANDS - 1 }; /* the operand that may be a tuple of the rest */

node *ir_untyped(builder *b, ir_op op, node *const *operands, int arity, const int64_t *attributes, int count) {
    return ir_make(b, &(node_parts){op, LZ_BOOL, 0, arity, count, .operands = operands, .attributes = attributes});
}

node *ir_tuple(builder *b, node *const *members, int count) {
    int first = count ? (count - 1) / LINK * LINK : 0;
    node *rest = ir_untyped(b, OP_TUPLE, count ? members + first : NULL, count - first, NULL, 0);
    while (first) {
        node *operands[MAX_OPERANDS] = {[LINK] = rest};
        memcpy(operands, members + (first -= LINK), sizeof(node *) * LINK);
        rest = ir_untyped(b, OP_TUPLE, operands, MAX_OPERANDS, NULL, 0);
    }
    return rest;
}

static const node *rest_of(const node *tuple) {
    return tuple->arity > LINK && tuple->operands[LINK]->op == OP_TUPLE ? tuple->operands[LINK] : NULL;
}

int member_count(const node *tuple) {
    int count = 0;
    for (; rest_of(tuple); tuple = rest_of(tuple)) count += LINK;
    return count + tuple->arity;
}

node *member_at(const node *tuple, int index) {
    for (; index >= LINK && rest_of(tuple); index -= LINK) tuple = rest_of(tuple);
    return tuple->operands[index];
}

node_list members_of(arena *a, const node *tuple) {
    node_list members = {0};
    for (; tuple; tuple = rest_of(tuple))
        for (int k = 0; k < (rest_of(tuple) ? LINK : tuple->arity); k++) LIST_PUSH(a, members, tuple->operands[k]);
    return members;
}

const char *check_tuple(const node_parts *p) {
    for (int k = 0; k < p->arity; k++)
        if (!has_type(p->operands[k]) && (k != LINK || p->operands[k]->op != OP_TUPLE))
            return "only its eighth operand may be a tuple, and the others must be values";
    return NULL;
}

/* ---- Results ---- */

value_type type_of_node(const node *n) {
    value_type type = {n->dtype, n->rank};
    memcpy(type.shape, shape_of(n), sizeof(extent) * n->rank);
    return type;
}

bool type_fits(symbols *s, const node *n, const value_type *type) {
    if (n->dtype != type->dtype || n->rank != type->rank) return false;
    for (int i = 0; i < n->rank; i++)
        if (!size_fits(s, shape_of(n)[i], type->shape[i]) || !size_fits(s, type->shape[i], shape_of(n)[i]))
            return false;
    return true;
}

bool find_result_type(symbols *s, const node *n, int64_t index, value_type *type) {
    if (is_control(n->op)) return find_control_result_type(n, index, type);
    if (n->op == OP_LINALG && index >= 0 && index < method_table[method_of(n)].result_count) {
        *type = linalg_result_type(s, n, (int)index);
        return true;
    }
    if (n->op != OP_FOREIGN_SEVERAL || index < 0 || index >= foreign_of(n)->result_count) return false;
    *type = foreign_result_type(s, foreign_of(n), n->operands, (int)index);
    return true;
}

node *ir_result(builder *b, node *n, int index) {
    value_type type = {0};
    if (n) find_result_type(b->symbols, n, index, &type);
    return ir_make(b, &(node_parts){OP_RESULT, type.dtype, type.rank, 1, 1, type.shape, &n, &(int64_t){index}});
}

const char *check_result(symbols *s, const node_parts *p) {
    if (p->operands[0]->op == OP_SUBPLAN) return NULL; /* lowering has taken away the body that gave the type */
    value_type type;
    if (!find_result_type(s, p->operands[0], p->attributes[0], &type)) return "its operand has no such result";
    bool fits = type.dtype == p->dtype && type.rank == p->rank;
    for (int i = 0; fits && i < p->rank; i++)
        fits = size_fits(s, type.shape[i], p->shape[i]) && size_fits(s, p->shape[i], type.shape[i]);
    return fits ? NULL : "that result has another type";
}
