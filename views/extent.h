/* Sizes, strides and offsets that need not be constants.
 *
 * An extent is a constant, or a polynomial over the atoms of one symbol table. Polynomials are
 * interned, so extent_is tells at once whether two are equal whatever the atoms hold. Every atom has
 * a current value. A question that the polynomials cannot settle is answered from those values, and
 * the answer is recorded as a guard, so that whatever relied on it can be checked on other values.
 * What is no polynomial, such as a rounded quotient, is an atom that is derived from other extents.
 *
 * A ragged extent has one value for each component of a nested tensor. In a shape with ragged sizes,
 * the first axis whose size is their count atom is the component axis. A ragged stride or step on
 * that axis means a running sum: component b starts at stride[0] + ... + stride[b - 1].
 */
#ifndef VIEWS_EXTENT_H
#define VIEWS_EXTENT_H

#include "support/memory.h"
#include "support/numbers.h"
#include "support/text.h"

/* A struct, so that C's operators do not apply: to them a polynomial would be a very negative number. */
typedef struct extent {
    int64_t code; /* a constant, or INT64_MIN plus a polynomial's index; for storing and hashing only */
} extent;

#define SMALLEST_CONSTANT (-(INT64_C(1) << 62))

static inline extent extent_of(int64_t constant) {
    return (extent){constant};
}

static inline bool is_constant(extent e) {
    return e.code >= SMALLEST_CONSTANT;
}

/* For a caller that has checked is_constant. Others want extent_pin or extent_hint. */
static inline int64_t constant_of(extent e) {
    return e.code;
}

static inline void extents_of(int count, const int64_t *constants, extent *extents) {
    for (int i = 0; i < count; i++) extents[i] = extent_of(constants[i]);
}

/* Every integer is an extent, so the arithmetic and the questions below take either. */
static inline extent extent_itself(extent e) {
    return e;
}
#define AS_EXTENT(x) _Generic((x), extent : extent_itself, default : extent_of)(x)

/* Whether the two are equal whatever the atoms hold. Unlike extent_equal, it records no guard. */
#define extent_is(a, b) (AS_EXTENT(a).code == AS_EXTENT(b).code)

/* Whether `e` is a constant in this range, which includes its ends. */
static inline bool is_constant_in(extent e, int64_t least, int64_t greatest) {
    return is_constant(e) && least <= e.code && e.code <= greatest;
}

typedef enum atom_kind {
    ATOM_UNUSED,
    ATOM_INTEGER,  /* free: any integer */
    ATOM_SIZE,     /* free: not negative */
    ATOM_COUNT,    /* free: a number of components */
    ATOM_RAGGED,   /* free: a size for each component */
    ATOM_TOTAL,    /* derived: the sum of `operand` over the components */
    ATOM_PREFIX,   /* derived and ragged: the sum of `operand` over the earlier components */
    ATOM_QUOTIENT, /* derived: `operand` over `other`, rounded down; 0 unless `other` is positive */
    ATOM_MINIMUM,  /* derived: of `operand` and `other` */
    ATOM_MAXIMUM,
} atom_kind;

static inline bool is_derived(atom_kind kind) {
    return kind >= ATOM_TOTAL;
}

typedef struct atom {
    atom_kind kind;
    bool marked;
    extent self, operand;
    union {
        extent count; /* of the components that it is ragged over, or sums over */
        extent other;
    };
} atom;

/* What an atom holds: `values` if it is ragged, and otherwise `value`. */
typedef struct binding {
    int64_t value;
    const int64_t *values;
} binding;

enum { MAX_FACTORS = 6, MAX_TERMS = 32 };

typedef struct monomial {
    int64_t coefficient;
    int32_t degree;
    int32_t atoms[MAX_FACTORS + 1]; /* ascending, then zeros */
} monomial;

/* The order of a polynomial's terms, for qsort: by degree and then by atoms. */
int compare_monomials(const void *first, const void *second);

typedef struct polynomial {
    monomial *terms; /* NULL in an unused entry */
    int term_count, next_in_bucket;
    extent count; /* the count atom of its ragged atoms, or 0 if it has none */
    bool marked;
} polynomial;

/* Says that `difference` is zero (or not negative) in every component, or that it is not. */
typedef struct guard {
    extent difference;
    bool is_equality, holds;
    bool is_pin; /* the asker needed the value itself */
} guard;

