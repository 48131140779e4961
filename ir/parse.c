/* The lines of IR text. Each node is made exactly as written, and verified at once. */
#include "ir/parse.h"

#include "ir/foreign.h"
#include "ir/fourier.h"
#include "ir/linalg.h"
#include "ir/requirements.h"
#include "ir/scanner.h"
#include "ir/syntax.h"
#include "ir/verify.h"

typedef struct parser {
    scanner in;
    graph_builder *graph;
    const char *source;
    size_t length;
    body_census census;
} parser;

static void require_rank(scanner *in, int count) {
    if (count == LZ_MAX_RANK) fail(in->symbols->failure, LZ_ERROR_LIMIT, "a value may have at most %d axes", count);
}

static int64_t parse_size(scanner *in) {
    int64_t size = scan_integer(in);
    if (size < 0 || size > LZ_MAX_ELEMENTS) REFUSE(in, "a size must be from 0 to 2^48");
    return size;
}

static extent parse_ragged_symbol(scanner *in) {
    symbols *s = in->symbols;
    scan_expect(in, "[");
    extent count = scan_lookup(in, scan_word(in, "a count symbol such as `n0`")).extent;
    if (is_constant(count) || s->atoms[extent_atom(s, count)].kind != ATOM_COUNT)
        REFUSE(in, "expected a count symbol such as `n0`");
    scan_expect(in, "]");
    scan_expect(in, "=");
    LIST(int64_t) sizes = {0};
    while (scan_item(in, sizes.count)) {
        int64_t size = parse_size(in);
        LIST_PUSH(in->arena, sizes, size);
    }
    if (sizes.count != extent_hint(s, count)) REFUSE(in, "the symbol needs one size for each component");
    return extent_ragged_variable(s, count, sizes.items);
}

static void parse_symbol(scanner *in) {
    static const char letters[] = "isnr"; /* from ATOM_INTEGER on */
    word name = scan_word(in, "a symbol");
    const char *letter = strchr(letters, *name.start);
    if (!letter || name.length < 2 || (int)strspn(name.start + 1, "0123456789") != name.length - 1)
        REFUSE(in, "a symbol's name is i, s, n or r and then a number");
    if (in->symbols->atom_count >= MAX_TEXT_SYMBOLS)
        fail(in->symbols->failure, LZ_ERROR_LIMIT, "a text may have at most %d symbols", MAX_TEXT_SYMBOLS);
    atom_kind kind = (atom_kind)(ATOM_INTEGER + (letter - letters));
    if (kind != ATOM_RAGGED) scan_expect(in, "=");
    extent value = kind == ATOM_RAGGED
                       ? parse_ragged_symbol(in)
                       : extent_variable(in->symbols, kind, kind == ATOM_INTEGER ? scan_integer(in) : parse_size(in));
    scan_define(in, (definition){name, .extent = value});
}

/* A requirement becomes one of the table's guards. */
static void parse_requirement(scanner *in) {
    symbols *s = in->symbols;
    const char *start = in->blamed;
    bool holds = !scan_accept(in, "not");
    extent left = scan_extent(in);
    bool is_equality = scan_accept(in, "==");
    if (!is_equality) scan_expect(in, ">=");
    extent right = scan_extent(in);
    bool was_recording = s->records_guards;
    s->records_guards = true;
    bool answer = is_equality ? extent_equal(s, left, right) : extent_at_most(s, right, left);
    s->records_guards = was_recording;
    in->blamed = start;
    if (answer != holds) REFUSE(in, "the symbols' declared values do not meet this requirement");
}

static node *parse_operand(scanner *in) {
    if (scan_peek(in) != '%') scan_expect(in, "%");
    return scan_lookup(in, scan_word(in, "a node's name")).node;
}

static ir_op parse_op(scanner *in) {
    word name = scan_word(in, "an op");
    for (int op = 0; op < OP_COUNT; op++)
        if (word_is(name, op_table[op].name)) return op;
    return REFUSE(in, "there is no op `%.*s`", SHOWN(name));
}

/* `[0, 2]`, or `[d0, d2]` if `are_named`. */
static axis_set parse_axes(scanner *in, bool are_named) {
    axis_set axes = 0;
    while (scan_item(in, count_axes(axes))) {
        int64_t axis = are_named ? scan_axis(in) : scan_integer(in);
        if (axis < 0 || axis >= LZ_MAX_RANK || axes >> axis)
            REFUSE(in, "axes must ascend, from 0 to %d", LZ_MAX_RANK - 1);
        axes |= axis_bit((int)axis);
    }
    return axes;
}

static int parse_contraction(scanner *in, node **operands, int64_t *attributes) {
    for (int k = 0; k < 2; k++) {
        operands[k] = parse_operand(in);
        attributes[k] = parse_axes(in, true);
        scan_expect(in, k ? "->" : ",");
    }
    attributes[2] = parse_axes(in, true);
    if (!scan_accept(in, "precision")) return 3;
    scan_expect(in, "=");
    attributes[3] = scan_accept(in, precision_name(PRECISION_HIGH)) ? PRECISION_HIGH : PRECISION_MEDIUM;
    if (attributes[3] == PRECISION_MEDIUM) scan_expect(in, precision_name(PRECISION_MEDIUM));
    return 4;
}

