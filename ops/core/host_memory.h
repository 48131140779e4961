/* Read what tensor_host_data gives only between these, or another thread may put a packed copy in its place. */
#ifndef OPS_CORE_HOST_MEMORY_H
#define OPS_CORE_HOST_MEMORY_H

#include "ops/tensor.h"

void tensor_hold_data(const tensor *t);
void tensor_release_data(const tensor *t);

#endif
