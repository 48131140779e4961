/* A model's C file. Of the library's own sources it gets only the declarations that it needs, and of the product
 * kernels only the forms that it calls. Those are compiled once for each instruction set, by the file's including
 * itself, as the library's build compiles their own files several times. */
#include <inttypes.h>

#include "kernels/cpu/emit/emit.h"
#include "standalone/embedded.h"
#include "standalone/standalone.h"

const char *with_model_name(model_build *b, const char *code) {
    static const char placeholder[] = "standalone_";
    const char *capitals = in_capitals(&b->arena, b->name);
    for (const char *at; (at = strcasestr(code, placeholder)); code = at + strlen(placeholder))
        text_add(&b->scratch, "%.*s%s_", (int)(at - code), code, *at == 's' ? b->name : capitals);
    text_add(&b->scratch, "%s", code);
    return take_scratch(b);
}

/* ---- What is needed of a part ---- */

/* Adds to `mentioned` all that those declarations mention. */
static bool *needed_declarations(arena *a, const embedded_part *part, word_set *mentioned) {
    bool *is_needed = ARENA_NEW(a, bool, part->count);
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (int i = part->count - 1; i >= 0; i--) {
            const embedded_declaration *d = &part->declarations[i];
            bool is_nameless = !*d->names && !*d->macros;
            if (is_needed[i] ||
                !(is_nameless || has_any_word(mentioned, d->names) || has_any_word(mentioned, d->macros)))
                continue;
            has_grown = is_needed[i] = true;
            add_words(a, mentioned, d->text);
        }
    }
    return is_needed;
}

static void print_declarations(model_build *b, page *out, const embedded_part *part, const bool *is_needed) {
    const char *heading = "";
    for (const embedded_declaration *d = part->declarations; d < part->declarations + part->count; d++) {
        if (!is_needed[d - part->declarations]) continue;
        if (*d->heading && strcmp(d->heading, heading) != 0) PUT(out, "%s", heading = d->heading);
        PUT(out, "%s", with_model_name(b, d->text));
    }
}

static void print_tuning(page *out, const word_set *mentioned, const tuning *t) {
    const char *members = "", *values = "";
#define X(type, name, value, unit, reason) {#name, (int64_t)t->name},
    const struct {
        const char *name;
        int64_t value;
    } parameters[] = { TUNING(X) };
#undef X
    for (int i = 0; i < COUNT_OF(parameters); i++) {
        if (!has_any_word(mentioned, parameters[i].name)) continue;
        members = joined(out->a, members, ", ", parameters[i].name);
        values = joined(out->a, values, ", ", spell(out->a, "%" PRId64, parameters[i].value));
    }
    if (*members) PUT(out, "static const struct { int64_t %s; } default_tuning = {%s};\n", members, values);
}

void check_interface_names(model_build *b) {
    arena *a = &b->arena;
    word_set own = {0};
    add_words(a, &own,
              with_model_name(b, "standalone_model standalone_status standalone_open standalone_open_bytes "
                                 "standalone_close standalone_error standalone_reset standalone_seed"));
    for (int i = 0; i < b->functions.count; i++) {
        const built_function *f = b->functions.items[i];
        const char *names = spell(a, "%s %s %s", f->type, f->run, f->prepare);
        if (has_any_word(&own, names))
            fail(&b->failure, LZ_ERROR_ARGUMENT, "function %s needs another name in C", f->name);
        add_words(a, &own, names);
    }
    bool collides = false;
    for (int i = 0; i < embedded_runtime.count; i++) {
        const char *names = embedded_runtime.declarations[i].names;
        collides |= !strstr(names, "standalone_") && has_any_word(&own, names);
    }
    if (collides) fail(&b->failure, LZ_ERROR_ARGUMENT, "the C has other uses for the name %s; choose another", b->name);
}

/* ---- The product kernels ---- */

typedef enum part_number { FLOATS_PART, BYTES_PART, QUANTIZED_PART, PACKED_FLOATS_PART, PART_COUNT } part_number;

static const struct {
    const char *name;
    const embedded_part *source;
    bool multiplies_bytes;
} parts[PART_COUNT] = {
    {"floats", &embedded_floats, false},
    {"bytes", &embedded_bytes, true},
    {"quantized", &embedded_quantized, true},
    {"packed", &embedded_packed_floats, false},
};

/* Each is a member of kernel_set, and a function of its part. */
static const struct {
    const char *name, *description;
    const char *caller; /* which the plans mention if they need it */
    part_number part;
} entries[] = {
    {"multiply_floats", "tiled_product", "multiply_floats", FLOATS_PART},
    {"multiply_bytes", "tiled_product", "multiply_bytes", BYTES_PART},
    {"multiply_quantized", "tiled_quantized_product", "run_quantized_product", QUANTIZED_PART},
    {"multiply_packed_floats", "packed_float_product", "run_packed_product", PACKED_FLOATS_PART},
    {"convolve_part", "convolution_part", "run_convolution", PACKED_FLOATS_PART},
};

typedef struct instruction_set {
    const char *name, *base; /* one with dot products of bytes takes all else from its base */
    const char *features;    /* for the compiler, or NULL */
    const char *macros;      /* that the kernels test, with spaces between them */
    cpu_machine machine;
} instruction_set;

