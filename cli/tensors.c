#include "tensors.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char values_suffix[] = ".values", sizes_suffix[] = ".sizes";

void require(lz_context *ctx, bool is_fine) {
    if (!is_fine) errx(EXIT_FAILURE, "%s", lz_error(ctx));
}

static void *require_memory(void *block) {
    if (!block) errx(EXIT_FAILURE, "out of memory");
    return block;
}

void *allocate(size_t count, size_t item_bytes) {
    return require_memory(calloc(count + 1, item_bytes));
}

static bool ends_with(const char *text, const char *suffix) {
    return strlen(text) >= strlen(suffix) && !strcmp(text + strlen(text) - strlen(suffix), suffix);
}

/* The elements of `t` as `dtype`, which the caller frees. */
static void *read_as(lz_context *ctx, lz_tensor t, lz_dtype dtype) {
    require(ctx, !lz_check(t));
    void *data = allocate((size_t)lz_numel(t), lz_dtype_size(dtype));
    require(ctx, !lz_read(lz_to(t, dtype), data, (size_t)lz_numel(t) * lz_dtype_size(dtype)));
    return data;
}

/* ---- Arguments ---- */

enum { UNNAMED = -1 };

bool is_named(const char *name) {
    return name[strspn(name, "0123456789")];
}

static int argument_named(const lz_program *program, const char *name, size_t length) {
    const char *own;
    for (int i = 0; (own = lz_program_name(program, LZ_ARGUMENT_NAMES, i)); i++)
        if (is_named(own) && strlen(own) == length && !strncmp(own, name, length)) return i;
    return UNNAMED;
}

static void append(lz_context *ctx, tensor_list *list, lz_tensor t) {
    require(ctx, !lz_check(t));
    list->places = require_memory(reallocarray(list->places, (size_t)list->count + 1, sizeof *list->places));
    list->places[list->count] = UNNAMED;
    list->items = require_memory(reallocarray(list->items, (size_t)list->count + 1, sizeof t));
    list->items[list->count++] = t;
}

static bool read_number(lz_context *ctx, const char *word, tensor_list *list) {
    char *integer_end, *real_end;
    double real = strtod(word, &real_end);
    errno = 0;
    long long integer = strtoll(word, &integer_end, 10);
    if (*word && !*integer_end && errno) errx(EXIT_FAILURE, "%s does not fit in 64 bits", word);
    if (!strcmp(word, "true") || !strcmp(word, "false"))
        append(ctx, list, lz_bool(ctx, *word == 't'));
    else if (*word && !*real_end)
        append(ctx, list, *integer_end ? lz_float(ctx, real) : lz_int(ctx, integer));
    else
        return false;
    return true;
}

static lz_tensor read_nested(lz_context *ctx, lz_archive *archive, const char *path, const char *name) {
    size_t stem = strlen(name) - strlen(values_suffix);
    char *sizes_name = memcpy(allocate(stem + sizeof sizes_suffix, 1), name, stem);
    memcpy(sizes_name + stem, sizes_suffix, sizeof sizes_suffix);
    lz_tensor table = lz_archive_tensor(archive, sizes_name);
    require(ctx, !lz_check(table));
    if (lz_dim(table) != 2 || lz_dtype_of(table) != LZ_INT64 || lz_size(table, 1) >= LZ_MAX_RANK)
        errx(EXIT_FAILURE, "%s: %s must be int64, with a row of sizes for each component", path, sizes_name);
    int64_t *sizes = read_as(ctx, table, LZ_INT64);
    lz_tensor values = lz_flatten(lz_archive_tensor(archive, name), 0, -1);
    lz_tensor nested = lz_nested_from_sizes(values, sizes, lz_size(table, 0), (int)lz_size(table, 1));
    free(sizes);
    free(sizes_name);
    return nested;
}

