/* Loads and stores. Lanes are moved in the *raw* form that a plain load gives: 32-bit integers for the narrow
 * dtypes, and floats for float16. */
#include <inttypes.h>

#include "kernels/cpu/emit/emitter.h"

static const struct {
    const char *stored, *raw;
} forms[] = {
    [LZ_BOOL] = {"u8", "vi32"},     [LZ_UINT8] = {"u8", "vi32"},     [LZ_INT8] = {"i8", "vi32"},
    [LZ_INT16] = {"i16", "vi32"},   [LZ_INT32] = {"i32", "vi32"},    [LZ_INT64] = {"i64", "vi64"},
    [LZ_FLOAT16] = {"f16", "vf32"}, [LZ_BFLOAT16] = {"u16", "vi32"}, [LZ_FLOAT32] = {"f32", "vf32"},
    [LZ_FLOAT64] = {"f64", "vf64"}, [LZ_UINT16] = {"u16", "vi32"},   [LZ_UINT32] = {"i32", "vi32"},
    [LZ_UINT64] = {"i64", "vi64"},
};

/* One copy of a load or a store. */
typedef struct site {
    emitter *e;
    int id;
    copy c;
    const nest_access *access;
    const char *stored, *raw;
    int offset; /* the instruction that gives one, if any */
    /* The rest is for vectors. */
    nest_int stride;
    int count;
    bool is_indexed;
} site;

static site site_of(emitter *e, int id, copy c) {
    const nest_instruction *x = &e->n->instructions[id];
    const nest_access *access = &e->n->accesses[x->immediate];
    site s = {e, id, c, access, forms[access->dtype].stored, forms[access->dtype].raw, x->operands[0]};
    if (is_vector(e, id)) {
        if (has_byte_lanes(e)) s.stored = "flags";
        s.stride = access->strides[e->vector_loop];
        s.count = live_lanes(e, c);
        s.is_indexed = s.offset != NO_INSTRUCTION && is_vector(e, s.offset);
    }
    return s;
}

static const char *plus(arena *a, const char *address, int64_t count, nest_int stride) {
    if (count == 0 || is_exactly(stride, 0)) return address;
    if (is_fixed(stride)) return spell(a, "%s + %" PRId64, address, count * stride.value);
    return spell(a, "%s + %" PRId64 " * p%d", address, count, stride.parameter);
}

/* The address of lane 0, plus `elements`. */
static const char *address_of(const site *s, int64_t elements) {
    emitter *e = s->e;
    const char *address = spell(e->a, "at%d", s->id);
    for (int loop = 0; loop < e->n->loop_count; loop++) {
        if (!has_axis(e->n->instructions[s->id].loops, loop)) continue;
        int64_t steps = (int64_t)s->c.of[loop] * (loop == e->vector_loop ? e->unrolled.lanes : 1);
        if (is_fixed(s->access->strides[loop]))
            elements += steps * s->access->strides[loop].value;
        else
            address = plus(e->a, address, steps, s->access->strides[loop]);
    }
    if (s->offset != NO_INSTRUCTION && !s->is_indexed)
        address = spell(e->a, "%s + %s", address, value_name(e, s->offset, s->c));
    return plus(e->a, address, elements, fixed_int(1));
}

const char *spell_address(emitter *e, int id, copy c, int64_t elements) {
    site s = site_of(e, id, c);
    return address_of(&s, elements);
}

void emit_pointers(emitter *e) {
    for (int i = 0; i < e->n->access_count; i++) {
        const nest_access *access = &e->n->accesses[i];
        const char *type = forms[access->dtype].stored;
        LINE(e, "%s *a%d = %s;", type, i,
             plus(e->a, spell(e->a, "(%s *)pointers[%d]", type, access->pointer), access->offset, fixed_int(1)));
    }
}

