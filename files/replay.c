/* Recording a portable program's graph on a call's arguments. Nothing in a file is trusted: the graph is
 * verified for the sizes of this call, and the verifier's guards join the trace's. */
#include "ir/replay.h"
#include "files/portable.h"
#include "ir/verify.h"
#include "ops/formulas.h"

typedef struct replay {
    graph_replay base; /* its nodes are retained, since a write ends an op */
    lz_context *context;
    const portable_function *function;
    const portable *portable;
    const symbols *declared;
    const lz_tensor *args;
    arena scratch;
    owned_graph checked;
    extent *bound;      /* from the declared atoms to the context's extents */
    node **given;       /* by node: a retained value that stands for it, or NULL */
    bool *is_read;      /* by node: whether an access reads an argument there */
    const char *label;  /* for nodes that have none */
    lz_tensor *targets; /* by node: the tensor that an input stands for */
    int measure_count;  /* taken so far */
    int passed_guards;
    bool fails_guard, has_written;
} replay;

static const node *node_of(const replay *r, int index) {
    return r->portable->body.graph.nodes[r->portable->arguments.items[index].index];
}

static extent in_context(replay *r, extent e) {
    return extent_import(&r->context->symbols, r->declared, e, r->bound);
}

static misfit misfit_of(const replay *r) {
    return (misfit){r->context, r->function, r->portable, r->bound};
}

static bool refuse(const replay *r, int index, const tensor *t, int dim) {
    misfit m = misfit_of(r);
    return refuse_argument(&m, index, t, dim);
}

/* Whether the atom is a size that depends on data, and has yet to be measured. */
static bool is_awaited(const replay *r, int index) {
    for (int i = r->measure_count; i < r->portable->measures.count; i++)
        if (r->portable->measures.items[i].atom == index) return true;
    return false;
}

/* Gives `size` to `declared` if that is a free atom with no value yet. */
static void bind(replay *r, extent declared, extent size) {
    symbols *s = &r->context->symbols;
    int index = extent_atom(r->declared, declared), given = extent_atom(s, size);
    if (index < 0 || !extent_is(r->bound[index], UNMAPPED)) return;
    atom_kind kind = r->declared->atoms[index].kind;
    if (is_derived(kind) || (kind != ATOM_RAGGED && is_ragged(s, size))) return;
    bool needs_count = kind == ATOM_COUNT && (given < 0 || s->atoms[given].kind != ATOM_COUNT);
    r->bound[index] = needs_count ? extent_count(s, extent_pin(s, size)) : size;
}

static bool bind_argument(replay *r, int index) {
    const tensor *t = op_argument_in(r->context, r->args[index]);
    if (!t) return false;
    const node *n = node_of(r, index);
    port_kind kind = r->portable->arguments.items[index].kind;
    bool fits = kind >= PORT_NUMBER ? kind_of(t->dtype) <= kind_of(n->dtype) : t->dtype == n->dtype;
    if (!fits || t->view.rank != n->rank || t->is_nested != (kind == PORT_NESTED)) return refuse(r, index, t, NO_AXIS);
    for (int i = 0; i < n->rank; i++) bind(r, shape_of(n)[i], t->view.sizes[i]);
    if (n->op != OP_EXTENT && kind != PORT_FIXED_NUMBER) return true;
    extent integer;
    number value = {0};
    bool is_known = n->op == OP_EXTENT && tensor_known_extent(t, &integer);
    if (!is_known && !tensor_demand_number(t, &value)) return false;
    value = number_for(value, t->dtype, n->dtype);
    if (n->op != OP_EXTENT)
        return numbers_are_identical(value, n->value) ||
               fail(&r->context->failure, LZ_ERROR_ARGUMENT,
                    "argument %d must have the value that it had when the program was saved", index);
    if (!is_known && !is_constant(integer = extent_of(value.integer))) return refuse(r, index, t, NO_AXIS);
    bind(r, extent_attribute(n, 0), integer);
    return true;
}

/* A symbol that no argument sets keeps its declared value; in an exact program, every symbol must. */
static bool bind_the_rest(replay *r) {
    symbols *s = &r->context->symbols;
    for (int i = 0; i < r->declared->atom_count; i++) {
        bool is_bound = !extent_is(r->bound[i], UNMAPPED);
        if (is_derived(r->declared->atoms[i].kind) || is_awaited(r, i) || (is_bound && !r->portable->is_exact))
            continue;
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
                return refuse(r, k, t, i);
    }
    return true;
}

/* Asks again, in the context, the question that `from` has a guard for. */
static bool holds_in(lz_context *ctx, const symbols *from, const guard *g, extent *atom_map) {
    symbols *s = &ctx->symbols;
    extent e = extent_import(s, from, g->difference, atom_map);
    return (g->is_equality ? extent_equal(s, e, 0) : extent_at_most(s, 0, e)) == g->holds;
}

