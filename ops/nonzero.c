/* The positions of the elements that are not zero. Their number decides a size, so the host finds them, in one pass. */
#include "ops/arguments.h"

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

lz_tensor lz_nonzero(lz_tensor t) {
    if (!op_argument(t)) return op_failed(t.context, "nonzero");
    lz_scope scope = lz_scope_begin(t.context);
    lz_tensor positions = find_positions(lz_to(t, LZ_BOOL));
    return lz_scope_return(scope, lz_transpose(lz_to_device(positions, lz_device_of(t)), 0, 1));
}
