/* Which file in a model's folder holds its weights. */
#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "files/archive.h"

/* In order of preference. The last ones cannot be loaded, but opening them says why. */
static const char *const patterns[] = {
    "model.safetensors",
    "model.safetensors.index.json",
    "*.safetensors.index.json",
    "*.safetensors",
    "*.gguf",
    "*.npz",
    "pytorch_model*.index.json",
    "pytorch_model*.bin",
};
static const char shard_pattern[] = "*[0-9]-of-[0-9]*";

/* How many names match, with the first two in `found`. */
static int find_matches(DIR *listing, const char *pattern, char found[2][NAME_MAX + 1]) {
    int count = 0;
    rewinddir(listing);
    for (const struct dirent *item; count < 2 && (item = readdir(listing));)
        if (!fnmatch(pattern, item->d_name, FNM_PERIOD))
            (void)snprintf(found[count++], NAME_MAX + 1, "%s", item->d_name);
    return count;
}

bool find_model_file(const char *folder, char name[NAME_MAX + 1], failure *f) {
    DIR *listing = opendir(folder);
    if (!listing) return fail(f, LZ_ERROR_FILE, "cannot read it: %m");
    char found[2][NAME_MAX + 1];
    int count = 0;
    for (int i = 0; !count && i < COUNT_OF(patterns); i++) count = find_matches(listing, patterns[i], found);
    closedir(listing);
    if (!count) return fail(f, LZ_ERROR_FILE, "the folder has no safetensors file, index of shards, .npz or GGUF file");
    if (!fnmatch(shard_pattern, found[0], 0))
        return fail(f, LZ_ERROR_FILE, "the folder has shards such as '%.100s', but no index of them", found[0]);
    if (count > 1)
        return fail(f, LZ_ERROR_FILE, "the folder has both '%.100s' and '%.100s'; name one", found[0], found[1]);
    memcpy(name, found[0], NAME_MAX + 1);
    return true;
}
