/* Lazuli: a lazy tensor graph compiler with PyTorch's semantics.
 *
 * An op records a node and returns a handle; nothing runs until a sync point. Ops borrow their
 * arguments, so calls nest, and the innermost scope owns their results. Nothing aborts or prints: a
 * failed op returns an error tensor, which later ops pass on. An op without a comment does what
 * PyTorch's op of that name does. A name that ends in `_` writes to its first argument and returns it.
 */
#ifndef LAZULI_H
#define LAZULI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LZ_API __attribute__((visibility("default")))

/* ---- Types ---- */

#define LZ_MAX_RANK 16
#define LZ_MAX_ELEMENTS (INT64_C(1) << 48)

typedef struct lz_context lz_context;

/* A handle, passed by value. Using it after its scope has ended is an error, not corruption. */
typedef struct lz_tensor {
    lz_context *context;
    uint32_t slot, generation;
} lz_tensor;

/* A borrowed list of sizes, strides or dimensions. */
typedef struct lz_ints {
    const int64_t *values;
    int count;
} lz_ints;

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

typedef enum lz_memory_format { LZ_PRESERVE_FORMAT, LZ_CONTIGUOUS_FORMAT } lz_memory_format;

LZ_API const char *lz_version(void);
LZ_API const char *lz_dtype_name(lz_dtype dtype);
LZ_API size_t lz_dtype_size(lz_dtype dtype);

/* ---- Contexts, errors and lifetimes ---- */

/* A context belongs to one thread at a time. Returns NULL only when memory has run out. */
LZ_API lz_context *lz_context_create(void);
LZ_API void lz_context_destroy(lz_context *ctx);

/* The latest failure's message and status. The text is valid until the next call on `ctx`. */
LZ_API const char *lz_error(lz_context *ctx);
LZ_API lz_status lz_error_status(lz_context *ctx);

/* LZ_OK for a usable handle; otherwise its error, which becomes the latest failure. Does not sync. */
LZ_API lz_status lz_check(lz_tensor t);

/* Reports now the refused in-place op that the next sync point would report, if there is one. */
LZ_API lz_status lz_check_writes(lz_context *ctx);

typedef struct lz_scope {
    lz_context *context;
    uint64_t serial;
} lz_scope;

/* Ending a scope releases every handle made inside it and not kept, and ends scopes inside it. */
LZ_API lz_scope lz_scope_begin(lz_context *ctx);
LZ_API void lz_scope_end(lz_scope scope);

/* Ends the scope and hands `result` to the enclosing one, for functions that return a tensor. */
LZ_API lz_tensor lz_scope_return(lz_scope scope, lz_tensor result);

/* A kept handle outlives its scope until a matching release, and every sync computes it. */
LZ_API lz_tensor lz_keep(lz_tensor t);
LZ_API void lz_release(lz_tensor t);

/* ---- Long work, threads and forks. docs/host.md has the rules. ---- */

/* Stops the sync or run under way between two steps, or else the next one, with LZ_ERROR_INTERRUPTED and nothing lost.
 * Any thread or signal handler may call it. lz_clear_interrupt withdraws it, and says whether it was still waiting. */
LZ_API void lz_interrupt(lz_context *ctx);
LZ_API bool lz_clear_interrupt(lz_context *ctx);

typedef enum lz_work_event {
    LZ_WORK_BEGINS,    /* planning, compiling or a run that may take a millisecond or more */
    LZ_WORK_CONTINUES, /* between its steps: return false to stop it */
    LZ_WORK_ENDS,
    LZ_WORK_STOPPED, /* it was stopped, and the context can be used: return true to start the work again */
} lz_work_event;

/* Runs on the thread that syncs. It may use the context only for LZ_WORK_STOPPED. */
typedef bool (*lz_watcher)(lz_work_event event, void *user);
LZ_API void lz_set_watcher(lz_context *ctx, lz_watcher watcher, void *user);

/* For threads that take turns with one context: says whose calls follow, so that each hears of its own failures. */
LZ_API void lz_set_caller(lz_context *ctx, uint32_t caller);

/* In the child of a fork: takes the context from a thread that was in a traced function, between two calls. */
LZ_API void lz_reclaim(lz_context *ctx);

/* ---- Properties. These never sync; on an error tensor they give -1, false or NULL. ---- */

#define LZ_RAGGED (-2) /* the size or stride of a dimension that differs between components */

LZ_API int lz_dim(lz_tensor t);
LZ_API int64_t lz_size(lz_tensor t, int64_t dim);
LZ_API int64_t lz_stride(lz_tensor t, int64_t dim);
LZ_API int64_t lz_storage_offset(lz_tensor t);
LZ_API int64_t lz_numel(lz_tensor t);
LZ_API lz_dtype lz_dtype_of(lz_tensor t);
LZ_API bool lz_is_contiguous(lz_tensor t);
LZ_API bool lz_is_nested(lz_tensor t);
LZ_API bool lz_shares_storage(lz_tensor a, lz_tensor b);
LZ_API const char *lz_device_of(lz_tensor t);

/* ---- Data in and out ---- */

