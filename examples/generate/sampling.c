#include "sampling.h"

#include <math.h>

/* An index drawn from softmax(scores): the largest score, after Gumbel noise is added to each. */
static lz_tensor draw(lz_tensor scores) {
    lz_tensor uniform = lz_rand_like(scores, LZ_FLOAT64, LZ_CONTIGUOUS_FORMAT);
    return lz_argmax(lz_sub(scores, lz_log(lz_neg(lz_log(uniform)))), 0, false);
}

/* Of scores that are in descending order, keeps the fewest whose probabilities add up to `top_p`. */
static lz_tensor nucleus(lz_tensor scores, double top_p) {
    lz_context *ctx = scores.context;
    lz_tensor probabilities = lz_softmax(scores, 0), before = lz_sub(lz_cumsum(probabilities, 0), probabilities);
    return lz_masked_fill(scores, lz_ge(before, lz_float(ctx, top_p)), lz_float(ctx, -INFINITY));
}

/* The order is transformers': temperature, then top-k, then top-p. */
static lz_tensor choose(lz_tensor logits, sampling s) {
    if (s.temperature == 0) return lz_argmax(logits, 0, false);
    lz_tensor below_best = lz_to(lz_sub(logits, lz_max_all(logits)), LZ_FLOAT64);
    lz_tensor scores = lz_div(below_best, lz_float(logits.context, s.temperature));
    int64_t count = lz_size(logits, 0), kept = s.top_k && s.top_k < count ? s.top_k : count;
    if (kept == count && s.top_p == 1) return draw(scores);
    lz_pair best = lz_topk(scores, kept, 0, true);
    return lz_gather(best.indices, 0, lz_unsqueeze(draw(s.top_p < 1 ? nucleus(best.values, s.top_p) : best.values), 0));
}

int64_t extend(decoder *d, sampling s, token_list *tokens, int64_t *fed) {
    lz_scope scope = lz_scope_begin(d->context);
    int64_t id = 0;
    require(d->context, lz_item_int(choose(feed(d, tokens->ids, *fed, tokens->count), s), &id) == LZ_OK);
    lz_scope_end(scope);
    *fed = tokens->count;
    push_token(tokens, id);
    return id;
}
