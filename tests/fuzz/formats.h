/* For file formats that have a signature, a length, a header of that length, and then data. */
#ifndef TESTS_FUZZ_FORMATS_H
#define TESTS_FUZZ_FORMATS_H

#include "tests/fuzz/fuzz.h"

typedef struct sample {
    const char *header;
    size_t data_bytes;
} sample;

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

/* A tensor that loads can be read, and is no larger than its file. */
static inline void check_loaded(lz_context *ctx, lz_tensor t, size_t file_bytes) {
    if (lz_check(t) != LZ_OK) {
        check_refusal(ctx);
        return;
    }
    size_t bytes = (size_t)lz_numel(t) * lz_dtype_size(lz_dtype_of(t));
    REQUIRE(bytes <= file_bytes, "it has %zu bytes\n", bytes);
    void *elements = malloc(bytes);
    REQUIRE(lz_read(t, elements, bytes) == LZ_OK, "%s\n", lz_error(ctx));
    free(elements);
}

#endif
