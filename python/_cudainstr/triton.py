"""Triton: the names of a kernel's arguments, and its autotuner."""

import contextlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from . import imports, shim


def flattened(name: str, kind: Any) -> Iterator[tuple[str, str]]:
    """A tuple is passed as its items."""
    if not isinstance(kind, tuple | list):
        yield name, str(kind)
        return
    for index, item in enumerate(kind):
        yield from flattened(f"{name}[{index}]", item)


def parameter_names(source: Any) -> list[str]:
    """Those of the compiled kernel, up to the first argument that may stand for several."""
    names: list[str] = []
    for argument, kinds in getattr(source, "signature", {}).items():
        for name, kind in flattened(argument, kinds):
            if kind.startswith("tensordesc") or not isinstance(name, str):
                return names
            if kind != "constexpr":
                names.append(name)
    return names


def path_of(source: Any) -> str:
    try:
        path: str = source.fn.fn.__code__.co_filename
    except AttributeError:
        return ""
    return os.path.abspath(path) if os.path.exists(path) else ""


def with_users_lines(ptx: str) -> str:
    """Moves what Triton's own functions do, such as `tl.sum`, to the line that calls them. Only comments have that."""
    import re

    paths = dict(re.findall(r'^\s*\.file\s+(\d+) "(.*)"', ptx, re.MULTILINE))
    libraries = {number for number, path in paths.items() if "/triton/language/" in path or "/_inductor/" in path}
    numbers = {os.path.basename(path): number for number, path in paths.items() if number not in libraries}

    def moved(location: re.Match[str]) -> str:
        callers = re.findall(r"@\[ (.+?):(\d+):(\d+)", location[2]) if location[1] in libraries else []
        places = (f".loc {numbers[name]} {line} {column}" for name, line, column in callers if name in numbers)
        return next(places, location[0])

    return re.sub(r"\.loc\s+(\d+) \d+ \d+\s+// (.*)", moved, ptx)


def loading(kernel: Any) -> AbstractContextManager[None]:
    if kernel.module is not None:
        return contextlib.nullcontext()
    if "ptx" in kernel.asm:
        shim.made_from(kernel.kernel, len(kernel.kernel), with_users_lines(kernel.asm["ptx"]).encode())
    return shim.loading_triton(path_of(kernel.src), parameter_names(kernel.src))


def follow_loading(compiler: Any) -> None:
    # This is part of the key of Triton's cache.
    os.environ.pop("TRITON_DISABLE_LINE_INFO", None)
    imports.surround(compiler.CompiledKernel, "_init_handles", loading)


def follow_autotuner(autotuner: Any) -> None:
    imports.treat_as_tuning(autotuner.Autotuner, "_bench", shim.Tuning.TIMING_AFTER_ONE_CHECK)


ADAPTERS: dict[str, imports.Adapter] = {
    "triton.compiler.compiler": follow_loading,
    "triton.runtime.autotuner": follow_autotuner,
}