void emit_address(emitter *e, int id) {
    const nest_instruction *x = &e->n->instructions[id];
    const nest_access *access = &e->n->accesses[x->immediate];
    const char *address = spell(e->a, "a%d", (int)x->immediate);
    for (int loop = 0; loop < e->n->loop_count; loop++) {
        nest_int stride = access->strides[loop];
        if (!has_axis(x->loops, loop) || is_exactly(stride, 0)) continue;
        address = is_exactly(stride, 1) ? spell(e->a, "%s + i%d", address, loop)
                                        : spell(e->a, "%s + i%d * %s", address, loop, spell_int(e->a, stride));
    }
    LINE(e, "%s *at%d = %s;", forms[access->dtype].stored, id, address);
}

static const char *spell_count(const site *s, int count) {
    return count == LANES_VARY ? "rest" : spell(s->e->a, "%d", count);
}

/* Element `l` of the vector, for the macros that go lane by lane, which is faster than a gather instruction. */
static const char *spell_lane(const site *s) {
    arena *a = s->e->a;
    const char *index = s->is_indexed ? spell(a, " + %s[l]", value_name(s->e, s->offset, s->c)) : "";
    return spell(a, "(%s)[(i64)l * %s%s]", address_of(s, 0), spell_int(a, s->stride), index);
}

static bool has_small_stride(const site *s, int64_t limit) {
    return !s->is_indexed && s->count != LANES_VARY && is_fixed(s->stride) && s->stride.value >= 2 &&
           s->stride.value <= limit;
}

/* How many copies of the transposed loop are moved together with this one, or 0. */
static int transposed_width(const site *s) {
    const emitter *e = s->e;
    int loop = e->unrolled.transposed_loop;
    bool has_adjacent_copies = loop != NO_LOOP && e->copies[loop] > 1 && is_exactly(s->access->strides[loop], 1);
    bool has_known_lanes = s->offset == NO_INSTRUCTION && s->count != LANES_VARY;
    if (!has_adjacent_copies || !has_known_lanes) return 0;
    bool is_near =
        is_fixed(s->stride) && s->stride.value >= -1 && s->stride.value <= e->tuning->longest_shuffled_stride;
    return !is_near || s->stride.value == e->copies[loop] ? e->copies[loop] : 0;
}

static const char *spell_reversal(const site *s, const char *vector) {
    int from[MAX_LANES], lanes = s->e->unrolled.lanes;
    for (int l = 0; l < lanes; l++) from[l] = (s->count - 1 - l) & (lanes - 1);
    return spell_shuffle(s->e, vector, vector, from, lanes);
}

/* Whether part of a vector is best moved lane by lane, in a form that the compiler sees through. */
static bool is_part_of_a_local(const site *s, int count) {
    return count != LANES_VARY && !has_byte_lanes(s->e) && s->e->local_pointers >> s->access->pointer & 1;
}

/* ---- Loads ---- */

static const char *spell_run(const site *s, const char *address, int count) {
    if (count == s->e->unrolled.lanes) return spell(s->e->a, "load_%s(%s)", s->stored, address);
    if (is_part_of_a_local(s, count)) return spell(s->e->a, "load_lanes_%s((%s)[l], %d)", s->stored, address, count);
    return spell(s->e->a, "load_first_%s(%s, %s)", s->stored, address, spell_count(s, count));
}

static const char *load_run(const site *s, const char *address, int count) {
    return emit_temporary(s->e, s->raw, spell_run(s, address, count));
}

/* Picks `width` vectors, each one element further on, out of whole vectors that cover them. The last of those
 * starts early enough to end with the last element. */
static void load_interleaved(const site *s, int width, const char **vectors) {
    int lanes = s->e->unrolled.lanes, stride = (int)s->stride.value, span = (s->count - 1) * stride + width;
    int last = (span - 1) / lanes, last_start = (int)larger(span - lanes, 0), from[MAX_LANES];
    const char *pieces[MAX_LANES];
    for (int i = 0; i <= last; i++)
        pieces[i] = load_run(s, address_of(s, i < last ? i * lanes : last_start), (int)smaller(span, lanes));
    for (int column = 0; column < width; column++) {
        for (int l = 0; l < lanes; l++) {
            int at = l * stride + column;
            from[l] = l >= s->count ? -1 : at < last * lanes ? at : at - last_start + last * lanes;
        }
        vectors[column] = emit_pick(s->e, s->raw, pieces, from);
    }
}

