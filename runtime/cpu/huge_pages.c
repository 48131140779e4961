/* A buffer smaller than a huge page gets small pages, and a model of many such weights then spends a fifth of its time
 * translating addresses. The allocator puts them side by side, so the system can gather them after the fact. */
#include <sys/mman.h>

#include "runtime/cpu/cpu.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux has it since 6.1, and refuses it before */
#endif

/* Gathering fills a huge page's holes, which would take back memory that was given away. */
static bool is_mostly_resident(char *huge_page, const tuning *tuned) {
    unsigned char pages[HUGE_PAGE / PAGE] = {0};
    if (mincore(huge_page, HUGE_PAGE, pages) != 0) return false;
    int resident = 0;
    for (int i = 0; i < COUNT_OF(pages); i++) resident += pages[i] & 1;
    return resident >= tuned->least_gathered_residence * COUNT_OF(pages);
}

static bool is_worth_gathering(const device_memory *m, const tuning *tuned) {
    return !m->is_lent && (int64_t)m->bytes >= tuned->least_gathered_bytes && m->bytes < 2 * HUGE_PAGE;
}

void gather_inputs_on_huge_pages(const plan *p, device_memory *const *inputs) {
    const tuning *tuned = p->target.tuning;
    int64_t total = 0;
    for (int i = 0; i < p->input_count; i++)
        total += is_worth_gathering(inputs[i], tuned) ? (int64_t)inputs[i]->bytes : 0;
    for (int i = 0; i < p->input_count && total > tuned->small_page_reach; i++) {
        if (!is_worth_gathering(inputs[i], tuned)) continue;
        char *first = inputs[i]->data, *end = first + inputs[i]->bytes;
        for (char *page = first - (uintptr_t)first % HUGE_PAGE; page < end; page += HUGE_PAGE)
            if (is_mostly_resident(page, tuned)) madvise(page, HUGE_PAGE, MADV_COLLAPSE);
    }
}
