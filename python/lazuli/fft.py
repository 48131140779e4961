"""The functions of torch.fft."""

from lazuli._fft import *  # noqa: F403
