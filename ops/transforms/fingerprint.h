/* Noticing that the host changed shared memory while a transformed function worked on a copy of it. */
#ifndef OPS_TRANSFORMS_FINGERPRINT_H
#define OPS_TRANSFORMS_FINGERPRINT_H

#include "ops/tensor.h"

typedef struct fingerprint {
    const void *memory; /* NULL if the tensor is not on shared memory that can be written */
    uint64_t hash;      /* of the tensor's own elements */
} fingerprint;

fingerprint fingerprint_of(const tensor *t);

/* Whether `t` is still on that memory, and has other values. */
bool fingerprint_has_changed(fingerprint before, const tensor *t);

#endif
