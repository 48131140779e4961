/* The models define their words by regular expressions. The comments here quote the part that each line matches. */
#include "words.h"

#include <string.h>
#include <strings.h>
#include <utf8proc.h>

/* Sets of kinds of characters. The end of the text is in none. */
enum { NEWLINE = 1, BLANK = 2, LETTER = 4, NUMBER = 8, SYMBOL = 16, SPACE = NEWLINE | BLANK };

static int next_kind(string text) {
    if (!text.length) return 0;
    int32_t c = take_character(&text);
    if (is_space(c)) return c == '\r' || c == '\n' ? NEWLINE : BLANK;
    char category = utf8proc_category_string(c)[0];
    return category == 'L' ? LETTER : category == 'N' ? NUMBER : SYMBOL;
}

/* The functions below consume what they match, and nothing if they return false. */

static bool take_up_to(string *text, int kinds, size_t most) {
    size_t count = 0;
    for (; count < most && (next_kind(*text) & kinds); count++) take_character(text);
    return count > 0;
}

static bool take_run(string *text, int kinds) {
    return take_up_to(text, kinds, SIZE_MAX);
}

/* Takes a run of `kinds` that starts at `rest`, and so all of `text` before that. */
static bool take_run_from(string *text, string rest, int kinds) {
    bool found = take_run(&rest, kinds);
    if (found) *text = rest;
    return found;
}

/* ` ?X+` */
static bool take_spaced_run(string *text, int kinds) {
    string rest = *text;
    take_prefix(&rest, " ");
    return take_run_from(text, rest, kinds);
}

/* `'s|'t|'re|'ve|'m|'ll|'d`. The long s is the one other letter that is a case of these. */
static bool take_contraction(string *text, bool in_any_case) {
    static const char *const endings[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        size_t length = strlen(endings[i]);
        if (length > text->length || (in_any_case ? strncasecmp : strncmp)(text->bytes, endings[i], length)) continue;
        *text = (string){text->bytes + length, text->length - length};
        return true;
    }
    return in_any_case && take_prefix(text, "'\u017F");
}

/* `\s+(?!\S)|\s+`: spaces leave their last one to a word of `followers` that comes next. */
static void skip_spaces(string *text, int followers) {
    string first = *text, last = *text;
    for (string before = *text; take_up_to(text, SPACE, 1); before = *text) last = before;
    if ((next_kind(*text) & followers) && last.bytes != first.bytes) *text = last;
}

/* `\s*[\r\n]+` */
static bool take_lines(string *text) {
    bool found = false;
    for (string rest = *text; take_run(&rest, BLANK), take_run(&rest, NEWLINE); found = true) *text = rest;
    return found;
}

static bool take_gpt2_run(string *text) {
    return take_contraction(text, false) || take_spaced_run(text, LETTER) || take_spaced_run(text, SYMBOL);
}

void skip_gpt2_word(string *text) {
    if (!take_gpt2_run(text) && !take_spaced_run(text, NUMBER)) skip_spaces(text, LETTER | NUMBER | SYMBOL);
}

void skip_smollm_word(string *text) {
    if (!take_gpt2_run(text) && !take_up_to(text, NUMBER, 1)) skip_spaces(text, LETTER | SYMBOL);
}

static void skip_word_with_digits(string *text, size_t most_digits) {
    string after_lead = *text;
    take_up_to(&after_lead, BLANK | SYMBOL, 1);
    if (take_contraction(text, true)) return;
    if (take_run_from(text, after_lead, LETTER)) return; /* `[^\r\n\p{L}\p{N}]?\p{L}+` */
    if (take_up_to(text, NUMBER, most_digits)) return;   /* `\p{N}{1,3}` */
    if (take_spaced_run(text, SYMBOL))                   /* ` ?[^\s\p{L}\p{N}]+[\r\n]*` */
        take_run(text, NEWLINE);
    else if (!take_lines(text))
        skip_spaces(text, LETTER | NUMBER | SYMBOL);
}

void skip_llama3_word(string *text) {
    skip_word_with_digits(text, 3);
}

void skip_qwen2_word(string *text) {
    skip_word_with_digits(text, 1);
}
