/* Saving programs: a safetensors file with a graph and a signature for each case, and the constants that they share. */
#include <jansson.h>
#include <stdio.h>

#include "files/portable.h"
#include "ir/print.h"

typedef struct writer {
    lz_context *context;
    arena arena;
    LIST(lz_named_tensor) tensors;
    LIST(lz_metadata) metadata;
    const bundle *bundle;
    json_t *signature; /* while these two are being made */
    text listing;
} writer;

static const char *kept_text(writer *w, const char *content) {
    return arena_copy(&w->arena, content, strlen(content) + 1);
}

/* Jansson gives NULL for a name that is not UTF-8, as it does when memory has run out. */
static void check_made(const writer *w, bool is_made) {
    if (!is_made) fail(&w->context->failure, LZ_ERROR_MEMORY, "memory has run out, or a name is not UTF-8");
}

/* A new list that the signature owns. */
static json_t *add_list(const writer *w, const char *key) {
    check_made(w, !json_object_set_new(w->signature, key, json_array()));
    return json_object_get(w->signature, key);
}

static void append(const writer *w, json_t *list, json_t *item) {
    check_made(w, !json_array_append_new(list, item));
}

static void add_ports(const writer *w, const char *key, const port *ports, int count, const char *index_key,
                      const char *const *names) {
    json_t *list = add_list(w, key);
    for (int i = 0; i < count; i++)
        append(w, list,
               json_pack("{s:s, s:i, s:s}", "kind", port_names[ports[i].kind], index_key, ports[i].index, "name",
                         names[i]));
}

/* A tensor that an earlier case has is stored once. */
static void add_constants(writer *w, const portable *p, int ordinal) {
    json_t *shared = add_list(w, "shared");
    int earlier_count = w->tensors.count;
    for (int id = 0; id < p->body.graph.node_count; id++) {
        if (is_none(p->constants[id])) continue;
        int at = 0;
        while (at < earlier_count && !lz_shares_storage(w->tensors.items[at].tensor, p->constants[id])) at++;
        if (at < earlier_count)
            append(w, shared, json_pack("[is]", id, w->tensors.items[at].name));
        else
            LIST_PUSH(&w->arena, w->tensors,
                      (lz_named_tensor){kept_text(w, name_of_constant(ordinal, id).text), p->constants[id]});
    }
}

static void make_signature(writer *w, const portable_function *f, const portable *p, int ordinal) {
    w->signature = json_pack("{s:s, s:[iii], s:b}", "function", f->name, "random", p->seed, p->counter, p->words,
                             "exact", p->is_exact);
    add_ports(w, "arguments", p->arguments.items, p->arguments.count, "node", f->argument_names);
    add_ports(w, "results", p->results.items, p->results.count, "output", f->result_names);
    json_t *accesses = add_list(w, "accesses"), *sizes = add_list(w, "sizes"), *measures = add_list(w, "measures");
    for (int i = 0; i < p->accesses.count; i++) {
        argument_access a = p->accesses.items[i];
        append(w, accesses, json_pack("[sii]", a.is_write ? "write" : "read", a.argument, a.node));
    }
    for (int i = 0; i < p->body.symbols.atom_count; i++)
        if (p->size_names[i]) append(w, sizes, json_pack("[is]", i, p->size_names[i]));
    for (int i = 0; i < p->measures.count; i++)
        append(w, measures, json_pack("[ii]", p->measures.items[i].atom, p->measures.items[i].node));
    add_constants(w, p, ordinal);
}

static void add_case(writer *w, const portable_function *f, const portable *p, int ordinal) {
    make_signature(w, f, p, ordinal);
    size_t length = json_dumpb(w->signature, NULL, 0, JSON_COMPACT);
    char *json = ARENA_NEW(&w->arena, char, length + 1);
    check_made(w, length && json_dumpb(w->signature, json, length, JSON_COMPACT) == length);
    json_decref(w->signature);
    w->signature = NULL;
    text_clear(&w->listing);
    graph_print_guarded(&w->listing, &p->body.graph);
    if (w->listing.failed) fail_memory(&w->context->failure);
    LIST_PUSH(&w->arena, w->metadata, (lz_metadata){kept_text(w, key_of_case(SIGNATURE_KEY, ordinal).text), json});
    LIST_PUSH(&w->arena, w->metadata,
              (lz_metadata){kept_text(w, key_of_case(GRAPH_KEY, ordinal).text), kept_text(w, w->listing.data)});
}

