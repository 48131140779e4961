"""What the system says of this process's memory, and a way to run a test's function in a process of its own."""

import re
import subprocess
import sys
from pathlib import Path

MB = 1 << 20


def status_bytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def peak_growth(work):
    """How far the resident bytes rise above their present number while `work` runs."""
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("VmRSS")
    work()
    return status_bytes("VmHWM") - before


def run_alone(function, *arguments):
    module = function.__module__
    script = f"import {module}; {module}.{function.__name__}(*{arguments!r})"
    path = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})"
    subprocess.run([sys.executable, "-c", f"{path}; {script}"], check=True)
