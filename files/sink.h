/* Writes a file so that its path holds the old contents or all of the new ones, whenever the process dies. */
#ifndef FILES_SINK_H
#define FILES_SINK_H

#include <limits.h>

#include "support/failure.h"

/* After a failure, writes do nothing, so only sink_close need be checked. */
typedef struct sink {
    failure *failure;
    int descriptor;
    char target[PATH_MAX];
    char temporary[PATH_MAX + 64]; /* empty for a pipe or a device, which is written directly */
} sink;

void sink_open(sink *s, const char *path, failure *f);
void sink_write(sink *s, const void *data, size_t bytes);

/* An unsigned little-endian integer of up to 8 bytes. */
void sink_write_integer(sink *s, uint64_t value, int bytes);

/* Puts the file in place, or discards it if anything has failed. */
bool sink_close(sink *s);

#endif
