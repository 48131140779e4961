/* Sizes of a program's arguments that have been seen to vary. A trace gives each an atom, and so serves all values.
 *
 * Sizes of 0 and 1 stay constants, since they decide how axes broadcast and whether strides matter. Sizes that have
 * always been equal share an atom. A stride or a volume is a product of sizes where it can be. */
#include <stdlib.h>

#include "ops/core/trace.h"

enum { LEAST_FREE_SIZE = 2 };

/* ---- Choosing them ---- */

static int stride_word(const argument *a, int dim) {
    return size_word(a, a->tensor->view.rank + dim);
}

/* It follows the storage's device and form. */
static int volume_word(const argument *a) {
    return stride_word(a, a->tensor->view.rank) + 2;
}

static bool has_volume_word(const run_state *r, const argument *a) {
    const argument_storage *form = &r->forms[a->storage];
    return form->form == FORM_FIXED && &r->arguments[form->first_argument] == a;
}

static bool can_be_freed(const argument *a) {
    if (a->storage == NO_STORAGE || a->tensor->is_nested) return false;
    const view_info *view = &a->tensor->view;
    for (int i = 0; i < view->rank; i++)
        if (!is_constant(view->sizes[i]) || !is_constant(view->strides[i])) return false;
    return true;
}

/* Whether the variant's arguments have the call's dtypes, ranks and aliasing. */
static bool is_akin(const run_state *r, const variant *v) {
    bool is_same = v->signature_length == r->signature.word_count;
    for (const argument *a = r->arguments; is_same && a < r->arguments + r->argument_count; a++)
        is_same = v->signature[a->first_word] == r->signature.words[a->first_word];
    return is_same;
}

typedef struct word_history {
    uint64_t hash; /* of the values that it has had */
    bool has_varied;
    int position;
} word_history;

static void add_history(word_history *words, const run_state *r, const variant *list) {
    for (const variant *v = list; v; v = v->next) {
        if (!is_akin(r, v)) continue;
        for (int at = 0; at < v->signature_length; at++) {
            words[at].hash = hash_word(words[at].hash, (uint64_t)v->signature[at]);
            words[at].has_varied |= v->signature[at] != r->signature.words[at];
        }
        for (int i = 0; i < v->open_word_count; i++) words[v->open_words[i].position].has_varied = true;
    }
}

static int compare_histories(const void *first, const void *second) {
    const word_history *a = first, *b = second;
    return a->hash != b->hash ? (a->hash > b->hash) - (a->hash < b->hash) : a->position - b->position;
}

const int *choose_free_sizes(arena *a, const run_state *r, const lz_program *program) {
    int count = r->signature.word_count, free_count = 0;
    word_history *words = ARENA_NEW(a, word_history, count), *freed = ARENA_NEW(a, word_history, count);
    int *classes = ARENA_NEW(a, int, count);
    if (!words || !freed || !classes) return NULL;
    for (int at = 0; at < count; at++) {
        words[at] = (word_history){hash_word(0, (uint64_t)r->signature.words[at]), .position = at};
        classes[at] = NOT_FREE;
    }
    add_history(words, r, program->variants);
    add_history(words, r, program->general_variants);
    for (int k = 0; k < r->argument_count; k++) {
        const argument *x = &r->arguments[k];
        int last = !can_be_freed(x) ? 0 : has_volume_word(r, x) ? volume_word(x) : volume_word(x) - 3;
        for (int at = size_word(x, 0); at <= last; at++) {
            bool is_extent = at == volume_word(x) || at < stride_word(x, x->tensor->view.rank);
            if (is_extent && words[at].has_varied && r->signature.words[at] >= LEAST_FREE_SIZE)
                freed[free_count++] = words[at];
        }
    }
    qsort(freed, (size_t)free_count, sizeof *freed, compare_histories);
    for (int i = 0, first = 0; i < free_count; i++) {
        const int64_t *values = r->signature.words;
        if (freed[i].hash != freed[first].hash || values[freed[i].position] != values[freed[first].position]) first = i;
        classes[freed[i].position] = freed[first].position;
    }
    return free_count ? classes : NULL;
}

/* ---- Tracing with them ---- */

/* The atom of a word's class, or the word itself if it is not free. */
static extent own_extent(trace *t, int position) {
    int class = t->options->classes[position];
    int64_t value = t->call->signature.words[position];
    if (class == NOT_FREE) return extent_of(value);
    extent *shared = &t->class_atoms[class];
    if (extent_is(*shared, 0)) {
        *shared = extent_variable(&t->owner->symbols, ATOM_SIZE, value);
        t->atoms[t->atom_count++] = extent_atom(&t->owner->symbols, *shared);
    }
    return *shared;
}

static void open_word_at(trace *t, int position, extent value) {
    if (!is_constant(value)) t->open_words[t->open_word_count++] = (open_word){position, value};
}

