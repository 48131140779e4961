/* Loads machine code from memory, so that it is the very bytes that were checked, whatever then happens to
 * their file and however its folder is mounted. */
#ifndef KERNELS_CPU_JIT_MODULE_H
#define KERNELS_CPU_JIT_MODULE_H

#include "kernels/cpu/jit/compiler.h"
#include "kernels/cpu/loop_kernel.h"

/* Returns a handle, or NULL. The failure may have no escape. */
void *load_module(span shared_object, const compiler *cc, failure *f);
void unload_module(void *handle);

/* Function `index` of a unit from emit_unit, or NULL. */
native_nest module_function(void *handle, int index);

/* For fork, whose child must not inherit a dynamic loader that is half-way through a change. */
void pause_loading(void);
void resume_loading(void);

#endif
