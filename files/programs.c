/* Programs in files: IR text alone, or a safetensors file with the text, a signature and the constants.
 * docs/inspection.md describes the format. */
#include <jansson.h>
#include <stdio.h>

#include "files/array.h"
#include "files/identify.h"
#include "files/portable.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "ir/verify.h"

static const char version_key[] = "lazuli.version", graph_key[] = "lazuli.graph", signature_key[] = "lazuli.signature";
static const char format_version[] = "1";
static const char *const port_names[PORT_KINDS] = {"tensor", "nested", "number", "fixed number"};

/* A constant is named as its node is printed. */
typedef struct constant_name {
    char text[16];
} constant_name;

static constant_name name_of_constant(int id) {
    constant_name name;
    (void)snprintf(name.text, sizeof name.text, "%%%d", id);
    return name;
}

/* Holds the error that a public call has just reported. */
static bool take_back_error(lz_context *ctx) {
    return fail(&ctx->failure, lz_error_status(ctx), "%.500s", lz_error(ctx));
}

/* ---- Saving ---- */

static json_t *ports_as_json(const port *ports, int count, const char *index_key) {
    json_t *list = json_array();
    for (int i = 0; list && i < count; i++) {
        if (!json_array_append_new(
                list, json_pack("{s:s, s:i}", "kind", port_names[ports[i].kind], index_key, ports[i].index)))
            continue;
        json_decref(list);
        list = NULL;
    }
    return list;
}

static json_t *accesses_as_json(const portable *p) {
    json_t *list = json_array();
    for (int i = 0; list && i < p->accesses.count; i++) {
        argument_access a = p->accesses.items[i];
        if (!json_array_append_new(list, json_pack("[sii]", a.is_write ? "write" : "read", a.argument, a.node)))
            continue;
        json_decref(list);
        list = NULL;
    }
    return list;
}

static const char *signature_text(portable *p) {
    json_t *signature = json_pack("{s:o, s:o, s:[iii], s:b, s:o}", "arguments",
                                  ports_as_json(p->arguments.items, p->arguments.count, "node"), "results",
                                  ports_as_json(p->results.items, p->results.count, "output"), "random", p->seed,
                                  p->counter, p->words, "exact", p->is_exact, "accesses", accesses_as_json(p));
    size_t length = json_dumpb(signature, NULL, 0, JSON_COMPACT);
    char *json = length ? arena_allocate(&p->body.arena, length + 1) : NULL;
    bool is_written = json && json_dumpb(signature, json, length, JSON_COMPACT) == length;
    json_decref(signature);
    return is_written ? json : NULL;
}

static void write_program(lz_context *ctx, portable *p, const char *path) {
    const graph *g = &p->body.graph;
    text listing = {0};
    graph_print_guarded(&listing, g);
    lz_metadata metadata[] = {
        {version_key, format_version}, {signature_key, signature_text(p)}, {graph_key, listing.data}};
    lz_named_tensor *tensors = ARENA_NEW(&p->body.arena, lz_named_tensor, g->node_count);
    constant_name *names = ARENA_NEW(&p->body.arena, constant_name, g->node_count);
    if (listing.failed || !metadata[1].value) fail_memory(&ctx->failure);
    size_t count = 0;
    for (int i = 0; i < g->node_count && !ctx->failure.status; i++) {
        names[i] = name_of_constant(i);
        if (!is_none(p->constants[i])) tensors[count++] = (lz_named_tensor){names[i].text, p->constants[i]};
    }
    if (!ctx->failure.status && lz_save_safetensors(ctx, path, tensors, count, metadata, COUNT_OF(metadata)))
        take_back_error(ctx);
    text_free(&listing);
}

lz_status lz_program_save(lz_program *program, const lz_tensor *args, int count, const char *path) {
    lz_context *ctx = program ? program->owner : NULL;
    if (!ctx) return LZ_ERROR_ARGUMENT;
    lz_scope scope = lz_scope_begin(ctx);
    portable *p = check_arguments(ctx, args, count) ? portable_create(ctx) : NULL;
    if (p && portable_export(p, program, args, count) && ir_verify(&p->body.graph, &ctx->failure))
        write_program(ctx, p, path);
    lz_status status = report(ctx, "program_save");
    portable_destroy(p);
    lz_scope_end(scope);
    return status;
}

/* ---- Loading ---- */

typedef struct loading {
    portable *portable;
    failure *failure;
    json_t *signature; /* NULL for plain IR text */
    bool *has_role;    /* by node */
} loading;

static port_kind kind_of_value(const graph *g, const node *n) {
    return shape_component_axis(g->symbols, n->rank, shape_of(n)) == 0 ? PORT_NESTED : PORT_TENSOR;
}

