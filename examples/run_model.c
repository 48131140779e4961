/* Runs any ONNX model or saved program on .npy files, and saves each result as NUMBER.npy. */
#include <stdio.h>

#include <lazuli.h>

int main(int argc, char **argv) {
    if (argc < 2) return fputs("usage: run_model MODEL [INPUT.npy...]\n", stderr), 2;
    lz_context *ctx = lz_context_create();
    lz_program *model = lz_program_load(ctx, argv[1]);

    lz_tensor inputs[argc], results[LZ_MAX_RESULTS];
    for (int i = 2; model && i < argc; i++) inputs[i - 2] = lz_load_npy(ctx, argv[i]);
    int count = model ? lz_run(ctx, model, inputs, argc - 2, results, LZ_MAX_RESULTS) : -1;

    bool is_fine = count >= 0;
    for (int i = 0; is_fine && i < count; i++) {
        char path[32];
        (void)snprintf(path, sizeof path, "%d.npy", i);
        is_fine = lz_save_npy(results[i], path) == LZ_OK;
        if (is_fine) printf("%s: %s\n", path, lz_program_name(model, LZ_RESULT_NAMES, i));
    }
    if (!is_fine) (void)fprintf(stderr, "run_model: %s\n", lz_error(ctx));

    lz_program_destroy(model);
    lz_context_destroy(ctx);
    return !is_fine;
}
