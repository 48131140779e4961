/* Products and convolutions that were planned for oneDNN: their primitives, and the nests that stand in for those. */
#include "kernels/loop/build.h"
#include "runtime/opencl/opencl.h"

enum { REPEAT_PARAMETERS = 4 };

static lz_dtype operand_dtype(const call *c, int pointer) {
    return pointer == 2 ? widened(c->product.dtype) : c->product.dtype;
}

static int repeat_parameter(int repeat, int field) {
    return PRODUCT_PARAMETERS + REPEAT_PARAMETERS * repeat + field;
}

void strides_in_elements(const call *c, int64_t *parameters) {
    for (int r = 0; c->kind == CALL_PRODUCT && r < c->repeat_count; r++)
        for (int pointer = 0; pointer < 3; pointer++)
            parameters[repeat_parameter(r, 1 + pointer)] /= dtype_bytes(operand_dtype(c, pointer));
}

/* ---- Nests ---- */

static nest_int parameter(const call *c, int index, int divisor) {
    return is_constant(c->parameters[index]) ? fixed_int(constant_of(c->parameters[index]) / divisor)
                                             : (nest_int){0, index};
}

static const nest *product_nest(arena *a, const call *c) {
    int m = c->repeat_count, n = m + 1, k = m + 2;
    if (k >= NEST_MAX_LOOPS)
        fail(a->failure, LZ_ERROR_LIMIT, "a product has too many batch dimensions for this device");
    nest loops = {k + 1, k, NO_LOOP};
    nest_access accesses[3];
    for (int pointer = 0; pointer < 3; pointer++) {
        nest_access *access = &accesses[pointer];
        *access = (nest_access){operand_dtype(c, pointer), pointer};
        for (int loop = 0; loop <= k; loop++)
            access->strides[loop] =
                loop < m ? parameter(c, repeat_parameter(loop, 1 + pointer), dtype_bytes(access->dtype)) : fixed_int(0);
    }
    for (int r = 0; r < m; r++) loops.sizes[r] = parameter(c, repeat_parameter(r, 0), 1);
    loops.sizes[m] = parameter(c, PRODUCT_M, 1);
    loops.sizes[n] = parameter(c, PRODUCT_N, 1);
    loops.sizes[k] = parameter(c, PRODUCT_K, 1);
    accesses[0].strides[m] = parameter(c, PRODUCT_A_ROW, 1);
    accesses[0].strides[k] = parameter(c, PRODUCT_A_COLUMN, 1);
    accesses[1].strides[k] = parameter(c, PRODUCT_B_ROW, 1);
    accesses[1].strides[n] = parameter(c, PRODUCT_B_COLUMN, 1);
    accesses[2].strides[m] = parameter(c, PRODUCT_C_ROW, 1);
    accesses[2].strides[n] = fixed_int(1);

    nest_builder *b = nest_begin(a, &loops);
    element left = nest_load(b, &accesses[0], NO_ELEMENT), right = nest_load(b, &accesses[1], NO_ELEMENT);
    nest_store(b, &accesses[2], NO_ELEMENT, nest_dot(b, left, right));
    return nest_end(b, a, 3, c->parameter_count);
}

enum { IMAGE, GROUP, OUTPUT, RESULT_Y, RESULT_X, INPUT, WINDOW_Y, WINDOW_X, CONVOLUTION_LOOPS };

/* Row-major over these loops, with `inner` elements inside the last. */
static nest_access dense_access(const nest *loops, int pointer, axis_set own, int64_t inner) {
    nest_access access = {LZ_FLOAT32, pointer};
    for (int loop = CONVOLUTION_LOOPS - 1; loop >= 0; loop--) {
        access.strides[loop] = fixed_int(has_axis(own, loop) ? inner : 0);
        if (has_axis(own, loop)) inner *= loops->sizes[loop].value;
    }
    return access;
}

static element apply(nest_builder *b, ir_op op, element x, element y) {
    return nest_apply(b, op, op == OP_EQ ? LZ_BOOL : x.dtype, (element[]){x, y});
}

static element integer(nest_builder *b, int64_t value) {
    return nest_integer(b, fixed_int(value));
}

/* A position in the padding reads the nearest element, and then takes zero instead. */
static element load_padded(nest_builder *b, const nest_access *access, const convolution_spec *s) {
    element offset = integer(b, 0), is_inside = nest_constant(b, LZ_BOOL, (number){.integer = 1});
    for (int axis = 0; axis < 2; axis++) {
        element start = apply(b, OP_MUL, nest_index(b, LZ_INT64, RESULT_Y + axis), integer(b, s->stride[axis]));
        element tap = apply(b, OP_MUL, nest_index(b, LZ_INT64, WINDOW_Y + axis), integer(b, s->dilation[axis]));
        element position = apply(b, OP_SUB, apply(b, OP_ADD, start, tap), integer(b, s->padding[axis]));
        element nearest = apply(b, OP_MAX, apply(b, OP_MIN, position, integer(b, s->source[axis] - 1)), integer(b, 0));
        is_inside = apply(b, OP_AND, is_inside, apply(b, OP_EQ, position, nearest));
        offset = apply(b, OP_ADD, apply(b, OP_MUL, offset, integer(b, s->source[axis])), nearest);
    }
    element choices[] = {is_inside, nest_load(b, access, offset), nest_constant(b, LZ_FLOAT32, (number){.real = 0})};
    return nest_apply(b, OP_WHERE, LZ_FLOAT32, choices);
}

