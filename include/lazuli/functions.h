/* Functions: compiled programs and transforms. */
#ifndef LAZULI_FUNCTIONS_H
#define LAZULI_FUNCTIONS_H

#include "files.h"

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

/* A size of an argument that a saved program leaves free. Sizes with the same name are equal. */
typedef struct lz_dynamic_size {
    int argument;
    int64_t dim;
    const char *name;
} lz_dynamic_size;

/* One function of a file. Names may be left out. A list of them ends with NULL, and is read once it has been traced. */
typedef struct lz_export {
    lz_program *program;
    const lz_tensor *args;
    int count;
    const lz_dynamic_size *dynamic;
    int dynamic_count;
    const char *name;
    const char *const *argument_names, *const *result_names;
} lz_export;

/* lz_program_save for programs of `ctx` that may share tensors. Each holds for every value of its dynamic sizes that
 * its function takes, for which that may be traced several times. If it fixes one, saving fails. */
LZ_API lz_status lz_save_programs(lz_context *ctx, const char *path, const lz_export *functions, int count,
                                  const lz_metadata *metadata, size_t metadata_count);

/* A saved program, or IR text, whose inputs are its arguments and whose outputs are its results. It is verified
 * now, and again for the sizes that it is run on. Or an ONNX model: see docs/onnx.md. `name` is for messages. Returns
 * NULL on failure. */
LZ_API lz_program *lz_program_load(lz_context *ctx, const char *path);
LZ_API lz_program *lz_program_load_bytes(lz_context *ctx, const void *data, size_t bytes, const char *name);

/* A loaded program is the first function of its file. This gives a new program for another, or NULL. They share the
 * file's tensors, and may be destroyed in any order. */
LZ_API lz_program *lz_program_function(lz_program *program, const char *name);

typedef enum lz_named_part { LZ_FUNCTION_NAMES, LZ_ARGUMENT_NAMES, LZ_RESULT_NAMES } lz_named_part;

/* The names of the functions in a loaded program's file, or of its own arguments or results; NULL past the last. One
 * that was given none is called by its index. They last as long as the program. */
LZ_API const char *lz_program_name(const lz_program *program, lz_named_part part, int index);

/* Fills at most `capacity` of the sizes that a loaded program leaves free, and returns how many it has. With its
 * examples and its names, they make an lz_export. */
LZ_API int lz_program_dynamic_sizes(const lz_program *program, lz_dynamic_size *sizes, int capacity);

/* The IR text of a loaded program, valid like lz_dump's. */
LZ_API const char *lz_program_text(lz_program *program);

/* Fills at most `capacity` arguments that a loaded program accepts, with zeros as tensors. Returns how many it
 * takes, or -1 on an error. */
LZ_API int lz_program_examples(lz_program *program, lz_tensor *args, int capacity);

typedef struct lz_build_options {
    int threads; /* that the plans suit best, or 0 for four. Any number can run them, with the same results */
    /* Values of free sizes that get plans of their own, each like "batch=1,tokens=128". The list ends with NULL. */
    const char *const *sizes;
} lz_build_options;

/* Writes all the functions of a loaded program's file as C that needs no library: `path` with .c, .h and .weights
 * added. It makes the folder if need be, and replaces only files that it wrote. */
LZ_API lz_status lz_program_build(lz_program *program, const char *path, lz_build_options options);

typedef enum lz_randomness { LZ_RANDOM_ERROR, LZ_RANDOM_SAME, LZ_RANDOM_DIFFERENT } lz_randomness;

typedef struct lz_vmap_options {
    lz_ints in_dims, out_dims; /* none: 0; one: for all; else one each. LZ_UNSET: not mapped */
    lz_randomness randomness;
    int64_t chunk_size; /* if not 0, it maps so many examples at a time, which bounds its memory */
} lz_vmap_options;

LZ_API int lz_vmap(lz_context *ctx, lz_function f, lz_vmap_options options, const lz_tensor *args, int count,
                   lz_tensor *results, int capacity);

/* `tangents` has one entry for each argument, and `result_tangents` gets one for each result. */
LZ_API int lz_jvp(lz_context *ctx, lz_function f, const lz_tensor *args, const lz_tensor *tangents, int count,
                  lz_tensor *results, lz_tensor *result_tangents, int capacity);

/* lz_vjp runs `f` and makes its pullback, which turns one cotangent for each result (LZ_NONE for
 * zero) into one gradient for each argument, any number of times. Once its context is gone, it
 * can only be destroyed. */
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

#endif
