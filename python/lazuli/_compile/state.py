"""The Python state that a function can reach, for finding what it changes while it runs outside the tracer."""

import gc
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from operator import getitem, length_hint, setitem
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from lazuli import _native
from lazuli._compile.tape import ABSENT, fingerprint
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
    is_snapshot: bool = False  # then the value is a list of a container's items, keys or bytes, or the like


def is_leaf(value: Any) -> bool:
    return type(value) is Tensor or is_number_type(type(value))


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*[_names(inner) for inner in code.co_consts if type(inner) is CodeType])


def name_of_key(key: Any) -> str:
    """Any other key's repr is code of its own, which may change state."""
    return repr(key) if type(key) in (str, int) else f"the item of a {type(key).__name__}"


def _place(name: str, read: Callable[[], Any], write: Callable[[Any], Any], delete: Callable[[], Any]) -> Place:
    """One that may be empty, and then holds ABSENT."""

    def read_or_absent() -> Any:
        try:
            return read()
        except (AttributeError, KeyError, TypeError, ValueError):  # the last two: a borrowed slot, and an empty cell
            return ABSENT

    return Place(name, read_or_absent(), read_or_absent, lambda value: delete() if value is ABSENT else write(value))


def _items(table: dict[Any, Any], keys: Any) -> Iterator[Place]:
    for key in list(keys):
        read, write = partial(dict.get, table, key, ABSENT), partial(table.__setitem__, key)
        yield _place(name_of_key(key), read, write, partial(table.__delitem__, key))


def _attribute(owner: Any, name: str, label: str, read: Callable[[], Any]) -> Place:
    return _place(label, read, partial(setattr, owner, name), partial(delattr, owner, name))


def _slot(owner: Any, slot: MemberDescriptorType) -> Place:
    """Through its descriptor, since a subclass may hide it behind a property that runs code."""
    access = [partial(method, owner) for method in (slot.__get__, slot.__set__, slot.__delete__)]
    return _place(repr(slot.__name__), *access)


def _keys(name: str, read: Callable[[], list[Any]], delete: Callable[[Any], Any]) -> Place:
    """Writing it takes away the keys that have been added."""

    def write(old: list[Any]) -> None:
        for key in set(read()) - set(old):
            delete(key)

    return Place(name, read(), read, write, True)


def _order(table: OrderedDict[Any, Any]) -> Place:
    def write(old: list[Any]) -> None:
        for key in old:
            table.move_to_end(key)

    return Place("an OrderedDict", list(table), partial(list, table), write, True)


def _class_parts(kind: type) -> Iterator[Any]:
    def names() -> list[str]:
        return [name for name in vars(kind) if not name.startswith("__")]

    yield from (kind.__bases__, *vars(kind).values())
    yield from [_attribute(kind, name, repr(name), partial(getitem, vars(kind), name)) for name in names()]
    yield _keys(f"the class {kind.__name__}", names, partial(delattr, kind))


def _array(array: Any) -> Place:
    before = array.copy()
    return Place(
        "a NumPy array", [before.tobytes()], lambda: [array.tobytes()], lambda _: setitem(array, ..., before), True
    )


def _bytes(data: bytearray) -> Place:
    return Place(
        "a bytearray", [bytes(data)], lambda: [bytes(data)], lambda old: setitem(data, slice(None), *old), True
    )


def _position(iterator: Iterator[Any]) -> Place:
    """Whatever shows how far a built-in iterator has come. It cannot be put back."""

    def read() -> list[Any]:
        return [repr(iterator) if type(iterator) is count else length_hint(iterator), *gc.get_referents(iterator)]

    return Place("an iterator", read(), read, lambda _: None, True)


def _globals(table: dict[str, Any], names: set[str], outer: tuple[int, ...] = ()) -> Iterator[Place]:
    """Those with one of the names, also in the modules among them."""
    if id(table) not in outer and not _is_library(table.get("__name__")):
        for place in _items(table, names):
            is_module = isinstance(place.value, ModuleType)
            yield from _globals(vars(place.value), names, (*outer, id(table))) if is_module else [place]


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    (container.update if isinstance(container, set) else container.extend)(items)


def _parts(value: Any) -> Iterator[Any]:
    """What `value` refers to, as a Place where that can be replaced."""
    kind = type(value)
    yield from [getattr(value, name) for name in _WRAPPED.get(kind, ())]
    if isinstance(value, dict):
        yield from _items(value, value)
        yield _keys("an object or a dict", partial(list, value), value.__delitem__)
        if isinstance(value, OrderedDict):
            yield _order(value)
    elif isinstance(value, (list, deque, set)):
        yield Place(f"a {kind.__name__}", list(value), partial(list, value), partial(_refill, value), True)
        yield from value
    elif isinstance(value, tuple):
        yield from value
    elif (kind.__module__, kind.__name__) == ("numpy", "ndarray") and value.flags.writeable:
        yield _array(value)
    elif kind is bytearray:
        yield _bytes(value)
    elif kind.__module__ in ("builtins", "itertools", "collections") and issubclass(kind, Iterator):
        yield _position(value)
        yield from gc.get_referents(value)
    if kind is CellType:
        yield _attribute(value, "cell_contents", "a variable", partial(getattr, value, "cell_contents"))
    elif kind is FunctionType:
        yield from (value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value))
        yield from _globals(value.__globals__, _names(value.__code__))
    elif isinstance(value, type):
        if not is_immutable_type(value) and not _is_library(value.__module__):
            yield from _class_parts(value)
    elif not isinstance(value, ModuleType) and not _is_library(kind.__module__):
        yield from (kind, getattr(value, "__dict__", None))
        for base in [base for base in kind.__mro__ if not is_immutable_type(base)]:
            for slot in [found for found in vars(base).values() if type(found) is MemberDescriptorType]:
                yield _slot(value, slot)


def _places(roots: tuple[Any, ...]) -> Iterator[Place]:
    seen: dict[int, Any] = {}
    waiting = list(roots)
    while waiting:
        value = waiting.pop()
        if is_leaf(value) or id(value) in seen:
            continue
        seen[id(value)] = value
        for part in _parts(value):
            if type(part) is Place:
                yield part
            if type(part) is not Place or not part.is_snapshot:
                waiting.append(part.value if type(part) is Place else part)


def _has_changed(place: Place) -> bool:
    old, new = place.value, place.read()
    if place.is_snapshot:
        return list(map(fingerprint, old)) != list(map(fingerprint, new))
    return fingerprint(old) != fingerprint(new) and not isinstance(new, ModuleType)  # an import may add one


@contextmanager
def changes_undone(*roots: Any) -> Iterator[list[str]]:
    """Puts back whatever the block replaced or added under `roots`. The list then has their names."""
    places = list(_places(roots))
    names: list[str] = []
    try:
        yield names
    finally:
        for place in filter(_has_changed, places):
            place.write(place.value)
            names.append(place.name)
