/* What others need to know of products as generated loops. */
#ifndef KERNELS_PRODUCTS_LOOPS_H
#define KERNELS_PRODUCTS_LOOPS_H

#include "kernels/products/product.h"

product_offer loops_offer(const product_spec *spec, const target *t);

/* Whether all rows share one B that stays in the first cache. */
bool loops_keep_b_cached(const product_spec *spec, const target *t);

#endif
