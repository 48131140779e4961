"""Saved programs, labels and profiles."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lazuli import _native
from lazuli._native import Tensor


class Program:
    """A saved program or IR text. A call returns a tensor, or a tuple if there is not exactly one result."""

    def __init__(self, loaded: object) -> None:
        self._loaded = loaded

    def __call__(self, *args: Tensor | complex) -> Any:
        results = _native._program_run(self._loaded, args)
        return results[0] if len(results) == 1 else results

    @property
    def text(self) -> str:
        """Its graph, as IR text."""
        return str(_native._program_text(self._loaded, ()))

    def examples(self) -> tuple[Tensor, ...]:
        """Arguments that it accepts, with zeros as tensors."""
        return tuple(_native._program_examples(self._loaded, ()))


def load_program(path: str | os.PathLike[str]) -> Program:
    """Loads and verifies a saved program, or a file of IR text."""
    return Program(_native._program_load(os.fsencode(path), True))


def parse_program(text: str) -> Program:
    """The program whose arguments are the text's inputs, and whose results are its outputs."""
    return Program(_native._program_load(text.encode(), False))


def _returning_a_list(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    def call(*args: Tensor) -> list[Any]:
        results = function(*args)
        return [] if results is None else list(results) if isinstance(results, tuple | list) else [results]

    return call


def save_program(
    function: Callable[..., Any], args: tuple[Tensor | complex, ...], path: str | os.PathLike[str]
) -> None:
    """Traces `function` on tensors and numbers like `args`, and saves it with the tensors that it closes over."""
    _native._program_save(_returning_a_list(function), args, path)


def dump_program(function: Callable[..., Any], *args: Tensor | complex, stage: str = "graph") -> str:
    """One stage of what `compile(function)(*args)` would do. Nothing runs."""
    return str(_native._program_dump(_returning_a_list(function), args, stage))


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
