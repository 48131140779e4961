#include "decoder.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "gpt2.h"
#include "llama.h"
#include "vocabulary.h"

/* A program has three traces at most, whatever lengths it meets: for one token, for a whole chunk, and for part of one.
 * Only the last is given a COUNT, which says how many of its TOKENS to use. */
enum { TOKENS, START, COUNT, ARGUMENT_COUNT };

static lz_tensor trace(const decoder *d, const lz_tensor *args, int count, bool wants_every_row) {
    lz_context *ctx = d->context;
    lz_tensor zero = lz_int(ctx, 0), one = lz_int(ctx, 1);
    window w = {.start = args[START], .wants_every_row = wants_every_row};
    w.fixed_length = count > COUNT ? 0 : lz_size(args[TOKENS], 0);
    w.length = count > COUNT ? args[COUNT] : lz_int(ctx, w.fixed_length);
    w.end = lz_add(w.start, w.length);
    w.positions = lz_add(lz_arange(zero, w.length, one, LZ_INT32), w.start);
    if (w.fixed_length != 1) w.mask = lz_le(lz_arange(zero, w.end, one, LZ_INT32), lz_unsqueeze(w.positions, 1));
    return d->model.logits(d->model.weights, lz_narrow_at(args[TOKENS], 0, zero, w.length), w);
}

static int trace_last_row(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)ctx;
    results[0] = lz_select(trace(user, args, count, false), 0, 0);
    return 1;
}

static int trace_every_row(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)ctx;
    results[0] = trace(user, args, count, true);
    return 1;
}

static int trace_any_length(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)count;
    lz_tensor with_count[] = {[TOKENS] = args[TOKENS], [START] = args[START], [COUNT] = lz_size_of(args[TOKENS], 0)};
    return trace_last_row(ctx, with_count, ARGUMENT_COUNT, results, user);
}

void decoder_save(decoder *d, const char *path) {
    lz_context *ctx = d->context;
    const char *const arguments[] = {"tokens", "start", NULL}, *const results[] = {"logits", NULL};
    lz_tensor many[] = {lz_zeros(ctx, LZ_INTS(d->chunk), LZ_INT64), lz_int(ctx, 0)};
    lz_tensor one[] = {lz_zeros(ctx, LZ_INTS(1), LZ_INT64), lz_int(ctx, d->chunk - 1)};
    lz_program *prompt = lz_compile(ctx, (lz_function){trace_any_length, d});
    const lz_export functions[] = {
        {prompt, many, COUNT, &(lz_dynamic_size){TOKENS, 0, "length"}, 1, "prompt", arguments, results},
        {d->last_row, one, COUNT, NULL, 0, "decode", arguments, results},
    };
    require(ctx, prompt && lz_save_programs(ctx, path, functions, 2, NULL, 0) == LZ_OK);
    lz_program_destroy(prompt);
}

static lz_tensor run(decoder *d, lz_program *program, const int64_t *tokens, int64_t start, int64_t end) {
    lz_context *ctx = d->context;
    int64_t count = end - start, room = count == 1 ? 1 : d->chunk;
    int64_t *padded = memcpy(allocate((size_t)room, sizeof *tokens), tokens + start, (size_t)count * sizeof *tokens);
    lz_scope scope = lz_scope_begin(ctx);
    lz_tensor logits, args[ARGUMENT_COUNT] = {
                          [TOKENS] = lz_from_data(ctx, padded, LZ_INTS(room), LZ_INT64),
                          [START] = lz_int(ctx, start),
                          [COUNT] = lz_int(ctx, count),
                      };
    free(padded);
    require(ctx, lz_run(ctx, program, args, count < room ? ARGUMENT_COUNT : COUNT, &logits, 1) == 1);
    return lz_scope_return(scope, logits);
}

lz_tensor feed(decoder *d, const int64_t *tokens, int64_t start, int64_t end) {
    for (; end - start > d->chunk; start += d->chunk) {
        lz_scope scope = lz_scope_begin(d->context);
        run(d, d->last_row, tokens, start, start + d->chunk);
        lz_scope_end(scope);
    }
    return run(d, d->last_row, tokens, start, end);
}

lz_tensor feed_chunk(decoder *d, const int64_t *tokens, int64_t start, int64_t end) {
    return run(d, d->every_row, tokens, start, end);
}

static void load_folder(decoder *d, load_options options) {
    json_t *settings = read_json(options.path, "config.json");
    const char *type = setting_text(settings, "model_type", "missing");
    if (strcmp(type, "gpt2") == 0) {
        d->model = gpt2_load(d->context, settings, options);
        d->tokenizer = read_gpt2_vocabulary(options.path);
    } else if (strcmp(type, "llama") == 0) {
        d->tokenizer = read_tokenizer_json(options.path, settings);
        d->model = llama_from_folder(d->context, settings, options);
    } else {
        errx(EXIT_FAILURE, "the model's 'model_type' is %s, and this example needs llama or gpt2", type);
    }
    json_decref(settings);
}

static void load_gguf(decoder *d, load_options options) {
    lz_archive *file = lz_archive_open(d->context, options.path);
    require(d->context, file);
    if (lz_archive_format_of(file) != LZ_ARCHIVE_GGUF)
        errx(EXIT_FAILURE, "%s is not a GGUF file; name the folder that has it and its config.json", options.path);
    json_t *settings = archive_settings(file);
    require_setting(settings, "general.architecture", "llama");
    d->tokenizer = read_gguf_vocabulary(file, settings);
    d->model = llama_from_gguf(d->context, file, settings, options);
    json_decref(settings);
    lz_archive_close(file);
}

decoder *decoder_open(load_options options, int chunk) {
    struct stat about;
    if (stat(options.path, &about) != 0) err(EXIT_FAILURE, "%s", options.path);
    decoder *d = allocate(1, sizeof *d);
    d->context = create_context();
    (S_ISDIR(about.st_mode) ? load_folder : load_gguf)(d, options);
    d->chunk = chunk < d->model.context ? chunk : d->model.context;
    d->last_row = lz_compile(d->context, (lz_function){trace_last_row, d});
    d->every_row = lz_compile(d->context, (lz_function){trace_every_row, d});
    require(d->context, d->last_row && d->every_row);
    return d;
}

void decoder_close(decoder *d) {
    lz_program_destroy(d->last_row);
    lz_program_destroy(d->every_row);
    lz_context_destroy(d->context);
    bpe_free(&d->tokenizer);
    free(d->model.weights);
    free(d);
}
