/* Allocations whose lives do not overlap share a region, in the arena or in scratch.
 *
 * The largest are placed first, and smaller ones fill the gaps in time that they leave. So a small value never keeps a
 * large one out of a region, whether sizes grow or shrink as the plan goes on. Each class of sizes takes one sweep over
 * the calls.
 */
#include <math.h>
#include <stdlib.h>

#include "lowering/regions/regions.h"

enum { MOST_CANDIDATES = 64 }; /* bounds a search, so that lowering stays linear */

/* A region of the arena or of scratch, while it is being filled. */
typedef struct room {
    bool is_scratch;
    double typical_bytes; /* of its first allocation, which is of its largest class */
    int64_t constant_bytes;
    LIST(extent) symbolic_bytes;
    int region; /* 0 until it has a number */
} room;

/* Calls during which a room is free. */
typedef struct gap {
    room *room;
    int last_call;
    struct gap *next; /* of those that start at the same call */
} gap;

typedef struct request {
    allocation *allocation;
    int size_class;
    double typical_bytes;
} request;

typedef struct planner {
    lowering *l;
    int call_count;
    gap **gaps;       /* by their first call */
    LIST(gap *) open; /* those that the sweep has reached, the latest last */
    room **rooms;     /* by provisional region */
} planner;

extent allocation_bytes(const lowering *l, const allocation *a) {
    if (a->is_tile) return a->tile_bytes;
    return extent_mul(l->symbols, shape_volume(l->symbols, a->node->rank, shape_of(a->node)),
                      dtype_bytes(a->node->dtype));
}

static allocation *allocation_at(const lowering *l, address at) {
    return at.region == SCALARS_REGION ? NULL : l->addressed.items[at.region - 1];
}

/* ---- Lives ---- */

/* Other blocks may be using the arena from the start of a step to its end. `first` counts the calls before it. */
static void extend_lives(const lowering *l, const step *s, int first) {
    for (int k = 0; k < s->call_count; k++)
        for (int i = 0; i < s->calls[k].pointer_count; i++) {
            allocation *a = allocation_at(l, s->calls[k].pointers[i]);
            if (!a) continue;
            a->first_call = (int)smaller(a->first_call, a->is_tile ? first + k : first);
            a->last_call = a->is_tile ? first + k : first + s->call_count - 1;
        }
}

/* Returns the number of calls. */
static int find_lives(const lowering *l) {
    for (int i = 0; i < l->addressed.count; i++) l->addressed.items[i]->first_call = INT32_MAX;
    int call_count = 0;
    for (const step *s = l->plan->steps; s < l->plan->steps + l->plan->step_count; call_count += s++->call_count)
        extend_lives(l, s, call_count);
    return call_count;
}

/* ---- Sharing ---- */

static gap *add_gap(planner *p, room *r, int first_call, int last_call) {
    gap *g = arena_copy(&p->l->short_arena, &(gap){r, last_call, p->gaps[first_call]}, sizeof(gap));
    return p->gaps[first_call] = g;
}

static void open_gaps(planner *p, int first_call, const request *next) {
    for (gap *g = p->gaps[first_call]; g; g = g->next) {
        bool is_far_larger = g->room->typical_bytes > p->l->tuning->region_slack * next->typical_bytes;
        if (g->room->is_scratch == next->allocation->is_tile && !is_far_larger)
            LIST_PUSH(&p->l->short_arena, p->open, g);
    }
}

/* Prefers the gap that began last, whose memory is the likeliest to be in cache. Returns NULL if none is long enough.
 */
static gap *take_gap(planner *p, const allocation *a) {
    gap **open = p->open.items;
    for (int i = p->open.count - 1; i >= 0 && i >= p->open.count - MOST_CANDIDATES; i--) {
        gap *g = open[i];
        bool is_over = g->last_call < a->first_call, fits = g->last_call >= a->last_call;
        if (is_over || fits) memmove(open + i, open + i + 1, sizeof(gap *) * (size_t)(--p->open.count - i));
        if (fits) return g;
    }
    return NULL;
}

static void make_room_for(planner *p, room *r, extent bytes) {
    if (is_constant(bytes)) {
        r->constant_bytes = larger(r->constant_bytes, constant_of(bytes));
        return;
    }
    for (int i = r->symbolic_bytes.count - 1; i >= 0 && i >= r->symbolic_bytes.count - MOST_CANDIDATES; i--)
        if (extent_is(r->symbolic_bytes.items[i], bytes)) return;
    LIST_PUSH(&p->l->short_arena, r->symbolic_bytes, bytes);
}

