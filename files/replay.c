/* Recording a portable program's graph on a call's arguments. Nothing in a file is trusted: the graph is
 * verified for the sizes of this call, and the verifier's guards join the trace's. */
#include "ir/replay.h"
#include "files/portable.h"
#include "ir/print.h"
#include "ir/verify.h"

typedef struct replay {
    graph_replay base; /* its nodes are retained, since a write ends an op */
    lz_context *context;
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
    value = number_for(value, t->dtype, n->dtype);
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

static node *record_node(replay *r, const node *n) {
    if (r->given[n->id]) return r->given[n->id];
    if (!is_none(r->targets[n->id]) && n->op != OP_EXTENT) return read_as_node(r, r->targets[n->id], n);
    /* A marker's transform has long ended, and a read that matters has a target. */
    if (n->op == OP_MARKER || r->is_read[n->id]) return replayed(&r->base, n->operands[0]);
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
    if (!take_random_counters(ctx, in_context(r, extent_attribute(p->body.graph.nodes[p->words], 0)), &seed, &first))
        return false;
    if (p->seed != NO_NODE_ID) node_retain(r->given[p->seed] = seed);
    if (p->counter != NO_NODE_ID) node_retain(r->given[p->counter] = first);
    return true;
}

static bool write_node(replay *r, lz_tensor handle, const node *n) {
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
        if (!replay_nodes(&r->base, a->node + 1)) return false;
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
    if (!take_counters(r) || (alias >= 0 && !follow_accesses(r, alias)) || !replay_nodes(&r->base, g->node_count))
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

int portable_replay(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *state) {
    const portable *p = state;
    failure *f = &ctx->failure;
    if (count != p->arguments.count)
        fail(f, LZ_ERROR_ARGUMENT, "the program takes %d arguments, but was given %d", p->arguments.count, count);
    ctx->composite_depth++; /* no sync or sweep may come between the outputs */
    int node_count = p->body.graph.node_count;
    replay r = {
        .context = ctx, .portable = p, .declared = &p->body.symbols, .args = args, .scratch = {f}, .label = ctx->label};
    r.bound = empty_atom_map(&r.scratch, r.declared);
    r.base = (graph_replay){&p->body.graph, &ctx->builder, r.bound, ARENA_NEW(&r.scratch, node *, node_count),
                            with_arguments};
    r.given = ARENA_NEW(&r.scratch, node *, node_count);
    r.is_read = ARENA_NEW(&r.scratch, bool, node_count);
    r.targets = ARENA_NEW(&r.scratch, lz_tensor, node_count);
    bool is_done = !f->status;
    for (int i = 0; is_done && i < count; i++) is_done = bind_argument(&r, i);
    is_done = is_done && bind_the_rest(&r) && check_shapes(&r) && guards_hold(ctx, r.declared, r.bound) &&
              attempt(f, verify_for_call, &r) && guards_hold(ctx, &r.checked.symbols, r.checked.atom_map) &&
              record_graph(&r, results);
    for (int i = 0; i < r.base.count; i++) node_release(ctx, r.base.nodes[i]);
    for (int i = 0; r.given && i < node_count; i++) node_release(ctx, r.given[i]);
    ctx->composite_depth--;
    owned_graph_free(&r.checked);
    arena_free(&r.scratch);
    return is_done ? p->results.count : -1;
}
