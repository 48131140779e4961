"""The two ways in from PyTorch. Importing this does not import PyTorch; lazuli._torch does the work."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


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
