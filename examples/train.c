/* Trains a two-layer classifier by SGD with momentum. Alone, one compiled program holds the whole step:
 * forward, backward and the update in place. With several ranks, each takes its share of every batch, and
 * the step is two programs around the mean of their gradients. */
#include <err.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common.h"

static const char usage[] = "usage: train --data DIR [OPTIONS]\n"
                            "Trains a classifier of digits, and tests it on others.\n\n"
                            "  --data DIR   the folder that export_digits.py wrote\n"
                            "  --steps N    how many batches to train on (default: 2000)\n"
                            "  --report N   print the loss and peak memory every N steps (default: 200)\n"
                            "  --save FILE  write the final weights as safetensors\n"
                            "  --parallel   share each batch between the ranks that mpiexec started\n";

enum { BATCH = 64, HIDDEN = 64, CLASSES = 10 };
enum { W1, B1, W2, B2, WEIGHT_COUNT };
static const double learning_rate = 0.05, momentum = 0.9;

typedef struct options {
    const char *data, *save;
    int steps, report;
    bool is_parallel;
} options;

typedef struct examples {
    lz_tensor images, labels;
} examples;

typedef struct trainer {
    examples all;
    int rank, rank_count;
    lz_tensor weights[WEIGHT_COUNT], velocities[WEIGHT_COUNT];
} trainer;

static lz_tensor logits(const lz_tensor *weights, lz_tensor images) {
    return lz_linear(lz_relu(lz_linear(images, weights[W1], weights[B1])), weights[W2], weights[B2]);
}

static int loss(lz_context *ctx, const lz_tensor *weights, int count, lz_tensor *results, void *user) {
    (void)ctx, (void)count;
    const examples *batch = user;
    results[0] = lz_cross_entropy(logits(weights, batch->images), batch->labels, LZ_NONE, -100, LZ_REDUCE_MEAN, 0);
    return 1;
}

/* From the first row of this rank's share of a batch to the gradients and then the loss. */
static int differentiate(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)count;
    const trainer *t = user;
    lz_tensor share = lz_int(ctx, BATCH / t->rank_count);
    examples batch = {lz_narrow_at(t->all.images, 0, args[0], share), lz_narrow_at(t->all.labels, 0, args[0], share)};
    int losses = lz_value_and_grad(ctx, (lz_function){loss, &batch}, t->weights, WEIGHT_COUNT, results,
                                   results + WEIGHT_COUNT, 1);
    return losses < 0 ? -1 : WEIGHT_COUNT + 1;
}

/* From the gradients and the loss to the loss, with the weights updated. */
static int descend(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)count;
    const trainer *t = user;
    for (int i = 0; i < WEIGHT_COUNT; i++) {
        lz_tensor velocity = lz_add_(lz_mul_(t->velocities[i], lz_float(ctx, momentum)), args[i]);
        lz_sub_(t->weights[i], lz_mul_scalar(velocity, learning_rate));
    }
    results[0] = args[WEIGHT_COUNT];
    return 1;
}

static int whole_step(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    lz_tensor gradients[WEIGHT_COUNT + 1];
    count = differentiate(ctx, args, count, gradients, user);
    return count < 0 ? -1 : descend(ctx, gradients, count, results, user);
}

static examples load(lz_context *ctx, const char *folder, const char *images, const char *labels) {
    examples e = {lz_load_npy(ctx, path_in(folder, images)), lz_load_npy(ctx, path_in(folder, labels))};
    require(ctx, !lz_check(e.images) && !lz_check(e.labels));
    if (lz_dim(e.images) != 2 || lz_size(e.images, 0) < BATCH)
        errx(EXIT_FAILURE, "%s must be a matrix of at least %d rows", images, BATCH);
    return e;
}

static void initialize(lz_context *ctx, trainer *t) {
    int64_t features = lz_size(t->all.images, 1);
    lz_manual_seed(ctx, (uint64_t)t->rank);
    t->weights[W1] = lz_mul_scalar(lz_randn(ctx, LZ_INTS(HIDDEN, features), LZ_FLOAT32), sqrt(2.0 / (double)features));
    t->weights[B1] = lz_zeros(ctx, LZ_INTS(HIDDEN), LZ_FLOAT32);
    t->weights[W2] = lz_mul_scalar(lz_randn(ctx, LZ_INTS(CLASSES, HIDDEN), LZ_FLOAT32), sqrt(1.0 / HIDDEN));
    t->weights[B2] = lz_zeros(ctx, LZ_INTS(CLASSES), LZ_FLOAT32);
    for (int i = 0; i < WEIGHT_COUNT; i++) {
        lz_keep(t->weights[i]);
        t->velocities[i] = lz_keep(lz_zeros_like(t->weights[i], LZ_INFER, LZ_PRESERVE_FORMAT));
    }
    require(ctx, !(t->rank_count > 1 ? lz_broadcast(ctx, t->weights, WEIGHT_COUNT, 0) : lz_sync(ctx)));
}

