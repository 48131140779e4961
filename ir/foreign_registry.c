/* Reading a foreign op's signature, and the process's table of registrations. */
#include <pthread.h>

#include "ir/foreign.h"
#include "ir/scanner.h"
#include "support/forks.h"

enum { MAX_SIGNATURE_BYTES = 4096, RESULT_PLACE = -1 /* until the operands are counted */ };

/* Entries never change once they are counted, so readers take no lock. */
static const lz_foreign_op *registrations[LZ_MAX_FOREIGN_OPS];
static _Atomic int registration_count;
static pthread_mutex_t writer_lock = PTHREAD_MUTEX_INITIALIZER;

const lz_foreign_op *foreign_numbered(int64_t serial) {
    return serial >= 0 && serial < registration_count ? registrations[serial] : NULL;
}

const lz_foreign_op *foreign_named(const char *name, size_t length) {
    for (int i = registration_count; i--;)
        if (strlen(registrations[i]->name) == length && !memcmp(registrations[i]->name, name, length))
            return registrations[i];
    return NULL;
}

static void parse_parameter(scanner *in, lz_foreign_op *op) {
    if (op->parameter_count == MAX_FOREIGN_PARAMETERS)
        REFUSE(in, "a function may have at most %d parameters", MAX_FOREIGN_PARAMETERS);
    foreign_parameter *p = &op->parameters[op->parameter_count++];
    bool is_result = scan_accept(in, "out");
    p->dtype = scan_dtype(in);
    char next = scan_peek(in);
    p->passing = is_result || next == '[' ? PASS_BUFFER : next == ',' || next == ')' ? PASS_VALUE : PASS_SIZE;
    for (; p->passing == PASS_BUFFER && scan_item(in, p->rank); p->rank++) {
        if (p->rank == LZ_MAX_RANK) REFUSE(in, "a buffer may have at most %d dimensions", LZ_MAX_RANK);
        p->sizes[p->rank] = scan_extent(in);
    }
    if (p->passing == PASS_VALUE && is_half(p->dtype)) REFUSE(in, "a 16-bit float can only be passed in a buffer");
    if (p->passing == PASS_SIZE) {
        p->sizes[0] = scan_extent(in);
        if (p->dtype != LZ_INT32 && p->dtype != LZ_INT64) REFUSE(in, "a size is int32 or int64");
    } else if (is_result) {
        p->place = RESULT_PLACE;
    } else {
        if (op->arity == MAX_OPERANDS) REFUSE(in, "an op may have at most %d operands", MAX_OPERANDS);
        op->places[p->place = op->arity++] = p;
    }
}

/* An operand must give each letter its value, by having it alone as a size. */
static void require_bound_letters(scanner *in, const lz_foreign_op *op) {
    if (op->symbols.atom_count > SIZE_LETTERS) REFUSE(in, "a signature's sizes cannot use floor, min or max");
    bool is_bound[SIZE_LETTERS] = {0};
    for (int k = 0; k < op->arity; k++)
        for (int i = 0; i < op->places[k]->rank; i++) {
            int letter = extent_atom(&op->symbols, op->places[k]->sizes[i]);
            if (letter >= 0) is_bound[letter] = true;
        }
    for (const foreign_parameter *p = op->parameters; p < op->parameters + op->parameter_count; p++)
        for (int i = 0; i < p->rank + (p->passing == PASS_SIZE); i++) {
            const polynomial *size = is_constant(p->sizes[i]) ? NULL : polynomial_of(&op->symbols, p->sizes[i]);
            for (int t = 0; size && t < size->term_count; t++)
                for (int d = 0; d < size->terms[t].degree; d++)
                    if (!is_bound[size->terms[t].atoms[d]])
                        REFUSE(in, "no operand has the size `%c`", 'a' + size->terms[t].atoms[d]);
        }
}

typedef struct reading {
    scanner in;
    lz_foreign_op *op;
} reading;

