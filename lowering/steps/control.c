/* The call of a loop, a branch or a checkpoint. */
#include <math.h>

#include "lowering/steps/steps.h"

static extent bytes_of(lowering *l, value_type type, bool is_sliced) {
    extent volume = shape_volume(l->symbols, type.rank - is_sliced, type.shape + is_sliced);
    return extent_mul(l->symbols, volume, dtype_bytes(type.dtype));
}

call control_call(lowering *l, const stage *s) {
    const control_record *record = s->control;
    int count = all_argument_count(record) + record->result_count;
    call c = {CALL_CONTROL, count, count, .control = record};
    c.pointers = ARENA_NEW(&l->plan->arena, address, count);
    c.parameters = ARENA_NEW(&l->plan->arena, extent, count);
    for (int i = 0; i < count; i++) {
        int result = i - all_argument_count(record);
        c.pointers[i] = address_in(l, allocation_of(result < 0 ? s->arguments[i] : store_at(s, result)), extent_of(0));
        value_type type = result < 0 ? type_of_node(member_at(s->node->operands[0], i)) : record->result_types[result];
        c.parameters[i] = bytes_of(l, type, moves_by_slices(record, i));
    }
    return c;
}

/* A guess, as a constant. A while may run for any time, but its device watches it as it goes. */
extent control_work(const lowering *l, const control_record *record) {
    const double most = 0x1p50;
    double work = 0;
    for (const body_record *body = record->bodies; body < record->bodies + body_count(record->op); body++)
        work = fmax(work, plan_work(body->plan, body->plan->symbols.bindings));
    if (record->op == OP_SCAN) work *= (double)typical(l, record->length);
    return extent_of((int64_t)fmin(work, most));
}
