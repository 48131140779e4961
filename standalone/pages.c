/* Lines of C, and the words in them. */
#include "standalone/standalone.h"

void put_line(page *p, const char *line) {
    p->depth -= line[0] == '}';
    LIST_PUSH(p->a, p->lines, spell(p->a, "%*s%s\n", *line && *line != '#' ? 4 * p->depth : 0, "", line));
    p->depth += *line && line[strlen(line) - 1] == '{';
}

void put_text(page *p, const char *lines) {
    LIST_PUSH(p->a, p->lines, lines);
}

void put_page(page *p, const page *inner) {
    for (int i = 0; i < inner->lines.count; i++)
        put_text(p, spell(p->a, "%*s%s", 4 * p->depth, "", inner->lines.items[i]));
}

const char *page_text(const page *p) {
    size_t bytes = 1;
    for (int i = 0; i < p->lines.count; i++) bytes += strlen(p->lines.items[i]);
    char *whole = arena_allocate(p->a, bytes), *end = whole;
    for (int i = 0; i < p->lines.count; i++) end = stpcpy(end, p->lines.items[i]);
    return whole;
}

const char *joined(arena *a, const char *list, const char *separator, const char *item) {
    return *list ? spell(a, "%s%s%s", list, separator, item) : item;
}

const char *take_scratch(model_build *b) {
    if (b->scratch.failed) fail_memory(&b->failure);
    const char *kept = b->scratch.length ? arena_copy(&b->arena, b->scratch.data, (size_t)b->scratch.length + 1) : "";
    text_clear(&b->scratch);
    return kept;
}

/* ---- Words ---- */

static bool is_in_word(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

static size_t word_length(const char *word) {
    size_t length = 0;
    while (is_in_word(word[length])) length++;
    return length;
}

/* A word is a pointer into the code that has it. */
static bool words_are_equal(const void *a, const void *b) {
    return word_length(a) == word_length(b) && !memcmp(a, b, word_length(a));
}

/* The first word from here on that is in no comment, or NULL. */
static const char *next_word(const char *code) {
    for (; code && *code && !is_in_word(*code); code += code != NULL)
        if (code[0] == '/' && code[1] == '*') code = strstr(code + 2, "*/");
    return code && *code ? code : NULL;
}

#define EACH_WORD(word, code) \
    for (const char *word = next_word(code); word; (word) = next_word((word) + word_length(word)))

void add_words(arena *a, word_set *set, const char *code) {
    EACH_WORD(word, code) {
        *table_place(&set->words, a, hash_bytes(0, word, word_length(word)), word, words_are_equal) = (void *)word;
    }
}

bool has_any_word(const word_set *set, const char *words) {
    EACH_WORD(word, words) {
        if (table_find(&set->words, hash_bytes(0, word, word_length(word)), word, words_are_equal)) return true;
    }
    return false;
}

const char *unique_identifier(arena *a, word_set *taken, const char *kind, const char *name) {
    enum { LONGEST = 60 };
    char *plain = arena_allocate(a, LONGEST + 1), *end = plain;
    for (const char *c = name; *c && end < plain + LONGEST; c++)
        if (is_in_word(*c) && *c != '_')
            *end++ = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
        else if (end > plain && end[-1] != '_')
            *end++ = '_';
    if (end > plain && end[-1] == '_') end[-1] = 0;
    const char *first = *plain < 'a' ? spell(a, "%s%s", kind, plain) : plain, *unique = first;
    for (int serial = 1; has_any_word(taken, unique); serial++) unique = spell(a, "%s_%d", first, serial);
    add_words(a, taken, unique);
    return unique;
}

const char *in_capitals(arena *a, const char *name) {
    char *capitals = arena_copy(a, name, strlen(name) + 1);
    for (char *c = capitals; *c; c++) *c = (char)(*c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c);
    return capitals;
}

const char *as_comment(arena *a, const char *words) {
    char *safe = (char *)spell(a, "%.200s", words);
    for (char *c = safe; *c; c++)
        if (*c < ' ' || *c > '~' || strchr("*\\?", *c)) *c = '_';
    return safe;
}
