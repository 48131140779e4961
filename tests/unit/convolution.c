#include "kernels/products/product.h"

#include <stdarg.h>

#include <cmocka.h>

/* Small integers, so that the sums are exact. */
static float *samples(int64_t count, int salt) {
    float *data = memory_allocate((size_t)count * sizeof *data);
    for (int64_t i = 0; i < count; i++) data[i] = (float)(hash_word((uint64_t)i, (uint64_t)salt << 40) % 7) - 3;
    return data;
}

static float expected(const convolution_spec *s, const float *source, const float *weights, int64_t at) {
    int64_t x = at % s->result[1], y = at / s->result[1] % s->result[0], plane = at / s->result[1] / s->result[0];
    const float *weight = weights + plane % (s->groups * s->outputs) * s->inputs * s->window[0] * s->window[1];
    float sum = 0;
    for (int64_t input = 0; input < s->inputs; input++) {
        const float *image = source + (plane / s->outputs * s->inputs + input) * s->source[0] * s->source[1];
        for (int64_t tap = 0; tap < s->window[0] * s->window[1]; tap++, weight++) {
            int64_t row = y * s->stride[0] + tap / s->window[1] * s->dilation[0] - s->padding[0];
            int64_t column = x * s->stride[1] + tap % s->window[1] * s->dilation[1] - s->padding[1];
            if (row >= 0 && row < s->source[0] && column >= 0 && column < s->source[1])
                sum += *weight * image[row * s->source[1] + column];
        }
    }
    return sum;
}

static const target cpu = {.tuning = &default_tuning, .products = cpu_products};

static product_spec spec_of(convolution_spec s) {
    return (product_spec){LZ_FLOAT32, .is_convolution = true, .convolution = s};
}

static void check(convolution_spec s) {
    for (int i = 0; i < 2; i++)
        s.result[i] = (s.source[i] + 2 * s.padding[i] - (s.window[i] - 1) * s.dilation[i] - 1) / s.stride[i] + 1;
    int64_t count = s.batch * s.groups * s.outputs * s.result[0] * s.result[1];
    float *source = samples(s.batch * s.groups * s.inputs * s.source[0] * s.source[1], 1), *result = samples(count, 2);
    float *weights = samples(s.groups * s.outputs * s.inputs * s.window[0] * s.window[1], 3);
    failure f = {0};
    product_spec spec = spec_of(s);
    product_kernel k;
    product_kernel_prepare(&k, &spec, choose_product(&spec, &cpu, AS_CALL), &cpu, &f);
    assert_string_equal(f.message, "");
    void *scratch = memory_aligned(k.scratch_bytes);
    void *packed = k.packed_bytes ? memory_aligned(k.packed_bytes) : NULL;
    assert_true(!packed || k.offer.implementation->pack(&k, NULL, weights, packed, 0, scratch));
    product_operands operands = {.a = source, .b = packed ? packed : weights, .c = result, .scratch = scratch};
    assert_true(k.offer.implementation->run(&k, NULL, &operands));
    memory_free(packed);
    for (int64_t at = 0; at < count; at++) assert_true(result[at] == expected(&s, source, weights, at));
    product_kernel_release(&k);
    memory_free(source), memory_free(weights), memory_free(result), memory_free(scratch);
}

static void agrees_with_the_definition(void **state) {
    (void)state;
    check((convolution_spec){2, 1, 3, 20, {17, 14}, {3, 3}, {0}, {1, 1}, {1, 1}, {1, 1}});
    check((convolution_spec){3, 1, 40, 48, {19, 18}, {3, 3}, {0}, {2, 1}, {1, 1}, {1, 1}});
    check((convolution_spec){2, 3, 4, 5, {12, 13}, {2, 3}, {0}, {3, 2}, {2, 3}, {0, 2}});
    check((convolution_spec){2, 32, 1, 1, {20, 20}, {3, 3}, {0}, {1, 1}, {1, 1}, {1, 1}});
    check((convolution_spec){2, 1, 5, 21, {9, 9}, {3, 3}, {0}, {1, 1}, {1, 1}, {1, 1}});
    check((convolution_spec){1, 19, 1, 2, {9, 9}, {3, 3}, {0}, {1, 1}, {1, 1}, {1, 1}});
    check((convolution_spec){4, 1, 8, 2, {200, 150}, {2, 2}, {0}, {3, 3}, {1, 1}, {0, 0}});
    check((convolution_spec){2, 1, 32, 17, {8, 8}, {1, 1}, {0}, {1, 1}, {1, 1}, {0, 0}});
    check((convolution_spec){1, 1, 2, 2, {4, 4}, {1, 1}, {0}, {2, 2}, {1, 1}, {3, 3}});
    check((convolution_spec){4, 1, 18, 33, {1, 101}, {1, 5}, {0}, {1, 4}, {1, 1}, {0, 0}});
}

extern const product_implementation onednn_convolution_implementation;

static void refuses_what_onednn_cannot_take(void **state) {
    (void)state;
    convolution_spec empty = {0, 1, 3, 4, {5, 5}, {1, 1}, {5, 5}, {1, 1}, {1, 1}, {0, 0}};
    convolution_spec huge = {1, 1, 3, 4, {1 << 16, 1 << 16}, {1, 1}, {1 << 16, 1 << 16}, {1, 1}, {1, 1}, {0, 0}};
    product_spec specs[] = {spec_of(empty), spec_of(huge)};
    for (int i = 0; i < COUNT_OF(specs); i++)
        assert_null(onednn_convolution_implementation.offer(&specs[i], &cpu).explanation);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_the_definition),
                                       cmocka_unit_test(refuses_what_onednn_cannot_take)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
