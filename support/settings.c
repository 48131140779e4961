#include "support/settings.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "support/float_state.h"
#include "support/text.h"

enum { DEFAULT_CACHE_BYTES = 128 << 20, DEFAULT_TIMEOUT_SECONDS = 60 };

/* The values that a variable may have, which end with NULL; and how an error names them. */
typedef struct vocabulary {
    const char *summary, *words[8]; /* and then NULL */
} vocabulary;

static const vocabulary jit_modes = {"auto, always or never", {"auto", "always", "never"}};
static const vocabulary switches = {"0 or 1", {"0", "1"}};
static const vocabulary isas = {"baseline, avx2 or avx512", {"baseline", "avx2", "avx512"}};
static const vocabulary features = {"a list from onednn, subgroups, float64 and cpu_tiles",
                                    {"onednn", "subgroups", "float64", "cpu_tiles"}};

static void refuse(settings *s, const char *name, const char *wanted) {
    fail(&s->problem, LZ_ERROR_ARGUMENT, "%s is \"%.40s\", but must be %s", name, setting(name), wanted);
}

/* The place among the words of the first `length` characters, or -1. */
static int find_word(const vocabulary *v, const char *start, size_t length) {
    for (int i = 0; v->words[i]; i++)
        if (strlen(v->words[i]) == length && !strncasecmp(start, v->words[i], length)) return i;
    return -1;
}

static int read_choice(settings *s, const char *name, const vocabulary *v, int otherwise) {
    const char *value = setting(name);
    int choice = value ? find_word(v, value, strlen(value)) : otherwise;
    if (choice < 0) refuse(s, name, v->summary);
    return choice < 0 ? otherwise : choice;
}

static void read_choices(settings *s, const char *name, const vocabulary *v, bool *is_chosen) {
    for (const char *at = setting(name); at && *(at += strspn(at, ", ")); at += strcspn(at, ", ")) {
        int choice = find_word(v, at, strcspn(at, ", "));
        if (choice < 0)
            refuse(s, name, v->summary);
        else
            is_chosen[choice] = true;
    }
}

/* The number that the value starts with, or NaN. `unit` is what follows it. */
static double leading_number(const char *value, const char **unit) {
    char *end;
    double number = text_to_real(value, &end);
    *unit = end + strspn(end, " ");
    return end == value ? NAN : number;
}

/* K, KB and KiB all mean 1,024 bytes, and likewise M, G and T. Returns -1 unless the first `length` characters are a
 * size. */
static int64_t parse_bytes(const char *value, size_t length) {
    static const vocabulary endings = {NULL, {"", "B", "iB"}};
    static const char prefixes[] = "kKmMgGtT";
    const char *unit;
    double bytes = leading_number(value, &unit);
    const char *prefix = *unit ? strchr(prefixes, *unit) : NULL;
    if (prefix) bytes = ldexp(bytes, 10 * (int)((prefix - prefixes) / 2 + 1));
    unit += prefix != NULL;
    bool has_an_ending = unit <= value + length && find_word(&endings, unit, (size_t)(value + length - unit)) >= 0;
    return bytes >= 0 && has_an_ending ? (int64_t)fmin(bytes, 0x1p62) : -1;
}

static int64_t read_bytes(settings *s, const char *name, int64_t otherwise) {
    int64_t bytes = setting(name) ? parse_bytes(setting(name), strlen(setting(name))) : otherwise;
    if (bytes < 0) refuse(s, name, "a size such as 500M or 1.5G");
    return bytes < 0 ? otherwise : bytes;
}

static bool is_plausible(const pretended_machine *m) {
    enum { MOST_THREADS = 1 << 16, LARGEST_CACHE = 1 << 30 };
    bool has_such_vectors = !m->vector_bytes || m->vector_bytes == 16 || m->vector_bytes == 32 || m->vector_bytes == 64;
    return has_such_vectors && m->threads <= MOST_THREADS && m->l1_bytes <= LARGEST_CACHE &&
           m->l2_bytes <= LARGEST_CACHE;
}

/* Up to a comma or the end. */
static bool is_whole_number(const char *value) {
    return strspn(value, " 0123456789") == strcspn(value, ",");
}

static pretended_machine read_machine(settings *s, const char *name) {
    static const vocabulary names = {NULL, {"threads", "vector_bytes", "l1_bytes", "l2_bytes", "bfloat16"}};
    pretended_machine m = {0};
    int64_t *fields[] = {&m.threads, &m.vector_bytes, &m.l1_bytes, &m.l2_bytes, &m.bfloat16};
    bool is_good = true;
    for (const char *at = setting(name); is_good && at && *(at += strspn(at, ", ")); at += strcspn(at, ",")) {
        const char *value = at + strcspn(at, "=,");
        int field = *value == '=' ? find_word(&names, at, strcspn(at, "= ")) : -1;
        is_good = field >= 0 && (*fields[field] = parse_bytes(value + 1, strcspn(value + 1, ","))) > 0;
        if (is_good && fields[field] == &m.threads) is_good = is_whole_number(value + 1);
    }
    if (is_good && is_plausible(&m)) return m;
    refuse(s, name, "such as threads=64,vector_bytes=32,l1_bytes=48K,l2_bytes=2M");
    return (pretended_machine){0};
}

static int64_t read_seconds(settings *s, const char *name, int64_t otherwise) {
    const char *unit;
    if (!setting(name)) return otherwise;
    double seconds = leading_number(setting(name), &unit);
    if (seconds > 0 && (!*unit || !strcmp(unit, "s"))) return (int64_t)fmin(ceil(seconds), INT32_MAX);
    refuse(s, name, "a positive number of seconds");
    return otherwise;
}

settings read_settings(void) {
    USE_DEFAULT_FLOAT_STATE;
    settings s = {0};
    s.jit = (jit_mode)read_choice(&s, "LAZULI_JIT", &jit_modes, JIT_AUTO);
    s.is_eager = read_choice(&s, "LAZULI_EAGER", &switches, 0);
    s.verifies = read_choice(&s, "LAZULI_VERIFY", &switches, 0);
    s.target = read_machine(&s, "LAZULI_TARGET");
    s.max_isa = (cpu_isa)read_choice(&s, "LAZULI_MAX_ISA", &isas, ISA_AVX512);
    s.cache_bytes = read_bytes(&s, "LAZULI_CACHE_BYTES", DEFAULT_CACHE_BYTES);
    s.compiler_timeout_seconds = read_seconds(&s, "LAZULI_CC_TIMEOUT", DEFAULT_TIMEOUT_SECONDS);
    read_choices(&s, "LAZULI_OPENCL_WITHOUT", &features, s.opencl_goes_without);
    return s;
}
