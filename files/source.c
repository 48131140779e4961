#include "files/source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <omp.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/memory.h"
#include "support/numbers.h"

enum { FIRST_STREAM_BYTES = 1 << 16, LEAST_BYTES_A_THREAD = 1 << 20, MOST_READING_THREADS = 8, FILE_ENDED = INT_MAX };

static bool fail_reading(failure *f) {
    return fail(f, LZ_ERROR_FILE, "cannot read it: %m");
}

bool source_open(source *s, const char *path, failure *f) {
    *s = (source){.descriptor = -1};
    if (!path) return fail(f, LZ_ERROR_ARGUMENT, "the path is NULL");
    struct stat status;
    s->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (s->descriptor < 0 || fstat(s->descriptor, &status) != 0) return fail_reading(f);
    s->is_stream = !S_ISREG(status.st_mode);
    s->modified = status.st_mtim;
    s->size = s->is_stream ? 0 : (uint64_t)status.st_size;
    return true;
}

source source_of_bytes(const void *data, size_t bytes) {
    return (source){.descriptor = -1, .data = data, .size = data ? bytes : 0};
}

void source_close(source *s) {
    if (s->descriptor >= 0) close(s->descriptor);
    memory_free(s->held);
    *s = (source){.descriptor = -1};
}

/* Memory grows with what has arrived, never with what a header claims. */
static bool make_room(source *s, failure *f) {
    if (s->size < s->capacity) return true;
    uint64_t capacity = s->capacity ? 2 * s->capacity : FIRST_STREAM_BYTES;
    char *held = memory_resize(s->held, capacity);
    if (!held) return fail_memory(f);
    s->data = s->held = held;
    s->capacity = capacity;
    return true;
}

bool source_reaches(source *s, uint64_t end, failure *f) {
    while (s->is_stream && s->size < end && make_room(s, f)) {
        ssize_t count = read(s->descriptor, s->held + s->size, s->capacity - s->size);
        if (count == 0) break;
        if (count < 0 && errno != EINTR) return fail_reading(f);
        if (count > 0) s->size += (uint64_t)count;
    }
    return s->size >= end;
}

bool source_require(source *s, uint64_t end, const char *what, failure *f) {
    return source_reaches(s, end, f) ||
           fail(f, LZ_ERROR_FORMAT, "it is cut short: it has %" PRIu64 " bytes, and %s needs %" PRIu64, s->size, what,
                end);
}

static bool check_unchanged(const source *s, failure *f) {
    struct stat status;
    if (fstat(s->descriptor, &status) != 0) return fail_reading(f);
    return (status.st_mtim.tv_sec == s->modified.tv_sec && status.st_mtim.tv_nsec == s->modified.tv_nsec) ||
           fail(f, LZ_ERROR_FILE, "it has changed since it was opened");
}

/* These return 0, an errno or FILE_ENDED. */
static int read_fully(int descriptor, uint64_t offset, char *to, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t count = pread(descriptor, to + done, bytes - done, (off_t)(offset + done));
        if (count == 0) return FILE_ENDED;
        if (count < 0 && errno != EINTR) return errno;
        if (count > 0) done += (size_t)count;
    }
    return 0;
}

/* From the page cache, the time goes to clearing new pages and copying, and threads can share both. */
static int read_on_threads(int descriptor, uint64_t offset, char *to, size_t bytes) {
    int64_t most = smaller(omp_get_max_threads(), MOST_READING_THREADS);
    size_t parts = (size_t)smaller((int64_t)bytes / LEAST_BYTES_A_THREAD, most);
    if (parts < 2) return read_fully(descriptor, offset, to, bytes);
    int error = 0;
#pragma omp parallel for reduction(max : error)
    for (size_t part = 0; part < parts; part++) {
        size_t start = bytes * part / parts, end = bytes * (part + 1) / parts;
        error = (int)larger(error, read_fully(descriptor, offset + start, to + start, end - start));
    }
    return error;
}

bool source_read(source *s, uint64_t offset, void *to, size_t bytes, const char *what, failure *f) {
    if (!source_require(s, offset + bytes, what, f)) return false;
    if (!bytes) return true;
    if (s->read) return s->read(s->user, offset, to, bytes, f);
    if (s->data) {
        memcpy(to, s->data + offset, bytes);
        return true;
    }
    int error = read_on_threads(s->descriptor, offset, to, bytes);
    if (error == FILE_ENDED) return fail(f, LZ_ERROR_FILE, "it has shrunk since it was opened");
    if ((errno = error)) return fail_reading(f);
    return check_unchanged(s, f);
}

char *source_read_text(source *s, uint64_t offset, size_t bytes, const char *what, failure *f) {
    if (!source_require(s, offset + bytes, what, f)) return NULL;
    char *string = memory_zeroed(bytes + 1);
    if (string ? source_read(s, offset, string, bytes, what, f) : fail_memory(f)) return string;
    memory_free(string);
    return NULL;
}

uint64_t little_endian(const void *data, int bytes) {
    uint64_t value = 0;
    for (int i = 0; i < bytes; i++) value |= (uint64_t)((const uint8_t *)data)[i] << 8 * i;
    return value;
}

bool source_read_integer(source *s, uint64_t offset, int bytes, uint64_t *value, const char *what, failure *f) {
    uint8_t digits[8] = {0};
    if (!source_read(s, offset, digits, (size_t)bytes, what, f)) return false;
    *value = little_endian(digits, bytes);
    return true;
}

bool stays_in_folder(const char *path) {
    if (!*path || *path == '/') return false;
    for (const char *part = path; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && !strncmp(part, "..", 2)) return false;
        part += length;
    }
    return true;
}
