"""PyTorch's spellings that are easier to accept in Python than in a table's row."""

import os
import struct
from collections.abc import Sequence

from lazuli import _native
from lazuli._native import Tensor

Size = tuple
strided = "strided"
preserve_format = "preserve_format"
contiguous_format = "contiguous_format"
channels_last = "channels_last"
channels_last_3d = "channels_last_3d"


class Generator:
    """A stream of random numbers of its own, for the ops that take `generator=`. It serves every device."""

    _LAYOUT = struct.Struct("QQ")  # an lz_generator

    def __init__(self, device: str = "cpu") -> None:
        self.device = device
        self.seed()

    def manual_seed(self, seed: int) -> "Generator":
        self._state = bytearray(self._LAYOUT.pack(seed % 2**64, 0))
        return self

    def seed(self) -> int:
        """Takes a seed from the system, and returns it."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little")).initial_seed()

    def initial_seed(self) -> int:
        return int(self._LAYOUT.unpack(self._state)[0])

    def get_state(self) -> Tensor:
        return _native.tensor(list(self._state), dtype=_native.uint8)

    def set_state(self, state: Tensor) -> "Generator":
        if state.dtype != _native.uint8 or state.shape != (self._LAYOUT.size,):
            raise RuntimeError("set_state: the state must come from get_state")
        self._state = bytearray(state.tolist())
        return self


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
