/* Traces views, a write and a product, prints the graph and its plan, and runs it. */
#include <stdio.h>
#include <stdlib.h>

#include "lazuli.h"

enum { ROWS = 4, COLUMNS = 3 };

static void require(lz_context *ctx, bool succeeded) {
    if (succeeded) return;
    fprintf(stderr, "demo: %s\n", lz_error(ctx));
    exit(EXIT_FAILURE);
}

static void show(lz_context *ctx, const char *title, lz_tensor t, lz_stage stage) {
    const char *text = lz_dump(ctx, &t, 1, stage);
    require(ctx, text);
    printf("== %s ==\n%s\n", title, text);
}

int main(void) {
    lz_context *ctx = lz_context_create();
    if (!ctx) return EXIT_FAILURE;

    const float numbers[ROWS][COLUMNS] = {{1, 2, 3}, {4, 5, 6}, {7, 8, 9}, {10, 11, 12}};
    lz_tensor x = lz_from_data(ctx, numbers, LZ_INTS(ROWS, COLUMNS), LZ_FLOAT32);

    /* x[:, 1] *= -1; y = relu(x.T @ x) + 1. These calls only record, and an error would flow through them. */
    lz_mul_(lz_select(x, 1, 1), lz_float(ctx, -1));
    lz_tensor y = lz_add_scalar(lz_relu(lz_mm(lz_transpose(x, 0, 1), x)), 1);

    show(ctx, "graph", y, LZ_STAGE_GRAPH);
    show(ctx, "plan", y, LZ_STAGE_PLAN);

    /* Reading is a sync point: the graph is fused, planned and run here. */
    float result[COLUMNS][COLUMNS];
    require(ctx, lz_read(y, result, sizeof result) == LZ_OK);
    puts("== result ==");
    for (int i = 0; i < COLUMNS; i++) printf("%5g %5g %5g\n", result[i][0], result[i][1], result[i][2]);

    lz_context_destroy(ctx);
    return EXIT_SUCCESS;
}