static const nest *convolution_nest(arena *a, const convolution_spec *s) {
    const int64_t sizes[] = {s->batch,     s->groups, s->outputs,   s->result[0],
                             s->result[1], s->inputs, s->window[0], s->window[1]};
    nest loops = {CONVOLUTION_LOOPS, INPUT, NO_LOOP};
    for (int loop = 0; loop < CONVOLUTION_LOOPS; loop++) loops.sizes[loop] = fixed_int(sizes[loop]);
    nest_access source =
        dense_access(&loops, 0, axis_bit(IMAGE) | axis_bit(GROUP) | axis_bit(INPUT), s->source[0] * s->source[1]);
    nest_access weights = dense_access(&loops, 1, axis_bit(GROUP) | axis_bit(OUTPUT) | ordered_loops(&loops), 1);
    nest_access result = dense_access(&loops, 2, first_axes(INPUT), 1);
    nest_builder *b = nest_begin(a, &loops);
    element pixel = load_padded(b, &source, s);
    nest_store(b, &result, NO_ELEMENT, nest_dot(b, pixel, nest_load(b, &weights, NO_ELEMENT)));
    return nest_end(b, a, 3, 0);
}

const nest *library_nest(arena *a, const call *c) {
    return c->kind == CALL_PRODUCT ? product_nest(a, c) : convolution_nest(a, &c->convolution);
}

/* ---- The bias as a post-op ---- */

static bool has_strides(const call *c, const nest_access *access, extent row, extent column) {
    return access->dtype == LZ_FLOAT32 && !access->offset && extent_is(call_extent(c, access->strides[0]), row) &&
           extent_is(call_extent(c, access->strides[1]), column);
}

static bool is_view_of(const node *n, const node *source) {
    while (n != source && (n->op == OP_VIEW || n->op == OP_MERGE)) n = n->operands[0];
    return n == source;
}

static bool is_only_reader(const graph *g, const node *reader, const node *source) {
    for (int i = 0; i < g->output_count; i++)
        if (is_view_of(g->outputs[i].value, source)) return false;
    for (int i = source->id + 1; i < g->node_count; i++) {
        const node *n = g->nodes[i];
        for (int k = 0; k < n->arity && n != reader && !is_view_of(n, source); k++)
            if (is_view_of(n->operands[k], source)) return false;
    }
    return true;
}

/* Only an addition: oneDNN's activations differ from PyTorch's on NaN and infinity. */
bias_step find_bias_step(const plan *p, int product_step) {
    const call *product = p->steps[product_step].calls, *c = p->steps[product_step + 1].calls;
    if (product->kind != CALL_PRODUCT || product->repeat_count || c->kind != CALL_NEST ||
        p->steps[product_step + 1].component_axis != NO_AXIS)
        return (bias_step){0};
    const nest *n = p->nests[c->nest];
    const nest_instruction *x = n->instructions;
    extent columns = product->parameters[PRODUCT_N];
    if (n->instruction_count != 4 || x[0].op != NEST_LOAD || x[1].op != NEST_LOAD || x[2].op != NEST_ADD ||
        x[3].op != NEST_STORE || x[2].operands[0] == x[2].operands[1] || n->loop_count != 2 || n->parallel_count != 2 ||
        !extent_is(call_extent(c, n->sizes[0]), product->parameters[PRODUCT_M]) ||
        !extent_is(call_extent(c, n->sizes[1]), columns) || !extent_is(product->parameters[PRODUCT_C_ROW], columns))
        return (bias_step){0};
    int first_is_bias = has_strides(c, &n->accesses[x[0].immediate], extent_of(0), extent_of(1));
    const nest_access *bias = &n->accesses[x[!first_is_bias].immediate],
                      *sum = &n->accesses[x[first_is_bias].immediate];
    const nest_access *store = &n->accesses[x[3].immediate];
    bias_step found = {true, c->pointers[bias->pointer], c->pointers[store->pointer]};
    address read = c->pointers[sum->pointer], written = product->pointers[2];
    found.is_fusable = has_strides(c, bias, extent_of(0), extent_of(1)) && has_strides(c, sum, columns, extent_of(1)) &&
                       has_strides(c, store, columns, extent_of(1)) && read.region == written.region &&
                       extent_is(read.offset, written.offset) && found.bias.region != written.region &&
                       found.bias.region != found.result.region && found.result.region != product->pointers[0].region &&
                       found.result.region != product->pointers[1].region &&
                       is_only_reader(&p->graph, c->origin, product->origin);
    return found;
}

/* ---- Primitives ---- */

static bool create_product(opencl_device *d, launch *l, const int64_t *parameters) {
    const call *c = l->call;
    onednn_product product = {c->product.dtype, product_shape(parameters), c->repeat_count};
    if (c->repeat_count > ONEDNN_MAX_BATCH_AXES || !product.shape.k) return false;
    for (int r = 0; r < c->repeat_count; r++) {
        const int64_t *p = &parameters[repeat_parameter(r, 0)];
        product.batch[r] = (onednn_batch_axis){p[0], {p[1], p[2], p[3]}};
    }
    product.adds_bias = l->library_adds_bias = l->next.is_fusable;
    if (product.adds_bias && interop_create_product(&l->library, &d->library, &product)) return true;
    product.adds_bias = l->library_adds_bias = false;
    return interop_create_product(&l->library, &d->library, &product);
}

bool prepare_library_call(opencl_device *d, launch *l, const int64_t *parameters) {
    size_t bytes = sizeof *parameters * (size_t)l->call->parameter_count;
    if (!l->library_was_asked || memcmp(l->library_parameters, parameters, bytes) != 0) {
        memcpy(l->library_parameters, parameters, bytes);
        l->library_was_asked = true;
        interop_destroy(&l->library);
        if (l->call->kind == CALL_PRODUCT)
            create_product(d, l, parameters);
        else
            interop_create_convolution(&l->library, &d->library, &l->call->convolution);
    }
    return l->library.primitive.handle != NULL;
}
