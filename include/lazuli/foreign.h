/* Foreign ops: your own C functions. docs/interop.md has the signatures and the rules. */
#ifndef LAZULI_FOREIGN_H
#define LAZULI_FOREIGN_H

#include "functions.h"

#define LZ_MAX_FOREIGN_OPS 4096
#define LZ_MAX_FOREIGN_RESULTS 8

typedef struct lz_foreign {
    const char *name;      /* what IR text and saved programs call it */
    const char *signature; /* such as "float64(float64)" or "void(float32[n], out float32[n], int64 n)" */
    void (*function)(void);
    bool is_thread_safe;                  /* if not, it runs on the thread that syncs, and never on two at once */
    lz_function partials, jvp, vjp, vmap; /* each may be left out */
} lz_foreign;

/* A registration serves every context until the process ends. Returns NULL on failure. */
typedef struct lz_foreign_op lz_foreign_op;

LZ_API const lz_foreign_op *lz_foreign_register(lz_context *ctx, const lz_foreign *description);
LZ_API const lz_foreign_op *lz_foreign_find(const char *name); /* the latest of that name, or NULL */
LZ_API lz_tensor lz_foreign_call(lz_context *ctx, const lz_foreign_op *op, const lz_tensor *args, int count);

/* The same for an op with any number of results, which is one for each `out` buffer. Returns that number, or -1. */
LZ_API int lz_foreign_call_several(lz_context *ctx, const lz_foreign_op *op, const lz_tensor *args, int count,
                                   lz_tensor *results, int capacity);

#endif
