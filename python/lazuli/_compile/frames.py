"""Calls of Python functions and generators, whose bytecode is interpreted."""

import dis
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from types import CellType, CodeType, GeneratorType
from typing import Any

from lazuli._compile import containers, control, instructions
from lazuli._compile.tape import ABSENT, Step, Untraceable
from lazuli._compile.trace import Trace
from lazuli._compile.values import Shadow, pinned

_NEWEST_PYTHON = (3, 14)


@dataclass(slots=True)
class Instruction:
    run: Callable[["Frame", "Instruction"], Any]
    name: str
    number: int  # its argument, as it is in the bytecode
    value: Any  # and what that stands for; for a jump, the index of an instruction
    text: str
    line: int | None
    handler: (
        tuple[int, int, bool] | None
    )  # where an exception goes, the depth of the stack, and whether to push a place


def _unknown(frame: "Frame", instruction: Instruction) -> None:
    raise Untraceable(f"it uses the instruction {instruction.name}")


@lru_cache(maxsize=4096)
def _decode(code: CodeType, _identity: int) -> list[Instruction]:
    """Code objects from different files can be equal, hence the second argument."""
    bytecode = dis.Bytecode(code)
    listed = list(bytecode)
    index_at = {instruction.offset: i for i, instruction in enumerate(listed)}
    handlers = {
        offset: (index_at[entry.target], entry.depth, entry.lasti)
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
        for offset in range(entry.start, entry.end, 2)
    }
    return [
        Instruction(
            instructions.HANDLERS.get(i.opname, _unknown),
            i.opname,
            i.arg or 0,
            index_at[i.argval] if i.opcode in dis.hasjrel else i.argval,
            i.argrepr,
            i.positions and i.positions.lineno,
            handlers.get(i.offset),
        )
        for i in listed
    ]


class Frame:
    def __init__(self, t: Trace, function: Shadow, code: CodeType, arguments: list[Any]) -> None:
        self.trace: Trace = t
        self.function, self.code = function, code
        self.globals = function.fields["namespace"] if function.ref is None else function.real.__globals__
        self.is_library = str(self.globals.get("__name__")).partition(".")[0] == "lazuli"
        self.instructions = _decode(code, id(code))
        count = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
        self.locals = arguments + [ABSENT] * (count - len(arguments))
        self.stack: list[Any] = []
        self.next = 0
        self.keywords: tuple[str, ...] = ()
        self.has_returned = False
        self.caller: Frame | None = None

    @property
    def line(self) -> int | None:
        return self.instructions[self.next - 1].line

    def is_in_try(self) -> bool:
        """Whether an exception here would run a handler, other than those that every generator has."""
        handler = self.instructions[self.next - 1].handler
        if handler and self.instructions[handler[0]].name != "CALL_INTRINSIC_1":
            return True
        return self.caller is not None and self.caller.is_in_try()

    def pop(self, count: int) -> list[Any]:
        items = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return items

    def closure(self) -> list[Any]:
        t, ref = self.trace, self.function.ref
        if ref is None:
            return list(self.function.fields["__closure__"])
        if ref.register is None:
            return [t.constant(cell) for cell in ref.value.__closure__]
        return [t.adopt(t.guards.read(Step.CLOSURE, cell, ref, i)) for i, cell in enumerate(ref.value.__closure__)]

    def super_arguments(self) -> tuple[Any, Any]:
        code, t = self.code, self.trace
        cell = self.locals[code.co_freevars.index("__class__") - len(code.co_freevars)]
        first = self.locals[0]
        is_in_cell = type(first) is Shadow and first.kind is CellType
        return t.field(cell, "cell_contents"), t.field(first, "cell_contents") if is_in_cell else first

    def run(self) -> Any:
        """Goes on until the function returns or yields."""
        t = self.trace
        self.caller, t.frame = t.frame, self
        try:
            while True:
                instruction = self.instructions[self.next]
                self.next += 1
                t.fuel -= 1
                if t.fuel < 0:
                    raise Untraceable("it runs too much Python code")
                try:
                    if instruction.run(self, instruction) is control.LEAVE:
                        return self.stack.pop()
                except Exception as error:
                    self._unwind(error)
        except Untraceable as refusal:
            if len(refusal.args) == 1 and not self.is_library:
                refusal.args += (f"{self.code.co_filename}:{self.line}",)
            raise
        finally:
            t.frame, self.caller = self.caller, None

    def _unwind(self, error: BaseException) -> None:
        if not self.trace.is_true_error(error):
            raise Untraceable(f"{type(error).__name__}: {error}") from error
        handler = self.instructions[self.next - 1].handler
        if handler is None:
            self.has_returned = True
            raise error
        self.next, depth, pushes_place = handler
        self.stack[depth:] = [None, error] if pushes_place else [error]


class Generator:
    """A generator of interpreted code. Native code can iterate over it."""

    __slots__ = ("frame", "handling")
    stands_for = GeneratorType

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.handling: BaseException | None = None

    def __iter__(self) -> "Generator":
        return self

    def __next__(self) -> Any:
        frame, t = self.frame, self.frame.trace
        if frame.has_returned:
            raise t.error(StopIteration())
        frame.stack.append(None)  # what was sent
        outer, t.handling = t.handling, self.handling
        try:
            result = frame.run()
        except StopIteration:
            raise Untraceable("a generator raises StopIteration") from None
        finally:
            self.handling, t.handling = t.handling, outer
        if frame.has_returned:
            raise t.error(StopIteration() if result is None else StopIteration(result))
        return result


def _bind_arguments(
    t: Trace, function: Shadow, code: CodeType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Any]:
    count, names = code.co_argcount, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    values = [*args[:count], *[ABSENT] * (len(names) - min(len(args), count))]
    extra_args, extra_kwargs = args[count:], {}
    for name, value in kwargs.items():
        if (name := pinned(name)) not in names[code.co_posonlyargcount :]:
            extra_kwargs[name] = value
        elif values[names.index(name)] is ABSENT:
            values[names.index(name)] = value
        else:
            raise TypeError(f"{code.co_name}() got multiple values for {name}")
    for i in [i for i, value in enumerate(values) if value is ABSENT]:
        defaults = t.field(function, "__defaults__" if i < count else "__kwdefaults__")
        if defaults is not None and i >= count:
            values[i] = containers.get_entry(t, defaults, names[i])
        elif defaults is not None and count - i <= len(defaults):
            values[i] = defaults[i - count]
        if values[i] is ABSENT:
            raise TypeError(f"{code.co_name}() is missing its argument {names[i]}")
    for flag, extra in ((inspect.CO_VARARGS, extra_args), (inspect.CO_VARKEYWORDS, extra_kwargs)):
        if code.co_flags & flag:
            values.append(extra)
        elif extra:
            raise TypeError(f"{code.co_name}() got arguments that it does not take")
    return values


def call_function(t: Trace, function: Shadow, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    code = function.fields["__code__"] if function.ref is None else function.real.__code__
    if sys.version_info[:2] > _NEWEST_PYTHON:
        raise Untraceable("this version of Python is newer than the tracer")
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Untraceable(f"it calls the coroutine {code.co_name}")
    frame = Frame(t, function, code, _bind_arguments(t, function, code, args, kwargs))
    result = frame.run()
    if code.co_flags & inspect.CO_GENERATOR:
        t.made.append(result := Generator(frame))
    return result