/* Numbers: 0-d tensors that promote like Python's. Changing one never plans or compiles again. */
LZ_API lz_tensor lz_bool(lz_context *ctx, bool value);
LZ_API lz_tensor lz_int(lz_context *ctx, int64_t value);
LZ_API lz_tensor lz_uint(lz_context *ctx, uint64_t value);
LZ_API lz_tensor lz_float(lz_context *ctx, double value);
LZ_API lz_tensor lz_complex_number(lz_context *ctx, double real, double imag);

/* Copies row-major data in. */
LZ_API lz_tensor lz_from_data(lz_context *ctx, const void *data, lz_ints shape, lz_dtype dtype);

/* Uses the caller's memory in place; no strides means row-major. Work on it runs at sync points, so change the memory
 * only while none is pending, or lend it as shared. `on_release`, if given, is called once nothing refers to it. */
LZ_API lz_tensor lz_lend(lz_context *ctx, void *data, lz_ints shape, lz_ints strides, lz_dtype dtype,
                         void (*on_release)(void *user), void *user);

typedef enum lz_loan_flags {
    LZ_LOAN_SHARED = 1,        /* as in PyTorch: the caller may read and change the memory between any two calls */
    LZ_LOAN_READ_ONLY = 2,     /* a write to the tensor is an error */
    LZ_LOAN_COPY_ON_WRITE = 4, /* the first write to the tensor moves it to a copy of its own */
} lz_loan_flags;

/* lz_lend, with a set of lz_loan_flags. */
LZ_API lz_tensor lz_lend_with(lz_context *ctx, void *data, lz_ints shape, lz_ints strides, lz_dtype dtype, int flags,
                              void (*on_release)(void *user), void *user);

/* Computes `t`, which is on the CPU, and returns a view of it. While that handle lives, `*data` is the address of its
 * first element, and its memory is shared as with LZ_LOAN_SHARED. Either pointer may be NULL. */
LZ_API lz_tensor lz_share(lz_tensor t, void **data, bool *is_read_only);

/* Finishes all work that reads or writes the lent memory, and moves `t` to a copy of its own. */
LZ_API lz_status lz_end_loan(lz_tensor t);

/* Sync points. Each computes what it is asked for, every kept tensor and every pending write, but fails only for what
 * it is asked for. lz_sync asks for them all. */
LZ_API lz_status lz_sync(lz_context *ctx);
LZ_API lz_status lz_eval(lz_tensor t);
LZ_API lz_status lz_item(lz_tensor t, double *value);
LZ_API lz_status lz_item_int(lz_tensor t, int64_t *value);

/* Copies the elements out in row-major order; `bytes` must be their exact size. */
LZ_API lz_status lz_read(lz_tensor t, void *data, size_t bytes);

/* DLPack 1.x, on the CPU. lz_from_dlpack always takes `managed` over: it borrows the memory as lz_lend does,
 * or copies it if it is read-only. lz_to_dlpack is a sync point that gives a row-major copy, or NULL. */
struct DLManagedTensorVersioned;

LZ_API lz_tensor lz_from_dlpack(lz_context *ctx, struct DLManagedTensorVersioned *managed);
LZ_API struct DLManagedTensorVersioned *lz_to_dlpack(lz_tensor t);

/* lz_from_dlpack, with lz_loan_flags. LZ_LOAN_READ_ONLY and LZ_LOAN_COPY_ON_WRITE apply only if the producer says that
 * its memory is read-only, which is then not copied. */
LZ_API lz_tensor lz_from_dlpack_with(lz_context *ctx, struct DLManagedTensorVersioned *managed, int flags);

/* Exports the memory of `t` itself, as lz_share does, or returns NULL. Calling the deleter is a use of the context. */
LZ_API struct DLManagedTensorVersioned *lz_share_dlpack(lz_tensor t);

/* ---- Files ---- */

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

/* ---- Quantization. These are made of ordinary ops, so they fuse. docs/quantization.md has the rules. ---- */

/* round(t * (1 / scale)) + zero_point, with ties to even, saturated to `dtype`: int8, which LZ_INFER means, uint8,
 * int16, uint16 or int32. A zero point may be LZ_NONE. Channels are the indices of `dim`. */
LZ_API lz_tensor lz_quantize_per_tensor(lz_tensor t, lz_tensor scale, lz_tensor zero_point, lz_dtype dtype);
LZ_API lz_tensor lz_quantize_per_channel(lz_tensor t, lz_tensor scales, lz_tensor zero_points, int64_t dim,
                                         lz_dtype dtype);

/* (t - zero_point) * scale, as float32. */
LZ_API lz_tensor lz_dequantize_per_tensor(lz_tensor t, lz_tensor scale, lz_tensor zero_point);
LZ_API lz_tensor lz_dequantize_per_channel(lz_tensor t, lz_tensor scales, lz_tensor zero_points, int64_t dim);

/* The rows of `t` as uint8 rows of one of GGUF's types: "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1" or a plain one. */
LZ_API lz_tensor lz_quantize_blocks(lz_tensor t, const char *type);

/* Values that are `integers * scales + offsets`. The integers are int8 [..., groups, length], and the others float32
 * [..., groups, 1]. A type without offsets has LZ_NONE. */
typedef struct lz_quantized {
    lz_tensor integers, scales, offsets;
} lz_quantized;

