/* The builder's list of instructions: value numbering, dead code, and the loops that each runs in. */
#include "kernels/loop/terms.h"

typedef struct entry {
    nest_instruction instruction;
    int32_t wide_source; /* what it is the narrowing of, to `narrow_dtype` */
    lz_dtype narrow_dtype;
} entry;

struct nest_builder {
    arena *arena;
    nest loops;
    LIST(entry) entries;
    LIST(nest_access) accesses;
    int32_t *table; /* open addressing; holds one more than an entry's index */
    uint32_t table_size;
};

enum { FIRST_TABLE_SIZE = 64 };

nest_builder *nest_begin(arena *a, const nest *loops) {
    nest_builder *b = ARENA_NEW(a, nest_builder, 1);
    b->arena = a;
    b->loops = *loops;
    b->table_size = FIRST_TABLE_SIZE;
    b->table = ARENA_NEW(a, int32_t, b->table_size);
    return b;
}

const nest_instruction *instruction_of(term x) {
    return &x.builder->entries.items[x.at].instruction;
}

bool nest_cascades(const nest_builder *b) {
    return b->loops.cascades;
}

void note_narrowing(term narrowed, term source, lz_dtype dtype) {
    entry *e = &narrowed.builder->entries.items[narrowed.at];
    if (is_literal(narrowed)) return;
    e->wide_source = source.at;
    e->narrow_dtype = dtype;
}

term before_narrowing(term x, lz_dtype dtype) {
    const entry *e = &x.builder->entries.items[x.at];
    return e->narrow_dtype == dtype ? (term){x.builder, e->wide_source} : x;
}

int64_t access_number(nest_builder *b, const nest_access *access) {
    for (int i = 0; i < b->accesses.count; i++)
        if (accesses_equal(&b->accesses.items[i], access, b->loops.loop_count)) return i;
    nest_access copy = *access;
    for (int loop = b->loops.loop_count; loop < NEST_MAX_LOOPS; loop++) copy.strides[loop] = fixed_int(0);
    LIST_PUSH(b->arena, b->accesses, copy);
    return b->accesses.count - 1;
}

static int32_t *table_slot(nest_builder *b, const nest_instruction *in) {
    for (uint64_t probe = hash_instruction(0, in);; probe++) {
        int32_t *slot = &b->table[probe & (b->table_size - 1)];
        if (!*slot || instructions_equal(&b->entries.items[*slot - 1].instruction, in)) return slot;
    }
}

static void grow_table(nest_builder *b) {
    b->table_size *= 4;
    b->table = ARENA_NEW(b->arena, int32_t, b->table_size);
    for (int i = 0; i < b->entries.count; i++) *table_slot(b, &b->entries.items[i].instruction) = i + 1;
}

static bool commutes(nest_op op) {
    return op == NEST_ADD || op == NEST_MUL || op == NEST_FMA || op == NEST_AND || op == NEST_OR || op == NEST_XOR ||
           op == NEST_EQ || op == NEST_NE;
}

term make_term(nest_builder *b, nest_op op, lane_type type, int64_t immediate, term x, term y, term z) {
    bool swaps = commutes(op) && (is_literal(x) == is_literal(y) ? x.at > y.at : is_literal(x));
    nest_instruction in = {
        .op = op, .type = type, .operands = {swaps ? y.at : x.at, swaps ? x.at : y.at, z.at}, .immediate = immediate};
    term folded = fold_instruction(b, &in);
    if (folded.builder) return folded;

    if (2 * (uint32_t)b->entries.count >= b->table_size) grow_table(b);
    int32_t *slot = table_slot(b, &in);
    if (!*slot) {
        LIST_PUSH(b->arena, b->entries, (entry){in, NO_INSTRUCTION, LZ_INFER});
        *slot = b->entries.count;
    }
    return (term){b, *slot - 1};
}

