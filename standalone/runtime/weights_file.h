/* The weights file: a header, tensors that each start on a cache line, and a checksum of all that. */
#ifndef STANDALONE_RUNTIME_WEIGHTS_FILE_H
#define STANDALONE_RUNTIME_WEIGHTS_FILE_H

#include "support/memory.h"
#include "support/numbers.h"

#define WEIGHTS_MAGIC "lazuli weights 1"

typedef struct weights_header {
    char magic[16];
    uint64_t fingerprint; /* of the plans that read it */
    uint64_t unused[5];
} weights_header;

enum { CHECKSUM_PIECE = 1 << 20 };

/* The checksum adds this up over the file's pieces, which are whole cache lines. */
static inline uint64_t checksum_of_piece(const char *piece, int64_t bytes, int64_t index) {
    enum { CHAINS = CACHE_LINE / sizeof(uint64_t) };
    uint64_t hashes[CHAINS] = {0};
    for (int64_t at = 0; at < bytes; at += CACHE_LINE) {
        _Pragma("GCC unroll 8") for (int i = 0; i < CHAINS; i++) {
            uint64_t word;
            memcpy(&word, piece + at + i * sizeof word, sizeof word);
            hashes[i] = hash_word(hashes[i], word);
        }
    }
    return hash_bytes((uint64_t)index + 1, hashes, sizeof hashes);
}

#endif
