/* A sequence's function: a loop around a block for each nest. The C compiler keeps the local variables in registers
 * wherever their indices are constants. */
#include "kernels/cpu/sequence.h"

#include <inttypes.h>

#include "kernels/cpu/emit/emitter.h"

typedef struct sequence_emitter {
    emitter base;
    const sequence *sequence;
} sequence_emitter;

/* The type as which the nests see a memory of one float; or NULL. Copied as bytes, it would live in an integer
 * register. */
static const char *float_type_of(const sequence *s, int memory) {
    for (const sequence_call *c = s->calls; c < s->calls + s->call_count; c++)
        for (int i = 0; c->nest && i < c->nest->access_count; i++) {
            const nest_access *a = &c->nest->accesses[i];
            bool is_all =
                c->pointers[a->pointer].memory == memory && dtype_bytes(a->dtype) == s->memories[memory].own_bytes;
            if (is_all && (a->dtype == LZ_FLOAT32 || a->dtype == LZ_FLOAT64))
                return a->dtype == LZ_FLOAT32 ? "f32" : "f64";
        }
    return NULL;
}

static void copy_carried(emitter *e, const sequence *s, bool goes_back) {
    for (int i = 0; i < s->memory_count; i++) {
        if (!s->memories[i].own_bytes || !s->memories[i].is_carried) continue;
        const char *places[] = {spell(e->a, "m%d", i), spell(e->a, "pointers[%d]", i)}, *type = float_type_of(s, i);
        if (type)
            LINE(e, "*(%s *)%s = *(%s *)%s;", type, places[goes_back], type, places[!goes_back]);
        else
            LINE(e, "__builtin_memcpy(%s, %s, sizeof m%d);", places[goes_back], places[!goes_back], i);
    }
}

static void declare_memories(emitter *e, const sequence *s) {
    for (int i = 0; i < s->memory_count; i++) {
        const sequence_memory *m = &s->memories[i];
        if (m->own_bytes)
            LINE(e, "_Alignas(%d) char m%d[%" PRId64 "];", e->machine->vector_bytes, i, m->own_bytes);
        else
            LINE(e, "char *m%d = pointers[%d];", i, i);
        if (m->moves) LINE(e, "i64 stride%d = parameters[%d];", i, i);
    }
}

static void emit_check(emitter *e, const sequence_call *c) {
    LINE(e, "for (i64 i = 0; i < %" PRId64 "; i++) {", c->parameters[0]);
    LINE(e, "if (RARELY(((u64 *)(m%d + %" PRId64 "))[i] >= %" PRId64 "u)) goto stop;", c->pointers->memory,
         c->pointers->offset, larger(c->parameters[1], 0));
    emit_line(e, "}");
}

static void emit_call(emitter *e, const sequence *s, const sequence_call *c) {
    emitter inner = {.n = c->nest, .machine = e->machine, .tuning = e->tuning, .a = e->a, .out = e->out};
    const char *pointers = "", *parameters = "";
    for (int i = 0; i < c->pointer_count; i++) {
        pointers = spell(e->a, "%sm%d + %" PRId64 ", ", pointers, c->pointers[i].memory, c->pointers[i].offset);
        inner.local_pointers |= (uint64_t)(s->memories[c->pointers[i].memory].own_bytes > 0) << i;
    }
    for (int i = 0; i < c->parameter_count; i++)
        parameters = spell(e->a, "%s%s, ", parameters, spell_constant(e->a, LANE_I64, c->parameters[i]));
    emit_line(e, "{");
    LINE(e, "char *const pointers[] = {%s};", pointers);
    if (c->parameter_count) LINE(e, "const i64 parameters[] = {%s};", parameters);
    inner.depth = e->depth;
    emit_nest(&inner);
    emit_line(e, "}");
}

static void emit_whole(void *state) {
    emitter *e = state;
    const sequence *s = ((sequence_emitter *)e)->sequence;
    emit_line(e, FUNCTION_HEAD);
    declare_memories(e, s);
    copy_carried(e, s, false);
    LINE(e, "i64 left = *(i64 *)pointers[%d];", s->memory_count);
    const char *goes_on = s->condition == NO_CONDITION ? "" : spell(e->a, " && m%d[0]", s->condition);
    LINE(e, "ROLLED for (; left%s; left--) {", goes_on);
    for (const sequence_call *c = s->calls; c < s->calls + s->call_count; c++)
        c->nest ? emit_call(e, s, c) : emit_check(e, c);
    for (int i = 0; i < s->memory_count; i++)
        if (s->memories[i].moves) LINE(e, "m%d += stride%d;", i, i);
    emit_line(e, "}");
    LINE(e, "stop: *(i64 *)pointers[%d] = left;", s->memory_count);
    copy_carried(e, s, true);
    emit_line(e, "}");
}

void emit_sequence(text *out, const sequence *s, const cpu_machine *machine) {
    failure f = {0};
    arena a = {.failure = &f};
    sequence_emitter e = {{.machine = machine, .tuning = &default_tuning, .a = &a, .out = out}, s};
    if (!attempt(&f, emit_whole, &e)) out->failed = true;
    arena_free(&a);
}
