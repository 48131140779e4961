/* Recording a portable program's graph on a call's arguments. Nothing in a file is trusted: the graph is
 * verified for the sizes of this call, and the verifier's guards join the trace's. */
#include "files/portable.h"
#include "ir/print.h"
#include "ir/verify.h"

typedef struct replay {
    lz_context *context;
    const portable *portable;
    const symbols *declared;
    const lz_tensor *args;
    arena scratch;
    owned_graph checked;
    extent *bound; /* from the declared atoms to the context's extents */
    node **nodes;
    lz_tensor *targets; /* by node: the tensor that an input stands for */
} replay;

static const node *node_of(const replay *r, int index) {
    return r->portable->body.graph.nodes[r->portable->arguments.items[index].index];
}

static extent in_context(replay *r, extent e) {
    return extent_import(&r->context->symbols, r->declared, e, r->bound);
}

static bool refuse_argument(replay *r, int index, const tensor *t) {
    const node *n = node_of(r, index);
    port_kind kind = r->portable->arguments.items[index].kind;
    text wanted = {0};
    node_print_type(&wanted, r->declared, n);
    fail(&r->context->failure, LZ_ERROR_ARGUMENT, "argument %d must be %s%s, but is %s%s%s", index,
         kind >= PORT_NUMBER   ? "a number that fits "
         : kind == PORT_NESTED ? "nested "
                               : "",
         wanted.failed ? "another type" : wanted.data, t->is_nested ? "nested " : "", lz_dtype_name(t->dtype),
         shape_describe(symbols_of(t), t->view.rank, t->view.sizes).text);
    text_free(&wanted);
    return false;
}

/* Gives `size` to `declared` if that is a free atom with no value yet. */
static void bind(replay *r, extent declared, extent size) {
    symbols *s = &r->context->symbols;
    int index = extent_atom(r->declared, declared), given = extent_atom(s, size);
    if (index < 0 || !extent_is(r->bound[index], UNMAPPED)) return;
    atom_kind kind = r->declared->atoms[index].kind;
    if (kind >= ATOM_TOTAL || (kind != ATOM_RAGGED && is_ragged(s, size))) return;
    bool needs_count = kind == ATOM_COUNT && (given < 0 || s->atoms[given].kind != ATOM_COUNT);
    r->bound[index] = needs_count ? extent_count(s, extent_pin(s, size)) : size;
}

static bool bind_argument(replay *r, int index) {
    const tensor *t = op_argument_in(r->context, r->args[index]);
    if (!t) return false;
    const node *n = node_of(r, index);
    port_kind kind = r->portable->arguments.items[index].kind;
    bool fits = kind >= PORT_NUMBER ? kind_of(t->dtype) <= kind_of(n->dtype) : t->dtype == n->dtype;
    if (!fits || t->view.rank != n->rank || t->is_nested != (kind == PORT_NESTED)) return refuse_argument(r, index, t);
    for (int i = 0; i < n->rank; i++) bind(r, shape_of(n)[i], t->view.sizes[i]);
    if (n->op != OP_EXTENT && kind != PORT_FIXED_NUMBER) return true;
    extent integer;
    number value = {0};
    bool is_known = n->op == OP_EXTENT && tensor_known_extent(t, &integer);
    if (!is_known && !tensor_demand_number(t, &value)) return false;
    value = number_as(value, kind_of(t->dtype), kind_of(n->dtype));
    if (n->op != OP_EXTENT)
        return numbers_are_identical(value, n->value) ||
               fail(&r->context->failure, LZ_ERROR_ARGUMENT,
                    "argument %d must have the value that it had when the program was saved", index);
    if (!is_known && !is_constant(integer = extent_of(value.integer))) return refuse_argument(r, index, t);
    bind(r, extent_attribute(n, 0), integer);
    return true;
}

