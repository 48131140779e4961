/* The ways to run a product on an OpenCL device, for target.products. */
#ifndef KERNELS_OPENCL_PRODUCTS_H
#define KERNELS_OPENCL_PRODUCTS_H

#include "kernels/products/product.h"

extern const product_implementation *const opencl_products[], *const opencl_products_with_onednn[];

#endif
