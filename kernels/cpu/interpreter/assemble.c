/* Orders the steps that are needed, gives them registers, and packs them into one allocation. */
#include "kernels/cpu/interpreter/draft.h"

enum { LEAST_CAPACITY = 128, MOST_CAPACITY = 2048, CONSTANT_BYTES = GROUP * 8 };

typedef struct lifetime {
    int uses;      /* by steps that have yet to get their registers */
    bool is_kept;  /* some user may run when it does not, so its register is its alone */
    size_t offset; /* in bytes for each lane of capacity, or in bytes if it has no shape */
} lifetime;

typedef struct assembly {
    draft draft;
    LIST(int32_t) order;
    lifetime *lifetimes;
    size_t phase_starts[PHASE_CONSTANT + 2];
    bytecode *result;
} assembly;

static bool has_effect(const step *s) {
    return s->kind == STEP_STORE || s->kind == STEP_AIM || s->kind == STEP_ACCUMULATE || s->kind == STEP_CASCADE;
}

static void find_lifetimes(assembly *a) {
    const draft_step *steps = a->draft.steps.items;
    a->lifetimes = ARENA_NEW(a->draft.arena, lifetime, a->draft.steps.count + PHASE_CONSTANT);
    for (int id = a->draft.steps.count - 1; id >= 0; id--) {
        const draft_step *user = &steps[id];
        if (!has_effect(&user->step) && !a->lifetimes[id].uses) continue;
        for (int k = 0; k < 3; k++) {
            int32_t used = user->step.operands[k].step;
            if (used == NO_STEP) continue;
            a->lifetimes[used].uses++;
            a->lifetimes[used].is_kept |=
                steps[used].phase != user->phase || steps[used].step.trigger != user->step.trigger;
        }
    }
}

/* When a phase ends by computing a value and storing it, the value may be computed in place. */
static void aim_last_value(assembly *a, int first) {
    if (a->order.count - first < 2) return;
    int32_t *last = &a->order.items[a->order.count - 1], value = last[-1], store_id = last[0];
    draft_step *store = &a->draft.steps.items[store_id], aim = *store;
    const step *s = &store->step;
    if (s->op != NEST_STORE || s->operands[1].step != NO_STEP || s->operands[2].step != value) return;
    if (!is_lanewise(&a->draft.steps.items[value].step) || a->lifetimes[value].is_kept ||
        !is_lane_dtype(a->draft.nest->accesses[s->operands[0].access].dtype))
        return;
    store->step.immediate = true;
    aim.step.kind = STEP_AIM;
    aim.step.id = a->draft.steps.count;
    aim.step.immediate = value;
    aim.step.operands[2].step = NO_STEP;
    last[-1] = aim.step.id, last[0] = value;
    LIST_PUSH(a->draft.arena, a->draft.steps, aim);
    LIST_PUSH(a->draft.arena, a->order, store_id);
}

static void order_steps(assembly *a) {
    int count = a->draft.steps.count;
    for (phase p = PHASE_BEFORE; p <= PHASE_CONSTANT; p++) {
        int first = a->order.count;
        for (int32_t id = 0; id < count; id++) {
            const draft_step *s = &a->draft.steps.items[id];
            if (s->phase == p && (has_effect(&s->step) || a->lifetimes[id].uses))
                LIST_PUSH(a->draft.arena, a->order, id);
        }
        aim_last_value(a, first);
        a->phase_starts[p + 1] = (size_t)a->order.count;
    }
}

static bool has_register(const step *s) {
    return !has_effect(s) && s->kind != STEP_CONSTANT;
}

/* One that is not holds a single group. */
static bool is_full_size(const step *s) {
    return s->shape || s->kind == STEP_START;
}

typedef struct registers {
    LIST(size_t) spare[2]; /* narrow and wide */
    size_t lane_bytes, small_bytes;
} registers;

/* Frees the registers that `user` is the last to read: either those that its result may take, or the others. */
static void release_operands(assembly *a, registers *r, const step *user, bool shareable) {
    for (int k = 0; k < 3; k++) {
        if (user->operands[k].step == NO_STEP) continue;
        const step *s = &a->draft.steps.items[user->operands[k].step].step;
        lifetime *life = &a->lifetimes[s->id];
        if ((is_lanewise(user) && s->kind != STEP_EXPAND) != shareable) continue;
        if (--life->uses == 0 && !life->is_kept && has_register(s) && is_full_size(s))
            LIST_PUSH(a->draft.arena, r->spare[lane_bytes(s->type) == 8], life->offset);
    }
}