static void load_transposed(const site *s, int width, const char **vectors) {
    if (has_small_stride(s, s->e->tuning->longest_shuffled_stride)) {
        load_interleaved(s, width, vectors);
        return;
    }
    int lanes = s->e->unrolled.lanes;
    for (int row = 0; row < s->count; row++) {
        /* Where the rows that follow cover a whole vector, no mask is needed. */
        bool is_covered = is_fixed(s->stride) && (s->count - 1 - row) * s->stride.value + width >= lanes;
        vectors[row] = load_run(s, plus(s->e->a, address_of(s, 0), row, s->stride), is_covered ? lanes : width);
    }
    emit_transpose(s->e, s->raw, vectors, s->count, width);
}

static const char *load_vector(const site *s) {
    emitter *e = s->e;
    if (!s->is_indexed && is_exactly(s->stride, 1)) return spell_run(s, address_of(s, 0), s->count);
    if (s->is_indexed || s->count == LANES_VARY)
        return spell(e->a, "load_lanes_%s(%s, %s)", s->stored, spell_lane(s), spell_count(s, s->count));
    if (is_exactly(s->stride, -1)) return spell_reversal(s, load_run(s, address_of(s, 1 - s->count), s->count));
    if (has_small_stride(s, larger(e->tuning->longest_shuffled_stride, e->unrolled.lanes / 2))) {
        const char *vector;
        load_interleaved(s, 1, &vector);
        return vector;
    }
    const char *first = emit_temporary(e, spell(e->a, "%s *", s->stored), address_of(s, 0));
    const char *list = spell(e->a, "%s[0]", first);
    for (int l = 1; l < s->count; l++) list = spell(e->a, "%s, *(%s)", list, plus(e->a, first, l, s->stride));
    const char *lanes = emit_temporary(e, spell(e->a, "v%s", s->stored), spell(e->a, "{%s}", list));
    return spell(e->a, "load_%s(&%s)", s->stored, lanes);
}

static const char *decode(const site *s, const char *raw, bool as_vector) {
    arena *a = s->e->a;
    if (as_vector && has_byte_lanes(s->e)) return raw;
    switch (s->access->dtype) {
    case LZ_BOOL: return spell(a, as_vector ? "vne_i32(%s, splat_i32(0))" : "%s != 0", raw);
    case LZ_BFLOAT16: return spell(a, as_vector ? "(vf32)(%s << 16)" : "bits_to_f32((u32)%s << 16)", raw);
    case LZ_FLOAT16: return as_vector ? raw : spell(a, "from_f16(%s)", raw);
    default: return raw;
    }
}

void emit_load(emitter *e, int id, copy c) {
    site s = site_of(e, id, c);
    if (!is_vector(e, id)) {
        define_value(e, id, c, decode(&s, spell(e->a, "*(%s)", address_of(&s, 0)), false));
        return;
    }
    int width = transposed_width(&s);
    if (!width) {
        define_value(e, id, c, decode(&s, load_vector(&s), true));
    } else if (c.of[e->unrolled.transposed_loop] == 0) {
        const char *vectors[MAX_LANES];
        load_transposed(&s, width, vectors);
        for (int column = 0; column < width; column++) {
            c.of[e->unrolled.transposed_loop] = (uint8_t)column;
            define_value(e, id, c, decode(&s, vectors[column], true));
        }
    }
}

/* ---- Stores ---- */

