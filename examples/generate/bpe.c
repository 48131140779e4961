#include "bpe.h"

#include <err.h>
#include <inttypes.h>
#include <obstack.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

void push_token(token_list *list, int64_t id) {
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 1;
        list->ids = reallocate(list->ids, (size_t)list->capacity, sizeof id);
    }
    list->ids[list->count++] = id;
}

/* ---- The vocabulary ---- */

bpe bpe_create(int64_t count) {
    bpe b = {allocate((size_t)count, sizeof(token)), count, allocate(1, sizeof *b.texts), .beginning = -1};
    obstack_specify_allocation(b.texts, 0, 1, malloc, free);
    for (int32_t byte = 0, spare = 256; byte < 256; byte++) {
        bool is_printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        b.stand_ins[byte] = is_printable ? byte : spare++;
    }
    return b;
}

/* glibc's macros align a pointer by adding it to NULL. */
__attribute__((no_sanitize("pointer-overflow"))) static string kept(bpe *b, string text) {
    return (string){obstack_copy0(b->texts, text.bytes, text.length), text.length};
}

void bpe_add_token(bpe *b, int64_t id, string spelling, token_kind kind) {
    if (id < 0 || id >= b->count) errx(EXIT_FAILURE, "the vocabulary does not number its tokens from 0");
    if (!is_utf8(spelling)) errx(EXIT_FAILURE, "the vocabulary's token %" PRId64 " is not UTF-8", id);
    b->tokens[id] = (token){kept(b, spelling), kind};
    if (kind == TOKEN_MERGED) {
        table_set(&b->ids, b->tokens[id].spelling, (int32_t)id);
    } else if (spelling.length) {
        push_token(&b->added, id);
        b->starts_added[(uint8_t)spelling.bytes[0]] = true;
    }
}

void bpe_add_merge(bpe *b, string pair) {
    if (table_get(&b->merge_ranks, pair) < 0) table_set(&b->merge_ranks, kept(b, pair), (int32_t)b->merge_ranks.count);
}

void bpe_free(bpe *b) {
    obstack_free(b->texts, NULL);
    free(b->texts);
    free(b->tokens);
    free(b->added.ids);
    free(b->chat_template);
    table_free(&b->ids);
    table_free(&b->merge_ranks);
}

int64_t bpe_control(const bpe *b, const char *spelling) {
    for (int64_t i = 0; i < b->added.count; i++)
        if (strcmp(b->tokens[b->added.ids[i]].spelling.bytes, spelling) == 0) return b->added.ids[i];
    return -1;
}

bool bpe_ends_text(const bpe *b, int64_t id) {
    return id < b->count && b->tokens[id].ends_text;
}

/* ---- Merging a word's bytes ---- */

/* A part of a word is named by its first character. A tournament among the characters finds the next merge, so that a
 * long word takes n log n steps. */
typedef struct character {
    size_t offset;         /* in the spelling */
    size_t previous, next; /* parts, if it starts one */
} character;

typedef struct merge {
    int64_t rank;
    size_t left;
} merge;

static const merge no_merge = {INT64_MAX};

typedef struct word {
    char *spelling, *key;
    size_t count;
    character *characters; /* with one more for the end */
    merge *best; /* best[count + i] is the merge of part i with the next, and best[i] the better of 2i, 2i + 1 */
} word;

static string part_at(const word *w, size_t i) {
    const character *c = w->characters;
    return (string){w->spelling + c[i].offset, c[c[i].next].offset - c[i].offset};
}

static merge merge_after(const bpe *b, const word *w, size_t i) {
    if (w->characters[i].next == w->count) return no_merge;
    string left = part_at(w, i), right = part_at(w, w->characters[i].next);
    char *gap = mempcpy(w->key, left.bytes, left.length);
    *gap = ' ';
    memcpy(gap + 1, right.bytes, right.length);
    int64_t rank = table_get(&b->merge_ranks, (string){w->key, left.length + 1 + right.length});
    return rank < 0 ? no_merge : (merge){rank, i};
}

static void set_merge(word *w, size_t i, merge m) {
    w->best[w->count + i] = m;
    for (size_t at = (w->count + i) / 2; at; at /= 2) {
        merge x = w->best[2 * at], y = w->best[2 * at + 1];
        w->best[at] = x.rank < y.rank || (x.rank == y.rank && x.left < y.left) ? x : y;
    }
}

