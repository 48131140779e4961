/* Runs that are left in the interpreter because their kernels could not be compiled. */
#ifndef RUNTIME_STRANDED_H
#define RUNTIME_STRANDED_H

#include "support/failure.h"
#include "support/text.h"

/* Start one as zeros. */
typedef struct stranded_runs {
    int64_t count, nanoseconds;
    bool is_costly; /* they have taken longer than a compiler would have */
    failure cause;  /* of the first */
} stranded_runs;

/* A line for a report, unless there were none. */
void stranded_runs_print(text *out, int64_t count, const failure *cause);

#endif
