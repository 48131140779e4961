"""A function of trees as a function of flat tensors, for a program that will run without Python.

Such a program has no tape, so arithmetic on its number arguments is done by ops. Where no op does what Python did, the
arguments that were used are read, and the program then accepts only those values of them.
"""

import copy
import dataclasses
import inspect
import math
import operator
import re
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import Enum
from itertools import zip_longest
from types import CellType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from lazuli import _native
from lazuli._compile import calls, containers, objects, sizes
from lazuli._compile.dispatch import describe, tracing
from lazuli._compile.state import changes_undone, is_leaf, name_of_key
from lazuli._compile.tape import ABSENT, Ref, Step, Tape, Untraceable, fingerprint
from lazuli._compile.trace import History, Trace
from lazuli._compile.values import CONTAINERS, Free, Shadow, is_immutable_type, is_number_type, kind_of, pinned
from lazuli._native import Tensor

Path = tuple[Any, ...]  # the keys that lead to a leaf

# ---- Trees ----


def _attribute_names(value: Any) -> list[str]:
    """Those that hold an object's data, in the order of its fields if it is a dataclass and else sorted."""
    kind = type(value)
    is_data = kind is SimpleNamespace or not is_immutable_type(kind) and kind.__module__.partition(".")[0] != "lazuli"
    if not is_data or isinstance(value, (type, Enum, FunctionType, ModuleType)):
        return []
    slots = [name for base in kind.__mro__ for name, found in vars(base).items() if type(found) is MemberDescriptorType]
    names = sorted({*getattr(value, "__dict__", ()), *[n for n in slots if hasattr(value, n)]} - {"__dict__"})
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    return [name for name in fields if name in names] + [name for name in names if name not in fields]


def _keys(table: dict[Any, Any]) -> list[Any]:
    """In an order that does not depend on how the dict was built."""
    try:
        return sorted(table)
    except TypeError:
        return sorted(table, key=repr)


def map_leaves(tree: Any, visit: Callable[[str, Any], Any], path: str = "", outer: tuple[int, ...] = ()) -> Any:
    """A copy of the tree, with visit(path, item) for each item that is no container. The arguments are left alone."""
    if id(tree) in outer:
        raise ValueError(f"the arguments hold themselves, at {path}")

    def child(step: str, item: Any) -> Any:
        return map_leaves(item, visit, path + step, (*outer, id(tree)))

    if isinstance(tree, tuple):
        items = [child(f"[{i}]", item) for i, item in enumerate(tree)]
        return type(tree)(items) if is_immutable_type(type(tree)) else tuple.__new__(type(tree), items)
    if isinstance(tree, (list, dict)):
        mapped = copy.copy(tree)
        for key in _keys(tree) if isinstance(tree, dict) else range(len(tree)):
            mapped[key] = child(f"[{key!r}]", tree[key])
        return mapped
    if not (names := _attribute_names(tree)):
        return visit(path, tree)
    mapped = copy.copy(tree)
    for name in names:
        object.__setattr__(mapped, name, child(f".{name}", getattr(tree, name)))
    return mapped


