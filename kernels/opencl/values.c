/* A nest's instructions, one line each. */
#include <inttypes.h>

#include "kernels/opencl/writer.h"

static const char *stored_type(lz_dtype dtype) {
    static const char *const names[DTYPE_COUNT] = {
        [LZ_BOOL] = "uchar",  [LZ_UINT8] = "uchar", [LZ_INT8] = "char",     [LZ_INT16] = "short",
        [LZ_INT32] = "i32",   [LZ_INT64] = "i64",   [LZ_FLOAT16] = "half",  [LZ_BFLOAT16] = "ushort",
        [LZ_FLOAT32] = "f32", [LZ_FLOAT64] = "f64", [LZ_UINT16] = "ushort", [LZ_UINT32] = "i32",
        [LZ_UINT64] = "i64",
    };
    return names[dtype];
}

void write_pointers(writer *w) {
    for (int i = 0; i < w->n->access_count; i++) {
        const nest_access *access = &w->n->accesses[i];
        const char *type = stored_type(access->dtype);
        WRITE(w, "global %s *a%d = (global %s *)(b%d + (%s)record[%d] + %" PRId64 ");", type, i, type, access->pointer,
              index_type(w), 1 + access->pointer, access->offset * dtype_bytes(access->dtype));
    }
}

const char *spell_index(const writer *w, nest_int x) {
    return is_fixed(x) && !w->form.is_wide ? spell_int(w->a, x)
                                           : spell(w->a, "(%s)%s", index_type(w), spell_int(w->a, x));
}

const char *spell_volume(const writer *w, axis_set loops) {
    const char *product = NULL;
    for (int loop = 0; loop < w->n->loop_count; loop++) {
        if (!has_axis(loops, loop)) continue;
        const char *size = spell_index(w, w->n->sizes[loop]);
        product = product ? spell(w->a, "(%s * %s)", product, size) : size;
    }
    return product ? product : "1";
}

void write_group_start(writer *w, const char *name, const char *size, int run) {
    const char *base = run > 1 ? spell(w->a, "((%s + %d) / %d)", size, run - 1, run) : size;
    WRITE(w, "%s %s = group %% %s * %d;", index_type(w), name, base, run);
    WRITE(w, "group /= %s;", base);
}

/* OpenCL C leaves signed overflow undefined, and its functions are overloaded. */
static const char *spell_computation(const writer *w, nest_op op, lane_type type, lane_type from, const char *x,
                                     const char *y, const char *z) {
    const char *name = spell_type(type), *bits = name + 1;
    bool is_integer = type == LANE_I32 || type == LANE_I64;
    switch (op) {
    case NEST_ADD:
    case NEST_SUB:
    case NEST_MUL:
    case NEST_SHIFT_LEFT:
        if (is_integer) return spell(w->a, "(%s)((u%s)%s %s (u%s)%s)", name, bits, x, spell_operator(op), bits, y);
        break;
    case NEST_FMA:
        if (is_integer) return spell(w->a, "(%s)((u%s)%s * (u%s)%s + (u%s)%s)", name, bits, x, bits, y, bits, z);
        return spell(w->a, "fma(%s, %s, %s)", x, y, z);
    case NEST_GREATEST:
    case NEST_LEAST:
        if (is_integer) return spell(w->a, "%s(%s, %s)", op == NEST_LEAST ? "min" : "max", x, y);
        break;
    case NEST_SQRT:
    case NEST_FLOOR:
    case NEST_CEIL:
    case NEST_ROUND:
    case NEST_TRUNC: return spell(w->a, "%s(%s)", spell_op(op), x);
    default: break;
    }
    return spell_scalar(w->a, op, type, from, (const char *[]){x, y, z});
}

const char *spell_combination(const writer *w, const nest_instruction *x, const char *running, const char *next) {
    nest_op op = accumulation_of(x);
    if (op != NEST_GREATEST && op != NEST_LEAST) op = op == NEST_PRODUCT ? NEST_MUL : NEST_ADD;
    return spell_computation(w, op, x->type, x->type, running, next, NULL);
}

const char *spell_start(const writer *w, const nest_instruction *x) {
    return spell_constant(w->a, x->type, starting_bits(accumulation_of(x), x->type));
}

static const char *operand(const writer *w, const nest_instruction *x, int index) {
    return x->operands[index] == NO_INSTRUCTION ? NULL : spell(w->a, "v%d", x->operands[index]);
}

void write_accumulation(writer *w, int id) {
    const nest_instruction *x = &w->n->instructions[id];
    const char *running = spell(w->a, "%c%d", x->op == NEST_SCAN ? 's' : 'v', id);
    WRITE(w, "%s = %s;", running,
          x->op == NEST_DOT
              ? spell_computation(w, NEST_FMA, x->type, x->type, operand(w, x, 0), operand(w, x, 1), running)
              : spell_combination(w, x, running, operand(w, x, 0)));
}

