/* Continues a prompt with GPT-2, greedily. One compiled step serves the prompt and then every position. */
#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bpe.h"
#include "gpt2.h"

static const char usage[] = "usage: generate [OPTIONS] PROMPT\n"
                            "Continues the prompt, always taking the likeliest token.\n\n"
                            "  --model DIR  a folder with GPT-2 or a model like it\n"
                            "  --tokens N   the most tokens to add (default: 100)\n"
                            "  --ids        print the tokens' numbers instead of their text\n"
                            "  --stats      print the time taken and Lazuli's counters on standard error\n";

typedef struct options {
    const char *model;
    string prompt;
    int tokens;
    bool prints_ids, prints_statistics;
} options;

static options parse_options(int argc, char **argv) {
    static const struct option names[] = {
        {"model", required_argument, NULL, 'm'}, {"tokens", required_argument, NULL, 't'},
        {"ids", no_argument, NULL, 'i'},         {"stats", no_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},        {0},
    };
    options o = {.tokens = 100};
    for (int name; (name = getopt_long(argc, argv, "", names, NULL)) != -1;) {
        switch (name) {
        case 'm': o.model = optarg; break;
        case 't': o.tokens = parse_count("--tokens", optarg, 0); break;
        case 'i': o.prints_ids = true; break;
        case 's': o.prints_statistics = true; break;
        default: exit_with_usage(usage, name == 'h');
        }
    }
    if (!o.model || optind != argc - 1) exit_with_usage(usage, false);
    o.prompt = (string){argv[optind], strlen(argv[optind])};
    if (!is_utf8(o.prompt)) errx(EXIT_FAILURE, "the prompt is not UTF-8");
    return o;
}

static void print_token(const options *o, const bpe *tokenizer, int64_t token) {
    if (o->prints_ids)
        printf("%" PRId64 " ", token);
    else if (token != tokenizer->end_of_text)
        bpe_print(tokenizer, token, stdout);
    flush_output();
}

/* Feeds the model tokens[start] to tokens[end - 1], and returns the one that should follow. */
static int64_t next_token(lz_context *ctx, lz_program *step, const int64_t *tokens, int64_t start, int64_t end) {
    lz_scope scope = lz_scope_begin(ctx);
    lz_tensor fed = lz_from_data(ctx, tokens + start, LZ_INTS(end - start), LZ_INT64);
    lz_tensor args[] = {fed, lz_int(ctx, start), lz_int(ctx, end)}, result;
    int64_t token = 0;
    require(ctx, lz_run(ctx, step, args, 3, &result, 1) == 1 && lz_item_int(result, &token) == LZ_OK);
    lz_scope_end(scope);
    return token;
}

int main(int argc, char **argv) {
    options o = parse_options(argc, argv);
    lz_context *ctx = create_context();
    gpt2 model = gpt2_load(ctx, o.model);
    bpe tokenizer = bpe_load(o.model);

    int64_t *tokens = allocate(o.prompt.length + (size_t)model.context + 1, sizeof(int64_t));
    int64_t count = (int64_t)bpe_encode(&tokenizer, o.prompt, tokens);
    if (!count) tokens[count++] = tokenizer.end_of_text;
    if (count + o.tokens > model.context)
        errx(EXIT_FAILURE, "the prompt's %" PRId64 " tokens and %d more do not fit the model's %d; see --tokens", count,
             o.tokens, model.context);
    for (int64_t i = 0; i < count; i++) print_token(&o, &tokenizer, tokens[i]);

    double start = seconds_now();
    lz_program *step = lz_compile(ctx, gpt2_step(&model));
    require(ctx, step);
    int added = 0;
    for (int64_t fed = 0; added < o.tokens && !(added && tokens[fed] == tokenizer.end_of_text); added++) {
        tokens[count] = next_token(ctx, step, tokens, fed, count);
        print_token(&o, &tokenizer, tokens[count]);
        fed = count++;
    }
    putchar('\n');
    flush_output();
    if (o.prints_statistics) print_statistics(ctx, (size_t)added, seconds_now() - start);

    lz_program_destroy(step);
    free(tokens);
    bpe_free(&tokenizer);
    gpt2_free(&model);
    lz_context_destroy(ctx);
    return EXIT_SUCCESS;
}
