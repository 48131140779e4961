/* LAZULI_DUMP: a file for each form of each graph that is lowered, named PROCESS-GRAPH-ORDER-NAME. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ir/print.h"
#include "runtime/journal.h"

typedef struct dumper {
    const char *folder;
    int serial, order;
    text contents;
    failure *failure;
} dumper;

static void write_file(dumper *d, const char *name, const char *extension) {
    if (d->contents.failed) fail_memory(d->failure);
    if (d->failure->status) return;
    char path[PATH_MAX + 128]; /* one that is cut short is still too long to open */
    (void)snprintf(path, sizeof path, "%s/%d-%04d-%02d-%s.%s", d->folder, (int)getpid(), d->serial, d->order++, name,
                   extension);
    FILE *file = fopen(path, "we");
    bool is_written = file && (!d->contents.length || fputs(d->contents.data, file) >= 0);
    if ((file && fclose(file)) || !is_written)
        fail(d->failure, LZ_ERROR_FILE, "LAZULI_DUMP: cannot write %.300s: %m", path);
    text_clear(&d->contents);
}

static void write_pass(void *user, const char *pass, bool is_graph, const text *contents) {
    dumper *d = user;
    text_add_bytes(&d->contents, contents->data, (size_t)contents->length);
    d->contents.failed |= contents->failed;
    write_file(d, pass, is_graph ? "lz" : "txt");
}

plan *lower_and_dump(const executor *e, const graph *g, const target *t, lowering_options options, failure *f) {
    static _Atomic int serial;
    failure writing = {0};
    dumper d = {e->journal->dump_folder, ++serial, .failure = &writing};
    if (mkdir(d.folder, 0777) && errno != EEXIST)
        fail(&writing, LZ_ERROR_FILE, "LAZULI_DUMP: cannot make %.300s: %m", d.folder);
    target_print(&d.contents, t);
    write_file(&d, "target", "txt");
    graph_print(&d.contents, g);
    write_file(&d, "traced", "lz");
    plan *p = lower(g, t, (lowering_options){options.verifies, write_pass, &d, options.inputs}, f);
    if (p) {
        plan_print(&d.contents, p);
        write_file(&d, "plan", "txt");
        plan_explain(&d.contents, p);
        write_file(&d, "explain", "txt");
        plan_print_dot(&d.contents, p, NULL);
        write_file(&d, "plan", "dot");
        e->device->ops->print_kernels(e->device, &d.contents, p);
        write_file(&d, "kernels", e->device == cpu_device() ? "c" : "cl");
    }
    text_free(&d.contents);
    if (!writing.status) return p;
    plan_destroy(p);
    fail(f, writing.status, "%s", writing.message);
    return NULL;
}