static int compare_names(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

/* Writers order a header as they please, so the tensors go by name: to the arguments of those names if the program has
 * them all, and otherwise in the names' order. */
static void read_archive(lz_context *ctx, const lz_program *program, const char *path, tensor_list *list) {
    lz_archive *archive = lz_archive_open(ctx, path);
    require(ctx, archive);
    size_t count = lz_archive_count(archive), unpaired = 0;
    const char **names = allocate(count, sizeof *names);
    for (size_t i = 0; i < count; i++) names[i] = lz_archive_name(archive, i);
    qsort(names, count, sizeof *names, compare_names);
    int first = list->count;
    bool are_all_named = true;
    for (size_t i = 0; i < count; i++) {
        bool is_nested = ends_with(names[i], values_suffix), is_sizes = ends_with(names[i], sizes_suffix);
        unpaired += (size_t)is_sizes - is_nested;
        if (is_sizes) continue;
        append(ctx, list, is_nested ? read_nested(ctx, archive, path, names[i]) : lz_archive_tensor(archive, names[i]));
        int place = argument_named(program, names[i], strlen(names[i]) - is_nested * strlen(values_suffix));
        are_all_named &= (list->places[list->count - 1] = place) != UNNAMED;
    }
    for (int i = first; !are_all_named && i < list->count; i++) list->places[i] = UNNAMED;
    if (unpaired) errx(EXIT_FAILURE, "%s: it has NAME%s without NAME%s", path, sizes_suffix, values_suffix);
    free(names);
    lz_archive_close(archive);
}

static bool names_archive(const char *path) {
    static const char *const suffixes[] = {".safetensors", ".json", ".npz", ".gguf"};
    for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; i++)
        if (ends_with(path, suffixes[i])) return true;
    struct stat status;
    return !stat(path, &status) && S_ISDIR(status.st_mode);
}

static void read_word(lz_context *ctx, const lz_program *program, const char *word, tensor_list *list) {
    if (read_number(ctx, word, list)) return;
    if (names_archive(word))
        read_archive(ctx, program, word, list);
    else
        append(ctx, list, lz_load_npy(ctx, strcmp(word, "-") ? word : "/dev/stdin"));
}

/* The named ones go to their places, and the others fill the rest in order. */
static tensor_list in_order(const lz_program *program, tensor_list given) {
    tensor_list ordered = {allocate((size_t)given.count, sizeof(lz_tensor)), .count = given.count};
    for (int i = 0; i < given.count; i++) {
        int place = given.places[i];
        if (place == UNNAMED) continue;
        const char *name = lz_program_name(program, LZ_ARGUMENT_NAMES, place);
        if (place >= given.count) errx(EXIT_FAILURE, "an argument before %s is missing", name);
        if (ordered.items[place].context) errx(EXIT_FAILURE, "argument %s is given twice", name);
        ordered.items[place] = given.items[i];
    }
    for (int i = 0, place = 0; i < given.count; i++) {
        if (given.places[i] != UNNAMED) continue;
        while (ordered.items[place].context) place++;
        ordered.items[place] = given.items[i];
    }
    free(given.items);
    free(given.places);
    return ordered;
}

tensor_list read_arguments(lz_context *ctx, const lz_program *program, char *const *words, int count) {
    tensor_list given = {0};
    for (int i = 0; i < count; i++) {
        size_t length = strcspn(words[i], "=");
        int place = words[i][length] ? argument_named(program, words[i], length) : UNNAMED, first = given.count;
        read_word(ctx, program, place == UNNAMED ? words[i] : words[i] + length + 1, &given);
        if (place == UNNAMED) continue;
        if (given.count != first + 1) errx(EXIT_FAILURE, "%s: one argument takes one tensor", words[i]);
        given.places[first] = place;
    }
    return in_order(program, given);
}

/* ---- Results ---- */

static lz_tensor sizes_of(lz_context *ctx, lz_tensor nested) {
    int64_t count = lz_size(nested, 0), rank = lz_dim(nested) - 1;
    int64_t *sizes = allocate((size_t)(count * rank), sizeof *sizes);
    for (int64_t i = 0; i < count * rank; i++) sizes[i] = lz_component_size(nested, i / rank, i % rank + 1);
    lz_tensor table = lz_from_data(ctx, sizes, LZ_INTS(count, rank), LZ_INT64);
    free(sizes);
    return table;
}

