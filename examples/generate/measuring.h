/* A model's speed and quality. */
#ifndef EXAMPLES_MEASURING_H
#define EXAMPLES_MEASURING_H

#include "decoder.h"

/* Prints JSON: tokens a second, the best of five runs, for a prompt and then for single tokens. */
void print_speed(decoder *d, int prompt_tokens, int single_tokens);

/* Of a file's tokens after the first, read as one sequence. If `logits_path` is given, saves their logits as .npy. */
void print_perplexity(decoder *d, const char *path, const char *logits_path);

#endif
