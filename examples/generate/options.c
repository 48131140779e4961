#include "options.h"

#include <err.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

static double parse_real(const char *option, const char *value, double least, double greatest, const char *range) {
    char *end = NULL;
    double real = strtod(value, &end);
    if (end == value || *end || !(real >= least && real <= greatest))
        errx(EXIT_USAGE, "%s needs a number %s, not '%s'", option, range, value);
    return real;
}

static int64_t parse_seed(const char *value) {
    char *end = NULL;
    errno = 0;
    int64_t seed = strtoll(value, &end, 10);
    if (end == value || *end || errno || seed < 0)
        errx(EXIT_USAGE, "--seed needs a whole number from 0 to %" PRId64 ", not '%s'", INT64_MAX, value);
    return seed;
}

static const char *parse_type(const char *value) {
    static const char *const types[] = {"Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0"};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (strcasecmp(value, types[i]) == 0) return types[i];
    errx(EXIT_USAGE, "--quantize needs q8_0, q5_1, q5_0, q4_1 or q4_0, not '%s'", value);
}

void take_shared_option(shared_options *o, int name, const char *usage) {
    switch (name) {
    case 'm': o->load.path = optarg; break;
    case 'q': o->load.quantized_type = parse_type(optarg); break;
    case 'c': o->load.context = parse_count("--context", optarg, 1); break;
    case 'n': o->chunk = parse_count("--chunk", optarg, 1); break;
    case 't': o->tokens = parse_count("--tokens", optarg, 0); break;
    case 'T': o->sampling.temperature = parse_real("--temperature", optarg, 0, DBL_MAX, "of at least 0"); break;
    case 'k': o->sampling.top_k = parse_count("--top-k", optarg, 0); break;
    case 'p': o->sampling.top_p = parse_real("--top-p", optarg, DBL_MIN, 1, "above 0 and at most 1"); break;
    case 'r': o->seed = parse_seed(optarg); break;
    case 'i': o->prints_ids = true; break;
    case 's': o->prints_statistics = true; break;
    default: exit_with_usage(usage, name == 'h');
    }
}

decoder *open_decoder(const shared_options *o) {
    decoder *d = decoder_open(o->load, o->chunk);
    if (o->seed >= 0) lz_manual_seed(d->context, (uint64_t)o->seed);
    return d;
}

void print_token(const shared_options *o, const decoder *d, int64_t id) {
    if (o->prints_ids)
        printf("%" PRId64 " ", id);
    else
        bpe_print(&d->tokenizer, id, stdout);
    flush_output();
}
