#include "runtime/packed_copies.h"

#include <pthread.h>

#include "kernels/tuning.h"
#include "runtime/huge_pages.h"
#include "support/forks.h"

/* Of every change to a list of copies or to what they replace. Those are rare. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void begin_change(void) {
    forks_postpone();
    pthread_mutex_lock(&lock);
}

static void end_change(void) {
    pthread_mutex_unlock(&lock);
    forks_allow();
}

#define EACH_COPY(copy, m) for (packed_copy *copy = atomic_load(&(m)->packed); (copy); (copy) = (copy)->next)

static packed_copy *replacement_within(const device_memory *m, size_t offset, size_t bytes) {
    EACH_COPY(copy, m) {
        if (copy->is_replacing && copy->offset < offset + bytes && offset < copy->offset + copy->layout.plain_bytes)
            return copy;
    }
    return NULL;
}

/* ---- Using the original ---- */

static void restore(device_memory *m, size_t offset, size_t bytes) {
    begin_change();
    if (replacement_within(m, offset, bytes)) {
        bool has_paid = m->packed_reads >= default_tuning.most_replacing_patience;
        /* Each time that an original had to come back, more products must read only the copy before it goes again. So a
         * weight that is used both ways keeps both forms. */
        int least = default_tuning.least_replacing_patience;
        m->patience = has_paid ? least : (int)smaller(2 * m->patience + least, default_tuning.most_replacing_patience);
    }
    for (packed_copy *copy; (copy = replacement_within(m, offset, bytes)); copy->is_replacing = false) {
        packed_layout_unpack(&copy->layout, copy->data, (char *)m->data + copy->offset);
        m->totals->replaced_bytes -= (int64_t)copy->layout.plain_bytes;
        m->totals->weights_restored++;
    }
    end_change();
}

/* A holder counts itself and then looks for replacements, and a replacer does the reverse, so one sees the other. */
void original_hold_for_packing(device_memory *m, size_t offset, size_t bytes) {
    m->holders++;
    if (UNLIKELY(replacement_within(m, offset, bytes))) restore(m, offset, bytes);
}

void original_hold(device_memory *m) {
    original_hold_for_packing(m, 0, m->bytes);
    atomic_store_explicit(&m->packed_reads, 0, memory_order_relaxed);
}

void original_release(device_memory *m) {
    m->holders--;
}

/* ---- Using copies ---- */

packed_copy *packed_copy_find(const device_memory *m, uint64_t key, size_t offset) {
    EACH_COPY(copy, m) {
        if (copy->key == key && copy->offset == offset) return copy;
    }
    return NULL;
}

void find_weight_state(const void *inputs, weight_state *w) {
    const device_memory *m = ((device_memory *const *)inputs)[w->input];
    w->is_packed = packed_copy_find(m, w->key, w->offset);
    w->is_lent = m->is_lent;
}

/* What is read only once may be no weight. The limit leaves room for a gradient's transposed copy. */
bool packed_copy_is_worth_keeping(device_memory *m, bool saves_memory) {
    bool is_weight = atomic_exchange(&m->was_packed, true) || (saves_memory && !m->patience);
    size_t kept_bytes = 0;
    EACH_COPY(copy, m) kept_bytes += copy->bytes;
    return m->totals && !m->is_lent && is_weight && kept_bytes < default_tuning.kept_packs_ratio * m->bytes;
}

packed_copy *packed_copy_keep(device_memory *m, packed_copy *copy) {
    /* A library may pack by arithmetic that is not exact for subnormals or NaNs. */
    if (copy->layout.plain_bytes && !packed_layout_matches(&copy->layout, copy->data, (char *)m->data + copy->offset))
        copy->layout.plain_bytes = 0;
    begin_change();
    packed_copy *earlier = packed_copy_find(m, copy->key, copy->offset);
    if (!earlier) {
        copy->next = m->packed;
        m->packed = copy;
        m->totals->packed_bytes += (int64_t)copy->bytes;
    }
    end_change();
    if (!earlier) return copy;
    pages_free(copy);
    return earlier;
}

static bool can_replace(const device_memory *m, const packed_copy *copy) {
    return !m->holders && !replacement_within(m, copy->offset, copy->layout.plain_bytes);
}

void packed_copy_replace_source(device_memory *m, packed_copy *copy) {
    if (!copy->layout.plain_bytes || m->packed_reads < m->patience || !can_replace(m, copy)) return;
    begin_change();
    if (can_replace(m, copy)) {
        copy->is_replacing = true;
        if (m->holders) {
            copy->is_replacing = false;
        } else {
            pages_discard((char *)m->data + copy->offset, copy->layout.plain_bytes);
            m->totals->replaced_bytes += (int64_t)copy->layout.plain_bytes;
        }
    }
    end_change();
}

void packed_copy_use(device_memory *m, packed_copy *copy) {
    if (m->packed_reads < default_tuning.most_replacing_patience) m->packed_reads++;
    if (!copy->is_replacing) packed_copy_replace_source(m, copy);
}

/* The patience outlives the contents, since a loop uses the same memory in the same way on each turn. */
void device_memory_changed(device_memory *m) {
    atomic_store_explicit(&m->was_packed, false, memory_order_relaxed);
    if (LIKELY(!atomic_load_explicit(&m->packed, memory_order_relaxed))) return;
    int least = default_tuning.least_replacing_patience;
    if (replacement_within(m, 0, m->bytes)) m->patience = m->packed_reads < least ? least : 0;
    m->packed_reads = 0;
    for (packed_copy *copy = atomic_exchange(&m->packed, NULL), *next; copy; copy = next) {
        next = copy->next;
        m->totals->packed_bytes -= (int64_t)copy->bytes;
        if (copy->is_replacing) m->totals->replaced_bytes -= (int64_t)copy->layout.plain_bytes;
        pages_free(copy);
    }
}
