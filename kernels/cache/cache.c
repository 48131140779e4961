#include "kernels/cache/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "kernels/loop/spelling.h"
#include "support/settings.h"

enum { HASH_DIGITS = 16, TRIMS_PER_LIMIT = 16 };

/* The code follows, and then the keys. */
typedef struct header {
    uint64_t checksum, code_bytes;
} header;

typedef struct name {
    char text[32];
} name;

disk_cache find_disk_cache(arena *a) {
    const char *own = setting("LAZULI_CACHE"), *shared = setting("XDG_CACHE_HOME"), *home = setting("HOME");
    disk_cache cache = {.byte_limit = read_settings().cache_bytes};
    if (!cache.byte_limit) return cache;
    if (own)
        cache.folder = spell(a, "%s", own);
    else if (shared && *shared == '/')
        cache.folder = spell(a, "%s/lazuli", shared);
    else if (home)
        cache.folder = spell(a, "%s/.cache/lazuli", home);
    return cache;
}

static void make_folders(const char *path) {
    char prefix[PATH_MAX];
    for (size_t length = 1; length < sizeof prefix && path[length - 1]; length++) {
        prefix[length - 1] = path[length - 1];
        prefix[length] = 0;
        if (path[length] == '/' || !path[length]) mkdir(prefix, 0700);
    }
}

static int open_folder(const disk_cache *cache) {
    struct stat facts;
    int folder = open(cache->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || (fstat(folder, &facts) == 0 && is_private(&facts))) return folder;
    close(folder);
    return -1;
}

static name name_of(uint64_t hash, const char *extension) {
    name n;
    (void)snprintf(n.text, sizeof n.text, "%0*" PRIx64 "%s", HASH_DIGITS, hash, extension);
    return n;
}

static name entry_name(const char *key) {
    return name_of(hash_bytes(0, key, strlen(key)), ".kernel");
}

static uint64_t add_to_checksum(uint64_t checksum, const char *data, size_t size) {
    return hash_bytes(hash_word(checksum, size + 1), data, size);
}

static bool unpack(bundle *b) {
    header h;
    if (b->file.size <= sizeof h || b->file.data[b->file.size - 1]) return false;
    memcpy(&h, b->file.data, sizeof h);
    if (h.code_bytes >= b->file.size - sizeof h) return false;
    b->code = (span){b->file.data + sizeof h, h.code_bytes};
    b->keys = (span){b->code.data + b->code.size, b->file.size - sizeof h - b->code.size};
    uint64_t checksum = add_to_checksum(0, b->code.data, b->code.size);
    for (const char *key = b->keys.data; key < b->keys.data + b->keys.size; key += strlen(key) + 1)
        checksum = add_to_checksum(checksum, key, strlen(key));
    return checksum == h.checksum;
}

int find_in_bundle(const bundle *b, const char *key) {
    int index = 0;
    for (const char *held = b->keys.data; held < b->keys.data + b->keys.size; held += strlen(held) + 1, index++)
        if (!strcmp(held, key)) return index;
    return -1;
}

bundle read_bundle(const disk_cache *cache, const char *key) {
    int folder = cache->folder ? open_folder(cache) : -1;
    if (folder < 0) return (bundle){0};
    name entry = entry_name(key);
    bundle b = {.file = read_private_file(folder, entry.text)};
    if (unpack(&b) && find_in_bundle(&b, key) >= 0) {
        utimensat(folder, entry.text, NULL, AT_SYMLINK_NOFOLLOW); /* the least recently used go first */
    } else {
        free_file(b.file);
        b = (bundle){0};
    }
    close(folder);
    return b;
}

/* The folder may hold files of the user's, which are neither counted nor removed. */
static bool is_ours(const char *file) {
    return strspn(file, "0123456789abcdef") == HASH_DIGITS &&
           (!strcmp(file + HASH_DIGITS, ".kernel") || !strcmp(file + HASH_DIGITS, ".partial"));
}

typedef struct census {
    int64_t bytes, oldest, newest; /* times in microseconds */
    int removed;
} census;

/* Removes the files that were last used no later than `cutoff`, and counts the rest. */
static census sweep(DIR *folder, int64_t cutoff) {
    census c = {.oldest = INT64_MAX};
    rewinddir(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat facts;
        if (!is_ours(entry->d_name) || fstatat(dirfd(folder), entry->d_name, &facts, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        int64_t used =
            smaller(larger(facts.st_mtim.tv_sec, 0), INT64_C(1) << 40) * 1000000 + facts.st_mtim.tv_nsec / 1000;
        if (used <= cutoff) {
            c.removed += unlinkat(dirfd(folder), entry->d_name, 0) == 0;
            continue;
        }
        c.bytes += smaller(facts.st_size, INT_MAX) / larger((int64_t)facts.st_nlink, 1);
        c.oldest = smaller(c.oldest, used);
        c.newest = larger(c.newest, used);
    }
    return c;
}

/* Reading a large folder is slow, so a process does it at its first write, and then each time that it has
 * written a fixed share of the limit. It leaves room for that share. */
static void trim(const disk_cache *cache, int64_t added) {
    static _Atomic int64_t since_trim = INT64_MAX / 2;
    int64_t share = cache->byte_limit / TRIMS_PER_LIMIT;
    if (atomic_fetch_add(&since_trim, added) + added < share) return;
    since_trim = 0;
    DIR *folder = opendir(cache->folder);
    if (!folder) return;
    for (census c = sweep(folder, -1); c.bytes > cache->byte_limit - share;) {
        c = sweep(folder, c.oldest + (c.newest - c.oldest) / 8);
        if (!c.removed) break;
    }
    closedir(folder);
}

static name unique_name(void) {
    static _Atomic uint64_t count;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return name_of(hash_word(hash_word(hash_word(0, (uint64_t)getpid()), ++count), (uint64_t)now.tv_nsec), ".partial");
}

/* Returns the file's size, or 0. A crash may leave it short, which its checksum shows. */
static int64_t write_contents(int folder, const char *file_name, span code, const char *const *keys, int count) {
    header h = {add_to_checksum(0, code.data, code.size), code.size};
    for (int i = 0; i < count; i++) h.checksum = add_to_checksum(h.checksum, keys[i], strlen(keys[i]));
    int file = openat(folder, file_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return 0;
    bool is_written = append_to_file(file, (span){(const char *)&h, sizeof h}) && append_to_file(file, code);
    for (int i = 0; i < count && is_written; i++)
        is_written = append_to_file(file, (span){keys[i], strlen(keys[i]) + 1});
    int64_t size = lseek(file, 0, SEEK_END);
    return close(file) == 0 && is_written ? size : 0;
}

void write_bundle(const disk_cache *cache, span code, const char *const *keys, int count) {
    if (!cache->folder) return;
    make_folders(cache->folder);
    int folder = open_folder(cache);
    if (folder < 0) return;
    name whole = unique_name();
    int64_t size = write_contents(folder, whole.text, code, keys, count);
    for (int i = 0; size && i < count; i++) {
        name link = i + 1 < count ? unique_name() : whole;
        if (i + 1 < count && linkat(folder, whole.text, folder, link.text, 0) != 0) continue;
        renameat(folder, link.text, folder, entry_name(keys[i]).text);
        unlinkat(folder, link.text, 0);
    }
    if (!size) unlinkat(folder, whole.text, 0);
    close(folder);
    trim(cache, size);
}
