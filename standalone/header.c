/* A model's header: for each function, a struct of its arguments and results, and two C functions that take it. */
#include "standalone/embedded.h"
#include "standalone/standalone.h"

/* What C, C++ or their headers would take for something else. */
static const char reserved_words[] =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "
    "co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue "
    "decltype "
    "default delete do double dynamic_cast else enum errno explicit export extern false float for friend goto i386 if "
    "imaginary inline int int8_t int16_t int32_t int64_t linux long math_errhandling mutable namespace new noexcept "
    "noreturn not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires "
    "restrict "
    "return sched_priority short signed size_t sizeof st_atime st_ctime st_mtime static static_assert static_cast "
    "stderr "
    "stdin stdout struct switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual "
    "uint8_t uint16_t uint32_t uint64_t union unix unsigned using virtual void volatile wchar_t while xor xor_eq";

static member member_of_case(const portable *p, int index) {
    const graph *g = &p->body.graph;
    bool is_result = index >= p->arguments.count;
    port own = is_result ? p->results.items[index - p->arguments.count] : p->arguments.items[index];
    const node *n = is_result ? g->outputs[own.index].value : g->nodes[own.index];
    member m = {NULL, n, own.kind == PORT_FIXED_NUMBER ? PORT_NUMBER : own.kind, n->rank, is_result};
    for (int i = 0; i < g->output_count; i++) m.is_written |= g->outputs[i].overwrites == n;
    return m;
}

void describe_members(model_build *b, built_function *f) {
    word_set taken = {0};
    add_words(&b->arena, &taken, reserved_words);
    f->argument_count = f->source->cases->arguments.count;
    f->result_count = f->source->cases->results.count;
    f->members = ARENA_NEW(&b->arena, member, f->argument_count + f->result_count);
    for (int i = 0; i < f->argument_count + f->result_count; i++) {
        bool is_result = i >= f->argument_count;
        const char *name = is_result ? f->source->result_names[i - f->argument_count] : f->source->argument_names[i];
        member *m = &f->members[i];
        *m = member_of_case(f->source->cases, i);
        m->name = unique_identifier(&b->arena, &taken, is_result ? "result" : "argument", name);
        for (const portable *p = f->source->cases->next; p; p = p->next) {
            member other = member_of_case(p, i);
            if (other.kind != m->kind || other.node->dtype != m->node->dtype || (!is_result && other.rank != m->rank))
                fail(&b->failure, LZ_ERROR_UNSUPPORTED, "the type of %s depends on the sizes, so C cannot declare it",
                     m->name);
            m->rank = (int)larger(m->rank, other.rank);
            m->is_written |= other.is_written;
        }
    }
}

const char **names_of_sizes(model_build *b, const built_function *f, const built_case *c) {
    const char **names = ARENA_NEW(&b->arena, const char *, c->conditions.symbols.atom_count);
    word_set taken = {0};
    for (int i = 0; i < c->sizes.count; i++) {
        const free_size *size = &c->sizes.items[i];
        const char *own = c->portable->size_names[size->atom];
        const char *source = size->argument < 0 ? NULL : f->members[size->argument].name;
        if (own || !source)
            names[i] = unique_identifier(&b->arena, &taken, "size",
                                         own                                  ? own
                                         : size->argument == SIZE_IS_MEASURED ? "measured"
                                                                              : "");
        else if (c->conditions.symbols.atoms[i].kind == ATOM_RAGGED)
            names[i] = spell(&b->arena, "%s.lengths%d", source, size->dim);
        else
            names[i] = size->dim == NO_AXIS ? source : spell(&b->arena, "%s.shape[%d]", source, size->dim);
    }
    return names;
}

/* A 16-bit float is its bits, and a complex number is two reals. */
static const char *element_type(arena *a, lz_dtype dtype) {
    if (is_half(dtype)) return "uint16_t";
    if (kind_of(dtype) >= KIND_FLOAT) return real_dtype(dtype) == LZ_FLOAT32 ? "float" : "double";
    return dtype == LZ_BOOL ? "bool" : spell(a, "%s_t", lz_dtype_name(dtype));
}

