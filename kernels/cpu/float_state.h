/* Kernels run with default rounding, subnormals and no traps, and leave the host's state as it was. */
#ifndef KERNELS_CPU_FLOAT_STATE_H
#define KERNELS_CPU_FLOAT_STATE_H

#ifdef __x86_64__

/* fenv.h would also save the x87 unit, which costs more than a small kernel does. */
typedef unsigned float_state;

static inline float_state float_state_enter(void) {
    enum { DEFAULT_CONTROLS = 0x1f80, FLAGS = 0x3f };
    float_state host = __builtin_ia32_stmxcsr();
    if ((host & ~FLAGS) != DEFAULT_CONTROLS) __builtin_ia32_ldmxcsr(DEFAULT_CONTROLS);
    return host;
}

static inline void float_state_leave(float_state host) {
    if (__builtin_ia32_stmxcsr() != host) __builtin_ia32_ldmxcsr(host);
}

#else

#include <fenv.h>

typedef fenv_t float_state;

static inline float_state float_state_enter(void) {
    float_state host;
    fegetenv(&host);
    fesetenv(FE_DFL_ENV);
    return host;
}

static inline void float_state_leave(float_state host) {
    fesetenv(&host);
}

#endif
#endif
