/* An input is an equation, and operands are made to suit it, with now and then a size or a rank that does not.
 * It is refused, or its result equals a sum over every value of every subscript. */
#include <ctype.h>

#include "tests/fuzz/fuzz.h"

/* A label is a letter, or for an axis of the ellipsis its distance from the ellipsis's end. */
enum { LABELS = 128, MOST_AXES = 2 * LZ_MAX_RANK, MOST_OPERANDS = 66, MOST_POINTS = 1 << 10 };

typedef struct term {
    int rank, labels[MOST_AXES];
    int64_t sizes[MOST_AXES];
    uint64_t *values;
} term;

typedef struct problem {
    unsigned dice;
    int count, ellipsis_rank, uses[LABELS];
    int64_t sizes[LABELS], points;
    bool is_misshapen; /* some operand's axes are not those that its labels say */
    term operands[MOST_OPERANDS], output;
} problem;

static void add_label(term *t, int label) {
    if (t->rank < MOST_AXES) t->labels[t->rank++] = label;
}

static const char *read_labels(term *t, const char *at, int ellipsis_rank) {
    for (; *at && *at != ',' && *at != '-'; at++) {
        if (isalpha((unsigned char)*at)) add_label(t, *at);
        for (int i = ellipsis_rank; i > 0 && !strncmp(at, "...", 3); i--) add_label(t, i);
    }
    return at;
}

static int64_t volume_of(const term *t) {
    int64_t volume = 1;
    for (int i = 0; i < t->rank; i++) volume = smaller(volume * t->sizes[i], MOST_POINTS + 1);
    return volume;
}

static void choose_sizes(problem *p, term *t) {
    for (int i = 0; i < t->rank; i++) {
        int64_t *size = &p->sizes[t->labels[i]];
        if (!p->uses[t->labels[i]]++) {
            *size = roll(&p->dice, 32) ? 1 + roll(&p->dice, p->points * 4 <= MOST_POINTS ? 4 : 1) : 0;
            p->points *= larger(*size, 1);
            t->sizes[i] = *size;
        } else {
            t->sizes[i] = roll(&p->dice, 16) ? *size : *size == 1 ? 1 : roll(&p->dice, 3);
        }
    }
    for (; t->rank && (volume_of(t) > MOST_POINTS || !roll(&p->dice, 256)); t->rank--) p->is_misshapen = true;
}

/* Takes the equation on trust: what it gives for a bad one is only ever used as operands. */
static void pose(problem *p, const char *at) {
    do {
        term *t = &p->operands[p->count++];
        at = read_labels(t, at, (int)roll(&p->dice, 3));
        choose_sizes(p, t);
    } while (*at++ == ',' && p->count < MOST_OPERANDS);
    while (p->uses[p->ellipsis_rank + 1]) p->ellipsis_rank++;
    bool is_explicit = at[-1] == '-';
    read_labels(&p->output, is_explicit ? at : "...", p->ellipsis_rank);
    for (int label = 'A'; !is_explicit && label < LABELS; label++)
        if (p->uses[label] == 1) add_label(&p->output, label);
    for (int i = 0; i < p->output.rank; i++) p->output.sizes[i] = p->sizes[p->output.labels[i]];
}

static uint64_t *element_at(const term *t, const int64_t *point) {
    int64_t at = 0;
    for (int i = 0; i < t->rank; i++) at = at * t->sizes[i] + (t->sizes[i] == 1 ? 0 : point[t->labels[i]]);
    return &t->values[at];
}

static void add_products(problem *p, int label, int64_t *point) {
    while (label < LABELS && !p->uses[label]) label++;
    for (int64_t i = 0; label < LABELS && i < p->sizes[label]; i++) {
        point[label] = i;
        add_products(p, label + 1, point);
    }
    if (label < LABELS) return;
    uint64_t product = 1;
    for (int k = 0; k < p->count; k++) product *= *element_at(&p->operands[k], point);
    *element_at(&p->output, point) += product;
}

static void check_result(lz_context *ctx, problem *p, lz_tensor result) {
    term *expected = &p->output;
    REQUIRE(lz_dim(result) == expected->rank, "its rank is %d\n", lz_dim(result));
    for (int i = 0; i < expected->rank; i++) REQUIRE(lz_size(result, i) == expected->sizes[i], "size %d is wrong\n", i);
    uint64_t found[MOST_POINTS];
    size_t bytes = sizeof *found * (size_t)volume_of(expected);
    REQUIRE(lz_read(lz_to(result, LZ_INT64), found, bytes) == LZ_OK, "%s\n", lz_error(ctx));
    expected->values = calloc(1, bytes);
    add_products(p, 0, (int64_t[LABELS]){0});
    REQUIRE(!memcmp(found, expected->values, bytes), "the values are wrong\n");
    free(expected->values);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const char *const pieces[] = {"a", "b", "c", "d", "Z", "ab", "bc", ",", ",a", ",b", "...", "->", " "};
    return mutate_by_pieces(pieces, COUNT_OF(pieces), data, size, capacity, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lz_context *ctx = interpreting_context();
    char *equation = strndup((const char *)data, size);
    problem p = {(unsigned)hash_bytes(0, data, size), .points = 1};
    pose(&p, equation);
    lz_dtype dtype = p.count < 16 && roll(&p.dice, 2) ? LZ_FLOAT64 : LZ_INT64; /* either way, sums are exact */
    lz_tensor operands[MOST_OPERANDS];
    for (int k = 0; k < p.count; k++) {
        term *t = &p.operands[k];
        t->values = malloc(sizeof *t->values * (size_t)volume_of(t));
        for (int64_t i = 0; i < volume_of(t); i++) t->values[i] = (uint64_t)(roll(&p.dice, 5) - 1);
        operands[k] = lz_to(lz_from_data(ctx, t->values, (lz_ints){t->sizes, t->rank}, LZ_INT64), dtype);
    }
    lz_tensor result = lz_einsum(equation, operands, p.count);
    lz_status status = lz_check(result);
    REQUIRE(status == LZ_OK || status == LZ_ERROR_ARGUMENT || status == LZ_ERROR_LIMIT, "%s\n", lz_error(ctx));
    if (status == LZ_OK && !p.is_misshapen) check_result(ctx, &p, result);
    for (int k = 0; k < p.count; k++) free(p.operands[k].values);
    free(equation);
    lz_context_destroy(ctx);
    return 0;
}
