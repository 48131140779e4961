/* safetensors: an 8-byte length, a JSON object that describes each tensor, and then their elements end to end. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "files/array.h"
#include "support/dtype.h"
#include "support/memory.h"

enum { LENGTH_BYTES = 8 };
static const char metadata_key[] = "__metadata__";

static const char *const type_codes[DTYPE_COUNT] = {
    [LZ_BOOL] = "BOOL",     [LZ_UINT8] = "U8",    [LZ_INT8] = "I8",       [LZ_INT16] = "I16",   [LZ_INT32] = "I32",
    [LZ_INT64] = "I64",     [LZ_FLOAT16] = "F16", [LZ_BFLOAT16] = "BF16", [LZ_FLOAT32] = "F32", [LZ_FLOAT64] = "F64",
    [LZ_COMPLEX64] = "C64", [LZ_UINT16] = "U16",  [LZ_UINT32] = "U32",    [LZ_UINT64] = "U64",
};

/* One tensor's description, which points into the header. */
typedef struct entry {
    const char *name, *type;
    json_t *shape;
    json_int_t begin, end;
} entry;

struct lz_archive {
    lz_context *context;
    source source;
    json_t *header;
    uint64_t data_offset;
    size_t count;
    entry *entries; /* in the header's order */
    char path[];
};

/* ---- Opening ---- */

static bool parse_entry(const char *name, json_t *value, entry *e, failure *f) {
    json_error_t error;
    e->name = name;
    if (json_unpack_ex(value, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &e->type, "shape", &e->shape, "data_offsets",
                       &e->begin, &e->end) != 0)
        return fail(f, LZ_ERROR_FORMAT, "'%.100s' needs a dtype, a shape and two data_offsets: %s", name, error.text);
    bool is_shape = json_is_array(e->shape);
    for (size_t i = 0; i < json_array_size(e->shape); i++) {
        json_t *size = json_array_get(e->shape, i);
        is_shape = is_shape && json_is_integer(size) && json_integer_value(size) >= 0;
    }
    if (!is_shape) return fail(f, LZ_ERROR_FORMAT, "the shape of '%.100s' is not a list of sizes", name);
    return (e->begin >= 0 && e->begin <= e->end) ||
           fail(f, LZ_ERROR_FORMAT, "the data_offsets of '%.100s' are negative or out of order", name);
}

static bool check_metadata(json_t *metadata, failure *f) {
    bool is_valid = json_is_object(metadata) || json_is_null(metadata);
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at))
        is_valid = is_valid && json_is_string(json_object_iter_value(at));
    return is_valid || fail(f, LZ_ERROR_FORMAT, "its metadata is not an object of strings");
}

static bool check_header_length(uint64_t length, failure *f) {
    return length <= LZ_MAX_SAFETENSORS_HEADER ||
           fail(f, LZ_ERROR_LIMIT, "its header has %" PRIu64 " bytes; the limit is %d", length,
                LZ_MAX_SAFETENSORS_HEADER);
}

static bool read_header(lz_archive *a, failure *f) {
    uint64_t length = 0;
    char first = 0;
    if (!source_read_integer(&a->source, 0, LENGTH_BYTES, &length, "the header", f) ||
        !source_read(&a->source, LENGTH_BYTES, &first, 1, "the header", f))
        return false;
    if (first != '{' && (length > LZ_MAX_SAFETENSORS_HEADER || !length))
        return fail(f, LZ_ERROR_FORMAT, "it is not a safetensors file");
    char *json =
        check_header_length(length, f) ? source_read_text(&a->source, LENGTH_BYTES, length, "the header", f) : NULL;
    if (!json) return false;
    json_error_t error;
    a->header = json_loadb(json, length, JSON_REJECT_DUPLICATES, &error);
    a->data_offset = LENGTH_BYTES + length;
    memory_free(json);
    if (!a->header && json_error_code(&error) == json_error_out_of_memory) return fail_memory(f);
    if (!a->header) return fail(f, LZ_ERROR_FORMAT, "at byte %d of its JSON header: %s", error.position, error.text);
    return json_is_object(a->header) || fail(f, LZ_ERROR_FORMAT, "its header is not a JSON object");
}

static bool read_entries(lz_archive *a, failure *f) {
    a->entries = memory_allocate(json_object_size(a->header) * sizeof(entry));
    if (!a->entries) return fail_memory(f);
    for (void *at = json_object_iter(a->header); at; at = json_object_iter_next(a->header, at)) {
        const char *name = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        bool is_metadata = strcmp(name, metadata_key) == 0;
        if (!(is_metadata ? check_metadata(value, f) : parse_entry(name, value, &a->entries[a->count++], f)))
            return false;
    }
    return true;
}

static int compare_places(const void *left, const void *right) {
    const entry *a = left, *b = right;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin) : (a->end > b->end) - (a->end < b->end);
}

