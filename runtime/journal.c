#include "runtime/journal.h"

#include <inttypes.h>
#include <stdio.h>

#include "ir/print.h"

void journal_add(journal *j, const cached_plan *p, reason why) {
    journal_entry *e = &j->entries[j->entry_count++ & (JOURNAL_ENTRIES - 1)];
    j->forgotten_runs += e->runs;
    e->plan = p;
    e->label = *j->label;
    e->why = why;
    e->step_count = p->plan->step_count;
    e->runs = 1;
    e->miss[0] = 0;
    j->open = e;
    if (LIKELY(!j->miss[0])) return;
    memcpy(e->miss, j->miss, sizeof e->miss);
    j->miss[0] = 0;
    j->open = NULL;
}

/* A node's first word holds its op, dtype, rank and arity. The word that ends the nodes holds no op. */
static void describe_head(text *out, int64_t was, const node *n) {
    node old;
    memcpy(&old, &(uint32_t){(uint32_t)was}, sizeof(uint32_t));
    if (old.op >= OP_COUNT)
        text_add(out, "that plan's graph ends before it");
    else if (old.op != n->op)
        text_add(out, "the op was %s", op_table[old.op].name);
    else if (old.dtype != n->dtype)
        text_add(out, "the dtype was %s", lz_dtype_name(old.dtype));
    else
        text_add(out, "the rank was %d", old.rank);
}

static void describe_node(text *out, const plan_miss *miss, const graph *g) {
    const node *n = g->nodes[miss->node];
    text_add(out, "at %%%d %s ", n->id, op_table[n->op].name);
    node_print_type(out, g->symbols, n);
    label_print(out, n->label);
    text_add(out, ", ");
    int axis = miss->word - key_words_before_ints(n);
    if (!miss->word)
        describe_head(out, miss->was, n);
    else if (axis < 0)
        text_add(out, "operand %d was %%%" PRId64 " and is %%%" PRId64, miss->word - 1, miss->was, miss->now);
    else if (axis >= n->rank)
        text_add(out, n->op == OP_VIEW || n->op == OP_UPDATE ? "a start or step differs" : "an attribute differs");
    else if (is_constant(extent_of(miss->was)))
        text_add(out, "size %d was %" PRId64, axis, miss->was);
    else
        text_add(out, "size %d was free to vary in another way", axis);
}

void journal_note_miss(journal *j, const plan_miss *miss, const graph *g) {
    text words = {0};
    if (miss->node < 0)
        text_add(&words, "the cache was empty");
    else if (miss->was == miss->now && miss->was_too_general)
        text_add(&words, "a more general plan fits, but these sizes get a faster one of their own");
    else if (miss->was == miss->now)
        text_add(&words, "the graph is known, but its plans were made for other sizes, packed weights or threads");
    else if (miss->node < g->node_count)
        describe_node(&words, miss, g);
    else
        text_add(&words, miss->word ? "the same nodes had other outputs or symbols" : "the nearest graph was longer");
    (void)snprintf(j->miss, sizeof j->miss, "%s", words.failed ? "there was no memory to say why" : words.data);
    text_free(&words);
    j->open = NULL;
}

void stranded_runs_print(text *out, int64_t count, const failure *cause) {
    if (count) text_add(out, "interpreted: hot code has no machine code: %s\n", cause->message);
}

void journal_print(text *out, const journal *j) {
    int64_t run = j->forgotten_runs + 1;
    for (int64_t i = larger(j->entry_count - JOURNAL_ENTRIES, 0); i < j->entry_count; i++) {
        const journal_entry *e = &j->entries[i % JOURNAL_ENTRIES];
        text_add(out, "%s %" PRId64, reason_topic(e->why), run);
        if (e->runs > 1) text_add(out, "-%" PRId64, run + e->runs - 1);
        label_print(out, e->label);
        text_add(out, ": %s; %d step%s\n", reason_sentence(e->why), e->step_count, e->step_count == 1 ? "" : "s");
        if (e->miss[0]) text_add(out, "    new plan: %s\n", e->miss);
        run += e->runs;
    }
    stranded_runs_print(out, j->stranded.count, &j->stranded.cause);
}

void journal_free(journal *j) {
    profile_clear(&j->profile);
    memory_free(j->dump_folder);
}
