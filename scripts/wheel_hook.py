"""Puts the executable and the host shim into the wheel. `pip wheel --no-deps .` runs this.

CUDAINSTR_BINARY names an executable to take in place of a new release build.
"""

import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeParts(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        folder = Path(self.scratch.name)
        executable = shutil.copy(os.environ.get("CUDAINSTR_BINARY") or self.release_build(), folder / "cudainstr")
        subprocess.run([executable, "setup", "--package-shim", folder], check=True)
        for file in folder.iterdir():
            build_data["force_include"][str(file)] = f"_cudainstr/bin/{file.name}"
        # Both need the C library that they were built with, or a later one.
        c_library = platform.libc_ver()[1].replace(".", "_")
        build_data["tag"] = f"py3-none-manylinux_{c_library}_x86_64"
        build_data["pure_python"] = False

    def release_build(self) -> Path:
        subprocess.run(["cargo", "build", "--locked", "--release"], cwd=self.root, check=True)
        return Path(self.root, os.environ.get("CARGO_TARGET_DIR", "target"), "release/cudainstr")
