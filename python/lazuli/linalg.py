"""The functions of torch.linalg that Lazuli has."""

from lazuli._linalg import *  # noqa: F403

LinAlgError = RuntimeError
