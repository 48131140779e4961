"""The windows of torch.signal."""

from lazuli.signal import windows as windows
