/* NumPy's .npy: a signature, a version, a length, a Python dict as text, and then the elements. */
#include "files/npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "files/identify.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/text.h"

static const char signature[] = "\x93NUMPY";
enum { SIGNATURE_BYTES = sizeof signature - 1, LENGTH_OFFSET = SIGNATURE_BYTES + 2, DATA_ALIGNMENT = 64 };

static const char *const type_codes[DTYPE_COUNT] = {
    [LZ_BOOL] = "b1",        [LZ_UINT8] = "u1",   [LZ_INT8] = "i1",    [LZ_INT16] = "i2",   [LZ_INT32] = "i4",
    [LZ_INT64] = "i8",       [LZ_FLOAT16] = "f2", [LZ_FLOAT32] = "f4", [LZ_FLOAT64] = "f8", [LZ_COMPLEX64] = "c8",
    [LZ_COMPLEX128] = "c16", [LZ_UINT16] = "u2",  [LZ_UINT32] = "u4",  [LZ_UINT64] = "u8",
};

/* ---- The header's dict ---- */

typedef struct parser {
    char *start, *at; /* strings are terminated in place */
    stored_array *array;
    bool has_order;
    failure *failure;
} parser;

static bool accept(parser *p, const char *token) {
    p->at += strspn(p->at, " \t\r\n");
    bool found = strncmp(p->at, token, strlen(token)) == 0;
    if (found) p->at += strlen(token);
    return found;
}

static bool expected(parser *p, const char *what) {
    return fail(p->failure, LZ_ERROR_FORMAT, "expected %s at byte %td of the header", what, p->at - p->start);
}

static bool expect(parser *p, const char *token) {
    return accept(p, token) || expected(p, token);
}

static char *parse_string(parser *p) {
    char *end = accept(p, "'") || accept(p, "\"") ? strchr(p->at, p->at[-1]) : NULL, *string = p->at;
    if (!end) {
        expected(p, "a string");
        return NULL;
    }
    *end = 0;
    p->at = end + 1;
    return string;
}

/* Items between brackets, with an optional last comma. */
static bool parse_list(parser *p, const char *open, bool (*parse_item)(parser *p), const char *close) {
    if (!expect(p, open)) return false;
    while (!accept(p, close)) {
        if (!parse_item(p)) return false;
        if (!accept(p, ",")) return expect(p, close);
    }
    return true;
}

static bool parse_size(parser *p) {
    if (*p->at < '0' || *p->at > '9') return expected(p, "a size");
    int64_t size = strtoll(p->at, &p->at, 10); /* it saturates, and so passes the limit */
    accept(p, "L");                            /* as Python 2 wrote it */
    return array_add_axis(p->array, size, p->failure);
}

static bool parse_type(parser *p) {
    if (accept(p, "[")) return fail(p->failure, LZ_ERROR_UNSUPPORTED, "it holds records; save each field on its own");
    const char *type = parse_string(p);
    if (!type) return false;
    p->array->is_big_endian = *type == '>' || (*type != '<' && HOST_IS_BIG_ENDIAN);
    const char *code = type + (*type && strchr("<>|=", *type));
    for (lz_dtype d = 0; is_dtype(d); d++) {
        p->array->dtype = d;
        if (type_codes[d] && strcmp(code, type_codes[d]) == 0) return true;
    }
    return fail(p->failure, LZ_ERROR_UNSUPPORTED, "Lazuli has no dtype for NumPy's '%.40s'; convert it with astype",
                type);
}

static bool parse_field(parser *p) {
    const char *key = parse_string(p);
    if (!key || !expect(p, ":")) return false;
    if (strcmp(key, "descr") == 0) return parse_type(p);
    if (strcmp(key, "shape") == 0) {
        p->array->rank = 0;
        return parse_list(p, "(", parse_size, ")");
    }
    if (strcmp(key, "fortran_order") != 0)
        return fail(p->failure, LZ_ERROR_FORMAT, "the header has an unknown key, '%.40s'", key);
    p->has_order = true;
    p->array->is_column_major = accept(p, "True");
    return p->array->is_column_major || accept(p, "False") || expected(p, "True or False");
}

