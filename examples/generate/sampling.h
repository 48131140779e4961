/* Choosing the next token. */
#ifndef EXAMPLES_SAMPLING_H
#define EXAMPLES_SAMPLING_H

#include "decoder.h"

typedef struct sampling {
    double temperature; /* 0 takes the likeliest token */
    int top_k;          /* 0 keeps all */
    double top_p;
} sampling;

/* Feeds the tokens from `*fed` on, and draws one more from the context's random numbers. Appends and returns that. */
int64_t extend(decoder *d, sampling s, token_list *tokens, int64_t *fed);

#endif