/* Cuts the allocation's life out of a gap, or out of a new room. */
static void place(planner *p, const request *q) {
    const allocation *a = q->allocation;
    gap *g = take_gap(p, a);
    if (!g) {
        room *r = arena_copy(&p->l->short_arena, &(room){a->is_tile, q->typical_bytes}, sizeof(room));
        g = add_gap(p, r, 0, p->call_count - 1);
    }
    if (a->last_call < g->last_call) add_gap(p, g->room, a->last_call + 1, g->last_call);
    g->last_call = a->first_call - 1;
    make_room_for(p, g->room, allocation_bytes(p->l, a));
    p->rooms[a->provisional_region] = g->room;
}

static bool are_of_one_class(const request *a, const request *b) {
    return a->allocation->is_tile == b->allocation->is_tile && a->size_class == b->size_class;
}

/* The largest class first, and within a class the earliest. */
static int compare_requests(const void *first, const void *second) {
    const request *a = first, *b = second;
    const allocation *x = a->allocation, *y = b->allocation;
    if (x->is_tile != y->is_tile) return x->is_tile - y->is_tile;
    if (a->size_class != b->size_class) return b->size_class - a->size_class;
    if (x->first_call != y->first_call) return x->first_call - y->first_call;
    return x->provisional_region - y->provisional_region;
}

static request request_for(const lowering *l, allocation *a) {
    double bytes = (double)larger(extent_hint(l->symbols, allocation_bytes(l, a)), 1);
    return (request){a, (int)(log2(bytes) * l->tuning->size_classes_an_octave), bytes};
}

static void share_rooms(planner *p) {
    lowering *l = p->l;
    request *requests = ARENA_NEW(&l->short_arena, request, l->addressed.count);
    int count = 0;
    for (int i = 0; i < l->addressed.count; i++)
        if (!is_argument(l->addressed.items[i])) requests[count++] = request_for(l, l->addressed.items[i]);
    if (count) qsort(requests, (size_t)count, sizeof *requests, compare_requests);
    for (int i = 0, swept = 0; i < count; i++) {
        if (i && !are_of_one_class(&requests[i - 1], &requests[i])) swept = p->open.count = 0;
        for (; swept <= requests[i].allocation->first_call; swept++) open_gaps(p, swept, &requests[i]);
        place(p, &requests[i]);
    }
}

/* ---- The plan's regions ---- */

static region region_for(const planner *p, const allocation *a) {
    if (is_input(a)) return (region){REGION_INPUT, a->input, allocation_bytes(p->l, a)};
    if (is_argument(a)) return (region){REGION_OUTPUT, a->output, allocation_bytes(p->l, a)};
    const room *r = p->rooms[a->provisional_region];
    region out = {r->is_scratch ? REGION_SCRATCH : REGION_ARENA, 0, extent_of(r->constant_bytes),
                  r->symbolic_bytes.count};
    if (!out.other_count) return out;
    out.other_bytes = arena_copy(&p->l->plan->arena, r->symbolic_bytes.items, sizeof(extent) * out.other_count);
    if (!r->constant_bytes) {
        out.bytes = *out.other_bytes++;
        out.other_count--;
    }
    return out;
}

/* In the order of their first use. */
static void number_regions(const planner *p) {
    lowering *l = p->l;
    plan *out = l->plan;
    region *regions = ARENA_NEW(&l->short_arena, region, l->addressed.count + 1);
    regions[out->region_count++] = (region){REGION_SCALARS, 0, extent_of((int64_t)sizeof(number) * out->scalar_count)};
    for (int i = 0; i < l->addressed.count; i++) {
        allocation *a = l->addressed.items[i];
        room *r = p->rooms[a->provisional_region];
        a->region = r && r->region ? r->region : out->region_count;
        if (a->region == out->region_count) regions[out->region_count++] = region_for(p, a);
        if (r) r->region = a->region;
    }
    out->regions = arena_copy(&out->arena, regions, sizeof(region) * out->region_count);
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
    planner p = {l, find_lives(l)};
    p.gaps = ARENA_NEW(&l->short_arena, gap *, p.call_count);
    p.rooms = ARENA_NEW(&l->short_arena, room *, l->addressed.count + 1);
    share_rooms(&p);
    number_regions(&p);
    for (const step *s = l->plan->steps; s < l->plan->steps + l->plan->step_count; s++)
        for (int k = 0; k < s->call_count; k++) finalize_call(l, &s->calls[k]);
}