/* An update's map has the axes of its value, which stands after it. */
static int parse_mapped(scanner *in, const node_parts *parts, node **operands, int64_t *attributes) {
    operands[0] = parse_operand(in);
    const char *start = in->blamed;
    axis_map map = {parts->op == OP_VIEW ? parts->rank : LZ_MAX_RANK};
    memset(map.sources, NO_AXIS, sizeof map.sources);
    while (scan_item(in, map.source_rank)) {
        require_rank(in, map.source_rank);
        scan_index(in, &map);
    }
    const extent *sizes = parts->shape;
    if (parts->op == OP_UPDATE) {
        scan_expect(in, ",");
        operands[1] = parse_operand(in);
        sizes = shape_of(operands[1]);
        for (; map.rank > operands[1]->rank; map.rank--)
            if (map.sources[map.rank - 1] != NO_AXIS) REFUSE(in, "the value has no axis d%d", map.rank - 1);
    }
    in->blamed = start;
    if (map.source_rank != operands[0]->rank) REFUSE(in, "the source needs %d indices", operands[0]->rank);
    memcpy(map.sizes, sizes, sizeof(extent) * map.rank);
    return map_attributes(&map, attributes);
}

static int parse_foreign_name(scanner *in) {
    word name = scan_word(in, "a foreign op's name");
    const lz_foreign_op *op = foreign_named(name.start, (size_t)name.length);
    return op ? op->number : REFUSE(in, "the foreign op `%.*s` is not registered", SHOWN(name));
}

static int64_t scan_subject(scanner *in) {
    for (int r = 0; r < REQUIREMENT_COUNT; r++)
        if (scan_accept(in, requirement_of_subject(subject_of_requirement(r))->word)) return subject_of_requirement(r);
    return scan_accept(in, "divisor") ? CHECK_DIVISOR : scan_integer(in);
}

static int parse_choice(scanner *in, const char *what, const char *(*word_of)(int64_t), int count) {
    word given = scan_word(in, what);
    for (int i = 0; i < count; i++)
        if (strlen(word_of(i)) == (size_t)given.length && !memcmp(word_of(i), given.start, (size_t)given.length))
            return i;
    return REFUSE(in, "`%.*s` is not %s", SHOWN(given), what);
}

static int parse_fields(scanner *in, ir_op op, int64_t *attributes) {
    int count = 0;
    for (const field *f = fields_of(op); f->name; f++, count++) {
        if (f->kind != FIELD_SUBJECT) {
            scan_expect(in, f->name);
        } else if (!scan_accept(in, f->name)) {
            attributes[count] = CHECK_INDEX;
            continue;
        }
        scan_expect(in, "=");
        switch (f->kind) {
        case FIELD_INTEGER: attributes[count] = scan_integer(in); break;
        case FIELD_FLAG: attributes[count] = scan_number(in, LZ_BOOL).integer; break;
        case FIELD_AXES: attributes[count] = parse_axes(in, false); break;
        case FIELD_SUBJECT: attributes[count] = scan_subject(in); break;
        case FIELD_FOREIGN: attributes[count] = parse_foreign_name(in); break;
        case FIELD_METHOD: attributes[count] = parse_choice(in, "a method", method_word, METHOD_COUNT); break;
        case FIELD_FFT_KIND: attributes[count] = parse_choice(in, "a kind of FFT", fft_word, FFT_KIND_COUNT); break;
        case FIELD_EXTENT: attributes[count] = scan_extent(in).code; break;
        }
    }
    return count;
}