static void take_register(assembly *a, registers *r, const step *s) {
    lifetime *life = &a->lifetimes[s->id];
    size_t bytes = (size_t)lane_bytes(s->type);
    __typeof__(r->spare[0]) *spare = &r->spare[bytes == 8];
    if (!is_full_size(s)) {
        life->offset = r->small_bytes;
        r->small_bytes += GROUP * bytes;
    } else if (spare->count && !life->is_kept) {
        life->offset = spare->items[--spare->count];
    } else {
        life->offset = r->lane_bytes;
        r->lane_bytes += bytes;
    }
    a->draft.header.register_shapes |= 1U << s->shape;
}

static void assign_registers(assembly *a) {
    draft_step *steps = a->draft.steps.items;
    bytecode *header = &a->draft.header;
    registers r = {.small_bytes = (size_t)round_up((int64_t)sizeof(place) * a->draft.steps.count, CACHE_LINE)};
    for (int i = 0; i < a->order.count; i++) {
        const step *s = &steps[a->order.items[i]].step;
        release_operands(a, &r, s, true);
        if (has_register(s)) take_register(a, &r, s);
        release_operands(a, &r, s, false);
    }

    header->capacity = MOST_CAPACITY;
    while (header->capacity > LEAST_CAPACITY && (int64_t)r.lane_bytes * header->capacity > this_machine()->l1_bytes / 2)
        header->capacity /= 2;
    /* The extra group keeps registers from all falling in the same cache sets. */
    size_t lanes = (size_t)header->capacity + GROUP;
    header->scratch_bytes = r.small_bytes + r.lane_bytes * lanes;
    for (int i = 0; i < a->order.count; i++) {
        step *s = &steps[a->order.items[i]].step;
        const step *owner = s->kind == STEP_AIM ? &steps[s->immediate].step : s;
        size_t offset = a->lifetimes[owner->id].offset;
        s->home = is_full_size(owner) ? r.small_bytes + offset * lanes : offset;
    }
}

static bool has_constants(const step *s) {
    return s->kind == STEP_CONSTANT || s->kind == STEP_START || s->kind == STEP_POLYNOMIAL;
}

static void write_constants(const draft_step *s, void *to) {
    if (s->step.kind == STEP_POLYNOMIAL)
        memcpy(to, s->coefficients, sizeof s->coefficients);
    else if (lane_bytes(s->step.type) == 8)
        for (int k = 0; k < GROUP; k++) ((int64_t *)to)[k] = s->bits;
    else
        for (int k = 0; k < GROUP; k++) ((int32_t *)to)[k] = (int32_t)s->bits;
}

static void pack(assembly *a) {
    const nest *n = a->draft.nest;
    size_t step_bytes = sizeof(step) * (size_t)a->order.count,
           access_bytes = sizeof(nest_access) * (size_t)n->access_count;
    size_t fixed = (size_t)round_up((int64_t)(sizeof(bytecode) + step_bytes + access_bytes), CACHE_LINE), bytes = fixed;
    for (int i = 0; i < a->order.count; i++)
        if (has_constants(&a->draft.steps.items[a->order.items[i]].step)) bytes += CONSTANT_BYTES;
    bytecode *code = memory_aligned(bytes);
    if (!code) return;

    *code = a->draft.header;
    step *steps = (step *)(code + 1);
    nest_access *accesses = (nest_access *)(steps + a->order.count);
    for (int i = 0; i < n->access_count; i++) accesses[i] = n->accesses[i];
    code->accesses = accesses;
    for (int p = 0; p < COUNT_OF(code->phases); p++) code->phases[p] = steps + a->phase_starts[p];
    char *constants = (char *)code + fixed;
    for (int i = 0; i < a->order.count; i++) {
        const draft_step *s = &a->draft.steps.items[a->order.items[i]];
        steps[i] = s->step;
        steps[i].run = handler_for(&steps[i]);
        if (!has_constants(&steps[i])) continue;
        write_constants(s, constants);
        steps[i].constants = constants;
        constants += CONSTANT_BYTES;
    }
    a->result = code;
}

static void assemble(void *state) {
    assembly *a = state;
    draft_steps(&a->draft);
    find_lifetimes(a);
    order_steps(a);
    assign_registers(a);
    pack(a);
}

bytecode *bytecode_create(const nest *n) {
    failure f = {0};
    arena scratch = {.failure = &f};
    assembly a = {.draft = {.arena = &scratch, .nest = n}};
    a.draft.header =
        (bytecode){.loop_count = n->loop_count, .parallel_count = n->parallel_count, .math = machine_math_routines()};
    memcpy(a.draft.header.sizes, n->sizes, sizeof n->sizes);
    attempt(&f, assemble, &a);
    arena_free(&scratch);
    return a.result;
}
