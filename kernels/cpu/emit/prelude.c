/* The definitions that generated functions rely on. Headers would triple the compile time, so what vector
 * extensions cannot say is inline assembly, which fits every width and every version of GCC and Clang. A unit
 * gets only the definitions that it uses. */
#include "kernels/cpu/emit/emit.h"
#include "kernels/cpu/loop_kernel.h"
#include "support/memory.h"

enum {
    F32 = 1 << 0,
    F64 = 1 << 1,
    I32 = 1 << 2,
    I64 = 1 << 3,
    F16 = 1 << 4,
    U8 = 1 << 5,
    I8 = 1 << 6,
    U16 = 1 << 7,
    I16 = 1 << 8,
    NARROW = U8 | I8 | U16 | I16,
    FLOATS = F32 | F64,
    INTEGERS = I32 | I64,
    WIDE = FLOATS | INTEGERS,
    STORED = WIDE | F16 | NARROW,
    ONCE = F32,
};

/* In a definition, a dollar and one of these letters stands for a fact about the type:
 * T its name, R the type of its lanes in a register, I the integer of that width, F the suffix of libm's functions,
 * S and P the suffix and prefix of its instructions, V the suffix of those that only move it, B its bytes, and A
 * how NEON arranges it in a register. */
static const char letters[] = "TRIFSPVBA";
static const char *const facts[][sizeof letters - 1] = {
    {"f32", "f32", "i32", "f", "ps", "", "ps", "4", "4s"}, {"f64", "f64", "i64", "", "pd", "", "pd", "8", "2d"},
    {"i32", "i32", "i32", "", "d", "p", "ps", "4"},        {"i64", "i64", "i64", "", "q", "p", "pd", "8"},
    {"f16", "f32", "i32", "", "", "", "w", "2"},           {"u8", "i32", "i32", "", "zxb", "", "b", "1"},
    {"i8", "i32", "i32", "", "sxb", "", "b", "1"},         {"u16", "i32", "i32", "", "zxw", "", "w", "2"},
    {"i16", "i32", "i32", "", "sxw", "", "w", "2"},
};

/* A macro and its body for each instruction set, or a whole static function. A missing body means that of the
 * set before. */
typedef struct definition {
    const char *head;
    int types;
    const char *bodies[ISA_AVX512 + 1];
} definition;

/* clang-format off */
#define ASM(type, code, inputs) "({ " type " r_; __asm__(\"" code "\" : \"=v\"(r_) : " inputs "); r_; })"
#define UNARY(code) ASM("v$T", code " %1, %0", "\"v\"(x)")
#define BINARY(code) ASM("v$T", code " %2, %1, %0", "\"v\"(a), ANYWHERE(b)")
#define LOAD(code) ASM("v$R", code " %1, %0", "\"m\"(*(m$T *)(p))")
#define LOAD_FIRST(code) ASM("v$R", code " %1, %0%{%2%}%{z%}", "\"m\"(*(m$T *)(p)), \"Yk\"(first_lanes(n))")
#define STORE(code) "__asm__(\"" code " %1, %0\" : \"=m\"(*(m$T *)(p)) : \"v\"(x))"
#define STORE_WHERE(code) "__asm__(\"" code " %1, %0%{%2%}\" : \"+m\"(*(m$T *)(p)) : \"v\"(x), \"Yk\"((vbool)(m)))"
#define BY_LANE(call) "({ v$T r_; EACH_LANE r_[l] = " call "; r_; })"
#define PUN(from, to) "((union { " from " given; " to " wanted; }){x}).wanted"
#define COMPARISON(name, operator, predicate) \
    {"v" name "_$T(a, b)", WIDE, {"__builtin_convertvector((a) " operator " (b), vbool)", NULL, \
     "({ vbool k_; __asm__(\"v$Pcmp" predicate "$S %2, %1, %0\" : \"=k\"(k_) : \"v\"(a), ANYWHERE(b)); k_; })"}}
#define ROUNDING(name, mode) \
    {name "_$T(x)", FLOATS, {"__builtin_" name "$F(x)"}}, \
    {"v" name "_$T(x)", FLOATS, {BY_LANE(name "_$T((x)[l])"), UNARY("vround$S $" mode ","), \
                                 UNARY("vrndscale$S $" mode ",")}}
