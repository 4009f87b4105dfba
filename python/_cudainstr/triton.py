"""Triton: the names of a kernel's arguments, and its autotuner."""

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


def loading(kernel: Any) -> AbstractContextManager[None]:
    return shim.loading_triton(parameter_names(kernel.src) if kernel.module is None else [])


def follow_loading(compiler: Any) -> None:
    # A cubin keeps its PTX only with line info. This is part of the key of Triton's cache.
    os.environ.pop("TRITON_DISABLE_LINE_INFO", None)
    imports.surround(compiler.CompiledKernel, "_init_handles", loading)


def follow_autotuner(autotuner: Any) -> None:
    imports.treat_as_tuning(autotuner.Autotuner, "_bench", shim.Tuning.TIMING_AFTER_ONE_CHECK)


ADAPTERS: dict[str, imports.Adapter] = {
    "triton.compiler.compiler": follow_loading,
    "triton.runtime.autotuner": follow_autotuner,
}
