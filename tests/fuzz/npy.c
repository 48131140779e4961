#include "tests/fuzz/formats.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const sample samples[] = {
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }  \n", 24},
        {"{'descr': '>c16', 'fortran_order': True, 'shape': (2L, 1L, 3L)}\n", 96},
        {"{\"shape\": (), \"descr\": \"|b1\", \"fortran_order\": False}", 1},
        {"{'descr': '=i2', 'fortran_order': True, 'shape': (0, 281474976710656)}", 0},
        {"{'descr': [('a', '<u8')], 'fortran_order': False, 'shape': (1,)}", 8},
    };
    static const format versions[] = {{"\x93NUMPY\1\0", 8, 2, samples, COUNT_OF(samples)},
                                      {"\x93NUMPY\3\0", 8, 4, samples, COUNT_OF(samples)}};
    return mutate_file(&versions[size > 6 && data[6] != 1], data, size, capacity, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lz_context *ctx = interpreting_context();
    check_loaded(ctx, lz_load_npy_bytes(ctx, data, size), size);
    lz_context_destroy(ctx);
    return 0;
}
