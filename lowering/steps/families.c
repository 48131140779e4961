/* A family is the nests that differ only in sizes, strides, offsets and whole constants. A loop whose tensors grow
 * makes a new member on each turn, and each would be compiled. So once a plan has several, the numbers that differ
 * between them become arguments of one general nest. */
#include "lowering/steps/steps.h"

/* A number in a nest that may differ within its family. */
typedef struct variable {
    int64_t *word;
    /* What holds it: one of these. */
    nest_int *size_or_stride;
    nest_access *offset_of;
    nest_instruction *constant;
} variable;

typedef LIST(variable) variable_list;

typedef struct family {
    const nest *form; /* with every variable erased */
    int member_count;
    int64_t *first_values; /* for each variable */
    bool *differs;
    int prefetch_rates[NEST_MAX_PREFETCHES]; /* the first member's */
} family;

enum { ERASED = 2 };

/* Zero and one decide which loops an instruction is in and how vectors are loaded, so they tell families apart. */
static bool may_vary(int64_t x) {
    return (x >= ERASED || x <= -ERASED) && is_small(extent_of(x));
}

/* The constant's value if it is a whole number, such as the count that a mean divides by; otherwise 0. */
static int64_t whole_value(const nest_instruction *constant) {
    if (constant->type == LANE_I64) return constant->immediate;
    union {
        int64_t bits;
        double wide;
    } f64 = {constant->immediate};
    union {
        uint32_t bits;
        float narrow;
    } f32 = {(uint32_t)constant->immediate};
    double x = constant->type == LANE_F64 ? f64.wide : constant->type == LANE_F32 ? f32.narrow : 0;
    return x > INT32_MIN && x < INT32_MAX && x == (int32_t)x ? (int32_t)x : 0;
}

static void add_if_variable(arena *a, variable_list *list, nest_int *x) {
    if (is_fixed(*x) && may_vary(x->value)) LIST_PUSH(a, *list, (variable){&x->value, .size_or_stride = x});
}

static variable_list variables_of(arena *a, nest *n) {
    variable_list list = {0};
    for (int k = 0; k < n->loop_count; k++) add_if_variable(a, &list, &n->sizes[k]);
    for (nest_access *access = n->accesses; access < n->accesses + n->access_count; access++) {
        for (int k = 0; k < n->loop_count; k++) add_if_variable(a, &list, &access->strides[k]);
        if (may_vary(access->offset)) LIST_PUSH(a, list, (variable){&access->offset, .offset_of = access});
    }
    for (nest_instruction *x = n->instructions; x < n->instructions + n->instruction_count; x++)
        if (x->op == NEST_CONSTANT && may_vary(whole_value(x)))
            LIST_PUSH(a, list, (variable){&x->immediate, .constant = x});
    return list;
}

static bool have_same_form(const void *a, const void *b) {
    return nest_equal(((const family *)a)->form, ((const family *)b)->form);
}

static family *family_of(lowering *l, const nest *n, variable_list own) {
    nest *form = copy_nest(&l->short_arena, n);
    variable_list erased = variables_of(&l->short_arena, form);
    for (int i = 0; i < erased.count; i++) *erased.items[i].word = ERASED;
    memset(form->prefetch_rates, 0, sizeof form->prefetch_rates);
    void **place = table_place(&l->nest_families, &l->arena, nest_hash(form), &(family){form}, have_same_form);
    if (*place) return *place;
    family *f = *place = ARENA_NEW(&l->arena, family, 1);
    *f = (family){copy_nest(&l->arena, form), 0, ARENA_NEW(&l->arena, int64_t, own.count),
                  ARENA_NEW(&l->arena, bool, own.count)};
    for (int i = 0; i < own.count; i++) f->first_values[i] = *own.items[i].word;
    memcpy(f->prefetch_rates, n->prefetch_rates, sizeof f->prefetch_rates);
    return f;
}

/* ---- Making a nest general. Each returns false if the nest has no room for another argument. ---- */

static bool pass_as_parameter(nest *n, nest_arguments *given, variable v) {
    int64_t current = v.constant ? whole_value(v.constant) : *v.word;
    int index = 0;
    while (index < given->parameter_count && !extent_is(given->parameters[index], current)) index++;
    if (index == NEST_MAX_PARAMETERS) return false;
    if (index == given->parameter_count) given->parameters[given->parameter_count++] = extent_of(current);
    n->parameter_count = given->parameter_count;
    if (v.constant) {
        v.constant->op = v.constant->type == LANE_I64 ? NEST_PARAMETER : NEST_CONVERT;
        v.constant->immediate = index;
    } else {
        v.size_or_stride->parameter = index;
    }
    return true;
}

/* The new pointer goes before those that the nest only prefetches. */
static bool pass_as_pointer(symbols *s, nest *n, nest_arguments *given, nest_access *access) {
    if (given->pointer_count == NEST_MAX_ACCESSES) return false;
    address place = given->pointers[access->pointer];
    place.offset = extent_add(s, place.offset, access->offset * dtype_bytes(access->dtype));
    address *added = &given->pointers[n->pointer_count];
    memmove(added + 1, added, sizeof *added * (size_t)n->prefetch_count);
    *added = place;
    given->pointer_count++;
    access->pointer = n->pointer_count++;
    access->offset = 0;
    return true;
}

/* A float constant has become a conversion with no operand yet. This puts its parameter before it. */
static void insert_converted_parameters(arena *a, nest *n) {
    nest_instruction *made = ARENA_NEW(a, nest_instruction, 2 * n->instruction_count);
    int *places = ARENA_NEW(a, int, n->instruction_count), count = 0;
    for (int i = 0; i < n->instruction_count; i++) {
        nest_instruction x = n->instructions[i];
        for (int k = 0; k < COUNT_OF(x.operands); k++)
            if (x.operands[k] != NO_INSTRUCTION) x.operands[k] = places[x.operands[k]];
        if (x.op == NEST_CONVERT && x.operands[0] == NO_INSTRUCTION) {
            made[count] = x;
            made[count].op = NEST_PARAMETER;
            made[count].type = LANE_I64;
            x.operands[0] = count++;
            x.immediate = 0;
        }
        made[places[i] = count++] = x;
    }
    n->instructions = made;
    n->instruction_count = count;
}

static bool generalize(lowering *l, const family *f, nest *n, variable_list variables, nest_arguments *given) {
    memcpy(n->prefetch_rates, f->prefetch_rates, sizeof n->prefetch_rates);
    for (int i = 0; i < variables.count; i++) {
        variable v = variables.items[i];
        if (!f->differs[i]) continue;
        if (!(v.offset_of ? pass_as_pointer(l->symbols, n, given, v.offset_of) : pass_as_parameter(n, given, v)))
            return false;
    }
    insert_converted_parameters(&l->short_arena, n);
    return true;
}

int add_to_family(lowering *l, const nest *n, nest_arguments *arguments) {
    int known = find_nest(l, n);
    if (known != NO_NEST) return known;
    nest *general = copy_nest(&l->short_arena, n);
    variable_list variables = variables_of(&l->short_arena, general);
    family *f = family_of(l, n, variables);
    for (int i = 0; i < variables.count; i++) f->differs[i] |= *variables.items[i].word != f->first_values[i];
    nest_arguments extended = *arguments;
    if (++f->member_count <= l->tuning->most_nests_of_a_family || !generalize(l, f, general, variables, &extended))
        return add_nest(l, n);
    *arguments = extended;
    return add_nest(l, general);
}
