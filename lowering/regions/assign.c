/* Allocations whose lives do not overlap share a region, in the arena or in scratch. */
#include "lowering/regions/regions.h"

enum { MOST_CANDIDATES = 16 };

typedef LIST(int) region_list;

typedef struct planner {
    lowering *l;
    LIST(region) regions;
    region_list free_in_arena, free_in_scratch; /* the latest last */
    int *pointers_left;                         /* by provisional region */
} planner;

extent allocation_bytes(const lowering *l, const allocation *a) {
    if (a->is_tile) return a->tile_bytes;
    return extent_mul(l->symbols, shape_volume(l->symbols, a->node->rank, shape_of(a->node)),
                      dtype_bytes(a->node->dtype));
}

static allocation *allocation_at(const lowering *l, address at) {
    return at.region == SCALARS_REGION ? NULL : l->addressed.items[at.region - 1];
}

static region_list *free_regions(planner *p, const allocation *a) {
    return a->is_tile ? &p->free_in_scratch : &p->free_in_arena;
}

static int add_region(planner *p, region r) {
    LIST_PUSH(&p->l->short_arena, p->regions, r);
    return p->regions.count - 1;
}

/* Prefers the region freed last, which is the likeliest to be in cache, unless it is far too large. */
static int take_region(planner *p, const allocation *a) {
    extent wanted = allocation_bytes(p->l, a);
    if (is_input(a)) return add_region(p, (region){REGION_INPUT, a->input, wanted});
    if (is_argument(a)) return add_region(p, (region){REGION_OUTPUT, a->output, wanted});
    region_list *free = free_regions(p, a);
    for (int i = free->count - 1; i >= 0 && i >= free->count - MOST_CANDIDATES; i--) {
        int index = free->items[i];
        extent *bytes = &p->regions.items[index].bytes;
        bool are_constant = is_constant(*bytes) && is_constant(wanted);
        if (!extent_is(*bytes, wanted) &&
            !(are_constant && (a->is_tile || constant_of(*bytes) <= 4 * constant_of(wanted))))
            continue;
        if (are_constant) *bytes = extent_of(larger(constant_of(*bytes), constant_of(wanted)));
        memmove(&free->items[i], &free->items[i + 1], sizeof(int) * (--free->count - i));
        return index;
    }
    return add_region(p, (region){a->is_tile ? REGION_SCRATCH : REGION_ARENA, 0, wanted});
}

/* Frees the tiles, or else the rest, that this call is the last to point into. Their lives end at call `now`. */
static void release(planner *p, const call *c, bool frees_tiles, int now) {
    for (int i = 0; i < c->pointer_count; i++) {
        allocation *a = allocation_at(p->l, c->pointers[i]);
        if (!a || a->is_tile != frees_tiles || is_argument(a) || --p->pointers_left[a->provisional_region]) continue;
        a->last_call = now;
        LIST_PUSH(&p->l->short_arena, *free_regions(p, a), a->region);
    }
}

/* `first` counts the calls of the steps before. */
static void assign_step(planner *p, const step *s, int first) {
    for (int k = 0; k < s->call_count; k++) {
        for (int i = 0; i < s->calls[k].pointer_count; i++) {
            allocation *a = allocation_at(p->l, s->calls[k].pointers[i]);
            if (!a || a->region) continue;
            a->region = take_region(p, a);
            a->first_call = a->is_tile ? first + k : first;
        }
        release(p, &s->calls[k], true, first + k);
    }
    /* Other blocks may still be using the arena until the whole step has finished. */
    for (int k = 0; k < s->call_count; k++) release(p, &s->calls[k], false, first + s->call_count - 1);
}

static void finalize(const lowering *l, address *at) {
    if (at->region != SCALARS_REGION) at->region = allocation_at(l, *at)->region;
}

static void finalize_call(const lowering *l, call *c) {
    for (int i = 0; i < c->pointer_count; i++) finalize(l, &c->pointers[i]);
    if (c->kind == CALL_PRODUCT && c->product->spec.b_is_shared) finalize(l, &c->whole_b);
    if (c->fallback) finalize_call(l, c->fallback);
}

void assign_regions(lowering *l) {
    plan *out = l->plan;
    const step *end = out->steps + out->step_count;
    planner p = {l, .pointers_left = ARENA_NEW(&l->short_arena, int, l->addressed.count + 1)};
    add_region(&p, (region){REGION_SCALARS, 0, extent_of((int64_t)sizeof(number) * out->scalar_count)});
    for (const step *s = out->steps; s < end; s++)
        for (const call *c = s->calls; c < s->calls + s->call_count; c++)
            for (int i = 0; i < c->pointer_count; i++) p.pointers_left[c->pointers[i].region]++;
    int call_count = 0;
    for (const step *s = out->steps; s < end; call_count += s++->call_count) assign_step(&p, s, call_count);
    for (const step *s = out->steps; s < end; s++)
        for (int k = 0; k < s->call_count; k++) finalize_call(l, &s->calls[k]);
    out->region_count = p.regions.count;
    out->regions = arena_copy(&out->arena, p.regions.items, sizeof(region) * p.regions.count);
}
