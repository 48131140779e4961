/* What the targets of file formats share. */
#ifndef TESTS_FUZZ_FORMATS_H
#define TESTS_FUZZ_FORMATS_H

#include "tests/fuzz/fuzz.h"

typedef struct sample {
    const char *header;
    size_t data_bytes;
} sample;

/* A signature, a length, a header of that length, and then data. */
typedef struct format {
    const char *signature;
    size_t signature_bytes, length_bytes;
    const sample *samples;
    int sample_count;
} format;

/* Mostly changes the header and then mends its length. Bytes without that frame start again from a sample. */
static inline size_t mutate_file(const format *f, uint8_t *data, size_t size, size_t capacity, unsigned dice) {
    size_t start = f->signature_bytes + f->length_bytes, length = 0, data_bytes;
    if (capacity < 1024 || !roll(&dice, 4)) return LLVMFuzzerMutate(data, size, capacity);
    if (size >= start) memcpy(&length, data + f->signature_bytes, f->length_bytes);
    if (size < start || length > size - start || !length || !roll(&dice, 32)) {
        const sample *s = &f->samples[roll(&dice, f->sample_count)];
        memcpy(data, f->signature, f->signature_bytes);
        memcpy(data + start, s->header, length = strlen(s->header));
        data_bytes = s->data_bytes;
    } else {
        data_bytes = size - start - length;
        length = LLVMFuzzerMutate(data + start, length, capacity - start - data_bytes);
    }
    memcpy(data + f->signature_bytes, &length, f->length_bytes);
    for (size_t i = 0; i < data_bytes; i++) data[start + length + i] = (uint8_t)roll(&dice, 256);
    return start + length + data_bytes;
}

/* A small file never runs memory out, whatever it claims. */
static inline void check_refusal(lz_context *ctx) {
    lz_status status = lz_error_status(ctx);
    REQUIRE(status == LZ_ERROR_FORMAT || status == LZ_ERROR_LIMIT || status == LZ_ERROR_UNSUPPORTED, "%s\n",
            lz_error(ctx));
}

/* A tensor that loads can be read, and is no larger than its file can make it. */
static inline void check_loaded(lz_context *ctx, lz_tensor t, size_t most_bytes) {
    if (lz_check(t) != LZ_OK) {
        check_refusal(ctx);
        return;
    }
    size_t bytes = (size_t)lz_numel(t) * lz_dtype_size(lz_dtype_of(t));
    REQUIRE(bytes <= most_bytes, "it has %zu bytes\n", bytes);
    void *elements = malloc(bytes);
    REQUIRE(lz_read(t, elements, bytes) == LZ_OK, "%s\n", lz_error(ctx));
    free(elements);
}

/* Reads all of it, for the sanitizer to see. */
static inline void check_value(lz_value value) {
    if (value.kind == LZ_VALUE_STRING)
        REQUIRE(strlen(value.string) <= value.length && !value.string[value.length], "%s\n", value.string);
    for (size_t i = 0; value.kind == LZ_VALUE_ARRAY && i < value.length; i++) check_value(value.items[i]);
}

/* Closes the archive, which is NULL if it was refused. */
static inline void check_archive(lz_context *ctx, lz_archive *archive, size_t most_bytes) {
    if (!archive) check_refusal(ctx);
    for (size_t i = 0; i < lz_archive_count(archive); i++) {
        const char *name = lz_archive_name(archive, i);
        REQUIRE(lz_archive_type(archive, name), "%s\n", name);
        check_loaded(ctx, lz_archive_tensor(archive, name), most_bytes);
        check_loaded(ctx, lz_archive_bytes(archive, name), most_bytes);
    }
    for (size_t i = 0; lz_archive_key(archive, i); i++)
        check_value(lz_archive_value(archive, lz_archive_key(archive, i)));
    lz_archive_close(archive);
}

/* For binary formats: mostly changes a few bytes in place, which keeps the lengths and offsets that follow. */
static inline size_t mutate_in_place(uint8_t *data, size_t size, size_t capacity, unsigned *dice) {
    if (!roll(dice, 8)) return LLVMFuzzerMutate(data, size, capacity);
    size_t at = (size_t)roll(dice, (int64_t)size), length = (size_t)smaller((int64_t)(size - at), 1 + roll(dice, 8));
    LLVMFuzzerMutate(data + at, length, length);
    return size;
}

#endif