void write_results(lz_context *ctx, const lz_program *program, const char *path, const lz_tensor *results, int count) {
    if (ends_with(path, ".npy")) {
        if (count != 1 || lz_is_nested(*results))
            errx(EXIT_FAILURE, "%s: an .npy file holds one dense tensor, so these results need .safetensors", path);
        require(ctx, !lz_save_npy(*results, path));
        return;
    }
    char **names = allocate(2 * (size_t)count, sizeof *names);
    lz_named_tensor *entries = allocate(2 * (size_t)count, sizeof *entries);
    size_t filled = 0;
    for (int i = 0; i < count; i++) {
        bool is_nested = lz_is_nested(results[i]);
        for (int part = 0; part <= is_nested; part++, filled++) {
            const char *suffix = !is_nested ? "" : part ? sizes_suffix : values_suffix;
            if (asprintf(&names[filled], "%s%s", lz_program_name(program, LZ_RESULT_NAMES, i), suffix) < 0)
                require_memory(NULL);
            lz_tensor t = !is_nested ? results[i] : part ? sizes_of(ctx, results[i]) : lz_nested_values(results[i]);
            entries[filled] = (lz_named_tensor){names[filled], t};
        }
    }
    require(ctx, !lz_save_safetensors(ctx, strcmp(path, "-") ? path : "/dev/stdout", entries, filled, NULL, 0));
    while (filled) free(names[--filled]);
    free(entries);
    free(names);
}

void print_type(lz_tensor t) {
    printf("%s[", lz_dtype_name(lz_dtype_of(t)));
    for (int i = 0; i < lz_dim(t); i++) {
        if (i) printf(", ");
        if (lz_size(t, i) == LZ_RAGGED)
            printf("*");
        else
            printf("%" PRId64, lz_size(t, i));
    }
    printf("]");
}

/* The dtype in which values of `dtype` are printed. */
static lz_dtype widest_of_kind(lz_dtype dtype) {
    switch (dtype) {
    case LZ_FLOAT16:
    case LZ_BFLOAT16:
    case LZ_FLOAT32:
    case LZ_FLOAT64: return LZ_FLOAT64;
    case LZ_COMPLEX64:
    case LZ_COMPLEX128: return LZ_COMPLEX128;
    case LZ_UINT64: return LZ_UINT64;
    default: return LZ_INT64;
    }
}

/* A line for each row, with the digits that read back exactly. */
static void print_rows(lz_context *ctx, lz_tensor t) {
    lz_dtype dtype = lz_dtype_of(t), wide = widest_of_kind(dtype);
    void *data = read_as(ctx, t, wide);
    const double *reals = data;
    int digits = dtype == wide ? 17 : 9;
    for (int64_t i = 0, count = lz_numel(t), row = lz_dim(t) ? lz_size(t, -1) : 1; i < count; i++) {
        if (wide == LZ_INT64)
            printf("%" PRId64, ((const int64_t *)data)[i]);
        else if (wide == LZ_UINT64)
            printf("%" PRIu64, ((const uint64_t *)data)[i]);
        else if (wide == LZ_FLOAT64)
            printf("%.*g", digits, reals[i]);
        else
            printf("%.*g%+.*gj", digits, reals[2 * i], digits, reals[2 * i + 1]);
        putchar((i + 1) % row ? ' ' : '\n');
    }
    free(data);
}

void print_name(const char *before, const char *name, const char *after) {
    printf("%s", before);
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) printf(iscntrl(*c) ? "\\x%02x" : "%c", *c);
    printf("%s", after);
}

void print_result(lz_context *ctx, const char *name, lz_tensor t) {
    print_name("# ", is_named(name) ? name : "", is_named(name) ? ": " : "");
    print_type(t);
    printf("\n");
    if (!lz_is_nested(t)) print_rows(ctx, t);
    for (int64_t c = 0; lz_is_nested(t) && c < lz_size(t, 0); c++) {
        printf("# component %" PRId64 "\n", c);
        print_rows(ctx, lz_select(t, 0, c));
    }
}
