/* What the file formats share: a dense array of elements, and the way that failures are reported. */
#ifndef FILES_ARRAY_H
#define FILES_ARRAY_H

#include "files/float8.h"
#include "files/sink.h"
#include "files/source.h"

#define HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

typedef struct stored_array {
    lz_dtype dtype;
    int rank;
    int64_t shape[LZ_MAX_RANK];
    bool is_big_endian, is_column_major;
    uint64_t offset;
    const float8_format *float8; /* if set, the elements are stored as that, and `dtype` is bfloat16 */
} stored_array;

/* Adds an innermost axis, within the limits on rank and elements. */
bool array_add_axis(stored_array *a, int64_t size, failure *f);
uint64_t array_bytes(const stored_array *a);

/* Reads straight into the new tensor's memory. The result means nothing if `f` then holds a failure. */
lz_tensor array_load(lz_context *ctx, source *s, const stored_array *a, failure *f);

/* How array_save will store `t`: row-major and little-endian. */
bool array_describe(lz_tensor t, stored_array *a, failure *f);
void array_save(sink *s, lz_tensor t, const stored_array *a);

enum { PATH_BYTES_SHOWN = 200 };

/* Make `f` the context's latest failure, as "name: path: cause". `path` may be NULL. */
lz_tensor file_error_tensor(lz_context *ctx, const char *name, const char *path, const failure *f);
lz_status file_status(lz_context *ctx, const char *name, const char *path, const failure *f);

#endif
