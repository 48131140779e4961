#include "kernels/target.h"

#include <inttypes.h>

#include "kernels/products/product.h"

const tuning default_tuning = {
#define X(type, name, value, unit, reason) .name = (value),
    TUNING(X)
#undef X
};

static void print_parameter(text *out, const char *name, double value, const char *unit, const char *why) {
    text_add(out, "%s = ", name);
    text_add_real(out, value, 12);
    text_add(out, " %s: %s\n", unit, why);
}

void target_print(text *out, const target *t) {
    text_add(out, "threads=%d, vector_bytes=%d, l1_bytes=%" PRId64 ", l2_bytes=%" PRId64 "\nproducts:", t->threads,
             t->vector_bytes, t->l1_bytes, t->l2_bytes);
    for (const product_implementation *const *p = t->products; *p; p++)
        text_add(out, "%s %s", p == t->products ? "" : ",", (*p)->name);
    text_add(out, "\n");
#define X(type, name, value, unit, reason) print_parameter(out, #name, (double)t->tuning->name, unit, reason);
    TUNING(X)
#undef X
}
