/* GPT-2's tokenizer: byte-pair encoding over the bytes of UTF-8. */
#ifndef EXAMPLES_BPE_H
#define EXAMPLES_BPE_H

#include "common.h"

typedef struct bpe {
    json_t *vocabulary;
    json_t *merge_ranks;    /* keyed by "left right" */
    const char **spellings; /* by token */
    int64_t end_of_text;
    int32_t stand_ins[256]; /* the files spell each byte as a printable character */
} bpe;

bpe bpe_load(const char *folder);
void bpe_free(bpe *b);

/* Returns the number of tokens, which is at most the number of bytes. */
size_t bpe_encode(const bpe *b, string text, int64_t *tokens);
void bpe_print(const bpe *b, int64_t token, FILE *out);

#endif
