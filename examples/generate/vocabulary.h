/* Reads a tokenizer from the three forms in which models have one. */
#ifndef EXAMPLES_VOCABULARY_H
#define EXAMPLES_VOCABULARY_H

#include "bpe.h"

/* `settings` is the file's metadata, or the folder's config.json. */
bpe read_gguf_vocabulary(const lz_archive *file, json_t *settings);
bpe read_tokenizer_json(const char *folder, json_t *settings);
bpe read_gpt2_vocabulary(const char *folder); /* vocab.json and merges.txt */

#endif