/* Copies what the stores need, and then the stores, so that every load sees the old memory. */
static void copy_live(const nest_builder *b, arena *home, nest *n) {
    bool *is_live = ARENA_NEW(b->arena, bool, b->entries.count);
    int live_count = 0;
    for (int i = b->entries.count - 1; i >= 0; i--) {
        const nest_instruction *in = &b->entries.items[i].instruction;
        if (!(is_live[i] |= in->op == NEST_STORE)) continue;
        live_count++;
        for (int k = 0; k < 3; k++)
            if (in->operands[k] != NO_INSTRUCTION) is_live[in->operands[k]] = true;
    }

    int32_t *renamed = ARENA_NEW(b->arena, int32_t, b->entries.count);
    n->instructions = ARENA_NEW(home, nest_instruction, live_count);
    for (int stores = 0; stores < 2; stores++)
        for (int i = 0; i < b->entries.count; i++) {
            nest_instruction in = b->entries.items[i].instruction;
            if (!is_live[i] || (in.op == NEST_STORE) != stores) continue;
            for (int k = 0; k < 3; k++)
                if (in.operands[k] != NO_INSTRUCTION) in.operands[k] = renamed[in.operands[k]];
            renamed[i] = n->instruction_count;
            n->instructions[n->instruction_count++] = in;
        }
}

static void copy_accesses(const nest_builder *b, arena *home, nest *n) {
    int32_t *ranks = ARENA_NEW(b->arena, int32_t, b->accesses.count); /* from 1, by first use */
    for (nest_instruction *in = n->instructions; in < n->instructions + n->instruction_count; in++) {
        if (!is_access(in)) continue;
        if (!ranks[in->immediate]) ranks[in->immediate] = ++n->access_count;
        in->immediate = ranks[in->immediate] - 1;
    }
    if (n->access_count > NEST_MAX_ACCESSES)
        fail(b->arena->failure, LZ_ERROR_LIMIT, "a loop nest has %d accesses, and the limit is %d", n->access_count,
             NEST_MAX_ACCESSES);
    n->accesses = ARENA_NEW(home, nest_access, n->access_count);
    for (int i = 0; i < b->accesses.count; i++)
        if (ranks[i]) n->accesses[ranks[i] - 1] = b->accesses.items[i];
}

static axis_set strided_loops(const nest *n, const nest_access *access) {
    axis_set loops = 0;
    for (int loop = 0; loop < n->loop_count; loop++)
        if (!is_exactly(access->strides[loop], 0)) loops |= axis_bit(loop);
    return loops;
}

static bool is_scatter(const nest_instruction *in) {
    return in->op == NEST_STORE && in->operands[0] != NO_INSTRUCTION && !in->is_after;
}

static bool is_scattered_to(const nest *n, int32_t pointer) {
    for (int i = n->instruction_count - 1; i >= 0 && n->instructions[i].op == NEST_STORE; i--)
        if (is_scatter(&n->instructions[i]) && n->accesses[n->instructions[i].immediate].pointer == pointer)
            return true;
    return false;
}

static void mark_after(nest *n) {
    for (nest_instruction *in = n->instructions; in < n->instructions + n->instruction_count; in++) {
        in->is_after = is_reduction(in->op);
        for (int k = 0; k < 3; k++)
            if (in->operands[k] != NO_INSTRUCTION) in->is_after |= n->instructions[in->operands[k]].is_after;
    }
}

static axis_set loops_of(const nest *n, const nest_instruction *in) {
    axis_set all = first_axes(n->loop_count), parallel = first_axes(n->parallel_count), loops = 0;
    for (int k = 0; k < 3; k++)
        if (in->operands[k] != NO_INSTRUCTION) loops |= n->instructions[in->operands[k]].loops;
    if (is_access(in)) loops |= strided_loops(n, &n->accesses[in->immediate]);
    switch (in->op) {
    case NEST_INDEX: return axis_bit((int)in->immediate);
    case NEST_SCAN: return all;
    case NEST_LOAD: return !in->is_after && is_scattered_to(n, n->accesses[in->immediate].pointer) ? all : loops;
    case NEST_STORE: return is_scatter(in) || loops & ~parallel ? all : parallel;
    default: return is_reduction(in->op) ? loops & parallel : loops;
    }
}

nest *nest_end(nest_builder *b, arena *home, int pointer_count, int parameter_count) {
    nest *n = ARENA_NEW(home, nest, 1);
    *n = b->loops;
    n->access_count = n->instruction_count = 0;
    n->pointer_count = pointer_count;
    n->parameter_count = parameter_count;
    copy_live(b, home, n);
    copy_accesses(b, home, n);
    mark_after(n);
    for (nest_instruction *in = n->instructions; in < n->instructions + n->instruction_count; in++) {
        in->loops = loops_of(n, in);
        if (in->is_after && in->loops >> n->parallel_count)
            fail(b->arena->failure, LZ_ERROR_UNSUPPORTED, "a loop nest uses a reduction inside the loops that it sums");
    }
    return n;
}
