/* Loading programs: IR text, an ONNX model, or a safetensors file with graphs, their signatures and the constants. */
#include <ctype.h>
#include <jansson.h>

#include "files/array.h"
#include "files/identify.h"
#include "files/portable.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "ir/tuples.h"

typedef struct loading {
    bundle *bundle;
    failure *failure;
    json_t *loaded; /* the names of the constants so far, each with its index in `constants` */
    lz_tensor *constants;
    int constant_capacity;

    /* The case that is being read. */
    portable_function *function;
    portable *portable;
    json_t *signature; /* NULL for plain IR text */
    bool *has_role;    /* by node */
    const char **constant_names;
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

/* A list that may be left out. */
static json_t *optional_list(const loading *l, const char *key) {
    json_t *list = json_object_get(l->signature, key);
    if (list && !json_is_array(list)) fail(l->failure, LZ_ERROR_FORMAT, "the signature's %s must be a list", key);
    return list;
}

/* Reads a list of [index, name] into `names`, which has `count` entries. */
static void read_indexed_names(loading *l, const char *key, const char **names, int count) {
    json_t *list = optional_list(l, key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        int index = -1;
        const char *name = "";
        if (json_unpack(json_array_get(list, i), "[is!]", &index, &name) || index < 0 || index >= count)
            fail(l->failure, LZ_ERROR_FORMAT, "entry %zu of the signature's %s does not fit the graph", i, key);
        names[index] = arena_copy(&l->portable->body.arena, name, strlen(name) + 1);
    }
}

static bool node_mentions(const symbols *s, const node *n, int index) {
    for (int i = 0; i < n->extent_count; i++)
        if (extent_mentions(s, extent_in(n, i), index)) return true;
    return false;
}

/* Nothing may use a measured symbol before it has its value: no argument, and no node up to the one that gives it. */
static void read_measures(loading *l) {
    portable *p = l->portable;
    const graph *g = &p->body.graph;
    json_t *list = optional_list(l, "measures");
    int last_node = NO_NODE_ID, last_atom = -1;
    for (size_t i = 0; i < json_array_size(list); i++) {
        measure m = {0};
        bool is_valid = !json_unpack(json_array_get(list, i), "[ii!]", &m.atom, &m.node) && m.atom > last_atom &&
                        m.atom < g->symbols->atom_count && g->symbols->atoms[m.atom].kind <= ATOM_SIZE && m.node >= 0 &&
                        m.node < g->node_count && g->nodes[m.node]->dtype == LZ_INT64 && !g->nodes[m.node]->rank &&
                        has_type(g->nodes[m.node]) && !(g->nodes[m.node]->traits & TRAIT_BODY) && !p->is_exact;
        last_node = (int)larger(last_node, m.node);
        last_atom = m.atom;
        for (int id = 0; is_valid && id < g->node_count; id++)
            is_valid = (id > last_node && !l->has_role[id]) || !node_mentions(g->symbols, g->nodes[id], m.atom);
        if (!is_valid) fail(l->failure, LZ_ERROR_FORMAT, "measure %zu of the signature does not fit the graph", i);
        LIST_PUSH(&p->body.arena, p->measures, m);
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
    read_accesses(l, optional_list(l, "accesses"));
    read_measures(l);
    read_indexed_names(l, "sizes", p->size_names, p->body.symbols.atom_count);
    read_indexed_names(l, "shared", l->constant_names, p->body.graph.node_count);
    int random[] = {p->seed, p->counter, p->words};
    for (int i = 0; i < COUNT_OF(random); i++) {
        const node *n = random[i] == NO_NODE_ID ? NULL : claim_leaf(l, random[i]);
        if (n && (n->dtype != LZ_INT64 || !is_number_of(n, random[i] == p->words ? OP_EXTENT : OP_SCALAR)))
            fail(l->failure, LZ_ERROR_FORMAT, "%%%d cannot serve random draws", n->id);
    }
}

static const char **read_names(const loading *l, const char *what, const char *key, int count) {
    const char **names = ARENA_NEW(&l->portable->body.arena, const char *, count + 1);
    json_t *list = json_object_get(l->signature, key);
    for (int i = 0; i < count; i++)
        names[i] = json_string_value(json_object_get(json_array_get(list, (size_t)i), "name"));
    return bundle_copy_names(l->bundle, what, names, count);
}

/* The first case names its function's arguments and results. An integer argument lends its name to its symbol. */
static void name_ports(const loading *l) {
    portable_function *f = l->function;
    const portable *p = l->portable;
    if (p == f->cases) {
        f->argument_names = read_names(l, "argument", "arguments", p->arguments.count);
        f->result_names = read_names(l, "result", "results", p->results.count);
    }
    if (p->arguments.count != f->cases->arguments.count || p->results.count != f->cases->results.count)
        fail(l->failure, LZ_ERROR_FORMAT, "the cases of function %.100s have different signatures", f->name);
    for (int k = 0; k < p->arguments.count; k++) {
        const node *n = p->body.graph.nodes[p->arguments.items[k].index];
        int index = n->op == OP_EXTENT ? extent_atom(&p->body.symbols, extent_attribute(n, 0)) : -1;
        if (index >= 0 && !isdigit((unsigned char)*f->argument_names[k])) p->size_names[index] = f->argument_names[k];
    }
}

/* In plain text, each input is an argument and each output a result. */
static void assign_roles(void *state) {
    loading *l = state;
    portable *p = l->portable;
    const graph *g = &p->body.graph;
    l->has_role = ARENA_NEW(&p->body.arena, bool, g->node_count);
    l->constant_names = ARENA_NEW(&p->body.arena, const char *, g->node_count);
    p->constants = ARENA_NEW(&p->body.arena, lz_tensor, g->node_count);
    p->size_names = ARENA_NEW(&p->body.arena, const char *, g->symbols->atom_count);
    if (l->signature) read_signature(l);
    for (int i = 0; !l->signature && i < g->node_count; i++)
        if (g->nodes[i]->op == OP_INPUT) add_argument(l, (port){kind_of_value(g, g->nodes[i]), i});
    for (int i = 0; !l->signature && i < g->output_count; i++)
        add_result(l, (port){kind_of_value(g, g->outputs[i].value), i});
    name_ports(l);
}

/* A case belongs to the function that its signature names. */
static bool read_case(loading *l, const char *name, const char *listing, size_t length) {
    const char *function_name = json_string_value(json_object_get(l->signature, "function"));
    l->function = function_name ? bundle_find_function(l->bundle, function_name) : NULL;
    if (!l->function) l->function = bundle_add_function(l->bundle, function_name);
    if (!l->function || !(l->portable = function_add_case(l->function))) return false;
    owned_graph *body = &l->portable->body;
    graph_builder b;
    graph_builder_start(&b, &body->arena, &body->symbols);
    if (!graph_parse(&b, name, listing, length)) return false;
    body->graph = graph_builder_graph(&b);
    return attempt(l->failure, assign_roles, l);
}

/* The one tensor that all the cases have under this name. The scope of the loading holds it. */
static lz_tensor shared_constant(loading *l, lz_archive *archive, const char *name) {
    const json_t *index = json_object_get(l->loaded, name);
    if (index) return l->constants[json_integer_value(index)];
    lz_tensor t = lz_archive_tensor(archive, name);
    int count = (int)json_object_size(l->loaded);
    if (lz_check(t)) return t;
    if (RESERVE(l->constants, l->constant_capacity, count + 1) &&
        !json_object_set_new(l->loaded, name, json_integer(count)))
        return l->constants[count] = t;
    fail_memory(l->failure);
    return LZ_NONE;
}

static bool read_constants(lz_context *ctx, loading *l, lz_archive *archive, int ordinal) {
    const graph *g = &l->portable->body.graph;
    for (int i = 0; i < g->node_count; i++) {
        const node *n = g->nodes[i];
        if (n->op != OP_INPUT || l->has_role[i]) continue;
        short_name own = name_of_constant(ordinal, i);
        lz_tensor t = shared_constant(l, archive, l->constant_names[i] ? l->constant_names[i] : own.text);
        if (l->failure->status) return false;
        if (lz_check(t))
            return fail(l->failure, lz_error_status(ctx) == LZ_ERROR_ARGUMENT ? LZ_ERROR_FORMAT : lz_error_status(ctx),
                        "%.500s", lz_error(ctx));
        l->portable->constants[i] = lz_keep(t);
        if (lz_dtype_of(t) != n->dtype ||
            lz_numel(t) != extent_hint(g->symbols, shape_volume(g->symbols, n->rank, shape_of(n))))
            return fail(l->failure, LZ_ERROR_FORMAT, "the constant %%%d does not have the type of its node", i);
    }
    return true;
}

/* Returns false past the last case too. */
static bool read_saved_case(lz_context *ctx, loading *l, lz_archive *archive, int ordinal) {
    short_name graph_key = key_of_case(GRAPH_KEY, ordinal);
    const char *listing = lz_archive_metadata(archive, graph_key.text);
    const char *signature = lz_archive_metadata(archive, key_of_case(SIGNATURE_KEY, ordinal).text);
    if (!listing || !signature)
        return (listing || signature) &&
               fail(l->failure, LZ_ERROR_FORMAT, "case %d lacks its graph or its signature", ordinal);
    json_error_t error;
    if (!(l->signature = json_loads(signature, JSON_REJECT_DUPLICATES, &error)))
        return fail(l->failure, LZ_ERROR_FORMAT, "its signature is not JSON: %s", error.text);
    bool is_read = read_case(l, graph_key.text, listing, strlen(listing)) && read_constants(ctx, l, archive, ordinal);
    json_decref(l->signature);
    if (l->failure->status == LZ_ERROR_ARGUMENT) l->failure->status = LZ_ERROR_FORMAT;
    return is_read;
}

static bool read_archive(lz_context *ctx, loading *l, lz_archive *archive) {
    if (!archive) return take_back_error(ctx);
    const char *version = lz_archive_metadata(archive, VERSION_KEY);
    if (version && (strlen(version) != 1 || *version < '1' || *version > '0' + FORMAT_VERSION))
        fail(l->failure, LZ_ERROR_FORMAT, "the program has format version %.20s, but this library reads only up to %d",
             version, FORMAT_VERSION);
    else if (!version || !lz_archive_metadata(archive, GRAPH_KEY) || !lz_archive_metadata(archive, SIGNATURE_KEY))
        fail(l->failure, LZ_ERROR_FORMAT, "the file holds tensors, but no program");
    else if (!(l->loaded = json_object()))
        fail_memory(l->failure);
    for (int ordinal = 0; !l->failure->status && read_saved_case(ctx, l, archive, ordinal);) ordinal++;
    json_decref(l->loaded);
    memory_free(l->constants);
    lz_archive_close(archive);
    return !l->failure->status;
}

static bool read_model(lz_context *ctx, loading *l, source *s, const char *path) {
    portable_function *f = bundle_add_function(l->bundle, NULL);
    if (!f || !(f->imported = import_onnx(ctx, s, path, l->failure))) return false;
    f->argument_names = f->imported->argument_names;
    f->result_names = f->imported->result_names;
    return true;
}

/* A model's fields may come in any order, so one that starts otherwise is known by its name. */
static bool is_onnx(const identity *found, const char *name) {
    const char *extension = name ? strrchr(name, '.') : NULL;
    return found->kind == FILE_ONNX || (found->kind == FILE_UNKNOWN && extension && !strcasecmp(extension, ".onnx"));
}

static bool read_source(lz_context *ctx, loading *l, source *s, const char *name) {
    failure *f = l->failure;
    identity found = identify(s, f);
    bool is_saved = found.kind == FILE_SAFETENSORS, is_file = !s->is_stream && s->descriptor >= 0;
    if (!f->status && is_onnx(&found, name)) return read_model(ctx, l, s, is_file ? name : NULL);
    bool may_be_text = found.kind == FILE_TEXT || found.kind == FILE_UNKNOWN;
    if (!may_be_text && !is_saved) return refuse_file(&found, "a saved program or IR text", f);
    if (is_saved && is_file) return read_archive(ctx, l, lz_archive_open(ctx, name));
    if (source_reaches(s, is_saved ? INT64_MAX : MAX_IR_TEXT_BYTES + 1, f))
        return fail(f, LZ_ERROR_LIMIT, "IR text may be at most 1 GiB long");
    if (f->status) return false;
    if (is_saved) return read_archive(ctx, l, lz_archive_open_bytes(ctx, s->data, s->size));
    char *whole = source_read_text(s, 0, s->size, "the text", f);
    bool is_read = whole && read_case(l, name, whole, s->size);
    memory_free(whole);
    return is_read;
}

static void release_function(void *function) {
    bundle_release(((portable_function *)function)->bundle);
}

static lz_program *program_for(portable_function *function) {
    lz_program *program = lz_compile(function->bundle->context, (lz_function){portable_replay, function});
    if (program) program->release = release_function;
    function->bundle->references += program != NULL;
    return program;
}

static lz_program *load(lz_context *ctx, source *s, const char *name) {
    failure *f = &ctx->failure;
    if (ctx->tracing.trace || ctx->level_count)
        fail(f, LZ_ERROR_ARGUMENT, "a program cannot be loaded inside a traced function");
    lz_scope scope = f->status ? (lz_scope){0} : lz_scope_begin(ctx);
    loading l = {f->status ? NULL : bundle_create(ctx), f};
    bool is_read = l.bundle && read_source(ctx, &l, s, name);
    source_close(s);
    failure cause = *f;
    f->status = LZ_OK;
    bool has_room = strlen(cause.message) < FAILURE_MESSAGE_BYTES - PATH_BYTES_SHOWN; /* as a long list has not */
    if (!is_read)
        file_status(ctx, "program_load", has_room && name && !strstr(cause.message, name) ? name : NULL, &cause);
    lz_program *program = is_read ? program_for(l.bundle->functions) : NULL;
    bundle_release(l.bundle);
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

static const portable_function *function_of(const lz_program *program) {
    if (program->function.call == portable_replay) return program->function.user;
    fail(&program->owner->failure, LZ_ERROR_ARGUMENT, "the program was compiled, not loaded");
    return NULL;
}

static int argument_count(const portable_function *f) {
    return f->imported ? f->imported->argument_count : f->cases->arguments.count;
}

static int returned_count(const portable_function *f) {
    return f->imported ? f->imported->result_count : f->cases->results.count;
}

lz_program *lz_program_function(lz_program *program, const char *name) {
    lz_context *ctx = program ? program->owner : NULL;
    const portable_function *own = ctx ? function_of(program) : NULL;
    portable_function *found = own && name ? bundle_find_function(own->bundle, name) : NULL;
    if (found) return program_for(found);
    if (own) fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the file has no function named %.100s", name ? name : "NULL");
    if (ctx) report(ctx, "program_function");
    return NULL;
}

const char *lz_program_name(const lz_program *program, lz_named_part part, int index) {
    if (!program || !program->owner || program->function.call != portable_replay || index < 0) return NULL;
    const portable_function *f = program->function.user;
    if (part == LZ_ARGUMENT_NAMES) return index < argument_count(f) ? f->argument_names[index] : NULL;
    if (part == LZ_RESULT_NAMES) return index < returned_count(f) ? f->result_names[index] : NULL;
    for (f = f->bundle->functions; f && index--;) f = f->next;
    return f && part == LZ_FUNCTION_NAMES ? f->name : NULL;
}

/* The sizes of the first case that are just a named symbol. */
static int saved_dynamic_sizes(const portable *p, lz_dynamic_size *sizes, int capacity) {
    int count = 0;
    for (int k = 0; k < p->arguments.count; k++) {
        const node *n = p->body.graph.nodes[p->arguments.items[k].index];
        for (int i = 0; i < n->rank; i++) {
            int index = extent_atom(&p->body.symbols, shape_of(n)[i]);
            if (index >= 0 && p->size_names[index] && count++ < capacity)
                sizes[count - 1] = (lz_dynamic_size){k, i, p->size_names[index]};
        }
    }
    return count;
}

int lz_program_dynamic_sizes(const lz_program *program, lz_dynamic_size *sizes, int capacity) {
    if (!program || !program->owner || program->function.call != portable_replay) return 0;
    const portable_function *f = program->function.user;
    if (!sizes) capacity = 0;
    if (!f->imported) return saved_dynamic_sizes(f->cases, sizes, capacity);
    for (int i = 0; i < f->imported->dynamic_count && i < capacity; i++) sizes[i] = f->imported->dynamic[i];
    return f->imported->dynamic_count;
}

/* An imported model has a graph only once it is traced. */
static const char *text_on_examples(lz_program *program, int count) {
    lz_context *ctx = program->owner;
    lz_tensor *args = memory_allocate(sizeof *args * (size_t)(count + 1));
    if (!args) return fail_memory(&ctx->failure), report_text(ctx, "program_text");
    lz_scope scope = lz_scope_begin(ctx);
    const char *listing =
        lz_program_examples(program, args, count) < 0 ? NULL : lz_program_dump(program, args, count, LZ_STAGE_GRAPH);
    lz_scope_end(scope);
    memory_free(args);
    return listing;
}

const char *lz_program_text(lz_program *program) {
    lz_context *ctx = program ? program->owner : NULL;
    if (!ctx) return NULL;
    const portable_function *function = function_of(program);
    if (function && function->imported) return text_on_examples(program, argument_count(function));
    const portable *p = function ? function->cases : NULL;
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

static int imported_examples(lz_context *ctx, const imported_model *model, lz_tensor *args, int capacity) {
    for (int i = 0; check_arguments(ctx, args, capacity) && i < model->argument_count && i < capacity; i++)
        if (!op_argument(args[i] = model->example(ctx, model, i))) break;
    return report(ctx, "program_examples") ? -1 : model->argument_count;
}

int lz_program_examples(lz_program *program, lz_tensor *args, int capacity) {
    lz_context *ctx = program ? program->owner : NULL;
    if (!ctx) return -1;
    failure *f = &ctx->failure;
    const portable_function *function = function_of(program);
    if (function && function->imported) return imported_examples(ctx, function->imported, args, capacity);
    const portable *p = function ? function->cases : NULL;
    arena scratch = {f};
    extent *atom_map = p && check_arguments(ctx, args, capacity) ? empty_atom_map(&scratch, &p->body.symbols) : NULL;
    for (int i = 0; atom_map && i < p->body.symbols.atom_count; i++)
        if (!is_derived(p->body.symbols.atoms[i].kind))
            atom_map[i] = atom_with_content(&ctx->symbols, &p->body.symbols, i);
    ctx->composite_depth++; /* a sweep would take the map's atoms */
    for (int i = 0; !f->status && i < p->arguments.count && i < capacity; i++)
        op_argument(args[i] = example_of(ctx, p, p->arguments.items[i], atom_map));
    ctx->composite_depth--;
    arena_free(&scratch);
    return report(ctx, "program_examples") ? -1 : p->arguments.count;
}
