"""Starts the `apex-hooks` command. It is outside the package, which imports torch, so that it starts at once."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and a program that it becomes would too.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    command = Path(__file__).parent.parent / "apex_hooks" / "bin" / "apex-hooks"
    os.execv(command, [str(command), *sys.argv[1:]])
