/* A sharded checkpoint: a JSON index whose "weight_map" gives each tensor's safetensors file. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "files/archive.h"
#include "files/identify.h"

static json_t *parse_index(lz_archive *a) {
    failure *f = &a->failure;
    if (source_reaches(&a->source, LZ_MAX_SHARD_INDEX + 1, f))
        fail(f, LZ_ERROR_LIMIT, "it is JSON, and an index of shards may have at most %d bytes", LZ_MAX_SHARD_INDEX);
    char *text = f->status ? NULL : source_read_text(&a->source, 0, a->source.size, "the index", f);
    if (!text) return NULL;
    json_error_t error;
    size_t start = byte_order_mark_bytes(text);
    json_t *index = json_loadb(text + start, a->source.size - start, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    memory_free(text);
    if (index) return index;
    if (json_error_code(&error) == json_error_out_of_memory) fail_memory(f);
    fail(f, LZ_ERROR_FORMAT, "%sat line %d, column %d of its JSON: %s",
         json_error_code(&error) == json_error_premature_end_of_input ? "it is cut short: " : "", error.line,
         error.column, error.text);
    return NULL;
}

static bool open_shard(lz_archive *a, const char *file) {
    failure *f = &a->failure, cause = {0};
    if (!stays_in_folder(file))
        return fail(f, LZ_ERROR_FORMAT, "the shard '%.100s' is not inside the folder of the index", file);
    if (a->shard_count == LZ_MAX_SHARDS) return fail(f, LZ_ERROR_LIMIT, "it has more than %d shards", LZ_MAX_SHARDS);
    char path[PATH_MAX];
    const char *slash = strrchr(a->path, '/');
    if (snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - a->path) : 0, a->path, file) >= PATH_MAX)
        return fail(f, LZ_ERROR_FILE, "the path of the shard '%.100s' is too long", file);
    lz_archive *shard = archive_open_shard(a->context, path, &cause);
    if (!shard) return fail(f, cause.status, "the shard '%.100s': %.300s", file, cause.message);
    a->shards[a->shard_count++] = shard;
    a->header_bytes += shard->header_bytes;
    return a->header_bytes <= LZ_MAX_SHARD_HEADERS ||
           fail(f, LZ_ERROR_LIMIT, "the headers of its shards have more than %d bytes", LZ_MAX_SHARD_HEADERS);
}

/* `numbers` holds the place of each shard that is open, by its name. */
static const lz_archive *shard_named(lz_archive *a, json_t *numbers, const char *file) {
    const json_t *number = json_object_get(numbers, file);
    if (number) return a->shards[json_integer_value(number)];
    if (json_object_set_new(numbers, file, json_integer((json_int_t)a->shard_count))) fail_memory(&a->failure);
    return !a->failure.status && open_shard(a, file) ? a->shards[a->shard_count - 1] : NULL;
}

static bool add_entry(lz_archive *a, json_t *numbers, const char *name, const json_t *value) {
    const char *file = json_string_value(value);
    if (!file || strlen(file) != json_string_length(value))
        return fail(&a->failure, LZ_ERROR_FORMAT, "the weight_map's value for '%.100s' is not a file's name", name);
    const lz_archive *shard = shard_named(a, numbers, file);
    const entry *e = shard ? archive_entry(shard, name) : NULL;
    if (!e) return fail(&a->failure, LZ_ERROR_FORMAT, "the shard '%.100s' has no tensor named '%.100s'", file, name);
    a->entries[a->entry_count++] = *e;
    return true;
}

static bool read_weight_map(lz_archive *a, json_t *index) {
    failure *f = &a->failure;
    json_t *map = json_object_get(index, "weight_map"), *metadata = json_object_get(index, "metadata");
    if (!json_is_object(map))
        return fail(f, LZ_ERROR_FORMAT, "it is a JSON file, but not an index of shards: it has no object 'weight_map'");
    if (!a->path || a->source.is_stream)
        return fail(f, LZ_ERROR_UNSUPPORTED, "it is an index of shards, which must be opened in their folder");
    a->shards = ARENA_NEW(&a->arena, lz_archive *, LZ_MAX_SHARDS);
    if (!a->shards || !archive_reserve(a, json_object_size(map), json_object_size(metadata))) return false;
    json_t *numbers = json_object();
    for (void *at = json_object_iter(map); at && !f->status; at = json_object_iter_next(map, at))
        add_entry(a, numbers, json_object_iter_key(at), json_object_iter_value(at));
    json_decref(numbers);
    return !f->status && add_json_fields(a, metadata);
}

bool read_shard_index(lz_archive *a) {
    a->format = LZ_ARCHIVE_SAFETENSORS;
    json_t *index = parse_index(a);
    bool is_read = index && read_weight_map(a, index);
    json_decref(index);
    return is_read;
}
