/* A program's arguments and results, as files and as text. On a failure these say why and exit. */
#ifndef CLI_TENSORS_H
#define CLI_TENSORS_H

#include <lazuli.h>

typedef struct tensor_list {
    lz_tensor *items;
    int count;
} tensor_list;

/* Exits with the context's latest error unless `is_fine`. */
void require(lz_context *ctx, bool is_fine);
void *allocate(size_t count, size_t item_bytes);

/* Appends what one word of the command line stands for: a number, or the tensors of a file. */
void read_arguments(lz_context *ctx, const char *word, tensor_list *list);

/* To an .npy file, or else to safetensors. */
void write_results(lz_context *ctx, const char *path, const lz_tensor *results, int count);
void print_result(lz_context *ctx, lz_tensor t);

/* Such as `float32[3, *]`. */
void print_type(lz_tensor t);

#endif
