/* The options that generate and chat share. */
#ifndef EXAMPLES_OPTIONS_H
#define EXAMPLES_OPTIONS_H

#include <getopt.h>

#include "sampling.h"

typedef struct shared_options {
    load_options load;
    sampling sampling;
    int chunk, tokens;
    int64_t seed; /* -1 for a new one */
    bool prints_ids, prints_statistics;
} shared_options;

#define SHARED_DEFAULTS .chunk = 256, .seed = -1

// clang-format off
#define SHARED_OPTIONS \
    {"model", required_argument, NULL, 'm'}, {"quantize", required_argument, NULL, 'q'}, \
    {"context", required_argument, NULL, 'c'}, {"chunk", required_argument, NULL, 'n'}, \
    {"tokens", required_argument, NULL, 't'}, {"temperature", required_argument, NULL, 'T'}, \
    {"top-k", required_argument, NULL, 'k'}, {"top-p", required_argument, NULL, 'p'}, \
    {"seed", required_argument, NULL, 'r'}, {"ids", no_argument, NULL, 'i'}, \
    {"stats", no_argument, NULL, 's'}, {"help", no_argument, NULL, 'h'}
// clang-format on

#define SHARED_USAGE \
    "  --top-k N         draw only from the N likeliest tokens; 0 is all\n" \
    "  --top-p P         and only from the fewest of those whose probabilities add up to P\n" \
    "  --seed N          draw the same tokens on every run\n" \
    "  --quantize TYPE   store a Llama's float weights as q8_0, q5_1, q5_0, q4_1 or q4_0\n" \
    "  --context N       the most tokens in all (default: the model's limit)\n" \
    "  --chunk N         the most tokens of a prompt to compute at once (default: 256)\n" \
    "  --ids             print the tokens' numbers instead of their text\n" \
    "  --stats           print the time taken and Lazuli's counters on standard error\n"

/* Takes what getopt_long returned for one of SHARED_OPTIONS. For anything else, it exits with `usage`. */
void take_shared_option(shared_options *o, int name, const char *usage);

decoder *open_decoder(const shared_options *o);

/* Prints a token, or its number, at once. */
void print_token(const shared_options *o, const decoder *d, int64_t id);

#endif
