#include "ops/transforms/fingerprint.h"

#include "ops/core/loans.h"

/* The address is scrambled, or a small change to a word could pass for a change of place. */
static uint64_t seed_at(const char *place) {
    return hash_word(0, (uintptr_t)place);
}

/* A sum of terms that each depend on their address, so that they need not wait for each other. */
static uint64_t hash_run(const char *run, size_t bytes) {
    uint64_t sum = 0, word;
    for (; bytes >= sizeof word; run += sizeof word, bytes -= sizeof word) {
        memcpy(&word, run, sizeof word);
        sum += hash_word(seed_at(run), word);
    }
    return sum + hash_bytes(seed_at(run), run, bytes);
}

/* Strides are in bytes. */
typedef struct runs {
    int rank;
    int64_t sizes[LZ_MAX_RANK], strides[LZ_MAX_RANK], bytes;
} runs;

static uint64_t hash_runs(const runs *r, int axis, const char *start) {
    if (axis == r->rank) return hash_run(start, (size_t)r->bytes);
    uint64_t sum = 0;
    for (int64_t i = 0; i < r->sizes[axis]; i++) sum += hash_runs(r, axis + 1, start + i * r->strides[axis]);
    return sum;
}

/* The fewest and longest runs of adjacent bytes that make up a dense tensor. A broadcast axis adds none. */
static runs runs_of(const symbols *s, const tensor *t) {
    runs r = {.bytes = dtype_bytes(t->dtype)};
    for (int i = 0; i < t->view.rank; i++) {
        r.sizes[r.rank] = extent_hint(s, t->view.sizes[i]);
        r.strides[r.rank] = extent_hint(s, t->view.strides[i]) * r.bytes;
        r.rank += r.strides[r.rank] || !r.sizes[r.rank];
    }
    for (int i = 0; i < r.rank; i++) {
        if (r.strides[i] != r.bytes) continue;
        r.bytes *= r.sizes[i];
        r.rank--;
        r.sizes[i] = r.sizes[r.rank];
        r.strides[i] = r.strides[r.rank];
        i = -1;
    }
    return r;
}

fingerprint fingerprint_of(const tensor *t) {
    const loan *l = loan_of(t->storage);
    if (!l || !is_shared(l) || l->flags & (LZ_LOAN_READ_ONLY | LZ_LOAN_COPY_ON_WRITE)) return (fingerprint){0};
    const device_memory *m = &buffer_of(t->storage)->memory;
    if (!m->bytes || shape_is_empty(t->view.rank, t->view.sizes)) return (fingerprint){0};
    if (t->is_nested) return (fingerprint){m->data, hash_run(m->data, m->bytes)};
    const symbols *s = symbols_of(t);
    runs r = runs_of(s, t);
    const char *first = (const char *)m->data + extent_hint(s, t->view.offset) * dtype_bytes(t->dtype);
    return (fingerprint){m->data, hash_runs(&r, 0, first)};
}

bool fingerprint_has_changed(fingerprint before, const tensor *t) {
    fingerprint now = before.memory ? fingerprint_of(t) : before;
    return now.memory == before.memory && now.hash != before.hash;
}
