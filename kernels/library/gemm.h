/* One block of a matrix product, C = A B, on the calling thread, by oneDNN or BLAS. */
#ifndef KERNELS_LIBRARY_GEMM_H
#define KERNELS_LIBRARY_GEMM_H

#include "support/memory.h"
#include "support/numbers.h"
#include "support/reasons.h"

/* A is m x k, B is k x n and C is m x n. Strides count elements and are not negative. C's columns
 * are adjacent. Each of A and B has a stride of 1 on one axis, and on the other a stride that covers
 * the first; the stride of an axis of size 1 means nothing. Any size may be 0. */
typedef struct gemm_shape {
    int64_t m, n, k;
    int64_t a_row, a_column, b_row, b_column, c_row;
} gemm_shape;

typedef struct gemm_spec {
    lz_dtype dtype;   /* of A and B; C has widened(dtype) */
    gemm_shape shape; /* of a full block, or a typical one if `varies` */
    int64_t last_m;   /* the rows of the last block, if known and fewer than shape.m; else 0 */
    int64_t total_n;  /* B's columns over all blocks, which take shape.n each and then the rest */
    bool rows_vary;   /* m may be anything, even more than shape.m */
    bool varies;      /* so may every other field of the shape */
    bool may_pack;    /* all blocks share one B, and a packed copy of it would be read often enough */
} gemm_spec;

/* oneDNN reads a B with adjacent columns where it lies. If its rows are a multiple of half a page apart, they all fall
 * in a few sets of the cache, and a long sum runs at half speed. Unless the whole is packed, each call then packs its
 * own block of B. */
static inline bool gemm_is_crowded(const gemm_spec *spec) {
    enum { CROWDED_BYTES = 2 << 20, MOST_ALIGNMENT = 2 * PAGE };
    const gemm_shape *s = &spec->shape;
    int64_t alignment = smaller(s->b_row & -s->b_row, MOST_ALIGNMENT / sizeof(float)) * (int64_t)sizeof(float);
    return spec->dtype == LZ_FLOAT32 && s->b_column == 1 && s->b_row > s->n && alignment >= PAGE / 2 &&
           s->k >= CROWDED_BYTES / alignment;
}

/* Immutable once made, so many threads may run it. Equal specs share their primitives. */
typedef struct gemm gemm;

/* Whether gemm_create takes this dtype. It takes float32, float64 and complex everywhere. */
bool gemm_supports(lz_dtype dtype);

/* The route that gemm_create tries first: one of the REASON_PRODUCT_ codes. */
reason gemm_preferred_route(const gemm_spec *spec);

/* Chooses the route and does all that can fail. Returns NULL on a failure. */
gemm *gemm_create(const gemm_spec *spec, failure *f);
void gemm_destroy(gemm *g);

/* One of the REASON_PRODUCT_ codes. */
reason gemm_route(const gemm *g);

/* The route REASON_PRODUCT_PACKED reads B from a packed copy of this size, made a panel (one block's
 * columns) at a time. Products with equal keys can share a packed copy of the same B. */
size_t gemm_packed_bytes(const gemm *g);
uint64_t gemm_packed_key(const gemm *g);

/* What one thread needs to run `g`, made before the run. Returns NULL on a failure. */
typedef struct gemm_worker gemm_worker;
gemm_worker *gemm_worker_create(const gemm *g, failure *f);
void gemm_worker_destroy(gemm_worker *w);

/* The calls below take this much scratch, aligned to a cache line. */
size_t gemm_scratch_bytes(const gemm *g);

/* `b` and `packed` are the whole of each. These return false only if the library fails. */
bool gemm_pack(gemm_worker *w, const void *b, void *packed, int64_t panel, void *scratch);

/* On the packed route `b` is the whole packed copy; otherwise it is the block's B, and `panel` is unused. */
bool gemm_run(gemm_worker *w, const gemm_shape *shape, const void *a, const void *b, int64_t panel, void *c,
              void *scratch);

#endif
