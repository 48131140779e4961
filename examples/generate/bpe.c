#include "bpe.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static const char end_of_text[] = "<|endoftext|>";

bpe bpe_load(const char *folder) {
    bpe b = {.vocabulary = read_json(folder, "vocab.json"), .merge_ranks = json_object()};
    b.end_of_text = look_up(b.vocabulary, (string){end_of_text, strlen(end_of_text)});
    if (b.end_of_text < 0) errx(EXIT_FAILURE, "the vocabulary lacks %s", end_of_text);

    size_t size = json_object_size(b.vocabulary);
    b.spellings = allocate(size, sizeof(char *));
    for (void *at = json_object_iter(b.vocabulary); at; at = json_object_iter_next(b.vocabulary, at)) {
        size_t token = (size_t)json_integer_value(json_object_iter_value(at));
        if (token >= size || b.spellings[token]) errx(EXIT_FAILURE, "the vocabulary does not number its tokens from 0");
        b.spellings[token] = json_object_iter_key(at);
    }

    text_file merges = read_lines(path_in(folder, "merges.txt"));
    for (size_t i = 0; i < merges.count; i++)
        json_object_setn_new(b.merge_ranks, merges.lines[i].bytes, merges.lines[i].length, json_integer((json_int_t)i));
    free_lines(merges);

    for (int32_t byte = 0, spare = 256; byte < 256; byte++) {
        bool is_printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        b.stand_ins[byte] = is_printable ? byte : spare++;
    }
    return b;
}

void bpe_free(bpe *b) {
    json_decref(b->vocabulary);
    json_decref(b->merge_ranks);
    free(b->spellings);
}

/* ---- Splitting text into words ---- */

typedef enum kind { END, SPACE, LETTER, NUMBER, SYMBOL } kind;

static kind next_kind(string text) {
    if (!text.length || take_prefix(&text, end_of_text)) return END;
    int32_t c = take_character(&text);
    char category = utf8proc_category_string(c)[0];
    return is_space(c) ? SPACE : category == 'L' ? LETTER : category == 'N' ? NUMBER : SYMBOL;
}

/* A word is an English contraction's ending, or a run of one kind of character after an optional space. */
static void skip_word(string *text) {
    static const char *const endings[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        if (take_prefix(text, endings[i])) return;

    string after_space = *text;
    if (take_prefix(&after_space, " ") && next_kind(after_space) > SPACE) *text = after_space;
    kind run = next_kind(*text);
    string first = *text, last = *text;
    while (next_kind(*text) == run) {
        last = *text;
        take_character(text);
    }
    /* A run of spaces leaves its last one to the word that follows. */
    if (run == SPACE && next_kind(*text) != END && last.bytes != first.bytes) *text = last;
}

/* ---- Merging a word's bytes ---- */

/* The word is spelled as its parts with a space after each, so two neighbours are a key of `merge_ranks`.
 * Returns the space between the two that merge first, or NULL. */
static char *best_merge(const bpe *b, char *parts) {
    char *best = NULL;
    int64_t best_rank = INT64_MAX;
    for (char *left = parts, *gap = strchr(left, ' '); gap[1]; left = gap + 1, gap = strchr(left, ' ')) {
        int64_t rank = look_up(b->merge_ranks, (string){left, (size_t)(strchr(gap + 1, ' ') - left)});
        if (rank < 0 || rank >= best_rank) continue;
        best = gap;
        best_rank = rank;
    }
    return best;
}

static size_t encode_word(const bpe *b, string word, int64_t *tokens) {
    char *parts = allocate(word.length + 1, 3), *end = parts; /* a stand-in takes two bytes at most */
    for (size_t i = 0; i < word.length; i++) {
        end += utf8proc_encode_char(b->stand_ins[(uint8_t)word.bytes[i]], (uint8_t *)end);
        *end++ = ' ';
    }
    for (char *gap; (gap = best_merge(b, parts));) memmove(gap, gap + 1, strlen(gap));

    size_t count = 0;
    for (char *rest = NULL, *part = strtok_r(parts, " ", &rest); part; part = strtok_r(NULL, " ", &rest)) {
        tokens[count] = look_up(b->vocabulary, (string){part, strlen(part)});
        if (tokens[count++] < 0) errx(EXIT_FAILURE, "the vocabulary lacks '%s'", part);
    }
    free(parts);
    return count;
}

size_t bpe_encode(const bpe *b, string text, int64_t *tokens) {
    size_t count = 0;
    while (text.length) {
        const char *start = text.bytes;
        if (take_prefix(&text, end_of_text)) {
            tokens[count++] = b->end_of_text;
        } else {
            skip_word(&text);
            count += encode_word(b, (string){start, (size_t)(text.bytes - start)}, tokens + count);
        }
    }
    return count;
}

void bpe_print(const bpe *b, int64_t token, FILE *out) {
    if ((size_t)token >= json_object_size(b->vocabulary)) errx(EXIT_FAILURE, "the model is larger than its vocabulary");
    string spelling = {b->spellings[token], strlen(b->spellings[token])};
    while (spelling.length) {
        int32_t c = take_character(&spelling);
        for (int byte = 0; byte < 256; byte++)
            if (b->stand_ins[byte] == c) putc(byte, out);
    }
}
