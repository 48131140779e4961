"""Saved programs, labels and profiles."""

import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lazuli import _native
from lazuli._compile import saving
from lazuli._files import safetensors_metadata
from lazuli._native import Tensor

_OUTLINE_KEY = "python.arguments"


class Program:
    """A saved program or IR text. A call returns a tensor, or a tuple if there is not exactly one result."""

    def __init__(self, loaded: object, outline: str | None = None) -> None:
        self._loaded, self._outline = loaded, outline

    def _leaves(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Leaves are matched by their order, so a tree of another form would silently mix them up."""
        for saved, given in itertools.zip_longest(str(self._outline).split("\n"), saving.outline(args)):
            if saved != given:
                raise TypeError(
                    f"the program was saved with {saved or 'no more'} where it is given {given or 'no more'}"
                )
        return saving.leaves(args)

    def __call__(self, *args: Any) -> Any:
        if self._outline is not None and not all(map(saving.is_leaf, args)):
            args = self._leaves(args)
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
    loaded = _native._program_load(os.fsencode(path), True)
    try:
        outline = safetensors_metadata(path, _OUTLINE_KEY)
    except (ValueError, OSError):  # it is IR text
        outline = None
    return Program(loaded, outline)


def parse_program(text: str) -> Program:
    """The program whose arguments are the text's inputs, and whose results are its outputs."""
    return Program(_native._program_load(text.encode(), False))


def _copy_with_metadata(source: str, target: str, key: str, value: str) -> None:
    with open(source, "rb") as old, open(target, "wb") as new:
        length = int.from_bytes(old.read(8), "little")
        header = json.loads(old.read(length))
        header["__metadata__"][key] = value
        text = json.dumps(header).encode()
        text += b" " * ((length - len(text)) % 64)  # so that the data stays aligned
        new.write(len(text).to_bytes(8, "little") + text)
        shutil.copyfileobj(old, new)
        new.flush()
        os.fsync(new.fileno())


def save_program(function: Callable[..., Any], args: tuple[Any, ...], path: str | os.PathLike[str]) -> None:
    """Traces `function` on trees like `args`, and saves it with the tensors that it closes over."""
    if not isinstance(args, tuple):
        raise TypeError("a program's arguments must be a tuple")

    def save(place: str | os.PathLike[str]) -> None:
        saving.with_flat_function(
            lambda flat, leaves: _native._program_save(flat, leaves, place), function, args, is_saved=True
        )

    if all(map(saving.is_leaf, args)):
        return save(path)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(path))) as folder:
        flat, whole = os.path.join(folder, "flat"), os.path.join(folder, "whole")
        save(flat)
        _copy_with_metadata(flat, whole, _OUTLINE_KEY, "\n".join(saving.outline(args)))
        os.replace(whole, path)


def dump_program(function: Callable[..., Any], *args: Any, stage: str = "graph") -> str:
    """One stage of the program that `save_program` would save. Nothing runs."""
    return str(
        saving.with_flat_function(
            lambda flat, leaves: _native._program_dump(flat, leaves, stage), function, args, is_saved=False
        )
    )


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
