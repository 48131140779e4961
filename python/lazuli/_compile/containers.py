"""Lists, dicts and the like from outside a call, and the methods of all containers.

A container is read item by item for as long as that is possible, so that a trace depends on no more than it used. Any
other use *opens* it: all its items are adopted into a copy, on which Python's own methods then work.
"""

import operator
from collections import OrderedDict, defaultdict, deque
from enum import Enum
from typing import Any

from lazuli import _native
from lazuli._compile import calls, objects, operators
from lazuli._compile.tape import ABSENT, Ref, Step, Untraceable, constant
from lazuli._compile.trace import Trace
from lazuli._compile.values import Free, Shadow, is_atom, kind_of, pinned
from lazuli._native import Tensor

DICTS = (dict, OrderedDict, defaultdict)

# Native code goes round an override of one of these in some places, and through it in others.
_PROTOCOL: tuple[str, ...] = (
    "__getitem__",
    "__setitem__",
    "__delitem__",
    "__iter__",
    "__len__",
    "__contains__",
    "keys",
)
_PROTOCOL += ("__int__", "__float__", "__index__", "__round__", "__floor__", "__ceil__", "__trunc__")

# These keep their arguments, or compare them with items, and so must get them as they are.
_TAKE_ITEMS = frozenset(
    "append appendleft insert add remove discard index count get pop setdefault move_to_end fromkeys sort".split()
    + "__getitem__ __setitem__ __delitem__ __contains__".split()
)


def check_subclass(kind: type, base: type) -> None:
    overrides = any(_native._lookup(kind, name) is not _native._lookup(base, name) for name in _PROTOCOL)
    if kind is not base and (overrides or base not in (dict, list, tuple, int, float, str)):
        raise Untraceable(f"it uses a {kind.__name__}, which changes the workings of {base.__name__}")


def contents(t: Trace, value: Any) -> Any:
    """The builtin container or atom inside a Shadow that has one. Any other value is returned as it is."""
    if type(value) is not Shadow or value.base is None:
        return value
    if value.contents is None:
        check_subclass(value.kind, value.base)
        assert value.ref is not None  # one that the call makes starts open
        value.contents = _open(t, value, value.ref)
    return value.contents


def _open(t: Trace, shadow: Shadow, ref: Ref) -> Any:
    base = shadow.base
    if base in (int, float, str):
        return base.__getnewargs__(t.fix(ref).value)[0]
    if base in DICTS:
        return _open_dict(t, shadow, ref)
    items = t.adopt_items(ref if base in (list, tuple) else t.guards.call(tuple, ref))
    opened = deque(items, pinned(t.field(shadow, "maxlen"))) if base is deque else base(items)
    if not all(map(operator.is_, opened, items)):
        raise Untraceable("it depends on the order of a set")
    shadow.original = items
    if shadow.appended:
        opened.extend(shadow.appended)
    return opened


def _open_dict(t: Trace, shadow: Shadow, ref: Ref) -> Any:
    opened = defaultdict(t.field(shadow, "default_factory")) if shadow.base is defaultdict else shadow.base()
    keys = t.guards.call(tuple, ref)
    for i, key in enumerate(map(pinned, t.adopt_items(keys))):
        opened[key] = _read_item(t, ref, _key_ref(t, key) or t.guards.read(Step.AT, None, keys, i))
    shadow.original = list(opened.items())
    opened.update(shadow.written)
    return opened


def _key_ref(t: Trace, key: Any) -> Ref | None:
    """How the tape finds a key, if it can look that key up without running the user's code."""
    if is_atom(key) or type(key) is tuple and all(map(is_atom, key)):
        return constant(key)
    is_hashed_by_identity = kind_of(key).__hash__ in (object.__hash__, Tensor.__hash__, Enum.__hash__)
    return t.origins[id(key)][1] if is_hashed_by_identity and id(key) in t.origins else None


def _read_item(t: Trace, ref: Ref, key: Ref) -> Any:
    item = t.guards.read(Step.ITEM, dict.get(ref.value, key.value, ABSENT), ref, key)
    item.is_argument = ref.is_argument
    return t.adopt(item)


def _is_closed(value: Any) -> bool:
    return type(value) is Shadow and value.contents is None