static void report(lz_context *ctx, int step, lz_tensor batch_loss) {
    double value = 0;
    struct rusage resources;
    require(ctx, !lz_item(batch_loss, &value));
    getrusage(RUSAGE_SELF, &resources);
    printf("step %6d  loss %.6f  memory %ld KiB\n", step, value, resources.ru_maxrss);
}

static void train(lz_context *ctx, trainer *t, const options *o) {
    bool is_alone = t->rank_count == 1;
    lz_program *first = lz_compile(ctx, (lz_function){is_alone ? whole_step : differentiate, t});
    lz_program *second = lz_compile(ctx, (lz_function){descend, t});
    require(ctx, first && second);
    int64_t batches = lz_size(t->all.images, 0) / BATCH, share = BATCH / t->rank_count;
    for (int step = 0; step < o->steps; step++) {
        lz_scope scope = lz_scope_begin(ctx);
        lz_tensor row = lz_int(ctx, step % batches * BATCH + t->rank * share), gradients[WEIGHT_COUNT + 1], batch_loss;
        if (is_alone) {
            require(ctx, lz_run(ctx, first, &row, 1, &batch_loss, 1) == 1);
        } else {
            require(ctx, lz_run(ctx, first, &row, 1, gradients, WEIGHT_COUNT + 1) >= 0);
            require(ctx, !lz_all_reduce(ctx, gradients, WEIGHT_COUNT + 1, LZ_COMBINE_MEAN));
            require(ctx, lz_run(ctx, second, gradients, WEIGHT_COUNT + 1, &batch_loss, 1) == 1);
        }
        if (t->rank == 0 && (step + 1) % o->report == 0) report(ctx, step + 1, batch_loss);
        lz_scope_end(scope);
    }
    lz_program_destroy(second);
    lz_program_destroy(first);
}

static void test(lz_context *ctx, const trainer *t, examples held_out) {
    lz_tensor is_right = lz_eq(lz_argmax(logits(t->weights, held_out.images), 1, false), held_out.labels);
    double accuracy = 0;
    require(ctx, !lz_item(lz_mean_all(lz_to(is_right, LZ_FLOAT32)), &accuracy));
    printf("accuracy %.2f%% on %lld held-out digits\n", 100 * accuracy, (long long)lz_numel(held_out.labels));
}

static void save(lz_context *ctx, const lz_tensor *weights, const char *path) {
    lz_named_tensor named[] = {{"w1", weights[W1]}, {"b1", weights[B1]}, {"w2", weights[W2]}, {"b2", weights[B2]}};
    require(ctx, !lz_save_safetensors(ctx, path, named, WEIGHT_COUNT, NULL, 0));
}

static options parse_options(int argc, char **argv) {
    static const struct option names[] = {
        {"data", required_argument, NULL, 'd'},
        {"steps", required_argument, NULL, 'n'},
        {"report", required_argument, NULL, 'r'},
        {"save", required_argument, NULL, 's'},
        {"parallel", no_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    options o = {.steps = 2000, .report = 200};
    for (int name; (name = getopt_long(argc, argv, "", names, NULL)) != -1;) {
        switch (name) {
        case 'd': o.data = optarg; break;
        case 'n': o.steps = parse_count("--steps", optarg, 0); break;
        case 'r': o.report = parse_count("--report", optarg, 1); break;
        case 's': o.save = optarg; break;
        case 'p': o.is_parallel = true; break;
        default: exit_with_usage(usage, name == 'h');
        }
    }
    if (!o.data || optind != argc) exit_with_usage(usage, false);
    return o;
}

int main(int argc, char **argv) {
    options o = parse_options(argc, argv);
    lz_context *ctx = create_context();
    trainer t = {load(ctx, o.data, "train_images.npy", "train_labels.npy"), .rank_count = 1};
    examples held_out = load(ctx, o.data, "test_images.npy", "test_labels.npy");
    if (o.is_parallel) {
        require(ctx, !lz_ranks_join(ctx));
        t.rank = lz_rank(ctx);
        t.rank_count = lz_rank_count(ctx);
        if (BATCH % t.rank_count) errx(EXIT_FAILURE, "%d ranks cannot share a batch of %d evenly", t.rank_count, BATCH);
    }
    initialize(ctx, &t);
    train(ctx, &t, &o);
    if (t.rank == 0) test(ctx, &t, held_out);
    if (t.rank == 0 && o.save) save(ctx, t.weights, o.save);
    if (o.is_parallel) require(ctx, !lz_ranks_leave(ctx));
    lz_context_destroy(ctx);
    flush_output();
    return EXIT_SUCCESS;
}
