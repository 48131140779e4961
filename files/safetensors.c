/* safetensors: an 8-byte length, a JSON object that describes each tensor, and then their elements end to end. */
#include <inttypes.h>
#include <string.h>

#include "files/archive.h"
#include "support/dtype.h"

enum { LENGTH_BYTES = 8 };
static const char metadata_key[] = "__metadata__";

static const char *const type_codes[DTYPE_COUNT] = {
    [LZ_BOOL] = "BOOL",     [LZ_UINT8] = "U8",    [LZ_INT8] = "I8",       [LZ_INT16] = "I16",   [LZ_INT32] = "I32",
    [LZ_INT64] = "I64",     [LZ_FLOAT16] = "F16", [LZ_BFLOAT16] = "BF16", [LZ_FLOAT32] = "F32", [LZ_FLOAT64] = "F64",
    [LZ_COMPLEX64] = "C64", [LZ_UINT16] = "U16",  [LZ_UINT32] = "U32",    [LZ_UINT64] = "U64",
};

/* ---- Loading ---- */

static bool describe_entry(const entry *e, stored_array *a, failure *f) {
    const float8_format *float8 = float8_named(e->type);
    lz_dtype dtype = float8 ? LZ_BFLOAT16 : LZ_INFER;
    for (lz_dtype d = 0; is_dtype(d); d++)
        if (type_codes[d] && strcmp(e->type, type_codes[d]) == 0) dtype = d;
    if (dtype == LZ_INFER)
        return fail(f, LZ_ERROR_UNSUPPORTED, "'%.100s' is %.40s, a dtype that Lazuli lacks", e->name, e->type);
    if (!entry_array(e, dtype, a, f)) return false;
    a->float8 = float8;
    return array_bytes(a) == e->bytes ||
           fail(f, LZ_ERROR_FORMAT, "'%.100s' has %" PRIu64 " bytes, but its shape and dtype need %" PRIu64, e->name,
                e->bytes, array_bytes(a));
}

static lz_tensor load_entry(const entry *e, bool wants_bytes, failure *f) {
    if (wants_bytes) return entry_load_bytes(e, f);
    stored_array a;
    return describe_entry(e, &a, f) ? array_load(e->owner->context, &e->owner->source, &a, f) : LZ_NONE;
}

static bool read_shape(lz_archive *a, const json_t *list, entry *e) {
    int64_t *shape = ARENA_NEW(&a->arena, int64_t, e->rank = json_array_size(list));
    bool is_shape = (e->shape = shape) && json_is_array(list);
    for (size_t i = 0; is_shape && i < e->rank; i++) {
        shape[i] = json_integer_value(json_array_get(list, i));
        is_shape = json_is_integer(json_array_get(list, i)) && shape[i] >= 0;
    }
    return is_shape || fail(&a->failure, LZ_ERROR_FORMAT, "the shape of '%.100s' is not a list of sizes", e->name);
}

static bool read_entry(lz_archive *a, const char *name, json_t *value) {
    failure *f = &a->failure;
    json_error_t error;
    const char *type;
    size_t type_length;
    json_t *shape;
    json_int_t begin, end;
    if (json_unpack_ex(value, &error, 0, "{s:s%, s:o, s:[II!]}", "dtype", &type, &type_length, "shape", &shape,
                       "data_offsets", &begin, &end) != 0)
        return fail(f, LZ_ERROR_FORMAT, "'%.100s' needs a dtype, a shape and two data_offsets: %s", name, error.text);
    if (strlen(type) != type_length) return fail(f, LZ_ERROR_FORMAT, "the dtype of '%.100s' is not a name", name);
    if (begin < 0 || begin > end)
        return fail(f, LZ_ERROR_FORMAT, "the data_offsets of '%.100s' are negative or out of order", name);
    entry *e = &a->entries[a->entry_count++];
    *e = (entry){archive_text(a, name, strlen(name)), archive_text(a, type, type_length), a,
                 LENGTH_BYTES + a->header_bytes + (uint64_t)begin, (uint64_t)(end - begin)};
    return !f->status && read_shape(a, shape, e);
}

static bool read_metadata(lz_archive *a, json_t *metadata) {
    bool is_valid = json_is_object(metadata) || json_is_null(metadata);
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at))
        is_valid = is_valid && json_is_string(json_object_iter_value(at));
    return is_valid ? add_json_fields(a, metadata)
                    : fail(&a->failure, LZ_ERROR_FORMAT, "its metadata is not an object of strings");
}

static bool check_header_length(uint64_t length, failure *f) {
    return length <= LZ_MAX_SAFETENSORS_HEADER ||
           fail(f, LZ_ERROR_LIMIT, "its header has %" PRIu64 " bytes; the limit is %d", length,
                LZ_MAX_SAFETENSORS_HEADER);
}

static json_t *parse_header(lz_archive *a) {
    failure *f = &a->failure;
    if (!source_read_integer(&a->source, 0, LENGTH_BYTES, &a->header_bytes, "the header", f) ||
        !check_header_length(a->header_bytes, f))
        return NULL;
    char *json = source_read_text(&a->source, LENGTH_BYTES, a->header_bytes, "the header", f);
    if (!json) return NULL;
    json_error_t error;
    json_t *header = json_loadb(json, a->header_bytes, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    memory_free(json);
    if (!header && json_error_code(&error) == json_error_out_of_memory) fail_memory(f);
    if (!header) fail(f, LZ_ERROR_FORMAT, "at byte %d of its JSON header: %s", error.position, error.text);
    return header;
}

static bool read_members(lz_archive *a, json_t *header) {
    if (!json_is_object(header)) return fail(&a->failure, LZ_ERROR_FORMAT, "its header is not a JSON object");
    bool is_read =
        archive_reserve(a, json_object_size(header), json_object_size(json_object_get(header, metadata_key)));
    for (void *at = json_object_iter(header); at && is_read; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        is_read = strcmp(name, metadata_key) == 0 ? read_metadata(a, value) : read_entry(a, name, value);
    }
    return is_read;
}

/* The format demands that the tensors cover the data exactly, which also catches a broken download. */
bool read_safetensors(lz_archive *a) {
    a->format = LZ_ARCHIVE_SAFETENSORS;
    a->load = load_entry;
    json_t *header = parse_header(a);
    bool is_read = header && read_members(a, header);
    json_decref(header);
    return is_read && archive_check_places(a, LENGTH_BYTES + a->header_bytes, true);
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
