"""The two ways in from PyTorch. Importing this does not import PyTorch; lazuli._torch does the work."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lazuli import _native
from lazuli._native import Tensor


class Fallback(NamedTuple):
    """An op that a graph of torch.compile leaves to PyTorch."""

    op: str
    reason: str
    place: str  # the file and line that called it, where PyTorch knows them


recorded_fallbacks: Counter[Fallback] = Counter()


def torch_fallbacks(*, clear: bool = False) -> Counter[Fallback]:
    """The ops that were left to PyTorch in the graphs that have run so far, and how many nodes each is."""
    found = recorded_fallbacks.copy()
    if clear:
        recorded_fallbacks.clear()
    return found


def torch_backend(
    module: Any, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """What torch.compile calls for `backend="lazuli"`. The modes are Inductor's, and change nothing here."""
    from lazuli._torch.backend import compile_graph

    return compile_graph(module, examples, options or {})


class ExportedFunction:
    """What `from_exported` gives. It takes and returns the trees that the module did, with Lazuli's tensors in them."""

    def __init__(self, function: Any, trees: Any) -> None:
        self._program, self._trees = _native._program_compile(function), trees
        self._gives_tensor: bool = trees.gives_tensor
        self.argument_names: tuple[str, ...] = trees.argument_names
        self.result_names: tuple[str, ...] = trees.result_names

    def _leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        are_leaves = not kwargs and len(args) == len(self.argument_names) and all([type(x) is Tensor for x in args])
        return args if are_leaves else self._trees.flatten(args, kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        results = _native._program_run(self._program, self._leaves(args, kwargs))
        return results[0] if self._gives_tensor else self._trees.unflatten(results)

    def examples(self) -> tuple[Any, ...]:
        """The leaves of arguments that it accepts, with zeros as tensors."""
        return tuple(self._trees.examples())

    def for_saving(self, args: tuple[Any, ...], dynamic: Any) -> tuple[Callable[..., Any], tuple[Any, ...], Any]:
        """As a function of leaves, those of `args`, and unless `dynamic` is given the sizes that were exported free."""
        program, names = self._program, self.result_names

        def flat(*leaves: Any) -> dict[str, Tensor]:
            return dict(zip(names, _native._program_run(program, leaves)))

        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in self.argument_names]
        vars(flat)["__signature__"] = inspect.Signature(parameters)
        return flat, self._leaves(args, {}), self._trees.dynamic if dynamic is None else dynamic


def from_exported(program: Any) -> ExportedFunction:
    """The function of a torch.export program, with copies of its weights. `save_program` keeps its sizes free."""
    from lazuli._torch.exported import import_program

    return ExportedFunction(*import_program(program))
