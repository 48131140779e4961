/* Orders the commands that are needed, gives them registers, and packs them into one allocation. */
#include "kernels/cpu/interpreter/draft.h"

enum { LEAST_CAPACITY = 128, MOST_CAPACITY = 2048, CONSTANT_BYTES = GROUP * 8 };

typedef struct lifetime {
    int uses;      /* by commands that have yet to get their registers */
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

static bool has_effect(const command *c) {
    return c->kind == COMMAND_STORE || c->kind == COMMAND_AIM || c->kind == COMMAND_ACCUMULATE ||
           c->kind == COMMAND_CASCADE;
}

static void find_lifetimes(assembly *a) {
    const draft_command *commands = a->draft.commands.items;
    a->lifetimes = ARENA_NEW(a->draft.arena, lifetime, a->draft.commands.count + PHASE_CONSTANT);
    for (int id = a->draft.commands.count - 1; id >= 0; id--) {
        const draft_command *user = &commands[id];
        if (!has_effect(&user->command) && !a->lifetimes[id].uses) continue;
        for (int k = 0; k < 3; k++) {
            int32_t used = user->command.operands[k].command;
            if (used == NO_COMMAND) continue;
            a->lifetimes[used].uses++;
            a->lifetimes[used].is_kept |=
                commands[used].phase != user->phase || commands[used].command.trigger != user->command.trigger;
        }
    }
}

/* When a phase ends by computing a value and storing it, the value may be computed in place. */
static void aim_last_value(assembly *a, int first) {
    if (a->order.count - first < 2) return;
    int32_t *last = &a->order.items[a->order.count - 1], value = last[-1], store_id = last[0];
    draft_command *store = &a->draft.commands.items[store_id], aim = *store;
    const command *c = &store->command;
    if (c->op != NEST_STORE || c->operands[1].command != NO_COMMAND || c->operands[2].command != value) return;
    if (!is_lanewise(&a->draft.commands.items[value].command) || a->lifetimes[value].is_kept ||
        !is_lane_dtype(a->draft.nest->accesses[c->operands[0].access].dtype))
        return;
    store->command.immediate = true;
    aim.command.kind = COMMAND_AIM;
    aim.command.id = a->draft.commands.count;
    aim.command.immediate = value;
    aim.command.operands[2].command = NO_COMMAND;
    last[-1] = aim.command.id, last[0] = value;
    LIST_PUSH(a->draft.arena, a->draft.commands, aim);
    LIST_PUSH(a->draft.arena, a->order, store_id);
}

static void order_commands(assembly *a) {
    int count = a->draft.commands.count;
    for (phase p = PHASE_BEFORE; p <= PHASE_CONSTANT; p++) {
        int first = a->order.count;
        for (int32_t id = 0; id < count; id++) {
            const draft_command *c = &a->draft.commands.items[id];
            if (c->phase == p && (has_effect(&c->command) || a->lifetimes[id].uses))
                LIST_PUSH(a->draft.arena, a->order, id);
        }
        aim_last_value(a, first);
        a->phase_starts[p + 1] = (size_t)a->order.count;
    }
}

static bool has_register(const command *c) {
    return !has_effect(c) && c->kind != COMMAND_CONSTANT;
}

/* One that is not holds a single group. */
static bool is_full_size(const command *c) {
    return c->shape || c->kind == COMMAND_START;
}

typedef struct registers {
    LIST(size_t) spare[2]; /* narrow and wide */
    size_t lane_bytes, small_bytes;
} registers;

/* Frees the registers that `user` is the last to read: either those that its result may take, or the others. */
static void release_operands(assembly *a, registers *r, const command *user, bool shareable) {
    for (int k = 0; k < 3; k++) {
        if (user->operands[k].command == NO_COMMAND) continue;
        const command *c = &a->draft.commands.items[user->operands[k].command].command;
        lifetime *life = &a->lifetimes[c->id];
        if ((is_lanewise(user) && c->kind != COMMAND_EXPAND) != shareable) continue;
        if (--life->uses == 0 && !life->is_kept && has_register(c) && is_full_size(c))
            LIST_PUSH(a->draft.arena, r->spare[lane_bytes(c->type) == 8], life->offset);
    }
}

static void take_register(assembly *a, registers *r, const command *c) {
    lifetime *life = &a->lifetimes[c->id];
    size_t bytes = (size_t)lane_bytes(c->type);
    __typeof__(r->spare[0]) *spare = &r->spare[bytes == 8];
    if (!is_full_size(c)) {
        life->offset = r->small_bytes;
        r->small_bytes += GROUP * bytes;
    } else if (spare->count && !life->is_kept) {
        life->offset = spare->items[--spare->count];
    } else {
        life->offset = r->lane_bytes;
        r->lane_bytes += bytes;
    }
    a->draft.header.register_shapes |= 1U << c->shape;
}

static void assign_registers(assembly *a) {
    draft_command *commands = a->draft.commands.items;
    bytecode *header = &a->draft.header;
    registers r = {.small_bytes = (size_t)round_up((int64_t)sizeof(place) * a->draft.commands.count, CACHE_LINE)};
    for (int i = 0; i < a->order.count; i++) {
        const command *c = &commands[a->order.items[i]].command;
        release_operands(a, &r, c, true);
        if (has_register(c)) take_register(a, &r, c);
        release_operands(a, &r, c, false);
    }

    header->capacity = MOST_CAPACITY;
    while (header->capacity > LEAST_CAPACITY && (int64_t)r.lane_bytes * header->capacity > this_machine()->l1_bytes / 2)
        header->capacity /= 2;
    /* The extra group keeps registers from all falling in the same cache sets. */
    size_t lanes = (size_t)header->capacity + GROUP;
    header->scratch_bytes = r.small_bytes + r.lane_bytes * lanes;
    for (int i = 0; i < a->order.count; i++) {
        command *c = &commands[a->order.items[i]].command;
        const command *owner = c->kind == COMMAND_AIM ? &commands[c->immediate].command : c;
        size_t offset = a->lifetimes[owner->id].offset;
        c->home = is_full_size(owner) ? r.small_bytes + offset * lanes : offset;
    }
}

static bool has_constants(const command *c) {
    return c->kind == COMMAND_CONSTANT || c->kind == COMMAND_START || c->kind == COMMAND_POLYNOMIAL;
}

static void write_constants(const draft_command *c, void *to) {
    if (c->command.kind == COMMAND_POLYNOMIAL)
        memcpy(to, c->coefficients, sizeof c->coefficients);
    else if (lane_bytes(c->command.type) == 8)
        for (int k = 0; k < GROUP; k++) ((int64_t *)to)[k] = c->bits;
    else
        for (int k = 0; k < GROUP; k++) ((int32_t *)to)[k] = (int32_t)c->bits;
}

static void pack(assembly *a) {
    const nest *n = a->draft.nest;
    size_t command_bytes = sizeof(command) * (size_t)a->order.count,
           access_bytes = sizeof(nest_access) * (size_t)n->access_count;
    size_t fixed = (size_t)round_up((int64_t)(sizeof(bytecode) + command_bytes + access_bytes), CACHE_LINE),
           bytes = fixed;
    for (int i = 0; i < a->order.count; i++)
        if (has_constants(&a->draft.commands.items[a->order.items[i]].command)) bytes += CONSTANT_BYTES;
    bytecode *code = memory_aligned(bytes);
    if (!code) return;

    *code = a->draft.header;
    command *commands = (command *)(code + 1);
    nest_access *accesses = (nest_access *)(commands + a->order.count);
    for (int i = 0; i < n->access_count; i++) accesses[i] = n->accesses[i];
    code->accesses = accesses;
    for (int p = 0; p < COUNT_OF(code->phases); p++) code->phases[p] = commands + a->phase_starts[p];
    char *constants = (char *)code + fixed;
    for (int i = 0; i < a->order.count; i++) {
        const draft_command *c = &a->draft.commands.items[a->order.items[i]];
        commands[i] = c->command;
        commands[i].run = handler_for(&commands[i]);
        if (!has_constants(&commands[i])) continue;
        write_constants(c, constants);
        commands[i].constants = constants;
        constants += CONSTANT_BYTES;
    }
    a->result = code;
}

static void assemble(void *state) {
    assembly *a = state;
    draft_commands(&a->draft);
    find_lifetimes(a);
    order_commands(a);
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