/* The file holds each storage apart, so a write to memory that was lent twice would reach only one of the two. */
static void check_writes_are_whole(const writer *w, const portable *p) {
    const graph *g = &p->body.graph;
    for (const graph_output *o = g->outputs; o < g->outputs + g->output_count; o++) {
        if (!o->overwrites || is_none(p->constants[o->overwrites->id])) continue;
        const storage *written = op_argument(p->constants[o->overwrites->id])->storage;
        for (int i = 0; i < w->tensors.count; i++) {
            const storage *other = op_argument(w->tensors.items[i].tensor)->storage;
            if (other != written && storages_overlap(written, other))
                fail(&w->context->failure, LZ_ERROR_UNSUPPORTED,
                     "a saved program cannot write to memory that several tensors were made on; make one tensor on it, "
                     "outside the function");
        }
    }
}

static void add_cases(void *state) {
    writer *w = state;
    int ordinal = 0;
    for (const portable_function *f = w->bundle->functions; f; f = f->next)
        for (const portable *p = f->cases; p; p = p->next) add_case(w, f, p, ordinal++);
    for (const portable_function *f = w->bundle->functions; f; f = f->next)
        for (const portable *p = f->cases; p; p = p->next) check_writes_are_whole(w, p);
}

static void write_bundle(const bundle *b, const char *path, const lz_metadata *extra, size_t extra_count) {
    lz_context *ctx = b->context;
    writer w = {ctx, {&ctx->failure}, .bundle = b};
    char version[16];
    (void)snprintf(version, sizeof version, "%d", FORMAT_VERSION);
    size_t count = 0;
    lz_metadata *all = attempt(&ctx->failure, add_cases, &w)
                           ? ARENA_NEW(&w.arena, lz_metadata, 1 + w.metadata.count + extra_count)
                           : NULL;
    if (all) all[count++] = (lz_metadata){VERSION_KEY, version};
    for (int i = 0; all && i < w.metadata.count; i++) all[count++] = w.metadata.items[i];
    for (size_t i = 0; all && i < extra_count; i++) all[count++] = extra[i];
    if (all && lz_save_safetensors(ctx, path, w.tensors.items, (size_t)w.tensors.count, all, count))
        take_back_error(ctx);
    json_decref(w.signature);
    text_free(&w.listing);
    arena_free(&w.arena);
}

static bool check_request(lz_context *ctx, const lz_export *functions, int count, const lz_metadata *metadata,
                          size_t metadata_count) {
    failure *f = &ctx->failure;
    if (ctx->tracing.trace || ctx->level_count)
        return fail(f, LZ_ERROR_ARGUMENT, "this cannot be done inside a traced function");
    if (count < 1 || !functions) return fail(f, LZ_ERROR_ARGUMENT, "there are no functions");
    if (metadata_count > LZ_MAX_ARCHIVE_NAMES || (metadata_count && !metadata))
        return fail(f, LZ_ERROR_ARGUMENT, "the metadata is not a list");
    for (size_t i = 0; i < metadata_count; i++)
        if (metadata[i].key && !strncmp(metadata[i].key, "lazuli.", strlen("lazuli.")))
            return fail(f, LZ_ERROR_ARGUMENT, "keys that start with `lazuli.` belong to the format");
    for (int i = 0; i < count; i++) {
        if (!functions[i].program || functions[i].program->owner != ctx)
            return fail(f, LZ_ERROR_ARGUMENT, "function %d is not a program of this context", i);
        if (!check_arguments(ctx, functions[i].args, functions[i].count)) return false;
    }
    return true;
}

lz_status lz_save_programs(lz_context *ctx, const char *path, const lz_export *functions, int count,
                           const lz_metadata *metadata, size_t metadata_count) {
    if (!ctx) return LZ_ERROR_ARGUMENT;
    lz_scope scope = lz_scope_begin(ctx);
    bundle *b = check_request(ctx, functions, count, metadata, metadata_count) ? bundle_create(ctx) : NULL;
    for (int i = 0; b && i < count && !ctx->failure.status; i++) {
        portable_function *f = bundle_add_function(b, functions[i].name);
        if (f) function_export(f, &functions[i]);
    }
    if (b && !ctx->failure.status) write_bundle(b, path, metadata, metadata_count);
    lz_status status = report(ctx, "program_save");
    bundle_release(b);
    lz_scope_end(scope);
    return status;
}

lz_status lz_program_save(lz_program *program, const lz_tensor *args, int count, const char *path) {
    return lz_save_programs(program ? program->owner : NULL, path, &(lz_export){program, args, count}, 1, NULL, 0);
}
