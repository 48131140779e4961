/* lz_jacfwd and lz_jacrev: the function runs once, and its derivative is mapped over the rows of an
 * identity matrix. */
#include "ops/transforms/linearize.h"

typedef struct jacobians {
    build_scope work;
    lz_pullback function;
    bool is_reverse;
    int level;
    int result_count; /* the function's, less its aux */
    node **blocks;    /* in the order of the results */
} jacobians;

/* A batch of every tensor like `value` that has a single one among zeros. */
static node *basis(builder *b, const node *value, extent volume) {
    extent square[] = {volume, volume}, shape[LZ_MAX_RANK + 1] = {volume};
    memcpy(shape + 1, shape_of(value), sizeof(extent) * value->rank);
    node *diagonal = ir_binary(b, OP_EQ, ir_iota(b, LZ_INT32, 2, square, 0), ir_iota(b, LZ_INT32, 2, square, 1));
    return ir_reshape(b, ir_cast(b, diagonal, widened(value->dtype)), value->rank + 1, shape);
}

/* Gives the batch axis of `rows` the shape of `seeded`, and puts the result's axes before the argument's. */
static node *as_block(builder *b, node *rows, const node *seeded, bool is_reverse) {
    extent shape[2 * LZ_MAX_RANK];
    int rank = seeded->rank + rows->rank - 1, order[LZ_MAX_RANK];
    memcpy(shape, shape_of(seeded), sizeof(extent) * seeded->rank);
    memcpy(shape + seeded->rank, shape_of(rows) + 1, sizeof(extent) * (rows->rank - 1));
    node *block = ir_reshape(b, rows, rank, shape);
    for (int i = 0; i < rank; i++) order[i] = is_reverse ? i : (i + seeded->rank) % rank;
    return ir_permute(b, block, order);
}

static node *zero_rows(builder *b, const node *value, extent count) {
    extent shape[LZ_MAX_RANK + 1] = {count};
    memcpy(shape + 1, shape_of(value), sizeof(extent) * value->rank);
    return ir_constant(b, value->dtype, value->rank + 1, shape, (number){0});
}

/* The blocks of one argument in forward mode, or of one result in reverse mode. */
static void build_strip(jacobians *j, int seeded) {
    const lz_pullback *function = &j->function;
    builder *b = build_scope_builder(&j->work);
    int arguments = function->call.count, results = j->result_count;
    int count = j->is_reverse ? arguments : results;
    const int *entries = j->is_reverse ? function->inputs : function->outputs;
    const node *value = value_at(function, (j->is_reverse ? function->outputs : function->inputs)[seeded]);

    extent volume = shape_volume(b->symbols, value->rank, shape_of(value));
    node **seeds = ARENA_NEW(&j->work.arena, node *, j->is_reverse ? function->call.result_count : arguments);
    seeds[seeded] = ir_marker(b, basis(b, value, volume), j->level, true);
    node **derivatives = propagate(&j->work, function, seeds, j->is_reverse);

    tape t = {&j->work.arena, j->level};
    int *roots = ARENA_NEW(&j->work.arena, int, count);
    for (int i = 0; i < count; i++)
        roots[i] = tape_add(&t, derivative_value(b, derivatives[entries[i]], value_at(function, entries[i])));
    node **batches = tape_vmap(b, &t, &volume);
    for (int i = 0; i < count; i++) {
        const tape_entry *root = &t.entries.items[roots[i]];
        node *rows = root->is_inside ? batches[roots[i]] : zero_rows(b, root->node, volume);
        j->blocks[j->is_reverse ? seeded * arguments + i : i * arguments + seeded] =
            hold_derivative(&j->work, as_block(b, rows, value, j->is_reverse), value_at(function, entries[i]));
    }
}

static void require_plain(builder *b, const char *what, int i, const node *value) {
    if (kind_of(value->dtype) != KIND_FLOAT)
        fail(b->failure, LZ_ERROR_ARGUMENT, "%s %d is %s, not real floating point", what, i,
             lz_dtype_name(value->dtype));
    if (shape_component_axis(b->symbols, value->rank, shape_of(value)) != NO_AXIS)
        fail(b->failure, LZ_ERROR_UNSUPPORTED, "%s %d is nested, so no tensor has its Jacobian's shape", what, i);
}

