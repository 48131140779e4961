#include "support/failure.h"

#include <stdarg.h>
#include <stdio.h>

bool fail(failure *f, lz_status status, const char *format, ...) {
    if (f->status == LZ_OK) {
        va_list arguments;
        va_start(arguments, format);
        (void)vsnprintf(f->message, sizeof f->message, format, arguments);
        va_end(arguments);
        f->status = status;
    }
    if (f->escape) longjmp(*f->escape, 1);
    return false;
}

bool fail_memory(failure *f) {
    return fail(f, LZ_ERROR_MEMORY, "out of memory");
}

bool attempt(failure *f, void (*body)(void *state), void *state) {
    jmp_buf here;
    jmp_buf *outer = f->escape;
    f->escape = &here;
    if (!setjmp(here)) body(state);
    f->escape = outer;
    return f->status == LZ_OK;
}