/* A symbol that no argument sets keeps its declared value; in an exact program, every symbol must. */
static bool bind_the_rest(replay *r) {
    symbols *s = &r->context->symbols;
    for (int i = 0; i < r->declared->atom_count; i++) {
        bool is_bound = !extent_is(r->bound[i], UNMAPPED);
        if (r->declared->atoms[i].kind >= ATOM_TOTAL || (is_bound && !r->portable->is_exact)) continue;
        extent as_declared = atom_with_content(s, r->declared, i);
        if (!is_bound) r->bound[i] = as_declared;
        if (!extent_equal(s, r->bound[i], as_declared))
            return fail(s->failure, LZ_ERROR_ARGUMENT,
                        "the program read its sizes one by one, so it runs only on those that it was saved with");
    }
    return !s->failure->status;
}

static bool check_shapes(replay *r) {
    for (int k = 0; k < r->portable->arguments.count; k++) {
        const tensor *t = op_argument(r->args[k]);
        for (int i = 0; i < t->view.rank; i++)
            if (!extent_equal(symbols_of(t), in_context(r, shape_of(node_of(r, k))[i]), t->view.sizes[i]))
                return refuse_argument(r, k, t);
    }
    return true;
}

/* Asks again, in the context, the questions that `from` has guards for. */
static bool guards_hold(lz_context *ctx, const symbols *from, extent *atom_map) {
    symbols *s = &ctx->symbols;
    for (const guard *g = from->guards; g && g < from->guards + from->guard_count; g++) {
        extent e = extent_import(s, from, g->difference, atom_map);
        if ((g->is_equality ? extent_equal(s, e, 0) : extent_at_most(s, 0, e)) == g->holds) continue;
        text condition = {0};
        guard_print(&condition, from, g);
        fail(s->failure, LZ_ERROR_ARGUMENT, "the program does not hold for these sizes: it requires %s",
             condition.failed ? "others" : condition.data);
        text_free(&condition);
        return false;
    }
    return !s->failure->status;
}

/* The verifier vouches for a whole table, so it works on a copy with the call's atoms and no others. */
static void verify_for_call(void *state) {
    replay *r = state;
    lz_context *ctx = r->context;
    symbols *s = &r->checked.symbols;
    owned_graph_start(&r->checked, r->declared, NULL, NULL, 0, &ctx->failure);
    s->records_guards = true;
    int outer_count = ctx->symbols.atom_count;
    extent *inward = empty_atom_map(&r->scratch, &ctx->symbols);
    for (int i = 0; i < r->declared->atom_count; i++)
        if (r->declared->atoms[i].kind < ATOM_TOTAL)
            r->checked.atom_map[i] = extent_import(s, &ctx->symbols, r->bound[i], inward);
    owned_graph_copy(&r->checked, &r->portable->body.graph);
    failure verdict = {0};
    if (!ir_verify(&r->checked.graph, &verdict))
        fail(&ctx->failure, verdict.status, "the program does not hold for these sizes: %s", verdict.message);
    r->checked.atom_map = empty_atom_map(&r->scratch, s); /* from here on, it leads back to the context */
    for (int i = 0; i < outer_count; i++)
        if (!extent_is(inward[i], UNMAPPED) && ctx->symbols.atoms[i].kind < ATOM_TOTAL)
            r->checked.atom_map[extent_atom(s, inward[i])] = ctx->symbols.atoms[i].self;
}

static node *read_input(replay *r, const node *n) {
    const tensor *t = op_argument_in(r->context, r->targets[n->id]);
    extent shape[LZ_MAX_RANK];
    for (int i = 0; i < n->rank; i++) shape[i] = in_context(r, shape_of(n)[i]);
    if (!t || is_none(r->portable->constants[n->id])) return tensor_read_as(t, n->dtype, n->rank, shape);
    symbols *s = symbols_of(t);
    if (extent_equal(s, shape_volume(s, n->rank, shape), shape_volume(s, t->view.rank, t->view.sizes)))
        return ir_reshape(builder_of(t), tensor_read(t), n->rank, shape);
    fail(s->failure, LZ_ERROR_ARGUMENT, "the constant for %%%d does not have the size of its node", n->id);
    return NULL;
}

static node *record_node(replay *r, const node *n) {
    if (!is_none(r->targets[n->id]) && n->op != OP_EXTENT) return read_input(r, n);
    node *operands[MAX_OPERANDS];
    for (int k = 0; k < n->arity; k++) operands[k] = r->nodes[n->operands[k]->id];
    if (n->op == OP_MARKER) return operands[0]; /* its transform has long ended */
    return ir_import(&r->context->builder, n, operands, r->declared, r->bound);
}

