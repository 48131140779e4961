#include "runtime/pattern.h"

/* The least value that may become a variable. Sizes and steps of 0 and 1 decide how axes broadcast. */
enum { LEAST_START = 0, LEAST_SIZE = 2, FIXED = INT8_MAX };

static bool words_equal(const pattern *p, const plan_key *key, int from, int to) {
    return !memcmp(p->words + from, key->words + from, sizeof *p->words * (size_t)(to - from));
}

bool pattern_matches(const pattern *p, plan_key *key) {
    if (p->word_count != key->word_count) return false;
    if (!RESERVE(key->bindings, key->binding_capacity, key->atom_count + p->class_count)) return false;
    int compared = 0, bound = 0;
    for (int i = 0; i < p->variable_count; i++) {
        const pattern_variable *v = &p->variables[i];
        int64_t value = key->words[v->position];
        if (value < v->least || (compared < v->position && !words_equal(p, key, compared, v->position))) return false;
        compared = v->position + 1;
        if (v->class == bound)
            key->bindings[key->atom_count + bound++] = (binding){value};
        else if (key->bindings[key->atom_count + v->class].value != value)
            return false;
    }
    return words_equal(p, key, compared, p->word_count);
}

uint64_t pattern_hash_sizes(const pattern *p, const plan_key *key) {
    uint64_t hash = key->hash;
    for (const pattern_variable *v = p->variables; v < p->variables + p->variable_count; v++)
        if (v->least == LEAST_SIZE) hash = hash_word(hash, (uint64_t)key->words[v->position]);
    return hash;
}

int pattern_first_difference(const pattern *p, const plan_key *key) {
    int at = 0;
    for (int v = 0; at < p->word_count && at < key->word_count; at++)
        if (v < p->variable_count && p->variables[v].position == at)
            v++;
        else if (p->words[at] != key->words[at])
            break;
    return at;
}

static bool is_start(const node *n, int index) {
    if (n->op == OP_EXTENT) return index >= n->rank;
    return (n->op == OP_VIEW || n->op == OP_UPDATE) && index >= n->extent_count - n->operands[0]->rank;
}

/* For each word of the key: the least value that it may take as a variable, or FIXED. */
static const int8_t *find_roles(arena *a, const plan_key *key, const graph *g) {
    int8_t *roles = memset(ARENA_NEW(a, int8_t, key->word_count), FIXED, (size_t)key->word_count);
    for (int i = 0, at = 0; i < g->node_count; at += key_words_of(g->nodes[i++])) {
        const node *n = g->nodes[i];
        for (int k = 0; k < n->extent_count; k++) {
            int least = is_start(n, k) ? LEAST_START : LEAST_SIZE;
            if (n->ints[k] >= least) roles[at + key_words_before_ints(n) + k] = (int8_t)least;
        }
    }
    return roles;
}

typedef enum kinship { UNRELATED, OTHER_SIZES, SAME_SIZES } kinship;

static kinship kinship_of(const pattern *p, const plan_key *key, const int8_t *roles) {
    kinship found = SAME_SIZES;
    for (int at = 0; at < key->word_count; at++) {
        if (p->words[at] == key->words[at]) continue;
        if (roles[at] == FIXED || p->words[at] < roles[at]) return UNRELATED;
        if (roles[at] == LEAST_SIZE) found = OTHER_SIZES;
    }
    return p->generality == ANY_SIZES ? OTHER_SIZES : found;
}

/* Splits the positions into the groups that agree in every instance seen. */
typedef struct partition {
    int *groups;
    bool *varies;
    int *table; /* of positions plus one, by the hash of their group and value */
    int count, table_size;
} partition;

static void refine(partition *p, const int8_t *roles, const int64_t *values, int *scratch) {
    memset(p->table, 0, sizeof *p->table * (size_t)p->table_size);
    memcpy(scratch, p->groups, sizeof *scratch * (size_t)p->count);
    for (int at = 0; at < p->count; at++) {
        if (roles[at] == FIXED) continue;
        uint64_t slot = hash_word(hash_word(0, (uint64_t)scratch[at]), (uint64_t)values[at]) % (uint64_t)p->table_size;
        while (p->table[slot] &&
               (scratch[p->table[slot] - 1] != scratch[at] || values[p->table[slot] - 1] != values[at]))
            slot = (slot + 1) % (uint64_t)p->table_size;
        if (!p->table[slot]) p->table[slot] = at + 1;
        p->groups[at] = p->table[slot] - 1;
    }
}

