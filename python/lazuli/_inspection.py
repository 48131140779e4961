"""Saved programs, labels and profiles."""

import itertools
import os
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lazuli import _native
from lazuli._compile import saving
from lazuli._files import safetensors_metadata
from lazuli._native import Tensor
from lazuli._pytorch import ExportedFunction

_OUTLINE_KEY = "python.arguments"


def _outline_key(index: int) -> str:
    return f"{_OUTLINE_KEY}.{index}" if index else _OUTLINE_KEY


class Program:
    """A function of a saved program, IR text or an ONNX model. A call returns its one result, or else a tuple.

    `program[name]` is another function of the same file, which shares its weights and state.
    """

    def __init__(
        self, loaded: object, outlines: Mapping[str, str | None] | None = None, name: str | None = None
    ) -> None:
        self._loaded, self._outlines = loaded, outlines or {}
        self.functions, self.argument_names, self.result_names = (
            tuple(_native._program_names(loaded, (), part)) for part in ("functions", "arguments", "results")
        )
        self.name: str = name or self.functions[0]
        self._outline = self._outlines.get(self.name)
        self._others: dict[str, Program] = {}
        has_fields = any(name.isidentifier() for name in self.result_names)
        self._results: Any = namedtuple("Results", self.result_names, rename=True) if has_fields else None

    def __getitem__(self, name: str) -> "Program":
        if name not in self.functions:
            raise KeyError(f"the file has no function {name!r}, only {', '.join(self.functions)}")
        if name != self.name and name not in self._others:
            self._others[name] = Program(_native._program_function(self._loaded, (), name), self._outlines, name)
        return self._others.get(name, self)

    def _by_name(self, count: int, named: dict[str, Any]) -> tuple[Any, ...]:
        wanted = self.argument_names[count:]
        if named.keys() != set(wanted):
            raise TypeError(f"the program takes {', '.join(wanted) or 'nothing more'}, not {', '.join(named)}")
        return tuple([named[name] for name in wanted])

    def _leaves(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Leaves are matched by their order, so a tree of another form would silently mix them up."""
        for saved, given in itertools.zip_longest(str(self._outline).split("\n"), saving.outline(args)):
            if saved != given:
                raise TypeError(
                    f"the program was saved with {saved or 'no more'} where it is given {given or 'no more'}"
                )
        return saving.leaves(args)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if self._outline is not None and not all(map(saving.is_leaf, args)):
            args = self._leaves(args)
        results = _native._program_run(self._loaded, args + self._by_name(len(args), named) if named else args)
        if len(results) == 1:
            return results[0]
        return self._results(*results) if self._results else results

    @property
    def text(self) -> str:
        """Its graph, as IR text."""
        return str(_native._program_text(self._loaded, ()))

    def examples(self) -> tuple[Tensor, ...]:
        """Arguments that it accepts, with zeros as tensors."""
        return tuple(_native._program_examples(self._loaded, ()))

    @property
    def dynamic(self) -> list[dict[int, str]]:
        """For each argument, the names of its free dimensions."""
        sizes: list[dict[int, str]] = [{} for _ in self.argument_names]
        for argument, dim, name in _native._program_dynamic_sizes(self._loaded, ()):
            sizes[argument][dim] = name
        return sizes

    def build(self, path: str | os.PathLike[str], *, sizes: Iterable[Mapping[str, int]] = (), threads: int = 0) -> None:
        """Writes all the file's functions as C that needs no library: `path` with .c, .h and .weights added.

        Each of `sizes` gives values of free sizes that get a plan of their own. The plans suit `threads` best, or four.
        """
        lists = [sizes] if isinstance(sizes, Mapping) else sizes
        spelled = [",".join(f"{name}={value}" for name, value in values.items()) for values in lists]
        _native._program_build(self._loaded, (), os.fsencode(path), tuple(spelled), threads)


def load_program(path: str | os.PathLike[str]) -> Program:
    """Loads and verifies a saved program, a file of IR text or an ONNX model."""
    loaded = _native._program_load(os.fsencode(path), True)
    names = _native._program_names(loaded, (), "functions")
    try:
        outlines = {name: safetensors_metadata(path, _outline_key(index)) for index, name in enumerate(names)}
    except (ValueError, OSError):  # it is no safetensors file
        outlines = {}
    return Program(loaded, outlines)


def parse_program(text: str) -> Program:
    """The program whose arguments are the text's inputs, and whose results are its outputs."""
    return Program(_native._program_load(text.encode(), False))


def save_program(
    function: Callable[..., Any] | Mapping[str, Callable[..., Any]],
    args: tuple[Any, ...] | Mapping[str, tuple[Any, ...]],
    path: str | os.PathLike[str],
    dynamic: Any = None,
) -> None:
    """Traces `function` on trees like `args`, and saves it with the tensors that it closes over.

    `dynamic` has an entry for each argument: None, or {dimension: name} for the sizes that may take any value.
    To save several functions that share tensors, make all three dicts by the functions' names.
    """
    if isinstance(function, Mapping):
        functions, examples, dynamics = function, args, dynamic or {}
    else:
        name = getattr(getattr(function, "__wrapped__", function), "__name__", "")
        name = name if name.isidentifier() else "main"
        functions, examples, dynamics = {name: function}, {name: args}, {name: dynamic}  # type: ignore[dict-item]
    if not isinstance(examples, Mapping) or not isinstance(dynamics, Mapping) or examples.keys() != functions.keys():
        raise TypeError("several functions need a dict with the arguments of each, and `dynamic` must be one too")
    if unknown := dynamics.keys() - functions.keys():
        raise TypeError(f"`dynamic` names no function with {unknown.pop()!r}")
    flats, descriptions, outlines, uses = [], [], {}, saving.StateUses()
    for index, name in enumerate(functions):
        saved, trees, free = functions[name], examples[name], dynamics.get(name)
        if not isinstance(trees, tuple):
            raise TypeError("a program's arguments must be a tuple")
        if isinstance(saved, ExportedFunction):
            saved, trees, free = saved.for_saving(trees, free)
        loaded = saved if isinstance(saved, Program) and all(map(saving.is_leaf, trees)) else None
        if loaded and free is None:
            free = [sizes or None for sizes in loaded.dynamic]
        flats.append(flat := saving.FlatFunction(saved, trees, uses))
        sizes, names = saving.dynamic_sizes(trees, free), saving.argument_names(saved, trees)
        names, results = (
            (list(loaded.argument_names), list(loaded.result_names)) if loaded else (names, flat.result_names)
        )
        descriptions.append((name, flat, saving.leaves(trees), sizes, names, results))
        if not all(map(saving.is_leaf, trees)):
            outlines[_outline_key(index)] = "\n".join(saving.outline(trees))
    saving.until_followed(lambda: _native._save_programs(tuple(descriptions), path, outlines), flats)


def dump_program(function: Callable[..., Any], *args: Any, stage: str = "graph") -> str:
    """One stage of the program that `save_program` would save. Nothing runs."""
    flat = saving.FlatFunction(function, args)
    return str(saving.until_followed(lambda: _native._program_dump(flat, saving.leaves(args), stage), [flat]))


@contextmanager
def label(name: str | None = None) -> Iterator[None]:
    """Labels the ops of the block with `name`, or else each with its file and line."""
    outer = _native._set_label(name, name is None)
    try:
        yield
    finally:
        _native._set_label(*outer)


class profile:
    """Times every step that runs in the block. The reports are there once it ends."""

    table: str
    trace: str
    dot: str

    def __enter__(self) -> "profile":
        _native._profile_start()
        return self

    def __exit__(self, *exception: object) -> None:
        _native._profile_stop()
        self.table, self.trace, self.dot = (_native._profile_report(form) for form in ("table", "trace", "dot"))
