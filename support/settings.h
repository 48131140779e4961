/* Settings from the environment. */
#ifndef SUPPORT_SETTINGS_H
#define SUPPORT_SETTINGS_H

#include <stdlib.h>

/* The variable's value, or NULL if it is unset or empty or the process is privileged. */
static inline const char *setting(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

#endif
