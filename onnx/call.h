/* What an operator's function is given, and the vocabulary in which it is written.
 *
 * It records ops through lazuli.h, whose errors pass along until its results are checked. The functions here check at
 * once, and escape on a failure, so their answers can be relied on. */
#ifndef ONNX_CALL_H
#define ONNX_CALL_H

#include <math.h>
#include <string.h>

#include "onnx/model.h"
#include "support/dtype.h"
#include "support/numbers.h"

typedef struct onnx_call {
    lz_context *context;
    onnx_run *run;
    const onnx_node *node;
} onnx_call;

/* How a pointwise operator works on listed values. */
typedef enum item_rule {
    ITEMS_NEVER,
    ITEMS_NEG,
    ITEMS_ABS,
    ITEMS_NOT,
    ITEMS_FLOOR,
    ITEMS_CEIL,
    ITEMS_SQRT,
    ITEMS_RECIPROCAL,
    ITEMS_ADD,
    ITEMS_SUB,
    ITEMS_MUL,
    ITEMS_DIV,
    ITEMS_MOD,
    ITEMS_MIN,
    ITEMS_MAX,
    ITEMS_AND,
    ITEMS_OR,
    ITEMS_EQ,
    ITEMS_LT,
    ITEMS_LE,
    ITEMS_GT,
    ITEMS_GE,
    ITEMS_WHERE,
} item_rule;

/* A row of a table of operators. It has one of the first four functions. */
typedef struct onnx_operator {
    const char *name; /* outside the default domain, DOMAIN.NAME */

    /* Returns output 0, or LZ_NONE if it has given that like the others. */
    lz_tensor (*apply)(onnx_call *c);
    lz_tensor (*unary)(lz_tensor x);
    lz_tensor (*binary)(lz_tensor a, lz_tensor b); /* applied in turn to any number of inputs */
    lz_tensor (*view)(onnx_call *c, lz_tensor x);  /* of input 0, which stays listed if it is */

    item_rule rule;
    bool is_widened;      /* 16-bit floats arrive as float32, and output 0 is rounded to the dtype of input 0 */
    bool is_never_folded; /* though its inputs are constants */

    /* See operators/idioms.h. */
    void (*follows)(onnx_call *c, onnx_value *result);

    /* Work on weights alone. It becomes a node of its own, which takes these inputs away and is folded if they are
     * constants. The operator finds its outputs with `prepared`. */
    const struct onnx_operator *preparation;
    unsigned prepared_inputs; /* a bit for each */

    /* What the node asks for that the operator does not provide, or NULL. It may look only at attributes, and at
     * which inputs and outputs there are. */
    const char *(*lacks)(onnx_call *c);
} onnx_operator;

#define MICROSOFT(name) "com.microsoft." name

/* ---- Failures ---- */

__attribute__((noreturn)) PRINTF_LIKE(2) void refuse_call(onnx_call *c, const char *format, ...);
#define EXPECT(c, condition, ...) ((condition) ? (void)0 : refuse_call(c, __VA_ARGS__))

/* Escapes with the context's latest error. */
__attribute__((noreturn)) void pass_error_on(onnx_call *c);
lz_tensor checked(onnx_call *c, lz_tensor t);

#define CALL_NEW(c, type, count) ARENA_NEW((c)->run->arena, type, count)

/* ---- Attributes ---- */

const attribute *attribute_named(onnx_call *c, const char *name); /* or NULL */
const attribute *required_attribute(onnx_call *c, const char *name);

/* These refuse an attribute of another kind, such as an integer for a float, which would read as 0. */
const attribute *attribute_of_kind(onnx_call *c, const char *name, attribute_kind kind); /* or NULL */
int64_t int_attribute(onnx_call *c, const char *name, int64_t otherwise);
double real_attribute(onnx_call *c, const char *name, double otherwise);
lz_ints ints_attribute(onnx_call *c, const char *name); /* or none */

/* A count of heads, groups or the like, from 1 to INT32_MAX. It is required if `otherwise` is 0. */
int64_t count_attribute(onnx_call *c, const char *name, int64_t otherwise);

/* The index of the attribute's text among `choices`, which end with NULL. */
int choice_among(onnx_call *c, const char *name, int otherwise, const char *const *choices);
#define CHOICE(c, name, otherwise, ...) choice_among(c, name, otherwise, (const char *const[]){__VA_ARGS__, NULL})

/* The type that an attribute names by its number, or `otherwise` if it is left out or 0. */
const element_type *type_attribute(onnx_call *c, const char *name, const element_type *otherwise);

/* ---- Inputs and outputs ---- */

bool names_input(onnx_call *c, int index);                 /* whether the node does, for `lacks` */
const onnx_value *optional_value(onnx_call *c, int index); /* or NULL */
const onnx_value *input_value(onnx_call *c, int index);
const onnx_value *prepared(onnx_call *c, int index); /* or NULL */

lz_tensor input(onnx_call *c, int index);
lz_tensor optional_input(onnx_call *c, int index); /* or LZ_NONE */

/* Whether every input from `first` on that is there is listed; and whether its items are known too. */
bool inputs_are_listed(onnx_call *c, int first);
bool inputs_are_known(onnx_call *c, int first);

