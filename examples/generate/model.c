#include "model.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>

int context_size(load_options options, int longest) {
    if (options.context > longest) errx(EXIT_FAILURE, "--context is more than the model's %d positions", longest);
    return options.context ? options.context : longest;
}

typedef struct mapping {
    void *address;
    size_t bytes;
} mapping;

static void unmap(void *user) {
    mapping *pages = user;
    munmap(pages->address, pages->bytes);
    free(pages);
}

lz_tensor new_cache(lz_context *ctx, int heads, int context, int width, lz_dtype dtype) {
    mapping *pages = allocate(1, sizeof *pages);
    pages->bytes = (size_t)heads * (size_t)context * (size_t)width * lz_dtype_size(dtype);
    pages->address =
        mmap(NULL, pages->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages->address == MAP_FAILED) err(EXIT_FAILURE, "a cache of %d positions (see --context)", context);
    madvise(pages->address, pages->bytes, MADV_NOHUGEPAGE); /* or each head's first position would take 2 MB */
    lz_tensor cache = lz_lend(ctx, pages->address, LZ_INTS(heads, context, width), LZ_NO_INTS, dtype, unmap, pages);
    cache = lz_to_device(cache, lz_device(ctx));
    require(ctx, lz_check(cache) == LZ_OK);
    return cache;
}

lz_tensor append(lz_tensor cache, lz_tensor rows, window w) {
    lz_copy_(lz_narrow_at(cache, 1, w.start, w.length), rows);
    return lz_narrow_at(cache, 1, lz_int(cache.context, 0), w.end);
}

lz_tensor wanted_rows(lz_tensor x, window w) {
    return w.wants_every_row ? x : lz_unsqueeze(lz_select(x, 0, -1), 0);
}

lz_tensor attend(lz_tensor queries, lz_tensor keys, lz_tensor values, window w) {
    enum { BANDS = 4, LEAST_BAND = 32 };
    if (w.fixed_length < BANDS * LEAST_BAND)
        return lz_grouped_query_attention(queries, keys, values, w.mask, false, NAN);
    lz_tensor bands[BANDS], zero = lz_int(queries.context, 0);
    for (int i = 0; i < BANDS; i++) {
        int64_t first = w.fixed_length * i / BANDS, count = w.fixed_length * (i + 1) / BANDS - first;
        lz_tensor seen = lz_add(w.start, lz_int(queries.context, first + count));
        bands[i] = lz_grouped_query_attention(
            lz_narrow(queries, 1, first, count), lz_narrow_at(keys, 1, zero, seen), lz_narrow_at(values, 1, zero, seen),
            lz_narrow_at(lz_narrow(w.mask, 0, first, count), 1, zero, seen), false, NAN);
        bands[i] = lz_transpose(bands[i], 0, 1); /* the next layer wants each token's heads together */
    }
    return lz_transpose(lz_cat(bands, BANDS, 0), 0, 1);
}
