/* Dropout. */
#include "ops/layers/vocabulary.h"
#include "support/float_state.h"

static node *survivors(builder *b, outline shape, double p) {
    enum { BITS = 53 };
    node *draws = with_constant(b, OP_SHIFT_RIGHT, ir_cast(b, random_words(b, shape), LZ_UINT64), 64 - BITS);
    return at_most(b, integer_like(b, draws, (int64_t)ldexp(p, BITS)), draws);
}

static double survivors_scale(double p) {
    return p == 1 ? 0 : 1 / (1 - p);
}

node *dropout_factors(builder *b, const node *like, double p) {
    USE_DEFAULT_FLOAT_STATE;
    if (!(p >= 0 && p <= 1)) return NO_NODE(BAD_ARGUMENT(b, "the probability of dropout must be from 0 to 1"));
    if (!like) return NULL;
    return ir_where(b, survivors(b, node_outline(like), p), real_like(b, like, survivors_scale(p)),
                    ir_constant_like(b, like, 0));
}

/* One draw for each index of the first `rank` dimensions. */
static lz_tensor mask_for(lz_tensor handle, int rank, double p) {
    const tensor *t = op_argument(handle);
    node *mask = survivors(builder_of(t), (outline){rank, t->view.sizes}, p);
    return result_like(t, NULL, with_unit_axes(builder_of(t), mask, first_axes(t->view.rank) & ~first_axes(rank)),
                       NULL);
}

static lz_tensor masked_and_scaled(lz_tensor t, lz_tensor mask, double p) {
    lz_tensor x = in_working_dtype(t);
    return in_dtype_of(lz_mul(x, lz_mul_scalar(lz_to(mask, real_dtype(lz_dtype_of(x))), survivors_scale(p))), t);
}

/* What is dropped takes SELU's least value, and the whole is then brought back to a mean of 0 and a variance of 1. */
static lz_tensor saturated(lz_tensor t, lz_tensor mask, double p) {
    const double least = -1.7580993408473766;
    double scale = p == 1 ? 0 : 1 / sqrt((least * least * p + 1) * (1 - p));
    lz_tensor x = lz_where(mask, in_working_dtype(t), real_for(t, least));
    return in_dtype_of(scaled_and_shifted(x, scale, -scale * least * p), t);
}

typedef lz_tensor dropper(lz_tensor t, lz_tensor mask, double p);

static lz_tensor dropped(lz_tensor t, dropper *drop, int rank, double p, bool training) {
    USE_DEFAULT_FLOAT_STATE;
    if (!(p >= 0 && p <= 1)) return REFUSED(t, "the probability must be from 0 to 1, but is %g", p);
    if (!training || p == 0) return lz_alias(t);
    if (!has_kind(t, ON_INEXACT) || !has_rank(t, "the input", rank, LZ_MAX_RANK)) return refusal(t);
    return drop(t, mask_for(t, rank, p), p);
}

#define DROPOUT(name, drop, rank) \
    lz_tensor lz_##name(lz_tensor t, double p, bool training) { \
        return COMPOSED(#name, INPUTS(1, t), dropped(t, drop, rank, p, training)); \
    }

/* Whole channels are dropped. As in PyTorch, the input of dropout2d always has a batch. */
DROPOUT(dropout, masked_and_scaled, lz_dim(t))
DROPOUT(dropout1d, masked_and_scaled, lz_dim(t) == 3 ? 2 : 1)
DROPOUT(dropout2d, masked_and_scaled, 2)
DROPOUT(dropout3d, masked_and_scaled, lz_dim(t) == 5 ? 2 : 1)
DROPOUT(alpha_dropout, saturated, lz_dim(t))
DROPOUT(feature_alpha_dropout, saturated, 2)

static bool drop_and_tell(lz_dropped *result, lz_tensor t, double p, bool train) {
    USE_DEFAULT_FLOAT_STATE;
    if (!(p >= 0 && p <= 1)) return BAD_ARGUMENT(builder_for(t), "the probability must be from 0 to 1, but is %g", p);
    result->mask = train ? mask_for(t, lz_dim(t), p) : lz_ones_like(t, LZ_BOOL, LZ_PRESERVE_FORMAT);
    result->output = train ? masked_and_scaled(t, result->mask, p) : lz_clone(t, LZ_PRESERVE_FORMAT);
    return !train || has_kind(t, ON_INEXACT);
}

lz_dropped lz_native_dropout(lz_tensor t, double p, bool train) {
    return COMPOSED_STRUCT("native_dropout", lz_dropped, INPUTS(1, t), drop_and_tell, t, p, train);
}
