/* Packed copies of factors. One is made for each run, until its source is seen to be read again unchanged. */
#include "runtime/cpu/cpu.h"

static address source_of(const ready_pack *pack) {
    return pack->call->call->whole_b;
}

static device_memory *source_memory(const cpu_run *r, const run_arguments *a, const ready_pack *pack) {
    return pack->kernel->spec.b_is_constant ? a->inputs[r->executable->plan->regions[source_of(pack).region].index]
                                            : NULL;
}

/* Finds the copy that an earlier run left, or notes how much room the other copies take. */
static char *find_packed(const device_memory *m, const ready_pack *pack, size_t *kept_bytes) {
    for (packed_copy *copy = m ? atomic_load(&m->packed) : NULL; copy; copy = copy->next) {
        if (copy->key == pack->kernel->packed_key && extent_is(copy->offset, source_of(pack).offset)) return copy->data;
        *kept_bytes += copy->bytes;
    }
    return NULL;
}

size_t find_packs(cpu_run *r, const run_arguments *a) {
    const cpu_executable *e = r->executable;
    size_t most = 0, total = 0;
    for (int i = 0; i < e->pack_count; i++) {
        const ready_pack *pack = &e->packs[i];
        r->packed[i] = find_packed(source_memory(r, a, pack), pack, &(size_t){0});
        if (i && pack[-1].step != pack->step) total = 0;
        if (!r->packed[i]) claim(&total, pack->kernel->packed_bytes);
        if (total > most) most = total;
    }
    return most;
}

void pack_factor(cpu_run *r, const run_arguments *a, int index, size_t *temporary_bytes) {
    const ready_pack *pack = &r->executable->packs[index];
    device_memory *m = source_memory(r, a, pack);
    size_t kept_bytes = 0;
    r->packed[index] = find_packed(m, pack, &kept_bytes);
    *(r->packed[index] ? &a->counts->packed_reuses : &a->counts->weights_packed) += 1;
    if (r->packed[index]) return;
    bool is_kept = m && !m->is_lent && atomic_exchange(&m->product_reads, 1) && kept_bytes <= 2 * m->bytes;
    /* The scratch that held it the first time goes back to the system. */
    if (is_kept) memory_discard(r->pack_scratch + *temporary_bytes, r->pack_scratch_bytes - *temporary_bytes);
    packed_copy *copy = is_kept ? cpu_allocate(NULL, sizeof *copy + pack->kernel->packed_bytes, &(failure){0}) : NULL;
    r->packed[index] = copy ? copy->data : r->pack_scratch + claim(temporary_bytes, pack->kernel->packed_bytes);
    cpu_run_pack(r, pack, r->packed[index]);
    if (!copy || r->outcome) {
        memory_free(copy);
        return;
    }
    *copy =
        (packed_copy){NULL, pack->kernel->packed_key, constant_of(source_of(pack).offset), pack->kernel->packed_bytes};
    while (!atomic_compare_exchange_weak(&m->packed, &copy->next, copy)) continue;
}