/* A tensor's ragged sizes must belong to its dimension 0. */
static bool suits(const graph *g, const node *n, port_kind kind) {
    int axis = shape_component_axis(g->symbols, n->rank, shape_of(n));
    int first = n->rank ? extent_atom(g->symbols, shape_of(n)[0]) : -1;
    if (kind == PORT_TENSOR) return axis == NO_AXIS;
    return kind == PORT_NESTED && axis <= 0 && first >= 0 && g->symbols->atoms[first].kind == ATOM_COUNT;
}

/* The leaf with this id, which has no other role. */
static const node *claim_leaf(loading *l, int id) {
    const graph *g = &l->portable->body.graph;
    if (id < 0 || id >= g->node_count || g->nodes[id]->arity || l->has_role[id])
        fail(l->failure, LZ_ERROR_FORMAT, "the signature names %%%d twice, or that is not a leaf", id);
    l->has_role[id] = true;
    return g->nodes[id];
}

static bool is_number_of(const node *n, ir_op op) {
    return n->op == op && !n->rank && (op != OP_EXTENT || n->dtype == LZ_INT64);
}

static void add_argument(loading *l, port a) {
    portable *p = l->portable;
    const node *n = claim_leaf(l, a.index);
    if (a.kind >= PORT_NUMBER ? !is_number_of(n, OP_SCALAR) && !is_number_of(n, OP_EXTENT)
                              : n->op != OP_INPUT || !suits(&p->body.graph, n, a.kind))
        fail(l->failure, LZ_ERROR_FORMAT, "%%%d cannot be a %s argument", a.index, port_names[a.kind]);
    LIST_PUSH(&p->body.arena, p->arguments, a);
}

static void add_result(loading *l, port r) {
    portable *p = l->portable;
    const graph *g = &p->body.graph;
    if (r.index < 0 || r.index >= g->output_count || !suits(g, g->outputs[r.index].value, r.kind))
        fail(l->failure, LZ_ERROR_FORMAT, "output %d cannot be a %s result", r.index, port_names[r.kind]);
    if (p->results.count == LZ_MAX_RESULTS)
        fail(l->failure, LZ_ERROR_LIMIT, "a program may have at most %d results", LZ_MAX_RESULTS);
    LIST_PUSH(&p->body.arena, p->results, r);
}

static void read_ports(loading *l, json_t *list, const char *index_key, void (*add)(loading *l, port p)) {
    if (!json_is_array(list)) fail(l->failure, LZ_ERROR_FORMAT, "the signature's arguments and results must be lists");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = "";
        port p = {0};
        bool is_read = !json_unpack(json_array_get(list, i), "{s:s, s:i}", "kind", &name, index_key, &p.index);
        while (p.kind < PORT_KINDS && strcmp(name, port_names[p.kind]) != 0) p.kind++;
        if (!is_read || p.kind == PORT_KINDS)
            fail(l->failure, LZ_ERROR_FORMAT, "an entry of the signature needs a known kind and its %s", index_key);
        add(l, p);
    }
}

/* A read is a copy, and comes after the nodes of the accesses before it. */
static void read_accesses(loading *l, json_t *list) {
    portable *p = l->portable;
    const graph *g = &p->body.graph;
    if (list && !json_is_array(list)) fail(l->failure, LZ_ERROR_FORMAT, "the signature's accesses must be a list");
    int last_node = NO_NODE_ID;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *kind = "";
        argument_access a = {0};
        bool is_valid = !json_unpack(json_array_get(list, i), "[sii!]", &kind, &a.argument, &a.node) &&
                        a.argument >= 0 && a.argument < p->arguments.count &&
                        p->arguments.items[a.argument].kind < PORT_NUMBER && a.node >= 0 && a.node < g->node_count;
        a.is_write = !strcmp(kind, "write");
        if (is_valid && !a.is_write)
            is_valid = !strcmp(kind, "read") && a.node > last_node && g->nodes[a.node]->op == OP_COPY;
        if (!is_valid) fail(l->failure, LZ_ERROR_FORMAT, "access %zu of the signature does not fit the graph", i);
        last_node = (int)larger(last_node, a.node);
        LIST_PUSH(&p->body.arena, p->accesses, a);
    }
}

