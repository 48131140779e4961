/* The types of GGUF's tensors. */
#ifndef FILES_GGUF_TYPES_H
#define FILES_GGUF_TYPES_H

#include "lazuli.h"

/* A row is stored in blocks of so many elements and bytes. A type is plain if a block is one element. */
typedef struct gguf_type {
    const char *name;
    int elements, bytes;
    lz_dtype dtype;                           /* of a plain type */
    lz_quantized (*unpack)(lz_tensor blocks); /* of a quantized one; NULL if Lazuli cannot */
} gguf_type;

/* NULL if there is no such type. */
const gguf_type *gguf_type_numbered(uint64_t number);
const gguf_type *gguf_type_named(const char *name);

#endif
