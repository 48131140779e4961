/* .npy and safetensors: files as other programs write them, broken ones, and faults while saving. */
#include <dirent.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lazuli.h"
#include "support/memory.h"

#include <cmocka.h> /* last, as it makes `fail` a macro */

static lz_context *ctx;
static char folder[64];

/* Returns how many files the working folder had. */
static int count_files(bool removes) {
    int count = 0;
    DIR *listing = opendir(".");
    for (struct dirent *item; (item = readdir(listing));) {
        if (strcmp(item->d_name, ".") == 0 || strcmp(item->d_name, "..") == 0) continue;
        count++;
        if (removes) unlink(item->d_name);
    }
    closedir(listing);
    return count;
}

static int set_up(void **state) {
    (void)state;
    ctx = lz_context_create();
    return !ctx || !mkdtemp(strcpy(folder, "/tmp/lazuli-files-XXXXXX")) || chdir(folder);
}

static int tear_down(void **state) {
    (void)state;
    lz_context_destroy(ctx);
    count_files(true);
    return chdir("/") || rmdir(folder);
}

static void assert_error(lz_status status, const char *words) {
    if (!strstr(lz_error(ctx), words)) fail_msg("'%s' lacks '%s'", lz_error(ctx), words);
    assert_int_equal(lz_error_status(ctx), status);
}

static void assert_elements(lz_tensor t, const void *expected, size_t bytes) {
    char found[256];
    if (lz_read(t, found, bytes) != LZ_OK) fail_msg("%s", lz_error(ctx));
    assert_memory_equal(found, expected, bytes);
}

typedef struct image {
    size_t size;
    char bytes[1024];
} image;

static void append(image *file, const void *data, size_t bytes) {
    memcpy(file->bytes + file->size, data, bytes);
    file->size += bytes;
}

static void append_header(image *file, int length_bytes, const char *header) {
    for (int i = 0; i < length_bytes; i++) file->bytes[file->size++] = (char)(strlen(header) >> 8 * i);
    append(file, header, strlen(header));
}

static image npy(char version, const char *header, const void *data, size_t bytes) {
    image file = {8, {'\x93', 'N', 'U', 'M', 'P', 'Y', version, 0}};
    append_header(&file, version == 1 ? 2 : 4, header);
    append(&file, data, bytes);
    return file;
}

static image safetensors(const char *header, const void *data, size_t bytes) {
    image file = {0};
    append_header(&file, 8, header);
    append(&file, data, bytes);
    return file;
}

static lz_tensor load(image file) {
    return lz_load_npy_bytes(ctx, file.bytes, file.size);
}

static const uint8_t six[] = {1, 2, 3, 4, 5, 6};

static lz_tensor six_bytes(void) {
    return lz_from_data(ctx, six, LZ_INTS(6), LZ_UINT8);
}

/* ---- .npy ---- */

static void npy_loads_every_version_and_spelling(void **state) {
    (void)state;
    const char *headers[] = {
        "{'descr': '|u1', 'fortran_order': False, 'shape': (2, 3), }      \n",
        "{\"shape\":(2L,3L,),\"fortran_order\":False,\"descr\":\"u1\"}",
        " { 'descr' : '>u1' ,\r\n\t'shape' : ( 2 , 3 ) , 'fortran_order' : False }",
    };
    for (char version = 1; version <= 3; version++) {
        for (int i = 0; i < COUNT_OF(headers); i++) {
            lz_tensor t = load(npy(version, headers[i], six, 6));
            assert_elements(t, six, 6);
            assert_int_equal(lz_size(t, 1), 3);
        }
    }
}

static void npy_keeps_fortran_order_as_strides(void **state) {
    (void)state;
    lz_tensor t = load(npy(1, "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3)}", six, 6));
    assert_elements(t, (uint8_t[]){1, 3, 5, 2, 4, 6}, 6);
    assert_int_equal(lz_stride(t, 0), 1);
    assert_int_equal(lz_stride(t, 1), 2);
}

