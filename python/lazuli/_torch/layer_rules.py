"""Layers, which arrive whole. The backward op of one is Lazuli's own derivative of its forward op."""

import math
from collections.abc import Callable
from typing import Any

import lazuli
import lazuli.nn.functional as F
from lazuli import Tensor
from lazuli._torch.rules import aten, gradients, rule
from lazuli._torch.values import Unsupported, size, sizes


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.element_size() < 4 else x


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 2))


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
    return gradients(lambda q, k, v: _attend(q, k, v, attn_mask, is_causal, scale), cotangent, (q, k, v), [True] * 3)


# Arguments, by their places, that a rule does not read. A forward pass need not compute or keep them.
UNREAD = {aten._scaled_dot_product_flash_attention_for_cpu_backward.default: (4, 5)}

# ---- Norms and dropout ----


@rule(aten.native_layer_norm.default)
def layer_norm(x: Tensor, shape: list[Any], weight: Any, bias: Any, eps: float) -> tuple[Any, ...]:
    dims = list(range(-len(shape), 0))
    mean = _widened(x).mean(dims, True)
    rstd = ((_widened(x) - mean).square().mean(dims, True) + eps).rsqrt()
    return F.layer_norm(x, shape, weight, bias, eps), mean, rstd


@rule(aten._native_batch_norm_legit_no_training.default)
def batch_norm(x: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, momentum: float, eps: float) -> Any:
    scale = (_widened(var) + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return (x * _per_channel(scale, x) + _per_channel(shift, x)).to(x.dtype), mean[:0], mean[:0]


@rule(aten.native_dropout.default)
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), lazuli.ones_like(x, dtype=lazuli.bool)
    is_kept = lazuli.rand(sizes(x)) >= p
    return x * is_kept * (0.0 if p == 1 else 1 / (1 - p)), is_kept


# ---- Convolution and pooling ----


@rule(aten.convolution.default)
def convolution(x: Tensor, weight: Tensor, bias: Any, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, _, groups = settings
    if transposed or x.ndim > 4:
        raise Unsupported("it is transposed or has three dimensions")
    return (F.conv1d if x.ndim == 3 else F.conv2d)(x, weight, bias, stride, padding, dilation, groups)


@rule(aten.convolution_backward.default)
def convolution_backward(cotangent: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *rest: Any) -> Any:
    *settings, are_wanted = rest
    inputs = x, weight, lazuli.zeros(size(cotangent, 1), dtype=x.dtype)
    return gradients(lambda *given: convolution(*given, *settings), cotangent, inputs, are_wanted)


@rule(aten.max_pool2d_with_indices.default)
def max_pool(x: Tensor, kernel: list[int], stride: Any = None, *settings: Any) -> tuple[Any, ...]:
    return F.max_pool2d(x, kernel, stride or None, *settings), None


rule(aten._adaptive_avg_pool2d.default)(F.adaptive_avg_pool2d)
rule(aten.avg_pool2d.default)(F.avg_pool2d)


# ---- What PyTorch takes apart for torch.compile, but can keep whole in an exported program ----

rule(aten.linear.default)(F.linear)
rule(aten.scaled_dot_product_attention.default)(F.scaled_dot_product_attention)