/* These take uint8 rows of one of GGUF's types, such as "Q4_K". */
LZ_API lz_quantized lz_unpack_blocks(lz_tensor bytes, const char *type);
LZ_API lz_tensor lz_dequantize_blocks(lz_tensor bytes, const char *type);

/* ---- Devices ---- */

/* Names are "cpu", "gpu" and "opencl:N". New tensors go to the context's device. */
LZ_API lz_status lz_set_device(lz_context *ctx, const char *name);
LZ_API const char *lz_device(lz_context *ctx);
LZ_API lz_tensor lz_to_device(lz_tensor t, const char *name);

/* The devices there are: "cpu" at index 0, then OpenCL's, and NULL past the last. "gpu" means the first GPU. */
LZ_API const char *lz_device_name(int index);
LZ_API const char *lz_device_description(int index);

/* ---- Factories ---- */

LZ_API lz_tensor lz_empty(lz_context *ctx, lz_ints shape, lz_dtype dtype);
LZ_API lz_tensor lz_zeros(lz_context *ctx, lz_ints shape, lz_dtype dtype);
LZ_API lz_tensor lz_ones(lz_context *ctx, lz_ints shape, lz_dtype dtype);
LZ_API lz_tensor lz_full(lz_ints shape, lz_tensor value, lz_dtype dtype);
LZ_API lz_tensor lz_empty_like(lz_tensor t, lz_dtype dtype, lz_memory_format format);
LZ_API lz_tensor lz_zeros_like(lz_tensor t, lz_dtype dtype, lz_memory_format format);
LZ_API lz_tensor lz_ones_like(lz_tensor t, lz_dtype dtype, lz_memory_format format);
LZ_API lz_tensor lz_full_like(lz_tensor t, lz_tensor value, lz_dtype dtype, lz_memory_format format);
LZ_API lz_tensor lz_new_empty(lz_tensor t, lz_ints shape, lz_dtype dtype);
LZ_API lz_tensor lz_new_zeros(lz_tensor t, lz_ints shape, lz_dtype dtype);
LZ_API lz_tensor lz_new_ones(lz_tensor t, lz_ints shape, lz_dtype dtype);
LZ_API lz_tensor lz_new_full(lz_tensor t, lz_ints shape, lz_tensor value, lz_dtype dtype);
LZ_API lz_tensor lz_arange(lz_tensor start, lz_tensor end, lz_tensor step, lz_dtype dtype);
LZ_API lz_tensor lz_eye(lz_context *ctx, int64_t rows, int64_t columns, lz_dtype dtype);
LZ_API lz_tensor lz_linspace(lz_tensor start, lz_tensor end, int64_t steps, lz_dtype dtype);
LZ_API lz_tensor lz_logspace(lz_tensor start, lz_tensor end, int64_t steps, double base, lz_dtype dtype);
LZ_API void lz_manual_seed(lz_context *ctx, uint64_t seed); /* without it, each context and process has its own */
LZ_API lz_tensor lz_rand(lz_context *ctx, lz_ints shape, lz_dtype dtype);
LZ_API lz_tensor lz_randn(lz_context *ctx, lz_ints shape, lz_dtype dtype);
LZ_API lz_tensor lz_rand_like(lz_tensor t, lz_dtype dtype, lz_memory_format format);
LZ_API lz_tensor lz_randn_like(lz_tensor t, lz_dtype dtype, lz_memory_format format);

/* ---- Views. Each shares its argument's storage. ---- */

LZ_API lz_tensor lz_alias(lz_tensor t);
LZ_API lz_tensor lz_detach(lz_tensor t);
LZ_API lz_tensor lz_as_strided(lz_tensor t, lz_ints shape, lz_ints strides, int64_t offset);
LZ_API lz_tensor lz_narrow(lz_tensor t, int64_t dim, int64_t start, int64_t length);
LZ_API lz_tensor lz_select(lz_tensor t, int64_t dim, int64_t index);
LZ_API lz_tensor lz_slice(lz_tensor t, int64_t dim, int64_t start, int64_t end, int64_t step);
LZ_API lz_tensor lz_permute(lz_tensor t, lz_ints dims);
LZ_API lz_tensor lz_transpose(lz_tensor t, int64_t dim0, int64_t dim1);
LZ_API lz_tensor lz_movedim(lz_tensor t, lz_ints source, lz_ints destination);
LZ_API lz_tensor lz_expand(lz_tensor t, lz_ints shape);
LZ_API lz_tensor lz_squeeze(lz_tensor t, lz_ints dims);
LZ_API lz_tensor lz_unsqueeze(lz_tensor t, int64_t dim);
LZ_API lz_tensor lz_view(lz_tensor t, lz_ints shape);
LZ_API lz_tensor lz_view_dtype(lz_tensor t, lz_dtype dtype); /* the same bytes, as PyTorch's view(dtype) */
LZ_API lz_tensor lz_unflatten(lz_tensor t, int64_t dim, lz_ints sizes);
LZ_API lz_tensor lz_diagonal(lz_tensor t, int64_t offset, int64_t dim1, int64_t dim2);
LZ_API lz_tensor lz_unfold(lz_tensor t, int64_t dim, int64_t size, int64_t step);
LZ_API lz_tensor lz_real(lz_tensor t);
LZ_API lz_tensor lz_imag(lz_tensor t);
LZ_API lz_tensor lz_conj(lz_tensor t);