def leaves(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The tensors and numbers of the trees, which are a program's arguments."""
    found: list[Any] = []
    if all(map(is_leaf, args)):
        return args
    map_leaves(args, lambda _, item: found.append(item) if is_leaf(item) else None)
    return tuple(found)


def outline(args: tuple[Any, ...]) -> list[str]:
    """Where each leaf is, and what each string or None is, since a program holds those as they were."""
    lines: list[str] = []

    def note(path: str, item: Any) -> None:
        if is_leaf(item):
            lines.append(f"args{path}")
        elif item is None or isinstance(item, (str, bytes, Enum, _native.dtype)):
            lines.append(f"args{path} = {item!r}")

    map_leaves(args, note)
    return lines


def argument_names(function: Callable[..., Any], args: tuple[Any, ...]) -> list[str]:
    """A parameter's name, and then the way to the leaf, as in `batch.ids` and `cache.0`."""
    try:
        parameters = list(inspect.signature(getattr(function, "__wrapped__", function)).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    stems = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names: list[str] = []
    for index, tree in enumerate(args):
        stem = stems[index] if index < len(stems) else str(index)
        map_leaves(tree, lambda path, item: names.append(path) if is_leaf(item) else None, stem)
    return _distinct([re.sub(r"\['?(.*?)'?\]", r".\1", name) for name in names])


def _distinct(names: list[str]) -> list[str]:
    """The library calls what has no name by its index."""
    is_usable = len(set(names)) == len(names) and all(name and name.isprintable() for name in names)
    return names if is_usable else []


def dynamic_sizes(args: tuple[Any, ...], dynamic: Any) -> list[tuple[int, int, str]]:
    """The leaf, the dimension and the name of each. `dynamic` mirrors `args`, with {dimension: name} for a tensor."""
    by_path: dict[str, Any] = {}

    def follow(tree: Any, spec: Any, path: str) -> None:
        if spec is None:
            return
        if type(tree) is Tensor and isinstance(spec, dict):
            by_path[path] = spec
        elif isinstance(tree, (tuple, list)) and isinstance(spec, (tuple, list)) and len(spec) == len(tree):
            for index, parts in enumerate(zip(tree, spec)):
                follow(*parts, f"{path}[{index}]")
        elif isinstance(tree, dict) and isinstance(spec, dict) and spec.keys() <= tree.keys():
            for key in spec:
                follow(tree[key], spec[key], f"{path}[{key!r}]")
        elif isinstance(spec, dict) and spec.keys() <= set(_attribute_names(tree)):
            for name in spec:
                follow(getattr(tree, name), spec[name], f"{path}.{name}")
        else:
            raise TypeError(
                f"dynamic{path} does not match args{path}: give None, {{dimension: name}} for a tensor, "
                "or an entry for each part"
            )

    follow(args, dynamic, "")
    paths: list[str] = []
    map_leaves(args, lambda path, item: paths.append(path) if is_leaf(item) else None)
    found = [(leaf, *entry) for leaf, path in enumerate(paths) for entry in by_path.get(path, {}).items()]
    for _, dim, name in found:
        if not isinstance(dim, int) or not isinstance(name, str):
            raise TypeError(f"a dynamic size is an int dimension and a str name, not {dim!r}: {name!r}")
    return found


# ---- Arithmetic as ops ----


def _power(base: Any, exponent: Any) -> Any:
    """An integer's negative power is a float."""
    is_integer = type(exponent) is int or type(exponent) is Tensor and not exponent.is_floating_point()
    return base ** (exponent * 1.0 if is_integer and exponent < 0 else exponent)


_AS_OPS: dict[Any, Callable[..., Any]] = {
    **{getattr(operator, name): getattr(operator, name) for name in "add sub mul truediv floordiv mod neg".split()},
    **{getattr(operator, name): getattr(operator, name) for name in "abs pos eq ne lt le gt ge".split()},
    **{getattr(math, name): getattr(_native, name) for name in "sqrt exp log log2 log10 log1p sin cos tanh".split()},
    operator.pow: _power,
    pow: _power,
    math.pow: lambda base, exponent: (base * 1.0) ** exponent,
    abs: abs,
    min: _native.minimum,
    max: _native.maximum,
    bool: lambda number: number != 0,
    float: lambda number: number * 1.0,
    int: lambda number: number,
    operator.index: lambda number: number,
}
_DTYPES = {bool: _native.bool, int: _native.int64, float: _native.float64, complex: _native.complex128}


def _old_field(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except (AttributeError, ValueError):  # an empty slot or cell
        return ABSENT


def _current(number: Any, stand_in: Tensor) -> Any:
    """The library also traces on other integers than it was given."""
    is_integer = hasattr(number, "__index__") and stand_in.dtype is _native.int64 and abs(number) < 2**60
    return type(number)(_native._size_hint(stand_in)) if is_integer else number


_WHOLE = object()  # the key of all of a container, and of its length


class StateUses:
    """The places in Python's objects that the functions of one file read and write. A program keeps what they held as
    it was saved, so a place that is both read and written would make some later call differ."""

    def __init__(self) -> None:
        self._owners: dict[int, Any] = {}  # so that no id is used again
        self._reads: set[tuple[int, Hashable]] = set()
        self._writes: dict[tuple[int, Hashable], str] = {}

    def _place(self, owner: Any, key: Any) -> tuple[int, Hashable]:
        self._owners[id(owner)] = owner
        return id(owner), fingerprint(key)

    def note_read(self, owner: Any, key: Any) -> None:
        self._reads.add(self._place(owner, key))

    def note_write(self, owner: Any, key: Any, name: str) -> None:
        self._writes[self._place(owner, key)] = name

    def conflicts(self) -> list[str]:
        return [name for at, name in self._writes.items() if {at, (at[0], fingerprint(_WHOLE))} & self._reads]


class _NotingTape(Tape):
    def __init__(self, uses: StateUses) -> None:
        super().__init__(0)
        self._uses = uses

    def read(self, step: Step, value: Any, *operands: Ref | int) -> Ref:
        given = [operand.value for operand in operands if isinstance(operand, Ref)]
        if step in (Step.ITEM, Step.FIELD, Step.LOOKUP):
            self._uses.note_read(type if step is Step.LOOKUP else given[0], given[1])
        elif step is Step.CONTENTS:
            self._uses.note_read(given[0], "cell_contents")
        elif step is Step.CALL and len(given) > 1 and isinstance(given[1], CONTAINERS):
            self._uses.note_read(given[1], _WHOLE)
        return super().read(step, value, *operands)


class _SavedTrace(Trace):
    has_tapes = False

    def __init__(self, uses: StateUses) -> None:
        super().__init__(History(), ())
        self.guards = _NotingTape(uses)
        self.has_free_sizes = True
        self.as_tensors: dict[int | None, Any] = {}

    def argument(self, number: Any, stand_in: Tensor) -> Free:
        ref = self.guards.emit(Step.CALL)
        ref.value = _current(number, stand_in)
        self.as_tensors[ref.register] = stand_in
        return Free(self, ref)

    def operand(self, number: Free) -> Any:
        return sizes.lower(self, number) if number.formula else self._lower(number.ref)

    # The function is traced once and for all, so what Python does besides simply happens now.

    def expose(self, shadow: Shadow) -> Any:
        is_changed = shadow.fields or shadow.attributes is not None and shadow.attributes.written
        return super().expose(shadow) if shadow.ref is None or is_changed else shadow.real

    def call_unknown(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if any(kind_of(a) not in (tuple, list) and issubclass(kind_of(a), CONTAINERS) for a in args):
            return super().call_unknown(function, args, kwargs)
        given = containers.plain(self, args)
        lists = [(a, list(a)) for a in given if type(a) is list]
        result = function(*given, **containers.plain(self, kwargs))
        if not all(len(now) == len(before) and all(map(operator.is_, now, before)) for now, before in lists):
            return super().call_unknown(function, args, kwargs)  # it has changed a copy
        return self.constant(result)

    def read_unknown(self, shadow: Shadow, name: str) -> Any:
        return self.constant(getattr(self.expose(shadow), name))

    def lend(self, array: Shadow) -> Any:
        return _native.as_tensor(array.real)

    def _lower(self, ref: Ref) -> Any:
        if ref.register is None:
            return ref.value
        if ref.register not in self.as_tensors:
            result = self._as_op(ref)
            if type(result) is not Tensor or result.dtype is not _DTYPES.get(type(ref.value)):
                self._read_arguments(ref)
                result = ref.value
            self.as_tensors[ref.register] = result
        return self.as_tensors[ref.register]

    def _as_op(self, ref: Ref) -> Any:
        if ref.source is None or ref.source[0] not in _AS_OPS:
            return None
        function, operands = ref.source
        # Python counts a bool as an integer.
        given = [self._lower(o) * 1 if type(o.value) is bool else self._lower(o) for o in operands]
        try:
            return _AS_OPS[function](*given)
        except (TypeError, RuntimeError):
            return None

    def _read_arguments(self, ref: Ref) -> None:
        if ref.source is None and ref.register in self.as_tensors:
            self.as_tensors[ref.register].item()
        for operand in ref.source[1] if ref.source else ():
            self._read_arguments(operand)

    def require_pinned(self) -> None:
        """The library can guard integer arithmetic, so that `if position > 3` holds for any such position."""
        for ref in self.pinned:
            try:
                if type(number := self._lower(ref)) is Tensor:
                    number.item()
            except RuntimeError:
                self._read_arguments(ref)

    def _is_unchanged(self, old: Any, new: Any) -> bool:
        origin = self.origins.get(id(new))
        return origin is not None and origin[1].value is old or fingerprint(old) == fingerprint(new)

    def _changes_of(self, shadow: Shadow) -> Iterator[tuple[Any, Any, Any]]:
        """The key, the old value and the new value of whatever the call has set in an object from outside."""
        real, now = shadow.real, shadow.contents
        yield from [(name, _old_field(real, name), value) for name, value in shadow.fields.items()]
        if shadow.base in containers.DICTS:
            items = shadow.written if now is None else {**{key: ABSENT for key, _ in shadow.original}, **now}
            before = dict(shadow.original) if now is not None else real
            yield from [(key, dict.get(before, key, ABSENT), value) for key, value in items.items()]
            if now is not None:  # the order of its keys
                yield from [(_WHOLE, old, new) for old, new in zip(before, now)]
        elif shadow.base in (list, deque, set):
            before, after = shadow.original, shadow.appended if now is None else now
            yield from [(_WHOLE, *pair) for pair in zip_longest(before, after, fillvalue=ABSENT)]

    def note_uses(self, uses: StateUses) -> None:
        for shadow in self.outside:
            if shadow.contents is not None:
                uses.note_read(shadow.real, _WHOLE)
            for key, old, new in self._changes_of(shadow):
                if not self._is_unchanged(old, new):
                    name = f"a {shadow.base.__name__}" if key is _WHOLE else name_of_key(key)
                    uses.note_write(shadow.real, key, "a variable" if shadow.kind is CellType else name)
        for (kind, name), new in self.class_writes.items():
            if not self._is_unchanged(getattr(kind, name, ABSENT), new):
                uses.note_write(type, name, repr(name))

    def results(self, value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
        """The leaves of what the function returned."""
        opened = containers.contents(self, value)
        if isinstance(opened, (tuple, list, dict)):
            for key, item in _named_items(kind_of(value), opened):
                yield from self.results(item, (*path, pinned(key)))
        elif type(value) is Shadow and dataclasses.is_dataclass(value.kind):
            for field in dataclasses.fields(value.kind):
                yield from self.results(objects.get_attribute(self, value, field.name), (*path, field.name))
        elif type(value) is Shadow and value.ref is None and value.attributes:
            yield from self.results(value.attributes, path)
        elif type(value) is Free and is_number_type(kind_of(value)):
            yield path, self.operand(value)
        elif is_leaf(value):
            yield path, value
        elif value is not None:
            raise Untraceable(f"it returns a {kind_of(value).__name__}")


def _named_items(kind: type, container: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(container, dict):
        return container.items()
    fields = getattr(kind, "__match_args__", ()) if isinstance(container, tuple) else ()
    return zip(fields, container) if len(fields) == len(container) else enumerate(container)


def _plain_results(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, (tuple, list, dict)):
        for key, item in _named_items(type(value), value):
            yield from _plain_results(item, (*path, key))
    elif names := _attribute_names(value):
        yield from _plain_results({name: getattr(value, name) for name in names}, path)
    elif is_leaf(value):
        yield path, value
    elif value is not None:
        raise TypeError(f"a program returns tensors and numbers, not a {type(value).__name__}")


def _fixes_dynamic_size(error: BaseException | None) -> bool:
    return isinstance(error, RuntimeError) and "which is to be dynamic" in str(error)


class FlatFunction:
    """`function` on stand-ins for the leaves of `args`. It is interpreted, until that has failed."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], uses: StateUses | None = None) -> None:
        """The functions that are saved in one file share `uses`. Without it, the function may change any state."""
        self.function, self.args, self.is_saved, self.uses = function, args, uses is not None, uses or StateUses()
        self.result_names: list[str] = []
        self.plain_reason: str | None = None
        self.has_returned = False

    def __call__(self, *stand_ins: Tensor) -> list[Any] | None:
        """Once it has returned, further calls try other sizes. None says that the function does not take those."""
        try:
            results = self._call_plainly(stand_ins) if self.plain_reason else self._interpret(stand_ins)
        except Untraceable as refusal:
            if _fixes_dynamic_size(refusal.__cause__):
                message = str(refusal.__cause__).replace("item: it", "Python code", 1)
                raise RuntimeError(" at ".join([message, *refusal.args[1:]])) from None
            if self.has_returned and refusal.__cause__:
                return None
            self.plain_reason = describe(refusal)
            raise
        except Exception as error:
            if _fixes_dynamic_size(error) and self.plain_reason:
                error.add_note(f"Its sizes are plain integers, since it cannot be followed: {self.plain_reason}")
            if self.has_returned and not _fixes_dynamic_size(error) and not isinstance(error, MemoryError):
                return None
            raise
        self.has_returned = True
        self.result_names[:] = _distinct([".".join(map(str, path)) for path, _ in results])
        return [leaf for _, leaf in results]

    def _fill(self, stand_ins: Sequence[Tensor], for_number: Callable[[Any, Tensor], Any]) -> Any:
        remaining = iter(stand_ins)

        def replace(_: str, item: Any) -> Any:
            if not is_leaf(item):
                return item
            return next(remaining) if type(item) is Tensor else for_number(item, next(remaining))

        return map_leaves(self.args, replace)

    def _refuse_changes(self, names: Iterable[str], why: str = "") -> None:
        for name in names if self.is_saved else ():
            raise RuntimeError(
                f"the function gives {name} a new value, which a saved program cannot do; "
                f"write to a tensor in place, or return the value{why}. "
                "If only its first call does that, call it once before saving"
            )

    def _interpret(self, stand_ins: Sequence[Tensor]) -> list[tuple[Path, Any]]:
        # Native code may call back into Python, where the tracer does not see what changes.
        with changes_undone(self.function, self.args) as changed, tracing(t := _SavedTrace(self.uses)):
            given = t.constant(self._fill(stand_ins, t.argument))
            results = list(t.results(calls.call(t, t.constant(self.function), given, {})))
            t.require_pinned()
            t.note_uses(self.uses)
            self._refuse_changes(self.uses.conflicts())
        self._refuse_changes(changed)
        return results

    def _call_plainly(self, stand_ins: Sequence[Tensor]) -> list[tuple[Path, Any]]:
        def fix(number: Any, stand_in: Tensor) -> Any:
            stand_in.item()
            return number

        given = self._fill(stand_ins, fix)
        with changes_undone(self.function, given) as changed:
            results = list(_plain_results(self.function(*given)))
        why = f" (it may have read the old one, since it cannot be followed: {self.plain_reason})"
        self._refuse_changes(changed, why)
        return results


def until_followed(action: Callable[[], Any], functions: Sequence[FlatFunction]) -> Any:
    """action(), again each time that one of the functions turns out to need plain calls."""
    while True:
        try:
            return action()
        except Untraceable:
            for function in functions:
                function.has_returned = False