static void npy_converts_big_endian_numbers_and_odd_bools(void **state) {
    (void)state;
    assert_elements(load(npy(1, "{'descr': '>i2', 'fortran_order': False, 'shape': (3,)}", six, 6)),
                    (int16_t[]){0x0102, 0x0304, 0x0506}, 6);
    assert_elements(load(npy(1, "{'descr': '>c8', 'fortran_order': False, 'shape': ()}", "\x3f\x80\0\0\xc0\0\0\0", 8)),
                    (float[]){1, -2}, 8);
    assert_elements(load(npy(1, "{'descr': '|b1', 'fortran_order': False, 'shape': (3,)}", "\0\2\xff", 3)), "\0\1\1",
                    3);
}

static void npy_names_what_is_wrong(void **state) {
    (void)state;
    const struct {
        const char *header;
        lz_status status;
        const char *words;
    } cases[] = {
        {"{'descr': '|u1', 'fortran_order': False, 'shape': (7,)}", LZ_ERROR_FORMAT, "cut short"},
        {"{'descr': '<f8', 'fortran_order': False, 'shape': (281474976710656,)}", LZ_ERROR_FORMAT, "cut short"},
        {"{'descr': '<U2', 'fortran_order': False, 'shape': (3,)}", LZ_ERROR_UNSUPPORTED, "'<U2'"},
        {"{'descr': '|O', 'fortran_order': False, 'shape': ()}", LZ_ERROR_UNSUPPORTED, "'|O'"},
        {"{'descr': [('x', '<f4')]}", LZ_ERROR_UNSUPPORTED, "records"},
        {"{'descr': '|u1', 'shape': (6,)}", LZ_ERROR_FORMAT, "lacks 'fortran_order'"},
        {"{'descr': '|u1', 'fortran_order': False}", LZ_ERROR_FORMAT, "lacks 'shape'"},
        {"{'descr': '|u1', 'fortran_order': False, 'shape': (6,)} x", LZ_ERROR_FORMAT, "the end at byte 56"},
        {"{'fortran_order': 0}", LZ_ERROR_FORMAT, "True or False"},
        {"{'colour': 'red'}", LZ_ERROR_FORMAT, "'colour'"},
        {"{'descr", LZ_ERROR_FORMAT, "a string"},
        {"{'shape': (-1,)}", LZ_ERROR_FORMAT, "a size at byte 11"},
        {"{'shape': (99999999999999999999999,)}", LZ_ERROR_LIMIT, "elements"},
        {"{'shape': (0, 4294967296, 4294967296)}", LZ_ERROR_LIMIT, "elements"},
        {"{'shape': (1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)}", LZ_ERROR_LIMIT, "16 dimensions"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(lz_check(load(npy(1, cases[i].header, six, 6))), cases[i].status);
        assert_error(cases[i].status, cases[i].words);
    }
    lz_check(load(npy(4, "", "", 0)));
    assert_error(LZ_ERROR_UNSUPPORTED, "version is 4");
    lz_check(lz_load_npy_bytes(ctx, "\x93NUMPY\2\0\xff\xff\xff\xff", 12));
    assert_error(LZ_ERROR_LIMIT, "the limit is 65536");
    lz_check(lz_load_npy_bytes(ctx, "PK\3\4....", 8));
    assert_error(LZ_ERROR_FORMAT, "zip archive");
    lz_check(lz_load_npy(ctx, "absent.npy"));
    assert_error(LZ_ERROR_FILE, "absent.npy: cannot read it");
    lz_check(lz_load_npy(ctx, "."));
    assert_error(LZ_ERROR_FILE, "directory");
    lz_check(lz_load_npy(ctx, "/dev/zero"));
    assert_error(LZ_ERROR_FORMAT, "not a .npy file");
}

/* ---- safetensors ---- */

static const char odd_header[] = "{\"late\":{\"dtype\":\"I16\",\"shape\":[2],\"data_offsets\":[1,5],\"note\":1},"
                                 "\"__metadata__\":{\"format\":\"pt\"},"
                                 "\"caf\\u00e9\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]},"
                                 "\"tiny\":{\"dtype\":\"F4\",\"shape\":[2],\"data_offsets\":[5,6]},"
                                 "\"none\":{\"dtype\":\"F32\",\"shape\":[0,4],\"data_offsets\":[1,1]}}  ";

static void safetensors_may_be_unaligned_unordered_and_partly_unknown(void **state) {
    (void)state;
    image file = safetensors(odd_header, six, 6);
    lz_archive *archive = lz_archive_open_bytes(ctx, file.bytes, file.size);
    assert_int_equal(lz_archive_count(archive), 4);
    assert_string_equal(lz_archive_name(archive, 1), "café");
    assert_null(lz_archive_name(archive, 4));
    assert_string_equal(lz_archive_metadata(archive, "format"), "pt");
    assert_null(lz_archive_metadata(archive, "absent"));

    lz_check(lz_archive_tensor(archive, "tiny"));
    assert_error(LZ_ERROR_UNSUPPORTED, "'tiny' is F4");
    lz_check(lz_archive_tensor(archive, "__metadata__"));
    assert_error(LZ_ERROR_ARGUMENT, "no tensor named");
    assert_int_equal(lz_dim(lz_archive_tensor(archive, "café")), 0);
    assert_int_equal(lz_size(lz_archive_tensor(archive, "none"), 1), 4);
    lz_tensor late = lz_archive_tensor(archive, "late");
    lz_archive_close(archive);
    memset(&file, 0, sizeof file);
    assert_elements(late, (int16_t[]){0x0302, 0x0504}, 4);
}

#define ENTRY(name, shape, offsets) "\"" name "\":{\"dtype\":\"U8\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static void safetensors_names_what_is_wrong(void **state) {
    (void)state;
    const char *cases[][2] = {
        {"{" ENTRY("a", "[7]", "[0,7]") "}", "cut short"},
        {"{" ENTRY("a", "[1]", "[0,9223372036854775807]") "}", "cut short"},
        {"{" ENTRY("a", "[5]", "[0,5]") "}", "goes on after"},
        {"{" ENTRY("a", "[5]", "[1,6]") "}", "'a' leaves a gap"},
        {"{" ENTRY("a", "[4]", "[0,4]") "," ENTRY("b", "[3]", "[3,6]") "}", "'b' overlaps"},
        {"{" ENTRY("a", "[3]", "[0,3]") "," ENTRY("a", "[3]", "[3,6]") "}", "duplicate"},
        {"{" ENTRY("a", "[6]", "[6,0]") "}", "out of order"},
        {"{" ENTRY("a", "[-6]", "[0,6]") "}", "not a list of sizes"},
        {"{" ENTRY("a", "6", "[0,6]") "}", "not a list of sizes"},
        {"{" ENTRY("a", "[6]", "[0,6,6]") "}", "two data_offsets"},
        {"{\"a\":7}", "'a' needs a dtype"},
        {"{\"__metadata__\":{\"step\":7}}", "object of strings"},
        {"{\"a\":", "byte 5 of its JSON header"},
        {"[]", "not a JSON object"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        image file = safetensors(cases[i][0], six, 6);
        assert_null(lz_archive_open_bytes(ctx, file.bytes, file.size));
        assert_error(LZ_ERROR_FORMAT, cases[i][1]);
    }
    assert_null(lz_archive_open_bytes(ctx, "\1\0\0\1\0\0\0\0{", 9));
    assert_error(LZ_ERROR_LIMIT, "the limit is 16777216");
    assert_null(lz_archive_open_bytes(ctx, "version 1 of a pointer", 22));
    assert_error(LZ_ERROR_FORMAT, "not a safetensors file");

    image file = safetensors("{\"__metadata__\":null," ENTRY("a", "[2,4]", "[0,6]") "}", six, 6);
    lz_archive *archive = lz_archive_open_bytes(ctx, file.bytes, file.size);
    lz_check(lz_archive_tensor(archive, "a"));
    assert_error(LZ_ERROR_FORMAT, "6 bytes, but its shape and dtype need 8");
    lz_archive_close(archive);
}

static void every_truncation_is_refused(void **state) {
    (void)state;
    image array = npy(2, "{'descr': '|u1', 'fortran_order': False, 'shape': (6,)}", six, 6);
    while (array.size--) assert_int_equal(lz_check(load(array)), LZ_ERROR_FORMAT);
    image archive = safetensors(odd_header, six, 6);
    while (archive.size--) assert_null(lz_archive_open_bytes(ctx, archive.bytes, archive.size));
}

/* ---- Saving ---- */

static void every_dtype_survives_saving(void **state) {
    (void)state;
    for (lz_dtype dtype = 0; lz_dtype_name(dtype); dtype++) {
        lz_tensor t = lz_transpose(lz_to(lz_view(six_bytes(), LZ_INTS(2, 3)), dtype), 0, 1);
        char expected[6 * 16];
        size_t bytes = 6 * lz_dtype_size(dtype);
        assert_int_equal(lz_save_npy(t, "t.npy"), dtype == LZ_BFLOAT16 ? LZ_ERROR_UNSUPPORTED : LZ_OK);
        assert_int_equal(lz_read(t, expected, bytes), LZ_OK);
        if (dtype != LZ_BFLOAT16) assert_elements(lz_load_npy(ctx, "t.npy"), expected, bytes);

        lz_named_tensor tensors[] = {{"odd", lz_narrow(six_bytes(), 0, 1, 3)}, {"\"t\"\n", t}};
        lz_status status = lz_save_safetensors(ctx, "t.st", tensors, 2, &(lz_metadata){"clé", "a\\b"}, 1);
        assert_int_equal(status, dtype == LZ_COMPLEX128 ? LZ_ERROR_UNSUPPORTED : LZ_OK);
        if (status != LZ_OK) continue;
        lz_archive *archive = lz_archive_open(ctx, "t.st");
        assert_string_equal(lz_archive_metadata(archive, "clé"), "a\\b");
        assert_elements(lz_archive_tensor(archive, "odd"), six + 1, 3);
        lz_tensor loaded = lz_archive_tensor(archive, lz_archive_name(archive, 1));
        assert_elements(loaded, expected, bytes);
        assert_int_equal(lz_dtype_of(loaded), dtype);
        assert_int_equal(lz_size(loaded, 0), 3);
        lz_archive_close(archive);
    }
}

static void a_refused_save_leaves_the_old_file(void **state) {
    (void)state;
    lz_tensor t = six_bytes();
    assert_int_equal(lz_save_npy(t, "old"), LZ_OK);
    lz_save_safetensors(ctx, "old", (lz_named_tensor[]){{"a", t}, {"a", t}}, 2, NULL, 0);
    assert_error(LZ_ERROR_ARGUMENT, "'a' is given twice");
    lz_save_safetensors(ctx, "old", &(lz_named_tensor){"\xff", t}, 1, NULL, 0);
    assert_error(LZ_ERROR_ARGUMENT, "UTF-8");
    lz_save_safetensors(ctx, "old", &(lz_named_tensor){"__metadata__", t}, 1, NULL, 0);
    assert_error(LZ_ERROR_ARGUMENT, "cannot be named");
    lz_save_npy(lz_nested_from_offsets(t, (int64_t[]){0, 2, 6}, 2), "old");
    assert_error(LZ_ERROR_UNSUPPORTED, "nested");
    assert_int_equal(lz_save_npy(lz_view(t, LZ_INTS(7)), "old"), LZ_ERROR_ARGUMENT);
    lz_tensor bad_index = lz_from_data(ctx, (int64_t[]){9}, LZ_INTS(1), LZ_INT64);
    assert_int_equal(lz_save_npy(lz_index_select(t, 0, bad_index), "old"), LZ_ERROR_INDEX);
    lz_save_npy(t, "absent/new");
    assert_error(LZ_ERROR_FILE, "absent/new: cannot write it");
    assert_elements(lz_load_npy(ctx, "old"), six, 6);
    assert_int_equal(count_files(false), 1);
}

static void die(int signal_number) {
    (void)signal_number;
    kill(getpid(), SIGKILL);
}

/* Saves in a child whose files may not pass 1000 bytes, and returns its wait status. */
static int save_past_the_size_limit(void (*on_limit)(int)) {
    static const uint8_t zeros[4096];
    lz_tensor t = lz_from_data(ctx, zeros, LZ_INTS(sizeof zeros), LZ_UINT8);
    int status = 0;
    pid_t child = fork();
    if (!child) {
        signal(SIGXFSZ, on_limit);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, 1000});
        _exit((int)lz_save_npy(t, "old"));
    }
    waitpid(child, &status, 0);
    return status;
}

