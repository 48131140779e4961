/* A step's calls as C. runtime/calls.h has the functions that they name. */
#include <inttypes.h>

#include "ir/requirements.h"
#include "kernels/cpu/tiled/packed_floats.h"
#include "kernels/products/own_products.h"
#include "standalone/standalone.h"

static const char *spell_dtype(arena *a, lz_dtype dtype) {
    return spell(a, "LZ_%s", in_capitals(a, lz_dtype_name(dtype)));
}

static const char *spell_flag(bool flag) {
    return flag ? "true" : "false";
}

static const char *spell_integers(arena *a, const int64_t *values, int count) {
    const char *list = "";
    for (int i = 0; i < count; i++) list = joined(a, list, ", ", spell(a, "%" PRId64, values[i]));
    return list;
}

/* ---- Nests and checks ---- */

typedef struct known_nest {
    const nest *nest;
    int number;
} known_nest;

static bool nests_are_equal(const void *a, const void *b) {
    return nest_equal(((const known_nest *)a)->nest, ((const known_nest *)b)->nest);
}

static int number_of_nest(model_build *b, const nest *n) {
    known_nest wanted = {n, b->nests.count};
    void **place = table_place(&b->known_nests, &b->arena, nest_hash(n), &wanted, nests_are_equal);
    if (!*place) {
        *place = arena_copy(&b->arena, &wanted, sizeof wanted);
        LIST_PUSH(&b->arena, b->nests, n);
    }
    return ((known_nest *)*place)->number;
}

static void print_nest(step_printer *s, const call *c) {
    arena *a = s->calls.a;
    const char *pointers = "", *parameters = spell_sizes(&s->scope, c->parameters, c->parameter_count);
    for (int i = 0; i < c->pointer_count; i++) pointers = joined(a, pointers, ", ", spell_pointer(s, c->pointers[i]));
    PUT(&s->calls, "run_nest(b, %d, POINTERS(%s), %s);", number_of_nest(s->plan->build, s->plan->plan->nests[c->nest]),
        pointers, *parameters ? spell(a, "INTEGERS(%s)", parameters) : "NULL");
}

static void print_check(step_printer *s, const call *c) {
    arena *a = s->calls.a;
    int subject = check_subject(c->origin);
    const requirement_info *required = requirement_of_subject(subject);
    const char *checked = spell(a, "b, %s, %s", spell_pointer(s, c->pointers[0]),
                                spell_sizes(&s->scope, c->parameters, CHECK_PARAMETERS));
    const char *errors = spell(a, "%s_ERROR", in_capitals(a, s->plan->build->name));
    if (required)
        PUT(&s->calls, "check_flags(%s, %s_ARGUMENT, \"%s\");", checked, errors, required->message);
    else if (subject == CHECK_DIVISOR)
        PUT(&s->calls, "check_flags(%s, %s_DIVISION, \"integer division or remainder by zero\");", checked, errors);
    else
        PUT(&s->calls, "check_indices(%s, \"%s\");", checked,
            subject < 0 ? "a dimension" : spell(a, "dimension %d", subject));
}

/* ---- Calls that repeat over further loops ---- */

static void open_repeats(step_printer *s, const call *c) {
    for (int r = 0; r < c->repeat_count; r++)
        PUT(&s->calls, "for (int64_t i%d = 0; i%d < %s; i%d++) {", r, r,
            spell_size(&s->scope, c->parameters[repeat_parameter(c, r)]), r);
}

static void close_repeats(step_printer *s, const call *c) {
    for (int r = 0; r < c->repeat_count; r++) PUT(&s->calls, "}");
}

static const char *repeated_pointer(step_printer *s, const call *c, int index) {
    const char *pointer = spell_pointer(s, c->pointers[index]);
    for (int r = 0; r < c->repeat_count; r++) {
        extent stride = c->parameters[repeat_parameter(c, r) + 1 + index];
        if (!extent_is(stride, 0))
            pointer = spell(s->calls.a, "%s + i%d * (%s)", pointer, r, spell_size(&s->scope, stride));
    }
    return pointer;
}

