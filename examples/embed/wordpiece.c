#include "wordpiece.h"

#include <ctype.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { LONGEST_WORD = 100, LONGEST_DECOMPOSITION = 8, CHARACTER_BYTES = 4, SPECIAL_COUNT = 5 };

static const char *const specials[SPECIAL_COUNT] = {"[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]"};

typedef struct encoder {
    const wordpiece *tokenizer;
    int64_t *tokens;
    int count;
    int32_t word[LONGEST_WORD];
    int word_length; /* one past LONGEST_WORD for any longer word */
} encoder;

static int64_t special_token(const wordpiece *w, const char *name) {
    return look_up(w->vocabulary, (string){name, strlen(name)});
}

wordpiece wordpiece_load(const char *folder) {
    json_t *settings = read_json(folder, "sentence_bert_config.json");
    wordpiece w = {json_object(), setting_count(settings, "max_seq_length")};
    json_decref(settings);
    if (w.max_tokens < 2) errx(EXIT_FAILURE, "the model's 'max_seq_length' has no room for [CLS] and [SEP]");

    text_file file = read_lines(path_in(folder, "vocab.txt"));
    for (size_t i = 0; i < file.count; i++)
        json_object_setn_new(w.vocabulary, file.lines[i].bytes, file.lines[i].length, json_integer((json_int_t)i));
    free_lines(file);
    for (int i = 0; i < SPECIAL_COUNT; i++)
        if (special_token(&w, specials[i]) < 0) errx(EXIT_FAILURE, "the vocabulary lacks %s", specials[i]);
    return w;
}

void wordpiece_free(wordpiece *w) {
    json_decref(w->vocabulary);
}

static bool is_ignored(int32_t c) {
    utf8proc_category_t category = utf8proc_category(c);
    if (c == '\t' || c == '\n' || c == '\r') return false;
    return c == 0xFFFD || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_CO;
}

static bool is_punctuation(int32_t c) {
    utf8proc_category_t category = utf8proc_category(c);
    return c < 0x80 ? ispunct(c) : category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

static bool is_ideograph(int32_t c) {
    static const int32_t blocks[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
                                        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        if (c >= blocks[i][0] && c <= blocks[i][1]) return true;
    return false;
}

static bool is_full(const encoder *e) {
    return e->count == e->tokenizer->max_tokens - 1;
}

static void emit(encoder *e, int64_t token) {
    if (!is_full(e)) e->tokens[e->count++] = token;
}

/* Consumes the longest piece of the word from `*start` that is in the vocabulary, or returns -1. */
static int64_t take_piece(const encoder *e, int *start) {
    char piece[2 + LONGEST_WORD * CHARACTER_BYTES] = "##";
    size_t length = *start ? 2 : 0;
    int64_t longest = -1;
    for (int end = *start; end < e->word_length; end++) {
        length += (size_t)utf8proc_encode_char(e->word[end], (uint8_t *)piece + length);
        int64_t token = look_up(e->tokenizer->vocabulary, (string){piece, length});
        if (token < 0) continue;
        longest = token;
        *start = end + 1;
    }
    return longest;
}

/* A word that is too long, or that has any unknown piece, is one [UNK]. */
static void end_word(encoder *e) {
    int count_before = e->count;
    for (int start = 0; start < e->word_length;) {
        int64_t token = e->word_length <= LONGEST_WORD ? take_piece(e, &start) : -1;
        if (token < 0) {
            e->count = count_before;
            emit(e, special_token(e->tokenizer, "[UNK]"));
            break;
        }
        emit(e, token);
    }
    e->word_length = 0;
}

static void add_character(encoder *e, int32_t c) {
    bool stands_alone = is_punctuation(c) || is_ideograph(c);
    if (stands_alone || is_space(c)) end_word(e);
    if (is_space(c)) return;
    if (e->word_length < LONGEST_WORD) e->word[e->word_length] = c;
    if (e->word_length <= LONGEST_WORD) e->word_length++;
    if (stands_alone) end_word(e);
}

/* Adds the character in lower case and without its accents. */
static void add_normalized(encoder *e, int32_t c) {
    if (is_ignored(c)) return;
    int32_t parts[LONGEST_DECOMPOSITION];
    ssize_t count = utf8proc_decompose_char(c, parts, LONGEST_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    for (ssize_t i = 0; i < count; i++)
        if (utf8proc_category(parts[i]) != UTF8PROC_CATEGORY_MN) add_character(e, utf8proc_tolower(parts[i]));
}

static bool take_special(encoder *e, string *text) {
    for (int i = 0; *text->bytes == '[' && i < SPECIAL_COUNT; i++) {
        if (!take_prefix(text, specials[i])) continue;
        end_word(e);
        emit(e, special_token(e->tokenizer, specials[i]));
        return true;
    }
    return false;
}

int wordpiece_encode(const wordpiece *w, string text, int64_t *tokens) {
    encoder e = {.tokenizer = w, .tokens = tokens};
    emit(&e, special_token(w, "[CLS]"));
    while (text.length && !is_full(&e))
        if (!take_special(&e, &text)) add_normalized(&e, take_character(&text));
    end_word(&e);
    tokens[e.count] = special_token(w, "[SEP]");
    return e.count + 1;
}