static void anti_unify(arena *a, pattern *result, const int8_t *roles, const pattern *const *kin, int kin_count) {
    int count = result->word_count, *scratch = ARENA_NEW(a, int, count);
    int64_t *values = ARENA_NEW(a, int64_t, count);
    partition p = {ARENA_NEW(a, int, count), ARENA_NEW(a, bool, count), ARENA_NEW(a, int, 2 * count), count, 2 * count};
    for (int at = 0; at < count; at++) p.groups[at] = (uint8_t)roles[at];
    refine(&p, roles, result->words, scratch);
    for (int k = 0; k < kin_count; k++) {
        memcpy(values, kin[k]->words, sizeof *values * (size_t)count);
        for (int i = 0; i < kin[k]->variable_count; i++)
            values[kin[k]->variables[i].position] = -1 - kin[k]->variables[i].class;
        for (int at = 0; at < count; at++) p.varies[at] |= values[at] != result->words[at];
        refine(&p, roles, values, scratch);
    }
    LIST(pattern_variable) variables = {0};
    for (int at = 0; at < count; at++) {
        if (!p.varies[at]) continue;
        if (p.groups[at] == at) scratch[at] = result->class_count++;
        LIST_PUSH(a, variables, (pattern_variable){at, scratch[p.groups[at]], roles[at]});
        if (result->generality != ANY_SIZES) result->generality = roles[at] == LEAST_SIZE ? ANY_SIZES : ANY_STARTS;
    }
    result->variables = variables.items;
    result->variable_count = variables.count;
}

/* A start is cheap to leave open, so one variation is enough. A constant size makes better code, so it
 * stays until it has had three values. */
pattern pattern_generalize(arena *a, const plan_key *key, const graph *g, const pattern *const *earlier, int count,
                           generality most) {
    pattern result = {.words = key->words, .word_count = key->word_count};
    if (!count || most == EXACT) return result;
    const int8_t *roles = find_roles(a, key, g);
    const pattern **same = ARENA_NEW(a, const pattern *, count), **other = ARENA_NEW(a, const pattern *, count);
    int same_count = 0, other_count = 0;
    bool sizes_vary = false;
    for (int i = 0; i < count; i++) {
        kinship k = kinship_of(earlier[i], key, roles);
        if (k == SAME_SIZES) same[same_count++] = earlier[i];
        if (k != OTHER_SIZES) continue;
        other[other_count++] = earlier[i];
        plan_key first = {.words = other[0]->words, .word_count = key->word_count};
        sizes_vary |= kinship_of(earlier[i], &first, roles) == OTHER_SIZES;
    }
    if (same_count)
        anti_unify(a, &result, roles, same, same_count);
    else if (sizes_vary && most == ANY_SIZES)
        anti_unify(a, &result, roles, other, other_count);
    return result;
}

/* Spells a merged size as the product of its factors, so that lowering can see the relation. */
static void tie_merges(const pattern *p, const graph *g, extent *const *places, extent *classes) {
    for (int i = 0, at = 0, v = 0; i < g->node_count; i++) {
        const node *n = g->nodes[i];
        at += key_words_of(n);
        extent merged[LZ_MAX_RANK];
        if (n->op == OP_MERGE)
            shape_merge(g->symbols, n->operands[0]->rank, shape_of(n->operands[0]), (axis_set)*attributes_of(n),
                        merged);
        for (; v < p->variable_count && p->variables[v].position < at; v++) {
            if (n->op == OP_MERGE) classes[p->variables[v].class] = merged[places[v] - shape_of(n)];
            *places[v] = classes[p->variables[v].class];
        }
    }
}

extent *pattern_add_atoms(arena *a, const pattern *p, symbols *s) {
    extent *classes = ARENA_NEW(a, extent, p->class_count);
    for (int v = 0; v < p->variable_count; v++) {
        extent *class = &classes[p->variables[v].class];
        if (extent_is(*class, 0)) *class = extent_variable(s, ATOM_SIZE, p->words[p->variables[v].position]);
    }
    return classes;
}

void pattern_apply(arena *a, const pattern *p, const graph *g, extent *classes) {
    if (!p->variable_count) return;
    extent **places = ARENA_NEW(a, extent *, p->variable_count);
    for (int v = 0, i = 0, at = 0; v < p->variable_count; v++) {
        const pattern_variable *variable = &p->variables[v];
        while (variable->position >= at + key_words_of(g->nodes[i])) at += key_words_of(g->nodes[i++]);
        places[v] = (extent *)&g->nodes[i]->ints[variable->position - at - key_words_before_ints(g->nodes[i])];
    }
    tie_merges(p, g, places, classes);
    tie_merges(p, g, places, classes); /* a merged size may also occur before its merge */
    for (int v = 0; v < p->variable_count; v++) *places[v] = classes[p->variables[v].class];
}
