"""The wheel's `lazuli` command. It lies outside the package, so that starting it does not load the module."""

import os
import signal
import sys


def main() -> None:
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "lazuli/bin/lazuli"), ["lazuli", *sys.argv[1:]])
