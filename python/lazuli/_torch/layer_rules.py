"""Layers, which arrive whole. The backward op of one is Lazuli's own derivative of its forward op."""

import math
from collections.abc import Callable
from typing import Any

import lazuli
import lazuli.nn.functional as F
from lazuli import Tensor
from lazuli._torch.rules import Rule, aten, gradients, rule
from lazuli._torch.values import Unsupported, size, sizes

_KEY_MASK = 1  # the kind of mask that has a row for each sequence


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.element_size() < 4 else x


# ---- Softmax and attention ----


@rule(aten._softmax.default)
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return lazuli.softmax(x, dim)


@rule(aten._log_softmax.default)
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return lazuli.log_softmax(x, dim)


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None) -> Tensor:
    if mask is not None and is_causal:
        mask, is_causal = _causal(mask, q, k), False
    return F.scaled_dot_product_attention(q, k, v, mask, 0.0, is_causal, scale, enable_gqa=_has_groups(q, k))


def _has_groups(q: Tensor, k: Tensor) -> bool:
    return bool(size(q, -3) != size(k, -3))


def _causal(scores: Tensor, q: Tensor, k: Tensor) -> Tensor:
    return lazuli.where(lazuli.arange(size(k, -2)) <= lazuli.arange(size(q, -2))[:, None], scores, -math.inf)


def _log_totals(q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None) -> Tensor:
    keys = k.repeat_interleave(q.size(-3) // k.size(-3), -3) if _has_groups(q, k) else k
    scores = _widened(q) @ _widened(keys).mT * (size(q, -1) ** -0.5 if scale is None else scale)
    scores = scores if mask is None else scores + mask
    totals = (_causal(scores, q, k) if is_causal else scores).logsumexp(-1)
    return totals.masked_fill(totals == -math.inf, 0)


@rule(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Callable[[], Tensor]]:
    if dropout_p:
        raise Unsupported("it has dropout")
    return _attend(q, k, v, attn_mask, is_causal, scale), lambda: _log_totals(q, k, attn_mask, is_causal, scale)


@rule(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def attention_backward(
    cotangent: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    result: Any,
    log_totals: Any,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> list[Tensor | None]:
    if dropout_p:
        raise Unsupported("it has dropout")
    return gradients(lambda q, k, v: _attend(q, k, v, attn_mask, is_causal, scale), cotangent, (q, k, v))


@rule(aten._transformer_encoder_layer_fwd.default)
def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """All of nn.TransformerEncoderLayer in inference. Its mask is true for what is hidden."""
    qkv, projection, (uses_gelu, norms_first, eps) = rest[0:2], rest[2:4], rest[4:7]
    norms, widening, narrowing = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]
    mask, mask_type = (*rest[15:], None, None)[:2]
    is_visible = None if mask is None else (mask[:, None, None] if mask_type == _KEY_MASK else mask) == 0

    def attend(x: Tensor) -> Tensor:
        q, k, v = F.linear(x, *qkv).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        return F.linear(F.scaled_dot_product_attention(q, k, v, is_visible).transpose(1, 2).flatten(2), *projection)

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *widening)), *narrowing)

    for block, (weight, bias) in zip((attend, feed_forward), norms):
        if norms_first:
            x = x + block(F.layer_norm(x, [width], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), [width], weight, bias, eps)
    return x


# ---- Norms ----


@rule(aten._native_batch_norm_legit_no_training.default)
def batch_norm_in_inference(x: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, *settings: float) -> Any:
    return lazuli.native_batch_norm(x, weight, bias, mean, var, False, *settings)


@rule(aten._native_batch_norm_legit.no_stats)
def batch_norm_alone(x: Tensor, weight: Any, bias: Any, *settings: Any) -> Any:
    return lazuli.native_batch_norm(x, weight, bias, None, None, *settings)


@rule(aten._native_batch_norm_legit_functional.default)
def batch_norm_with_update(x: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, *settings: Any) -> Any:
    mean, var = mean.clone(), var.clone()
    return *lazuli.native_batch_norm(x, weight, bias, mean, var, *settings), mean, var


