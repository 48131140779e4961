"""Indexing by integer tensors and masks, spelled with index_select, index_copy_ and masked_fill_."""

import math
from typing import Any

from lazuli import _native
from lazuli._native import Tensor

Indices = list[tuple[int, Tensor, Any]]  # the first dimension that each applies to, its values, and what was written

_BAD_MERGED_INDEX = 1 - 2**63  # as in ops/core/sync.c


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """Where `input` is not zero. The result's size depends on values, so this is a sync point."""
    mask = input.bool().flatten()
    flat = mask.byte().argsort(descending=True)[: int(mask.sum())]
    shape = input.shape or (1,)
    columns = tuple(flat // max(math.prod(shape[i + 1 :]), 1) % max(size, 1) for i, size in enumerate(shape))
    return columns if as_tuple else _native.stack(columns, 1)[:, : input.ndim]


def _check_mask(x: Tensor, dim: int, mask: Tensor) -> None:
    if mask.shape != x.shape[dim : dim + mask.ndim]:
        raise IndexError(f"a mask of shape {list(mask.shape)} does not match {list(x.shape)} at dimension {dim}")


def _check_lists(written: Any, size: int) -> None:
    """The positions in a list are at hand, so a bad one is named at once."""
    for item in written if isinstance(written, list | tuple) else ():
        if not isinstance(item, int):
            _check_lists(item, size)
        elif not -size <= item < size:
            raise IndexError(f"index {item} is out of range for a dimension of size {size}")


def _without_masks(x: Tensor, indices: Indices) -> list[tuple[int, Any]]:
    plain: list[tuple[int, Any]] = []
    for dim, index, _ in indices:
        if index.dtype is _native.bool:
            _check_mask(x, dim, index)
            plain += enumerate(nonzero(index, as_tuple=True), dim)
        else:
            plain.append((dim, index.long()))
    return plain


def _as_one_index(x: Tensor, indices: Indices) -> tuple[Tensor, Tensor, int, int]:
    """Returns `x` with the indexed dimensions side by side, one index into their product, and their range."""
    plain = _without_masks(x, indices)
    dims = [dim for dim, _ in plain]
    first = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    flat: Any = None
    fits: Any = None
    for dim, index in plain:
        size = x.size(dim)
        is_inside = (index >= -size) & (index < size)
        position = _native.where(index < 0, index + size, index)
        flat, fits = (position, is_inside) if flat is None else (flat * size + position, fits & is_inside)
    # The library's one check serves them all. An index that is alone reaches it as it was written.
    flat = _native.where(fits, flat, plain[0][1] if len(plain) == 1 else _BAD_MERGED_INDEX)
    if len(plain) > 1 and flat.numel():
        for dim, index, written in indices:
            if index.dtype is not _native.bool:
                _check_lists(written, x.size(dim))
    return x.movedim(dims, range(first, first + len(dims))), flat, first, first + len(dims)


def take(x: Tensor, indices: Indices) -> Any:
    x, index, start, end = _as_one_index(x, indices)
    taken = x.flatten(start, end - 1).index_select(start, index.flatten())
    return taken.unflatten(start, index.shape) if index.ndim else taken.squeeze(start)


def put(x: Tensor, indices: Indices, value: Tensor) -> None:
    value = value.to(x.dtype)
    dim, mask, _ = indices[0]
    if len(indices) == 1 and mask.dtype is _native.bool and value.numel() == 1:
        _check_mask(x, dim, mask)
        x.masked_fill_(mask[(..., *[None] * (x.ndim - dim - mask.ndim))], value.reshape(()))
        return
    x, index, start, end = _as_one_index(x, indices)
    shape = (*x.shape[:start], *index.shape, *x.shape[end:])
    while value.ndim > len(shape) and value.size(0) == 1:
        value = value[0]
    merged = x.flatten(start, end - 1)
    rows = value.expand(shape).unsqueeze(start).flatten(start, start + index.ndim)
    merged.index_copy_(start, index.flatten(), rows)
    if not merged.shares_storage(x):
        x.copy_(merged.view_as(x))
