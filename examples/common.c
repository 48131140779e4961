#include "common.h"

#include <err.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <utf8proc.h>

enum { NAME_BYTES = 128, LARGEST_SETTING = 1 << 24 };

void require(lz_context *ctx, bool succeeded) {
    if (!succeeded) errx(EXIT_FAILURE, "%s", lz_error(ctx));
}

static void *allocated(void *block) {
    if (!block) errx(EXIT_FAILURE, "out of memory");
    return block;
}

lz_context *create_context(void) {
    return allocated(lz_context_create());
}

void *allocate(size_t count, size_t item_bytes) {
    return allocated(calloc(count ? count : 1, item_bytes));
}

void *reallocate(void *block, size_t count, size_t item_bytes) {
    return allocated(reallocarray(block, count, item_bytes));
}

void flush_output(void) {
    if (fflush(stdout) != 0 || ferror(stdout)) err(EXIT_FAILURE, "standard output");
}

void exit_with_usage(const char *usage, bool was_asked_for) {
    fputs(usage, was_asked_for ? stdout : stderr);
    exit(was_asked_for ? EXIT_SUCCESS : EXIT_USAGE);
}

int parse_count(const char *option, const char *value, int least) {
    char *end = NULL;
    long count = strtol(value, &end, 10);
    if (end == value || *end || count < least || count > INT_MAX)
        errx(EXIT_USAGE, "%s needs a whole number of at least %d, not '%s'", option, least, value);
    return (int)count;
}

string string_of(const char *text) {
    return (string){text, strlen(text)};
}

char *copy_of(string text) {
    return memcpy(allocate(text.length + 1, 1), text.bytes, text.length);
}

static void advance(string *text, size_t bytes) {
    *text = (string){text->bytes + bytes, text->length - bytes};
}

bool take_prefix(string *text, const char *prefix) {
    size_t length = strlen(prefix);
    bool found = length <= text->length && memcmp(text->bytes, prefix, length) == 0;
    if (found) advance(text, length);
    return found;
}

int32_t take_character(string *text) {
    int32_t character = -1;
    ssize_t bytes = utf8proc_iterate((const uint8_t *)text->bytes, (ssize_t)text->length, &character);
    advance(text, bytes > 0 ? (size_t)bytes : 1);
    return character;
}

bool is_utf8(string text) {
    while (text.length)
        if (take_character(&text) < 0) return false;
    return true;
}

bool is_space(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

string read_file(const char *path) {
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file) err(EXIT_FAILURE, "%s", path);
    char *contents = NULL;
    size_t length = 0, capacity = BUFSIZ;
    do {
        contents = reallocate(contents, capacity *= 2, 1);
        length += fread(contents + length, 1, capacity - 1 - length, file);
        if (ferror(file)) err(EXIT_FAILURE, "%s", path);
    } while (!feof(file));
    fclose(file);
    contents[length] = '\0';
    return (string){contents, length};
}

static string take_line(string *text) {
    string line = {text->bytes, 0};
    for (; text->length && !take_prefix(text, "\r\n") && !take_prefix(text, "\n") && !take_prefix(text, "\r");
         line.length++)
        advance(text, 1);
    return line;
}

text_file read_lines(const char *path) {
    string text = read_file(path);
    text_file file = {.contents = (char *)text.bytes};
    take_prefix(&text, "\xEF\xBB\xBF");
    for (string rest = text; rest.length; take_line(&rest)) file.count++;
    file.lines = allocate(file.count, sizeof(string));
    for (size_t i = 0; i < file.count; i++) {
        string line = file.lines[i] = take_line(&text);
        if (!is_utf8(line) || memchr(line.bytes, 0, line.length))
            errx(EXIT_FAILURE, "%s: line %zu is not UTF-8 text; save the file as UTF-8", path, i + 1);
    }
    return file;
}

void free_lines(text_file file) {
    free(file.contents);
    free(file.lines);
}

const char *path_in(const char *folder, const char *name) {
    static char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX) errx(EXIT_FAILURE, "%s: too long", folder);
    return path;
}

json_t *read_json(const char *folder, const char *name) {
    const char *path = path_in(folder, name);
    json_error_t error;
    json_t *json = json_load_file(path, 0, &error);
    if (!json && error.line < 0) errx(EXIT_FAILURE, "%s", error.text);
    if (!json) errx(EXIT_FAILURE, "%s: line %d: %s", path, error.line, error.text);
    return json;
}

