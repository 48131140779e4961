/* The lazuli command: runs and inspects IR text, saved programs and ONNX models. */
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "selftest.h"
#include "tensors.h"

enum { EXIT_USAGE = 2, MOST_RUNS = 1000000, MOST_THREADS = 1024, MOST_SIZE_LISTS = 32 };

static const char usage[] =
    "usage: lazuli COMMAND [OPTIONS] [PROGRAM [ARGUMENT...]]\n\n"
    "  run       run the program, and print its results or save them\n"
    "  check     verify the program, and list its functions and arguments\n"
    "  opt       print the graph after the graph passes, or another --stage\n"
    "  explain   print the plan, and the reasons behind it\n"
    "  dot       print a picture of the plan, for Graphviz\n"
    "  profile   time each step\n"
    "  build     write the program as plain C, a header and a weights file\n"
    "  devices   list the devices\n"
    "  selftest  check a device against the CPU\n\n"
    "PROGRAM is an ONNX model, a saved program or IR text.\n"
    "An ARGUMENT is a number, an .npy file, or an archive: a .safetensors,\n"
    ".npz or .gguf file, a .json index of shards, or a model's folder. An archive's tensors go in the order of their\n"
    "names; NAME.values and NAME.sizes make one nested tensor. - is standard input. Without arguments, every command\n"
    "but run takes zeros of the declared sizes. Options come before --, and negative numbers after it.\n"
    "NAME=ARGUMENT gives the program's argument of that name, and so do an archive's tensors if all have such "
    "names.\n\n"
    "  -f, --function NAME  which of the file's functions (default: the first)\n"
    "  -d, --device NAME    cpu, gpu or opencl:N\n"
    "  -o, --output FILE    run: save the results as .npy or safetensors\n"
    "                       build: DIR/NAME, for DIR/NAME.c, DIR/NAME.h and DIR/NAME.weights\n"
    "      --sizes LIST     build: also make a plan for just these free sizes, as in batch=1,tokens=128; may repeat\n"
    "      --threads N      build: how many threads the plans suit best (default: 4)\n"
    "      --seed N         run, profile: seed the random numbers (default: new ones on each run)\n"
    "      --stage NAME     opt: graph, optimized, plan or kernels\n"
    "      --format NAME    profile: table, trace (JSON for Perfetto) or dot\n"
    "      --runs N         profile: how many runs to time, after two that warm up (default: 10)\n"
    "  -h, --help           print this\n"
    "  -V, --version        print the version\n\n"
    "The exit status is 0 on success, 1 on a failure and 2 on a bad command line.\n";

typedef struct job {
    const char *device, *output, *function;
    lz_stage stage;
    lz_profile_format format;
    uint64_t runs, seed;
    bool has_seed;
    const char *sizes[MOST_SIZE_LISTS + 1];
    int size_list_count, threads;
    lz_context *context;
    lz_program *program;
    tensor_list args;
} job;

#define REFUSE(format, ...) errx(EXIT_USAGE, format "; see lazuli --help", ##__VA_ARGS__)

static void print_text(const job *j, const char *text) {
    require(j->context, text);
    (void)fputs(text, stdout);
}

static void print_stage(const job *j, lz_stage stage) {
    print_text(j, lz_program_dump(j->program, j->args.items, j->args.count, stage));
}

static int run_once(const job *j, lz_tensor *results) {
    int count = lz_run(j->context, j->program, j->args.items, j->args.count, results, LZ_MAX_RESULTS);
    require(j->context, count >= 0);
    return count;
}

static int run(const job *j) {
    lz_tensor results[LZ_MAX_RESULTS];
    int count = run_once(j, results);
    if (j->output) write_results(j->context, j->program, j->output, results, count);
    for (int i = 0; !j->output && i < count; i++)
        print_result(j->context, lz_program_name(j->program, LZ_RESULT_NAMES, i), results[i]);
    return EXIT_SUCCESS;
}

