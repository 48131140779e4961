/* A run's packed factors. One is made for each run, until its source is seen to be read again unchanged. */
#include "runtime/cpu/cpu.h"
#include "runtime/packed_copies.h"

static size_t source_offset(const ready_pack *pack) {
    return (size_t)constant_of(pack->call->call->whole_b.offset);
}

/* Which input the factor is, if a packed copy of it can be kept; or -1. */
static int source_input(const plan *p, const ready_pack *pack) {
    return pack->kernel->spec.b_is_constant ? p->regions[pack->call->call->whole_b.region].index : -1;
}

/* ---- Before any run ---- */

static void mark_input(const plan *p, address a, bool *is_marked) {
    if (p->regions[a.region].kind == REGION_INPUT) is_marked[p->regions[a.region].index] = true;
}

static bool packs_weight(const cpu_executable *e, const weight_state *w) {
    for (const ready_pack *pack = e->packs; pack < e->packs + e->pack_count; pack++)
        if (source_input(e->plan, pack) == w->input && pack->kernel->packed_key == w->key &&
            source_offset(pack) == w->offset)
            return true;
    return false;
}

/* A body gets a captured input itself, and holds the original if it needs that. */
static bool is_held_by_a_body(const call *c, int pointer) {
    return c->kind == CALL_CONTROL && is_captured_pointer(c->control, pointer);
}

void survey_inputs(cpu_executable *e) {
    const plan *p = e->plan;
    for (const ready_call *c = e->calls; c < e->calls + e->call_count; c++) {
        bool reads_copy = c->pack >= 0 && source_input(p, &e->packs[c->pack]) >= 0;
        for (int i = 0; i < c->call->pointer_count; i++)
            if ((i != 1 || !reads_copy) && !is_held_by_a_body(c->call, i))
                mark_input(p, c->call->pointers[i], e->needs_original);
    }
    for (int i = 0; i < p->overwritten_count; i++) e->needs_original[p->overwritten[i]] = true;
    for (const weight_state *w = p->weights; w && w < p->weights + p->weight_count; w++)
        if (w->is_packed || !packs_weight(e, w)) e->assumed_weights[e->assumed_weight_count++] = w;
}

/* ---- Around a run ---- */

/* A new plan runs in any case, since another thread may have packed a weight while it was being made. */
bool weights_are_as_assumed(cpu_executable *e, const run_arguments *a) {
    if (UNLIKELY(!e->has_run)) {
        e->has_run = true;
        return true;
    }
    for (int i = 0; i < e->assumed_weight_count; i++) {
        const weight_state *w = e->assumed_weights[i];
        weight_state now = *w;
        find_weight_state(a->inputs, &now);
        if (now.is_packed != w->is_packed || (w->is_lent && !now.is_lent)) return false;
    }
    return true;
}

static void for_each_original(const cpu_executable *e, const run_arguments *a, void (*action)(device_memory *)) {
    size_t least = (size_t)e->plan->target.tuning->least_weight_bytes;
    for (int i = 0; i < e->plan->input_count; i++)
        if (a->inputs[i]->bytes >= least && e->needs_original[i]) action(a->inputs[i]);
}

void hold_originals(const cpu_executable *e, const run_arguments *a) {
    for_each_original(e, a, original_hold);
}

void release_originals(const cpu_executable *e, const run_arguments *a) {
    for_each_original(e, a, original_release);
}

/* ---- In a run ---- */

static device_memory *source_memory(const cpu_run *r, const run_arguments *a, const ready_pack *pack) {
    int input = source_input(r->executable->plan, pack);
    return input < 0 ? NULL : a->inputs[input];
}

static packed_copy *kept_copy(const device_memory *m, const ready_pack *pack) {
    return m ? packed_copy_find(m, pack->kernel->packed_key, source_offset(pack)) : NULL;
}

foresight streamed_weight(const cpu_run *r, const ready_call *c) {
    const cpu_executable *e = r->executable;
    if (c->pack < 0) {
        const device_memory *m = r->arguments->inputs[e->plan->regions[c->call->pointers[1].region].index];
        return (foresight){m->data, (int64_t)m->bytes};
    }
    const ready_pack *pack = &e->packs[c->pack];
    const packed_copy *copy = kept_copy(source_memory(r, r->arguments, pack), pack);
    return copy ? (foresight){copy->data, (int64_t)pack->kernel->packed_bytes} : (foresight){0};
}

