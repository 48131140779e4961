/* The plans that one context has made for one device, the least recently used going first. */
#ifndef RUNTIME_PLAN_CACHE_H
#define RUNTIME_PLAN_CACHE_H

#include "runtime/execution.h"
#include "runtime/recurrence.h"

/* How a graph first differed from the nearest plan in the cache when it missed. */
typedef struct plan_miss {
    int node;             /* its index in the graph; the node count for outputs and symbols; -1 if none was cached */
    int word;             /* within that node's words; see key_words_before_ints */
    int64_t was, now;     /* equal if the key fitted and the plan was passed over */
    bool was_too_general; /* and that was the reason, not its guards */
} plan_miss;

/* Compiled programs share these between threads; only the cache touches the last two fields. */
typedef struct cached_plan {
    _Atomic int references;
    device *device;
    plan *plan; /* its atoms are the key's free atoms and then the pattern's classes */
    executable *executable;
    pattern pattern;
    plan_miss miss;
    int chosen_threads; /* of the context that made it */
    uint64_t hash, last_used;
    struct cached_plan *next;
} cached_plan;

enum { PLAN_BUCKETS = 128, MAX_CACHED_PLANS = 512, MAX_CACHED_WORDS = 1 << 22 };

/* Start one as {0}. */
typedef struct plan_cache {
    cached_plan *buckets[PLAN_BUCKETS];
    int count;
    int64_t words;
    uint64_t clock;
    recent_sizes recent;
} plan_cache;

/* The first plan that `key` fits, or the next one after `after`; the less general come first. The key's
 * bindings are then those for a run, which may still find the plan unfit. */
cached_plan *plan_cache_find(plan_cache *cache, plan_key *key, const cached_plan *after);

/* Lowers `g`, whose key is `key`, with its atoms holding the key's bindings, for a run on `inputs`. It completes those
 * bindings as a find does. Returns NULL on a failure. */
cached_plan *plan_cache_add(plan_cache *cache, plan_key *key, const graph *g, device_memory *const *inputs,
                            const executor *e, generality most, failure *f);

void plan_cache_clear(plan_cache *cache);

/* For those who keep a plan past the cache's next add. */
void cached_plan_retain(cached_plan *p);
void cached_plan_release(cached_plan *p);

#endif
