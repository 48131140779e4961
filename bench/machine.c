/* Prints, as JSON, the machine's FMA peak and its bandwidth by working set, on all cores. Built for this CPU alone. */
#include <cblas.h>
#include <err.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif

enum { CHAINS = 12, FMA_TURNS = 1 << 20, STREAMS = 4, TRIES = 15 };

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));

static volatile float opaque = 0.5F; /* keeps the compiler from working out, or dropping, the results */

/* Enough independent chains to fill every FMA unit. Each returns the operations that it did. */
#define FMA_LOOP(name, vector) \
    static double name(size_t unused) { \
        (void)unused; \
        vector factor = (vector){0} + opaque, sums[CHAINS]; \
        for (int i = 0; i < CHAINS; i++) sums[i] = factor + (float)i; \
        for (int turn = 0; turn < FMA_TURNS; turn++) { \
            _Pragma("GCC unroll 16") for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor; \
        } \
        for (int i = 1; i < CHAINS; i++) sums[0] += sums[i]; \
        volatile vector kept = sums[0]; \
        (void)kept; \
        return 2.0 * FMA_TURNS * CHAINS * VECTOR_BYTES / sizeof factor[0]; \
    }
FMA_LOOP(multiply_add_floats, floats)
FMA_LOOP(multiply_add_doubles, doubles)

static _Thread_local floats *buffer;

static size_t passes_over(size_t count) {
    return (1 << 20) / count + 1;
}

/* Both return the bytes that they moved. */
static double read_buffer(size_t count) {
    floats sums[STREAMS] = {0};
    for (size_t pass = 0; pass < passes_over(count); pass++) {
        for (size_t i = 0; i < count / STREAMS; i++) {
#pragma GCC unroll 4
            for (size_t stream = 0; stream < STREAMS; stream++) sums[stream] += buffer[stream * (count / STREAMS) + i];
        }
    }
    volatile floats kept = sums[0] + sums[1] + sums[2] + sums[3];
    (void)kept;
    return (double)(passes_over(count) * count * VECTOR_BYTES);
}

static double update_buffer(size_t count) {
    for (size_t pass = 0; pass < passes_over(count); pass++) {
        float step = opaque;
        for (floats *at = buffer, *end = at + count; at < end; at++) *at += step;
    }
    return 2.0 * (double)(passes_over(count) * count * VECTOR_BYTES);
}

static double best_rate(double (*work)(size_t), size_t argument) {
    double best = 0;
    for (int i = 0; i < TRIES; i++) {
        double done = 0, start = omp_get_wtime();
#pragma omp parallel reduction(+ : done)
        done += work(argument);
        best = fmax(best, done / (omp_get_wtime() - start));
    }
    return best;
}

static double bandwidth(size_t working_set) {
    size_t count = working_set / VECTOR_BYTES / (size_t)omp_get_max_threads() + 1;
#pragma omp parallel
    {
        buffer = aligned_alloc(VECTOR_BYTES, count * VECTOR_BYTES);
        if (!buffer) errx(EXIT_FAILURE, "out of memory");
        memset(buffer, 0, count * VECTOR_BYTES);
    }
    double rate = fmax(best_rate(read_buffer, count), best_rate(update_buffer, count));
#pragma omp parallel
    free(buffer);
    return rate;
}

int main(void) {
    printf("{\"openblas\": \"%s\", ", openblas_get_corename());
    printf("\"flops\": {\"float32\": %g, \"float64\": %g}, \"bandwidth\": {", best_rate(multiply_add_floats, 0),
           best_rate(multiply_add_doubles, 0));
    const size_t smallest = 1 << 16, largest = 1 << 28;
    for (size_t size = smallest; size <= largest; size *= 4)
        printf("%s\"%zu\": %g", size == smallest ? "" : ", ", size, bandwidth(size));
    puts("}}");
    return EXIT_SUCCESS;
}
