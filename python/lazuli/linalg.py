"""The functions of torch.linalg that Lazuli has."""

from lazuli._linalg import *  # noqa: F403
from lazuli._native import LinAlgError as LinAlgError
