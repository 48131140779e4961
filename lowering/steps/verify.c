/* The verifiers of the step passes. */
#include "lowering/steps/steps.h"

#define EACH_STAGE(s, l) \
    for (stage *const *s = (l)->step->cluster->stages.items; \
         s < (l)->step->cluster->stages.items + (l)->step->cluster->stages.count; s++)

void verify_merged(const lowering *l) {
    int position = 0;
    EACH_GROUP(g, l) {
        const stage *first = g->stages[0];
        for (int k = 0; k < g->count; k++) {
            const stage *s = g->stages[k];
            require(l, s->position == position++, s->node, "the groups do not cover the stages in order");
            require(l, g->count == 1 || is_mergeable(s), s->node, "it cannot share a nest");
            require(l, count_axes(s->place.loops) == s->loop_count, s->node, "its nest lacks one of its loops");
            for (int i = 0; i < first->loop_count; i++)
                if (has_axis(s->place.loops, i))
                    require(l, extent_is(first->sizes[i], s->sizes[place_in(s->place.loops, i)]), s->node,
                            "a loop of its nest has another size");
        }
    }
    EACH_STAGE(s, l) {
        for (stage *const *earlier = l->step->cluster->stages.items; earlier < s; earlier++)
            require(l, (*earlier)->turn < (*s)->turn || !stages_conflict(*earlier, *s), (*s)->node,
                    "it was overtaken by a stage that must follow it");
    }
    require(l, l->target->uses_blocks || l->step->group_count == 1, NULL, "the step has several calls");
}

static bool is_stored_before(const lowering *l, const expr *load) {
    EACH_STAGE(s, l) {
        if ((*s)->position < load->stage->position && allocation_of((*s)->store) == allocation_of(load)) return true;
    }
    return false;
}

/* Whether the shapes are the same once their axes of size 1 are dropped. */
static bool differ_only_in_ones(const node *a, const node *b) {
    for (int i = 0, j = 0;; i++, j++) {
        while (i < a->rank && extent_is(shape_of(a)[i], 1)) i++;
        while (j < b->rank && extent_is(shape_of(b)[j], 1)) j++;
        if (i == a->rank || j == b->rank) return i == a->rank && j == b->rank;
        if (!extent_is(shape_of(a)[i], shape_of(b)[j])) return false;
    }
}

void verify_tiles(const lowering *l) {
    EACH_STAGE(s, l) {
        for (int i = 0; i < access_count(*s); i++) {
            const expr *access = access_at(*s, i);
            const allocation *a = allocation_of(access);
            if (!a->is_tile) continue;
            require(l, !is_argument(a) && !a->spans_steps, access->node, "a tile outlives its step");
            require(l, differ_only_in_ones(a->node, access->value->node), access->node,
                    "a tile is used under another shape");
            require(l, is_store(access) || is_stored_before(l, access), access->node,
                    "a tile is read before it is made");
        }
    }
}

void verify_axes(const lowering *l) {
    const blocking *whole = l->step->whole;
    axis_set covered = 0;
    int component_axes = 0;
    for (const blocked_axis *axis = whole->axes; axis < whole->axes + whole->axis_count; axis++) {
        require(l, axis->parts && !(axis->parts & covered), NULL, "a shared axis is in two of the step's");
        covered |= axis->parts;
        component_axes += axis->is_component;
    }
    require(l, covered == l->step->cluster->shared, NULL, "a shared axis is in none of the step's");
    require(l, component_axes <= 1, NULL, "the step has two component axes");
}

void verify_reuse(const lowering *l) {
    EACH_STAGE(s, l) {
        const allocation *a = (*s)->store ? allocation_of((*s)->store) : NULL;
        if (!a || !a->reuses) continue;
        require(l, !is_argument(a) && !a->is_tile && !is_argument(a->reuses) && !a->reuses->is_tile, a->node,
                "only the arena's values take each other's place");
        require(l, a->reuses->is_reused && !a->reuses->reuses && a->reuses->node->dtype == a->node->dtype, a->node,
                "it takes a place that is not free, or of another dtype");
    }
}

/* ---- Blocks ---- */

static int64_t room_of(const lowering *l, const allocation *a) {
    extent elements = shape_volume(l->symbols, a->node->rank, shape_of(a->node));
    if (a->is_tile) extent_divide(l->symbols, a->tile_bytes, extent_of(dtype_bytes(a->node->dtype)), &elements);
    return extent_hint(l->symbols, elements);
}

