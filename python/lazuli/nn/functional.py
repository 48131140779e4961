"""The layers of torch.nn.functional that Lazuli has."""

from lazuli._functional import *  # noqa: F403
