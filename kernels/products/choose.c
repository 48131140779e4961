/* The one place where offers are compared. */
#include "kernels/products/cpu_products.h"
#include "kernels/products/product.h"

#define X(implementation) extern const product_implementation implementation;
CPU_PRODUCTS(X)
#undef X

#define X(implementation) &(implementation),
const product_implementation *const cpu_products[] = {CPU_PRODUCTS(X) NULL};
#undef X

typedef uint64_t implementation_set; /* by place in the target's list */

static bool understands(const product_implementation *i, const product_spec *spec) {
    return (i->widens || !spec->widens) && (i->takes_quantized || !spec->is_quantized) &&
           (i->gives_weights || !spec->gives_weights);
}

static product_offer cheapest_offer(const product_spec *spec, const target *t, product_form form,
                                    implementation_set withdrawn) {
    product_offer best = DECLINED;
    for (int i = 0; t->products[i]; i++) {
        if (withdrawn >> i & 1 || t->products[i]->inlines != (form == AS_LOOPS)) continue;
        if (!understands(t->products[i], spec)) continue;
        product_offer offer = t->products[i]->offer(spec, t);
        offer.implementation = t->products[i];
        if (offer.explanation && (!best.implementation || offer.cost < best.cost)) best = offer;
    }
    return best;
}

product_offer choose_product(const product_spec *spec, const target *t, product_form form) {
    return cheapest_offer(spec, t, form, 0);
}

bool target_multiplies(const target *t, lz_dtype dtype) {
    enum { SIDE = 256 };
    product_spec square = {dtype, {SIDE, SIDE, SIDE, SIDE, 1, SIDE, 1, SIDE}, 1, SIDE, SIDE};
    product_offer offer = choose_product(&square, t, AS_CALL);
    if (!offer.implementation || offer.cost >= LAST_RESORT) return false;
    square.rows_vary = square.columns_vary = square.depth_varies = square.strides_vary = true;
    return choose_product(&square, t, AS_CALL).implementation;
}

bool product_kernel_prepare(product_kernel *k, const product_spec *spec, product_offer offer, const target *t,
                            failure *f) {
    failure problem = {0};
    for (implementation_set withdrawn = 0; offer.implementation; offer = cheapest_offer(spec, t, AS_CALL, withdrawn)) {
        *k = (product_kernel){*spec, offer, t->tuning};
        problem.status = LZ_OK;
        if (!offer.implementation->prepare || offer.implementation->prepare(k, &problem)) return true;
        if (problem.status != LZ_ERROR_UNSUPPORTED) break;
        for (int i = 0; t->products[i]; i++)
            withdrawn |= (implementation_set)(t->products[i] == offer.implementation) << i;
    }
    if (!problem.status) return fail(f, LZ_ERROR_UNSUPPORTED, "no call multiplies such matrices");
    return fail(f, problem.status, "%s", problem.message);
}

void product_kernel_release(product_kernel *k) {
    if (k->offer.implementation->release) k->offer.implementation->release(k);
}

static bool convolutions_are_equal(const convolution_spec *a, const convolution_spec *b) {
    return !memcmp(a, b, offsetof(convolution_spec, source_is_interleaved)) &&
           a->source_is_interleaved == b->source_is_interleaved && a->result_is_interleaved == b->result_is_interleaved;
}

static bool factors_are_stored_alike(const product_spec *a, const product_spec *b) {
    if (stored_dtype(a, 0) != stored_dtype(b, 0) || stored_dtype(a, 1) != stored_dtype(b, 1)) return false;
    return a->is_quantized == b->is_quantized && (!a->is_quantized || formats_are_equal(&a->packed, &b->packed));
}

bool products_are_alike(const product_spec *a, const product_spec *b) {
    if (!factors_are_stored_alike(a, b)) return false;
    if (a->dtype != b->dtype || a->is_convolution != b->is_convolution || a->b_is_constant != b->b_is_constant)
        return false;
    if (a->is_convolution)
        return a->gives_weights == b->gives_weights && a->skips_padding == b->skips_padding &&
               a->rows_vary == b->rows_vary && a->weights_are_bfloat16 == b->weights_are_bfloat16 &&
               convolutions_are_equal(&a->convolution, &b->convolution);
    bool has_same_sizes = !memcmp(&a->shape, &b->shape, sizeof a->shape) && a->batch == b->batch &&
                          a->total_m == b->total_m && a->total_n == b->total_n && a->last_m == b->last_m;
    bool varies_alike = a->rows_vary == b->rows_vary && a->columns_vary == b->columns_vary &&
                        a->depth_varies == b->depth_varies && a->strides_vary == b->strides_vary;
    return has_same_sizes && varies_alike && a->b_is_shared == b->b_is_shared && a->precision == b->precision;
}
