"""Collectives over MPI, for processes that mpiexec started. Each takes a tensor or a tree of them."""

from typing import Any

from lazuli import _native


def init_process_group() -> None:
    _native._ranks_join()


def destroy_process_group() -> None:
    _native._ranks_leave()


def get_rank() -> int:
    return int(_native._rank())


def get_world_size() -> int:
    return int(_native._rank_count())


def all_reduce(tensors: Any, op: str = "sum") -> None:
    """Replaces each tensor by its "sum", "mean", "max" or "min" over the ranks."""
    _native._all_reduce(_native._tree_flatten(tensors)[0], op)


def broadcast(tensors: Any, src: int = 0) -> None:
    """Replaces each tensor by its value on rank `src`."""
    _native._broadcast(_native._tree_flatten(tensors)[0], src)


def all_gather(tensors: Any) -> Any:
    """Returns each tensor's values on all the ranks, stacked along a new first dimension."""
    leaves, pattern = _native._tree_flatten(tensors)
    return _native._tree_unflatten(pattern, _native._all_gather(leaves))
