/* Bytes to read from: a file, a pipe or the caller's memory. */
#ifndef FILES_SOURCE_H
#define FILES_SOURCE_H

#include "support/failure.h"

typedef struct source {
    int descriptor;   /* -1 for the caller's memory */
    bool is_stream;   /* it cannot seek, so it is read into `held`, only as far as anyone has asked */
    const char *data; /* the bytes, unless they are in a regular file */
    char *held;
    uint64_t size, capacity;
} source;

/* A source must be closed even if opening it failed. */
bool source_open(source *s, const char *path, failure *f);
source source_of_bytes(const void *data, size_t bytes);
void source_close(source *s);

/* Whether the source has at least `end` bytes. False also on a failure. */
bool source_reaches(source *s, uint64_t end, failure *f);

/* The same, failing with a message about `what` if it is shorter. */
bool source_require(source *s, uint64_t end, const char *what, failure *f);

bool source_read(source *s, uint64_t offset, void *to, size_t bytes, const char *what, failure *f);

/* The same into a terminated string, which the caller frees. */
char *source_read_text(source *s, uint64_t offset, size_t bytes, const char *what, failure *f);

/* An unsigned little-endian integer of up to 8 bytes. */
bool source_read_integer(source *s, uint64_t offset, int bytes, uint64_t *value, const char *what, failure *f);

#endif
