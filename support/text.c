#include "support/text.h"

#include <fenv.h>
#include <limits.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/memory.h"

static bool make_room(text *t, size_t count) {
    t->failed = t->failed || count > INT_MAX / 4 || !RESERVE(t->data, t->capacity, t->length + (int)count + 1);
    return !t->failed;
}

void text_add(text *t, const char *format, ...) {
    for (size_t needed = 128; make_room(t, needed);) {
        va_list arguments;
        va_start(arguments, format);
        size_t room = (size_t)(t->capacity - t->length);
        needed = (size_t)vsnprintf(t->data + t->length, room, format, arguments);
        va_end(arguments);
        if (needed < room) {
            t->length += (int)needed;
            return;
        }
    }
}

void text_add_bytes(text *t, const char *bytes, size_t count) {
    if (!make_room(t, count)) return;
    if (count) memcpy(t->data + t->length, bytes, count);
    t->length += (int)count;
    t->data[t->length] = 0;
}

/* printf and strtod follow the thread's locale and all of its floating-point environment. */
typedef struct host_habits {
    locale_t locale;
    fenv_t environment;
} host_habits;

static host_habits set_habits_aside(void) {
    host_habits host = {uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0))};
    fegetenv(&host.environment);
    fesetenv(FE_DFL_ENV);
    return host;
}

static void restore_habits(const host_habits *host) {
    fesetenv(&host->environment);
    freelocale(uselocale(host->locale));
}

void text_add_real(text *t, double value, int digits) {
    host_habits host = set_habits_aside();
    text_add(t, "%.*g", digits, value);
    restore_habits(&host);
}

double text_to_real(const char *start, char **end) {
    host_habits host = set_habits_aside();
    double value = strtod(start, end);
    restore_habits(&host);
    return value;
}

void text_clear(text *t) {
    if (t->data) t->data[0] = 0;
    t->length = 0;
    t->failed = false;
}

void text_free(text *t) {
    memory_free(t->data);
    *t = (text){0};
}
