#include "kernels/library/lapack_calls.h"

#include <math.h>
#include <pthread.h>

#include "kernels/library/blas.h"
#include "kernels/library/lapack.h"

/* Every routine is called with the same number of words, which each C ABI allows: it reads only its own. */
typedef const void *word;
typedef void fortran_routine(word, word, word, word, word, word, word, word, word, word, word, word, word, word, word,
                             word, word, word, word, word);

#define X(name, complex_name) extern fortran_routine s##name##_, d##name##_, c##complex_name##_, z##complex_name##_;
LAPACK_ROUTINES(X)
#undef X

static struct {
    const char *name;
    fortran_routine *address;
} routines[LAPACK_ROUTINE_COUNT][4] = {
#define ENTRY(symbol) \
    { #symbol, symbol }
#define X(name, complex_name) \
    {ENTRY(s##name##_), ENTRY(d##name##_), ENTRY(c##complex_name##_), ENTRY(z##complex_name##_)},
    LAPACK_ROUTINES(X)
#undef X
};

static void find_routines(void) {
    for (int i = 0; i < LAPACK_ROUTINE_COUNT; i++)
        for (int k = 0; k < 4; k++)
            routines[i][k].address = (fortran_routine *)blas_symbol(routines[i][k].name) ?: routines[i][k].address;
}

bool lapack_open(failure *f) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    return blas_open(f) && !pthread_once(&once, find_routines);
}

/* After its arguments, a routine takes the length of each string among them, which is 1. */
void lapack_call(lapack_routine routine, lz_dtype dtype, const void *const *arguments) {
    word a[MOST_LAPACK_ARGUMENTS];
    for (int i = 0; i < MOST_LAPACK_ARGUMENTS; i++) a[i] = arguments[i] ? arguments[i] : (word)1;
    routines[routine][dtype - LZ_FLOAT32].address(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10],
                                                  a[11], a[12], a[13], a[14], a[15], a[16], a[17], a[18], a[19]);
}

/* In squares whose rows are cache lines. */
static inline __attribute__((always_inline)) void transpose(size_t bytes, char *to, int64_t to_stride, const char *from,
                                                            int64_t from_stride, int64_t rows, int64_t columns) {
    enum { SIDE = 8, BAND = 64 };
    for (int64_t band = 0; band < columns; band += BAND)
        for (int64_t top = 0; top < rows; top += SIDE)
            for (int64_t j = band, end = smaller(top + SIDE, rows); j < smaller(band + BAND, columns); j++)
                for (int64_t i = top; i < end; i++)
                    memcpy(to + (size_t)(j * to_stride + i) * bytes, from + (size_t)(i * from_stride + j) * bytes,
                           bytes);
}

void copy_transposed(lz_dtype dtype, void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows,
                     int64_t columns) {
    switch (dtype_bytes(dtype)) {
    case 4: transpose(4, to, to_stride, from, from_stride, rows, columns); break;
    case 8: transpose(8, to, to_stride, from, from_stride, rows, columns); break;
    default: transpose(16, to, to_stride, from, from_stride, rows, columns);
    }
}

bool all_are_finite(lz_dtype dtype, const void *elements, int64_t count) {
    bool is_finite = true;
    for (int64_t i = 0; i < count * parts_of(dtype); i++) is_finite &= isfinite(part_at(dtype, elements, i)) != 0;
    return is_finite;
}