/* From the innermost axis to the outermost. Among equal strides the later axis is the inner. */
static void sort_by_stride(const view_info *view, int *order) {
    for (int axis = view->rank - 1, count = 0; axis >= 0; axis--) {
        int at = count++;
        for (; at && constant_of(view->strides[order[at - 1]]) > constant_of(view->strides[axis]); at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }
}

/* Whether the view is its whole storage, with the axes in `order`. */
static bool fills_storage(const trace *t, const argument *a, const int *order) {
    const view_info *view = &a->tensor->view;
    if (!has_volume_word(t->call, a) || a->tensor->dtype != a->tensor->storage->value->dtype) return false;
    int64_t reach = 1;
    for (int k = 0; k < view->rank; k++) {
        int64_t size = constant_of(view->sizes[order[k]]);
        if (size != 1 && constant_of(view->strides[order[k]]) != reach) return false;
        reach *= size;
    }
    return reach && extent_is(view->offset, 0) && reach == t->call->signature.words[volume_word(a)];
}

static void free_strides(trace *t, const argument *a, const int *order, bool is_dense, view_info *view) {
    symbols *s = &t->owner->symbols;
    extent inner = extent_of(1), reach = extent_of(1);
    for (int k = 0; k < view->rank; k++) {
        int axis = order[k], position = stride_word(a, axis);
        int64_t stride = t->call->signature.words[position];
        if (!is_dense && t->options->classes[position] == NOT_FREE)
            view->strides[axis] = extent_of(stride);
        else if (stride == extent_hint(s, reach) && (is_dense || !is_constant(reach)))
            view->strides[axis] = reach;
        else
            view->strides[axis] =
                stride == extent_hint(s, inner) && !is_constant(inner) ? inner : own_extent(t, position);
        if (!extent_is(view->sizes[axis], 1)) reach = extent_mul(s, inner = view->strides[axis], view->sizes[axis]);
    }
}

void free_sizes_of(trace *t, const argument *a, view_info *view, view_info *stored) {
    if (!t->options->classes || !can_be_freed(a)) return;
    symbols *s = &t->owner->symbols;
    bool has_free_size = false;
    for (int i = 0; i < view->rank; i++) {
        view->sizes[i] = own_extent(t, size_word(a, i));
        has_free_size |= !is_constant(view->sizes[i]);
        open_word_at(t, size_word(a, i), view->sizes[i]);
    }
    if (t->options->is_saved) {
        view_contiguous(s, stored, view->rank, view->sizes);
        view_copy(view, stored);
        return;
    }
    int order[LZ_MAX_RANK];
    sort_by_stride(&a->tensor->view, order);
    bool is_dense = has_free_size && fills_storage(t, a, order);
    free_strides(t, a, order, is_dense, view);
    for (int i = 0; i < view->rank; i++) open_word_at(t, stride_word(a, i), view->strides[i]);
    if (is_dense) {
        stored->rank = view->rank;
        for (int k = 0; k < view->rank; k++) stored->sizes[view->rank - 1 - k] = view->sizes[order[k]];
    } else if (has_volume_word(t->call, a) && t->options->classes[volume_word(a)] != NOT_FREE) {
        *stored = (view_info){.rank = 1, .sizes = {own_extent(t, volume_word(a))}};
    }
    if (has_volume_word(t->call, a)) open_word_at(t, volume_word(a), shape_volume(s, stored->rank, stored->sizes));
}

/* ---- Matching a call ---- */

bool open_signature_fits(const run_state *r, const variant *v) {
    const int64_t *words = r->signature.words;
    const open_word *open = v->open_words, *end = open + v->open_word_count;
    for (int at = 0; at < v->signature_length; at++) {
        bool is_open = open < end && open->position == at;
        if (is_open ? words[at] < LEAST_FREE_SIZE : words[at] != v->signature[at]) return false;
        open += is_open;
    }
    return true;
}

bool bind_free_sizes(const run_state *r, const variant *v, binding *bindings) {
    const symbols *s = &v->body.symbols;
    const open_word *end = v->open_words + v->open_word_count;
    for (const open_word *open = v->open_words; open < end; open++) {
        int index = extent_atom(s, open->value);
        if (index >= 0) bindings[index].value = r->signature.words[open->position];
    }
    for (const open_word *open = v->open_words; open < end; open++)
        if (extent_evaluate(s, bindings, open->value, 0) != r->signature.words[open->position]) return false;
    return true;
}

/* Threads that race here can only miscount. */
recurrence *runs_on_sizes(const variant *v, const binding *bindings) {
    size_tally *tally = v->tally;
    uint64_t hash = 1;
    for (int i = 0; i < v->open_word_count; i++) {
        int index = extent_atom(&v->body.symbols, v->open_words[i].value);
        if (index >= 0) hash = hash_word(hash, (uint64_t)bindings[index].value);
    }
    for (int i = 0; i < RECENT_SIZES; i++)
        if (tally->hashes[i] == hash) return &tally->runs[i];
    unsigned oldest = tally->next++ % RECENT_SIZES;
    tally->runs[oldest].runs = tally->runs[oldest].wanted_runs = 0;
    tally->hashes[oldest] = hash;
    return &tally->runs[oldest];
}
