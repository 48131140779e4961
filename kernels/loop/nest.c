#include "kernels/loop/nest.h"

static uint64_t hash_int(uint64_t hash, nest_int x) {
    return hash_word(hash_word(hash, (uint64_t)x.parameter), x.parameter == NO_PARAMETER ? (uint64_t)x.value : 0);
}

static bool ints_equal(const nest_int *a, const nest_int *b, int count) {
    for (int i = 0; i < count; i++)
        if (a[i].parameter != b[i].parameter || (a[i].parameter == NO_PARAMETER && a[i].value != b[i].value))
            return false;
    return true;
}

bool accesses_equal(const nest_access *a, const nest_access *b, int loop_count) {
    return a->dtype == b->dtype && a->pointer == b->pointer && a->offset == b->offset && a->streams == b->streams &&
           ints_equal(a->strides, b->strides, loop_count);
}

bool instructions_equal(const nest_instruction *a, const nest_instruction *b) {
    return a->op == b->op && a->type == b->type && a->immediate == b->immediate && a->loops == b->loops &&
           a->is_after == b->is_after && !memcmp(a->operands, b->operands, sizeof a->operands);
}

uint64_t hash_instruction(uint64_t hash, const nest_instruction *in) {
    hash = hash_word(hash, in->op | (uint64_t)in->type << 8 | (uint64_t)in->loops << 16);
    return hash_word(hash_bytes(hash, in->operands, sizeof in->operands), (uint64_t)in->immediate);
}

typedef struct outline {
    int fields[9], prefetch_rates[NEST_MAX_PREFETCHES];
} outline;

static outline outline_of(const nest *n) {
    outline o = {{n->loop_count, n->parallel_count, n->vector_loop, n->partials, n->cascades, n->access_count,
                  n->instruction_count, n->pointer_count, n->parameter_count}};
    memcpy(o.prefetch_rates, n->prefetch_rates, sizeof o.prefetch_rates);
    return o;
}

uint64_t nest_hash(const nest *n) {
    outline o = outline_of(n);
    uint64_t hash = hash_bytes(0, &o, sizeof o);
    for (int loop = 0; loop < n->loop_count; loop++) hash = hash_int(hash, n->sizes[loop]);
    for (int i = 0; i < n->access_count; i++) {
        const nest_access *a = &n->accesses[i];
        hash = hash_word(hash_word(hash, (uint64_t)a->dtype << 32 | (uint32_t)a->pointer), (uint64_t)a->offset);
        for (int loop = 0; loop < n->loop_count; loop++) hash = hash_int(hash, a->strides[loop]);
    }
    for (int i = 0; i < n->instruction_count; i++) hash = hash_instruction(hash, &n->instructions[i]);
    return hash;
}

bool nest_equal(const nest *a, const nest *b) {
    outline x = outline_of(a), y = outline_of(b);
    if (memcmp(&x, &y, sizeof x) || !ints_equal(a->sizes, b->sizes, a->loop_count)) return false;
    for (int i = 0; i < a->access_count; i++)
        if (!accesses_equal(&a->accesses[i], &b->accesses[i], a->loop_count)) return false;
    for (int i = 0; i < a->instruction_count; i++)
        if (!instructions_equal(&a->instructions[i], &b->instructions[i])) return false;
    return true;
}
