/* A program's arguments and results, as files and as text. On a failure these say why and exit. */
#ifndef CLI_TENSORS_H
#define CLI_TENSORS_H

#include <lazuli.h>

typedef struct tensor_list {
    lz_tensor *items;
    int *places; /* while they are read: the argument that each was named for, or UNNAMED */
    int count;
} tensor_list;

/* Exits with the context's latest error unless `is_fine`. */
void require(lz_context *ctx, bool is_fine);
void *allocate(size_t count, size_t item_bytes);

/* A word of the command line is a number, or the tensors of a file. It may start with an argument's name and `=`. */
tensor_list read_arguments(lz_context *ctx, const lz_program *program, char *const *words, int count);

/* To an .npy file, or else to safetensors under the program's names for them. */
void write_results(lz_context *ctx, const lz_program *program, const char *path, const lz_tensor *results, int count);
void print_result(lz_context *ctx, const char *name, lz_tensor t);

/* Whether a function, an argument or a result has more of a name than its index. */
bool is_named(const char *name);

/* Such as `float32[3, *]`. */
void print_type(lz_tensor t);
void print_name(const char *before, const char *name, const char *after); /* with its control characters escaped */

#endif