static void merge_parts(const bpe *b, word *w) {
    character *c = w->characters;
    for (size_t i = 0; i < w->count; i++) set_merge(w, i, merge_after(b, w, i));
    while (w->best[1].rank != no_merge.rank) {
        size_t left = w->best[1].left, right = c[left].next;
        c[left].next = c[right].next;
        c[c[right].next].previous = left;
        set_merge(w, right, no_merge);
        set_merge(w, left, merge_after(b, w, left));
        if (left) set_merge(w, c[left].previous, merge_after(b, w, c[left].previous));
    }
}

/* Some vocabularies lack the bytes that their training never met. Those are left out, as the reference leaves them. */
static word spell(const bpe *b, string text) {
    size_t room = 2 * text.length + 1; /* a stand-in takes two bytes at most */
    word w = {allocate(room, 1), allocate(room, 1), 0, allocate(text.length + 1, sizeof(character)),
              allocate(2 * text.length, sizeof(merge))};
    size_t offset = 0;
    for (size_t i = 0; i < text.length; i++) {
        char *at = w.spelling + offset;
        string stand_in = {at, (size_t)utf8proc_encode_char(b->stand_ins[(uint8_t)text.bytes[i]], (uint8_t *)at)};
        if (table_get(&b->ids, stand_in) < 0) continue;
        w.characters[w.count] = (character){offset, w.count - 1, w.count + 1};
        w.count++;
        offset += stand_in.length;
    }
    w.characters[w.count].offset = offset;
    return w;
}

static void encode_word(const bpe *b, string text, token_list *out) {
    word w = spell(b, text);
    string whole = {w.spelling, w.characters[w.count].offset};
    if (b->prefers_whole_words && table_get(&b->ids, whole) >= 0)
        w.characters[0].next = w.count;
    else if (w.count)
        merge_parts(b, &w);
    for (size_t i = 0; i < w.count; i = w.characters[i].next) {
        string part = part_at(&w, i);
        int64_t id = table_get(&b->ids, part);
        if (id < 0) errx(EXIT_FAILURE, "the vocabulary lacks '%.*s', which it merges", (int)part.length, part.bytes);
        push_token(out, id);
    }
    free(w.spelling);
    free(w.key);
    free(w.characters);
    free(w.best);
}

/* ---- Texts ---- */

static void encode_words(const bpe *b, string text, token_list *out) {
    while (text.length) {
        const char *start = text.bytes;
        b->skip_word(&text);
        encode_word(b, (string){start, (size_t)(text.bytes - start)}, out);
    }
}

/* The longest added token that `text` starts with, or NULL. */
static const token *added_at(const bpe *b, string text, bool finds_controls) {
    const token *longest = NULL;
    for (int64_t i = 0; b->starts_added[(uint8_t)text.bytes[0]] && i < b->added.count; i++) {
        const token *t = &b->tokens[b->added.ids[i]];
        size_t length = t->spelling.length;
        bool matches = length && length <= text.length && memcmp(text.bytes, t->spelling.bytes, length) == 0;
        bool is_wanted = finds_controls || t->kind != TOKEN_CONTROL;
        if (matches && is_wanted && (!longest || length > longest->spelling.length)) longest = t;
    }
    return longest;
}

void bpe_encode(const bpe *b, string text, bool finds_controls, token_list *out) {
    size_t start = 0;
    for (size_t at = 0; at < text.length;) {
        const token *added = added_at(b, (string){text.bytes + at, text.length - at}, finds_controls);
        if (!added) {
            at++;
            continue;
        }
        encode_words(b, (string){text.bytes + start, at - start}, out);
        push_token(out, added - b->tokens);
        start = at += added->spelling.length;
    }
    encode_words(b, (string){text.bytes + start, text.length - start}, out);
}

/* A model may have more rows than its vocabulary has tokens. Those print nothing. */
void bpe_print(const bpe *b, int64_t id, FILE *out) {
    if (id >= b->count) return;
    string spelling = b->tokens[id].spelling;
    if (b->tokens[id].kind == TOKEN_ADDED) fwrite(spelling.bytes, 1, spelling.length, out);
    while (b->tokens[id].kind == TOKEN_MERGED && spelling.length) {
        int32_t c = take_character(&spelling);
        for (int byte = 0; byte < 256; byte++)
            if (b->stand_ins[byte] == c) putc(byte, out);
    }
}
