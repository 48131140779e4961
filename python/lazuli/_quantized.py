"""Quantized weights in the layout that products read."""

from typing import NamedTuple

from lazuli._native import Tensor, _pack_weight, _quantized_embedding, _quantized_linear


class PackedWeight(NamedTuple):
    """What pack_weight makes of a matrix of `rows` by `columns`. Its tensors are ordinary ones."""

    words: Tensor
    scales: Tensor
    offsets: Tensor | None
    rows: int
    columns: int
    is_signed: bool

    def to(self, device: str) -> "PackedWeight":
        """The same weight on another device."""
        offsets = None if self.offsets is None else self.offsets.to(device=device)
        return self._replace(words=self.words.to(device=device), scales=self.scales.to(device=device), offsets=offsets)


def pack_weight(integers: Tensor, scales: Tensor | float, offsets: Tensor | float | None = None) -> PackedWeight:
    """The matrix `integers * scales + offsets`, in as few bits as its integers need."""
    (words, packed_scales, packed_offsets), (rows, columns), is_signed = _pack_weight(integers, scales, offsets)
    return PackedWeight(words, packed_scales, packed_offsets, rows, columns, is_signed)


def _check_packed(function: str, weight: object) -> None:
    if not isinstance(weight, PackedWeight):
        raise TypeError(f"{function}(): the weight must be what pack_weight gives, not {type(weight).__name__}")


def quantized_linear(input: Tensor, weight: PackedWeight, bias: Tensor | None = None) -> Tensor:
    """`linear` with a packed weight, after `input` is quantized to int8 in blocks of 32."""
    _check_packed("quantized_linear", weight)
    return _quantized_linear(input, *weight, bias)


def quantized_embedding(input: Tensor, weight: PackedWeight) -> Tensor:
    """The rows of a packed weight at these indices, as float32."""
    _check_packed("quantized_embedding", weight)
    return _quantized_embedding(input, *weight)
