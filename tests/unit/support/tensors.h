/* A context for each test, and short ways to make and check small tensors. */
#ifndef TESTS_SUPPORT_TENSORS_H
#define TESTS_SUPPORT_TENSORS_H

#include <malloc.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "ops/core/context.h"

#include <cmocka.h>

static lz_context *context;

static inline int open_context(void **state) {
    (void)state;
    lz_manual_seed(context = lz_context_create(), 0);
    return !context;
}

static inline int close_context(void **state) {
    (void)state;
    lz_context_destroy(context);
    return 0;
}

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define WITH_CONTEXT(name) cmocka_unit_test_setup_teardown(name, open_context, close_context)

#define LIST_OF(type, ...) (type[]){__VA_ARGS__}, COUNT_OF(((type[]){__VA_ARGS__}))
#define FLOATS(...) vector_of(LIST_OF(float, __VA_ARGS__), LZ_FLOAT32)
#define INDICES(...) vector_of(LIST_OF(int64_t, __VA_ARGS__), LZ_INT64)

static inline lz_tensor vector_of(const void *values, int count, lz_dtype dtype) {
    return lz_from_data(context, values, LZ_INTS(count), dtype);
}

/* 0, 1, 2 and so on, in memory. */
static inline lz_tensor ramp_in(lz_context *ctx, lz_ints shape) {
    int64_t count = 1;
    for (int i = 0; i < shape.count; i++) count *= shape.values[i];
    float *values = malloc(sizeof *values * (size_t)(count + 1));
    for (int64_t i = 0; i < count; i++) values[i] = (float)i;
    lz_tensor t = lz_from_data(ctx, values, shape, LZ_FLOAT32);
    free(values);
    return t;
}

#define RAMP(...) ramp_in(context, LZ_INTS(__VA_ARGS__))

static inline int64_t counter(const char *name) {
    return lz_counter(context, name);
}

/* What the whole process has allocated. Sanitizers keep their own count. */
__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);

static inline int64_t heap_bytes(void) {
    if (__sanitizer_get_current_allocated_bytes) return (int64_t)__sanitizer_get_current_allocated_bytes();
    struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

static inline void check_ok(lz_status status, const char *file, int line) {
    if (status == LZ_OK) return;
    print_error("%s\n", lz_error(context));
    _fail(file, line);
}

static inline void check_floats(lz_tensor t, const float *expected, int count, const char *file, int line) {
    float found[64];
    check_ok(lz_read(t, found, sizeof *found * (size_t)count), file, line);
    for (int i = 0; i < count; i++)
        if (found[i] != expected[i]) {
            print_error("element %d is %g, not %g\n", i, found[i], expected[i]);
            _fail(file, line);
        }
}

static inline void check_error(lz_status found, lz_status status, const char *words, const char *file, int line) {
    if (found == status && strstr(lz_error(context), words)) return;
    print_error("status %d, not %d, with \"%s\"\n", found, status, lz_error(context));
    _fail(file, line);
}

static inline void check_between(int64_t found, int64_t least, int64_t most, const char *file, int line) {
    if (found >= least && found <= most) return;
    print_error("%lld is not from %lld to %lld\n", (long long)found, (long long)least, (long long)most);
    _fail(file, line);
}

#define assert_between(found, least, most) check_between(found, least, most, __FILE__, __LINE__)
#define assert_ok(status) check_ok(status, __FILE__, __LINE__)
#define assert_floats(t, ...) check_floats(t, LIST_OF(float, __VA_ARGS__), __FILE__, __LINE__)
#define assert_error(found, status, words) check_error(found, status, words, __FILE__, __LINE__)

#endif
