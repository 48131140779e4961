/* Memory planning. Values whose lives do not overlap share a region, in the arena or in scratch. */
#include "lowering/lowering.h"

enum { MOST_CANDIDATES = 16 };

address address_in(lowering *l, memory *m, extent element) {
    if (m->heir_of) m = m->heir_of;
    if (!m->id) {
        LIST_PUSH(&l->arena, l->used, m);
        m->id = l->used.count;
    }
    return (address){m->id, extent_mul(l->symbols, element, dtype_bytes(m->node->dtype))};
}

typedef struct planner {
    lowering *l;
    LIST(region) regions;
    LIST(int) free[2]; /* regions of the arena and of scratch, the latest last */
} planner;

static int add_region(planner *p, region r) {
    LIST_PUSH(&p->l->arena, p->regions, r);
    return p->regions.count - 1;
}

/* Prefers the region freed last, which is the likeliest to be in cache, unless it is far too large. */
static int take_region(planner *p, memory *m) {
    lowering *l = p->l;
    if (!m->is_tile)
        m->bytes = extent_mul(l->symbols, shape_volume(l->symbols, m->node->rank, shape_of(m->node)),
                              dtype_bytes(m->node->dtype));
    if (m->input >= 0) return add_region(p, (region){REGION_INPUT, m->input, m->bytes});
    if (m->output >= 0) return add_region(p, (region){REGION_OUTPUT, m->output, m->bytes});
    __typeof__(p->free[0]) *free = &p->free[m->is_tile];
    for (int i = free->count - 1; i >= 0 && i >= free->count - MOST_CANDIDATES; i--) {
        int index = free->items[i];
        extent *bytes = &p->regions.items[index].bytes;
        bool are_constant = is_constant(*bytes) && is_constant(m->bytes);
        if (!extent_is(*bytes, m->bytes) &&
            !(are_constant && (m->is_tile || constant_of(*bytes) <= 4 * constant_of(m->bytes))))
            continue;
        if (are_constant) *bytes = extent_of(larger(constant_of(*bytes), constant_of(m->bytes)));
        memmove(&free->items[i], &free->items[i + 1], sizeof(int) * (--free->count - i));
        return index;
    }
    return add_region(p, (region){m->is_tile ? REGION_SCRATCH : REGION_ARENA, 0, m->bytes});
}

static memory *memory_at(const lowering *l, address a) {
    return a.region == SCALARS_REGION ? NULL : l->used.items[a.region - 1];
}

/* Frees what these calls, the latest, use for the last time: tiles, or else the rest. */
static void release(planner *p, const call *calls, int count, bool tiles) {
    for (const call *c = calls; c < calls + count; c++)
        for (int i = 0; i < c->pointer_count; i++) {
            memory *m = memory_at(p->l, c->pointers[i]);
            if (!m || m->is_tile != tiles || m->input >= 0 || m->output >= 0 || --m->call_count) continue;
            LIST_PUSH(&p->l->arena, p->free[tiles], m->region);
        }
}

static void settle(const lowering *l, address *a) {
    if (a->region != SCALARS_REGION) a->region = memory_at(l, *a)->region;
}

void assign_regions(lowering *l) {
    plan *out = l->plan;
    planner p = {l};
    add_region(&p, (region){REGION_SCALARS, 0, extent_of((int64_t)sizeof(number) * out->scalar_count)});
    for (const step *s = out->steps; s < out->steps + out->step_count; s++)
        for (const call *c = s->calls; c < s->calls + s->call_count; c++)
            for (int i = 0; i < c->pointer_count; i++)
                if (memory_at(l, c->pointers[i])) memory_at(l, c->pointers[i])->call_count++;
    for (const step *s = out->steps; s < out->steps + out->step_count; s++) {
        for (const call *c = s->calls; c < s->calls + s->call_count; c++) {
            for (int i = 0; i < c->pointer_count; i++) {
                memory *m = memory_at(l, c->pointers[i]);
                if (m && !m->region) m->region = take_region(&p, m);
            }
            release(&p, c, 1, true);
        }
        /* Other blocks may still be using the arena until the whole step has finished. */
        release(&p, s->calls, s->call_count, false);
    }
    for (const step *s = out->steps; s < out->steps + out->step_count; s++)
        for (call *c = s->calls; c < s->calls + s->call_count; c++) {
            for (int i = 0; i < c->pointer_count; i++) settle(l, &c->pointers[i]);
            if (c->kind == CALL_PRODUCT && c->product.may_pack) settle(l, &c->whole_b);
        }
    out->region_count = p.regions.count;
    out->regions = arena_copy(&out->arena, p.regions.items, sizeof(region) * p.regions.count);
}
