/* Lazuli: a lazy tensor graph compiler with PyTorch's semantics.
 *
 * An op records a node and returns a handle; nothing runs until a sync point. Ops borrow their
 * arguments, so calls nest, and the innermost scope owns their results. Nothing aborts or prints: a
 * failed op returns an error tensor, which later ops pass on. An op without a comment does what
 * PyTorch's op of that name does. A name that ends in `_` writes to its first argument and returns it.
 */
#ifndef LAZULI_H
#define LAZULI_H

/* clang-format off */
#include "lazuli/types.h"
#include "lazuli/contexts.h"
#include "lazuli/host.h"
#include "lazuli/properties.h"
#include "lazuli/data.h"
#include "lazuli/files.h"
#include "lazuli/quantization.h"
#include "lazuli/devices.h"
#include "lazuli/factories.h"
#include "lazuli/random.h"
#include "lazuli/views.h"
#include "lazuli/shapes.h"
#include "lazuli/writes.h"
#include "lazuli/pointwise.h"
#include "lazuli/special.h"
#include "lazuli/reductions.h"
#include "lazuli/statistics.h"
#include "lazuli/indexing.h"
#include "lazuli/search.h"
#include "lazuli/products.h"
#include "lazuli/linalg.h"
#include "lazuli/fft.h"
#include "lazuli/layers.h"
#include "lazuli/windows.h"
#include "lazuli/resampling.h"
#include "lazuli/activations.h"
#include "lazuli/losses.h"
#include "lazuli/nested.h"
#include "lazuli/functions.h"
#include "lazuli/control.h"
#include "lazuli/foreign.h"
#include "lazuli/distributed.h"
#include "lazuli/inspection.h"
/* clang-format on */

#endif
