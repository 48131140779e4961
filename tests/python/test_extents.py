"""An extent may stand for a symbol, so C must refuse to treat it as an integer."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def compiles(statement):
    source = f'#include "views/extent.h"\nvoid use(extent e, int64_t n, int64_t *at) {{ {statement} }}'
    command = [os.environ.get("CC", "cc"), "-fsyntax-only", f"-I{ROOT}", f"-I{ROOT}/include", "-xc", "-"]
    return subprocess.run(command, input=source, text=True, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("misuse", "use"),
    [
        ("*at = e < 2 * n;", "*at = is_constant_in(e, 0, 2 * n - 1);"),
        ("*at = e == 1;", "*at = extent_is(e, 1);"),
        ("if (e) *at = 0;", "if (!extent_is(e, 0)) *at = 0;"),
        ("e = e + 1;", "e = extent_add(NULL, e, 1);"),
        ("at[e] = (int64_t)e;", "at[constant_of(e)] = constant_of(e);"),
        ("*at = larger(e, 1);", "*at = larger(extent_hint(NULL, e), 1);"),
        ("e = n;", "e = extent_of(n);"),
    ],
)
def test_misusing_an_extent_as_an_integer_does_not_compile(misuse, use):
    assert compiles(use)
    assert not compiles(misuse)