/* The instructions return their second operand if either is NaN, so only a NaN in the first needs care. */
#define EXTREME(name, reduction, less, more) \
    {"v" name "_$T(a, b)", FLOATS, {"vselect_$T(vlt_$T(" less ", " more "), a, b)", BINARY("v" name "$S")}}, \
    {"v" name "_$T(a, b)", I32, {"vselect_$T(vlt_$T(" less ", " more "), a, b)", BINARY("vp" name "s$S")}}, \
    {"v" name "_$T(a, b)", I64, {"vselect_$T(vlt_$T(" less ", " more "), a, b)", NULL, BINARY("vp" name "s$S")}}, \
    {"v" reduction "_$T(a, b)", INTEGERS, {"v" name "_$T(a, b)"}}, \
    {"v" reduction "_$T(a, b)", FLOATS, {"(v$T)((v$I)v" name "_$T(b, a) | ((b) != (b)))", NULL, \
     "({ v$T g_ = b; __asm__(\"v" name "$S %1, %0, %0%{%2%}\" : \"+v\"(g_) : \"v\"(a), \"Yk\"(veq_$T(g_, g_))); g_; })"}}
#define FMA(bits, builtin) \
    {"vfma" bits "_$T(a, b, c)", FLOATS, {"FUSED(a, b, c, __builtin_ia32_vfmadd$S" builtin ")"}}

