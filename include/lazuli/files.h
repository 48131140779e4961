/* Files. */
#ifndef LAZULI_FILES_H
#define LAZULI_FILES_H

#include "types.h"

#define LZ_MAX_NPY_HEADER (1 << 16) /* bytes */
#define LZ_MAX_SAFETENSORS_HEADER (1 << 24)
#define LZ_MAX_SHARD_INDEX (1 << 26)
#define LZ_MAX_SHARD_HEADERS (1 << 27) /* all of a checkpoint's together */
#define LZ_MAX_GGUF_HEADER (1 << 27)
#define LZ_MAX_GGUF_VALUES (1 << 23) /* items in all the arrays of the metadata */
#define LZ_MAX_SHARDS 1000
#define LZ_MAX_ARCHIVE_NAMES (1 << 20) /* tensors, and keys of the metadata */

typedef struct lz_archive lz_archive; /* an open file of named tensors */

typedef enum lz_archive_format { LZ_ARCHIVE_SAFETENSORS, LZ_ARCHIVE_NPZ, LZ_ARCHIVE_GGUF } lz_archive_format;

typedef enum lz_value_kind {
    LZ_VALUE_NONE,
    LZ_VALUE_BOOL,
    LZ_VALUE_INT,
    LZ_VALUE_UINT, /* only for one above INT64_MAX */
    LZ_VALUE_FLOAT,
    LZ_VALUE_STRING,
    LZ_VALUE_ARRAY,
} lz_value_kind;

/* A value of an archive's metadata. What it points to lasts until the archive is closed. */
typedef struct lz_value {
    lz_value_kind kind;
    union {
        int64_t integer; /* also a bool's 0 or 1 */
        uint64_t large;
        double real;
        const char *string; /* terminated, but it may also hold zero bytes */
        const struct lz_value *items;
    };
    size_t length; /* a string's bytes, or an array's items */
} lz_value;

typedef struct lz_named_tensor {
    const char *name;
    lz_tensor tensor;
} lz_named_tensor;

typedef struct lz_metadata {
    const char *key, *value;
} lz_metadata;

/* Saving is atomic: `path` holds its old contents or the new ones. */
LZ_API lz_tensor lz_load_npy(lz_context *ctx, const char *path);
LZ_API lz_status lz_save_npy(lz_tensor t, const char *path);
LZ_API lz_status lz_save_safetensors(lz_context *ctx, const char *path, const lz_named_tensor *tensors, size_t count,
                                     const lz_metadata *metadata, size_t metadata_count);

/* Opens a safetensors file, an index of shards, an .npz or GGUF file, or a folder that has one. Returns NULL on
 * failure. Tensors are read when asked for, and outlive the archive. */
LZ_API lz_archive *lz_archive_open(lz_context *ctx, const char *path);
LZ_API void lz_archive_close(lz_archive *archive);
LZ_API lz_archive_format lz_archive_format_of(const lz_archive *archive);
LZ_API size_t lz_archive_count(const lz_archive *archive);
LZ_API const char *lz_archive_name(const lz_archive *archive, size_t index);
LZ_API lz_tensor lz_archive_tensor(lz_archive *archive, const char *name);

/* A tensor as it is stored: its type as the format spells it, or NULL, and its bytes as uint8. GGUF's keep their
 * rows. */
LZ_API const char *lz_archive_type(const lz_archive *archive, const char *name);
LZ_API lz_tensor lz_archive_bytes(lz_archive *archive, const char *name);

/* The keys of the metadata, with NULL past the last, and their values. lz_archive_metadata gives a string or NULL. */
LZ_API const char *lz_archive_key(const lz_archive *archive, size_t index);
LZ_API lz_value lz_archive_value(const lz_archive *archive, const char *key);
LZ_API const char *lz_archive_metadata(const lz_archive *archive, const char *key);

/* The same from a file's contents in memory, which an archive borrows until it is closed. */
LZ_API lz_tensor lz_load_npy_bytes(lz_context *ctx, const void *data, size_t bytes);
LZ_API lz_archive *lz_archive_open_bytes(lz_context *ctx, const void *data, size_t bytes);

#endif
