"""What happens to a call that no variant of a compiled function fits: a new trace, or a plain call."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lazuli import _native
from lazuli._compile import calls
from lazuli._compile.endings import Ending
from lazuli._compile.tape import Step, Tape, Untraceable, is_compiling
from lazuli._compile.trace import History, Trace
from lazuli._native import Tensor

Keywords = tuple[str, ...] | None

_MAX_VARIANTS = 64
_MAX_ENDINGS = 256

# Tracing takes many times as long as a plain call, so a function whose traces are not used again gets few of them.
# It has credit, which each trace spends and each later call earns back.
_MOST_CREDIT = 64.0
_COST_OF_NEW_GUARDS = 8
_COST_OF_NEW_SIZES = 2
_EARNED_BY_RUN = 1
_EARNED_BY_PLAIN_CALL = 1 / 32


@dataclass
class Notes:
    signature: Hashable
    captured: set[int]
    endings: list[Hashable] = field(default_factory=list)


class Variant(NamedTuple):
    """compile.c reads these fields by their positions."""

    argument_count: int
    keywords: Keywords
    guards: Any
    program: Any  # or the reason why calls that pass the guards are made plainly
    endings: list[Any]
    catches_op_errors: bool
    notes: Notes


def describe(refusal: BaseException) -> str:
    if not isinstance(refusal, Untraceable):
        return f"{type(refusal).__name__}: {refusal}"
    return " at ".join(map(str, refusal.args))


@contextmanager
def tracing(t: Trace) -> Iterator[Trace]:
    label = _native._set_label(None)
    _native._set_label(label[0])
    t.labels_lines = label[1]
    try:
        yield t
    finally:
        _native._set_label(*label)
        t.release()


class Dispatcher:
    def __init__(self, function: Callable[..., Any], variants: list[Variant]) -> None:
        self.function, self.variants = function, variants
        self.history = History()
        self.credit = _MOST_CREDIT

    def __call__(self, compiled: Any, runs: int, args: tuple[Any, ...], keywords: Keywords) -> Any:
        """`args` ends with the values of the keywords. `runs` counts the calls that variants served meanwhile."""
        self.credit = min(self.credit + runs * _EARNED_BY_RUN + _EARNED_BY_PLAIN_CALL, _MOST_CREDIT)
        if self.credit < _COST_OF_NEW_GUARDS:
            return compiled._call_plainly("what it depends on changes too often", args, keywords)
        variant = _native._rehearse(lambda: self._find_variant(args, keywords))
        reason = variant.program if isinstance(variant.program, str) else None
        if reason is None:
            outcome, result = _native._run_variant(variant, args, lambda *given: self._record(variant, args, given))
            if outcome != "refused":
                self._keep(variant)
                return result if outcome == "returned" else compiled._call_plainly(result, args, keywords)
            if not isinstance(result, Untraceable | Exception | None):
                raise result
            reason = describe(result) if result else "its guards do not hold for the call that they were made from"
            del result  # whose traceback holds the trace's tensors
        result = compiled._call_plainly(reason, args, keywords)
        # If that raised, other sizes or values may still be traced.
        self._keep(variant._replace(program=reason))
        return result

    def _keep(self, variant: Variant) -> None:
        is_new = not any(variant is known for known in self.variants)
        self.credit -= _COST_OF_NEW_GUARDS if is_new else _COST_OF_NEW_SIZES
        # A variant that holds a tensor which has been replaced since would only keep its memory alive.
        others = [v for v in self.variants if v is not variant and self.history.varying.isdisjoint(v.notes.captured)]
        others = others[: _MAX_VARIANTS - 1]
        self.variants[:] = [*others, variant] if isinstance(variant.program, str) else [variant, *others]

    def _interpret(self, t: Trace, keywords: Keywords) -> Ending:
        values = [t.adopt(ref) for ref in t.arguments]
        count = len(values) - len(keywords or ())
        kwargs = dict(zip(keywords or (), values[count:]))
        token = is_compiling.set(True)
        try:
            ending = Ending(t, calls.call(t, t.constant(self.function), tuple(values[:count]), kwargs))
        finally:
            is_compiling.reset(token)
        t.guards.guard(Step.INPUTS, *t.inputs)
        return ending

    def _find_variant(self, args: tuple[Any, ...], keywords: Keywords) -> Variant:
        """The first pass, whose tensors are thrown away, finds the guards and the program's inputs."""
        with tracing(Trace(self.history, args)) as t:
            try:
                self._interpret(t, keywords)
                reason = None
            except (Untraceable, Exception) as refusal:
                reason = describe(refusal)
                t.guards.guard(Step.INPUTS)
            notes = Notes((len(args), keywords, t.guards.signature()), t.captured)
            for v in self.variants:
                is_usable = not reason and not isinstance(v.program, str) and len(v.endings) < _MAX_ENDINGS
                if is_usable and (v.notes.signature, v.catches_op_errors) == (notes.signature, t.catches_op_errors):
                    return v
            program = reason or _native._new_program()
            return Variant(len(args), keywords, t.guards.packed(), program, [], t.catches_op_errors, notes)

    def _record(self, variant: Variant, args: tuple[Any, ...], stand_ins: Sequence[Tensor]) -> list[Any]:
        """The second pass, on the library's stand-ins for those inputs, must come to the same guards."""
        with tracing(Trace(self.history, args, stand_ins)) as t:
            ending = self._interpret(t, variant.keywords)
            if (len(args), variant.keywords, t.guards.signature()) != variant.notes.signature:
                raise Untraceable("it takes another path when its numbers are left free")
        return _results(variant, ending.tape, ending.tensors)


def _results(variant: Variant, ending: Tape, tensors: list[Any]) -> list[Any]:
    """A program's traces may end differently, and a run does not say which trace it used. The first ending is known by
    its count of results. A trace with a later one pads its results to another count, and the last is its index.
    """
    signatures = variant.notes.endings
    if ending.signature() not in signatures:
        signatures.append(ending.signature())
        variant.endings.append((ending.packed(), len(tensors)))
    index = signatures.index(ending.signature())
    return tensors + [index] * (0 if index == 0 else 2 if len(tensors) + 1 == variant.endings[0][1] else 1)
