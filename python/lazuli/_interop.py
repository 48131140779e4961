"""Other libraries' arrays, and their C functions."""

import ctypes
from collections.abc import Callable
from typing import Any

from lazuli import _native
from lazuli._native import Tensor

Rule = Callable[..., Any]

# Registrations last as long as the process, and so must the callbacks and libraries that they point into.
_registered: list[object] = []


_DLPACK_CPU = (1, 0)


def _capsule(source: Any, copy: bool | None, moves_to_cpu: bool) -> Any:
    moves_to_cpu = moves_to_cpu and source.__dlpack_device__()[0] != _DLPACK_CPU[0]
    try:
        return source.__dlpack__(
            max_version=(1, 0), dl_device=_DLPACK_CPU if moves_to_cpu else None, copy=False if copy is False else None
        )
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__()


def from_dlpack(source: Any, *, device: Any = None, copy: bool | None = None) -> Any:
    """A tensor that shares the memory of an array or a DLPack capsule, as `from_numpy` does.

    It is a copy with `copy=True`, or on a `device` other than the CPU. If the memory is read-only, the first write
    moves the tensor to a copy, or with `copy=False` raises.
    """
    if isinstance(source, Tensor):
        tensor = source.detach()
    elif copy and hasattr(source, "__array_interface__"):  # which may be in a form that DLPack cannot carry
        return _native.tensor(source, device=str(device or "cpu"))
    elif not hasattr(source, "__dlpack__"):
        tensor = _native._from_capsule(source, copy is not False)
    elif getattr(source, "is_neg", bool)():  # DLPack would drop the sign of such a view of PyTorch's
        raise BufferError("from_dlpack(): the tensor is a negated view; call resolve_neg() first")
    else:
        tensor = _native._from_capsule(_capsule(source, copy, device is not None), copy is not False)
    moved = tensor if device is None else tensor.to(str(device))
    if moved.device == tensor.device:
        return tensor.clone() if copy else tensor
    if copy is False:
        raise ValueError(f"from_dlpack(): the array reaches {device} only as a copy")
    return moved


def import_array(source: Any) -> Any:
    """A tensor on the CPU for an array that gives no buffer. It shares the array's memory if it can."""
    import numpy as np  # importing lazuli does not load it

    if isinstance(source, np.ndarray | np.generic):
        raise TypeError(f"no dtype holds elements of type {source.dtype}")
    if hasattr(source, "__dlpack__"):
        for step in ("detach", "resolve_conj", "resolve_neg"):  # PyTorch exports only plain tensors
            source = getattr(source, step)() if hasattr(source, step) else source
        try:
            return from_dlpack(source, device="cpu")
        except (BufferError, RuntimeError):
            if not hasattr(source, "__array__"):
                raise
    return _native.as_tensor(np.asarray(source), device="cpu")


def _flat(rule: Rule | None) -> Rule | None:
    if rule is None:
        return None

    def flat(*args: Tensor) -> list[Any]:
        results = rule(*args)
        return [0 if r is None else r for r in (results if isinstance(results, tuple | list) else [results])]

    return flat


def _is_python_callback(function: Any) -> bool:
    held = getattr(function, "_objects", None) or {}
    return any(type(o).__name__ == "CThunkObject" for o in held.values())


def foreign(
    name: str,
    signature: str,
    function: Any,
    *,
    thread_safe: bool = False,
    partials: Rule | None = None,
    jvp: Rule | None = None,
    vjp: Rule | None = None,
    vmap: Rule | None = None,
) -> Callable[..., Any]:
    """Registers a C function, given as a ctypes pointer or an address, and returns it as an op."""
    if isinstance(function, str | bytes):
        raise TypeError("foreign(): expected a ctypes function pointer or an address")
    if thread_safe and _is_python_callback(function):
        raise ValueError("foreign(): a Python callback needs the interpreter's lock, so it cannot be thread_safe")
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    op = _native._register_foreign(name, signature, address, thread_safe, *map(_flat, (partials, jvp, vjp, vmap)))
    _registered.append(function)

    def call(*args: Any) -> Any:
        return _native._call_foreign(op, args)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = signature
    return call
