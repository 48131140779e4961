"""The Python state that a function can reach, for finding what it changes while it runs outside the tracer."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from lazuli import _native
from lazuli._compile.values import is_immutable_type, is_number_type
from lazuli._native import Tensor

# What these keep for themselves, such as a logger's cache, is not the function's state.
_LIBRARIES = {*sys.stdlib_module_names, "lazuli", "numpy", "torch"} - {"types"}

_WRAPPED = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    **dict.fromkeys((staticmethod, classmethod, type(cache(abs)), _native.compile), ("__wrapped__",)),
}


class Place(NamedTuple):
    name: str
    value: Any
    read: Callable[[], Any]
    write: Callable[[Any], Any]
    is_sequence: bool = False  # then the value is a list of its items


def is_leaf(value: Any) -> bool:
    return type(value) is Tensor or is_number_type(type(value))


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*[_names(inner) for inner in code.co_consts if type(inner) is CodeType])


def _items(table: dict[Any, Any], keys: Any) -> Iterator[Place]:
    for key in [key for key in keys if key in table]:
        # Any other key's repr is code of its own, which may change state.
        name = repr(key) if type(key) in (str, int) else f"the item of a {type(key).__name__}"
        yield Place(name, table[key], partial(table.get, key), partial(table.__setitem__, key))


def _attribute(owner: Any, name: str, label: str) -> Iterator[Place]:
    try:
        yield Place(label, getattr(owner, name), partial(getattr, owner, name, None), partial(setattr, owner, name))
    except (AttributeError, ValueError):  # an empty cell
        return


def _slot(owner: Any, slot: MemberDescriptorType) -> Iterator[Place]:
    """Through its descriptor, since a subclass may hide it behind a property that runs code."""

    def read() -> Any:
        try:
            return slot.__get__(owner)
        except (AttributeError, TypeError):  # it is empty, or was borrowed from another class
            return None

    yield Place(repr(slot.__name__), read(), read, partial(slot.__set__, owner))


def _globals(table: dict[str, Any], names: set[str], outer: tuple[int, ...] = ()) -> Iterator[Place]:
    """Those with one of the names, also in the modules among them."""
    if id(table) not in outer and not _is_library(table.get("__name__")):
        for place in _items(table, names):
            is_module = isinstance(place.value, ModuleType)
            yield from _globals(vars(place.value), names, (*outer, id(table))) if is_module else [place]


def _refill(sequence: Any, items: list[Any]) -> None:
    sequence.clear()
    sequence.extend(items)


def _parts(value: Any) -> Iterator[Any]:
    """What `value` refers to, as a Place where that can be replaced."""
    kind = type(value)
    yield from [getattr(value, name) for name in _WRAPPED.get(kind, ())]
    if isinstance(value, dict):
        yield from _items(value, value)
    elif isinstance(value, (list, deque)):
        yield Place(f"a {kind.__name__}", list(value), partial(list, value), partial(_refill, value), True)
    elif isinstance(value, tuple):
        yield from value
    if kind is CellType:
        yield from _attribute(value, "cell_contents", "a variable")
    elif kind is FunctionType:
        yield from (value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value))
        yield from _globals(value.__globals__, _names(value.__code__))
    elif isinstance(value, type):
        if not is_immutable_type(value) and not _is_library(value.__module__):
            yield value.__bases__
            for name, item in vars(value).items():
                yield from _attribute(value, name, repr(name)) if is_leaf(item) else [item]
    elif not isinstance(value, ModuleType) and not _is_library(kind.__module__):
        yield from (kind, getattr(value, "__dict__", None))
        for base in [base for base in kind.__mro__ if not is_immutable_type(base)]:
            for slot in [found for found in vars(base).values() if type(found) is MemberDescriptorType]:
                yield from _slot(value, slot)


def _places(roots: tuple[Any, ...]) -> Iterator[Place]:
    """Those that hold a tensor or a number, and the lists."""
    seen: dict[int, Any] = {}
    waiting = list(roots)
    while waiting:
        value = waiting.pop()
        if is_leaf(value) or id(value) in seen:
            continue
        seen[id(value)] = value
        for part in _parts(value):
            if type(part) is not Place:
                waiting.append(part)
            elif part.is_sequence:
                waiting += part.value
                yield part
            elif is_leaf(part.value):
                yield part
            else:
                waiting.append(part.value)


def _has_changed(place: Place) -> bool:
    old, new = place.value, place.read()
    if place.is_sequence:
        return len(old) != len(new) or any(is_leaf(a) and _differ(a, b) for a, b in zip(old, new))
    return _differ(old, new)


def _differ(old: Any, new: Any) -> bool:
    return old is not new and (type(old) is Tensor or type(old) is not type(new) or old != new)


@contextmanager
def changes_undone(*roots: Any) -> Iterator[list[str]]:
    """Puts back the tensors and numbers that the block replaced under `roots`. The list then has their names."""
    places = list(_places(roots))
    names: list[str] = []
    try:
        yield names
    finally:
        for place in filter(_has_changed, places):
            place.write(place.value)
            names.append(place.name)