/* Each uses only those before it. */
static const definition definitions[] = {
    {"SMALLER(a, b)", ONCE, {"((a) < (b) ? (a) : (b))"}},
    {"RARELY(x)", ONCE, {"__builtin_expect_with_probability(!!(x), 0, 0.9999)"}},
    {"CALL(T, count, f, a, b)", ONCE, {"({ T y_, a_ = a, b_ = b; f(&y_, &a_, &b_, count); y_; })"}},
    {"bits_to_$T(x)", FLOATS, {PUN("$I", "$T")}},
    {"$T_bits(x)", FLOATS, {PUN("$T", "$I")}},
    {"fma_$T(a, b, c)", FLOATS, {"__builtin_fma$F(a, b, c)"}},
    {"sqrt_$T(x)", FLOATS, {"__builtin_sqrt$F(x)"}},
    {"to_bf16(x)", ONCE, {"((x) != (x) ? 0x7fc0 : ((u32)f32_bits(x) + 0x7fff + (f32_bits(x) >> 16 & 1)) >> 16)"}},
    {"from_f16(x)", ONCE, {
        "({ u32 h_ = x, m_ = h_ & 0x7fff; bits_to_f32((h_ & 0x8000) << 16 | (m_ >= 0x7c00 ? m_ << 13 | 0x7f800000 "
        ": m_ >= 0x400 ? (m_ << 13) + 0x38000000 : f32_bits(m_ * 0x1p-24f))); })",
        ASM("f32", "vmovd %1, %0; vcvtph2ps %0, %0", "\"r\"((u32)(x))")}},
    {"to_f16(x)", ONCE, {
        "({ u32 w_ = f32_bits(x), n_ = w_ & 0x7fffffff; (f16)(w_ >> 16 & 0x8000 | (n_ > 0x7f800000 ? 0x7e00 "
        ": n_ >= 0x47800000 ? 0x7c00 : n_ >= 0x38800000 ? (n_ - 0x38000000 + 0xfff + (n_ >> 13 & 1)) >> 13 "
        ": f32_bits(bits_to_f32(n_) + 0.5f) - 0x3f000000)); })",
        "(f16)f32_bits(" ASM("f32", "vcvtps2ph $0, %1, %0", "\"v\"(x)") ")"}},
    {"to_half_f32(x)", ONCE, {"from_f16(to_f16(x))"}},

    {"splat_$T(x)", WIDE, {"(($T)(x) - (v$T){0})"}},
    {"splat_bool(x)", ONCE, {"((vbool){0} - (x))", NULL, "((vbool)(-(x) & ((1 << L) - 1)))"}},
    {"first_lanes(n)", ONCE, {"__builtin_convertvector(iota < (i32)(n), vbool)", NULL, "((vbool)((1 << (n)) - 1))"}},
    {"any_lane(m)", ONCE, {"({ i64 s_ = 0; EACH_LANE s_ |= (m)[l]; s_; })",
        "({ i32 s_; __asm__(\"vmovmskps %1, %0\" : \"=r\"(s_) : \"x\"(m)); s_; })", "(m)"}},
    {"mask_$T(m)", WIDE, {"__builtin_convertvector(m, v$I)"}},
    {"vselect_bool(m, a, b)", ONCE, {"((m) & (a) | ~(m) & (b))"}},
    {"vselect_$T(m, a, b)", WIDE, {"({ v$I c_ = mask_$T(m); (v$T)(c_ & (v$I)(a) | ~c_ & (v$I)(b)); })", NULL,
        ASM("v$T", "v$Pblendm$S %2, %3, %0%{%1%}", "\"Yk\"((vbool)(m)), ANYWHERE(a), \"v\"(b)")}},
    COMPARISON("eq", "==", "eq"),
    COMPARISON("ne", "!=", "neq"),
    COMPARISON("lt", "<", "lt"),
    COMPARISON("le", "<=", "le"),
    EXTREME("max", "greatest", "b", "a"),
    EXTREME("min", "least", "a", "b"),
    ROUNDING("rint", "8"),
    ROUNDING("floor", "9"),
    ROUNDING("ceil", "10"),
    ROUNDING("trunc", "11"),
    /* Whether a quotient is NaN or tiny, other than where its dividend is `zero`. */
    {"is_doubtful_$T(q, x, zero)", FLOATS, {"({ vbool k_; __asm__(\"vcmpnge$S %2, %1, %0%{%3%}\" : \"=k\"(k_) "
        ": \"v\"((v$T)((v$I)(q) & ~(v$I)splat_$T(-0.0))), \"v\"(splat_$T(0x1p-60)), \"Yk\"(vne_$T(x, zero))); k_; })"}},
    {"vsqrt_$T(x)", FLOATS, {BY_LANE("sqrt_$T((x)[l])"), UNARY("vsqrt$S")}},
    {"fuse_$T()", FLOATS, {"static FMA_LOOP void fuse_$T($T *c, const $T *a, const $T *b, int L) "
        "{ EACH_LANE c[l] = __builtin_fma$F(a[l], b[l], c[l]); }"}},
    {"vfma_$T(a, b, c)", FLOATS, {"({ v$T a_ = a, b_ = b, c_ = c; fuse_$T(($T *)&c_, ($T *)&a_, ($T *)&b_, L); c_; })"}},
    FMA("128", "(a, b, c)"),
    FMA("256", "256(a, b, c)"),
    FMA("512", "512_mask(a, b, c, -1, 4)"),
    {"vto_bf16(x)", ONCE, {
        "vselect_i32(vne_f32(x, x), splat_i32(0x7fc0), (vi32)(((vu32)(x) + 0x7fff + ((vu32)(x) >> 16 & 1)) >> 16))"}},

    {"load_$T(p)", WIDE, {"(v$T)*(m$T *)(p)"}},
    {"load_$T(p)", NARROW, {"__builtin_convertvector(*(m$T *)(p), vi32)", LOAD("vpmov$Sd")}},
    {"load_$T(p)", F16, {"({ vf32 r_; EACH_LANE r_[l] = from_f16(((f16 *)(p))[l]); r_; })", LOAD("vcvtph2ps")}},
    {"store_$T(p, x)", WIDE, {"*(m$T *)(p) = x"}},
    {"store_$T(p, x)", NARROW, {"*(m$T *)(p) = __builtin_convertvector(x, v$T)",
        "({ i32 r_ VECTOR(i32, 4); __asm__(\"vextracti128 $1, %t1, %0; vpackusdw %0, %x1, %0\" : \"=&x\"(r_) "
        ": \"x\"((x) & ((1 << 8 * $B) - 1))); if ($B == 1) __asm__(\"vpackuswb %0, %0, %0\" : \"+x\"(r_)); "
        "__builtin_memcpy(p, &r_, sizeof(v$T)); })",
        STORE("vpmovd$V")}},
    {"store_$T(p, x)", F16, {"EACH_LANE ((f16 *)(p))[l] = to_f16((x)[l])", STORE("vcvtps2ph $0,")}},
    {"vto_half_f32(x)", ONCE, {"({ vf16 z_; store_f16(&z_, x); load_f16(&z_); })"}},
    {"FIRST(n, statement)", ONCE, {"__builtin_choose_expr(__builtin_constant_p(n), "
        "({ EACH_LANE if (l < n) statement; }), ({ ROLLED for (i64 l = 0; l < n; l++) statement; }))"}},
    {"load_lanes_$T(element, n)", STORED, {"({ v$T e_ = {0}; FIRST(n, e_[l] = element); load_$T(&e_); })"}},
    {"store_lanes_$T(element, x, n)", STORED, {"({ v$T e_; store_$T(&e_, x); FIRST(n, element = e_[l]); })"}},
    {"load_first_$T(p, n)", WIDE, {"load_lanes_$T((p)[l], n)",
        ASM("v$T", "vmaskmov$V %1, %2, %0", "\"m\"(*(m$T *)(p)), \"x\"(mask_$T(first_lanes(n)))"),
        LOAD_FIRST("vmovu$V")}},
    {"load_first_$T(p, n)", NARROW, {"load_lanes_$T((p)[l], n)", NULL, LOAD_FIRST("vpmov$Sd")}},
    {"load_first_$T(p, n)", F16, {"load_lanes_$T((p)[l], n)", NULL, LOAD_FIRST("vcvtph2ps")}},
    {"store_where_$T(p, x, m)", WIDE, {NULL, NULL, STORE_WHERE("vmovu$V")}},
    {"store_where_$T(p, x, m)", NARROW, {NULL, NULL, STORE_WHERE("vpmovd$V")}},
    {"store_where_$T(p, x, m)", F16, {NULL, NULL, STORE_WHERE("vcvtps2ph $0,")}},
    {"store_first_$T(p, x, n)", WIDE, {"store_lanes_$T((p)[l], x, n)",
        "__asm__(\"vmaskmov$V %1, %2, %0\" : \"+m\"(*(m$T *)(p)) : \"x\"(x), \"x\"(mask_$T(first_lanes(n))))",
        "store_where_$T(p, x, first_lanes(n))"}},
    {"store_first_$T(p, x, n)", F16 | NARROW, {"store_lanes_$T((p)[l], x, n)", NULL,
        "store_where_$T(p, x, first_lanes(n))"}},

    /* Bools in byte lanes. */
    {"splat_flags(x)", ONCE, {"((vi8){0} - (i8)(x))"}},
    {"load_flags(p)", ONCE, {"(vi8)(*(mi8 *)(p) != 0)"}},
    {"store_flags(p, x)", ONCE, {"*(mi8 *)(p) = (x) & 1"}},
    {"first_flags(n)", ONCE, {"(~(u64)0 >> (64 - (n)))"}},
    {"load_first_flags(p, n)", ONCE, {"({ vi8 e_ = {0}; FIRST(n, e_[l] = (p)[l]); load_flags(&e_); })", NULL,
        "(vi8)(" ASM("vi8", "vmovdqu8 %1, %0%{%2%}%{z%}", "\"m\"(*(mi8 *)(p)), \"Yk\"(first_flags(n))") " != 0)"}},
    {"store_first_flags(p, x, n)", ONCE, {"({ vi8 e_ = (x) & 1; FIRST(n, (p)[l] = e_[l]); })", NULL,
        "__asm__(\"vmovdqu8 %1, %0%{%2%}\" : \"+m\"(*(mi8 *)(p)) : \"v\"((x) & 1), \"Yk\"(first_flags(n)))"}},
};

