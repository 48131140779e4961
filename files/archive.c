/* lz_archive: choosing a file's reader, and finding entries and metadata by name. */
#include "files/archive.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "files/identify.h"

/* ---- Names ---- */

static int compare_names(const void *left, const void *right) {
    return strcmp(**(const char *const *const *)left, **(const char *const *const *)right);
}

static bool index_names(lz_archive *a, name_index *index, const void *records, size_t count, size_t record_bytes) {
    *index = (name_index){count, ARENA_NEW(&a->arena, const char *const *, count)};
    if (!index->sorted) return false;
    for (size_t i = 0; i < count; i++) index->sorted[i] = (const void *)((const char *)records + i * record_bytes);
    qsort(index->sorted, count, sizeof *index->sorted, compare_names);
    for (size_t i = 1; i < count; i++)
        if (!compare_names(&index->sorted[i - 1], &index->sorted[i]))
            return fail(&a->failure, LZ_ERROR_FORMAT, "it has the name '%.100s' twice", *index->sorted[i]);
    return true;
}

static const void *find_record(const name_index *index, const char *name) {
    const char *const *wanted = &name;
    const char *const **found =
        name ? bsearch(&wanted, index->sorted, index->count, sizeof *index->sorted, compare_names) : NULL;
    return found ? *found : NULL;
}

const entry *archive_entry(const lz_archive *a, const char *name) {
    return find_record(&a->names, name);
}

/* ---- What the readers share ---- */

bool archive_reserve(lz_archive *a, uint64_t entries, uint64_t fields) {
    if (entries > LZ_MAX_ARCHIVE_NAMES || fields > LZ_MAX_ARCHIVE_NAMES)
        return fail(&a->failure, LZ_ERROR_LIMIT, "it lists %" PRIu64 " %s; the limit is %d",
                    entries > fields ? entries : fields, entries > fields ? "tensors" : "keys", LZ_MAX_ARCHIVE_NAMES);
    a->entries = ARENA_NEW(&a->arena, entry, entries);
    a->fields = ARENA_NEW(&a->arena, field, fields);
    return a->entries && a->fields;
}

