"""PyTorch's graphs as Lazuli's programs. docs/pytorch.md says what that promises, and how this is laid out."""

from lazuli._torch import layer_rules, linalg_rules, tensor_rules  # noqa: F401 (they fill the table of rules)
