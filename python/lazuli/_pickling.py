"""A tensor is pickled as its values: views come back as separate row-major tensors."""

from typing import Any

from lazuli import _native, nested
from lazuli._native import Tensor


def rebuild(values: Any, dtype: str, device: str) -> Any:
    return _native.tensor(values, dtype=getattr(_native, dtype), device=device)


def reduce(x: Tensor) -> tuple[Any, ...]:
    if x.is_nested:
        return nested.nested_tensor, (x.unbind(),)
    values = (x.float() if x.dtype is _native.bfloat16 else x).numpy()
    return rebuild, (values, str(x.dtype).removeprefix("lazuli."), x.device)