@rule(aten._weight_norm_interface_backward.default)
def weight_norm_backward(cotangent: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> Any:
    others = [other for other in range(v.ndim) if other != dim]
    return gradients(lambda v, g: v * (g / v.norm(2, others, True)), cotangent, (v, g))


# ---- Convolution ----


@rule(aten.convolution_backward.default)
def convolution_backward(cotangent: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *rest: Any) -> Any:
    *settings, are_wanted = rest
    inputs = x, weight, lazuli.zeros(size(cotangent, 1), dtype=x.dtype)
    return gradients(lambda *given: lazuli.convolution(*given, *settings), cotangent, inputs, are_wanted)


rule(aten.im2col.default)(F.unfold)
rule(aten.col2im.default)(F.fold)

# ---- Ops with a form for each count of dimensions ----


def _with_backward(name: str, forward: Rule) -> None:
    """For an op whose backward op takes a cotangent and then the op's own arguments."""
    rule(getattr(aten, name).default)(forward)

    @rule(getattr(aten, f"{name}_backward").default)
    def backward(cotangent: Tensor, x: Tensor, *settings: Any) -> Any:
        return gradients(lambda x: forward(x, *settings), cotangent, [x])[0]


def _add_pools(count: int) -> None:
    def pool(name: str) -> Any:
        return getattr(F, f"{name}_pool{count}d")

    _with_backward(
        f"avg_pool{count}d", lambda x, kernel, stride=(), *rest: pool("avg")(x, kernel, stride or None, *rest)
    )
    rule(getattr(aten, f"_adaptive_avg_pool{count}d").default)(pool("adaptive_avg"))

    @rule(getattr(aten, f"_adaptive_avg_pool{count}d_backward").default)
    def adaptive_backward(cotangent: Tensor, x: Tensor) -> Any:
        return gradients(lambda x: pool("adaptive_avg")(x, sizes(cotangent)[-count:]), cotangent, [x])[0]

    @rule(getattr(aten, f"max_pool{count}d_with_indices").default)
    def max_pool(x: Tensor, kernel: list[int], stride: Any = (), *rest: Any) -> tuple[Any, ...]:
        given = x, kernel, stride or None, *rest
        return pool("max")(*given), lambda: pool("max")(*given, return_indices=True)[1]

    @rule(getattr(aten, f"adaptive_max_pool{count}d").default)
    def adaptive_max_pool(x: Tensor, shape: list[Any]) -> Any:
        return pool("adaptive_max")(x, shape, True)

    @rule(getattr(aten, f"fractional_max_pool{count}d").default)
    def fractional_max_pool(x: Tensor, kernel: list[int], shape: list[Any], samples: Tensor) -> Any:
        return pool("fractional_max")(x, kernel, shape, None, True, samples)

    names = f"max_pool{count}d_with_indices", f"adaptive_max_pool{count}d", f"fractional_max_pool{count}d"

    @rule(*[getattr(aten, f"{name}_backward").default for name in names])
    def to_the_largest(cotangent: Tensor, x: Tensor, *rest: Any) -> Tensor:
        indices, zeros = rest[-1].flatten(-count), lazuli.zeros(sizes(x), dtype=x.dtype).flatten(-count)
        return zeros.scatter_add(-1, indices, cotangent.flatten(-count)).reshape(sizes(x))


def _add_grid_sampler(count: int) -> None:
    @rule(getattr(aten, f"grid_sampler_{count}d_backward").default)
    def backward(cotangent: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> Any:
        *settings, are_wanted = rest
        sample = getattr(lazuli, f"grid_sampler_{count}d")
        return gradients(lambda *given: sample(*given, *settings), cotangent, (x, grid), [are_wanted[0], True])


def _add_padding(name: str, mode: str) -> None:
    _with_backward(name, lambda x, padding: F.pad(x, padding, mode))


def _add_resizing(name: str, mode: str, antialias: bool = False) -> None:
    @rule(getattr(aten, name).default)
    def forward(x: Tensor, shape: list[Any], *scales: Any) -> Tensor:
        align_corners, *factors = (None, *scales) if "nearest" in mode else scales
        is_scaled = len(factors) == len(shape) and None not in factors
        if not is_scaled and any(factors):
            raise Unsupported("it has a scale for only some dimensions")
        return F.interpolate(
            x, None if is_scaled else shape, factors if is_scaled else None, mode, align_corners, None, antialias
        )

    @rule(getattr(aten, name).vec)
    def by_size_or_scales(x: Tensor, shape: Any, *rest: Any) -> Tensor:
        align_corners, factors = (None, *rest) if "nearest" in mode else rest
        return F.interpolate(x, shape, factors, mode, align_corners, None, antialias)

    @rule(getattr(aten, f"{name}_backward").default)
    def backward(cotangent: Tensor, shape: list[Any], input_shape: list[Any], *scales: Any) -> Any:
        zeros = lazuli.zeros(input_shape, dtype=cotangent.dtype)
        return gradients(lambda x: forward(x, shape, *scales), cotangent, [zeros])[0]


for _count, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _add_padding(f"reflection_pad{_count}d", "reflect")
    _add_padding(f"replication_pad{_count}d", "replicate")
    _add_resizing(f"upsample_nearest{_count}d", "nearest")
    _add_resizing(f"_upsample_nearest_exact{_count}d", "nearest-exact")
    _add_resizing(f"upsample_{_linear}{_count}d", _linear)
    if _count > 1:
        _add_pools(_count)
        _add_grid_sampler(_count)
_add_resizing("upsample_bicubic2d", "bicubic")
_add_resizing("_upsample_bicubic2d_aa", "bicubic", antialias=True)
_add_resizing("_upsample_bilinear2d_aa", "bilinear", antialias=True)

# ---- Bags of embeddings ----

_BAG_MODES = ("sum", "mean", "max")


def _bags(weight: Tensor, ids: Tensor, offsets: Tensor, mode: int, scales: Any, has_end: Any, padding: int) -> Tensor:
    return F.embedding_bag(
        ids,
        weight,
        offsets,
        mode=_BAG_MODES[mode],
        per_sample_weights=scales,
        include_last_offset=has_end,
        padding_idx=None if padding < 0 else padding,
    )


@rule(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    scales: Tensor | None = None,
    has_end: bool = False,
    padding: int = -1,
) -> Any:
    return _bags(weight, ids, offsets, mode, scales, has_end, padding), None, None, None


@rule(aten._embedding_bag_backward.default)
def embedding_bag_backward(cotangent: Tensor, ids: Tensor, offsets: Tensor, *rest: Any) -> Any:
    rows, scale_grad_by_freq, mode, sparse, scales, padding = (*rest[3:], -1)[:6]
    if not _are_bags_linear(scale_grad_by_freq, mode, sparse):
        raise Unsupported("it takes maxima, is sparse or scales by frequency")
    has_end = bool(size(offsets, 0) != size(cotangent, 0))
    zeros = lazuli.zeros(rows, size(cotangent, 1), dtype=cotangent.dtype)
    return gradients(lambda weight: _bags(weight, ids, offsets, mode, scales, has_end, padding), cotangent, [zeros])[0]


@rule(aten._embedding_bag_per_sample_weights_backward.default)
def bag_scales_backward(cotangent: Tensor, weight: Tensor, ids: Tensor, offsets: Tensor, *rest: Any) -> Any:
    _, mode, padding = (*rest, -1)[:3]
    has_end, zeros = bool(size(offsets, 0) != size(cotangent, 0)), lazuli.zeros_like(ids, dtype=weight.dtype)
    return gradients(lambda scales: _bags(weight, ids, offsets, mode, scales, has_end, padding), cotangent, [zeros])[0]


def _are_bags_linear(scale_grad_by_freq: bool, mode: int, sparse: bool) -> bool:
    return not scale_grad_by_freq and _BAG_MODES[mode] != "max" and not sparse


def unread_arguments(op: Any, args: tuple[Any, ...]) -> tuple[int, ...]:
    """The places of those that a backward op's rule does not read, so the forward pass need not give them."""
    if op is aten._scaled_dot_product_flash_attention_for_cpu_backward.default:
        return 4, 5
    if op is aten._embedding_bag_per_sample_weights_backward.default:
        return (4,)
    return (3, 4, 5) if op is aten._embedding_bag_backward.default and _are_bags_linear(*args[7:10]) else ()


# ---- Activations and distances ----


@rule(aten.hardshrink_backward.default, aten.softshrink_backward.default)
def shrink_backward(cotangent: Tensor, x: Tensor, bound: Any) -> Tensor:
    return cotangent.masked_fill(x.abs() <= bound, 0)


@rule(aten._cdist_forward.default)
def distances(a: Tensor, b: Tensor, p: float, compute_mode: Any) -> Tensor:
    return lazuli.cdist(a, b, p, "donot_use_mm_for_euclid_dist")


@rule(aten._cdist_backward.default)
def distances_backward(cotangent: Tensor, a: Tensor, b: Tensor, p: float, result: Tensor) -> Any:
    a = a.expand(*sizes(cotangent)[:-1], -1)
    return gradients(lambda a: distances(a, b, p, None), cotangent, [a])[0]


rule(aten._pdist_forward.default)(F.pdist)


@rule(aten._pdist_backward.default)
def pair_distances_backward(cotangent: Tensor, x: Tensor, p: float, result: Tensor) -> Any:
    return gradients(lambda x: F.pdist(x, p), cotangent, [x])[0]


# ---- What PyTorch takes apart for torch.compile, but can keep whole in an exported program ----

rule(aten.linear.default)(F.linear)
rule(aten.scaled_dot_product_attention.default)(F.scaled_dot_product_attention)
