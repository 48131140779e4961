#include <zip.h>

#include "tests/fuzz/formats.h"

enum { SAMPLE_BYTES = 1024, GREATEST_GROWTH = 1033 /* by deflate */ };

static void add_member(zip_t *zip, const char *name, const uint8_t *contents, size_t bytes, int method) {
    zip_int64_t index = zip_file_add(zip, name, zip_source_buffer(zip, contents, bytes, 0), 0);
    REQUIRE(index >= 0 && !zip_set_file_compression(zip, (zip_uint64_t)index, method, 1) &&
                !zip_file_set_mtime(zip, (zip_uint64_t)index, 1 << 30, 0),
            "%s\n", zip_strerror(zip));
}

/* One .npy file, stored and deflated. It is changed before it is packed, so that its checksums still hold. */
static size_t write_sample(uint8_t *data, unsigned *dice) {
    uint8_t member[128] = "\x93NUMPY\1\0\x39\0{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3)}\n";
    size_t bytes = roll(dice, 2) ? sizeof member : mutate_in_place(member, sizeof member, sizeof member, dice);
    zip_source_t *buffer = zip_source_buffer_create(NULL, 0, 0, NULL);
    zip_source_keep(buffer);
    zip_t *zip = zip_open_from_source(buffer, ZIP_TRUNCATE, NULL);
    add_member(zip, "x.npy", member, bytes, ZIP_CM_STORE);
    add_member(zip, "y.npy", member, bytes, ZIP_CM_DEFLATE);
    REQUIRE(!zip_close(zip) && !zip_source_open(buffer), "the sample cannot be written\n");
    zip_int64_t size = zip_source_read(buffer, data, SAMPLE_BYTES);
    zip_source_free(buffer);
    return (size_t)size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned dice) {
    if (capacity < SAMPLE_BYTES) return LLVMFuzzerMutate(data, size, capacity);
    if (size < 2 || memcmp(data, "PK", 2) != 0 || !roll(&dice, 8)) return write_sample(data, &dice);
    return mutate_in_place(data, size, capacity, &dice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lz_context *ctx = interpreting_context();
    check_archive(ctx, lz_archive_open_bytes(ctx, data, size), GREATEST_GROWTH * size);
    lz_context_destroy(ctx);
    return 0;
}
