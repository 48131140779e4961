/* The host's own C functions as ops. A registration lives as long as the process, and an OP_FOREIGN's one
 * attribute is its number, so plans of two registrations never share a key.
 *
 * The signature gives each operand and each result a core: the last axes, which one call sees as a row-major
 * buffer. The axes before those are the batch, which all of them share. A scalar function has no cores. */
#ifndef IR_FOREIGN_H
#define IR_FOREIGN_H

#include "ir/tape.h"
#include "ir/tuples.h"
#include "lazuli/foreign.h"

enum {
    MAX_FOREIGN_PARAMETERS = 24,
    MAX_FOREIGN_RESULTS = LZ_MAX_FOREIGN_RESULTS,
    MAX_FOREIGN_NAME = 60,
    SIZE_LETTERS = 26
};

/* How a value travels between Lazuli and the function. */
typedef enum passing { PASS_VALUE, PASS_BUFFER, PASS_SIZE, PASS_RETURN } passing;

typedef struct foreign_parameter {
    passing passing;
    lz_dtype dtype;
    int place;                 /* among the operands and then the results; not for a size */
    int rank;                  /* of the core */
    extent sizes[LZ_MAX_RANK]; /* the core's, or for a size its value; in the op's own symbols */
} foreign_parameter;

/* Calls one of the host's rules on nodes. Its results are cast and broadcast to be like `likes`. */
typedef void (*rule_runner)(builder *b, const lz_foreign_op *op, lz_function rule, node *const *arguments, int count,
                            const node_parts *likes, int result_count, node **results);

struct lz_foreign_op {
    int number;
    char name[MAX_FOREIGN_NAME + 1];
    lz_foreign declared; /* by the host, without its strings */
    symbols symbols;     /* an atom for each letter */
    bool returns_status;
    int parameter_count, arity, result_count;
    foreign_parameter parameters[MAX_FOREIGN_PARAMETERS], returned;
    const foreign_parameter *places[MAX_OPERANDS + MAX_FOREIGN_RESULTS]; /* the operands, and then the results */
    rule_runner run_rule;
};

/* ---- foreign_registry.c ---- */

/* Returns NULL on a failure. */
const lz_foreign_op *foreign_register(const lz_foreign *declared, rule_runner run_rule, failure *f);

/* NULL if there is none. A name means its latest registration. */
const lz_foreign_op *foreign_numbered(int64_t serial);
const lz_foreign_op *foreign_named(const char *name, size_t length);

static inline const lz_foreign_op *foreign_of(const node *n) {
    return foreign_numbered(attributes_of(n)[0]);
}

static inline bool is_foreign(ir_op op) {
    return op == OP_FOREIGN || op == OP_FOREIGN_SEVERAL;
}

/* Whether running the node can fail. Such nodes are never merged or dropped, so a fault can name one by
 * its place among them. */
static inline bool can_fail(const node *n) {
    return n->op == OP_CHECK || (is_foreign(n->op) && foreign_of(n)->returns_status);
}

/* ---- foreign.c ---- */

/* The operands have the signature's dtypes, and the same batch before their cores. */
node *ir_foreign(builder *b, const lz_foreign_op *op, node *const *operands);

/* The node itself if it has one result, and otherwise each of them. */
void foreign_results(builder *b, node *n, node **results);
value_type foreign_result_type(symbols *s, const lz_foreign_op *op, node *const *operands, int index);

/* The type rule: NULL, or what is wrong. */
const char *check_foreign(symbols *s, const node_parts *p);

/* The value of each parameter that is a size, and 0 for the others. */
void foreign_sizes(symbols *s, const node *n, extent *values);

/* ---- foreign_rules.c ---- */

/* The transforms' rules, which need an escape. They read or set the values of the results of the op at `entry`. */
void foreign_batched(builder *b, const tape *t, int entry, node **values, extent size);
void foreign_tangents(builder *b, const tape *t, int entry, node *primal, node **tangents);
void foreign_cotangents(builder *b, const tape *t, int entry, node *primal, node **cotangents);

#endif
