#include "runtime/progress.h"

typedef struct saved_input {
    struct saved_input *next;
    const device_memory *memory;
    char data[];
} saved_input;

static const tuning *tuning_of(const progress *p) {
    return p->plan->target.tuning;
}

/* Nothing says how long a foreign function takes. */
static double feared_work(const progress *p, const step *s) {
    double work = step_total(p->plan, s, s->work, p->bindings);
    for (const call *c = s->calls; c < s->calls + s->call_count; c++)
        if (UNLIKELY(c->kind == CALL_ROUTINE && c->routine->may_take_long))
            return work + tuning_of(p)->work_worth_undoing;
    return work;
}

progress progress_start(device *d, const plan *source, const binding *bindings, const run_arguments *a) {
    progress p = {d, source, bindings, a, a->watch != NULL};
    for (int i = 0; i < source->step_count; i++) p.work_left += feared_work(&p, &source->steps[i]);
    p.work = p.work_left;
    if (p.work_left > source->target.tuning->long_work) watch_begin(a->watch);
    return p;
}

static size_t most_saved_bytes(const progress *p) {
    int64_t own = 0, overwritten = 0;
    for (const region *r = p->plan->regions; r < p->plan->regions + p->plan->region_count; r++)
        if (r->kind == REGION_ARENA) own += region_bytes(&p->plan->symbols, p->bindings, r);
    for (int i = 0; i < p->plan->overwritten_count; i++)
        overwritten += (int64_t)p->arguments->inputs[p->plan->overwritten[i]]->bytes;
    const tuning *t = tuning_of(p);
    int64_t most = larger(own, t->saved_bytes_of_any_run);
    bool can_save_all = overwritten <= most && (double)overwritten * t->work_a_saved_byte <= p->work;
    return (size_t)(can_save_all ? most : t->saved_bytes_of_a_part);
}

/* Returns whether a write to `place` can be undone. */
static bool save(progress *p, address place) {
    const region *r = &p->plan->regions[place.region];
    if (r->kind != REGION_INPUT) return true;
    const device_memory *m = p->arguments->inputs[r->index];
    for (const saved_input *s = p->saved; s; s = s->next)
        if (s->memory == m) return true;
    size_t total = p->saved_bytes + m->bytes;
    if ((double)total * tuning_of(p)->work_a_saved_byte > p->work_left || total > most_saved_bytes(p)) return false;
    saved_input *s = memory_allocate(sizeof *s + m->bytes);
    if (!s || (m->bytes && !p->device->ops->download(p->device, m->data, 0, s->data, m->bytes, &(failure){0}))) {
        memory_free(s);
        return false;
    }
    s->next = p->saved;
    s->memory = m;
    p->saved = s;
    p->saved_bytes = total;
    return true;
}

static bool save_what_call_writes(progress *p, const call *c) {
    if (c->kind != CALL_NEST) {
        for (int i = operand_count(c); i < c->pointer_count; i++)
            if (!save(p, c->pointers[i])) return false;
        return true;
    }
    const nest *n = p->plan->nests[c->nest];
    for (const nest_instruction *x = n->instructions; x < n->instructions + n->instruction_count; x++)
        if (x->op == NEST_STORE && !save(p, c->pointers[n->accesses[x->immediate].pointer])) return false;
    return true;
}

static bool can_undo(progress *p, const step *s) {
    if (!p->plan->overwritten_count) return true;
    if (p->work_left < tuning_of(p)->work_worth_undoing) return false;
    for (const call *c = s->calls; c < s->calls + s->call_count; c++)
        if (!save_what_call_writes(p, c)) return false;
    return true;
}

static bool stop(const progress *p, failure *f) {
    for (const saved_input *s = p->saved; s; s = s->next)
        if (s->memory->bytes) p->device->ops->upload(p->device, s->memory->data, 0, s->data, s->memory->bytes, f);
    return fail(f, LZ_ERROR_INTERRUPTED, "the work was interrupted");
}

bool progress_consult(progress *p, const step *s, failure *f) {
    const watch *w = p->arguments->watch;
    if (UNLIKELY(watch_says_stop(w))) return stop(p, f);
    if (w->is_long) p->work_left -= feared_work(p, s);
    p->can_stop = w->is_long && can_undo(p, s);
    return true;
}

void progress_free(progress *p) {
    for (saved_input *s; (s = p->saved);) {
        p->saved = s->next;
        memory_free(s);
    }
}
