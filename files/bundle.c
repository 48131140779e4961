/* The functions of one file, their cases and their names. */
#include <stdio.h>
#include <stdlib.h>

#include "files/portable.h"

const char *const port_names[PORT_KINDS] = {"tensor", "nested", "number", "fixed number"};

short_name key_of_case(const char *key, int ordinal) {
    short_name name;
    (void)snprintf(name.text, sizeof name.text, ordinal ? "%s.%d" : "%s", key, ordinal);
    return name;
}

short_name name_of_constant(int ordinal, int id) {
    short_name of_node;
    (void)snprintf(of_node.text, sizeof of_node.text, "%%%d", id);
    return key_of_case(of_node.text, ordinal);
}

bool take_back_error(lz_context *ctx) {
    return fail(&ctx->failure, lz_error_status(ctx), "%.500s", lz_error(ctx));
}

bundle *bundle_create(lz_context *ctx) {
    bundle *b = memory_allocate(sizeof *b);
    if (b)
        *b = (bundle){ctx, {&ctx->failure}, .references = 1};
    else
        fail_memory(&ctx->failure);
    return b;
}

void bundle_release(bundle *b) {
    if (!b || --b->references) return;
    for (const portable_function *f = b->functions; f; f = f->next) {
        if (f->imported) f->imported->destroy(f->imported);
        for (portable *p = f->cases; p; p = p->next) {
            for (int i = 0; p->constants && i < p->body.graph.node_count; i++)
                if (!is_none(p->constants[i])) lz_release(p->constants[i]);
            owned_graph_free(&p->body);
        }
    }
    arena_free(&b->arena);
    memory_free(b);
}

static const char *copy_name(bundle *b, const char *what, const char *name, int index) {
    char digits[16];
    (void)snprintf(digits, sizeof digits, "%d", index);
    if (name && !*name) fail(&b->context->failure, LZ_ERROR_ARGUMENT, "the name of %s %d is empty", what, index);
    if (!name) name = digits;
    return b->context->failure.status ? NULL : arena_copy(&b->arena, name, strlen(name) + 1);
}

portable_function *bundle_find_function(const bundle *b, const char *name) {
    portable_function *f = b->functions;
    while (f && strcmp(f->name, name) != 0) f = f->next;
    return f;
}

portable_function *bundle_add_function(bundle *b, const char *name) {
    failure *problem = &b->context->failure;
    portable_function **link = &b->functions;
    int count = 0;
    for (; *link; count++) link = &(*link)->next;
    if (count == MAX_FUNCTIONS) fail(problem, LZ_ERROR_LIMIT, "a file may have at most %d functions", MAX_FUNCTIONS);
    const char *own = copy_name(b, "function", name, count);
    if (own && bundle_find_function(b, own)) fail(problem, LZ_ERROR_ARGUMENT, "two functions are named %.100s", own);
    portable_function *f = problem->status ? NULL : ARENA_NEW(&b->arena, portable_function, 1);
    if (f) *(*link = f) = (portable_function){b, own};
    return f;
}

portable *function_add_case(portable_function *f) {
    failure *problem = &f->bundle->context->failure;
    portable **link = &f->cases;
    int count = 0;
    for (; *link; count++) link = &(*link)->next;
    if (count == MAX_CASES) fail(problem, LZ_ERROR_LIMIT, "a function may have at most %d cases", MAX_CASES);
    portable *p = problem->status ? NULL : ARENA_NEW(&f->bundle->arena, portable, 1);
    if (p)
        *(*link = p) =
            (portable){{{problem}, {problem}}, .seed = NO_NODE_ID, .counter = NO_NODE_ID, .words = NO_NODE_ID};
    return p;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char **bundle_copy_names(bundle *b, const char *what, const char *const *names, int count) {
    failure *f = &b->context->failure;
    const char **copies = ARENA_NEW(&b->arena, const char *, count + 1);
    for (int i = 0; !f->status && i < count; i++) {
        if (names && !names[i]) names = NULL;
        copies[i] = copy_name(b, what, names ? names[i] : NULL, i);
    }
    const char **sorted = f->status ? NULL : arena_copy(&b->arena, copies, sizeof *copies * (size_t)(count + 1));
    if (sorted) qsort(sorted, (size_t)count, sizeof *sorted, compare_names);
    for (int i = 1; sorted && i < count; i++)
        if (!strcmp(sorted[i - 1], sorted[i])) fail(f, LZ_ERROR_ARGUMENT, "two %ss are named %.100s", what, sorted[i]);
    return f->status ? NULL : copies;
}
