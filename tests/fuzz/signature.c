/* An input is a foreign op's signature. It is refused with a column, or the op calls a function of just that
 * signature, which must get the sizes that it names and may touch every byte of its buffers. */
#include <ffi.h>

#include "tests/fuzz/fuzz.h"

/* A registration is for life, so this target needs the table itself in order to empty it. */
#include "ir/foreign_registry.c" // NOLINT(bugprone-suspicious-include)

enum { MOST_ELEMENTS = 1 << 10, BATCH = 2 };

typedef struct callee {
    const lz_foreign_op *op;
    int64_t sizes[MAX_FOREIGN_PARAMETERS][1 + LZ_MAX_RANK]; /* the batch, and then the core or the value */
    ffi_type *types[MAX_FOREIGN_PARAMETERS];
    ffi_cif interface;
    int calls;
} callee;

static ffi_type *c_type(lz_dtype dtype) {
    ffi_type *integers[] = {
        [1] = &ffi_type_uint8, [2] = &ffi_type_sint16, [4] = &ffi_type_sint32, [8] = &ffi_type_sint64};
    ffi_type *others[] = {[LZ_FLOAT32] = &ffi_type_float,
                          [LZ_FLOAT64] = &ffi_type_double,
                          [LZ_COMPLEX64] = &ffi_type_complex_float,
                          [LZ_COMPLEX128] = &ffi_type_complex_double};
    if (dtype == LZ_INFER) return &ffi_type_void;
    return kind_of(dtype) <= KIND_INTEGER ? integers[lz_dtype_size(dtype)] : others[dtype];
}

static size_t core_bytes(const callee *c, int index) {
    size_t bytes = lz_dtype_size(c->op->parameters[index].dtype);
    for (int i = 1; i <= c->op->parameters[index].rank; i++) bytes *= (size_t)c->sizes[index][i];
    return bytes;
}

static void answer(ffi_cif *interface, void *returned, void **arguments, void *state) {
    callee *c = state;
    c->calls++;
    if (interface->rtype != &ffi_type_void)
        memset(returned, 0, (size_t)larger((int64_t)interface->rtype->size, sizeof(ffi_arg)));
    for (int i = 0; i < c->op->parameter_count; i++) {
        const foreign_parameter *p = &c->op->parameters[i];
        if (p->passing == PASS_SIZE) {
            int64_t size = p->dtype == LZ_INT32 ? *(int32_t *)arguments[i] : *(int64_t *)arguments[i];
            REQUIRE(size == c->sizes[i][1], "parameter %d is wrong\n", i);
            continue;
        }
        char *bytes = p->passing == PASS_BUFFER ? *(char **)arguments[i] : arguments[i];
        for (size_t at = 0; at < core_bytes(c, i); at++) {
            if (p->passing == PASS_BUFFER && p->place >= c->op->arity) bytes[at] = 0;
            REQUIRE(!bytes[at], "parameter %d is wrong\n", i);
        }
    }
}

/* Gives each letter a small value. Returns whether every buffer is then small too. */
static bool choose_sizes(callee *c, unsigned dice) {
    extent letters[SIZE_LETTERS];
    for (int i = 0; i < SIZE_LETTERS; i++) letters[i] = extent_of(roll(&dice, 4));
    symbols numbers = {.failure = &(failure){0}};
    bool are_small = true;
    for (int k = 0; k < c->op->parameter_count; k++) {
        const foreign_parameter *p = &c->op->parameters[k];
        double volume = 1;
        c->sizes[k][0] = BATCH;
        c->types[k] = p->passing == PASS_BUFFER ? &ffi_type_pointer : c_type(p->dtype);
        for (int i = 0; i < p->rank + (p->passing == PASS_SIZE); i++)
            c->sizes[k][1 + i] = constant_of(extent_import(&numbers, &c->op->symbols, p->sizes[i], letters));
        for (int i = 0; i < p->rank; i++) volume *= (double)larger(c->sizes[k][1 + i], 1);
        are_small &= volume <= MOST_ELEMENTS;
    }
    symbols_free(&numbers);
    return are_small;
}

static void check_call(lz_context *ctx, callee *c, ffi_closure *closure, unsigned dice) {
    const lz_foreign_op *op = c->op;
    bool is_small_call = choose_sizes(c, dice);
    ffi_prep_cif(&c->interface, FFI_DEFAULT_ABI, (unsigned)op->parameter_count, c_type(op->returned.dtype), c->types);
    ffi_prep_closure_loc(closure, &c->interface, answer, c, (void *)op->declared.function);
    lz_tensor args[MAX_OPERANDS];
    for (int k = 0; k < op->arity; k++) {
        const foreign_parameter *p = op->places[k];
        args[k] = lz_zeros(ctx, (lz_ints){c->sizes[p - op->parameters], 1 + p->rank}, p->dtype);
    }
    lz_tensor results[LZ_MAX_FOREIGN_RESULTS] = {0};
    int count = lz_foreign_call_several(ctx, op, args, op->arity, results, COUNT_OF(results));
    lz_tensor result = results[count > 0 ? roll(&dice, count) : 0];
    lz_status status = count < 0 ? lz_error_status(ctx) : LZ_OK;
    REQUIRE(status == LZ_OK || status == LZ_ERROR_ARGUMENT || status == LZ_ERROR_LIMIT, "%s\n", lz_error(ctx));
    if (status != LZ_OK || !is_small_call) return;
    REQUIRE(lz_eval(result) == LZ_OK, "%s\n", lz_error(ctx));
    REQUIRE(c->calls || !lz_numel(result), "the function was never called\n");
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const char *const samples[] = {"float64(float64)", "complex64(int32 n, bool[n], int32 1, int16)",
                                          "void(float16[n], int64 n, uint8[k], out float32[n - k + 1])",
                                          "int32(out int8[m, 2*n], complex128[m, n], float32)"};
    static const char *const pieces[] = {", ",  "float32, ", "int64[a, b], ", "int32 n, ", "out ", "[]", "n, ",
                                         "0, ", "*n",        " + 1",          " - k",      "(",    ")",  "bfloat16"};
    const char *sample = samples[roll(&seed, COUNT_OF(samples))];
    if (!roll(&seed, 8) && strlen(sample) <= capacity) memcpy(data, sample, size = strlen(sample));
    return mutate_by_pieces(pieces, COUNT_OF(pieces), data, size, capacity, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lz_context *ctx = interpreting_context();
    char *signature = strndup((const char *)data, size);
    void *entry;
    ffi_closure *closure = ffi_closure_alloc(sizeof *closure, &entry);
    callee c = {lz_foreign_register(ctx, &(lz_foreign){"fuzz", signature, (void (*)(void))entry, size % 2})};
    REQUIRE(c.op || strstr(lz_error(ctx), "column ") || size > MAX_SIGNATURE_BYTES, "%s\n", lz_error(ctx));
    if (c.op) check_call(ctx, &c, closure, (unsigned)hash_bytes(0, data, size));
    lz_context_destroy(ctx);
    if (c.op) symbols_free((symbols *)&c.op->symbols);
    memory_free((void *)c.op);
    registration_count = 0;
    ffi_closure_free(closure);
    free(signature);
    return 0;
}
