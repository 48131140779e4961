/* The called math functions on arrays: by SLEEF, or at the baseline by the C library. A partial vector is padded and
 * takes the same route as a whole one, so a result never depends on its position. */
#include <math.h>

#include "kernels/cpu/interpreter/lanes.h"

#include <sleef.h>

#if VECTOR_BYTES == 64
typedef __m512 floats;
typedef __m512d doubles;
#define ON_FLOATS(name, error) Sleef_finz_##name##f16_##error##avx512f
#define ON_DOUBLES(name, error) Sleef_finz_##name##d8_##error##avx512f
#elif VECTOR_BYTES == 32
typedef __m256 floats;
typedef __m256d doubles;
#define ON_FLOATS(name, error) Sleef_finz_##name##f8_##error##avx2
#define ON_DOUBLES(name, error) Sleef_finz_##name##d4_##error##avx2
#else
typedef float floats;
typedef double doubles;
#define ON_FLOATS(name, error) name##f
#define ON_DOUBLES(name, error) name
#endif

/* `expression` of the vectors x and y. */
#define ROUTINE(name, T, Vector, arity, expression) \
    static void name(void *result, const void *first, const void *second, int count) { \
        size_t bytes = (size_t)count * sizeof(T), at = 0; \
        const char *xs = first, *ys = (arity) == 2 ? second : first; \
        for (Vector x, y; at < bytes; at += sizeof x) { \
            bool is_whole = sizeof x == sizeof(T) || at + sizeof x <= bytes; \
            Vector padded[2] = {0}; \
            if (!is_whole) memcpy(&padded[0], xs + at, bytes - at), memcpy(&padded[1], ys + at, bytes - at); \
            memcpy(&x, is_whole ? xs + at : (char *)&padded[0], sizeof x); \
            memcpy(&y, is_whole ? ys + at : (char *)&padded[1], sizeof y); \
            x = (expression); \
            memcpy(is_whole ? (char *)result + at : (char *)padded, &x, sizeof x); \
            if (!is_whole) memcpy((char *)result + at, padded, bytes - at); \
        } \
    }

#define IN_BOTH_TYPES(name, error, arity, ...) \
    ROUTINE(name##_f32, float, floats, arity, ON_FLOATS(name, error)(__VA_ARGS__)) \
    ROUTINE(name##_f64, double, doubles, arity, ON_DOUBLES(name, error)(__VA_ARGS__))

#define UNARY_FUNCTIONS(X) \
    X(exp) \
    X(exp2) \
    X(expm1) \
    X(log) \
    X(log2) \
    X(log10) \
    X(sin) \
    X(cos) \
    X(tan) \
    X(asin) \
    X(acos) \
    X(atan) \
    X(tanh) \
    X(erf)
#define X(name) IN_BOTH_TYPES(name, u10, 1, x)
UNARY_FUNCTIONS(X)
#undef X
IN_BOTH_TYPES(pow, u10, 2, x, y)
IN_BOTH_TYPES(atan2, u10, 2, x, y)
IN_BOTH_TYPES(hypot, u05, 2, x, y)

#if VECTOR_BYTES == 16
IN_BOTH_TYPES(log1p, , 1, x)
IN_BOTH_TYPES(sinh, , 1, x)
IN_BOTH_TYPES(cosh, , 1, x)
IN_BOTH_TYPES(fmod, , 2, x, y)
ROUTINE(rsqrt_f32, float, floats, 1, 1 / sqrtf(x))
ROUTINE(rsqrt_f64, double, doubles, 1, 1 / sqrt(x))
#else
/* SLEEF leaves these undefined near overflow, so the C library redoes the lanes that are `beyond` its range. */
#define PATCHED(name, T, Vector, arity, usual, beyond, exact) \
    static Vector name##_vector(Vector x, __attribute__((unused)) Vector y) { \
        Vector result = (usual); \
        int any = 0; \
        for (size_t k = 0; k < sizeof x / sizeof(T); k++) any |= (beyond); \
        for (size_t k = 0; any && k < sizeof x / sizeof(T); k++) \
            if (beyond) result[k] = (exact); \
        return result; \
    } \
    ROUTINE(name, T, Vector, arity, name##_vector(x, y))

#define BOUNDED(name, f32_bound, f64_bound) \
    PATCHED(name##_f32, float, floats, 1, ON_FLOATS(name, u10)(x), fabsf(x[k]) > (f32_bound), name##f(x[k])) \
    PATCHED(name##_f64, double, doubles, 1, ON_DOUBLES(name, u10)(x), fabs(x[k]) > (f64_bound), name(x[k]))
BOUNDED(log1p, 1e38f, 1e307)
BOUNDED(sinh, 88.5f, 709)
BOUNDED(cosh, 88.5f, 709)
PATCHED(fmod_f32, float, floats, 2, ON_FLOATS(fmod, )(x, y), fabsf(x[k]) > 1e30f * fabsf(y[k]), fmodf(x[k], y[k]))
PATCHED(fmod_f64, double, doubles, 2, ON_DOUBLES(fmod, )(x, y), fabs(x[k]) > 1e290 * fabs(y[k]), fmod(x[k], y[k]))
ROUTINE(rsqrt_f32, float, floats, 1, 1 / ON_FLOATS(sqrt, u05)(x))
ROUTINE(rsqrt_f64, double, doubles, 1, 1 / ON_DOUBLES(sqrt, u05)(x))
#endif

#define X(NAME, name, arity) [MATH_##NAME] = {name##_f32, name##_f64},
const math_routines FOR_ISA(math_routines) = {MATH_FUNCTIONS(X)};
#undef X
