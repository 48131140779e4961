/* Byte-pair encoding over the bytes of UTF-8, as GPT-2 and many later models have it. */
#ifndef EXAMPLES_BPE_H
#define EXAMPLES_BPE_H

#include "string_table.h"

typedef struct token_list {
    int64_t *ids;
    int64_t count, capacity;
} token_list;

void push_token(token_list *list, int64_t id);

typedef enum token_kind {
    TOKEN_MERGED,  /* spelled in stand-ins for bytes */
    TOKEN_ADDED,   /* spelled as it is, and found in text before that is split */
    TOKEN_CONTROL, /* the same, but never printed */
} token_kind;

typedef struct token {
    string spelling;
    token_kind kind;
    bool ends_text;
} token;

typedef struct bpe {
    token *tokens;
    int64_t count;
    struct obstack *texts;    /* of the spellings and the merges */
    string_table ids;         /* by spelling */
    string_table merge_ranks; /* keyed by "left right" */
    token_list added;         /* every token that is not TOKEN_MERGED */
    bool starts_added[256];
    int32_t stand_ins[256]; /* the files spell each byte as a printable character */

    void (*skip_word)(string *text);
    bool prefers_whole_words; /* a word that is a token is not made by merging */
    int64_t beginning;        /* the token that a text begins with, or -1 */
    bool adds_beginning;      /* if not, only an empty prompt gets it */
    char *chat_template;      /* or NULL */
} bpe;

/* Tokens are numbered from 0 to `count - 1`. Merges are added in the order of their rank. */
bpe bpe_create(int64_t count);
void bpe_add_token(bpe *b, int64_t id, string spelling, token_kind kind);
void bpe_add_merge(bpe *b, string pair);
void bpe_free(bpe *b);

/* The control token of that spelling, or -1. */
int64_t bpe_control(const bpe *b, const char *spelling);
bool bpe_ends_text(const bpe *b, int64_t id);

/* Appends the tokens of UTF-8 text. Without `finds_controls`, their spellings are ordinary text. */
void bpe_encode(const bpe *b, string text, bool finds_controls, token_list *out);
void bpe_print(const bpe *b, int64_t id, FILE *out);

#endif
