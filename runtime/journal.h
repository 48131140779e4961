/* What a context remembers of its runs, for people: the latest causes and cache misses, a profile, and dumps. */
#ifndef RUNTIME_JOURNAL_H
#define RUNTIME_JOURNAL_H

#include "runtime/plan_cache.h"
#include "runtime/profile.h"

enum { JOURNAL_ENTRIES = 64, MISS_BYTES = 240 };

/* Runs in a row of one plan, for one reason. A new plan's first run stands alone. */
typedef struct journal_entry {
    const void *plan; /* only ever compared */
    const char *label;
    reason why;
    int step_count;
    int64_t runs;
    char miss[MISS_BYTES];
} journal_entry;

/* Start one as zeros. */
typedef struct journal {
    const char *const *label; /* where the context keeps its current one */
    journal_entry *open;      /* the latest entry, if more runs may join it */
    int64_t entry_count, forgotten_runs;
    bool is_profiling;
    profile profile;
    char *dump_folder; /* or NULL */
    bool verifies;     /* each pass of lowering */
    pretended_machine pretended;
    int chosen_threads; /* or 0 for the default */
    stranded_runs stranded;
    char miss[MISS_BYTES]; /* for the next entry */
    journal_entry entries[JOURNAL_ENTRIES];
} journal;

void journal_add(journal *j, const cached_plan *p, reason why);

static inline void journal_note_run(journal *j, const cached_plan *p, reason why) {
    journal_entry *e = j->open;
    if (LIKELY(e && e->plan == p && e->why == why && e->label == *j->label))
        e->runs++;
    else
        journal_add(j, p, why);
}

/* Puts `miss` of `g` into words. */
void journal_note_miss(journal *j, const plan_miss *miss, const graph *g);

void journal_print(text *out, const journal *j);
void journal_free(journal *j);

/* Lowers `g` and writes each of its forms into the dump folder. */
plan *lower_and_dump(const executor *e, const graph *g, const target *t, lowering_options options, failure *f);

#endif
