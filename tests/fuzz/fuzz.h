/* libFuzzer's interface, and what every target uses. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cache/files.h"
#include "lazuli.h"
#include "support/failure.h"
#include "support/numbers.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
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

/* For short texts: half of the time, this adds some of the language's pieces, mostly at the end. */
static inline size_t mutate_by_pieces(const char *const *pieces, int count, uint8_t *data, size_t size, size_t capacity,
                                      unsigned dice) {
    if (roll(&dice, 2)) return LLVMFuzzerMutate(data, size, capacity);
    if (!roll(&dice, 8)) size = 0;
    for (int64_t turns = 1 + roll(&dice, 6); turns > 0; turns--) {
        const char *piece = pieces[roll(&dice, count)];
        size_t length = strlen(piece), at = roll(&dice, 2) ? size : (size_t)roll(&dice, (int64_t)size);
        if (size + length > capacity) break;
        memmove(data + at + length, data + at, size - at);
        memcpy(data + at, piece, length);
        size += length;
    }
    return size;
}

static inline lz_context *interpreting_context(void) {
    setenv("LAZULI_JIT", "never", 1);
    return lz_context_create();
}

static inline const char *scratch_folder(void);

static inline void remove_scratch_folder(void) {
    remove_folder(scratch_folder());
}

/* A private folder that lasts until the process exits. */
static inline const char *scratch_folder(void) {
    static char path[] = P_tmpdir "/lazuli-fuzz-XXXXXX";
    static bool is_made;
    if (!is_made) REQUIRE(mkdtemp(path) && !atexit(remove_scratch_folder), "%s\n", path);
    is_made = true;
    return path;
}

static inline void overwrite_file(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(data, 1, size, file) == size && !fclose(file), "%s\n", path);
}

#endif
