#include "kernels/opencl/products.h"

#include "kernels/library/onednn_labels.h"
#include "kernels/products/loops.h"

/* The device's schedule finds the product in a nest and tiles it, with whatever computes its factors and uses its
 * result in the same kernel. */
static product_offer tiles_offer(const product_spec *spec, const target *t) {
    product_offer offer = loops_offer(spec, t);
    if (offer.explanation) offer.explanation = "it runs on the device's own product kernel";
    return offer;
}

static bool is_empty(const convolution_spec *c) {
    return !c->batch || !c->groups || !c->inputs || !c->outputs || !c->source[0] || !c->source[1];
}

/* Its call is priced as BLAS's is on the CPU, since no GPU has been measured. */
static product_offer onednn_offer(const product_spec *spec, const target *t) {
    double cost =
        t->tuning->library_call_cost + t->tuning->blas_slowdown * multiply_adds(spec) + unpacked_cost(spec, t);
    if (spec->is_convolution)
        return spec->dtype == LZ_FLOAT32 && !spec->rows_vary && !spec->weights_are_bfloat16 &&
                       !is_empty(&spec->convolution)
                   ? (product_offer){ONEDNN_CONVOLVES, cost}
                   : DECLINED;
    return widened(spec->dtype) == LZ_FLOAT32 ? (product_offer){"it is large, so it goes to oneDNN", cost} : DECLINED;
}

static const product_implementation tiles = {.name = "loops", .offer = tiles_offer, .inlines = true};

/* Its only epilogue is the bias: oneDNN's activations differ from PyTorch's on NaN and infinity. */
static const product_implementation onednn = {
    .name = "oneDNN", .colour = ONEDNN_COLOUR, .offer = onednn_offer, .adds_bias = true, .may_refuse = true};

const product_implementation *const opencl_products[] = {&tiles, NULL};
const product_implementation *const opencl_products_with_onednn[] = {&tiles, &onednn, NULL};
