/* Feeds tokens to a model, in chunks, through a compiled program. */
#ifndef EXAMPLES_DECODER_H
#define EXAMPLES_DECODER_H

#include "bpe.h"
#include "model.h"

typedef struct decoder {
    lz_context *context;
    model model;
    bpe tokenizer;
    int chunk; /* the most tokens in one run */
    lz_program *last_row, *every_row;
} decoder;

/* Loads a Llama from a GGUF file, or a Llama or GPT-2 from a folder as Hugging Face lays it out. */
decoder *decoder_open(load_options options, int chunk);
void decoder_close(decoder *d);

/* Feeds tokens[start] to tokens[end - 1] at those positions. Returns the logits of the next, in the current scope. */
lz_tensor feed(decoder *d, const int64_t *tokens, int64_t start, int64_t end);

/* The same for at most one chunk, with a row of logits for each token. */
lz_tensor feed_chunk(decoder *d, const int64_t *tokens, int64_t start, int64_t end);

/* Saves a program with two functions of `tokens` and their `start`, which write the caches and give the next `logits`:
 * "prompt" for any number of tokens, and "decode" for one. */
void decoder_save(decoder *d, const char *path);

#endif