#define AVX2 "avx2,fma,f16c"
#define AVX512 AVX2 ",avx512f,avx512vl,avx512bw,avx512dq"

/* The nests for sixteen bytes are unrolled for NEON's registers. */
static const instruction_set instruction_sets[] = {
    {"baseline", "baseline", NULL, "", {ISA_BASELINE, .vector_bytes = 16, .vector_registers = 32}},
    {"neon_dot", "baseline", NULL, "TARGET_ARM_FEATURE_DOTPROD", {ISA_BASELINE, .has_vnni = true}},
    {"avx2", "avx2", AVX2, "TARGET_AVX2", {ISA_AVX2, .vector_bytes = 32, .vector_registers = 16}},
    {"avx2_vnni", "avx2", AVX2 ",avxvnni", "TARGET_AVX2 TARGET_AVXVNNI", {ISA_AVX2, .has_vnni = true}},
    {"avx512",
     "avx512",
     AVX512,
     "TARGET_AVX2 TARGET_AVX512F",
     {ISA_AVX512, .vector_bytes = 64, .vector_registers = 32}},
    {"avx512_vnni",
     "avx512",
     AVX512 ",avx512vnni",
     "TARGET_AVX2 TARGET_AVX512F TARGET_AVX512VNNI",
     {ISA_AVX512, .has_vnni = true}},
};

typedef struct source_printer {
    model_build *build;
    page out;
    bool calls[COUNT_OF(entries)], has_part[PART_COUNT], multiplies_bytes;
} source_printer;

/* A line for each of the words, with it in place of each `%s`. */
static void for_each_word(page *out, const char *words, const char *format) {
    for (size_t length; (length = strcspn(words, " ")); words += length + (words[length] == ' ')) {
        const char *word = spell(out->a, "%.*s", (int)length, words);
        PUT(out, format, word, word);
    }
}

static void print_forms(const model_build *b, page *out) {
    const char *wanted = "";
    for (const packed_format *f = b->formats.items; f && f < b->formats.items + b->formats.count; f++) {
        const char *form = spell(out->a, "((bits) == %d && (has_half_block_groups) == %d && (has_addend) == %d)",
                                 f->bits, has_half_block_groups(f), f->has_offsets || !f->is_signed);
        if (!strstr(wanted, form)) wanted = joined(out->a, wanted, " || ", form);
    }
    PUT(out, "/* The forms that the plans call. */");
    PUT(out, "#define WANTED_DTYPES 0x%" PRIx32, b->narrow_dtypes);
    PUT(out, "#define WANTS_FORM(bits, has_half_block_groups, has_addend) (%s)\n", *wanted ? wanted : "false");
}

/* The part has its own copies of the types, so a description is copied to one of those. */
static void print_part(source_printer *p, part_number part) {
    arena *a = p->out.a;
    const embedded_part *source = parts[part].source;
    page callers = {a}, *out = &p->out;
    for (int i = 0; i < COUNT_OF(entries); i++) {
        if (!p->calls[i] || entries[i].part != part) continue;
        PUT(&callers, "static void FOR_ISA(call_%s)(const void *given) {", entries[i].name);
        PUT(&callers, "%s description;", entries[i].description);
        PUT(&callers, "FOR_ISA(%s)(memcpy(&description, given, sizeof description));", entries[i].name);
        PUT(&callers, "}\n");
    }
    word_set mentioned = {0};
    add_words(a, &mentioned, page_text(&callers));
    const bool *is_needed = needed_declarations(a, source, &mentioned);
    const char *names = "", *macros = "";
    for (int i = 0; i < source->count; i++) {
        const embedded_declaration *d = &source->declarations[i];
        if (is_needed[i] && *d->macros) macros = joined(a, macros, " ", d->macros);
        if (is_needed[i] && *d->names) names = joined(a, names, " ", d->names);
    }
    PUT(out, "#elif KERNELS_PART == %d /* ======== Product kernels: %s ======== */\n", part, parts[part].name);
    for_each_word(out, macros, "#undef %s");
    for_each_word(out, names, spell(a, "#define %%s OWN_NAME(%%s, _%s, ISA_NAME)", parts[part].name));
    PUT(out, "%s", "");
    print_declarations(p->build, out, source, is_needed);
    put_page(out, &callers);
    for_each_word(out, joined(a, names, " ", macros), "#undef %s");
}

static void print_nests(source_printer *p, const instruction_set *set) {
    model_build *b = p->build;
    cpu_machine machine = set->machine;
    machine.l1_bytes = b->target.l1_bytes, machine.l2_bytes = b->target.l2_bytes;
    const char **functions = ARENA_NEW(&b->arena, const char *, b->nests.count);
    for (int i = 0; i < b->nests.count; i++) {
        emit_function(&b->scratch, b->nests.items[i], &machine);
        functions[i] = take_scratch(b);
    }
    emit_section(&b->scratch, functions, b->nests.count, machine.isa, spell(&b->arena, "_%s", set->name));
    put_text(&p->out, take_scratch(b));
    PUT(&p->out, "\nstatic nest_function *const nests_%s[] = {", set->name);
    for (int i = 0; i < b->nests.count; i++) PUT(&p->out, "nest%d_%s,", i, set->name);
    PUT(&p->out, "NULL,");
    PUT(&p->out, "};");
}

