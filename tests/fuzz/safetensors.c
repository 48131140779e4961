#include "tests/fuzz/formats.h"

#define JSON(...) #__VA_ARGS__

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    /* clang-format off */
    static const sample samples[] = {
        {JSON({"w":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}), 24},
        {JSON({"__metadata__":{"key":"\u00e9\u0000"},"b":{"dtype":"C64","shape":[],"data_offsets":[3,11]},
               "a":{"dtype":"BOOL","shape":[3],"data_offsets":[0,3]}}), 11},
        {JSON({"__metadata__":null,"odd":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]},
               "":{"dtype":"BF16","shape":[0,281474976710656],"data_offsets":[2,2]}}), 2},
    };
    /* clang-format on */
    return mutate_file(&(format){"", 0, 8, samples, COUNT_OF(samples)}, data, size, capacity, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lz_context *ctx = interpreting_context();
    check_archive(ctx, lz_archive_open_bytes(ctx, data, size), 2 * size); /* 8-bit floats widen */
    lz_context_destroy(ctx);
    return 0;
}
