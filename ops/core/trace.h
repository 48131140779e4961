/* A program being traced. The function sees only proxies, whose storages hold placeholders, so
 * tracing leaves every real tensor as it was. */
#ifndef OPS_CORE_TRACE_H
#define OPS_CORE_TRACE_H

#include "ops/core/program.h"

/* An entry of the variant's storage table. It holds a reference to each of these that it has. */
typedef struct traced_storage {
    storage *inner, *outer;
    node *placeholder;
    bool is_captured;
    bool is_written; /* these two only while accesses are logged */
    int writes_seen;
} traced_storage;

/* A handle that the function was given or closes over. */
typedef struct proxy {
    lz_tensor outer, inner; /* `inner` is kept */
    tensor as_given;
    node *scalar; /* the placeholder of a number argument */
    bool is_pinned;
} proxy;

typedef struct traced_access {
    bool is_write;
    int argument;
    node *value; /* with a reference */
} traced_access;

typedef struct access_log {
    traced_access *items;
    int count, capacity, write_count;
    bool is_kept, is_incomplete;
} access_log;

typedef struct traced_measure {
    node *integer; /* with a reference */
    extent size;
    int guard_count, access_count; /* when it was taken */
} traced_measure;

struct trace {
    lz_context *owner;
    const run_state *call;
    const trace_options *options;
    int *atoms;          /* for each atom of the call and then each free size, the owner's */
    extent *class_atoms; /* by class; 0 until it is used */
    open_word *open_words;
    traced_measure *measures;
    int open_word_count, measure_count, measure_capacity;
    bool is_refused; /* the function failed, and only its guards are wanted */

    /* Both sides of each copy whose guards were dropped, with references. See drop_guards_of_copy. */
    storage **unguarded;
    int unguarded_count, unguarded_capacity;
    bool guards_copies, copies_in_transform, writes_unguarded;

    traced_storage *storages;
    proxy *proxies; /* the arguments first */
    int atom_count, storage_count, storage_capacity, proxy_count, proxy_capacity;
    lz_tensor *results;
    int result_count;
    access_log accesses;

    node *seed, *first_counter; /* placeholders, made by the first draw */
    extent random_words;
    bool reseeds;
    uint64_t new_seed;
};

/* Adds an entry and takes over its references, even on a failure. Returns its index, or -1. */
int trace_add_storage(trace *t, traced_storage entry);

/* The index of the entry whose inner or outer storage is `s`, or -1. */
int trace_find_storage(const trace *t, const storage *s);

/* Whether the function changed a proxy's shape or storage in place. */
bool is_redescribed(const proxy *s);

/* Puts free sizes in an argument's view, and in `stored`, which is the shape of its storage if it is the first there.
 */
void free_sizes_of(trace *t, const argument *a, view_info *view, view_info *stored);

void note_write_near_copies(trace *t, const storage *written);

/* Refuses a result that is a lookup, if the caller could also reach its source. */
bool lookups_stay_inside(const trace *t, const tensor *const *results, int count);

void accesses_free(trace *t);

/* The variant for a trace whose function has returned. */
variant *variant_of_trace(trace *t);

#endif