static int check(const job *j) {
    require(j->context, lz_program_dump(j->program, j->args.items, j->args.count, LZ_STAGE_PLAN));
    const char *name;
    for (int i = 0; (name = lz_program_name(j->program, LZ_FUNCTION_NAMES, i)); i++)
        if (i || lz_program_name(j->program, LZ_FUNCTION_NAMES, 1)) print_name("function ", name, "\n");
    for (int i = 0; i < j->args.count; i++) {
        print_name("argument ", lz_program_name(j->program, LZ_ARGUMENT_NAMES, i), ": ");
        print_type(j->args.items[i]);
        printf("\n");
    }
    for (int i = 0; (name = lz_program_name(j->program, LZ_RESULT_NAMES, i)); i++)
        if (is_named(name)) print_name("result ", name, "\n");
    printf("ok\n");
    return EXIT_SUCCESS;
}

static int opt(const job *j) {
    print_stage(j, j->stage);
    return EXIT_SUCCESS;
}

static int explain(const job *j) {
    print_stage(j, LZ_STAGE_PLAN);
    printf("\n");
    print_stage(j, LZ_STAGE_EXPLAIN);
    return EXIT_SUCCESS;
}

static int dot(const job *j) {
    print_stage(j, LZ_STAGE_DOT);
    return EXIT_SUCCESS;
}

/* The first run plans, and the second packs weights. */
static int profile(const job *j) {
    enum { WARMING_RUNS = 2 };
    lz_tensor results[LZ_MAX_RESULTS];
    for (uint64_t i = 0; i < WARMING_RUNS + j->runs; i++) {
        if (i == WARMING_RUNS) lz_profile_start(j->context);
        lz_scope scope = lz_scope_begin(j->context);
        run_once(j, results);
        lz_scope_end(scope);
    }
    print_text(j, lz_profile_report(j->context, j->format));
    return EXIT_SUCCESS;
}

static int build(const job *j) {
    require(j->context, !lz_program_build(j->program, j->output, (lz_build_options){j->threads, j->sizes}));
    return EXIT_SUCCESS;
}

static int devices(const job *j) {
    (void)j;
    for (int i = 0; lz_device_name(i); i++) printf("%-10s %s\n", lz_device_name(i), lz_device_description(i));
    return EXIT_SUCCESS;
}

static int test_device(const job *j) {
    return selftest(j->device ? j->device : "gpu");
}

typedef struct command {
    const char *name;
    int (*act)(const job *j);
    bool takes_program;
    const char *options; /* by their letters in parse_options */
} command;

static const command commands[] = {
    {"run", run, true, "fdoS"},      {"check", check, true, "fd"},
    {"opt", opt, true, "fds"},       {"explain", explain, true, "fd"},
    {"dot", dot, true, "fd"},        {"profile", profile, true, "fdFrS"},
    {"devices", devices, false, ""}, {"selftest", test_device, false, "d"},
    {"build", build, true, "ozt"},
};

static int parse_choice(const char *option, const char *const *choices) {
    for (int i = 0; choices[i]; i++)
        if (!strcmp(optarg, choices[i])) return i;
    REFUSE("%s cannot be '%s'", option, optarg);
}

static uint64_t parse_count(const char *option, uint64_t least, uint64_t most) {
    char *end;
    unsigned long long count = strtoull(optarg, &end, 10);
    if (*optarg < '0' || *optarg > '9' || *end || count < least || count > most)
        REFUSE("%s must be from %llu to %llu", option, (unsigned long long)least, (unsigned long long)most);
    return count;
}

static int finish(int status) {
    if (fflush(stdout) || ferror(stdout)) err(EXIT_FAILURE, "standard output");
    return status;
}

