/* The positions of the elements that are not zero. Their number decides a size, so the host finds them, in one pass,
 * unless a program is traced. */
#include "ops/formulas.h"

typedef struct search {
    const uint8_t *flags; /* row-major, each 0 or 1 */
    int rank;
    int64_t sizes[LZ_MAX_RANK], count;
} search;

/* Writes one row of `count` indices for each dimension. */
static bool write_positions(void *data, size_t bytes, void *user, failure *f) {
    (void)f;
    if (!bytes) return true;
    const search *s = user;
    int last = s->rank - 1;
    int64_t *positions = data, *last_indices = positions + last * s->count, index[LZ_MAX_RANK] = {0};
    const uint8_t *row = s->flags;
    for (int64_t found = 0; found < s->count; row += s->sizes[last]) {
        int64_t first_in_row = found;
        for (int64_t i = 0; i < s->sizes[last] && found < s->count; found += row[i++]) last_indices[found] = i;
        for (int axis = 0; axis < last; axis++)
            for (int64_t k = first_in_row; k < found; k++) positions[axis * s->count + k] = index[axis];
        for (int axis = last - 1; axis >= 0 && ++index[axis] == s->sizes[axis]; axis--) index[axis] = 0;
    }
    return true;
}

/* Of shape [rank, count], on the context's device. */
static lz_tensor find_positions(lz_tensor mask) {
    const tensor *t = op_argument(mask);
    if (!t || !check_within_components(t, 0)) return op_failed(mask.context, "nonzero");
    search s = {.rank = t->view.rank};
    int64_t volume = 1;
    for (int i = 0; i < s.rank; i++) volume *= s.sizes[i] = extent_pin(symbols_of(t), t->view.sizes[i]);
    uint8_t *flags = memory_allocate((size_t)volume + 1);
    lz_status status = flags ? lz_read(mask, flags, (size_t)volume) : LZ_ERROR_MEMORY;
    if (!flags) fail_memory(failure_of(t));
    if (flags && status) fail(failure_of(t), status, "%s", lz_error(t->context));
    for (int64_t i = 0; !status && i < volume; i++) s.count += flags[i] = flags[i] != 0;
    s.flags = flags;
    lz_tensor positions =
        status ? op_failed(t->context, "nonzero")
               : op_filled(t->context, "nonzero", LZ_INTS(s.rank, s.count), LZ_INT64, write_positions, &s);
    memory_free(flags);
    return positions;
}

/* The same as ops. A running count gives each position its place, and the others all go to one place past the end. */
static lz_tensor trace_positions(const tensor *t) {
    builder *b = builder_of(t);
    int rank = t->view.rank;
    extent volume = shape_volume(b->symbols, rank, t->view.sizes), count = extent_of(0);
    node *flags = check_within_components(t, 0) ? ir_reshape(b, tensor_read(t), 1, &volume) : NULL;
    node *ones = ir_cast(b, flags, LZ_INT64);
    /* A guessed count must not exceed what an empty mask can have. */
    bool is_empty = !extent_hint(b->symbols, volume) && extent_equal(b->symbols, volume, 0);
    if (!ones || (!is_empty && !measure_node(t->context, ir_reduce(b, OP_SUM, ones, 1), ATOM_SIZE, &count)))
        return op_failed(t->context, "nonzero");
    extent shape[] = {extent_of(rank), count}, room = extent_add(b->symbols, count, 1);
    node *places = ir_where(b, flags, minus(b, ir_cumsum(b, ones, 0), ones), extent_like(b, ones, count));
    node *positions = ir_constant(b, LZ_INT64, 2, shape, (number){0});
    for (int axis = 0; axis < rank; axis++) {
        node *indices = ir_reshape(b, ir_iota(b, LZ_INT64, rank, t->view.sizes, axis), 1, &volume);
        node *row = ir_scatter(b, OP_SCATTER, ir_constant(b, LZ_INT64, 1, &room, (number){0}), places, indices, 0);
        row = with_unit_axes(b, ir_slice(b, row, 0, extent_of(0), count), 1);
        positions = placed(b, positions, (extent[]){extent_of(axis), extent_of(0)}, row);
    }
    return result_like(t, "nonzero", positions, NULL);
}

lz_tensor lz_nonzero(lz_tensor t) {
    if (!op_argument(t)) return op_failed(t.context, "nonzero");
    lz_scope scope = lz_scope_begin(t.context);
    lz_tensor mask = lz_to(t, LZ_BOOL);
    const tensor *flags = lz_check(mask) ? NULL : op_argument(mask);
    lz_tensor positions = flags && varies_between_runs(flags) ? trace_positions(flags) : find_positions(mask);
    return lz_scope_return(scope, lz_transpose(lz_to_device(positions, lz_device_of(t)), 0, 1));
}
