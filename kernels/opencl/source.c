/* What every kernel and program starts with. */
#include "kernels/opencl/writer.h"

static const char prelude[] =
    "#pragma OPENCL FP_CONTRACT OFF\n"
    "typedef int i32; typedef long i64; typedef uint u32; typedef ulong u64; typedef float f32;\n"
    "#define bits_to_f32(x) as_float((u32)(x))\n"
    "#define f32_bits(x) as_int(x)\n"
    "#define from_bf16(x) as_float((u32)(x) << 16)\n"
    "ushort to_bf16(f32 x) { return x != x ? 0x7fc0 : (as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1)) >> 16; }\n"
    "f32 to_half_f32(f32 x) { ushort h; vstore_half_rte(x, 0, (half *)&h); return vload_half(0, (half *)&h); }\n";

static const char float64_prelude[] = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
                                      "typedef double f64;\n"
                                      "#define bits_to_f64(x) as_double((u64)(x))\n"
                                      "#define f64_bits(x) as_long(x)\n";

void program_source(text *out, const char *const *kernels, int count, const device_traits *device) {
    text_add(out, "%s%s", prelude, device->has_float64 ? float64_prelude : "");
    for (int i = 0; i < count; i++) text_add(out, "\n#define KERNEL kernel%d\n%s#undef KERNEL\n", i, kernels[i]);
}

void write_line(writer *w, const char *line) {
    w->depth -= line[0] == '}';
    LIST_PUSH(w->a, w->lines, spell(w->a, "%*s%s\n", 4 * w->depth, "", line));
    w->depth += line[strlen(line) - 1] == '{';
}

/* Records with no groups are left out of the table, so this finds the last one that starts early enough. */
static void write_search(writer *w) {
    int width = 1 + w->form.pointer_count + w->form.parameter_count;
    WRITE(w, "for (i64 left = record_count; left > 1; left -= left / 2) {");
    WRITE(w, "if (record[left / 2 * %d] <= whole_group) record += left / 2 * %d;", width, width);
    WRITE(w, "}");
}

static const char *vector_attribute(const writer *w) {
    if (w->s && w->s->pins_subgroup) return spell(w->a, ", intel_reqd_sub_group_size(%d)", SUBGROUP);
    return w->s && w->s->tiles.is_for_cpu ? spell(w->a, ", vec_type_hint(float%d)", w->s->tiles.width) : "";
}

void begin_kernel(writer *w, const int group[GROUP_DIMENSIONS], int parts) {
    const char *buffers = "", *counter = w->form.is_wide ? "u64" : "u32";
    for (int i = 0; i < w->form.pointer_count; i++) buffers = spell(w->a, "%s, global char *b%d", buffers, i);
    WRITE(w, "__attribute__((reqd_work_group_size(%d, %d, %d)%s))", group[0], group[1], group[2], vector_attribute(w));
    WRITE(
        w,
        "kernel void KERNEL(global const i64 *restrict table, i64 first_record, i64 record_count, global i64 *fault,");
    WRITE(w, "                   global i64 *temporary, i64 pass%s) {", buffers);
    WRITE(w, "global const i64 *record = table + first_record;");
    WRITE(w, "%s whole_group = get_group_id(0) / %d;", counter, parts);
    if (parts > 1) WRITE(w, "i32 part = get_group_id(0) %% %d;", parts);
    if (w->form.is_ragged) write_search(w);
    WRITE(w, "%s group = whole_group%s;", counter, w->form.is_ragged ? " - record[0]" : "");
    for (int i = 0; i < w->form.parameter_count; i++)
        WRITE(w, "i64 p%d = record[%d];", i, 1 + w->form.pointer_count + i);
    WRITE(w, "bool is_live = %s;", w->form.is_guarded ? "!fault[0]" : "true");
}

const char *end_kernel(writer *w) {
    WRITE(w, "}");
    size_t bytes = 1;
    for (int i = 0; i < w->lines.count; i++) bytes += strlen(w->lines.items[i]);
    char *whole = arena_allocate(w->a, bytes), *end = whole;
    for (int i = 0; i < w->lines.count; i++) end = stpcpy(end, w->lines.items[i]);
    return whole;
}

const char *nest_source(arena *a, const nest *n, const schedule *s, kernel_form form, int position) {
    writer w = {a, form, n, s};
    if (s->is_tiled)
        write_tiles(&w);
    else
        write_loops(&w, position);
    return end_kernel(&w);
}