static void print_routine(step_printer *s, const call *c) {
    const node *n = c->origin;
    const char *need = is_foreign(n->op) ? "the host's own code" : n->op == OP_LINALG ? "LAPACK" : "the library";
    if (n->op != OP_ARGSORT)
        fail(&s->plan->build->failure, LZ_ERROR_UNSUPPORTED,
             "the op %.100s needs %s, so it cannot be built as plain C%s%.200s", c->routine->name, need,
             n->label ? "; it is at " : "", n->label ? n->label : "");
    need_call_scratch(s->plan, spell(s->calls.a, "(int64_t)sort_scratch_bytes(%s)",
                                     spell_largest(&s->plan->scope, c->parameters[SORT_LENGTH])));
    open_repeats(s, c);
    const char *values = repeated_pointer(s, c, 0), *indices = repeated_pointer(s, c, 1);
    PUT(&s->calls, "sort_run(&(sort_row){%s, %s, %s}, %s, (int64_t *)(%s), b->scratch);",
        spell_dtype(s->calls.a, n->operands[0]->dtype), spell_flag(attributes_of(n)[1]),
        spell_sizes(&s->scope, c->parameters, SORT_PARAMETERS), values, indices);
    close_repeats(s, c);
}

/* ---- Products ---- */

static product_kernel kernel_of(step_printer *s, const call *c) {
    product_kernel k;
    product_kernel_prepare(&k, &c->product->spec, c->product->offer, &s->plan->plan->target, &s->plan->build->failure);
    return k;
}

/* The packed copy of the second factor in the weights file, or NULL if that is no weight. */
static const char *packed_weight_of(step_printer *s, const call *c) {
    constant *weight = c->product->spec.b_is_constant ? constant_at(s->plan, c->whole_b) : NULL;
    if (!weight || weight->is_state || !is_constant(c->whole_b.offset)) return NULL;
    product_kernel k = kernel_of(s, c);
    const stored_copy *copy = packed_copy_of(s->plan->build, weight, constant_of(c->whole_b.offset), &k);
    if (!s->streamed && streams_a_weight(s->plan->plan, s->step, c)) s->streamed = copy;
    return spell_region(s, region_of_copy(s->plan->build, copy));
}

static void print_quantized_product(step_printer *s, const call *c, const char *shape) {
    model_build *b = s->plan->build;
    const packed_format *f = &c->product->spec.packed;
    LIST_PUSH(&b->arena, b->formats, *f);
    const char *pointers = "";
    for (int i = 0; i < c->pointer_count; i++) {
        if (i == c->pointer_count - 1 && !f->has_offsets) pointers = joined(&b->arena, pointers, ", ", "NULL");
        pointers = joined(&b->arena, pointers, ", ", repeated_pointer(s, c, i));
    }
    PUT(&s->calls, "run_quantized_product(b, %s, %s,", shape,
        spell_size(&s->scope, c->parameters[PRODUCT_FIRST_COLUMN]));
    PUT(&s->calls, "    (packed_format){%" PRId64 ", %" PRId64 ", %" PRId64 ", %d, %s, %s, %s}, %s);", f->panels,
        f->blocks, f->groups, f->bits, spell_dtype(&b->arena, f->scale_dtype), spell_flag(f->is_signed),
        spell_flag(f->has_offsets), pointers);
}

/* A second factor that is no weight is read where it lies, since a packed copy of it could not be kept. */
static void print_matrix_product(step_printer *s, const call *c) {
    arena *a = s->calls.a;
    const product_spec *spec = &c->product->spec;
    const char *shape = spell(a, "(gemm_shape){%s}", spell_sizes(&s->scope, c->parameters, PRODUCT_FIRST_COLUMN));
    const char *packed =
        c->product->offer.implementation == &packed_floats_implementation ? packed_weight_of(s, c) : NULL;
    constant *weight = packed ? NULL : constant_at(s->plan, c->pointers[1]);
    s->has_wide_products |= packed || spec->is_quantized;
    s->needs_fixed_blocks |= !packed && !spec->is_quantized && spec->dtype == LZ_FLOAT32;
    if (!packed) need_call_scratch(s->plan, "TILED_SCRATCH_BYTES");
    if (weight && !weight->is_state && !s->streamed && streams_a_weight(s->plan->plan, s->step, c))
        s->streamed = plain_copy_of(s->plan->build, weight);
    if (spec->is_quantized) {
        print_quantized_product(s, c, shape);
        return;
    }
    const char *first = repeated_pointer(s, c, 0), *second = packed ? packed : repeated_pointer(s, c, 1);
    const char *result = repeated_pointer(s, c, 2);
    if (packed) {
        PUT(&s->calls, "run_packed_product(b, %s, %s, %s, %s, %s);", shape,
            spell_size(&s->scope, c->parameters[PRODUCT_FIRST_COLUMN]), first, second, result);
        return;
    }
    bool is_of_floats = spec->dtype == LZ_FLOAT32;
    s->plan->build->narrow_dtypes |= (uint32_t)is_of_floats << stored_dtype(spec, 1);
    PUT(&s->calls, "run_tiled_product(b, b->kernels->%s, %s, %s, %s, %s, %s, %s);",
        is_of_floats ? "multiply_floats" : "multiply_bytes", shape, spell_dtype(a, stored_dtype(spec, 0)),
        spell_dtype(a, stored_dtype(spec, 1)), first, second, result);
}

