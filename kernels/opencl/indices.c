/* The kernels that are not nests: sorting, and checking indices. */
#include "kernels/opencl/writer.h"

static const int plain_group[GROUP_DIMENSIONS] = {PLAIN_GROUP, 1, 1};

/* Sets `key` to an integer in the wanted order, with NaN greatest and the two zeros equal. */
static void write_key(writer *w, lz_dtype dtype, bool descending, const char *key, const char *index) {
    static const char *const types[] = {[1] = "char", [2] = "short", [4] = "int", [8] = "long"};
    static const char *const infinities[DTYPE_COUNT] = {[LZ_FLOAT16] = "0x7c00",
                                                        [LZ_BFLOAT16] = "0x7f80",
                                                        [LZ_FLOAT32] = "0x7f800000",
                                                        [LZ_FLOAT64] = "0x7ff0000000000000"};
    int bytes = dtype_bytes(dtype);
    WRITE(w, "%s = ((global const %s%s *)values)[%s * p2];", key, is_unsigned(dtype) ? "u" : "", types[bytes], index);
    if (dtype == LZ_UINT64) WRITE(w, "%s ^= LONG_MIN;", key);
    if (infinities[dtype]) {
        WRITE(w, "i64 magnitude = %s & LONG_MAX >> %d;", key, 64 - 8 * bytes);
        WRITE(w, "%s = magnitude > %s ? LONG_MAX : %s < 0 ? -magnitude : magnitude;", key, infinities[dtype], key);
    }
    if (descending) WRITE(w, "%s = ~%s;", key, key);
}

/* Every element finds its own place, so there is no barrier, no padding, and ties keep their order. */
const char *sort_source(arena *a, lz_dtype dtype, bool descending, kernel_form form) {
    writer *w = &(writer){a, form};
    begin_kernel(w, plain_group, 1);
    WRITE(w, "i64 item = (i64)group * %d + get_local_id(0), at = item %% p0, row = item / p0;", PLAIN_GROUP);
    WRITE(w, "global char *values = b0 + record[1], *indices = b1 + record[2];");
    for (int p = form.parameter_count - 3; p >= 4; p -= 3)
        WRITE(w, "values += row %% p%d * p%d, indices += row %% p%d * p%d, row /= p%d;", p, p + 1, p, p + 2, p);
    WRITE(w, "i64 run = (i64)%d << pass, width = run / 2, first = at & -run;", SORTED_RUN);
    WRITE(w, "if (!is_live || row > 0 || (pass > 0 && width >= p0)) return;");
    WRITE(w, "global long2 *own = (global long2 *)temporary + get_global_id(0) - at;");
    WRITE(
        w,
        "global long2 *from = own + (pass + 1) %% 2 * get_global_size(0), *to = own + pass %% 2 * get_global_size(0);");
    WRITE(w, "i64 key, index = at, place = first;");

    WRITE(w, "if (pass == 0) {");
    write_key(w, dtype, descending, "key", "at");
    WRITE(w, "for (i64 i = first; i < min(first + run, p0); i++) {");
    WRITE(w, "i64 other;");
    write_key(w, dtype, descending, "other", "i");
    WRITE(w, "place += other < key || (other == key && i < at);");
    WRITE(w, "}");

    WRITE(w, "} else {");
    WRITE(w, "key = from[at].x, index = from[at].y;");
    WRITE(w, "bool is_second = at & width;");
    WRITE(w, "i64 start = is_second ? first : first + width, low = start, high = min(start + width, p0);");
    WRITE(w, "while (low < high) {");
    WRITE(w, "i64 middle = (low + high) / 2, other = from[middle].x;");
    WRITE(w, "if (other < key || (other == key && is_second)) low = middle + 1; else high = middle;");
    WRITE(w, "}");
    WRITE(w, "place += (at & (width - 1)) + low - start;");
    WRITE(w, "}");

    WRITE(w, "if (run < p0) to[place] = (long2)(key, index);");
    WRITE(w, "else if (place < p1) ((global i64 *)indices)[place * p3] = index;");
    return end_kernel(w);
}

/* The first work-item to find a bad index reports it, and later checks find the fault taken. */
const char *check_source(arena *a, kernel_form form) {
    writer *w = &(writer){a, form};
    begin_kernel(w, plain_group, 1);
    WRITE(w, "i64 at = (i64)group * %d + get_local_id(0);", PLAIN_GROUP);
    WRITE(w, "if (at >= p0) return;");
    WRITE(w, "i64 index = ((global const i64 *)(b0 + record[1]))[at];");
    WRITE(w, "if ((index < 0 || index >= p1) && atomic_xchg((global i32 *)fault, 1) == 0) {");
    WRITE(w, "fault[1] = pass, fault[2] = index, fault[3] = p1;");
    WRITE(w, "}");
    return end_kernel(w);
}
