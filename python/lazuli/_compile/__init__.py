"""The tracer behind lazuli.compile. docs/compile.md says what it promises, and how it is laid out."""

from lazuli._compile.dispatch import Dispatcher as Dispatcher
