/* NumPy's .npz: a zip of .npy files, which libzip reads from the archive's source. */
#include <inttypes.h>
#include <string.h>
#include <zip.h>

#include "files/archive.h"
#include "files/identify.h"
#include "files/npy.h"
#include "support/numbers.h"

enum { GREATEST_DEFLATE_RATIO = 1032, SKIPPED_BYTES = 4096 };
static const char array_suffix[] = ".npy";

typedef struct npz {
    zip_t *zip;
    source *source;
    uint64_t position;
    zip_error_t error;
    failure cause; /* of the source's latest failure, which says more than libzip can */
} npz;

/* ---- The source, as libzip sees it ---- */

static zip_int64_t read_for_zip(npz *z, void *to, uint64_t wanted) {
    size_t bytes = (size_t)smaller((int64_t)(z->source->size - z->position), (int64_t)wanted);
    if (!source_read(z->source, z->position, to, bytes, "the zip", &z->cause)) {
        zip_error_set(&z->error, ZIP_ER_READ, 0);
        return -1;
    }
    z->position += bytes;
    return (zip_int64_t)bytes;
}

static zip_int64_t seek_for_zip(npz *z, void *request, uint64_t length) {
    zip_int64_t target = zip_source_seek_compute_offset(z->position, z->source->size, request, length, &z->error);
    if (target < 0) return -1;
    z->position = (uint64_t)target;
    return 0;
}

static zip_int64_t serve_zip(void *user, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    npz *z = user;
    switch (command) {
    case ZIP_SOURCE_OPEN: z->position = 0; return 0;
    case ZIP_SOURCE_READ: return read_for_zip(z, data, length);
    case ZIP_SOURCE_SEEK: return seek_for_zip(z, data, length);
    case ZIP_SOURCE_TELL: return (zip_int64_t)z->position;
    case ZIP_SOURCE_STAT: *(zip_stat_t *)data = (zip_stat_t){ZIP_STAT_SIZE, .size = z->source->size}; return 0;
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&z->error, data, length);
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    default: return 0;
    }
}

static bool fail_zip(npz *z, zip_error_t *error, failure *f) {
    int code = zip_error_code_zip(error);
    if (z->cause.status) fail(f, z->cause.status, "%s", z->cause.message);
    z->cause.status = LZ_OK;
    if (code == ZIP_ER_MEMORY) return fail_memory(f);
    return fail(f, LZ_ERROR_FORMAT, "it is a zip archive that is cut short or damaged: %s",
                code == ZIP_ER_NOZIP ? "its list of members is missing" : zip_error_strerror(error));
}

/* ---- A member, as a source ---- */

typedef struct member {
    npz *owner;
    uint64_t number, size, position;
    zip_file_t *file;
} member;

static bool read_onwards(member *m, char *to, uint64_t bytes, failure *f) {
    for (uint64_t done = 0; done < bytes;) {
        zip_int64_t count = zip_fread(m->file, to + done, bytes - done);
        if (count < 0) return fail_zip(m->owner, zip_file_get_error(m->file), f);
        if (count == 0) return fail(f, LZ_ERROR_FORMAT, "it is a damaged zip archive: a member is cut short");
        done += (uint64_t)count;
    }
    m->position += bytes;
    return true;
}

static void close_member(member *m) {
    if (m->file) zip_fclose(m->file);
    m->file = NULL;
    m->position = 0;
}

/* Compressed data can only be read in order, so going back starts again. Only a signature is read twice. */
static bool move_to(member *m, uint64_t offset, failure *f) {
    if (offset < m->position) close_member(m);
    if (!m->file && !(m->file = zip_fopen_index(m->owner->zip, m->number, 0)))
        return fail_zip(m->owner, zip_get_error(m->owner->zip), f);
    char skipped[SKIPPED_BYTES];
    while (m->position < offset)
        if (!read_onwards(m, skipped, (uint64_t)smaller((int64_t)(offset - m->position), sizeof skipped), f))
            return false;
    return true;
}

static bool read_member(void *user, uint64_t offset, void *to, size_t bytes, failure *f) {
    return move_to(user, offset, f) && read_onwards(user, to, bytes, f);
}