static void verify_bounds(const lowering *l, const binding *block, const expr *access) {
    const stage *s = access->stage;
    /* A routine is given only where each core starts, and an empty one has nothing there to reach. */
    if (s->kind == STAGE_ROUTINE &&
        !extent_hint(l->symbols, shape_volume(l->symbols, access->node->rank, shape_of(access->node))))
        return;
    if (s->kind == STAGE_CONTROL) return; /* it passes whole values, which may be empty */
    const view_info *view = addresses_of(l->step->blocks, access);
    int64_t least = extent_evaluate(l->symbols, block, view->offset, 0), greatest = least;
    for (int i = 0; i < view->rank; i++) {
        extent size = i < s->loop_count ? block_sizes(l->step->blocks, s)[i] : view->sizes[i];
        if (s->routine && is_store(access) && has_axis(s->ordered, i)) /* a sort may keep only a few */
            size = shape_of(access->node)[access->map->sources[i]];
        int64_t length = extent_evaluate(l->symbols, block, size, 0);
        if (length <= 0) return;
        int64_t reach = (length - 1) * extent_evaluate(l->symbols, block, view->strides[i], 0);
        *(reach < 0 ? &least : &greatest) += reach;
    }
    require(l, least >= 0 && greatest < room_of(l, allocation_of(access)), access->node,
            "a block reaches outside its allocation");
}

/* The atoms' values in the first or the last block, at the present sizes; or NULL if there is no block. */
static const binding *bind_block(const lowering *l, bool is_last) {
    const blocking *b = l->step->blocks;
    binding *block = arena_copy(l->inspection_arena, b->bindings, sizeof *block * l->symbols->atom_count);
    for (int a = 0; a < b->axis_count; a++) {
        int64_t size = extent_hint(l->symbols, b->axes[a].size), length = b->axes[a].block;
        if (size <= 0) return NULL;
        if (!length) continue;
        int64_t start = is_last ? (size - 1) / length * length : 0;
        block[extent_atom(l->symbols, l->block_starts[a])].value = start;
        block[extent_atom(l->symbols, l->block_lengths[a])].value = smaller(length, size - start);
    }
    return block;
}

/* Addresses are linear in where a block starts, so the two ends speak for the rest. Ragged ones are not checked. */
void verify_blocks(const lowering *l) {
    const blocking *b = l->step->blocks;
    bool is_ragged_step = false;
    for (const blocked_axis *axis = b->axes; axis < b->axes + b->axis_count; axis++) {
        require(l, axis->block >= 0 && (!axis->is_component || axis->block == 1), NULL, "a block has a bad size");
        is_ragged_step |= axis->is_component;
    }
    for (int is_last = 0; is_last < 2 && !is_ragged_step; is_last++) {
        const binding *block = bind_block(l, is_last);
        EACH_STAGE(s, l) {
            for (int i = 0; block && i < access_count(*s); i++)
                if (!shape_is_empty(access_at(*s, i)->node->rank, shape_of(access_at(*s, i)->node)))
                    verify_bounds(l, block, access_at(*s, i));
        }
    }
}

/* ---- Loops and calls ---- */

void verify_loops(const lowering *l) {
    EACH_GROUP(g, l) {
        if (!is_nest(g)) continue;
        const loop_order *o = &g->loops;
        const stage *first = g->stages[0];
        extent volume = extent_of(1);
        for (int k = 0; k < o->count; k++) volume = extent_mul(l->symbols, volume, o->sizes[k]);
        require(l, extent_is(volume, block_volume(l, l->step->blocks, first, ALL_AXES)), first->node,
                "its loops do not cover its block");
        bool may_fold_lanes = first->combiner == OP_COPY || reduces(first);
        bool is_last_of_its_kind =
            o->vector_loop == o->parallel_count - 1 || (may_fold_lanes && o->vector_loop == o->count - 1);
        require(l, o->vector_loop == NO_LOOP || is_last_of_its_kind, first->node, "its vector loop is misplaced");
    }
}

void verify_prefetches(const lowering *l) {
    EACH_GROUP(g, l) {
        for (const prefetch *p = g->prefetches; p < g->prefetches + g->prefetch_count; p++)
            require(l, is_nest(g) && p->rate > 0 && !p->allocation->is_tile, g->stages[0]->node,
                    "it has a prefetch that means nothing");
    }
}

static void verify_call(const lowering *l, const call *c) {
    for (int i = 0; i < c->pointer_count; i++)
        require(l, c->pointers[i].region >= 0 && c->pointers[i].region <= l->addressed.count, c->origin,
                "a pointer is into no allocation");
    if (c->kind == CALL_NEST) {
        const nest *n = l->nests.items[c->nest];
        require(l, c->pointer_count == n->pointer_count + n->prefetch_count && c->parameter_count == n->parameter_count,
                c->origin, "its call and its nest disagree");
    }
    if (c->kind != CALL_PRODUCT) return;
    const product_offer *offer = &c->product->offer;
    require(l, !offer->packs_b || c->product->spec.b_is_shared, c->origin, "it packs a factor that is not shared");
    require(l, !c->product->bias || offer->implementation->adds_bias, c->origin, "its bias would be left out");
    require(l, !c->fallback == !offer->implementation->may_refuse, c->origin, "it has no nest to fall back on");
    if (c->fallback) verify_call(l, c->fallback);
}

void verify_calls(const lowering *l) {
    const step *s = &l->plan->steps[l->step->index];
    for (int k = 0; k < s->call_count; k++) verify_call(l, &s->calls[k]);
}
