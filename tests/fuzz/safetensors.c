#include "tests/fuzz/formats.h"

#define JSON(...) #__VA_ARGS__

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    /* clang-format off */
    static const sample samples[] = {
        {JSON({"w":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}), 24},
        {JSON({"__metadata__":{"key":"\u00e9"},"b":{"dtype":"C64","shape":[],"data_offsets":[3,11]},
               "a":{"dtype":"BOOL","shape":[3],"data_offsets":[0,3]}}), 11},
        {JSON({"__metadata__":null,"odd":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]},
               "":{"dtype":"BF16","shape":[0,281474976710656],"data_offsets":[2,2]}}), 2},
    };
    /* clang-format on */
    return mutate_file(&(format){"", 0, 8, samples, COUNT_OF(samples)}, data, size, capacity, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lz_context *ctx = interpreting_context();
    lz_archive *archive = lz_archive_open_bytes(ctx, data, size);
    if (!archive) check_refusal(ctx);
    for (size_t i = 0; i < lz_archive_count(archive); i++)
        check_loaded(ctx, lz_archive_tensor(archive, lz_archive_name(archive, i)), size);
    lz_archive_metadata(archive, "key");
    lz_archive_close(archive);
    lz_context_destroy(ctx);
    return 0;
}
