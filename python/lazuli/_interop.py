"""Other libraries' arrays, and their C functions."""

import ctypes
from collections.abc import Callable
from typing import Any

from lazuli import _native
from lazuli._native import Tensor

Rule = Callable[..., Any]

# Registrations last as long as the process, and so must the callbacks and libraries that they point into.
_registered: list[object] = []


def from_dlpack(source: Any, *, copy: bool | None = None) -> Any:
    """Borrows the memory of an array or a DLPack capsule, as `from_numpy` does.

    A read-only one is copied, or with `copy=False` raises BufferError.
    """
    if hasattr(source, "__dlpack__"):
        try:
            source = source.__dlpack__(max_version=(1, 0), copy=False if copy is False else None)
        except TypeError:  # a producer from before DLPack 1.0
            source = source.__dlpack__()
    tensor = _native._from_capsule(source, copy is not False)
    if copy:
        tensor.end_loan()
    return tensor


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
