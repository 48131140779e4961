#include "ir/scanner.h"

#include "ir/syntax.h"

enum { MAX_DEPTH = 32, MAX_DERIVED_WORDS = 1 << 24 };

/* ctype.h would follow the host's locale. */
static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_word_character(char c) {
    return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '.';
}

static int hex_digit(char c) {
    return is_digit(c) ? c - '0' : (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
}

char scan_peek(scanner *in) {
    in->at += strspn(in->at, " \t\r");
    in->blamed = in->at;
    if (*in->at == '#')
        while (in->at < in->end && *in->at != '\n') in->at++;
    return *in->at;
}

static void unexpected(scanner *in, const char *quote, const char *what) {
    unsigned char found = (unsigned char)scan_peek(in);
    word w = {in->at, 1};
    while (is_word_character(w.start[w.length - 1]) && is_word_character(w.start[w.length])) w.length++;
    if (in->at == in->end || found == '\n')
        REFUSE(in, "expected %s%s%s before the end of the line", quote, what, quote);
    if (found <= ' ' || found > '~') REFUSE(in, "expected %s%s%s, not the byte 0x%02x", quote, what, quote, found);
    REFUSE(in, "expected %s%s%s, not `%.*s`", quote, what, quote, SHOWN(w));
}

bool scan_accept(scanner *in, const char *literal) {
    size_t length = strlen(literal);
    if (scan_peek(in) != *literal || strncmp(in->at, literal, length) ||
        (is_word_character(literal[length - 1]) && is_word_character(in->at[length])))
        return false;
    in->at += length;
    return true;
}

void scan_expect(scanner *in, const char *literal) {
    if (!scan_accept(in, literal)) unexpected(in, "`", literal);
}

void scan_line_end(scanner *in) {
    if (!scan_accept(in, "\n") && in->at != in->end) unexpected(in, "", "the end of the line");
}

bool scan_item(scanner *in, int64_t count) {
    if (!count) scan_expect(in, "[");
    if (scan_accept(in, "]")) return false;
    if (count && !scan_accept(in, ",")) unexpected(in, "", "`,` or `]`");
    return true;
}

word scan_word(scanner *in, const char *what) {
    int sigil = scan_peek(in) == '%';
    word w = {in->at, sigil};
    while (is_word_character(w.start[w.length])) w.length++;
    if (w.length == sigil) unexpected(in, "", what);
    in->at += w.length;
    return w;
}

bool word_is(word w, const char *spelling) {
    return !strncmp(w.start, spelling, (size_t)w.length) && !spelling[w.length];
}

/* Reads digits, as a number of at most `limit`. */
static uint64_t scan_digits(scanner *in, int base, uint64_t limit) {
    uint64_t value = 0;
    const char *first = in->at;
    for (int digit; (digit = hex_digit(*in->at)) >= 0 && digit < base; in->at++) {
        if (value > (limit - digit) / base) REFUSE(in, "the number is too large");
        value = value * base + digit;
    }
    if (in->at == first) unexpected(in, "", "a number");
    return value;
}

lz_dtype scan_dtype(scanner *in) {
    word name = scan_word(in, "a dtype");
    for (int d = 0; d < DTYPE_COUNT; d++)
        if (word_is(name, lz_dtype_name(d))) return d;
    return REFUSE(in, "there is no dtype `%.*s`", SHOWN(name));
}

int64_t scan_integer(scanner *in) {
    bool is_negative = scan_accept(in, "-");
    uint64_t magnitude = scan_digits(in, 10, (uint64_t)INT64_MAX + is_negative);
    return (int64_t)(is_negative ? -magnitude : magnitude);
}

static double scan_real(scanner *in) {
    bool is_negative = scan_accept(in, "-");
    uint64_t bits = UINT64_C(0x7ff) << 52;
    double value;
    if (scan_accept(in, "nan")) {
        uint64_t fraction = NAN_USUAL_FRACTION;
        if (!strncmp(in->at, "(0x", 3)) {
            in->at += 3;
            if (!(fraction = scan_digits(in, 16, NAN_FRACTION_MASK))) REFUSE(in, "a NaN's fraction cannot be zero");
            scan_expect(in, ")");
        }
        bits |= fraction;
    } else if (!scan_accept(in, "inf")) {
        if (!is_digit(*in->at)) unexpected(in, "", "a number");
        char *end;
        value = text_to_real(in->at, &end);
        in->at = end;
        memcpy(&bits, &value, sizeof bits);
    }
    bits |= (uint64_t)is_negative << 63;
    memcpy(&value, &bits, sizeof value);
    return value;
}

number scan_number(scanner *in, lz_dtype dtype) {
    dtype_kind kind = kind_of(dtype);
    number value = {.real = 0, .imag = 0};
    if (kind == KIND_BOOL) {
        value.integer = scan_accept(in, "true");
        if (!value.integer && !scan_accept(in, "false")) unexpected(in, "", "`true` or `false`");
    } else if (dtype == LZ_UINT64) {
        scan_peek(in);
        value.integer = (int64_t)scan_digits(in, 10, UINT64_MAX);
    } else if (kind == KIND_INTEGER) {
        value.integer = scan_integer(in);
    } else if (kind == KIND_COMPLEX && scan_accept(in, "(")) {
        value.real = scan_real(in);
        scan_expect(in, ",");
        value.imag = scan_real(in);
        scan_expect(in, ")");
    } else {
        value.real = scan_real(in);
    }
    return value;
}

const char *scan_string(scanner *in) {
    scan_expect(in, "\"");
    char *string = arena_allocate(in->arena, strcspn(in->at, "\n") + 1);
    for (char *to = string; *in->at != '"'; to++) {
        const char *c = in->blamed = in->at;
        if (!*c || *c == '\n') REFUSE(in, "the string has no closing quote");
        if (*c != '\\') {
            *to = *in->at++;
        } else if (c[1] == '"' || c[1] == '\\') {
            *to = c[1];
            in->at += 2;
        } else if (c[1] == 'x' && hex_digit(c[2]) >= 0 && hex_digit(c[3]) >= 0 && (c[2] != '0' || c[3] != '0')) {
            *to = (char)(hex_digit(c[2]) * 16 + hex_digit(c[3]));
            in->at += 4;
        } else {
            REFUSE(in, "the escapes are \\\", \\\\, and \\x with two digits, not both zero");
        }
    }
    in->at++;
    return string;
}

/* ---- Names ---- */

static definition *place_of(const scanner *in, word name) {
    for (uint64_t at = hash_word(hash_bytes(0, name.start, (size_t)name.length), 0);; at++) {
        definition *d = &in->definitions[at & (uint64_t)(in->definition_capacity - 1)];
        if (!d->name.start || (d->name.length == name.length && !memcmp(d->name.start, name.start, name.length)))
            return d;
    }
}

void scan_define(scanner *in, definition d) {
    if (2 * in->definition_count >= in->definition_capacity) {
        definition *old = in->definitions;
        int old_capacity = in->definition_capacity;
        in->definition_capacity = old_capacity ? 2 * old_capacity : 64;
        in->definitions = ARENA_NEW(in->arena, definition, in->definition_capacity);
        for (int i = 0; i < old_capacity; i++)
            if (old[i].name.start) *place_of(in, old[i].name) = old[i];
    }
    in->blamed = d.name.start;
    definition *place = place_of(in, d.name);
    if (place->name.start) REFUSE(in, "`%.*s` is defined twice", SHOWN(d.name));
    *place = d;
    in->definition_count++;
}

definition scan_lookup(scanner *in, word name) {
    definition d = in->definitions ? *place_of(in, name) : (definition){0};
    if (!d.name.start) REFUSE(in, "`%.*s` is not defined on an earlier line", SHOWN(name));
    return d;
}

/* ---- Extents ---- */

static bool at_axis(scanner *in) {
    return scan_peek(in) == 'd' && is_digit(in->at[1]);
}

int scan_axis(scanner *in) {
    if (!at_axis(in)) unexpected(in, "", "an axis such as `d0`");
    in->at++;
    return (int)scan_digits(in, 10, LZ_MAX_RANK - 1);
}

static extent scan_derived(scanner *in, bool is_prefix) {
    symbols *s = in->symbols;
    scan_expect(in, "(");
    extent count = scan_extent(in);
    int index = extent_atom(s, count);
    if (index < 0 || s->atoms[index].kind != ATOM_COUNT) REFUSE(in, "expected a count symbol such as `n0`");
    scan_expect(in, ",");
    extent operand = scan_extent(in);
    scan_expect(in, ")");
    if (is_ragged(s, operand) && !extent_is(polynomial_of(s, operand)->count, count))
        REFUSE(in, "the sum is not over its operand's components");
    if (s->atom_count >= MAX_TEXT_SYMBOLS ||
        (is_prefix && symbols_table_words(s, s->bindings) + extent_hint(s, count) > MAX_DERIVED_WORDS))
        fail(s->failure, LZ_ERROR_LIMIT, "the text has too many sums over components");
    return is_prefix ? extent_prefix(s, count, operand) : extent_total(s, count, operand);
}

static extent scan_function(scanner *in, atom_kind kind) {
    symbols *s = in->symbols;
    scan_expect(in, "(");
    extent operand = scan_extent(in);
    scan_expect(in, ",");
    extent other = scan_extent(in);
    scan_expect(in, ")");
    if (s->atom_count >= MAX_TEXT_SYMBOLS)
        fail(s->failure, LZ_ERROR_LIMIT, "a text may have at most %d symbols", MAX_TEXT_SYMBOLS);
    if (kind == ATOM_QUOTIENT) return extent_floor_quotient(s, operand, other);
    return (kind == ATOM_MINIMUM ? extent_minimum : extent_maximum)(s, operand, other);
}

static extent scan_factor(scanner *in) {
    if (is_digit(scan_peek(in))) return extent_of((int64_t)scan_digits(in, 10, -SMALLEST_CONSTANT));
    if (scan_accept(in, "(")) {
        extent inner = scan_extent(in);
        scan_expect(in, ")");
        return inner;
    }
    if (*in->at == '%' || at_axis(in)) unexpected(in, "", "a size");
    word name = scan_word(in, "a size");
    if (word_is(name, "total") || word_is(name, "prefix")) return scan_derived(in, word_is(name, "prefix"));
    if (word_is(name, "floor")) return scan_function(in, ATOM_QUOTIENT);
    if (word_is(name, "min") || word_is(name, "max"))
        return scan_function(in, word_is(name, "min") ? ATOM_MINIMUM : ATOM_MAXIMUM);
    return scan_lookup(in, name).extent;
}

/* A sum of products. With a map, a product that includes an axis is that axis's step, and the others
 * make up the result. */
static extent scan_sum(scanner *in, axis_map *map) {
    if (++in->depth > MAX_DEPTH) fail(in->symbols->failure, LZ_ERROR_LIMIT, "parentheses are nested too deeply");
    extent sum = extent_of(0);
    for (extent term = extent_of(scan_accept(in, "-") ? -1 : 1); !extent_is(term, 0);
         term = extent_of(scan_accept(in, "+") ? 1 : -scan_accept(in, "-"))) {
        int axis = NO_AXIS;
        do {
            if (!map || axis != NO_AXIS || !at_axis(in)) {
                term = extent_mul(in->symbols, term, scan_factor(in));
                continue;
            }
            axis = scan_axis(in);
            if (axis >= map->rank) REFUSE(in, "there is no axis d%d at rank %d", axis, map->rank);
            if (map->sources[axis] != NO_AXIS) REFUSE(in, "d%d is used twice; merge the source's axes first", axis);
        } while (scan_accept(in, "*"));
        if (axis == NO_AXIS) {
            sum = extent_add(in->symbols, sum, term);
        } else {
            map->sources[axis] = (int8_t)map->source_rank;
            map->steps[axis] = term;
        }
    }
    in->depth--;
    return sum;
}

extent scan_extent(scanner *in) {
    return scan_sum(in, NULL);
}

void scan_index(scanner *in, axis_map *map) {
    map->starts[map->source_rank] = scan_sum(in, map);
    map->source_rank++;
}
