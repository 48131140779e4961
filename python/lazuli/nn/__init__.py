"""Neural network layers, as functions."""

from lazuli.nn import functional as functional
