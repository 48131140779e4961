# docs/make_reference.py writes this file from the module.
from collections.abc import Sequence
from typing import Any, SupportsFloat, SupportsIndex, overload

from lazuli import _native
from lazuli._native import Tensor, _DType, _Flag, _Ints, _Operand

