/* What fusing costs in memory. A stage that joins a later cluster runs later, so all that it reads must wait until
 * then. If every turn of `s += k.amax()` joined the last sum, every turn's k would wait.
 *
 * A wait is measured by the bytes that other clusters store meanwhile. */
#include "lowering/clusters/clusters.h"

static bool was_loaded_before(const stage *s, int load) {
    for (int i = 0; i < load; i++)
        if (allocation_of(s->loads.items[i]) == allocation_of(s->loads.items[load])) return true;
    return false;
}

/* What a later result saves by coming to life later. */
static double bytes_deferred(const lowering *l, const stage *s) {
    const allocation *a = s->store ? allocation_of(s->store) : NULL;
    return a && !is_argument(a) && !s->is_in_place ? node_bytes_hint(l, a->node) : 0;
}

double bytes_held_by_delay(const lowering *l, const stage *s, const cluster *c, double stored_later) {
    double held = -bytes_deferred(l, s);
    for (int i = 0; i < s->loads.count; i++) {
        const allocation *a = allocation_of(s->loads.items[i]);
        if (is_argument(a) || was_loaded_before(s, i)) continue;
        double stored_after_last_use = a->last_user ? a->stored_after_last_use : stored_later;
        double wait = stored_after_last_use - c->stored_later - c->stored_bytes;
        if (wait > l->tuning->idle_bytes) held += node_bytes_hint(l, a->node);
    }
    return held > 0 ? held : 0;
}
