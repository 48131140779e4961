"""Tests in this process use the interpreter unless LAZULI_JIT is set: they run thousands of kernels once each.

Every pass of lowering is verified, here and in the processes that tests start.
"""

import importlib
import os
from unittest import mock

os.environ.setdefault("LAZULI_VERIFY", "1")

with mock.patch.dict(os.environ, {"LAZULI_JIT": os.environ.get("LAZULI_JIT", "never")}):
    importlib.import_module("lazuli").manual_seed(0)
