/* The library computes with default rounding, subnormals and no traps, and leaves the host's state as it was. */
#ifndef SUPPORT_FLOAT_STATE_H
#define SUPPORT_FLOAT_STATE_H

#ifdef __x86_64__

/* fenv.h would also save the x87 unit, which costs more than a small kernel does. */
typedef unsigned float_state;

static inline float_state float_state_enter(void) {
    enum { DEFAULT_CONTROLS = 0x1f80, FLAGS = 0x3f };
    float_state host = __builtin_ia32_stmxcsr();
    if ((host & ~FLAGS) != DEFAULT_CONTROLS) __builtin_ia32_ldmxcsr(DEFAULT_CONTROLS);
    return host;
}

static inline void float_state_leave(const float_state *host) {
    if (__builtin_ia32_stmxcsr() != *host) __builtin_ia32_ldmxcsr(*host);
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

static inline void float_state_leave(const float_state *host) {
    fesetenv(host);
}

#endif

/* Holds to the end of the block, which no failure may escape from. A compiler may move arithmetic past that
 * end, so a result must leave the block through a call or through memory. */
#define USE_DEFAULT_FLOAT_STATE \
    __attribute__((cleanup(float_state_leave), unused)) const float_state host_float_state = float_state_enter()

#endif
