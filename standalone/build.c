/* lz_program_build: from a loaded program to its three files. */
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "kernels/cpu/thread_count.h"
#include "kernels/products/own_products.h"
#include "standalone/standalone.h"

enum { DEFAULT_THREADS = 4 };

/* They are closed from the last, since a full disk is likeliest to show in the weights. */
enum { HEADER_FILE, SOURCE_FILE, WEIGHTS_FILE, FILE_COUNT };

static const char *const suffixes[FILE_COUNT] = {".h", ".c", ".weights"};

typedef struct build_job {
    model_build build;
    const portable_function *functions;
    const char *path;
    lz_build_options options;
    tuning tuning;
    sink sinks[FILE_COUNT];
    failure sink_failures[FILE_COUNT];
    int open_count;
} build_job;

/* The plans must not depend on the machine that builds them. Nests for 64-byte vectors run on narrower ones too. */
static void choose_target(build_job *j) {
    static const product_implementation *const products[] = {&loops_implementation, &packed_floats_implementation,
                                                             &tiled_implementation, &packed_convolution_implementation,
                                                             NULL};
    if (j->options.threads < 0 || j->options.threads > MOST_CHOSEN_THREADS)
        fail(&j->build.failure, LZ_ERROR_ARGUMENT, "plans can be made for 1 to %d threads", MOST_CHOSEN_THREADS);
    j->tuning = default_tuning;
    j->tuning.growth_before_replanning = 0;
    j->tuning.least_typical_size = j->tuning.most_block_rows; /* a run can shrink blocks, but never grow them */
    j->build.target = (target){.uses_blocks = true,
                               .has_float64 = true,
                               .threads = j->options.threads ? j->options.threads : DEFAULT_THREADS,
                               .vector_bytes = 64,
                               .l1_bytes = 32 << 10,
                               .l2_bytes = 1 << 20,
                               .tuning = &j->tuning,
                               .products = products};
}

static void take_name(build_job *j) {
    model_build *b = &j->build;
    if (!j->path || !*j->path) fail(&b->failure, LZ_ERROR_ARGUMENT, "the path is empty");
    const char *slash = strrchr(j->path, '/'), *name = slash ? slash + 1 : j->path;
    if (!name[strspn(name, ".")])
        fail(&b->failure, LZ_ERROR_ARGUMENT, "%.200s is a folder; add the model's name, as in out/model", j->path);
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c < ' ' || strchr("\"\\?", *c))
            fail(&b->failure, LZ_ERROR_ARGUMENT,
                 "C cannot include a file whose name has a quote, a backslash, a question mark or a control character");
    size_t length = strlen(name), suffix = length > 2 && !strcmp(name + length - 2, ".c") ? 2 : 0;
    j->path = spell(&b->arena, "%.*s", (int)(strlen(j->path) - suffix), j->path);
    b->file_name = spell(&b->arena, "%.*s", (int)(length - suffix), name);
    b->name = unique_identifier(&b->arena, &(word_set){0}, "model", b->file_name);
}

static void add_function(model_build *b, const portable_function *source, bool is_alone, word_set *taken) {
    arena *a = &b->arena;
    built_function *f = ARENA_NEW(a, built_function, 1);
    *f = (built_function){source, unique_identifier(a, taken, "function", source->name)};
    const char *own = is_alone ? "" : spell(a, "_%s", f->name);
    f->type = spell(a, "%s%s_call", b->name, own);
    f->run = spell(a, "%s_run%s", b->name, own);
    f->prepare = spell(a, "%s_prepare%s", b->name, own);
    LIST_PUSH(a, b->functions, f);
    describe_members(b, f);
    for (const portable *p = source->cases; p; p = p->next) {
        const graph *g = &p->body.graph;
        LIST_PUSH(a, f->cases, arena_copy(a, &(built_case){p}, sizeof(built_case)));
        for (const graph_output *o = g->outputs; o && o < g->outputs + g->output_count; o++)
            if (o->overwrites && !is_none(p->constants[o->overwrites->id]))
                constant_for(b, p->constants[o->overwrites->id])->is_state = true;
    }
}

static void plan_functions(build_job *j) {
    model_build *b = &j->build;
    word_set taken = {0};
    for (const portable_function *f = j->functions; f; f = f->next) add_function(b, f, !j->functions->next, &taken);
    check_interface_names(b);
    int request_count = 0;
    for (b->requested_sizes = j->options.sizes; b->requested_sizes && b->requested_sizes[request_count];)
        request_count++;
    b->size_takers = ARENA_NEW(&b->arena, const portable *, request_count);
    for (int i = 0; i < b->functions.count; i++)
        for (int k = 0; k < b->functions.items[i]->cases.count; k++)
            find_routes(b, b->functions.items[i]->cases.items[k]);
    for (int i = 0; i < request_count; i++)
        if (!b->size_takers[i])
            fail(&b->failure, LZ_ERROR_ARGUMENT,
                 "no function has free sizes with these names and takes these values: %.200s", b->requested_sizes[i]);
}

/* ---- Files ---- */

static void make_folders(build_job *j) {
    for (const char *slash = j->path; (slash = strchr(slash + 1, '/'));) {
        const char *folder = spell(&j->build.arena, "%.*s", (int)(slash - j->path), j->path);
        if (mkdir(folder, 0777) != 0 && errno != EEXIST)
            fail(&j->build.failure, LZ_ERROR_FILE, "%.300s: cannot make the folder: %m", folder);
    }
}

