/* GGUF: a signature, a version, typed metadata, a description of each tensor, and then their data, aligned. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "files/archive.h"
#include "files/gguf_types.h"
#include "kernels/loop/float_bits.h"
#include "support/dtype.h"

enum {
    WINDOW_BYTES = 1 << 16,
    USUAL_ALIGNMENT = 32,
    DEEPEST_ARRAY = 8,
    LEAST_FIELD_BYTES = 13,
    LEAST_ENTRY_BYTES = 24
};

/* ---- Tensors ---- */

static lz_tensor load_entry(const entry *e, bool wants_bytes, failure *f) {
    const gguf_type *type = gguf_type_named(e->type);
    bool is_plain = type && type->elements == 1;
    stored_array a;
    if (!type || !(wants_bytes || is_plain || type->unpack))
        fail(f, LZ_ERROR_UNSUPPORTED, "'%.100s' is %s, a GGUF type that Lazuli lacks", e->name, e->type);
    if (!type || f->status || !entry_array(e, type->dtype, &a, f)) return LZ_NONE;
    lz_context *ctx = e->owner->context;
    if (is_plain && !wants_bytes) return array_load(ctx, &e->owner->source, &a, f);

    if (!a.rank) a.shape[a.rank++] = 1;
    a.dtype = LZ_UINT8;
    a.shape[a.rank - 1] = a.shape[a.rank - 1] / type->elements * type->bytes;
    lz_scope scope = lz_scope_begin(ctx);
    lz_tensor bytes = array_load(ctx, &e->owner->source, &a, f);
    if (!f->status) return lz_scope_return(scope, wants_bytes ? bytes : lz_dequantize_blocks(bytes, e->type));
    lz_scope_end(scope);
    return LZ_NONE;
}

/* ---- The header. Its reader allocates only in the archive's arena, so a failure escapes. ---- */

typedef struct reader {
    lz_archive *archive;
    uint64_t position, value_count;
    uint64_t window_start, window_end;
    char *window; /* those bytes of the file, since the header is mostly tiny strings */
} reader;

#define REFUSE(r, status, ...) fail(&(r)->archive->failure, status, __VA_ARGS__)

/* Whether the header can hold so many more items, before any memory is set aside for them. */
static void require_items(reader *r, uint64_t count, uint64_t least_bytes) {
    if (count > (LZ_MAX_GGUF_HEADER - r->position) / least_bytes)
        REFUSE(r, LZ_ERROR_LIMIT, "at byte %" PRIu64 ", its header claims more than the limit of %d bytes", r->position,
               LZ_MAX_GGUF_HEADER);
    source_require(&r->archive->source, r->position + count * least_bytes, "the header", &r->archive->failure);
}

static void read_bytes(reader *r, void *to, uint64_t bytes) {
    lz_archive *a = r->archive;
    require_items(r, bytes, 1);
    if (bytes > WINDOW_BYTES) {
        source_read(&a->source, r->position, to, bytes, "the header", &a->failure);
    } else {
        if (r->position + bytes > r->window_end) {
            r->window_start = r->position;
            r->window_end = (uint64_t)smaller((int64_t)a->source.size, (int64_t)r->position + WINDOW_BYTES);
            source_read(&a->source, r->position, r->window, r->window_end - r->position, "the header", &a->failure);
        }
        memcpy(to, r->window + (r->position - r->window_start), bytes);
    }
    r->position += bytes;
}

static uint64_t read_unsigned(reader *r, int bytes) {
    char digits[8];
    read_bytes(r, digits, (uint64_t)bytes);
    return little_endian(digits, bytes);
}

static lz_value read_string(reader *r) {
    uint64_t length = read_unsigned(r, 8);
    require_items(r, length, 1);
    char *text = arena_allocate(&r->archive->arena, length + 1);
    read_bytes(r, text, length);
    return (lz_value){LZ_VALUE_STRING, .string = text, .length = length};
}

static const char *read_name(reader *r) {
    lz_value name = read_string(r);
    if (strlen(name.string) != name.length)
        REFUSE(r, LZ_ERROR_FORMAT, "the name '%.100s' has a zero byte", name.string);
    return name.string;
}

/* A type of metadata. The bytes are the fewest that a value takes. */
typedef struct value_type {
    lz_value_kind kind;
    int bytes;
    bool is_signed;
} value_type;

static value_type read_value_type(reader *r) {
    static const value_type types[] = {
        {LZ_VALUE_INT, 1},    {LZ_VALUE_INT, 1, true}, {LZ_VALUE_INT, 2},   {LZ_VALUE_INT, 2, true},
        {LZ_VALUE_INT, 4},    {LZ_VALUE_INT, 4, true}, {LZ_VALUE_FLOAT, 4}, {LZ_VALUE_BOOL, 1},
        {LZ_VALUE_STRING, 8}, {LZ_VALUE_ARRAY, 12},    {LZ_VALUE_INT, 8},   {LZ_VALUE_INT, 8, true},
        {LZ_VALUE_FLOAT, 8},
    };
    uint64_t code = read_unsigned(r, 4);
    if (code < COUNT_OF(types)) return types[code];
    REFUSE(r, LZ_ERROR_FORMAT, "at byte %" PRIu64 ", %" PRIu64 " is no type of metadata", r->position - 4, code);
    return types[0];
}