/* The same with integer tensors as positions, which may change between a compiled program's runs. If one depends on
 * the program's tensors, and not only on its numbers, lz_select_at gives a copy that acts as a view, and the others
 * fail. */
LZ_API lz_tensor lz_narrow_at(lz_tensor t, int64_t dim, lz_tensor start, lz_tensor length);
LZ_API lz_tensor lz_select_at(lz_tensor t, int64_t dim, lz_tensor index);
LZ_API lz_tensor lz_slice_at(lz_tensor t, int64_t dim, lz_tensor start, lz_tensor end, int64_t step);

/* These fill at most `capacity` parts and return how many there are, or -1 on an error. */
LZ_API int64_t lz_split(lz_tensor t, int64_t size, int64_t dim, lz_tensor *parts, int64_t capacity);
LZ_API int64_t lz_split_with_sizes(lz_tensor t, lz_ints sizes, int64_t dim, lz_tensor *parts, int64_t capacity);
LZ_API int64_t lz_chunk(lz_tensor t, int64_t chunks, int64_t dim, lz_tensor *parts, int64_t capacity);
LZ_API int64_t lz_unbind(lz_tensor t, int64_t dim, lz_tensor *parts, int64_t capacity);

LZ_API lz_tensor lz_as_strided_(lz_tensor t, lz_ints shape, lz_ints strides, int64_t offset);
LZ_API lz_tensor lz_squeeze_(lz_tensor t, lz_ints dims);
LZ_API lz_tensor lz_unsqueeze_(lz_tensor t, int64_t dim);
LZ_API lz_tensor lz_transpose_(lz_tensor t, int64_t dim0, int64_t dim1);

/* Views where they can be, and copies otherwise. */
LZ_API lz_tensor lz_reshape(lz_tensor t, lz_ints shape);
LZ_API lz_tensor lz_flatten(lz_tensor t, int64_t start_dim, int64_t end_dim);
LZ_API lz_tensor lz_contiguous(lz_tensor t);
LZ_API lz_tensor lz_to(lz_tensor t, lz_dtype dtype);

/* ---- Copies and writes ---- */

LZ_API lz_tensor lz_clone(lz_tensor t, lz_memory_format format);
LZ_API lz_tensor lz_copy_(lz_tensor t, lz_tensor source);
LZ_API lz_tensor lz_fill_(lz_tensor t, lz_tensor value);
LZ_API lz_tensor lz_zero_(lz_tensor t);
LZ_API lz_tensor lz_masked_fill(lz_tensor t, lz_tensor mask, lz_tensor value);
LZ_API lz_tensor lz_masked_fill_(lz_tensor t, lz_tensor mask, lz_tensor value);
LZ_API lz_tensor lz_index_copy_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source);
LZ_API lz_tensor lz_index_add_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source);
LZ_API lz_tensor lz_scatter_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source);
LZ_API lz_tensor lz_scatter_add_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source);

/* t[indices] = values, or += with `accumulate`, where equal indices all count. The indices are as for lz_index.
 * `values` is a number, or has the dtype of `t` and broadcasts. One value under one mask is no sync point. */
LZ_API lz_tensor lz_index_put_(lz_tensor t, const lz_tensor *indices, int count, lz_tensor values, bool accumulate);

/* The in-place form of any op: lz_assign_(x, lz_exp(x)). The shapes must be equal, and the dtype may
 * narrow only within its kind. */
LZ_API lz_tensor lz_assign_(lz_tensor t, lz_tensor result);

/* The out form of any op: lz_out_(out, lz_mm(a, b)). An empty `out` is resized, and another dtype is
 * refused. The result is computed straight into `out`. */
LZ_API lz_tensor lz_out_(lz_tensor out, lz_tensor result);

/* ---- Pointwise ops ---- */

