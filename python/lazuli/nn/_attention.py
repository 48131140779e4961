"""What torch.nn.MultiheadAttention calls."""

import math

from lazuli import _functional, _native
from lazuli._native import Tensor


def _additive(mask: Tensor | None, like: Tensor) -> Tensor | None:
    """In a bool mask, True hides a key."""
    if mask is None or mask.dtype != _native.bool:
        return mask
    return _native.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)


def _joined_masks(attn_mask: Tensor | None, padding: Tensor | None, q: Tensor, keys: int) -> Tensor | None:
    """One mask that broadcasts to [batch, head, query, key]."""
    batch, heads, queries, _ = q.shape
    attn_mask, padding = _additive(attn_mask, q), _additive(padding, q)
    if attn_mask is not None:
        if attn_mask.shape not in ((queries, keys), (batch * heads, queries, keys)):
            raise RuntimeError(f"attn_mask has shape {attn_mask.shape} for {queries} queries and {keys} keys")
        attn_mask = attn_mask if attn_mask.ndim == 2 else attn_mask.unflatten(0, (batch, heads))
    if padding is None:
        return attn_mask
    if padding.shape != (batch, keys):
        raise RuntimeError(f"key_padding_mask has shape {padding.shape}, not {(batch, keys)}")
    return padding[:, None, None] if attn_mask is None else attn_mask + padding[:, None, None]


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Attention over [position, batch, width], between its projections. It gives its weights too, if asked."""
    if query.shape[-1] != embed_dim_to_check or embed_dim_to_check % num_heads:
        raise RuntimeError(f"a query of shape {query.shape} is not {num_heads} heads, {embed_dim_to_check} wide in all")
    if is_causal and attn_mask is None:
        raise RuntimeError("is_causal only describes attn_mask, which is missing")
    has_batch = query.ndim == 3
    if not has_batch:
        query, key, value = query[:, None], key[:, None], value[:, None]
        key_padding_mask = None if key_padding_mask is None else key_padding_mask[None]
    weights = (
        (q_proj_weight, k_proj_weight, v_proj_weight)
        if use_separate_proj_weight or in_proj_weight is None
        else in_proj_weight.chunk(3)
    )
    biases = (None, None, None) if in_proj_bias is None else in_proj_bias.chunk(3)

    def in_heads(x: Tensor, which: int, extra: Tensor | None = None, static: Tensor | None = None) -> Tensor:
        weight = weights[which]
        if weight is None:
            raise RuntimeError("a weight of the input's projections is missing")
        x = _functional.linear(x, weight, biases[which])
        if extra is not None:
            x = _native.cat([x, extra.expand(1, x.shape[1], -1)])
        x = (
            x.unflatten(2, (num_heads, -1)).permute(1, 2, 0, 3)
            if static is None
            else static.unflatten(0, (-1, num_heads))
        )
        return _functional.pad(x, (0, 0, 0, 1)) if which and add_zero_attn else x

    q, k, v = in_heads(query, 0), in_heads(key, 1, bias_k, static_k), in_heads(value, 2, bias_v, static_v)
    added_keys = (bias_k is not None) + add_zero_attn
    mask = _joined_masks(attn_mask, key_padding_mask, q, k.shape[2] - added_keys)
    if mask is not None and added_keys:
        mask = _functional.pad(mask, (0, added_keys))

    shares = None
    if need_weights:
        scores = (q / math.sqrt(q.shape[-1])) @ k.transpose(-2, -1)
        shares = _functional.dropout((scores if mask is None else scores + mask).softmax(-1), dropout_p, training)
        mixed = shares @ v
        shares = shares.mean(1) if average_attn_weights else shares
    else:
        mixed = _functional.scaled_dot_product_attention(q, k, v, mask, dropout_p if training else 0.0)
    result = _functional.linear(mixed.permute(2, 0, 1, 3).flatten(2), out_proj_weight, out_proj_bias)
    return (result, shares) if has_batch else (result[:, 0], None if shares is None else shares[0])
