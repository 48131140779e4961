"""Nested tensors: batches whose components differ in size."""

from collections.abc import Iterable, Sequence
from typing import Any

from lazuli import _native
from lazuli._native import Tensor


def _integers(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def nested_tensor(tensor_list: Iterable[Any], *, dtype: _native.dtype | None = None, device: str | None = None) -> Any:
    """Copies the components in. Each is a tensor, or data that `lazuli.tensor` accepts."""
    parts = [_native.as_tensor(part, dtype) for part in tensor_list]
    return _native._nested_tensor(parts).to(device, dtype)


as_nested_tensor = nested_tensor


def nested_tensor_from_jagged(values: Tensor, offsets: Tensor | Sequence[int]) -> Any:
    """A view of `values`, whose component i is rows offsets[i] to offsets[i + 1]."""
    return _native._nested_from_offsets(values, _integers(offsets))


def nested_tensor_from_sizes(values: Tensor, sizes: Tensor | Sequence[Sequence[int]]) -> Any:
    """A view of flat `values`, given each component's shape."""
    shapes = _integers(sizes)
    if len({len(shape) for shape in shapes}) > 1:
        raise ValueError("every component must have as many sizes")
    return _native._nested_from_sizes(values, [size for shape in shapes for size in shape], len(shapes))


def nested_tensor_from_padded(padded: Tensor, lengths: Tensor | Sequence[int]) -> Any:
    """Component i is a copy of the first lengths[i] rows of padded[i]."""
    return _native._nested_from_padded(padded, _integers(lengths))


def to_padded_tensor(input: Tensor, padding: complex) -> Any:
    """A dense tensor as large as the largest component in each dimension."""
    return input.to_padded_tensor(padding)
