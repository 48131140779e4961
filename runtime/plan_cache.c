#include "runtime/plan_cache.h"

#include "kernels/cpu/thread_count.h"
#include "runtime/journal.h"
#include "support/clock.h"

void cached_plan_retain(cached_plan *p) {
    atomic_fetch_add(&p->references, 1);
}

void cached_plan_release(cached_plan *p) {
    if (atomic_fetch_sub(&p->references, 1) > 1) return;
    if (p->executable) p->device->ops->executable_destroy(p->executable);
    if (p->plan) plan_destroy(p->plan);
    memory_free(p);
}

cached_plan *plan_cache_find(plan_cache *cache, plan_key *key, const cached_plan *after) {
    cached_plan *p = after ? after->next : cache->buckets[key->hash % PLAN_BUCKETS];
    while (p && (p->hash != key->hash || !pattern_matches(&p->pattern, key))) p = p->next;
    if (p) p->last_used = ++cache->clock;
    return p;
}

static void evict(plan_cache *cache, cached_plan **link) {
    cached_plan *p = *link;
    *link = p->next;
    cache->count--;
    cache->words -= p->pattern.word_count;
    cached_plan_release(p);
}

void plan_cache_clear(plan_cache *cache) {
    for (int i = 0; i < PLAN_BUCKETS; i++)
        while (cache->buckets[i]) evict(cache, &cache->buckets[i]);
}

static void evict_oldest(plan_cache *cache) {
    cached_plan **oldest = NULL;
    for (int i = 0; i < PLAN_BUCKETS; i++)
        for (cached_plan **link = &cache->buckets[i]; *link; link = &(*link)->next)
            if (!oldest || (*link)->last_used < (*oldest)->last_used) oldest = link;
    if (oldest) evict(cache, oldest);
}

/* Of two patterns of one generality the later covers more, so it goes last. */
static void insert(plan_cache *cache, cached_plan *p) {
    while (cache->count >= MAX_CACHED_PLANS ||
           (cache->count && cache->words + p->pattern.word_count > MAX_CACHED_WORDS))
        evict_oldest(cache);
    cached_plan **link = &cache->buckets[p->hash % PLAN_BUCKETS];
    while (*link && p->pattern.generality != EXACT && (*link)->pattern.generality <= p->pattern.generality)
        link = &(*link)->next;
    p->next = *link;
    p->last_used = ++cache->clock;
    *link = p;
    cache->count++;
    cache->words += p->pattern.word_count;
}

static plan_miss describe_miss(const plan_cache *cache, const plan_key *key, const graph *g, generality most) {
    const pattern *nearest = NULL;
    int at = -1;
    for (int i = 0; i < PLAN_BUCKETS; i++)
        for (const cached_plan *p = cache->buckets[i]; p; p = p->next) {
            int difference = pattern_first_difference(&p->pattern, key);
            if (difference > at) at = difference, nearest = &p->pattern;
        }
    if (!nearest) return (plan_miss){.node = -1};
    plan_miss miss = {.word = at, .was_too_general = nearest->generality > most};
    if (at < key->word_count && at < nearest->word_count) miss.was = nearest->words[at], miss.now = key->words[at];
    while (miss.node < g->node_count && miss.word >= key_words_of(g->nodes[miss.node]))
        miss.word -= key_words_of(g->nodes[miss.node++]);
    return miss;
}

typedef struct attempted_plan {
    const plan_cache *cache;
    const plan_key *key;
    const graph *source;
    device_memory *const *inputs;
    generality most;
    failure *failure;
    owned_graph copy;
    pattern pattern;
} attempted_plan;

static void make_graph(void *state) {
    attempted_plan *a = state;
    const plan_key *key = a->key;
    owned_graph_start(&a->copy, a->source->symbols, key->atoms, key->bindings, key->atom_count, a->failure);
    LIST(const pattern *) earlier = {0};
    for (const cached_plan *p = a->cache->buckets[key->hash % PLAN_BUCKETS]; p; p = p->next)
        if (p->hash == key->hash && p->pattern.word_count == key->word_count)
            LIST_PUSH(&a->copy.arena, earlier, &p->pattern);
    a->pattern = pattern_generalize(&a->copy.arena, key, a->source, earlier.items, earlier.count, a->most);
    extent *classes = pattern_add_atoms(&a->copy.arena, &a->pattern, &a->copy.symbols);
    owned_graph_copy(&a->copy, a->source);
    pattern_apply(&a->copy.arena, &a->pattern, &a->copy.graph, classes);
}

/* An entry with no plan yet, and with its own copy of the pattern behind it. */
static cached_plan *new_entry(const pattern *from, device *d, uint64_t hash) {
    size_t word_bytes = sizeof *from->words * (size_t)from->word_count;
    size_t variable_bytes = sizeof *from->variables * (size_t)from->variable_count;
    cached_plan *p = memory_allocate(sizeof *p + word_bytes + variable_bytes);
    if (!p) return NULL;
    *p = (cached_plan){.references = 1, .device = d, .pattern = *from, .hash = hash};
    p->pattern.words = memcpy(p + 1, from->words, word_bytes);
    if (variable_bytes)
        p->pattern.variables = memcpy(p->pattern.words + from->word_count, from->variables, variable_bytes);
    return p;
}

static cached_plan *make_plan(attempted_plan *a, plan_key *key, const executor *e) {
    failure *f = a->failure;
    cached_plan *p = NULL;
    if (attempt(f, make_graph, a)) {
        p = pattern_matches(&a->pattern, key) ? new_entry(&a->pattern, e->device, key->hash) : NULL;
        if (!p) fail_memory(f);
    }
    USE_THREADS(e->journal->chosen_threads);
    if (p) p->chosen_threads = e->journal->chosen_threads;
    if (p) p->plan = executor_lower(e, &a->copy.graph, a->inputs, f);
    owned_graph_free(&a->copy);
    if (p && p->plan) p->executable = e->device->ops->prepare(e->device, p->plan, e->counts, f);
    if (!p || p->executable) return p;
    cached_plan_release(p);
    return NULL;
}

cached_plan *plan_cache_add(plan_cache *cache, plan_key *key, const graph *g, device_memory *const *inputs,
                            const executor *e, generality most, failure *f) {
    int64_t start = nanoseconds();
    attempted_plan a = {cache, key, g, inputs, most, f};
    cached_plan *p = make_plan(&a, key, e);
    bool would_fail_again = f->status == LZ_ERROR_MEMORY || f->status == LZ_ERROR_FORMAT;
    if (!p && !would_fail_again && a.pattern.variable_count) { /* such as a product of too many atoms */
        f->status = LZ_OK;
        a.most = EXACT;
        p = make_plan(&a, key, e);
    }
    if (p) {
        p->miss = describe_miss(cache, key, g, most);
        journal_note_miss(e->journal, &p->miss, g);
        insert(cache, p);
        e->counts->plans++;
    }
    e->counts->plan_nanoseconds += nanoseconds() - start;
    return p;
}
