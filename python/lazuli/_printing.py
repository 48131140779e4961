"""A tensor's repr."""

from typing import Any

from lazuli import _native
from lazuli._compile.tape import is_compiling
from lazuli._native import Tensor

_SHOWN_IN_FULL = 1000
_EDGE = 3
_INFERRED = (_native.bool, _native.int64, _native.float32, _native.complex64)


def _edges(x: Tensor) -> Any:
    """Nested lists of the first and last few elements along each dimension."""
    if x.ndim == 0:
        return x.item()
    rows = range(len(x)) if len(x) <= 2 * _EDGE else [*range(_EDGE), None, *range(-_EDGE, 0)]
    return [... if i is None else _edges(x[i]) for i in rows]


def _text(values: Any, rank: int, indent: int) -> str:
    if values is ...:
        return "..."
    if rank == 0:
        text = f"{values:.5g}" if isinstance(values, (float, complex)) else str(values)
        return text + "." if isinstance(values, float) and text.lstrip("-").isdigit() else text
    separator = ", " if rank == 1 else "," + "\n" * (rank - 1) + " " * (indent + 1)
    return "[" + separator.join(_text(v, rank - 1, indent + 1) for v in values) + "]"


def _values(x: Tensor, indent: int) -> str:
    return _text(x.tolist() if x.numel() <= _SHOWN_IN_FULL else _edges(x), x.ndim, indent)


def describe(x: Tensor) -> str:
    """Never raises for a tensor that cannot be read, such as one inside vmap: it gives the reason instead."""
    try:
        notes = f", size={x.shape}" if not x.is_nested and x.ndim > 1 and not x.numel() else ""
        notes += f", device='{x.device}'" if x.device != "cpu" else ""
        notes += f", dtype={x.dtype}" if x.dtype not in _INFERRED else ""
        if x.is_nested:
            return "nested_tensor([" + ",".join(f"\n  {_values(part, 2)}" for part in x.unbind()) + f"\n]{notes})"
        return f"tensor({_values(x, len('tensor('))}{notes})"
    except RuntimeError as error:
        if is_compiling.get():
            raise  # so that the function is called plainly, and gets the values
        return f"tensor(<{error}>)"
