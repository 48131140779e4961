/* Networks of two-input shuffles. */
#include "kernels/cpu/emit/emitter.h"

const char *spell_shuffle(const emitter *e, const char *a, const char *b, const int *from, int lanes) {
    const char *list = "";
    for (int l = 0; l < lanes; l++) list = spell(e->a, "%s, %d", list, from[l]);
    return spell(e->a, "__builtin_shufflevector(%s, %s%s)", a, b, list);
}

const char *emit_pick(emitter *e, const char *type, const char *const *sources, const int *from) {
    int lanes = e->unrolled.lanes, last = 0, held[MAX_LANES];
    for (int l = 0; l < lanes; l++) {
        last = (int)larger(last, from[l] / lanes);
        held[l] = from[l] >= 0 && from[l] < lanes ? from[l] : l;
    }
    if (last == 0) return emit_temporary(e, type, spell_shuffle(e, sources[0], sources[0], held, lanes));
    const char *result = sources[0];
    for (int source = 1; source <= last; source++) {
        for (int l = 0; l < lanes; l++)
            if (from[l] / lanes == source) held[l] = lanes + from[l] % lanes;
        result = emit_temporary(e, type, spell_shuffle(e, result, sources[source], held, lanes));
        for (int l = 0; l < lanes; l++) held[l] = l;
    }
    return result;
}

const char *spell_exchange(const emitter *e, const char *a, const char *b, int bit, bool is_second, int lanes) {
    int from[MAX_LANES];
    for (int l = 0; l < lanes; l++) from[l] = (l & bit ? lanes : 0) + (is_second ? l | bit : l & ~bit);
    return spell_shuffle(e, a, b, from, lanes);
}

/* Each round trades one bit of the vector's number for that bit of the lane's. Bits that have been traded number
 * columns and the others rows, which tells the vectors that hold nothing and those that nobody needs. */
void emit_transpose(emitter *e, const char *type, const char **vectors, int rows, int columns) {
    int lanes = e->unrolled.lanes;
    for (int bit = lanes / 2; bit; bit /= 2) {
        for (int first = 0; first < lanes; first++) {
            int row = first & (bit - 1), column = first - row;
            if (first & bit || row >= rows || column >= columns) continue;
            bool has_partner = row + bit < rows;
            const char *a = vectors[first], *b = has_partner ? vectors[first + bit] : a;
            if (has_partner) vectors[first] = emit_temporary(e, type, spell_exchange(e, a, b, bit, false, lanes));
            if (column + bit < columns)
                vectors[first + bit] = emit_temporary(e, type, spell_exchange(e, a, b, bit, true, lanes));
        }
    }
}
