"""The wheel's `cudainstr` command, which hands over to the executable beside this file."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

# src/toolchain/toolkit.rs reads it.
TOOLKIT_VARIABLE = "CUDAINSTR_WHEELS_TOOLKIT"


def toolkit_from_wheels() -> Path | None:
    nvidia = importlib.util.find_spec("nvidia")
    folders = nvidia.submodule_search_locations if nvidia else None
    roots = (Path(folder, "cu13") for folder in folders or [])
    return next((root for root in roots if (root / "bin/ptxas").exists()), None)


def main() -> None:
    executable = Path(__file__).with_name("bin") / "cudainstr"
    if not executable.exists():
        sys.exit("cudainstr: this copy of the package has no executable; run `cudainstr` itself")
    if toolkit := toolkit_from_wheels():
        os.environ[TOOLKIT_VARIABLE] = str(toolkit)
    # Python ignores these, and the user's program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(executable, [str(executable), *sys.argv[1:]])