static void parse_signature(void *state) {
    static const char letters[SIZE_LETTERS + 1] = "abcdefghijklmnopqrstuvwxyz";
    scanner *in = &((reading *)state)->in;
    lz_foreign_op *op = ((reading *)state)->op;
    for (int i = 0; i < SIZE_LETTERS; i++)
        scan_define(in, (definition){{letters + i, 1}, .extent = extent_variable(in->symbols, ATOM_SIZE, 1)});

    bool is_void = scan_accept(in, "void");
    lz_dtype returned = is_void ? LZ_INFER : scan_dtype(in);
    scan_expect(in, "(");
    do parse_parameter(in, op);
    while (scan_accept(in, ","));
    scan_expect(in, ")");
    if (scan_peek(in) || in->at != in->end) REFUSE(in, "nothing may follow the parameters");
    if (!op->arity) REFUSE(in, "an op needs an operand");

    for (foreign_parameter *p = op->parameters; p < op->parameters + op->parameter_count; p++) {
        if (p->place != RESULT_PLACE) continue;
        if (op->result_count == MAX_FOREIGN_RESULTS) REFUSE(in, "at most %d buffers can be `out`", MAX_FOREIGN_RESULTS);
        op->places[p->place = op->arity + op->result_count++] = p;
    }
    op->returned = (foreign_parameter){PASS_RETURN, returned, op->arity};
    op->returns_status = op->result_count && !is_void;
    if (op->returns_status && returned != LZ_INT32)
        REFUSE(in, "a function with an `out` buffer returns void, or an int32 status");
    if (!op->result_count && (is_void || is_half(returned)))
        REFUSE(in, "a function that returns %s needs an `out` buffer", is_void ? "void" : lz_dtype_name(returned));
    if (!op->result_count) op->places[op->arity + op->result_count++] = &op->returned;
    require_bound_letters(in, op);
}

static bool read_signature(lz_foreign_op *op, const char *signature, failure *f) {
    size_t length = strnlen(signature, MAX_SIGNATURE_BYTES + 1);
    if (length > MAX_SIGNATURE_BYTES)
        return fail(f, LZ_ERROR_LIMIT, "a signature may have at most %d bytes", MAX_SIGNATURE_BYTES);
    failure problem = {0};
    arena scratch = {&problem};
    op->symbols.failure = &problem;
    reading r = {{&scratch, &op->symbols, signature, signature + length, signature, signature}, op};
    bool is_read = attempt(&problem, parse_signature, &r);
    op->symbols.failure = NULL;
    arena_free(&scratch);
    return is_read || fail(f, problem.status == LZ_ERROR_FORMAT ? LZ_ERROR_ARGUMENT : problem.status,
                           "column %d of the signature: %s", (int)(r.in.blamed - signature) + 1, problem.message);
}

static bool take_description(lz_foreign_op *op, failure *f) {
    const char *name = op->declared.name ? op->declared.name : "", *signature = op->declared.signature;
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.");
    if (!length || length > MAX_FOREIGN_NAME || name[length])
        return fail(f, LZ_ERROR_ARGUMENT, "a name is 1 to %d letters, digits, `_` and `.`", MAX_FOREIGN_NAME);
    memcpy(op->name, name, length);
    op->declared.name = op->declared.signature = NULL;
    if (!signature || !op->declared.function)
        return fail(f, LZ_ERROR_ARGUMENT, "the signature or the function is NULL");
    if (!read_signature(op, signature, f)) return false;
    for (int k = 0; op->declared.partials.call && k <= op->arity; k++)
        if (op->places[k]->rank || op->result_count > 1)
            return fail(f, LZ_ERROR_ARGUMENT, "only a pointwise op with one result can have `partials`");
    return true;
}

static bool publish(lz_foreign_op *op, failure *f) {
    forks_postpone();
    pthread_mutex_lock(&writer_lock);
    bool has_room = (op->number = registration_count) < LZ_MAX_FOREIGN_OPS;
    if (has_room) registrations[op->number] = op;
    registration_count += has_room;
    pthread_mutex_unlock(&writer_lock);
    forks_allow();
    return has_room || fail(f, LZ_ERROR_LIMIT, "a process may register at most %d foreign ops", LZ_MAX_FOREIGN_OPS);
}

const lz_foreign_op *foreign_register(const lz_foreign *declared, rule_runner run_rule, failure *f) {
    lz_foreign_op *op = memory_zeroed(sizeof *op);
    if (!op) return fail_memory(f), NULL;
    op->declared = *declared;
    op->run_rule = run_rule;
    if (take_description(op, f) && publish(op, f)) return op;
    symbols_free(&op->symbols);
    memory_free(op);
    return NULL;
}