/* An input's integers, as sizes that may vary or as plain integers. Where the node has the attribute that older opsets
 * take in its place, they come from that. `name` may be NULL. There are none if both are left out. */
lz_extents sizes_input(onnx_call *c, int index, const char *name);
lz_ints ints_input(onnx_call *c, int index, const char *name);

/* The same for an input of one element. */
lz_extent size_input(onnx_call *c, int index, lz_extent otherwise);
int64_t int_input(onnx_call *c, int index, int64_t otherwise);
double real_input(onnx_call *c, int index, double otherwise);

bool wants_output(onnx_call *c, int index);
void give_tensor(onnx_call *c, int index, lz_tensor t);

/* These return LZ_NONE, for an operator to return. `view` was taken from `tensor`, which came from `source`. */
lz_tensor give_value(onnx_call *c, int index, const onnx_value *v);
lz_tensor give_view(onnx_call *c, int index, const onnx_value *source, lz_tensor tensor, lz_tensor view);

/* ---- Values: see values.c ---- */

onnx_value *tensor_value(onnx_call *c, lz_tensor t);

/* With items of 0. The caller has checked that a list of this shape can be. */
onnx_value *new_list(onnx_call *c, lz_dtype dtype, lz_ints shape);
bool can_be_listed(lz_dtype dtype, lz_ints shape, int64_t most_items);

/* Whether a constant is better listed, and one that is, from its row-major elements. */
bool suits_a_list(lz_dtype dtype, lz_ints shape);
onnx_value *list_of_data(onnx_call *c, lz_dtype dtype, lz_ints shape, const void *data);

static inline lz_ints shape_of_list(const onnx_value *list) {
    return (lz_ints){list->shape, list->rank};
}

/* LZ_NONE for NULL. */
lz_tensor as_tensor(onnx_call *c, const onnx_value *v);

/* If it is a tensor, each run stops to read it: its integers are then sizes, and its floats tie the trace. */
const onnx_value *as_list(onnx_call *c, const onnx_value *v);

int value_rank(onnx_call *c, const onnx_value *v);
bool is_known(const onnx_value *v);

/* Whether it is NULL, or can be seen now to hold only zeros. */
bool is_surely_zero(onnx_call *c, const onnx_value *v);

item item_of_number(onnx_call *c, lz_tensor integer);
lz_tensor number_of_item(onnx_call *c, item i, lz_dtype dtype);

/* These tie the trace to an item that varies. */
int64_t pinned_integer(onnx_call *c, item i);
double pinned_real(onnx_call *c, item i, lz_dtype dtype);

/* ---- Arithmetic on lists: see item_arithmetic.c. Each returns NULL if tensors must do it instead. ---- */

const onnx_value *compute_list(onnx_call *c, item_rule rule, const onnx_value *const *operands, int count);
const onnx_value *cast_list(onnx_call *c, const onnx_value *list, lz_dtype dtype);

/* ---- Tensors and their sizes ---- */

static inline bool is_given(lz_tensor t) {
    return t.context;
}

static inline lz_tensor int_number(onnx_call *c, int64_t value) {
    return lz_int(c->context, value);
}

static inline lz_tensor real_number(onnx_call *c, double value) {
    return lz_float(c->context, value);
}

static inline lz_extent size_along(lz_tensor t, int64_t dim) {
    return lz_as_size(lz_size_of(t, dim));
}

static inline lz_tensor plus_optional(lz_tensor t, lz_tensor addend) {
    return is_given(addend) ? lz_add(t, addend) : t;
}

int rank_of(onnx_call *c, lz_tensor t);
lz_dtype dtype_of(onnx_call *c, lz_tensor t);
lz_tensor at_least_float32(onnx_call *c, lz_tensor t); /* of a 16-bit float; any other stays */
void expect_rank(onnx_call *c, lz_tensor t, int rank, const char *what);

/* From 0, for an axis that may count from the end. */
int axis_within(onnx_call *c, int64_t axis, int rank);

/* The sizes of `t`, with room for LZ_MAX_RANK of them, which the caller may change. */
lz_extent *extents_of_tensor(onnx_call *c, lz_tensor t);

/* These tie the trace to the size, or to the answer. */
int64_t fixed_size(onnx_call *c, lz_tensor t, int64_t dim);
int64_t fixed_integer(onnx_call *c, lz_tensor t);
bool holds(onnx_call *c, lz_tensor condition);
bool has_size(onnx_call *c, lz_tensor t, int64_t dim, int64_t size);

/* The int64 indices from 0 up to a number. */
lz_tensor count_up_to(onnx_call *c, lz_tensor end);

/* `t` with `count` more dimensions of size 1 at its end. */
lz_tensor with_trailing_axes(lz_tensor t, int count);

/* ---- Functions for loops and branches ---- */

/* `record` may escape like an operator, but no further than the op that called it. */
typedef struct call_body {
    onnx_call *call;
    int (*record)(onnx_call *c, const lz_tensor *args, lz_tensor *results, const void *state);
    const void *state;
} call_body;

lz_function function_of_body(call_body *body);

/* For what a loop or a branch returned: escapes if it or its body failed. */
void check_body(onnx_call *c, int returned);

#endif