/* The format demands that the tensors cover the data exactly, which also catches a broken download. */
static bool check_coverage(lz_archive *a, failure *f) {
    entry *sorted = memory_allocate(a->count * sizeof(entry));
    if (!sorted) return fail_memory(f);
    qsort(memcpy(sorted, a->entries, a->count * sizeof(entry)), a->count, sizeof(entry), compare_places);
    json_int_t covered = 0;
    for (size_t i = 0; i < a->count; covered = sorted[i++].end) {
        if (sorted[i].begin != covered)
            fail(f, LZ_ERROR_FORMAT, "'%.100s' %s the data before it", sorted[i].name,
                 sorted[i].begin < covered ? "overlaps" : "leaves a gap after");
    }
    memory_free(sorted);
    uint64_t end = a->data_offset + (uint64_t)covered;
    if (f->status == LZ_OK && source_require(&a->source, end, "the last tensor", f) &&
        source_reaches(&a->source, end + 1, f))
        fail(f, LZ_ERROR_FORMAT, "it goes on after its last tensor, which ends at byte %" PRIu64, end);
    return f->status == LZ_OK;
}

/* Takes over the source. */
static lz_archive *open_archive(lz_context *ctx, source *s, const char *path, failure *f) {
    size_t path_bytes = path ? strlen(path) : 0;
    lz_archive *a = ctx && f->status == LZ_OK ? memory_zeroed(sizeof *a + path_bytes + 1) : NULL;
    if (a) {
        a->context = ctx;
        a->source = *s;
        if (path) memcpy(a->path, path, path_bytes + 1);
        if (read_header(a, f) && read_entries(a, f) && check_coverage(a, f)) return a;
        lz_archive_close(a);
    } else {
        fail_memory(f);
        source_close(s);
    }
    file_status(ctx, "archive_open", path, f);
    return NULL;
}

lz_archive *lz_archive_open(lz_context *ctx, const char *path) {
    failure f = {0};
    source s;
    source_open(&s, path, &f);
    return open_archive(ctx, &s, path, &f);
}

lz_archive *lz_archive_open_bytes(lz_context *ctx, const void *data, size_t bytes) {
    failure f = {0};
    source s = source_of_bytes(data, bytes);
    return open_archive(ctx, &s, NULL, &f);
}

void lz_archive_close(lz_archive *archive) {
    if (!archive) return;
    source_close(&archive->source);
    json_decref(archive->header);
    memory_free(archive->entries);
    memory_free(archive);
}

/* ---- Reading ---- */

size_t lz_archive_count(const lz_archive *archive) {
    return archive ? archive->count : 0;
}

const char *lz_archive_name(const lz_archive *archive, size_t index) {
    return index < lz_archive_count(archive) ? archive->entries[index].name : NULL;
}

const char *lz_archive_metadata(const lz_archive *archive, const char *key) {
    return archive ? json_string_value(json_object_get(json_object_get(archive->header, metadata_key), key)) : NULL;
}

/* What Lazuli cannot hold is found only here, so that one such tensor does not block the rest. */
static bool find_array(const lz_archive *archive, const char *name, stored_array *a, failure *f) {
    if (!name) return fail(f, LZ_ERROR_ARGUMENT, "the name is NULL");
    json_t *value = strcmp(name, metadata_key) != 0 ? json_object_get(archive->header, name) : NULL;
    if (!value) return fail(f, LZ_ERROR_ARGUMENT, "it has no tensor named '%.100s'", name);
    entry e;
    if (!parse_entry(name, value, &e, f)) return false;
    *a = (stored_array){.dtype = LZ_INFER, .offset = archive->data_offset + (uint64_t)e.begin};
    for (lz_dtype d = 0; is_dtype(d); d++)
        if (type_codes[d] && strcmp(e.type, type_codes[d]) == 0) a->dtype = d;
    if (a->dtype == LZ_INFER)
        return fail(f, LZ_ERROR_UNSUPPORTED, "'%.100s' is %.40s, a dtype that Lazuli lacks", name, e.type);
    for (size_t i = 0; i < json_array_size(e.shape); i++)
        if (!array_add_axis(a, json_integer_value(json_array_get(e.shape, i)), f)) return false;
    uint64_t stored = (uint64_t)(e.end - e.begin);
    return array_bytes(a) == stored ||
           fail(f, LZ_ERROR_FORMAT, "'%.100s' has %" PRIu64 " bytes, but its shape and dtype need %" PRIu64, name,
                stored, array_bytes(a));
}

lz_tensor lz_archive_tensor(lz_archive *archive, const char *name) {
    failure f = {0};
    if (!archive) return file_error_tensor(NULL, "archive_tensor", NULL, &f);
    stored_array a;
    lz_tensor t = find_array(archive, name, &a, &f) ? array_load(archive->context, &archive->source, &a, &f) : LZ_NONE;
    return f.status == LZ_OK ? t : file_error_tensor(archive->context, "archive_tensor", archive->path, &f);
}

/* ---- Saving ---- */