/* Those that no measure is awaited for. */
static bool own_guards_hold(replay *r) {
    const portable *p = r->portable;
    r->passed_guards = 0;
    for (const guard *g = r->declared->guards; g && g < r->declared->guards + r->declared->guard_count; g++) {
        bool waits = false;
        for (int i = r->measure_count; i < p->measures.count; i++)
            waits |= extent_mentions(r->declared, g->difference, p->measures.items[i].atom);
        if (waits || holds_in(r->context, r->declared, g, r->bound)) {
            r->passed_guards++;
            continue;
        }
        r->fails_guard = !r->context->failure.status;
        misfit m = misfit_of(r);
        return refuse_guard(&m, g);
    }
    return !r->context->failure.status;
}

/* They hold for the values that they were made from, and must do so in each run of the trace. */
static bool join_verifier_guards(replay *r) {
    const symbols *s = &r->checked.symbols;
    for (const guard *g = s->guards; g && g < s->guards + s->guard_count; g++)
        if (!holds_in(r->context, s, g, r->checked.atom_map))
            return fail(&r->context->failure, LZ_ERROR_ARGUMENT, "the program does not hold for these sizes");
    return !r->context->failure.status;
}

/* The verifier vouches for a whole table, so it works on a copy with the call's atoms and no others. */
static void verify_for_call(void *state) {
    replay *r = state;
    lz_context *ctx = r->context;
    symbols *s = &r->checked.symbols;
    owned_graph_free(&r->checked);
    owned_graph_start(&r->checked, r->declared, NULL, NULL, 0, &ctx->failure);
    s->records_guards = true;
    int outer_count = ctx->symbols.atom_count;
    extent *inward = empty_atom_map(&r->scratch, &ctx->symbols);
    for (int i = 0; i < r->declared->atom_count; i++)
        if (!is_derived(r->declared->atoms[i].kind) && !is_awaited(r, i))
            r->checked.atom_map[i] = extent_import(s, &ctx->symbols, r->bound[i], inward);
    graph known = r->portable->body.graph;
    if (r->measure_count < r->portable->measures.count) {
        known.node_count = (int)larger(r->base.count, r->portable->measures.items[r->measure_count].node + 1);
        known.output_count = 0;
    }
    owned_graph_copy(&r->checked, &known);
    failure verdict = {0};
    if (!ir_verify(&r->checked.graph, &verdict))
        fail(&ctx->failure, verdict.status, "the program does not hold for these sizes: %s", verdict.message);
    r->checked.atom_map = empty_atom_map(&r->scratch, s); /* from here on, it leads back to the context */
    for (int i = 0; i < outer_count; i++)
        if (!extent_is(inward[i], UNMAPPED) && !is_derived(ctx->symbols.atoms[i].kind))
            r->checked.atom_map[extent_atom(s, inward[i])] = ctx->symbols.atoms[i].self;
}

/* Vouches for the nodes up to the next measure's, or for all if none is left. */
static bool check_next_part(replay *r) {
    return own_guards_hold(r) && attempt(&r->context->failure, verify_for_call, r) && join_verifier_guards(r);
}

/* Goes on until the first `count` nodes have been recorded, and takes the measures among them. */
static bool record_up_to(replay *r, int count) {
    for (const measure *m; r->measure_count < r->portable->measures.count &&
                           (m = &r->portable->measures.items[r->measure_count])->node < larger(count, r->base.count);) {
        if (!replay_nodes(&r->base, m->node + 1) ||
            !measure_node(r->context, r->base.nodes[m->node], r->declared->atoms[m->atom].kind, &r->bound[m->atom]))
            return false;
        r->measure_count++;
        if (!check_next_part(r)) return false;
    }
    return replay_nodes(&r->base, count);
}

/* `value` in the shape of a node or a tensor, which the file says has its size. */
static node *reshaped(replay *r, node *value, lz_dtype dtype, int rank, const extent *shape, const node *declared) {
    symbols *s = &r->context->symbols;
    if (!value) return NULL;
    if (value->dtype == dtype &&
        extent_equal(s, shape_volume(s, rank, shape), shape_volume(s, value->rank, shape_of(value))))
        return ir_reshape(&r->context->builder, value, rank, shape);
    fail(s->failure, LZ_ERROR_ARGUMENT, "the tensor for %%%d does not have the size of its node", declared->id);
    return NULL;
}

static node *read_as_node(replay *r, lz_tensor handle, const node *n) {
    extent shape[LZ_MAX_RANK];
    replay_shape(&r->base, n, shape);
    const tensor *t = op_argument_in(r->context, handle);
    if (!n->arity && is_none(r->portable->constants[n->id])) return tensor_read_as(t, n->dtype, n->rank, shape);
    return reshaped(r, tensor_read(t), n->dtype, n->rank, shape, n);
}

