/* lz_scan, lz_while_loop, lz_cond and lz_checkpoint. */
#include <inttypes.h>

#include "ops/arguments.h"
#include "ops/transforms/body.h"

static bool add_all(recording *r, argument_kind kind, const lz_tensor *args, int count) {
    for (int i = 0; i < count; i++)
        if (!recording_add(r, kind, args[i])) return false;
    return true;
}

static bool has_room(recording *r, int count, const lz_tensor *results, int capacity) {
    if (count >= 0 && count > (results ? capacity : 0))
        return REFUSE(&r->work, LZ_ERROR_ARGUMENT, "there are %d results, but room for %d", count,
                      results ? capacity : 0);
    return count >= 0;
}

/* `was` and `is` say what the two are, such as "was" and "the body makes it". */
static bool check_alike(recording *r, const char *what, const node_list *first, const char *was,
                        const node_list *second, const char *is, int count) {
    symbols *s = &recorder_of(r->work.context)->symbols;
    for (int i = 0; i < count; i++) {
        const node *x = first->items[i], *y = second->items[i];
        value_type type = type_of_node(x);
        if (type_fits(s, y, &type)) continue;
        return REFUSE(&r->work, LZ_ERROR_ARGUMENT, "%s %d %s %s%s, but %s %s%s", what, i, was, lz_dtype_name(x->dtype),
                      shape_describe(s, x->rank, shape_of(x)).text, is, lz_dtype_name(y->dtype),
                      shape_describe(s, y->rank, shape_of(y)).text);
    }
    return true;
}

static bool check_carried(recording *r, int count) {
    const control *c = &r->control;
    return check_alike(r, "carried tensor", &c->arguments[CARRIED], "starts as", &c->outputs[0], "the body makes it",
                       count);
}

/* One bool, from a tensor of any dtype with one element. */
static lz_tensor as_flag(recording *r, lz_tensor t, const char *what) {
    lz_context *ctx = r->work.context;
    const tensor *x = op_argument_in(ctx, t);
    if (x &&
        (x->is_nested || !extent_equal(symbols_of(x), shape_volume(symbols_of(x), x->view.rank, x->view.sizes), 1)))
        fail(failure_of(x), LZ_ERROR_ARGUMENT, "%s must have one element, but has shape %s", what,
             shape_describe(symbols_of(x), x->view.rank, x->view.sizes).text);
    if (!x || failure_of(x)->status) return op_failed(ctx, r->work.name);
    node *flag = ir_cast(builder_of(x), ir_reshape(builder_of(x), tensor_read(x), 0, NULL), LZ_BOOL);
    return op_result(ctx, r->work.name, flag, NULL);
}

/* ---- scan ---- */

static bool find_length(recording *r, const lz_tensor *xs, int count, int64_t given) {
    symbols *s = &recorder_of(r->work.context)->symbols;
    r->control.length = take_size(&recorder_of(r->work.context)->builder, given);
    if (s->failure->status) return build_scope_failed(&r->work);
    if (!extent_at_most(s, 0, r->control.length) || !extent_at_most(s, r->control.length, LZ_MAX_ELEMENTS))
        return REFUSE(&r->work, LZ_ERROR_ARGUMENT, "the length must be from 0 to 2^48, but is %" PRId64,
                      extent_hint(s, r->control.length));
    for (int i = 0; i < count; i++) {
        const tensor *x = op_argument_in(r->work.context, xs[i]);
        if (!x) return build_scope_failed(&r->work);
        if (!x->view.rank || x->is_nested)
            return REFUSE(&r->work, LZ_ERROR_ARGUMENT, "scanned tensor %d %s", i,
                          x->is_nested ? "is nested, so its slices differ in shape" : "has no dimension to scan");
        if (!i && !given) r->control.length = x->view.sizes[0];
        if (!extent_equal(s, x->view.sizes[0], r->control.length))
            return REFUSE(&r->work, LZ_ERROR_ARGUMENT,
                          "there are %" PRId64 " steps, but scanned tensor %d has %" PRId64,
                          extent_hint(s, r->control.length), i, extent_hint(s, x->view.sizes[0]));
    }
    return true;
}

static int record_scan(recording *r, lz_function f, lz_scan_options options, const lz_tensor *args, int count) {
    int carried = options.carry_count;
    if (carried < 0 || carried > count)
        return -!REFUSE(&r->work, LZ_ERROR_ARGUMENT, "%d of %d arguments cannot be carried", carried, count);
    const lz_tensor *xs = count ? args + carried : NULL;
    r->control.is_reversed = options.is_reversed;
    if (!find_length(r, xs, count - carried, options.length) || !add_all(r, CARRIED, args, carried) ||
        !add_all(r, SLICED, xs, count - carried) || !recording_open(r))
        return -1;
    int returned = recording_call(r, f, NULL, count);
    if (returned >= 0 && returned < carried)
        return -!REFUSE(&r->work, LZ_ERROR_ARGUMENT, "it carries %d tensors, but the body returns %d", carried,
                        returned);
    if (returned < 0 || !recording_output(r, 0, r->handles, returned) || !check_carried(r, carried)) return -1;
    for (int k = carried; k < returned; k++)
        if (r->are_nested.items[k])
            return -!REFUSE(&r->work, LZ_ERROR_UNSUPPORTED, "result %d is nested, so it cannot be stacked", k);
    return returned;
}

