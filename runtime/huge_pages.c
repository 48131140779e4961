#include "runtime/huge_pages.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/tuning.h"
#include "support/forks.h"
#include "support/memory.h"
#include "support/numbers.h"
#include "support/poison.h"

#ifndef MADV_COLD
#define MADV_COLD 20 /* Linux has it since 5.4, and refuses it before */
#endif

enum { HUGE_PAGE = 2 << 20, LEAST_RESERVE_BYTES = 32 * HUGE_PAGE };

/* Addresses in use. Those of a reserve form a ring, in their order. */
typedef struct span {
    struct span *previous, *next;
    struct reserve *owner;
    char *start, *end;
} span;

/* One mapping. Its ring begins with a span that ends where the mapping starts, and starts where it ends. */
typedef struct reserve {
    struct reserve *next;
    span edges;
    size_t widest_gap; /* or more */
} reserve;

/* What precedes each block. One that came from malloc has no span. */
typedef struct header {
    _Alignas(CACHE_LINE) span *place;
} header;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static reserve *reserves;
static size_t bytes_in_use;
static size_t most_in_use; /* since the gaps were last measured */

static void lock_reserves(void) {
    forks_postpone();
    pthread_mutex_lock(&lock);
}

static void unlock_reserves(void) {
    pthread_mutex_unlock(&lock);
    forks_allow();
}

static char *page_start(char *address) {
    return address - (uintptr_t)address % HUGE_PAGE;
}

static char *page_end(char *address) {
    return page_start(address + HUGE_PAGE - 1);
}

static void advise(char *start, const char *end, int advice) {
    if (start < end) madvise(start, (size_t)(end - start), advice);
}

static size_t gap_after(const span *s) {
    return (size_t)(s->next->start - s->end);
}

static reserve *map_reserve(size_t needed) {
    size_t bytes = (size_t)round_up(larger((int64_t)needed, LEAST_RESERVE_BYTES), HUGE_PAGE);
    reserve *r = memory_zeroed(sizeof *r);
    char *mapped = r ? mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : NULL;
    if (!r || mapped == MAP_FAILED) {
        memory_free(r);
        return NULL;
    }
    char *start = page_end(mapped);
    if (start > mapped) munmap(mapped, (size_t)(start - mapped));
    munmap(start + bytes, (size_t)(mapped + HUGE_PAGE - start));
    *r = (reserve){NULL, {&r->edges, &r->edges, r, start + bytes, start}, bytes};
    return r;
}

/* The span after which there is room, or NULL. */
static span *first_fit(reserve *r, size_t bytes) {
    if (r->widest_gap < bytes) return NULL;
    span *s = &r->edges;
    do {
        if (gap_after(s) >= bytes) return s;
    } while ((s = s->next) != &r->edges);
    r->widest_gap = bytes - 1;
    return NULL;
}

/* A process that holds little is not given a huge page for part of one. */
static bool place(span *s, size_t bytes) {
    span *before = NULL;
    for (reserve **r = &reserves; !before; r = &(*r)->next) {
        if (!*r && !(*r = map_reserve(bytes))) return false;
        before = first_fit(*r, bytes);
    }
    *s = (span){before, before->next, before->owner, before->end, before->end + bytes};
    s->previous->next = s->next->previous = s;
    bytes_in_use += bytes;
    if (bytes_in_use > most_in_use) most_in_use = bytes_in_use;
    if (bytes_in_use > default_tuning.small_page_reach)
        advise(page_start(s->start), page_end(s->end), MADV_HUGEPAGE);
    else
        advise(page_end(s->start), page_start(s->end), MADV_HUGEPAGE);
    return true;
}

static void unmap_reserve(reserve *r) {
    reserve **link = &reserves;
    while (*link != r) link = &(*link)->next;
    *link = r->next;
    munmap(r->edges.end, gap_after(&r->edges));
    memory_free(r);
}

static void remove_span(span *s) {
    reserve *r = s->owner;
    s->previous->next = s->next;
    s->next->previous = s->previous;
    bytes_in_use -= (size_t)(s->end - s->start);
    if (r->edges.next == &r->edges) {
        unmap_reserve(r);
        return;
    }
    r->widest_gap = (size_t)larger((int64_t)r->widest_gap, (int64_t)gap_after(s->previous));
    advise(page_end(s->previous->end), page_start(s->next->start), MADV_DONTNEED);
}

#define EACH_GAP(s) \
    for (const reserve *r = reserves; r; r = r->next) \
        for (const span *s = &r->edges; s; s = s->next == &r->edges ? NULL : s->next)

/* The part of the gap that shares huge pages with blocks. */
static size_t pinned_after(const span *s) {
    return gap_after(s) - (size_t)larger(page_start(s->next->start) - page_end(s->end), 0);
}

/* Scattered blocks can hold on to many times their size. Their pages are split only then, since that slows them.
 * Measuring visits every block, so it waits until a quarter of the memory has been freed. */
static void discard_gaps_if_wasteful(void) {
    if (bytes_in_use >= most_in_use - most_in_use / 4) return;
    most_in_use = bytes_in_use;
    size_t pinned = 0;
    EACH_GAP(s) pinned += pinned_after(s);
    if (pinned <= bytes_in_use || pinned <= default_tuning.idle_pool_bytes) return;
    EACH_GAP(s) pages_discard(s->end, gap_after(s));
}

/* AddressSanitizer guards only what comes from malloc. */
static bool goes_in_a_reserve(size_t bytes) {
#if defined(HAS_ADDRESS_SANITIZER) || defined(__SANITIZE_ADDRESS__)
    (void)bytes;
    return false;
#else
    return bytes >= default_tuning.least_reserved_bytes;
#endif
}

void *pages_allocate(size_t bytes) {
    if (bytes > INT64_MAX / 2) return NULL;
    if (!goes_in_a_reserve(bytes)) {
        header *h = memory_aligned(sizeof *h + bytes);
        if (h) h->place = NULL;
        return h ? h + 1 : NULL;
    }
    span *s = memory_allocate(sizeof *s);
    if (!s) return NULL;
    lock_reserves();
    bool is_placed = place(s, sizeof(header) + (size_t)round_up((int64_t)bytes, CACHE_LINE));
    unlock_reserves();
    if (!is_placed) {
        memory_free(s);
        return NULL;
    }
    header *h = (header *)s->start;
    h->place = s;
    return h + 1;
}

void pages_free(void *block) {
    if (!block) return;
    header *h = (header *)block - 1;
    span *s = h->place;
    if (!s) {
        memory_free(h);
        return;
    }
    lock_reserves();
    remove_span(s);
    discard_gaps_if_wasteful();
    unlock_reserves();
    memory_free(s);
}

void pages_discard(char *data, size_t bytes) {
    if (goes_in_a_reserve(bytes)) {
        advise(page_start(data), page_end(data + bytes), MADV_NOHUGEPAGE); /* or the holes would be filled again */
        advise(data - (uintptr_t)data % (uintptr_t)getpagesize(), data + bytes, MADV_COLD); /* splits huge pages now */
    }
    memory_discard(data, bytes);
}
