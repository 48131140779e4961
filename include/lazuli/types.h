/* Types. */
#ifndef LAZULI_TYPES_H
#define LAZULI_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define LZ_API extern "C" __attribute__((visibility("default")))
#else
#define LZ_API __attribute__((visibility("default")))
#endif

#define LZ_MAX_RANK 16
#define LZ_MAX_ELEMENTS (INT64_C(1) << 48)

typedef struct lz_context lz_context;

/* A handle, passed by value. Using it after its scope has ended is an error, not corruption. */
typedef struct lz_tensor {
    lz_context *context;
    uint32_t slot, generation;
} lz_tensor;

typedef struct lz_pair {
    lz_tensor values, indices;
} lz_pair;

/* A borrowed list of sizes, strides or dimensions. */
typedef struct lz_ints {
    const int64_t *values;
    int count;
} lz_ints;

/* A size, a length or a position, and a list of them. Each is a plain integer or a result of lz_as_size. */
typedef int64_t lz_extent;
typedef lz_ints lz_extents;

/* LZ_NONE leaves out an optional tensor. LZ_NO_INTS is a 0-d shape, or every dimension. */
#ifdef __cplusplus
#define LZ_NONE (lz_tensor{})
#define LZ_NO_INTS (lz_ints{})
#else
#define LZ_NONE ((lz_tensor){0})
#define LZ_NO_INTS ((lz_ints){0})
#define LZ_INTS(...) ((lz_ints){(const int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)})
#endif

/* Leaves out an optional integer. */
#define LZ_UNSET INT64_MIN

typedef enum lz_status {
    LZ_OK,
    LZ_ERROR_ARGUMENT,    /* a bad shape, dtype, handle or call */
    LZ_ERROR_INDEX,       /* a dimension or an index out of range */
    LZ_ERROR_MEMORY,      /* an allocation failed */
    LZ_ERROR_LIMIT,       /* past a documented limit */
    LZ_ERROR_FILE,        /* a file could not be read or written */
    LZ_ERROR_FORMAT,      /* a file or text is malformed */
    LZ_ERROR_DEVICE,      /* a device or library is missing or failed */
    LZ_ERROR_UNSUPPORTED, /* meaningful, but not provided */
    LZ_ERROR_FOREIGN,     /* a foreign op's function reported a failure */
    LZ_ERROR_DIVISION,    /* an integer was divided by zero */
    LZ_ERROR_INTERRUPTED, /* the host stopped the work */
    LZ_ERROR_VALUE,       /* a tensor holds a value that an op cannot take, such as a probability above 1 */
    LZ_ERROR_MATRIX,      /* a matrix is singular, not positive-definite, or not finite */
} lz_status;

typedef enum lz_dtype {
    LZ_INFER = -1, /* the dtype that PyTorch would choose */
    LZ_BOOL,
    LZ_UINT8,
    LZ_INT8,
    LZ_INT16,
    LZ_INT32,
    LZ_INT64,
    LZ_FLOAT16,
    LZ_BFLOAT16,
    LZ_FLOAT32,
    LZ_FLOAT64,
    LZ_COMPLEX64,
    LZ_COMPLEX128,
    LZ_UINT16,
    LZ_UINT32,
    LZ_UINT64,
} lz_dtype;

typedef enum lz_memory_format {
    LZ_PRESERVE_FORMAT,
    LZ_CONTIGUOUS_FORMAT,
    LZ_CHANNELS_LAST,
    LZ_CHANNELS_LAST_3D,
} lz_memory_format;

LZ_API const char *lz_version(void);
LZ_API const char *lz_dtype_name(lz_dtype dtype);
LZ_API size_t lz_dtype_size(lz_dtype dtype);

#endif