int lz_scan(lz_context *ctx, lz_function f, lz_scan_options options, const lz_tensor *args, int count,
            lz_tensor *results, int capacity) {
    if (!ctx) return -1;
    recording r;
    int returned =
        recording_begin(&r, ctx, "scan", OP_SCAN, args, count) ? record_scan(&r, f, options, args, count) : -1;
    return recording_end(&r, has_room(&r, returned, results, capacity) && recording_finish(&r, returned), results,
                         returned);
}

/* ---- while_loop ---- */

/* The answer, or an error. */
static lz_tensor ask(recording *r, lz_function condition, const lz_tensor *carried, int count) {
    int returned = recording_call(r, condition, carried, count);
    if (returned == 1) return as_flag(r, r->handles[0], "the condition");
    if (returned >= 0) REFUSE(&r->work, LZ_ERROR_ARGUMENT, "the condition must return one tensor, not %d", returned);
    return LZ_NONE;
}

static bool is_answer(lz_tensor flag) {
    return !is_none(flag) && !lz_check(flag);
}

/* The loop carries its condition too, which the body works out anew from its own results. */
static bool record_while(recording *r, lz_function condition, lz_function body, const lz_tensor *carried, int count) {
    lz_tensor *next = ARENA_NEW(&r->work.arena, lz_tensor, count + 1);
    if (!next) return build_scope_failed(&r->work);
    lz_tensor first = ask(r, condition, count ? carried : next, count);
    r->control.condition = count;
    if (!is_answer(first) || !add_all(r, CARRIED, carried, count) || !recording_add(r, CARRIED, first) ||
        !recording_open(r))
        return false;
    int returned = recording_call(r, body, NULL, count);
    if (returned >= 0 && returned != count)
        return REFUSE(&r->work, LZ_ERROR_ARGUMENT, "it carries %d tensors, but the body returns %d", count, returned);
    if (returned < 0 || !recording_output(r, 0, r->handles, count) || !check_carried(r, count)) return false;
    lz_tensor flag = ask(r, condition, memcpy(next, r->handles, sizeof *next * count), count);
    return is_answer(flag) && recording_output(r, 0, &flag, 1);
}

int lz_while_loop(lz_context *ctx, lz_function condition, lz_function body, const lz_tensor *carried, int count,
                  lz_tensor *results) {
    if (!ctx) return -1;
    recording r;
    bool is_well = recording_begin(&r, ctx, "while_loop", OP_WHILE, carried, count) &&
                   has_room(&r, count, results, count) && record_while(&r, condition, body, carried, count) &&
                   recording_finish(&r, count);
    return recording_end(&r, is_well, results, count);
}

/* ---- cond and checkpoint ---- */

/* Returns the number of results, or -1. */
static int record_side(recording *r, int side, lz_function f, int count) {
    int returned = recording_call(r, f, NULL, count);
    return returned >= 0 && recording_output(r, side, r->handles, returned) ? returned : -1;
}

static int record_cond(recording *r, lz_tensor predicate, lz_function yes, lz_function no, const lz_tensor *args,
                       int count) {
    lz_tensor flag = as_flag(r, predicate, "the predicate");
    if (lz_check(flag) || !recording_add(r, CAPTURED, flag) || !add_all(r, CAPTURED, args, count) || !recording_open(r))
        return -1;
    r->hidden_count = 1;
    int first = record_side(r, 0, yes, count), second = first < 0 ? -1 : record_side(r, 1, no, count);
    if (second >= 0 && second != first)
        return -!REFUSE(&r->work, LZ_ERROR_ARGUMENT, "one branch returns %d tensors, and the other %d", first, second);
    const node_list *outputs = r->control.outputs;
    bool agree =
        second >= 0 && check_alike(r, "result", &outputs[0], "of one branch is", &outputs[1], "the other's is", first);
    return agree ? first : -1;
}

int lz_cond(lz_tensor predicate, lz_function yes, lz_function no, const lz_tensor *args, int count, lz_tensor *results,
            int capacity) {
    if (!predicate.context) return -1;
    recording r;
    int returned = recording_begin(&r, predicate.context, "cond", OP_COND, args, count)
                       ? record_cond(&r, predicate, yes, no, args, count)
                       : -1;
    return recording_end(&r, has_room(&r, returned, results, capacity) && recording_finish(&r, returned), results,
                         returned);
}

int lz_checkpoint(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *results, int capacity) {
    if (!ctx) return -1;
    recording r;
    bool is_open = recording_begin(&r, ctx, "checkpoint", OP_CHECKPOINT, args, count) &&
                   add_all(&r, CAPTURED, args, count) && recording_open(&r);
    int returned = is_open ? record_side(&r, 0, f, count) : -1;
    return recording_end(&r, has_room(&r, returned, results, capacity) && recording_finish(&r, returned), results,
                         returned);
}