static void a_full_disk_or_a_kill_leaves_the_old_file(void **state) {
    (void)state;
    assert_int_equal(lz_save_npy(six_bytes(), "old"), LZ_OK);
    int full = save_past_the_size_limit(SIG_IGN);
    assert_int_equal(WEXITSTATUS(full), LZ_ERROR_FILE);
    assert_int_equal(count_files(false), 1);
    int killed = save_past_the_size_limit(die);
    assert_int_equal(WTERMSIG(killed), SIGKILL);
    assert_elements(lz_load_npy(ctx, "old"), six, 6);
}

static void saving_keeps_links_and_permissions(void **state) {
    (void)state;
    assert_int_equal(lz_save_npy(lz_narrow(six_bytes(), 0, 0, 1), "real"), LZ_OK);
    assert_int_equal(chmod("real", 0600) || symlink("real", "link"), 0);
    assert_int_equal(lz_save_npy(six_bytes(), "link"), LZ_OK);
    assert_elements(lz_load_npy(ctx, "real"), six, 6);
    struct stat status;
    assert_int_equal(stat("real", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
}

static void pipes_carry_both_formats(void **state) {
    (void)state;
    for (int is_archive = 0; is_archive < 2; is_archive++) {
        int ends[2];
        char reading[32], writing[32];
        assert_int_equal(pipe(ends), 0);
        snprintf(reading, sizeof reading, "/dev/fd/%d", ends[0]);
        snprintf(writing, sizeof writing, "/dev/fd/%d", ends[1]);
        lz_named_tensor item = {"a", six_bytes()};
        assert_int_equal(is_archive ? lz_save_safetensors(ctx, writing, &item, 1, NULL, 0)
                                    : lz_save_npy(item.tensor, writing),
                         LZ_OK);
        close(ends[1]);
        lz_archive *archive = is_archive ? lz_archive_open(ctx, reading) : NULL;
        assert_elements(is_archive ? lz_archive_tensor(archive, "a") : lz_load_npy(ctx, reading), six, 6);
        lz_archive_close(archive);
        close(ends[0]);
    }
}

static lz_status save_and_load(lz_tensor t) {
    lz_status status = lz_save_npy(t, "a.npy");
    if (status == LZ_OK) status = lz_check(lz_load_npy(ctx, "a.npy"));
    if (status == LZ_OK) status = lz_save_safetensors(ctx, "a.st", &(lz_named_tensor){"a", t}, 1, NULL, 0);
    if (status != LZ_OK) return status;
    lz_archive *archive = lz_archive_open(ctx, "a.st");
    status = archive ? lz_check(lz_archive_tensor(archive, "a")) : lz_error_status(ctx);
    lz_archive_close(archive);
    return status;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    lz_tensor t = six_bytes();
    assert_int_equal(save_and_load(t), LZ_OK);
    int failures = 0;
    for (int64_t turn = 1, made = turn; made >= turn - 1; turn++) {
        int64_t before = memory_allocation_count();
        memory_fail_at(before + turn);
        lz_scope scope = lz_scope_begin(ctx);
        lz_status status = save_and_load(t);
        lz_scope_end(scope);
        made = memory_allocation_count() - before;
        memory_fail_at(0);
        assert_true(status == LZ_OK || status == LZ_ERROR_MEMORY);
        failures += status != LZ_OK;
        assert_elements(lz_load_npy(ctx, "a.npy"), six, 6);
        assert_int_equal(count_files(false), 2);
    }
    assert_true(failures >= 10);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(npy_loads_every_version_and_spelling),
        TEST(npy_keeps_fortran_order_as_strides),
        TEST(npy_converts_big_endian_numbers_and_odd_bools),
        TEST(npy_names_what_is_wrong),
        TEST(safetensors_may_be_unaligned_unordered_and_partly_unknown),
        TEST(safetensors_names_what_is_wrong),
        TEST(every_truncation_is_refused),
        TEST(every_dtype_survives_saving),
        TEST(a_refused_save_leaves_the_old_file),
        TEST(a_full_disk_or_a_kill_leaves_the_old_file),
        TEST(saving_keeps_links_and_permissions),
        TEST(pipes_carry_both_formats),
        TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
