"""PyTorch's spellings that are easier to accept in Python than in a table's row."""

from collections.abc import Sequence

from lazuli import _native
from lazuli._native import Tensor

Size = tuple
preserve_format = "preserve_format"
contiguous_format = "contiguous_format"
channels_last = "channels_last"
channels_last_3d = "channels_last_3d"


def broadcast_shapes(*shapes: int | Sequence[int]) -> tuple[int, ...]:
    """The shape that tensors of these shapes broadcast to."""
    scalar = _native.zeros(())
    return _native.broadcast_tensors(scalar, *[_native.empty(shape) for shape in shapes])[0].shape


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2, out: Tensor | None = None) -> Tensor:
    """Contracts the last `dims` dimensions of `a` with the first of `b`, or the two lists of dimensions."""
    if isinstance(dims, Sequence):
        a_dims, b_dims = dims
    elif 0 <= dims <= min(a.ndim, b.ndim):
        a_dims, b_dims = range(-dims, 0), range(dims)
    else:
        raise RuntimeError(f"tensordot: cannot contract {dims} dimensions of tensors that have {a.ndim} and {b.ndim}")
    result: Tensor = _native._tensordot(a, b, a_dims, b_dims, out=out)
    return result