static const char *encode(const site *s, copy c, bool as_vector) {
    emitter *e = s->e;
    const char *value = value_as(e, e->n->instructions[s->id].operands[1], c, as_vector);
    switch (s->access->dtype) {
    case LZ_BOOL:
        if (!as_vector || has_byte_lanes(e)) return value;
        return emit_temporary(e, s->raw, spell(e->a, "vselect_i32(%s, splat_i32(1), splat_i32(0))", value));
    case LZ_BFLOAT16:
        return as_vector ? emit_temporary(e, s->raw, spell(e->a, "vto_bf16(%s)", value))
                         : spell(e->a, "to_bf16(%s)", value);
    case LZ_FLOAT16: return as_vector ? value : spell(e->a, "to_f16(%s)", value);
    default: return value;
    }
}

static void store_run(const site *s, const char *address, const char *vector, int count) {
    if (count == s->e->unrolled.lanes)
        LINE(s->e, "store_%s(%s, %s);", s->stored, address, vector);
    else if (is_part_of_a_local(s, count))
        LINE(s->e, "store_lanes_%s((%s)[l], %s, %d);", s->stored, address, vector, count);
    else
        LINE(s->e, "store_first_%s(%s, %s, %s);", s->stored, address, vector, spell_count(s, count));
}

/* The reverse of load_interleaved. If `width` is less than the stride, the gaps need masks of any shape. */
static void store_interleaved(const site *s, int width, const char *const *vectors) {
    int lanes = s->e->unrolled.lanes, stride = (int)s->stride.value, span = (s->count - 1) * stride + width;
    for (int start = 0; start < span; start += lanes) {
        int from[MAX_LANES];
        unsigned live = 0;
        for (int l = 0, at = start; l < lanes; l++, at++) {
            from[l] = at < span && at % stride < width ? at % stride * lanes + at / stride : -1;
            live |= (unsigned)(from[l] >= 0) << l;
        }
        const char *piece = emit_pick(s->e, s->raw, vectors, from);
        if (width == stride)
            store_run(s, address_of(s, start), piece, (int)smaller(span - start, lanes));
        else
            LINE(s->e, "store_where_%s(%s, %s, 0x%x);", s->stored, address_of(s, start), piece, live);
    }
}

static void store_transposed(const site *s, int width) {
    const char *vectors[MAX_LANES];
    copy c = s->c;
    for (int column = 0; column < width; column++) {
        c.of[s->e->unrolled.transposed_loop] = (uint8_t)column;
        vectors[column] = encode(s, c, true);
    }
    if (has_small_stride(s, s->e->tuning->longest_shuffled_stride)) {
        store_interleaved(s, width, vectors);
        return;
    }
    emit_transpose(s->e, s->raw, vectors, width, s->count);
    for (int row = 0; row < s->count; row++)
        store_run(s, plus(s->e->a, address_of(s, 0), row, s->stride), vectors[row], width);
}

static void store_vector(const site *s, const char *vector) {
    if (!s->is_indexed && is_exactly(s->stride, 1))
        store_run(s, address_of(s, 0), vector, s->count);
    else if (!s->is_indexed && is_exactly(s->stride, -1) && s->count != LANES_VARY)
        store_run(s, address_of(s, 1 - s->count), emit_temporary(s->e, s->raw, spell_reversal(s, vector)), s->count);
    else if (s->e->machine->isa == ISA_AVX512 && has_small_stride(s, s->e->tuning->longest_shuffled_stride))
        store_interleaved(s, 1, &vector);
    else
        LINE(s->e, "store_lanes_%s(%s, %s, %s);", s->stored, spell_lane(s), vector, spell_count(s, s->count));
}

void emit_store(emitter *e, int id, copy c) {
    site s = site_of(e, id, c);
    if (!is_vector(e, id)) {
        LINE(e, "*(%s) = %s;", address_of(&s, 0), encode(&s, c, false));
        return;
    }
    int width = transposed_width(&s);
    if (!width)
        store_vector(&s, encode(&s, c, true));
    else if (c.of[e->unrolled.transposed_loop] == 0)
        store_transposed(&s, width);
}
