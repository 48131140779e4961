"""A tensor is pickled as its values: views come back as separate row-major tensors."""

from typing import Any

from lazuli import _native, nested
from lazuli._native import Tensor


def rebuild(values: Any, dtype: _native.dtype, device: str) -> Any:
    return _native.tensor(values, dtype=dtype, device=device)


def reduce(x: Tensor) -> tuple[Any, ...]:
    if x.is_nested and x.ndim > 1 and not len(x):
        return nested.nested_tensor_from_jagged, (x.new_empty(0, *(size or 0 for size in x.shape[2:])), [0])
    if x.is_nested:
        return nested.nested_tensor, (x.unbind(),)
    values = (x.float() if x.dtype is _native.bfloat16 else x).numpy()
    return rebuild, (values, x.dtype, x.device)
