"""What follows a program's run: building the function's result, and making the changes that the function made."""

import operator
from collections import defaultdict, deque
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from lazuli import _native
from lazuli._compile import containers, frames
from lazuli._compile.tape import Ref, Step, Tape, Untraceable, constant
from lazuli._compile.trace import Trace
from lazuli._compile.values import Free, Shadow, is_atom, is_immutable_type, kind_of
from lazuli._native import Tensor


class Ending:
    """The tape that ends a call, and the tensors that it needs from the program."""

    def __init__(self, t: Trace, result: Any) -> None:
        self.trace = t
        self.tensors: list[Tensor] = []
        self._refs: dict[int, tuple[Any, Ref]] = {}
        _check_nothing_is_left(t)
        changes = [(shadow, change) for shadow in t.outside for change in _changes(shadow)]
        t.guard_identities({shadow.kind for shadow, _ in changes})
        self.tape = Tape(t.guards.register_count)
        returned = self._express(result)
        calls = [(function, shadow, *args) for shadow, (function, *args) in changes]
        calls += [(type.__setattr__, t.constant(kind), name, value) for (kind, name), value in t.class_writes.items()]
        # All that can fail comes before the first change.
        for function, *args in [(function, *map(self._express, args)) for function, *args in calls]:
            self._call(function, *args)
        self.tape.guard(Step.RETURN, returned)
        del self.trace, self._refs

    def _call(self, function: Any, *operands: Ref) -> Ref:
        return self.tape.emit(Step.CALL, constant(function), *operands)

    def _tuple(self, items: Any) -> Ref:
        return self.tape.emit(Step.TUPLE, *[self._express(item) for item in items])

    def _express(self, value: Any) -> Ref:
        """Where the tape has the real object that `value` stands for."""
        if type(value) is Free:
            return self._compute(value) if value.formula else value.on_tape()
        if known := self.trace.origins.get(id(value)) or self._refs.get(id(value)):
            return known[1]
        if is_atom(value):
            return constant(value)
        ref = self._make(value)
        self._refs[id(value)] = value, ref
        self._fill(ref, value)
        return ref

    def _compute(self, number: Any) -> Ref:
        """The program returns the sizes, and Python does the arithmetic."""
        if id(number) not in self._refs:
            function, operands = number.formula
            given = [self._express(operand) for operand in operands]
            is_fixed = function is None and type(operands[0]) is not Tensor
            self._refs[id(number)] = number, given[0] if is_fixed else self._call(function or Tensor.item, *given)
        return self._refs[id(number)][1]

    def _make(self, value: Any) -> Ref:
        """What is mutable starts empty, since it may hold itself."""
        kind = type(value)
        if kind is Tensor:
            self.tensors.append(value)
            return self.tape.emit(Step.RESULT, len(self.tensors) - 1)
        if kind is tuple:
            return self._tuple(value)
        if kind in (frozenset, set, *_native._named_results):
            return self._call(kind, self._tuple(value))
        if kind is slice:
            return self._call(slice, *map(self._express, (value.start, value.stop, value.step)))
        if kind is deque:
            return self._call(deque, constant(()), constant(value.maxlen))
        if kind is defaultdict:
            return self._call(defaultdict, self._express(value.default_factory))
        if kind is list or kind in containers.DICTS:
            return self._call(kind)
        if kind is Shadow and value.kind is MethodType and kind_of(value.fields["__func__"]) is FunctionType:
            return self._call(MethodType, *map(self._express, value.fields.values()))
        if kind is Shadow and (value.kind in (object, SimpleNamespace) or not is_immutable_type(value.kind)):
            maker: Any = next(base for base in value.kind.__mro__ if is_immutable_type(base))
            items = [self._tuple(value.contents)] if maker is tuple else []
            return self._call(maker.__new__, constant(value.kind), *items)
        raise Untraceable(f"a {kind_of(value).__name__} that it makes outlives the call")

    def _fill(self, ref: Ref, value: Any) -> None:
        if type(value) is Shadow and value.kind is not MethodType:
            for name, item in value.fields.items():
                self._call(object.__setattr__, ref, constant(name), self._express(item))
            if value.attributes:
                if id(value.attributes) in self._refs:
                    raise Untraceable("the __dict__ of an object that it makes outlives the call")
                table = self.tape.emit(Step.ATTRIBUTES, ref)
                self._refs[id(value.attributes)] = value.attributes, table
                self._fill(table, value.attributes)
            value = value.contents
        if type(value) in (list, deque) and value:
            self._call(type(value).extend, ref, self._tuple(value))
        elif type(value) in containers.DICTS:
            for item in value.items():
                self._call(operator.setitem, ref, *map(self._express, item))


def _check_nothing_is_left(t: Trace) -> None:
    suspended = [made.frame for made in t.made if type(made) is frames.Generator and not made.frame.has_returned]
    if any(frame.is_in_try() for frame in suspended):  # Python would run more of it as it is dropped
        raise Untraceable("it leaves a generator inside a try or a with")
    if any(_native._version(tensor) != version for _, tensor, version in t.tensors):
        raise Untraceable("it changes the shape of a tensor from outside in place")


def _are_same(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _changes(shadow: Shadow) -> list[tuple[Any, ...]]:
    """The calls that make an object from outside what its Shadow now is. Each takes the object first."""
    setter = setattr if shadow.kind is CellType else object.__setattr__
    changes: list[tuple[Any, ...]] = [(setter, name, value) for name, value in shadow.fields.items()]
    base, now = shadow.base, shadow.contents
    if now is None:
        changes += [(operator.setitem, key, value) for key, value in shadow.written.items()]
        changes += [(base.append, item) for item in shadow.appended]
    elif base in containers.DICTS:
        before = shadow.original
        if not _are_same([key for key, _ in before], list(now)[: len(before)]):
            changes.append((base.clear,))
            before = []
        for i, (key, value) in enumerate(now.items()):
            if i >= len(before) or value is not before[i][1]:
                changes.append((operator.setitem, key, value))
    elif base in (list, deque, set) and not _are_same(shadow.original, list(now)):
        if base is set:
            raise Untraceable("it changes a set from outside")
        changes += [(base.clear,), (base.extend, tuple(now))]
    return changes