/* With `-o main`, the user's own main.c would be lost. */
static void refuse_to_replace(build_job *j, const char *path, const char *mark) {
    struct stat about;
    char start[sizeof GENERATED_MARK] = "";
    FILE *file = stat(path, &about) == 0 && S_ISREG(about.st_mode) && about.st_size ? fopen(path, "rbe") : NULL;
    if (!file) return;
    bool is_ours = fread(start, 1, strlen(mark), file) && !strcmp(start, mark);
    (void)fclose(file);
    if (!is_ours) fail(&j->build.failure, LZ_ERROR_FILE, "%.300s exists, and Lazuli did not generate it", path);
}

static const char *path_of(build_job *j, int file) {
    return spell(&j->build.arena, "%s%s", j->path, suffixes[file]);
}

static void check_sinks(build_job *j) {
    for (int i = 0; i < FILE_COUNT; i++)
        if (j->sink_failures[i].status)
            fail(&j->build.failure, j->sink_failures[i].status, "%.300s: %.200s", path_of(j, i),
                 j->sink_failures[i].message);
}

static void open_files(build_job *j) {
    make_folders(j);
    for (; j->open_count < FILE_COUNT; j->open_count++)
        sink_open(&j->sinks[j->open_count], path_of(j, j->open_count), &j->sink_failures[j->open_count]);
    check_sinks(j);
}

/* No file is put in place until all are written. */
static void finish_files(build_job *j, const char *source, const char *header) {
    sink_write(&j->sinks[SOURCE_FILE], source, strlen(source));
    sink_write(&j->sinks[HEADER_FILE], header, strlen(header));
    while (j->open_count) {
        check_sinks(j);
        sink_close(&j->sinks[--j->open_count]);
    }
    check_sinks(j);
}

static void build_model(void *state) {
    build_job *j = state;
    model_build *b = &j->build;
    take_name(j);
    for (int i = 0; i < FILE_COUNT; i++)
        refuse_to_replace(j, path_of(j, i), i == WEIGHTS_FILE ? "lazuli weights" : GENERATED_MARK);
    choose_target(j);
    plan_functions(j);

    const char *header = print_header(b);
    page functions = {&b->arena}, *code = &b->plans_page;
    *code = (page){&b->arena};
    PUT(code, "/* ======== The plans ======== */\n");
    for (int i = 0; i < b->functions.count; i++) print_function(b, &functions, b->functions.items[i]);
    const char *plans = page_text(code);
    uint64_t fingerprint = hash_bytes(0, plans, strlen(plans));
    open_files(j);
    uint64_t checksum = write_weights(b, &j->sinks[WEIGHTS_FILE], fingerprint);
    print_layout(b, code, fingerprint, checksum);
    PUT(code, "\n/* ======== The functions ======== */\n");
    put_text(code, page_text(&functions));
    finish_files(j, print_source(b, page_text(code)), header);
}

static void free_job(build_job *j) {
    model_build *b = &j->build;
    for (int i = 0; i < j->open_count; i++) {
        j->sink_failures[i].status = LZ_ERROR_FILE; /* so that it is discarded */
        sink_close(&j->sinks[i]);
    }
    for (int i = 0; i < b->plans.count; i++) plan_destroy(b->plans.items[i]);
    for (int i = 0; i < b->functions.count; i++)
        for (int k = 0; k < b->functions.items[i]->cases.count; k++)
            owned_graph_free(&b->functions.items[i]->cases.items[k]->conditions);
    memory_free(b->plain);
    memory_free(b->packed);
    text_free(&b->scratch);
    arena_free(&b->arena);
    memory_free(j);
}

static void build_functions(lz_context *ctx, const bundle *file, const char *path, lz_build_options options) {
    build_job *j = memory_zeroed(sizeof *j);
    if (!j) {
        fail_memory(&ctx->failure);
        return;
    }
    j->build.context = ctx;
    j->build.arena.failure = &j->build.failure;
    j->functions = file->functions;
    j->path = path;
    j->options = options;
    if (!attempt(&j->build.failure, build_model, j))
        fail(&ctx->failure, j->build.failure.status, "%s", j->build.failure.message);
    free_job(j);
}

/* An imported model has no cases until it is traced, as saving it would. */
static bool export_imported(bundle *to, lz_program *program) {
    const portable_function *loaded = program->function.user;
    const imported_model *model = loaded->imported;
    lz_tensor *examples = ARENA_NEW(&to->arena, lz_tensor, model->argument_count + 1);
    if (!examples) return false;
    if (lz_program_examples(program, examples, model->argument_count) < 0) return take_back_error(to->context);
    portable_function *f = bundle_add_function(to, loaded->name);
    return f && function_export(f, &(lz_export){program, examples, model->argument_count, model->dynamic,
                                                model->dynamic_count, loaded->name, model->argument_names,
                                                model->result_names});
}

lz_status lz_program_build(lz_program *program, const char *path, lz_build_options options) {
    lz_context *ctx = program ? program->owner : NULL;
    if (!ctx) return LZ_ERROR_ARGUMENT;
    if (ctx->tracing.trace || ctx->level_count)
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "this cannot be done inside a traced function");
    if (program->function.call != portable_replay)
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the program was compiled, not loaded; save it and load it first");
    if (ctx->failure.status) return report(ctx, "program_build");
    const portable_function *loaded = program->function.user;
    lz_scope scope = lz_scope_begin(ctx);
    bundle *exported = loaded->imported ? bundle_create(ctx) : NULL;
    if (!loaded->imported || (exported && export_imported(exported, program)))
        build_functions(ctx, exported ? exported : loaded->bundle, path, options);
    lz_status status = report(ctx, "program_build");
    bundle_release(exported);
    lz_scope_end(scope);
    return status;
}
