/* Settings from the environment. */
#ifndef SUPPORT_SETTINGS_H
#define SUPPORT_SETTINGS_H

#include <stdlib.h>

#include "support/failure.h"

/* The variable's value, or NULL if it is unset or empty or the process is privileged. */
static inline const char *setting(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

typedef enum jit_mode { JIT_AUTO, JIT_ALWAYS, JIT_NEVER } jit_mode;
typedef enum cpu_isa { ISA_BASELINE, ISA_AVX2, ISA_AVX512 } cpu_isa;
typedef enum opencl_feature {
    FEATURE_ONEDNN,
    FEATURE_SUBGROUPS,
    FEATURE_FLOAT64,
    FEATURE_CPU_TILES,
    FEATURE_COUNT
} opencl_feature;

/* A machine to plan for in place of this one. A field that is 0 keeps this one's value. */
typedef struct pretended_machine {
    int64_t threads, vector_bytes, l1_bytes, l2_bytes, bfloat16;
} pretended_machine;

/* The settings that are more than a name or a path. */
typedef struct settings {
    jit_mode jit;
    bool is_eager, verifies;
    pretended_machine target;
    cpu_isa max_isa;
    int64_t cache_bytes, compiler_timeout_seconds;
    bool opencl_goes_without[FEATURE_COUNT];
    failure problem; /* with the first value that means nothing; each such keeps its default */
} settings;

settings read_settings(void);

#endif
