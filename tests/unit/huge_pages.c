#include "runtime/huge_pages.h"
#include "support/memory.h"
#include "support/poison.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

enum { BLOCKS = 48, TURNS = 600, STRIDE = 1021 };

#if defined(HAS_ADDRESS_SANITIZER) || defined(__SANITIZE_ADDRESS__)
enum { HOLDS_FREED_MEMORY = true };
#else
enum { HOLDS_FREED_MEMORY = false };
#endif

typedef struct block {
    char *data;
    size_t bytes;
} block;

static void check_and_free(block *b, char mark) {
    for (size_t i = 0; i < b->bytes; i += STRIDE) assert_int_equal(b->data[i], mark);
    if (b->bytes) assert_int_equal(b->data[b->bytes - 1], mark);
    pages_free(b->data);
    *b = (block){0};
}

static void blocks_keep_their_contents_while_others_come_and_go(void **state) {
    (void)state;
    block blocks[BLOCKS] = {0};
    unsigned seed = 1;
    for (int turn = 0; turn < TURNS; turn++) {
        int i = rand_r(&seed) % BLOCKS;
        if (turn % 5 == 0 && blocks[i].bytes) {
            pages_discard(blocks[i].data, blocks[i].bytes);
            memset(blocks[i].data, i + 1, blocks[i].bytes);
            continue;
        }
        check_and_free(&blocks[i], (char)(i + 1));
        size_t bytes = turn == TURNS / 2 + 1 ? 70 << 20 : (size_t)rand_r(&seed) % ((size_t)1 << (14 + turn % 9));
        blocks[i] = (block){pages_allocate(bytes), bytes};
        assert_non_null(blocks[i].data);
        assert_int_equal((uintptr_t)blocks[i].data % CACHE_LINE, 0);
        memset(blocks[i].data, i + 1, bytes);
    }
    for (int i = 0; i < BLOCKS; i++) check_and_free(&blocks[i], (char)(i + 1));
}

static bool is_resident(char *address) {
    unsigned char flags = 0;
    return !mincore(address - (uintptr_t)address % (uintptr_t)getpagesize(), 1, &flags) && flags & 1;
}

static void scattered_blocks_do_not_hold_on_to_their_freed_neighbours(void **state) {
    (void)state;
    enum { COUNT = 640, BYTES = 256 << 10, KEPT_APART = 8 }; /* so each huge page keeps one */
    block blocks[COUNT];
    char *middles[COUNT];
    for (int i = 0; i < COUNT; i++) {
        blocks[i] = (block){pages_allocate(BYTES), BYTES};
        assert_non_null(blocks[i].data);
        middles[i] = (char *)memset(blocks[i].data, 1, BYTES) + BYTES / 2;
    }
    for (int i = 0; i < COUNT; i++)
        if (i % KEPT_APART) check_and_free(&blocks[i], 1);
    int resident = 0;
    for (int i = 0; i < COUNT; i++) resident += is_resident(middles[i]);
    assert_true(resident <= COUNT / 2 || HOLDS_FREED_MEMORY);
    for (int i = 0; i < COUNT; i += KEPT_APART) check_and_free(&blocks[i], 1);
}

static void a_size_that_would_wrap_is_refused(void **state) {
    (void)state;
    assert_null(pages_allocate(SIZE_MAX - 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(blocks_keep_their_contents_while_others_come_and_go),
                                       cmocka_unit_test(scattered_blocks_do_not_hold_on_to_their_freed_neighbours),
                                       cmocka_unit_test(a_size_that_would_wrap_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
