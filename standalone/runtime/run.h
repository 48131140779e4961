/* A model, and what one call of it needs. A call takes all its memory from the model's one block, as from a stack. */
#include "runtime/cpu/team.h"
#include "standalone/runtime/interface.h"
#include "support/dtype.h"
#include "support/numbers.h"

typedef void math_routine(void *result, const void *x, const void *y, int count);
typedef void nest_function(char *const *pointers, const int64_t *parameters, math_routine *const (*math)[2]);
typedef void product_function(const void *description);

/* The code for one instruction set. */
typedef struct kernel_set {
    const char *name;
    nest_function *const *nests;
    product_function *multiply_floats, *multiply_bytes, *multiply_quantized, *multiply_packed_floats, *convolve_part;
} kernel_set;

typedef struct mapping {
    char *data;
    size_t bytes;
} mapping;

struct standalone_model {
    const kernel_set *kernels;
    roster members;
    const char *weights;
    mapping file, state, memory;
    uint64_t seed, random_counter;
    standalone_status opening_status;
    _Atomic bool is_busy;
    char message[FAILURE_MESSAGE_BYTES];
};

typedef struct invocation {
    standalone_model *model;
    bool is_preparing; /* it then runs only the plans that measure a size */
    _Atomic standalone_status status;
    int64_t used_bytes; /* of the model's memory; after a shortage, how many were wanted */
    int most_passed;    /* requirements, by any case that did not fit */
    bool wakes_threads;
    team *team; /* NULL on one thread */
} invocation;

/* Records the first error of a run, on any thread. Returns false. */
PRINTF_LIKE(3) static bool refuse(invocation *r, standalone_status status, const char *format, ...) {
    standalone_status none = STANDALONE_OK;
    if (!atomic_compare_exchange_strong(&r->status, &none, status)) return false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(r->model->message, sizeof r->model->message, format, arguments);
    va_end(arguments);
    return false;
}

/* Sizes saturate here, so that no memory can be had for them. */
#define BEYOND_MEMORY (INT64_C(1) << 50)

/* Returns the offset of `bytes` more bytes. Regions of round sizes are kept out of each other's cache sets. */
static int64_t stack_up(int64_t *total, int64_t bytes) {
    int64_t offset = *total, padded = round_up(smaller(larger(bytes, 1), BEYOND_MEMORY), CACHE_LINE);
    *total = smaller(offset + padded + (padded % PAGE ? 0 : 5 * CACHE_LINE), BEYOND_MEMORY);
    return offset;
}

/* NULL if the model's memory is too small. */
static void *take_memory(invocation *r, int64_t bytes) {
    int64_t offset = stack_up(&r->used_bytes, bytes);
    if ((size_t)r->used_bytes <= r->model->memory.bytes) return r->model->memory.data + offset;
    refuse(r, STANDALONE_ERROR_MEMORY, "this call needs more memory than was prepared; prepare it first");
    return NULL;
}

/* ---- Sizes ---- */

/* What a size holds: `values`, one for each component of a nested tensor, or otherwise `value`. */
typedef struct binding {
    int64_t value;
    const int64_t *values;
} binding;

static inline int64_t floor_quotient(int64_t a, int64_t b) {
    return b > 0 ? a / b - (a % b < 0) : 0;
}

/* Goes through the components, as `c`. */
#define OVER_COMPONENTS(count, type, start, next) \
    ({ \
        type so_far = start; \
        for (int64_t c = 0; c < (count); c++) so_far = next; \
        so_far; \
    })

#define EVERY(count, condition) OVER_COMPONENTS(count, bool, true, so_far && (condition))
#define LARGEST(count, size) OVER_COMPONENTS(count, int64_t, 0, larger(so_far, size))
#define TOTAL(count, size) OVER_COMPONENTS(count, int64_t, 0, (int64_t)((uint64_t)so_far + (uint64_t)(size)))
#define TOTAL_WORK(count, work) OVER_COMPONENTS(count, double, 0, so_far + (work))

/* For each component, the total of the earlier ones. NULL if there is no memory for that. */
#define PREFIXES(r, count, size) \
    ({ \
        int64_t *prefixes = take_memory(r, 8 * (count)); \
        if (prefixes) OVER_COMPONENTS(count, int64_t, 0, (prefixes[c] = so_far) + (size)); \
        prefixes; \
    })
