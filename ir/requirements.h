/* What an OP_CHECK may say of an argument's values, where it guards no index. */
#ifndef IR_REQUIREMENTS_H
#define IR_REQUIREMENTS_H

#include "ir/graph.h"

/* X(NAME, the error's status, its word in IR text, the error's message) */
#define REQUIREMENTS(X) \
    X(PROBABILITY, VALUE, "probability", "a probability or a quantile must be from 0 to 1") \
    X(DEVIATION, VALUE, "deviation", "a standard deviation must not be negative") \
    X(WEIGHTS, VALUE, "weights", "weights must be finite, not negative and not all 0") \
    X(COUNTS, VALUE, "counts", "counts and bins must not be negative, and must add up to any size that is given") \
    X(INVERTIBLE, MATRIX, "invertible", "a matrix is singular") \
    X(DEFINITE, MATRIX, "definite", "a matrix is not positive-definite") \
    X(SPECTRUM, MATRIX, "spectrum", "a matrix has a number that is not finite, or its factorisation did not converge") \
    X(PIVOTS, VALUE, "pivots", "pivots must be from 1 to the number of rows") \
    X(OVERLAP, VALUE, "overlap", "the windows must overlap enough to cover every sample") \
    X(FINITE, VALUE, "finite", "a histogram's data must be finite if it is given no range") \
    X(VARIANCE, VALUE, "variance", "a variance must not be negative") \
    X(OFFSETS, VALUE, "offsets", "offsets must start at 0, never fall, and stay within the input") \
    X(SUPPLY, VALUE, "supply", "the source must have an element for each that the mask sets")

typedef enum requirement {
#define X(NAME, status, word, message) REQUIRE_##NAME,
    REQUIREMENTS(X)
#undef X
        REQUIREMENT_COUNT
} requirement;

typedef struct requirement_info {
    lz_status status;
    const char *word, *message;
} requirement_info;

static inline int subject_of_requirement(int r) {
    return CHECK_DIVISOR - 1 - r;
}

/* NULL if the subject is no requirement. */
static inline const requirement_info *requirement_of_subject(int64_t subject) {
    static const requirement_info table[] = {
#define X(NAME, status, word, message) {LZ_ERROR_##status, word, message},
        REQUIREMENTS(X)
#undef X
    };
    bool is_one = subject < CHECK_DIVISOR && subject > subject_of_requirement(REQUIREMENT_COUNT);
    return is_one ? &table[CHECK_DIVISOR - 1 - subject] : NULL;
}

#endif