/* NEON is the baseline of aarch64, so these take the place of the baseline's bodies there, and one text serves both.
 * A vector of two 32-bit lanes is half a register, whose other half does no harm. */
#define NEON(type, code, x) "({ " type " r_; __asm__(\"" code "\" : \"=w\"(r_) : \"w\"(" x ")); r_; })"
#define NEON_UNARY(code) NEON("v$T", code " %0.$A, %1.$A", "x")
#define NEON_WIDEN(code) "({ f64 n_ = 0; __builtin_memcpy(&n_, p, sizeof(v$T)); " NEON("v$R", code, "n_") "; })"
#define NEON_NARROW(code) "({ f64 n_ = " NEON("f64", code, "x") "; __builtin_memcpy(p, &n_, sizeof(v$T)); })"

static const definition neon_definitions[] = {
    {"from_f16(x)", ONCE, {"(f32)" PUN("f16", "__fp16")}},
    {"to_f16(x)", ONCE, {PUN("__fp16", "f16")}},
    {"any_lane(m)", ONCE, {"({ vbool m_ = m; u64 h_[2] = {0}; __builtin_memcpy(h_, &m_, sizeof m_); h_[0] | h_[1]; })"}},
    {"vrint_$T(x)", FLOATS, {NEON_UNARY("frintn")}},
    {"vfloor_$T(x)", FLOATS, {NEON_UNARY("frintm")}},
    {"vceil_$T(x)", FLOATS, {NEON_UNARY("frintp")}},
    {"vtrunc_$T(x)", FLOATS, {NEON_UNARY("frintz")}},
    {"vsqrt_$T(x)", FLOATS, {NEON_UNARY("fsqrt")}},
    {"vfma_$T(a, b, c)", FLOATS,
        {"({ v$T c_ = c; __asm__(\"fmla %0.$A, %1.$A, %2.$A\" : \"+w\"(c_) : \"w\"(a), \"w\"(b)); c_; })"}},
    {"load_$T(p)", U8, {NEON_WIDEN("uxtl %0.8h, %1.8b\\n\\tuxtl %0.4s, %0.4h")}},
    {"load_$T(p)", I8, {NEON_WIDEN("sxtl %0.8h, %1.8b\\n\\tsxtl %0.4s, %0.4h")}},
    {"load_$T(p)", U16, {NEON_WIDEN("uxtl %0.4s, %1.4h")}},
    {"load_$T(p)", I16, {NEON_WIDEN("sxtl %0.4s, %1.4h")}},
    {"load_$T(p)", F16, {NEON_WIDEN("fcvtl %0.4s, %1.4h")}},
    {"store_$T(p, x)", U8 | I8, {NEON_NARROW("xtn %0.4h, %1.4s\\n\\txtn %0.8b, %0.8h")}},
    {"store_$T(p, x)", U16 | I16, {NEON_NARROW("xtn %0.4h, %1.4s")}},
    {"store_$T(p, x)", F16, {NEON_NARROW("fcvtn %0.4h, %1.4s")}},
};

