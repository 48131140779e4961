/* What the model examples share. They are programs, so any failure here prints its cause and exits. */
#ifndef EXAMPLES_COMMON_H
#define EXAMPLES_COMMON_H

#include <jansson.h>

#include "lazuli.h"

enum { EXIT_USAGE = 2 };

void require(lz_context *ctx, bool succeeded);
lz_context *create_context(void);
void *allocate(size_t count, size_t item_bytes); /* zeroed */
void *reallocate(void *block, size_t count, size_t item_bytes);
void flush_output(void);

_Noreturn void exit_with_usage(const char *usage, bool was_asked_for);
int parse_count(const char *option, const char *value, int least);

typedef struct string {
    const char *bytes; /* not terminated */
    size_t length;
} string;

string string_of(const char *text);
char *copy_of(string text); /* terminated, and the caller's to free */

/* Consumes `prefix` if `text` starts with it. */
bool take_prefix(string *text, const char *prefix);

/* Consumes one character of a text that is not empty. Returns -1 if it is not UTF-8. */
int32_t take_character(string *text);

bool is_utf8(string text);
bool is_space(int32_t character);

/* The bytes are terminated, and the caller's to free. "-" is standard input. */
string read_file(const char *path);

typedef struct text_file {
    char *contents;
    string *lines;
    size_t count;
} text_file;

/* UTF-8 with any line ends, and with or without a byte-order mark. "-" is standard input. */
text_file read_lines(const char *path);
void free_lines(text_file file);

/* ---- A model's folder, as Hugging Face lays it out ---- */

/* The text is valid until the next call. */
const char *path_in(const char *folder, const char *name);

json_t *read_json(const char *folder, const char *name);
int setting_count(json_t *settings, const char *key);
double setting_real(json_t *settings, const char *key);
void require_setting(json_t *settings, const char *key, const char *expected);

/* The same for settings that may be absent or null. */
int setting_count_or(json_t *settings, const char *key, int fallback);
double setting_real_or(json_t *settings, const char *key, double fallback);
const char *setting_text(json_t *settings, const char *key, const char *fallback);

/* An archive's metadata as settings, without its arrays' items. */
json_t *archive_settings(const lz_archive *archive);

/* A vocabulary is a JSON object from strings to numbers. Returns -1 for a string that it lacks. */
int64_t look_up(json_t *vocabulary, string key);

typedef struct checkpoint {
    lz_context *context;
    lz_archive *archive;
    const char *prefix; /* of every name, if the model was saved with a head */
} checkpoint;

typedef struct affine {
    lz_tensor weight, bias;
} affine;

checkpoint open_checkpoint(lz_context *ctx, const char *folder, const char *possible_prefix);

/* A module's parameters as float32, in the current scope. */
lz_tensor load_weight(checkpoint from, const char *module);
__attribute__((format(printf, 2, 3))) affine load_affine(checkpoint from, const char *module, ...);

/* ---- Measuring ---- */

double seconds_now(void);

/* One line of JSON on standard error: the time that `items` took, and Lazuli's counters. */
void print_statistics(lz_context *ctx, size_t items, double seconds);

#endif
