/* An open file of named tensors. Each format's reader lists its entries and metadata, and archive.c does the rest. */
#ifndef FILES_ARCHIVE_H
#define FILES_ARCHIVE_H

#include <jansson.h>

#include "files/array.h"
#include "lazuli.h"
#include "support/memory.h"

typedef struct entry {
    const char *name, *type; /* the type as the format spells it */
    lz_archive *owner;       /* whose source holds it: this archive, or a shard */
    uint64_t offset, bytes;  /* in an .npz, the offset is the member's number */
    size_t rank;
    const int64_t *shape;
} entry;

typedef struct field {
    const char *key;
    lz_value value;
} field;

/* Records that start with a name, in the file's order and by name. */
typedef struct name_index {
    size_t count;
    const char *const **sorted;
} name_index;

struct lz_archive {
    lz_context *context;
    lz_archive_format format;
    const char *path; /* NULL for the caller's memory */
    source source;
    failure failure; /* of the call under way */
    arena arena;     /* holds the lists and all their strings */
    entry *entries;
    field *fields;
    size_t entry_count, field_count;
    name_index names, keys;
    uint64_t header_bytes;

    /* The format's own part. `load` gives an entry's values, or with `wants_bytes` its stored form. */
    lz_tensor (*load)(const entry *e, bool wants_bytes, failure *f);
    lz_archive **shards;
    size_t shard_count;
    struct npz *npz;
};

/* ---- For the readers, which report to the archive's failure ---- */

/* Makes room for the lists. */
bool archive_reserve(lz_archive *a, uint64_t entries, uint64_t fields);

/* A terminated copy that lasts as long as the archive, or NULL. */
char *archive_text(lz_archive *a, const char *text, size_t length);

/* Whether the entries lie within the source, none overlaps another, and the first is not before `start`. With
 * `must_fill`, they must leave no byte after `start` unused. */
bool archive_check_places(lz_archive *a, uint64_t start, bool must_fill);

/* The array that an entry's shape and offset describe, or that of its bytes. */
bool entry_array(const entry *e, lz_dtype dtype, stored_array *array, failure *f);
lz_tensor entry_load_bytes(const entry *e, failure *f);

/* A safetensors file that an index names. NULL on a failure. */
lz_archive *archive_open_shard(lz_context *ctx, const char *path, failure *f);
const entry *archive_entry(const lz_archive *a, const char *name);

/* ---- The readers ---- */

bool read_safetensors(lz_archive *a);
bool read_shard_index(lz_archive *a);
bool read_npz(lz_archive *a);
void close_npz(lz_archive *a);
bool read_gguf(lz_archive *a);

/* json_metadata.c: adds an object's members to the fields. */
bool add_json_fields(lz_archive *a, json_t *object);

/* model_folder.c: the name of the file in a folder that stands for its model. */
bool find_model_file(const char *folder, char name[NAME_MAX + 1], failure *f);

#endif
