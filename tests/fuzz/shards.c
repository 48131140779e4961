#include <limits.h>
#include <sys/stat.h>

#include "tests/fuzz/formats.h"

static const char *scratch_path(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", scratch_folder(), name);
    return path;
}

static void save_shard(lz_context *ctx, const char *file, const char *name) {
    lz_named_tensor item = {name, lz_from_data(ctx, "abc", LZ_INTS(3), LZ_UINT8)};
    REQUIRE(!lz_save_safetensors(ctx, scratch_path(file), &item, 1, NULL, 0), "%s\n", lz_error(ctx));
}

static void remove_model(void) {
    remove_folder(scratch_path("model"));
}

/* Two shards in the model's folder, and one beside it that no index may reach. */
static void make_model(lz_context *ctx) {
    if (mkdir(scratch_path("model"), 0700)) return;
    REQUIRE(!atexit(remove_model), "%s\n", scratch_folder());
    save_shard(ctx, "model/a", "x");
    save_shard(ctx, "model/b", "y");
    save_shard(ctx, "c", "z");
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned dice) {
    static const char *const samples[] = {
        "{\"metadata\": {\"size\": 6, \"more\": [0.5, \"\\u0000\", null, {}]}, \"weight_map\": {\"x\": \"a\", \"y\": "
        "\"./b\"}}",
        "\xef\xbb\xbf{\"weight_map\": {\"z\": \"./../c\"}}",
    };
    static const char *const pieces[] = {"../", "./", "/", "\\u002e", "\\u0000", "\"z\": \"c\", ", "model/"};
    const char *text = samples[roll(&dice, COUNT_OF(samples))];
    if (capacity < strlen(text) || (size > 8 && roll(&dice, 8)))
        return mutate_by_pieces(pieces, COUNT_OF(pieces), data, size, capacity, dice);
    return (size_t)((uint8_t *)mempcpy(data, text, strlen(text)) - data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lz_context *ctx = interpreting_context();
    make_model(ctx);
    overwrite_file(scratch_path("model/model.safetensors.index.json"), data, size);
    lz_archive *archive = lz_archive_open(ctx, scratch_path("model"));
    REQUIRE(!lz_archive_type(archive, "z"), "a shard outside the folder was opened\n");
    if (archive || lz_error_status(ctx) != LZ_ERROR_FILE) check_archive(ctx, archive, size);
    lz_context_destroy(ctx);
    return 0;
}