double setting_real(json_t *settings, const char *key) {
    double value = json_number_value(json_object_get(settings, key));
    if (value <= 0) errx(EXIT_FAILURE, "the model's '%s' is missing or out of range", key);
    return value;
}

int setting_count(json_t *settings, const char *key) {
    double value = setting_real(settings, key);
    if (value > LARGEST_SETTING) errx(EXIT_FAILURE, "the model's '%s' is more than %d", key, LARGEST_SETTING);
    if (value != (int)value) errx(EXIT_FAILURE, "the model's '%s' is not a whole number", key);
    return (int)value;
}

static bool has_setting(json_t *settings, const char *key) {
    json_t *value = json_object_get(settings, key);
    return value && !json_is_null(value);
}

int setting_count_or(json_t *settings, const char *key, int fallback) {
    return has_setting(settings, key) ? setting_count(settings, key) : fallback;
}

double setting_real_or(json_t *settings, const char *key, double fallback) {
    return has_setting(settings, key) ? setting_real(settings, key) : fallback;
}

const char *setting_text(json_t *settings, const char *key, const char *fallback) {
    const char *value = json_string_value(json_object_get(settings, key));
    return value ? value : fallback;
}

/* What no setting can be becomes an empty list, so that it is refused and not taken as absent. */
static json_t *as_setting(lz_value value) {
    switch (value.kind) {
    case LZ_VALUE_BOOL: return json_boolean(value.integer);
    case LZ_VALUE_INT: return json_integer(value.integer);
    case LZ_VALUE_FLOAT: return isfinite(value.real) ? json_real(value.real) : json_array();
    case LZ_VALUE_STRING: return json_stringn_nocheck(value.string, value.length);
    default: return json_array();
    }
}

json_t *archive_settings(const lz_archive *archive) {
    json_t *settings = allocated(json_object());
    const char *key;
    for (size_t i = 0; (key = lz_archive_key(archive, i)); i++)
        json_object_set_new_nocheck(settings, key, allocated(as_setting(lz_archive_value(archive, key))));
    return settings;
}

void require_setting(json_t *settings, const char *key, const char *expected) {
    const char *value = setting_text(settings, key, "missing");
    if (strcmp(value, expected) != 0)
        errx(EXIT_FAILURE, "the model's '%s' is %s, and this example needs %s", key, value, expected);
}

int64_t look_up(json_t *vocabulary, string key) {
    json_t *value = json_object_getn(vocabulary, key.bytes, key.length);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

checkpoint open_checkpoint(lz_context *ctx, const char *folder, const char *possible_prefix) {
    checkpoint opened = {ctx, lz_archive_open(ctx, folder), ""};
    require(ctx, opened.archive);
    for (size_t i = 0; i < lz_archive_count(opened.archive); i++)
        if (strncmp(lz_archive_name(opened.archive, i), possible_prefix, strlen(possible_prefix)) == 0)
            opened.prefix = possible_prefix;
    return opened;
}

static lz_tensor load_parameter(checkpoint from, const char *module, const char *parameter) {
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, "%s%s.%s", from.prefix, module, parameter);
    lz_scope scope = lz_scope_begin(from.context);
    lz_tensor t = lz_to(lz_archive_tensor(from.archive, name), LZ_FLOAT32);
    require(from.context, lz_eval(t) == LZ_OK);
    return lz_scope_return(scope, t);
}

lz_tensor load_weight(checkpoint from, const char *module) {
    return load_parameter(from, module, "weight");
}

affine load_affine(checkpoint from, const char *module, ...) {
    char name[NAME_BYTES];
    va_list arguments;
    va_start(arguments, module);
    vsnprintf(name, sizeof name, module, arguments);
    va_end(arguments);
    return (affine){load_weight(from, name), load_parameter(from, name, "bias")};
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void print_statistics(lz_context *ctx, size_t items, double seconds) {
    fprintf(stderr, "{\"items\": %zu, \"seconds\": %.6f", items, seconds);
    for (int i = 0; lz_counter_name(i); i++)
        fprintf(stderr, ", \"%s\": %" PRId64, lz_counter_name(i), lz_counter(ctx, lz_counter_name(i)));
    fputs("}\n", stderr);
}