static void hold_source(device_memory *m, const ready_pack *pack) {
    size_t dense_bytes = pack->kernel->packed_layout.plain_bytes;
    original_hold_for_packing(m, source_offset(pack), dense_bytes ? dense_bytes : m->bytes);
}

static bool can_replace_source(const product_kernel *k) {
    return k->packed_layout.plain_bytes >= (size_t)k->tuning->least_weight_bytes;
}

/* Returns false if there is no memory for it, or if the run has failed. */
static bool pack_to_keep(cpu_run *r, const ready_pack *pack, device_memory *m) {
    const product_kernel *k = pack->kernel;
    packed_copy *copy = cpu_allocate(NULL, sizeof *copy + k->packed_bytes, &(failure){0});
    if (!copy) return false;
    *copy = (packed_copy){NULL, k->packed_key, source_offset(pack), k->packed_bytes};
    if (can_replace_source(k)) copy->layout = k->packed_layout;
    hold_source(m, pack);
    cpu_run_pack(r, pack, copy->data);
    bool is_packed = !r->outcome;
    if (is_packed)
        copy = packed_copy_keep(m, copy);
    else
        pages_free(copy);
    original_release(m);
    if (is_packed) packed_copy_replace_source(m, copy);
    return is_packed;
}

static bool may_go_on(cpu_run *r, const run_arguments *a, const ready_pack *pack) {
    if (a->watch && can_replace_source(pack->kernel)) watch_begin(a->watch);
    if (!a->watch || !watch_says_stop(a->watch)) return true;
    r->outcome = RUN_FAILED;
    return fail(r->failure, LZ_ERROR_INTERRUPTED, "the work was interrupted");
}

/* A step needs all its packed factors at once. So where it has many, which may be all of a model's, they are kept even
 * the first time. */
bool keep_packs(cpu_run *r, const run_arguments *a) {
    const cpu_executable *e = r->executable;
    bool has_kept = false;
    size_t step_bytes = 0; /* of the copies that are left for the run to make */
    for (const ready_pack *pack = e->packs; pack < e->packs + e->pack_count && !r->outcome; pack++) {
        const product_kernel *k = pack->kernel;
        if (pack > e->packs && pack[-1].step != pack->step) step_bytes = 0;
        device_memory *m = source_memory(r, a, pack);
        if (!m || kept_copy(m, pack)) continue;
        bool saves_memory = step_bytes && step_bytes + k->packed_bytes > (size_t)k->tuning->most_passing_pack_bytes &&
                            can_replace_source(k) && !e->needs_original[source_input(e->plan, pack)];
        if (packed_copy_is_worth_keeping(m, saves_memory) && may_go_on(r, a, pack) && pack_to_keep(r, pack, m)) {
            a->counts->weights_packed++;
            has_kept = true;
        } else {
            step_bytes += k->packed_bytes;
        }
    }
    return has_kept;
}

size_t pack_scratch_bytes(const cpu_run *r, const run_arguments *a) {
    const cpu_executable *e = r->executable;
    size_t most = 0, total = 0;
    for (int i = 0; i < e->pack_count; i++) {
        const ready_pack *pack = &e->packs[i];
        if (i && pack[-1].step != pack->step) total = 0;
        if (!kept_copy(source_memory(r, a, pack), pack)) claim(&total, pack->kernel->packed_bytes);
        if (total > most) most = total;
    }
    return most;
}

void pack_factor(cpu_run *r, const run_arguments *a, int index, size_t *temporary_bytes) {
    const ready_pack *pack = &r->executable->packs[index];
    device_memory *m = source_memory(r, a, pack);
    packed_copy *copy = kept_copy(m, pack);
    if (copy) {
        packed_copy_use(m, copy);
        r->packed[index] = copy->data;
        a->counts->packed_reuses++;
        return;
    }
    r->packed[index] = r->pack_scratch + claim(temporary_bytes, pack->kernel->packed_bytes);
    if (m) hold_source(m, pack);
    cpu_run_pack(r, pack, r->packed[index]);
    if (m) original_release(m);
    a->counts->weights_packed++;
}
