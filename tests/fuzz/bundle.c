/* An input is code and keys, with a zero byte after each. Their bundle in the kernel cache must read back, and
 * must be ignored once it is damaged or replaced by the input itself. */
#include <glob.h>
#include <limits.h>
#include <unistd.h>

#include "kernels/cache/cache.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_KEYS = 4 };

static bool holds(const disk_cache *cache, const char *key, span code, int index) {
    bundle b = read_bundle(cache, key);
    if (!b.file.size) return false;
    REQUIRE(b.code.size == code.size && !memcmp(b.code.data, code.data, code.size), "the code has changed\n");
    REQUIRE(find_in_bundle(&b, key) == index, "the key has moved\n");
    free_file(b.file);
    return true;
}

/* Every name of a bundle is a link to one file. */
static void check_damage(const disk_cache *cache, const char *path, const char *key, span code, span input) {
    unsigned dice = (unsigned)hash_bytes(0, input.data, input.size);
    bundle b = read_bundle(cache, key);
    char *bytes = memcpy(malloc(b.file.size), b.file.data, b.file.size);
    overwrite_file(path, bytes, (size_t)roll(&dice, (int64_t)b.file.size));
    REQUIRE(!holds(cache, key, code, 0), "a short file was accepted\n");
    bytes[roll(&dice, (int64_t)b.file.size)] ^= (char)(1 + roll(&dice, 255));
    overwrite_file(path, bytes, b.file.size);
    REQUIRE(!holds(cache, key, code, 0), "a changed file was accepted\n");
    overwrite_file(path, input.data, input.size);
    free_file(read_bundle(cache, key).file);
    free_file(b.file);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    disk_cache cache = {scratch_folder(), INT_MAX};
    char *input = memcpy(calloc(1, size + 2), data, size), pattern[PATH_MAX];
    span code = {input, strlen(input)};
    const char *keys[MOST_KEYS] = {input + code.size + 1};
    int count = 1;
    for (const char *key = *keys; count < MOST_KEYS && (key += strlen(key) + 1) < input + size;) keys[count++] = key;
    write_bundle(&cache, code, keys, count);
    for (int i = 0; i < count; i++) {
        int first = 0;
        while (strcmp(keys[first], keys[i]) != 0) first++;
        REQUIRE(holds(&cache, keys[i], code, first), "key %d is missing\n", i);
    }

    glob_t files;
    snprintf(pattern, sizeof pattern, "%s/*", cache.folder);
    REQUIRE(!glob(pattern, GLOB_NOSORT, NULL, &files), "%s\n", pattern);
    check_damage(&cache, files.gl_pathv[0], keys[0], code, (span){input, size});
    for (size_t i = 0; i < files.gl_pathc; i++) unlink(files.gl_pathv[i]);
    globfree(&files);
    free(input);
    return 0;
}
