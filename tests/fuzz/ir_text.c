/* Any text is refused with a place, or gives a verified graph whose printed form reads back unchanged. */
#include "ir/verify.h"
#include "tests/fuzz/graphs.h"

static void check_round_trip(const graph *g) {
    text first = {0}, second = {0};
    parsed again;
    graph_print(&first, g);
    REQUIRE(parse(&again, first.data, (size_t)first.length), "%s\n%s", again.failure.message, first.data);
    graph_print(&second, &again.graph);
    REQUIRE(!strcmp(first.data, second.data), "%s\n%s", first.data, second.data);
    discard(&again);
    text_free(&first);
    text_free(&second);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return mutate_graph(data, size, capacity, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    parsed p;
    if (parse(&p, data, size)) {
        REQUIRE(ir_verify(&p.graph, &p.failure), "%s\n", p.failure.message);
        check_round_trip(&p.graph);
    } else {
        REQUIRE(p.failure.status != LZ_ERROR_MEMORY && !strncmp(p.failure.message, "test.lz:", 8), "%s\n",
                p.failure.message);
    }
    discard(&p);
    return 0;
}
