/* libFuzzer's interface, and what every target uses. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/failure.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

#define REQUIRE(condition, ...) \
    do { \
        if (condition) break; \
        fprintf(stderr, "%s:%d: %s does not hold\n", __FILE__, __LINE__, #condition); \
        fprintf(stderr, __VA_ARGS__); \
        abort(); \
    } while (0)

/* A number from 0 to `bound` - 1, or 0 if there is none. */
static inline int64_t roll(unsigned *dice, int64_t bound) {
    return bound > 0 ? rand_r(dice) % bound : 0;
}

#endif
