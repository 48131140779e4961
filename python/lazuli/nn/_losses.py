"""Losses whose arguments only Python can take."""

from collections.abc import Callable, Sequence

from lazuli import _functional, _native
from lazuli._native import Tensor


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log-likelihood of all alignments of each target with `log_probs`, which is [time, batch, class]."""
    durations, lengths = (
        given if isinstance(given, Tensor) else _native.tensor(given, device=log_probs.device)
        for given in (input_lengths, target_lengths)
    )
    return _native._ctc_loss(log_probs, targets, durations, lengths, blank, reduction, zero_infinity)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: object = None,
) -> Tensor:
    """The cross entropy of a linear layer's result. PyTorch's `options` choose blocks, which fusion does here."""
    if ignore_index is not None and target.is_floating_point():
        raise RuntimeError("linear_cross_entropy: probabilities take no ignore_index")
    if input.ndim == 1 and linear_weight.ndim > 2:
        raise RuntimeError("linear_cross_entropy: a weight of more than 2 dimensions needs a batch")
    if options is not None and input.element_size() < 4:  # PyTorch's blocks of logits are float32.
        wide = [x if x is None else x.float() for x in (linear_bias, weight)]
        return linear_cross_entropy(
            input.float(),
            linear_weight.float(),
            target,
            linear_bias=wide[0],
            weight=wide[1],
            reduction=reduction,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
        ).to(input.dtype)
    logits = _native._tensordot(input, linear_weight, -1, -1)
    return _functional.cross_entropy(
        logits if linear_bias is None else logits + linear_bias,
        target,
        weight,
        ignore_index=-100 if ignore_index is None else ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """triplet_margin_loss with a distance of the caller's."""
    if distance_function is None:
        return _functional.triplet_margin_loss(anchor, positive, negative, margin, swap=swap, reduction=reduction)
    if margin <= 0:
        raise ValueError(f"the margin must be positive, but is {margin}")
    near, far = distance_function(anchor, positive), distance_function(anchor, negative)
    if swap:
        far = _native.minimum(far, distance_function(positive, negative))
    near, far = _native.broadcast_tensors(near, far)
    return _functional.margin_ranking_loss(far, near, _native.ones_like(near), margin, reduction=reduction)