static void read_signature(loading *l) {
    portable *p = l->portable;
    json_t *arguments, *results;
    json_error_t error;
    int is_exact;
    if (json_unpack_ex(l->signature, &error, 0, "{s:o, s:o, s:[iii!], s:b}", "arguments", &arguments, "results",
                       &results, "random", &p->seed, &p->counter, &p->words, "exact", &is_exact))
        fail(l->failure, LZ_ERROR_FORMAT, "its signature is incomplete: %s", error.text);
    p->is_exact = is_exact;
    read_ports(l, arguments, "node", add_argument);
    read_ports(l, results, "output", add_result);
    read_accesses(l, json_object_get(l->signature, "accesses"));
    int random[] = {p->seed, p->counter, p->words};
    for (int i = 0; i < COUNT_OF(random); i++) {
        const node *n = random[i] == NO_NODE_ID ? NULL : claim_leaf(l, random[i]);
        if (n && (n->dtype != LZ_INT64 || !is_number_of(n, random[i] == p->words ? OP_EXTENT : OP_SCALAR)))
            fail(l->failure, LZ_ERROR_FORMAT, "%%%d cannot serve random draws", n->id);
    }
}

/* In plain text, each input is an argument and each output a result. */
static void assign_roles(void *state) {
    loading *l = state;
    portable *p = l->portable;
    const graph *g = &p->body.graph;
    l->has_role = ARENA_NEW(&p->body.arena, bool, g->node_count);
    p->constants = ARENA_NEW(&p->body.arena, lz_tensor, g->node_count);
    if (l->signature) {
        read_signature(l);
        return;
    }
    for (int i = 0; i < g->node_count; i++)
        if (g->nodes[i]->op == OP_INPUT) add_argument(l, (port){kind_of_value(g, g->nodes[i]), i});
    for (int i = 0; i < g->output_count; i++) add_result(l, (port){kind_of_value(g, g->outputs[i].value), i});
}

static bool parse(loading *l, const char *name, const char *listing, size_t length) {
    owned_graph *body = &l->portable->body;
    graph_builder b;
    graph_builder_start(&b, &body->arena, &body->symbols);
    if (!graph_parse(&b, name, listing, length)) return false;
    body->graph = graph_builder_graph(&b);
    return attempt(l->failure, assign_roles, l);
}

static bool read_constants(lz_context *ctx, const loading *l, lz_archive *archive) {
    const graph *g = &l->portable->body.graph;
    for (int i = 0; i < g->node_count; i++) {
        const node *n = g->nodes[i];
        if (n->op != OP_INPUT || l->has_role[i]) continue;
        lz_tensor t = lz_keep(lz_archive_tensor(archive, name_of_constant(i).text));
        if (lz_check(t))
            return fail(l->failure, lz_error_status(ctx) == LZ_ERROR_ARGUMENT ? LZ_ERROR_FORMAT : lz_error_status(ctx),
                        "%.500s", lz_error(ctx));
        l->portable->constants[i] = t;
        if (lz_dtype_of(t) != n->dtype ||
            lz_numel(t) != extent_hint(g->symbols, shape_volume(g->symbols, n->rank, shape_of(n))))
            return fail(l->failure, LZ_ERROR_FORMAT, "the constant %%%d does not have the type of its node", i);
    }
    return true;
}

static bool read_archive(lz_context *ctx, loading *l, lz_archive *archive) {
    if (!archive) return take_back_error(ctx);
    const char *version = lz_archive_metadata(archive, version_key), *listing = lz_archive_metadata(archive, graph_key);
    const char *signature = lz_archive_metadata(archive, signature_key);
    json_error_t error;
    if (version && strcmp(version, format_version) != 0)
        fail(l->failure, LZ_ERROR_FORMAT, "the program has format version %.20s, but this library reads only %s",
             version, format_version);
    else if (!version || !listing || !signature)
        fail(l->failure, LZ_ERROR_FORMAT, "the file holds tensors, but no program");
    else if (!(l->signature = json_loads(signature, JSON_REJECT_DUPLICATES, &error)))
        fail(l->failure, LZ_ERROR_FORMAT, "its signature is not JSON: %s", error.text);
    bool is_read = l->signature && parse(l, graph_key, listing, strlen(listing)) && read_constants(ctx, l, archive);
    json_decref(l->signature);
    lz_archive_close(archive);
    return is_read;
}

static bool read_source(lz_context *ctx, loading *l, source *s, const char *name) {
    failure *f = l->failure;
    identity found = identify(s, f);
    bool may_be_text = found.kind == FILE_TEXT || found.kind == FILE_UNKNOWN;
    if (!may_be_text && found.kind != FILE_SAFETENSORS) return refuse_file(&found, "a saved program or IR text", f);
    bool is_saved = found.kind == FILE_SAFETENSORS, is_file = !s->is_stream && s->descriptor >= 0;
    if (is_saved && is_file) return read_archive(ctx, l, lz_archive_open(ctx, name));
    if (source_reaches(s, is_saved ? INT64_MAX : MAX_IR_TEXT_BYTES + 1, f))
        return fail(f, LZ_ERROR_LIMIT, "IR text may be at most 1 GiB long");
    if (f->status) return false;
    if (is_saved) return read_archive(ctx, l, lz_archive_open_bytes(ctx, s->data, s->size));
    char *whole = source_read_text(s, 0, s->size, "the text", f);
    bool is_read = whole && parse(l, name, whole, s->size);
    memory_free(whole);
    return is_read;
}