/* Leaves `optind` at the first word after the command. */
static const command *parse_options(int argc, char **argv, job *j) {
    static const struct option options[] = {
        {"device", required_argument, NULL, 'd'},   {"output", required_argument, NULL, 'o'},
        {"stage", required_argument, NULL, 's'},    {"format", required_argument, NULL, 'F'},
        {"function", required_argument, NULL, 'f'}, {"runs", required_argument, NULL, 'r'},
        {"seed", required_argument, NULL, 'S'},     {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},        {"sizes", required_argument, NULL, 'z'},
        {"threads", required_argument, NULL, 't'},  {0},
    };
    bool is_given[128] = {0};
    for (int letter; (letter = getopt_long(argc, argv, "d:f:o:hV", options, NULL)) != -1; is_given[letter] = true) {
        switch (letter) {
        case 'd': j->device = optarg; break;
        case 'o': j->output = optarg; break;
        case 's':
            j->stage = parse_choice("--stage", (const char *[]){"graph", "optimized", "plan", "kernels", NULL});
            break;
        case 'f': j->function = optarg; break;
        case 'F': j->format = parse_choice("--format", (const char *[]){"table", "trace", "dot", NULL}); break;
        case 'r': j->runs = parse_count("--runs", 1, MOST_RUNS); break;
        case 'S': j->seed = parse_count("--seed", 0, INT64_MAX), j->has_seed = true; break;
        case 't': j->threads = (int)parse_count("--threads", 1, MOST_THREADS); break;
        case 'z':
            if (j->size_list_count == MOST_SIZE_LISTS) REFUSE("--sizes can be given %d times", MOST_SIZE_LISTS);
            j->sizes[j->size_list_count++] = optarg;
            break;
        case 'h': (void)fputs(usage, stdout); exit(finish(EXIT_SUCCESS));
        case 'V': printf("lazuli %s\n", lz_version()); exit(finish(EXIT_SUCCESS));
        default: REFUSE("the options are wrong");
        }
    }
    if (optind == argc) REFUSE("a command is needed");
    const command *c = commands, *end = commands + sizeof commands / sizeof *commands;
    while (c < end && strcmp(argv[optind], c->name) != 0) c++;
    if (c == end) REFUSE("there is no command '%s'", argv[optind]);
    for (const struct option *o = options; o->name; o++)
        if (is_given[o->val] && !strchr(c->options, o->val)) REFUSE("%s takes no --%s", c->name, o->name);
    if (c->takes_program != (++optind < argc))
        REFUSE("%s %s", c->name, c->takes_program ? "needs a program" : "takes no arguments");
    if (c->act == build && (!j->output || optind + 1 < argc))
        REFUSE("build needs a program, -o DIR/NAME and no arguments");
    return c;
}

static void load(job *j, const command *c, char **words, int count) {
    int from_input = 0;
    for (int i = 0; i < count; i++) from_input += !strcmp(words[i], "-");
    if (from_input > 1) REFUSE("only one file can come from standard input");
    lz_context *ctx = j->context = lz_context_create();
    require(ctx, ctx && (!j->device || !lz_set_device(ctx, j->device)));
    if (j->has_seed) lz_manual_seed(ctx, j->seed);
    j->program = lz_program_load(ctx, strcmp(*words, "-") ? *words : "/dev/stdin");
    require(ctx, j->program);
    if (j->function) {
        lz_program *first = j->program;
        j->program = lz_program_function(first, j->function);
        require(ctx, j->program);
        lz_program_destroy(first);
    }
    if (c->act == build) return;
    if (count > 1 || c->act == run) {
        j->args = read_arguments(ctx, j->program, words + 1, count - 1);
        return;
    }
    int wanted = lz_program_examples(j->program, NULL, 0);
    require(ctx, wanted >= 0);
    j->args = (tensor_list){allocate((size_t)wanted, sizeof(lz_tensor)), .count = wanted};
    require(ctx, lz_program_examples(j->program, j->args.items, wanted) == wanted);
}

int main(int argc, char **argv) {
    job j = {.stage = LZ_STAGE_OPTIMIZED, .runs = 10};
    const command *c = parse_options(argc, argv, &j);
    if (c->takes_program) load(&j, c, argv + optind, argc - optind);
    int status = c->act(&j);
    free(j.args.items);
    lz_program_destroy(j.program);
    lz_context_destroy(j.context);
    return finish(status);
}
