#include "files/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void fail_writing(sink *s) {
    fail(s->failure, LZ_ERROR_FILE, "cannot write it: %m");
}

static bool is_healthy(const sink *s) {
    return s->failure->status == LZ_OK;
}

/* In the target's folder, because a rename is atomic only within one file system. */
static int open_temporary(sink *s, mode_t mode) {
    static _Atomic unsigned serial;
    const char *slash = strrchr(s->target, '/');
    int folder_length = slash ? (int)(slash + 1 - s->target) : 0;
    for (;;) {
        (void)snprintf(s->temporary, sizeof s->temporary, "%.*s.lazuli-%d-%u.tmp", folder_length, s->target,
                       (int)getpid(), serial++);
        int descriptor = open(s->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (descriptor >= 0 || errno != EEXIST) return descriptor;
    }
}

/* Replacing a file keeps its permissions and the symbolic links to it, and respects its being read-only. */
static int open_replacement(sink *s, const char *path, mode_t mode) {
    if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0 || !realpath(path, s->target)) return -1;
    int descriptor = open_temporary(s, mode);
    if (descriptor >= 0) (void)fchmod(descriptor, mode); /* some file systems have no permissions */
    return descriptor;
}

void sink_open(sink *s, const char *path, failure *f) {
    *s = (sink){.failure = f, .descriptor = -1};
    if (!path || !*path) fail(f, LZ_ERROR_ARGUMENT, "the path is empty");
    if (!path || !is_healthy(s)) return;
    struct stat old;
    if (stat(path, &old) == 0) {
        s->descriptor = S_ISREG(old.st_mode) ? open_replacement(s, path, old.st_mode & 0777)
                                             : open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    } else if (errno == ENOENT) {
        (void)snprintf(s->target, sizeof s->target, "%s", path);
        s->descriptor = open_temporary(s, 0666);
    }
    if (s->descriptor < 0) fail_writing(s);
}

void sink_write(sink *s, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes && is_healthy(s);) {
        ssize_t count = write(s->descriptor, (const char *)data + done, bytes - done);
        if (count < 0 && errno != EINTR) fail_writing(s);
        if (count > 0) done += (size_t)count;
    }
}

void sink_write_integer(sink *s, uint64_t value, int bytes) {
    uint8_t digits[8];
    for (int i = 0; i < 8; i++) digits[i] = (uint8_t)(value >> 8 * i);
    sink_write(s, digits, (size_t)bytes);
}

bool sink_close(sink *s) {
    if (s->descriptor < 0) return false;
    bool replaces = s->temporary[0];
    if (replaces && is_healthy(s) && fsync(s->descriptor) != 0) fail_writing(s);
    if (close(s->descriptor) != 0) fail_writing(s);
    if (replaces && is_healthy(s) && rename(s->temporary, s->target) != 0) fail_writing(s);
    if (replaces && !is_healthy(s)) unlink(s->temporary);
    return is_healthy(s);
}
