#include "tests/fuzz/formats.h"

enum { SAMPLE_BYTES = 1024, GREATEST_GROWTH = 8 /* from four bits to float32 */ };

static uint8_t *put(uint8_t *at, uint64_t value, size_t bytes) {
    return (uint8_t *)memcpy(at, &value, bytes) + bytes;
}

static uint8_t *put_string(uint8_t *at, const char *text) {
    return mempcpy(put(at, strlen(text), 8), text, strlen(text));
}

/* Three keys, a tensor of any type and a plain one. */
static size_t write_sample(uint8_t *data, unsigned *dice) {
    enum { UINT32 = 4, STRING = 8, ARRAY = 9 };
    for (size_t i = 0; i < SAMPLE_BYTES; i++) data[i] = (uint8_t)roll(dice, 256);
    uint8_t *at = put(put(put(mempcpy(data, "GGUF", 4), 3, 4), 2, 8), 3, 8);
    at = put(put(put_string(at, "general.alignment"), UINT32, 4), 32, 4);
    at = put_string(put(put(put(put_string(at, "tokens"), ARRAY, 4), STRING, 4), 1, 8), "the");
    at = put(put(put(put_string(at, "nested"), ARRAY, 4), ARRAY, 4), 1, 8);
    at = put(put(put(at, UINT32, 4), 1, 8), 7, 4);
    at = put(put(put(put_string(at, "x"), 2, 4), 256, 8), (uint64_t)roll(dice, 3), 8);
    at = put(put(at, (uint64_t)roll(dice, roll(dice, 2) ? 15 : 44), 4), 0, 8);
    put(put(put(put(put_string(at, "y"), 1, 4), 3, 8), 1, 4), 640, 8);
    return SAMPLE_BYTES;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned dice) {
    if (capacity < SAMPLE_BYTES) return LLVMFuzzerMutate(data, size, capacity);
    if (size < 4 || memcmp(data, "GGUF", 4) != 0 || !roll(&dice, 16)) return write_sample(data, &dice);
    return mutate_in_place(data, size, capacity, &dice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lz_context *ctx = interpreting_context();
    check_archive(ctx, lz_archive_open_bytes(ctx, data, size), GREATEST_GROWTH * size);
    lz_context_destroy(ctx);
    return 0;
}
