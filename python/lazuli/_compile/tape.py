"""Tapes: straight lines of reads, guards and calls, which python/native/tape.c runs on each call."""

import struct
from array import array
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from enum import IntEnum
from typing import Any

from lazuli import _native

ABSENT: Any = _native._absent()  # what a read gives where there is no such key, attribute or value

MAX_WORDS = 1 << 20


class Untraceable(BaseException):
    """Ends a trace, so that the function is called plainly. No `except Exception` may hide it."""


# Whether this thread is tracing a compiled function. Code that would hide an error from the tracer must ask.
is_compiling = ContextVar("is_compiling", default=False)


class Step(IntEnum):
    """As in tape.c, which says what each does."""

    CALL = 0
    ITEM = 1
    AT = 2
    FIELD = 3
    ATTRIBUTES = 4
    LOOKUP = 5
    CLOSURE = 6
    CONTENTS = 7
    TUPLE = 8
    RESULT = 9
    IS = 10
    SAME = 11
    TYPE = 12
    SIZED = 13
    CODE = 14
    TENSOR = 15
    DISTINCT = 16
    INPUTS = 17
    RETURN = 18


class Ref:
    """An operand: a register, or else a constant. `value` is what it holds in the call that is being traced."""

    __slots__ = ("value", "register", "place", "is_argument", "source")

    def __init__(self, value: Any, register: int | None = None, place: int = 0, is_argument: bool = False) -> None:
        self.value, self.register = value, register
        self.place = place  # names where the value was found, in the same way in every trace
        self.is_argument = is_argument  # an argument, or in an argument's tuples, lists and dicts
        self.source: tuple[Callable[..., Any], tuple[Ref, ...]] | None = None  # the call that computed it


def fingerprint(value: Any) -> Hashable:
    """Equal for two constants only if nothing but `is` can tell them apart."""
    kind = type(value)
    if kind in (int, str, bytes, bool):
        return kind, value
    if kind in (float, complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if kind is range:
        return kind, repr(value)
    if kind in (tuple, slice):
        return kind, *map(fingerprint, value if kind is tuple else (value.start, value.stop, value.step))
    return (kind, bytes(memoryview(value))) if is_numpy_number(kind) else id(value)


def is_numpy_number(kind: type) -> bool:
    return kind.__module__ == "numpy" and any(base.__name__ in ("number", "bool", "bool_") for base in kind.__mro__)


def constant(value: Any) -> Ref:
    return Ref(value, None, hash(fingerprint(value)))


class Tape:
    def __init__(self, first_register: int) -> None:
        self.words: list[int] = []
        self.constants: list[Any] = []
        self.register_count = first_register
        self._numbers: dict[Hashable, int] = {}
        self._done: dict[tuple[int, ...], Any] = {}

    def _word(self, operand: Ref | int) -> int:
        if isinstance(operand, int):
            return operand
        if operand.register is not None:
            return operand.register
        number = self._numbers.setdefault(fingerprint(operand.value), len(self.constants))
        if number == len(self.constants):
            self.constants.append(operand.value)
        return ~number

    def _encode(self, step: Step, operands: tuple[Ref | int, ...]) -> tuple[int, ...]:
        if len(self.words) > MAX_WORDS and step is not Step.INPUTS:  # which ends the guards of a plain call too
            raise Untraceable("it depends on too much Python state")
        return (step, len(operands), *[self._word(operand) for operand in operands])

    def emit(self, step: Step, *operands: Ref | int) -> Ref:
        """Adds a step that fills a register."""
        self.words += self._encode(step, operands)
        self.register_count += 1
        return Ref(None, self.register_count - 1)

    def read(self, step: Step, value: Any, *operands: Ref | int) -> Ref:
        """The same for a step without effects, which gives `value` now. It is added only once."""
        words = self._encode(step, operands)
        ref: Ref | None = self._done.get(words)
        if ref is None:
            ref = self._done[words] = self.emit(step, *operands)
            ref.value = value
            ref.place = hash((step, *[o if isinstance(o, int) else o.place for o in operands]))
        return ref

    def call(self, function: Callable[..., Any], *operands: Ref) -> Ref:
        """Calls a function without effects, now and on each run."""
        ref = self.read(Step.CALL, function(*[o.value for o in operands]), constant(function), *operands)
        ref.source = function, operands
        return ref

    def guard(self, step: Step, *operands: Ref | int) -> None:
        """Adds a step that fills no register."""
        words = self._encode(step, operands)
        if words not in self._done:
            self._done[words] = None
            self.words += words

    def signature(self) -> Hashable:
        """Equal for tapes that do the same, for as long as their constants live."""
        return tuple(self.words), tuple(self._numbers)

    def packed(self) -> tuple[bytes, tuple[Any, ...]]:
        return array("i", [self.register_count, *self.words]).tobytes(), tuple(reversed(self.constants))
