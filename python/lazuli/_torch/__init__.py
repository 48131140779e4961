"""PyTorch's graphs as Lazuli's programs. docs/pytorch.md says what that promises, and how this is laid out."""
