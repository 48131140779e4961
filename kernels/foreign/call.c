#include "kernels/foreign/call.h"

#include <ffi.h>
#include <math.h>
#include <pthread.h>

/* One lock for all the functions that are not thread-safe, since several may share a library's state. */
static pthread_mutex_t unsafe_lock = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local bool has_unsafe_lock;

/* In the child of a fork, another thread that had the lock has gone. */
static void renew_unsafe_lock(void) {
    if (!has_unsafe_lock) pthread_mutex_init(&unsafe_lock, NULL);
}

static void prepare_for_forks(void) {
    pthread_atfork(NULL, NULL, renew_unsafe_lock);
}

static void lock_unsafe(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_forks);
    pthread_mutex_lock(&unsafe_lock);
    has_unsafe_lock = true;
}

static void unlock_unsafe(void) {
    has_unsafe_lock = false;
    pthread_mutex_unlock(&unsafe_lock);
}

typedef struct invocation {
    const lz_foreign_op *op;
    const routine_batch *batch;
    int32_t narrow_sizes[MAX_FOREIGN_PARAMETERS];
    ffi_type *types[MAX_FOREIGN_PARAMETERS];
    ffi_cif interface;
} invocation;

static ffi_type *type_of(lz_dtype dtype) {
    switch (dtype) {
    case LZ_BOOL:
    case LZ_UINT8: return &ffi_type_uint8;
    case LZ_UINT16: return &ffi_type_uint16;
    case LZ_UINT32: return &ffi_type_uint32;
    case LZ_UINT64: return &ffi_type_uint64;
    case LZ_INT8: return &ffi_type_sint8;
    case LZ_INT16: return &ffi_type_sint16;
    case LZ_INT32: return &ffi_type_sint32;
    case LZ_INT64: return &ffi_type_sint64;
    case LZ_FLOAT32: return &ffi_type_float;
    case LZ_FLOAT64: return &ffi_type_double;
    case LZ_COMPLEX64: return &ffi_type_complex_float;
    case LZ_COMPLEX128: return &ffi_type_complex_double;
    default: return &ffi_type_void;
    }
}

/* libffi widens a small integer to a whole word, so nothing returns straight into an element. */
typedef union returned {
    ffi_sarg integer;
    double parts[2];
} returned;

static void store(char *element, lz_dtype dtype, const returned *r) {
    switch (dtype) {
    case LZ_BOOL: *element = (uint8_t)r->integer != 0; break;
    case LZ_UINT8:
    case LZ_INT8: *element = (char)r->integer; break;
    case LZ_UINT16:
    case LZ_INT16: *(int16_t *)element = (int16_t)r->integer; break;
    case LZ_UINT32:
    case LZ_INT32: *(int32_t *)element = (int32_t)r->integer; break;
    default: memcpy(element, r, (size_t)dtype_bytes(dtype));
    }
}

static int call_once(void *user, char *const *pointers) {
    invocation *v = user;
    const lz_foreign_op *op = v->op;
    void *arguments[MAX_FOREIGN_PARAMETERS];
    for (int i = 0; i < op->parameter_count; i++) {
        const foreign_parameter *p = &op->parameters[i];
        arguments[i] = p->passing == PASS_VALUE    ? (void *)pointers[p->place]
                       : p->passing == PASS_BUFFER ? (void *)&pointers[p->place]
                       : p->dtype == LZ_INT32      ? (void *)&v->narrow_sizes[i]
                                                   : (void *)&v->batch->parameters[i];
    }
    returned r;
    ffi_call(&v->interface, op->declared.function, &r, arguments);
    if (op->places[op->arity] == &op->returned) store(pointers[op->arity], op->returned.dtype, &r);
    return op->returns_status ? (int32_t)r.integer : 0;
}

/* libffi costs more than most of libm's functions do, so their usual signature is called directly. */
static bool call_directly(const lz_foreign_op *op, char *const *pointers, const int64_t *loop) {
    const foreign_parameter *x = op->parameters;
    if (op->parameter_count != 1 || x->passing != PASS_VALUE || x->dtype != op->returned.dtype) return false;
#define CALL_EACH(type) \
    for (int64_t i = 0; i < loop[0]; i++) \
    *(type *)(pointers[1] + i * loop[2]) = ((type(*)(type))op->declared.function)(*(type *)(pointers[0] + i * loop[1]))
    if (x->dtype == LZ_FLOAT32) CALL_EACH(float);
    if (x->dtype == LZ_FLOAT64) CALL_EACH(double);
    return x->dtype == LZ_FLOAT32 || x->dtype == LZ_FLOAT64;
}

static int call_innermost_loop(void *user, char *const *pointers) {
    const invocation *v = user;
    routine_batch innermost = *v->batch;
    innermost.pointers = pointers;
    innermost.loops += (ptrdiff_t)(innermost.loop_count - 1) * (1 + innermost.pointer_count);
    return call_directly(v->op, pointers, innermost.loops) ? 0 : routine_repeat(&innermost, 1, call_once, user);
}

static int run(const routine_batch *batch) {
    const lz_foreign_op *op = foreign_of(batch->node);
    invocation v = {op, batch};
    for (int i = 0; i < op->parameter_count; i++) {
        v.types[i] = op->parameters[i].passing == PASS_BUFFER ? &ffi_type_pointer : type_of(op->parameters[i].dtype);
        v.narrow_sizes[i] = (int32_t)batch->parameters[i];
    }
    /* This fails only for a malformed structure type or an unknown ABI. */
    ffi_prep_cif(&v.interface, FFI_DEFAULT_ABI, (unsigned)op->parameter_count, type_of(op->returned.dtype), v.types);
    if (!op->declared.is_thread_safe) lock_unsafe();
    int status = batch->loop_count ? routine_repeat(batch, batch->loop_count - 1, call_innermost_loop, &v)
                                   : call_once(&v, batch->pointers);
    if (!op->declared.is_thread_safe) unlock_unsafe();
    return status;
}

/* Its work is a guess from the size of its first buffer. */
static void describe(symbols *s, const tuning *t, const node *n, routine_form *form) {
    const lz_foreign_op *op = foreign_of(n);
    *form = (routine_form){.name = op->name,
                           .result_count = op->result_count,
                           .axis = NO_AXIS,
                           .size_count = op->parameter_count,
                           .work = t->foreign_element_work,
                           .is_thread_safe = op->declared.is_thread_safe,
                           .may_take_long = true};
    for (int k = 0; k < op->arity + op->result_count; k++) form->core_ranks[k] = op->places[k]->rank;
    foreign_sizes(s, n, form->sizes);
    const node *x = n->operands[0];
    for (int i = x->rank - form->core_ranks[0]; i < x->rank; i++)
        form->work *= fmax((double)extent_hint(s, shape_of(x)[i]),
                           is_constant(shape_of(x)[i]) ? 0 : (double)t->least_typical_size);
    form->work += op_table[OP_FOREIGN].cost;
}

const routine foreign_routine = {describe, .run = run};