/* Start one as {.failure = f}. Arithmetic that fails reports there and gives 0. */
typedef struct symbols {
    failure *failure;
    atom *atoms;
    binding *bindings;
    polynomial *polynomials;
    int *buckets;
    guard *guards;
    int atom_count, atom_capacity, binding_capacity;
    int polynomial_count, polynomial_capacity, bucket_count, first_unused;
    int guard_count, guard_capacity;
    bool records_guards;
    bool avoids_guards; /* what is made must hold for all sizes, so a choice of speed takes the way that always does */
    void (*on_guard)(struct symbols *s, const guard *g); /* hears of each before it is added; or NULL */
    bool read_components; /* extent_at has exposed a ragged value, which no guard describes */
} symbols;

void symbols_free(symbols *s);

/* Fills the empty table `to` so that every extent of `from` means the same in it. Guards stay behind. */
void symbols_copy(symbols *to, const symbols *from);

static inline const polynomial *polynomial_of(const symbols *s, extent e) {
    return &s->polynomials[e.code - INT64_MIN];
}

static inline bool is_ragged(const symbols *s, extent e) {
    return !is_constant(e) && !extent_is(polynomial_of(s, e)->count, 0);
}

/* ---- Atoms ---- */

/* A new free atom of kind ATOM_INTEGER, ATOM_SIZE or ATOM_COUNT. */
extent extent_variable(symbols *s, atom_kind kind, int64_t value);

/* A new ragged atom over the count atom `count`. It copies `values`. */
extent extent_ragged_variable(symbols *s, extent count, const int64_t *values);

/* The count atom or ragged atom with this content, made if the table has none. */
extent extent_count(symbols *s, int64_t count);
extent extent_ragged(symbols *s, const int64_t *values, int64_t count);

/* The index of the atom that `e` is, or -1 if it is anything else. */
int extent_atom(const symbols *s, extent e);

/* ---- Arithmetic. Constants that leave the range of +-2^62 are a failure. ---- */

extent symbolic_add(symbols *s, extent a, extent b);
extent symbolic_mul(symbols *s, extent a, extent b);

static inline bool is_small(extent e) {
    return e.code == (int32_t)e.code;
}

static inline extent add_extents(symbols *s, extent a, extent b) {
    return LIKELY(is_small(a) && is_small(b)) ? extent_of(a.code + b.code) : symbolic_add(s, a, b);
}

static inline extent multiply_extents(symbols *s, extent a, extent b) {
    bool cannot_overflow = LIKELY(is_small(a) && is_small(b)) && (a.code | b.code) >= 0;
    return cannot_overflow ? extent_of(a.code * b.code) : symbolic_mul(s, a, b);
}

static inline extent subtract_extents(symbols *s, extent a, extent b) {
    return add_extents(s, a, is_constant(b) ? extent_of(-b.code) : symbolic_mul(s, b, extent_of(-1)));
}

#define extent_add(s, a, b) add_extents(s, AS_EXTENT(a), AS_EXTENT(b))
#define extent_mul(s, a, b) multiply_extents(s, AS_EXTENT(a), AS_EXTENT(b))
#define extent_sub(s, a, b) subtract_extents(s, AS_EXTENT(a), AS_EXTENT(b))

/* Sets `quotient` and returns true if a / b is exact whatever the atoms hold. */
bool extent_divide(symbols *s, extent a, extent b, extent *quotient);

/* a / b term by term, rounding each coefficient towards zero; `remainder` gets the rest. */
extent extent_quotient(symbols *s, extent a, extent b, extent *remainder);

/* These are exact for all values, so they leave no guard but that the divisor is positive. No operand is ragged. */
extent extent_floor_quotient(symbols *s, extent a, extent divisor);
extent extent_minimum(symbols *s, extent a, extent b);
extent extent_maximum(symbols *s, extent a, extent b);

/* Whether the value of `e` depends on the atom with this index. */
bool extent_mentions(const symbols *s, extent e, int index);

/* The sum of `e` over all `count` components, and over the earlier ones. */
extent extent_total(symbols *s, extent count, extent e);
extent extent_prefix(symbols *s, extent count, extent e);

