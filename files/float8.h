/* The 8-bit floats of safetensors. bfloat16 holds all their values exactly. */
#ifndef FILES_FLOAT8_H
#define FILES_FLOAT8_H

#include <stddef.h>

typedef struct float8_format float8_format;

/* By its name in safetensors, or NULL. */
const float8_format *float8_named(const char *name);

/* Turns the first `count` bytes at `data` into as many bfloat16s, in place. */
void widen_float8(const float8_format *format, void *data, size_t count);

#endif
