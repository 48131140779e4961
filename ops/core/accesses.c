/* The order in which a traced function reads and writes its arguments. A graph does not keep it, and a saved program
 * needs it for a call whose arguments share memory, since it cannot be traced again.
 *
 * Where the function uses an argument after writing to another, the argument's value passes through a copy. That node
 * is a read: such a call puts the argument's value at that point in its place. */
#include "ops/core/trace.h"

/* The entry of the argument whose storage is `s`, or NULL. */
static traced_storage *argument_entry(const trace *t, const storage *s) {
    int entry = trace_find_storage(t, s);
    return entry >= 0 && entry < t->call->storage_count && t->storages[entry].inner == s ? &t->storages[entry] : NULL;
}

static bool add_access(trace *t, const traced_storage *entry, bool is_write, node *value) {
    access_log *log = &t->accesses;
    if (!value) return false;
    if (!RESERVE(log->items, log->capacity, log->count + 1)) return fail_memory(&t->owner->failure);
    node_retain(value);
    log->items[log->count++] = (traced_access){is_write, t->call->forms[entry - t->storages].first_argument, value};
    return true;
}

bool accesses_note_use(lz_context *ctx, storage *s) {
    trace *t = ctx->tracing.trace;
    traced_storage *entry = argument_entry(t, s);
    if (!entry || entry->writes_seen == t->accesses.write_count) return true;
    node *read = node_copy(ctx, s->value);
    if (!add_access(t, entry, false, read)) return false;
    entry->writes_seen = t->accesses.write_count;
    storage_set_value(ctx, s, read);
    return true;
}

/* A transform gives its own arguments storages apart, so the order of a write inside one is not known. */
bool accesses_note_write(lz_context *ctx, const storage *s, node *value) {
    trace *t = ctx->tracing.trace;
    access_log *log = &t->accesses;
    traced_storage *entry = argument_entry(t, s);
    log->is_incomplete |= ctx->level_count && (entry || s->outer_storage);
    if (!entry) return true;
    bool follows_own_write =
        entry->is_written && entry->writes_seen == log->write_count && log->items[log->count - 1].is_write;
    /* This write may use a size that was measured since that one, and then it must stay behind the measure. */
    bool follows_measure = t->measure_count && t->measures[t->measure_count - 1].access_count == log->count;
    if (follows_own_write && !follows_measure) node_release(ctx, log->items[--log->count].value);
    entry->is_written = true;
    entry->writes_seen = ++log->write_count;
    return add_access(t, entry, true, value);
}

void accesses_free(trace *t) {
    for (int i = 0; i < t->accesses.count; i++) node_release(t->owner, t->accesses.items[i].value);
    memory_free(t->accesses.items);
}