/* The primitives give 0 for a zero divisor, and a text need not have checked for one. */
static node *record_division(replay *r, const node *n) {
    builder *b = &r->context->builder;
    node *x = replayed(&r->base, n->operands[0]), *y = replayed(&r->base, n->operands[1]);
    return ir_binary(b, n->op, x, shape_is_empty(y->rank, shape_of(y)) ? y : nonzero_divisor(b, y));
}

static node *record_node(replay *r, const node *n) {
    if (r->given[n->id]) return r->given[n->id];
    if (!is_none(r->targets[n->id]) && n->op != OP_EXTENT) return read_as_node(r, r->targets[n->id], n);
    /* A marker's transform has long ended, and a read that matters has a target. */
    if (n->op == OP_MARKER || r->is_read[n->id]) return replayed(&r->base, n->operands[0]);
    if ((n->op == OP_DIV || n->op == OP_REM) && kind_of(n->dtype) == KIND_INTEGER) return record_division(r, n);
    return replay_copy(&r->base, n);
}

static node *with_arguments(graph_replay *base, const node *n, int ordinal) {
    (void)ordinal;
    replay *r = (replay *)base;
    lz_context *ctx = r->context;
    ctx->label = n->label ? label_intern(ctx, n->label) : r->label;
    node *made = record_node(r, n);
    ctx->label = r->label;
    node_retain(made);
    return made;
}

static bool take_counters(replay *r) {
    const portable *p = r->portable;
    lz_context *ctx = r->context;
    if (p->words == NO_NODE_ID) return true;
    if (ctx->batched_levels) return fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, "a saved program cannot draw under vmap");
    node *seed, *first;
    if (!take_random_counters(ctx, extent_of(0), &seed, &first)) return false;
    if (p->seed != NO_NODE_ID) node_retain(r->given[p->seed] = seed);
    if (p->counter != NO_NODE_ID) node_retain(r->given[p->counter] = first);
    return true;
}

/* How many it has drawn is known once the case is, and its measures. */
static bool spend_counters(replay *r) {
    const portable *p = r->portable;
    node *seed, *first;
    return p->words == NO_NODE_ID ||
           take_random_counters(r->context, in_context(r, extent_attribute(p->body.graph.nodes[p->words], 0)), &seed,
                                &first);
}

static bool write_node(replay *r, lz_tensor handle, const node *n) {
    r->has_written = true;
    const tensor *t = op_argument(handle);
    node *value = t ? reshaped(r, replayed(&r->base, n), t->dtype, t->view.rank, t->view.sizes, n) : NULL;
    return op_argument(value ? op_write(handle, "replay", value, false) : op_write_failed(r->context, "replay"));
}

/* ---- Arguments that share memory ---- */

/* Whether the two are seen to share no element when their storage is taken to have this shape. */
static bool are_apart_in(const tensor *a, const tensor *b, int rank, const extent *shape) {
    symbols *s = symbols_of(a);
    axis_map first, second;
    return view_resolve(s, &a->view, rank, shape, &first) == view_resolve(s, &b->view, rank, shape, &second) &&
           maps_are_disjoint(s, &first, &second);
}

/* It may say yes when it cannot tell. Blocks of columns are told apart in rows as long as one of their strides. */
static bool may_overlap(const tensor *a, const tensor *b) {
    if (a->storage != b->storage) return storages_overlap(a->storage, b->storage);
    if (a->dtype != b->dtype) return true;
    extent volume = tensor_storage_volume(a);
    for (int i = 0; i < a->view.rank && is_constant(volume); i++) {
        if (!is_constant_in(a->view.strides[i], 2, LZ_MAX_ELEMENTS)) continue;
        int64_t row = constant_of(a->view.strides[i]);
        if (are_apart_in(a, b, 2, (extent[]){extent_of(constant_of(volume) / row + 1), extent_of(row)})) return false;
    }
    const node *all = storage_value(a);
    return !are_apart_in(a, b, 1, &volume) && !(a->dtype == all->dtype && are_apart_in(a, b, all->rank, shape_of(all)));
}

/* An argument that shares memory with another which the program writes, or -1. */
static int find_alias(replay *r) {
    const portable *p = r->portable;
    for (int i = 0; i < p->body.graph.output_count; i++) {
        const node *input = p->body.graph.outputs[i].overwrites;
        const tensor *written = input ? op_argument(r->targets[input->id]) : NULL;
        for (int k = 0; written && k < p->arguments.count; k++) {
            const tensor *other =
                node_of(r, k) != input && node_of(r, k)->op == OP_INPUT ? op_argument(r->args[k]) : NULL;
            if (other && may_overlap(written, other)) return k;
        }
    }
    return -1;
}

