/* Bytes to read from: a file, a pipe, the caller's memory or a member of a zip. */
#ifndef FILES_SOURCE_H
#define FILES_SOURCE_H

#include <time.h>

#include "support/failure.h"

typedef struct source {
    int descriptor;   /* -1 unless it is a file or a pipe */
    bool is_stream;   /* it cannot seek, so it is read into `held`, only as far as anyone has asked */
    const char *data; /* the bytes, if they are in memory */
    char *held;
    uint64_t size, capacity;
    struct timespec modified; /* a file's, when it was opened */
    /* If set, this supplies the bytes. It is asked only for ones below `size`. */
    bool (*read)(void *user, uint64_t offset, void *to, size_t bytes, failure *f);
    void *user;
} source;

/* A source must be closed even if opening it failed. */
bool source_open(source *s, const char *path, failure *f);
source source_of_bytes(const void *data, size_t bytes);
void source_close(source *s);

/* Whether the source has at least `end` bytes. False also on a failure. */
bool source_reaches(source *s, uint64_t end, failure *f);

/* The same, failing with a message about `what` if it is shorter. */
bool source_require(source *s, uint64_t end, const char *what, failure *f);

/* Fails if a file has been written to since it was opened, since its header may no longer describe it. */
bool source_read(source *s, uint64_t offset, void *to, size_t bytes, const char *what, failure *f);

/* The same into a terminated string, which the caller frees. */
char *source_read_text(source *s, uint64_t offset, size_t bytes, const char *what, failure *f);

/* An unsigned little-endian integer of up to 8 bytes. */
uint64_t little_endian(const void *data, int bytes);
bool source_read_integer(source *s, uint64_t offset, int bytes, uint64_t *value, const char *what, failure *f);

/* Whether a relative path leads nowhere above its start. That is by its spelling alone, since the files in a download
 * cache are links that lead elsewhere. */
bool stays_in_folder(const char *path);

#endif
