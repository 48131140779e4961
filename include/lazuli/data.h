/* Data in and out. */
#ifndef LAZULI_DATA_H
#define LAZULI_DATA_H

#include "types.h"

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
 * or copies it if it is read-only. If the producer goes on using the memory, call lz_from_dlpack_with and pass
 * LZ_LOAN_SHARED instead. lz_to_dlpack is a sync point that gives a row-major copy, or NULL. */
struct DLManagedTensorVersioned;

LZ_API lz_tensor lz_from_dlpack(lz_context *ctx, struct DLManagedTensorVersioned *managed);
LZ_API struct DLManagedTensorVersioned *lz_to_dlpack(lz_tensor t);

/* lz_from_dlpack, with lz_loan_flags. LZ_LOAN_READ_ONLY and LZ_LOAN_COPY_ON_WRITE apply only if the producer says that
 * its memory is read-only, which is then not copied. */
LZ_API lz_tensor lz_from_dlpack_with(lz_context *ctx, struct DLManagedTensorVersioned *managed, int flags);

/* Exports the memory of `t` itself, as lz_share does, or returns NULL. The export may outlive the context. Until then,
 * calling the deleter is a use of the context. */
LZ_API struct DLManagedTensorVersioned *lz_share_dlpack(lz_tensor t);

#endif