static lz_program *load(lz_context *ctx, source *s, const char *name) {
    failure *f = &ctx->failure;
    if (ctx->tracing.trace || ctx->level_count)
        fail(f, LZ_ERROR_ARGUMENT, "a program cannot be loaded inside a traced function");
    lz_scope scope = f->status ? (lz_scope){0} : lz_scope_begin(ctx);
    loading l = {f->status ? NULL : portable_create(ctx), f};
    bool is_read = l.portable && read_source(ctx, &l, s, name);
    source_close(s);
    failure cause = *f;
    f->status = LZ_OK;
    if (!is_read) file_status(ctx, "program_load", name && !strstr(cause.message, name) ? name : NULL, &cause);
    lz_program *program = is_read ? lz_compile(ctx, (lz_function){portable_replay, l.portable}) : NULL;
    if (program)
        program->release = portable_destroy;
    else
        portable_destroy(l.portable);
    if (scope.context) lz_scope_end(scope);
    return program;
}

lz_program *lz_program_load(lz_context *ctx, const char *path) {
    if (!ctx) return NULL;
    source s;
    source_open(&s, path, &ctx->failure);
    return load(ctx, &s, path);
}

lz_program *lz_program_load_bytes(lz_context *ctx, const void *data, size_t bytes, const char *name) {
    source s = source_of_bytes(data, bytes);
    return ctx ? load(ctx, &s, name ? name : "text") : NULL;
}

/* ---- Looking into a loaded program ---- */

static const portable *portable_of(const lz_program *program) {
    if (program->function.call == portable_replay) return program->function.user;
    fail(&program->owner->failure, LZ_ERROR_ARGUMENT, "the program was compiled, not loaded");
    return NULL;
}

const char *lz_program_text(lz_program *program) {
    lz_context *ctx = program ? program->owner : NULL;
    if (!ctx) return NULL;
    const portable *p = portable_of(program);
    text_clear(&ctx->text);
    if (p) (p->body.symbols.guard_count ? graph_print_guarded : graph_print)(&ctx->text, &p->body.graph);
    return report_text(ctx, "program_text");
}

static lz_tensor example_of(lz_context *ctx, const portable *p, port a, extent *atom_map) {
    const symbols *declared = &p->body.symbols;
    const node *n = p->body.graph.nodes[a.index];
    extent shape[LZ_MAX_RANK];
    for (int i = 0; i < n->rank; i++) shape[i] = extent_import(&ctx->symbols, declared, shape_of(n)[i], atom_map);
    number value = n->op == OP_EXTENT ? (number){.integer = extent_hint(declared, extent_attribute(n, 0))} : n->value;
    node *made = n->op == OP_INPUT ? ir_constant(&ctx->builder, n->dtype, n->rank, shape, (number){0})
                                   : ir_scalar(&ctx->builder, n->dtype, 0, NULL, value);
    return op_result(ctx, "program_examples", made,
                     &(result_options){.is_nested = a.kind == PORT_NESTED, .is_number = a.kind >= PORT_NUMBER});
}

int lz_program_examples(lz_program *program, lz_tensor *args, int capacity) {
    lz_context *ctx = program ? program->owner : NULL;
    if (!ctx) return -1;
    failure *f = &ctx->failure;
    const portable *p = portable_of(program);
    arena scratch = {f};
    extent *atom_map = p && check_arguments(ctx, args, capacity) ? empty_atom_map(&scratch, &p->body.symbols) : NULL;
    for (int i = 0; atom_map && i < p->body.symbols.atom_count; i++)
        if (p->body.symbols.atoms[i].kind < ATOM_TOTAL)
            atom_map[i] = atom_with_content(&ctx->symbols, &p->body.symbols, i);
    ctx->composite_depth++; /* a sweep would take the map's atoms */
    for (int i = 0; !f->status && i < p->arguments.count && i < capacity; i++)
        op_argument(args[i] = example_of(ctx, p, p->arguments.items[i], atom_map));
    ctx->composite_depth--;
    arena_free(&scratch);
    return report(ctx, "program_examples") ? -1 : p->arguments.count;
}
