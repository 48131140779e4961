/* Continues a prompt with a language model, or measures the model. */
#include <err.h>
#include <inttypes.h>
#include <stdlib.h>

#include "measuring.h"
#include "options.h"

static const char usage[] =
    "usage: generate [OPTIONS] PROMPT\n"
    "       generate [OPTIONS] --bench PROMPT_TOKENS SINGLE_TOKENS\n"
    "       generate [OPTIONS] --perplexity FILE [--logits FILE.npy]\n"
    "       generate [OPTIONS] --save FILE\n"
    "Continues the prompt, prints tokens a second as JSON, prints the perplexity of a text, or saves a program.\n\n"
    "  --model PATH      a GGUF file of a Llama, or a folder with a Llama or GPT-2\n"
    "  --tokens N        the most tokens to add (default: 100)\n"
    "  --temperature T   0 takes the likeliest token (default: 0, or 1 with --top-k or --top-p)\n" SHARED_USAGE
    "  --logits FILE     also save the logits after each token of the text but the last\n";

typedef struct options {
    shared_options shared;
    string prompt;
    bool is_bench;
    int bench_prompt, bench_singles;
    const char *text_path, *logits_path, *program_path;
} options;

static options parse_options(int argc, char **argv) {
    static const struct option names[] = {
        SHARED_OPTIONS,
        {"bench", no_argument, NULL, 'B'},
        {"perplexity", required_argument, NULL, 'P'},
        {"logits", required_argument, NULL, 'L'},
        {"save", required_argument, NULL, 'S'},
        {0},
    };
    options o = {.shared = {SHARED_DEFAULTS, .tokens = 100, .sampling = {.temperature = -1, .top_p = 1}}};
    for (int name; (name = getopt_long(argc, argv, "", names, NULL)) != -1;) {
        switch (name) {
        case 'B': o.is_bench = true; break;
        case 'P': o.text_path = optarg; break;
        case 'L': o.logits_path = optarg; break;
        case 'S': o.program_path = optarg; break;
        default: take_shared_option(&o.shared, name, usage);
        }
    }
    sampling *s = &o.shared.sampling;
    if (s->temperature < 0) s->temperature = s->top_k || s->top_p < 1 ? 1 : 0;

    int operands = o.is_bench ? 2 : o.text_path || o.program_path ? 0 : 1;
    bool has_conflict = o.is_bench + !!o.text_path + !!o.program_path > 1 || (o.logits_path && !o.text_path);
    if (!o.shared.load.path || argc - optind != operands || has_conflict) exit_with_usage(usage, false);
    if (o.is_bench) {
        o.bench_prompt = parse_count("--bench", argv[optind], 0);
        o.bench_singles = parse_count("--bench", argv[optind + 1], 0);
    } else if (operands) {
        o.prompt = string_of(argv[optind]);
        if (!is_utf8(o.prompt)) errx(EXIT_FAILURE, "the prompt is not UTF-8");
    }
    return o;
}

static token_list encode_prompt(const bpe *tokenizer, string prompt) {
    token_list tokens = {0};
    bool has_beginning = tokenizer->beginning >= 0;
    if (has_beginning && tokenizer->adds_beginning) {
        push_token(&tokens, tokenizer->beginning);
        const char *spelling = tokenizer->tokens[tokenizer->beginning].spelling.bytes;
        if (spelling) take_prefix(&prompt, spelling); /* a prompt that has it already does not get two */
    }
    bpe_encode(tokenizer, prompt, true, &tokens);
    if (!tokens.count && !has_beginning) errx(EXIT_FAILURE, "the prompt is empty, and the model has no first token");
    if (!tokens.count) push_token(&tokens, tokenizer->beginning);
    return tokens;
}

/* Returns how many tokens it added. */
static int continue_prompt(decoder *d, const shared_options *o, string prompt) {
    token_list tokens = encode_prompt(&d->tokenizer, prompt);
    if (tokens.count + o->tokens > d->model.context)
        errx(EXIT_FAILURE, "the prompt's %" PRId64 " tokens and %d more do not fit the model's %d; see --tokens",
             tokens.count, o->tokens, d->model.context);
    for (int64_t i = 0; i < tokens.count; i++) print_token(o, d, tokens.ids[i]);
    int added = 0;
    int64_t fed = 0;
    for (bool has_ended = false; added < o->tokens && !has_ended; added++) {
        int64_t id = extend(d, o->sampling, &tokens, &fed);
        print_token(o, d, id);
        has_ended = bpe_ends_text(&d->tokenizer, id);
    }
    putchar('\n');
    free(tokens.ids);
    return added;
}

int main(int argc, char **argv) {
    options o = parse_options(argc, argv);
    decoder *d = open_decoder(&o.shared);
    double start = seconds_now();
    int added = 0;
    if (o.is_bench)
        print_speed(d, o.bench_prompt, o.bench_singles);
    else if (o.text_path)
        print_perplexity(d, o.text_path, o.logits_path);
    else if (o.program_path)
        decoder_save(d, o.program_path);
    else
        added = continue_prompt(d, &o.shared, o.prompt);
    flush_output();
    if (o.shared.prints_statistics) print_statistics(d->context, (size_t)added, seconds_now() - start);
    decoder_close(d);
    return EXIT_SUCCESS;
}
