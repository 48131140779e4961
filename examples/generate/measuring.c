#include "measuring.h"

#include <err.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { RUNS = 5, FIRST_TOKEN = 100 };

static void require_room(const decoder *d, int64_t count) {
    if (count > d->model.context)
        errx(EXIT_FAILURE, "%" PRId64 " tokens do not fit the model's %d", count, d->model.context);
}

/* Feeds the tokens `stride` at a time, and returns how many a second. */
static double rate(decoder *d, const int64_t *tokens, int64_t start, int64_t end, int64_t stride) {
    double began = seconds_now();
    for (int64_t at = start; at < end; at += stride) {
        lz_scope scope = lz_scope_begin(d->context);
        require(d->context, lz_eval(feed(d, tokens, at, at + stride)) == LZ_OK);
        lz_scope_end(scope);
    }
    return end > start ? (double)(end - start) / (seconds_now() - began) : 0;
}

void print_speed(decoder *d, int prompt_tokens, int single_tokens) {
    int64_t count = (int64_t)prompt_tokens + single_tokens;
    require_room(d, count);
    if (!d->tokenizer.count) errx(EXIT_FAILURE, "the vocabulary is empty");
    int64_t *tokens = allocate((size_t)count, sizeof *tokens);
    for (int64_t i = 0; i < count; i++) tokens[i] = (FIRST_TOKEN + i) % d->tokenizer.count;
    double prompt = 0, decode = 0;
    for (int run = 0; run < RUNS; run++) {
        prompt = fmax(prompt, rate(d, tokens, 0, prompt_tokens, prompt_tokens));
        decode = fmax(decode, rate(d, tokens, prompt_tokens, count, 1));
    }
    printf("{\"prompt\": %.1f, \"decode\": %.1f}\n", prompt, decode);
    free(tokens);
}

void print_perplexity(decoder *d, const char *path, const char *logits_path) {
    lz_context *ctx = d->context;
    string text = read_file(path);
    if (!is_utf8(text)) errx(EXIT_FAILURE, "%s is not UTF-8 text", path);
    token_list tokens = {0};
    bpe_encode(&d->tokenizer, text, true, &tokens);
    int64_t count = tokens.count - 1, chunk_count = 0;
    if (count < 1) errx(EXIT_FAILURE, "%s has fewer than two tokens", path);
    require_room(d, count);

    lz_tensor *chunks = allocate((size_t)(count / d->chunk + 1), sizeof *chunks);
    double total = 0;
    for (int64_t start = 0, end; start < count; start = end) {
        end = start + d->chunk < count ? start + d->chunk : count;
        lz_scope scope = lz_scope_begin(ctx);
        lz_tensor logits = feed_chunk(d, tokens.ids, start, end);
        lz_tensor targets = lz_from_data(ctx, tokens.ids + start + 1, LZ_INTS(end - start), LZ_INT64);
        double loss = 0;
        require(ctx, lz_item(lz_cross_entropy(logits, targets, LZ_NONE, -1, LZ_REDUCE_SUM, 0), &loss) == LZ_OK);
        total += loss;
        if (logits_path) chunks[chunk_count++] = lz_keep(logits);
        lz_scope_end(scope);
    }
    if (logits_path) require(ctx, lz_save_npy(lz_cat(chunks, chunk_count, 0), logits_path) == LZ_OK);
    printf("%.6f\n", exp(total / (double)count));
    free(chunks);
    free(tokens.ids);
    free((char *)text.bytes);
}