LZ_API lz_tensor lz_neg(lz_tensor t);
LZ_API lz_tensor lz_abs(lz_tensor t);
LZ_API lz_tensor lz_sign(lz_tensor t);
LZ_API lz_tensor lz_square(lz_tensor t);
LZ_API lz_tensor lz_reciprocal(lz_tensor t);
LZ_API lz_tensor lz_sqrt(lz_tensor t);
LZ_API lz_tensor lz_rsqrt(lz_tensor t);
LZ_API lz_tensor lz_exp(lz_tensor t);
LZ_API lz_tensor lz_exp2(lz_tensor t);
LZ_API lz_tensor lz_expm1(lz_tensor t);
LZ_API lz_tensor lz_log(lz_tensor t);
LZ_API lz_tensor lz_log2(lz_tensor t);
LZ_API lz_tensor lz_log10(lz_tensor t);
LZ_API lz_tensor lz_log1p(lz_tensor t);
LZ_API lz_tensor lz_sin(lz_tensor t);
LZ_API lz_tensor lz_cos(lz_tensor t);
LZ_API lz_tensor lz_tan(lz_tensor t);
LZ_API lz_tensor lz_asin(lz_tensor t);
LZ_API lz_tensor lz_acos(lz_tensor t);
LZ_API lz_tensor lz_atan(lz_tensor t);
LZ_API lz_tensor lz_sinh(lz_tensor t);
LZ_API lz_tensor lz_cosh(lz_tensor t);
LZ_API lz_tensor lz_tanh(lz_tensor t);
LZ_API lz_tensor lz_erf(lz_tensor t);
LZ_API lz_tensor lz_sigmoid(lz_tensor t);
LZ_API lz_tensor lz_relu(lz_tensor t);
LZ_API lz_tensor lz_gelu(lz_tensor t);
LZ_API lz_tensor lz_gelu_tanh(lz_tensor t); /* gelu with approximate="tanh" */
LZ_API lz_tensor lz_silu(lz_tensor t);
LZ_API lz_tensor lz_softplus(lz_tensor t);
LZ_API lz_tensor lz_floor(lz_tensor t);
LZ_API lz_tensor lz_ceil(lz_tensor t);
LZ_API lz_tensor lz_round(lz_tensor t);
LZ_API lz_tensor lz_trunc(lz_tensor t);
LZ_API lz_tensor lz_isnan(lz_tensor t);
LZ_API lz_tensor lz_isinf(lz_tensor t);
LZ_API lz_tensor lz_isfinite(lz_tensor t);
LZ_API lz_tensor lz_logical_not(lz_tensor t);
LZ_API lz_tensor lz_bitwise_not(lz_tensor t);

