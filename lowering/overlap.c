/* The nests of a block run one after another, so some only wait for memory while another only computes. The
 * costliest nest therefore also prefetches what the others will stream through next. */
#include "lowering/lowering.h"

enum { LARGEST_GUEST_BYTES = 1 << 17 };

bool streams(const lowering *l, const term *t) {
    double bytes = volume_along(l, t->stage, moving_loops(t)) * dtype_bytes(t->node->dtype);
    return l->target->blocks_steps && !memory_of(t)->is_tile && bytes > share_of_l2(l, RESIDENT_SHARE);
}

int find_host(const lowering *l, const cluster *c) {
    int host = -1;
    double most = 0, total = 0;
    for (int first = 0, length; first < c->stages.count; first += length) {
        stage *const *stages = c->stages.items + first;
        length = nest_length(stages, c->stages.count - first);
        double work = 0;
        for (int k = 0; k < length; k++) work += stage_work(l, stages[k]);
        total += work;
        if (stages[0]->kind == STAGE_NEST && work > most) most = work, host = first;
    }
    return 4 * most > total ? host : -1;
}

/* Whether the elements that it touches in a block are one run. */
static bool is_dense(lowering *l, const term *t) {
    axis_set left = moving_loops(t);
    for (int i = 0; i < t->stage->loop_count; i++)
        if (extent_is(t->stage->block_sizes[i], 1)) left &= ~axis_bit(i);
    extent run = extent_of(1);
    for (int i = 0; i < t->stage->loop_count; i++) {
        if (!has_axis(left, i) || !extent_is(t->flat->strides[i], run)) continue;
        run = extent_mul(l->symbols, run, t->stage->block_sizes[i]);
        left &= ~axis_bit(i);
        i = -1;
    }
    return !left && !is_indirect(t);
}

/* Its bytes for every GUEST_ITERATIONS of the host, or 0 if that depends on run-time sizes. */
static int64_t rate_in(const stage *host, const term *t) {
    axis_set own = moving_loops(t);
    double rate = (double)GUEST_ITERATIONS * dtype_bytes(t->node->dtype);
    for (int i = 0; i < host->loop_count; i++) {
        int same = 0;
        while (same < t->stage->loop_count &&
               !(has_axis(own, same) && extent_is(t->stage->block_sizes[same], host->block_sizes[i])))
            same++;
        if (same < t->stage->loop_count)
            own &= ~axis_bit(same);
        else
            rate = is_constant(host->block_sizes[i]) ? rate / (double)constant_of(host->block_sizes[i]) : 0;
    }
    for (int i = 0; i < t->stage->loop_count; i++)
        if (has_axis(own, i))
            rate *= is_constant(t->stage->block_sizes[i]) ? (double)constant_of(t->stage->block_sizes[i]) : 0;
    return rate <= 8.0 * GUEST_ITERATIONS ? (int64_t)rate : 0;
}

/* Whether an earlier access of the cluster, or any of the host's, already brings this one's memory in. */
static bool is_fetched(const cluster *c, const term *t, int host, int host_end) {
    bool is_earlier = true;
    for (int k = 0; k < c->stages.count; k++)
        for (int i = 0; i < access_count(c->stages.items[k]); i++) {
            const term *other = access_at(c->stages.items[k], i);
            bool is_hosts = k >= host && k < host_end;
            if (memory_of(other) == memory_of(t) && (other == t ? is_hosts : is_earlier)) return true;
            is_earlier &= other != t;
        }
    return false;
}

guest_list find_guests(lowering *l, const cluster *c, int host) {
    guest_list guests = {0};
    int host_end = host + nest_length(c->stages.items + host, c->stages.count - host);
    for (int k = 0; k < c->stages.count; k++)
        for (int i = 0; i < access_count(c->stages.items[k]) && guests.count < NEST_MAX_GUESTS; i++) {
            const term *t = access_at(c->stages.items[k], i);
            if (!streams(l, t) || !is_dense(l, t) || is_fetched(c, t, host, host_end)) continue;
            extent volume = block_volume(l, t->stage, moving_loops(t));
            int64_t rate = rate_in(c->stages.items[host], t);
            if (!rate || typical(l, volume) * dtype_bytes(t->node->dtype) > LARGEST_GUEST_BYTES) continue;
            guests.rates[guests.count] = (int)rate;
            /* What comes before the host next comes in the following block. */
            guests.starts[guests.count++] = address_in(
                l, memory_of(t), k < host ? extent_add(l->symbols, t->flat->offset, volume) : t->flat->offset);
        }
    return guests;
}
