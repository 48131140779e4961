/* Reading the words of IR text: names, numbers, strings and extents. Nothing here crosses the end of a
 * line but scan_line_end. Errors go to the table's failure, which must have an escape. */
#ifndef IR_SCANNER_H
#define IR_SCANNER_H

#include "ir/graph.h"

enum { MAX_TEXT_SYMBOLS = 4096 };

typedef struct word {
    const char *start;
    int length;
} word;

/* What a name stands for: a node, or else an extent. */
typedef struct definition {
    word name;
    node *node;
    extent extent;
} definition;

typedef struct scanner {
    arena *arena;
    symbols *symbols;
    const char *start, *end; /* a zero byte stands at `end` */
    const char *at;
    const char *blamed; /* where an error would be reported: the latest word, unless the caller moves it */
    int depth;          /* of parentheses */
    definition *definitions;
    int definition_count, definition_capacity;
} scanner;

#define REFUSE(in, ...) fail((in)->symbols->failure, LZ_ERROR_FORMAT, __VA_ARGS__)

/* The arguments of a "%.*s" that shows the start of a word. */
#define SHOWN(w) (int)smaller((w).length, 40), (w).start

/* The next character after blanks and comments, without taking it. */
char scan_peek(scanner *in);

/* Takes `literal` if it comes next. One that ends in a letter must end a word. */
bool scan_accept(scanner *in, const char *literal);
void scan_expect(scanner *in, const char *literal);
void scan_line_end(scanner *in);

/* Steps through `[a, b, c]`: returns whether an item follows the `count` that were read. */
bool scan_item(scanner *in, int64_t count);

/* Letters, digits, `_` and `.`, after `%` for a node. `what` is for the error. */
word scan_word(scanner *in, const char *what);
bool word_is(word w, const char *spelling);

lz_dtype scan_dtype(scanner *in);
int64_t scan_integer(scanner *in);
number scan_number(scanner *in, lz_dtype dtype);
const char *scan_string(scanner *in);

/* An axis such as `d2`. */
int scan_axis(scanner *in);

extent scan_extent(scanner *in);

/* Reads the index along the next source axis of `map`, whose own axes are already counted. */
void scan_index(scanner *in, axis_map *map);

void scan_define(scanner *in, definition d);
definition scan_lookup(scanner *in, word name);

#endif
