/* How errors travel inside the library. */
#ifndef SUPPORT_FAILURE_H
#define SUPPORT_FAILURE_H

#include <setjmp.h>

#include "lazuli/types.h"

#define PRINTF_LIKE(format_index) __attribute__((format(printf, (format_index), (format_index) + 1)))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { FAILURE_MESSAGE_BYTES = 512 };

/* Holds the first error of an operation. Code that owns nothing outside an arena may set `escape`;
 * a failure then jumps there, and that code checks no results. */
typedef struct failure {
    lz_status status;
    jmp_buf *escape;
    char message[FAILURE_MESSAGE_BYTES];
} failure;

/* Records the error unless one is held already, and returns false. */
__attribute__((cold)) PRINTF_LIKE(3) bool fail(failure *f, lz_status status, const char *format, ...);
__attribute__((cold)) bool fail_memory(failure *f);

/* Runs `body` with an escape set on `f`, and returns whether it finished without a failure. */
bool attempt(failure *f, void (*body)(void *state), void *state);

#endif
