/* A growing string. Start one as {0}. After a failed allocation it ignores appends and stays `failed`. */
#ifndef SUPPORT_TEXT_H
#define SUPPORT_TEXT_H

#include "support/failure.h"

typedef struct text {
    char *data; /* terminated, or NULL while empty */
    int length, capacity;
    bool failed;
} text;

/* Never format a float here: the result would depend on the host's locale. Use text_add_real. */
PRINTF_LIKE(2) void text_add(text *t, const char *format, ...);
void text_add_bytes(text *t, const char *bytes, size_t count);

/* `value` with at most `digits` significant digits; 17 always reads back exactly. */
void text_add_real(text *t, double value, int digits);

/* strtod, in the C locale. */
double text_to_real(const char *start, char **end);

void text_clear(text *t);
void text_free(text *t);

#endif
