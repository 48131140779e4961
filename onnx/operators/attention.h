/* What the operators of attention share. */
#ifndef ONNX_OPERATORS_ATTENTION_H
#define ONNX_OPERATORS_ATTENTION_H

#include "onnx/call.h"

/* The first three are [batch, heads, length, width], and a head of keys may serve several of queries. */
typedef struct attention {
    lz_tensor query, key, value;
    lz_tensor bias, is_visible; /* these broadcast to the scores, or are LZ_NONE */
    bool is_causal;             /* with the first query at the first key */
    double scale, softcap;      /* 0 for the defaults */
    lz_tensor sinks;            /* a further score for each head, whose value is 0; or LZ_NONE */
} attention;

/* With its heads side by side again: [batch, length, heads * width]. */
lz_tensor attended(onnx_call *c, attention a);

lz_tensor split_heads(lz_tensor x, int64_t heads);
void hide_unless(attention *a, lz_tensor is_visible);

/* Lets each query see so many keys before and after its own; -1 is any number. `first` is the key of the first query:
 * a number, or a tensor of [batch, 1, 1, 1]. */
void limit_window(onnx_call *c, attention *a, lz_tensor first, int64_t before, int64_t after);

/* Puts the past, which may be LZ_NONE, before the keys and values. Returns its length as a number. */
lz_tensor join_past(onnx_call *c, attention *a, lz_tensor past_key, lz_tensor past_value);

/* Turns the first pairs of each head of `x`, [batch, heads, length, width], by angles that are [batch, length, pairs].
 */
lz_tensor rotated(onnx_call *c, lz_tensor x, lz_tensor cosines, lz_tensor sines, bool is_interleaved);

#endif
