/* Shards, .npz and GGUF through the C interface, also when memory runs out. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "kernels/cache/files.h"
#include "lazuli.h"
#include "support/memory.h"

#include <cmocka.h> /* last, as it makes `fail` a macro */

static lz_context *ctx;
static char folder[64];

/* Each holds "x", which is 32 floats that end in -7. */
static const char *const paths[] = {"a.gguf", "a.npz", "model.safetensors.index.json"};

static void put(FILE *file, uint64_t value, int bytes) {
    for (int i = 0; i < bytes; i++) fputc((uint8_t)(value >> 8 * i), file);
}

static void put_string(FILE *file, const char *text) {
    put(file, strlen(text), 8);
    fputs(text, file);
}

static void write_gguf(void) {
    enum { VERSION = 3, STRING = 8, ARRAY = 9, Q4_0 = 2, FLOAT16_ONE = 0x3c00 };
    FILE *file = fopen("a.gguf", "wb");
    fputs("GGUF", file), put(file, VERSION, 4), put(file, 1, 8), put(file, 1, 8);
    put_string(file, "tokens"), put(file, ARRAY, 4), put(file, STRING, 4), put(file, 2, 8);
    put_string(file, "a"), put_string(file, "the");
    put_string(file, "x"), put(file, 1, 4), put(file, 32, 8), put(file, Q4_0, 4), put(file, 0, 8);
    while (ftell(file) % 32) fputc(0, file);
    put(file, FLOAT16_ONE, 2);
    for (int i = 0; i < 16; i++) fputc(0x18, file);
    fclose(file);
}

static int set_up(void **state) {
    (void)state;
    ctx = lz_context_create();
    if (!ctx || !mkdtemp(strcpy(folder, "/tmp/lazuli-archives-XXXXXX")) || chdir(folder)) return 1;
    write_gguf();
    lz_tensor x = lz_full(LZ_INTS(32), lz_int(ctx, -7), LZ_FLOAT32);
    if (lz_save_npy(x, "x.npy") || lz_save_safetensors(ctx, "shard", &(lz_named_tensor){"x", x}, 1, NULL, 0)) return 1;
    FILE *index = fopen("model.safetensors.index.json", "w");
    fputs("{\"metadata\": {\"sizes\": [128]}, \"weight_map\": {\"x\": \"shard\"}}", index);
    zip_t *zip = zip_open("a.npz", ZIP_CREATE, NULL);
    return fclose(index) || zip_file_add(zip, "x.npy", zip_source_file(zip, "x.npy", 0, 0), 0) < 0 || zip_close(zip);
}

static int tear_down(void **state) {
    (void)state;
    lz_context_destroy(ctx);
    remove_folder(folder);
    return chdir("/");
}

static double last_of(lz_tensor t) {
    double value = 0;
    if (lz_item(lz_select(lz_flatten(t, 0, -1), 0, -1), &value)) fail_msg("%s", lz_error(ctx));
    return value;
}

static void gguf_gives_typed_metadata_and_the_parts_of_its_tensors(void **state) {
    (void)state;
    lz_archive *archive = lz_archive_open(ctx, "a.gguf");
    assert_int_equal(lz_archive_format_of(archive), LZ_ARCHIVE_GGUF);
    assert_string_equal(lz_archive_key(archive, 0), "tokens");
    assert_null(lz_archive_key(archive, 1));
    lz_value tokens = lz_archive_value(archive, "tokens");
    assert_true(tokens.kind == LZ_VALUE_ARRAY && tokens.length == 2 && tokens.items[1].length == 3);
    assert_string_equal(tokens.items[1].string, "the");
    assert_null(lz_archive_metadata(archive, "tokens"));
    assert_int_equal(lz_archive_value(archive, NULL).kind, LZ_VALUE_NONE);
    assert_null(lz_archive_type(archive, "absent"));

    lz_quantized parts = lz_unpack_blocks(lz_archive_bytes(archive, "x"), lz_archive_type(archive, "x"));
    assert_true(last_of(parts.integers) == -7 && last_of(parts.scales) == 1 && !parts.offsets.context);
    parts = lz_unpack_blocks(lz_archive_bytes(archive, "absent"), NULL);
    assert_int_equal(lz_check(parts.scales), LZ_ERROR_ARGUMENT);
    assert_non_null(strstr(lz_error(ctx), "no tensor named 'absent'"));
    lz_archive_close(archive);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(paths); i++) {
        int failures = 0;
        for (int64_t turn = 1, made = turn; made >= turn - 1; turn++) {
            lz_scope scope = lz_scope_begin(ctx);
            int64_t before = memory_allocation_count();
            memory_fail_at(before + turn);
            lz_archive *archive = lz_archive_open(ctx, paths[i]);
            lz_tensor x = lz_archive_tensor(archive, "x");
            lz_status status = archive ? lz_check(x) : lz_error_status(ctx);
            lz_archive_close(archive);
            made = memory_allocation_count() - before;
            memory_fail_at(0);
            assert_true(status == LZ_OK ? last_of(x) == -7 : status == LZ_ERROR_MEMORY);
            failures += status != LZ_OK;
            lz_scope_end(scope);
        }
        assert_true(failures >= 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gguf_gives_typed_metadata_and_the_parts_of_its_tensors),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