static bool take_counters(replay *r) {
    const portable *p = r->portable;
    lz_context *ctx = r->context;
    if (p->words == NO_NODE_ID) return true;
    if (ctx->batched_levels) return fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, "a saved program cannot draw under vmap");
    node *seed, *first;
    if (!take_random_counters(ctx, in_context(r, extent_attribute(p->body.graph.nodes[p->words], 0)), &seed, &first))
        return false;
    if (p->seed != NO_NODE_ID) r->nodes[p->seed] = seed;
    if (p->counter != NO_NODE_ID) r->nodes[p->counter] = first;
    return true;
}

static bool record_nodes(replay *r) {
    const graph *g = &r->portable->body.graph;
    lz_context *ctx = r->context;
    const char *outer_label = ctx->label;
    memcpy(r->targets, r->portable->constants, sizeof(lz_tensor) * (size_t)g->node_count);
    for (int k = 0; k < r->portable->arguments.count; k++) r->targets[node_of(r, k)->id] = r->args[k];
    bool is_recorded = take_counters(r);
    for (int i = 0; is_recorded && i < g->node_count; i++) {
        ctx->label = g->nodes[i]->label ? label_intern(ctx, g->nodes[i]->label) : outer_label;
        is_recorded = r->nodes[i] || (r->nodes[i] = record_node(r, g->nodes[i]));
    }
    ctx->label = outer_label;
    return is_recorded && !ctx->failure.status;
}

static lz_tensor write_input(replay *r, graph_output o) {
    lz_tensor input = r->targets[o.overwrites->id];
    const tensor *t = op_argument(input);
    node *value = t ? ir_reshape(builder_of(t), r->nodes[o.value->id], t->view.rank, t->view.sizes) : NULL;
    return value ? op_write(input, "replay", value, false) : op_write_failed(r->context, "replay");
}

/* Each ending drops the nodes that nothing holds, so the outputs are retained until the last. */
static bool finish_outputs(replay *r, lz_tensor *results) {
    const portable *p = r->portable;
    const graph *g = &p->body.graph;
    for (int i = 0; i < g->output_count; i++) node_retain(r->nodes[g->outputs[i].value->id]);
    bool is_done = true;
    for (int i = 0; is_done && i < p->results.count; i++) {
        port result = p->results.items[i];
        results[i] = op_result(r->context, "replay", r->nodes[g->outputs[result.index].value->id],
                               &(result_options){.is_nested = result.kind == PORT_NESTED});
        is_done = op_argument(results[i]);
    }
    for (int i = 0; is_done && i < g->output_count; i++)
        is_done = !g->outputs[i].overwrites || op_argument(write_input(r, g->outputs[i]));
    for (int i = 0; i < g->output_count; i++) node_release(r->context, r->nodes[g->outputs[i].value->id]);
    return is_done;
}

int portable_replay(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *state) {
    const portable *p = state;
    failure *f = &ctx->failure;
    if (count != p->arguments.count)
        fail(f, LZ_ERROR_ARGUMENT, "the program takes %d arguments, but was given %d", p->arguments.count, count);
    ctx->composite_depth++; /* no sync or sweep may come between the outputs */
    replay r = {ctx, p, &p->body.symbols, args, {f}};
    r.bound = empty_atom_map(&r.scratch, r.declared);
    r.nodes = ARENA_NEW(&r.scratch, node *, p->body.graph.node_count);
    r.targets = ARENA_NEW(&r.scratch, lz_tensor, p->body.graph.node_count);
    bool is_done = !f->status;
    for (int i = 0; is_done && i < count; i++) is_done = bind_argument(&r, i);
    is_done = is_done && bind_the_rest(&r) && check_shapes(&r) && guards_hold(ctx, r.declared, r.bound) &&
              attempt(f, verify_for_call, &r) && guards_hold(ctx, &r.checked.symbols, r.checked.atom_map) &&
              record_nodes(&r) && finish_outputs(&r, results);
    ctx->composite_depth--;
    owned_graph_free(&r.checked);
    arena_free(&r.scratch);
    return is_done ? p->results.count : -1;
}