static bool is_worth_building(const source_printer *p, const instruction_set *set) {
    return !set->machine.has_vnni || p->multiplies_bytes;
}

static void print_kernels_for(source_printer *p, const instruction_set *set, bool are_nests) {
    page *out = &p->out;
    PUT(out, "#if BUILDS_%s", set->name);
    if (set->features) PUT(out, "BEGIN_TARGET(\"%s\")", set->features);
    if (are_nests) {
        print_nests(p, set);
    } else {
        PUT(out, "#define ISA_NAME %s", set->name);
        for_each_word(out, set->macros, "#define %s 1");
        for (int i = 0; i < PART_COUNT; i++)
            if (p->has_part[i] && (parts[i].multiplies_bytes || !set->machine.has_vnni))
                PUT(out, "#define KERNELS_PART %d\n#include \"%s.c\"\n#undef KERNELS_PART", i, p->build->file_name);
        for_each_word(out, joined(out->a, set->macros, " ", "ISA_NAME"), "#undef %s");
    }
    if (set->features) PUT(out, "END_TARGET");
    PUT(out, "#endif\n");
}

static void print_kernel_set(source_printer *p, const instruction_set *set) {
    page *out = &p->out;
    PUT(out, "#if BUILDS_%s", set->name);
    PUT(out, "[%d][%d] = {", set->machine.isa, set->machine.has_vnni);
    PUT(out, "%s,", set == instruction_sets ? "BASELINE_NAME" : spell(out->a, "\"%s\"", set->name));
    PUT(out, "nests_%s,", set->base);
    for (int i = 0; i < COUNT_OF(entries); i++)
        if (p->calls[i])
            PUT(out, ".%s = call_%s_%s,", entries[i].name, entries[i].name,
                parts[entries[i].part].multiplies_bytes ? set->name : set->base);
    PUT(out, "},");
    PUT(out, "#endif");
}

#define EACH_SET(set) \
    for (const instruction_set *set = instruction_sets; (set) < instruction_sets + COUNT_OF(instruction_sets); (set)++)

static void print_kernels(source_printer *p) {
    page *out = &p->out;
    PUT(out, "/* ======== The product kernels, for each instruction set ======== */\n");
    print_forms(p->build, out);
    EACH_SET(set) {
        if (is_worth_building(p, set)) print_kernels_for(p, set, false);
    }
    PUT(out, "/* ======== The nests, for each instruction set ======== */\n");
    emit_opening(&p->build->scratch);
    PUT(out, "%s", take_scratch(p->build));
    EACH_SET(set) {
        if (!set->machine.has_vnni) print_kernels_for(p, set, true);
    }
    PUT(out, "static const kernel_set kernel_sets[ISA_AVX512 + 1][2] = {");
    EACH_SET(set) {
        if (is_worth_building(p, set)) print_kernel_set(p, set);
    }
    PUT(out, "};\n");
}

/* ---- The file ---- */

static const char contents[] = " *\n"
                               " * In order, it has a small runtime, the plans, the functions that choose among them, "
                               "the loop nests that the plans\n"
                               " * call, and the product kernels. It includes itself to compile those last once for "
                               "each instruction set, so keep\n"
                               " * its name. */";

const char *print_source(model_build *b, const char *own_code) {
    arena *a = &b->arena;
    source_printer p = {b, {a}};
    page *out = &p.out;
    word_set mentioned = {0};
    add_words(a, &mentioned, own_code);
    for (int i = 0; i < COUNT_OF(entries); i++) {
        if (!(p.calls[i] = has_any_word(&mentioned, entries[i].caller))) continue;
        p.has_part[entries[i].part] = true;
        p.multiplies_bytes |= parts[entries[i].part].multiplies_bytes;
    }
    add_words(a, &mentioned, embedded_interface.declarations->text);
    const bool *is_needed = needed_declarations(a, &embedded_runtime, &mentioned);

    const char *shown = as_comment(a, b->file_name);
    PUT(out, GENERATED_MARK " %s. See %s.h, and build it with: cc -O2 -fopenmp main.c %s.c -lm\n%s", lz_version(),
        shown, shown, contents);
    PUT(out, "#ifndef KERNELS_PART\n");
    PUT(out, "%s", with_model_name(b, embedded_opening.declarations->text));
    PUT(out, "#include \"%s.h\"\n", b->file_name);
    PUT(out, "/* ======== The runtime ======== */\n");
    PUT(out, "enum { PLANNED_THREADS = %d };", b->target.threads);
    print_tuning(out, &mentioned, b->target.tuning);
    print_declarations(b, out, &embedded_runtime, is_needed);
    put_text(out, own_code);
    print_kernels(&p);
    for (int i = 0; i < PART_COUNT; i++)
        if (p.has_part[i]) print_part(&p, (part_number)i);
    PUT(out, "#endif");
    return page_text(out);
}