/* The length of `size` items of `inner` each: their total on a component axis, else the product. */
extent extent_span(symbols *s, extent size, extent inner);

/* ---- Questions. For ragged extents they mean "in every component". These record guards. ---- */

bool symbolic_holds(symbols *s, extent difference, bool is_equality);

static inline bool extents_are_equal(symbols *s, extent a, extent b) {
    if (extent_is(a, b)) return true;
    return !(is_constant(a) && is_constant(b)) && symbolic_holds(s, extent_sub(s, a, b), true);
}

static inline bool extents_are_ordered(symbols *s, extent a, extent b) {
    return is_constant(a) && is_constant(b) ? a.code <= b.code : symbolic_holds(s, extent_sub(s, b, a), false);
}

#define extent_equal(s, a, b) extents_are_equal(s, AS_EXTENT(a), AS_EXTENT(b))
#define extent_at_most(s, a, b) extents_are_ordered(s, AS_EXTENT(a), AS_EXTENT(b))

/* Whether a <= b whatever the atoms hold. It records no guard, and may say no when it cannot tell. */
bool extents_are_surely_ordered(const symbols *s, extent a, extent b);
#define extent_surely_at_most(s, a, b) extents_are_surely_ordered(s, AS_EXTENT(a), AS_EXTENT(b))

/* The value of an extent that is not ragged, guarded to stay so. */
int64_t extent_pin(symbols *s, extent e);

/* The value in one component. */
int64_t extent_at(symbols *s, extent e, int64_t component);

/* The first two guard which operand they give. All may expose a ragged extent's values. The dividend is not negative,
 * and the divisor is positive. */
extent extent_least(symbols *s, extent a, extent b);
extent extent_greatest(symbols *s, extent a, extent b);
extent extent_floor_divide(symbols *s, extent a, int64_t divisor);

/* ---- Evaluation. These record nothing. `bindings` has an entry for each atom. ---- */

int64_t symbolic_evaluate(const symbols *s, const binding *bindings, extent e, int64_t component);

static inline int64_t extent_evaluate(const symbols *s, const binding *bindings, extent e, int64_t component) {
    return LIKELY(is_constant(e)) ? e.code : symbolic_evaluate(s, bindings, e, component);
}

/* The number of components that `e` varies over: 1 unless it is ragged. */
int64_t extent_components(const symbols *s, const binding *bindings, extent e);

/* The largest value over the components, or 0 if there are none. */
int64_t extent_largest(const symbols *s, const binding *bindings, extent e);

/* The current value, or the largest if `e` is ragged: for messages and for choices of speed alone. */
static inline int64_t extent_hint(const symbols *s, extent e) {
    return is_constant(e) ? e.code : extent_largest(s, s->bindings, e);
}

/* Completes `bindings`, in which the free atoms are set. `tables` must have room for
 * symbols_table_words values. A derived atom must come after the atoms it uses, as it does in any
 * table that was never swept. */
int64_t symbols_table_words(const symbols *s, const binding *bindings);
void symbols_derive(const symbols *s, binding *bindings, int64_t *tables);
bool symbols_guards_hold(const symbols *s, const binding *bindings);
bool guard_holds(const symbols *s, const binding *bindings, const guard *g);

/* ---- Moving between tables ---- */

/* `e` of `from` as an extent of `to`. `atom_map` has an entry for each atom of `from`: the extent
 * that stands for it, or UNMAPPED. An unmapped free atom gets a new atom with its current value. */
#define UNMAPPED ((extent){SMALLEST_CONSTANT - 1})
extent extent_import(symbols *to, const symbols *from, extent e, extent *atom_map);
void symbols_import_guards(symbols *to, const symbols *from, int first, int end, extent *atom_map);

/* A long-lived table is collected by marking each extent still in use and then sweeping. */
void symbols_mark(symbols *s, extent e);
void symbols_sweep(symbols *s);

/* Prints such as `64*s0+1` or `total(n1,r2)`: i, s, n and r are the four free kinds, with the index. */
void extent_print(text *out, const symbols *s, extent e);

/* For messages, such as `tokens <= 512`. `names` has an entry for each atom, which is NULL if it has no name. */
void extent_describe(text *out, const symbols *s, extent e, const char *const *names);
void guard_describe(text *out, const symbols *s, const guard *g, const char *const *names);

#endif
