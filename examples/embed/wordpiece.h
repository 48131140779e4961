/* BERT's uncased tokenizer. */
#ifndef EXAMPLES_WORDPIECE_H
#define EXAMPLES_WORDPIECE_H

#include "common.h"

typedef struct wordpiece {
    json_t *vocabulary;
    int max_tokens;
} wordpiece;

wordpiece wordpiece_load(const char *folder);
void wordpiece_free(wordpiece *w);

/* Stores [CLS], as much of the text as fits, and [SEP]. Returns how many that is, at most `max_tokens`. */
int wordpiece_encode(const wordpiece *w, string text, int64_t *tokens);

#endif
