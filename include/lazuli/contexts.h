/* Contexts, errors and lifetimes. */
#ifndef LAZULI_CONTEXTS_H
#define LAZULI_CONTEXTS_H

#include "types.h"

/* A context belongs to one thread at a time. Returns NULL only when memory has run out. */
LZ_API lz_context *lz_context_create(void);
LZ_API void lz_context_destroy(lz_context *ctx);

/* The latest failure's message and status. The text is valid until the next call on `ctx`. */
LZ_API const char *lz_error(lz_context *ctx);
LZ_API lz_status lz_error_status(lz_context *ctx);

/* LZ_OK for a usable handle; otherwise its error, which becomes the latest failure. Does not sync. */
LZ_API lz_status lz_check(lz_tensor t);

/* Reports now the refused in-place op that the next sync point would report, if there is one. */
LZ_API lz_status lz_check_writes(lz_context *ctx);

typedef struct lz_scope {
    lz_context *context;
    uint64_t serial;
} lz_scope;

/* Ending a scope releases every handle made inside it and not kept, and ends scopes inside it. */
LZ_API lz_scope lz_scope_begin(lz_context *ctx);
LZ_API void lz_scope_end(lz_scope scope);

/* Ends the scope and hands `result` to the enclosing one, for functions that return a tensor. */
LZ_API lz_tensor lz_scope_return(lz_scope scope, lz_tensor result);

/* A kept handle outlives its scope until a matching release, and every sync computes it. */
LZ_API lz_tensor lz_keep(lz_tensor t);
LZ_API void lz_release(lz_tensor t);

/* A stream of random numbers. Start one as {seed}. */
typedef struct lz_generator {
    uint64_t seed, counter;
} lz_generator;

/* Exchanges `generator` with the context's own, so draws between two such calls come from it and advance only it. A
 * program that is being traced cannot do that. */
LZ_API lz_status lz_swap_generator(lz_context *ctx, lz_generator *generator);

#endif
