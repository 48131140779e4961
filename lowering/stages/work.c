/* How much work a stage is. */
#include <math.h>

#include "lowering/stages/stages.h"

enum { MOST_COUNTED_WORK = 1 << 24 }; /* of a routine, so that it fits an int */

/* An access that some loop does not move is hoisted or shared, and so is free. */
static int expr_work(const lowering *l, const expr *e) {
    if (!e->value) return op_table[e->node->op].cost;
    if (is_indirect(e)) return l->tuning->indirect_access_work;
    return moving_loops(e) == all_loops(e->stage) ? l->tuning->access_work : 0;
}

int estimate_iteration_work(const lowering *l, const stage *s) {
    if (s->kind == STAGE_CONVOLUTION || s->kind == STAGE_CONTROL) return 1;
    int work = 1;
    if (s->product && s->product->spec.is_quantized && !s->product->axes.rows) work = l->tuning->streamed_weight_work;
    if (s->routine) work = (int)fmin(s->routine->work, MOST_COUNTED_WORK);
    for (int i = 0; i < expr_count(s); i++) work += expr_work(l, expr_at(s, i));
    if (is_scan_op(s->combiner)) work *= l->tuning->scan_slowdown;
    int lanes_an_element = s->store ? dtype_bytes(s->store->node->dtype) / (int)sizeof(float) : 1;
    return work * (int)larger(lanes_an_element, 1);
}

iteration_space iterations_of(const stage *s) {
    iteration_space space = {s->loop_count};
    memcpy(space.sizes, s->sizes, sizeof space.sizes);
    if (s->kind == STAGE_CONVOLUTION) {
        contraction c;
        node_contraction(s->node, &c);
        space.rank = c.rank;
        memcpy(space.sizes, c.sizes, sizeof(extent) * c.rank);
    }
    return space;
}

double stage_work(const lowering *l, const stage *s) {
    iteration_space space = iterations_of(s);
    return s->iteration_work * typical_volume(l, space.rank, space.sizes, ALL_AXES);
}

double stored_bytes(const lowering *l, const stage *s) {
    if (is_write(s->node)) return volume_along(l, s, ALL_AXES) * dtype_bytes(s->node->dtype);
    double bytes = 0;
    for (int k = 0; k < store_count(s); k++) bytes += node_bytes_hint(l, store_at(s, k)->node);
    return bytes;
}
