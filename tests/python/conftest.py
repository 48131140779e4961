"""Tests in this process use the interpreter unless LAZULI_JIT is set: they run thousands of kernels once each."""

import importlib
import os
from unittest import mock

with mock.patch.dict(os.environ, {"LAZULI_JIT": os.environ.get("LAZULI_JIT", "never")}):
    importlib.import_module("lazuli").manual_seed(0)
