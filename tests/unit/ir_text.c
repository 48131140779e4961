/* The printer, the parser and the verifier. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "ir/print.h"
#include "ir/verify.h"
#include "tests/unit/support/parsed.h"

static void assert_prints_as(const char *source, size_t length, const char *expected) {
    parsed p;
    text out = {0};
    if (parse(&p, source, length)) ir_verify(&p.graph, &p.failure);
    assert_string_equal(p.failure.message, "");
    graph_print(&out, &p.graph);
    assert_string_equal(out.data, expected);
    text_free(&out);
    discard(&p);
}

static const char sample[] = "lazuli 2\n"
                             "symbol i0 = -2\n"
                             "symbol s1 = 5\n"
                             "symbol n2 = 3\n"
                             "symbol r3[n2] = [2, 0, 4]\n"
                             "derived total(n2,r3)\n"
                             "%0: float32[s1, 4] = input @ \"x \\\"a\\\\b\\\" \\x0a\\xc3\\xa9\"\n"
                             "%1: float32[4, s1, 7] = view %0[s1-1 - d1, d0]\n"
                             "%2: float32[2, 3] = view %0[i0+3 + d0 + d1, 0]\n"
                             "%3: float32[2] = scalar 0.1\n"
                             "%4: float32[s1, 4] = update %0[1, 1 + 2*d0], %3\n"
                             "%5: float32[s1, s1, 7] = contract %4[d0, d1], %1[d1, d2, d3] -> [d0, d2, d3]\n"
                             "%6: float32[4*total(n2,r3)] = input\n"
                             "%7: float32[n2, r3, 4] = view %6[(4*r3)*d0 + 4*d1 + d2]\n"
                             "%8: float32[n2] = amax %7 axes=[1, 2]\n"
                             "%9: float32[total(n2,r3), 4] = merge %7 joined=[0]\n"
                             "%10: int64[n2, r3, 2] = argsort %7 axis=2 descending=true\n"
                             "%11: int64[n2, r3, 2] = check %10 bound=4 of=2\n"
                             "%12: float32[n2, r3, 2] = gather %7, %11 axis=2\n"
                             "%13: float32[n2, r3, 4] = scatter_add %7, %11, %12 axis=2\n"
                             "%14: float32[4*total(n2,r3)] = update %6[(4*r3)*d0 + 4*d1 + d2], %13\n"
                             "%15: int64[n2] = extent value=2*r3+i0\n"
                             "%16: int32[2, 3] = iota axis=1\n"
                             "%17: bool[] = constant true\n"
                             "%18: int64[] = scalar -9223372036854775808\n"
                             "%19: complex128[] = constant (-0, 0.30000000000000004)\n"
                             "%20: complex128[] = scalar (-inf, nan)\n"
                             "%21: complex128[] = scalar (-nan(0x1), 4.94065645841247e-324)\n"
                             "%22: complex128[] = where %17, %19, %20\n"
                             "%23: complex128[] = marker %22 level=2 batched=false\n"
                             "output %4 overwrites %0\n"
                             "output %8\n";

static void every_notation_survives(void **state) {
    (void)state;
    assert_prints_as(sample, strlen(sample), sample);
}

static void text_may_be_untidy(void **state) {
    (void)state;
    const char source[] = "\xef\xbb\xbf# caf\xc3\xa9\r\n\r\nlazuli\t1\r\nsymbol s7=3 # rows\rsymbol s9 = 1\r\n"
                          "\t%x.0 : float64 [ ( s7 + 1 ) * 2 ] = input@\"#\"\r\n"
                          "%y:float64[s7]=view %x.0[d0*2+1]\r\noutput %y";
    assert_prints_as(source, strlen(source),
                     "lazuli 2\nsymbol s0 = 3\n%0: float64[2*s0+2] = input @ \"#\"\n"
                     "%1: float64[s0] = view %0[1 + 2*d0]\noutput %1\n");
}

static void assert_refused(const char *preamble, const char *lines, const char *message) {
    text source = {0};
    text_add(&source, "%s%s", preamble, lines);
    parsed p;
    if (parse(&p, source.data, (size_t)source.length)) assert_string_equal(lines, "something refused");
    if (!strstr(p.failure.message, message)) assert_string_equal(p.failure.message, message);
    discard(&p);
    text_free(&source);
}

static void errors_give_place_and_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"%1: float33[] = input", "test.lz:3:5: there is no dtype `float33`"},
        {"%1: float32[4] = nag %0", "test.lz:3:18: there is no op `nag`"},
        {"%1: float32[4] = neg %1", "test.lz:3:22: `%1` is not defined on an earlier line"},
        {"\n%0: float32[4] = input", "test.lz:4:1: `%0` is defined twice"},
        {"%1: float32[4] = add %0 %0", "test.lz:3:25: expected `,`, not `%`"},
        {"%1: float32[5] = neg %0", "test.lz:3:18: neg of float32[4]: the shapes differ"},
        {"%1: bool[] = input @ \"\xc3\xa9\" x", "test.lz:3:26: expected the end of the line, not `x`"},
        {"%1: bool[] = input @ \"open", "no closing quote"},
        {"%1: bool[] = input @ \"\\x00\"", "the escapes are"},
        {"%1: int64[] = scalar 9223372036854775808", "too large"},
        {"%1: float32[4", "test.lz:3:14: expected `,` or `]` before the end of the line"},
        {"%1: float32[2] = view %0[d1]", "there is no axis d1"},
        {"%1: float32[2] = view %0[d0, 0]", "the source needs 1 indices"},
        {"%1: bool[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1] = input", "at most 16 axes"},
        {"derived ((((((((((((((((((((((((((((((((((((((((1", "nested too deeply"},
        {"symbol n0 = 2\nsymbol r1[n0] = [1]", "one size for each component"},
        {"output %0\n%1: bool[] = input", "only outputs may follow"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_refused("lazuli 1\n%0: float32[4] = input\n", cases[i][0], cases[i][1]);
    assert_refused("", "lazuli 3", "test.lz:1:8: this library reads versions 1 to 2");
    assert_refused("", "", "test.lz:1:1: IR text starts with `lazuli 2`");
}

static void unsafe_graphs_are_refused(void **state) {
    (void)state;
    static const char preamble[] = "lazuli 1\nsymbol n0 = 2\nsymbol r1[n0] = [1, 3]\nsymbol r2[n0] = [2, 2]\n"
                                   "symbol n3 = 1\nsymbol r4[n3] = [1]\nsymbol s5 = 1099511627776\n"
                                   "%v: float32[8] = input\n%m: float32[2, 2] = input\n%n: float32[n0, r1] = input\n";
    static const char *const cases[][2] = {
        {"%0: float32[5] = view %v[2*d0]", "leave the source"},
        {"%0: float32[2] = view %v[-d0]", "leave the source"},
        {"%0: float32[n0] = view %n[d0, 1]", "leave the source"},
        {"%0: float32[n0, r1] = view %v[(8*r1)*d0 + d1]", "leave the source"},
        {"%0: float32[n0, 2] = view %v[(18-8*r1)*d1 + 7]", "changes sign"},
        {"%0: float32[] = view %n[0, 0]", "must be its source's"},
        {"%0: float32[8] = update %v[d0 + d1], %m", "twice"},
        {"%0: float32[8] = update %v[d0], %m", "twice"},
        {"%0: float32[8] = update %v[3-r1 + r1*d0 + d1], %n", "twice"},
        {"%0: float32[r1] = input", "component axis"},
        {"%0: float32[2, r2] = neg %m", "component axis"},
        {"%0: float32[r1] = sum %n axes=[0]", "component axis"},
        {"%0: float32[n0, n0, r1] = input\n%1: float32[n0, r1] = sum %0 axes=[0]", "component axis"},
        {"%0: float32[n0, n0, r1] = input\n%1: float32[n0, total(n0,r1)] = merge %0 joined=[1]", "component axis"},
        {"%0: float32[2, n0, r1] = input\n%1: float32[n0, n0, r1] = neg %0", "component axes differ"},
        {"%0: float32[n0, n3, r1+r4] = input", "different numbers of components"},
        {"%0: int64[n0, n3] = extent value=r1\n%1: int64[n3] = view %0[r4, r1]", "component"},
        {"%0: float32[0-1] = input", "negative"},
        {"%0: float32[s5, 1024] = input", "2^48"},
        {"%0: float32[s5*s5 - 1099511627776*s5 + 1] = input", "too large"},
        {"%0: float32[0] = input\n%1: int64[1] = input\n%2: float32[1] = gather %0, %1 axis=0", "empty axis"},
        {"%0: float32[] = marker %v level=0 batched=true", "outside its vmap"},
        {"output %m overwrites %v", "dtype and volume"},
        {"%0: float32[8] = neg %v\noutput %v overwrites %0", "only an input"},
        {"output %v overwrites %v\noutput %v overwrites %v", "two outputs"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) assert_refused(preamble, cases[i][0], cases[i][1]);
}

static void interleaved_updates_are_accepted(void **state) {
    (void)state;
    const char source[] = "lazuli 2\n%0: int8[9] = input\n%1: int8[3, 2] = input\n"
                          "%2: int8[9] = update %0[2*d0 + 3*d1], %1\n";
    assert_prints_as(source, strlen(source), source);
}

static void verifying_checks_order_and_leaves_guards(void **state) {
    (void)state;
    const char source[] = "lazuli 1\nsymbol i0 = 2\n%0: int8[8] = input\n%1: int8[4] = view %0[i0 + d0]\n";
    parsed p;
    assert_true(parse(&p, source, strlen(source)));
    p.symbols.records_guards = true;
    assert_true(ir_verify(&p.graph, &p.failure));
    for (int64_t start = -2; start < 8; start++)
        assert_int_equal(symbols_guards_hold(&p.symbols, &(binding){start}), start >= 0 && start <= 4);

    p.graph.nodes[1]->operands[0] = p.graph.nodes[1];
    assert_false(ir_verify(&p.graph, &p.failure));
    assert_string_equal(p.failure.message, "%1: an operand does not stand before it");
    discard(&p);
}

/* Whatever is accepted must print as text that is accepted, and that prints as itself. */
static void damaged_text_is_refused_or_stable(void **state) {
    (void)state;
    static const char replacements[] = "0139-*,[]()%d\n\"\\#\xff";
    char damaged[sizeof sample];
    int accepted = 0;
    for (size_t at = 0; at + 1 < sizeof sample; at++)
        for (size_t r = at % 4; r < sizeof replacements; r += 4) {
            memcpy(damaged, sample, sizeof sample);
            damaged[at] = replacements[r];
            parsed p;
            text out = {0};
            if (parse(&p, damaged, r % 2 ? at + 1 : sizeof sample - 1)) {
                graph_print(&out, &p.graph);
                assert_prints_as(out.data, (size_t)out.length, out.data);
                accepted++;
            }
            text_free(&out);
            discard(&p);
        }
    assert_true(accepted > 50);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    bool is_whole = false;
    for (int64_t k = 1; !is_whole; k++) {
        int64_t doomed = memory_allocation_count() + k;
        memory_fail_at(doomed);
        parsed p;
        text out = {0};
        if (parse(&p, sample, strlen(sample))) graph_print(&out, &p.graph);
        is_whole = memory_allocation_count() < doomed;
        memory_fail_at(0);
        assert_int_equal(p.failure.status == LZ_ERROR_MEMORY || out.failed, !is_whole);
        text_free(&out);
        discard(&p);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_notation_survives),           cmocka_unit_test(text_may_be_untidy),
        cmocka_unit_test(errors_give_place_and_cause),       cmocka_unit_test(unsafe_graphs_are_refused),
        cmocka_unit_test(interleaved_updates_are_accepted),  cmocka_unit_test(verifying_checks_order_and_leaves_guards),
        cmocka_unit_test(damaged_text_is_refused_or_stable), cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