/* A model's C cannot ask Clang for -fno-strict-aliasing. */
static const char opening[] =
    "#ifdef __clang__\n#define ANY __attribute__((may_alias))\n#else\n#define ANY\n#endif\n"
    "typedef signed char i8; typedef short ANY i16; typedef int ANY i32; typedef __INT64_TYPE__ ANY i64;\n"
    "typedef unsigned char u8; typedef unsigned short ANY u16, f16; typedef unsigned u32;\n"
    "typedef __UINT64_TYPE__ u64; typedef float ANY f32; typedef double ANY f64;\n"
    "typedef void routine(void *result, const void *x, const void *y, int count);\n"
    "#define VECTOR(T, lanes) __attribute__((vector_size(lanes * sizeof(T))))\n"
    "#define OF(T) typedef T v##T VECTOR(T, L); typedef T m##T VECTOR(T, L) __attribute__((aligned(1)));\n"
    "#define LANES(n, B) enum { L = n }; OF(i8) OF(u8) OF(i16) OF(u16) OF(f16) OF(i32) OF(u32) OF(i64) OF(u64) "
    "OF(f32) OF(f64) typedef B vbool\n"
    "#define EACH_LANE _Pragma(\"GCC unroll 16\") for (int l = 0; l < L; l++)\n"
    "#define ROLLED _Pragma(\"GCC unroll 1\")\n"
    "#ifdef __clang__\n#define ANYWHERE \"v\"\n#else\n#define ANYWHERE \"vm\"\n#endif\n"
    "#ifdef __x86_64__\n#define FMA_LOOP __attribute__((noinline))\n"
    "#else\n#define FMA_LOOP inline __attribute__((always_inline))\n#endif\n"
    "#if __has_builtin(__builtin_elementwise_fma)\n#define FUSED(a, b, c, call) __builtin_elementwise_fma(a, b, c)\n"
    "#else\n#define FUSED(a, b, c, call) call\n#endif\n";
/* clang-format on */