static void build_blocks(void *state) {
    jacobians *j = state;
    const lz_pullback *function = &j->function;
    builder *b = build_scope_builder(&j->work);
    int arguments = function->call.count, results = j->result_count;
    for (int i = 0; i < arguments; i++) require_plain(b, "argument", i, value_at(function, function->inputs[i]));
    for (int i = 0; i < results; i++) require_plain(b, "result", i, value_at(function, function->outputs[i]));
    j->blocks = ARENA_NEW(&j->work.arena, node *, arguments * results);
    for (int seeded = 0; seeded < (j->is_reverse ? results : arguments); seeded++) build_strip(j, seeded);
}

static bool give_blocks(jacobians *j, int count, lz_tensor *results) {
    build_scope *w = &j->work;
    if ((j->level = level_open(w->context, (level){.is_vmap = true})) < 0) return build_scope_failed(w);
    bool is_well = build_scope_run(w, build_blocks, j);
    level_close(w->context);
    for (int i = 0; is_well && i < count; i++)
        is_well = !lz_check(results[i] = op_result(w->context, w->name, j->blocks[i], NULL));
    return is_well;
}

/* Returns how many tensors it gave: the Jacobians, and then the last `aux_count` of the function's `values`. */
static int give_results(jacobians *j, const lz_tensor *values, int aux_count, lz_tensor *results, int capacity) {
    const invocation *c = &j->function.call;
    if (aux_count < 0 || aux_count > c->result_count)
        return REFUSE(&j->work, LZ_ERROR_ARGUMENT, "%d of %d results cannot be aux", aux_count, c->result_count) - 1;
    j->result_count = c->result_count - aux_count;
    int64_t blocks = (int64_t)j->result_count * c->count;
    if (blocks + aux_count > capacity)
        return REFUSE(&j->work, LZ_ERROR_ARGUMENT, "there are %lld Jacobians%s, but room for %d", (long long)blocks,
                      aux_count ? " and the aux" : "", capacity) -
               1;
    if (!give_blocks(j, (int)blocks, results)) return -1;
    for (int i = 0; i < aux_count; i++) results[blocks + i] = values[j->result_count + i];
    return (int)blocks + aux_count;
}

static int jacobian(lz_context *ctx, bool is_reverse, lz_function f, const lz_tensor *args, int count,
                    const int *aux_count, lz_tensor *results, int capacity) {
    if (!ctx) return -1;
    jacobians j = {build_scope_begin(ctx, is_reverse ? "jacrev" : "jacfwd"), .is_reverse = is_reverse};
    lz_tensor values[LZ_MAX_RESULTS];
    int given = linearize(&j.function, ctx, j.work.name, f, args, count, aux_count ? values : NULL, LZ_MAX_RESULTS);
    if (given >= 0) given = give_results(&j, values, aux_count ? *aux_count : 0, results, results ? capacity : 0);
    build_scope_end(&j.work);
    build_scope_end(&j.function.call.work);
    return given;
}

int lz_jacfwd(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *results, int capacity) {
    return jacobian(ctx, false, f, args, count, NULL, results, capacity);
}

int lz_jacrev(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *results, int capacity) {
    return jacobian(ctx, true, f, args, count, NULL, results, capacity);
}

int lz_jacfwd_with_aux(lz_context *ctx, lz_function f, const lz_tensor *args, int count, const int *aux_count,
                       lz_tensor *results, int capacity) {
    return jacobian(ctx, false, f, args, count, aux_count, results, capacity);
}

int lz_jacrev_with_aux(lz_context *ctx, lz_function f, const lz_tensor *args, int count, const int *aux_count,
                       lz_tensor *results, int capacity) {
    return jacobian(ctx, true, f, args, count, aux_count, results, capacity);
}