static const char *describe_type(model_build *b, const built_function *f, const node *n) {
    built_case *c = f->cases.items[0];
    extent shape[LZ_MAX_RANK];
    for (int i = 0; i < n->rank; i++) shape[i] = among_conditions(c, shape_of(n)[i]);
    const char **names = names_of_sizes(b, f, c);
    text_add(&b->scratch, "%s[", lz_dtype_name(n->dtype));
    for (int i = 0; i < n->rank; i++) {
        text_add(&b->scratch, "%s", i ? ", " : "");
        extent_describe(&b->scratch, &c->conditions.symbols, shape[i], names);
    }
    text_add(&b->scratch, "]");
    return take_scratch(b);
}

static void print_member(model_build *b, page *out, const built_function *f, int index) {
    arena *a = out->a;
    const member *m = &f->members[index];
    const node *n = m->node;
    bool is_result = index >= f->argument_count;
    if (m->kind == PORT_NUMBER) {
        dtype_kind kind = kind_of(n->dtype);
        PUT(out, "%s %s%s;", element_type(a, kind == KIND_BOOL ? LZ_BOOL : number_dtype(kind)), m->name,
            kind == KIND_COMPLEX ? "[2]" : "");
        return;
    }
    const char *fields = spell(a, "%s%s *data;", m->is_written ? "" : "const ", element_type(a, n->dtype));
    if (is_result) fields = spell(a, "%s size_t capacity, count; int rank;", fields);
    if (m->rank) fields = spell(a, "%s int64_t shape[%d];", fields, m->rank);
    for (int i = 0; !is_result && i < n->rank; i++)
        if (is_ragged(&f->source->cases->body.symbols, shape_of(n)[i]))
            fields = spell(a, "%s const int64_t *lengths%d;", fields, i);
    PUT(out, "struct { %s } %s; /* %s%s%s */", fields, m->name, m->kind == PORT_NESTED ? "nested " : "",
        describe_type(b, f, n), m->is_written && !is_result ? ", written" : "");
}

static void print_declarations(model_build *b, page *out, const built_function *f) {
    PUT(out, "typedef struct %s {", f->type);
    for (int i = 0; i < f->argument_count + f->result_count; i++) {
        if (!i || i == f->argument_count) PUT(out, "/* %s */", i < f->argument_count ? "Arguments" : "Results");
        print_member(b, out, f, i);
    }
    if (!f->argument_count && !f->result_count) PUT(out, "char unused;");
    PUT(out, "} %s;\n", f->type);
    PUT(out, "%s_status %s(%s_model *model, %s *call);", b->name, f->prepare, b->name, f->type);
    PUT(out, "%s_status %s(%s_model *model, %s *call);\n", b->name, f->run, b->name, f->type);
}

static const char how_to_call[] =
    "/* To call a function, fill in its arguments, prepare the call, give each result `data` with a `capacity` of at\n"
    " * least `count` elements, and run it. Tensors are row-major.\n"
    " *\n"
    " * Preparing checks the shapes, sets each result's `count`, `rank` and `shape`, and reserves memory. Do it again\n"
    " * when the sizes change; it costs next to nothing if the memory is enough. Running checks and sets the same, "
    "and\n"
    " * allocates nothing. */\n\n";

const char *print_header(model_build *b) {
    page out = {&b->arena};
    const char *capitals = in_capitals(out.a, b->name);
    PUT(&out, GENERATED_MARK " %s. The interface of %s.c. */", lz_version(), as_comment(out.a, b->file_name));
    PUT(&out, "#ifndef %s_MODEL_H\n#define %s_MODEL_H\n", capitals, capitals);
    put_text(&out, "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n\n");
    put_text(&out, "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
    put_text(&out, with_model_name(b, embedded_interface.declarations->text));
    put_text(&out, "\n");
    put_text(&out, how_to_call);
    for (int i = 0; i < b->functions.count; i++) print_declarations(b, &out, b->functions.items[i]);
    put_text(&out, "#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
    return page_text(&out);
}