static const char *pack_on_each_run(step_printer *s, const call *c) {
    arena *a = s->calls.a;
    product_kernel k = kernel_of(s, c);
    const packed_layout *l = &k.packed_layout;
    const char *loops = "", *packed = spell_region(s, arena_region(s->plan, spell(a, "%zu", k.packed_bytes)));
    for (const packed_loop *loop = l->loops; loop < l->loops + l->loop_count; loop++)
        loops = joined(
            a, loops, ", ",
            spell(a, "{%d, %" PRId64 ", %" PRId64 ", %" PRId64 "}", loop->axis, loop->count, loop->step, loop->stride));
    PUT(&s->calls, "pack_weights(&(packed_layout){%zu, %d, %d, %s, {%s}, {%s}, {%s}}, %s, %zu, %s);", l->plain_bytes,
        l->element_bytes, l->loop_count, spell_flag(l->is_widened), spell_integers(a, l->sizes, PACKED_MAX_RANK),
        spell_integers(a, l->plain_strides, PACKED_MAX_RANK), loops, packed, k.packed_bytes,
        spell_pointer(s, c->pointers[1]));
    return packed;
}

static void print_convolution(step_printer *s, const call *c) {
    arena *a = s->calls.a;
    const convolution_spec *spec = &c->product->spec.convolution;
    const extent *images = c->product->images;
    const char *source = spell_pointer(s, c->pointers[0]), *packed = packed_weight_of(s, c);
    bool by_winograd = packed && suits_winograd(&c->product->spec, kernel_of(s, c).tuning);
    need_call_scratch(s->plan, spell(a, "%" PRId64, convolution_scratch_bytes(spec, by_winograd)));
    if (!packed) packed = pack_on_each_run(s, c);
    PUT(&s->calls, "const convolution_spec spec = {");
    PUT(&s->calls, ".batch = %s, .groups = %" PRId64 ", .inputs = %" PRId64 ", .outputs = %" PRId64 ",",
        spell_size(&s->scope, images[IMAGES_BATCH]), spec->groups, spec->inputs, spec->outputs);
    PUT(&s->calls, ".source = {%s}, .result = {%s},", spell_sizes(&s->scope, images + IMAGES_SOURCE, 2),
        spell_sizes(&s->scope, images + IMAGES_RESULT, 2));
    PUT(&s->calls, ".window = {%s}, .stride = {%s}, .dilation = {%s}, .padding = {%s},",
        spell_integers(a, spec->window, 2), spell_integers(a, spec->stride, 2), spell_integers(a, spec->dilation, 2),
        spell_integers(a, spec->padding, 2));
    PUT(&s->calls, ".source_is_interleaved = %s, .result_is_interleaved = %s,", spell_flag(spec->source_is_interleaved),
        spell_flag(spec->result_is_interleaved));
    PUT(&s->calls, "};");
    PUT(&s->calls, "run_convolution(b, spec, %s, %s, %s, %s, %s);", spell_flag(by_winograd), spell_shared_work(s),
        source, packed, spell_pointer(s, c->pointers[2]));
    if (c->product->spec.skips_padding)
        PUT(&s->calls, "mend_padding(spec, %s, %s, %s, %s);", source, spell_pointer(s, c->pointers[1]),
            spell_flag(c->product->spec.weights_are_bfloat16), spell_pointer(s, c->pointers[2]));
}

/* ---- Loops, branches and checkpoints ---- */

