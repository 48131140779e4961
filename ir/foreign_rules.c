/* A foreign op under the transforms, by the rules that were registered with it. */
#include "ir/derivatives.h"
#include "ir/foreign.h"

static void set_results(const tape *t, int entry, node **values, node *const *results) {
    if (has_type(t->entries.items[entry].node)) values[entry] = results[0];
    EACH_RESULT(r, t, entry) values[r] = results[result_at(t, r)];
}

static node_parts like(const node *model, lz_dtype dtype) {
    return (node_parts){.dtype = dtype, .rank = model->rank, .shape = shape_of(model)};
}

/* ---- vmap ---- */

void foreign_batched(builder *b, const tape *t, int entry, node **values, extent size) {
    const tape_entry *e = &t->entries.items[entry];
    const lz_foreign_op *op = foreign_of(e->node);
    node *operands[MAX_OPERANDS], *results[MAX_FOREIGN_RESULTS];
    tape_operands(t, entry, values, operands);
    for (int k = 0; k < op->arity; k++)
        if (!t->entries.items[e->operands[k]].is_inside) operands[k] = vmap_repeat(b, operands[k], size);
    foreign_results(b, ir_foreign(b, op, operands), results);
    if (op->declared.vmap.call) {
        node_parts likes[MAX_FOREIGN_RESULTS];
        for (int k = 0; k < op->result_count; k++) likes[k] = like(results[k], results[k]->dtype);
        op->run_rule(b, op, op->declared.vmap, operands, op->arity, likes, op->result_count, results);
    }
    set_results(t, entry, values, results);
}

/* ---- Derivatives ---- */

/* What a derivative rule is given: the operands, the results, and then any derivatives. */
typedef struct rule_call {
    builder *builder;
    const lz_foreign_op *op;
    node *arguments[2 * (MAX_OPERANDS + MAX_FOREIGN_RESULTS)], **operands, **results;
    int count;
} rule_call;

static void start_call(rule_call *c, builder *b, node *primal) {
    const lz_foreign_op *op = foreign_of(primal);
    *c =
        (rule_call){b, op, .operands = c->arguments, .results = c->arguments + op->arity, op->arity + op->result_count};
    memcpy(c->operands, primal->operands, sizeof(node *) * op->arity);
    foreign_results(b, primal, c->results);
}

static void add_derivatives(rule_call *c, node *const *derivatives, node *const *of, int count) {
    for (int k = 0; k < count; k++) c->arguments[c->count++] = derivative_value(c->builder, derivatives[k], of[k]);
}

/* The rule gives something like each of `models`, at the width of derivatives. */
static void run(const rule_call *c, lz_function rule, node *const *models, int count, node **given) {
    node_parts likes[MAX_OPERANDS + MAX_FOREIGN_RESULTS];
    for (int k = 0; k < count; k++) likes[k] = like(models[k], widened(models[k]->dtype));
    c->op->run_rule(c->builder, c->op, rule, c->arguments, c->count, likes, count, given);
}

/* Of a pointwise op, whose operands have the shape of its result. */
static void find_partials(const rule_call *c, const char *other_rule, node **partials) {
    const lz_foreign_op *op = c->op;
    if (!op->declared.partials.call)
        fail(c->builder->failure, LZ_ERROR_UNSUPPORTED, "the foreign op %s has no %s rule", op->name, other_rule);
    node *models[MAX_OPERANDS];
    for (int k = 0; k < op->arity; k++) models[k] = c->results[0];
    run(c, op->declared.partials, models, op->arity, partials);
}

static bool has_any(node *const *derivatives, int count) {
    for (int k = 0; k < count; k++)
        if (derivatives[k]) return true;
    return false;
}

void foreign_tangents(builder *b, const tape *t, int entry, node *primal, node **tangents) {
    const tape_entry *e = &t->entries.items[entry];
    node *given[MAX_OPERANDS], *made[MAX_OPERANDS + MAX_FOREIGN_RESULTS], *sums[MAX_FOREIGN_RESULTS] = {0};
    tape_operands(t, entry, tangents, given);
    if (!has_any(given, primal->arity) || (has_type(e->node) && !has_derivative(e->node))) return;
    rule_call c;
    start_call(&c, b, primal);
    if (c.op->declared.jvp.call) {
        add_derivatives(&c, given, c.operands, c.op->arity);
        run(&c, c.op->declared.jvp, c.results, c.op->result_count, made);
        for (int k = 0; k < c.op->result_count; k++) derivative_add(b, &sums[k], c.results[k], made[k]);
    } else {
        find_partials(&c, "jvp", made);
        for (int k = 0; k < c.op->arity; k++)
            if (given[k])
                derivative_add(b, sums, e->node, ir_binary(b, OP_MUL, ir_cast(b, given[k], made[k]->dtype), made[k]));
    }
    set_results(t, entry, tangents, sums);
}

void foreign_cotangents(builder *b, const tape *t, int entry, node *primal, node **cotangents) {
    const tape_entry *e = &t->entries.items[entry];
    node *given[MAX_FOREIGN_RESULTS] = {has_type(primal) ? cotangents[entry] : NULL}, *made[MAX_OPERANDS];
    EACH_RESULT(r, t, entry) derivative_add(b, &given[result_at(t, r)], t->entries.items[r].node, cotangents[r]);
    bool is_wanted = false;
    for (int k = 0; k < primal->arity; k++)
        is_wanted |= t->entries.items[e->operands[k]].is_inside && has_derivative(primal->operands[k]);
    if (!is_wanted || !has_any(given, MAX_FOREIGN_RESULTS)) return;
    rule_call c;
    start_call(&c, b, primal);
    if (c.op->declared.vjp.call) {
        add_derivatives(&c, given, c.results, c.op->result_count);
        run(&c, c.op->declared.vjp, c.operands, c.op->arity, made);
    } else {
        find_partials(&c, "vjp", made);
        for (int k = 0; k < c.op->arity; k++) made[k] = ir_binary(b, OP_MUL, given[0], ir_conjugate(b, made[k]));
    }
    for (int k = 0; k < c.op->arity; k++) {
        const tape_entry *operand = &t->entries.items[e->operands[k]];
        if (operand->is_inside) derivative_add(b, &cotangents[e->operands[k]], operand->node, made[k]);
    }
}
