/* Convolution and pooling.
 *
 * These take [batch, channels, spatial...], with 1 to 3 spatial dimensions; the batch may be left out. A list of
 * settings has one entry, one for each spatial dimension, or none for the default. In the ops whose names give no count
 * of dimensions, a padding may also have two for each: all those before, and then all those after. */
#ifndef LAZULI_WINDOWS_H
#define LAZULI_WINDOWS_H

#include "types.h"

/* ---- Convolution ---- */

/* As the one entry of a padding, it keeps the size. The stride must be 1. */
#define LZ_SAME_PADDING LZ_UNSET

/* The weight says how many dimensions there are. */
LZ_API lz_tensor lz_convolution(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                                lz_ints dilation, bool transposed, lz_ints output_padding, int64_t groups);

LZ_API lz_tensor lz_conv1d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                           lz_ints dilation, int64_t groups);
LZ_API lz_tensor lz_conv2d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                           lz_ints dilation, int64_t groups);
LZ_API lz_tensor lz_conv3d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                           lz_ints dilation, int64_t groups);

/* Python: function, functional; bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1 */
LZ_API lz_tensor lz_conv_transpose1d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                                     lz_ints output_padding, int64_t groups, lz_ints dilation);
LZ_API lz_tensor lz_conv_transpose2d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                                     lz_ints output_padding, int64_t groups, lz_ints dilation);
LZ_API lz_tensor lz_conv_transpose3d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                                     lz_ints output_padding, int64_t groups, lz_ints dilation);

/* The windows of images as columns, and the sums of such columns as images. */
/* Python: functional; dilation=1, padding=0, stride=1 */
LZ_API lz_tensor lz_functional_unfold(lz_tensor t, lz_ints kernel_size, lz_ints dilation, lz_ints padding,
                                      lz_ints stride);
LZ_API lz_tensor lz_fold(lz_tensor t, lz_extents output_size, lz_ints kernel_size, lz_ints dilation, lz_ints padding,
                         lz_ints stride);

/* ---- Pooling. The kernel or the size has an entry for each spatial dimension. ---- */

LZ_API lz_tensor lz_max_pool(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, lz_ints dilation,
                             bool ceil_mode);

/* An index counts the elements of one channel of one image, in row-major order. */
LZ_API lz_pair lz_max_pool_with_indices(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, lz_ints dilation,
                                        bool ceil_mode);
LZ_API lz_tensor lz_max_unpool(lz_tensor t, lz_tensor indices, lz_extents size);

/* Unless `divisor` is LZ_UNSET, it stands for the count of each window's elements. */
LZ_API lz_tensor lz_avg_pool(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, lz_ints dilation,
                             bool ceil_mode, bool count_include_pad, int64_t divisor);
LZ_API lz_tensor lz_lp_pool(lz_tensor t, double p, lz_ints kernel, lz_ints stride, bool ceil_mode);

/* A size of LZ_UNSET is that of `t`. */
LZ_API lz_tensor lz_adaptive_avg_pool(lz_tensor t, lz_extents size);
LZ_API lz_pair lz_adaptive_max_pool(lz_tensor t, lz_extents size);

/* `samples` is [batch, channels, dimensions], from 0 to 1, or LZ_NONE for random ones. */
LZ_API lz_pair lz_fractional_max_pool(lz_tensor t, lz_ints kernel, lz_extents size, lz_tensor samples);

/* Short forms for images, in which one entry may stand for both dimensions. */
LZ_API lz_tensor lz_max_pool2d(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, lz_ints dilation,
                               bool ceil_mode);
LZ_API lz_tensor lz_avg_pool2d(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, bool ceil_mode,
                               bool count_include_pad);
LZ_API lz_tensor lz_adaptive_avg_pool2d(lz_tensor t, lz_ints size);

#endif
