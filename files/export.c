/* From a compiled program to a portable one. The function is traced between copies, so every argument and
 * result is all of its own row-major memory, and the graph alone says what the program does. */
#include "files/portable.h"
#include "ir/replay.h"
#include "ir/traced_order.h"

int call_and_copy(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    const lz_function *f = user;
    int returned = f->call(ctx, args, count, results, f->user);
    for (int i = 0; i < returned && i < LZ_MAX_RESULTS; i++) results[i] = lz_clone(results[i], LZ_CONTIGUOUS_FORMAT);
    return returned;
}

typedef struct exporter {
    graph_replay replay;
    lz_context *context;
    portable *portable;
    const variant *variant;
    graph_builder graph;
    node **of_storage; /* by the variant's storages */
} exporter;

static port_kind kind_of_tensor(const tensor *t) {
    return t->is_nested ? PORT_NESTED : PORT_TENSOR;
}

/* The variant's first atoms are the call's. */
static extent variant_extent(const exporter *e, extent of_caller, extent *atom_map) {
    return extent_import(&e->portable->body.symbols, &e->context->symbols, of_caller, atom_map);
}

/* Each argument has a node, whether or not the function used it. */
static void add_arguments(exporter *e) {
    portable *p = e->portable;
    const run_state *r = e->context->run;
    builder *b = &e->graph.base;
    extent *atom_map = empty_atom_map(&p->body.arena, &e->context->symbols);
    for (int i = 0; i < r->signature.atom_count; i++) atom_map[r->signature.atoms[i]] = b->symbols->atoms[i].self;
    const open_word *open = e->variant->open_words, *end = open + e->variant->open_word_count;
    for (const argument *a = r->arguments; a && a < r->arguments + r->argument_count; a++) {
        const tensor *t = a->tensor;
        extent shape[LZ_MAX_RANK];
        for (int i = 0; i < t->view.rank; i++)
            shape[i] = open < end && open->position == size_word(a, i) ? open++->value
                                                                       : variant_extent(e, t->view.sizes[i], atom_map);
        if (a->storage != NO_STORAGE)
            e->of_storage[a->storage] = ir_input(b, t->dtype, t->view.rank, shape);
        else if (a->variable != NO_VARIABLE)
            ir_make(b,
                    &(node_parts){OP_EXTENT, LZ_INT64, .attribute_count = 1,
                                  .attributes = &b->symbols->atoms[r->signature.atom_count + a->variable].self.code});
        else
            ir_scalar(b, t->dtype, 0, NULL, t->storage->value->value);
        port_kind kind = a->storage == NO_STORAGE ? PORT_NUMBER : kind_of_tensor(t);
        LIST_PUSH(&p->body.arena, p->arguments, (port){kind, e->graph.nodes.count - 1});
    }
    for (int i = 0; i < e->variant->pin_count; i++)
        p->arguments.items[e->variant->pins[i].source].kind = PORT_FIXED_NUMBER;
}

/* Arguments have their nodes already, and each captured storage gets one input. */
static node *with_ports(graph_replay *replay, const node *n, int ordinal) {
    exporter *e = (exporter *)replay;
    portable *p = e->portable;
    builder *b = &e->graph.base;
    e->graph.label = n->label;
    if (n->op == OP_MARKER) return replayed(replay, n->operands[0]); /* a measure was taken inside a transform */
    int entry = n->op == OP_INPUT ? e->variant->input_storages[ordinal] : NO_STORAGE;
    int source = n->op == OP_SCALAR ? e->variant->scalars[ordinal].source : FROM_TRACE;
    if (source >= 0) return e->graph.nodes.items[p->arguments.items[source].index];
    if (entry != NO_STORAGE && e->of_storage[entry]) return ir_reshape(b, e->of_storage[entry], n->rank, shape_of(n));
    node *copy = replay_copy(replay, n);
    if (entry != NO_STORAGE) e->of_storage[entry] = copy;
    if (source != FROM_TRACE) *(source == FROM_SEED ? &p->seed : &p->counter) = copy->id;
    return copy;
}

