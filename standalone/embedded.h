/* The library's own sources that a model's C is put together from. embed.py makes these tables at build time. */
#ifndef STANDALONE_EMBEDDED_H
#define STANDALONE_EMBEDDED_H

typedef struct embedded_declaration {
    const char *text, *heading;
    const char *names, *macros; /* that it defines, with spaces between them. If there are none it is always needed */
} embedded_declaration;

typedef struct embedded_part {
    const embedded_declaration *declarations;
    int count;
} embedded_part;

/* These two are one declaration each. */
extern const embedded_part embedded_opening, embedded_interface;

extern const embedded_part embedded_runtime;

/* The product kernels, which are compiled once for each instruction set. */
extern const embedded_part embedded_floats, embedded_bytes, embedded_quantized, embedded_packed_floats;

#endif