/* Takes over `value`, which is NULL if making it failed. */
static bool add_member(json_t *object, const char *key, json_t *value, failure *f) {
    if (json_object_get(object, key)) {
        json_decref(value);
        return fail(f, LZ_ERROR_ARGUMENT, "'%.100s' is given twice", key);
    }
    return json_object_set_new(object, key, value) == 0 ||
           fail(f, LZ_ERROR_ARGUMENT, "names and metadata must be UTF-8 strings, but see '%.100s'", key ? key : "NULL");
}

static bool add_metadata(json_t *header, const lz_metadata *metadata, size_t count, failure *f) {
    if (!count) return true;
    json_t *object = json_object();
    bool added = add_member(header, metadata_key, object, f);
    for (size_t i = 0; added && i < count; i++)
        added = add_member(object, metadata[i].key, json_string(metadata[i].value), f);
    return added;
}

static bool add_entry(json_t *header, const char *name, const stored_array *a, failure *f) {
    if (name && strcmp(name, metadata_key) == 0)
        return fail(f, LZ_ERROR_ARGUMENT, "a tensor cannot be named %s", metadata_key);
    if (!type_codes[a->dtype])
        return fail(f, LZ_ERROR_UNSUPPORTED, "safetensors has no %s; convert the tensor, or use .npy",
                    lz_dtype_name(a->dtype));
    json_t *shape = json_array();
    for (int i = 0; i < a->rank; i++)
        if (json_array_append_new(shape, json_integer(a->shape[i])) != 0) fail_memory(f);
    json_t *value = json_pack("{s:s, s:o, s:[II]}", "dtype", type_codes[a->dtype], "shape", shape, "data_offsets",
                              (json_int_t)a->offset, (json_int_t)(a->offset + array_bytes(a)));
    return (value ? add_member(header, name, value, f) : fail_memory(f)) && f->status == LZ_OK;
}

/* The widest elements come first in the data, which aligns every tensor without gaps. */
enum { WIDEST_ELEMENT = 8 };

static bool place_arrays(const lz_named_tensor *tensors, stored_array *arrays, size_t count, failure *f) {
    for (size_t i = 0; i < count; i++)
        if (!array_describe(tensors[i].tensor, &arrays[i], f)) return false;
    uint64_t offset = 0;
    for (int width = WIDEST_ELEMENT; width; width /= 2) {
        for (size_t i = 0; i < count; i++) {
            if (dtype_bytes(arrays[i].dtype) != width) continue;
            arrays[i].offset = offset;
            offset += array_bytes(&arrays[i]);
            if (offset > INT64_MAX / 2) return fail(f, LZ_ERROR_LIMIT, "the tensors are too large for one file");
        }
    }
    return true;
}

static void write_header(sink *s, const json_t *header) {
    size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT), padded = length + (-length & (WIDEST_ELEMENT - 1));
    if (!check_header_length(padded, s->failure)) return;
    char *json = length ? memory_allocate(padded) : NULL;
    if (!json || json_dumpb(header, memset(json, ' ', padded), length, JSON_COMPACT) != length) fail_memory(s->failure);
    sink_write_integer(s, padded, LENGTH_BYTES);
    sink_write(s, json, padded);
    memory_free(json);
}

static void write_file(const char *path, const json_t *header, const lz_named_tensor *tensors,
                       const stored_array *arrays, size_t count, failure *f) {
    sink s;
    sink_open(&s, path, f);
    write_header(&s, header);
    for (int width = WIDEST_ELEMENT; width; width /= 2)
        for (size_t i = 0; i < count; i++)
            if (dtype_bytes(arrays[i].dtype) == width) array_save(&s, tensors[i].tensor, &arrays[i]);
    sink_close(&s);
}

static bool check_lists(const void *tensors, size_t count, const void *metadata, size_t metadata_count, failure *f) {
    if ((count && !tensors) || (metadata_count && !metadata)) return fail(f, LZ_ERROR_ARGUMENT, "a list is NULL");
    return count <= LZ_MAX_SAFETENSORS_HEADER || fail(f, LZ_ERROR_LIMIT, "a header cannot list %zu tensors", count);
}

lz_status lz_save_safetensors(lz_context *ctx, const char *path, const lz_named_tensor *tensors, size_t count,
                              const lz_metadata *metadata, size_t metadata_count) {
    failure f = {0};
    if (check_lists(tensors, count, metadata, metadata_count, &f)) {
        json_t *header = json_object();
        stored_array *arrays = memory_allocate(count * sizeof *arrays);
        if (!header || !arrays) fail_memory(&f);
        bool is_ready = header && arrays && add_metadata(header, metadata, metadata_count, &f) &&
                        place_arrays(tensors, arrays, count, &f);
        for (size_t i = 0; is_ready && i < count; i++) is_ready = add_entry(header, tensors[i].name, &arrays[i], &f);
        if (is_ready) write_file(path, header, tensors, arrays, count, &f);
        memory_free(arrays);
        json_decref(header);
    }
    return file_status(ctx, "save_safetensors", path, &f);
}