/* A body reads the constants that it captures where they are, so that it too finds weights packed. */
static constant *captured_constant(const step_printer *s, const call *c, int index) {
    return is_captured_pointer(c->control, index) ? constant_at(s->plan, c->pointers[index]) : NULL;
}

/* A carried value lives where its result will be. */
static void print_given_memory(step_printer *s, const call *c) {
    const control_record *record = c->control;
    PUT(&s->calls, "const given_memory given[] = {");
    for (int i = 0; i < c->pointer_count; i++) {
        int own = i < record->argument_counts[CARRIED] ? all_argument_count(record) + i : i;
        const char *pointer = captured_constant(s, c, i) ? "NULL" : spell_pointer(s, c->pointers[own]);
        const char *bytes = moves_by_slices(record, i) ? spell_size(&s->scope, c->parameters[i]) : NULL;
        if (!bytes)
            PUT(&s->calls, "{%s},", pointer);
        else if (record->is_reversed)
            PUT(&s->calls, "{%s + (%s - 1) * (%s), -(%s)},", pointer, spell_size(&s->scope, record->length), bytes,
                bytes);
        else
            PUT(&s->calls, "{%s, %s},", pointer, bytes);
    }
    PUT(&s->calls, "};");
}

static void print_body_call(step_printer *s, const call *c, const body_record *body) {
    arena *a = s->calls.a;
    const control_record *record = c->control;
    input_source *inputs = ARENA_NEW(a, input_source, all_argument_count(record));
    for (int i = 0; i < all_argument_count(record); i++) inputs[i] = (input_source){captured_constant(s, c, i), i};
    const char *name = print_plan(
        (plan_printer){s->plan->build, body->plan, inputs, all_argument_count(record), s->plan->free_size_count});
    LIST_PUSH(a, s->plan->bodies, name);
    if (record->blocks_part) LIST_PUSH(a, s->plan->wakers, "1");

    const char *scalars = "", *iterations = "1";
    for (int i = 0; i < body->plan->scalar_count; i++)
        scalars = joined(a, scalars, ", ", spell(a, "b->frame->scalars[%d]", body->scalars[i]));
    if (record->op == OP_SCAN) iterations = spell_size(&s->scope, record->length);
    if (record->op == OP_WHILE) iterations = spell(a, "INT64_MAX, .goes_on = given[%d].data", record->condition);
    PUT(&s->calls, "run_body(b, (body_job){&%s, given, %s, %s%s});", name,
        *scalars ? spell(a, "(const number[]){%s}", scalars) : "NULL", iterations,
        record->blocks_part ? ", .blocks_part = true" : "");
}

static void print_control(step_printer *s, const call *c) {
    const control_record *record = c->control;
    for (int i = 0; i < record->argument_counts[CARRIED]; i++) {
        const char *from = spell_pointer(s, c->pointers[i]);
        PUT(&s->calls, "carry_in(%s, %s, %s);", spell_pointer(s, c->pointers[all_argument_count(record) + i]), from,
            spell_size(&s->scope, c->parameters[i]));
    }
    print_given_memory(s, c);
    if (record->op == OP_COND) PUT(&s->calls, "if (*(%s)) {", spell_pointer(s, c->pointers[0]));
    print_body_call(s, c, &record->bodies[0]);
    if (record->op != OP_COND) return;
    PUT(&s->calls, "} else {");
    print_body_call(s, c, &record->bodies[1]);
    PUT(&s->calls, "}");
}

void print_call(step_printer *s, const call *c) {
    const char *ops = "";
    for (int i = 0; i < c->result_count; i++) ops = joined(s->calls.a, ops, ", ", op_table[c->results[i]->op].name);
    PUT(&s->calls, "/* %s */", c->kind == CALL_CONTROL ? op_table[c->control->op].name : ops);
    switch (c->kind) {
    case CALL_NEST: print_nest(s, c); break;
    case CALL_CHECK: print_check(s, c); break;
    case CALL_ROUTINE: print_routine(s, c); break;
    case CALL_CONTROL: print_control(s, c); break;
    case CALL_PRODUCT:
        open_repeats(s, c);
        if (c->product->spec.is_convolution)
            print_convolution(s, c);
        else
            print_matrix_product(s, c);
        close_repeats(s, c);
    }
}