static const char *spell_position(const writer *w, const nest_instruction *x) {
    const nest_access *access = &w->n->accesses[x->immediate];
    const char *sum = operand(w, x, 0) ? spell(w->a, "(%s)%s", index_type(w), operand(w, x, 0)) : NULL;
    for (int loop = 0; loop < w->n->loop_count; loop++) {
        nest_int stride = access->strides[loop];
        bool is_constant = is_fixed(stride);
        if (!has_axis(x->loops, loop) || (is_constant && stride.value == 0)) continue;
        const char *term = is_constant && stride.value == 1 ? spell(w->a, "i%d", loop)
                                                            : spell(w->a, "i%d * %s", loop, spell_index(w, stride));
        sum = sum ? spell(w->a, "%s + %s", sum, term) : term;
    }
    return sum ? sum : "0";
}

static const char *spell_load(const writer *w, const nest_instruction *x) {
    int access = (int)x->immediate;
    const char *position = spell_position(w, x);
    switch (w->n->accesses[access].dtype) {
    case LZ_FLOAT16: return spell(w->a, "vload_half(0, a%d + (%s))", access, position);
    case LZ_BFLOAT16: return spell(w->a, "from_bf16(a%d[%s])", access, position);
    default: return spell(w->a, "a%d[%s]", access, position);
    }
}

static void write_store(writer *w, const nest_instruction *x) {
    int access = (int)x->immediate;
    const char *position = spell_position(w, x), *value = operand(w, x, 1), *once = "";
    axis_set around = runs_in_order(w->n, x) ? first_axes(w->n->loop_count) : first_axes(w->n->parallel_count);
    for (int loop = 0; loop < w->n->loop_count; loop++)
        if (has_axis(around & ~x->loops, loop)) once = spell(w->a, "%sif (i%d == 0) ", once, loop);
    switch (w->n->accesses[access].dtype) {
    case LZ_FLOAT16: WRITE(w, "%svstore_half_rte(%s, 0, a%d + (%s));", once, value, access, position); break;
    case LZ_BFLOAT16: WRITE(w, "%sa%d[%s] = to_bf16(%s);", once, access, position, value); break;
    default: WRITE(w, "%sa%d[%s] = %s;", once, access, position, value);
    }
}

static const char *spell_call(const writer *w, const nest_instruction *x, const char *first, const char *second) {
    static const uint8_t arities[] = {
#define X(NAME, name, arity) arity,
        MATH_FUNCTIONS(X)
#undef X
    };
    const char *name = spell_math_function((math_function)x->immediate);
    return arities[x->immediate] == 1 ? spell(w->a, "%s(%s)", name, first)
                                      : spell(w->a, "%s(%s, %s)", name, first, second);
}

static const char *spell_value(const writer *w, int id) {
    const nest_instruction *x = &w->n->instructions[id];
    const char *first = operand(w, x, 0), *second = operand(w, x, 1), *third = operand(w, x, 2);
    switch (x->op) {
    case NEST_CONSTANT: return spell_constant(w->a, x->type, x->immediate);
    case NEST_PARAMETER: return spell(w->a, "p%d", (int)x->immediate);
    case NEST_INDEX: return spell(w->a, "i%d", (int)x->immediate);
    case NEST_LOAD: return spell_load(w, x);
    case NEST_SCAN: return spell(w->a, "s%d", id);
    case NEST_CALL: return spell_call(w, x, first, second);
    case NEST_CALL_IF: return spell(w->a, "%s ? %s : %s", first, spell_call(w, x, second, third), third);
    default: return spell_computation(w, x->op, x->type, w->n->instructions[x->operands[0]].type, first, second, third);
    }
}

bool *new_selection(const writer *w) {
    return ARENA_NEW(w->a, bool, w->n->instruction_count);
}

void write_selection(writer *w, bool *selected) {
    for (int id = w->n->instruction_count - 1; id >= 0; id--) {
        const nest_instruction *x = &w->n->instructions[id];
        for (int k = 0; k < 3 && selected[id] && !is_reduction(x->op); k++)
            if (x->operands[k] != NO_INSTRUCTION) selected[x->operands[k]] = true;
    }
    EACH_INSTRUCTION(w, id, x) {
        if (!selected[id] || is_reduction(x->op) || x->op == NEST_STORE) continue;
        if (x->op == NEST_SCAN) write_accumulation(w, id);
        WRITE(w, "%s v%d = %s;", spell_type(x->type), id, spell_value(w, id));
    }
    EACH_INSTRUCTION(w, id, x) if (selected[id] && x->op == NEST_STORE) write_store(w, x);
}

void write_epilogue(writer *w) {
    bool *selected = new_selection(w);
    EACH_INSTRUCTION(w, id, x) selected[id] = x->op == NEST_STORE && !runs_in_order(w->n, x);
    write_selection(w, selected);
}