static node *parse_node(scanner *in, graph_builder *g) {
    extent shape[LZ_MAX_RANK];
    node *operands[MAX_OPERANDS];
    int64_t attributes[MAX_ATTRIBUTES];
    node_parts parts = {.shape = shape, .operands = operands, .attributes = attributes};
    word name = scan_word(in, "a node's name");
    bool is_typed = scan_peek(in) != '=';
    if (is_typed) scan_expect(in, ":");
    parts.dtype = is_typed ? scan_dtype(in) : LZ_BOOL;
    for (; is_typed && scan_item(in, parts.rank); parts.rank++) {
        require_rank(in, parts.rank);
        shape[parts.rank] = scan_extent(in);
    }
    scan_expect(in, "=");
    parts.op = parse_op(in);
    parts.arity = op_table[parts.op].arity;
    const char *op_name = in->blamed;
    if (is_typed == (op_table[parts.op].class == CLASS_SEVERAL))
        REFUSE(in, is_typed ? "`%s` has no type" : "`%s` needs a type, as in `%%0: float32[4] = ...`",
               op_table[parts.op].name);
    if (parts.op == OP_TUPLE) parts.arity = scan_peek(in) == '%';

    if (parts.op == OP_CONTRACT) {
        parts.attribute_count = parse_contraction(in, operands, attributes);
    } else if (parts.op == OP_VIEW || parts.op == OP_UPDATE) {
        parts.attribute_count = parse_mapped(in, &parts, operands, attributes);
    } else if (parts.op == OP_SCALAR || parts.op == OP_CONSTANT) {
        parts.value = scan_number(in, parts.dtype);
    } else {
        for (int k = 0; k < parts.arity; k++) {
            if (k) scan_expect(in, ",");
            operands[k] = parse_operand(in);
        }
        bool may_have_more = (parts.op == OP_TUPLE && parts.arity) || is_foreign(parts.op) || parts.op == OP_LINALG ||
                             parts.op == OP_QUANTIZED_PRODUCT;
        while (may_have_more && parts.arity < MAX_OPERANDS && scan_accept(in, ","))
            operands[parts.arity++] = parse_operand(in);
        parts.attribute_count = parse_fields(in, parts.op, attributes);
    }
    g->label = scan_accept(in, "@") ? scan_string(in) : NULL;

    in->blamed = op_name;
    node *n = parts.op == OP_CONSTANT ? ir_constant(&g->base, parts.dtype, parts.rank, shape, parts.value)
                                      : ir_make(&g->base, &parts);
    g->label = NULL;
    verify_node(in->symbols, n);
    scan_define(in, (definition){name, n});
    in->blamed = op_name;
    return n;
}

static void parse_output(scanner *in, graph_builder *g, bool *is_overwritten) {
    const char *start = in->blamed;
    graph_output output = {parse_operand(in)};
    if (scan_accept(in, "overwrites")) output.overwrites = parse_operand(in);
    in->blamed = start;
    if (g->outputs.count == MAX_GRAPH_NODES) fail(g->base.failure, LZ_ERROR_LIMIT, "the text has too many outputs");
    verify_output(in->symbols, output, is_overwritten);
    LIST_PUSH(g->arena, g->outputs, output);
}

/* Returns whether there is another line that is not blank. */
static bool skip_blank_lines(scanner *in) {
    while (scan_accept(in, "\n")) continue;
    return in->at != in->end;
}

static void parse_text(void *state) {
    parser *p = state;
    scanner *in = &p->in;
    graph_builder *g = p->graph;
    if (p->length > MAX_IR_TEXT_BYTES) fail(g->base.failure, LZ_ERROR_LIMIT, "IR text may be at most 1 GiB long");
    char *copy = arena_allocate(g->arena, p->length + 1);
    if (p->length) memcpy(copy, p->source, p->length);
    for (char *c = copy; (c = strchr(c, '\r')); c++)
        if (c[1] != '\n') *c = '\n';
    in->end = copy + p->length;
    in->at = in->start = copy + (strncmp(copy, "\xef\xbb\xbf", 3) ? 0 : 3);

    skip_blank_lines(in);
    if (!scan_accept(in, IR_TEXT_MAGIC)) REFUSE(in, "IR text starts with `%s %d`", IR_TEXT_MAGIC, IR_TEXT_VERSION);
    int64_t version = scan_integer(in);
    if (version < 1 || version > IR_TEXT_VERSION) REFUSE(in, "this library reads versions 1 to %d", IR_TEXT_VERSION);
    bool *is_overwritten = NULL;
    while (scan_line_end(in), skip_blank_lines(in)) {
        if (scan_accept(in, "output")) {
            if (!is_overwritten) is_overwritten = ARENA_NEW(g->arena, bool, g->nodes.count + 1);
            parse_output(in, g, is_overwritten);
        } else if (is_overwritten) {
            REFUSE(in, "only outputs may follow an output");
        } else if (scan_accept(in, "symbol")) {
            parse_symbol(in);
        } else if (scan_accept(in, "derived")) {
            scan_extent(in);
        } else if (scan_accept(in, "require")) {
            parse_requirement(in);
        } else if (*in->at == '%') {
            verify_bodies(&p->census, in->symbols, parse_node(in, g));
        } else {
            REFUSE(
                in,
                "a line starts with a node's name such as `%%0`, or with `symbol`, `derived`, `require` or `output`");
        }
    }
    verify_symbols(in->symbols);
}

bool graph_parse(graph_builder *g, const char *file, const char *source, size_t length) {
    parser p = {{g->arena, g->base.symbols}, g, source, length, {g->arena}};
    failure *f = g->base.failure;
    if (attempt(f, parse_text, &p)) return true;

    int line = 1, column = 1;
    for (const char *c = p.in.start; c != p.in.blamed; c++) {
        line += *c == '\n';
        column = *c == '\n' ? 1 : column + ((*c & 0xc0) != 0x80);
    }
    failure cause = *f;
    f->status = LZ_OK;
    return fail(f, cause.status == LZ_ERROR_ARGUMENT ? LZ_ERROR_FORMAT : cause.status, "%.200s:%d:%d: %s", file, line,
                column, cause.message);
}
