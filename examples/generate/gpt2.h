/* GPT-2, with key and value caches that each step writes in place. */
#ifndef EXAMPLES_GPT2_H
#define EXAMPLES_GPT2_H

#include "model.h"

/* `settings` is the folder's config.json. */
model gpt2_load(lz_context *ctx, json_t *settings, load_options options);

#endif
