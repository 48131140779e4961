"""PyTorch's tensors, dtypes and options in Lazuli's terms."""

from typing import Any

import torch

import lazuli
from lazuli import Tensor, _native

DTYPES = {getattr(torch, name): value for name, value in vars(lazuli).items() if type(value) is lazuli.dtype}


class Unsupported(Exception):
    """Lazuli cannot do this node. The message says why."""


def obstacle(tensor: torch.Tensor) -> str | None:
    """Why Lazuli cannot hold such a tensor, or None."""
    if tensor.device.type != "cpu":
        return f"it has a tensor on {tensor.device}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "it has a tensor that is not dense"
    return None if tensor.dtype in DTYPES else f"Lazuli has no {tensor.dtype}"


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    """With its values in its memory, and not in flags that DLPack would drop."""
    return (
        torch.zeros(tensor.shape, dtype=tensor.dtype)
        if tensor._is_zerotensor()
        else tensor.resolve_conj().resolve_neg()
    )


def aligned(value: Any) -> Any:
    """Lazuli's kernels need that of a tensor. Weights that are mapped from an old safetensors file may lack it."""
    return value.clone() if torch.is_tensor(value) and value.data_ptr() % value.element_size() else value


def copy_of(tensor: torch.Tensor) -> Any:
    """In Lazuli's own memory, where a weight can be packed. The axes keep their order in memory."""
    return lazuli.from_dlpack(aligned(resolved(tensor.detach())), copy=True).eval()


def option(value: Any) -> Any:
    """An argument that is no node of the graph."""
    if isinstance(value, torch.dtype):
        if value not in DTYPES:
            raise Unsupported(f"Lazuli has no {value}")
        return DTYPES[value]
    return str(value).removeprefix("torch.") if isinstance(value, torch.memory_format) else value


def size(tensor: Tensor, dim: int) -> Any:
    """An int, or a number that stands for it. Unlike `shape`, this leaves a free size free."""
    return _native._size_of(tensor, dim)[1]


def sizes(tensor: Tensor) -> list[Any]:
    return [size(tensor, dim) for dim in range(tensor.ndim)]
