/* The CPU's memory for tensors, packed copies and workspaces.
 *
 * A small page costs a fault to touch and an entry to translate, which together can take ten times as long as filling
 * it. So large blocks lie side by side on huge pages, also where each is smaller than one. */
#ifndef RUNTIME_HUGE_PAGES_H
#define RUNTIME_HUGE_PAGES_H

#include <stddef.h>

/* Aligned to a cache line. Returns NULL if memory ran out. */
void *pages_allocate(size_t bytes);
void pages_free(void *block);

/* Gives part of a block back to the system. It may be written again. */
void pages_discard(char *data, size_t bytes);

#endif
