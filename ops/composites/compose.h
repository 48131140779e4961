/* The vocabulary for ops that are written with public ones. Error tensors pass through all of it. */
#ifndef OPS_COMPOSITES_COMPOSE_H
#define OPS_COMPOSITES_COMPOSE_H

#include "ir/requirements.h"
#include "ops/formulas.h"

/* The body of a public op: `value`, in a scope of its own and only if the `inputs` are usable. Errors carry `name`. */
#define COMPOSED(name, inputs, value) \
    ({ \
        op_inputs checked_ = (inputs); \
        composite scope_ = composite_begin(checked_.context, name); \
        composite_end(scope_, checked_.builder ? (value) : op_failed(checked_.context, name)); \
    })

/* The same for a struct of tensors. `fill` takes a pointer to it and then the other arguments, and returns whether it
 * has set every field. */
#define COMPOSED_STRUCT(name, type, inputs, fill, ...) \
    ({ \
        union { \
            type named; \
            lz_tensor all[sizeof(type) / sizeof(lz_tensor)]; \
        } results_ = {0}; \
        op_inputs checked_ = (inputs); \
        composite scope_ = composite_begin(checked_.context, name); \
        bool is_filled_ = checked_.builder && fill(&results_.named, __VA_ARGS__); \
        composite_end_filled(scope_, is_filled_, results_.all, COUNT_OF(results_.all)); \
        results_.named; \
    })

/* composite_end_all, but if one is an error, or they are not filled, all become that error. */
bool composite_end_filled(composite c, bool is_filled, lz_tensor *results, int64_t count);

/* INPUTS for a list of at least one tensor. */
op_inputs list_inputs(const lz_tensor *handles, int64_t count);

/* INPUTS for a factory. */
static inline op_inputs no_inputs(lz_context *ctx) {
    return (op_inputs){ctx, ctx ? &recorder_of(ctx)->builder : NULL};
}

/* ---- Refusing ---- */

static inline builder *builder_for(lz_tensor t) {
    return &recorder_of(t.context)->builder;
}

/* The error tensor for the failure that a check has just reported. */
static inline lz_tensor refusal(lz_tensor t) {
    return op_failed(t.context, NULL);
}

#define REFUSED(t, ...) ((void)BAD_ARGUMENT(builder_for(t), __VA_ARGS__), refusal(t))
#define SHAPE_OF(t) TENSOR_SHAPE_TEXT(op_argument(t))

bool has_kind(lz_tensor t, int kinds);
bool has_rank(lz_tensor t, const char *role, int least, int greatest);
bool have_same_dtype(lz_tensor x, lz_tensor y);
bool have_same_shape(lz_tensor x, lz_tensor y);

/* take_dim, for an op that cannot run across a nested tensor's components. */
bool take_axis(lz_tensor t, int64_t dim, int *axis);

/* `t`, but the run fails unless `condition` holds everywhere. */
lz_tensor provided(lz_tensor t, lz_tensor condition, requirement what);

/* The same for all of `t` being from 0 to 1. A number is checked at the call. */
lz_tensor within_unit_interval(lz_tensor t);

/* ---- Sizes, which stay free in a trace ---- */

/* A 0-d tensor counts as a vector of one element. */
extent size_along(lz_tensor t, int axis);
extent volume_of(lz_tensor t);

/* An extent as public ops take a size, and as a number. */
int64_t as_size(lz_tensor beside, extent size);
lz_tensor size_number(lz_tensor beside, extent size);

/* For a number of passes that each halve or double. Of a free size it may be far above, so that few traces serve all.
 */
int64_t power_of_two_above(symbols *s, extent size);

/* The value of an integer tensor of one element. It syncs if it must. */
bool demand_size(lz_tensor t, extent *size);

typedef struct sizes {
    int rank;
    int64_t at[LZ_MAX_RANK];
} sizes;

sizes sizes_of(lz_tensor t);
#define INTS_OF(shape) ((lz_ints){(shape).at, (shape).rank})

/* ---- Small steps ---- */

static inline lz_tensor integer_for(lz_tensor t, int64_t value) {
    return lz_int(t.context, value);
}

static inline lz_tensor real_for(lz_tensor t, double value) {
    return lz_float(t.context, value);
}

static inline lz_tensor scaled_and_shifted(lz_tensor t, double scale, double shift) {
    return lz_add_scalar(lz_mul_scalar(t, scale), shift);
}

static inline lz_tensor as_vector_if_scalar(lz_tensor t) {
    return lz_dim(t) ? t : lz_unsqueeze(t, 0);
}

static inline lz_tensor raveled(lz_tensor t) {
    return lz_flatten(t, 0, -1);
}

static inline lz_tensor row_major_copy(lz_tensor t) {
    return lz_clone(t, LZ_CONTIGUOUS_FORMAT);
}

/* The dtype of a float result, for which integers become float32; and `t` in the dtype to compute that in. */
lz_dtype inexact_dtype(lz_tensor t);
lz_tensor in_working_dtype(lz_tensor t);

static inline lz_tensor in_dtype_of(lz_tensor t, lz_tensor model) {
    return lz_dim(model) < 0 ? model : lz_to(t, lz_dtype_of(model));
}

lz_tensor expanded_like(lz_tensor t, lz_tensor model);

/* Each element's int64 index along `axis`. */
lz_tensor positions_along(lz_tensor t, int axis);

/* 0 to `count` - 1 as int64, on the device of `beside`. */
lz_tensor counting(lz_tensor beside, extent count);

/* A vector laid along `axis` of a tensor of this rank. */
lz_tensor along_axis(lz_tensor vector, int axis, int rank);

/* `t` without `first` elements at the start of `axis` and `last` at its end. It may become empty. */
lz_tensor trimmed(lz_tensor t, int axis, int64_t first, int64_t last);

/* `t` with the derivative of `model`, which has its shape. */
lz_tensor with_derivative_of(lz_tensor t, lz_tensor model);
bool may_be_differentiated(lz_tensor t);

#endif