static void add_outputs(exporter *e) {
    portable *p = e->portable;
    const variant *v = e->variant;
    int *output_of_storage = ARENA_NEW(&p->body.arena, int, v->storage_count);
    for (int i = 0; i < v->body.graph.output_count; i++) {
        graph_output o = v->body.graph.outputs[i];
        node *overwrites = o.overwrites ? e->of_storage[v->output_storages[i]] : NULL;
        LIST_PUSH(&p->body.arena, e->graph.outputs, (graph_output){replayed(&e->replay, o.value), overwrites});
        output_of_storage[v->output_storages[i]] = i;
    }
    for (const variant_result *r = v->results; r < v->results + v->returned_count; r++)
        LIST_PUSH(&p->body.arena, p->results, (port){kind_of_tensor(&r->description), output_of_storage[r->storage]});
}

static void copy_variant(void *state) {
    exporter *e = state;
    portable *p = e->portable;
    const variant *v = e->variant;
    const symbols *from = &v->body.symbols;
    symbols *s = &p->body.symbols;
    symbols_copy(s, from);
    s->records_guards = true;
    for (int i = 0; i < from->guard_count; i++)
        symbolic_holds(s, from->guards[i].difference, from->guards[i].is_equality);
    s->records_guards = false;
    p->is_exact = v->pins_atoms;

    graph_builder_start(&e->graph, &p->body.arena, s);
    e->of_storage = ARENA_NEW(&p->body.arena, node *, v->storage_count);
    add_arguments(e);
    e->replay = (graph_replay){&v->body.graph, &e->graph.base, NULL,
                               ARENA_NEW(&p->body.arena, node *, v->body.graph.node_count), with_ports};
    /* A file's order is all that a later plan knows of the traced one. */
    replay_in_order(&e->replay, traced_order(&p->body.arena, &v->body.graph, false), &p->body.arena);
    for (const argument_access *a = v->accesses; a && a < v->accesses + v->access_count; a++)
        LIST_PUSH(&p->body.arena, p->accesses,
                  (argument_access){a->is_write, a->argument, e->replay.nodes[a->node]->id});
    for (const measure *m = v->measures; m && m < v->measures + v->measure_count; m++)
        LIST_PUSH(&p->body.arena, p->measures, (measure){e->replay.nodes[m->node]->id, m->atom});
    e->graph.label = NULL;
    if (!extent_is(v->random_words, 0))
        p->words = ir_make(&e->graph.base, &(node_parts){OP_EXTENT, LZ_INT64, .attribute_count = 1,
                                                         .attributes = &v->random_words.code})
                       ->id;
    add_outputs(e);
    p->body.graph = graph_builder_graph(&e->graph);
    p->constants = ARENA_NEW(&p->body.arena, lz_tensor, p->body.graph.node_count);
    p->size_names = ARENA_NEW(&p->body.arena, const char *, s->atom_count);
}

/* A kept handle on all of a storage: with its shape if that is constant, and otherwise flat. */
static lz_tensor whole_storage(lz_context *ctx, storage *s) {
    if (!s->value) return s->error;
    tensor whole = {ctx, s, s->value->dtype};
    extent volume = extent_of(extent_hint(&ctx->symbols, node_volume(ctx, s->value)));
    bool is_fixed = true;
    for (int i = 0; i < s->value->rank; i++) is_fixed &= is_constant(shape_of(s->value)[i]);
    view_contiguous(&ctx->symbols, &whole.view, is_fixed ? s->value->rank : 1, is_fixed ? shape_of(s->value) : &volume);
    return lz_keep(op_view("program_save", &whole));
}

bool portable_export(lz_context *ctx, portable *p, const variant *v) {
    if (v->result_count != v->returned_count)
        return fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, "a saved program cannot change an argument's shape in place");
    if (v->reseeds) return fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, "a saved program cannot set the random seed");
    exporter e = {.context = ctx, .portable = p, .variant = v};
    if (!attempt(&ctx->failure, copy_variant, &e)) return false;
    for (int i = v->argument_storage_count; i < v->old_storage_count; i++) {
        if (!e.of_storage[i]) continue;
        lz_tensor constant = whole_storage(ctx, v->captured[i]);
        if (!op_argument(constant)) return false;
        p->constants[e.of_storage[i]->id] = constant;
    }
    return true;
}
