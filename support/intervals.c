/* A treap: a search tree by start, kept shallow by being a heap by a hash of each member's address. */
#include "support/intervals.h"

#include "support/numbers.h"

static uint64_t priority(const interval *member) {
    return hash_word(hash_word(0, (uintptr_t)member), 0);
}

static bool comes_before(const interval *a, const interval *b) {
    return a->begin != b->begin ? a->begin < b->begin : (uintptr_t)a < (uintptr_t)b;
}

static interval *refreshed(interval *root) {
    root->greatest_end = root->end;
    if (root->left && root->left->greatest_end > root->greatest_end) root->greatest_end = root->left->greatest_end;
    if (root->right && root->right->greatest_end > root->greatest_end) root->greatest_end = root->right->greatest_end;
    return root;
}

/* Divides a tree into the members that come before `pivot` and those that come after it. */
static void split(interval *root, const interval *pivot, interval **before, interval **after) {
    if (!root) {
        *before = *after = NULL;
    } else if (comes_before(root, pivot)) {
        split(root->right, pivot, &root->right, after);
        *before = refreshed(root);
    } else {
        split(root->left, pivot, before, &root->left);
        *after = refreshed(root);
    }
}

static interval *joined(interval *before, interval *after) {
    if (!before || !after) return before ? before : after;
    if (priority(before) > priority(after)) {
        before->right = joined(before->right, after);
        return refreshed(before);
    }
    after->left = joined(before, after->left);
    return refreshed(after);
}

void interval_insert(interval **set, interval *member) {
    interval *root = *set;
    if (root && priority(root) > priority(member)) {
        interval_insert(comes_before(member, root) ? &root->left : &root->right, member);
    } else {
        split(root, member, &member->left, &member->right);
        *set = member;
    }
    refreshed(*set);
}

void interval_remove(interval **set, interval *member) {
    interval *root = *set;
    if (root == member) {
        *set = joined(root->left, root->right);
        return;
    }
    interval_remove(comes_before(member, root) ? &root->left : &root->right, member);
    refreshed(root);
}

interval *interval_find(interval *set, const interval *range, bool (*is_wanted)(const interval *member)) {
    for (; set && set->greatest_end > range->begin; set = set->begin < range->end ? set->right : NULL) {
        interval *found = interval_find(set->left, range, is_wanted);
        if (found) return found;
        if (set != range && intervals_overlap(set, range) && (!is_wanted || is_wanted(set))) return set;
    }
    return NULL;
}
