/* The weights file. It has a constant as it lies, or packed for the products that read it, or both; and only if some
 * plan uses that. */
#include <inttypes.h>

#include "standalone/runtime/weights_file.h"
#include "standalone/standalone.h"

static bool have_one_storage(const void *a, const void *b) {
    return ((const constant *)a)->storage == ((const constant *)b)->storage;
}

constant *constant_for(model_build *b, lz_tensor handle) {
    constant c = {handle, op_argument(handle)->storage, (size_t)lz_numel(handle) * lz_dtype_size(lz_dtype_of(handle))};
    void **place = table_place(&b->constants, &b->arena, hash_word(0, (uintptr_t)c.storage), &c, have_one_storage);
    if (!*place) *place = arena_copy(&b->arena, &c, sizeof c);
    return *place;
}

static size_t take_lines(size_t *total, size_t bytes) {
    size_t at = *total;
    *total += (size_t)round_up((int64_t)bytes, CACHE_LINE);
    return at;
}

static size_t take_room_in_file(model_build *b, size_t bytes) {
    if (!b->file_bytes) b->file_bytes = sizeof(weights_header);
    return take_lines(&b->file_bytes, bytes);
}

static const stored_copy *copy_like(model_build *b, stored_copy wanted) {
    constant *c = wanted.constant;
    for (const stored_copy *known = c->copies; known; known = known->next)
        if (!known->kernel == !wanted.kernel && known->source_offset == wanted.source_offset &&
            (!known->kernel || known->kernel->packed_key == wanted.kernel->packed_key))
            return known;
    if (c->is_state)
        wanted.state_at = take_lines(&b->state_bytes, (size_t)larger((int64_t)wanted.bytes, 1));
    else
        wanted.at = take_room_in_file(b, wanted.bytes);
    wanted.next = c->copies;
    c->copies = arena_copy(&b->arena, &wanted, sizeof wanted);
    LIST_PUSH(&b->arena, b->copies, c->copies);
    return c->copies;
}

const stored_copy *plain_copy_of(model_build *b, constant *c) {
    return copy_like(b, (stored_copy){.constant = c, .bytes = c->bytes});
}

const stored_copy *packed_copy_of(model_build *b, constant *c, int64_t offset, const product_kernel *k) {
    return copy_like(b, (stored_copy){NULL, c, arena_copy(&b->arena, k, sizeof *k), (size_t)offset, k->packed_bytes});
}

const char *region_of_copy(model_build *b, const stored_copy *copy) {
    bool is_state = copy->constant->is_state;
    return spell(&b->arena, "{%s, %zu}", is_state ? "STATE" : "WEIGHTS", is_state ? copy->state_at : copy->at);
}

static char *fresh_memory(model_build *b, char **holder, size_t bytes) {
    memory_free(*holder);
    if (!(*holder = memory_aligned(bytes))) fail_memory(&b->failure);
    return *holder;
}

static const char *contents_of(model_build *b, const stored_copy *copy) {
    const constant *c = copy->constant;
    if (lz_read(c->tensor, fresh_memory(b, &b->plain, c->bytes), c->bytes))
        fail(&b->failure, lz_error_status(b->context), "%.400s", lz_error(b->context));
    const product_kernel *k = copy->kernel;
    if (!k) return b->plain;
    fresh_memory(b, &b->packed, copy->bytes);
    for (int64_t panel = 0; panel < panel_count(&k->spec); panel++)
        k->offer.implementation->pack(k, NULL, b->plain + copy->source_offset, b->packed, panel, NULL);
    return b->packed;
}

static bool is_all_zeros(const char *data, size_t bytes) {
    return !bytes || (!data[0] && !memcmp(data, data + 1, bytes - 1));
}

static void place_initial_states(model_build *b) {
    take_room_in_file(b, 0);
    for (int i = 0; i < b->copies.count; i++) {
        stored_copy *copy = b->copies.items[i];
        if (copy->constant->is_state && !is_all_zeros(contents_of(b, copy), copy->bytes))
            copy->at = take_room_in_file(b, copy->bytes);
    }
}

void print_layout(model_build *b, page *out, uint64_t fingerprint, uint64_t checksum) {
    int count = 0;
    PUT(out, "static const initial_state initial_states[] = {");
    for (int i = 0; i < b->copies.count; i++) {
        const stored_copy *copy = b->copies.items[i];
        if (!copy->constant->is_state || !copy->at) continue;
        PUT(out, "{%zu, %zu, %zu},", copy->state_at, copy->at, copy->bytes);
        count++;
    }
    PUT(out, "{0},");
    PUT(out, "};");
    PUT(out,
        "static const model_layout this_layout = {0x%016" PRIx64 "U, 0x%016" PRIx64 "U, %zu, %zu, initial_states, %d};",
        fingerprint, checksum, b->file_bytes + sizeof(uint64_t), b->state_bytes, count);
}

/* ---- Writing ---- */

typedef struct summing_sink {
    sink *to;
    char *piece;
    int64_t filled, index;
    uint64_t checksum;
} summing_sink;

static void flush_piece(summing_sink *s) {
    s->checksum += checksum_of_piece(s->piece, s->filled, s->index++);
    sink_write(s->to, s->piece, (size_t)s->filled);
    s->filled = 0;
}

/* Zeros fill the last cache line. */
static void write_lines(summing_sink *s, const char *data, int64_t bytes) {
    for (int64_t done = 0, count; done < bytes; done += count) {
        count = smaller(bytes - done, CHECKSUM_PIECE - s->filled);
        memcpy(s->piece + s->filled, data + done, (size_t)count);
        memset(s->piece + s->filled + count, 0, (size_t)(-count & (CACHE_LINE - 1)));
        s->filled += round_up(count, CACHE_LINE);
        if (s->filled == CHECKSUM_PIECE) flush_piece(s);
    }
}

uint64_t write_weights(model_build *b, sink *to, uint64_t fingerprint) {
    place_initial_states(b);
    summing_sink s = {to, arena_allocate(&b->arena, CHECKSUM_PIECE)};
    weights_header header = {.fingerprint = fingerprint};
    memcpy(header.magic, WEIGHTS_MAGIC, sizeof header.magic);
    write_lines(&s, (const char *)&header, sizeof header);
    for (int of_state = 0; of_state < 2; of_state++)
        for (int i = 0; i < b->copies.count; i++) {
            const stored_copy *copy = b->copies.items[i];
            if (copy->at && copy->constant->is_state == of_state)
                write_lines(&s, contents_of(b, copy), (int64_t)copy->bytes);
        }
    if (s.filled) flush_piece(&s);
    sink_write_integer(to, s.checksum, sizeof s.checksum);
    return s.checksum;
}