char *archive_text(lz_archive *a, const char *text, size_t length) {
    char *copy = arena_allocate(&a->arena, length + 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

static int compare_places(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->offset != b->offset) return a->offset > b->offset ? 1 : -1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

bool archive_check_places(lz_archive *a, uint64_t start, bool must_fill) {
    failure *f = &a->failure;
    entry *sorted = memory_allocate(a->entry_count * sizeof(entry));
    if (!sorted) return fail_memory(f);
    qsort(memcpy(sorted, a->entries, a->entry_count * sizeof(entry)), a->entry_count, sizeof(entry), compare_places);
    uint64_t end = start;
    for (const entry *e = sorted; e < sorted + a->entry_count; e++) {
        if (e->offset < end || (must_fill && e->offset > end))
            fail(f, LZ_ERROR_FORMAT, "'%.100s' %s the data before it", e->name,
                 e->offset < end ? "overlaps" : "leaves a gap after");
        end = e->offset + e->bytes;
    }
    memory_free(sorted);
    if (!f->status && source_require(&a->source, end, "the last tensor", f) && must_fill &&
        source_reaches(&a->source, end + 1, f))
        fail(f, LZ_ERROR_FORMAT, "it goes on after its last tensor, which ends at byte %" PRIu64, end);
    return !f->status;
}

bool entry_array(const entry *e, lz_dtype dtype, stored_array *array, failure *f) {
    *array = (stored_array){.dtype = dtype, .offset = e->offset};
    failure cause = {0};
    for (size_t i = 0; i < e->rank; i++)
        if (!array_add_axis(array, e->shape[i], &cause))
            return fail(f, cause.status, "'%.100s': %.300s", e->name, cause.message);
    return true;
}

lz_tensor entry_load_bytes(const entry *e, failure *f) {
    stored_array bytes = {.dtype = LZ_UINT8, .offset = e->offset};
    if (!array_add_axis(&bytes, (int64_t)e->bytes, f)) return LZ_NONE;
    return array_load(e->owner->context, &e->owner->source, &bytes, f);
}

/* ---- Opening ---- */

static bool read_any_format(lz_archive *a) {
    identity found = identify(&a->source, &a->failure);
    switch (found.kind) {
    case FILE_SAFETENSORS: return read_safetensors(a);
    case FILE_JSON: return read_shard_index(a);
    case FILE_ZIP: return read_npz(a);
    case FILE_GGUF: return read_gguf(a);
    default: return refuse_file(&found, "a safetensors file, an index of shards, .npz or GGUF", &a->failure);
    }
}

static bool read_shard(lz_archive *a) {
    identity found = identify(&a->source, &a->failure);
    if (found.kind == FILE_SAFETENSORS) return read_safetensors(a);
    if (found.kind != FILE_UNUSABLE) found.advice = NULL;
    return refuse_file(&found, "a safetensors file", &a->failure);
}

/* Takes over the source. */
static lz_archive *open_source(lz_context *ctx, source *s, const char *path, bool (*read)(lz_archive *), failure *f) {
    lz_archive *a = ctx && !f->status ? memory_allocate(sizeof *a) : NULL;
    if (!a) {
        fail_memory(f);
        source_close(s);
        return NULL;
    }
    *a = (lz_archive){.context = ctx, .source = *s, .arena = {.failure = &a->failure}};
    if (path) a->path = archive_text(a, path, strlen(path));
    if (!a->failure.status && read(a) && index_names(a, &a->names, a->entries, a->entry_count, sizeof(entry)) &&
        index_names(a, &a->keys, a->fields, a->field_count, sizeof(field)))
        return a;
    *f = a->failure;
    lz_archive_close(a);
    return NULL;
}

static lz_archive *open_file(lz_context *ctx, const char *path, bool (*read)(lz_archive *), failure *f) {
    source s;
    source_open(&s, path, f);
    return open_source(ctx, &s, path, read, f);
}

lz_archive *archive_open_shard(lz_context *ctx, const char *path, failure *f) {
    /* Opening a pipe would wait for its writer. */
    struct stat status;
    if (!stat(path, &status) && !S_ISREG(status.st_mode)) fail(f, LZ_ERROR_FILE, "it is not a regular file");
    return f->status ? NULL : open_file(ctx, path, read_shard, f);
}

lz_archive *lz_archive_open(lz_context *ctx, const char *path) {
    failure f = {0};
    struct stat status;
    char name[NAME_MAX + 1], inside[PATH_MAX + sizeof name];
    if (path && !stat(path, &status) && S_ISDIR(status.st_mode) && find_model_file(path, name, &f)) {
        (void)snprintf(inside, sizeof inside, "%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/", name);
        path = inside;
    }
    lz_archive *a = f.status ? NULL : open_file(ctx, path, read_any_format, &f);
    file_status(ctx, "archive_open", path, &f);
    return a;
}

lz_archive *lz_archive_open_bytes(lz_context *ctx, const void *data, size_t bytes) {
    failure f = {0};
    source s = source_of_bytes(data, bytes);
    lz_archive *a = open_source(ctx, &s, NULL, read_any_format, &f);
    file_status(ctx, "archive_open", NULL, &f);
    return a;
}

void lz_archive_close(lz_archive *archive) {
    if (!archive) return;
    for (size_t i = 0; i < archive->shard_count; i++) lz_archive_close(archive->shards[i]);
    close_npz(archive);
    source_close(&archive->source);
    arena_free(&archive->arena);
    memory_free(archive);
}

/* ---- Reading ---- */

lz_archive_format lz_archive_format_of(const lz_archive *archive) {
    return archive ? archive->format : LZ_ARCHIVE_SAFETENSORS;
}

size_t lz_archive_count(const lz_archive *archive) {
    return archive ? archive->entry_count : 0;
}

const char *lz_archive_name(const lz_archive *archive, size_t index) {
    return index < lz_archive_count(archive) ? archive->entries[index].name : NULL;
}

const char *lz_archive_type(const lz_archive *archive, const char *name) {
    const entry *e = archive ? archive_entry(archive, name) : NULL;
    return e ? e->type : NULL;
}

const char *lz_archive_key(const lz_archive *archive, size_t index) {
    return archive && index < archive->field_count ? archive->fields[index].key : NULL;
}

lz_value lz_archive_value(const lz_archive *archive, const char *key) {
    const field *found = archive ? find_record(&archive->keys, key) : NULL;
    return found ? found->value : (lz_value){LZ_VALUE_NONE};
}

const char *lz_archive_metadata(const lz_archive *archive, const char *key) {
    lz_value value = lz_archive_value(archive, key);
    return value.kind == LZ_VALUE_STRING ? value.string : NULL;
}

/* What Lazuli cannot hold is found only here, so that one such tensor does not block the rest. */
static lz_tensor load_entry(lz_archive *a, const char *call, const char *name, bool wants_bytes) {
    failure f = {0};
    if (!a) return file_error_tensor(NULL, call, NULL, &f);
    const entry *e = archive_entry(a, name);
    if (!name) fail(&f, LZ_ERROR_ARGUMENT, "the name is NULL");
    if (name && !e) fail(&f, LZ_ERROR_ARGUMENT, "it has no tensor named '%.100s'", name);
    lz_tensor t = e ? e->owner->load(e, wants_bytes, &f) : LZ_NONE;
    return f.status ? file_error_tensor(a->context, call, e ? e->owner->path : a->path, &f) : t;
}

lz_tensor lz_archive_tensor(lz_archive *archive, const char *name) {
    return load_entry(archive, "archive_tensor", name, false);
}

lz_tensor lz_archive_bytes(lz_archive *archive, const char *name) {
    return load_entry(archive, "archive_bytes", name, true);
}
