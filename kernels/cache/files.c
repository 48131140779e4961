#include "kernels/cache/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LARGEST_FILE = 1 << 28 };

bool is_private(const struct stat *file) {
    return file->st_uid == geteuid() && !(file->st_mode & (S_IWGRP | S_IWOTH));
}

/* Mapping the file itself would crash the host if it were then truncated. */
static span read_whole(int file, size_t size) {
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return (span){0};
    for (size_t done = 0; done < size;) {
        ssize_t count = read(file, data + done, size - done);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) {
            munmap(data, size);
            return (span){0};
        }
        done += (size_t)count;
    }
    return (span){data, size};
}

span read_private_file(int folder, const char *name) {
    span contents = {0};
    struct stat facts;
    int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) return contents;
    if (fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && is_private(&facts) && facts.st_size <= LARGEST_FILE)
        contents = read_whole(file, (size_t)facts.st_size);
    close(file);
    return contents;
}

void free_file(span contents) {
    if (contents.data) munmap((void *)contents.data, contents.size);
}

bool append_to_file(int file, span bytes) {
    off_t end = lseek(file, 0, SEEK_END);
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)end + bytes.size > limit.rlim_cur) {
        errno = EFBIG; /* writing would send the host SIGXFSZ */
        return false;
    }
    for (size_t done = 0; done < bytes.size;) {
        ssize_t count = pwrite(file, bytes.data + done, bytes.size - done, end + (off_t)done);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return false;
        done += (size_t)count;
    }
    return true;
}

bool write_new_file(int folder, const char *name, span contents) {
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return false;
    bool is_written = append_to_file(file, contents);
    return close(file) == 0 && is_written;
}

void remove_folder(const char *path) {
    DIR *folder = opendir(path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    rmdir(path);
}
