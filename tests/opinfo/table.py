"""The manual's table of which of PyTorch's ops Lazuli has."""

from pathlib import Path

import lazuli
from spellings import function_named, spelling

PAGE = Path(__file__).resolve().parents[2] / "docs/pytorch-ops.md"
OPENING = """# PyTorch's ops

<!-- ./dev opinfo --table writes this page. -->

These are the ops that PyTorch's OpInfo database names. [Its samples](testing.md#pytorchs-samples) test each, and
[Differences](differences.md) lists where the answers are not the same.

## In Lazuli

| Op | Function | Method | In place |
| --- | :-: | :-: | :-: |
"""


def page(ops):
    names = sorted({op.name for op in ops})

    def row(name):
        forms = function_named(lazuli, name), hasattr(lazuli.Tensor, name), hasattr(lazuli.Tensor, f"{name}_")
        return f"| `{name}` |" + "".join(" yes |" if form else " |" for form in forms) + "\n"

    missing = "".join(f"- `{name}`\n" for name in names if not spelling(lazuli, name))
    rows = "".join(row(name) for name in names if spelling(lazuli, name))
    return f"{OPENING}{rows}\n## Not in Lazuli\n\n{missing}"