static bool parse_header(char *header, stored_array *a, failure *f) {
    parser p = {.start = header, .at = header, .array = a, .failure = f};
    a->dtype = LZ_INFER;
    a->rank = -1;
    if (!parse_list(&p, "{", parse_field, "}")) return false;
    const char *missing = a->dtype == LZ_INFER ? "descr" : a->rank < 0 ? "shape" : p.has_order ? NULL : "fortran_order";
    if (missing) return fail(f, LZ_ERROR_FORMAT, "the header lacks '%s'", missing);
    accept(&p, "");
    return !*p.at || expected(&p, "the end");
}

/* ---- Loading ---- */

/* Only another kind of file is read further, so that a small array in a pipe does not wait for the pipe to close. */
static bool check_signature(source *s, failure *f) {
    char start[SIGNATURE_BYTES];
    if (source_reaches(s, sizeof start, f) && source_read(s, 0, start, sizeof start, "the signature", f) &&
        memcmp(start, signature, sizeof start) == 0)
        return true;
    identity found = identify(s, f);
    return refuse_file(&found, "a .npy file", f);
}

bool npy_read_header(source *s, stored_array *a, failure *f) {
    if (!check_signature(s, f)) return false;
    uint8_t start[LENGTH_OFFSET];
    if (!source_read(s, 0, start, sizeof start, "the signature", f)) return false;
    int version = start[SIGNATURE_BYTES], length_bytes = version == 1 ? 2 : 4;
    if (version < 1 || version > 3) return fail(f, LZ_ERROR_UNSUPPORTED, "its version is %d, not 1, 2 or 3", version);

    uint64_t length = 0, header_offset = LENGTH_OFFSET + (uint64_t)length_bytes;
    if (!source_read_integer(s, LENGTH_OFFSET, length_bytes, &length, "the header", f)) return false;
    if (length > LZ_MAX_NPY_HEADER)
        return fail(f, LZ_ERROR_LIMIT, "its header has %" PRIu64 " bytes; the limit is %d", length, LZ_MAX_NPY_HEADER);
    a->offset = header_offset + length;
    char *header = source_read_text(s, header_offset, length, "the header", f);
    bool parsed = header && parse_header(header, a, f);
    memory_free(header);
    return parsed;
}

static lz_tensor load(lz_context *ctx, source *s, const char *path, failure *f) {
    stored_array a = {0};
    lz_tensor t = ctx && f->status == LZ_OK && npy_read_header(s, &a, f) ? array_load(ctx, s, &a, f) : LZ_NONE;
    source_close(s);
    return ctx && f->status == LZ_OK ? t : file_error_tensor(ctx, "load_npy", path, f);
}

lz_tensor lz_load_npy(lz_context *ctx, const char *path) {
    failure f = {0};
    source s;
    source_open(&s, path, &f);
    return load(ctx, &s, path, &f);
}

lz_tensor lz_load_npy_bytes(lz_context *ctx, const void *data, size_t bytes) {
    failure f = {0};
    source s = source_of_bytes(data, bytes);
    return load(ctx, &s, NULL, &f);
}

/* ---- Saving ---- */

static void write_header(sink *s, const stored_array *a) {
    text header = {0};
    text_add(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (", dtype_bytes(a->dtype) == 1 ? '|' : '<',
             type_codes[a->dtype]);
    for (int i = 0; i < a->rank; i++) text_add(&header, "%s%" PRId64, i ? ", " : "", a->shape[i]);
    text_add(&header, "%s), }", a->rank == 1 ? "," : "");
    int used = LENGTH_OFFSET + 2 + header.length + 1;
    text_add(&header, "%*s\n", -used & (DATA_ALIGNMENT - 1), "");
    if (header.failed) fail_memory(s->failure);

    sink_write(s, signature, SIGNATURE_BYTES);
    sink_write_integer(s, 1, 2); /* version 1.0 */
    sink_write_integer(s, (uint64_t)header.length, 2);
    sink_write(s, header.data, (size_t)header.length);
    text_free(&header);
}

static bool check_dtype(lz_dtype dtype, failure *f) {
    return type_codes[dtype] || fail(f, LZ_ERROR_UNSUPPORTED, "NumPy has no %s; convert the tensor, or use safetensors",
                                     lz_dtype_name(dtype));
}

lz_status lz_save_npy(lz_tensor t, const char *path) {
    failure f = {0};
    stored_array a;
    if (array_describe(t, &a, &f) && check_dtype(a.dtype, &f)) {
        sink s;
        sink_open(&s, path, &f);
        write_header(&s, &a);
        array_save(&s, t, &a);
        sink_close(&s);
    }
    return file_status(t.context, "save_npy", path, &f);
}