/* libzip compares the checksum once it is asked for a byte past the end. */
static bool check_member(member *m, failure *f) {
    if (!move_to(m, m->size, f)) return false;
    zip_int64_t count = zip_fread(m->file, &(char){0}, 1);
    if (count < 0) return fail_zip(m->owner, zip_file_get_error(m->file), f);
    return !count || fail(f, LZ_ERROR_FORMAT, "it is a damaged zip archive: a member is longer than it says");
}

/* ---- Entries ---- */

static lz_tensor load_member(const entry *e, bool wants_bytes, failure *f) {
    member m = {e->owner->npz, e->offset, e->bytes};
    source s = {.descriptor = -1, .size = e->bytes, .read = read_member, .user = &m};
    stored_array array = {0};
    failure cause = {0};
    zip_stat_t about;
    if (zip_stat_index(m.owner->zip, m.number, 0, &about))
        fail_zip(m.owner, zip_get_error(m.owner->zip), &cause);
    else if (about.encryption_method != ZIP_EM_NONE)
        fail(&cause, LZ_ERROR_UNSUPPORTED, "it is encrypted");
    else if (about.comp_method != ZIP_CM_STORE && about.comp_method != ZIP_CM_DEFLATE)
        fail(&cause, LZ_ERROR_UNSUPPORTED, "it is neither stored nor deflated, but has method %d", about.comp_method);
    else if (about.size / (about.comp_method == ZIP_CM_STORE ? 1 : GREATEST_DEFLATE_RATIO) > about.comp_size)
        fail(&cause, LZ_ERROR_FORMAT, "it claims %" PRIu64 " bytes, more than its data can hold", e->bytes);
    else if (wants_bytes)
        array = (stored_array){LZ_UINT8, 1, {(int64_t)e->bytes}};
    else
        npy_read_header(&s, &array, &cause);

    lz_scope scope = lz_scope_begin(e->owner->context);
    lz_tensor t = cause.status ? LZ_NONE : array_load(e->owner->context, &s, &array, &cause);
    bool is_whole = !cause.status && check_member(&m, &cause);
    close_member(&m);
    if (is_whole) return lz_scope_return(scope, t);
    lz_scope_end(scope);
    fail(f, cause.status, "'%.100s': %.300s", e->name, cause.message);
    return LZ_NONE;
}

static bool ends_with(const char *name, const char *suffix) {
    return strlen(name) >= strlen(suffix) && !strcmp(name + strlen(name) - strlen(suffix), suffix);
}

static bool list_members(lz_archive *a) {
    failure *f = &a->failure;
    zip_t *zip = a->npz->zip;
    uint64_t count = (uint64_t)zip_get_num_entries(zip, 0), unclaimed = a->source.size;
    if (!archive_reserve(a, count, 0)) return false;
    for (uint64_t i = 0; i < count; i++) {
        zip_stat_t about;
        if (zip_stat_index(zip, i, 0, &about)) return fail_zip(a->npz, zip_get_error(zip), f);
        if (about.comp_size > unclaimed) return fail(f, LZ_ERROR_FORMAT, "it is a zip archive whose members overlap");
        unclaimed -= about.comp_size;
        if (ends_with(about.name, "/data.pkl")) return refuse_file(&pytorch_checkpoint, "an .npz file", f);
        if (!ends_with(about.name, array_suffix)) continue;
        const char *name = archive_text(a, about.name, strlen(about.name) - strlen(array_suffix));
        a->entries[a->entry_count++] = (entry){name, "npy", a, i, about.size};
    }
    if (count && !a->entry_count)
        fail(f, LZ_ERROR_FORMAT, "it is a zip archive with no .npy file in it; unpack it first");
    return !f->status;
}

bool read_npz(lz_archive *a) {
    failure *f = &a->failure;
    a->format = LZ_ARCHIVE_NPZ;
    a->load = load_member;
    source_reaches(&a->source, UINT64_MAX, f); /* the list of members is at the end */
    npz *z = a->npz = f->status ? NULL : ARENA_NEW(&a->arena, npz, 1);
    if (!z) return false;
    z->source = &a->source;
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *bytes = zip_source_function_create(serve_zip, z, &error);
    z->zip = bytes ? zip_open_from_source(bytes, ZIP_RDONLY, &error) : NULL;
    if (!z->zip) {
        zip_source_free(bytes);
        fail_zip(z, &error, f);
    }
    zip_error_fini(&error);
    return z->zip && list_members(a);
}

void close_npz(lz_archive *a) {
    if (a->npz && a->npz->zip) zip_discard(a->npz->zip);
}