def get_entry(t: Trace, table: Any, key: Any) -> Any:
    """What a dict holds for `key`, or ABSENT."""
    if _is_closed(table):
        if type(key) is Free and not table.written and t.has_tapes:
            return _read_item(t, table.ref, key.on_tape())
        if ref := _key_ref(t, key := pinned(key)):
            return table.written[key] if key in table.written else _read_item(t, table.ref, ref)
    return contents(t, table).get(key, ABSENT)


def set_entry(t: Trace, table: Any, key: Any, value: Any) -> None:
    key = pinned(key)
    (table.written if _is_closed(table) and _key_ref(t, key) else contents(t, table))[key] = value


def _dict_method(t: Trace, table: Shadow, name: str, key: Any, rest: tuple[Any, ...]) -> Any:
    if name == "__setitem__":
        return set_entry(t, table, key, *rest)
    found = get_entry(t, table, key)
    if name == "__contains__":
        return found is not ABSENT
    if found is not ABSENT:
        return found
    if name != "__getitem__":
        found = rest[0] if rest else None
    elif table.base is defaultdict and (factory := t.field(table, "default_factory")) is not None:
        found = calls.call(t, factory, (), {})
    elif table.base is dict and (missing := objects.special(t, table, "__missing__")) is not ABSENT:
        return calls.call(t, missing, (key,), {})
    else:
        raise t.error(KeyError(pinned(key)))
    if name != "get":
        set_entry(t, table, key, found)
    return found


def _closed_method(t: Trace, shadow: Shadow, name: str, args: tuple[Any, ...]) -> Any:
    """The result of a method that need not open its container, or else ABSENT."""
    ref, is_sequence = shadow.ref, shadow.base in (list, deque)
    assert ref is not None
    if name == "append" and is_sequence and len(args) == 1:
        return shadow.appended.append(args[0])
    if name == "__len__" and not shadow.written and (shadow.base is list or not shadow.appended):
        length = t.adopt(t.guards.call(shadow.base.__len__, ref))
        return t.compute(operator.add, length, len(shadow.appended)) if shadow.appended else length
    if name == "__getitem__" and is_sequence and kind_of(args[0]) is int and not shadow.appended:
        index = args[0].on_tape() if type(args[0]) is Free and t.has_tapes else constant(pinned(args[0]))
        if -len(ref.value) <= index.value < len(ref.value):
            item = t.guards.call(operator.getitem, ref, index)
            item.is_argument = ref.is_argument
            return t.adopt(item)
    if name == "__contains__" and shadow.base in (set, frozenset) and (key := _key_ref(t, pinned(args[0]))):
        return t.adopt(t.guards.call(operator.contains, ref, key))
    return ABSENT


def call_method(t: Trace, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls a native method of a builtin container, whose receiver comes first."""
    receiver, rest, name = args[0], args[1:], method.__name__
    if type(receiver) is Shadow and issubclass(receiver.kind, method.__objclass__) and not kwargs:
        check_subclass(receiver.kind, receiver.base)
        counts = {"__getitem__": (1,), "__contains__": (1,), "__setitem__": (2,), "get": (1, 2), "setdefault": (1, 2)}
        if receiver.base in DICTS and len(rest) in counts.get(name, ()):
            return _dict_method(t, receiver, name, rest[0], rest[1:])
        if _is_closed(receiver) and (result := _closed_method(t, receiver, name, rest)) is not ABSENT:
            return result
    opened = contents(t, receiver)
    if name not in _TAKE_ITEMS:
        rest = tuple([mapping(t, a) if name in ("update", "__init__", "__ior__") else contents(t, a) for a in rest])
    result = t.native(method, opened, *rest, **kwargs)
    return receiver if result is opened and name.startswith("__i") else result


def mapping(t: Trace, value: Any) -> Any:
    """`value` as something that dict.update takes in the same way."""
    value = contents(t, value)
    if type(value) is not Shadow or (keys := objects.find_attribute(t, value, "keys")) is ABSENT:
        return value
    return {key: operators.subscript(t, value, key) for key in calls.call(t, keys, (), {})}


def plain(t: Trace, value: Any) -> Any:
    """A copy of `value` for native code that looks at exact types: numbers are pinned, and containers opened."""
    value = contents(t, value)
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([plain(t, item) for item in value])
    if kind is dict:
        return {key: plain(t, item) for key, item in value.items()}
    if kind is slice:
        return slice(*plain(t, (value.start, value.stop, value.step)))
    if kind is Shadow:
        return t.expose(value)
    return pinned(value)