LZ_API lz_tensor lz_add(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_sub(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_mul(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_div(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_floor_divide(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_trunc_divide(lz_tensor a, lz_tensor b); /* div with rounding_mode="trunc" */
LZ_API lz_tensor lz_remainder(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_fmod(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_pow(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_atan2(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_maximum(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_minimum(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_complex(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_eq(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_ne(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_lt(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_le(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_gt(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_ge(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_logical_and(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_logical_or(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_logical_xor(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_bitwise_and(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_bitwise_or(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_bitwise_xor(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_bitwise_left_shift(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_bitwise_right_shift(lz_tensor a, lz_tensor b);

LZ_API lz_tensor lz_add_(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_sub_(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_mul_(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_div_(lz_tensor t, lz_tensor other);

/* Short for lz_add(t, lz_float(ctx, value)), and the same for lz_mul. */
LZ_API lz_tensor lz_add_scalar(lz_tensor t, double value);
LZ_API lz_tensor lz_mul_scalar(lz_tensor t, double value);

LZ_API lz_tensor lz_where(lz_tensor condition, lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_clamp(lz_tensor t, lz_tensor min, lz_tensor max);
LZ_API lz_tensor lz_leaky_relu(lz_tensor t, double negative_slope);

/* ---- Reductions. LZ_NO_INTS, or LZ_UNSET for a single `dim`, means every dimension. ---- */

typedef struct lz_pair {
    lz_tensor values, indices;
} lz_pair;

LZ_API lz_tensor lz_sum(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_mean(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_prod(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_amax(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_amin(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_any(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_all(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_logsumexp(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_var(lz_tensor t, lz_ints dims, double correction, bool keepdim);
LZ_API lz_tensor lz_std(lz_tensor t, lz_ints dims, double correction, bool keepdim);
LZ_API lz_tensor lz_sum_all(lz_tensor t);
LZ_API lz_tensor lz_mean_all(lz_tensor t);
LZ_API lz_tensor lz_max_all(lz_tensor t); /* unlike lz_amax, it shares the derivative of a NaN among the NaNs */
LZ_API lz_tensor lz_min_all(lz_tensor t);
LZ_API lz_tensor lz_argmax(lz_tensor t, int64_t dim, bool keepdim);
LZ_API lz_tensor lz_argmin(lz_tensor t, int64_t dim, bool keepdim);
LZ_API lz_tensor lz_cumsum(lz_tensor t, int64_t dim);
LZ_API lz_tensor lz_softmax(lz_tensor t, int64_t dim);
LZ_API lz_tensor lz_log_softmax(lz_tensor t, int64_t dim);
LZ_API lz_pair lz_sort(lz_tensor t, int64_t dim, bool descending); /* always stable */
LZ_API lz_pair lz_topk(lz_tensor t, int64_t k, int64_t dim, bool largest);

/* ---- Joining and indexing. An index out of range is an error at the sync that meets it. ---- */

LZ_API lz_tensor lz_cat(const lz_tensor *parts, int64_t count, int64_t dim);
LZ_API lz_tensor lz_stack(const lz_tensor *parts, int64_t count, int64_t dim);
LZ_API lz_tensor lz_repeat(lz_tensor t, lz_ints repeats);
LZ_API lz_tensor lz_flip(lz_tensor t, lz_ints dims);
LZ_API lz_tensor lz_tril(lz_tensor t, int64_t diagonal);
LZ_API lz_tensor lz_triu(lz_tensor t, int64_t diagonal);
LZ_API lz_tensor lz_gather(lz_tensor t, int64_t dim, lz_tensor index);
LZ_API lz_tensor lz_index_select(lz_tensor t, int64_t dim, lz_tensor index);
LZ_API lz_tensor lz_embedding(lz_tensor index, lz_tensor weight);

/* A copy of t[indices]. Each index is an integer tensor, which may count from the end; a bool mask, which takes as many
 * dimensions as it has and is a sync point; or LZ_NONE for a whole dimension. A 0-d integer acts as a number does. */
LZ_API lz_tensor lz_index(lz_tensor t, const lz_tensor *indices, int count);

/* A row of int64 indices for each element that is not zero, in row-major order. It is a sync point. */
LZ_API lz_tensor lz_nonzero(lz_tensor t);

typedef enum lz_pad_mode { LZ_PAD_CONSTANT, LZ_PAD_REFLECT, LZ_PAD_REPLICATE, LZ_PAD_CIRCULAR } lz_pad_mode;

LZ_API lz_tensor lz_pad(lz_tensor t, lz_ints pad, lz_pad_mode mode, lz_tensor value);

/* ---- Products ---- */

LZ_API lz_tensor lz_dot(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_mv(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_mm(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_bmm(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_matmul(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_outer(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_linear(lz_tensor input, lz_tensor weight, lz_tensor bias);
LZ_API lz_tensor lz_tensordot(lz_tensor a, lz_tensor b, lz_ints a_dims, lz_ints b_dims);
LZ_API lz_tensor lz_einsum(const char *equation, const lz_tensor *operands, int64_t count);

/* "highest", the default, keeps float32 factors whole. "high" lets the matrix products that are called from now on
 * round them to TF32, and "medium" to bfloat16, where that is faster. Sums stay float32, and convolutions are not
 * affected. */
LZ_API lz_status lz_set_float32_matmul_precision(lz_context *ctx, const char *precision);
LZ_API const char *lz_get_float32_matmul_precision(lz_context *ctx);

/* beta * t + alpha * (a @ b). A zero beta never reads `t`, and a zero alpha never reads the factors. */
LZ_API lz_tensor lz_addmm(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_addmv(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_addbmm(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_baddbmm(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_addmm_(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_addmv_(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_addbmm_(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_baddbmm_(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);

/* The same with numbers as beta and alpha: complex ones, 64-bit integers or a program's arguments. */
LZ_API lz_tensor lz_addmm_scaled(lz_tensor t, lz_tensor a, lz_tensor b, lz_tensor beta, lz_tensor alpha);
LZ_API lz_tensor lz_addmv_scaled(lz_tensor t, lz_tensor a, lz_tensor b, lz_tensor beta, lz_tensor alpha);
LZ_API lz_tensor lz_addbmm_scaled(lz_tensor t, lz_tensor a, lz_tensor b, lz_tensor beta, lz_tensor alpha);
LZ_API lz_tensor lz_baddbmm_scaled(lz_tensor t, lz_tensor a, lz_tensor b, lz_tensor beta, lz_tensor alpha);

/* addmm followed by GELU or ReLU, rounded once. */
LZ_API lz_tensor lz_addmm_activation(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha, bool use_gelu);

/* ---- Neural network layers ---- */

typedef enum lz_reduction { LZ_REDUCE_MEAN, LZ_REDUCE_SUM, LZ_REDUCE_NONE } lz_reduction;

/* A NaN `eps` or `scale` asks for PyTorch's default. */
LZ_API lz_tensor lz_layer_norm(lz_tensor t, lz_ints shape, lz_tensor weight, lz_tensor bias, double eps);
LZ_API lz_tensor lz_rms_norm(lz_tensor t, lz_ints shape, lz_tensor weight, double eps);
LZ_API lz_tensor lz_cross_entropy(lz_tensor logits, lz_tensor target, lz_tensor weight, int64_t ignore_index,
                                  lz_reduction reduction, double label_smoothing);
LZ_API lz_tensor lz_scaled_dot_product_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask,
                                                 bool is_causal, double scale);

/* The same, where each head of `key` and of `value` serves a run of the heads of `query`, in dimension -3. */
LZ_API lz_tensor lz_grouped_query_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask,
                                            bool is_causal, double scale);

/* Each list has one entry, one for each spatial dimension, or none for the default. */
LZ_API lz_tensor lz_conv1d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                           lz_ints dilation, int64_t groups);
LZ_API lz_tensor lz_conv2d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                           lz_ints dilation, int64_t groups);
LZ_API lz_tensor lz_max_pool2d(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, lz_ints dilation,
                               bool ceil_mode);
LZ_API lz_tensor lz_avg_pool2d(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, bool ceil_mode,
                               bool count_include_pad);
LZ_API lz_tensor lz_adaptive_avg_pool2d(lz_tensor t, lz_ints size);

/* ---- Nested tensors. Dimension 0 counts the components. ---- */

/* Copies the components in. */
LZ_API lz_tensor lz_nested_tensor(lz_context *ctx, const lz_tensor *components, int64_t count);

/* A view of `values`: component i is rows offsets[i] to offsets[i + 1]. */
LZ_API lz_tensor lz_nested_from_offsets(lz_tensor values, const int64_t *offsets, int64_t count);

/* A view of flat `values`, with `rank` sizes for each component in turn. */
LZ_API lz_tensor lz_nested_from_sizes(lz_tensor values, const int64_t *sizes, int64_t count, int rank);

/* Component i is a copy of the first lengths[i] rows of padded[i]. */
LZ_API lz_tensor lz_nested_from_padded(lz_tensor padded, const int64_t *lengths, int64_t count);

LZ_API lz_tensor lz_to_padded_tensor(lz_tensor t, lz_tensor padding);

/* The components end to end: as rows when only dimension 1 is ragged, and flat otherwise. */
LZ_API lz_tensor lz_nested_values(lz_tensor t);

/* One component's size along the nested tensor's dimension `dim`, or -1 on an error. */
LZ_API int64_t lz_component_size(lz_tensor t, int64_t component, int64_t dim);

/* ---- Functions: compiled programs and transforms ---- */

#define LZ_MAX_RESULTS 1024

/* Stores up to LZ_MAX_RESULTS results and returns how many, or -1 if it failed. */
typedef int (*lz_callback)(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user);

typedef struct lz_function {
    lz_callback call;
    void *user;
} lz_function;

/* The functions below that take `results` fill at most `capacity` of them, and return how many there
 * are, or -1 on an error. More results than `capacity` is an error. */

typedef struct lz_program lz_program;

/* Traces `f` on the first run, and again only for arguments that the earlier traces do not fit.
 * Tensors that `f` closes over are read on each run. Returns NULL on failure. */
LZ_API lz_program *lz_compile(lz_context *ctx, lz_function f);
LZ_API void lz_program_destroy(lz_program *program);

/* Whether ops are now being traced into a program. They are not when a run simply calls its function. */
LZ_API bool lz_is_tracing(const lz_context *ctx);

/* A sync point. Numbers among `args` may change freely, and integers may serve as positions. Many
 * threads may run one program at once, each with its own context. */
LZ_API int lz_run(lz_context *ctx, lz_program *program, const lz_tensor *args, int count, lz_tensor *results,
                  int capacity);

/* Traces the program on arguments like `args`, and saves that trace with the tensors that it closes over as one
 * safetensors file, atomically. Nested sizes and numbers stay free. Errors go to the program's context. */
LZ_API lz_status lz_program_save(lz_program *program, const lz_tensor *args, int count, const char *path);

/* A saved program, or IR text, whose inputs are its arguments and whose outputs are its results. It is verified
 * now, and again for the sizes that it is run on. `name` is for messages. Returns NULL on failure. */
LZ_API lz_program *lz_program_load(lz_context *ctx, const char *path);
LZ_API lz_program *lz_program_load_bytes(lz_context *ctx, const void *data, size_t bytes, const char *name);

/* The IR text of a loaded program, valid like lz_dump's. */
LZ_API const char *lz_program_text(lz_program *program);

/* Fills at most `capacity` arguments that a loaded program accepts, with zeros as tensors. Returns how many it
 * takes, or -1 on an error. */
LZ_API int lz_program_examples(lz_program *program, lz_tensor *args, int capacity);

typedef enum lz_randomness { LZ_RANDOM_ERROR, LZ_RANDOM_SAME, LZ_RANDOM_DIFFERENT } lz_randomness;

typedef struct lz_vmap_options {
    lz_ints in_dims, out_dims; /* none: 0; one: for all; else one each. LZ_UNSET: not mapped */
    lz_randomness randomness;
} lz_vmap_options;

LZ_API int lz_vmap(lz_context *ctx, lz_function f, lz_vmap_options options, const lz_tensor *args, int count,
                   lz_tensor *results, int capacity);

/* `tangents` has one entry for each argument, and `result_tangents` gets one for each result. */
LZ_API int lz_jvp(lz_context *ctx, lz_function f, const lz_tensor *args, const lz_tensor *tangents, int count,
                  lz_tensor *results, lz_tensor *result_tangents, int capacity);

/* lz_vjp runs `f` and makes its pullback, which turns one cotangent for each result (LZ_NONE for
 * zero) into one gradient for each argument, any number of times. Destroy it before its context. */
typedef struct lz_pullback lz_pullback;

LZ_API int lz_vjp(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *results, int capacity,
                  lz_pullback **pullback);
LZ_API lz_status lz_pull(lz_pullback *pullback, const lz_tensor *cotangents, lz_tensor *gradients);
LZ_API void lz_pullback_destroy(lz_pullback *pullback);

/* Gradients of the first result, a scalar, for each argument. Close over those that need none. */
LZ_API lz_status lz_grad(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *gradients);
LZ_API int lz_value_and_grad(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *gradients,
                             lz_tensor *results, int capacity);

/* The Jacobian of result i for argument j goes to results[i * count + j]. */
LZ_API int lz_jacfwd(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *results,
                     int capacity);
LZ_API int lz_jacrev(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *results,
                     int capacity);

/* The same, but the last `*aux_count` results of `f` are not differentiated, and follow the Jacobians as they are.
 * That count is read when `f` has returned, so `f` may set it. */
LZ_API int lz_jacfwd_with_aux(lz_context *ctx, lz_function f, const lz_tensor *args, int count, const int *aux_count,
                              lz_tensor *results, int capacity);
LZ_API int lz_jacrev_with_aux(lz_context *ctx, lz_function f, const lz_tensor *args, int count, const int *aux_count,
                              lz_tensor *results, int capacity);

/* ---- Foreign ops: your own C functions. docs/interop.md has the signatures and the rules. ---- */

#define LZ_MAX_FOREIGN_OPS 4096

typedef struct lz_foreign {
    const char *name;      /* what IR text and saved programs call it */
    const char *signature; /* such as "float64(float64)" or "void(float32[n], out float32[n], int64 n)" */
    void (*function)(void);
    bool is_thread_safe;                  /* if not, it runs on the thread that syncs, and never on two at once */
    lz_function partials, jvp, vjp, vmap; /* each may be left out */
} lz_foreign;

/* A registration serves every context until the process ends. Returns NULL on failure. */
typedef struct lz_foreign_op lz_foreign_op;

LZ_API const lz_foreign_op *lz_foreign_register(lz_context *ctx, const lz_foreign *description);
LZ_API const lz_foreign_op *lz_foreign_find(const char *name); /* the latest of that name, or NULL */
LZ_API lz_tensor lz_foreign_call(lz_context *ctx, const lz_foreign_op *op, const lz_tensor *args, int count);

/* ---- Several processes, started by mpiexec ---- */

/* Loads and starts MPI, unless the host has; and ends it, if this started it. Once for each process. */
LZ_API lz_status lz_ranks_join(lz_context *ctx);
LZ_API lz_status lz_ranks_leave(lz_context *ctx);

/* These return -1 on an error. */
LZ_API int lz_rank(lz_context *ctx);
LZ_API int lz_rank_count(lz_context *ctx);

typedef enum lz_combine { LZ_COMBINE_SUM, LZ_COMBINE_MEAN, LZ_COMBINE_MAX, LZ_COMBINE_MIN } lz_combine;

/* Sync points that every rank calls in the same order, on tensors of the same shapes and dtypes; if not,
 * all fail. Two write in place, and lz_all_gather stacks the ranks' values along a new first dimension. */
LZ_API lz_status lz_all_reduce(lz_context *ctx, const lz_tensor *tensors, int count, lz_combine combine);
LZ_API lz_status lz_broadcast(lz_context *ctx, const lz_tensor *tensors, int count, int root);
LZ_API lz_status lz_all_gather(lz_context *ctx, const lz_tensor *tensors, int count, lz_tensor *results);

/* ---- Inspection ---- */

typedef enum lz_stage {
    LZ_STAGE_GRAPH,     /* IR text as traced */
    LZ_STAGE_OPTIMIZED, /* IR text after the graph passes */
    LZ_STAGE_PLAN,      /* steps, calls and memory */
    LZ_STAGE_KERNELS,   /* generated source */
    LZ_STAGE_EXPLAIN,   /* the reasons behind the plan */
    LZ_STAGE_DOT,       /* the plan's graph, for Graphviz */
} lz_stage;

/* One stage of the work that computing `tensors` would do; nothing runs. The text is valid until the
 * next call on `ctx` that returns text. Returns NULL on failure. */
LZ_API const char *lz_dump(lz_context *ctx, const lz_tensor *tensors, int count, lz_stage stage);

/* The same for what a program would do on `args`. */
LZ_API const char *lz_program_dump(lz_program *program, const lz_tensor *args, int count, lz_stage stage);

/* Labels the nodes of later ops in dumps, profiles and index errors; NULL stops that. Returns the previous label.
 * That copy stays good while a node has it, and otherwise until 1,024 new labels have followed it. */
LZ_API const char *lz_label(lz_context *ctx, const char *label);
#define LZ_HERE(ctx) lz_label((ctx), __FILE__ ":" LZ_QUOTE(__LINE__))
#define LZ_QUOTE(macro) LZ_QUOTE_TEXT(macro)
#define LZ_QUOTE_TEXT(text) #text

/* Labels the value that `t` now views, and returns `t`. */
LZ_API lz_tensor lz_name(lz_tensor t, const char *name);

/* The latest runs in words: what caused each, and how a graph that needed a new plan differed from the nearest. */
LZ_API const char *lz_sync_log(lz_context *ctx);

typedef enum lz_profile_format {
    LZ_PROFILE_TABLE, /* each step's time, GFLOP/s and GB/s */
    LZ_PROFILE_TRACE, /* Chrome's JSON, for Perfetto */
    LZ_PROFILE_DOT,   /* the picture of the costliest plan, with times */
} lz_profile_format;

/* Starting forgets the last profile. A report covers the runs so far, and is text like lz_dump's. */
LZ_API void lz_profile_start(lz_context *ctx);
LZ_API void lz_profile_stop(lz_context *ctx);
LZ_API const char *lz_profile_report(lz_context *ctx, lz_profile_format format);

/* The seed in use, for repeating a run with lz_manual_seed. */
LZ_API uint64_t lz_initial_seed(lz_context *ctx);

/* Counters, by name. They only grow, but for live_bytes. Returns -1 for an unknown name. */
LZ_API int64_t lz_counter(lz_context *ctx, const char *name);
LZ_API const char *lz_counter_name(int index); /* NULL past the last */

#ifdef __cplusplus
}
#endif

#endif
