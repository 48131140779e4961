/* Checking a call's arguments, and choosing the case of its function that fits them. */
#include "standalone/runtime/plans.h"

static bool is_size(invocation *r, const char *name, int dim, int64_t size) {
    return (size >= 0 && size <= LZ_MAX_ELEMENTS) ||
           refuse(r, STANDALONE_ERROR_ARGUMENT, "dimension %d of argument %s cannot be %" PRId64, dim, name, size);
}

static bool is_measured_size(invocation *r, int64_t size) {
    return size >= 0 || refuse(r, STANDALONE_ERROR_ARGUMENT, "a size that depends on data is negative");
}

static bool has_lengths(invocation *r, const char *name, int dim, int64_t count, const int64_t *lengths) {
    if (count && !lengths) return refuse(r, STANDALONE_ERROR_ARGUMENT, "argument %s lacks its lengths%d", name, dim);
    return EVERY(count, is_size(r, name, dim, lengths[c]));
}

/* `formula` is the wanted size by the names of others, or empty. */
static bool has_size(invocation *r, const char *name, int dim, int64_t size, int64_t wanted, const char *formula) {
    return size == wanted ||
           refuse(r, STANDALONE_ERROR_ARGUMENT, "dimension %d of argument %s must be %s%s%" PRId64 ", but is %" PRId64,
                  dim, name, formula, *formula ? ", which is " : "", wanted, size);
}

static bool is_as_saved(invocation *r, const char *name, number value, number saved) {
    return numbers_are_identical(value, saved) ||
           refuse(r, STANDALONE_ERROR_ARGUMENT, "argument %s must have the value that it was saved with", name);
}

/* A case has passed so many of its requirements, and no more. If none fits, the error is that of the nearest. */
PRINTF_LIKE(3) static bool does_not_fit(invocation *r, int passed, const char *format, ...) {
    if (passed < r->most_passed) return false;
    r->most_passed = passed + 1;
    char *message = r->model->message;
    size_t length = (size_t)sprintf(message, "the program does not hold for these sizes: ");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + length, sizeof r->model->message - length, format, arguments);
    va_end(arguments);
    return false;
}

/* The memory of an argument or a result. Sizes count elements. A number has none. */
typedef struct call_port {
    const char *name;
    const void *data;
    int64_t count, element_bytes, alignment;
    bool is_written;
    size_t capacity;
} call_port;

static bool ports_overlap(const call_port *a, const call_port *b) {
    uintptr_t first = (uintptr_t)a->data, second = (uintptr_t)b->data;
    return a->count && b->count && first < second + (uintptr_t)(b->count * b->element_bytes) &&
           second < first + (uintptr_t)(a->count * a->element_bytes);
}

static bool check_port(invocation *r, const call_port *ports, int count, const call_port *p) {
    if (!p->count) return true;
    if (!p->data || (uintptr_t)p->data % (uintptr_t)p->alignment)
        return refuse(r, STANDALONE_ERROR_ARGUMENT, "the data of %s is %s", p->name, p->data ? "misaligned" : "NULL");
    if ((size_t)p->count > p->capacity)
        return refuse(r, STANDALONE_ERROR_ARGUMENT, "%s has %" PRId64 " elements, but a capacity of %zu", p->name,
                      p->count, p->capacity);
    for (const call_port *other = ports; p->is_written && other < ports + count; other++)
        if (other != p && ports_overlap(p, other))
            return refuse(r, STANDALONE_ERROR_ARGUMENT, "%s is written, and shares memory with %s", p->name,
                          other->name);
    return true;
}

/* A plan that measures a size runs even while a call is being prepared, since the rest depends on that. */
static bool call_plan(invocation *r, const plan *p, const binding *sizes, const number *scalars, const call_port *ports,
                      int count, bool measures) {
    bool only_places = r->is_preparing && !measures;
    given_memory given[count + 1];
    for (int i = 0; i < count; i++) {
        if (!only_places && !check_port(r, ports, count, &ports[i])) return false;
        given[i] = (given_memory){(void *)ports[i].data};
    }
    return run_plan((frame){r, p, given, scalars}, sizes, only_places);
}
