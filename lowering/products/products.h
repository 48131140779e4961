/* The owner of contractions and convolutions. Its pass decides who multiplies each one and writes that in a record,
 * `product` in plan.h. Later passes do not look inside a product: they ask the functions here. The implementations
 * themselves are in kernels/products, and nothing in lowering knows one by name. */
#ifndef LOWERING_PRODUCTS_PRODUCTS_H
#define LOWERING_PRODUCTS_PRODUCTS_H

#include "lowering/steps/steps.h"

/* ---- The pass: choose.c and inspect.c ---- */

void choose_products(lowering *l);
void print_products(text *out, const lowering *l);
void verify_products(const lowering *l);

/* ---- blocks.c: what a product that is a call asks of its step. Its stage's loops are the record's axes. ---- */

typedef enum product_role { ROLE_BATCH, ROLE_ROWS, ROLE_COLUMNS } product_role;

static inline product_role role_of(const stage *s, int loop) {
    const product_axes *axes = &s->product->axes;
    return has_axis(axes->rows, loop) ? ROLE_ROWS : has_axis(axes->columns, loop) ? ROLE_COLUMNS : ROLE_BATCH;
}

/* The size of one matrix of the second factor. */
double factor_bytes(const lowering *l, const stage *s);

/* Whether it runs well in a step that is cut into blocks only along these of its loops. `has_ragged_neighbour` says
 * that some stage of the step has a ragged loop that is not shared, and `stages` are all of them. */
bool product_suits_step(const lowering *l, const stage *s, axis_set loops, bool has_ragged_neighbour,
                        stage *const *stages, int count);

/* Adds what it needs of the blocks along one of its loops to `demand`. */
void demand_for_product(const lowering *l, const blocking *whole, const stage *s, int loop, axis_demand *demand);

/* The most rows that a block should have beside one of its panels. */
int64_t most_rows_a_panel(const lowering *l, const blocking *whole, const stage *s);

/* Completes the record with the blocks, and makes the call. */
call product_call(lowering *l, const stage *s);

/* ---- weights.c ---- */

/* If the access is to a large input that its product will pack, the columns of which a panel should be a multiple, so
 * that one packed copy serves all plans. Otherwise 0. */
int64_t weight_strip(const lowering *l, const expr *access);

/* ---- convolution_nest.c ---- */

/* The convolution as a nest, whose pointers are the source, the weights and the result. */
nest *convolution_nest(arena *a, const convolution_spec *spec);

#endif
