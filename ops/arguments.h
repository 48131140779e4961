/* Checking an op's arguments, and PyTorch's rules for its result's dtype, shape and layout. */
#ifndef OPS_ARGUMENTS_H
#define OPS_ARGUMENTS_H

#include <inttypes.h>

#include "ops/tensor.h"

/* These report a failure. BAD_ARGUMENT and BAD_INDEX are false, and NO_NODE turns that into NULL. */
#define BAD_ARGUMENT(b, ...) (fail((b)->failure, LZ_ERROR_ARGUMENT, __VA_ARGS__), false)
#define BAD_INDEX(b, ...) (fail((b)->failure, LZ_ERROR_INDEX, __VA_ARGS__), false)
#define NO_NODE(refusal) ((void)(refusal), (node *)NULL)

static inline lz_context *builder_context(builder *b) {
    return (lz_context *)b;
}

/* ---- Handles ---- */

typedef struct op_inputs {
    lz_context *context;
    builder *builder;    /* NULL if a handle is unusable */
    const tensor *at[5]; /* NULL for an optional one that was left out */
} op_inputs;

/* The first `required` handles may not be LZ_NONE. */
op_inputs take_inputs(int required, const lz_tensor *handles, int count);
#define INPUTS(required, ...) \
    take_inputs((required), (const lz_tensor[]){__VA_ARGS__}, COUNT_OF(((lz_tensor[]){__VA_ARGS__})))

/* Checks a list of at least one tensor, and sets `ctx` if any of them has one. */
bool take_list(const lz_tensor *handles, int64_t count, lz_context **ctx);

/* ---- Integers and dimensions ---- */

/* A caller's integer as an extent. What it clamps is out of range for every use. */
static inline int64_t bounded(int64_t value) {
    return larger(smaller(value, INT64_C(1) << 60), -(INT64_C(1) << 60));
}

/* A caller's size, length or position, which may come from lz_as_size. */
static inline extent take_size(builder *b, int64_t size) {
    return UNLIKELY(is_size_token(size)) ? extent_of_token(builder_context(b), size) : extent_of(bounded(size));
}

/* The same where the op needs its value, to which a trace is then tied. */
static inline int64_t take_fixed_size(builder *b, int64_t size) {
    return UNLIKELY(is_size_token(size)) ? extent_pin(b->symbols, take_size(b, size)) : bounded(size);
}

/* Checks that a list can be read and has at most `limit` entries. */
bool check_ints(builder *b, lz_ints list, int limit);
bool check_rank_limit(builder *b, int rank);

/* These wrap negative dimensions. A 0-d tensor takes 0 and -1, which leave `axes` empty. */
bool take_dim(builder *b, int64_t dim, int rank, int *axis);
bool take_dims(builder *b, lz_ints dims, int rank, axis_set *axes);

/* Refuses to move, split or run along a nested tensor's dimension 0. */
bool check_within_components(const tensor *t, int axis);

/* ---- Shapes ---- */

typedef struct outline {
    int rank;
    const extent *sizes;
} outline;

typedef struct extents {
    int rank;
    extent sizes[LZ_MAX_RANK];
} extents;

static inline outline tensor_outline(const tensor *t) {
    return (outline){t->view.rank, t->view.sizes};
}

static inline outline node_outline(const node *n) {
    return (outline){n->rank, shape_of(n)};
}

static inline outline extents_outline(const extents *e) {
    return (outline){e->rank, e->sizes};
}

#define SHAPE_TEXT(b, o) (shape_describe((b)->symbols, (o).rank, (o).sizes).text)
#define TENSOR_SHAPE_TEXT(t) SHAPE_TEXT(builder_of(t), (t)->view)

bool take_shape(builder *b, lz_ints list, extents *shape);
bool check_rank(const tensor *t, const char *role, int rank);

/* Reports that sizes `of_x` and `of_y` differ, with both shapes and the first component that is at fault. */
bool refuse_sizes(builder *b, const char *cause, outline x, outline y, extent of_x, extent of_y);

bool check_same_shape(builder *b, outline x, outline y);
bool check_expands(builder *b, outline from, outline to);

/* Sets `result` to the size that two sizes broadcast to, if there is one. */
bool broadcast_size(symbols *s, extent x, extent y, extent *result);

/* The shape that tensors broadcast to. NULL entries are skipped. */
bool broadcast_shape(builder *b, const tensor *const *tensors, int count, extents *shape);

/* ---- Dtypes ---- */

/* No dtype holds uint64 and a signed integer. That is a failure, which the op's ending finds. */
lz_dtype promote_dtypes(builder *b, lz_dtype x, lz_dtype y);

/* torch.result_type. NULL entries are skipped. */
lz_dtype result_dtype(const tensor *const *tensors, int count);

/* Replaces LZ_INFER by `inferred`. */
bool take_dtype(builder *b, lz_dtype *dtype, lz_dtype inferred);

/* `kinds` is a set of ON_ flags. */
bool check_kinds(builder *b, lz_dtype dtype, int kinds);
bool check_same_dtype(const tensor *x, const tensor *y);
bool check_mask(const tensor *mask);

/* For an op that orders, chooses, divides or shifts in `dtype`. Refuses an operand that would wrap into uint16,
 * uint32 or uint64, for which PyTorch has few such ops, and a number above int64 that would wrap at all. */
bool check_unsigned_operands(const tensor *const *tensors, int count, lz_dtype dtype);

/* ---- Layouts. An order lists the axes from outermost to innermost; NULL means row-major. ---- */

typedef int axis_order[LZ_MAX_RANK];

/* The layout of a pointwise result of these operands. NULL entries are skipped. */
const int *pointwise_order(const tensor *const *tensors, int count, int rank, axis_order order);

/* Channels-last if the strides of `t` suggest it, as for a convolution's result. */
const int *image_order(const tensor *t, axis_order order);

bool take_format(const tensor *t, lz_memory_format format, axis_order room, const int **order);

/* ---- Results ---- */

/* Row-major, and nested if it has a ragged size. */
lz_tensor plain_result(lz_context *ctx, const char *name, node *value);

/* Nested if `t` is. */
lz_tensor result_like(const tensor *t, const char *name, node *value, const int *order);

/* In the layout of a pointwise result of these operands, and nested if any is. NULL entries are skipped. */
lz_tensor pointwise_result(const char *name, node *value, const tensor *const *operands, int count, bool is_number);

/* Writes a result over `target`, whose shape it must have and whose dtype must be of its kind or a wider one. */
lz_tensor write_result(lz_tensor target, const char *name, node *value);

#endif