static lz_value number_from(uint64_t bits, value_type type) {
    if (type.kind == LZ_VALUE_BOOL) return (lz_value){LZ_VALUE_BOOL, .integer = bits != 0};
    if (type.kind == LZ_VALUE_FLOAT)
        return (lz_value){LZ_VALUE_FLOAT, .real = type.bytes == 4 ? f32_of_bits((uint32_t)bits) : f64_of_bits(bits)};
    int spare = 64 - 8 * type.bytes;
    if (type.is_signed) return (lz_value){LZ_VALUE_INT, .integer = (int64_t)(bits << spare) >> spare};
    return (lz_value){bits > INT64_MAX ? LZ_VALUE_UINT : LZ_VALUE_INT, .large = bits};
}

static lz_value read_value(reader *r, value_type type, int depth) {
    if (type.kind == LZ_VALUE_STRING) return read_string(r);
    if (type.kind != LZ_VALUE_ARRAY) return number_from(read_unsigned(r, type.bytes), type);
    if (depth == DEEPEST_ARRAY) REFUSE(r, LZ_ERROR_LIMIT, "its metadata nests more than %d arrays", DEEPEST_ARRAY);
    value_type item_type = read_value_type(r);
    uint64_t length = read_unsigned(r, 8);
    if (length > LZ_MAX_GGUF_VALUES - r->value_count)
        REFUSE(r, LZ_ERROR_LIMIT, "the arrays in its metadata have more than %d items", LZ_MAX_GGUF_VALUES);
    r->value_count += length;
    require_items(r, length, (uint64_t)item_type.bytes);
    lz_value *items = ARENA_NEW(&r->archive->arena, lz_value, length);
    for (uint64_t i = 0; i < length; i++) items[i] = read_value(r, item_type, depth + 1);
    return (lz_value){LZ_VALUE_ARRAY, .items = items, .length = length};
}

/* A file lists the innermost size first. Returns the number of elements. */
static uint64_t read_shape(reader *r, entry *e) {
    e->rank = read_unsigned(r, 4);
    if (e->rank > LZ_MAX_RANK) REFUSE(r, LZ_ERROR_LIMIT, "'%.100s' has more than %d dimensions", e->name, LZ_MAX_RANK);
    int64_t *shape = ARENA_NEW(&r->archive->arena, int64_t, e->rank);
    stored_array volume = {LZ_UINT8};
    for (size_t i = e->rank; i--;) {
        uint64_t size = read_unsigned(r, 8);
        shape[i] = size > INT64_MAX ? INT64_MAX : (int64_t)size;
        array_add_axis(&volume, shape[i], &r->archive->failure);
    }
    e->shape = shape;
    return array_bytes(&volume);
}

/* Its offset still counts from the start of the data. */
static entry read_entry(reader *r, uint64_t alignment) {
    entry e = {read_name(r), .owner = r->archive};
    uint64_t elements = read_shape(r, &e), code = read_unsigned(r, 4);
    e.offset = read_unsigned(r, 8);
    if (e.offset % alignment || e.offset > INT64_MAX / 2)
        REFUSE(r, LZ_ERROR_FORMAT, "'%.100s' has a bad offset, %" PRIu64, e.name, e.offset);
    const gguf_type *type = gguf_type_numbered(code);
    if (!type) {
        char name[32];
        e.type = archive_text(r->archive, name, (size_t)snprintf(name, sizeof name, "type %" PRIu64, code));
        return e;
    }
    if ((e.rank ? e.shape[e.rank - 1] : 1) % type->elements)
        REFUSE(r, LZ_ERROR_FORMAT, "the rows of '%.100s' are not whole %s blocks of %d", e.name, type->name,
               type->elements);
    e.type = type->name;
    e.bytes = elements / (uint64_t)type->elements * (uint64_t)type->bytes;
    return e;
}

static void read_version(reader *r) {
    r->position = 4;
    uint64_t version = read_unsigned(r, 4);
    if (version && version % (1 << 24) == 0) REFUSE(r, LZ_ERROR_UNSUPPORTED, "it is a big-endian GGUF file");
    if (version != 2 && version != 3)
        REFUSE(r, LZ_ERROR_UNSUPPORTED, "its GGUF version is %" PRIu64 ", not 2 or 3", version);
}

static uint64_t alignment_from(reader *r, lz_value value) {
    if (value.kind != LZ_VALUE_INT || value.integer <= 0 || value.integer > INT32_MAX ||
        value.integer & (value.integer - 1))
        REFUSE(r, LZ_ERROR_FORMAT, "its general.alignment is not a power of two");
    return (uint64_t)value.integer;
}

static void read_header(void *archive) {
    lz_archive *a = archive;
    reader *r = &(reader){a, .window = arena_allocate(&a->arena, WINDOW_BYTES)};
    read_version(r);
    uint64_t entries = read_unsigned(r, 8), fields = read_unsigned(r, 8), alignment = USUAL_ALIGNMENT;
    require_items(r, entries, LEAST_ENTRY_BYTES);
    require_items(r, fields, LEAST_FIELD_BYTES);
    archive_reserve(a, entries, fields);
    for (field *next = a->fields; a->field_count < fields; a->field_count++, next++) {
        next->key = read_name(r);
        next->value = read_value(r, read_value_type(r), 0);
        if (!strcmp(next->key, "general.alignment")) alignment = alignment_from(r, next->value);
    }
    for (; a->entry_count < entries; a->entry_count++) a->entries[a->entry_count] = read_entry(r, alignment);
    a->header_bytes = entries ? (uint64_t)round_up((int64_t)r->position, (int64_t)alignment) : r->position;
    for (size_t i = 0; i < entries; i++) a->entries[i].offset += a->header_bytes;
}

bool read_gguf(lz_archive *a) {
    a->format = LZ_ARCHIVE_GGUF;
    a->load = load_entry;
    return attempt(&a->failure, read_header, a) && archive_check_places(a, a->header_bytes, false);
}
