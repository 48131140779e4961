/* vmap with a chunk size: a scan whose body maps one chunk. The last chunk repeats the last example to fill up, so that
 * the function is recorded once. */
#include "ops/transforms/chunks.h"

#include "ir/shorthand.h"
#include "ops/transforms/body.h"

typedef struct chunking {
    recording scan;
    lz_function function;
    lz_vmap_options options;
    const invocation *call; /* whose arguments know their batch dimensions */
} chunking;

static int64_t out_dim_of(lz_ints dims, int index) {
    return dims.count > 0 ? dims.values[dims.count > 1 ? index : 0] : 0;
}

static int map_chunk(lz_context *ctx, const lz_tensor *examples, int count, lz_tensor *results, void *user) {
    (void)count;
    chunking *c = user;
    lz_vmap_options options = c->options;
    lz_tensor *args = ARENA_NEW(&c->scan.work.arena, lz_tensor, c->call->count);
    int64_t *out_dims = ARENA_NEW(&c->scan.work.arena, int64_t, larger(options.out_dims.count, 0));
    if (!args || !out_dims) return -1;
    for (int i = 0; i < c->call->count; i++) {
        const argument *a = &c->call->arguments[i];
        args[i] = a->batch_dim == NO_AXIS ? a->outer : lz_index_select(a->outer, a->batch_dim, examples[0]);
    }
    for (int i = 0; options.out_dims.values && i < options.out_dims.count; i++)
        out_dims[i] = options.out_dims.values[i] == LZ_UNSET ? LZ_UNSET : 0;
    if (options.out_dims.values) options.out_dims.values = out_dims;
    options.chunk_size = 0;
    return lz_vmap(ctx, c->function, options, args, c->call->count, results, LZ_MAX_RESULTS);
}

/* For each chunk, the numbers of its examples. */
static lz_tensor number_examples(chunking *c, extent size) {
    builder *b = build_scope_builder(&c->scan.work);
    int64_t chunk = c->options.chunk_size;
    extent shape[] = {extent_floor_divide(b->symbols, extent_add(b->symbols, size, chunk - 1), chunk),
                      extent_of(chunk)};
    c->scan.control.length = shape[0];
    node *first = product(b, ir_iota(b, LZ_INT64, 2, shape, 0), ir_extent(b, 2, shape, shape[1]));
    node *last = ir_extent(b, 2, shape, extent_sub(b->symbols, size, 1));
    node *numbers = ir_binary(b, OP_MIN, plus(b, first, ir_iota(b, LZ_INT64, 2, shape, 1)), last);
    const tensor *like = &c->call->arguments[0].outer_view;
    return op_result(c->scan.work.context, "vmap", numbers, &(result_options){.like = like});
}

static lz_tensor joined(lz_tensor chunks, extent size, int64_t dim) {
    if (dim == LZ_UNSET) return lz_select(chunks, 0, 0);
    const tensor *t = op_argument(chunks);
    node *all =
        t ? ir_slice(builder_of(t), ir_merge(builder_of(t), tensor_read(t), axis_bit(0)), 0, extent_of(0), size) : NULL;
    return lz_movedim(op_result(chunks.context, "vmap", all, NULL), LZ_INTS(0), LZ_INTS(dim));
}

static int scan_chunks(chunking *c, extent size, int capacity) {
    recording *r = &c->scan;
    r->draws_alike = c->options.randomness == LZ_RANDOM_SAME;
    lz_tensor numbers = number_examples(c, size);
    if (lz_check(numbers) || !recording_add(r, SLICED, numbers) || !recording_open(r)) return -1;
    int count = recording_call(r, (lz_function){map_chunk, c}, NULL, 1);
    if (count > capacity)
        return -!REFUSE(&r->work, LZ_ERROR_ARGUMENT, "there are %d results, but room for %d", count, capacity);
    if (count < 0 || !recording_output(r, 0, r->handles, count) || !recording_finish(r, count)) return -1;
    for (int i = 0; i < count; i++)
        if (lz_check(r->handles[i] = joined(r->handles[i], size, out_dim_of(c->options.out_dims, i)))) return -1;
    return count;
}

int vmap_in_chunks(const invocation *mapped, lz_function f, lz_vmap_options options, extent size, lz_tensor *results,
                   int capacity) {
    chunking c = {.function = f, .options = options, .call = mapped};
    int count =
        recording_begin(&c.scan, mapped->work.context, "vmap", OP_SCAN, NULL, 0) ? scan_chunks(&c, size, capacity) : -1;
    return recording_end(&c.scan, count >= 0, results, count);
}