/* Reads and writes the arguments when the function did. */
static bool follow_accesses(replay *r, int alias) {
    const portable *p = r->portable;
    if (!p->accesses.count)
        return fail(&r->context->failure, LZ_ERROR_UNSUPPORTED,
                    "argument %d shares memory with one that the program writes, and the program does not say in what "
                    "order it uses them; clone it",
                    alias);
    for (const argument_access *a = p->accesses.items; a < p->accesses.items + p->accesses.count; a++) {
        if (!a->is_write) r->targets[a->node] = r->args[a->argument];
        if (!record_up_to(r, a->node + 1)) return false;
        if (a->is_write &&
            !(write_node(r, r->args[a->argument], p->body.graph.nodes[a->node]) && finish_immediate_writes(r->context)))
            return false;
    }
    return true;
}

/* ---- The whole ---- */

static bool record_graph(replay *r, lz_tensor *results) {
    const portable *p = r->portable;
    const graph *g = &p->body.graph;
    memcpy(r->targets, p->constants, sizeof(lz_tensor) * (size_t)g->node_count);
    for (int k = 0; k < p->arguments.count; k++) r->targets[node_of(r, k)->id] = r->args[k];
    for (int i = 0; i < p->accesses.count; i++) r->is_read[p->accesses.items[i].node] |= !p->accesses.items[i].is_write;
    int alias = find_alias(r);
    if (!take_counters(r) || (alias >= 0 && !follow_accesses(r, alias)) || !record_up_to(r, g->node_count) ||
        !spend_counters(r))
        return false;
    for (int i = 0; i < p->results.count; i++) {
        port result = p->results.items[i];
        results[i] = op_result(r->context, "replay", replayed(&r->base, g->outputs[result.index].value),
                               &(result_options){.is_nested = result.kind == PORT_NESTED});
        if (!op_argument(results[i])) return false;
    }
    for (const graph_output *o = g->outputs; o && o < g->outputs + g->output_count; o++) {
        bool is_left = o->overwrites && (alias < 0 || !is_none(p->constants[o->overwrites->id]));
        if (is_left && !write_node(r, r->targets[o->overwrites->id], o->value)) return false;
    }
    return true;
}

static bool record_case(replay *r, lz_tensor *results) {
    lz_context *ctx = r->context;
    const portable *p = r->portable;
    int node_count = p->body.graph.node_count;
    r->bound = empty_atom_map(&r->scratch, r->declared);
    r->base = (graph_replay){&p->body.graph, &ctx->builder, r->bound, ARENA_NEW(&r->scratch, node *, node_count),
                             with_arguments};
    r->given = ARENA_NEW(&r->scratch, node *, node_count);
    r->is_read = ARENA_NEW(&r->scratch, bool, node_count);
    r->targets = ARENA_NEW(&r->scratch, lz_tensor, node_count);
    bool is_done = !ctx->failure.status;
    for (int i = 0; is_done && i < p->arguments.count; i++) is_done = bind_argument(r, i);
    is_done = is_done && bind_the_rest(r) && check_shapes(r) && check_next_part(r) && record_graph(r, results);
    for (int i = 0; i < r->base.count; i++) node_release(ctx, r->base.nodes[i]);
    for (int i = 0; r->given && i < node_count; i++) node_release(ctx, r->given[i]);
    owned_graph_free(&r->checked);
    arena_free(&r->scratch);
    return is_done;
}

/* If no case fits, the error is that of the one that came nearest. */
int portable_replay(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *state) {
    const portable_function *function = state;
    if (function->imported) return function->imported->record(ctx, args, count, results, function->imported);
    failure *f = &ctx->failure, nearest = {0};
    if (count != function->cases->arguments.count)
        fail(f, LZ_ERROR_ARGUMENT, "the program takes %d arguments, but was given %d", function->cases->arguments.count,
             count);
    ctx->composite_depth++; /* no sync or sweep may come between the outputs */
    bool is_done = false;
    int most_passed = -1;
    for (const portable *p = function->cases; p && !is_done && !f->status; p = p->next) {
        replay r = {.context = ctx,
                    .function = function,
                    .portable = p,
                    .declared = &p->body.symbols,
                    .args = args,
                    .scratch = {f},
                    .label = ctx->label};
        is_done = record_case(&r, results);
        if (!r.fails_guard || r.has_written) continue;
        if (r.passed_guards > most_passed) nearest = *f, most_passed = r.passed_guards;
        f->status = LZ_OK;
    }
    if (!is_done) fail(f, nearest.status, "%s", nearest.message);
    ctx->composite_depth--;
    return is_done ? function->cases->results.count : -1;
}
