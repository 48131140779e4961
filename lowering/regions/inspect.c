/* The dump and verifier of the regions pass. */
#include "lowering/regions/regions.h"

void print_regions(text *out, const lowering *l) {
    for (int i = 0; i < l->addressed.count; i++) {
        const allocation *a = l->addressed.items[i];
        if (is_argument(a)) continue;
        print_allocation(out, a);
        text_add(out, " has ");
        extent_print(out, l->symbols, allocation_bytes(l, a));
        text_add(out, " bytes of %s%d, from call %d to call %d\n", a->is_tile ? "scratch" : "arena", a->region,
                 a->first_call, a->last_call);
    }
}

static bool has_room(const region *r, extent bytes) {
    for (int i = r->other_count - 1; i >= 0; i--)
        if (extent_is(r->other_bytes[i], bytes)) return true;
    return extent_is(r->bytes, bytes) || (is_constant(r->bytes) && is_constant_in(bytes, 0, constant_of(r->bytes)));
}

/* Allocations are listed in the order of their first calls. */
void verify_regions(const lowering *l) {
    const allocation **latest = ARENA_NEW(l->inspection_arena, const allocation *, l->plan->region_count);
    for (int i = 0; i < l->addressed.count; i++) {
        const allocation *a = l->addressed.items[i], *before = latest[a->region];
        const region *r = &l->plan->regions[a->region];
        require(l, a->region != SCALARS_REGION && has_room(r, allocation_bytes(l, a)), a->node,
                "its region is too small");
        require(l, (r->kind == REGION_SCRATCH) == a->is_tile && (r->kind < REGION_ARENA) == is_argument(a), a->node,
                "its region is of the wrong kind");
        require(l, !before || (!is_argument(a) && before->last_call < a->first_call), a->node,
                "it shares a region with a value that is still live");
        latest[a->region] = a;
    }
}