static void expand(text *out, const char *pattern, int type) {
    for (const char *dollar; (dollar = strchr(pattern, '$'));) {
        const char *letter = strchr(letters, dollar[1]);
        text_add_bytes(out, pattern, (size_t)(dollar - pattern) + !letter);
        if (letter) text_add(out, "%s", facts[type][letter - letters]);
        pattern = dollar + (letter ? 2 : 1);
    }
    text_add(out, "%s", pattern);
}

static bool mentions(const text *t, const text *name) {
    if (t->failed || name->failed || !t->data) return false;
    for (const char *at = t->data; (at = strstr(at, name->data)); at++)
        if (at == t->data || at[-1] < 'a' || at[-1] > 'z') return true;
    return false;
}

static const char *neon_body(const char *head, int type) {
    for (const definition *d = neon_definitions; d < neon_definitions + COUNT_OF(neon_definitions); d++)
        if (d->types >> type & 1 && !strcmp(d->head, head)) return d->bodies[ISA_BASELINE];
    return NULL;
}

static void define(text *out, const char *head, const char *body, int type) {
    if (strncmp(body, "static ", 7) != 0) {
        text_add(out, "#define ");
        expand(out, head, type);
        text_add(out, " ");
    }
    expand(out, body, type);
    text_add(out, "\n");
}

/* Goes from the last definition to the first, so that each finds those that need it already written. `endings`, if
 * given, gets the lines that undefine them. */
static void add_definitions(text *out, const text *functions, cpu_isa isa, text *endings) {
    text name = {0}, used = {0};
    for (int i = COUNT_OF(definitions) - 1; i >= 0; i--) {
        const definition *d = &definitions[i];
        int level = (int)isa;
        while (level >= 0 && !d->bodies[level]) level--;
        for (int type = 0; level >= 0 && type < COUNT_OF(facts) && !name.failed; type++) {
            if (!(d->types >> type & 1)) continue;
            text_clear(&name);
            expand(&name, d->head, type);
            if (!name.failed) strchr(name.data, '(')[1] = 0;
            if (!mentions(functions, &name) && !mentions(&used, &name)) continue;
            const char *on_neon = isa == ISA_BASELINE ? neon_body(d->head, type) : NULL;
            if (on_neon) {
                text_add(&used, "#ifdef __aarch64__\n");
                define(&used, d->head, on_neon, type);
                text_add(&used, "#else\n");
            }
            define(&used, d->head, d->bodies[level], type);
            if (on_neon) text_add(&used, "#endif\n");
            if (endings) text_add(endings, "#undef %.*s\n", (int)strlen(name.data) - 1, name.data);
        }
    }
    text_add_bytes(out, used.data, (size_t)used.length);
    out->failed |= name.failed || used.failed;
    text_free(&name);
    text_free(&used);
}

void emit_opening(text *out) {
    text_add(out, "%s", opening);
}

/* Without a suffix the functions are exported, and nothing follows them. */
void emit_section(text *out, const char *const *functions, int count, cpu_isa isa, const char *suffix) {
    text named = {0}, endings = {0};
    for (int i = 0; i < count; i++)
        text_add(&named, "\n%svoid nest%d%s%s", suffix ? "static " : "", i, suffix ? suffix : "", functions[i]);
    add_definitions(out, &named, isa, suffix ? &endings : NULL);
    text_add_bytes(out, named.data, (size_t)named.length);
    text_add_bytes(out, endings.data, (size_t)endings.length);
    out->failed |= named.failed || endings.failed;
    text_free(&named);
    text_free(&endings);
}

void emit_unit(text *out, const char *const *functions, int count, cpu_isa isa) {
    emit_opening(out);
    emit_section(out, functions, count, isa, NULL);
}

void nests_print_c(text *out, const nest *const *nests, int count) {
    const char **functions = memory_zeroed(sizeof *functions * (size_t)count);
    out->failed |= !functions;
    for (int i = 0; i < count && !out->failed; i++) {
        text function = {0};
        emit_function(&function, nests[i], this_machine());
        functions[i] = function.data;
        out->failed |= function.failed;
    }
    if (!out->failed) emit_unit(out, functions, count, this_machine()->isa);
    for (int i = 0; functions && i < count; i++) memory_free((char *)functions[i]);
    memory_free((void *)functions);
}
